//! The target engine: checks and applies one origin's requests, trusting none of them.

use zerocopy::little_endian::U64;

use super::locks::{Lock, Locks};
use super::{Exposed, Stream, Windows};
use crate::Error;
use crate::collective::{Health, Tag};
use crate::lock::LockKind;
use crate::observe::{Event, Observer};
use crate::region;
use crate::transfer::{Action, Blocks, Kind, Piece};
use crate::window::{Handle, Storage};
use crate::wire::{self, Again, Answer, Reason, Refusal, Reply, Request, Stride, Verb, Writer};

/// A request that is well formed but cannot be met.
struct Refused(Reason, Refusal);

impl Refused {
    #[cold]
    fn tell(self, window: Handle, action: Action, replies: &mut Writer<'_>) {
        replies.put(&Reply::new(Answer::Refused, self.0, action, window.0));
        replies.put(&self.1);
    }
}

impl From<Reason> for Refused {
    fn from(reason: Reason) -> Self {
        Self(reason, Refusal::default())
    }
}

/// A target's end of its link to one origin. The locks that the origin holds or awaits go in `S`.
#[derive(Debug, Default)]
pub struct Session<S> {
    /// A record of the current operation was refused, so its later ones are skipped.
    skipping: bool,
    /// A lock was not granted, so everything is skipped up to the next flush, which gets this answer.
    dropping: Option<Answer>,
    /// The request that an [`Again`] repeats.
    last: Option<Request>,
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
            let start = observer.start();
            let Some((request, mut piece, after)) = parse(rest, self.last)? else { break };
            let Request { verb, action, .. } = request;
            let operates = matches!(verb, Verb::Operate | Verb::OperateMore);
            let fetched = if operates && action.kind.fetches() { piece.bytes() } else { 0 };
            if replies.room() < wire::reply_room(fetched) {
                break;
            }
            let handle = Handle(request.window.get());
            rest = after;
            if !operates {
                let (event, bytes) = self.control(windows, request, piece, replies)?;
                observer.record(event, bytes, start);
                continue;
            }

            piece.result = Blocks::packed(replies.data(), piece.len);
            // SAFETY: `parse` found the operands in `input`, and the result has room above.
            unsafe { self.fragment(windows, handle, verb, action, piece, replies)? };
            if fetched != 0 && self.skipping {
                replies.put(&Reply::new(Answer::Skipped, Reason::None, action, 0));
            } else if fetched != 0 {
                replies.put_data(action, fetched);
            }
            observer.record(event(verb, action, piece.count), piece.bytes(), start);

            self.last = Some(request).filter(|_| piece.count == 1);
            if !self.skipping
                && is_again(rest)
                && let Some(last) = &mut self.last
            {
                rest = repeat(windows, last, rest, replies, observer)?;
            }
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

    /// Checks a record of an operation, and carries it out if its verb says so. Afterwards
    /// `skipping` says whether it was left undone.
    ///
    /// # Safety
    ///
    /// As for [`operate`].
    #[inline(always)]
    unsafe fn fragment<W: Windows>(
        &mut self,
        windows: &W,
        handle: Handle,
        verb: Verb,
        action: Action,
        piece: Piece,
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
            Some(window) => unsafe { operate::<W>(&window, action, piece, applies)? },
            None => Err(Reason::StaleWindow.into()),
        };
        if let Err(refused) = outcome {
            refused.tell(handle, action, replies);
            self.skipping = true;
        }
        Ok(())
    }

    /// Serves a request that carries no operands, and says what to count it as. Only a check or a
    /// stream is part of an operation: the others may come between its records.
    #[inline(never)]
    fn control<W: Windows>(
        &mut self,
        windows: &W,
        Request { verb, action, window, .. }: Request,
        piece: Piece,
        replies: &mut Writer<'_>,
    ) -> Result<(Event, u64), W::Error> {
        let handle = Handle(window.get());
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
                if !(W::STREAMS && plain && is_possible(action, &piece)) {
                    return Err(Error::Malformed { what: "a stream that was not offered" }.into());
                }
                // SAFETY: nor does the request of a stream.
                unsafe { self.fragment(windows, handle, verb, action, piece, replies)? };
                let (start, skipped) = (piece.target.start, self.skipping);
                if action.kind == Kind::Get && skipped {
                    replies.put(&reply(Answer::Skipped, 0));
                } else {
                    if action.kind == Kind::Get {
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
                    Refused(reason, Refusal { limit, ..Refusal::default() })
                        .tell(handle, action, replies);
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
        let held = self.locks.request(&part, handle, kind);
        self.dropping = match held {
            Ok(true) => None,
            Ok(false) => Some(Answer::Dropped),
            // No grant will come, so the origin must not wait for one.
            Err(_) => Some(Answer::Flushed),
        };
        held.map(drop)
    }
}

/// A request, its piece, and the input after them.
type Parsed<'a> = (Request, Piece, &'a [u8]);

