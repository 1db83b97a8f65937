//! Failures, the codes that stand for them, and `MPI_Error_string`.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::fmt::Display;
use std::io::Write;
use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::time::Duration;

use rustix::fs::FileType;

use crate::export::{Out, TextOut};
use crate::host::{Abi, Class, functions as mpi, host};
use crate::threads::lock;

/// The result of serving a call.
pub type Result<T> = std::result::Result<T, Failure>;

/// Why a call failed. It is one pointer wide, so that success is a zero in a register.
pub struct Failure(Box<Cause>);

enum Cause {
    /// farside found the fault.
    Found(Class, String),
    /// The host, or a callback of the program's, returned this code.
    Returned(c_int),
}

impl Failure {
    /// A fault that farside found.
    #[cold]
    pub fn new(class: Class, message: impl Display) -> Self {
        Self(Box::new(Cause::Found(class, message.to_string())))
    }

    /// The program gave a null pointer for a result.
    #[cold]
    pub fn null_result() -> Self {
        Self::new(Class::Arg, "the pointer for a result is null")
    }

    /// A code from the host or from a callback.
    #[cold]
    pub fn returned(code: c_int) -> Self {
        Self(Box::new(Cause::Returned(code)))
    }

    /// Fails unless `code` is `MPI_SUCCESS`.
    #[inline]
    pub fn check(code: c_int) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(Self::returned(code)) }
    }

    /// The code to give the program for this failure of `MPI_{call}`, or of a `call` in
    /// `farside.h`.
    pub fn into_code(self, call: &str) -> c_int {
        match *self.0 {
            Cause::Found(class, message) => {
                let class = host().class(class);
                let prefix = if call.starts_with("farside_") { "" } else { "MPI_" };
                lock(&RECENT).record(class, format!("{prefix}{call}: {message}"))
            }
            Cause::Returned(code) => code,
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &*self.0 {
            Cause::Found(_, message) => f.write_str(message),
            Cause::Returned(code) => f.write_str(&describe(*code)),
        }
    }
}

impl From<farside::raw::Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: farside::raw::Error) -> Self {
        Self::new(error.class().into(), error)
    }
}

/// The messages behind the codes that farside returned last.
///
/// `MPI_Add_error_code` would use up a code for every failure, and move `MPI_LASTUSEDCODE`. MPICH
/// takes a code's class from its low bits, so there a serial number fits above them. Elsewhere the
/// code is the bare class, as the host's own are, and programs compare the two.
struct Recent {
    entries: VecDeque<(c_int, ThreadId, String)>,
    serial: c_int,
}

static RECENT: Mutex<Recent> = Mutex::new(Recent { entries: VecDeque::new(), serial: 0 });

impl Recent {
    const KEPT: usize = 256;
    /// The serial number takes bits 19 to 29. MPICH's own codes always have one of 8 to 18 set.
    const SERIAL_SHIFT: u32 = 19;
    const SERIALS: c_int = (1 << 11) - 1;

    fn record(&mut self, class: c_int, message: String) -> c_int {
        self.serial = self.serial % Self::SERIALS + 1;
        let serial = if host().abi == Abi::Mpich { self.serial } else { 0 };
        let code = class | serial << Self::SERIAL_SHIFT;
        self.entries.truncate(Self::KEPT - 1);
        self.entries.push_front((code, thread::current().id(), message));
        code
    }

    /// The latest message for `code`, by preference one that this thread caused.
    fn message(&self, code: c_int) -> Option<String> {
        let matches = || self.entries.iter().filter(|entry| entry.0 == code);
        let own = matches().find(|entry| entry.1 == thread::current().id());
        own.or_else(|| matches().next()).map(|entry| entry.2.clone())
    }
}

fn host_text(code: c_int) -> String {
    let (mut text, mut length) = (vec![0; 4096], 0);
    // SAFETY: the buffer is larger than any `MPI_MAX_ERROR_STRING`.
    match unsafe { mpi::Error_string(code, text.as_mut_ptr(), &mut length) } {
        Ok(()) => String::from_utf8_lossy(&text[..length as usize]).into_owned(),
        Err(_) => format!("error {code}"),
    }
}

/// farside's message for `code` if it has one, or else the host's.
pub fn describe(code: c_int) -> String {
    let message = lock(&RECENT).message(code);
    message.unwrap_or_else(|| host_text(code))
}

/// Writes a last line to stderr, in one piece so that the lines of several ranks do not mingle.
pub fn print(message: &str) {
    // With stderr gone there is nobody to tell.
    let _ = std::io::stderr().write_all(format!("farside error: {message}\n").as_bytes());
    // The job ends next, and MPICH's launcher then drops whatever it has not read from the pipe.
    let stderr = std::io::stderr();
    let is_pipe = rustix::fs::fstat(&stderr)
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_fifo());
    for _ in 0..1000 {
        if !is_pipe || rustix::io::ioctl_fionread(&stderr).unwrap_or(0) == 0 {
            break;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

export!(
    /// Gives farside's message for a code that it returned, and the host's for any other.
    fn Error_string(code: c_int, text: TextOut, length: Out<c_int>) -> c_int {
        let message = lock(&RECENT).message(code);
        let Some(message) = message.filter(|_| !text.is_null()) else {
            return forward!(Error_string(code, text, length));
        };
        let message = match host().abi {
            Abi::Mpich => format!("farside: {message}"),
            // The host may have returned the same class since.
            _ => format!("{}; last from farside: {message}", host_text(code)),
        };
        // SAFETY: by MPI's contract the array has this size.
        length.offer(unsafe { text.set(message.as_bytes(), host().max_error_string) });
        0
    }
);
