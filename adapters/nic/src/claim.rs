//! How the processes of a host share a device: each locks the bytes of its file that it uses.
//!
//! The kernel drops a lock when its holder ends, and a reset of the device does not. So nothing is
//! given to a second process while the first can still write to it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use farside_shm::{Error, Result};

use crate::device::open;

/// One attachment's locks. They belong to the open file, and so to no thread.
#[derive(Debug)]
pub(crate) struct Claims {
    holder: File,
    /// Holds nothing, and so sees the holder's locks as it sees everyone's.
    observer: File,
}

fn control(file: &File, command: i32, kind: i32, range: Range<usize>) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: range.start as i64,
        l_len: range.len() as i64,
        l_pid: 0,
    };
    // SAFETY: these commands take a `flock`.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } != 0 {
        let cause = io::Error::last_os_error();
        if cause.kind() != io::ErrorKind::Interrupted {
            return Err(cause);
        }
    }
    Ok(lock)
}

fn refused(cause: io::Error) -> Error {
    Error::system("lock a part of the device's file", cause)
}

impl Claims {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        Ok(Self { holder: open(path)?, observer: open(path)? })
    }

    /// Claims `range`, which is not empty, unless another attachment has any of it.
    pub(crate) fn try_take(&self, range: Range<usize>) -> Result<bool> {
        match control(&self.holder, libc::F_OFD_SETLK, libc::F_WRLCK, range) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(false),
            outcome => outcome.map(|_| true).map_err(refused),
        }
    }

    pub(crate) fn release(&self, range: Range<usize>) {
        // To the kernel, no bytes mean all the rest.
        if !range.is_empty() {
            // It fails only for want of kernel memory, and the bytes then stay claimed.
            let _ = control(&self.holder, libc::F_OFD_SETLK, libc::F_UNLCK, range);
        }
    }

    /// The end of some claim that meets `range`, if any does.
    pub(crate) fn obstacle(&self, range: Range<usize>) -> Result<Option<usize>> {
        let found = control(&self.observer, libc::F_OFD_GETLK, libc::F_WRLCK, range);
        let found = found.map_err(refused)?;
        // A length of 0 means the whole rest of the file.
        let end = if found.l_len == 0 { i64::MAX } else { found.l_start + found.l_len };
        Ok((found.l_type != libc::F_UNLCK as i16).then_some(end as usize))
    }

    /// Claims the first `len` free bytes of `within` whose start `align` leaves alone. No other
    /// thread of this attachment may be claiming.
    pub(crate) fn take_any(
        &self,
        within: Range<usize>,
        len: usize,
        align: impl Fn(usize) -> usize,
    ) -> Result<Option<usize>> {
        let mut start = align(within.start);
        while start.saturating_add(len) <= within.end {
            match self.obstacle(start..start + len)? {
                Some(end) => start = align(end.min(within.end)),
                None if self.try_take(start..start + len)? => return Ok(Some(start)),
                None => {}
            }
        }
        Ok(None)
    }

    /// Runs `work` while no other attachment runs any. It must not wait.
    pub(crate) fn alone<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        control(&self.holder, libc::F_OFD_SETLKW, libc::F_WRLCK, 0..1).map_err(refused)?;
        let outcome = work();
        self.release(0..1);
        outcome
    }
}
