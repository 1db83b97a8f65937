//! The plain way through the target engine, for flushes and for operations on one block.
//!
//! It serves a request only if nothing is wrong with it and nothing is being skipped. At any other
//! it stops, having changed nothing, and leaves the verdict to the general way. Its arithmetic is
//! in `usize`, which is half the work on a 32-bit core.

use core::ops::Range;

use zerocopy::transmute;

use super::request::{Head, ONE_BLOCK, event, is_whole, word};
use crate::apply::STRICT;
use crate::engine::exposed::try_apply;
use crate::engine::{Exposed, Windows};
use crate::kernel::Kernel;
use crate::observe::{Event, Observer};
use crate::transfer::{Action, Kind, Piece};
use crate::wire::{Answer, Reason, Reply, Request, Verb, Writer};

const HEADER: usize = size_of::<Request>();
const REPLY: usize = size_of::<Reply>();

/// Serves the plain requests at the front of `input`, keeps `last` up to date, and returns the rest.
#[inline(always)]
pub(super) fn serve<'i, W: Windows>(
    last: &mut Head,
    windows: &W,
    input: &'i [u8],
    replies: &mut Writer<'_>,
    observer: &impl Observer,
) -> Result<&'i [u8], W::Error> {
    let output = replies.rest();
    if STRICT && !(input.as_ptr().addr() | output.as_ptr().addr()).is_multiple_of(8) {
        return Ok(input);
    }
    let room = output.len();
    let mut plain = Plain { last, windows, observer, input, output };
    while plain.flush() || plain.operation()? {}
    let (rest, written) = (plain.input, room - plain.output.len());
    replies.advance(written as u64);
    Ok(rest)
}

/// A place in the requests and one in the replies. Where alignment is [`STRICT`] both are aligned,
/// and stay so because records are padded.
struct Plain<'a, 'i, W, O> {
    last: &'a mut Head,
    windows: &'a W,
    observer: &'a O,
    input: &'i [u8],
    output: &'a mut [u8],
}

impl<W: Windows, O: Observer> Plain<'_, '_, W, O> {
    /// Serves the next request and its repeats, if it is an operation, and says whether it did.
    #[inline(always)]
    fn operation(&mut self) -> Result<bool, W::Error> {
        let (head, len, header) = match self.again(*self.last) {
            Some((head, len)) => (head, len, 8),
            None if self.input.len() < HEADER => return Ok(false),
            // SAFETY: the header has arrived.
            None => match unsafe { [self.word(0), self.word(1), self.word(2)] } {
                [_, _, blocks] if blocks >> 32 != ONE_BLOCK => return Ok(false),
                [first, offset, blocks] => {
                    (Head::new(first, offset), blocks as u32 as usize, HEADER)
                }
            },
        };
        let Some((verb @ (Verb::Operate | Verb::OperateMore), action)) = head.decode() else {
            return Ok(false);
        };
        let kernel = W::KERNELS.get(action.element, action.op);
        let Some((kernel, window)) = kernel.zip(self.windows.window(head.window)) else {
            return Ok(false);
        };
        let range = narrow(match window.size() {
            Some(size) => 0..size,
            None => window.region(head.offset)?.map_or(0..0, |region| region.range()),
        });
        let reach = Reach { window, kernel, range, verb, action };
        // The commonest kinds have loops of their own, in which the kind is no question.
        let of = |action| Reach { action, ..reach };
        match action.kind {
            _ if action == Action::PUT => self.run(&of(Action::PUT), head, len, header),
            _ if action == Action::GET => self.run(&of(Action::GET), head, len, header),
            Kind::Accumulate => {
                self.run(&of(Action { kind: Kind::Accumulate, ..action }), head, len, header)
            }
            _ => self.run(&of(action), head, len, header),
        }
    }

    /// Serves a block and then its repeats, and says whether it served the first.
    #[inline(always)]
    fn run(
        &mut self,
        reach: &Reach<W::Window<'_>>,
        mut head: Head,
        mut len: usize,
        mut header: usize,
    ) -> Result<bool, W::Error> {
        let before = self.input.len();
        while self.block(reach, head, len, header)?
            && let Some(again) = self.again(head)
        {
            ((head, len), header) = (again, 8);
        }
        Ok(self.input.len() != before)
    }

