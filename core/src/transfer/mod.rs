//! An operation's action and data, checked and cut into strided pieces that any route can carry.

mod action;
mod piece;

pub use action::{Action, Kind};
pub use piece::{Blocks, Cutter, Piece};

use crate::layout::{Cursor, Footprint, Run, View};
use crate::{Element, Error, Op};

/// `count` copies of a layout, from `start`: an address at the origin, an offset at the target.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the type's summary defines the fields")]
pub struct Side<'a> {
    pub start: u64,
    pub count: u64,
    pub layout: View<'a>,
}

impl Side<'_> {
    #[inline]
    fn footprint(&self) -> Result<Footprint, Error> {
        self.layout.footprint().repeated(0, self.count, self.layout.extent())
    }
}

/// An operation whose sides agree in length and element type.
#[derive(Clone, Copy, Debug)]
pub struct Transfer<'a> {
    action: Action,
    origin: Option<Side<'a>>,
    result: Option<Side<'a>>,
    target: Side<'a>,
    footprint: Footprint,
    bytes: u64,
}

impl<'a> Transfer<'a> {
    /// Checks an operation that sends `origin` to `target`, fetches `target` into `result`, or
    /// does both. With an `op` it is atomic; [`Op::NoOp`] ignores `origin`.
    ///
    /// As with a message, a destination may have room to spare.
    #[inline]
    pub fn new(
        op: Option<Op>,
        origin: Option<Side<'a>>,
        result: Option<Side<'a>>,
        target: Side<'a>,
    ) -> Result<Self, Error> {
        let kind = match (op, &result) {
            (None, None) => Kind::Put,
            (None, Some(_)) => Kind::Get,
            (Some(_), None) => Kind::Accumulate,
            (Some(_), Some(_)) => Kind::GetAccumulate,
        };
        let origin = origin.filter(|_| kind != Kind::Get && op != Some(Op::NoOp));
        let footprint = target.footprint()?;
        let fits = |source_bytes, room, exactly: bool| {
            if source_bytes > room || (exactly && source_bytes != room) {
                return Err(Error::Mismatch { kind, source_bytes, room });
            }
            Ok(source_bytes)
        };
        let mut bytes = 0;
        if let Some(origin) = &origin {
            bytes = fits(origin.footprint()?.size, footprint.size, result.is_some())?;
        }
        if let Some(result) = &result {
            bytes = fits(footprint.size, result.footprint()?.size, false)?;
        }

        let action = match op {
            None => Action::copy(kind),
            Some(_) if bytes == 0 => Action::atomic(kind, Op::NoOp, Element::Byte)?,
            Some(op) => {
                let element_of =
                    |side: &Side| side.layout.element_type().ok_or(Error::MixedElements { kind });
                let target = element_of(&target)?;
                for side in origin.iter().chain(&result) {
                    let local = element_of(side)?;
                    if local != target {
                        return Err(Error::DifferentElements { kind, local, target });
                    }
                }
                Action::atomic(kind, op, target)?
            }
        };
        Ok(Self { action, origin, result, target, footprint, bytes })
    }

    /// What is done to each piece.
    #[inline]
    pub const fn action(&self) -> Action {
        self.action
    }

    /// The bytes moved.
    #[inline]
    pub const fn bytes(&self) -> u64 {
        self.bytes
    }

    /// What the target's layout covers, relative to its start.
    #[inline]
    pub const fn footprint(&self) -> Footprint {
        self.footprint
    }

    /// Where the target's layout starts.
    #[inline]
    pub const fn start(&self) -> u64 {
        self.target.start
    }

    /// The operation as pieces, in the layouts' order.
    #[inline]
    pub fn pieces(&self) -> Pieces<'a> {
        self.pieces_from(self.target.start)
    }

    /// The same, with the target's layout moved to `start`.
    #[inline]
    pub fn pieces_from(&self, start: u64) -> Pieces<'a> {
        Pieces {
            left: self.bytes,
            target: Walk::new(Some(&Side { start, ..self.target })),
            origin: Walk::new(self.origin.as_ref()),
            result: Walk::new(self.result.as_ref()),
        }
    }
}

/// One side's place in its layout.
#[derive(Clone, Debug)]
struct Walk<'a> {
    cursor: Option<Cursor<'a>>,
    start: u64,
    run: Run,
    /// The bytes already taken from the run's first block.
    taken: u64,
}

impl<'a> Walk<'a> {
    #[inline]
    fn new(side: Option<&Side<'a>>) -> Self {
        // A side that the operation lacks is one endless block, which never limits a piece.
        const ENDLESS: Run = Run { offset: 0, len: u64::MAX, count: 1, stride: 0 };
        let mut walk = Self { cursor: None, start: 0, run: ENDLESS, taken: 0 };
        if let Some(side) = side {
            walk.start = side.start;
            walk.run = side.layout.single_run(side.count).unwrap_or_else(|| {
                walk.cursor = Some(side.layout.cursor(side.count));
                Run::default()
            });
        }
        walk
    }

    /// The contiguous bytes that come next.
    #[inline(always)]
    fn block(&mut self) -> Option<u64> {
        if self.run.count == 0 {
            self.run = self.cursor.as_mut()?.next()?;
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
