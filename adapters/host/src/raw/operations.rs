//! Put, get, accumulate and compare-and-swap.
//!
//! Each contiguous form first tries to finish inline: a table look-up, the epoch and range checks,
//! and the copy. Whatever that does not settle, errors included, takes the one general path.

use std::ptr;

use farside_core::apply;
use farside_core::transfer::{Action, Kind, Piece, Side, Transfer, Walkable};
use farside_shm::{KERNELS, stats};

use super::window::Peer;
use super::{Element, Flavor, Layout, Op, Result, Window};

/// `count` copies of a layout in this process's memory.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    /// Where the first copy's offset 0 is.
    pub address: *mut u8,
    /// The number of copies.
    pub count: u64,
    /// The layout.
    pub layout: &'a Layout,
}

/// `count` copies of a layout in a rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The rank.
    pub rank: usize,
    /// Where the first copy's offset 0 is, in that rank's units; on a dynamic window, its address.
    pub disp: i64,
    /// The number of copies.
    pub count: u64,
    /// The layout.
    pub layout: &'a Layout,
}

impl<'a> Buffer<'a> {
    #[inline]
    fn side(self) -> Option<Side<'a>> {
        Some(Side {
            start: self.address.expose_provenance() as u64,
            count: self.count,
            layout: self.layout.view(),
        })
    }
}

/// # Safety of the operations
///
/// An origin buffer must be valid for reads during the call, and is free again when it returns. A
/// result buffer must be valid for writes, and be left alone, until the operation is complete:
/// after [`complete_locally`](Self::complete_locally), a flush, or the end of the epoch.
#[allow(clippy::missing_safety_doc, reason = "stated once, above")]
impl Window {
    /// The target and the offset of `len` bytes, if they are mapped and may be accessed now.
    #[inline(always)]
    fn mapped(&self, rank: usize, disp: i64, len: usize) -> Option<(&Peer, u64)> {
        let target = self.targets.get(rank).filter(|target| self.epochs.is_open(&target.access))?;
        Some((target, target.direct.offset(disp, 0, len as u64)?))
    }

