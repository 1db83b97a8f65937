//! A target's end of a channel: the core's target engine, on this process's stations.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{Ordering::SeqCst, fence};

use farside_core::engine::{Lock, Session};
use farside_core::handshake::Offer;
use farside_core::transfer::Kind;
use farside_core::wire::{Request, Writer};
use farside_shm::lock;
use farside_shm::stats::Recorder;

use crate::port::{self, Buffer, CAPACITY, Port};
use crate::reactor::{Interest, Source};
use crate::station::{self, Serving};
use crate::{Channel, Span};

/// What a process that [serves](serve) can take.
pub const OFFER: Offer = Offer { capacity: CAPACITY as u32, streams: true };

/// The reads that one origin gets before the others have a turn.
const READS: usize = 16;

/// The sessions that have a ticket in line.
static WAITING: Mutex<Vec<&'static Inbound>> = Mutex::new(Vec::new());

pub(crate) struct Inbound {
    origin: u64,
    /// Empty once the channel has ended.
    end: Mutex<Option<Box<End>>>,
}

struct End {
    port: Port,
    outbox: Buffer,
    session: Session<Vec<Lock>>,
    /// Whether it is in [`WAITING`].
    listed: bool,
}

/// Serves the requests on `channel` until it ends. A [`Directory`](crate::Directory) knows who sends
/// them as `origin`.
pub fn serve(channel: Box<dyn Channel>, origin: u64) -> io::Result<()> {
    let inbound = Box::leak(Box::new(Inbound { origin, end: Mutex::new(None) }));
    let mut end = lock(&inbound.end);
    let port = Port::open(channel, Source::Inbound(inbound).enlist())?;
    let (outbox, session) = (Buffer::new(CAPACITY), Session::default());
    *end = Some(Box::new(End { port, outbox, session, listed: false }));
    Ok(())
}

/// Gives every session that waits for a lock the chance to take it.
pub(crate) fn grant() -> bool {
    let waiting = std::mem::take(&mut *lock(&WAITING));
    let unlisted = |inbound: &'static Inbound| {
        inbound.step(|end, serving| {
            end.listed = false;
            inbound.pump_end(end, serving, 0)
        })
    };
    waiting.into_iter().map(unlisted).fold(false, |any, granted| any | granted)
}

impl End {
    /// The bytes of the window that come next in a stream of `kind`, if one is under way.
    fn next_of_stream(&mut self, kind: Kind, serving: &Serving) -> io::Result<Span> {
        let Some(stream) = self.session.stream().filter(|stream| stream.kind() == kind) else {
            return Ok(Span::EMPTY);
        };
        let next = stream.next(serving).map_err(io::Error::other)?;
        Ok(next.map_or(Span::EMPTY, |(window, range)| window.span(range)))
    }

    fn streamed(&mut self, len: usize) {
        if let Some(stream) = self.session.stream() {
            stream.advance(len as u64);
        }
    }

    /// Sends the replies and whatever of a get follows them, and returns whether they all went.
    fn reply(&mut self, serving: &Serving) -> io::Result<bool> {
        let data = self.next_of_stream(Kind::Get, serving)?;
        if self.outbox.is_empty() && data.len == 0 {
            return Ok(true);
        }
        // An answer says that the stores before it are visible to every core of this node.
        fence(SeqCst);
        // SAFETY: the engine has checked the span, and `serving` keeps it in its window.
        let sent = unsafe { self.port.send(&mut self.outbox, data)? };
        self.streamed(sent);
        Ok(self.outbox.is_empty() && sent == data.len)
    }

    /// Runs the engine, and returns the bytes that it read and whether it wrote any.
    fn serve(&mut self, serving: &mut Serving) -> io::Result<(usize, bool)> {
        let Self { port, outbox, session, .. } = self;
        let read = outbox.fill(CAPACITY, |bytes, len| {
            let mut replies = Writer::new(bytes, *len);
            let read = session.serve(serving, port.inbox.pending(), &mut replies, &Recorder);
            *len = replies.written();
            read
        });
        serving.let_go();
        let read = read.map_err(io::Error::other)?;
        port.inbox.consume(read);
        Ok((read, !outbox.is_empty()))
    }
}

impl Inbound {
    /// Serves what has come, and returns whether that was more than probes.
    pub(crate) fn pump(&'static self) -> bool {
        self.step(|end, serving| self.pump_end(end, serving, READS))
    }

    pub(crate) fn check_channel(&self) {
        self.step(|end, _| end.port.check().map(|()| false));
    }

    fn pump_end(
        &'static self,
        end: &mut End,
        serving: &mut Serving,
        mut reads: usize,
    ) -> io::Result<bool> {
        let (mut served, mut stale) =
            (0, reads == 0 || !end.outbox.is_empty() || end.session.stream().is_some());
        // An origin that takes no replies is not read either, which pushes back on it alone.
        while end.reply(serving)? {
            if stale {
                let (read, replied) = end.serve(serving)?;
                served += read;
                // A lock released before the session was listed has sounded the alarm for nothing.
                let listed = end.session.is_waiting() && !std::mem::replace(&mut end.listed, true);
                if listed {
                    lock(&WAITING).push(self);
                }
                let unfinished = !end.port.inbox.is_empty()
                    || end.session.is_waiting()
                    || end.session.stream().is_some();
                stale = listed || (replied && unfinished);
                continue;
            }
            if reads == 0 {
                end.port.want(Interest::IN)?;
                return Ok(served > serving.probes() * size_of::<Request>());
            }
            let window = match end.port.inbox.is_empty() {
                true => end.next_of_stream(Kind::Put, serving)?,
                false => Span::EMPTY,
            };
            // SAFETY: the engine has checked the span, and `serving` keeps it in its window.
            match unsafe { end.port.receive(window)? } {
                Some((streamed, more)) => {
                    end.streamed(streamed);
                    (served, stale) = (served + streamed, true);
                    reads = if more { reads - 1 } else { 0 };
                }
                None => reads = 0,
            }
        }
        end.port.want(Interest::OUT).map(|()| true)
    }

    /// Does something on the channel. If that fails, so do the windows that the origin has locked.
    fn step(&self, step: impl FnOnce(&mut End, &mut Serving) -> io::Result<bool>) -> bool {
        let mut slot = lock(&self.end);
        let (Some(end), Ok(mut serving)) = (&mut *slot, Serving::new()) else { return false };
        let outcome = step(end, &mut serving);
        if let Err(error) = &outcome {
            end.session
                .locked()
                .for_each(|window| serving.lose(window, self.origin, port::fate(error)));
            *slot = None;
        }
        drop(slot);
        station::spread(serving);
        outcome.unwrap_or(true)
    }
}
