//! Exclusion that costs nothing unless the program asked for `MPI_THREAD_MULTIPLE`.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Whether two threads may be inside MPI at once. While it is false they are not, and whatever
/// serializes them also orders their use of this flag: `Relaxed` is enough.
static CONCURRENT: AtomicBool = AtomicBool::new(false);

/// Whether two threads may be inside MPI at once.
pub fn concurrent() -> bool {
    CONCURRENT.load(Ordering::Relaxed)
}

/// Records that they may. This happens before the first window that threads can share is made.
pub fn expect_concurrency() {
    CONCURRENT.store(true, Ordering::Relaxed);
}

/// Locks `mutex`. A panic ends the process at the C boundary, so poison means nothing here.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that is used only within MPI calls, and only once a window has been made.
pub struct Serialized<T> {
    mutex: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: `with` lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Serialized<T> {}

impl<T> Serialized<T> {
    /// Wraps `value`.
    pub const fn new(value: T) -> Self {
        Self { mutex: Mutex::new(()), value: UnsafeCell::new(value) }
    }

    /// Lends the value to `change`.
    ///
    /// # Safety
    ///
    /// `change` does not come back here, so it calls neither the host nor the program.
    #[inline(always)]
    pub unsafe fn with<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let _guard = concurrent().then(|| lock(&self.mutex));
        // SAFETY: the mutex or the program's thread level excludes other threads, and the caller
        // excludes this one.
        change(unsafe { &mut *self.value.get() })
    }
}
