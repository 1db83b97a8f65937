//! Passive-target synchronization: locks, flushes and sync.
//!
//! As with the operations, a call on one target first tries to finish inline, and leaves the rest,
//! errors included, to a general form.

use std::hint::cold_path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use farside_core::Error as Refusal;
use farside_link::Remote;
use farside_shm::PartLock;

use super::targets::Peer;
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

    /// The target, if its operations are complete when issued.
    #[inline(always)]
    fn needs_no_message(&self, rank: usize) -> Option<&Peer> {
        self.targets.at_hand(rank).filter(|target| !target.messaged)
    }

    /// Releases `held`, if anything, on the rank in `seat`. Either way this is a full memory fence.
    #[inline(always)]
    fn release(&self, seat: usize, held: Option<LockKind>) {
        match (held, self.locks.get().and_then(|locks| locks.get(seat))) {
            (Some(kind), Some(lock)) => lock.release(kind, &self.team.group, seat),
            _ => fence(SeqCst),
        }
    }

    /// Opens an epoch on `rank`. On this node that waits for its lock. On another the lock rides on
    /// the data, and is held before a flush returns or this thread takes a further one.
    #[inline(always)]
    pub fn lock(&self, kind: LockKind, rank: usize, assertions: Assertions) -> Result<()> {
        let group = &self.team.group;
        if let Some(target) = self.targets.at_hand(rank)
            && let Ok(Some(kind)) = self.epochs.check_lock(kind, rank, &target.access, assertions)
            && let Some(locks) = self.locks.get().filter(|_| self.has_locks())
            && let Some(lock) = locks.get(target.seat as usize)
            && !group.has_failed()
            && !farside_link::may_have_deferred_lock()
        {
            self.team.told(lock.acquire(kind, group))?;
            self.epochs.locked(&target.access, Some(kind));
            return Ok(());
        }
        cold_path();
        self.general_lock(kind, rank, assertions)
    }

    #[inline(never)]
    fn general_lock(&self, kind: LockKind, rank: usize, assertions: Assertions) -> Result<()> {
        let target = self.targets.get(rank)?;
        self.team.group.check()?;
        let wanted = self.epochs.check_lock(kind, rank, &target.access, assertions)?;
        match wanted {
            Some(kind) => {
                let locks = self.locks()?;
                farside_link::settle_deferred_lock();
                match locks.get(target.seat as usize) {
                    Some(lock) => self.team.told(lock.acquire(kind, &self.team.group))?,
                    None => self.lock_by_link(target, rank, |remote| remote.lock(kind))?,
                }
            }
            None => fence(SeqCst),
        }
        self.epochs.locked(&target.access, wanted);
        Ok(())
    }

    /// Has `ask` open the claim on a part that is reached by link. If that is this rank's own, which
    /// it can load from, this waits for the lock.
    #[inline(never)]
    fn lock_by_link(
        &self,
        target: &Peer,
        rank: usize,
        ask: impl FnOnce(&Arc<Remote>),
    ) -> Result<()> {
        let Some(remote) = &target.remote else { return Ok(()) };
        ask(remote);
        let held = if rank == self.rank() { remote.complete(true) } else { Ok(()) };
        held.inspect_err(|_| {
            // No epoch opens, so nothing else would end the claim.
            remote.unlock();
            let _ = remote.complete(true);
        })
    }

    /// Completes the operations on `rank`, and ends the epoch even if one of them failed.
    #[inline(always)]
    pub fn unlock(&self, rank: usize) -> Result<()> {
        if let Some(target) = self.needs_no_message(rank)
            && let Ok(held) = target.access.check_unlock(rank)
        {
            target.access.unlocked();
            self.release(target.seat as usize, held);
            return Ok(());
        }
        cold_path();
        self.general_unlock(rank)
    }

    #[inline(never)]
    fn general_unlock(&self, rank: usize) -> Result<()> {
        let target = self.targets.get(rank)?;
        let held = target.access.check_unlock(rank)?;
        if target.messaged {
            target.remote.iter().for_each(|remote| remote.unlock());
        }
        let completed = self.complete_at(target, true);
        target.access.unlocked();
        self.release(target.seat as usize, held);
        completed
    }

    /// Opens an epoch on every rank, with a shared lock on each. A rank on another node is locked
    /// when it is first used, so this can deadlock with a writer that holds one lock and awaits another.
    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        self.team.group.check()?;
        let wanted = self.epochs.check_lock_all(assertions, self.any_locked())?;
        match wanted {
            // In rank order, so that two lock-alls never wait for each other behind writers.
            Some(kind) => {
                let locks = self.locks()?;
                farside_link::settle_deferred_lock();
                self.team
                    .told(locks.iter().try_for_each(|lock| lock.acquire(kind, &self.team.group)))?;
                if locks.is_empty() {
                    self.lock_by_link(self.targets.get(self.rank())?, self.rank(), Remote::touch)?;
                }
            }
            None => fence(SeqCst),
        }
        self.epochs.locked_all(wanted);
        Ok(())
    }

    /// Completes all operations, and ends the lock-all epoch even if one of them failed.
    pub fn unlock_all(&self) -> Result<()> {
        let held = self.epochs.check_unlock_all()?;
        if self.messaged {
            self.targets
                .iter()
                .flat_map(|target| &target.remote)
                .for_each(|remote| remote.unlock());
        }
        let completed = self.complete_each(self.targets.iter(), |_| true);
        self.epochs.closed();
        let seats = if held.is_some() { self.team.group.peers().len() } else { 1 };
        (0..seats).for_each(|seat| self.release(seat, held));
        completed
    }

    /// Does a [`flush`](Self::flush), or if not `remotely` a local one, if that is the matter of a few
    /// instructions. Otherwise it does nothing, and returns false. It makes no call.
    #[inline(always)]
    pub fn quick_flush(&self, rank: usize, remotely: bool) -> bool {
        let is_passive = |target: &&Peer| self.epochs.is_passive(&target.access);
        let Some(target) = self.needs_no_message(rank).filter(is_passive) else {
            cold_path();
            return false;
        };
        if remotely {
            target.unflushed.flush();
        }
        true
    }

    #[inline(always)]
    fn flush_one(&self, call: &'static str, rank: usize, remotely: bool) -> Result<()> {
        if self.quick_flush(rank, remotely) {
            Ok(())
        } else {
            self.general_flush(call, rank, remotely)
        }
    }

    #[inline(never)]
    fn general_flush(&self, call: &'static str, rank: usize, remotely: bool) -> Result<()> {
        let target = self.targets.get(rank)?;
        self.epochs.check_passive(call, rank, &target.access)?;
        if target.messaged && remotely && self.epochs.locks_what_it_touches() {
            target.remote.iter().for_each(|remote| remote.touch());
        }
        self.complete_at(target, remotely)?;
        if remotely {
            target.unflushed.flush();
        }
        Ok(())
    }

    #[inline(always)]
    fn flush_each(&self, call: &'static str, remotely: bool) -> Result<()> {
        self.epochs.check_any_passive(call, || self.any_locked())?;
        let concerns = |target: &Peer| {
            !target.remote.as_deref().is_some_and(Remote::awaits_another_threads_lock)
        };
        self.complete_each(self.targets.iter(), |target| remotely && concerns(target))
    }

    /// Completes the operations on `rank` there.
    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.flush_one("flush", rank, true)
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
        self.flush_one("flush-local", rank, false)
    }

    /// Completes all operations here.
    #[inline]
    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_each("flush-local-all", false)
    }

    /// Makes progress for a caller that polls memory, and now and then looks for a rank that has died.
    #[inline]
    pub(super) fn poll_all(&self) -> Result<()> {
        self.device.as_ref().map_or_else(|| self.team.poll_all(), |device| device.poll_all())
    }

    /// Orders this thread's loads and stores of window memory against other ranks' accesses.
    ///
    /// Programs call it in a loop while they wait for a value, so it also makes progress, and
    /// reports a rank that has died.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        let alive = self.poll_all();
        fence(SeqCst);
        alive
    }
}
