//! Stands in for `rustix`: tells the model of shared mappings, and gives it futexes and `membarrier`.

pub use rustix::*;

/// Memory maps.
pub mod mm {
    use std::ffi::c_void;
    use std::os::fd::AsFd;

    pub use rustix::mm::*;

    /// Maps a file, and notes which of its bytes the addresses stand for.
    ///
    /// # Safety
    ///
    /// As for [`rustix::mm::mmap`].
    pub unsafe fn mmap(
        at: *mut c_void,
        len: usize,
        access: ProtFlags,
        flags: MapFlags,
        file: impl AsFd,
        offset: u64,
    ) -> rustix::io::Result<*mut c_void> {
        // SAFETY: the caller's promise, passed on.
        let at = unsafe { rustix::mm::mmap(at, len, access, flags, &file, offset)? };
        let inode = rustix::fs::fstat(file)?.st_ino;
        model_std::model::mapped(at.addr()..at.addr() + len, inode, offset);
        Ok(at)
    }
}

/// Threads.
pub mod thread {
    use model_std::sync::atomic::{Ordering::SeqCst, fence};
    pub use rustix::thread::*;

    /// A full fence. So is the `compiler_fence` that it pairs with.
    #[track_caller]
    pub fn membarrier(_: MembarrierCommand) -> rustix::io::Result<()> {
        fence(SeqCst);
        Ok(())
    }

    /// Futexes whose time never runs out, so that a missed waking is a deadlock.
    pub mod futex {
        use model_std::sync::atomic::AtomicU32;
        use rustix::io::Result;
        pub use rustix::thread::futex::{Flags, Timespec};

        /// Sleeps until woken, if `word` holds `expected`.
        pub fn wait(word: &AtomicU32, _: Flags, expected: u32, _: Option<&Timespec>) -> Result<()> {
            word.sleep_while(expected);
            Ok(())
        }

        /// Wakes every sleeper.
        pub fn wake(word: &AtomicU32, _: Flags, _: u32) -> Result<usize> {
            Ok(word.wake_sleepers())
        }
    }
}