    /// Serves the request for `len` bytes whose `header` has arrived, and says whether it could.
    #[inline(always)]
    fn block(
        &mut self,
        Reach { window, kernel, range, verb, action }: &Reach<W::Window<'_>>,
        head: Head,
        len: usize,
        header: usize,
    ) -> Result<bool, W::Error> {
        let (start, action) = (self.observer.start(), *action);
        // Below this, nothing here overflows.
        if !((1..1 << 30).contains(&len) && is_whole(action, len as u32)) {
            return Ok(false);
        }
        let Ok(offset) = usize::try_from(head.offset) else { return Ok(false) };
        if offset < range.start || range.end < len || offset > range.end - len {
            return Ok(false);
        }
        let request = header + (len * action.operands() as usize).next_multiple_of(8);
        let reply = if action.kind.fetches() { REPLY + len.next_multiple_of(8) } else { 0 };
        let Some(rest) = self.input.get(request..).filter(|_| self.output.len() >= reply) else {
            return Ok(false);
        };
        let operands = self.input.as_ptr().wrapping_add(header);
        let result = self.output.as_mut_ptr().wrapping_add(REPLY);
        // SAFETY: the block is whole elements inside the window, its operands are in the input, and
        // its reply has room.
        unsafe {
            let piece = Piece::contiguous(offset as u64, len as u64, operands, result);
            if !try_apply(window, action, *kernel, &piece)? {
                return Ok(false);
            }
            if reply != 0 {
                self.reply(Reply::new(Answer::Data, Reason::None, action, len as u32), reply);
            }
        }
        self.observer.record(event(*verb, action, 1), len as u64, start);
        (*self.last, self.input) = (head, rest);
        Ok(true)
    }

    /// Serves the next request if it is a flush, and says whether it did.
    #[inline(always)]
    fn flush(&mut self) -> bool {
        let Some(rest) = self.input.get(HEADER..) else { return false };
        // SAFETY: the header has arrived.
        let reply = unsafe { Head::flush(self.word(0), self.word(2)) };
        let Some(reply) = reply.filter(|_| self.output.len() >= REPLY) else { return false };
        let start = self.observer.start();
        // SAFETY: the reply has room.
        unsafe { self.reply(reply, REPLY) };
        self.observer.record(Event::Control, 0, start);
        self.input = rest;
        true
    }

    /// The next request's head and length, if it repeats `last`.
    #[inline(always)]
    fn again(&self, last: Head) -> Option<(Head, usize)> {
        // SAFETY: the word has arrived.
        let word = (self.input.len() >= 8).then(|| unsafe { self.word(0) })?;
        last.again(word).map(|(head, len)| (head, len as usize))
    }

    /// Word `index` of the input.
    ///
    /// # Safety
    ///
    /// It has arrived.
    #[inline(always)]
    unsafe fn word(&self, index: usize) -> u64 {
        // SAFETY: the caller's promise, and the type's.
        unsafe { word(self.input.as_ptr().add(8 * index), STRICT) }
    }

    /// Appends a reply of `len` bytes, of which the data is in place.
    ///
    /// # Safety
    ///
    /// They have room, and are one or more whole words.
    #[inline(always)]
    unsafe fn reply(&mut self, reply: Reply, len: usize) {
        let output = core::mem::take(&mut self.output);
        let (place, word): (*mut u64, u64) = (output.as_mut_ptr().cast(), transmute!(reply));
        // SAFETY: the caller found the room, and the type says when the place is aligned.
        unsafe {
            if STRICT {
                place.write(word)
            } else {
                place.write_unaligned(word)
            }
            self.output = output.get_unchecked_mut(len..);
        }
    }
}

/// What a request and its repeats have in common, found once.
struct Reach<E> {
    window: E,
    kernel: Kernel,
    /// The part, or the region that holds the first block.
    range: Range<usize>,
    verb: Verb,
    action: Action,
}

/// As much of `range` as a `usize` can say.
#[inline(always)]
fn narrow(range: Range<u64>) -> Range<usize> {
    let narrow = |bound| usize::try_from(bound).unwrap_or(usize::MAX);
    narrow(range.start)..narrow(range.end)
}
