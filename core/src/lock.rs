//! The lock queue: first come, first served, with neighbouring shared requests granted together.
//!
//! A request draws a ticket, so the queue is two words however many wait, and origins that reach
//! it through shared memory and through a target engine stand in the same line.

use core::cell::Cell;

/// Whether other origins may hold the lock too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// With other shared holders.
    Shared,
    /// Alone.
    Exclusive,
}

impl LockKind {
    /// Exclusive requests count in a word's low half and shared ones in its high half. A carry
    /// between them happens in both of a queue's words alike, and so does no harm.
    #[inline(always)]
    const fn step(self) -> u64 {
        match self {
            Self::Exclusive => 1,
            Self::Shared => 1 << 32,
        }
    }
}

/// A counter that every party to a queue can advance: an atomic in shared memory, or a [`Cell`]
/// where one engine owns the queue.
pub trait Counter {
    /// The current value.
    fn value(&self) -> u64;
    /// Adds `step`, wrapping, and returns the value before.
    fn advance(&self, step: u64) -> u64;
}

impl Counter for Cell<u64> {
    fn value(&self) -> u64 {
        self.get()
    }

    fn advance(&self, step: u64) -> u64 {
        self.replace(self.get().wrapping_add(step))
    }
}

// A release publishes the holder's accesses to whoever then sees its ticket granted. Both are
// SeqCst so that an unlock also completes those accesses before any later load, and so that a
// waiter who goes to sleep and the holder who checks for sleepers cannot miss each other.
#[cfg(target_has_atomic = "64")]
impl Counter for core::sync::atomic::AtomicU64 {
    #[inline(always)]
    fn value(&self) -> u64 {
        self.load(core::sync::atomic::Ordering::SeqCst)
    }

    #[inline(always)]
    fn advance(&self, step: u64) -> u64 {
        self.fetch_add(step, core::sync::atomic::Ordering::SeqCst)
    }
}

/// A place in a [`LockQueue`]. Once drawn it must be granted and released, or the queue stalls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The kind of lock requested.
    pub kind: LockKind,
    ahead: u64,
}

/// The lock on one rank's part of a window. All zeros is unlocked.
///
/// ```
/// use core::cell::Cell;
/// use farside_core::lock::{LockKind::*, LockQueue};
///
/// let queue = LockQueue::<Cell<u64>>::default();
/// let [reader, writer, late_reader] = [Shared, Exclusive, Shared].map(|kind| queue.request(kind));
/// assert!(queue.is_granted(reader) && !queue.is_granted(writer) && !queue.is_granted(late_reader));
/// queue.release(Shared);
/// assert!(queue.is_granted(writer) && !queue.is_granted(late_reader));
/// ```
#[derive(Debug, Default)]
#[repr(C)]
pub struct LockQueue<C> {
    requested: C,
    released: C,
}

impl<C: Counter> LockQueue<C> {
    /// Joins the queue.
    #[inline(always)]
    pub fn request(&self, kind: LockKind) -> Ticket {
        Ticket { kind, ahead: self.requested.advance(kind.step()) }
    }

    /// Whether every earlier request that conflicts with `ticket` has been released.
    #[inline(always)]
    pub fn is_granted(&self, ticket: Ticket) -> bool {
        let released = self.released.value();
        match ticket.kind {
            LockKind::Exclusive => released == ticket.ahead,
            LockKind::Shared => released as u32 == ticket.ahead as u32,
        }
    }

    /// Gives up a granted lock.
    #[inline(always)]
    pub fn release(&self, kind: LockKind) {
        self.released.advance(kind.step());
    }
}
