//! Wakes a process's threads that sleep on descriptors, where its bell cannot reach them.
//!
//! It is a pipe, because peers can open that through `/proc`, which they cannot do with an eventfd.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustix::fs::{OFlags, fcntl_setfl, fstat};

use crate::{Error, Peer, Result};

/// Where peers find the pipe, in its owner's page. It is set before any lock counts a waiter that
/// needs it, and SeqCst like that count.
#[repr(C)]
pub(crate) struct Notice {
    fd: AtomicU64,
    inode: AtomicU64,
}

/// This process's alarm. Its descriptor is readable once it has been sounded.
#[derive(Debug)]
pub struct Alarm(File);

impl Alarm {
    /// Makes the alarm, which must last as long as the process.
    pub fn install() -> Result<Self> {
        let notice = &Peer::this()?.page.alarm;
        let make = || {
            let (reader, _) = std::io::pipe()?;
            // Opened for writing too, so that it never reads as closed.
            let path = format!("/proc/self/fd/{}", reader.as_raw_fd());
            let pipe = File::options().read(true).write(true).open(path)?;
            fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
            notice.inode.store(fstat(&pipe)?.st_ino, SeqCst);
            notice.fd.store(pipe.as_raw_fd() as u64, SeqCst);
            std::io::Result::Ok(Self(pipe))
        };
        make().map_err(|cause| Error::system("make a pipe", cause))
    }

    /// Takes note of every sounding so far.
    pub fn silence(&self) {
        while (&self.0).read(&mut [0; 256]).is_ok_and(|len| len == 256) {}
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Peer {
    /// Sounds this peer's alarm. If that cannot be done, its thread finds out at its next check.
    #[cold]
    pub(crate) fn sound_alarm(&self) {
        let Notice { fd, inode } = &self.page.alarm;
        if self.alarm.get().is_none()
            && let Ok(pipe) = self.identity.open(fd.load(SeqCst), inode.load(SeqCst))
            && fcntl_setfl(&pipe, OFlags::NONBLOCK).is_ok()
        {
            self.alarm.get_or_init(|| pipe);
        }
        // A full pipe has been sounded already.
        let _ = self.alarm.get().map(|mut pipe| pipe.write(&[0]));
    }
}
