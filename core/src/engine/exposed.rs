//! What a target engine needs from its adapter.

use crate::Error;
use crate::collective::{Health, Tag};
use crate::kernel::{Kernel, Kernels};
use crate::lock::{LockKind, Ticket};
use crate::region::Region;
use crate::transfer::{Action, Piece};
use crate::window::Handle;

/// A target's windows, as an adapter shows them to the engine.
pub trait Windows {
    /// How the adapter itself can fail. That ends the link.
    type Error: From<Error>;
    /// One window.
    type Window<'a>: Exposed<Error = Self::Error>
    where
        Self: 'a;

    /// The element types that this target can accumulate.
    const KERNELS: &'static Kernels;

    /// Whether this target serves streams. If not, their code is left out.
    const STREAMS: bool = false;

    /// The window that `handle` names, if it lives.
    fn window(&self, handle: Handle) -> Option<Self::Window<'_>>;
}

/// This rank's part of one window.
///
/// The defaults suit a route whose origins synchronize by other means. The lock's methods are those
/// of its [`LockQueue`](crate::lock::LockQueue).
#[allow(unused_variables, reason = "the defaults ignore their arguments")]
pub trait Exposed {
    /// How the adapter itself can fail.
    type Error;

    /// The part's size, or `None` if the window is dynamic.
    fn size(&self) -> Option<u64>;

    /// The attached region that holds `address`. Only a dynamic window is asked.
    fn region(&self, address: u64) -> Result<Option<Region>, Self::Error>;

    /// Carries out a piece, whose target blocks are displacements in bytes.
    ///
    /// # Safety
    ///
    /// They lie inside the part, or inside one region that [`region`](Self::region) gave during
    /// this call of [`Session::serve`](super::Session::serve).
    /// The rest is as [`apply::piece`](crate::apply::piece) requires.
    unsafe fn apply(
        &self,
        action: Action,
        kernel: Kernel,
        piece: &Piece,
    ) -> Result<(), Self::Error>;

    /// Takes note that [`apply`](Self::apply) has failed, and says whether only this window is lost.
    /// Then the operation is refused as if the window had gone, and the link goes on.
    fn give_up(&self) -> bool {
        false
    }

    /// Joins the part's lock queue, unless it has none.
    fn request_lock(&self, kind: LockKind) -> Option<Ticket> {
        None
    }

    /// Takes the lock if the ticket's turn has come. It succeeds once for each ticket.
    fn try_enter(&self, ticket: Ticket) -> bool {
        false
    }

    /// Gives up the lock, and sees that other waiters learn of it.
    fn leave(&self, kind: LockKind) {}

    /// Shares the lock out of turn, unless a writer has it.
    fn try_enter_as_guest(&self) -> bool {
        false
    }

    /// Ends that, and sees that other waiters learn of it.
    fn leave_as_guest(&self) {}

    /// Takes a signal from rank `from`. All that its link carried before it has been applied.
    fn signal(&self, tag: Tag, from: u32, payload: &[u8]) {}

    /// Answers a probe.
    fn health(&self) -> Health {
        Health::Well
    }
}

/// Carries out a piece, and says whether the window has [lasted](Exposed::give_up).
///
/// # Safety
///
/// As for [`Exposed::apply`].
#[inline(always)]
pub(super) unsafe fn try_apply<E: Exposed>(
    window: &E,
    action: Action,
    kernel: Kernel,
    piece: &Piece,
) -> Result<bool, E::Error> {
    // SAFETY: the caller's promise, passed on.
    match unsafe { window.apply(action, kernel, piece) } {
        Ok(()) => Ok(true),
        Err(_) if window.give_up() => Ok(false),
        Err(error) => Err(error),
    }
}
