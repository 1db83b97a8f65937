//! The ranks of one window or job on one node, and the shared words on which they synchronize: a barrier, a
//! small all-gather, the signals of post and complete, and word of a failure.
//!
//! Every change that ends a wait is a SeqCst read-modify-write, or a Release store and a SeqCst fence,
//! and every wait polls with SeqCst loads. That publishes the accesses made before it, and is the waker's half of the bell's
//! handshake.
//!
//! A rank's *seat* is its place in the group. On one node the two numbers are the same.

use std::ptr::NonNull;

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, fence};
use std::time::Duration;

use farside_core::ErrorClass;
use farside_core::collective::{Failure, Fate};

use crate::pool::{Block, Place};
use crate::wait::{self, Manner, Watch};
use crate::{Error, Line, Peer, Result, ring};

/// The bytes that one round of an all-gather carries from each rank.
const MAILBOX: usize = 184;

/// What a rank gives to one round of an all-gather. The others poll it, so a short one reaches them in
/// one cache line.
#[repr(C)]
struct Mailbox {
    /// The round that it is for, from 1.
    round: AtomicU64,
    words: [AtomicU64; MAILBOX / 8],
}

/// A count that ranks wait on, and how many of them sleep.
#[repr(C)]
struct Gate {
    count: AtomicU64,
    sleepers: AtomicU32,
}

/// The start of a group's block. A [`Seat`] for each rank follows.
#[repr(C)]
struct Header {
    /// Arrivals so far at each kind of barrier.
    barriers: [Line<Gate>; 2],
    /// Arrivals of ranks that have left.
    leaving: Line<Gate>,
    /// Ranks that still use the block.
    users: Line<AtomicU32>,
    /// The first [`Failure`], encoded.
    failure: Line<AtomicU64>,
}

/// One rank's words. Its signals follow: for each origin, the posts to it and the completes from
/// it, side by side so that one cache line goes back and forth.
#[repr(C, align(64))]
struct Seat {
    /// Consecutive rounds alternate, so that a fast rank cannot overwrite what a slow one reads.
    mailboxes: [Mailbox; 2],
    left: AtomicBool,
    /// The rank's threads that sleep until a signal.
    sleepers: AtomicU32,
    /// The ranks that sleep until it fills a mailbox.
    readers: AtomicU32,
}

/// What one rank tells another in general active-target synchronization.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// From a target: its window is exposed.
    Post,
    /// From an origin: its operations are complete.
    Complete,
}

/// A group has two barriers, so that a rank at one never releases ranks at the other.
#[derive(Clone, Copy, Debug)]
pub enum Barrier {
    /// The usual one.
    Outer,
    /// For use between two passes of the outer one.
    Inner,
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

const SIGNALS_AT: usize = size_of::<Seat>();

const fn seat_size(ranks: usize) -> usize {
    (SIGNALS_AT + 2 * ranks).next_multiple_of(64)
}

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

    fn seat_at(&self, rank: usize) -> NonNull<u8> {
        assert!(rank < self.peers.len());
        // SAFETY: the block has a seat for each rank.
        unsafe { self.base.add(size_of::<Header>() + rank * seat_size(self.peers.len())) }
    }

    fn seat(&self, rank: usize) -> &Seat {
        // SAFETY: a seat is all atomics, and `seat_size` covers it.
        unsafe { self.seat_at(rank).cast().as_ref() }
    }

