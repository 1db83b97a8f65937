//! The `FARSIDE_*` environment variables.

use std::sync::LazyLock;
use std::time::Duration;

use crate::{Error, ErrorClass, Result};

/// The route that `FARSIDE_ROUTE` forces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// None: each target is reached in the best way, and an MPI window may go to the host MPI.
    Auto,
    /// Shared memory.
    Shm,
    /// TCP, also within a node.
    Tcp,
    /// InfiniBand or RoCE, also within a node.
    Verbs,
    /// The device that `FARSIDE_NIC` names, which serves allocated windows.
    Nic,
}

impl Route {
    /// Every route with its name, in the order of the variants.
    pub(crate) const ALL: &[(&str, Self)] = &[
        ("auto", Self::Auto),
        ("shm", Self::Shm),
        ("tcp", Self::Tcp),
        ("verbs", Self::Verbs),
        ("nic", Self::Nic),
    ];
}

/// What `FARSIDE_STATS` asks to have printed at exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stats {
    /// Nothing.
    Off,
    /// The counters.
    Counters,
    /// The counters and the timers.
    Timers,
}

/// The settings of this process.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// `FARSIDE_ROUTE`
    pub route: Route,
    /// `FARSIDE_STATS`
    pub stats: Stats,
    /// `FARSIDE_INTERFACE`
    pub interface: &'static str,
    /// `FARSIDE_NODE`, in lower case
    pub node: &'static str,
    /// `FARSIDE_TIMEOUT`
    pub timeout: Duration,
    /// `FARSIDE_VERBS_DEVICE`
    pub verbs_device: &'static str,
}

/// The value of variable `name`, without the spaces around it.
fn typed(name: &str) -> String {
    std::env::var_os(name).unwrap_or_default().to_string_lossy().trim().into()
}

fn timeout() -> Result<Duration> {
    // Under the lower limit, two of the kernel's probes would not fit.
    const SECONDS: std::ops::RangeInclusive<u64> = 4..=10_000;
    let typed = typed("FARSIDE_TIMEOUT");
    let seconds =
        if typed.is_empty() { Ok(30) } else { typed.trim_end_matches(['s', 'S', ' ']).parse() };
    seconds.ok().filter(|seconds| SECONDS.contains(seconds)).map(Duration::from_secs).ok_or_else(
        || {
            let (least, most) = SECONDS.into_inner();
            let message = format!(
                "FARSIDE_TIMEOUT is {typed:?}, but must be from {least} to {most} whole seconds"
            );
            Error::new(ErrorClass::Arg, message)
        },
    )
}

/// The choice that variable `name` makes; the first if it is unset or empty.
fn choose<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<T> {
    let typed = typed(name);
    let chosen =
        choices.iter().find(|(word, _)| typed.is_empty() || typed.eq_ignore_ascii_case(word));
    chosen.map(|&(_, choice)| choice).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        let words = words.join(", ");
        Error::new(
            ErrorClass::Arg,
            format_args!("{name} is {typed:?}, but this build has: {words}"),
        )
    })
}

/// The settings, read from the environment at the first call.
pub fn settings() -> Result<&'static Settings> {
    static SETTINGS: LazyLock<Result<Settings>> = LazyLock::new(|| {
        let is_built = |&(_, route): &(_, Route)| route != Route::Verbs || cfg!(feature = "verbs");
        let routes: Vec<_> = Route::ALL.iter().copied().filter(is_built).collect();
        let route = choose("FARSIDE_ROUTE", &routes)?;
        let stats = [("0", Stats::Off), ("1", Stats::Counters), ("time", Stats::Timers)];
        let stats = choose("FARSIDE_STATS", &stats)?;
        if stats != Stats::Off {
            crate::stats::enable(stats == Stats::Timers);
        }
        let (interface, node) =
            (typed("FARSIDE_INTERFACE").leak(), typed("FARSIDE_NODE").to_lowercase().leak());
        let verbs_device = typed("FARSIDE_VERBS_DEVICE").leak();
        Ok(Settings { route, stats, interface, node, timeout: timeout()?, verbs_device })
    });
    SETTINGS.as_ref().map_err(Error::clone)
}
