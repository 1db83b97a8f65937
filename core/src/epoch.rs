//! The rules of epochs: which calls may follow which, at one rank of one window.
//!
//! Each transition comes in two steps, so that an adapter can wait between them and a refused or
//! failed call changes nothing: a `check_*` method, and then one that records the new state.
//!
//! The state is read and written with relaxed loads and stores. It publishes no data, and MPI has
//! threads order their own calls on one epoch; locks on different targets touch different words.

use core::fmt;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::Error;
use crate::lock::LockKind;
use crate::transfer::Kind;

bitflags::bitflags! {
    /// Promises that let a synchronization call do less.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Assertions: u8 {
        /// The matching post has been made, or no conflicting lock will be requested.
        const NOCHECK = 1;
        /// This rank has not stored to its window since the last synchronization.
        const NOSTORE = 2;
        /// Nobody will put to this rank's window until the next synchronization.
        const NOPUT = 4;
        /// The fence completes no operation.
        const NOPRECEDE = 8;
        /// No operation follows the fence.
        const NOSUCCEED = 16;
    }
}

impl Assertions {
    #[inline(always)]
    fn only(self, allowed: Self, call: &'static str) -> Result<(), Error> {
        if allowed.contains(self) {
            return Ok(());
        }
        let name = self.difference(allowed).iter_names().next().map_or("given", |(name, _)| name);
        Err(Error::BadAssertion { call, name })
    }
}

/// Sorts the `group` of a post or start, and refuses it unless its members are different ranks of a
/// window that has so many `ranks`.
///
/// ```
/// use farside_core::{Error, epoch::check_group};
///
/// assert_eq!(check_group(&mut [2, 0], 3), Ok(()));
/// assert_eq!(check_group(&mut [3, 0], 3), Err(Error::NoSuchRank { rank: 3, ranks: 3 }));
/// assert_eq!(check_group(&mut [1, 0, 1], 3), Err(Error::RepeatedRank { rank: 1 }));
/// ```
#[inline]
pub fn check_group(group: &mut [usize], ranks: usize) -> Result<(), Error> {
    group.sort_unstable();
    if let Some(&rank) = group.last().filter(|&&highest| highest >= ranks) {
        return Err(Error::NoSuchRank { rank, ranks });
    }
    let repeat = group.array_windows().find(|[rank, next]| rank == next);
    repeat.map_or(Ok(()), |&[rank, _]| Err(Error::RepeatedRank { rank }))
}

/// The kinds of epoch, for messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Epoch {
    /// Operations have followed a fence.
    Fence,
    /// From start to complete.
    Start,
    /// From post to wait.
    Post,
    /// From lock to unlock.
    Lock,
    /// From lock-all to unlock-all.
    LockAll,
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = ["a fence", "a start", "a post", "a lock", "a lock-all"];
        write!(f, "{} epoch", names[*self as usize])
    }
}

// A window's access state. From FENCE up, every target may be reached.
const CLOSED: u8 = 0;
/// After a fence, until an operation makes it an epoch or another call shows that it was none.
const FENCED: u8 = 1;
const START: u8 = 2;
const FENCE: u8 = 3;
const LOCK_ALL: u8 = 4;
const LOCK_ALL_UNCHECKED: u8 = 5;

// A target's state, beside CLOSED. From UNCHECKED up it is locked.
const STARTED: u8 = 1;
const UNCHECKED: u8 = 2;
const SHARED: u8 = 3;
const EXCLUSIVE: u8 = 4;

/// An origin's access to one target.
#[derive(Debug, Default)]
pub struct Access(AtomicU8);

impl Access {
    /// Whether a lock epoch on this target alone is open.
    #[inline(always)]
    pub fn is_locked(&self) -> bool {
        self.0.load(Relaxed) >= UNCHECKED
    }

    /// Records that the target joins, or leaves, a start epoch.
    #[inline]
    pub fn set_started(&self, started: bool) {
        self.0.store(if started { STARTED } else { CLOSED }, Relaxed);
    }

    /// Checks an unlock, and returns the lock to release: none after `NOCHECK`.
    #[inline(always)]
    pub fn check_unlock(&self, rank: usize) -> Result<Option<LockKind>, Error> {
        match self.0.load(Relaxed) {
            EXCLUSIVE => Ok(Some(LockKind::Exclusive)),
            SHARED => Ok(Some(LockKind::Shared)),
            UNCHECKED => Ok(None),
            _ => Err(Error::NotLocked { call: "unlock", rank }),
        }
    }

