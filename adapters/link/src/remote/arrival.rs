//! Lets a caller ask later, and without waiting, whether the fetches issued so far have arrived.

use std::sync::Arc;

use farside_core::engine::Control;
use farside_shm::Result;

use super::{Bypass, Remote};
use crate::reactor;

/// The moment at which some fetches from one target have their results in place. Later ones do not
/// put it off.
pub struct Arrival {
    remote: Arc<Remote>,
    flush: u64,
    /// Stands for those that took the bypass, if any may have.
    mark: Option<u64>,
}

impl Remote {
    /// Sees that the fetches so far get on their way, and gives their arrival.
    pub fn arrival(self: &Arc<Self>) -> Result<Arrival> {
        if self.must_settle(false) {
            self.settle()?;
        }
        let mark = self.pending_bypass().map(Bypass::mark_fetches);
        let (link, flush) = (self.link, self.due(false));
        let mut end = link.enter().map_err(|_| {
            self.complete_bypass(false).err().unwrap_or_else(|| self.overseer.blame(self.rank))
        })?;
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
        Ok(Arrival { remote: Arc::clone(self), flush, mark })
    }
}

impl Arrival {
    /// How the fetches ended, if they have.
    #[inline]
    pub fn outcome(&self) -> Option<Result<()>> {
        let Remote { link, overseer, rank, .. } = &*self.remote;
        let flushed = link.has_flushed(self.flush);
        if !flushed && link.broken().is_none() {
            return None;
        }
        if let Some(mark) = self.mark
            && let Err(error) = self.remote.bypass_fetched(mark)?
        {
            return Some(Err(error));
        }
        Some(if flushed { self.remote.take_refusal() } else { Err(overseer.blame(*rank)) })
    }
}
