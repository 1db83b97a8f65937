//! A buffer of requests, with room set aside for their replies.

use crate::collective::Tag;
use crate::lock::LockKind;
use crate::transfer::{Action, Cutter, Piece};
use crate::window::Handle;
use crate::wire::{self, Request, Stride, Verb, Writer};

const HEADER: u64 = (size_of::<Request>() + size_of::<Stride>()) as u64;

/// Requests being gathered. The buffer is large enough for them and all their replies together.
#[derive(Debug)]
pub struct Batch<'a> {
    /// The requests so far.
    pub requests: Writer<'a>,
    /// The most bytes that their replies can take.
    pub reply_room: u64,
}

impl Batch<'_> {
    /// The least buffer in which any request makes progress.
    pub const MIN: usize =
        HEADER as usize + 2 * crate::Element::MAX_SIZE + wire::reply_room(0) as usize;

    /// The bytes left for data after one more header and its reply, unless there is no such room.
    #[inline(always)]
    pub(super) fn data_room(&self) -> Option<u64> {
        self.requests.room().checked_sub(self.reply_room + HEADER + wire::reply_room(0))
    }

    #[inline(always)]
    pub(super) fn header(&mut self, verb: Verb, action: Action, window: Handle, piece: &Piece) {
        let (offset, blocks) = (piece.target.start.into(), (piece.len | piece.count << 48).into());
        self.requests.put(&Request { verb, action, window: window.0.into(), offset, blocks });
        if piece.count > 1 {
            self.requests.put(&Stride::new(piece.target.stride));
        }
    }

    /// Adds a check of the front of `cutter`. Returns false if the batch is full.
    pub(super) fn check(
        &mut self,
        verb: Verb,
        action: Action,
        window: Handle,
        cutter: &mut Cutter,
    ) -> bool {
        let Some(piece) = self.data_room().and_then(|_| take(cutter, Request::MAX_LEN)) else {
            return false;
        };
        self.header(verb, action, window, &piece);
        self.reply_room += wire::reply_room(0);
        true
    }

    /// Adds a request that carries no data. Returns false if the batch is full.
    pub fn control(&mut self, window: Handle, control: Control) -> bool {
        let verb = match control {
            Control::Lock(LockKind::Shared) => Verb::LockShared,
            Control::Lock(LockKind::Exclusive) => Verb::LockExclusive,
            Control::Unlock => Verb::Unlock,
            Control::Flush => Verb::Flush,
            Control::Overtake => Verb::Overtake,
            Control::Probe => Verb::Probe,
        };
        let fits = self.data_room().is_some();
        if fits {
            let nothing = Piece::contiguous(0, 0, core::ptr::null(), core::ptr::null_mut());
            self.header(verb, Action::PUT, window, &nothing);
            self.reply_room += wire::reply_room(0);
        }
        fits
    }

    /// Adds a signal from rank `from`, with as much of `payload` as fits, and returns how much that
    /// was: 0 if the batch is full.
    pub fn signal(&mut self, window: Handle, tag: Tag, from: u32, payload: &[u8]) -> usize {
        let room = self.data_room().unwrap_or(0).min(u32::MAX.into()) & !7;
        let payload = payload.get(..room as usize).unwrap_or(payload);
        if !payload.is_empty() {
            let (label, len) = ((tag as u64) << 32 | u64::from(from), payload.len() as u64);
            let piece = Piece::contiguous(label, len, core::ptr::null(), core::ptr::null_mut());
            self.header(Verb::Signal, Action::PUT, window, &piece);
            self.requests.rest().iter_mut().zip(payload).for_each(|(slot, &byte)| *slot = byte);
            self.requests.advance(wire::padded(len));
        }
        payload.len()
    }
}

/// The front of `cutter` that has at most `bytes` and that one request can describe.
#[inline(always)]
pub(super) fn take(cutter: &mut Cutter, bytes: u64) -> Option<Piece> {
    cutter.take(bytes.min(cutter.block_len().saturating_mul(Request::MAX_COUNT)))
}

/// A request that is not an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Joins the window's lock queue. Operations may follow at once, but a flush must end them.
    Lock(LockKind),
    /// Releases the lock, after everything sent before.
    Unlock,
    /// Asks for word once everything sent before is applied.
    Flush,
    /// Asks that a shared lock which still waits be granted to a [guest](crate::lock).
    Overtake,
    /// Asks for the window's health.
    Probe,
}
