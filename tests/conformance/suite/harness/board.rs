//! A count that ranks share, so that a case can order its steps without calling farside.

use std::panic::{catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use farside::raw::{self, Memory};

use super::{Result, World, counter, system};

/// It starts at 0. Making and dropping it are collective.
pub struct Board(raw::Window);

impl Board {
    pub fn new(world: &World) -> Result<Self> {
        Ok(Self(world.raw_allocate(Memory::Shared { size: size_of::<usize>() as i64 }, 1, &[])?))
    }

    fn word(&self) -> &AtomicUsize {
        let first = self.0.shared_query(Some(0)).expect("a shared window").base;
        // SAFETY: the part is aligned, lives as long as the window, and is only used atomically.
        unsafe { AtomicUsize::from_ptr(first.cast()) }
    }

    pub fn count(&self) -> usize {
        self.word().load(SeqCst)
    }

    /// Adds 1, and returns the count from before.
    pub fn raise(&self) -> usize {
        self.word().fetch_add(1, SeqCst)
    }

    /// Runs `work`, and raises the count as soon as that stands in line for a lock, or else has ended.
    ///
    /// That a rank sleeps would not show it: between nodes it also sleeps while its request travels.
    pub fn raise_once_in_line<T>(&self, work: impl FnOnce() -> T) -> T {
        let (waits, (running, ended)) = (counter("lock_wait_count"), mpsc::channel::<()>());
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let has_ended = || ended.try_recv() == Err(TryRecvError::Disconnected);
                system::until(|| counter("lock_wait_count") > waits || has_ended());
                self.raise();
            });
            let _running = running;
            work()
        })
    }

    /// Runs `work`, and raises the count once this process [is idle](system::assert_idle) meanwhile.
    pub fn raise_once_idle<T>(&self, parts: u32, least: Duration, work: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                // The scope passes a panic on, once `work` has been let go.
                let idle = catch_unwind(|| system::assert_idle(parts, least));
                self.raise();
                let Ok(()) = idle.unwrap_or_else(|panic| resume_unwind(panic));
            });
            work()
        })
    }

    /// Waits until the count is at least `count`.
    pub fn await_count(&self, count: usize) {
        system::until(|| self.count() >= count);
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.free().expect("the board is freed");
        }
    }
}
