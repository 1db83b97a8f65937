//! A lock on a remote part, which is asked for only when data can ride behind it.
//!
//! Until the lock is held the first few operations are kept here, because the target drops them if
//! the lock must wait. Any thread that polls moves a claim on, so none of that waits for a flush.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use farside_core::apply;
use farside_core::engine::{Control, Notice, Outgoing, Pass, Sent};
use farside_core::lock::{LockKind, Patience};
use farside_core::observe::{Event, Observer};
use farside_core::transfer::{Action, Blocks, Piece};
use farside_shm::stats::Recorder;
use farside_shm::{Error, Result, lock};

use super::{Remote, operation};
use crate::end::FETCHES;
use crate::port::CAPACITY;
use crate::{Backlog, stats};

pub(super) const FREE: u8 = 0;
pub(super) const UNSETTLED: u8 = 1;
const HELD: u8 = 2;

/// The most operations that ride behind a lock, and their bytes at the target.
const RIDERS: usize = 64;
const RIDING_BYTES: u64 = 16 << 10;

/// Nor may they fill more than so many of the target's batches.
const RIDING_BATCHES: u64 = 8;

/// Room in a link for all of them. A record that is cut short still carries a ninth of a batch, so
/// there are at most 72 beside the last of each rider and its check.
const ROOM: (usize, usize) = (CAPACITY * 3 / 4, FETCHES / 2);

/// The claims that may be unsettled, and who made each that is not a lock-all's.
static CLAIMS: Backlog<(Arc<Remote>, Option<ThreadId>)> = Backlog::new();

#[derive(Default)]
enum Phase {
    #[default]
    Free,
    /// The target knows nothing of it yet.
    Deferred(LockKind),
    /// It has been sent, with the riders and this flush, and with the unlock or not.
    Asked(u64, bool),
    /// The target has dropped those. It is a guest if it has asked to overtake.
    Queued {
        since: Instant,
        guest: bool,
    },
    /// It is held, and the riders or the unlock have yet to be sent.
    Granted,
    Held,
    Refused(Error),
}

#[derive(Default)]
pub(super) struct Claim {
    phase: Phase,
    /// The thread that took the lock, unless a lock-all did.
    maker: Option<ThreadId>,
    unlocking: bool,
    /// Each one's operands are in `operands`, at the offset that its piece has for them.
    riders: Vec<(Action, Piece)>,
    operands: Vec<u8>,
    bytes: u64,
    patience: Patience,
    /// Whether it is in [`CLAIMS`].
    listed: bool,
}

impl Claim {
    fn clear(&mut self) {
        self.riders.clear();
        self.operands.clear();
        // A window with many targets must not keep the longest epoch's bytes for each.
        self.operands.shrink_to(256);
        self.bytes = 0;
    }
}

/// Moves on every claim that has riders or has been asked for. Returns for how long none of them
/// needs another look, unless a reply comes.
#[inline]
pub(crate) fn advance_claims() -> Duration {
    #[inline(never)]
    fn advance_all() -> Duration {
        let mut rest = Duration::MAX;
        let advance = |(remote, _): &(Arc<Remote>, _)| {
            let mut claim = lock(&remote.claim);
            claim.listed = !remote.step(&mut claim, false);
            if claim.maker.is_none() && matches!(claim.phase, Phase::Queued { guest: false, .. }) {
                rest = rest.min(claim.patience.limit());
            }
            claim.listed
        };
        CLAIMS.with(|claims| claims.retain(advance));
        rest
    }
    if CLAIMS.may_have_any() { advance_all() } else { Duration::MAX }
}

/// Whether [`settle_deferred_lock`] may have anything to do.
#[inline(always)]
pub fn may_have_deferred_lock() -> bool {
    CLAIMS.may_have_any()
}

/// Waits until this thread holds the lock that it last deferred, so that a further one is taken in
/// the program's order. If that fails, its own window reports it.
pub fn settle_deferred_lock() {
    if may_have_deferred_lock() {
        let this = Some(std::thread::current().id());
        let own = |(remote, maker): &(Arc<Remote>, _)| {
            (*maker == this && !remote.is_settled()).then(|| Arc::clone(remote))
        };
        let deferred = CLAIMS.with(|claims| claims.iter().find_map(own));
        let _ = deferred.map(|remote| remote.settle());
    }
}

impl Remote {
    /// Opens a lock epoch, and sends nothing.
    pub fn lock(self: &Arc<Self>, kind: LockKind) {
        self.open_claim(kind, Some(std::thread::current().id()));
    }

