//! Waiting: spin briefly, then give the core away, then sleep, serving the rings and the
//! [network] throughout.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, fence};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use rustix::thread::futex;

use crate::{Peer, Result, lock, network, ring};

/// How long a wait keeps its core when there are cores to spare.
const SPIN: Duration = Duration::from_micros(20);
/// The same where a round trip on a network may be under way.
const NETWORK_SPIN: Duration = Duration::from_micros(100);
/// How long it then yields before it sleeps; waking costs tens of microseconds.
const YIELD: Duration = Duration::from_millis(1);
/// How long a wait keeps its core if it [must sleep to share it](must_sleep_to_share): enough for a
/// rank that has a core to answer. The others are for a network, and for a wait that nobody will end.
const BRIEF: [Duration; 3] =
    [Duration::from_micros(2), Duration::from_micros(20), Duration::from_micros(40)];
/// How long a wait is idle before it moves the host's two-sided traffic along at every turn.
const HOST_PERIOD: Duration = Duration::from_micros(4);
/// The same where a round trip on a network may be under way. A host may take a microsecond then.
const NETWORK_HOST_PERIOD: Duration = Duration::from_micros(32);
/// How long it does that before it sleeps again: enough for the other end of a message to answer.
const LISTEN: Duration = Duration::from_micros(50);
/// The longest sleep of a wait that nobody will wake. It keeps an idle rank under 1% of a core.
const LONGEST_NAP: Duration = Duration::from_millis(50);
/// And while a peer may be waiting for this process's host.
const SHORT_NAP: Duration = Duration::from_micros(50);
/// How often a wait checks that its peers live.
pub const WATCH_PERIOD: Duration = Duration::from_millis(200);

// These only tune waits, so any order of access will do.
static CROWDED: AtomicBool = AtomicBool::new(false);
static APART: AtomicBool = AtomicBool::new(false);
static HOOKED: AtomicBool = AtomicBool::new(false);
static HOST_PROGRESS: RwLock<Option<fn()>> = RwLock::new(None);