    fn signals(&self, signal: Signal, from: usize, to: usize) -> &AtomicU8 {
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

    /// Wakes the ranks, if `sleepers` says that any sleeps on what has just changed.
    #[inline(always)]
    pub(crate) fn wake(&self, sleepers: &AtomicU32) {
        if sleepers.load(SeqCst) != 0 {
            self.wake_all();
        }
    }

    #[cold]
    fn wake_all(&self) {
        self.peers.iter().for_each(|peer| peer.page.bell.0.ring());
    }

    /// Waits until `done`, unless the group fails or a rank that `needs` names has left.
    #[inline(always)]
    pub(crate) fn wait(
        &self,
        sleepers: &AtomicU32,
        done: impl FnMut() -> bool,
        needs: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let mut suspect = None;
        let outcome = wait::until(Manner::Blocking(sleepers), done, || {
            self.check()?;
            suspect = self.missing(&needs).map(|(_, failure)| failure);
            suspect.map_or(Ok(()), |failure| Err(failure.into()))
        });
        if let (Err(_), Some(failure)) = (&outcome, suspect) {
            self.fail(failure);
            // The suspect may have ended only because it learnt of an earlier failure.
            return self.check();
        }
        outcome
    }

    fn failure_at(&self, seat: usize, fate: Fate) -> Failure {
        Failure { rank: self.ranks[seat], fate }
    }

    /// The seat of a rank that has died, or else of one that `needs` names and that has left.
    fn missing(&self, needs: impl Fn(usize) -> bool) -> Option<(usize, Failure)> {
        let seats = || 0..self.peers.len();
        let dead = seats().find(|&seat| !self.peers[seat].is_alive());
        let gone = || seats().find(|&seat| needs(seat) && self.has_left(seat));
        let (seat, fate) =
            dead.map(|seat| (seat, Fate::Died)).or_else(|| Some((gone()?, Fate::Left)))?;
        Some((seat, self.failure_at(seat, fate)))
    }

    /// Fails the group if a rank has died that had not left.
    pub fn look_for_dead(&self) {
        let dead = |&seat: &usize| {
            seat != self.seat && !self.peers[seat].is_alive() && !self.has_left(seat)
        };
        if let Some(seat) = (0..self.peers.len()).find(dead) {
            self.fail(self.failure_at(seat, Fate::Died));
        }
    }

    /// Fails the group, unless it has failed already.
    pub fn fail(&self, failure: Failure) {
        let _ = self.header.failure.0.compare_exchange(0, failure.encode(), SeqCst, SeqCst);
    }

    /// Fails the group because this rank cannot go on with it.
    pub fn give_up(&self) {
        self.fail(self.failure_at(self.seat, Fate::Left));
    }

    /// Fails the group if `error` came from a rank's death, and then names that rank instead.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        if error.class() != ErrorClass::ProcFailed {
            return error;
        }
        // A process loses its memory a moment before it counts as dead.
        for _ in 0..100 {
            if let Some(seat) = self.peers.iter().position(|peer| !peer.is_alive()) {
                self.fail(self.failure_at(seat, Fate::Died));
            }
            if let Err(named) = self.check() {
                return named;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        error
    }

    /// Why the group has failed, if any rank has seen it fail.
    #[inline(always)]
    pub fn failure(&self) -> Option<Failure> {
        // Relaxed: the word publishes nothing but itself.
        Failure::decode(self.header.failure.0.load(Relaxed))
    }

    /// Whether it has.
    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.header.failure.0.load(Relaxed) != 0
    }

