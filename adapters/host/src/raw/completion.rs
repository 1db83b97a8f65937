//! Waits for operations that went by ring or by link. Those on mapped memory are complete when issued.

use super::targets::Peer;
use super::{Arrival, Result, Window};

impl Peer {
    /// Sets the target to work, so that several work at once.
    #[inline]
    pub(super) fn dispatch(&self, remotely: bool) {
        match &self.remote {
            Some(remote) => remote.dispatch(remotely),
            None if remotely => self.part.dispatch(),
            None => {}
        }
    }
}

impl Window {
    /// Waits until the results of this process's operations on `rank` are in place, in any epoch.
    #[inline(always)]
    pub fn complete_locally(&self, rank: usize) -> Result<()> {
        match self.targets.at_hand(rank) {
            Some(target) if !target.messaged => Ok(()),
            _ => self.await_fetches(rank),
        }
    }

    #[inline(never)]
    fn await_fetches(&self, rank: usize) -> Result<()> {
        self.complete_at(self.targets.get(rank)?, false)
    }

    /// Like [`complete_locally`](Self::complete_locally), except that for a rank on another node it
    /// does not wait, but gives something to ask while [polling](super::poll).
    #[inline(always)]
    pub fn begin_completing(&self, rank: usize) -> Result<Option<Arrival>> {
        let target = self.targets.get(rank)?;
        match &target.remote {
            Some(remote) => remote.arrival().map(Some),
            None => self.complete_at(target, false).map(|()| None),
        }
    }

    #[inline(always)]
    pub(super) fn complete_at(&self, target: &Peer, remotely: bool) -> Result<()> {
        if target.messaged { self.complete_messages(target, remotely) } else { Ok(()) }
    }

    #[inline]
    fn complete_messages(&self, target: &Peer, remotely: bool) -> Result<()> {
        match &target.remote {
            Some(remote) => remote.complete(remotely),
            None => target.part.complete(remotely).map_err(|error| self.team.group.explain(error)),
        }
    }

    /// Completes this process's operations on `targets`, all of them even if one fails: at a target
    /// for which `remotely` holds, there.
    #[inline]
    pub(super) fn complete_each<'a>(
        &self,
        targets: impl Iterator<Item = &'a Peer> + Clone,
        remotely: impl Fn(&Peer) -> bool,
    ) -> Result<()> {
        if !self.messaged {
            return Ok(());
        }
        if self.ranks() > 2 {
            targets.clone().for_each(|target| target.dispatch(remotely(target)));
        }
        targets.map(|target| self.complete_at(target, remotely(target))).fold(Ok(()), Result::and)
    }
}
