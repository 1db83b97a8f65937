//! What an operation does to the bytes that it reaches.

use core::fmt;

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

use crate::{Element, Error, Op};

/// The five operations. Fetch-and-op is a get-accumulate of one element.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(u8)]
pub enum Kind {
    /// Writes.
    Put,
    /// Reads.
    Get,
    /// Combines, atomically per element.
    Accumulate,
    /// Reads and combines, atomically per element.
    GetAccumulate,
    /// Reads one element and replaces it if it equals another, atomically.
    CompareAndSwap,
}

impl Kind {
    /// Whether the target's bytes come back to the origin.
    #[inline]
    pub const fn fetches(self) -> bool {
        matches!(self, Self::Get | Self::GetAccumulate | Self::CompareAndSwap)
    }

    /// Whether the operation is atomic per element.
    #[inline]
    pub const fn is_atomic(self) -> bool {
        !matches!(self, Self::Put | Self::Get)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = ["put", "get", "accumulate", "get-accumulate", "compare-and-swap"];
        f.write_str(names[*self as usize])
    }
}

/// An operation, with the element type and combining rule that it uses.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
#[non_exhaustive]
pub struct Action {
    /// Which operation.
    pub kind: Kind,
    /// How an accumulate combines; [`Op::Replace`] for the rest.
    pub op: Op,
    /// The unit that a piece is never cut within; [`Element::Byte`] for put and get.
    pub element: Element,
}

impl Action {
    /// A put.
    pub const PUT: Self = Self::copy(Kind::Put);
    /// A get.
    pub const GET: Self = Self::copy(Kind::Get);

    pub(super) const fn copy(kind: Kind) -> Self {
        Self { kind, op: Op::Replace, element: Element::Byte }
    }

    #[inline(always)]
    pub(super) const fn atomic(kind: Kind, op: Op, element: Element) -> Result<Self, Error> {
        if element.supports(op) {
            Ok(Self { kind, op, element })
        } else {
            Err(Error::UndefinedOp { op, element })
        }
    }

    /// An accumulate, if MPI defines `op` on `element`.
    #[inline(always)]
    pub const fn accumulate(op: Op, element: Element) -> Result<Self, Error> {
        Self::atomic(Kind::Accumulate, op, element)
    }

    /// A get-accumulate, if MPI defines `op` on `element`.
    #[inline(always)]
    pub const fn get_accumulate(op: Op, element: Element) -> Result<Self, Error> {
        Self::atomic(Kind::GetAccumulate, op, element)
    }

    /// A compare-and-swap, if MPI defines it on `element`.
    #[inline(always)]
    pub const fn compare_and_swap(element: Element) -> Result<Self, Error> {
        if element.is_comparable() {
            Ok(Self { kind: Kind::CompareAndSwap, op: Op::Replace, element })
        } else {
            Err(Error::NotComparable { element })
        }
    }

    /// The origin's bytes that go with each byte of the target's. A compare-and-swap has two: the
    /// new element and then the expected one.
    #[inline(always)]
    pub const fn operands(self) -> u64 {
        match (self.kind, self.op) {
            (Kind::Put, _) => 1,
            (Kind::CompareAndSwap, _) => 2,
            (Kind::Get, _) | (_, Op::NoOp) => 0,
            _ => 1,
        }
    }

    /// Whether its data goes one way only, so that it can be a [stream](crate::wire::Verb::Stream).
    #[inline(always)]
    pub const fn can_stream(self) -> bool {
        self.operands() + self.kind.fetches() as u64 == 1
            && !matches!(self.kind, Kind::GetAccumulate)
    }

    /// The element's size in bytes.
    #[inline(always)]
    pub const fn unit(self) -> u64 {
        self.element.size() as u64
    }
}
