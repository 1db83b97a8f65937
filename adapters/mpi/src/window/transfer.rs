//! Translates the arguments of an operation.
//!
//! Each has a short path, for one predefined type on all sides, which is inlined into the exported
//! function. For anything else, errors included, that gives `None` and the general path follows.
//!
//! The addresses in a [`Local`] come from the program. By MPI's contract they are valid for their
//! counts and types until the operation is locally complete, which is all that the calls into
//! [`farside::raw`] below rely on.

use std::ffi::c_int;
use std::hint::cold_path;

use farside::raw::{self, Buffer, Element, Op, Target};

use super::Win;
use crate::datatype::predefined::Dense;
use crate::datatype::{Datatype, Purpose};
use crate::error::{Failure, Result};
use crate::handle::RawHandle;
use crate::host::Class;

/// The origin's or the result's buffer, as the program described it.
#[derive(Clone, Copy)]
pub struct Local {
    pub address: *mut u8,
    pub count: i64,
    pub datatype: RawHandle,
}

/// The target's memory, as the program described it.
#[derive(Clone, Copy)]
pub struct Remote {
    pub rank: c_int,
    pub disp: i64,
    pub count: i64,
    pub datatype: RawHandle,
}

/// A count of any predefined type of this many bits has a size in bytes that does not overflow.
const SHORT_PATH_BITS: u32 = 56;

impl Win {
    /// The type of `target`, if the short path can take it and `local` is just like it.
    ///
    /// An empty operation is left to the general path, where no pairing of type and op is wrong.
    #[inline(always)]
    fn dense(&self, local: Local, target: Remote) -> Option<Dense> {
        let suits = local.count == target.count
            && target.count > 0
            && target.count >> SHORT_PATH_BITS == 0
            && !local.address.is_null()
            && target.rank >= 0;
        if suits && let Some(dense) = self.tables.dense(target.datatype, local.datatype) {
            return Some(dense);
        }
        cold_path();
        None
    }

    #[inline(always)]
    pub(super) fn short_put(&self, origin: Local, target: Remote) -> Option<raw::Result<()>> {
        let bytes = self.dense(origin, target)?.size() * target.count as usize;
        // SAFETY: see the top of this file.
        Some(unsafe { self.put(origin.address, bytes, target.rank as usize, target.disp) })
    }

    #[inline(always)]
    pub(super) fn short_get(&self, result: Local, target: Remote) -> Option<raw::Result<()>> {
        let bytes = self.dense(result, target)?.size() * target.count as usize;
        // SAFETY: see the top of this file.
        Some(unsafe { self.get(result.address, bytes, target.rank as usize, target.disp) })
    }

    #[inline(always)]
    pub(super) fn short_accumulate(
        &self,
        origin: Local,
        target: Remote,
        op: RawHandle,
    ) -> Option<raw::Result<()>> {
        let op = self.tables.op(op)?;
        let Some(Dense { element, .. }) = self.dense(origin, target) else {
            return self.try_pairs(origin, None, target, op).map(Ok);
        };
        let (count, rank) = (target.count as usize, target.rank as usize);
        // SAFETY: see the top of this file.
        Some(unsafe { self.accumulate(origin.address, count, element, op, rank, target.disp) })
    }

    #[inline(always)]
    pub(super) fn short_get_accumulate(
        &self,
        origin: Local,
        result: Local,
        target: Remote,
        op: RawHandle,
    ) -> Option<raw::Result<()>> {
        let op = self.tables.op(op)?;
        let Some(Dense { element, .. }) = self.dense(result, target) else {
            let origin = if op == Op::NoOp { result } else { origin };
            return self.try_pairs(origin, Some(result), target, op).map(Ok);
        };
        if op != Op::NoOp {
            self.dense(origin, target)?;
        }
        let (origin, result) = (origin.address, result.address);
        let (count, rank) = (target.count as usize, target.rank as usize);
        // SAFETY: see the top of this file.
        Some(unsafe { self.get_accumulate(origin, result, count, element, op, rank, target.disp) })
    }

