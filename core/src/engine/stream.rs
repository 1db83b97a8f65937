//! A long put, get or accumulate at its target, whose bytes move between the link and the window as
//! they come.

use core::ops::Range;

use super::exposed::try_apply;
use super::{Exposed, Windows};
use crate::transfer::{Action, Kind, Piece};
use crate::window::Handle;
use crate::wire::{self, Reason, Refusal, Writer};

/// A stream that has begun.
#[derive(Debug)]
pub struct Stream {
    pub(super) action: Action,
    pub(super) window: Handle,
    /// The displacements that have yet to move.
    pub(super) rest: Range<u64>,
    /// Whether the bytes go nowhere.
    pub(super) skipped: bool,
    /// The memory went away here, for this reason. A refusal cannot interrupt the data, so it waits.
    pub(super) lost: Option<(u64, Reason)>,
}

impl Stream {
    /// A get's bytes must be sent next. Those of the other kinds come next on the link.
    pub fn kind(&self) -> Kind {
        self.action.kind
    }

    /// The window, and the displacements of the next bytes, if an adapter may move those of a put or
    /// a get itself instead of through [`Session::serve`](super::Session::serve). They are checked as
    /// [`Exposed::apply`] requires.
    #[allow(clippy::type_complexity, reason = "the summary names the parts")]
    pub fn next<'w, W: Windows>(
        &mut self,
        windows: &'w W,
    ) -> Result<Option<(W::Window<'w>, Range<u64>)>, W::Error> {
        let Range { start, end } = self.rest;
        if self.skipped || start == end {
            return Ok(None);
        }
        let reason = match windows.window(self.window) {
            None => Reason::StaleWindow,
            Some(window) => {
                let (limit, reason) = match window.size() {
                    // The whole stream was found inside, so a part that it now passes has been withdrawn.
                    Some(size) => (size, Reason::StaleWindow),
                    None => (
                        window.region(start)?.map_or(0, |region| region.range().end),
                        Reason::NotAttached,
                    ),
                };
                let len = end.min(limit).saturating_sub(start);
                if len >= self.action.unit() {
                    return Ok(Some((window, start..start + len - len % self.action.unit())));
                }
                reason
            }
        };
        (self.skipped, self.lost) = (true, Some((start, reason)));
        Ok(None)
    }

    /// How many bytes have yet to move.
    pub fn left(&self) -> u64 {
        self.rest.end.wrapping_sub(self.rest.start)
    }

    /// Records that the first `len` of the [next](Self::next) bytes have moved.
    pub fn advance(&mut self, len: u64) {
        self.rest.start = self.rest.start.wrapping_add(len);
    }

    /// Moves what `input` holds of its operands, or what `replies` takes of a get. Returns whether the
    /// stream is over.
    pub(super) fn serve<W: Windows>(
        &mut self,
        windows: &W,
        input: &mut &[u8],
        replies: &mut Writer<'_>,
    ) -> Result<bool, W::Error> {
        let (action, puts) = (self.action, self.kind() != Kind::Get);
        while self.rest.start != self.rest.end {
            let room = if puts { input.len() as u64 } else { replies.room() };
            let room = room - room % action.unit();
            if room == 0 {
                return Ok(false);
            }
            let mut len = room.min(self.left());
            if let Some((window, next)) = self.next(windows)? {
                len = len.min(next.end - next.start);
                let piece =
                    Piece::contiguous(next.start, len, input.as_ptr(), replies.rest().as_mut_ptr());
                // SAFETY: `next` checked the block, and the side that is used has `len` bytes.
                if !unsafe { try_apply(&window, action, W::KERNELS.find(action)?, &piece)? } {
                    (self.skipped, self.lost) = (true, Some((next.start, Reason::StaleWindow)));
                    continue;
                }
            } else if !puts {
                replies.rest().iter_mut().take(len as usize).for_each(|byte| *byte = 0);
            }
            if puts {
                *input = input.get(len as usize..).unwrap_or_default();
            } else {
                replies.advance(len);
            }
            self.advance(len);
        }
        if let Some((offset, reason)) = self.lost {
            if replies.room() < wire::reply_room(0) {
                return Ok(false);
            }
            replies.refuse(self.window, action, reason, Refusal::at(offset));
        }
        Ok(true)
    }
}
