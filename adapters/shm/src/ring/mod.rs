//! The route to memory that is not mapped: a ring of batches from one origin to one target.
//!
//! A [`Lane`] lies in its origin's pool and is made at first use. Each slot holds a batch of the
//! core's requests and then their replies. Whoever holds the lane's claim serves the next batch:
//! the target, or the origin once the target has failed to answer. A small request and its reply
//! travel in the slot's first cache line, so that one line crosses in each direction.

mod inbound;
mod outbound;
mod progress;
mod serve;
mod stream;

pub(crate) use inbound::{Inbound, Inbox, quiesce, serve, settle};
pub(crate) use outbound::{Outbound, Sender, send_batches};
pub(crate) use progress::serve_all;
pub use progress::{poll, progress, spawn_helper, start_progress_thread};

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use crate::Line;
use crate::latch::Latch;

const SLOTS: usize = 8;
/// The bytes of a batch's requests and replies together.
const BODY: usize = 16 << 10;
/// The bytes that share a cache line with a slot's state.
const INLINE: usize = 56;
/// The most origins that a target serves, and the most targets that an origin reaches.
const MAX_LANES: usize = 4096;

/// A batch, where one core alone works on it.
///
/// Each side builds and parses batches of short blocks in its own buffer, and copies them whole to and from a slot.
/// Between cores a bulk copy is several times faster than small stores, or loads that depend on
/// one another.
#[repr(C, align(64))]
struct Buffer([u8; BODY]);

/// What a slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Contents {
    /// Requests, or their replies.
    Batch,
    /// The same for one long put or get, whose data each side copies to or from the slot itself.
    Bulk,
    /// An [`Order`].
    Order,
    /// Bytes that are only to be read, so that the origin can time their way.
    Probe,
    /// Its server could not do the work. For a batch, the bytes give the reason.
    Failed,
}

/// A slot's first word: whose turn it is, for which batch, and how many bytes there are to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct State(u64);

impl State {
    // A slot that has never been used is neither, whatever the batch numbers wrap to.
    const POSTED: u64 = 1 << 30;
    const SERVED: u64 = 1 << 31;
    /// Asks that long replies be [streamed](stream).
    const STREAMED: u64 = 1 << 27;

    #[inline(always)]
    const fn posted(batch: u32, contents: Contents, len: usize) -> Self {
        Self((batch as u64) << 32 | Self::POSTED | (contents as u64) << 24 | len as u64)
    }

    #[inline(always)]
    const fn served(batch: u32, contents: Contents, len: usize) -> Self {
        Self(Self::posted(batch, contents, len).0 | Self::SERVED)
    }

    #[inline(always)]
    const fn streamed(self, streamed: bool) -> Self {
        Self(self.0 | (streamed as u64 * Self::STREAMED))
    }

    #[inline(always)]
    const fn is_streamed(self) -> bool {
        self.0 & Self::STREAMED != 0
    }

    /// Whether the turn and the batch are `other`'s.
    #[inline(always)]
    const fn is_at(self, other: Self) -> bool {
        self.0 / Self::POSTED == other.0 / Self::POSTED
    }

    #[inline(always)]
    const fn contents(self) -> Contents {
        match self.0 >> 24 & 7 {
            0 => Contents::Batch,
            1 => Contents::Bulk,
            2 => Contents::Order,
            3 => Contents::Probe,
            _ => Contents::Failed,
        }
    }

    #[inline(always)]
    const fn len(self) -> usize {
        self.0 as usize % (1 << 24)
    }
}

/// Asks a listening target to take a share of a long copy.
#[derive(Clone, Copy)]
#[repr(C)]
struct Order {
    origin: u64,
    target: u64,
    len: u64,
    /// 1 for a put, 0 for a get.
    put: u64,
}

/// Whoever's turn the state says it is has the slot's other bytes alone.
#[repr(C, align(128))]
struct Slot {
    state: AtomicU64,
    inline: UnsafeCell<[u8; INLINE]>,
    /// Keeps the body away from the prefetcher of whoever polls the first line.
    _gap: [u8; 64],
    body: UnsafeCell<Buffer>,
}

impl Slot {
    #[inline(always)]
    fn state(&self) -> State {
        // Pairs with `pass`: the slot's bytes, and the server's work on the window, are visible.
        State(self.state.load(Acquire))
    }