    /// One mapped element, for this thread alone while the guard lives, if nothing stands in the way.
    #[inline(always)]
    fn try_element(&self, rank: usize, disp: i64, size: usize) -> Option<(*mut u8, impl Sized)> {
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

/// An operation on no elements does nothing, so any `op` suits it.
#[inline(always)]
fn unless_empty(op: Op, count: usize) -> Op {
    if count == 0 { Op::NoOp } else { op }
}

/// The general path, once for each kind of operation so that the compiler can specialize it.
/// Each function passes on the promises made to its public form.
#[allow(clippy::undocumented_unsafe_blocks, reason = "stated once, above")]
impl Window {
    #[inline(never)]
    unsafe fn general_put(
        &self,
        origin: *const u8,
        bytes: usize,
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        unsafe { self.contiguous(Action::PUT, origin, ptr::null_mut(), bytes, rank, disp) }
    }

    #[inline(never)]
    unsafe fn general_get(
        &self,
        result: *mut u8,
        bytes: usize,
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        unsafe { self.contiguous(Action::GET, ptr::null(), result, bytes, rank, disp) }
    }

    #[inline(never)]
    unsafe fn general_accumulate(
        &self,
        origin: *const u8,
        count: usize,
        (element, op): (Element, Op),
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        unsafe {
            self.contiguous(
                Action::accumulate(unless_empty(op, count), element)?,
                origin,
                ptr::null_mut(),
                count,
                rank,
                disp,
            )
        }
    }

    #[inline(never)]
    unsafe fn general_get_accumulate(
        &self,
        origin: *const u8,
        result: *mut u8,
        count: usize,
        (element, op): (Element, Op),
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        unsafe {
            self.contiguous(
                Action::get_accumulate(unless_empty(op, count), element)?,
                origin,
                result,
                count,
                rank,
                disp,
            )
        }
    }

    #[inline(never)]
    unsafe fn general_compare_and_swap(
        &self,
        origin: *const u8,
        compare: *const u8,
        result: *mut u8,
        element: Element,
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        let (action, size) = (Action::compare_and_swap(element)?, element.size());
        let mut operands = [0; 2 * Element::MAX_SIZE];
        unsafe {
            apply::copy(operands.as_mut_ptr(), origin, size);
            apply::copy(operands.as_mut_ptr().add(size), compare, size);
            self.contiguous(action, operands.as_ptr(), result, 1, rank, disp)
        }
    }

    #[inline(always)]
    unsafe fn contiguous(
        &self,
        action: Action,
        origin: *const u8,
        result: *mut u8,
        count: usize,
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        // A length that saturates is out of any range.
        let bytes = (count as u64).saturating_mul(action.unit());
        let piece = Piece::contiguous(0, bytes, origin, result);
        unsafe { self.operate(action, rank, disp, (bytes != 0).then_some((0, bytes)), piece) }
    }
}

#[allow(clippy::missing_safety_doc, reason = "as for the contiguous forms")]
impl Window {
    /// The general path. `bounds` is the lowest byte, relative to the displacement, and the span
    /// from there, unless the operation is empty. The pieces start at 0.
    #[inline(always)]
    unsafe fn operate(
        &self,
        action: Action,
        rank: usize,
        disp: i64,
        bounds: Option<(i64, u64)>,
        pieces: impl Walkable,
    ) -> Result<()> {
        let Peer { access, unflushed, part, shape, .. } = self.target(rank)?;
        self.group.check()?;
        self.epochs.operate(action.kind, rank, access)?;
        let Some((low, span)) = bounds else { return Ok(()) };
        // A dynamic window may have mapped regions too.
        unflushed.note(
            action.kind != Kind::Get && (!part.is_ringed() || self.flavor == Flavor::Dynamic),
        );
        // SAFETY: the pieces are whole elements inside the part, or are checked against its regions.
        // The caller vouches for the buffers.
        let outcome = unsafe {
            if self.flavor == Flavor::Dynamic {
                let lowest = (disp as u64).wrapping_add_signed(low);
                part.operate_on_regions(
                    action,
                    disp as u64,
                    lowest..lowest.wrapping_add(span),
                    pieces,
                )
            } else {
                part.operate(action, shape.locate(action.kind, rank, disp, low, span)?, &pieces)
            }
        };
        outcome.map_err(|error| self.group.explain(error))
    }

    /// Any operation with layouts.
    #[inline(always)]
    unsafe fn transfer(
        &self,
        kind: Kind,
        op: Option<Op>,
        origin: Option<Side<'_>>,
        result: Option<Side<'_>>,
        Target { rank, disp, count, layout }: Target<'_>,
    ) -> Result<()> {
        let transfer =
            Transfer::new(op, origin, result, Side { start: 0, count, layout: layout.view() })?;
        // The same action, but with a kind that the compiler can see, so that it specializes the loop.
        let mut action = transfer.action();
        action.kind = kind;
        let footprint = transfer.footprint();
        let bounds = (transfer.bytes() != 0).then(|| (footprint.low, footprint.span()));
        // SAFETY: the caller's promises, passed on.
        unsafe { self.operate(action, rank, disp, bounds, &transfer) }
    }

    /// [`put`](Self::put) with layouts.
    #[inline(never)]
    pub unsafe fn put_with(&self, origin: Buffer<'_>, target: Target<'_>) -> Result<()> {
        // SAFETY: the caller's promises, passed on.
        unsafe { self.transfer(Kind::Put, None, origin.side(), None, target) }
    }

    /// [`get`](Self::get) with layouts.
    #[inline(never)]
    pub unsafe fn get_with(&self, result: Buffer<'_>, target: Target<'_>) -> Result<()> {
        // SAFETY: the caller's promises, passed on.
        unsafe { self.transfer(Kind::Get, None, None, result.side(), target) }
    }

    /// [`accumulate`](Self::accumulate) with layouts.
    #[inline(never)]
    pub unsafe fn accumulate_with(
        &self,
        origin: Buffer<'_>,
        target: Target<'_>,
        op: Op,
    ) -> Result<()> {
        // SAFETY: the caller's promises, passed on.
        unsafe { self.transfer(Kind::Accumulate, Some(op), origin.side(), None, target) }
    }

    /// [`get_accumulate`](Self::get_accumulate) with layouts.
    #[inline(never)]
    pub unsafe fn get_accumulate_with(
        &self,
        origin: Buffer<'_>,
        result: Buffer<'_>,
        target: Target<'_>,
        op: Op,
    ) -> Result<()> {
        // SAFETY: the caller's promises, passed on.
        unsafe {
            self.transfer(Kind::GetAccumulate, Some(op), origin.side(), result.side(), target)
        }
    }

    /// Checks that an access epoch to `rank` is open.
    pub(crate) fn check_access(&self, rank: usize) -> Result<()> {
        Ok(self.epochs.operate(Kind::Get, rank, &self.target(rank)?.access)?)
    }

    /// Checks an operation on the null rank, which needs only some access epoch.
    pub fn check_epoch(&self) -> Result<()> {
        Ok(self.epochs.check_any(self.any_locked())?)
    }

    /// Waits until the results of this process's operations on `rank` are in place, in any epoch.
    #[inline(always)]
    pub fn complete_locally(&self, rank: usize) -> Result<()> {
        self.complete_at(self.target(rank)?, false)
    }

    #[inline(always)]
    pub(super) fn complete_at(&self, target: &Peer, remotely: bool) -> Result<()> {
        if target.part.is_ringed() { self.complete_ring(target, remotely) } else { Ok(()) }
    }

    #[inline(never)]
    fn complete_ring(&self, target: &Peer, remotely: bool) -> Result<()> {
        target.part.complete(remotely).map_err(|error| self.group.explain(error))
    }

    /// Completes this process's operations on `targets`, all of them even if one fails.
    #[inline]
    pub(super) fn complete_each<'a>(
        &self,
        targets: impl Iterator<Item = &'a Peer> + Clone,
        remotely: bool,
    ) -> Result<()> {
        if !self.ringed {
            return Ok(());
        }
        if remotely && self.ranks() > 2 {
            targets.clone().for_each(|target| target.part.dispatch());
        }
        targets.map(|target| self.complete_at(target, remotely)).fold(Ok(()), Result::and)
    }
}
