//! farside's windows as MPI objects.

mod create;
mod groups;
mod operations;
mod query;
mod sync;
pub mod table;
pub mod teams;
mod transfer;

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::Mutex;

pub use create::Comm;
use farside::raw::Window;
use groups::LastGroup;
pub use table::{find, is_ours, refuse_stale};

use crate::attribute::Attributes;
use crate::datatype::predefined::{self, Tables};
use crate::errhandler::Errhandler;
use crate::handle::Handle;
use crate::host::{Host, functions as mpi, host};

/// A window, with what MPI adds to it.
pub struct Win {
    window: Window,
    handle: Handle,
    /// These two spare the hot paths the test of whether a global has been set up.
    host: &'static Host,
    tables: &'static Tables,
    /// The group of the communicator, which the program may free before the window.
    group: Handle,
    posted: LastGroup,
    started: LastGroup,
    /// The handler for its errors.
    pub errhandler: Mutex<Errhandler>,
    /// Its attributes.
    pub attributes: Attributes,
}

impl Win {
    fn new(window: Window, handle: Handle, group: Handle) -> Self {
        Self {
            attributes: Attributes::new(&window),
            window,
            handle,
            host: host(),
            tables: predefined::tables(),
            group,
            posted: LastGroup::new(),
            started: LastGroup::new(),
            errhandler: Mutex::new(Errhandler::fatal()),
        }
    }

    /// Its handle, which is the same number in C and in Fortran.
    pub fn handle(&self) -> Handle {
        self.handle
    }

    #[inline]
    fn is_null_rank(&self, rank: c_int) -> bool {
        // Every ABI's is negative.
        rank < 0 && {
            std::hint::cold_path();
            rank == self.host.proc_null
        }
    }
}

impl Deref for Win {
    type Target = Window;

    #[inline]
    fn deref(&self) -> &Window {
        &self.window
    }
}

impl Drop for Win {
    fn drop(&mut self) {
        // The host reports any failure itself, and the window is gone either way.
        let _ = mpi::Group_free(&mut self.group);
    }
}