    /// Records an unlock.
    #[inline(always)]
    pub fn unlocked(&self) {
        self.0.store(CLOSED, Relaxed);
    }
}

/// One rank's epochs on one window.
///
/// Methods that take `locked` are told whether any target [is locked](Access::is_locked).
///
/// ```
/// use farside_core::epoch::{Access, Assertions, Epochs};
/// use farside_core::transfer::Kind;
///
/// let (epochs, target) = (Epochs::default(), Access::default());
/// assert!(epochs.operate(Kind::Put, 1, &target).is_err());
/// epochs.fenced(Assertions::empty());
/// epochs.check_free(false)?;
/// epochs.operate(Kind::Put, 1, &target)?;
/// let refused = epochs.check_free(false).unwrap_err();
/// assert_eq!(refused.to_string(), "free is not allowed while a fence epoch is open");
/// # Ok::<(), farside_core::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Epochs {
    access: AtomicU8,
    posted: AtomicU8,
}

impl Epochs {
    /// Whether an epoch to `target` is open already. If not, ask [`operate`](Self::operate).
    #[inline(always)]
    pub fn is_open(&self, target: &Access) -> bool {
        // One comparison for "the target is not CLOSED, or the window is at least FENCE".
        target.0.load(Relaxed).wrapping_mul(4) | self.access.load(Relaxed) >= FENCE
    }

    /// Whether a passive-target epoch to `target` is open.
    #[inline(always)]
    pub fn is_passive(&self, target: &Access) -> bool {
        // One comparison for "the target is locked, or all are".
        (target.0.load(Relaxed) & !STARTED).wrapping_mul(2) | self.access.load(Relaxed) >= LOCK_ALL
    }

    /// Checks an operation on `rank`. The first one after a fence opens that fence's epoch.
    #[inline]
    pub fn operate(&self, kind: Kind, rank: usize, target: &Access) -> Result<(), Error> {
        if !self.is_open(target) {
            // Another thread's first operation may have opened the epoch since the line above.
            if !matches!(self.access.load(Relaxed), FENCED | FENCE) {
                return Err(Error::NoEpoch { kind, rank });
            }
            self.access.store(FENCE, Relaxed);
        }
        Ok(())
    }

    /// Refuses `call` if any access epoch is open.
    #[inline(always)]
    fn check_no_access(&self, call: &'static str, locked: bool) -> Result<(), Error> {
        let open = match self.access.load(Relaxed) {
            CLOSED | FENCED if !locked => return Ok(()),
            CLOSED | FENCED => Epoch::Lock,
            START => Epoch::Start,
            FENCE => Epoch::Fence,
            _ => Epoch::LockAll,
        };
        Err(Error::Overlap { call, open })
    }

    fn check_not_posted(&self, call: &'static str) -> Result<(), Error> {
        if self.posted.load(Relaxed) == 0 {
            Ok(())
        } else {
            Err(Error::Overlap { call, open: Epoch::Post })
        }
    }

    /// Checks a fence.
    pub fn check_fence(&self, assertions: Assertions, locked: bool) -> Result<(), Error> {
        assertions.only(Assertions::NOCHECK.complement(), "fence")?;
        if self.access.load(Relaxed) != FENCE {
            self.check_no_access("fence", locked)?;
        }
        self.check_not_posted("fence")
    }

    /// Records a fence.
    pub fn fenced(&self, assertions: Assertions) {
        let last = assertions.contains(Assertions::NOSUCCEED);
        self.access.store(if last { CLOSED } else { FENCED }, Relaxed);
    }

    /// Checks a post.
    pub fn check_post(&self, assertions: Assertions) -> Result<(), Error> {
        assertions.only(Assertions::NOCHECK | Assertions::NOSTORE | Assertions::NOPUT, "post")?;
        if self.access.load(Relaxed) == FENCE {
            return Err(Error::Overlap { call: "post", open: Epoch::Fence });
        }
        self.check_not_posted("post")
    }

    /// Records a post, or the wait that ends it.
    pub fn set_posted(&self, posted: bool) {
        self.posted.store(posted.into(), Relaxed);
        self.dismiss_fence();
    }

    /// Checks a wait or a test.
    pub fn check_wait(&self, call: &'static str) -> Result<(), Error> {
        if self.posted.load(Relaxed) != 0 {
            Ok(())
        } else {
            Err(Error::NotOpen { call, needed: Epoch::Post })
        }
    }

