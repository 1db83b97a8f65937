//! Operations on global pointers: blocking, non-blocking and notified.
//!
//! One predefined type on all sides takes a short path; anything else is compiled to layouts. The
//! addresses come from the program, and by the header's contract they are all that the calls into
//! [`farside::global::raw`] below need.

use std::ffi::c_int;

use farside::global::raw::{Finish, Pointer, Remote, Transfer, refusal};
use farside::raw::{Buffer, Element, Op};

use super::declare::{OpHandle, TypeHandle};
use super::teams::{Team, of};
use crate::datatype::predefined::Dense;
use crate::datatype::{Datatype, Purpose};
use crate::error::{Failure, Result};
use crate::export::Out;
use crate::host::{Class, host};
use crate::progress;

/// The origin's or the result's buffer, as the program described it.
#[derive(Clone, Copy)]
struct Local(*const u8, usize, TypeHandle);

/// The target's memory, as the program described it.
#[derive(Clone, Copy)]
struct Global(Pointer, usize, TypeHandle);

/// A program may poll with an operation that waits.
#[inline(always)]
fn paced(finish: Finish, outcome: farside::Result<()>) -> Result<()> {
    if finish.wait {
        progress::count_completion();
    }
    Ok(outcome?)
}

impl Team {
    /// The type of `target`, if the short path can take it and `local` is just like it.
    #[inline(always)]
    fn dense(&self, Local(address, count, datatype): Local, target: Global) -> Option<Dense> {
        // Below this a count of any predefined type has a size that does not overflow.
        let suits = count == target.1 && count < 1 << 56 && !address.is_null();
        if suits { self.tables.dense(target.2.0, datatype.0) } else { None }
    }

    #[inline(always)]
    fn op(&self, op: OpHandle) -> Result<Op> {
        let message = "an accumulate takes only a predefined operation";
        self.tables.op(op.0).ok_or_else(|| Failure::new(Class::Op, message))
    }

    /// Compiles the layouts, and issues what `transfer` makes of the buffers.
    #[inline(never)]
    fn general<const N: usize>(
        &self,
        locals: [Local; N],
        Global(at, count, datatype): Global,
        (purpose, finish): (Purpose, Finish),
        transfer: impl FnOnce([Buffer; N]) -> Transfer,
    ) -> Result<()> {
        let compile = |datatype: TypeHandle| Datatype::new(self.tables, host().handle(datatype.0));
        let (target_type, mut types) = (compile(datatype)?, [const { None }; N]);
        for (Local(address, count, datatype), compiled) in locals.into_iter().zip(&mut types) {
            // A null address is `MPI_BOTTOM`, which means something only with a derived type.
            if compiled.insert(compile(datatype)?).is_predefined() && address.is_null() && count > 0
            {
                return Err(Failure::new(Class::Buffer, "a buffer is null"));
            }
        }
        let buffers = std::array::from_fn(|i| Buffer {
            address: locals[i].0.cast_mut(),
            count: locals[i].1 as u64,
            layout: types[i].as_ref().unwrap_or(&target_type).layout(purpose),
        });
        let remote = Remote { at, count: count as u64, layout: target_type.layout(purpose) };
        // SAFETY: see the top of this file.
        paced(finish, unsafe { self.transfer(transfer(buffers), remote, finish) })
    }
}

#[inline(always)]
fn put(origin: Local, target: Global, finish: Finish) -> Result<()> {
    let team = of(target.0)?;
    let Some(dense) = team.dense(origin, target) else {
        return team
            .general([origin], target, (Purpose::Copy, finish), |[data]| Transfer::Put(data));
    };
    // SAFETY: see the top of this file.
    paced(finish, unsafe { team.put(origin.0, dense.size() * origin.1, target.0, finish) })
}

#[inline(always)]
fn get(result: Local, target: Global, finish: Finish) -> Result<()> {
    let team = of(target.0)?;
    let Some(dense) = team.dense(result, target) else {
        return team
            .general([result], target, (Purpose::Copy, finish), |[data]| Transfer::Get(data));
    };
    let (address, bytes) = (result.0.cast_mut(), dense.size() * result.1);
    // SAFETY: see the top of this file.
    paced(finish, unsafe { team.get(address, bytes, target.0, finish) })
}

#[inline(always)]
fn accumulate(origin: Local, target: Global, op: OpHandle, finish: Finish) -> Result<()> {
    let team = of(target.0)?;
    let (op, how) = (team.op(op)?, (Purpose::Accumulate, finish));
    let Some(Dense { element, .. }) = team.dense(origin, target) else {
        return team.general([origin], target, how, move |[data]| Transfer::Accumulate(data, op));
    };
    // SAFETY: see the top of this file.
    paced(finish, unsafe { team.accumulate(origin.0, origin.1, (element, op), target.0, finish) })
}

