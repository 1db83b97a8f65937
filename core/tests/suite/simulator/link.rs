//! The two engines between one origin and one target, and the bounded byte streams that join them.

use farside_core::Element;
use farside_core::engine::{Batch, FixedSession, Notice, Origin};
use farside_core::window::Handle;
use farside_core::wire::{self, Writer};
use fastrand::Rng;

use super::target::Visit;

/// One direction. Bytes leave the sender's buffer for the receiver's, which is no larger.
pub struct Stream {
    outbox: Vec<u8>,
    unsent: usize,
    inbox: Vec<u8>,
}

impl Stream {
    fn new(buffer: usize) -> Self {
        Self { outbox: vec![0; buffer], unsent: 0, inbox: Vec::new() }
    }

    /// Delivers some bytes, cut anywhere, and returns whether there were any.
    pub fn deliver(&mut self, rng: &mut Rng) -> bool {
        let most = self.unsent.min(self.outbox.len() - self.inbox.len());
        if most == 0 {
            return false;
        }
        let len = if rng.bool() { most } else { rng.usize(1..=most) };
        self.inbox.extend(&self.outbox[..len]);
        self.outbox.copy_within(len..self.unsent, 0);
        self.unsent -= len;
        true
    }
}

pub struct Link<const FETCHES: usize, const LOCKS: usize> {
    origin: Origin<FETCHES>,
    session: FixedSession<LOCKS>,
    pub requests: Stream,
    pub replies: Stream,
    /// The room reserved for replies to the batch that is being gathered.
    reply_room: u64,
}

impl<const FETCHES: usize, const LOCKS: usize> Link<FETCHES, LOCKS> {
    pub fn new(buffer: usize) -> Self {
        // Just enough for the longest reply, so that the session often has to stop and wait.
        let longest_fetch = (buffer - Batch::MIN + 2 * Element::MAX_SIZE) as u64;
        let replies = Stream::new(wire::reply_room(longest_fetch) as usize);
        let requests = Stream::new(buffer);
        let (origin, session) = (Origin::new(), FixedSession::default());
        Self { origin, session, requests, replies, reply_room: 0 }
    }

    /// Lets `add` gather requests. Returns its answer, and whether the batch grew.
    pub fn gather<T>(
        &mut self,
        add: impl FnOnce(&mut Origin<FETCHES>, &mut Batch) -> T,
    ) -> (T, bool) {
        let Stream { outbox, unsent, .. } = &mut self.requests;
        let reply_room = if *unsent == 0 { 0 } else { self.reply_room };
        let mut batch = Batch { requests: Writer::new(outbox, *unsent), reply_room };
        let answer = add(&mut self.origin, &mut batch);
        assert!(batch.reply_room <= batch.requests.room(), "the replies would not fit the batch");

        let grew = batch.requests.written() > *unsent;

        (*unsent, self.reply_room) = (batch.requests.written(), batch.reply_room);
        (answer, grew)
    }

    /// Sends what fits of the data of a stream, and returns how much that was.
    pub fn stream(&mut self, data: &[u8]) -> usize {
        let Stream { outbox, unsent, .. } = &mut self.requests;
        let len = data.len().min(outbox.len() - *unsent);
        outbox[*unsent..][..len].copy_from_slice(&data[..len]);
        (*unsent, self.reply_room) = (*unsent + len, 0);
        len
    }

    /// Runs the target's engine, and returns whether it read or wrote anything.
    pub fn serve(&mut self, windows: &Visit) -> bool {
        let Stream { outbox, unsent, .. } = &mut self.replies;
        let mut replies = Writer::new(outbox, *unsent);
        let read = self.session.serve(windows, &self.requests.inbox, &mut replies, &()).unwrap();
        self.requests.inbox.drain(..read);

        let written = replies.written() - *unsent;
        *unsent += written;

        read + written > 0
    }

    /// Runs the origin's engine, and returns whether it read anything.
    pub fn receive(&mut self, notify: impl FnMut(Handle, Notice)) -> bool {
        let read = self.origin.receive(&self.replies.inbox, &(), notify).unwrap();
        self.replies.inbox.drain(..read);
        read > 0
    }

    /// Whether no byte and no fetch is under way.
    pub fn is_idle(&self) -> bool {
        let is_empty = |stream: &Stream| stream.unsent == 0 && stream.inbox.is_empty();
        is_empty(&self.requests) && is_empty(&self.replies) && self.origin.fetching() == 0
    }
}