    /// Checks a start.
    pub fn check_start(&self, assertions: Assertions, locked: bool) -> Result<(), Error> {
        assertions.only(Assertions::NOCHECK, "start")?;
        self.check_no_access("start", locked)
    }

    /// Records a start. Its targets are [marked](Access::set_started) one by one.
    pub fn started(&self) {
        self.access.store(START, Relaxed);
    }

    /// Checks a complete.
    pub fn check_complete(&self) -> Result<(), Error> {
        match self.access.load(Relaxed) {
            START => Ok(()),
            _ => Err(Error::NotOpen { call: "complete", needed: Epoch::Start }),
        }
    }

    /// Records a complete or an unlock-all.
    pub fn closed(&self) {
        self.access.store(CLOSED, Relaxed);
    }

    /// Checks a lock, and returns the lock to take: none with `NOCHECK`.
    #[inline(always)]
    pub fn check_lock(
        &self,
        kind: LockKind,
        rank: usize,
        target: &Access,
        assertions: Assertions,
    ) -> Result<Option<LockKind>, Error> {
        assertions.only(Assertions::NOCHECK, "lock")?;
        self.check_no_access("lock", false)?;
        if target.is_locked() {
            return Err(Error::AlreadyLocked { rank });
        }
        Ok(assertions.is_empty().then_some(kind))
    }

    /// Records a lock that [`check_lock`](Self::check_lock) asked for.
    #[inline(always)]
    pub fn locked(&self, target: &Access, held: Option<LockKind>) {
        let state = match held {
            Some(LockKind::Exclusive) => EXCLUSIVE,
            Some(LockKind::Shared) => SHARED,
            None => UNCHECKED,
        };
        target.0.store(state, Relaxed);
        self.dismiss_fence();
    }

    /// Another epoch has begun, so a fence that no operation followed opened none.
    #[inline(always)]
    fn dismiss_fence(&self) {
        if self.access.load(Relaxed) == FENCED {
            self.closed();
        }
    }

    /// Checks a lock-all, and returns the lock to take on every rank: none with `NOCHECK`.
    pub fn check_lock_all(
        &self,
        assertions: Assertions,
        locked: bool,
    ) -> Result<Option<LockKind>, Error> {
        assertions.only(Assertions::NOCHECK, "lock-all")?;
        self.check_no_access("lock-all", locked)?;
        Ok(assertions.is_empty().then_some(LockKind::Shared))
    }

    /// Records a lock-all.
    pub fn locked_all(&self, held: Option<LockKind>) {
        self.access.store(if held.is_some() { LOCK_ALL } else { LOCK_ALL_UNCHECKED }, Relaxed);
    }

    /// Checks an unlock-all, and returns the lock to release on every rank.
    pub fn check_unlock_all(&self) -> Result<Option<LockKind>, Error> {
        match self.access.load(Relaxed) {
            LOCK_ALL => Ok(Some(LockKind::Shared)),
            LOCK_ALL_UNCHECKED => Ok(None),
            _ => Err(Error::NotOpen { call: "unlock-all", needed: Epoch::LockAll }),
        }
    }

    /// Whether a lock-all epoch is open.
    #[inline(always)]
    pub fn is_locked_all(&self) -> bool {
        self.access.load(Relaxed) >= LOCK_ALL
    }

    /// Whether a lock-all epoch is open that needs a shared lock on each rank that it touches.
    #[inline(always)]
    pub fn locks_what_it_touches(&self) -> bool {
        self.access.load(Relaxed) == LOCK_ALL
    }

    /// Checks a call, such as a flush, that needs a passive-target epoch on `rank`.
    #[inline(always)]
    pub fn check_passive(
        &self,
        call: &'static str,
        rank: usize,
        target: &Access,
    ) -> Result<(), Error> {
        if self.is_passive(target) { Ok(()) } else { Err(Error::NotLocked { call, rank }) }
    }

    /// Checks a call, such as a flush-all, that needs a passive-target epoch on any rank.
    #[inline]
    pub fn check_any_passive(
        &self,
        call: &'static str,
        locked: impl FnOnce() -> bool,
    ) -> Result<(), Error> {
        if self.is_locked_all() || locked() {
            Ok(())
        } else {
            Err(Error::NotOpen { call, needed: Epoch::Lock })
        }
    }

    /// Checks that the window may be freed.
    pub fn check_free(&self, locked: bool) -> Result<(), Error> {
        self.check_no_access("free", locked)?;
        self.check_not_posted("free")
    }
}
