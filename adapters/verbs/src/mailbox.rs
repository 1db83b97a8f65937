//! What has arrived for one stream, and the bell that wakes a thread which waits for it.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use farside_core::ErrorClass;

use crate::{Error, Result};

/// The most bytes that may be on their way to a mailbox or in it.
pub(crate) const CREDIT: u32 = 512 << 10;
/// The capacity that an empty mailbox may keep.
const KEPT: usize = 32 << 10;

/// What a thread that is about to sleep waits for. A failure always wakes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interest {
    /// Bytes to receive.
    pub bytes: bool,
    /// Room to send.
    pub room: bool,
}

pub(crate) struct Mailbox {
    bytes: VecDeque<u8>,
    /// How many of this end's bytes the peer has received, modulo 2^32.
    pub(crate) granted: u32,
    failure: Option<Error>,
    interest: Option<Interest>,
    /// An eventfd, which is readable exactly while `rung`.
    bell: Arc<OwnedFd>,
    rung: bool,
}

impl Mailbox {
    pub(crate) fn new(bell: Arc<OwnedFd>) -> Self {
        Self {
            bytes: VecDeque::new(),
            granted: 0,
            failure: None,
            interest: None,
            bell,
            rung: false,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(crate) fn is_armed(&self) -> bool {
        self.interest.is_some()
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn arm(&mut self, interest: Interest) {
        if std::mem::take(&mut self.rung) {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
        self.interest = Some(interest);
    }

    pub(crate) fn wake(&mut self) {
        self.interest = None;
        if !std::mem::replace(&mut self.rung, true) {
            // The count is at most 1, so there is room.
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }

    /// Notes the first failure. Bytes that came before it can still be taken.
    pub(crate) fn fail(&mut self, error: &Error) {
        self.failure.get_or_insert_with(|| error.clone());
        self.wake();
    }

    pub(crate) fn grant(&mut self, granted: u32) {
        let more = std::mem::replace(&mut self.granted, granted) != granted;
        if more && self.interest.is_some_and(|interest| interest.room) {
            self.wake();
        }
    }

    /// Keeps `bytes` for later. Without `wake`, the caller sees to it that they are taken.
    pub(crate) fn keep(&mut self, bytes: &[u8], wake: bool) {
        if self.bytes.len() + bytes.len() > CREDIT as usize {
            self.fail(&Error::new(ErrorClass::Other, "it has sent more than it had credit for"));
        }
        if self.failure.is_none() && !bytes.is_empty() {
            self.bytes.extend(bytes);
            if wake && self.interest.is_some_and(|interest| interest.bytes) {
                self.wake();
            }
        }
    }

    /// Offers the oldest bytes to `take`, which says how many it wants.
    pub(crate) fn give(&mut self, mut take: impl FnMut(&[u8]) -> usize) {
        if !self.bytes.is_empty() {
            let (front, back) = self.bytes.as_slices();
            let taken = take(front);
            let taken = if taken == front.len() { taken + take(back) } else { taken };
            self.bytes.drain(..taken);
            if self.bytes.is_empty() {
                self.bytes.shrink_to(KEPT);
            }
        }
    }
}