#[inline(always)]
fn get_accumulate(
    origin: Local,
    result: Local,
    target: Global,
    op: OpHandle,
    finish: Finish,
) -> Result<()> {
    let team = of(target.0)?;
    let (op, how) = (team.op(op)?, (Purpose::Accumulate, finish));
    // With `MPI_NO_OP` the origin's arguments may be anything, and its data is not read.
    let origin = if op == Op::NoOp { result } else { origin };
    let Some(Dense { element, .. }) = team.dense(origin, target).and(team.dense(result, target))
    else {
        return team.general([origin, result], target, how, move |[origin, result]| {
            Transfer::GetAccumulate(origin, result, op)
        });
    };
    let (origin, result, count) = (origin.0, result.0.cast_mut(), result.1);
    // SAFETY: see the top of this file.
    paced(finish, unsafe {
        team.get_accumulate(origin, result, count, (element, op), target.0, finish)
    })
}

#[inline(always)]
fn fetch_and_op(
    origin: *const u8,
    result: *mut u8,
    datatype: TypeHandle,
    at: Pointer,
    op: OpHandle,
    finish: Finish,
) -> Result<()> {
    #[inline(never)]
    fn general(
        buffers: [*const u8; 2],
        datatype: TypeHandle,
        at: Pointer,
        op: OpHandle,
        wait: bool,
    ) -> Result<()> {
        let [origin, result] = buffers.map(|buffer| Local(buffer, 1, datatype));
        get_accumulate(origin, result, Global(at, 1, datatype), op, Finish { wait, counter: None })
    }
    let team = of(at)?;
    if team.tables.is_sum(op.0)
        && !origin.is_null()
        && let Some(Dense { element, .. }) = team.dense(Local(result, 1, datatype), Global(at, 1, datatype))
        // SAFETY: see the top of this file.
        && unsafe { team.quick_fetch_and_add(origin, result, element, at) }
    {
        return paced(finish, Ok(()));
    }
    general([origin, result], datatype, at, op, finish.wait)
}

#[inline(always)]
fn compare_and_swap(
    [origin, compare]: [*const u8; 2],
    result: *mut u8,
    datatype: TypeHandle,
    at: Pointer,
    finish: Finish,
) -> Result<()> {
    let team = of(at)?;
    if origin.is_null() || compare.is_null() || result.is_null() {
        return Err(Failure::new(Class::Buffer, "a buffer is null"));
    }
    let message = "compare-and-swap needs a predefined integer, logical or byte";
    let dense = team.tables.dense(datatype.0, datatype.0);
    let element = dense.ok_or_else(|| Failure::new(Class::Type, message))?.element;
    // SAFETY: see the top of this file.
    paced(finish, unsafe { team.compare_and_swap(origin, compare, result, element, at, finish) })
}

/// Completes the operations on a pointer's unit, or on `all` units of its segment.
#[inline(always)]
fn flush(at: Pointer, all: bool, remotely: bool) -> Result<()> {
    let team = of(at)?;
    // SAFETY: the header's contract.
    let outcome =
        unsafe { if all { team.flush_all(at, remotely) } else { team.flush(at, remotely) } };
    paced(Finish::NOW, outcome)
}