    /// Refuses if the group has failed.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        #[cold]
        #[inline(never)]
        fn refuse(group: &Group) -> Result<()> {
            group.failure().map_or(Ok(()), |failure| Err(failure.into()))
        }
        if self.has_failed() { refuse(self) } else { Ok(()) }
    }

    /// Waits for every rank. One thread of each process calls it at a time.
    pub fn barrier(&self, which: Barrier) -> Result<()> {
        self.check()?;
        let passed = &self.passed[which as usize];
        let goal = passed.load(Relaxed) + self.peers.len() as u64;
        passed.store(goal, Relaxed);
        self.pass(&self.header.barriers[which as usize].0, goal, |_| true)
    }

    #[inline]
    fn pass(&self, gate: &Gate, goal: u64, needs: impl Fn(usize) -> bool) -> Result<()> {
        if gate.count.fetch_add(1, SeqCst) + 1 == goal {
            self.wake(&gate.sleepers);
            return Ok(());
        }
        self.wait(&gate.sleepers, || gate.count.load(SeqCst) >= goal, needs)
    }

    /// Gives every rank each rank's `mine`, which have equal lengths, in `all`.
    pub fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        for (index, chunk) in mine.chunks(MAILBOX).enumerate() {
            self.check()?;
            let round = self.gathered.load(Relaxed) + 1;
            self.gathered.store(round, Relaxed);
            let mailbox = |seat| &self.seat(seat).mailboxes[round as usize % 2];
            for (word, bytes) in mailbox(self.seat).words.iter().zip(chunk.chunks(8)) {
                let mut padded = [0; 8];
                padded[..bytes.len()].copy_from_slice(bytes);
                word.store(u64::from_ne_bytes(padded), Relaxed);
            }
            mailbox(self.seat).round.store(round, Release);
            fence(SeqCst);
            self.wake(&self.seat(self.seat).readers);
            for (seat, theirs) in all.chunks_mut(mine.len()).enumerate() {
                let is_filled = |seat| mailbox(seat).round.load(SeqCst) == round;
                // A rank that has given its share may leave at once.
                self.wait(&self.seat(seat).readers, || is_filled(seat), |other| !is_filled(other))?;
                let theirs = theirs[index * MAILBOX..][..chunk.len()].chunks_mut(8);
                for (bytes, word) in theirs.zip(&mailbox(seat).words) {
                    bytes.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[..bytes.len()]);
                }
            }
        }
        Ok(())
    }

    /// Signals the rank in seat `to`.
    pub fn signal(&self, signal: Signal, to: usize) {
        // A store waits for its cache line beside earlier ones, and a read-modify-write only after them.
        let sent = &self.sent[to][signal as usize];
        let count = sent.load(Relaxed).wrapping_add(1);
        sent.store(count, Relaxed);
        self.signals(signal, self.seat, to).store(count, Release);
        fence(SeqCst);
        if self.seat(to).sleepers.load(SeqCst) != 0 {
            self.peers[to].page.bell.0.ring();
        }
    }

    /// Whether the rank in seat `from` has sent a signal that has not been taken.
    #[inline]
    pub fn is_signalled(&self, signal: Signal, from: usize) -> bool {
        let taken = self.taken[from][signal as usize].load(Relaxed);
        self.signals(signal, from, self.seat).load(SeqCst) != taken
    }

    /// Makes progress for a caller that polls in a loop. Now and then it checks that every rank
    /// lives and that none has left whose seat it still `needs`; it returns whether it did.
    #[inline]
    pub fn poll_for(&self, needs: impl Fn(usize) -> bool) -> Result<bool> {
        ring::poll();
        let due = self.watch.is_due();
        // A rank may have signalled just before it left, so `needs` is asked again.
        if due
            && let Some((seat, failure)) = self.missing(&needs)
            && (failure.fate == Fate::Died || needs(seat))
        {
            self.fail(failure);
        }
        self.check().map(|()| due)
    }

    /// Waits for a signal from the rank in seat `from`, and takes it.
    pub fn take(&self, signal: Signal, from: usize) -> Result<()> {
        let sleepers = &self.seat(self.seat).sleepers;
        self.wait(sleepers, || self.is_signalled(signal, from), |seat| seat == from)?;
        let taken = &self.taken[from][signal as usize];
        taken.store(taken.load(Relaxed).wrapping_add(1), Relaxed);
        Ok(())
    }

    /// Says that this rank will synchronize no more, so that ranks which wait for it fail.
    pub fn leave(&self) {
        self.seat(self.seat).left.store(true, SeqCst);
    }

    /// Whether the rank in `seat` has said so.
    pub fn has_left(&self, seat: usize) -> bool {
        self.seat(seat).left.load(SeqCst)
    }

    /// Waits for every rank, like a [`barrier`](Self::barrier) for those that have left.
    pub fn disband(&self) -> Result<()> {
        self.check()?;
        let goal = self.disbanded.fetch_add(1, Relaxed) + 1;
        self.pass(&self.header.leaving.0, goal * self.peers.len() as u64, |_| false)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.leave();
        self.header.users.0.fetch_sub(1, SeqCst);
    }
}
