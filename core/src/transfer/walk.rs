//! Walks an operation's layouts together, which yields its pieces.

use super::{Blocks, Piece, Side, Transfer};
use crate::layout::{Cursor, Run};

/// An operation that can be gone through piece by piece, any number of times.
pub trait Walkable {
    /// Calls `visit` on each piece, with the target's blocks moved by `distance`, until it fails.
    fn try_each<E>(
        &self,
        distance: u64,
        visit: impl FnMut(&Piece) -> Result<(), E>,
    ) -> Result<(), E>;

    /// The piece, moved by `distance`, if there is just one.
    #[inline(always)]
    fn only(&self, distance: u64) -> Option<Piece> {
        let mut first = None;
        let walked = self.try_each(distance, |&piece| first.replace(piece).map_or(Ok(()), Err));
        first.filter(|_| walked.is_ok())
    }
}

impl Walkable for Piece {
    #[inline(always)]
    fn try_each<E>(
        &self,
        distance: u64,
        mut visit: impl FnMut(&Piece) -> Result<(), E>,
    ) -> Result<(), E> {
        visit(&self.shifted(distance))
    }
}

impl Walkable for &Transfer<'_> {
    #[inline(always)]
    fn try_each<E>(
        &self,
        distance: u64,
        mut visit: impl FnMut(&Piece) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut leader = None;
        let target = Follower::of(Some(&self.target), &mut leader);
        let origin = Follower::of(self.origin.as_ref(), &mut leader);
        let result = Follower::of(self.result.as_ref(), &mut leader);
        let leader = leader.unwrap_or(&self.target);
        // A leader with room to spare would walk too far.
        let exact = leader.layout.footprint().size * leader.count == self.bytes;
        let (Some(mut target), Some(origin), Some(result), true) = (target, origin, result, exact)
        else {
            return self.zip(distance, visit);
        };
        target.start = target.start.wrapping_add(distance);
        let mut done = 0;
        leader.layout.cursor(leader.count).try_each(
            #[inline(always)]
            |run| {
                let [target, origin, result] =
                    [target.at(&run, done), origin.at(&run, done), result.at(&run, done)];
                done += run.len * run.count;
                visit(&Piece { len: run.len, count: run.count, target, origin, result })
            },
        )
    }
}

/// A side that keeps in step with a leader's runs without being walked itself. Usually all can:
/// they have one layout between them, or are contiguous.
#[derive(Clone, Copy)]
struct Follower {
    start: u64,
    /// Whether it is one block. Otherwise it has the leader's layout.
    packed: bool,
}

impl Follower {
    /// How `side` follows the `leader`, if it can. The first that is not contiguous becomes that.
    #[inline(always)]
    fn of<'s, 'a>(side: Option<&'s Side<'a>>, leader: &mut Option<&'s Side<'a>>) -> Option<Self> {
        let Some(side) = side else { return Some(Self { start: 0, packed: true }) };
        if let Some(Run { offset, count: 1, .. }) = side.layout.single_run(side.count) {
            return Some(Self { start: side.start.wrapping_add_signed(offset), packed: true });
        }
        let alike = leader
            .replace(side)
            .is_none_or(|other| other.count == side.count && other.layout.is(&side.layout));
        alike.then_some(Self { start: side.start, packed: false })
    }

    /// Its blocks for the leader's `run`, which comes after `done` bytes.
    #[inline(always)]
    fn at(self, run: &Run, done: u64) -> Blocks {
        let (offset, stride) =
            if self.packed { (done, run.len as i64) } else { (run.offset as u64, run.stride) };
        Blocks { start: self.start.wrapping_add(offset), stride }
    }
}

impl<'a> Transfer<'a> {
    /// Walks each side on its own, whatever their layouts.
    #[inline(never)]
    fn zip<E>(
        &self,
        distance: u64,
        mut visit: impl FnMut(&Piece) -> Result<(), E>,
    ) -> Result<(), E> {
        // Made in two steps so that it is never moved: its cursors' stacks take kilobytes.
        let mut pieces = Pieces::new();
        pieces.begin(self);
        pieces.try_for_each(|piece| visit(&piece.shifted(distance)))
    }

