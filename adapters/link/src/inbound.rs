//! A target's end of a channel: the core's target engine, on this process's stations.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{Ordering::SeqCst, fence};

use farside_core::engine::{Lock, Session};
use farside_core::handshake::Offer;
use farside_core::transfer::Kind;
use farside_core::wire::{self, Request, Writer};
use farside_shm::lock;
use farside_shm::stats::Recorder;

use crate::port::{Buffer, CAPACITY, Port};
use crate::reactor::{Interest, Source};
use crate::station::{self, Serving};
use crate::{Channel, Span, fate};

/// What a process that [serves](serve) can take.
pub const OFFER: Offer = Offer { capacity: CAPACITY as u32, streams: true };

/// The reads that one origin gets before the others have a turn.
const READS: usize = 16;

/// The room for replies in the engine's first run.
const FIRST_REPLIES: usize = 2048;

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
    /// How many bytes of the engine's next reply have been sent already.
    sent_early: usize,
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
    *end = Some(Box::new(End { port, outbox, session, sent_early: 0, listed: false }));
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
        // The answer to a flush that follows the get goes in the same write, or it would add half a
        // round trip. The engine will give that answer too, which is then not sent again.
        let is_last = self
            .session
            .stream()
            .is_some_and(|stream| data.len != 0 && stream.left() == data.len as u64);
        let answer = is_last.then(|| wire::answer_to_flush(self.port.inbox.pending())).flatten();
        let answer = answer.as_ref().map_or(Span::EMPTY, |answer| Span::to_read(answer));
        // An answer says that the stores before it are visible to every core of this node.
        fence(SeqCst);
        let replies = Span::to_read(self.outbox.pending());
        // SAFETY: the engine has checked `data`, and `serving` keeps it in its window.
        let left = unsafe { self.port.send([replies, data, answer])? };
        self.outbox.consume(replies.len - left[0].len);
        self.streamed(data.len - left[1].len);
        self.sent_early += answer.len - left[2].len;
        Ok(left.iter().all(|span| span.len == 0))
    }

    /// Runs the engine, and returns the bytes that it read and whether it wrote any.
    fn serve(&mut self, serving: &mut Serving) -> io::Result<(usize, bool)> {
        let Self { port, outbox, session, sent_early, .. } = self;
        let mut served = 0;
        // Little room at first, because the engine fills what there is with the start of a long get.
        for room in [FIRST_REPLIES, CAPACITY] {
            let read = outbox.fill(room, |bytes, len| {
                let mut replies = Writer::new(bytes, *len);
                let read = session.serve(serving, port.inbox.pending(), &mut replies, &Recorder);
                *len = replies.written();
                read
            });
            serving.let_go();
            let read = read.map_err(io::Error::other)?;
            port.inbox.consume(read);
            served += read;
            if port.inbox.is_empty() || session.stream().is_some() {
                break;
            }
        }
        let replied = !outbox.is_empty();
        outbox.consume(std::mem::take(sent_early));
        Ok((served, replied))
    }
}

impl Inbound {
    /// Serves what has come, and returns whether that was more than probes.
    pub(crate) fn pump(&'static self, ready: Interest) -> bool {
        self.step(|end, serving| match end.port.is_blocked() && ready == Interest::IN {
            true => Ok(false),
            false => self.pump_end(end, serving, READS),
        })
    }

    /// Does something to the port, if there is one.
    pub(crate) fn tend(&self, tend: impl FnOnce(&mut Port) -> io::Result<()>) {
        self.step(|end, _| tend(&mut end.port).map(|()| false));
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
            end.session.locked().for_each(|window| serving.lose(window, self.origin, fate(error)));
            station::note_ended(self.origin, error);
            *slot = None;
        }
        drop(slot);
        station::spread(serving);
        outcome.unwrap_or(true)
    }
}
