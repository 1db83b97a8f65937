//! Keeps a segment from being freed under a thread that is using it.
//!
//! A global pointer borrows nothing, so in safe code one thread may use it while another frees its
//! segment. A user therefore writes the segment's key where others can see it, and then searches
//! the table; a freeing thread hides the segment, and then waits until nobody shows its key. Each
//! needs a fence between its two steps. `membarrier` lets the rare side pay for both.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

use farside_shm::lock;
use rustix::thread::{MembarrierCommand, membarrier};

use super::directory::Segment;
use super::{Pointer, Team};
use crate::{Error, Result, raw};

/// The keys that one thread is using, or zeros: an operation's, its counter's, and a [`Lease`]'s.
#[derive(Default)]
#[repr(align(64))]
struct Marks([AtomicU64; 3]);

/// Marks are never freed. Those of a thread that has ended go to the next.
struct Registry {
    in_use: Vec<&'static Marks>,
    spare: Vec<&'static Marks>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { in_use: Vec::new(), spare: Vec::new() });

/// Gives the thread's marks back. It is apart from them so that reading those costs no check.
struct Farewell;

thread_local! {
    static MARKS: Cell<Option<&'static Marks>> = const { Cell::new(None) };
    static FAREWELL: Farewell = const { Farewell };
}

impl Drop for Farewell {
    fn drop(&mut self) {
        if let Some(marks) = MARKS.take() {
            let mut registry = lock(&REGISTRY);
            registry.in_use.retain(|&other| !std::ptr::eq(other, marks));
            registry.spare.push(marks);
        }
    }
}

#[cold]
#[inline(never)]
fn enrol() -> &'static Marks {
    // A thread that is past its farewell keeps these for good.
    let _ = FAREWELL.try_with(|_| ());
    let mut registry = lock(&REGISTRY);
    let marks = registry.spare.pop().unwrap_or_else(|| Box::leak(Box::default()));
    registry.in_use.push(marks);
    MARKS.set(Some(marks));
    marks
}

/// A wait calls the function that [`raw::set_host_progress`] named, which is the only way back in.
const REENTERED: &str = "a progress function has used global memory inside an operation on it";

/// While this lives, a segment that the thread finds in its table stays whole. A thread has at most
/// one pin of each kind, and never forgets one.
pub(in crate::global) struct Pin(&'static AtomicU64);

impl Pin {
    /// Pins the segment of an operation's data.
    #[inline(always)]
    pub(in crate::global) fn data(pointer: Pointer) -> Self {
        Self::new(0, pointer)
    }

    /// Pins the segment of a counter.
    #[inline(always)]
    pub(in crate::global) fn counter(pointer: Pointer) -> Self {
        Self::new(1, pointer)
    }

    #[inline(always)]
    fn new(kind: usize, pointer: Pointer) -> Self {
        let mark = &MARKS.get().unwrap_or_else(enrol).0[kind];
        // Relaxed: only this thread writes the mark.
        assert!(mark.load(Relaxed) == 0, "{REENTERED}");
        show(mark, pointer.key());
        Self(mark)
    }
}

#[inline(always)]
fn show(mark: &AtomicU64, key: u64) {
    // Release, like a pin's drop: `drain` may see this store in place of that one.
    mark.store(key, Release);
    // The `membarrier` in `drain` makes this a full fence.
    compiler_fence(SeqCst);
}

impl Drop for Pin {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the load in `drain`: the thread's use of the segment is over.
        self.0.store(0, Release);
    }
}

/// The place of a lease's mark, and what that shows while it pins nothing. No key is so large.
const LEASE: usize = 2;
const IDLE: u64 = u64::MAX;

/// A pin that stays on a segment until an operation needs another, so that a run of puts or gets
/// searches the table once. While the mark shows a key, `segment` is that key's.
pub(in crate::global) struct Lease {
    mark: &'static AtomicU64,
    segment: Cell<NonNull<Segment>>,
}

/// The mark of a lease inside another of the same thread, which never pins anything.
static NESTED: AtomicU64 = AtomicU64::new(IDLE);

// A mark is read with relaxed loads here, because only this thread writes it.
impl Lease {
    /// One that pins nothing yet. It must not be forgotten.
    #[inline(always)]
    pub(in crate::global) fn new() -> Self {
        let own = &MARKS.get().unwrap_or_else(enrol).0[LEASE];
        let mark = if own.load(Relaxed) == 0 { own } else { &NESTED };
        let lease = Self { mark, segment: Cell::new(NonNull::dangling()) };
        lease.show(IDLE);
        lease
    }

    /// Shows a key, unless the lease is nested, and says whether it did.
    #[inline(always)]
    fn show(&self, key: u64) -> bool {
        !std::ptr::eq(self.mark, &NESTED) && {
            show(self.mark, key);
            true
        }
    }

    /// The address of `bytes` at `at`, if they are mapped, and in range on every unit. It is valid until this
    /// thread's next call into global memory.
    ///
    /// # Safety
    ///
    /// Every call gives the same `team`, which outlives the lease.
    #[inline(always)]
    pub(in crate::global) unsafe fn address(
        &self,
        team: &Team,
        at: Pointer,
        bytes: usize,
    ) -> Option<*mut u8> {
        if self.mark.load(Relaxed) != at.key() {
            // SAFETY: the segment is pinned.
            let found = self.show(at.key()).then(|| unsafe { team.glance(at) })?;
            let Some(segment) = found else {
                self.show(IDLE);
                return None;
            };
            self.segment.set(segment.into());
        }
        // SAFETY: another thread's `drain` waits for the mark, and this thread's resets it.
        unsafe { self.segment.get().as_ref() }.address(at, bytes)
    }
}

impl Drop for Lease {
    #[inline(always)]
    fn drop(&mut self) {
        self.show(0);
    }
}

/// Has every thread of this process pass a full fence, wherever it is.
pub(super) fn fence_all_threads() -> Result<()> {
    membarrier(MembarrierCommand::RegisterPrivateExpedited)
        .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited))
        .map_err(|cause| Error::system("order this process's threads with membarrier", cause))
}

/// Waits until no other thread is using a segment that has been hidden.
pub(super) fn drain(segment: Pointer) -> Result<()> {
    if let Some(Marks([data, counter, lease])) = MARKS.get() {
        assert!(data.load(Relaxed) | counter.load(Relaxed) == 0, "{REENTERED}");
        if lease.load(Relaxed) != 0 {
            show(lease, IDLE);
        }
    }
    // A thread that enrols later takes the lock, and so finds the segment hidden.
    let mut others = lock(&REGISTRY).in_use.clone();
    others.retain(|&other| !MARKS.get().is_some_and(|own| std::ptr::eq(own, other)));
    if others.is_empty() {
        return Ok(());
    }
    fence_all_threads()?;
    for mark in others.iter().flat_map(|marks| &marks.0) {
        raw::wait_until(|| mark.load(Acquire) != segment.key());
    }
    Ok(())
}
