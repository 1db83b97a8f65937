//! The windows that segments lie in, and which of them have operations under way.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};
use std::sync::{Arc, Mutex};

use farside_shm::lock;

use super::pin;
use super::ranks::Ranks;
use crate::Result;
use crate::raw::{Assertions, Flavor, Hints, Memory, Options, Window};

/// The first bytes of the consecutive units around this one whose parts are mapped here. On one
/// node that is all of them. The window finds any other.
#[derive(Clone, Default)]
pub(super) struct Mapped {
    first: usize,
    bases: Arc<[usize]>,
}

impl Mapped {
    fn of(window: &Window) -> Self {
        // A device's part may have an address here, but only the device may apply an operation.
        let base = |unit| window.shared_query(Some(unit)).ok().filter(|_| window.is_mapped(unit));
        let first = (0..window.rank()).rev().take_while(|&unit| base(unit).is_some()).last();
        let first = first.unwrap_or(window.rank());
        Self {
            first,
            bases: (first..).map_while(base).map(|part| part.base.expose_provenance()).collect(),
        }
    }

    /// The first byte of `unit`'s part, if it is one of those.
    #[inline(always)]
    pub(super) fn base(&self, unit: usize) -> Option<*mut u8> {
        self.bases
            .get(unit.wrapping_sub(self.first))
            .map(|&base| std::ptr::with_exposed_provenance_mut(base))
    }
}

/// A window of bytes whose lock-all epoch lasts as long as it does.
pub(super) struct Backing {
    pub(super) window: Window,
    pub(super) mapped: Mapped,
    /// Whether it is in its team's [`Pending`] list. It changes only under that list's lock.
    listed: AtomicBool,
}

impl Backing {
    /// Makes the window, with all of `ranks`.
    ///
    /// # Safety
    ///
    /// As for [`Window::create`].
    pub(super) unsafe fn new(
        ranks: &Ranks,
        memory: Memory,
        alignment: u64,
        options: &super::Options,
    ) -> Result<Arc<Self>> {
        let mut hints = Hints::new(memory.flavor());
        hints.set("no_locks", "true")?;
        hints.set("same_disp_unit", "true")?;
        if memory.flavor() == Flavor::Allocate {
            hints.set("same_size", "true")?;
            hints.terms.align_to(alignment);
        }
        let super::Options { threads, withdraws, .. } = *options;
        let options = Options { memory, unit: 1, hints, threads, veto: None };
        // SAFETY: the caller's promise, passed on.
        let window = unsafe { Window::create(&**ranks, options, !withdraws)? };
        window.lock_all(Assertions::NOCHECK)?;
        let mapped = Mapped::of(&window);
        Ok(Arc::new(Self { window, mapped, listed: AtomicBool::new(false) }))
    }

    /// Frees the window, with all ranks, or else abandons it.
    pub(super) fn free(self: &Arc<Self>, pending: &Pending) -> Result<()> {
        pending.forget(self);
        let freed = self.window.unlock_all().and_then(|()| self.window.free());
        self.window.abandon();
        freed
    }
}

/// A team's windows that may have operations under way, so that a flush need not ask all of them.
#[derive(Default)]
pub(super) struct Pending {
    list: Mutex<Vec<Arc<Backing>>>,
    /// Whether the list has any. It changes under that lock.
    any: AtomicBool,
}

impl Pending {
    /// Windows stay listed until there are more than this, because clearing the list is costly.
    const FEW: usize = 16;

    /// Records that an operation has been issued on `backing`.
    #[inline(always)]
    pub(super) fn note(&self, backing: &Arc<Backing>) {
        // `flush` makes this a full fence: it sees the operation, or this sees the flag cleared.
        compiler_fence(SeqCst);
        // Pairs with the stores of `true`: this thread's next flush finds `any` set.
        if !backing.listed.load(Acquire) {
            self.add(backing);
        }
    }

    #[cold]
    fn add(&self, backing: &Arc<Backing>) {
        let mut list = lock(&self.list);
        if !backing.listed.load(Relaxed) {
            list.push(Arc::clone(backing));
            self.any.store(true, Relaxed);
            backing.listed.store(true, Release);
        }
    }

    /// Takes out a window that has no operations under way, and will get no more.
    pub(super) fn forget(&self, backing: &Arc<Backing>) {
        let mut list = lock(&self.list);
        list.retain(|other| !Arc::ptr_eq(other, backing));
        self.any.store(!list.is_empty(), Release);
    }

    /// Whether no operation that the caller knows of is under way.
    #[inline(always)]
    fn is_empty(&self) -> bool {
        // Pairs with the stores of `false`: results that another thread collected are visible.
        !self.any.load(Acquire)
    }

    /// Completes every operation at its target, in a process that has calling `threads` or not.
    #[inline]
    pub(super) fn flush(&self, threads: bool) -> Result<()> {
        let outcome = if self.is_empty() { Ok(()) } else { self.flush_each(threads) };
        // Stores to mapped memory are visible to everyone before any later load of this thread.
        fence(SeqCst);
        outcome
    }

    fn flush_each(&self, threads: bool) -> Result<()> {
        let mut list = lock(&self.list);
        let mark = |listed| list.iter().for_each(|backing| backing.listed.store(listed, Release));
        let (long, flush) =
            (list.len() > Self::FEW, |backing: &Arc<Backing>| backing.window.flush_all());
        if !long {
            return list.iter().map(flush).fold(Ok(()), Result::and);
        }
        mark(false);
        let fenced = !threads || pin::fence_all_threads().is_ok();
        let outcome = list.iter().map(flush).fold(Ok(()), Result::and);
        if fenced && outcome.is_ok() {
            list.clear();
            self.any.store(false, Release);
        } else {
            // Every thread must learn of a failure.
            mark(true);
        }
        outcome
    }

    /// Whether the results of the operations on `unit` are in place. It waits for no other node.
    pub(super) fn has_arrived(&self, unit: usize) -> Result<bool> {
        let (list, mut arrived) = (lock(&self.list), true);
        for backing in list.iter() {
            if let Some(arrival) = backing.window.begin_completing(unit)? {
                arrived &= arrival.outcome().transpose()?.is_some();
            }
        }
        Ok(arrived)
    }

    /// Waits until the results of the operations on `unit` are in place.
    #[inline]
    pub(super) fn complete_locally(&self, unit: usize) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let list = lock(&self.list);
        list.iter().map(|backing| backing.window.complete_locally(unit)).fold(Ok(()), Result::and)
    }
}
