//! What has arrived for one stream, and whether the stream can do what it wants to.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use farside_core::ErrorClass;
use farside_link::{Interest, Watcher};

use crate::send_queue::SendQueue;
use crate::{Error, Result, lock};

/// The most bytes that may be on their way to a mailbox or in it.
pub(crate) const CREDIT: u32 = 512 << 10;
/// The capacity that an empty mailbox may keep.
const KEPT: usize = 32 << 10;

/// What stopped the last send, with the figure that must change.
#[derive(Clone, Copy)]
pub(crate) enum Obstacle {
    Credit { granted: u32 },
    Queue { completed: u64 },
}

pub(crate) struct Mailbox {
    bytes: VecDeque<u8>,
    /// How many of this end's bytes the peer has received, modulo 2^32.
    pub(crate) granted: u32,
    failure: Option<Error>,
    pub(crate) wanted: Option<(Watcher, Interest)>,
    pub(crate) obstacle: Option<Obstacle>,
    queue: Arc<Mutex<SendQueue>>,
    /// Whether the inbox has it on its list.
    pub(crate) is_candidate: bool,
}

impl Mailbox {
    pub(crate) fn new(queue: Arc<Mutex<SendQueue>>) -> Self {
        Self {
            bytes: VecDeque::new(),
            granted: 0,
            failure: None,
            wanted: None,
            obstacle: None,
            queue,
            is_candidate: false,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Notes the first failure. Bytes that came before it can still be taken.
    pub(crate) fn fail(&mut self, error: &Error) {
        self.failure.get_or_insert_with(|| error.clone());
    }

    fn lacks_credit(&self) -> bool {
        matches!(self.obstacle, Some(Obstacle::Credit { granted }) if granted == self.granted)
    }

    /// What of `interest` can be done, if the send queue has room.
    fn possible(&self, mut interest: Interest) -> Interest {
        if self.failure.is_none() && self.is_empty() {
            interest -= Interest::IN;
        }
        if self.failure.is_none() && self.lacks_credit() {
            interest -= Interest::OUT;
        }
        interest
    }

    /// If not, only a message or a call on the stream can make it ready.
    #[inline]
    pub(crate) fn may_be_ready(&self) -> bool {
        self.wanted.is_some_and(|(_, interest)| !self.possible(interest).is_empty())
    }

    /// What the stream wants to do and can. With `arm`, a send queue that it waits for will raise an
    /// event.
    #[inline]
    pub(crate) fn readiness(&mut self, arm: bool) -> Option<(Watcher, Interest)> {
        let (watcher, interest) = self.wanted?;
        let mut ready = self.possible(interest);
        if let (Some(Obstacle::Queue { completed }), None) = (self.obstacle, &self.failure) {
            let mut queue = lock(&self.queue);
            // After a failure it is ready, so that the next send reports that.
            let armed = if arm { queue.completions.arm() } else { Ok(()) };
            if armed.and_then(|()| queue.reap()).is_ok() && queue.completed() == completed {
                ready -= Interest::OUT;
            }
        }
        (!ready.is_empty()).then_some((watcher, ready))
    }

    pub(crate) fn keep(&mut self, bytes: &[u8]) {
        if self.bytes.len() + bytes.len() > CREDIT as usize {
            self.fail(&Error::new(ErrorClass::Other, "it has sent more than it had credit for"));
        }
        if self.failure.is_none() {
            self.bytes.extend(bytes);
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
