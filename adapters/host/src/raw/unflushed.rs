//! Decides whether a flush needs a memory fence.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, fence};

/// Operations that left nothing in this core's store buffer: loads, locked instructions, and whatever
/// took the ring.
const SETTLED: u8 = 1;
const STORED: u8 = 2;
/// Threads would fight over the word, so theirs never changes and every flush is a fence.
const THREADS: u8 = u8::MAX;

/// What may have been done to one target since its last flush.
pub(super) struct Unflushed(AtomicU8);

// Relaxed throughout: the word changes only where there is one thread.
impl Unflushed {
    pub(super) fn new(threads: bool) -> Self {
        Self(AtomicU8::new(if threads { THREADS } else { 0 }))
    }

    /// Notes an operation, which `stores` to mapped memory or does not.
    #[inline(always)]
    pub(super) fn note(&self, stores: bool) {
        let (so_far, now) = (self.0.load(Relaxed), if stores { STORED } else { SETTLED });
        if so_far & now == 0 {
            if stores {
                std::hint::cold_path();
            }
            self.0.store(so_far | now, Relaxed);
        }
    }

    /// Makes the operations' stores visible to everyone before any later load of this thread.
    ///
    /// A flush that follows no operation is a fence too, because programs use it as one.
    #[inline(always)]
    pub(super) fn flush(&self) {
        let so_far = self.0.load(Relaxed);
        // A loop of puts and flushes runs faster if the word stays as it is.
        if so_far == STORED {
            return fence(SeqCst);
        }
        if so_far == THREADS {
            std::hint::cold_path();
        } else {
            self.0.store(0, Relaxed);
        }
        // Acquire keeps later accesses behind the operations' loads.
        if so_far == SETTLED { fence(Acquire) } else { fence(SeqCst) }
    }
}
