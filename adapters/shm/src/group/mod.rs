//! The ranks of one window or job on one node: who they are, and which have left.
//!
//! A rank's *seat* is its place in the group. On one node the two numbers are the same.

mod block;
mod failure;
mod synchronize;

pub use block::GroupBlock;
pub use synchronize::{Barrier, Signal};

use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64};

use self::block::Header;
use crate::pool::Place;
use crate::wait::Watch;
use crate::{Peer, Result};

/// This rank's view of a group.
pub struct Group {
    header: &'static Header,
    /// The header's address, from which the seats are reached.
    base: NonNull<u8>,
    peers: Box<[&'static Peer]>,
    /// Each seat's rank, in ascending order.
    ranks: Box<[usize]>,
    seat: usize,
    spans_nodes: bool,
    /// For each barrier, the count at which it last opened for this rank.
    passed: [AtomicU64; 2],
    /// How often this rank has passed the gate for leaving.
    disbanded: AtomicU64,
    /// The rounds of all-gathers so far.
    gathered: AtomicU64,
    /// How many signals of each kind have been taken from each rank, and sent to it.
    taken: Box<[[AtomicU8; 2]]>,
    sent: Box<[[AtomicU8; 2]]>,
    watch: Watch,
    /// On the first rank, the block.
    block: Option<GroupBlock>,
}

// SAFETY: `base` leads only to atomics.
unsafe impl Send for Group {}
// SAFETY: as above.
unsafe impl Sync for Group {}

impl Group {
    /// Takes `seat` among `members`, each with its rank, whose first has the [`GroupBlock`] at
    /// `place`. The window or job has `size` ranks in all.
    ///
    /// # Safety
    ///
    /// That block was made for so many members, and is not dropped before this call returns.
    pub unsafe fn join(
        members: Vec<(usize, &'static Peer)>,
        seat: usize,
        size: usize,
        place: Place,
    ) -> Result<Self> {
        let (ranks, peers): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        // SAFETY: the caller's promise, passed on.
        let base = unsafe { peers[0].pointer(place)? };
        // SAFETY: the block begins with a header, which is all atomics, and is kept while it has users.
        let header: &Header = unsafe { base.cast().as_ref() };
        header.users.0.fetch_add(1, SeqCst);
        Ok(Self {
            header,
            base,
            taken: peers.iter().map(|_| Default::default()).collect(),
            sent: peers.iter().map(|_| Default::default()).collect(),
            gathered: AtomicU64::new(0),
            spans_nodes: peers.len() != size,
            peers: peers.into(),
            ranks: ranks.into(),
            seat,
            passed: Default::default(),
            disbanded: AtomicU64::new(0),
            watch: Watch::new(),
            block: None,
        })
    }

    /// Another hold on this seat, for watching the group. It must not synchronize, and the seat has
    /// left once either is dropped.
    pub fn twin(&self) -> Self {
        self.header.users.0.fetch_add(1, SeqCst);
        Self {
            peers: self.peers.clone(),
            ranks: self.ranks.clone(),
            passed: Default::default(),
            disbanded: AtomicU64::new(0),
            gathered: AtomicU64::new(0),
            taken: Box::default(),
            sent: Box::default(),
            watch: Watch::new(),
            block: None,
            ..*self
        }
    }

    /// Takes over the first rank's block.
    pub fn keep(&mut self, block: Option<GroupBlock>) {
        self.block = block;
    }

    /// This process's seat.
    #[inline]
    pub fn own_seat(&self) -> usize {
        self.seat
    }

    /// The seat of `rank`, if it is on this node.
    #[inline]
    pub fn seat_of(&self, rank: usize) -> Option<usize> {
        self.ranks.binary_search(&rank).ok()
    }

    /// The ranks, by seat.
    #[inline]
    pub fn ranks(&self) -> &[usize] {
        &self.ranks
    }

    /// Whether the window or job has ranks on other nodes too.
    #[inline(always)]
    pub fn spans_nodes(&self) -> bool {
        self.spans_nodes
    }

    /// The processes, by seat.
    #[inline]
    pub fn peers(&self) -> &[&'static Peer] {
        &self.peers
    }

    /// Says that this rank will synchronize no more, so that ranks which wait for it fail.
    pub fn leave(&self) {
        self.seat(self.seat).left.store(true, SeqCst);
    }

    /// Whether the rank in `seat` has said so.
    pub fn has_left(&self, seat: usize) -> bool {
        self.seat(seat).left.load(SeqCst)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.leave();
        self.header.users.0.fetch_sub(1, SeqCst);
    }
}