    /// Serves a sum of one element, if that is [quick](raw::Window::quick_sum).
    #[inline(always)]
    pub(super) fn quick_accumulate(
        &self,
        origin: Local,
        result: Option<*mut u8>,
        target: Remote,
        op: RawHandle,
    ) -> bool {
        let suits = target.count == 1
            && self.tables.is_sum(op)
            && result.is_none_or(|result| !result.is_null());
        // SAFETY: see the top of this file.
        suits
            && self.dense(origin, target).is_some_and(|Dense { element, .. }| unsafe {
                self.quick_sum(origin.address, result, element, target.rank as usize, target.disp)
            })
    }

    #[inline(always)]
    pub(super) fn quick_swap(
        &self,
        origin: Local,
        compare: *mut u8,
        result: *mut u8,
        target: Remote,
    ) -> bool {
        let (operands, rank) = ([origin.address.cast_const(), compare], target.rank as usize);
        // SAFETY: see the top of this file.
        !compare.is_null()
            && !result.is_null()
            && self.dense(origin, target).is_some_and(|Dense { element, .. }| unsafe {
                self.quick_compare_and_swap(operands, result, element, rank, target.disp)
            })
    }

    #[inline(always)]
    pub(super) fn serve_compare_and_swap(
        &self,
        origin: *mut u8,
        compare: *mut u8,
        result: *mut u8,
        target: Remote,
    ) -> Result<()> {
        let present = !(origin.is_null() || compare.is_null() || result.is_null());
        let element = match self.tables.dense(target.datatype, target.datatype) {
            Some(dense) if present && !self.is_null_rank(target.rank) => dense.element,
            _ if self.is_null_rank(target.rank) => return Ok(()),
            _ => self.element_to_swap(target.datatype, present)?,
        };
        let (rank, disp) = (target.rank as usize, target.disp);
        // SAFETY: see the top of this file.
        Ok(unsafe { self.compare_and_swap(origin, compare, result, element, rank, disp) }?)
    }

    #[cold]
    #[inline(never)]
    fn element_to_swap(&self, datatype: RawHandle, buffers_are_present: bool) -> Result<Element> {
        if !buffers_are_present {
            return Err(null_buffer());
        }
        let datatype = self.datatype(1, datatype)?;
        let layout = datatype.layout(Purpose::Accumulate);
        let is_whole = |element: &Element| element.size() as u64 == layout.size();
        let element = layout.element_type().filter(|e| datatype.is_predefined() && is_whole(e));
        let message = "compare-and-swap needs a predefined integer, logical or byte";
        element.ok_or_else(|| Failure::new(Class::Type, message))
    }

    #[inline(never)]
    pub(super) fn general_put(&self, origin: Local, target: Remote) -> Result<()> {
        self.describe([origin], target, Purpose::Copy, |[origin], target| {
            // SAFETY: see the top of this file.
            Ok(unsafe { self.put_with(origin, target) }?)
        })
    }

    #[inline(never)]
    pub(super) fn general_get(&self, result: Local, target: Remote) -> Result<()> {
        self.describe([result], target, Purpose::Copy, |[result], target| {
            // SAFETY: see the top of this file.
            Ok(unsafe { self.get_with(result, target) }?)
        })
    }

    #[inline(never)]
    pub(super) fn general_accumulate(
        &self,
        origin: Local,
        target: Remote,
        op: RawHandle,
    ) -> Result<()> {
        let op = self.tables.op(op).ok_or_else(unknown_op)?;

        self.describe([origin], target, Purpose::Accumulate, |[origin], target| {
            // SAFETY: see the top of this file.
            Ok(unsafe { self.accumulate_with(origin, target, op) }?)
        })
    }

