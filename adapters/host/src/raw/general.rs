//! The general path, which any operation may take: every check, any layout, and any route.

use std::ptr;
use std::sync::Arc;

use farside_core::apply;
use farside_core::epoch::Access;
use farside_core::transfer::{Action, Kind, Piece, Side, Transfer, Walkable};
use farside_core::window::locate_address;
use farside_link::{AnyPieces, Remote};

use super::targets::Peer;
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
    /// Its bytes, if it and `target` are each one block of so many.
    #[inline(always)]
    fn dense_like(self, target: Target<'_>) -> Option<usize> {
        let bytes = target.layout.dense_bytes(target.count)?;
        (self.layout.dense_bytes(self.count)? == bytes && bytes != 0).then_some(bytes)
    }

    #[inline]
    fn side(self) -> Option<Side<'a>> {
        Some(Side {
            start: self.address.expose_provenance() as u64,
            count: self.count,
            layout: self.layout.view(),
        })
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
    pub(super) unsafe fn general_put(
        &self,
        origin: *const u8,
        bytes: usize,
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        unsafe { self.contiguous(Action::PUT, origin, ptr::null_mut(), bytes, rank, disp) }
    }

    #[inline(never)]
    pub(super) unsafe fn general_get(
        &self,
        result: *mut u8,
        bytes: usize,
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        unsafe { self.contiguous(Action::GET, ptr::null(), result, bytes, rank, disp) }
    }

    #[inline(never)]
    pub(super) unsafe fn general_accumulate(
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
    pub(super) unsafe fn general_get_accumulate(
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
    pub(super) unsafe fn general_compare_and_swap(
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
        pieces: impl Walkable + Copy,
    ) -> Result<()> {
        let Peer { access, unflushed, part, shape, remote, .. } = self.targets.get(rank)?;
        self.team.group.check()?;
        self.epochs.operate(action.kind, rank, access)?;
        let Some((low, span)) = bounds else { return Ok(()) };
        if self.is_for_devices(action) {
            let offset = shape.locate(action.kind, rank, disp, low, span)?;
            // A copy, so that the other paths can keep the pieces in registers.
            let copy = pieces;
            // SAFETY: the pieces lie inside the part, and the caller vouches for the buffers.
            return unsafe { self.operate_by_device(action, rank, offset, AnyPieces::of(&copy)) };
        }
        if let Some(remote) = remote {
            std::hint::cold_path();
            let offset = match self.flavor {
                Flavor::Dynamic => locate_address(action.kind, rank, disp, low, span)?,
                _ => shape.locate(action.kind, rank, disp, low, span)?,
            };
            // SAFETY: the target checks a dynamic window's pieces. The caller vouches for the buffers.
            return unsafe { self.operate_remotely(remote, access, action, offset, pieces) };
        }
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
        outcome.map_err(|error| self.team.group.explain(error))
    }

    /// Out of line, so that the routes within a node stay short.
    #[inline(never)]
    pub(super) unsafe fn operate_remotely(
        &self,
        remote: &Arc<Remote>,
        access: &Access,
        action: Action,
        offset: u64,
        pieces: impl Walkable,
    ) -> Result<()> {
        if self.epochs.locks_what_it_touches() {
            remote.touch();
        }
        let active = !access.is_locked() && !self.epochs.is_locked_all();
        // SAFETY: the caller's promises, passed on.
        unsafe { remote.operate(action, offset, &pieces, active) }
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
        unsafe {
            match transfer.single() {
                Some(piece) => self.operate(action, rank, disp, bounds, piece),
                // A copy, so that the other arm can keep the transfer in registers.
                None => self.operate(action, rank, disp, bounds, &{ transfer }),
            }
        }
    }

    /// [`put`](Self::put) with layouts.
    #[inline(never)]
    pub unsafe fn put_with(&self, origin: Buffer<'_>, target: Target<'_>) -> Result<()> {
        // SAFETY: the caller's promises, passed on.
        unsafe {
            match origin.dense_like(target) {
                Some(bytes) => self.put(origin.address, bytes, target.rank, target.disp),
                None => self.transfer(Kind::Put, None, origin.side(), None, target),
            }
        }
    }

    /// [`get`](Self::get) with layouts.
    #[inline(never)]
    pub unsafe fn get_with(&self, result: Buffer<'_>, target: Target<'_>) -> Result<()> {
        // SAFETY: the caller's promises, passed on.
        unsafe {
            match result.dense_like(target) {
                Some(bytes) => self.get(result.address, bytes, target.rank, target.disp),
                None => self.transfer(Kind::Get, None, None, result.side(), target),
            }
        }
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
        Ok(self.epochs.operate(Kind::Get, rank, &self.targets.get(rank)?.access)?)
    }
}
