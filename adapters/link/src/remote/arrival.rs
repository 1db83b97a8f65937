//! Lets a caller ask later, and without waiting, whether the fetches issued so far have arrived.

use std::sync::Arc;

use farside_core::engine::Control;
use farside_shm::Result;

use super::Remote;
use crate::reactor;

/// The moment at which some fetches from one target have their results in place. Later ones do not
/// put it off.
pub struct Arrival {
    remote: Arc<Remote>,
    flush: u64,
}

impl Remote {
    /// Sees that the fetches so far get on their way, and gives their arrival.
    pub fn arrival(self: &Arc<Self>) -> Result<Arrival> {
        if self.must_settle(false) {
            self.settle()?;
        }
        self.complete_bypass(false)?;
        let (link, flush) = (self.link, self.due(false));
        let mut end = link.enter().map_err(|_| self.overseer.blame(self.rank))?;
        if end.flushes < flush {
            end.control(self.window, Control::Flush);
            // The first goes at once, so that it overlaps the caller's work. Those that follow it
            // gather until it is answered.
            if link.has_flushed(flush - 1) {
                link.send(&mut end)
            } else {
                link.send_later(&mut end)
            }
        }
        reactor::expect_traffic();
        Ok(Arrival { remote: Arc::clone(self), flush })
    }
}

impl Arrival {
    /// How the fetches ended, if they have.
    #[inline]
    pub fn outcome(&self) -> Option<Result<()>> {
        let Remote { link, overseer, rank, .. } = &*self.remote;
        if link.has_flushed(self.flush) {
            return Some(self.remote.take_refusal());
        }
        link.broken().map(|_| Err(overseer.blame(*rank)))
    }
}