    #[inline(never)]
    pub(super) fn general_get_accumulate(
        &self,
        origin: Local,
        result: Local,
        target: Remote,
        op: RawHandle,
    ) -> Result<()> {
        let op = self.tables.op(op).ok_or_else(unknown_op)?;
        // With `MPI_NO_OP` the origin's arguments may be anything, and its data is not read.
        let origin = if op == Op::NoOp { result } else { origin };

        self.describe([origin, result], target, Purpose::Accumulate, |[origin, result], target| {
            // SAFETY: see the top of this file.
            Ok(unsafe { self.get_accumulate_with(origin, result, target, op) }?)
        })
    }

    /// Serves an accumulate of a few value-index pairs, whose padding keeps them from being dense.
    #[inline(always)]
    fn try_pairs(
        &self,
        origin: Local,
        result: Option<Local>,
        target: Remote,
        op: Op,
    ) -> Option<()> {
        let (element, extent) = self.tables.element(target.datatype)?;
        let is_alike = |local: &Local| {
            let same = self.host.handle(local.datatype) == self.host.handle(target.datatype);
            same && local.count == target.count && !local.address.is_null()
        };
        let count = u16::try_from(target.count)
            .ok()
            .filter(|_| is_alike(&origin) && result.iter().all(is_alike))?;
        let buffers = (origin.address.cast_const(), result.map(|result| result.address));
        // SAFETY: see the top of this file.
        unsafe {
            self.try_accumulate_spaced(
                buffers,
                (count, extent),
                (element, op),
                target.rank as usize,
                target.disp,
            )
        }
        .then_some(())
    }

    /// Checks the arguments, and lends `operation` their layouts.
    #[inline]
    fn describe<const N: usize>(
        &self,
        locals: [Local; N],
        target: Remote,
        purpose: Purpose,
        operation: impl FnOnce([Buffer; N], Target) -> Result<()>,
    ) -> Result<()> {
        if self.is_null_rank(target.rank) {
            return Ok(());
        }
        let target_type = self.datatype(target.count, target.datatype)?;
        // A buffer of the target's type needs no look-up of its own.
        let mut types = [const { None }; N];
        for (local, own) in locals.iter().zip(&mut types) {
            let host = self.host;
            if local.count != target.count
                || host.handle(local.datatype) != host.handle(target.datatype)
            {
                *own = Some(self.datatype(local.count, local.datatype)?);
            }
            // A null address is `MPI_BOTTOM`, which means something only with a derived type.
            let predefined = own.as_ref().unwrap_or(&target_type).is_predefined();
            if local.address.is_null() && local.count > 0 && predefined {
                return Err(null_buffer());
            }
        }
        let buffers = std::array::from_fn(|i| Buffer {
            address: locals[i].address,
            count: locals[i].count as u64,
            layout: types[i].as_ref().unwrap_or(&target_type).layout(purpose),
        });
        let (rank, count) = (target.rank as usize, target.count as u64);
        operation(
            buffers,
            Target { rank, disp: target.disp, count, layout: target_type.layout(purpose) },
        )
    }

    #[inline(always)]
    fn datatype(&self, count: i64, datatype: RawHandle) -> Result<Datatype> {
        let host = self.host;
        match host.handle(datatype) {
            _ if count < 0 => Err(negative(count)),
            // MPICH lets nothing have no type.
            null if null == host.datatype_null && count == 0 => {
                Datatype::new(self.tables, host.byte)
            }
            datatype => Datatype::new(self.tables, datatype),
        }
    }
}

#[cold]
fn negative(count: i64) -> Failure {
    Failure::new(Class::Count, format_args!("the count {count} is negative"))
}

#[cold]
fn null_buffer() -> Failure {
    Failure::new(Class::Buffer, "a buffer is null")
}

#[cold]
fn unknown_op() -> Failure {
    Failure::new(Class::Op, "an accumulate takes only a predefined operation")
}
