//! Sends long blocks: straight through the slots, or with the cross-memory calls where that is faster.

use std::time::Instant;

use farside_core::engine::Batch;
use farside_core::transfer::{Action, Kind, Piece};
use farside_core::window::Handle;
use farside_core::wire::Writer;

use super::End;
use crate::ring::{BODY, Contents, INLINE, SLOTS};
use crate::stats::{self, Recorder};
use crate::{Result, wait};

/// From this length a block that finds the lane empty is not gathered with others, and from the next
/// no block is. Below them a copy to another core's cache is slow, or a batch too small.
pub(super) const BULK: u64 = 2 << 10 | 256;
const ALWAYS_BULK: u64 = 8 << 10;
/// From this length a copy is left to the kernel where a [`Race`] would not tell: in a crowd. If the target
/// is not listening, so is any that is longer than a batch. An accumulate of this length fills the ring.
const LONG: u64 = 128 << 10;
/// The most bytes that go one way before the choice is made again.
const SLICE: u64 = 8 << 20;

#[derive(Clone, Copy)]
enum Way {
    Ring,
    /// Through the ring, but past the caches.
    Streamed,
    /// With the cross-memory calls.
    Kernel,
}

/// Beside the ring as it is, a copy may go by the kernel, and an accumulate through the ring but streamed,
/// which a full ring may favour where a [probe](super::probe) does not. Which way is faster depends on the
/// machine, on where the two ranks run just now, and on whether the data fits their caches. So both are
/// tried now and then, for each class of lengths.
#[derive(Clone, Copy, Default)]
struct Race {
    turns: u8,
    /// The least time for a byte, by the other way and by the ring, in the latest trial.
    best: [f32; 2],
}

/// A race for puts, one for gets and one for accumulates, for each power of two up to a slice.
#[derive(Default)]
pub(super) struct Races([[Race; (SLICE / BULK).ilog2() as usize + 2]; 3]);

impl Races {
    fn of(&mut self, kind: Kind, len: u64) -> &mut Race {
        let class = len.clamp(BULK, SLICE).ilog2() - BULK.ilog2();
        &mut self.0[if kind.is_atomic() { 2 } else { usize::from(kind.fetches()) }][class as usize]
    }
}

impl Race {
    /// A way's first turn finds the caches as the other left them.
    const TRIES: u8 = 3;

    /// Whether the next turn takes the ring, and whether it is a trial.
    fn next(&mut self) -> (bool, bool) {
        let turn = self.turns;
        self.turns = turn.wrapping_add(1);
        if turn == 0 {
            self.best = [f32::INFINITY; 2];
        }
        match turn / Self::TRIES {
            way @ 0..2 => (way == 1, true),
            _ => (self.best[1] < self.best[0], false),
        }
    }
}

impl End {
    /// Whether a piece is for [`send_long`](Self::send_long).
    #[inline(always)]
    pub(super) fn is_long(&self, piece: &Piece) -> bool {
        piece.len >= ALWAYS_BULK || (piece.len >= BULK && self.posted + self.filled == 0)
    }

    /// Like [`send`](super::Sender::send), for such a piece.
    pub(super) unsafe fn send_long(
        &mut self,
        window: Handle,
        rank: usize,
        action: Action,
        piece: Piece,
        mut first: bool,
    ) -> Result<()> {
        let races = self.experience.is_listening() && !wait::is_crowded();
        let Some(other_way) = self.other_way(action.kind, piece.len, races) else {
            // SAFETY: the promise made to `send`.
            return unsafe { self.send_in_bulk(window, action, piece, first) };
        };
        let mut cutter = piece.cut(action.unit());
        while let Some(slice) = cutter.take(SLICE) {
            let (by_ring, is_trial) = if races && self.experience.is_listening() {
                self.races.of(action.kind, piece.len).next()
            } else {
                (false, false)
            };
            let began = is_trial.then(Instant::now);
            // SAFETY: the promise made to `send`.
            unsafe {
                match if by_ring { Way::Ring } else { other_way } {
                    Way::Ring => self.send_in_bulk(window, action, slice, first),
                    Way::Streamed => {
                        self.streaming(|end| end.send_in_bulk(window, action, slice, first))
                    }
                    Way::Kernel => {
                        stats::CROSS_MEMORY.add(first.into());
                        self.copy_blocks(window, rank, action, &slice)
                    }
                }?;
            }
            if let Some(began) = began {
                self.drain()?;
                let best = &mut self.races.of(action.kind, piece.len).best[usize::from(by_ring)];
                *best = best.min(began.elapsed().as_secs_f32() / slice.bytes() as f32);
            }
            first = false;
        }
        Ok(())
    }

    /// The way that may beat the ring for blocks of `len` bytes. Unless it `races` the ring, it is taken
    /// untried.
    fn other_way(&self, kind: Kind, len: u64, races: bool) -> Option<Way> {
        if kind.is_atomic() {
            return (races && len >= LONG && !self.streams()).then_some(Way::Streamed);
        }
        let untried = if self.experience.is_listening() { LONG } else { BODY as u64 };
        ((races || len >= untried) && self.target.cross_memory().is_ok()).then_some(Way::Kernel)
    }

    /// Posts a piece in batches of its own, whose operands go straight to their slots unless they are
    /// streamed.
    unsafe fn send_in_bulk(
        &mut self,
        window: Handle,
        action: Action,
        piece: Piece,
        mut first: bool,
    ) -> Result<()> {
        stats::RING.add(first.into());
        self.post();
        // With two batches the two sides' copies overlap, which pays unless they are small.
        let halves = (piece.bytes() / 2).max(ALWAYS_BULK).next_multiple_of(64) + 256;
        let room = if action.kind.is_atomic() && action.kind.fetches() {
            BODY
        } else {
            BODY.min(halves as usize)
        };
        let contents = if action.kind.is_atomic() { Contents::Batch } else { Contents::Bulk };
        let mut cutter = piece.cut(action.unit());
        while cutter.next_byte().is_some() {
            let (slot, blocks) = (self.slot(self.posted), cutter.blocks_left());
            let in_place = action.operands() != 0 && !self.streams();
            // SAFETY: unless all are posted, that slot is the origin's. The rest is the promise made to
            // `send`.
            let len = (self.posted != SLOTS).then(|| unsafe {
                let buffer = if in_place { &mut *slot.body.get() } else { &mut self.batch };
                let mut batch =
                    Batch { requests: Writer::new(&mut buffer.0[..room], 0), reply_room: 0 };
                self.engine.send(&mut batch, window, action, &mut cutter, first, &Recorder);
                let len = batch.requests.written();
                if len <= INLINE {
                    slot.write_inline(buffer);
                } else if !in_place {
                    slot.write(buffer, len, true);
                }
                len
            });
            match len {
                Some(len @ 1..) => {
                    self.filled_blocks = (blocks - cutter.blocks_left()) as u32;
                    self.pass(contents, len);
                    first = false;
                }
                // Every slot is posted, or some fetches must be answered first.
                _ => self.collect()?,
            }
        }
        Ok(())
    }
}
