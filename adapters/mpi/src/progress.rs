//! Keeps farside and the host moving while a rank waits in the other.
//!
//! Both directions are set up when the first window is made, and taken down before the host ends.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use farside::raw;

use crate::error::Result;
use crate::handle::Handle;
use crate::host::{Abi, Symbol, functions as mpi, host};
use crate::request;
use crate::threads::lock;

/// A request that stays pending while the two are joined. Testing it runs the host's progress
/// engine, in every MPI and with no communicator.
static PENDING: Mutex<Option<Handle>> = Mutex::new(None);

/// Whether the two are joined. It publishes nothing, so `Relaxed` is enough.
static JOINED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this thread is in one side's progress already. The host's is not re-entrant.
    static POLLING: Cell<bool> = const { Cell::new(false) };
}

fn unless_polling(poll: impl FnOnce()) {
    if !POLLING.replace(true) {
        poll();
        POLLING.set(false);
    }
}

fn poll_host() {
    unless_polling(|| {
        // If another thread has the request, that one is doing the job.
        if let Ok(mut pending) = PENDING.try_lock()
            && let Some(request) = &mut *pending
        {
            // A fault in the host's traffic belongs to the call that completes that traffic.
            let _ = request::test(request);
        }
    });
}

/// Gives each side one turn.
pub fn poll_both() {
    poll_host();
    unless_polling(raw::progress);
}

extern "C" fn open_mpi_hook() -> c_int {
    unless_polling(raw::progress);
    0
}

/// Returns 1 to be dropped, which MPICH waits for when it finalizes.
extern "C" fn mpich_hook(_task: usize) -> c_int {
    if !JOINED.load(Ordering::Relaxed) {
        return 1;
    }
    unless_polling(raw::progress);
    0
}

/// Whether the host calls farside while it waits. Every rank of a job gets the same answer.
pub fn host_polls_farside() -> bool {
    static MPICH_HOOK: Symbol = Symbol::new("PMPIX_Async_start");
    match host().abi {
        Abi::Mpich => MPICH_HOOK.address().is_some(),
        Abi::OpenMpi => true,
        Abi::Standard => false,
    }
}

/// Joins the two, unless they are joined.
pub fn start() -> Result<()> {
    const MPIX_STREAM_NULL: Handle = Handle(0x3c00_0000);
    if JOINED.load(Ordering::Relaxed) {
        return Ok(());
    }
    let mut pending = lock(&PENDING);
    if pending.is_some() {
        return Ok(());
    }
    *pending = Some(request::pending()?);
    JOINED.store(true, Ordering::Relaxed);
    raw::set_host_progress(Some(poll_host), host_polls_farside());
    match host().abi {
        Abi::OpenMpi => mpi::progress_register(open_mpi_hook),
        Abi::Mpich if host_polls_farside() => mpi::Async_start(mpich_hook, 0, MPIX_STREAM_NULL),
        _ => Ok(()),
    }
}

/// Parts them, if they are joined.
pub fn stop() -> Result<()> {
    let Some(mut request) = lock(&PENDING).take() else { return Ok(()) };
    JOINED.store(false, Ordering::Relaxed);
    raw::set_host_progress(None, false);
    if host().abi == Abi::OpenMpi {
        mpi::progress_unregister(open_mpi_hook)?;
    }
    mpi::Grequest_complete(request)?;
    mpi::Request_free(&mut request)
}
