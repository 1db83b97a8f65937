//! What a link's lock guards: the requests that have gathered, the engine, and the target's notices.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use farside_core::collective::Health;
use farside_core::engine::{Batch, Control, Notice, Origin};
use farside_core::handshake::Offer;
use farside_core::window::Handle;
use farside_core::wire::Writer;
use farside_shm::stats::{FETCH_HIGH_WATER, Recorder};

use crate::port::{Buffer, CAPACITY, Port};
use crate::{Interest, Span, stats};

/// The fetches that can await their replies.
pub(crate) const FETCHES: usize = 1024;

/// What any target can take, and so all that may be assumed before it has said.
const LEAST_OFFER: Offer = Offer { capacity: Batch::MIN as u32, streams: false };

/// What changes under a link's lock.
pub(crate) struct End {
    pub(crate) port: Option<Port>,
    outbox: Buffer,
    /// The user's bytes, which go after so many of the outbox's and before the rest.
    stream: Span,
    before_stream: usize,
    origin: Box<Origin<FETCHES>>,
    pub(crate) offer: Offer,
    /// Whether an operation is part of the way out, so that nothing else may be added.
    pub(crate) busy: bool,
    /// How many flushes have been added.
    pub(crate) flushes: u64,
    /// Whether anything has been added since the last of them.
    pub(crate) dirty: bool,
    /// Whether the channel has left some of the last write, so that a poll will send the rest.
    pub(crate) blocked: bool,
    /// How often it has taken everything.
    pub(crate) emptied: u64,
    /// Whether its link is listed as having requests to send.
    pub(crate) listed: bool,
    /// What the target has said of locks and refusals, until a call on that window takes it.
    notices: Vec<(Handle, Notice)>,
}

// SAFETY: its only pointer is `stream`, whose bytes any thread may read until they have gone.
unsafe impl Send for End {}

impl End {
    pub(crate) fn new() -> Self {
        Self {
            port: None,
            outbox: Buffer::new(CAPACITY),
            stream: Span::EMPTY,
            before_stream: 0,
            origin: Box::default(),
            offer: LEAST_OFFER,
            busy: false,
            flushes: 0,
            dirty: false,
            blocked: false,
            emptied: 0,
            listed: false,
            notices: Vec::new(),
        }
    }

    /// Closes the channel, and lets go of every caller's buffers.
    pub(crate) fn abandon(&mut self) {
        self.origin.abandon();
        (self.port, self.stream) = (None, Span::EMPTY);
    }

    /// Whether the channel has taken every request.
    pub(crate) fn is_empty(&self) -> bool {
        self.outbox.is_empty()
    }

