//! How a job is run.

use std::time::Duration;

use crate::Binding;

/// How [`run_with`](crate::run_with) runs a job. A [`Binding`] converts into one.
///
/// ```
/// # use std::time::Duration;
/// let mut options = farside_launch::Options::default();
/// // The survivors of a failure may take as long as they need to save their work.
/// options.grace = Duration::MAX;
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Whether each rank is confined to cores of its own.
    pub binding: Binding,
    /// How long the survivors of a failure get to notice it and say so, before SIGTERM. By default 1 s.
    pub grace: Duration,
    /// How long SIGTERM gets to work, before SIGKILL. By default 2 s.
    pub patience: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Binding::default().into()
    }
}

impl From<Binding> for Options {
    fn from(binding: Binding) -> Self {
        Self { binding, grace: Duration::from_secs(1), patience: Duration::from_secs(2) }
    }
}
