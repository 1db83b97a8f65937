//! The locked-memory limit, against which the kernel counts every registration and queue.

use std::io::Write;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, io};

use farside_core::ErrorClass;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::Error;

/// The bytes that this process has registered. Relaxed: the kernel has the last word.
static PINNED: AtomicU64 = AtomicU64::new(0);

/// The bytes that this process may lock, unless it has no limit.
pub(crate) fn limit() -> Option<u64> {
    let exempt = || capabilities(None).is_ok_and(|c| c.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !exempt())
}

/// `parts` to the limit, and within `least..=most`.
pub(crate) fn share(parts: u64, least: u64, most: u64) -> u64 {
    limit().map_or(most, |limit| (limit / parts).clamp(least, most))
}

/// Whether `bytes` more leave room for connections that are yet to be made.
pub(crate) fn can_spare(bytes: u64) -> bool {
    limit().is_none_or(|limit| PINNED.load(Relaxed) + bytes <= limit - (limit / 4).min(256 << 20))
}

/// Counts the pages of a registration for as long as it lives.
pub(crate) struct Pinned(u64);

impl Pinned {
    pub(crate) fn new(address: u64, len: u64) -> Self {
        let page = rustix::param::page_size() as u64;
        let bytes = (address % page + len).next_multiple_of(page);
        PINNED.fetch_add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        PINNED.fetch_sub(self.0, Relaxed);
    }
}

/// The device's refusal to do `what`, with the limit and its cure if that may be the cause.
#[cold]
pub(crate) fn refusal(what: impl fmt::Display, cause: io::Error) -> Error {
    match (cause.raw_os_error(), limit()) {
        // The kernel says EPERM where the limit is 0.
        (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => Error::new(
            ErrorClass::NoMem,
            format_args!(
                "cannot {what}: the locked-memory limit (RLIMIT_MEMLOCK) is {} KiB; raise it with \
                 `ulimit -l unlimited`, or with `memlock unlimited` in /etc/security/limits.conf",
                limit >> 10
            ),
        ),
        _ => Error::system(what, cause),
    }
}

/// Tells the user what has put the job on a slower way, unless this process has done so before.
pub fn warn(error: &Error) {
    static WARNED: Once = Once::new();
    // One write, so that ranks do not interleave.
    WARNED.call_once(|| drop(io::stderr().write_all(format!("farside: {error}\n").as_bytes())));
}

/// [Warns](warn) of a lack of memory. Other refusals, such as of read-only memory or a mapped file,
/// are nothing that a user can mend.
pub fn warn_of_limit(error: &Error) {
    if error.class() == ErrorClass::NoMem {
        warn(error);
    }
}
