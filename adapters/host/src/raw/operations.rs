//! Put, get, accumulate and compare-and-swap, on contiguous elements.
//!
//! Each first tries to finish inline: a table look-up, the epoch and range checks,
//! and the copy. Whatever that does not settle, errors included, takes the general path.

use std::hint::cold_path;

use farside_core::apply;
use farside_core::kernel::Strides;
use farside_core::transfer::Blocks;
use farside_shm::{Guard, KERNELS, hardware, stats};

use super::targets::Peer;
use super::{Element, Op, Result, Window};

/// # Safety of the operations
///
/// An origin buffer must be valid for reads during the call, and is free again when it returns. A
/// result buffer must be valid for writes, and be left alone, until the operation is complete:
/// after [`complete_locally`](Self::complete_locally), a flush, or the end of the epoch.
#[allow(clippy::missing_safety_doc, reason = "stated once, above")]
impl Window {
    /// The target and the offset of `len` bytes, if they are mapped and may be accessed now.
    #[inline(always)]
    pub(super) fn mapped(&self, rank: usize, disp: i64, len: usize) -> Option<(&Peer, u64)> {
        let target =
            self.targets.at_hand(rank).filter(|target| self.epochs.is_open(&target.access))?;
        Some((target, target.direct.offset(disp, 0, len as u64)?))
    }

    /// Mapped elements, and the way to update them while the guard lives, if nothing stands in the way.
    /// If `QUICK` there is one, and this makes no call.
    #[inline(always)]
    fn try_elements<const QUICK: bool>(
        &self,
        rank: usize,
        disp: i64,
        count: usize,
        size: usize,
    ) -> Option<(*mut u8, Guard)> {
        let (Peer { part, unflushed, .. }, offset) =
            self.mapped(rank, disp, count.checked_mul(size)?)?;
        let first = part.mapped().wrapping_add(offset as usize);
        let guard =
            if QUICK { part.try_visit(offset, size) } else { part.try_guard(offset, count, size) }?;
        unflushed.note(!(hardware::IS_FENCE && matches!(guard, Guard::Shared(_))));
        stats::DIRECT.add(1);
        Some((first, guard))
    }

    /// Accumulates mapped elements, and fetches them if there is a `result`, if nothing stands in
    /// the way.
    #[inline(always)]
    pub(crate) unsafe fn try_accumulate<const QUICK: bool>(
        &self,
        (origin, result): (*const u8, Option<*mut u8>),
        count: usize,
        (element, op): (Element, Op),
        rank: usize,
        disp: i64,
    ) -> bool {
        macro_rules! attempt {
            ($count:expr, $element:expr, $op:expr) => {{
                let (Some(kernel), size) = (KERNELS.get($element, $op), $element.size()) else { return false };
                let found = self.try_elements::<QUICK>(rank, disp, $count, size);
                let Some((target, guard)) = found else { return false };
                // SAFETY: the guard keeps other ways from the elements, and the caller vouches for the
                // buffers.
                unsafe {
                    match (&guard, result) {
                        (Guard::Shared(_), _) => {
                            hardware::fetch_and_op(($element, $op, kernel), target, origin, result)
                        }
                        (_, Some(result)) => apply::fetch_and_op(kernel, target, origin, result, $count * size),
                        (_, None) => kernel(target, origin, $count * size, None),
                    }
                }
                true
            }};
        }
        // With constants the compiler inlines the kernel. Sums wrap, so a sign makes no difference.
        match (count, op, element) {
            (1, Op::Sum, Element::I64 | Element::U64) => attempt!(1, Element::U64, Op::Sum),
            (1, Op::Sum, Element::F64) => attempt!(1, Element::F64, Op::Sum),
            (1, Op::Sum, Element::I32 | Element::U32) => attempt!(1, Element::U32, Op::Sum),
            _ => !QUICK && count != 0 && attempt!(count, element, op),
        }
    }

    /// The same for a swap of an element that can be compared, of `size` bytes.
    #[inline(always)]
    pub(crate) unsafe fn try_compare_and_swap<const QUICK: bool>(
        &self,
        [origin, compare]: [*const u8; 2],
        result: *mut u8,
        size: usize,
        rank: usize,
        disp: i64,
    ) -> bool {
        let Some((target, guard)) = self.try_elements::<QUICK>(rank, disp, 1, size) else {
            return false;
        };
        // SAFETY: the guard keeps other ways from the element, and the caller vouches for the buffers.
        unsafe {
            match &guard {
                Guard::Shared(_) => {
                    hardware::compare_and_swap(target, origin, compare, result, size)
                }
                Guard::Alone(_) => apply::compare_and_swap(target, origin, compare, result, size),
            }
        }
        true
    }

