//! This process's counters and timers, and the advice that follows from them.
//!
//! They stay at zero until `FARSIDE_STATS` or [`enable`] turns them on.
//!
//! ```
//! farside::stats::enable(false);
//! let job = farside::Job::join()?;
//! let mut window = job.allocate::<u8>(1)?;
//! window.fence(|epoch| epoch.put(&[7], 0, 0))?;
//! assert_eq!(farside::stats::read("direct_operations"), Some(1));
//! # Ok::<(), farside::Error>(())
//! ```

use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::LazyLock;

use farside_core::observe::Event;
use farside_link::stats as link;
use farside_shm::stats::{self as shm, Counter};

pub use farside_shm::stats::enable;

use crate::settings::{Settings, Stats, settings};
use crate::verbs;

pub(crate) static WINDOWS: Counter = Counter::new();
static HOST_WINDOWS: Counter = Counter::new();

/// What a variable's number means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A total that only grows.
    Counter,
    /// Nanoseconds, if timers are on.
    Timer,
    /// The highest level that a queue has reached.
    HighWater,
}

/// One figure, with its name.
#[derive(Clone, Copy, Debug)]
pub struct Variable(&'static Entry);

#[derive(Debug)]
struct Entry {
    name: String,
    description: String,
    kind: Kind,
    counter: &'static Counter,
}

impl Variable {
    /// The name, such as `ring_operations`.
    pub fn name(self) -> &'static str {
        &self.0.name
    }

    /// What it counts.
    pub fn description(self) -> &'static str {
        &self.0.description
    }

    /// What its number means.
    pub fn kind(self) -> Kind {
        self.0.kind
    }

    /// The number so far.
    pub fn read(self) -> u64 {
        self.0.counter.read()
    }
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    use Kind::{Counter, HighWater, Timer};
    let totals = [
        ("windows", Counter, &WINDOWS, "windows that farside has served"),
        ("host_windows", Counter, &HOST_WINDOWS, "windows left to the host MPI"),
        ("direct_operations", Counter, &shm::DIRECT, "operations issued as loads and stores"),
        ("ring_operations", Counter, &shm::RING, "operations issued through a ring"),
        (
            "cross_memory_operations",
            Counter,
            &shm::CROSS_MEMORY,
            "operations issued as cross-memory calls",
        ),
        ("tcp_operations", Counter, &farside_tcp::OPERATIONS, "operations issued over TCP"),
        (
            "nic_operations",
            Counter,
            &farside_nic::OPERATIONS,
            "operations issued through a device's ring",
        ),
        ("connections", Counter, &link::CONNECTIONS, "connections made to targets"),
        ("messages_sent", Counter, &link::MESSAGES_SENT, "writes of requests or replies to a link"),
        ("round_trips", Counter, &link::ROUND_TRIPS, "flushes sent on a link"),
        ("resends", Counter, &link::RESENDS, "batches sent again because their lock had to wait"),
        (
            "takeovers",
            Counter,
            &shm::TAKEOVERS,
            "batches applied here because their target was busy",
        ),
        ("progress_wakes", Counter, &shm::PROGRESS_WAKES, "wakes of a target's progress thread"),
        (
            "stripe_closings",
            Counter,
            &shm::STRIPE_CLOSINGS,
            "locks taken back from the processor's atomics",
        ),
        ("ring_high_water", HighWater, &shm::RING_HIGH_WATER, "the most batches in one ring"),
        (
            "fetch_high_water",
            HighWater,
            &shm::FETCH_HIGH_WATER,
            "the most fetches awaiting one target",
        ),
    ];
    let verbs = verbs::COUNTERS.iter().map(|&(name, counter, what)| (name, Counter, counter, what));
    let totals = totals.into_iter().chain(verbs);
    let totals =
        totals.map(|(name, kind, counter, what)| (name.into(), kind, counter, what.into()));
    let events = Event::ALL.iter().zip(&shm::EVENTS).flat_map(|(event, [count, bytes, time])| {
        let (name, what) = (event.name(), event.description());
        [
            (format!("{name}_count"), Counter, count, what.into()),
            (format!("{name}_bytes"), Counter, bytes, format!("bytes of {what}")),
            (format!("{name}_time"), Timer, time, format!("nanoseconds spent on {what}")),
        ]
    });
    let all = totals.chain(events);
    all.map(|(name, kind, counter, description)| Entry { name, description, kind, counter })
        .collect()
});

/// Every variable, always in the same order.
pub fn variables() -> impl ExactSizeIterator<Item = Variable> {
    ENTRIES.iter().map(Variable)
}

/// The number of the variable called `name`.
pub fn read(name: &str) -> Option<u64> {
    variables().find(|variable| variable.name() == name).map(Variable::read)
}

/// Counts a window that was left to the host MPI.
pub fn count_host_window() {
    HOST_WINDOWS.add(1);
}

/// What would make this program faster, as far as the counters show.
fn advice() -> impl Iterator<Item = String> {
    let count = |event: Event| shm::EVENTS[event as usize][0].read();
    let unmapped = shm::RING.read() + shm::CROSS_MEMORY.read();
    let all = unmapped
        + shm::DIRECT.read()
        + farside_tcp::OPERATIONS.read()
        + farside_nic::OPERATIONS.read()
        + read("verbs_operations").unwrap_or(0);
    let findings = [
        (
            unmapped,
            all / 10,
            "operations went to memory that only its owner maps; memory from MPI_Alloc_mem or \
             MPI_Win_allocate (Job::allocate in Rust) is reached with loads and stores",
        ),
        (
            shm::PROGRESS_WAKES.read(),
            0,
            "batches had to wake a progress thread, because the system refuses process_vm_readv \
             and process_vm_writev; in a container, allow those calls",
        ),
        (
            count(Event::LockWait),
            all / 4,
            "locks had to wait; accumulates are atomic under a shared lock or a lock-all too",
        ),
        (
            HOST_WINDOWS.read(),
            0,
            "windows went to the host MPI; `farside info` shows the routes that farside has",
        ),
    ];
    findings
        .into_iter()
        .filter(|(found, usual, _)| found > usual)
        .map(|(found, _, what)| format!("{found} {what}"))
}

/// Prints the counters to stderr as those of `rank`, if `FARSIDE_STATS` asks for that.
pub fn report(rank: usize) {
    if rank == 0 {
        // An MPI program that made no window has not heard of a mistyped setting yet.
        Settings::warn_of_unknown_names();
        settings().err().into_iter().for_each(crate::settings::warn);
    }
    if !settings().is_ok_and(|settings| settings.stats != Stats::Off) {
        return;
    }
    let shown =
        variables().filter(|variable| variable.read() != 0 || variable.name().ends_with("windows"));
    let figures = shown.map(|variable| format!("{} {}", variable.name(), variable.read()));
    // One write, so that ranks do not interleave.
    let mut text = String::new();
    for line in figures.chain(advice().map(|advice| format!("advice: {advice}"))) {
        let _ = writeln!(text, "farside: rank {rank}: {line}");
    }
    let _ = std::io::stderr().write_all(text.as_bytes());
}
