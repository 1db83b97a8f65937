//! The target engine: checks and applies one origin's requests, trusting none of them.

mod plain;
mod request;
mod short;

use zerocopy::little_endian::U64;

use super::exposed::try_apply;
use super::locks::{Lock, Locks};
use super::{Exposed, Stream, Windows};
use crate::Error;
use crate::collective::{Health, Tag};
use crate::lock::LockKind;
use crate::observe::{Event, Observer};
use crate::region;
use crate::transfer::{Action, Blocks, Kind, Piece};
use crate::window::{Handle, Storage};
use crate::wire::{self, Answer, Reason, Refusal, Reply, Verb, Writer};
use request::{Head, event, is_possible, parse};

/// The bytes of replies that lead a get of at least `LONG` bytes. A kernel copies a write to the start of a
/// page, and most buffers begin near the start of one too. With a lead of only a few bytes, its copies on
/// AMD's processors take twice as long.
const LEAD: u64 = 128;
const LONG: u64 = 128 << 10;

/// Why a request that is well formed cannot be met.
type Unmet = (Reason, Refusal);

/// A target's end of its link to one origin. The locks that the origin holds or awaits go in `S`.
#[derive(Debug, Default)]
pub struct Session<S> {
    /// A record of the current operation was refused, so its later ones are skipped.
    skipping: bool,
    /// A lock was not granted, so everything is skipped up to the next flush, which gets this answer.
    dropping: Option<Answer>,
    /// The request that an [`Again`](wire::Again) repeats.
    last: Head,
    stream: Option<Stream>,
    locks: Locks<S>,
}

/// A session with room for `LOCKS` locks.
pub type FixedSession<const LOCKS: usize> = Session<heapless::Vec<Lock, LOCKS>>;

impl<S: Storage<Lock>> Session<S> {
    /// Serves the whole requests at the front of `input` while `replies` has room to answer, and
    /// returns the bytes that they took. After an error the link is useless.
    ///
    /// It also tells the origin of locks whose turn has come. So while any [waits](Self::is_waiting),
    /// call it whenever a route releases one, with no input if there is none.
    #[inline(always)]
    pub fn serve<W: Windows>(
        &mut self,
        windows: &W,
        input: &[u8],
        replies: &mut Writer<'_>,
        observer: &impl Observer,
    ) -> Result<usize, W::Error> {
        let mut rest = input;
        loop {
            if W::STREAMS
                && let Some(stream) = &mut self.stream
            {
                if !stream.serve(windows, &mut rest, replies)? {
                    // Nothing else may come between the bytes of a get.
                    if stream.kind() == Kind::Get {
                        return Ok(input.len() - rest.len());
                    }
                    break;
                }
                self.skipping = stream.skipped;
                self.stream = None;
            }
            if self.is_plain::<W>() {
                rest = plain::serve(&mut self.last, windows, rest, replies, observer)?;
            }
            if rest.is_empty() {
                break;
            }
            let Some(after) = self.record(windows, rest, replies, observer)? else { break };
            rest = after;
        }
        // A grant must not come before the answer that says to wait for it.
        if self.locks.any_in_line() && self.dropping.is_none() {
            self.locks.grant(windows, replies);
        }
        Ok(input.len() - rest.len())
    }

    /// Whether any of the origin's tickets is still in line.
    pub fn is_waiting(&self) -> bool {
        self.locks.any_in_line()
    }

    /// The windows whose lock the origin holds or awaits. If the link ends, they fail.
    pub fn locked(&self) -> impl Iterator<Item = Handle> {
        self.locks.windows()
    }

    /// The stream under way. An adapter may move its bytes itself once it has passed in all its
    /// input, for a put, or sent all its replies, for a get.
    #[inline]
    pub fn stream(&mut self) -> Option<&mut Stream> {
        self.stream.as_mut()
    }

    /// Whether the next request stands by itself.
    #[inline(always)]
    fn is_plain<W: Windows>(&self) -> bool {
        !self.skipping && self.dropping.is_none() && !(W::STREAMS && self.stream.is_some())
    }

