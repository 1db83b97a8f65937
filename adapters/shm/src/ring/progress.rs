//! Serving the rings from outside farside's own waits: from a host MPI's, or from a thread.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::{Duration, Instant};

use super::inbound::{is_wanted, serve};
use super::send_batches;
use crate::{Error, Peer, Result, lock, network, stats, wait};

/// How long to stay for another batch: about twice what a host takes to call again.
const LINGER: Duration = Duration::from_nanos(1500);
/// The same for a request from another machine: about two round trips.
const NETWORK_LINGER: Duration = Duration::from_micros(25);
/// The longest stay, so that the host's own traffic moves too.
const LONGEST_STAY: Duration = Duration::from_micros(200);
/// How long the progress thread stays awake after a batch.
const THREAD_LINGER: Duration = Duration::from_micros(20);

/// How long a rank keeps a crowded core between naps, which take about 50 µs: one that waits in its
/// host, and one that polls and may be at work meanwhile.
const WAITING_TURN: Duration = Duration::from_micros(20);
const POLLING_TURN: Duration = Duration::from_micros(250);

/// What a poll has served.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Served {
    Nothing,
    Ring,
    Network,
}

#[inline(always)]
fn serve_either() -> Served {
    match (serve(), network::joined().is_some_and(|network| network.glance())) {
        (_, true) => Served::Network,
        (true, _) => Served::Ring,
        _ => Served::Nothing,
    }
}

/// Serves what has come by any route, and says whether anything had.
pub(crate) fn serve_all() -> bool {
    serve_either() != Served::Nothing
}

fn serve_rings() -> bool {
    (0..128).fold(false, |served, _| serve() | served)
}

/// Calls `serve` until it has found nothing for `linger`, and says whether it found anything.
fn stay(linger: Duration, serve: impl Fn() -> bool) -> bool {
    let arrived = Instant::now();
    let mut active = arrived;
    loop {
        let served = serve();
        let now = Instant::now();
        if served {
            active = now;
        }
        if now - active > linger || now - arrived > LONGEST_STAY {
            return active != arrived;
        }
    }
}

/// Serves what has come and sends what has been gathered, for a caller that is polling for
/// something. With nothing to do it takes nanoseconds.
#[inline]
pub fn poll() {
    serve_once(POLLING_TURN);
}

#[inline]
fn serve_once(turn: Duration) -> Served {
    // This only tunes the yielding, so racing threads may lose updates.
    static IDLE_CALLS: AtomicU32 = AtomicU32::new(0);

    send_batches();
    let served = serve_either();
    if wait::is_crowded() {
        // A caller that never yields would keep the core from the rank that it waits for. A few
        // calls are just one passing through.
        let idle = if served != Served::Nothing { 0 } else { IDLE_CALLS.load(Relaxed) + 1 };
        IDLE_CALLS.store(idle % 16, Relaxed);
        if idle == 16 && !wait::is_in_host() {
            share_core(turn);
        }
    }
    served
}

/// Lets other ranks run. If that takes a nap, it is only once this thread has had a `turn`.
#[cold]
fn share_core(turn: Duration) {
    thread_local! {
        static WOKE: Cell<Option<Instant>> = const { Cell::new(None) };
    }
    if !wait::must_sleep_to_share() {
        std::thread::yield_now();
    } else if WOKE.get().is_none_or(|woke| woke.elapsed() > turn) {
        std::thread::sleep(Duration::from_nanos(1));
        WOKE.set(Some(Instant::now()));
    }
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
    let served = serve_once(WAITING_TURN);
    if served != Served::Nothing && !wait::is_crowded() && !wait::is_in_host() {
        // Staying delays the host's next message, so where batches come singly try it only rarely.
        let idle = IDLE_STAYS.load(Relaxed);
        let paid = (idle < 4 || idle.is_multiple_of(16))
            && match served {
                Served::Network => stay(NETWORK_LINGER, serve_all),
                _ => stay(LINGER, serve_rings),
            };
        IDLE_STAYS.store(if paid { 0 } else { idle.wrapping_add(1) }, Relaxed);
    }
}

/// Starts the thread that serves origins which cannot use the cross-memory calls, unless it runs
/// already. It sleeps until one of them asks for it.
pub fn start_progress_thread() -> Result<()> {
    static RUNNING: Mutex<bool> = Mutex::new(false);
    let (mut running, this) = (lock(&RUNNING), Peer::this()?);
    if !*running {
        spawn_helper("farside", move || run(this))?;
        *running = true;
    }
    Ok(())
}

/// Starts a thread of farside's own, which takes none of the program's signals.
pub fn spawn_helper(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    stats::expect_threads();
    // A thread inherits its maker's mask, so this leaves no moment in which it could take one.
    // SAFETY: each set is filled before it is read.
    let spawned = unsafe {
        let (mut all, mut own) = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const all, &raw mut own);
        let spawned = std::thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const own, std::ptr::null_mut());
        spawned
    };
    spawned.map(drop).map_err(|cause| Error::system("start a thread", cause))
}

fn run(this: &Peer) {
    loop {
        this.page.progress_bell.0.sleep(None, || {
            // The sleeper's half of the bell's handshake; an origin fences after it posts.
            fence(SeqCst);
            is_wanted(this)
        });
        while stay(if wait::is_crowded() { Duration::ZERO } else { THREAD_LINGER }, serve_rings) {}
    }
}
