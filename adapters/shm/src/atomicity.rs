//! Makes an accumulate of any length atomic per element, by taking its [stripes](crate::stripes) in
//! turn. Under a lock it can use vector instructions.

use std::cell::Cell;

use farside_core::apply;
use farside_core::kernel::Kernel;
use farside_core::transfer::{Action, Piece};

use crate::Result;
use crate::latch::Held;
use crate::stripes::{STRIPE, Stripes, stripe_of};

impl Stripes {
    /// Prepares process `pid` to take these locks.
    #[inline(always)]
    pub(crate) fn grip(&self, pid: u32) -> Grip<'_> {
        Grip { stripes: self, pid, held: Cell::new(None) }
    }
}

/// Holds at most one of a process's locks, and keeps it until another is needed, so that a run of
/// small accumulates pays for one. Drop it before waiting for anything else.
pub(crate) struct Grip<'a> {
    stripes: &'a Stripes,
    pid: u32,
    held: Cell<Option<Held<'a>>>,
}

impl Grip<'_> {
    #[inline(always)]
    fn hold(&self, address: u64) -> Result<()> {
        let kept = self.held.take().filter(|held| self.stripes.covers(held, address));
        self.held.set(Some(kept.map_or_else(|| self.stripes.lock(address, self.pid), Ok)?));
        Ok(())
    }

    /// Applies each run of elements that begin in one stripe under that stripe's lock.
    #[inline(never)]
    unsafe fn apply_by_stripes(
        &self,
        action: Action,
        kernel: Kernel,
        piece: Piece,
        distance: u64,
    ) -> Result<()> {
        let mut cutter = piece.cut(action.unit());
        while let Some(address) = cutter.next_byte() {
            let part = cutter.take_within(stripe_of(address, action.unit()));
            let part = part.expect("an element that begins in the stripe fits");
            self.hold(address)?;
            // SAFETY: the promise made to `apply`.
            unsafe { apply::piece(action, kernel, &part.shifted(distance)) };
        }
        Ok(())
    }

    /// Carries out a piece at its owner's addresses, which are mapped `distance` from there.
    ///
    /// # Safety
    ///
    /// As for [`apply::piece`], once the piece is moved by `distance`.
    #[inline(always)]
    pub(crate) unsafe fn apply(
        &self,
        action: Action,
        kernel: Kernel,
        piece: &Piece,
        distance: u64,
    ) -> Result<()> {
        if action.kind.is_atomic() {
            if piece.count != 1 || piece.target.start % STRIPE + piece.len > STRIPE {
                // SAFETY: the caller's promise, passed on.
                return unsafe { self.apply_by_stripes(action, kernel, *piece, distance) };
            }
            self.hold(piece.target.start)?;
        }
        // SAFETY: as above.
        unsafe { apply::piece(action, kernel, &piece.shifted(distance)) };
        Ok(())
    }
}
