//! A window's locks: one of the core's lock queues for each rank of a node, in shared memory, so
//! that locking needs nothing from the target.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use farside_core::lock::{LockKind, LockQueue, Ticket};
use farside_core::observe::{Event, Observer};

use crate::pool::{Block, Place};
use crate::stats::Recorder;
use crate::{Group, Result};

/// The lock on one rank's part. Its owner's `seat` in the window's `group` goes with it.
#[repr(C, align(64))]
pub struct PartLock {
    queue: LockQueue<AtomicU64>,
    /// The threads of this node that sleep on it.
    sleepers: AtomicU32,
    /// The tickets in line for origins on other nodes. They count before they are drawn, and a
    /// holder looks after it leaves, all SeqCst, so the owner misses no release.
    remote: AtomicU32,
}

impl PartLock {
    /// Takes the lock, in turn. If `group` fails meanwhile, the lock is never granted again.
    #[inline(always)]
    pub fn acquire(&self, kind: LockKind, group: &Group) -> Result<()> {
        let ticket = self.queue.request(kind);
        if !group.spans_nodes() && self.queue.is_granted(ticket) {
            return Ok(());
        }
        self.await_turn(ticket, group)
    }

    #[inline(never)]
    fn await_turn(&self, ticket: Ticket, group: &Group) -> Result<()> {
        // Only another node's lock-all comes as a guest.
        let enter = || match group.spans_nodes() {
            true => self.queue.try_enter(ticket),
            false => self.queue.is_granted(ticket),
        };
        if !enter() {
            let start = Recorder.start();
            Recorder.record(Event::LockWait, 0, None);
            group.wait(&self.sleepers, enter, |_| false)?;
            Recorder.finish(Event::LockWait, start);
        }
        Ok(())
    }

    /// Gives up the lock. This is also a full memory fence.
    #[inline(always)]
    pub fn release(&self, kind: LockKind, group: &Group, seat: usize) {
        if group.spans_nodes() {
            return self.leave(Some(kind), group, seat);
        }
        self.queue.release(kind);
        group.wake(&self.sleepers);
    }

    /// In a window that spans nodes: gives up the lock, or with no `kind` a guest's share of it.
    #[inline(never)]
    pub fn leave(&self, kind: Option<LockKind>, group: &Group, seat: usize) {
        kind.map_or_else(|| self.queue.leave_as_guest(), |kind| self.queue.leave(kind));
        group.wake(&self.sleepers);
        if self.remote.load(SeqCst) != 0 {
            group.peers()[seat].sound_alarm();
        }
    }

    /// For the owner: draws a ticket for an origin on another node. Until that has
    /// [entered](Self::try_enter), each release sounds the owner's [`Alarm`](crate::Alarm).
    pub fn request(&self, kind: LockKind) -> Ticket {
        self.remote.fetch_add(1, SeqCst);
        self.queue.request(kind)
    }

    /// Takes the lock for such a ticket, if its turn has come.
    pub fn try_enter(&self, ticket: Ticket) -> bool {
        self.queue.try_enter(ticket).then(|| self.remote.fetch_sub(1, SeqCst)).is_some()
    }

    /// Shares the lock out of turn, unless a writer has it.
    pub fn try_enter_as_guest(&self) -> bool {
        self.queue.try_enter_as_guest()
    }

    /// The block for a window's locks, which the first of a node's `ranks` makes.
    pub fn block(ranks: usize) -> Result<Block> {
        Block::new((ranks * size_of::<PartLock>()) as u64, 64)
    }

    /// The locks in the [`block`](Self::block) that the first rank of `group` has at `place`.
    ///
    /// # Safety
    ///
    /// That block was made for the group's ranks, and is kept for as long as the locks are used.
    pub unsafe fn all(group: &Group, place: Place) -> Result<&'static [PartLock]> {
        // SAFETY: the caller's promise, passed on.
        let first = unsafe { group.peers()[0].pointer(place)? }.cast().as_ptr();
        // SAFETY: pools stay mapped, and the block holds a lock, all atomics, for each rank.
        Ok(unsafe { std::slice::from_raw_parts(first, group.peers().len()) })
    }
}
