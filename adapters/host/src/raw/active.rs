//! Active-target synchronization: fence, and post, start, complete and wait.
//!
//! A call that ends an epoch reports an operation that failed, but still ends the epoch, so that
//! the other ranks are not left waiting.

use std::sync::atomic::{Ordering::SeqCst, fence};

use farside_core::collective::Tag;
use farside_core::epoch;
use farside_shm::{Barrier, Signal, lock};

use super::targets::Peer;
use super::{Assertions, Flavor, Result, Window};

impl Window {
    /// Completes every rank's operations, and waits for all ranks.
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        self.fence_at(Barrier::Outer, assertions)
    }

    pub(crate) fn fence_at(&self, barrier: Barrier, assertions: Assertions) -> Result<()> {
        self.epochs.check_fence(assertions, self.any_locked())?;
        if !self.messaged {
            self.epochs.fenced(assertions);
            return self.team.group.barrier(barrier);
        }
        if let Some(device) = &self.device {
            let completed = self.complete_each(self.targets.iter(), |_| true);
            self.epochs.fenced(assertions);
            return self.pass_devices(device, barrier).and(completed);
        }
        // The barrier's first signal follows the operations on its link, so it need not wait for them.
        let first = self.team.first_signalled().and_then(|rank| self.targets.used(rank));
        let rest = self
            .targets
            .iter()
            .filter(|&target| !first.is_some_and(|first| std::ptr::eq(first, target)));
        let mut completed = self.complete_each(rest, |_| true);
        self.epochs.fenced(assertions);
        let Some(first) = first.and_then(|first| first.remote.as_ref()) else {
            return self.team.barrier_at(barrier, &mut || ()).and(completed);
        };
        first.dispatch_with_signal();
        let mut complete = || completed = completed.clone().and(first.complete(true));
        let passed = self.team.barrier_at(barrier, &mut complete);
        if passed.is_err() {
            complete();
        }
        passed.and(completed)
    }

    /// A fence that has nothing to complete. It fails only before its barrier or with the whole
    /// window, so an error never leaves this rank outside an epoch that the others have entered.
    pub(crate) fn open_fence(&self) -> Result<()> {
        self.epochs.check_fence(Assertions::NOPRECEDE, self.any_locked())?;
        self.epochs.fenced(Assertions::NOPRECEDE);
        match &self.device {
            Some(device) => self.pass_devices(device, Barrier::Outer),
            None => self.team.barrier(),
        }
    }

    /// Puts a group of `ranks` in `sorted`, if each is in the window and none is there twice.
    fn check_group(&self, ranks: &[usize], sorted: &mut Vec<usize>) -> Result<()> {
        self.team.check()?;
        ranks.clone_into(sorted);
        Ok(epoch::check_group(sorted, self.team.size())?)
    }

    /// Exposes this rank's part to the origins `ranks`.
    pub fn post(&self, ranks: &[usize], assertions: Assertions) -> Result<()> {
        self.epochs.check_post(assertions)?;
        self.check_group(ranks, &mut lock(&self.origins))?;
        self.epochs.set_posted(true);
        if assertions.contains(Assertions::NOCHECK) {
            // The signals' other job: this rank's stores come before the origins' accesses.
            fence(SeqCst);
        } else {
            for &origin in ranks {
                // This marks the origin as one that has been sent something.
                self.targets.get(origin)?;
                self.team.signal(Signal::Post, origin)?;
            }
        }
        Ok(())
    }

    /// Opens access to the targets `ranks`, once each has posted.
    pub fn start(&self, ranks: &[usize], assertions: Assertions) -> Result<()> {
        self.epochs.check_start(assertions, self.any_locked())?;
        self.check_group(ranks, &mut lock(&self.started))?;
        if !assertions.contains(Assertions::NOCHECK) {
            ranks.iter().try_for_each(|&target| self.team.take(Signal::Post, target))?;
        }
        ranks
            .iter()
            .flat_map(|&rank| self.targets.get(rank))
            .for_each(|target| target.access.set_started(true));
        self.epochs.started();
        Ok(())
    }

    /// A post and a start, or neither if either would be refused.
    pub(crate) fn post_and_start(&self, origins: &[usize], targets: &[usize]) -> Result<()> {
        self.epochs.check_start(Assertions::empty(), self.any_locked())?;
        self.check_group(targets, &mut lock(&self.started))?;
        self.post(origins, Assertions::empty())?;
        self.start(targets, Assertions::empty())
    }

    /// Completes the operations since [`start`](Self::start), and tells their targets.
    pub fn complete(&self) -> Result<()> {
        self.epochs.check_complete()?;
        let started = lock(&self.started);
        let targets = started.iter().flat_map(|&rank| self.targets.get(rank));
        // On a link the signal follows the operations, so they need no answer unless it may be a refusal.
        let may_refuse = self.flavor == Flavor::Dynamic || self.device.is_some();
        let must_precede = |target: &&Peer| {
            target.remote.as_ref().is_some_and(|remote| may_refuse || remote.is_bypassing())
        };
        let mut completed = self.complete_each(targets.clone().filter(must_precede), |_| true);
        // A ring's target settles it in its wait, so there too the signal travels beside the operations.
        for target in targets.clone() {
            target.dispatch(false);
            completed = completed.and(target.part.post());
        }
        for (&rank, target) in started.iter().zip(targets.clone()) {
            target.access.set_started(false);
            completed = completed.and(match self.device {
                Some(_) => self.signal_part(Tag::Complete, rank),
                None => self.team.signal(Signal::Complete, rank),
            });
        }
        self.epochs.closed();
        completed.and(self.complete_each(targets, |target| target.remote.is_none()))
    }

    /// Waits until every origin named in [`post`](Self::post) has completed.
    pub fn wait(&self) -> Result<()> {
        self.epochs.check_wait("wait")?;
        let mut origins = lock(&self.origins);
        let taken = match &self.device {
            Some(device) => device.take_completes(&origins),
            None => origins.iter().try_for_each(|&origin| {
                self.team.take(Signal::Complete, origin)?;
                let near = self.targets.used(origin).filter(|origin| origin.remote.is_none());
                let settled = near.map_or(Ok(()), |origin| origin.part.settle());
                settled.map_err(|error| self.team.group.explain(error))
            }),
        };
        origins.clear();
        self.epochs.set_posted(false);
        taken
    }

    /// Like [`wait`](Self::wait), but returns false instead of waiting.
    pub fn test(&self) -> Result<bool> {
        self.epochs.check_wait("test")?;
        let arrived = match &self.device {
            Some(device) => device.poll_completes(&lock(&self.origins))?,
            None => self.team.poll(Signal::Complete, &lock(&self.origins))?,
        };
        if arrived { self.wait().map(|()| true) } else { Ok(false) }
    }
}