    /// Adds the part to the open lock-all epoch, unless it is in it.
    #[inline(always)]
    pub fn touch(self: &Arc<Self>) {
        if self.standing.load(Acquire) == FREE {
            self.open_claim(LockKind::Shared, None);
        }
    }

    #[inline(never)]
    fn open_claim(self: &Arc<Self>, kind: LockKind, maker: Option<ThreadId>) {
        CLAIMS.with(|claims| {
            let mut claim = lock(&self.claim);
            if matches!(claim.phase, Phase::Free) {
                (claim.phase, claim.maker) = (Phase::Deferred(kind), maker);
                self.standing.store(UNSETTLED, Release);
                if std::mem::replace(&mut claim.listed, true) {
                    claims.retain(|(other, _)| !Arc::ptr_eq(other, self));
                }
                claims.push((Arc::clone(self), maker));
            }
        });
    }

    /// Has the lock released, if there is one, behind what is on the link.
    pub(super) fn end_claim(&self) {
        let mut claim = lock(&self.claim);
        match claim.phase {
            Phase::Free => return,
            Phase::Held => claim.phase = Phase::Granted,
            _ => {}
        }
        claim.unlocking = true;
        self.standing.store(UNSETTLED, Release);
    }

    /// Keeps an operation to ride behind the lock, unless it is too late or too much for that.
    ///
    /// # Safety
    ///
    /// As for [`operate`](Self::operate).
    #[inline(never)]
    pub(super) unsafe fn defer(&self, action: Action, piece: &Piece) -> bool {
        let claim = &mut *lock(&self.claim);
        let most = RIDING_BYTES.min(RIDING_BATCHES * u64::from(self.link.end().offer.capacity));
        let fits = claim.riders.len() < RIDERS && piece.bytes() <= most - claim.bytes;
        if !(fits && matches!(claim.phase, Phase::Deferred(_))) {
            return false;
        }
        let (at, block) = (claim.operands.len(), piece.len * action.operands());
        claim.operands.resize(at + (block * piece.count) as usize, 0);
        if block != 0 {
            let copy = Blocks::packed(claim.operands[at..].as_mut_ptr(), block);
            // SAFETY: the copy has just been given room, and the caller vouches for the operands.
            unsafe { apply::copy_blocks(copy, piece.origin, block, piece.count) };
        }
        let origin = Blocks { start: at as u64, stride: block as i64 };
        claim.riders.push((action, Piece { origin, ..*piece }));
        claim.bytes += piece.bytes();
        true
    }

    /// Whether another thread has yet to get its lock, and has issued nothing under it. So there is
    /// nothing to complete, and the lock is no concern of this thread's.
    pub fn awaits_another_threads_lock(&self) -> bool {
        !self.is_settled() && {
            let claim = lock(&self.claim);
            matches!(claim.phase, Phase::Deferred(_) | Phase::Asked(..) | Phase::Queued { .. })
                && claim.riders.is_empty()
                && claim.maker.is_some_and(|maker| maker != std::thread::current().id())
        }
    }

    pub(super) fn has_deferred_fetch(&self) -> bool {
        lock(&self.claim).riders.iter().any(|(action, _)| action.kind.fetches())
    }

    /// Waits until the lock is held and its riders have been sent, and after an unlock that too.
    pub(super) fn settle(&self) -> Result<()> {
        let outcome = self.overseer.wait_on(self.rank, &mut || self.advance(true));
        let mut claim = lock(&self.claim);
        if let Err(error) = outcome {
            self.give_up(&mut claim, error);
        }
        let Phase::Refused(error) = &claim.phase else { return Ok(()) };
        let error = error.clone();
        if std::mem::take(&mut claim.unlocking) {
            claim.phase = Phase::Free;
            self.standing.store(FREE, Release);
        }
        Err(error)
    }

    /// For a window that has failed: sees that no result is written afterwards.
    pub fn abandon(&self) {
        if let Err(error) = self.overseer.check() {
            self.give_up(&mut lock(&self.claim), error);
        }
        let _ = self.complete(false);
    }

    /// Drops the riders, so that nothing sends them after their buffers have gone.
    #[cold]
    fn give_up(&self, claim: &mut Claim, error: Error) {
        claim.clear();
        claim.phase = Phase::Refused(error);
        self.standing.store(UNSETTLED, Release);
    }

