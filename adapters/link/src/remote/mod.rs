//! One rank's part of a window, as an origin on another node sees it.

mod arrival;
mod bypass;
mod claim;
mod device;
mod notify;
mod operation;

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};

pub use arrival::Arrival;
pub use bypass::{AnyPieces, Bypass, Operation};
pub(crate) use claim::advance_claims;
pub use claim::{may_have_deferred_lock, settle_deferred_lock};
use farside_core::engine::{Control, Notice};
use farside_core::transfer::{Action, Walkable};
use farside_core::window::Handle;
use farside_shm::{Error, Result};

use crate::Link;
use crate::end::End;

/// Knows whether a window has failed, and whom to name for it.
pub trait Overseer: Send + Sync {
    /// Refuses if it has.
    fn check(&self) -> Result<()>;

    /// Waits until `done`, which depends on the link to `rank`, unless that breaks or the window fails.
    fn wait_on(&self, rank: usize, done: &mut dyn FnMut() -> bool) -> Result<()>;

    /// The error for a call that found the link to `rank` broken.
    fn blame(&self, rank: usize) -> Error {
        self.wait_on(rank, &mut || false).expect_err("only a failure ends the wait")
    }

    /// The error for a call that found the part of `rank` gone, or its [`Bypass`] failed, as `why` says.
    fn lose(&self, rank: usize, why: Error) -> Error;
}

/// One rank's part of a window, reached by a link.
pub struct Remote {
    overseer: Arc<dyn Overseer>,
    link: &'static Link,
    window: Handle,
    rank: usize,
    /// Whether the origin checks every access itself, which it cannot in a dynamic window.
    in_range: bool,
    /// The number of the link's flush that completes the last operation, and the last fetch. They
    /// change under the link's lock. Relaxed: the program orders a flush after its operations.
    due: AtomicU64,
    fetches_due: AtomicU64,
    /// What `claim` amounts to. It changes under that lock, with Release, so that a thread which
    /// finds the claim settled also finds `due` up to date.
    standing: AtomicU8,
    claim: Mutex<claim::Claim>,
    bypass: Option<Box<dyn Bypass>>,
    /// Whether an unlock waits for the bypass. Relaxed: one thread unlocks and then completes.
    unlock_is_due: AtomicBool,
}

impl Remote {
    /// The part of `rank`, which is called `window` on `link`, in a window that is `dynamic` or not.
    pub fn new(
        overseer: Arc<dyn Overseer>,
        link: &'static Link,
        window: Handle,
        rank: usize,
        dynamic: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            overseer,
            link,
            window,
            rank,
            in_range: !dynamic,
            due: AtomicU64::new(0),
            fetches_due: AtomicU64::new(0),
            standing: AtomicU8::new(claim::FREE),
            claim: Mutex::default(),
            bypass: None,
            unlock_is_due: AtomicBool::new(false),
        })
    }

    #[inline(always)]
    fn is_settled(&self) -> bool {
        self.standing.load(Acquire) != claim::UNSETTLED
    }

    /// Issues one operation. Its operands are free on return; its results are in place after
    /// [`complete`](Self::complete). It is `followed` if a signal will have to come behind it.
    ///
    /// # Safety
    ///
    /// Its operands are valid now, and its results until then. Unless the window is dynamic, the pieces' target blocks,
    /// from `offset`, lie inside the part.
    #[inline(always)]
    pub unsafe fn operate(
        &self,
        action: Action,
        offset: u64,
        pieces: &impl Walkable,
        followed: bool,
    ) -> Result<()> {
        self.link.operations.add(1);
        let only = pieces.only(offset);
        // SAFETY: the caller's promises, passed on.
        unsafe {
            if !self.is_settled() {
                let may_ride =
                    self.bypass.as_ref().is_none_or(|way| !way.insists_on(action, offset));
                if may_ride && only.is_some_and(|piece| self.defer(action, &piece)) {
                    return Ok(());
                }
                self.settle()?;
            }
            if let Some(bypass) = &self.bypass {
                let operation =
                    Operation { action, offset, pieces: AnyPieces::of(pieces), followed };
                if bypass.operate(&operation).map_err(|why| self.overseer.lose(self.rank, why))? {
                    return Ok(());
                }
            }
            self.send(action, offset, pieces, only).map_err(|_| self.overseer.blame(self.rank))
        }
    }

    /// Records that an operation has been added to the link.
    #[inline(always)]
    fn issued(&self, action: Action, end: &End) {
        self.due.store(end.flushes + 1, Relaxed);
        if action.kind.fetches() {
            self.fetches_due.store(end.flushes + 1, Relaxed);
        }
    }

    /// The flush that completes the operations, or if not `remotely` the fetches.
    #[inline(always)]
    fn due(&self, remotely: bool) -> u64 {
        if remotely { &self.due } else { &self.fetches_due }.load(Relaxed)
    }

    #[inline(always)]
    fn must_settle(&self, remotely: bool) -> bool {
        !self.is_settled() && (remotely || self.has_deferred_fetch())
    }

    /// Asks for what [`complete`](Self::complete) will wait for, so that several targets work at once.
    pub fn dispatch(&self, remotely: bool) {
        if let Some(bypass) = self.pending_bypass() {
            bypass.dispatch(remotely);
        }
        if self.must_settle(remotely) {
            self.advance(true);
        } else if !self.link.has_flushed(self.due(remotely)) {
            // The completion reports a broken link.
            let _ = self.link.request_flush(self.window, self.due(remotely));
        }
    }

    /// Like [`dispatch`](Self::dispatch), but the request goes with the signal that must follow.
    pub fn dispatch_with_signal(&self) {
        // The completion reports a failure.
        let _ = self.complete_bypass(true);
        if let Ok(mut end) = self.link.enter()
            && end.flushes < self.due.load(Relaxed)
        {
            end.control(self.window, Control::Flush);
        }
    }

    /// Completes this process's operations on the part: all of them, or if not `remotely`, only
    /// those that fetch. Reports one that the target refused.
    #[inline(never)]
    pub fn complete(&self, remotely: bool) -> Result<()> {
        if self.bypass.is_none() {
            return self.complete_link(remotely);
        }
        if self.pending_bypass().is_some() && !self.unlock_is_due.load(Relaxed) {
            // The two round trips overlap.
            self.dispatch(remotely);
        }
        let bypassed = self.complete_bypass(remotely);
        if remotely && self.unlock_is_due.swap(false, Relaxed) {
            self.end_claim();
        }
        bypassed.and(self.complete_link(remotely))
    }

    #[inline(always)]
    fn complete_link(&self, remotely: bool) -> Result<()> {
        let settled = if self.must_settle(remotely) { self.settle() } else { Ok(()) };
        // Even after a failure: results may be on their way.
        let due = self.due(remotely);
        if !self.link.has_flushed(due) {
            let flushed =
                self.link.request_flush(self.window, due).and_then(|()| self.link.await_flush(due));
            flushed.map_err(|_| self.overseer.blame(self.rank))?;
        }
        settled.and_then(|()| self.take_refusal())
    }

    fn take_refusal(&self) -> Result<()> {
        let refused = self.link.end().take(self.window, Notice::refusal);
        let Some(refused) = refused else { return Ok(()) };
        let error = refused.error(self.rank).into();
        Err(if refused.is_of_withdrawal() { self.overseer.lose(self.rank, error) } else { error })
    }
}
