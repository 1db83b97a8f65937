//! Copies runs that lie side by side, as the columns of a transposed matrix do, a tile at a time.
//! One by one, each would pass through the same cache lines again.

use super::Blocks;
use crate::apply;

/// The runs in a tile.
const SIDE: u64 = 8;
/// The blocks of each, where they are copied run by run.
const TALL: u64 = 64;

/// `count` blocks of `len` bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Move {
    pub(super) to: Blocks,
    pub(super) from: Blocks,
    pub(super) len: u64,
    pub(super) count: u64,
}

/// Holds back runs that may form a tile.
#[derive(Default)]
pub(super) struct Tiler {
    first: Move,
    held: u64,
    /// From each run to the next, on the two sides.
    steps: [i64; 2],
}

impl Tiler {
    /// Copies a run, by [`finish`](Self::finish) at the latest. Where runs overlap, their order is kept.
    ///
    /// # Safety
    ///
    /// Its blocks are valid until then.
    #[inline(always)]
    pub(super) unsafe fn copy(&mut self, run: Move) {
        let is_sparse = run.to.stride.unsigned_abs().max(run.from.stride.unsigned_abs()) >= 256;
        // SAFETY: the caller's promise, passed on.
        unsafe {
            if run.count >= 4 * SIDE && run.len <= 16 && is_sparse {
                self.hold(run);
            } else {
                self.finish();
                apply::copy_blocks(run.to, run.from, run.len, run.count);
            }
        }
    }

    #[inline(never)]
    unsafe fn hold(&mut self, run: Move) {
        let Self { first, held, .. } = *self;
        let moved = [(run.to, first.to), (run.from, first.from)]
            .map(|(a, b)| a.start.wrapping_sub(b.start) as i64);
        let steps = if held == 1 { moved } else { self.steps };
        let shape = |run: Move| (run.len, run.count, run.to.stride, run.from.stride);
        let is_next =
            shape(run) == shape(first) && moved == steps.map(|step| step.wrapping_mul(held as i64));
        // Side by side on one side; and at the destination, each run in a lane or a place of its own.
        let (step, stride) = (steps[0].unsigned_abs(), run.to.stride.unsigned_abs());
        let is_apart =
            step.min(stride) >= run.len && (step <= stride / SIDE || stride <= step / run.count);
        if held != 0 && held != SIDE && is_next && is_apart && steps.contains(&(run.len as i64)) {
            (self.held, self.steps) = (held + 1, steps);
        } else {
            // SAFETY: the promise made to `copy`.
            unsafe { self.finish() };
            (self.first, self.held) = (run, 1);
        }
    }

    /// Copies the runs that are held back.
    ///
    /// # Safety
    ///
    /// Their blocks are still valid.
    #[inline(always)]
    pub(super) unsafe fn finish(&mut self) {
        if self.held != 0 {
            // SAFETY: the caller's promise, passed on.
            unsafe { copy_tiles(self.first, core::mem::take(&mut self.held), self.steps) };
        }
    }
}

#[inline(never)]
unsafe fn copy_tiles(Move { to, from, len, count }: Move, runs: u64, steps: [i64; 2]) {
    let across = |side: Blocks, stride, index| Blocks { start: side.at(index), stride };
    let row = |index| (across(to, steps[0], index), across(from, steps[1], index));
    macro_rules! tiles {
        ($len:expr) => {
            for (to, from) in (0..count).map(row) {
                (0..SIDE).for_each(|run| apply::copy(to.pointer(run), from.pointer(run), $len));
            }
        };
    }
    // Stores fetch their cache lines together only if each is to another line than the last. But lines
    // whose distance is a large power of two push each other out before the next run comes.
    let by_runs = steps[0] == len as i64 && to.stride % 1024 != 0;
    // SAFETY: the promise made to `Tiler::copy`, for each of the runs.
    unsafe {
        match (runs, len, by_runs) {
            (SIDE, 4, false) => tiles!(4),
            (SIDE, 8, false) => tiles!(8),
            (SIDE, 16, false) => tiles!(16),
            _ => {
                for top in (0..count).step_by(TALL as usize) {
                    let (tos, froms) = row(top);
                    for run in 0..runs {
                        let (to, from) =
                            (across(tos, to.stride, run), across(froms, from.stride, run));
                        apply::copy_blocks(to, from, len, TALL.min(count - top));
                    }
                }
            }
        }
    }
}
