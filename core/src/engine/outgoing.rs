//! Sends one operation across any number of batches, so that a refused one writes nothing.

use super::{Batch, Origin};
use crate::observe::Observer;
use crate::transfer::{Action, Cutter, Kind};
use crate::window::Handle;
use crate::wire::Verb;

/// One trip through all the pieces of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Has the target check every block.
    Check,
    /// Carries the operation out, unless a check was refused.
    Apply,
}

impl Pass {
    /// The passes of an operation of several fragments. It needs no check if it is `in_range`,
    /// which the origin knows for any window that is not dynamic.
    pub const fn all(in_range: bool) -> &'static [Self] {
        if in_range { &[Self::Apply] } else { &[Self::Check, Self::Apply] }
    }
}

/// How far [`Outgoing::send`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// To the end of the piece.
    All,
    /// The batch must be sent, or replies received, before it can go on.
    Full,
    /// These bytes of the origin's must follow the batch as they are, before any other record.
    Stream(*const u8, usize),
}

/// An operation on its way out. Until it has all gone, the link may carry no other.
#[derive(Debug)]
pub struct Outgoing {
    window: Handle,
    action: Action,
    /// The least length of a block that goes as a stream.
    long: u64,
    first: bool,
}

impl Outgoing {
    /// The most bytes in one stream.
    const LONGEST_STREAM: u64 = 1 << 30;

    /// Prepares to send `action` to `window`.
    #[inline]
    pub const fn new(window: Handle, action: Action) -> Self {
        Self { window, action, long: u64::MAX, first: true }
    }

    /// Has a put, a get or an accumulate send blocks of at least `len` bytes as streams, which neither
    /// end needs to buffer. The target must have [offered](crate::handshake::Offer::streams) that.
    #[inline]
    pub const fn streaming_from(mut self, len: u64) -> Self {
        self.long = len;
        self
    }

    /// Has the pieces that follow do `action` instead. They are still skipped if any before them is
    /// refused, which is what a [notification](crate::global::counter) needs.
    #[inline]
    pub const fn go_on_with(&mut self, action: Action) {
        self.action = action;
    }

    /// A stream is whole elements, and whole words so that it needs no padding.
    const fn grain(&self) -> u64 {
        let unit = self.action.unit();
        unit << 3u32.saturating_sub(unit.trailing_zeros())
    }

    /// Adds to `batch` what fits of a piece, whose target blocks are displacements in bytes.
    ///
    /// # Safety
    ///
    /// The piece's buffers are valid as [`Origin::send`] requires, and a stream's until it is sent.
    #[inline]
    pub unsafe fn send<const FETCHES: usize>(
        &mut self,
        pass: Pass,
        cutter: &mut Cutter,
        origin: &mut Origin<FETCHES>,
        batch: &mut Batch<'_>,
        observer: &impl Observer,
    ) -> Sent {
        let Self { window, action, .. } = *self;
        let long = if action.can_stream() { self.long.max(self.grain()) } else { u64::MAX };
        while cutter.next_byte().is_some() {
            let added = if pass == Pass::Check {
                let verb = if self.first { Verb::Check } else { Verb::CheckMore };
                batch.check(verb, action, window, cutter)
            } else if cutter.left_in_block() >= long
                && !cutter.left_in_block().is_multiple_of(self.grain())
            {
                // The odd bytes go first, so that the stream ends the block.
                let mut rest = *cutter;
                let odd = rest.take(cutter.left_in_block() % self.grain());
                // SAFETY: the caller's promise, passed on.
                let added = odd.is_some_and(|odd| unsafe {
                    origin.send_block(batch, window, action, &odd, self.first, observer)
                });
                if added {
                    *cutter = rest;
                }
                added
            } else if cutter.left_in_block() >= long {
                let len =
                    cutter.left_in_block().min(Self::LONGEST_STREAM / self.grain() * self.grain());
                let verb = if self.first { Verb::Stream } else { Verb::StreamMore };
                // SAFETY: the caller's promise, passed on.
                let piece = unsafe { origin.stream(batch, window, action, verb, cutter, len) };
                if let Some(piece) = piece.filter(|_| action.kind != Kind::Get) {
                    self.first = false;
                    return Sent::Stream(piece.origin.pointer(0), piece.len as usize);
                }
                piece.is_some()
            } else {
                // SAFETY: the caller's promise, passed on.
                unsafe { origin.send(batch, window, action, cutter, self.first, observer) }
            };
            if !added {
                return Sent::Full;
            }
            self.first = false;
        }
        Sent::All
    }
}
