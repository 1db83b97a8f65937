//! The target engine: checks and applies one origin's requests, trusting none of them.

use zerocopy::little_endian::U64;

use crate::Error;
use crate::kernel::{Kernel, Kernels};
use crate::lock::{LockKind, Ticket};
use crate::observe::{Event, Observer};
use crate::region::{self, Region};
use crate::transfer::{Action, Blocks, Kind, Piece};
use crate::window::Handle;
use crate::wire::{self, Again, Answer, Reason, Refusal, Reply, Request, Stride, Verb, Writer};

/// A target's windows, as an adapter shows them to the engine.
pub trait Windows {
    /// How the adapter itself can fail. That ends the link.
    type Error: From<Error>;
    /// One window.
    type Window<'a>: Exposed<Error = Self::Error>
    where
        Self: 'a;

    /// The element types that this target can accumulate.
    const KERNELS: &'static Kernels;

    /// The window that `handle` names, if it lives.
    fn window(&self, handle: Handle) -> Option<Self::Window<'_>>;
}

/// This rank's part of one window.
pub trait Exposed {
    /// How the adapter itself can fail.
    type Error;

    /// The part's size, or `None` if the window is dynamic.
    fn size(&self) -> Option<u64>;

    /// The attached region that holds `address`. Only a dynamic window is asked.
    fn region(&self, address: u64) -> Result<Option<Region>, Self::Error>;

    /// Carries out a piece, whose target blocks are displacements in bytes.
    ///
    /// # Safety
    ///
    /// They lie inside the part, or inside one region that [`region`](Self::region) gave during
    /// this call of [`Session::serve`].
    /// The rest is as [`apply::piece`](crate::apply::piece) requires.
    unsafe fn apply(
        &self,
        action: Action,
        kernel: Kernel,
        piece: &Piece,
    ) -> Result<(), Self::Error>;

    /// Joins the part's [lock queue](crate::lock::LockQueue), unless it has none.
    fn request_lock(&self, kind: LockKind) -> Option<Ticket>;

    /// Whether a ticket's turn has come.
    fn is_granted(&self, ticket: Ticket) -> bool;

    /// Gives up a granted lock, and sees that other waiters learn of it.
    fn release_lock(&self, kind: LockKind);
}

#[derive(Debug)]
struct Lock {
    window: Handle,
    ticket: Ticket,
    granted: bool,
}

/// A request that is well formed but cannot be met.
struct Refused(Reason, Refusal);

impl From<Reason> for Refused {
    fn from(reason: Reason) -> Self {
        Self(reason, Refusal::default())
    }
}

/// A target's end of its link to one origin, which may hold or await `LOCKS` locks.
#[derive(Debug, Default)]
pub struct Session<const LOCKS: usize> {
    /// A record of the current operation was refused, so its later ones are skipped.
    skipping: bool,
    /// The request that an [`Again`] repeats.
    last: Option<Request>,
    locks: heapless::Vec<Lock, LOCKS>,
}

impl<const LOCKS: usize> Session<LOCKS> {
    /// Serves the whole requests at the front of `input` while `replies` has room to answer, and
    /// returns the bytes that they took. After an error the link is useless.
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
            let start = observer.start();
            let Some((request, mut piece, after)) = parse(rest, self.last)? else { break };
            let Request { verb, action, .. } = request;
            let operates = matches!(verb, Verb::Operate | Verb::OperateMore);
            let bytes = if operates { piece.bytes() } else { 0 };
            let fetched = if action.kind.fetches() { bytes } else { 0 };
            if replies.room() < wire::reply_room(fetched) {
                break;
            }
            let reply = |answer, reason, value| Reply::new(answer, reason, action, value);

            let handle = Handle(request.window.get());
            // A lock or a flush may come between an operation's records, and is no part of it.
            let in_operation = operates || matches!(verb, Verb::Check | Verb::CheckMore);
            self.skipping &= !matches!(verb, Verb::Operate | Verb::Check);
            piece.result = Blocks::packed(replies.data(), piece.len);
            let outcome = match (verb, windows.window(handle)) {
                _ if self.skipping && in_operation => Ok(()),
                (Verb::Flush, _) => {
                    replies.put(&reply(Answer::Flushed, Reason::None, handle.0));
                    Ok(())
                }
                (_, None) => Err(Reason::StaleWindow.into()),
                (Verb::LockShared, Some(window)) => self.lock(&window, handle, LockKind::Shared),
                (Verb::LockExclusive, Some(window)) => {
                    self.lock(&window, handle, LockKind::Exclusive)
                }
                (Verb::Unlock, Some(window)) => self.unlock(&window, handle),
                // SAFETY: `parse` found the operands in `input`, and the result has room above.
                (_, Some(window)) => unsafe { operate::<W>(&window, action, piece, operates)? },
            };
            if let Err(Refused(reason, figures)) = outcome {
                replies.put(&reply(Answer::Refused, reason, handle.0));
                replies.put(&figures);
                self.skipping |= in_operation;
            }
            if fetched != 0 && self.skipping {
                replies.put(&reply(Answer::Skipped, Reason::None, 0));
            } else if fetched != 0 {
                replies.put_data(action, fetched);
            }

            observer.record(event(verb, action, piece.count), bytes, start);
            rest = after;

            if operates {
                self.last = Some(request).filter(|_| piece.count == 1);
                if !self.skipping
                    && is_again(rest)
                    && let Some(last) = &mut self.last
                {
                    rest = repeat(windows, last, rest, replies, observer)?;
                }
            }
        }
        self.grant(windows, replies);
        Ok(input.len() - rest.len())
    }

    /// Tells the origin of locks whose turn has come. Call it when any route releases one.
    #[inline(always)]
    pub fn grant<W: Windows>(&mut self, windows: &W, replies: &mut Writer<'_>) {
        for lock in self.locks.iter_mut().filter(|lock| !lock.granted) {
            lock.granted = replies.room() >= size_of::<Reply>() as u64
                && windows.window(lock.window).is_some_and(|window| window.is_granted(lock.ticket));
            if lock.granted {
                replies.put(&Reply::new(Answer::Granted, Reason::None, Action::PUT, lock.window.0));
            }
        }
    }

    fn lock(&mut self, part: &impl Exposed, window: Handle, kind: LockKind) -> Result<(), Refused> {
        if self.locks.iter().any(|lock| lock.window == window) {
            return Err(Reason::AlreadyLocked.into());
        }
        // A ticket cannot be handed back, so make sure of a place for it first.
        if self.locks.is_full() {
            let figures = Refusal { limit: U64::new(LOCKS as u64), ..Refusal::default() };
            return Err(Refused(Reason::TooManyLocks, figures));
        }
        let ticket = part.request_lock(kind).ok_or(Reason::NoLocks)?;
        let _ = self.locks.push(Lock { window, ticket, granted: false });
        Ok(())
    }

    fn unlock(&mut self, part: &impl Exposed, window: Handle) -> Result<(), Refused> {
        let held = self.locks.iter().position(|lock| lock.window == window && lock.granted);
        part.release_lock(self.locks.swap_remove(held.ok_or(Reason::NotLocked)?).ticket.kind);
        Ok(())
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

    if let Verb::Operate | Verb::OperateMore = request.verb {
        if !is_possible(action, &piece) {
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
        Verb::Operate => Event::request(action.kind),
        Verb::OperateMore if blocks > 1 => Event::LayoutFragment,
        Verb::OperateMore => Event::DataFragment,
        _ => Event::Control,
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