    /// Serves any one request, and gives the input after it, unless it must wait.
    #[inline(never)]
    fn record<'a, W: Windows>(
        &mut self,
        windows: &W,
        input: &'a [u8],
        replies: &mut Writer<'_>,
        observer: &impl Observer,
    ) -> Result<Option<&'a [u8]>, W::Error> {
        let start = observer.start();
        let Some((head, verb, action, mut piece, after)) = parse(input, self.last)? else {
            return Ok(None);
        };
        let operates = matches!(verb, Verb::Operate | Verb::OperateMore);
        let fetched = if operates && action.kind.fetches() { piece.bytes() } else { 0 };
        if replies.room() < wire::reply_room(fetched) {
            return Ok(None);
        }
        if !operates {
            let (event, bytes) =
                self.control(windows, head.window, verb, action, &piece, replies)?;
            observer.record(event, bytes, start);
            return Ok(Some(after));
        }

        piece.result = Blocks::packed(replies.data(), piece.len);
        // SAFETY: `parse` found the operands in `input`, and the result has room above.
        unsafe { self.fragment(windows, head.window, verb, action, &piece, replies)? };
        if fetched != 0 && self.skipping {
            replies.put(&Reply::new(Answer::Skipped, Reason::None, action, 0));
        } else if fetched != 0 {
            replies.put_data(action, fetched);
        }
        observer.record(event(verb, action, piece.count), piece.bytes(), start);
        self.last = if piece.count == 1 { head } else { Head::default() };
        Ok(Some(after))
    }

    /// Checks a record of an operation, and carries it out if its verb says so. Afterwards
    /// `skipping` says whether it was left undone.
    ///
    /// # Safety
    ///
    /// As for [`operate`].
    unsafe fn fragment<W: Windows>(
        &mut self,
        windows: &W,
        handle: Handle,
        verb: Verb,
        action: Action,
        piece: &Piece,
        replies: &mut Writer<'_>,
    ) -> Result<(), W::Error> {
        if matches!(verb, Verb::Operate | Verb::Check | Verb::Stream) {
            self.skipping = false;
        }
        self.skipping |= self.dropping.is_some();
        if self.skipping {
            return Ok(());
        }
        let applies = matches!(verb, Verb::Operate | Verb::OperateMore);
        let outcome = match windows.window(handle) {
            // SAFETY: the caller's promise, passed on.
            Some(window) => unsafe { operate::<W>(&window, action, *piece, applies)? },
            None => Err((Reason::StaleWindow, Refusal::default())),
        };
        if let Err((reason, figures)) = outcome {
            replies.refuse(handle, action, reason, figures);
            self.skipping = true;
        }
        Ok(())
    }

    /// Serves a request that carries no operands, and says what to count it as. Only a check or a
    /// stream is part of an operation: the others may come between its records.
    #[inline(always)]
    fn control<W: Windows>(
        &mut self,
        windows: &W,
        handle: Handle,
        verb: Verb,
        action: Action,
        piece: &Piece,
        replies: &mut Writer<'_>,
    ) -> Result<(Event, u64), W::Error> {
        let reply = |answer, value| Reply::new(answer, Reason::None, action, value);
        match verb {
            Verb::Flush => {
                replies.put(&reply(self.dropping.take().unwrap_or(Answer::Flushed), handle.0));
            }
            // SAFETY: a check applies nothing.
            Verb::Check | Verb::CheckMore => unsafe {
                self.fragment(windows, handle, verb, action, piece, replies)?;
            },
            Verb::Stream | Verb::StreamMore => {
                let plain = action.can_stream() && piece.count == 1 && piece.len.is_multiple_of(8);
                if !(W::STREAMS && plain && is_possible(action, piece)) {
                    return Err(Error::Malformed { what: "a stream that was not offered" }.into());
                }
                // SAFETY: the request of a stream applies nothing.
                unsafe { self.fragment(windows, handle, verb, action, piece, replies)? };
                let (start, skipped) = (piece.target.start, self.skipping);
                if action.kind == Kind::Get && skipped {
                    replies.put(&reply(Answer::Skipped, 0));
                } else {
                    if action.kind == Kind::Get {
                        let fills = piece.len >= LONG && replies.room() > LEAD;
                        for _ in 1..if fills { LEAD / size_of::<Reply>() as u64 } else { 0 } {
                            replies.put(&reply(Answer::Filler, 0));
                        }
                        replies.put(&reply(Answer::Data, piece.len as u32));
                    }
                    let rest = start..start.wrapping_add(piece.len);
                    self.stream =
                        Some(Stream { action, window: handle, rest, skipped, lost: None });
                }
                return Ok((event(verb, action, 1), piece.len));
            }
            Verb::Probe => {
                let health = windows.window(handle).map_or(Health::Leaving, |part| part.health());
                replies.put(&reply(Answer::Probed, handle.0));
                replies.put(&U64::new(health.encode()));
            }
            Verb::Signal => {
                let label = piece.target.start;
                let tag = Tag::ALL.get((label >> 32) as usize);
                let &tag = tag.ok_or(Error::Malformed { what: "a signal with an unknown tag" })?;
                // SAFETY: `parse` found the payload in the input, which is still borrowed.
                let payload = unsafe {
                    core::slice::from_raw_parts(piece.origin.pointer(0), piece.len as usize)
                };
                if let Some(part) = windows.window(handle) {
                    part.signal(tag, label as u32, payload);
                }
                return Ok((Event::Signal, piece.len));
            }
            _ if self.dropping.is_some() => {}
            Verb::Overtake => self.locks.overtake(handle),
            _ => {
                if let Err(reason) = self.lock(windows, handle, verb) {
                    let limit = U64::new(self.locks.len() as u64);
                    replies.refuse(handle, action, reason, Refusal { limit, ..Refusal::default() });
                }
            }
        }
        Ok((Event::Control, 0))
    }

    /// Serves a lock or an unlock.
    fn lock<W: Windows>(&mut self, windows: &W, handle: Handle, verb: Verb) -> Result<(), Reason> {
        let part = windows.window(handle).ok_or(Reason::StaleWindow)?;
        let kind = match verb {
            Verb::LockShared => LockKind::Shared,
            Verb::LockExclusive => LockKind::Exclusive,
            _ => return self.locks.release(&part, handle),
        };
        let held = loop {
            let held = self.locks.request(&part, handle, kind);
            if held != Err(Reason::TooManyLocks) || !self.locks.forget_one(windows) {
                break held;
            }
        };
        self.dropping = match held {
            Ok(true) => None,
            Ok(false) => Some(Answer::Dropped),
            // No grant will come, so the origin must not wait for one.
            Err(_) => Some(Answer::Flushed),
        };
        held.map(drop)
    }
}

