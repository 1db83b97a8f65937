//! Keeps farside and the host moving while a rank waits in the other.
//!
//! Both directions are set up when the first window is made, and taken down before the host ends.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Instant;

use farside::raw;

use crate::error::Result;
use crate::handle::Handle;
use crate::host::{Abi, Symbol, functions as mpi, host};
use crate::threads::{concurrent, lock};
use crate::{fetch, request};

/// A request that stays pending while the two are joined. Testing it runs the host's progress
/// engine, in every MPI and with no communicator.
static PENDING: Mutex<Option<Handle>> = Mutex::new(None);

/// Whether the two are joined. It publishes nothing, so `Relaxed` is enough.
static JOINED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this thread is in one side's progress already. The host's is not re-entrant.
    static POLLING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is in the host, or the host in farside, only to make progress. The host may run
/// the program's callbacks then, in the middle of an operation.
pub fn is_polling() -> bool {
    POLLING.get()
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

/// Gives farside a turn, and says how many of the host's requests that completed.
#[inline]
pub fn serve_farside() -> c_int {
    serve_with(raw::progress)
}

#[inline(always)]
fn serve_with(serve: fn()) -> c_int {
    let mut completed = 0;
    unless_polling(|| {
        if fetch::any() {
            // The host may be waiting for one, so this must not stay for more requests.
            raw::poll();
            completed = fetch::complete_arrived();
        } else {
            serve();
        }
    });
    completed
}

/// Gives each side one turn.
pub fn poll_both() {
    poll_host();
    serve_with(raw::poll);
}

/// Completions between two looks at the host, each of which can cost a microsecond.
const COMPLETIONS_PER_LOOK: u32 = 4096;

/// The completions left before the next look. Where threads call at once it stays 0, and each has a count
/// of its own, which takes longer to find but does not move between their cores. It publishes nothing.
static COUNTDOWN: AtomicU32 = AtomicU32::new(COMPLETIONS_PER_LOOK);

/// Counts a completion, and now and then lets the host's messages move and other ranks run.
///
/// A program may poll a window for something that one of its own pending sends must bring
/// about. On mapped memory no call in such a loop ever waits, so nothing else would.
#[inline(always)]
pub fn count_completion() {
    match COUNTDOWN.load(Ordering::Relaxed).checked_sub(1) {
        Some(left) => COUNTDOWN.store(left, Ordering::Relaxed),
        None => count_past_zero(),
    }
}

/// With this ABI it cannot unwind, so its callers need nothing for that case.
#[cold]
#[inline(never)]
extern "C" fn count_past_zero() {
    thread_local! {
        static OWN: Cell<u32> = const { Cell::new(COMPLETIONS_PER_LOOK) };
    }
    if !concurrent() {
        look_at_host(|left| COUNTDOWN.store(left, Ordering::Relaxed));
    } else if let Some(left) = OWN.get().checked_sub(1) {
        OWN.set(left);
    } else {
        look_at_host(|left| OWN.set(left));
    }
}

#[inline(never)]
fn look_at_host(set_countdown: fn(u32)) {
    // So that a call from inside the host does not look again.
    set_countdown(COMPLETIONS_PER_LOOK);
    let crowded_since = raw::is_crowded().then(Instant::now);
    poll_both();
    if let Some(start) = crowded_since {
        // The loop may be polling for what a rank without a core must do, so look again soon.
        // But if the core was long in coming back, keep it for about a tenth as long.
        set_countdown((start.elapsed().as_nanos() / 128).clamp(64, 1 << 15) as u32);
    }
}

extern "C" fn open_mpi_hook() -> c_int {
    serve_farside()
}

/// Returns 1 to be dropped, which MPICH waits for when it finalizes.
extern "C" fn mpich_hook(_task: usize) -> c_int {
    if !JOINED.load(Ordering::Relaxed) {
        return 1;
    }
    serve_farside();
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
