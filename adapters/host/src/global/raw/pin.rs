//! Keeps a segment from being freed under a thread that is using it.
//!
//! A global pointer borrows nothing, so in safe code one thread may use it while another frees its
//! segment. A user therefore writes the segment's key where others can see it, and then searches
//! the table; a freeing thread hides the segment, and then waits until nobody shows its key. Each
//! needs a fence between its two steps. `membarrier` lets the rare side pay for both.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

use farside_shm::lock;
use rustix::thread::{MembarrierCommand, membarrier};

use super::Pointer;
use crate::{Error, Result, raw};

/// The keys that one thread is using, or zeros: that of an operation's data, and of its counter.
#[derive(Default)]
#[repr(align(64))]
struct Marks([AtomicU64; 2]);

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
        // Release, like the drop: `drain` may see this store in place of that one.
        mark.store(pointer.key(), Release);
        // The `membarrier` in `drain` makes this a full fence.
        compiler_fence(SeqCst);
        Self(mark)
    }
}

impl Drop for Pin {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the load in `drain`: the thread's use of the segment is over.
        self.0.store(0, Release);
    }
}

/// Waits until no other thread is using a segment that has been hidden.
pub(super) fn drain(segment: Pointer) -> Result<()> {
    // A thread that enrols later takes the lock, and so finds the segment hidden.
    let mut others = lock(&REGISTRY).in_use.clone();
    others.retain(|&other| !MARKS.get().is_some_and(|own| std::ptr::eq(own, other)));
    if others.is_empty() {
        return Ok(());
    }
    membarrier(MembarrierCommand::RegisterPrivateExpedited)
        .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited))
        .map_err(|cause| Error::system("order this process's threads with membarrier", cause))?;
    for mark in others.iter().flat_map(|marks| &marks.0) {
        raw::wait_until(|| mark.load(Acquire) != segment.key());
    }
    Ok(())
}
