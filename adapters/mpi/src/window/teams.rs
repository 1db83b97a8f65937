//! Keeps a team with each communicator that has had a window, so that the next needs no all-gather.

use std::ffi::c_int;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Mutex;

use farside::raw::Team;

use super::Comm;
use crate::error::Result;
use crate::handle::RawHandle;
use crate::host::functions::{self as mpi, result_of};
use crate::threads::lock;

/// Collective: the team of `comm`, which lasts until the program frees that. There is none if it
/// could not be formed; making a window on `comm` itself then tells why.
pub fn of(comm: &Comm) -> Result<Option<&Team>> {
    let (key, mut address) = (key()?, 0);
    if result_of(|found| mpi::Comm_get_attr(comm.handle, key, &mut address, found))? == 0 {
        // SAFETY: the all-gather is the host's, and MPI has the program make collective calls in order.
        let team: Box<Option<Team>> = Box::new(unsafe { Team::new(comm) }.ok());
        address = Box::into_raw(team).expose_provenance();
        mpi::Comm_set_attr(comm.handle, key, address)?;
    }
    // SAFETY: the attribute is a box until `delete`, and the program keeps `comm` during its call.
    Ok(unsafe { &*with_exposed_provenance::<Option<Team>>(address) }.as_ref())
}

static KEY: Mutex<Option<c_int>> = Mutex::new(None);

fn key() -> Result<c_int> {
    let mut known = lock(&KEY);
    let key = known
        .map_or_else(|| result_of(|key| mpi::Comm_create_keyval(decline, delete, key, 0)), Ok)?;
    Ok(*known.insert(key))
}

/// Gives the key back before the host ends, because a later session would not know it.
pub fn forget_key() {
    let _ = lock(&KEY).take().map(|mut key| mpi::Comm_free_keyval(&mut key));
}

/// A duplicate may make windows at the same time as its original, so it needs a team of its own.
extern "C" fn decline(
    _: RawHandle,
    _: c_int,
    _: usize,
    _: usize,
    _: usize,
    copied: &mut c_int,
) -> c_int {
    *copied = 0;
    0
}

extern "C" fn delete(_: RawHandle, _: c_int, address: usize, _: usize) -> c_int {
    // SAFETY: `of` made the box, and the host deletes an attribute once.
    drop(unsafe { Box::<Option<Team>>::from_raw(with_exposed_provenance_mut(address)) });
    0
}
