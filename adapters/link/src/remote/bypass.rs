//! A way round the link to one part, for an adapter whose device reaches the target's memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use farside_core::transfer::{Action, Piece, Walkable};
use farside_shm::Result;

use super::Remote;

/// Carries some of one window's operations on one target, in no order with those on the link.
///
/// It is used only while the target's lock is held or not needed, and is completed before the unlock
/// or any signal that ends the epoch. An error fails the window.
pub trait Bypass: Send + Sync {
    /// Whether `action`, on the one element at `offset`, must never take the link.
    fn insists_on(&self, action: Action, offset: u64) -> bool;

    /// Issues the operation, or returns false if it had better take the link.
    ///
    /// # Safety
    ///
    /// As for [`Remote::operate`].
    unsafe fn operate(&self, operation: &Operation<'_>) -> Result<bool>;

    /// Whether anything may be incomplete at the target.
    fn is_pending(&self) -> bool;

    /// Asks for what [`complete`](Self::complete) will wait for.
    fn dispatch(&self, remotely: bool);

    /// Like [`Remote::complete`]. Even after an error, the caller's buffers are free.
    fn complete(&self, remotely: bool) -> Result<()>;

    /// Sees that the fetches so far get on their way, and gives a mark that stands for them.
    fn mark_fetches(&self) -> u64;

    /// How the fetches up to `mark` ended, if they have. It does not wait.
    fn fetched(&self, mark: u64) -> Option<Result<()>>;
}

/// What a [`Bypass`] is offered.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    /// What is done to each piece.
    pub action: Action,
    /// Where the pieces' target blocks count from.
    pub offset: u64,
    /// The pieces.
    pub pieces: AnyPieces<'a>,
    /// Whether something that it must precede will follow on the link, as at the end of a fence epoch.
    pub followed: bool,
}

/// Any [`Walkable`], behind a pointer.
#[derive(Clone, Copy)]
pub struct AnyPieces<'a>(&'a dyn Walk);

trait Walk {
    /// Goes on for as long as `visit` returns true.
    fn walk(&self, distance: u64, visit: &mut dyn FnMut(&Piece) -> bool);
}

impl<W: Walkable> Walk for W {
    fn walk(&self, distance: u64, visit: &mut dyn FnMut(&Piece) -> bool) {
        let _ = self.try_each(distance, |piece| visit(piece).then_some(()).ok_or(()));
    }
}

impl<'a> AnyPieces<'a> {
    /// Hides the type of `pieces`.
    pub fn of(pieces: &'a impl Walkable) -> Self {
        Self(pieces)
    }
}

impl Walkable for AnyPieces<'_> {
    fn try_each<E>(
        &self,
        distance: u64,
        mut visit: impl FnMut(&Piece) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut outcome = Ok(());
        self.0.walk(distance, &mut |piece| {
            outcome = visit(piece);
            outcome.is_ok()
        });
        outcome
    }
}

impl Remote {
    /// Gives a new remote its `bypass`.
    pub fn with_bypass(mut self: Arc<Self>, bypass: Option<Box<dyn Bypass>>) -> Arc<Self> {
        Arc::get_mut(&mut self).expect("the remote is new").bypass = bypass;
        self
    }

    /// The bypass, if operations that took it may be incomplete.
    #[inline(always)]
    pub(super) fn pending_bypass(&self) -> Option<&dyn Bypass> {
        self.bypass.as_deref().filter(|bypass| bypass.is_pending())
    }

    /// Whether a signal that is sent now might overtake an operation.
    pub fn is_bypassing(&self) -> bool {
        self.pending_bypass().is_some()
    }

    #[inline(always)]
    pub(super) fn complete_bypass(&self, remotely: bool) -> Result<()> {
        let Some(bypass) = self.pending_bypass() else { return Ok(()) };
        bypass.complete(remotely).map_err(|why| self.overseer.lose(self.rank, why))?;
        // A forked child may keep a dead target's memory open to its device.
        self.link.broken().map_or(Ok(()), |_| Err(self.overseer.blame(self.rank)))
    }

    /// How the bypass's fetches up to `mark` ended, if they have.
    pub(super) fn bypass_fetched(&self, mark: u64) -> Option<Result<()>> {
        match self.bypass.as_ref()?.fetched(mark) {
            Some(outcome) => Some(outcome.map_err(|why| self.overseer.lose(self.rank, why))),
            // The device must let go of the results' buffers before the failure is reported.
            None => self.link.broken().map(|_| self.complete_bypass(false)),
        }
    }

    /// Has the next [completion](Self::complete) release the lock, if there is one.
    #[inline]
    pub fn unlock(&self) {
        match self.pending_bypass() {
            // Any thread that polls would send the unlock, so the claim must not know of it yet.
            Some(_) => self.unlock_is_due.store(true, Relaxed),
            None => self.end_claim(),
        }
    }
}
