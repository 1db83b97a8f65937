//! Waiting: spin briefly, then give the core away, then sleep, serving the rings throughout.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use rustix::thread::futex;

use crate::pool::lock;
use crate::{Peer, Result, ring};

/// How long a wait keeps its core when there are cores to spare.
const SPIN: Duration = Duration::from_micros(20);
/// How long it then yields before it sleeps; waking costs tens of microseconds.
const YIELD: Duration = Duration::from_millis(1);
/// How often the host's two-sided traffic is moved along while the wait is awake.
const HOST_PERIOD: Duration = Duration::from_micros(4);
/// The longest sleep of a wait that nobody will wake. It keeps an idle rank under 1% of a core.
const LONGEST_NAP: Duration = Duration::from_millis(20);
/// How often a wait checks that its peers live.
const WATCH_PERIOD: Duration = Duration::from_millis(200);

// Both only tune waits, so any order of access will do.
static CROWDED: AtomicBool = AtomicBool::new(false);
static HOST_PROGRESS: RwLock<Option<fn()>> = RwLock::new(None);

thread_local! {
    static IN_HOST: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn set_crowded(crowded: bool) {
    CROWDED.store(crowded, Relaxed);
}

/// Whether ranks outnumber their cores, so that spinning only delays whoever is awaited.
#[inline]
pub fn is_crowded() -> bool {
    CROWDED.load(Relaxed)
}

/// Names a function for blocked threads to call now and then, such as one that keeps a host MPI's
/// own traffic moving. If it panics, the process aborts.
pub fn set_host_progress(progress: Option<fn()>) {
    if let Ok(mut slot) = HOST_PROGRESS.write() {
        *slot = progress;
    }
}

/// Whether this thread is in the host only on behalf of a wait here.
pub(crate) fn is_in_host() -> bool {
    IN_HOST.get()
}

fn in_host<T>(call: impl FnOnce() -> T) -> T {
    let outer = IN_HOST.replace(true);
    let value = call();
    IN_HOST.set(outer);
    value
}

/// A wait that unwound would leave its rank half way through a synchronization, and so able to
/// take a slice of memory that others still write. This ABI aborts instead.
#[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
extern "C" fn call_host(progress: fn()) {
    in_host(progress);
}

/// A futex on which a process's threads sleep, and which any peer can ring.
///
/// A sleeper counts itself and then looks at its condition; a waker changes the condition and then
/// looks at the count. All four steps are SeqCst, so one of the two sees the other.
#[repr(C)]
pub(crate) struct Bell {
    rings: AtomicU32,
    sleepers: AtomicU32,
}

impl Bell {
    /// Wakes the sleepers, after a SeqCst change to what they wait for.
    pub(crate) fn ring(&self) {
        if self.sleepers.load(SeqCst) != 0 {
            self.rings.fetch_add(1, SeqCst);
            let _ = futex::wake(&self.rings, futex::Flags::empty(), i32::MAX as u32);
        }
    }

    /// Sleeps, unless `ready`, until rung or for `limit`. Returns false if the time ran out.
    pub(crate) fn sleep(&self, limit: Option<Duration>, ready: impl FnOnce() -> bool) -> bool {
        self.sleepers.fetch_add(1, SeqCst);
        let rings = self.rings.load(SeqCst);
        let limit = limit.and_then(|limit| futex::Timespec::try_from(limit).ok());
        let ready = ready();
        if !ready {
            let _ = futex::wait(&self.rings, futex::Flags::empty(), rings, limit.as_ref());
        }
        self.sleepers.fetch_sub(1, SeqCst);
        ready || self.rings.load(SeqCst) != rings
    }
}

/// Tells a caller that polls when to check on its peers.
pub(crate) struct Watch {
    /// Spares most polls the clock. Racing threads may lose counts.
    polls: AtomicU8,
    last: Mutex<Instant>,
}

impl Watch {
    pub(crate) fn new() -> Self {
        Self { polls: AtomicU8::new(0), last: Mutex::new(Instant::now()) }
    }

    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        let polls = self.polls.load(Relaxed).wrapping_add(1);
        self.polls.store(polls, Relaxed);
        polls.is_multiple_of(16) && {
            let mut last = lock(&self.last);
            (last.elapsed() > WATCH_PERIOD).then(|| *last = Instant::now()).is_some()
        }
    }
}

