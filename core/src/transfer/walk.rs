//! Walks an operation's layouts together, which yields its pieces.

use core::convert::Infallible;

use super::follow::{self, Follower, List};
use super::tile::{Move, Tiler};
use super::{Blocks, Kind, Piece, Side, Transfer};
use crate::apply;
use crate::layout::{Cursor, Run};

/// When the origin's and the result's short blocks may pass through a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// They may not, and there is never a [`Step::Settle`].
    Never,
    /// Where they would have to be walked against another layout.
    Pieces,
    /// Also where the target is contiguous, because the route pays a record for each piece.
    Records,
}

/// What a route does for [`Walkable::try_each_step`].
#[derive(Clone, Copy, Debug)]
pub enum Step<'a> {
    /// Takes a piece, whose operands are free again afterwards.
    Piece(&'a Piece),
    /// Takes several, likewise.
    List(List<'a>),
    /// Sees that the results so far are in place. Even if that fails, none is written later.
    Settle,
}

impl Step<'_> {
    /// Calls `visit` on each of its pieces, until that fails.
    #[inline(always)]
    pub fn try_each<E>(self, mut visit: impl FnMut(&Piece) -> Result<(), E>) -> Result<(), E> {
        match self {
            Self::Piece(piece) => visit(piece),
            Self::List(list) => {
                for piece in list {
                    visit(&piece)?;
                }
                Ok(())
            }
            Self::Settle => Ok(()),
        }
    }
}

/// An operation that can be gone through piece by piece, any number of times.
///
/// Blocks that overlap at the target come in the layouts' order. Others may not.
pub trait Walkable {
    /// Calls `visit` on each piece, with the target's blocks moved by `distance`, until it fails.
    fn try_each<E>(
        &self,
        distance: u64,
        visit: impl FnMut(&Piece) -> Result<(), E>,
    ) -> Result<(), E>;

    /// Like [`try_each`](Self::try_each), in larger steps, and with fewer pieces where `packing` allows.
    ///
    /// # Safety
    ///
    /// The operands and the results are valid.
    #[inline(always)]
    unsafe fn try_each_step<E>(
        &self,
        distance: u64,
        packing: Packing,
        mut visit: impl FnMut(Step<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let _ = packing;
        self.try_each(
            distance,
            #[inline(always)]
            |piece| visit(Step::Piece(piece)),
        )
    }

    /// Carries out a put or a get whose target blocks, moved by `distance`, are addresses here.
    ///
    /// # Safety
    ///
    /// Every block is valid.
    #[inline(always)]
    unsafe fn copy(&self, kind: Kind, distance: u64) {
        let Ok(()) = self.try_each::<Infallible>(
            distance,
            #[inline(always)]
            |piece| {
                // SAFETY: the caller's promise, passed on.
                unsafe { apply::copy_piece(kind, piece) };
                Ok(())
            },
        );
    }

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
        self.each_step(
            distance,
            #[inline(always)]
            |step| {
                step.try_each(
                    #[inline(always)]
                    |piece| visit(piece),
                )
            },
        )
    }

    #[inline(always)]
    unsafe fn try_each_step<E>(
        &self,
        distance: u64,
        packing: Packing,
        mut visit: impl FnMut(Step<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.is_worth_packing(packing) {
            return self.each_step(distance, visit);
        }
        #[allow(clippy::redundant_closure, reason = "a call through a reference is not inlined")]
        // SAFETY: the caller's promise, passed on.
        unsafe {
            self.in_packs(distance, |cursor, bytes, sides| {
                let sent = follow::try_each(
                    cursor,
                    bytes,
                    sides,
                    #[inline(always)]
                    |step| visit(step),
                );
                if self.result.is_some() { sent.and(visit(Step::Settle)) } else { sent }
            })
        }
    }

    #[inline(never)]
    unsafe fn copy(&self, kind: Kind, distance: u64) {
        // SAFETY: the caller's promise, passed on.
        let Ok(()): Result<_, Infallible> = unsafe {
            let copy = |cursor: &mut Cursor<'_>, bytes, [target, origin, result]: [Follower; 3]| {
                let (to, from) =
                    if kind == Kind::Put { (target, origin) } else { (result, target) };
                follow::copy(cursor, bytes, to, from);
                Ok(())
            };
            if let Some((leader, sides)) = self.in_step(distance) {
                let mut cursor = Cursor::empty();
                cursor.restart(&leader.layout, leader.count);
                copy(&mut cursor, self.bytes, sides)
            } else if self.is_worth_packing(Packing::Pieces) {
                self.in_packs(distance, copy)
            } else {
                let mut tiler = Tiler::default();
                let zipped = self.zip(distance, |&Piece { len, count, target, origin, result }| {
                    let (to, from) =
                        if kind == Kind::Put { (target, origin) } else { (result, target) };
                    tiler.copy(Move { to, from, len, count });
                    Ok(())
                });
                tiler.finish();
                zipped
            }
        };
    }
}

impl<'a> Transfer<'a> {
    #[inline(always)]
    fn each_step<E>(
        &self,
        distance: u64,
        mut visit: impl FnMut(Step<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some((leader, sides)) = self.in_step(distance) else {
            return self.zip(distance, |piece| visit(Step::Piece(piece)));
        };
        let mut cursor = Cursor::empty();
        cursor.restart(&leader.layout, leader.count);
        follow::try_each(&mut cursor, self.bytes, sides, visit)
    }

    /// The only piece, if every side is contiguous or has the same evenly spaced blocks as the others.
    #[inline(always)]
    pub fn single(&self) -> Option<Piece> {
        let (mut len, mut count) = (self.bytes, 1);
        let mut run = |side: Option<&Side<'_>>| {
            let Some(side) = side else { return Some((0, None)) };
            let run = side.layout.single_run(side.count)?;
            if run.count != 1 {
                let agrees =
                    run.len * run.count == self.bytes && (count == 1 || count == run.count);
                (len, count) = agrees.then_some((run.len, run.count))?;
            }
            Some((
                side.start.wrapping_add_signed(run.offset),
                (run.count != 1).then_some(run.stride),
            ))
        };
        let [target, origin, result] =
            [run(Some(&self.target))?, run(self.origin.as_ref())?, run(self.result.as_ref())?];
        let blocks = |(start, stride): (u64, Option<i64>)| Blocks {
            start,
            stride: stride.unwrap_or(len as i64),
        };
        (len != 0).then(|| Piece {
            len,
            count,
            target: blocks(target),
            origin: blocks(origin),
            result: blocks(result),
        })
    }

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
