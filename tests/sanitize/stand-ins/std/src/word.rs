//! One atomic word under loom.
//!
//! loom takes a SeqCst access for little more than acquire and release, so a SeqCst write is followed
//! by a fence here, as it is on x86.
//!
//! A wait polls dozens of times between looks at the clock, and loom would try every write between
//! every two polls. But a thread that has learnt and written nothing since it last read a word might
//! as well have read it again at once. So such a read gives the same answer, and loom never sees it.

use std::panic::Location;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};

use loom::sync::atomic::AtomicU64;

use crate::model::{self, switching, with};
use crate::weaken::{Access, order_at};

pub(crate) type Site = &'static Location<'static>;

/// A word's twin. Twins are made at 0 before any thread starts, so it holds the change since then.
#[derive(Clone, Copy)]
pub(crate) struct Word {
    pub(crate) index: usize,
    pub(crate) twin: &'static AtomicU64,
    pub(crate) initial: u64,
}

/// What one thread has read.
#[derive(Default)]
pub(crate) struct Memory {
    /// Rises whenever the thread learns or writes something, or lets others run.
    era: u32,
    /// The word (none for a fence), the site, the value and the era of each site's last read.
    reads: Vec<(Option<usize>, Site, u64, u32)>,
}

impl Memory {
    pub(crate) fn move_on(&mut self) {
        self.era += 1;
    }

    fn position(&self, word: Option<usize>, site: Site) -> Option<usize> {
        self.reads.iter().position(|read| read.0 == word && std::ptr::eq(read.1, site))
    }

    fn recall(&self, word: Option<usize>, site: Site) -> Option<u64> {
        let (_, _, value, era) = self.reads[self.position(word, site)?];
        (era == self.era).then_some(value)
    }

    fn note(&mut self, word: Option<usize>, site: Site, value: u64) {
        let before = self.position(word, site).map(|index| self.reads.swap_remove(index).2);
        let known = self.reads.len();
        self.reads.retain(|read| read.0 != word || read.2 == value);
        self.era += u32::from(before != Some(value) || self.reads.len() != known);
        self.reads.push((word, site, value, self.era));
    }
}

impl Word {
    /// The twin of the word at `address`, which `holds` its first value, if threads may race for it.
    pub(crate) fn at(address: usize, holds: impl FnOnce() -> u64) -> Option<Self> {
        with(|world| world.word(address, holds))
    }

    fn recall(self, site: Site) -> Option<u64> {
        with(|world| world.thread().memory.recall(Some(self.index), site))
    }

    fn note(self, site: Site, change: u64) -> u64 {
        let value = change.wrapping_add(self.initial);
        with(|world| world.thread().memory.note(Some(self.index), site, value));
        value
    }

    fn written(self, order: Ordering, change: u64) -> u64 {
        if order == SeqCst {
            loom::sync::atomic::fence(SeqCst);
        }
        with(|world| world.thread().memory.move_on());
        change.wrapping_add(self.initial)
    }

    pub(crate) fn load(self, site: Site, order: Ordering) -> u64 {
        self.recall(site).unwrap_or_else(|| {
            let order = order_at(site, Access::Load, order);
            self.note(site, step(Relaxed, || self.twin.load(order)))
        })
    }

    pub(crate) fn store(self, site: Site, value: u64, order: Ordering) {
        let order = order_at(site, Access::Store, order);
        step(order, || self.twin.store(value.wrapping_sub(self.initial), order));
        self.written(order, 0);
    }

    pub(crate) fn swap(self, site: Site, value: u64, order: Ordering) -> u64 {
        let order = order_at(site, Access::Update, order);
        self.written(order, step(order, || self.twin.swap(value.wrapping_sub(self.initial), order)))
    }

    pub(crate) fn add(self, site: Site, amount: u64, order: Ordering) -> u64 {
        let order = order_at(site, Access::Update, order);
        self.written(order, step(order, || self.twin.fetch_add(amount, order)))
    }

    /// Returns the value that it found.
    pub(crate) fn compare_and_swap(
        self,
        site: Site,
        values: [u64; 2],
        orders: [Ordering; 2],
    ) -> u64 {
        self.recall(site).filter(|&found| found != values[0]).unwrap_or_else(|| {
            let [old, new] = values.map(|value| value.wrapping_sub(self.initial));
            let success = order_at(site, Access::Update, orders[0]);
            match step(success, || self.twin.compare_exchange(old, new, success, orders[1])) {
                Ok(found) => self.written(success, found),
                Err(found) => self.note(site, found),
            }
        })
    }

    pub(crate) fn sleep_while(self, value: u64) {
        if newest(self.twin) == value.wrapping_sub(self.initial) {
            model::sleep_on(self.index);
        }
    }

    pub(crate) fn wake_sleepers(self) -> usize {
        model::wake(Some(self.index))
    }
}

/// Reads the newest value, as a swap that fails does. loom orders that against every other access.
fn newest(twin: &AtomicU64) -> u64 {
    switching(|| twin.compare_exchange(1, 1, Relaxed, Relaxed)).expect_err("it is never 1")
}

/// Makes an access, which is a full fence if `order` is SeqCst.
///
/// loom tries only one order of two steps that reach different words, but that of two fences matters.
/// So they all reach one more word, as every step does when nothing is to be left out.
fn step<T>(order: Ordering, access: impl FnOnce() -> T) -> T {
    if let Some(common) = with(|world| world.common_word(order == SeqCst)) {
        newest(common);
    }
    switching(access)
}

#[track_caller]
pub fn fence(order: Ordering) {
    let site = Location::caller();
    let order = order_at(site, Access::Fence, order);
    if order != Relaxed && with(|world| world.is_racing()) {
        step(order, || loom::sync::atomic::fence(order));
        with(|world| {
            let memory = &mut world.thread().memory;
            if memory.recall(None, site).is_none() {
                memory.move_on();
                memory.note(None, site, 0);
            }
        });
    }
}