/// What a wait does beside polling.
#[derive(Clone, Copy)]
pub(crate) enum Manner<'a> {
    /// Nothing: the caller is in the middle of an operation.
    Quiet,
    /// Serves this process's rings.
    Serving,
    /// Also moves the host's traffic and sends this process's batches. While it sleeps it counts
    /// itself in the given word, and whoever ends the wait rings this process's bell.
    Blocking(&'a AtomicU32),
}

/// Waits until `done`. Once that takes long, `watch` is asked regularly whether it still can be.
#[inline(always)]
pub(crate) fn until(
    manner: Manner<'_>,
    mut done: impl FnMut() -> bool,
    watch: impl FnMut() -> Result<()>,
) -> Result<()> {
    if done() { Ok(()) } else { linger(manner, done, watch) }
}

#[inline(never)]
fn linger(
    manner: Manner<'_>,
    mut done: impl FnMut() -> bool,
    mut watch: impl FnMut() -> Result<()>,
) -> Result<()> {
    let serves = !matches!(manner, Manner::Quiet);
    if let Manner::Blocking(_) = manner {
        ring::send_batches();
    }
    let mut pace = None;
    loop {
        // No pause instruction: it takes as long as a cache line does to arrive.
        let mut served = false;
        for _ in 0..64 {
            served |= serves && ring::serve();
            if done() {
                return Ok(());
            }
        }
        let now = Instant::now();
        let pace = pace.get_or_insert(Pace { active: now, hosted: now, watched: now });
        if served {
            pace.active = now;
        }
        if now - pace.watched > WATCH_PERIOD {
            pace.watched = now;
            // A peer may have done its share and then left.
            if let Err(error) = watch() {
                return if done() { Ok(()) } else { Err(error) };
            }
        }
        if pace.rest(manner, now, &mut done) {
            return Ok(());
        }
    }
}

/// When a wait last had something to do, called the host, and checked on its peers.
struct Pace {
    active: Instant,
    hosted: Instant,
    watched: Instant,
}

impl Pace {
    /// Rests for as long as the time spent idle warrants. Returns true if it saw `done`.
    fn rest(&mut self, manner: Manner<'_>, now: Instant, done: &mut dyn FnMut() -> bool) -> bool {
        let idle = now - self.active;
        let host = match manner {
            Manner::Blocking(_) if !is_in_host() => {
                HOST_PROGRESS.read().ok().and_then(|slot| *slot)
            }
            _ => None,
        };
        let period = if idle < HOST_PERIOD { 16 * HOST_PERIOD } else { HOST_PERIOD };
        if let Some(host) = host.filter(|_| now - self.hosted > period) {
            call_host(host);
            // The host does not say whether it did anything. With its code and data warm from the
            // call above, a slow call shows that it did, and a long message needs many more.
            let warm = Instant::now();
            call_host(host);
            self.hosted = Instant::now();
            if idle > SPIN && self.hosted - warm > HOST_PERIOD {
                self.active = now - SPIN;
                return false;
            }
        }

        if idle < YIELD {
            if idle > SPIN || is_crowded() {
                std::thread::yield_now();
            }
            return false;
        }
        // Sleeping an eighth of the time waited so far adds at most that much to the wait.
        let nap = (idle / 8).min(LONGEST_NAP);
        let (Manner::Blocking(sleepers), Ok(this)) = (manner, Peer::this()) else {
            std::thread::sleep(nap);
            return false;
        };
        let mut finished = false;
        // SeqCst: the count is part of the bell's handshake.
        sleepers.fetch_add(1, SeqCst);
        let limit = if host.is_some() { nap } else { WATCH_PERIOD };
        let rung = this.page.bell.0.sleep(Some(limit), || {
            finished = done();
            finished
        });
        sleepers.fetch_sub(1, SeqCst);
        if rung {
            self.active = Instant::now();
        }
        finished
    }
}

/// Polls `done`, which itself drives the host, while serving the rings and sharing the core.
pub fn wait_until(mut done: impl FnMut() -> bool) {
    ring::send_batches();
    let started = Instant::now();
    while !in_host(&mut done) {
        if !ring::serve() && (is_crowded() || started.elapsed() > SPIN) {
            let waited = started.elapsed();
            if waited < 16 * YIELD {
                std::thread::yield_now();
            } else {
                std::thread::sleep((waited / 64).min(YIELD));
            }
        }
    }
}
