//! The operations of a window, on global pointers.
//!
//! A contiguous put or get on mapped memory finishes inline: the search of the table, the range
//! check and the copy. So does a fetching update of one element. Everything else is checked against
//! its segment and handed to the window.

use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::fence;

use farside_core::apply;
use farside_core::transfer::Kind;

use super::{Finish, Pointer, Team};
use crate::Result;
use crate::raw::{Buffer, Element, Layout, Op, Target, Window};

/// `count` copies of a layout in global memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote<'a> {
    /// Where the first copy's offset 0 is.
    pub at: Pointer,
    /// The number of copies.
    pub count: u64,
    /// The layout.
    pub layout: &'a Layout,
}

/// The bytes of `count` elements. A length that saturates is out of any range.
#[inline(always)]
fn packed(count: usize, element: Element) -> (i64, u64) {
    (0, (count as u64).saturating_mul(element.size() as u64))
}

/// # Safety of the operations
///
/// No other thread frees the segment of a pointer, or of a counter, during the call. An origin
/// buffer must be valid for reads during the call, and is free again when it returns. A result
/// buffer must be valid for writes, and be left alone, until the operation is complete.
#[allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks, reason = "stated above")]
impl Team {
    /// Writes `bytes` from `origin` at `to`.
    #[inline(always)]
    pub unsafe fn put(
        &self,
        origin: *const u8,
        bytes: usize,
        to: Pointer,
        finish: Finish,
    ) -> Result<()> {
        if finish.counter.is_some() {
            return unsafe { self.general_put(origin, bytes, to, finish) };
        }
        let Some(address) = (unsafe { self.mapped(to, bytes) }) else {
            return unsafe { self.put_unmapped(origin, bytes, to, finish.wait) };
        };
        unsafe { apply::copy(address, origin, bytes) };
        if finish.wait {
            // As in a flush: the store is visible to everyone before any later load of this thread.
            fence(SeqCst);
        }
        Ok(())
    }

    #[inline(never)]
    pub(in crate::global) unsafe fn put_unmapped(
        &self,
        origin: *const u8,
        bytes: usize,
        to: Pointer,
        wait: bool,
    ) -> Result<()> {
        unsafe { self.general_put(origin, bytes, to, Finish { wait, counter: None }) }
    }

    #[inline(always)]
    unsafe fn general_put(
        &self,
        origin: *const u8,
        bytes: usize,
        to: Pointer,
        finish: Finish,
    ) -> Result<()> {
        unsafe {
            self.operate_notifying(
                Kind::Put,
                to,
                (0, bytes as u64),
                finish,
                #[inline(always)]
                |window, unit, disp, counter| match counter {
                    Some(counter) => {
                        window.put_notify(origin, bytes, unit, disp, counter).map(|()| true)
                    }
                    None if finish.counter.is_some() => {
                        window.put_ahead(origin, bytes, unit, disp).map(|()| false)
                    }
                    None => window.put(origin, bytes, unit, disp).map(|()| false),
                },
            )
        }
    }

    /// Reads `bytes` at `from` into `result`.
    #[inline(always)]
    pub unsafe fn get(
        &self,
        result: *mut u8,
        bytes: usize,
        from: Pointer,
        finish: Finish,
    ) -> Result<()> {
        if finish.counter.is_some() {
            return unsafe { self.general_get(result, bytes, from, finish) };
        }
        let Some(address) = (unsafe { self.mapped(from, bytes) }) else {
            return unsafe { self.get_unmapped(result, bytes, from, finish.wait) };
        };
        unsafe { apply::copy(result, address, bytes) };
        // As in a flush: later accesses stay behind the loads, and a loop reads afresh.
        fence(Acquire);
        Ok(())
    }

    #[inline(never)]
    pub(in crate::global) unsafe fn get_unmapped(
        &self,
        result: *mut u8,
        bytes: usize,
        from: Pointer,
        wait: bool,
    ) -> Result<()> {
        unsafe { self.general_get(result, bytes, from, Finish { wait, counter: None }) }
    }

    #[inline(always)]
    unsafe fn general_get(
        &self,
        result: *mut u8,
        bytes: usize,
        from: Pointer,
        finish: Finish,
    ) -> Result<()> {
        let get = |window: &Window, unit, disp| unsafe { window.get(result, bytes, unit, disp) };
        unsafe { self.operate(Kind::Get, from, (0, bytes as u64), finish, get) }
    }

    /// Combines `count` packed elements from `origin` into those at `to`.
    #[inline(always)]
    pub unsafe fn accumulate(
        &self,
        origin: *const u8,
        count: usize,
        (element, op): (Element, Op),
        to: Pointer,
        finish: Finish,
    ) -> Result<()> {
        unsafe {
            self.operate(
                Kind::Accumulate,
                to,
                packed(count, element),
                finish,
                #[inline(always)]
                |window, unit, disp| window.accumulate(origin, count, element, op, unit, disp),
            )
        }
    }