thread_local! {
    static IN_HOST: Cell<bool> = const { Cell::new(false) };
    /// When a wait last called the host, so that a run of short waits on a network does too.
    static HOSTED: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub(crate) fn set_crowded(crowded: bool) {
    CROWDED.store(crowded, Relaxed);
}

/// Records that a peer is in another session, as MPICH's launcher puts each rank.
pub(crate) fn set_apart() {
    APART.store(true, Relaxed);
}

/// Whether only sleeping gives the core to a rank that needs it. Linux may schedule each session as a
/// group, and a yield then passes the core to nobody in another.
#[inline]
pub(crate) fn must_sleep_to_share() -> bool {
    is_crowded() && APART.load(Relaxed)
}

/// Whether ranks outnumber their cores, so that spinning only delays whoever is awaited.
#[inline]
pub fn is_crowded() -> bool {
    CROWDED.load(Relaxed)
}

/// Names a function for blocked threads to call now and then, such as one that keeps a host MPI's
/// own traffic moving. If it panics, the process aborts. A host that is `hooked` calls
/// [`progress`](crate::progress) in turn while it waits.
pub fn set_host_progress(progress: Option<fn()>, hooked: bool) {
    HOOKED.store(hooked, Relaxed);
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

/// Waits until `done`, which only this process's own threads bring about, and which they follow
/// with [`wake`]. Once that takes long, `watch` is asked regularly whether it still can be.
#[inline(always)]
pub fn block(done: impl FnMut() -> bool, watch: impl FnMut() -> Result<()>) -> Result<()> {
    // No other process needs to know of these sleepers.
    static SLEEPERS: AtomicU32 = AtomicU32::new(0);
    until(Manner::Blocking(&SLEEPERS), done, watch)
}

/// Counts the sleepers of [`listen`], and tells them from others.
static LISTENERS: AtomicU32 = AtomicU32::new(0);

/// Like [`block`], where `done` looks at this process's windows. An origin that
/// [delivers](crate::Part::deliver) rings the bell, but a device cannot, and a batch may be served
/// long after the ringing. So this wait only ever naps.
#[inline(always)]
pub fn listen(done: impl FnMut() -> bool, watch: impl FnMut() -> Result<()>) -> Result<()> {
    until(Manner::Blocking(&LISTENERS), done, watch)
}

/// Wakes this process's threads that sleep in a wait, after any change to what they wait for.
#[inline]
pub fn wake() {
    // The waker's half of the bell's handshake.
    fence(SeqCst);
    if let Some(this) = Peer::this_if_introduced() {
        this.page.bell.0.ring();
    }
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
    let network = network::joined().filter(|_| serves);
    let mut pace = None;
    loop {
        let mut served = network.is_some_and(|network| network.poll());
        // No pause instruction: it takes as long as a cache line does to arrive.
        for _ in 0..if network.is_some() || is_crowded() { 4 } else { 64 } {
            served |= serves && ring::serve();
            if done() {
                return Ok(());
            }
        }
        let now = Instant::now();
        let pace = pace.get_or_insert(Pace::new(now));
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

/// How a wait has gone so far.
struct Pace {
    /// When it last had something to do, called the host, and checked on its peers.
    active: Instant,
    hosted: Instant,
    watched: Instant,
    /// When it last woke, or saw the host at work.
    listening: Instant,
    /// The nanoseconds that a call takes when the host has nothing to do.
    quickest: u64,
    /// The slow calls to the host since it woke.
    slow_calls: u32,
    peers_polls: Option<u32>,
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self {
            active: now,
            hosted: network::joined().map_or(now, |_| HOSTED.get().unwrap_or(now - YIELD)),
            watched: now,
            listening: now,
            quickest: u64::MAX,
            slow_calls: 0,
            peers_polls: None,
        }
    }

    /// Moves the host's traffic along, and stays awake for as long as there seems to be some.
    ///
    /// A long message needs thousands of calls, and the host does not say whether one did anything.
    /// A slow call shows it, except that the first after a sleep is always slow, and any may meet an
    /// interrupt.
    fn drive(&mut self, host: fn(), now: Instant) {
        call_host(host);
        self.hosted = Instant::now();
        HOSTED.set(Some(self.hosted));
        let took = (self.hosted - now).as_nanos() as u64;
        // It creeps upward, so that one call which returned early cannot keep the wait awake.
        self.quickest = took.min(self.quickest.saturating_add(self.quickest / 256 + 1));
        if took > 2 * self.quickest + 500 {
            (self.listening, self.slow_calls) = (self.hosted, self.slow_calls + 1);
            if self.slow_calls > 8 {
                (self.active, self.slow_calls) = (self.active.max(now - SPIN), 0);
            }
        }
    }

    /// Whether another process has been polling its host since the last look. It may be waiting for
    /// a message of this one's, whose fragments are too small to show as slow calls.
    fn peer_is_in_host(&mut self) -> bool {
        let polls = Peer::host_polls();
        self.peers_polls.replace(polls).is_some_and(|before| before != polls)
    }

    /// Rests for as long as the time spent idle warrants. Returns true if it saw `done`.
    fn rest(&mut self, manner: Manner<'_>, now: Instant, done: &mut dyn FnMut() -> bool) -> bool {
        let host = match manner {
            Manner::Blocking(_) if !is_in_host() => {
                HOST_PROGRESS.read().ok().and_then(|slot| *slot)
            }
            _ => None,
        };
        // While batches keep coming they have the priority.
        let network = network::joined();
        let serving = now - self.active < network.map_or(HOST_PERIOD, |_| NETWORK_HOST_PERIOD);
        if let Some(host) = host.filter(|_| !serving || now - self.hosted > 16 * HOST_PERIOD) {
            self.drive(host, now);
        }

        let idle = now - self.active;
        let brief = match manner {
            Manner::Blocking(_) => BRIEF[usize::from(network.is_some())],
            _ => BRIEF[2],
        };
        let is_early = idle < YIELD;
        if is_early && must_sleep_to_share() {
            if idle < brief {
                return false;
            }
        } else if is_early || (host.is_some() && now - self.listening < LISTEN) {
            if idle > network.map_or(SPIN, |_| NETWORK_SPIN) || is_crowded() {
                std::thread::yield_now();
            }
            return false;
        }
        // Sleeping an eighth of the time waited so far adds at most that much to the wait.
        let nap = (idle / 8).min(LONGEST_NAP);
        let longest = network.map_or(Duration::MAX, |network| network.hand_over());
        let (Manner::Blocking(sleepers), Ok(this)) = (manner, Peer::this()) else {
            std::thread::sleep(nap);
            return false;
        };
        let mut finished = false;
        // SeqCst: the count is part of the bell's handshake.
        sleepers.fetch_add(1, SeqCst);
        let limit = match host {
            None if std::ptr::eq(sleepers, &LISTENERS) => nap,
            None => WATCH_PERIOD,
            Some(_) if is_early => 2 * SHORT_NAP,
            Some(_) if self.peer_is_in_host() => nap.min(SHORT_NAP),
            // Without the hook, any peer that runs may be in its host.
            Some(_) if !HOOKED.load(Relaxed) && Peer::any_is_running() => nap.min(10 * SHORT_NAP),
            Some(_) => nap,
        };
        let rung = this.page.bell.0.sleep(Some(limit.min(longest)), || {
            // The sleeper's half of the handshake in `wake`.
            fence(SeqCst);
            finished = done();
            finished
        });
        sleepers.fetch_sub(1, SeqCst);
        (self.listening, self.slow_calls) = (Instant::now(), 0);
        if rung {
            self.active = self.listening;
        }
        finished
    }
}

/// Polls `done`, which itself drives the host, while serving the rings and sharing the core.
pub fn wait_until(mut done: impl FnMut() -> bool) {
    ring::send_batches();
    let started = Instant::now();
    while !in_host(&mut done) {
        if !ring::serve_all() && (is_crowded() || started.elapsed() > SPIN) {
            let waited = started.elapsed();
            if waited < if must_sleep_to_share() { SPIN } else { 16 * YIELD } {
                std::thread::yield_now();
            } else {
                std::thread::sleep((waited / 64).min(YIELD));
            }
        }
    }
}
