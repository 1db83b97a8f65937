//! An operation's action and data, checked and cut into strided pieces that any route can carry.

mod action;
mod follow;
mod pack;
mod piece;
mod tile;
mod walk;

pub use action::{Action, Kind};
pub use follow::List;
pub use piece::{Blocks, Cutter, Piece};
pub use walk::{Packing, Pieces, Step, Walkable};

use crate::layout::{Footprint, View};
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
    #[inline(always)]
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
}
