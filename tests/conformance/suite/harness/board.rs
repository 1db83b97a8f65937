//! A count that ranks share, so that a case can order its steps without calling farside.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use farside::raw::{self, Memory};

use super::{Result, World, system};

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
