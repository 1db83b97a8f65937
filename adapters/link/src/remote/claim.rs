//! Carries the core's [claim](engine::Claim) to a lock on a remote part, and keeps its riders.
//!
//! Any thread that polls moves a claim on, so none of that waits for a flush.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use farside_core::apply;
use farside_core::engine::{self, Carrier, Control, Notice, Outgoing, Pass, Sent, Standing};
use farside_core::lock::LockKind;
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
pub(super) struct Claim {
    state: engine::Claim,
    riders: Riders,
    /// The thread that took the lock, unless a lock-all did.
    maker: Option<ThreadId>,
    /// When it last began to wait at the target.
    queued: Option<Instant>,
    failure: Option<Error>,
    /// Whether it is in [`CLAIMS`].
    listed: bool,
}

#[derive(Default)]
struct Riders {
    /// Each one's operands are in `operands`, at the offset that its piece has for them.
    list: Vec<(Action, Piece)>,
    operands: Vec<u8>,
    bytes: u64,
}

impl Riders {
    fn clear(&mut self) {
        self.list.clear();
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
            rest = claim.state.patience().map_or(rest, |limit| limit.min(rest));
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
            if claim.state.open(kind, maker.is_none()) {
                claim.maker = maker;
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
        if claim.state.close() {
            self.standing.store(UNSETTLED, Release);
        }
    }

    /// Keeps an operation to ride behind the lock, unless it is too late or too much for that.
    ///
    /// # Safety
    ///
    /// As for [`operate`](Self::operate).
    #[inline(never)]
    pub(super) unsafe fn defer(&self, action: Action, piece: &Piece) -> bool {
        let Claim { state, riders, .. } = &mut *lock(&self.claim);
        let most = RIDING_BYTES.min(RIDING_BATCHES * u64::from(self.link.end().offer.capacity));
        let fits = riders.list.len() < RIDERS && piece.bytes() <= most - riders.bytes;
        if !(fits && state.takes_riders()) {
            return false;
        }
        let (at, block) = (riders.operands.len(), piece.len * action.operands());
        riders.operands.resize(at + (block * piece.count) as usize, 0);
        if block != 0 {
            let copy = Blocks::packed(riders.operands[at..].as_mut_ptr(), block);
            // SAFETY: the copy has just been given room, and the caller vouches for the operands.
            unsafe { apply::copy_blocks(copy, piece.origin, block, piece.count) };
        }
        let origin = Blocks { start: at as u64, stride: block as i64 };
        riders.list.push((action, Piece { origin, ..*piece }));
        riders.bytes += piece.bytes();
        true
    }

    /// Whether another thread has yet to get its lock, and has issued nothing under it. So there is
    /// nothing to complete, and the lock is no concern of this thread's.
    pub fn awaits_another_threads_lock(&self) -> bool {
        !self.is_settled() && {
            let claim = lock(&self.claim);
            claim.state.awaits_lock()
                && claim.riders.list.is_empty()
                && claim.maker.is_some_and(|maker| maker != std::thread::current().id())
        }
    }

    pub(super) fn has_deferred_fetch(&self) -> bool {
        lock(&self.claim).riders.list.iter().any(|(action, _)| action.kind.fetches())
    }

    /// Waits until the lock is held and its riders have been sent, and after an unlock that too.
    pub(super) fn settle(&self) -> Result<()> {
        let outcome = self.overseer.wait_on(self.rank, &mut || self.advance(true));
        let mut claim = lock(&self.claim);
        if let Err(error) = outcome {
            self.give_up(&mut claim, error);
        }
        let Some(error) = claim.failure.clone() else { return Ok(()) };
        if claim.state.report_failure() {
            claim.failure = None;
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
        claim.riders.clear();
        claim.state.abandon();
        claim.failure = Some(error);
        self.standing.store(UNSETTLED, Release);
    }

    /// Moves the claim on as far as needs no waiting, and returns whether it is settled. A lock that
    /// has no riders is asked for only if it is `needed`.
    pub(super) fn advance(&self, needed: bool) -> bool {
        self.step(&mut lock(&self.claim), needed)
    }

    fn step(&self, claim: &mut Claim, needed: bool) -> bool {
        let Claim { state, riders, queued, .. } = claim;
        match state.advance(needed, &mut Ride { remote: self, riders, queued }) {
            Ok(Standing::Unsettled) => return false,
            Ok(Standing::Free) => self.standing.store(FREE, Release),
            Ok(Standing::Held) => self.standing.store(HELD, Release),
            Ok(Standing::Failed) => {}
            Err(refused) => self.give_up(claim, refused.error(self.rank).into()),
        }
        true
    }
}

struct Ride<'a> {
    remote: &'a Remote,
    riders: &'a mut Riders,
    queued: &'a mut Option<Instant>,
}

impl Carrier for Ride<'_> {
    fn has_riders(&self) -> bool {
        !self.riders.list.is_empty()
    }

    fn forget_riders(&mut self) {
        self.riders.clear();
    }

    fn send(&mut self, lock: Option<LockKind>, unlock: bool) -> Option<u64> {
        let remote = self.remote;
        let (bytes, fetches) = if self.has_riders() { ROOM } else { (256, 0) };
        let mut end = remote.link.try_enter(bytes, fetches)?;
        if let Some(kind) = lock {
            end.control(remote.window, Control::Lock(kind));
        }
        for &(action, mut piece) in &self.riders.list {
            piece.origin.start += self.riders.operands.as_ptr().expose_provenance() as u64;
            let mut outgoing = Outgoing::new(remote.window, action);
            for &pass in Pass::all(remote.in_range || piece.bytes() == action.unit()) {
                // SAFETY: the operands are the claim's, and `operate` was promised the results.
                let sent = unsafe {
                    operation::add(&mut end, &mut outgoing, pass, &mut piece.cut(action.unit()))
                };
                assert_eq!(sent, Sent::All, "the link had room");
            }
            remote.issued(action, &end);
        }
        if unlock {
            end.control(remote.window, Control::Unlock);
        }
        // An unlock alone needs no answer: all that it must complete is complete.
        if lock.is_some() || end.flushes < remote.due.load(Relaxed) {
            end.control(remote.window, Control::Flush);
        }
        remote.link.send(&mut end);
        Some(end.flushes)
    }

    fn has_flushed(&self, flush: u64) -> bool {
        self.remote.link.has_flushed(flush)
    }

    fn take(&mut self, wanted: fn(&Notice) -> bool) -> Option<Notice> {
        self.remote.link.end().take(self.remote.window, |notice| Some(notice).filter(wanted))
    }

    fn begin_wait(&mut self) {
        Recorder.record(Event::LockWait, 0, None);
        *self.queued = Some(Instant::now());
    }

    fn end_wait(&mut self) {
        Recorder.finish(Event::LockWait, Recorder.start().and(*self.queued));
        stats::RESENDS.add(self.has_riders().into());
    }

    fn overtake(&mut self, limit: Duration) -> bool {
        if self.queued.is_some_and(|since| since.elapsed() > limit)
            && let Some(mut end) = self.remote.link.try_enter(0, 0)
        {
            end.control(self.remote.window, Control::Overtake);
            self.remote.link.send(&mut end);
            return true;
        }
        false
    }
}
