//! Put, get, accumulate and compare-and-swap, on contiguous elements.
//!
//! Each first tries to finish inline: a table look-up, the epoch and range checks,
//! and the copy. Whatever that does not settle, errors included, takes the general path.

use farside_core::apply;
use farside_shm::{KERNELS, stats};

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

    /// One mapped element, for this thread alone while the guard lives, if nothing stands in the way.
    #[inline(always)]
    pub(super) fn try_element(
        &self,
        rank: usize,
        disp: i64,
        size: usize,
    ) -> Option<(*mut u8, impl Sized)> {
        let (Peer { part, unflushed, .. }, offset) = self.mapped(rank, disp, size)?;
        let element = part.mapped().wrapping_add(offset as usize);
        unflushed.note(true);
        let guard = part.try_exclusively(offset)?;
        stats::DIRECT.add(1);
        Some((element, guard))
    }

    /// Accumulates one mapped element, and fetches it if there is a `result`, if nothing stands in
    /// the way.
    #[inline(always)]
    unsafe fn try_accumulate(
        &self,
        origin: *const u8,
        result: Option<*mut u8>,
        (element, op): (Element, Op),
        rank: usize,
        disp: i64,
    ) -> bool {
        macro_rules! attempt {
            ($element:expr, $op:expr) => {{
                let Some(kernel) = KERNELS.get($element, $op) else { return false };
                let size = $element.size();
                let Some((target, _guard)) = self.try_element(rank, disp, size) else { return false };
                // SAFETY: the element is this thread's alone, and the caller vouches for the buffers.
                unsafe {
                    match result {
                        Some(result) => apply::fetch_and_op(kernel, target, origin, result, size),
                        None => kernel(target, origin, size),
                    }
                }
                true
            }};
        }
        // With constants the compiler inlines the kernel. Sums wrap, so a sign makes no difference.
        let sums = |a: Element, b: Element| {
            op == Op::Sum && (1u64 << a as u8 | 1 << b as u8) >> element as u8 & 1 == 1
        };
        if sums(Element::I64, Element::U64) {
            attempt!(Element::U64, Op::Sum)
        } else if sums(Element::I32, Element::U32) {
            attempt!(Element::U32, Op::Sum)
        } else if sums(Element::F64, Element::F64) {
            attempt!(Element::F64, Op::Sum)
        } else {
            attempt!(element, op)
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
            if count == 1 && self.try_accumulate(origin, None, (element, op), rank, disp) {
                return Ok(());
            }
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
            if count == 1 && self.try_accumulate(origin, Some(result), (element, op), rank, disp) {
                return Ok(());
            }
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
        let size = element.size();
        // SAFETY: `try_element` gives one element alone, and the caller vouches for the buffers.
        unsafe {
            if element.is_comparable()
                && let Some((target, _guard)) = self.try_element(rank, disp, size)
            {
                apply::compare_and_swap(target, origin, compare, result, size);
                return Ok(());
            }
            self.general_compare_and_swap(origin, compare, result, element, rank, disp)
        }
    }
}
