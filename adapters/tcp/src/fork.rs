//! Keeps a forked child from holding this process's sockets open. Its peers would not see the
//! process end, and would wait for it as for one that is stopped.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A bit for each descriptor, up to the kernel's default ceiling. A child can take no lock.
/// Relaxed: a bit publishes nothing, and a fork copies whatever has been stored.
static SOCKETS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];

/// A socket that children do not get. Drop it before the socket is closed.
pub struct Private(RawFd);

impl Private {
    /// Keeps `socket` from children for as long as this lives.
    pub fn new(socket: &impl AsRawFd) -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the handler makes only calls that are safe after a fork.
            unsafe { libc::pthread_atfork(None, None, Some(forget_sockets)) };
        });
        let private = Self(socket.as_raw_fd());
        private.word().map(|word| word.fetch_or(private.bit(), Relaxed));
        private
    }

    fn word(&self) -> Option<&'static AtomicU64> {
        SOCKETS.get(self.0 as usize / 64)
    }

    fn bit(&self) -> u64 {
        1 << (self.0 % 64)
    }
}

impl Drop for Private {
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