calls! {
    fn farside_put(
        origin: *const u8, origin_count: usize, origin_type: TypeHandle,
        target: Pointer, target_count: usize, target_type: TypeHandle,
    ) -> Result<()> {
        let origin = Local(origin, origin_count, origin_type);
        put(origin, Global(target, target_count, target_type), Finish::NOW)
    }

    fn farside_iput(
        origin: *const u8, origin_count: usize, origin_type: TypeHandle,
        target: Pointer, target_count: usize, target_type: TypeHandle,
    ) -> Result<()> {
        let origin = Local(origin, origin_count, origin_type);
        put(origin, Global(target, target_count, target_type), Finish::LATER)
    }

    fn farside_put_notify(
        origin: *const u8, origin_count: usize, origin_type: TypeHandle,
        target: Pointer, target_count: usize, target_type: TypeHandle, counter: Pointer,
    ) -> Result<()> {
        let origin = Local(origin, origin_count, origin_type);
        put(origin, Global(target, target_count, target_type), Finish::LATER.notifying(counter))
    }

    fn farside_get(
        result: *mut u8, result_count: usize, result_type: TypeHandle,
        target: Pointer, target_count: usize, target_type: TypeHandle,
    ) -> Result<()> {
        let result = Local(result, result_count, result_type);
        get(result, Global(target, target_count, target_type), Finish::NOW)
    }

    fn farside_iget(
        result: *mut u8, result_count: usize, result_type: TypeHandle,
        target: Pointer, target_count: usize, target_type: TypeHandle,
    ) -> Result<()> {
        let result = Local(result, result_count, result_type);
        get(result, Global(target, target_count, target_type), Finish::LATER)
    }

    fn farside_get_notify(
        result: *mut u8, result_count: usize, result_type: TypeHandle,
        target: Pointer, target_count: usize, target_type: TypeHandle, counter: Pointer,
    ) -> Result<()> {
        let result = Local(result, result_count, result_type);
        get(result, Global(target, target_count, target_type), Finish::NOW.notifying(counter))
    }

    fn farside_accumulate(
        origin: *const u8, origin_count: usize, origin_type: TypeHandle,
        target: Pointer, target_count: usize, target_type: TypeHandle, op: OpHandle,
    ) -> Result<()> {
        let origin = Local(origin, origin_count, origin_type);
        accumulate(origin, Global(target, target_count, target_type), op, Finish::NOW)
    }

    fn farside_iaccumulate(
        origin: *const u8, origin_count: usize, origin_type: TypeHandle,
        target: Pointer, target_count: usize, target_type: TypeHandle, op: OpHandle,
    ) -> Result<()> {
        let origin = Local(origin, origin_count, origin_type);
        accumulate(origin, Global(target, target_count, target_type), op, Finish::LATER)
    }

    fn farside_accumulate_notify(
        origin: *const u8, origin_count: usize, origin_type: TypeHandle,
        target: Pointer, target_count: usize, target_type: TypeHandle, op: OpHandle,
        counter: Pointer,
    ) -> Result<()> {
        let (origin, finish) = (Local(origin, origin_count, origin_type), Finish::LATER);
        accumulate(origin, Global(target, target_count, target_type), op, finish.notifying(counter))
    }

    fn farside_get_accumulate(
        origin: *const u8, origin_count: usize, origin_type: TypeHandle,
        result: *mut u8, result_count: usize, result_type: TypeHandle,
        target: Pointer, target_count: usize, target_type: TypeHandle, op: OpHandle,
    ) -> Result<()> {
        let origin = Local(origin, origin_count, origin_type);
        let result = Local(result, result_count, result_type);
        get_accumulate(origin, result, Global(target, target_count, target_type), op, Finish::NOW)
    }

    fn farside_iget_accumulate(
        origin: *const u8, origin_count: usize, origin_type: TypeHandle,
        result: *mut u8, result_count: usize, result_type: TypeHandle,
        target: Pointer, target_count: usize, target_type: TypeHandle, op: OpHandle,
    ) -> Result<()> {
        let origin = Local(origin, origin_count, origin_type);
        let result = Local(result, result_count, result_type);
        get_accumulate(origin, result, Global(target, target_count, target_type), op, Finish::LATER)
    }

    fn farside_fetch_and_op(
        origin: *const u8, result: *mut u8, datatype: TypeHandle, target: Pointer, op: OpHandle,
    ) -> Result<()> {
        fetch_and_op(origin, result, datatype, target, op, Finish::NOW)
    }

    fn farside_ifetch_and_op(
        origin: *const u8, result: *mut u8, datatype: TypeHandle, target: Pointer, op: OpHandle,
    ) -> Result<()> {
        fetch_and_op(origin, result, datatype, target, op, Finish::LATER)
    }

    fn farside_compare_and_swap(
        origin: *const u8, compare: *const u8, result: *mut u8, datatype: TypeHandle, target: Pointer,
    ) -> Result<()> {
        compare_and_swap([origin, compare], result, datatype, target, Finish::NOW)
    }

    fn farside_icompare_and_swap(
        origin: *const u8, compare: *const u8, result: *mut u8, datatype: TypeHandle, target: Pointer,
    ) -> Result<()> {
        compare_and_swap([origin, compare], result, datatype, target, Finish::LATER)
    }

    fn farside_gptr_compare_and_swap(
        replacement: Pointer, compare: Pointer, result: Out<Pointer>, target: Pointer,
    ) -> Result<()> {
        super::teams::veto(result)?;
        let (team, mut old) = (of(target)?, Pointer::NULL);
        let [new, compare] = [&raw const replacement, &raw const compare].map(|value| value.cast());
        // SAFETY: the buffers are locals, and the operation is complete on return.
        paced(Finish::NOW, unsafe {
            team.compare_and_swap(new, compare, (&raw mut old).cast(), Element::U128, target, Finish::NOW)
        })?;
        result.set(old)
    }

    fn farside_flush(target: Pointer) -> Result<()> {
        flush(target, false, true)
    }

    fn farside_flush_all(segment: Pointer) -> Result<()> {
        flush(segment, true, true)
    }

    fn farside_flush_local(target: Pointer) -> Result<()> {
        flush(target, false, false)
    }

    fn farside_flush_local_all(segment: Pointer) -> Result<()> {
        flush(segment, true, false)
    }

    fn farside_test_local(target: Pointer, arrived: Out<c_int>) -> Result<()> {
        let team = of(target)?;
        target.check_team(team.number(), team.units()).map_err(refusal)?;
        progress::count_completion();
        arrived.set(team.has_arrived(target.unit())?.into())
    }

    fn farside_notify(counter: Pointer) -> Result<()> {
        // SAFETY: the header's contract.
        Ok(unsafe { of(counter)?.notify(counter, false) }?)
    }

    fn farside_counter_test(counter: Pointer, value: Out<u64>) -> Result<()> {
        let team = of(counter)?;
        progress::count_completion();
        // SAFETY: the header's contract.
        value.set(unsafe { team.count(counter)? })
    }

    fn farside_counter_wait(counter: Pointer, count: u64) -> Result<()> {
        // SAFETY: the header's contract.
        Ok(unsafe { of(counter)?.wait_for(counter, count) }.map(drop)?)
    }
}
