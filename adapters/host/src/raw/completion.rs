//! Waits for operations that took the ring. Those on mapped memory are complete when issued.

use super::window::Peer;
use super::{Result, Window};

impl Window {
    /// Waits until the results of this process's operations on `rank` are in place, in any epoch.
    #[inline(always)]
    pub fn complete_locally(&self, rank: usize) -> Result<()> {
        self.complete_at(self.target(rank)?, false)
    }

    #[inline(always)]
    pub(super) fn complete_at(&self, target: &Peer, remotely: bool) -> Result<()> {
        if target.part.is_ringed() { self.complete_ring(target, remotely) } else { Ok(()) }
    }

    #[inline(never)]
    fn complete_ring(&self, target: &Peer, remotely: bool) -> Result<()> {
        target.part.complete(remotely).map_err(|error| self.group.explain(error))
    }

    /// Completes this process's operations on `targets`, all of them even if one fails.
    #[inline]
    pub(super) fn complete_each<'a>(
        &self,
        targets: impl Iterator<Item = &'a Peer> + Clone,
        remotely: bool,
    ) -> Result<()> {
        if !self.ringed {
            return Ok(());
        }
        if remotely && self.ranks() > 2 {
            targets.clone().for_each(|target| target.part.dispatch());
        }
        targets.map(|target| self.complete_at(target, remotely)).fold(Ok(()), Result::and)
    }
}
