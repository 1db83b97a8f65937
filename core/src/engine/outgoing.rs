//! Sends one operation across any number of batches, so that a refused one writes nothing.

use super::{Batch, Origin};
use crate::observe::Observer;
use crate::transfer::{Cutter, Piece, Pieces, Transfer};
use crate::window::Handle;
use crate::wire::Verb;

/// What the target must check before it applies the first of several fragments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// The lowest and highest byte, which is enough for a window of one region.
    Bounds,
    /// Every block, because a dynamic window has gaps.
    Blocks,
}

/// An operation on its way out.
#[derive(Debug)]
pub struct Outgoing<'a> {
    window: Handle,
    transfer: Transfer<'a>,
    pieces: Pieces<'a>,
    cutter: Option<Cutter>,
    /// The check still to be sent, if any.
    guard: Option<Guard>,
    first: bool,
}

impl<'a> Outgoing<'a> {
    /// Prepares to send `transfer`, whose target starts at an offset in `window`.
    pub fn new(window: Handle, transfer: Transfer<'a>, guard: Guard) -> Self {
        let footprint = transfer.footprint();
        // One element is one fragment, which the target checks as it comes.
        let guard = Some(guard).filter(|_| transfer.bytes() > transfer.action().unit());
        let cutter = (guard == Some(Guard::Bounds)).then(|| {
            let lowest = transfer.start().wrapping_add_signed(footprint.low);
            Piece::contiguous(lowest, footprint.span(), core::ptr::null(), core::ptr::null_mut())
                .cut(1)
        });
        Self { window, transfer, pieces: transfer.pieces(), cutter, guard, first: true }
    }

    /// Adds to `batch` what fits, and returns whether that was the last of the operation. Until
    /// it is, no other operation may be sent on the link.
    ///
    /// # Safety
    ///
    /// The transfer's buffers are valid as [`Origin::send`] requires.
    pub unsafe fn send<const FETCHES: usize>(
        &mut self,
        origin: &mut Origin<FETCHES>,
        batch: &mut Batch<'_>,
        observer: &impl Observer,
    ) -> bool {
        let action = self.transfer.action();
        loop {
            let Some(cutter) = self.cutter.as_mut().filter(|rest| rest.next_byte().is_some())
            else {
                self.guard.take_if(|guard| *guard == Guard::Bounds);
                match self.pieces.next() {
                    Some(piece) => self.cutter = Some(piece.cut(action.unit())),
                    None if self.guard.take().is_some() => self.pieces = self.transfer.pieces(),
                    None => return true,
                }
                continue;
            };
            let added = if let Some(guard) = self.guard {
                let verb = if self.first { Verb::Check } else { Verb::CheckMore };
                let unit = if guard == Guard::Bounds { action.bytewise() } else { action };
                batch.check(verb, unit, self.window, cutter)
            } else {
                // SAFETY: the caller's promise, passed on.
                unsafe { origin.send(batch, self.window, action, cutter, self.first, observer) }
            };
            if !added {
                return false;
            }
            self.first = false;
        }
    }
}