    /// Lets `request` add to a batch that the target can take.
    #[inline(always)]
    pub(crate) fn add<T>(
        &mut self,
        request: impl FnOnce(&mut Origin<FETCHES>, &mut Batch<'_>) -> T,
    ) -> T {
        self.dirty = true;
        self.outbox.fill(self.offer.capacity as usize, |bytes, len| {
            let mut batch = Batch { requests: Writer::new(bytes, *len), reply_room: 0 };
            let outcome = request(&mut self.origin, &mut batch);
            *len = batch.requests.written();
            outcome
        })
    }

    /// Has these bytes follow the requests so far.
    ///
    /// # Safety
    ///
    /// They are valid for reads until the end [has room](Self::has_room) again, or is abandoned.
    pub(crate) unsafe fn set_stream(&mut self, start: *const u8, len: usize) {
        (self.stream, self.before_stream) =
            (Span { start: start.cast_mut(), len }, self.outbox.pending().len());
    }

    /// Adds a request that carries no data, for which [`has_room`](Self::has_room) was true.
    pub(crate) fn control(&mut self, window: Handle, control: Control) {
        let added = self.add(|_, batch| batch.control(window, control));
        assert!(added, "the outbox had room");
        if control == Control::Flush {
            (self.flushes, self.dirty) = (self.flushes + 1, false);
            stats::ROUND_TRIPS.add(1);
        }
    }

    /// Whether `bytes` of requests, `fetches` of which fetch, can be added after the last.
    #[inline(always)]
    pub(crate) fn has_room(&self, bytes: usize, fetches: usize) -> bool {
        self.stream.len == 0
            && self.outbox.room() >= bytes + Batch::MIN
            && self.origin.fetching() + fetches <= FETCHES
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.port.is_some()
    }

    /// Takes the first notice on `window` from which `wanted` makes something.
    #[inline]
    pub(crate) fn take<T>(
        &mut self,
        window: Handle,
        wanted: impl Fn(Notice) -> Option<T>,
    ) -> Option<T> {
        let mut notices = self.notices.iter().enumerate();
        let (index, found) = notices.find_map(|(index, &(about, notice))| {
            Some((index, wanted(notice).filter(|_| about == window)?))
        })?;
        self.notices.swap_remove(index);
        Some(found)
    }

    /// Sends what the channel takes now, and has the reactor report room for the rest.
    pub(crate) fn send(&mut self) -> io::Result<()> {
        let Some(port) = &mut self.port else { return Ok(()) };
        FETCH_HIGH_WATER.raise(self.origin.fetching() as u64);
        let pending = self.outbox.pending();
        let (before, after) = pending.split_at(self.before_stream);
        // SAFETY: the outbox is borrowed, and the caller of `set_stream` vouches for the stream.
        let [before, stream, after] =
            unsafe { port.send([Span::to_read(before), self.stream, Span::to_read(after)])? };
        self.outbox.consume(pending.len() - before.len - after.len);
        (self.before_stream, self.stream) = (before.len, stream);
        self.blocked = !self.outbox.is_empty() || self.stream.len != 0;
        self.emptied += u64::from(!self.blocked);
        port.want(if self.blocked { Interest::IN | Interest::OUT } else { Interest::IN })
    }

    /// Takes in the replies that have come, and returns whether any answered more than a probe.
    pub(crate) fn receive(
        &mut self,
        flushed: &AtomicU64,
        probes: &mut Vec<(Handle, Health)>,
    ) -> io::Result<bool> {
        let Self { port: Some(port), origin, notices, .. } = self else { return Ok(false) };
        let (mut news, fetching) = (false, origin.fetching());
        loop {
            let landing = origin.landing().map_or(Span::EMPTY, |(start, len)| Span { start, len });
            // SAFETY: a result stays valid until its fetch is over or the link has broken.
            let Some((landed, more)) = (unsafe { port.receive(landing)? }) else { break };
            if landed != 0 {
                origin.landed(landed);
                news = true;
            }
            // Relaxed: only the holder of the link's lock writes it.
            let mut flushes = flushed.load(Relaxed);
            let read = origin.receive(port.inbox.pending(), &Recorder, |window, notice| {
                flushes += u64::from(matches!(notice, Notice::Flushed | Notice::Dropped));
                match notice {
                    Notice::Probed(health) => probes.push((window, health)),
                    _ => news = true,
                }
                keep(notices, window, notice);
            });
            port.inbox.consume(read.map_err(io::Error::other)?);
            // Pairs with `Link::has_flushed`.
            flushed.store(flushes, Release);
            if !more {
                break;
            }
        }
        Ok(news || origin.fetching() != fetching)
    }
}

/// Keeps a notice that a call will want. A window has at most one of each kind, so that they take
/// bounded memory.
#[inline(always)]
fn keep(notices: &mut Vec<(Handle, Notice)>, window: Handle, notice: Notice) {
    let is_same_kind: fn(&Notice) -> bool = match notice {
        Notice::Flushed | Notice::Probed(Health::Well | Health::Leaving) => return,
        // A part on a device has no station, and so its failure is kept for `Link::probe`.
        Notice::Probed(Health::Failed(_)) => |old| matches!(old, Notice::Probed(_)),
        // Only the first is reported.
        _ if notice.refusal().is_some() => |old| old.refusal().is_some(),
        // Each answers a lock, which is asked for only once the last answer has been taken.
        _ => |_| false,
    };
    if !notices.iter().any(|(about, old)| *about == window && is_same_kind(old)) {
        notices.push((window, notice));
    }
}
