//! Requests of the host's that farside hands out, or uses itself.

use std::ffi::c_int;
use std::sync::OnceLock;

use crate::error::Result;
use crate::handle::Handle;
use crate::host::functions::{self as mpi, result_of};
use crate::host::{Abi, host};
use crate::lifecycle;

/// A finished request that the host shares and never frees, once one is known.
static SHARED: OnceLock<Handle> = OnceLock::new();

/// A request that is already complete. Being the host's, it suits every wait and test call.
#[inline]
pub fn finished() -> Result<Handle> {
    SHARED.get().copied().map_or_else(make_finished, Ok)
}

#[inline(never)]
fn make_finished() -> Result<Handle> {
    let host = host();
    if !lifecycle::world_exists() {
        // Slower, but it needs no communicator.
        let request = pending()?;
        return mpi::Grequest_complete(request).map(|()| request);
    }
    // SAFETY: nothing is received.
    let request = result_of(|request| unsafe {
        mpi::Irecv(0, 0, host.byte, host.proc_null, 0, host.comm_self, request)
    })?;
    let is_shared = match host.abi {
        // The top bits mark a predefined object.
        Abi::Mpich => request.0 >> 30 == 1,
        Abi::OpenMpi => {
            host.variable("ompi_request_empty").is_some_and(|empty| empty.get() == request.0)
        }
        Abi::Standard => false,
    };
    Ok(if is_shared { *SHARED.get_or_init(|| request) } else { request })
}

/// A request that stays pending until `MPI_Grequest_complete`.
pub fn pending() -> Result<Handle> {
    extern "C" fn succeed(_: usize) -> c_int {
        0
    }
    result_of(|request| mpi::Grequest_start(succeed, succeed, succeed, 0, request))
}

/// Whether `request` is complete. If it is not, the host makes progress.
pub fn test(request: &mut Handle) -> Result<bool> {
    // SAFETY: the status is the host's own marker for none.
    Ok(result_of(|done| unsafe { mpi::Test(request, done, host().status_ignore) })? != 0)
}

/// Waits for `request`, serving other ranks meanwhile.
pub fn wait(mut request: Handle) -> Result<()> {
    let mut outcome = Ok(false);
    farside::raw::wait_until(|| {
        outcome = test(&mut request);
        !matches!(outcome, Ok(false))
    });
    outcome.map(drop)
}
