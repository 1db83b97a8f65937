//! Makes accumulates atomic per element.
//!
//! By default every party takes the same striped lock, chosen by the owner and by the address, in
//! the owner, of the element's first byte. Long accumulates can then use vector instructions, and
//! overlapping windows and different routes meet on the same lock.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use farside_core::kernel::Kernel;
use farside_core::transfer::{Action, Kind, Piece};
use farside_core::{Element, Op, apply};

use crate::latch::{Held, Latch};
use crate::{Line, Result};

/// The bytes under one lock: enough that a long accumulate spends little on locking.
pub(crate) const STRIPE: u64 = 16 << 10;
const LOCKS: usize = 64;

/// The bytes that elements of `unit` bytes cover if they begin in the same stripe as `address`.
#[inline(always)]
pub(crate) fn stripe_of(address: u64, unit: u64) -> Range<u64> {
    let start = address - address % STRIPE;
    start..start + STRIPE + unit - 1
}

/// One process's locks.
#[repr(C)]
pub(crate) struct Stripes([Line<Latch>; LOCKS]);

impl Stripes {
    /// The lock for an element that begins at `address`.
    #[inline(always)]
    pub(crate) fn at(&self, address: u64) -> &Latch {
        &self.0[(address / STRIPE) as usize % LOCKS].0
    }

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
        let latch = self.stripes.at(address);
        let kept = self.held.take().filter(|held| held.is_on(latch));
        self.held.set(Some(kept.map_or_else(|| latch.lock(self.pid), Ok)?));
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

/// Whether the processor can update an element of `size` bytes at `address` atomically.
#[inline(always)]
pub(crate) fn fits_hardware(address: u64, size: u64) -> bool {
    size <= 8 && address & (size - 1) == 0
}

/// Carries out an atomic action on one element with the processor's own atomics.
///
/// # Safety
///
/// As for [`apply::piece`]; the element [fits](fits_hardware); and every party updates it this way.
#[inline]
pub(crate) unsafe fn in_hardware(action: Action, kernel: Kernel, piece: &Piece) {
    use Element::*;
    let adds = action.op == Op::Sum
        && matches!(action.element, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64);
    // SeqCst, like the lock that these stand in for.
    macro_rules! with {
        ($atomic:ty, $word:ty) => {{
            // SAFETY: the caller vouches for the element, its alignment, and the other blocks.
            unsafe {
                let target = <$atomic>::from_ptr(piece.target.pointer(0).cast());
                let old = if adds {
                    target
                        .fetch_add(piece.origin.pointer(0).cast::<$word>().read_unaligned(), SeqCst)
                } else {
                    let updated = target.try_update(SeqCst, SeqCst, |old| {
                        let (mut new, mut unused): ($word, $word) = (old, 0);
                        let (copy, result) =
                            ((&raw mut new).expose_provenance(), (&raw mut unused).cast());
                        let copy = Piece::contiguous(
                            copy as u64,
                            piece.len,
                            piece.origin.pointer(0),
                            result,
                        );
                        apply::piece(action, kernel, &copy);
                        (new != old).then_some(new)
                    });
                    updated.unwrap_or_else(|same| same)
                };
                if action.kind != Kind::Accumulate {
                    piece.result.pointer(0).cast::<$word>().write_unaligned(old);
                }
            }
        }};
    }
    match piece.len {
        8 => with!(AtomicU64, u64),
        4 => with!(AtomicU32, u32),
        2 => with!(AtomicU16, u16),
        _ => with!(AtomicU8, u8),
    }
}
