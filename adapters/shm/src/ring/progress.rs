//! Serving the rings from outside farside's own waits: from a host MPI's, or from a thread.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::{Duration, Instant};

use super::inbound::{is_wanted, serve};
use super::send_batches;
use crate::{Error, Peer, Result, lock, stats, wait};

/// How long to stay for another batch: about twice what a host takes to call again.
const LINGER: Duration = Duration::from_nanos(1500);
/// The longest stay, so that the host's own traffic moves too.
const LONGEST_STAY: Duration = Duration::from_micros(200);
/// How long the progress thread stays awake after a batch.
const THREAD_LINGER: Duration = Duration::from_micros(20);

/// Serves until nothing has come for `linger`, and says whether anything did.
fn stay(linger: Duration) -> bool {
    let arrived = Instant::now();
    let mut active = arrived;
    loop {
        let served = (0..128).fold(false, |served, _| serve() | served);
        let now = Instant::now();
        if served {
            active = now;
        }
        if now - active > linger || now - arrived > LONGEST_STAY {
            return active != arrived;
        }
    }
}

/// Serves this process's rings and sends its batches, for a caller that is polling for something.
/// Returns whether a batch was served; with nothing to do it takes nanoseconds.
#[inline]
pub(crate) fn poll() -> bool {
    // This only tunes the yielding, so racing threads may lose updates.
    static IDLE_CALLS: AtomicU32 = AtomicU32::new(0);

    send_batches();
    let served = serve();
    if wait::is_crowded() {
        // A caller that never yields would keep the core from the rank that it waits for. A few
        // calls are just one passing through.
        let idle = if served { 0 } else { IDLE_CALLS.load(Relaxed) + 1 };
        IDLE_CALLS.store(idle % 16, Relaxed);
        if idle == 16 && !wait::is_in_host() {
            std::thread::yield_now();
        }
    }
    served
}

/// Serves this process's rings and sends its batches, from a host MPI's progress hook. That is
/// called too seldom to keep up with an origin, so after a batch this stays a moment for the next.
#[inline]
pub fn progress() {
    // This only tunes the staying, so racing threads may lose updates.
    static IDLE_STAYS: AtomicU32 = AtomicU32::new(0);

    if let Some(this) = Peer::this_if_introduced().filter(|_| !wait::is_in_host()) {
        let polls = &this.page.host_polls.0;
        polls.store(polls.load(Relaxed).wrapping_add(1), Relaxed);
    }
    if poll() && !wait::is_crowded() && !wait::is_in_host() {
        // Staying delays the host's next message, so where batches come singly try it only rarely.
        let idle = IDLE_STAYS.load(Relaxed);
        let paid = (idle < 4 || idle.is_multiple_of(16)) && stay(LINGER);
        IDLE_STAYS.store(if paid { 0 } else { idle.wrapping_add(1) }, Relaxed);
    }
}

/// Starts the thread that serves origins which cannot use the cross-memory calls, unless it runs
/// already. It sleeps until one of them asks for it.
pub fn start_progress_thread() -> Result<()> {
    static RUNNING: Mutex<bool> = Mutex::new(false);
    let (mut running, this) = (lock(&RUNNING), Peer::this()?);
    if !*running {
        stats::expect_threads();
        let thread = std::thread::Builder::new().name("farside".into());
        thread
            .spawn(move || run(this))
            .map_err(|cause| Error::system("start the progress thread", cause))?;
        *running = true;
    }
    Ok(())
}

fn run(this: &Peer) {
    // The program's signal handlers expect to run on its own threads.
    // SAFETY: the set is filled before it is read.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigfillset(&raw mut signals);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const signals, std::ptr::null_mut());
    }
    loop {
        this.page.progress_bell.0.sleep(None, || {
            // The sleeper's half of the bell's handshake; an origin fences after it posts.
            fence(SeqCst);
            is_wanted(this)
        });
        while stay(if wait::is_crowded() { Duration::ZERO } else { THREAD_LINGER }) {}
    }
}
