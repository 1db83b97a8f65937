//! An operation that is part of the way out, for a caller that must pause between its batches.

use std::collections::VecDeque;

use farside_core::engine::{Batch, Origin, Outgoing, Pass, Sent};
use farside_core::transfer::{Action, Cutter, Piece, Transfer, Walkable};
use farside_core::window::Handle;

#[derive(Debug)]
pub struct Sending {
    outgoing: Outgoing,
    cutters: VecDeque<(Pass, Cutter)>,
}

impl Sending {
    /// Blocks of at least `long` bytes go as streams.
    pub fn new(window: Handle, transfer: &Transfer, long: u64) -> Self {
        let mut pieces = Vec::new();
        let Ok(()) = transfer.try_each(0, |&piece| {
            pieces.push(piece);
            Ok::<(), std::convert::Infallible>(())
        });
        Self::of_pieces(window, transfer.action(), &pieces, long)
    }

    pub fn of_pieces(window: Handle, action: Action, pieces: &[Piece], long: u64) -> Self {
        // One element is one fragment, which the target checks as it comes.
        let passes = Pass::all(pieces.iter().map(Piece::bytes).sum::<u64>() == action.unit());
        let cutters = passes
            .iter()
            .flat_map(|&pass| pieces.iter().map(move |piece| (pass, piece.cut(action.unit()))));
        let outgoing = Outgoing::new(window, action).streaming_from(long);
        Self { outgoing, cutters: cutters.collect() }
    }

    /// Adds to `batch` what fits.
    ///
    /// # Safety
    ///
    /// As for [`Outgoing::send`].
    pub unsafe fn send<const FETCHES: usize>(
        &mut self,
        origin: &mut Origin<FETCHES>,
        batch: &mut Batch,
    ) -> Sent {
        while let Some((pass, cutter)) = self.cutters.front_mut() {
            // SAFETY: the caller's promise, passed on.
            match unsafe { self.outgoing.send(*pass, cutter, origin, batch, &()) } {
                Sent::All => self.cutters.pop_front(),
                paused => return paused,
            };
        }
        Sent::All
    }
}
