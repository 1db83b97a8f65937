//! The words that a group shares, and the block in its first rank's pool that holds them.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use super::{Group, Signal};
use crate::pool::{Block, Place};
use crate::{Line, Result};

/// The bytes that one round of an all-gather carries from each rank.
pub(super) const MAILBOX: usize = 184;

/// What a rank gives to one round of an all-gather. The others poll it, so a short one reaches them in
/// one cache line.
#[repr(C)]
pub(super) struct Mailbox {
    /// The round that it is for, from 1.
    pub(super) round: AtomicU64,
    pub(super) words: [AtomicU64; MAILBOX / 8],
}

/// A count that ranks wait on, and how many of them sleep.
#[repr(C)]
pub(super) struct Gate {
    pub(super) count: AtomicU64,
    pub(super) sleepers: AtomicU32,
}

/// The start of a group's block. A [`Seat`] for each rank follows.
#[repr(C)]
pub(super) struct Header {
    /// Arrivals so far at each kind of barrier.
    pub(super) barriers: [Line<Gate>; 2],
    /// Arrivals of ranks that have left.
    pub(super) leaving: Line<Gate>,
    /// Ranks that still use the block.
    pub(super) users: Line<AtomicU32>,
    /// The first [`Failure`], encoded.
    pub(super) failure: Line<AtomicU64>,
}

/// One rank's words. Its signals follow: for each origin, the posts to it and the completes from
/// it, side by side so that one cache line goes back and forth.
#[repr(C, align(64))]
pub(super) struct Seat {
    /// Consecutive rounds alternate, so that a fast rank cannot overwrite what a slow one reads.
    pub(super) mailboxes: [Mailbox; 2],
    pub(super) left: AtomicBool,
    /// The rank's threads that sleep until a signal.
    pub(super) sleepers: AtomicU32,
    /// The ranks that sleep until it fills a mailbox.
    pub(super) readers: AtomicU32,
}

const SIGNALS_AT: usize = size_of::<Seat>();

const fn seat_size(ranks: usize) -> usize {
    (SIGNALS_AT + 2 * ranks).next_multiple_of(64)
}

/// The memory of a group, which its first rank makes. Drop it only once every rank has joined or
/// failed to: it is then freed when all who joined have dropped the group.
pub struct GroupBlock(Option<Block>);

impl GroupBlock {
    /// The block for a group of `ranks`.
    pub fn new(ranks: usize) -> Result<Self> {
        let len = ranks.saturating_mul(seat_size(ranks)).saturating_add(size_of::<Header>());
        Ok(Self(Some(Block::new(len as u64, 64)?)))
    }

    /// How the other ranks find it.
    pub fn place(&self) -> Place {
        self.0.as_ref().map_or(Place::NONE, Block::place)
    }
}

impl Drop for GroupBlock {
    fn drop(&mut self) {
        fn header(block: &Block) -> &Header {
            // SAFETY: the block begins with a header, which is all atomics.
            unsafe { block.pointer().cast().as_ref() }
        }
        match self.0.take() {
            // A dead rank never stops counting as a user.
            Some(block) if header(&block).failure.0.load(Relaxed) != 0 => std::mem::forget(block),
            Some(block) => block.retire(|block| header(block).users.0.load(SeqCst) == 0),
            None => {}
        }
    }
}

impl Group {
    fn seat_at(&self, seat: usize) -> NonNull<u8> {
        assert!(seat < self.peers.len());
        // SAFETY: the block has a seat for each rank.
        unsafe { self.base.add(size_of::<Header>() + seat * seat_size(self.peers.len())) }
    }

    pub(super) fn seat(&self, seat: usize) -> &Seat {
        // SAFETY: a seat is all atomics, and `seat_size` covers it.
        unsafe { self.seat_at(seat).cast().as_ref() }
    }

    pub(super) fn signals(&self, signal: Signal, from: usize, to: usize) -> &AtomicU8 {
        let (target, origin) = match signal {
            Signal::Post => (from, to),
            Signal::Complete => (to, from),
        };
        assert!(origin < self.peers.len());
        // SAFETY: `seat_size` has room for two counts for each origin.
        unsafe {
            self.seat_at(target).add(SIGNALS_AT + 2 * origin + signal as usize).cast().as_ref()
        }
    }
}
