//! Keeps a forked child from holding this process's sockets open. Its peers would not see the
//! process end, and would wait for it as for one that is stopped.

use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A bit for each descriptor, up to the kernel's default ceiling. A child can take no lock.
/// Relaxed: a bit publishes nothing, and a fork copies whatever has been stored.
static SOCKETS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];

/// A socket that children do not get.
#[derive(Debug)]
pub struct Private<S> {
    /// First, so that the bit is clear before the number can be used again.
    mark: Mark,
    socket: S,
}

impl<S: AsRawFd> Private<S> {
    /// Keeps `socket` from children for as long as it is open.
    pub fn new(socket: S) -> Self {
        Self { mark: Mark::new(socket.as_raw_fd()), socket }
    }

    /// The same descriptor as another type.
    pub(crate) fn convert<T: From<S>>(self) -> Private<T> {
        Private { mark: self.mark, socket: self.socket.into() }
    }
}

impl<S> Deref for Private<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.socket
    }
}

impl<S> DerefMut for Private<S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.socket
    }
}

/// A descriptor's bit. There must be only one for each, or the first to go would clear it.
#[derive(Debug)]
struct Mark(RawFd);

impl Mark {
    fn new(descriptor: RawFd) -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the handler makes only calls that are safe after a fork.
            unsafe { libc::pthread_atfork(None, None, Some(forget_sockets)) };
        });
        let mark = Self(descriptor);
        mark.word().map(|word| word.fetch_or(mark.bit(), Relaxed));
        mark
    }

    fn word(&self) -> Option<&'static AtomicU64> {
        SOCKETS.get(self.0 as usize / 64)
    }

    fn bit(&self) -> u64 {
        1 << (self.0 % 64)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        self.word().map(|word| word.fetch_and(!self.bit(), Relaxed));
    }
}

/// Replaces each socket, so that its number is not used again while this crate still knows it.
extern "C" fn forget_sockets() {
    // SAFETY: these calls are async-signal-safe, and touch only this crate's descriptors.
    unsafe {
        let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
        for (first, word) in (0..).step_by(64).zip(&SOCKETS) {
            let mut bits = word.load(Relaxed);
            while bits != 0 {
                libc::dup3(null, first + bits.trailing_zeros() as RawFd, libc::O_CLOEXEC);
                bits &= bits - 1;
            }
        }
        libc::close(null);
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::sync::{OnceLock, mpsc};
    use std::time::Duration;

    use rustix::fs::{FileType, fstat};
    use rustix::process::{Pid, WaitOptions, waitpid};

    use crate::{Connection, Reach};

    fn is_socket(connection: &Connection) -> bool {
        fstat(connection.as_fd())
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Socket)
    }

    #[test]
    fn a_child_gets_neither_end_of_another_adapters_connection() {
        static ACCEPTED: OnceLock<Connection> = OnceLock::new();
        let admit = |connection, _| ACCEPTED.set(connection).unwrap();
        let (endpoint, addresses) =
            crate::listen_for(admit, Reach::Loopback, Duration::from_secs(3600)).unwrap();
        let (answer, answered) = mpsc::channel();
        crate::call(&endpoint, &addresses, move |outcome| answer.send(outcome).unwrap());
        let (dialled, _) = answered.recv().unwrap().unwrap();
        let ends = [&dialled, ACCEPTED.wait()];

        // SAFETY: the child makes only system calls.
        let child = unsafe { libc::fork() };
        if child == 0 {
            // SAFETY: as above.
            unsafe { libc::_exit(ends.into_iter().filter(|end| is_socket(end)).count() as i32) };
        }
        let child = Pid::from_raw(child).unwrap();
        let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0), "that many were open in the child");
        assert!(ends.into_iter().all(is_socket));
    }
}
