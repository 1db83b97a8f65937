//! What an origin asks of a part that a device serves, where no [`Station`](crate::Station) is.

use farside_core::collective::{Failure, Health, Tag};
use farside_core::engine::{Control, Notice};
use farside_core::window::Handle;
use farside_shm::{Result, wait};

use super::Remote;
use crate::Link;

impl Remote {
    /// Sends the part a signal from rank `from`, behind the operations issued so far.
    pub fn signal(&self, tag: Tag, from: usize) -> Result<()> {
        let mut end = self.link.enter().map_err(|_| self.overseer.blame(self.rank))?;
        end.add(|_, batch| batch.signal(self.window, tag, from as u32, &[0]));
        self.link.send(&mut end);
        Ok(())
    }

    /// Waits until all that has been sent on its link has arrived, or never will.
    pub fn drain(&self) {
        let mut flush = None;
        let _ = wait::block(|| self.link.has_drained(self.window, &mut flush), || Ok(()));
    }
}

impl Link {
    /// The failure of `window` that an earlier call's probe has found. Otherwise this sends another.
    pub fn probe(&self, window: Handle) -> Option<Failure> {
        let mut end = self.try_enter(0, 0)?;
        let found = end.take(window, |notice| match notice {
            Notice::Probed(Health::Failed(failure)) => Some(failure),
            _ => None,
        });
        if found.is_none() {
            end.control(window, Control::Probe);
            self.send(&mut end);
        }
        found
    }
}
