//! A window's locks: one of the core's lock queues for each rank, in shared memory, so that
//! locking needs nothing from the target.

use std::sync::atomic::{AtomicU32, AtomicU64};

use farside_core::lock::{LockKind, LockQueue, Ticket};
use farside_core::observe::{Event, Observer};

use crate::pool::{Block, Place};
use crate::stats::Recorder;
use crate::{Group, Result};

/// The lock on one rank's part.
#[repr(C, align(64))]
pub struct PartLock {
    queue: LockQueue<AtomicU64>,
    sleepers: AtomicU32,
}

impl PartLock {
    /// Takes the lock, in turn. If `group` fails meanwhile, the lock is never granted again.
    #[inline(always)]
    pub fn acquire(&self, kind: LockKind, group: &Group) -> Result<()> {
        let ticket = self.queue.request(kind);
        if self.queue.is_granted(ticket) { Ok(()) } else { self.await_turn(ticket, group) }
    }

    #[cold]
    #[inline(never)]
    fn await_turn(&self, ticket: Ticket, group: &Group) -> Result<()> {
        let start = Recorder.start();
        group.wait(&self.sleepers, || self.queue.is_granted(ticket), |_| false)?;
        Recorder.record(Event::LockWait, 0, start);
        Ok(())
    }

    /// Gives up the lock. This is also a full memory fence.
    #[inline(always)]
    pub fn release(&self, kind: LockKind, group: &Group) {
        self.queue.release(kind);
        group.wake(&self.sleepers);
    }

    /// The block for a window's locks, which the first of its `ranks` makes.
    pub fn block(ranks: usize) -> Result<Block> {
        Block::new((ranks * size_of::<PartLock>()) as u64, 64)
    }

    /// The locks in the [`block`](Self::block) that the first rank of `group` has at `place`.
    pub fn all(group: &Group, place: Place) -> Result<&'static [PartLock]> {
        let first = group.peers()[0].pointer(place)?.cast().as_ptr();
        // SAFETY: pools stay mapped, and the block holds a lock, all atomics, for each rank.
        Ok(unsafe { std::slice::from_raw_parts(first, group.peers().len()) })
    }
}
