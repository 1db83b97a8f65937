//! How a job ended.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use signal_hook::low_level::signal_name;

/// How a job ended. Its `Display` form names the rank that failed first, and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the job may have failed"]
pub struct Outcome(pub(crate) Option<Failure>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    Ended {
        rank: usize,
        status: ExitStatus,
    },
    Aborted {
        rank: usize,
        code: i32,
    },
    /// It left in good order, but others wait for it in a barrier.
    Deserted {
        rank: usize,
        joined: bool,
    },
    BadRequest {
        rank: usize,
        request: String,
    },
    Interrupted {
        signal: i32,
    },
}

impl Outcome {
    /// Whether every rank exited with status 0.
    pub fn success(&self) -> bool {
        self.0.is_none()
    }

    /// The status to exit with: that of the rank that failed first, or 128 plus the number of the
    /// signal that killed it or stopped the launcher. It is 0 only after success.
    pub fn code(&self) -> u8 {
        let code = match &self.0 {
            None => return 0,
            Some(Failure::Ended { status, .. }) => {
                status.signal().map(|signal| 128 + signal).or(status.code()).unwrap_or(1)
            }
            Some(Failure::Aborted { code, .. }) => *code,
            Some(Failure::Deserted { .. } | Failure::BadRequest { .. }) => 1,
            Some(Failure::Interrupted { signal }) => 128 + signal,
        };
        // Truncates as `exit` does.
        (code as u8).max(1)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(failure) = &self.0 else { return f.write_str("every rank succeeded") };
        match failure {
            Failure::Ended { rank, status } => match status.signal() {
                Some(signal) => {
                    let core = if status.core_dumped() { " and dumped core" } else { "" };
                    write!(f, "rank {rank} was killed by {}{core}", describe(signal))
                }
                None => write!(f, "rank {rank} exited with status {}", self.code()),
            },
            Failure::Aborted { rank, code } => {
                write!(f, "rank {rank} aborted the job with code {code}")
            }
            Failure::Deserted { rank, joined: false } => {
                write!(f, "rank {rank} exited without joining the job, and others wait for it")
            }
            Failure::Deserted { rank, joined: true } => {
                write!(f, "rank {rank} left the job, and others wait for it")
            }
            Failure::BadRequest { rank, request } => {
                write!(f, "rank {rank} sent a request that this launcher cannot serve: {request:?}")
            }
            Failure::Interrupted { signal } => {
                write!(f, "interrupted by {}; every rank was ended", describe(*signal))
            }
        }
    }
}

fn describe(signal: i32) -> String {
    match signal_name(signal) {
        Some(name) => format!("signal {signal} ({name})"),
        None => format!("signal {signal}"),
    }
}
