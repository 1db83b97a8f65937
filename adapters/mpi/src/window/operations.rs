//! The symbols for put, get and the accumulates: plain, large-count and request-returning.

use std::ffi::c_int;

use super::Win;
use super::transfer::{Local, Remote};
use crate::error::Result;
use crate::export::Large;
use crate::handle::{HandlePlace, RawHandle};
use crate::request;

/// Whether an operation brings data back to the origin.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fetches {
    Yes,
    No,
}

impl Win {
    /// Runs an operation to local completion, and gives the program a request that is finished.
    #[inline(always)]
    fn with_request(
        &self,
        rank: c_int,
        fetches: Fetches,
        request: HandlePlace,
        operation: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        request.require()?;
        let target = (!self.is_null_rank(rank)).then_some(rank as usize);
        if target.is_some() {
            self.check_passive(target)?;
        }
        operation()?;
        if let (Some(rank), Fetches::Yes) = (target, fetches) {
            self.complete_locally(rank)?;
            self.keep_host_moving();
        }
        self.host().width.write(request, request::finished()?);
        Ok(())
    }
}

/// Exports an operation and its request-returning form, each with `int` and with large counts.
///
/// MPI's argument lists differ only in the buffers before the target, and in the operation after.
macro_rules! operation {
    (
        $method:ident $buffers:tt $op:tt, $fetches:expr;
        $plain:ident, $large:ident; $request:ident, $request_large:ident
    ) => {
        operation!(c_int: $plain, $request = $method $buffers $op, $fetches);
        operation!(Large: $large, $request_large = $method $buffers $op, $fetches);
    };
    (
        $n:ty: $plain:ident, $request:ident = $method:ident
        ($([$address:ident, $count:ident, $datatype:ident]),*) ($($op:ident)?), $fetches:expr
    ) => {
        export_for_window!(
            fn $plain(
                $($address: *mut u8, $count: $n, $datatype: RawHandle,)*
                rank: c_int, disp: i64, count: $n, datatype: RawHandle,
                $($op: RawHandle,)? win: &'static Win,
            ) -> Result<()> {
                win.$method(
                    $(Local { address: $address, count: $count.into(), datatype: $datatype },)*
                    Remote { rank, disp, count: count.into(), datatype },
                    $($op)?
                )
            }

            fn $request(
                $($address: *mut u8, $count: $n, $datatype: RawHandle,)*
                rank: c_int, disp: i64, count: $n, datatype: RawHandle,
                $($op: RawHandle,)? win: &'static Win, request: HandlePlace,
            ) -> Result<()> {
                win.with_request(rank, $fetches, request, || win.$method(
                    $(Local { address: $address, count: $count.into(), datatype: $datatype },)*
                    Remote { rank, disp, count: count.into(), datatype },
                    $($op)?
                ))
            }
        );
    };
}

operation! {
    serve_put ([origin, origin_count, origin_type]) (), Fetches::No;
    Put, Put_c; Rput, Rput_c
}

operation! {
    serve_get ([result, result_count, result_type]) (), Fetches::Yes;
    Get, Get_c; Rget, Rget_c
}

operation! {
    serve_accumulate ([origin, origin_count, origin_type]) (op), Fetches::No;
    Accumulate, Accumulate_c; Raccumulate, Raccumulate_c
}

operation! {
    serve_get_accumulate ([origin, origin_count, origin_type], [result, result_count, result_type])
        (op), Fetches::Yes;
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
        let one = |address| Local { address, count: 1, datatype };
        win.serve_get_accumulate(
            one(origin),
            one(result),
            Remote { rank, disp, count: 1, datatype },
            op,
        )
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
    }
);