/// Checks all of a piece, and then, if `apply`, carries it out.
///
/// # Safety
///
/// If `apply`, the piece is whole elements and its operands and results are valid.
#[inline(always)]
unsafe fn operate<W: Windows>(
    window: &W::Window<'_>,
    action: Action,
    piece: Piece,
    apply: bool,
) -> Result<Result<(), Unmet>, W::Error> {
    let Ok(kernel) = W::KERNELS.find(action) else {
        return Ok(Err((Reason::UnsupportedElement, Refusal::default())));
    };
    let run = |part: &Piece| match apply {
        // SAFETY: this is called below only on blocks found inside the part or a region.
        true => unsafe { try_apply(window, action, kernel, part) },
        false => Ok(true),
    };
    let verdict =
        |lasted| if lasted { Ok(()) } else { Err((Reason::StaleWindow, Refusal::default())) };

    if let Some(size) = window.size() {
        if piece.lies_within(0..size) {
            return run(&piece).map(verdict);
        }
        let last = piece.target.at(piece.count.saturating_sub(1));
        let offset = if piece.target.stride < 0 { last } else { piece.target.start };
        let bytes =
            (last.wrapping_sub(piece.target.start) as i64).unsigned_abs().saturating_add(piece.len);
        let figures = Refusal { offset: offset.into(), bytes: bytes.into(), limit: size.into() };
        return Ok(Err((Reason::OutOfRange, figures)));
    }

    if window.region(piece.target.start)?.is_some_and(|region| piece.lies_within(region.range())) {
        return run(&piece).map(verdict);
    }
    let find = |address| window.region(address);
    let mut outcome = region::split(piece, action.unit(), find, |_, _| Ok(()))?;
    if outcome.is_ok() {
        let mut lasted = true;
        outcome = region::split(piece, action.unit(), find, |_, part| {
            lasted = lasted && run(part)?;
            Ok(())
        })?;
        if !lasted {
            return Ok(verdict(lasted));
        }
    }
    Ok(outcome.map_err(|address| (Reason::NotAttached, Refusal::at(address))))
}