    /// Moves the claim on as far as needs no waiting, and returns whether it is settled. A lock that
    /// has no riders is asked for only if it is `needed`.
    pub(super) fn advance(&self, needed: bool) -> bool {
        self.step(&mut lock(&self.claim), needed)
    }

    fn step(&self, claim: &mut Claim, needed: bool) -> bool {
        let (link, window) = (self.link, self.window);
        let take = |wanted: fn(&Notice) -> bool| {
            link.end().take(window, |notice| Some(notice).filter(wanted))
        };
        loop {
            claim.phase = match claim.phase {
                Phase::Refused(_) => return true,
                Phase::Free | Phase::Held => {
                    let standing = if matches!(claim.phase, Phase::Free) { FREE } else { HELD };
                    self.standing.store(standing, Release);
                    return true;
                }
                Phase::Deferred(_) if !needed && claim.riders.is_empty() => return false,
                Phase::Deferred(kind) => match self.send_riders(claim, Some(kind)) {
                    Some(flush) => Phase::Asked(flush, claim.unlocking),
                    None => return false,
                },
                Phase::Asked(flush, _) if !link.has_flushed(flush) => return false,
                Phase::Asked(_, unlocked) => {
                    match take(|notice| {
                        matches!(notice, Notice::Dropped)
                            || matches!(notice, Notice::Refused(refused) if refused.is_of_lock())
                    }) {
                        Some(Notice::Refused(refused)) => {
                            self.give_up(claim, refused.error(self.rank).into());
                            return true;
                        }
                        Some(_) => {
                            Recorder.record(Event::LockWait, 0, None);
                            Phase::Queued { since: Instant::now(), guest: false }
                        }
                        None => {
                            claim.clear();
                            claim.patience.granted(false);
                            claim.unlocking &= !unlocked;
                            if unlocked { Phase::Free } else { Phase::Granted }
                        }
                    }
                }
                Phase::Queued { since, guest } => {
                    if let Some(grant) =
                        take(|notice| matches!(notice, Notice::Granted | Notice::GrantedAgain))
                    {
                        Recorder.finish(Event::LockWait, Recorder.start().and(Some(since)));
                        stats::RESENDS.add((!claim.riders.is_empty()).into());
                        claim.patience.granted(matches!(grant, Notice::GrantedAgain));
                        Phase::Granted
                    } else if claim.maker.is_none()
                        && !guest
                        && since.elapsed() > claim.patience.limit()
                        && let Some(mut end) = link.try_enter(0, 0)
                    {
                        end.control(window, Control::Overtake);
                        link.send(&mut end);
                        Phase::Queued { since, guest: true }
                    } else {
                        return false;
                    }
                }
                Phase::Granted if claim.riders.is_empty() && !claim.unlocking => Phase::Held,
                Phase::Granted => {
                    if self.send_riders(claim, None).is_none() {
                        return false;
                    }
                    claim.clear();
                    if std::mem::take(&mut claim.unlocking) { Phase::Free } else { Phase::Held }
                }
            };
        }
    }

    /// Sends a `lock`, the riders, the unlock and a flush, or those of them that are due, all at once
    /// or not at all. Returns the number of the link's last flush.
    fn send_riders(&self, claim: &Claim, lock: Option<LockKind>) -> Option<u64> {
        let (bytes, fetches) = if claim.riders.is_empty() { (256, 0) } else { ROOM };
        let mut end = self.link.try_enter(bytes, fetches)?;
        if let Some(kind) = lock {
            end.control(self.window, Control::Lock(kind));
        }
        for &(action, mut piece) in &claim.riders {
            piece.origin.start += claim.operands.as_ptr().expose_provenance() as u64;
            let mut outgoing = Outgoing::new(self.window, action);
            for &pass in Pass::all(self.in_range || piece.bytes() == action.unit()) {
                // SAFETY: the operands are the claim's, and `operate` was promised the results.
                let sent = unsafe {
                    operation::add(&mut end, &mut outgoing, pass, &mut piece.cut(action.unit()))
                };
                assert_eq!(sent, Sent::All, "the link had room");
            }
            self.issued(action, &end);
        }
        if claim.unlocking {
            end.control(self.window, Control::Unlock);
        }
        // An unlock alone needs no answer: all that it must complete is complete.
        if lock.is_some() || end.flushes < self.due.load(Relaxed) {
            end.control(self.window, Control::Flush);
        }
        self.link.send(&mut end);
        Some(end.flushes)
    }
}
