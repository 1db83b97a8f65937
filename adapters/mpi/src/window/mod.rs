//! farside's windows as MPI objects.

mod create;
mod operations;
mod query;
mod sync;
mod table;
mod transfer;

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use farside::raw::{self, Window};
pub use table::{find, is_ours, refuse_stale};

use crate::attribute::Attributes;
use crate::datatype::predefined::{self, Tables};
use crate::errhandler::Errhandler;
use crate::handle::Handle;
use crate::host::{Host, functions as mpi, host};
use crate::progress;

/// A window, with what MPI adds to it.
pub struct Win {
    window: Window,
    handle: Handle,
    /// These two spare the hot paths the test of whether a global has been set up.
    host: &'static Host,
    tables: &'static Tables,
    /// Completions left before the next look at the host: see [`Win::keep_host_moving`].
    countdown: AtomicU32,
    /// The group of the communicator, which the program may free before the window.
    group: Handle,
    /// The handler for its errors.
    pub errhandler: Mutex<Errhandler>,
    /// Its attributes.
    pub attributes: Attributes,
}

impl Win {
    /// Completions between two looks at the host, each of which can cost a microsecond.
    const COMPLETIONS_PER_LOOK: u32 = 4096;

    fn new(window: Window, handle: Handle, group: Handle) -> Self {
        Self {
            attributes: Attributes::new(&window),
            window,
            handle,
            host: host(),
            tables: predefined::tables(),
            countdown: AtomicU32::new(Self::COMPLETIONS_PER_LOOK),
            group,
            errhandler: Mutex::new(Errhandler::fatal()),
        }
    }

    /// Its handle, which is the same number in C and in Fortran.
    pub fn handle(&self) -> Handle {
        self.handle
    }

    #[inline]
    fn is_null_rank(&self, rank: c_int) -> bool {
        // The first test is free: it merges with the check of the rank that always follows.
        rank as usize >= self.ranks() && rank == self.host.proc_null
    }

    /// Now and then, lets the host's messages move and other ranks run.
    ///
    /// A program may poll a window for something that one of its own pending sends must bring
    /// about. On mapped memory no call in such a loop ever waits, so nothing else would.
    #[inline]
    fn keep_host_moving(&self) {
        // Threads may lose each other's counts, which only moves the next look.
        let left = self.countdown.load(Ordering::Relaxed).wrapping_sub(1);
        self.countdown.store(left, Ordering::Relaxed);
        if (left as i32) < 0 {
            self.look_at_host();
        }
    }

    #[cold]
    #[inline(never)]
    fn look_at_host(&self) {
        let crowded_since = raw::is_crowded().then(Instant::now);
        progress::poll_both();
        let completions = crowded_since.map_or(Self::COMPLETIONS_PER_LOOK, |start| {
            // The loop may be polling for what a rank without a core must do, so look again soon.
            // But if the core was long in coming back, keep it for about a tenth as long.
            (start.elapsed().as_nanos() / 128).clamp(64, 1 << 15) as u32
        });
        self.countdown.store(completions, Ordering::Relaxed);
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