/// Splits one request, with its piece, off the front of `input` if all of it has arrived.
#[inline(always)]
fn parse(input: &[u8], last: Option<Request>) -> Result<Option<Parsed<'_>>, Error> {
    let header = if is_again(input) {
        let last = last.ok_or(Error::Malformed { what: "a repeat of nothing" })?;
        wire::read::<Again>(input)?.and_then(|(again, after)| Some((again.after(&last)?, after)))
    } else {
        wire::read::<Request>(input)?
    };
    let Some((request, mut rest)) = header else { return Ok(None) };
    let (len, count, action) = (request.block_len(), request.count(), request.action);
    let mut target = Blocks { start: request.offset.get(), stride: 0 };
    if count > 1 {
        let Some((stride, after)) = wire::read::<Stride>(rest)? else { return Ok(None) };
        (target.stride, rest) = (stride.get(), after);
    }
    let block = len * action.operands();
    let origin = Blocks::packed(rest.as_ptr(), block);
    let piece = Piece { len, count, target, origin, result: Blocks::default() };

    if let Verb::Operate | Verb::OperateMore | Verb::Signal = request.verb {
        if !is_possible(action, &piece) || (request.verb == Verb::Signal && action != Action::PUT) {
            return Err(Error::Malformed { what: "a fragment of impossible length" });
        }
        let data = usize::try_from(wire::padded(block * count)).ok();
        let Some(after) = data.and_then(|data| rest.get(data..)) else { return Ok(None) };
        rest = after;
    }
    Ok(Some((request, piece, rest)))
}

#[inline(always)]
fn is_again(input: &[u8]) -> bool {
    input.first() == Some(&(Verb::Again as u8))
}

/// Whether an origin engine could have sent a fragment of this length.
#[inline(always)]
fn is_possible(action: Action, piece: &Piece) -> bool {
    let (len, unit) = (piece.len, action.unit());
    let whole = match action.kind {
        Kind::CompareAndSwap => action.element.is_comparable() && len == unit && piece.count == 1,
        _ if unit.is_power_of_two() => len & (unit - 1) == 0,
        _ => len % unit == 0,
    };
    whole && (1..=u32::MAX.into()).contains(&piece.bytes())
}

#[inline(always)]
fn event(verb: Verb, action: Action, blocks: u64) -> Event {
    match verb {
        Verb::Operate | Verb::Stream => Event::request(action.kind),
        _ if blocks > 1 => Event::LayoutFragment,
        _ => Event::DataFragment,
    }
}

/// Serves the repeats of `last` at the front of `input`, with its window, kernel and region found
/// once, and returns the rest. Whatever is not plain sailing it leaves to [`Session::serve`].
#[inline(never)]
fn repeat<'a, W: Windows>(
    windows: &W,
    last: &mut Request,
    mut input: &'a [u8],
    replies: &mut Writer<'_>,
    observer: &impl Observer,
) -> Result<&'a [u8], W::Error> {
    let Request { verb, action, .. } = *last;
    let (Some(window), Ok(kernel)) =
        (windows.window(Handle(last.window.get())), W::KERNELS.find(action))
    else {
        return Ok(input);
    };
    let range = match window.size() {
        Some(size) => 0..size,
        None => window.region(last.offset.get())?.map_or(0..0, |region| region.range()),
    };
    let (operands, fetches) = (action.operands(), action.kind.fetches());
    while let Some((again, after)) = wire::read::<Again>(input)?
        && let Some(request) = again.after(last)
        && let len = request.block_len()
        && let Some(rest) = after.get(wire::padded(len * operands) as usize..)
    {
        let start = observer.start();
        let piece = Piece::contiguous(request.offset.get(), len, after.as_ptr(), replies.data());
        let answerable = !fetches || replies.room() >= wire::reply_room(len);
        if !(answerable && is_possible(action, &piece) && piece.lies_within(range.clone())) {
            break;
        }
        // SAFETY: the block is whole elements inside the window, its operands are in `input`, and
        // its result has room.
        unsafe { window.apply(action, kernel, &piece)? };
        if fetches {
            replies.put_data(action, len);
        }
        observer.record(event(verb, action, 1), len, start);
        (last.offset, input) = (request.offset, rest);
    }
    Ok(input)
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
) -> Result<Result<(), Refused>, W::Error> {
    let Ok(kernel) = W::KERNELS.find(action) else {
        return Ok(Err(Reason::UnsupportedElement.into()));
    };
    let run = |part: &Piece| match apply {
        // SAFETY: this is called below only on blocks found inside the part or a region.
        true => unsafe { window.apply(action, kernel, part) },
        false => Ok(()),
    };

    if let Some(size) = window.size() {
        if piece.lies_within(0..size) {
            return run(&piece).map(Ok);
        }
        let last = piece.target.at(piece.count.saturating_sub(1));
        let offset = if piece.target.stride < 0 { last } else { piece.target.start };
        let bytes =
            (last.wrapping_sub(piece.target.start) as i64).unsigned_abs().saturating_add(piece.len);
        let figures = Refusal { offset: offset.into(), bytes: bytes.into(), limit: size.into() };
        return Ok(Err(Refused(Reason::OutOfRange, figures)));
    }

    if window.region(piece.target.start)?.is_some_and(|region| piece.lies_within(region.range())) {
        return run(&piece).map(Ok);
    }
    let find = |address| window.region(address);
    let mut outcome = region::split(piece, action.unit(), find, |_, _| Ok(()))?;
    if outcome.is_ok() {
        outcome = region::split(piece, action.unit(), find, |_, part| run(part))?;
    }
    Ok(outcome.map_err(|address| {
        Refused(Reason::NotAttached, Refusal { offset: address.into(), ..Refusal::default() })
    }))
}