    /// Takes the first `len` bytes of `from`, which if they are many may be `streamed`.
    ///
    /// # Safety
    ///
    /// The slot is the caller's.
    #[inline(always)]
    unsafe fn write(&self, from: &Buffer, len: usize, streamed: bool) {
        // SAFETY: the caller's promise.
        let (inline, body) = unsafe { (&mut *self.inline.get(), &mut *self.body.get()) };
        match len {
            0 => {}
            1..=INLINE => inline.copy_from_slice(&from.0[..INLINE]),
            stream::LEAST.. if streamed => stream::copy(body, from, len),
            _ => body.0[..len].copy_from_slice(&from.0[..len]),
        }
    }

    /// Gives the `len` bytes that were [written](Self::write) to the front of `into`.
    ///
    /// # Safety
    ///
    /// The slot is the caller's.
    #[inline(always)]
    unsafe fn read(&self, into: &mut Buffer, len: usize) {
        // SAFETY: the caller's promise.
        let (inline, body) = unsafe { (&*self.inline.get(), &(*self.body.get()).0) };
        if len <= INLINE {
            into.0[..INLINE].copy_from_slice(inline)
        } else {
            into.0[..len].copy_from_slice(&body[..len])
        }
    }

    /// Takes the bytes at the front of `from` that share a cache line with the state.
    ///
    /// # Safety
    ///
    /// The slot is the caller's.
    #[inline(always)]
    unsafe fn write_inline(&self, from: &Buffer) {
        // SAFETY: the caller's promise.
        unsafe { (*self.inline.get()).copy_from_slice(&from.0[..INLINE]) };
    }

    #[inline(always)]
    fn pass(&self, state: State) {
        self.state.store(state.0, Release);
    }
}

/// Where a lane's servers have got to. It changes only under the claim.
#[repr(C)]
struct Turn {
    claim: Latch,
    /// The number of the next batch.
    batch: AtomicU32,
    /// The slot of the last batch. The next is in the one after, or in the same one again if the
    /// lane has been empty, which keeps the same cache line going back and forth.
    slot: AtomicU32,
}

#[repr(C)]
struct Lane {
    turn: Line<Turn>,
    /// Held by the origin during a long copy, which does not hold the claim.
    copying: Line<Latch>,
    slots: [Slot; SLOTS],
    /// For whoever holds the claim: the requests, and their replies.
    scratch: UnsafeCell<[Buffer; 2]>,
}

// SAFETY: the slots' states and the claim pass their bytes from one thread to the next.
unsafe impl Sync for Lane {}

impl Lane {
    /// The next batch's number, slot and state, if it is posted. Only the claim keeps that true.
    #[inline(always)]
    fn next(&self) -> Option<(u32, usize, State)> {
        let (batch, last) =
            (self.turn.0.batch.load(Relaxed), self.turn.0.slot.load(Relaxed) as usize);
        [last % SLOTS, (last + 1) % SLOTS].into_iter().find_map(|slot| {
            let state = self.slots[slot].state();
            state.is_at(State::posted(batch, Contents::Batch, 0)).then_some((batch, slot, state))
        })
    }
}

/// A list that only grows, and that threads walk without a lock.
struct Registry<T> {
    len: AtomicUsize,
    items: [AtomicPtr<T>; MAX_LANES],
}

impl<T: Sync + 'static> Registry<T> {
    const fn new() -> Self {
        Self {
            len: AtomicUsize::new(0),
            items: [const { AtomicPtr::new(std::ptr::null_mut()) }; MAX_LANES],
        }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        // Pairs with `push`, which publishes the item.
        self.len.load(Acquire)
    }

    /// Adds an item. The caller holds a lock that orders the writers, and has checked for room.
    fn push(&self, item: T) -> &'static T {
        let (item, len) = (Box::leak(Box::new(item)), self.len());
        self.items[len].store(item, Relaxed);
        self.len.store(len + 1, Release);
        item
    }

    #[inline(always)]
    fn iter(&self) -> impl ExactSizeIterator<Item = &'static T> {
        // SAFETY: the first `len` items were leaked by `push`.
        self.items.iter().take(self.len()).map(|item| unsafe { &*item.load(Relaxed) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_matches_only_its_own_turn_and_batch_even_where_the_numbers_wrap() {
        let states = [u32::MAX, 0, 1].map(|batch| {
            [State::posted(batch, Contents::Batch, BODY), State::served(batch, Contents::Failed, 0)]
        });
        let states = [states.as_flattened(), &[State(0)]].concat();
        for (a, b) in states.iter().flat_map(|a| states.iter().map(move |b| (a, b))) {
            assert_eq!(a.is_at(*b), a == b, "{a:x?} and {b:x?}");
        }
    }
}
