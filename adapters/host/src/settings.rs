//! The `FARSIDE_*` environment variables.

use std::io::Write;
use std::sync::{LazyLock, Once};
use std::time::Duration;

use crate::{Error, ErrorClass, Result};

/// Every variable that farside reads. The three for a device are read by `farside-nic`.
const NAMES: &[&str] = &[
    "FARSIDE_ROUTE",
    "FARSIDE_STATS",
    "FARSIDE_INTERFACE",
    "FARSIDE_TIMEOUT",
    "FARSIDE_NODE",
    "FARSIDE_VERBS_DEVICE",
    "FARSIDE_NIC",
    "FARSIDE_NIC_BELL",
    "FARSIDE_NIC_ADDRESS",
    IGNORE,
];

/// Lists variables that only look like farside's.
const IGNORE: &str = "FARSIDE_IGNORE";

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

impl Stats {
    /// Every choice with its name, in the order of the variants.
    pub(crate) const ALL: &[(&str, Self)] =
        &[("0", Self::Off), ("1", Self::Counters), ("time", Self::Timers)];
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
            format_args!("{name} is {typed:?}, but must be one of: {words}"),
        )
    })
}

/// The variables that begin like farside's, in any letter case, but mean nothing to it.
fn unknown_names() -> Vec<String> {
    let ignored = typed(IGNORE);
    let is_ignored =
        |name: &str| ignored.split(',').any(|item| item.trim().eq_ignore_ascii_case(name.trim()));
    let names = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let mut names: Vec<_> = names
        .filter(|name| name.trim().to_ascii_uppercase().starts_with("FARSIDE_"))
        .filter(|name| !NAMES.contains(&name.as_str()) && !is_ignored(name))
        .collect();
    names.sort();
    names
}

/// Prints a warning in one write, because ranks share the stream.
pub(crate) fn warn(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("farside warning: {message}\n").as_bytes());
}

impl Settings {
    /// Reads the environment, for a command that starts other programs. Unlike [`settings`] it
    /// accepts a route that this build lacks, because those programs may have it.
    pub fn read() -> Result<Self> {
        Ok(Self {
            route: choose("FARSIDE_ROUTE", Route::ALL)?,
            stats: choose("FARSIDE_STATS", Stats::ALL)?,
            interface: typed("FARSIDE_INTERFACE").leak(),
            node: typed("FARSIDE_NODE").to_lowercase().leak(),
            timeout: timeout()?,
            verbs_device: typed("FARSIDE_VERBS_DEVICE").leak(),
        })
    }

    /// Warns, once in a process, of `FARSIDE_*` variables that are not settings. They are no error,
    /// because scripts and module files have their own, such as `FARSIDE_ROOT`.
    pub fn warn_of_unknown_names() {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            let (unknown, known) = (unknown_names(), NAMES.join(", "));
            if !unknown.is_empty() {
                let unknown = unknown.join(", ");
                warn(format_args!(
                    "no setting is named {unknown}; the settings are: {known}. \
                     List a variable of your own in {IGNORE} to silence this."
                ));
            }
        });
    }

    /// The variable and value that keep a child process from repeating that warning, if there is one.
    pub fn silencer() -> Option<(&'static str, String)> {
        let unknown = unknown_names();
        (!unknown.is_empty()).then(|| (IGNORE, format!("{},{}", typed(IGNORE), unknown.join(","))))
    }
}

/// The settings, read from the environment at the first call.
pub fn settings() -> Result<&'static Settings> {
    static SETTINGS: LazyLock<Result<Settings>> = LazyLock::new(|| {
        let settings = Settings::read()?;
        if settings.route == Route::Verbs && !cfg!(feature = "verbs") {
            let message = "FARSIDE_ROUTE is \"verbs\", which needs the cargo feature `verbs`; \
                           this build has: auto, shm, tcp, nic";
            return Err(Error::new(ErrorClass::Arg, message));
        }
        if settings.stats != Stats::Off {
            crate::stats::enable(settings.stats == Stats::Timers);
        }
        Ok(settings)
    });
    SETTINGS.as_ref().map_err(Error::clone)
}
