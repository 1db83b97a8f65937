//! The error that a host's calls return.

use std::fmt;

use farside_core::ErrorClass;
use farside_core::collective::Failure;
use farside_core::hints::HintError;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed: MPI's class for it, and a message with the figures.
///
/// It is one pointer wide, so that a call which succeeds returns in a register.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<(ErrorClass, String)>);

impl Error {
    /// An error of `class` that prints as `message`.
    #[cold]
    pub fn new(class: ErrorClass, message: impl fmt::Display) -> Self {
        Self(Box::new((class, message.to_string())))
    }

    /// The system's refusal to do `what`.
    #[cold]
    pub fn system(what: impl fmt::Display, cause: impl Into<std::io::Error>) -> Self {
        let cause = cause.into();
        let class = match cause.raw_os_error() {
            Some(libc::ENOMEM | libc::ENOSPC | libc::EMFILE | libc::ENFILE) => ErrorClass::NoMem,
            Some(libc::ESRCH) => ErrorClass::ProcFailed,
            _ => ErrorClass::Other,
        };
        let advice = match cause.raw_os_error() {
            Some(libc::EMFILE) => "; the process is out of descriptors (see `ulimit -n`)",
            Some(libc::ENOMEM) => {
                "; the process is out of memory or mappings (see `ulimit -v` and vm.max_map_count)"
            }
            _ => "",
        };
        Self::new(class, format_args!("cannot {what}: {cause}{advice}"))
    }

    /// No route leads to `rank`, for the reason `why`.
    #[cold]
    pub fn unreachable(rank: usize, why: impl fmt::Display) -> Self {
        Self::new(ErrorClass::Unreachable, format_args!("no route leads to rank {rank}: {why}"))
    }

    /// MPI's class for the error.
    pub fn class(&self) -> ErrorClass {
        self.0.0
    }
}

impl From<farside_core::Error> for Error {
    #[cold]
    #[inline(never)]
    fn from(error: farside_core::Error) -> Self {
        Self::new(error.class(), error)
    }
}

impl From<Failure> for Error {
    #[cold]
    #[inline(never)]
    fn from(failure: Failure) -> Self {
        Self::new(ErrorClass::ProcFailed, failure)
    }
}

impl From<HintError> for Error {
    fn from(error: HintError) -> Self {
        Self::new(ErrorClass::Arg, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

/// What a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {self}", self.class())
    }
}

impl std::error::Error for Error {}
