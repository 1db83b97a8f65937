//! The shortest way through the target engine: one common operation on one word, and a flush.
//!
//! That is what an origin sends when it then waits. Each such operation has code of its own, which
//! on a device has no loop, no call and no stack frame.

use zerocopy::transmute;

use super::Session;
use super::request::{Head, ONE_BLOCK, word};
use crate::engine::{Exposed, Lock, Windows};
use crate::observe::{Event, Observer};
use crate::transfer::{Action, Kind, Piece};
use crate::window::Storage;
use crate::wire::{Answer, Reason, Reply, Verb};
use crate::{Element, Op};

/// The words of a request's header.
const HEADER: usize = 3;

impl<S: Storage<Lock>> Session<S> {
    /// Does what [`serve`](Self::serve) would, in a third of the instructions, if `input` is exactly
    /// one of these, with a flush or without, or a flush alone:
    ///
    /// - a put or a get of 8 aligned bytes;
    /// - a sum or a fetch-and-add of one aligned 32- or 64-bit integer;
    /// - a compare-and-swap of one aligned 64-bit integer.
    ///
    /// It returns the words of `replies` that it wrote. `None` means that it has changed nothing, as
    /// it also does where anything would be refused.
    #[inline(always)]
    pub fn serve_short<W: Windows>(
        &mut self,
        windows: &W,
        input: &[u64],
        replies: &mut [u64; 3],
        observer: &impl Observer,
    ) -> Result<Option<usize>, W::Error> {
        if input.len() < HEADER || !self.is_plain::<W>() || self.is_waiting() {
            return Ok(None);
        }
        let first = read(&input[0]);
        macro_rules! one_of {
            ($($kind:ident $op:ident $($element:ident $len:literal)*;)*) => {$($(
                let action = Action { kind: Kind::$kind, op: Op::$op, element: Element::$element };
                if first as u32 == Head::codes(Verb::Operate, action) {
                    return self.operate_on_word(windows, (first, action, $len), input, replies, observer);
                }
            )*)*};
        }
        one_of! {
            Put Replace Byte 8;
            Get Replace Byte 8;
            GetAccumulate Sum I64 8 U64 8 I32 4 U32 4;
            Accumulate Sum I64 8 U64 8 I32 4 U32 4;
            CompareAndSwap Replace I64 8 U64 8;
        }
        Ok(flush(input).map(|reply| {
            observer.record(Event::Control, 0, observer.start());
            replies[0] = reply;
            1
        }))
    }

    /// The rest of that, for a request that begins with `first`, and so is for `action`.
    #[inline(always)]
    fn operate_on_word<W: Windows>(
        &mut self,
        windows: &W,
        (first, action, len): (u64, Action, u64),
        input: &[u64],
        replies: &mut [u64; 3],
        observer: &impl Observer,
    ) -> Result<Option<usize>, W::Error> {
        let (start, operands) = (observer.start(), action.operands() as usize);
        let Some(([_, offset, blocks, data @ ..], rest)) =
            input.split_at_checked(HEADER + operands)
        else {
            return Ok(None);
        };
        let (head, flushed) = (Head::new(first, read(offset)), flush(rest));
        if (rest.is_empty() || flushed.is_some())
            && read(blocks) == ONE_BLOCK << 32 | len
            && let Some(kernel) = W::KERNELS.get(action.element, action.op)
            && let Some(window) = windows.window(head.window)
            && let Ok(offset) = usize::try_from(head.offset)
            && offset.is_multiple_of(len as usize)
            // An aligned word lies inside if it begins before the last whole one ends.
            && window.size().is_some_and(|size| (offset as u64) < size & !(len - 1))
        {
            // The compiler knows that copies are aligned, and keeps them in registers.
            let (mut copies, mut result) = ([0u64; 2], 0u64);
            copies.iter_mut().zip(data).for_each(|(copy, operand)| *copy = *operand);
            let piece = Piece::contiguous(
                offset as u64,
                len,
                copies.as_ptr().cast(),
                (&raw mut result).cast(),
            );
            // SAFETY: the block is one element inside the window, and both buffers hold theirs.
            unsafe { window.apply(action, kernel, &piece)? };
            observer.record(Event::request(action.kind), len, start);
            self.last = head;

            let mut written = 0;
            if action.kind.fetches() {
                replies[0] = transmute!(Reply::new(Answer::Data, Reason::None, action, len as u32));
                (replies[1], written) = (result, 2);
            }
            if let Some(reply) = flushed {
                observer.record(Event::Control, 0, observer.start());
                (replies[written], written) = (reply, written + 1);
            }
            return Ok(Some(written));
        }
        Ok(None)
    }
}

#[inline(always)]
fn read(place: &u64) -> u64 {
    // SAFETY: a reference is valid and aligned.
    unsafe { word(core::ptr::from_ref(place).cast(), true) }
}

/// The reply to `input`, if that is exactly a flush.
#[inline(always)]
fn flush(input: &[u64]) -> Option<u64> {
    let [first, _, blocks] = input else { return None };
    Head::flush(read(first), read(blocks)).map(|reply| transmute!(reply))
}
