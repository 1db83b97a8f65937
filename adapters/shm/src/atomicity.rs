//! Makes an accumulate of any length atomic per element, by taking its [stripes](crate::stripes) in
//! turn. Under a lock it can use vector instructions.

use std::cell::Cell;

use farside_core::apply;
use farside_core::kernel::Kernel;
use farside_core::transfer::{Action, Piece};

use crate::Result;
use crate::latch::Held;
use crate::stripes::{STRIPE, Set, Stripes, stripe_of};

/// Pieces shorter than this keep the locks that earlier ones took.
const SHORT: u64 = 512;

impl Stripes {
    /// Prepares process `pid` to take these locks.
    #[inline(always)]
    pub(crate) fn grip(&self, pid: u32) -> Grip<'_> {
        Grip { stripes: self, pid, held: Cell::new(0) }
    }
}

/// Keeps the locks that it has taken, so that many small accumulates pay for few. It lets go of all
/// before it waits for one. Drop it before waiting for anything else.
pub(crate) struct Grip<'a> {
    stripes: &'a Stripes,
    pid: u32,
    held: Cell<Set>,
}

impl Drop for Grip<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.let_go();
    }
}

impl Grip<'_> {
    #[inline(always)]
    fn let_go(&self) {
        self.stripes.release(self.held.replace(0));
    }

    /// Holds the lock for `address`, and unless `keeping` no other.
    #[inline(always)]
    fn hold(&self, address: u64, keeping: bool) -> Result<()> {
        let wanted = Stripes::set_of(address);
        if self.held.get() & wanted == 0 {
            if !keeping {
                self.let_go();
            }
            let taken =
                self.stripes.try_lock(address, self.pid).map_or_else(|| self.wait(address), Ok);
            std::mem::forget(taken?);
            self.held.set(self.held.get() | wanted);
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn wait(&self, address: u64) -> Result<Held<'_>> {
        self.let_go();
        self.stripes.lock(address, self.pid)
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
            self.hold(address, part.bytes() < SHORT)?;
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
            let first = piece.target.start - piece.target.start % STRIPE;
            let is_short = piece.count == 1 && piece.target.start % STRIPE + piece.len <= STRIPE;
            if !is_short && !piece.lies_within(first..first + STRIPE) {
                // SAFETY: the caller's promise, passed on.
                return unsafe { self.apply_by_stripes(action, kernel, *piece, distance) };
            }
            self.hold(piece.target.start, piece.bytes() < SHORT)?;
        }
        // SAFETY: as above.
        unsafe { apply::piece(action, kernel, &piece.shifted(distance)) };
        Ok(())
    }
}
