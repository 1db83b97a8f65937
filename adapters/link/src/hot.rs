//! The few sockets on which a waiting thread spins, instead of asking epoll about them.
//!
//! That spares each packet epoll's bookkeeping, in both processes: a twelfth of a round trip on
//! loopback. Two are enough for the usual case of one peer in both directions.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use farside_shm::lock;

use crate::reactor::Source;

/// The polls without work after which a socket goes back to epoll.
const PATIENCE: u32 = 512;

#[derive(Default)]
struct Slot {
    /// Null, or a source that is never freed. Its Release publishes that source.
    source: AtomicPtr<Source>,
    /// Relaxed: it only decides when to give the slot up.
    idle: AtomicU32,
}

#[derive(Default)]
pub(crate) struct Hot {
    slots: [Slot; 2],
    /// Held while a slot changes hands.
    changing: Mutex<()>,
}

impl Slot {
    fn source(&self) -> Option<&'static Source> {
        // SAFETY: see the field.
        unsafe { self.source.load(Acquire).as_ref() }
    }

    fn cool(&self) {
        self.source().inspect(|source| source.set_hot(false));
        self.source.store(std::ptr::null_mut(), Release);
    }
}

impl Hot {
    /// Calls `pump` on each. Returns whether any had work, unless there is none.
    #[inline]
    pub(crate) fn poll(&self, pump: impl Fn(&'static Source) -> bool) -> Option<bool> {
        let mut any = None;
        for slot in &self.slots {
            let Some(source) = slot.source() else { continue };
            if pump(source) {
                slot.idle.store(0, Relaxed);
                // Whoever waits for this should not wait for the other socket too.
                return Some(true);
            }
            any = Some(false);
            slot.idle.store(slot.idle.load(Relaxed) + 1, Relaxed);
            if slot.idle.load(Relaxed) > PATIENCE {
                let _changing = lock(&self.changing);
                slot.cool();
            }
        }
        any
    }

    /// Takes `source` from epoll, if there is room and that is still `allowed`. Whoever forbids it
    /// then calls [`cool`](Self::cool), and the lock makes one of the two see the other.
    pub(crate) fn heat(&self, source: &'static Source, allowed: impl FnOnce() -> bool) {
        if self.slots.iter().all(|slot| slot.source().is_some()) {
            return;
        }
        let _changing = lock(&self.changing);
        let is_hot =
            self.slots.iter().filter_map(Slot::source).any(|hot| std::ptr::eq(hot, source));
        if let Some(slot) = self.slots.iter().find(|slot| slot.source().is_none())
            && !is_hot
            && allowed()
        {
            source.set_hot(true);
            slot.idle.store(0, Relaxed);
            slot.source.store(std::ptr::from_ref(source).cast_mut(), Release);
        }
    }

    /// Gives them all back to epoll.
    pub(crate) fn cool(&self) {
        let _changing = lock(&self.changing);
        self.slots.iter().for_each(Slot::cool);
    }
}
