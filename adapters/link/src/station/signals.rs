//! Sends a station's signals, and keeps those that have come until they are taken.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use farside_core::collective::Tag;
use farside_shm::{Result, lock};

use super::Station;
use crate::Overseer;

/// The bytes that have come with each tag from each rank. No entry is empty.
#[derive(Default)]
pub(super) struct Inbox(Mutex<BTreeMap<(Tag, u32), VecDeque<u8>>>);

impl Inbox {
    pub(super) fn add(&self, tag: Tag, from: u32, payload: &[u8]) {
        lock(&self.0).entry((tag, from)).or_default().extend(payload);
    }

    /// Fills `payload`, if enough has come.
    fn take(&self, tag: Tag, from: u32, payload: &mut [u8]) -> bool {
        let mut all = lock(&self.0);
        let Some(bytes) = all.get_mut(&(tag, from)).filter(|bytes| bytes.len() >= payload.len())
        else {
            return false;
        };
        std::io::Read::read_exact(bytes, payload).expect("there are enough bytes");
        if bytes.is_empty() {
            all.remove(&(tag, from));
        }
        true
    }
}

impl Station {
    /// Sends `payload`, which is not empty, to rank `to`, behind the operations issued so far.
    /// This waits only while the link is full.
    pub fn signal(&self, tag: Tag, to: usize, mut payload: &[u8]) -> Result<()> {
        let link = self.link(to);
        while !payload.is_empty() {
            let mut end = link.enter().map_err(|_| self.blame(to))?;
            let taken = end.add(|_, batch| batch.signal(self.name, tag, self.rank as u32, payload));
            payload = &payload[taken..];
            if payload.is_empty() || !end.has_room(payload.len(), 0) {
                link.send(&mut end);
            }
        }
        Ok(())
    }

    /// Sends a short signal, unless that needs any waiting.
    pub(super) fn try_signal(&self, tag: Tag, to: usize, payload: &[u8]) {
        let link = self.link(to);
        if let Some(mut end) = link.try_enter(payload.len(), 0) {
            end.add(|_, batch| batch.signal(self.name, tag, self.rank as u32, payload));
            link.send(&mut end);
        }
    }

    /// Waits until the signals sent to rank `to` no longer depend on this process, which may then end.
    pub fn dispatched(&self, to: usize) {
        // A broken link is no error: a rank that has taken them may have ended already.
        self.link(to).await_sent();
    }

    /// Whether rank `from` has sent a signal that has not been taken.
    pub fn is_signalled(&self, tag: Tag, from: usize) -> bool {
        lock(&self.signals.0).contains_key(&(tag, from as u32))
    }

    /// Waits until signals from rank `from` fill `payload`.
    pub fn take(&self, tag: Tag, from: usize, payload: &mut [u8]) -> Result<()> {
        self.wait(from, tag != Tag::Leave, || self.signals.take(tag, from as u32, payload))
    }
}