    /// The operation as pieces, in the layouts' order, for a caller that must pause between them.
    pub fn pieces(&self) -> Pieces<'a> {
        let mut pieces = Pieces::new();
        pieces.begin(self);
        pieces
    }
}

/// One side's place in its layout.
#[derive(Clone, Debug)]
struct Walk<'a> {
    cursor: Cursor<'a>,
    start: u64,
    run: Run,
    /// The bytes already taken from the run's first block.
    taken: u64,
}

impl<'a> Walk<'a> {
    /// A side that the operation lacks: one endless block, which never limits a piece.
    #[inline(always)]
    fn absent() -> Self {
        let run = Run { offset: 0, len: u64::MAX, count: 1, stride: 0 };
        Self { cursor: Cursor::empty(), start: 0, run, taken: 0 }
    }

    /// The contiguous bytes that come next.
    #[inline(always)]
    fn block(&mut self) -> Option<u64> {
        if self.run.count == 0 {
            self.run = self.cursor.next()?;
        }
        Some(self.run.len - self.taken)
    }

    /// How many of `wanted` blocks of `len` bytes come next at an even stride.
    #[inline(always)]
    fn limit(&self, len: u64, wanted: u64) -> u64 {
        let block = self.run.len - self.taken;
        if len == self.run.len {
            wanted.min(self.run.count)
        } else if wanted.saturating_mul(len) <= block {
            wanted
        } else {
            block / len
        }
    }

    #[inline(always)]
    fn take(&mut self, len: u64, count: u64) -> Blocks {
        let start = self.start.wrapping_add_signed(self.run.offset).wrapping_add(self.taken);
        let (stride, whole_blocks) = if len == self.run.len {
            (self.run.stride, count)
        } else {
            self.taken += len * count;
            let finished = self.taken == self.run.len;
            self.taken = if finished { 0 } else { self.taken };
            (len as i64, u64::from(finished))
        };
        self.run.count -= whole_blocks;
        let step = self.run.stride.wrapping_mul(whole_blocks as i64);
        self.run.offset = self.run.offset.wrapping_add(step);
        Blocks { start, stride }
    }
}

/// The pieces of a [`Transfer`].
#[derive(Clone, Debug)]
pub struct Pieces<'a> {
    left: u64,
    target: Walk<'a>,
    origin: Walk<'a>,
    result: Walk<'a>,
}

impl<'a> Pieces<'a> {
    #[inline(always)]
    fn new() -> Self {
        Self { left: 0, target: Walk::absent(), origin: Walk::absent(), result: Walk::absent() }
    }

    #[inline(always)]
    fn begin(&mut self, transfer: &Transfer<'a>) {
        self.left = transfer.bytes;
        let sides = [Some(&transfer.target), transfer.origin.as_ref(), transfer.result.as_ref()];
        for (walk, side) in
            [&mut self.target, &mut self.origin, &mut self.result].into_iter().zip(sides)
        {
            if let Some(side) = side {
                walk.cursor.restart(&side.layout, side.count);
                (walk.start, walk.run) = (side.start, Run::default());
            }
        }
    }
}

impl Iterator for Pieces<'_> {
    type Item = Piece;

    #[inline(always)]
    fn next(&mut self) -> Option<Piece> {
        if self.left == 0 {
            return None;
        }
        let Self { target, origin, result, .. } = self;
        let len = target.block()?.min(origin.block()?).min(result.block()?);
        // Starting from a side that has blocks of this length spares the others a division.
        let most = |walk: &Walk| if len == walk.run.len { walk.run.count } else { u64::MAX };
        let count = most(target).min(most(origin)).min(most(result));
        let count = result.limit(len, origin.limit(len, target.limit(len, count)));
        self.left -= len * count;
        Some(Piece {
            len,
            count,
            target: target.take(len, count),
            origin: origin.take(len, count),
            result: result.take(len, count),
        })
    }
}