    /// Does an accumulate of `count` elements that lie `extent` apart on every side, and fetches them if
    /// there is a `result`, if they are mapped and nothing stands in the way. Otherwise it does nothing,
    /// and returns false.
    #[inline(always)]
    pub unsafe fn try_accumulate_spaced(
        &self,
        (origin, result): (*const u8, Option<*mut u8>),
        (count, extent): (u16, u8),
        (element, op): (Element, Op),
        rank: usize,
        disp: i64,
    ) -> bool {
        let (Some(kernel), 1..) = (KERNELS.get(element, op), count) else { return false };
        let (count, size, stride) = (u64::from(count), element.size(), i64::from(extent));
        // As so many bytes, they are never left to the processor's atomics.
        let span = (count as usize - 1) * usize::from(extent) + size;
        let found = (span != 1).then(|| self.try_elements::<false>(rank, disp, span, 1));
        let Some((first, _guard)) = found.flatten() else { return false };
        // SAFETY: the guard gives this thread the elements, and the caller vouches for the buffers.
        unsafe {
            if let Some(result) = result {
                let [to, from] = [result, first].map(|side| Blocks::packed(side, extent.into()));
                apply::copy_blocks(to, from, size as u64, count);
            }
            let strides = Strides { count, target: stride, origin: stride };
            kernel(first, origin, size, (count != 1).then_some(&strides));
        }
        true
    }

    /// Does a sum of one element, and fetches it if there is a `result`, if that is the matter of a few
    /// instructions. Otherwise it does nothing, and returns false. It makes no call, so a binding that
    /// tries it first needs no stack frame for the commonest accumulates.
    #[inline(always)]
    pub unsafe fn quick_sum(
        &self,
        origin: *const u8,
        result: Option<*mut u8>,
        element: Element,
        rank: usize,
        disp: i64,
    ) -> bool {
        // SAFETY: the caller's promises, passed on.
        unsafe { self.try_accumulate::<true>((origin, result), 1, (element, Op::Sum), rank, disp) }
    }

    /// The same for a [`compare_and_swap`](Self::compare_and_swap).
    #[inline(always)]
    pub unsafe fn quick_compare_and_swap(
        &self,
        operands: [*const u8; 2],
        result: *mut u8,
        element: Element,
        rank: usize,
        disp: i64,
    ) -> bool {
        // SAFETY: the caller's promises, passed on.
        unsafe {
            match element {
                Element::I64 | Element::U64 => {
                    self.try_compare_and_swap::<true>(operands, result, 8, rank, disp)
                }
                Element::I32 | Element::U32 => {
                    self.try_compare_and_swap::<true>(operands, result, 4, rank, disp)
                }
                _ => false,
            }
        }
    }

    /// Writes `bytes` from `origin` at displacement `disp` of `rank`.
    #[inline(always)]
    pub unsafe fn put(
        &self,
        origin: *const u8,
        bytes: usize,
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        // SAFETY: the range is inside the mapped part, and the caller vouches for `origin`.
        unsafe {
            let Some((target, offset)) = self.mapped(rank, disp, bytes) else {
                cold_path();
                return self.general_put(origin, bytes, rank, disp);
            };
            target.unflushed.note(true);
            stats::DIRECT.add(1);
            apply::copy(target.part.mapped().wrapping_add(offset as usize), origin, bytes);
        }
        Ok(())
    }

    /// Reads `bytes` at displacement `disp` of `rank` into `result`.
    #[inline(always)]
    pub unsafe fn get(&self, result: *mut u8, bytes: usize, rank: usize, disp: i64) -> Result<()> {
        // SAFETY: the range is inside the mapped part, and the caller vouches for `result`.
        unsafe {
            let Some((target, offset)) = self.mapped(rank, disp, bytes) else {
                cold_path();
                return self.general_get(result, bytes, rank, disp);
            };
            target.unflushed.note(false);
            stats::DIRECT.add(1);
            apply::copy(result, target.part.mapped().wrapping_add(offset as usize), bytes);
        }
        Ok(())
    }

    /// Combines `count` packed elements from `origin` into the target's.
    #[inline(always)]
    pub unsafe fn accumulate(
        &self,
        origin: *const u8,
        count: usize,
        element: Element,
        op: Op,
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        // SAFETY: the caller's promises, passed on.
        unsafe {
            if self.try_accumulate::<false>((origin, None), count, (element, op), rank, disp) {
                return Ok(());
            }
            cold_path();
            self.general_accumulate(origin, count, (element, op), rank, disp)
        }
    }

    /// Like [`accumulate`](Self::accumulate), and gives the target's elements as they were before.
    #[inline(always)]
    #[allow(clippy::too_many_arguments, reason = "MPI's own")]
    pub unsafe fn get_accumulate(
        &self,
        origin: *const u8,
        result: *mut u8,
        count: usize,
        element: Element,
        op: Op,
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        // SAFETY: the caller's promises, passed on.
        unsafe {
            if self.try_accumulate::<false>(
                (origin, Some(result)),
                count,
                (element, op),
                rank,
                disp,
            ) {
                return Ok(());
            }
            cold_path();
            self.general_get_accumulate(origin, result, count, (element, op), rank, disp)
        }
    }

    /// Replaces one element with `origin` if it equals `compare`, and gives it as it was before.
    #[inline(always)]
    pub unsafe fn compare_and_swap(
        &self,
        origin: *const u8,
        compare: *const u8,
        result: *mut u8,
        element: Element,
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        let (operands, size) = ([origin, compare], element.size());
        // SAFETY: the caller's promises, passed on.
        unsafe {
            if element.is_comparable()
                && self.try_compare_and_swap::<false>(operands, result, size, rank, disp)
            {
                return Ok(());
            }
            cold_path();
            self.general_compare_and_swap(origin, compare, result, element, rank, disp)
        }
    }
}
