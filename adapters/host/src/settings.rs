//! The `FARSIDE_*` environment variables.

use std::sync::LazyLock;

use crate::{Error, ErrorClass, Result};

/// The route that `FARSIDE_ROUTE` forces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// None: each target is reached in the best way, and an MPI window may go to the host MPI.
    Auto,
    /// Shared memory.
    Shm,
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
}

/// The choice that variable `name` makes; the first if it is unset or empty.
fn choose<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<T> {
    let typed = std::env::var_os(name).unwrap_or_default();
    let typed = typed.to_string_lossy();
    let typed = typed.trim();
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
        let route = choose("FARSIDE_ROUTE", &[("auto", Route::Auto), ("shm", Route::Shm)])?;
        let stats = [("0", Stats::Off), ("1", Stats::Counters), ("time", Stats::Timers)];
        let stats = choose("FARSIDE_STATS", &stats)?;
        if stats != Stats::Off {
            crate::stats::enable(stats == Stats::Timers);
        }
        Ok(Settings { route, stats })
    });
    SETTINGS.as_ref().map_err(Error::clone)
}
