//! Fills and posts batches, and collects their replies.

use farside_core::engine::{Batch, Notice, Origin};
use farside_core::transfer::{Action, Piece};
use farside_core::window::Handle;
use farside_core::wire::Writer;

use super::{End, FETCHES};
use crate::ring::serve::read_failure;
use crate::ring::{Contents, INLINE, SLOTS, Slot, State};
use crate::stats::{self, Recorder};
use crate::{Error, Result};

impl End {
    /// The slot `index` places after the oldest.
    #[inline(always)]
    pub(super) fn slot(&self, index: usize) -> &'static Slot {
        &self.lane.slots[(self.oldest_slot + index) % SLOTS]
    }

    /// Lets `request` add to the batch being filled, if a slot is free, and says whether it did.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        request: impl FnOnce(&mut Origin<FETCHES>, &mut Batch<'_>) -> bool,
    ) -> bool {
        if self.posted == SLOTS {
            return false;
        }

        let mut batch = Batch {
            requests: Writer::new(&mut self.batch.0, self.filled),
            reply_room: self.reply_room,
        };
        let added = request(&mut self.engine, &mut batch);
        (self.filled, self.reply_room) = (batch.requests.written(), batch.reply_room);
        added
    }

    /// The rest of [`send`](super::Sender::send), for a piece that the batch cannot take whole.
    #[inline(never)]
    pub(super) unsafe fn send_in_parts(
        &mut self,
        window: Handle,
        rank: usize,
        action: Action,
        piece: Piece,
        mut first: bool,
    ) -> Result<()> {
        self.probe_if_due()?;
        if self.is_long(&piece) {
            // SAFETY: the promise made to `send`.
            return unsafe { self.send_long(window, rank, action, piece, first) };
        }
        stats::RING.add(first.into());
        let mut cutter = piece.cut(action.unit());
        while cutter.next_byte().is_some() {
            let blocks = cutter.blocks_left();
            // SAFETY: the promise made to `send`.
            if self.add(|engine, batch| unsafe {
                engine.send(batch, window, action, &mut cutter, first, &Recorder)
            }) {
                first = false;
                self.filled_blocks += (blocks - cutter.blocks_left()) as u32;
            } else if self.filled != 0 {
                self.post();
            } else {
                // Every slot is posted, or some fetches must be answered first.
                self.collect()?;
            }
        }
        Ok(())
    }

    /// Posts the batch being filled, if it has anything.
    #[inline(always)]
    pub(super) fn post(&mut self) {
        let (len, slot) = (self.filled, self.slot(self.posted));
        if len == 0 {
            return;
        }
        // SAFETY: a batch is begun only while a slot is free, and that is the origin's.
        unsafe { slot.write(&self.batch, len, self.streams()) };
        self.pass(Contents::Batch, len);
        (self.filled, self.reply_room) = (0, 0);
    }

    #[inline(always)]
    pub(super) fn pass(&mut self, contents: Contents, len: usize) {
        let batch = self.oldest.wrapping_add(self.posted as u32);
        self.slot(self.posted).pass(State::posted(batch, contents, len).streamed(self.streams()));
        self.finding.count(len);
        self.blocks[(self.oldest_slot + self.posted) % SLOTS] =
            std::mem::take(&mut self.filled_blocks);
        self.posted += 1;
        stats::RING_HIGH_WATER.raise(self.posted as u64);
        stats::FETCH_HIGH_WATER.raise(self.engine.fetching() as u64);
    }

    #[inline(always)]
    pub(super) fn drain(&mut self) -> Result<()> {
        self.post();
        while self.posted != 0 {
            self.collect()?;
        }
        Ok(())
    }

    /// Waits for the oldest batch and takes its replies. A failure breaks the lane.
    pub(super) fn collect(&mut self) -> Result<()> {
        let outcome = self.await_oldest().and_then(|state| {
            // SAFETY: a slot that has been served is the origin's.
            let replies = unsafe {
                if state.contents() == Contents::Bulk && state.len() > INLINE {
                    &*self.slot(0).body.get()
                } else {
                    self.slot(0).read(&mut self.replies, state.len());
                    &self.replies
                }
            };
            let replies = &replies.0[..state.len()];
            if state.contents() == Contents::Failed {
                return Err(read_failure(replies));
            }
            self.finding.count(replies.len());
            let refusals = &mut self.refusals;
            self.engine.receive(replies, &Recorder, |window, notice| {
                if let Notice::Refused(refusal) = notice
                    && refusals.iter().all(|&(handle, _)| handle != window)
                {
                    refusals.push((window, refusal));
                }
            })?;
            self.advance();
            Ok(())
        });
        outcome.inspect_err(|error| self.break_off(error))
    }

    /// Waits for the only slot that is posted, which brings no replies. A failure breaks the lane.
    pub(super) fn await_only(&mut self) -> Result<Contents> {
        let answer = self.await_oldest().inspect_err(|error| self.break_off(error))?;
        self.advance();
        Ok(answer.contents())
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.oldest = self.oldest.wrapping_add(1);
        self.posted -= 1;
        if self.posted + self.filled != 0 {
            self.oldest_slot = (self.oldest_slot + 1) % SLOTS;
        }
    }

    #[cold]
    fn break_off(&mut self, error: &Error) {
        // Withdraw what is posted, or the target would apply it after its epoch has ended. The
        // claim is refused only if its holder has died.
        let _claim = self.lane.turn.0.claim.lock(self.pid);
        self.lane.slots.iter().for_each(|slot| slot.pass(State(0)));
        self.engine.abandon();
        (self.posted, self.filled) = (0, 0);
        self.broken = Some(error.clone());
    }
}
