//! Stands in for `std` and `core`, so that farside's unchanged source runs under loom.
//!
//! farside's words lie in zeroed shared memory, where loom's atomics cannot. So the atomics here
//! have the layout of the real ones, and each finds its loom twin by its address. A rank is a thread
//! of loom's, with a copy of every static and its own mappings of the real pools.
#![allow(missing_docs, reason = "an item means what the one that it stands in for does")]

mod atomic;
pub mod model;
pub mod weaken;
mod word;

pub use std::*;

pub mod cell {
    pub use std::cell::*;

    /// Each `get` counts as a write, which must be ordered with every other.
    #[repr(transparent)]
    pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        pub const fn new(value: T) -> Self {
            Self(std::cell::UnsafeCell::new(value))
        }

        pub fn get(&self) -> *mut T {
            crate::model::access(self.0.get().addr(), true);
            self.0.get()
        }
    }
}

pub mod ptr {
    pub use std::ptr::*;

    /// Counts as a write to any [watched](crate::model::watch) memory at either end.
    ///
    /// # Safety
    ///
    /// As for [`std::ptr::copy`].
    pub unsafe fn copy<T>(from: *const T, to: *mut T, count: usize) {
        for address in [from.addr(), to.addr()] {
            crate::model::touch(address, count * size_of::<T>(), true);
        }
        // SAFETY: the caller's promise, passed on.
        unsafe { std::ptr::copy(from, to, count) }
    }
}

pub mod sync {
    use std::cell::UnsafeCell;
    use std::ops::{Deref, DerefMut};
    use std::sync::atomic::Ordering::{Acquire, Release};
    pub use std::sync::*;

    use crate::model::{nap, own};

    pub mod atomic {
        pub use std::sync::atomic::Ordering;

        // farside pairs this only with `membarrier`, which makes it a real one.
        pub use crate::atomic::fence as compiler_fence;
        pub use crate::atomic::*;
    }

    pub struct LazyLock<T>(std::sync::LazyLock<T>);

    impl<T> LazyLock<T> {
        pub const fn new(make: fn() -> T) -> Self {
            Self(std::sync::LazyLock::new(make))
        }

        pub fn get(this: &Self) -> Option<&T> {
            std::sync::LazyLock::get(&own(this).0)
        }
    }

    impl<T> Deref for LazyLock<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &own(self).0
        }
    }

    #[derive(Debug, Default)]
    pub struct Mutex<T> {
        held: atomic::AtomicBool,
        value: UnsafeCell<T>,
    }

    // SAFETY: only a guard reaches the value.
    unsafe impl<T: Send> Sync for Mutex<T> {}

    impl<T> Mutex<T> {
        pub const fn new(value: T) -> Self {
            Self { held: atomic::AtomicBool::new(false), value: UnsafeCell::new(value) }
        }

        pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
            let this = own(self);
            while this.held.compare_exchange(false, true, Acquire, Acquire).is_err() {
                nap();
            }
            Ok(MutexGuard(this))
        }
    }

    pub struct MutexGuard<'a, T>(&'a Mutex<T>);

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            // SAFETY: the lock is held.
            unsafe { &*self.0.value.get() }
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            // SAFETY: as above.
            unsafe { &mut *self.0.value.get() }
        }
    }

    impl<T> Drop for MutexGuard<'_, T> {
        fn drop(&mut self) {
            self.0.held.store(false, Release);
        }
    }
}

pub mod thread {
    pub use std::thread::*;

    pub use crate::model::nap as yield_now;

    pub fn sleep(_: std::time::Duration) {
        yield_now();
    }

    #[derive(Default)]
    pub struct Builder;

    impl Builder {
        pub fn new() -> Self {
            Self
        }

        pub fn name(self, _: String) -> Self {
            self
        }

        pub fn spawn(self, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
            crate::model::spawn_helper(work);
            Ok(())
        }
    }
}

pub mod time {
    use std::ops::{Add, Sub};
    pub use std::time::*;

    /// Each reading is so much later that a wait goes on to its next stage.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Instant(Duration);

    impl Instant {
        pub fn now() -> Self {
            Self(Duration::from_secs(1) + Duration::from_millis(2) * crate::model::tick())
        }

        pub fn elapsed(&self) -> Duration {
            Self::now() - *self
        }
    }

    impl Sub for Instant {
        type Output = Duration;

        fn sub(self, earlier: Self) -> Duration {
            self.0.saturating_sub(earlier.0)
        }
    }

    impl Sub<Duration> for Instant {
        type Output = Self;

        fn sub(self, span: Duration) -> Self {
            Self(self.0 - span)
        }
    }

    impl Add<Duration> for Instant {
        type Output = Self;

        fn add(self, span: Duration) -> Self {
            Self(self.0 + span)
        }
    }
}