    /// Like [`accumulate`](Self::accumulate), and gives the elements as they were before.
    #[inline(always)]
    pub unsafe fn get_accumulate(
        &self,
        origin: *const u8,
        result: *mut u8,
        count: usize,
        (element, op): (Element, Op),
        at: Pointer,
        finish: Finish,
    ) -> Result<()> {
        if count == 1
            && finish.counter.is_none()
            && let Some((window, disp)) = unsafe { self.element(at, element) }
            && unsafe {
                window.try_accumulate::<false>(
                    (origin, Some(result)),
                    1,
                    (element, op),
                    at.unit(),
                    disp,
                )
            }
        {
            return Ok(());
        }
        unsafe { self.general_get_accumulate((origin, result), count, (element, op), at, finish) }
    }

    /// Does that for a sum of one element, if it is [quick](Window::quick_sum), and says whether it did.
    #[inline(always)]
    pub unsafe fn quick_fetch_and_add(
        &self,
        origin: *const u8,
        result: *mut u8,
        element: Element,
        at: Pointer,
    ) -> bool {
        unsafe {
            self.element(at, element).is_some_and(|(window, disp)| {
                window.quick_sum(origin, Some(result), element, at.unit(), disp)
            })
        }
    }

    #[inline(never)]
    unsafe fn general_get_accumulate(
        &self,
        (origin, result): (*const u8, *mut u8),
        count: usize,
        (element, op): (Element, Op),
        at: Pointer,
        finish: Finish,
    ) -> Result<()> {
        unsafe {
            self.operate(
                Kind::GetAccumulate,
                at,
                packed(count, element),
                finish,
                #[inline(always)]
                |window, unit, disp| {
                    window.get_accumulate(origin, result, count, element, op, unit, disp)
                },
            )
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
        at: Pointer,
        finish: Finish,
    ) -> Result<()> {
        let operands = [origin, compare];
        if finish.counter.is_none()
            && element.is_comparable()
            && let Some((window, disp)) = unsafe { self.element(at, element) }
            && unsafe {
                window.try_compare_and_swap::<false>(
                    operands,
                    result,
                    element.size(),
                    at.unit(),
                    disp,
                )
            }
        {
            return Ok(());
        }
        unsafe { self.general_compare_and_swap(operands, result, element, at, finish) }
    }

    #[inline(never)]
    unsafe fn general_compare_and_swap(
        &self,
        [origin, compare]: [*const u8; 2],
        result: *mut u8,
        element: Element,
        at: Pointer,
        finish: Finish,
    ) -> Result<()> {
        unsafe {
            self.operate(
                Kind::CompareAndSwap,
                at,
                packed(1, element),
                finish,
                #[inline(always)]
                |window, unit, disp| {
                    window.compare_and_swap(origin, compare, result, element, unit, disp)
                },
            )
        }
    }

    /// Any operation with layouts.
    #[inline(never)]
    pub unsafe fn transfer(
        &self,
        transfer: Transfer<'_>,
        Remote { at, count, layout }: Remote<'_>,
        finish: Finish,
    ) -> Result<()> {
        let footprint = layout.view().footprint().repeated(0, count, layout.extent())?;
        let (kind, sent) = match transfer {
            Transfer::Put(origin) => (Kind::Put, Some(origin)),
            Transfer::Get(_) => (Kind::Get, None),
            Transfer::Accumulate(origin, _) => (Kind::Accumulate, Some(origin)),
            Transfer::GetAccumulate(origin, _, op) => {
                (Kind::GetAccumulate, Some(origin).filter(|_| op != Op::NoOp))
            }
        };
        let source_bytes = sent.map_or(0, |sent| sent.count.saturating_mul(sent.layout.size()));
        if source_bytes > footprint.size {
            let room = footprint.size;
            return Err(farside_core::Error::Mismatch { kind, source_bytes, room }.into());
        }
        // A window takes no negative displacement, so a pointer before its part is out of range.
        let low = if at.offset() < 0 { footprint.low.min(0) } else { footprint.low };
        unsafe {
            self.operate(kind, at, (low, footprint.span()), finish, |window, rank, disp| {
                let target = Target { rank, disp, count, layout };
                match transfer {
                    Transfer::Put(origin) => window.put_with(origin, target),
                    Transfer::Get(result) => window.get_with(result, target),
                    Transfer::Accumulate(origin, op) => window.accumulate_with(origin, target, op),
                    Transfer::GetAccumulate(origin, result, op) => {
                        window.get_accumulate_with(origin, result, target, op)
                    }
                }
            })
        }
    }
}

/// An operation with layouts, and its buffers in this process.
#[derive(Clone, Copy, Debug)]
pub enum Transfer<'a> {
    /// Writes the origin's bytes.
    Put(Buffer<'a>),
    /// Reads into the result.
    Get(Buffer<'a>),
    /// Combines the origin's elements into the target's.
    Accumulate(Buffer<'a>, Op),
    /// Combines the first buffer's, and reads the target's as they were into the second.
    GetAccumulate(Buffer<'a>, Buffer<'a>, Op),
}
