//! `MPI_Alloc_mem` and `MPI_Free_mem`: memory that a window can later map into other ranks.

use std::ffi::c_int;

use farside::raw;

use crate::error::{Failure, Result};
use crate::export::Out;
use crate::handle::RawHandle;
use crate::{errhandler, info};

/// What `malloc` gives, and so what programs count on.
const LEAST_ALIGNMENT: usize = 16;

fn allocate(size: i64, info: RawHandle, base: Out<*mut u8>) -> Result<()> {
    if base.is_null() {
        return Err(Failure::null_result());
    }
    let alignment = info::value(&info::read(info)?, "mpi_minimum_memory_alignment")
        .and_then(|value| value.parse().ok())
        .filter(|alignment: &usize| alignment.is_power_of_two());
    base.set(raw::alloc_mem(size, alignment.unwrap_or(1).max(LEAST_ALIGNMENT))?)
}

export!(
    /// Allocates memory that ranks can share.
    fn Alloc_mem(size: i64, info: RawHandle, base: Out<*mut u8>) -> c_int {
        allocate(size, info, base)
            .map_or_else(|failure| errhandler::raise(failure, "Alloc_mem"), |()| 0)
    }

    /// Frees that memory, or has the host free its own.
    fn Free_mem(base: *mut u8) -> c_int {
        // SAFETY: by MPI's contract nothing uses the memory any more.
        if unsafe { raw::free_mem(base) } { 0 } else { forward!(Free_mem(base)) }
    }
);
