//! The symbols for put, get and the accumulates: plain, large-count and request-returning.

use std::ffi::c_int;

use super::Win;
use super::transfer::{Local, Remote};
use crate::error::Result;
use crate::export::Large;
use crate::handle::{HandlePlace, RawHandle};
use crate::{fetch, progress, request};

/// Whether an operation brings data back to the origin.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fetches {
    Yes,
    No,
}

impl Win {
    /// Runs an operation, and gives the program its request. That is finished already, unless the
    /// operation fetches from another node.
    ///
    /// MPI allows this only in a passive-target epoch, but the hosts allow it in any.
    #[inline(always)]
    fn with_request(
        &self,
        rank: c_int,
        fetches: Fetches,
        request: HandlePlace,
        operation: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        request.require()?;
        operation()?;
        if fetches == Fetches::Yes && !self.is_null_rank(rank) {
            if !fetch::can_be_deferred() {
                self.complete_locally(rank as usize)?;
            } else if let Some(arrival) = self.begin_completing(rank as usize)? {
                // Even if there can be no request, nothing may be written after the error.
                let made = fetch::request(self.handle, arrival)
                    .inspect_err(|_| drop(self.complete_locally(rank as usize)));
                return made.map(|made| self.host.width.write(request, made));
            }
            progress::count_completion();
        }
        self.host.width.write(request, request::finished()?);
        Ok(())
    }
}

/// Defines a function that tries an operation's short path and then its general one, and exports
/// it in four forms: plain and request-returning, each with `int` and with large counts.
///
/// MPI's argument lists differ only in the buffers before the target, and in the operation after.
macro_rules! operation {
    (
        $name:ident $buffers:tt $op:tt = $short:ident or $general:ident $(unless $quick:ident)?, $fetches:expr;
        $plain:ident, $large:ident; $request:ident, $request_large:ident
    ) => {
        operation!(@define $name $buffers $op = $short or $general);
        operation!(@export $name $buffers $op, $fetches; c_int: $plain, $request $(; $quick $buffers $op)?);
        operation!(@export $name $buffers $op, $fetches; Large: $large, $request_large $(; $quick $buffers $op)?);
    };
    (
        @define $name:ident ($([$address:ident, $count:ident, $datatype:ident]),*) ($($op:ident)?)
        = $short:ident or $general:ident
    ) => {
        #[inline(always)]
        fn $name(
            win: &Win, $($address: *mut u8, $count: i64, $datatype: RawHandle,)*
            rank: c_int, disp: i64, count: i64, datatype: RawHandle, $($op: RawHandle)?
        ) -> Result<()> {
            // Its arguments are loose, or the short path too would build the structs in memory.
            #[cold]
            #[inline(never)]
            fn general(
                win: &Win, $($address: *mut u8, $count: i64, $datatype: RawHandle,)*
                rank: c_int, disp: i64, count: i64, datatype: RawHandle, $($op: RawHandle)?
            ) -> Result<()> {
                win.$general(
                    $(Local { address: $address, count: $count, datatype: $datatype },)*
                    Remote { rank, disp, count, datatype }, $($op)?
                )
            }

            match win.$short(
                $(Local { address: $address, count: $count, datatype: $datatype },)*
                Remote { rank, disp, count, datatype }, $($op)?
            ) {
                Some(outcome) => Ok(outcome?),
                None => general(
                    win, $($address, $count, $datatype,)* rank, disp, count, datatype, $($op)?
                ),
            }
        }
    };
    (
        @export $name:ident ($([$address:ident, $count:ident, $datatype:ident]),*) ($($op:ident)?),
        $fetches:expr; $n:ty: $plain:ident, $request:ident
        $(; $quick:ident ([$first:ident, $first_count:ident, $first_type:ident]) ($sum:ident))?
    ) => {
        export_for_window!(
            fn $plain(
                $($address: *mut u8, $count: $n, $datatype: RawHandle,)*
                rank: c_int, disp: i64, count: $n, datatype: RawHandle,
                $($op: RawHandle,)? win: &'static Win,
            ) -> Result<()> {
                $name(
                    win, $($address, $count.into(), $datatype,)*
                    rank, disp, count.into(), datatype, $($op)?
                )
            } $(unless {
                let origin = Local { address: $first, count: $first_count.into(), datatype: $first_type };
                win.$quick(origin, None, Remote { rank, disp, count: count.into(), datatype }, $sum)
            })?

            fn $request(
                $($address: *mut u8, $count: $n, $datatype: RawHandle,)*
                rank: c_int, disp: i64, count: $n, datatype: RawHandle,
                $($op: RawHandle,)? win: &'static Win, request: HandlePlace,
            ) -> Result<()> {
                win.with_request(rank, $fetches, request, || $name(
                    win, $($address, $count.into(), $datatype,)*
                    rank, disp, count.into(), datatype, $($op)?
                ))
            }
        );
    };
}

operation! {
    put ([origin, origin_count, origin_type]) () = short_put or general_put, Fetches::No;
    Put, Put_c; Rput, Rput_c
}

operation! {
    get ([result, result_count, result_type]) () = short_get or general_get, Fetches::Yes;
    Get, Get_c; Rget, Rget_c
}

operation! {
    accumulate ([origin, origin_count, origin_type]) (op)
        = short_accumulate or general_accumulate unless quick_accumulate, Fetches::No;
    Accumulate, Accumulate_c; Raccumulate, Raccumulate_c
}

operation! {
    get_accumulate ([origin, origin_count, origin_type], [result, result_count, result_type]) (op)
        = short_get_accumulate or general_get_accumulate, Fetches::Yes;
    Get_accumulate, Get_accumulate_c; Rget_accumulate, Rget_accumulate_c
}

export_for_window!(
    /// A get-accumulate of one element.
    fn Fetch_and_op(
        origin: *mut u8,
        result: *mut u8,
        datatype: RawHandle,
        rank: c_int,
        disp: i64,
        op: RawHandle,
        win: &'static Win,
    ) -> Result<()> {
        get_accumulate(win, origin, 1, datatype, result, 1, datatype, rank, disp, 1, datatype, op)
    } unless {
        let target = Remote { rank, disp, count: 1, datatype };
        win.quick_accumulate(Local { address: origin, count: 1, datatype }, Some(result), target, op)
    }

    /// Replaces one element if it has an expected value.
    fn Compare_and_swap(
        origin: *mut u8,
        compare: *mut u8,
        result: *mut u8,
        datatype: RawHandle,
        rank: c_int,
        disp: i64,
        win: &'static Win,
    ) -> Result<()> {
        win.serve_compare_and_swap(
            origin,
            compare,
            result,
            Remote { rank, disp, count: 1, datatype },
        )
    } unless {
        let target = Remote { rank, disp, count: 1, datatype };
        win.quick_swap(Local { address: origin, count: 1, datatype }, compare, result, target)
    }
);
