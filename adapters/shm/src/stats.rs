//! This process's counters and timers. Until they are enabled each costs one predicted branch.
//!
//! Every access is relaxed: a counter orders nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Instant;

use farside_core::observe::{Event, Observer};

const COUNTS: u8 = 1;
const TIMES: u8 = 2;

static LEVEL: AtomicU8 = AtomicU8::new(0);
static THREADS: AtomicBool = AtomicBool::new(false);

/// Starts counting, and with `timers` timing too. Neither stops again.
pub fn enable(timers: bool) {
    LEVEL.fetch_max(if timers { TIMES } else { COUNTS }, Relaxed);
}

/// Says that from now on several threads may count at once.
pub fn expect_threads() {
    THREADS.store(true, Relaxed);
}

/// One figure.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// A counter at zero.
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// The figure so far.
    pub fn read(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Adds to the figure, if counting is on.
    #[inline(always)]
    pub fn add(&self, amount: u64) {
        if LEVEL.load(Relaxed) != 0 {
            std::hint::cold_path();
            if THREADS.load(Relaxed) {
                self.0.fetch_add(amount, Relaxed);
            } else {
                self.0.store(self.read().wrapping_add(amount), Relaxed);
            }
        }
    }

    /// Raises a high-water mark, if counting is on.
    #[inline(always)]
    pub fn raise(&self, mark: u64) {
        if LEVEL.load(Relaxed) != 0 && mark > self.read() {
            self.0.fetch_max(mark, Relaxed);
        }
    }
}

/// Operations issued as loads and stores.
pub static DIRECT: Counter = Counter::new();
/// Operations issued through a ring.
pub static RING: Counter = Counter::new();
/// Operations issued as cross-memory calls.
pub static CROSS_MEMORY: Counter = Counter::new();
/// Batches that this process applied itself, because their target did not answer.
pub static TAKEOVERS: Counter = Counter::new();
/// Batches that the progress thread was woken for.
pub static PROGRESS_WAKES: Counter = Counter::new();
/// Stripes that this process took back from the processor's atomics.
pub static STRIPE_CLOSINGS: Counter = Counter::new();
/// The most batches that one ring has held.
pub static RING_HIGH_WATER: Counter = Counter::new();
/// The most fetches that have awaited one target's reply.
pub static FETCH_HIGH_WATER: Counter = Counter::new();

/// The count, the bytes and the nanoseconds of each [`Event`].
pub static EVENTS: [[Counter; 3]; Event::ALL.len()] =
    [const { [const { Counter::new() }; 3] }; Event::ALL.len()];

/// Records the engines' events in [`EVENTS`].
#[derive(Clone, Copy, Debug)]
pub struct Recorder;

impl Recorder {
    /// Adds the time since `start` to an `event` that was counted when it began.
    pub fn finish(&self, event: Event, start: Option<Instant>) {
        if let Some(start) = start {
            let [.., time] = &EVENTS[event as usize];
            time.add(start.elapsed().as_nanos() as u64);
        }
    }
}

impl Observer for Recorder {
    type Start = Option<Instant>;

    #[inline(always)]
    fn start(&self) -> Option<Instant> {
        (LEVEL.load(Relaxed) == TIMES).then(Instant::now)
    }

    #[inline(always)]
    fn record(&self, event: Event, bytes: u64, start: Option<Instant>) {
        #[cold]
        fn record(event: Event, bytes: u64, start: Option<Instant>) {
            let [count, volume, _] = &EVENTS[event as usize];
            count.add(1);
            volume.add(bytes);
            Recorder.finish(event, start);
        }
        if LEVEL.load(Relaxed) != 0 {
            record(event, bytes, start);
        }
    }
}
