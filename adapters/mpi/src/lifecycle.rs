//! The beginning and the end of MPI, in the world model and in the sessions model.
//!
//! A window that is still live at the end is left as it is: another rank may be using it, and its
//! memory goes with the process.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::error::Result;
use crate::handle::{Handle, HandlePlace, RawHandle};
use crate::host::functions::{self as mpi, result_of};
use crate::host::host;
use crate::window::teams;
use crate::{datatype, progress, threads};

// These publish no data, so `Relaxed` is enough for them.
static SESSIONS: AtomicUsize = AtomicUsize::new(0);
/// Whether the host is being shut down. It can still run callbacks that make windows.
static ENDING: AtomicBool = AtomicBool::new(false);

/// Runs when the library is loaded, because it is slow once the host has started its threads.
#[used]
#[unsafe(link_section = ".init_array")]
static PREPARE: extern "C" fn() = {
    extern "C" fn prepare() {
        farside::raw::prepare();
    }
    prepare
};

/// Whether `MPI_COMM_WORLD` and `MPI_COMM_SELF` can be used.
pub fn world_exists() -> bool {
    matches!((result_of(mpi::Initialized), result_of(mpi::Finalized)), (Ok(1..), Ok(0)))
}

/// Whether two threads may be inside MPI at once, now that a window is wanted.
pub fn has_concurrent_threads() -> bool {
    let level = world_exists().then(|| result_of(mpi::Query_thread).ok()).flatten();
    if level == Some(host().thread_multiple) {
        threads::expect_concurrency();
    }
    threads::concurrent()
}

/// Whether the host is being shut down.
#[inline]
pub fn is_ending() -> bool {
    ENDING.load(Ordering::Relaxed)
}

/// Does what a program is spared until farside serves one of its windows.
pub fn note_window() -> Result<()> {
    if is_ending() { Ok(()) } else { progress::start() }
}

/// Runs the call that shuts the host down, and then prints the counters.
fn end(rank: Result<c_int>, finalize: impl FnOnce() -> c_int) -> c_int {
    ENDING.store(true, Ordering::Relaxed);
    // The host reports any failure itself, and should still be finalized.
    let _ = progress::stop();
    teams::forget_key();
    datatype::release_spares();
    let code = finalize();
    // A session may start it again.
    ENDING.store(false, Ordering::Relaxed);
    farside::stats::report(rank.unwrap_or(0) as usize);
    code
}

fn rank_in(session: Handle) -> Result<c_int> {
    // SAFETY: the name is a C string.
    let mut world = result_of(|group| unsafe {
        mpi::Group_from_session_pset(session, c"mpi://WORLD".as_ptr(), group)
    })?;
    let rank = result_of(|rank| mpi::Group_rank(world, rank));
    mpi::Group_free(&mut world).and(rank)
}

fn finalize() -> c_int {
    if !world_exists() || SESSIONS.load(Ordering::Relaxed) > 0 {
        return forward!(Finalize());
    }
    end(result_of(|rank| mpi::Comm_rank(host().comm_world, rank)), || forward!(Finalize()))
}

/// A profiler that lies between farside and the host writes its report in `MPI_Finalize`, and then
/// comes back through `PMPI_Finalize`.
fn finalize_through_profiler() -> c_int {
    match host().profiler_function("MPI_Finalize") {
        // SAFETY: the function takes nothing and returns an `int`.
        Some(address) => unsafe { crate::host::call!(address,) },
        None => finalize(),
    }
}

export_as!("PMPI_Finalize", finalize() -> c_int);
export_as!("MPI_Finalize", finalize_through_profiler() -> c_int);

export!(
    /// Counts a session. Each has a thread level of its own, so farside assumes the highest.
    fn Session_init(info: RawHandle, handler: RawHandle, session: HandlePlace) -> c_int {
        let code = forward!(Session_init(info, handler, session));
        if code == 0 {
            SESSIONS.fetch_add(1, Ordering::Relaxed);
            threads::expect_concurrency();
        }
        code
    }

    /// Ends a session, and with the last one the host.
    fn Session_finalize(session: HandlePlace) -> c_int {
        let host = host();
        let handle = host.width.read(session).filter(|&handle| Some(handle) != host.session_null);
        let Some(handle) = handle else { return forward!(Session_finalize(session)) };
        // Counted down first, so that of several threads exactly one sees itself as the last.
        let code = if SESSIONS.fetch_sub(1, Ordering::Relaxed) == 1 && !world_exists() {
            end(rank_in(handle), || forward!(Session_finalize(session)))
        } else {
            forward!(Session_finalize(session))
        };
        if code != 0 {
            SESSIONS.fetch_add(1, Ordering::Relaxed);
        }
        code
    }
);
