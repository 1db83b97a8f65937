//! The lock queue: first come, first served, with neighbouring shared requests granted together.
//!
//! A request draws a ticket, so the queue is two words however many wait, and origins that reach
//! it through shared memory and through a target engine stand in the same line.
//!
//! Between machines a lock-all takes each lock when it first needs it, in any order. Two of them can
//! then wait for each other behind writers at different ranks. So one that has run out of
//! [`Patience`] comes in as a *guest*, beside the readers and ahead of the waiting writers.

use core::cell::Cell;
use core::time::Duration;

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
    /// Adds `step` if the value is `expected`, and says whether it was.
    fn advance_from(&self, expected: u64, step: u64) -> bool;
}

impl Counter for Cell<u64> {
    fn value(&self) -> u64 {
        self.get()
    }

    fn advance(&self, step: u64) -> u64 {
        self.replace(self.get().wrapping_add(step))
    }

    fn advance_from(&self, expected: u64, step: u64) -> bool {
        let found = self.get() == expected;
        self.advance(if found { step } else { 0 });
        found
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

    fn advance_from(&self, expected: u64, step: u64) -> bool {
        use core::sync::atomic::Ordering::SeqCst;
        self.compare_exchange(expected, expected.wrapping_add(step), SeqCst, SeqCst).is_ok()
    }
}

/// A place in a [`LockQueue`]. Once drawn it must be granted and released, or the queue stalls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The kind of lock requested.
    pub kind: LockKind,
    ahead: u64,
}

impl Ticket {
    /// Holds a place in a table for a ticket that has yet to be drawn.
    pub(crate) const BLANK: Self = Self { kind: LockKind::Shared, ahead: 0 };
}

/// The lock on one rank's part of a window. All zeros is unlocked.
///
/// Where guests may come, every party uses [`try_enter`](Self::try_enter) and
/// [`leave`](Self::leave). Elsewhere [`is_granted`](Self::is_granted) and
/// [`release`](Self::release) spare a writer two atomic operations.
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
    /// The guests, and whether a writer is in, counted as requests are.
    door: C,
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

    /// Takes the lock if `ticket` is granted and no guest is in its way.
    pub fn try_enter(&self, ticket: Ticket) -> bool {
        self.is_granted(ticket)
            && (ticket.kind == LockKind::Shared || self.door.advance_from(0, ticket.kind.step()))
    }

    /// Gives up a lock that was [entered](Self::try_enter).
    pub fn leave(&self, kind: LockKind) {
        if kind == LockKind::Exclusive {
            self.door.advance(kind.step().wrapping_neg());
        }
        self.release(kind);
    }

    /// Shares the lock without a ticket, unless a writer has it.
    pub fn try_enter_as_guest(&self) -> bool {
        loop {
            let door = self.door.value();
            if door as u32 != 0 || self.door.advance_from(door, LockKind::Shared.step()) {
                return door as u32 == 0;
            }
        }
    }

    /// Ends a guest's stay.
    pub fn leave_as_guest(&self) {
        self.door.advance(LockKind::Shared.step().wrapping_neg());
    }
}

/// How long a lock-all waits its turn at one target before it asks to come in as a guest.
///
/// The wait doubles each time that it passes the same writer again. Guests that take turns therefore
/// leave a gap in the end, and cannot starve a writer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Patience(u8);

impl Patience {
    const LEAST: Duration = Duration::from_millis(5);

    /// The time to wait.
    pub fn limit(self) -> Duration {
        Self::LEAST * (1 << self.0)
    }

    /// Records a grant, and whether it [passed a writer](crate::wire::Answer::GrantedAgain) `again`.
    pub fn granted(&mut self, again: bool) {
        self.0 = if again { (self.0 + 1).min(24) } else { 0 };
    }
}
