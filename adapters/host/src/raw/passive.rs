//! Passive-target synchronization: locks, flushes and sync.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use farside_core::Error as Refusal;
use farside_shm::PartLock;

use super::window::Peer;
use super::{Assertions, LockKind, Result, Window};

impl Window {
    #[inline(always)]
    fn locks(&self) -> Result<&'static [PartLock]> {
        Ok(self.locks.get().filter(|_| self.has_locks()).ok_or(Refusal::NoLocks)?)
    }

    /// Whether the hints in force allow locks.
    #[inline(always)]
    pub(crate) fn has_locks(&self) -> bool {
        !self.no_locks.load(Relaxed)
    }

    /// Releases `held`, if anything, on `rank`. Either way this is a full memory fence.
    #[inline(always)]
    fn release(&self, rank: usize, held: Option<LockKind>) {
        match (held, self.locks.get().and_then(|locks| locks.get(rank))) {
            (Some(kind), Some(lock)) => lock.release(kind, &self.group),
            _ => fence(SeqCst),
        }
    }

    /// Opens an epoch on `rank`, and waits for its lock.
    #[inline(always)]
    pub fn lock(&self, kind: LockKind, rank: usize, assertions: Assertions) -> Result<()> {
        let target = self.target(rank)?;
        self.group.check()?;
        let wanted = self.epochs.check_lock(kind, rank, &target.access, assertions)?;
        match wanted {
            Some(kind) => self.locks()?[rank].acquire(kind, &self.group)?,
            None => fence(SeqCst),
        }
        self.epochs.locked(&target.access, wanted);
        Ok(())
    }

    /// Completes the operations on `rank`, and ends the epoch even if one of them failed.
    #[inline(always)]
    pub fn unlock(&self, rank: usize) -> Result<()> {
        let target = self.target(rank)?;
        let held = target.access.check_unlock(rank)?;
        let completed = self.complete_at(target, true);
        target.access.unlocked();
        self.release(rank, held);
        completed
    }

    /// Opens an epoch on every rank, with a shared lock on each.
    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        self.group.check()?;
        let wanted = self.epochs.check_lock_all(assertions, self.any_locked())?;
        match wanted {
            // In rank order, so that two lock-alls never wait for each other behind writers.
            Some(kind) => {
                self.locks()?.iter().try_for_each(|lock| lock.acquire(kind, &self.group))?
            }
            None => fence(SeqCst),
        }
        self.epochs.locked_all(wanted);
        Ok(())
    }

    /// Completes all operations, and ends the lock-all epoch even if one of them failed.
    pub fn unlock_all(&self) -> Result<()> {
        let held = self.epochs.check_unlock_all()?;
        let completed = self.complete_each(self.targets.iter(), true);
        self.epochs.closed();
        let ranks = if held.is_some() { self.ranks() } else { 1 };
        (0..ranks).for_each(|rank| self.release(rank, held));
        completed
    }

    #[inline(always)]
    fn flush_one(&self, call: &'static str, rank: usize, remotely: bool) -> Result<&Peer> {
        let target = self.target(rank)?;
        self.epochs.check_passive(call, rank, &target.access)?;
        self.complete_at(target, remotely).map(|()| target)
    }

    #[inline(always)]
    fn flush_each(&self, call: &'static str, remotely: bool) -> Result<()> {
        self.epochs.check_any_passive(call, || self.any_locked())?;
        self.complete_each(self.targets.iter(), remotely)
    }

    /// Completes the operations on `rank` there.
    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.flush_one("flush", rank, true)?.unflushed.flush();
        Ok(())
    }

    /// Completes all operations at their targets.
    #[inline]
    pub fn flush_all(&self) -> Result<()> {
        self.flush_each("flush-all", true)?;
        // Stores to mapped memory are visible to everyone before any later load of this thread.
        fence(SeqCst);
        Ok(())
    }

    /// Completes the operations on `rank` here: their results are in place.
    #[inline(always)]
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        self.flush_one("flush-local", rank, false).map(drop)
    }

    /// Completes all operations here.
    #[inline]
    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_each("flush-local-all", false)
    }

    /// Orders this thread's loads and stores of window memory against other ranks' accesses.
    ///
    /// Programs call it in a loop while they wait for a value, so it also makes progress, and
    /// reports a rank that has died.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        let alive = self.group.poll_for(|_| false);
        fence(SeqCst);
        alive
    }
}
