//! The global pointer: 16 plain bytes that mean the same on every unit of a team.

use core::fmt;

use bytemuck::{Pod, Zeroable};

use super::Error;
use crate::transfer::Kind;

const UNIT_BITS: u32 = 24;
const SEGMENT_BITS: u32 = 27;
const TEAM_BITS: u32 = u64::BITS - UNIT_BITS - SEGMENT_BITS;

/// A byte of global memory. Any 16 bytes are a value, and all zeros is [null](Self::NULL); whether
/// it leads anywhere is checked at each use.
///
/// Pointers order by team, segment, unit and offset.
///
/// ```
/// use farside_core::global::Pointer;
///
/// let first = Pointer::new(1, 7);
/// let other = first.with_unit(3).offset_by(40).offset_by(-8);
/// assert_eq!((other.team(), other.segment(), other.unit(), other.offset()), (1, 7, 3, 32));
/// assert!(first < other && !first.is_null());
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Pointer {
    /// From the highest bit: the team, the segment and the unit.
    name: u64,
    offset: i64,
}

impl Pointer {
    /// The pointer to nothing.
    pub const NULL: Self = Self { name: 0, offset: 0 };
    /// The most units in a team. A pointer to any higher unit holds this number, and is refused.
    pub const UNITS: usize = (1 << UNIT_BITS) - 1;
    /// How many numbers there are for a team's segments.
    pub const SEGMENTS: u32 = 1 << SEGMENT_BITS;
    /// The highest number of a team. The lowest is 1.
    pub const TEAMS: u32 = (1 << TEAM_BITS) - 1;

    /// The first byte of a segment, on the team's first unit.
    #[inline]
    pub const fn new(team: u32, segment: u32) -> Self {
        let (team, segment) = ((team & Self::TEAMS) as u64, (segment % Self::SEGMENTS) as u64);
        Self { name: (team << SEGMENT_BITS | segment) << UNIT_BITS, offset: 0 }
    }

    /// Whether it names no team. Arithmetic on a null pointer leaves it null.
    #[inline]
    pub const fn is_null(self) -> bool {
        self.team() == 0
    }

    /// The team's number.
    #[inline]
    pub const fn team(self) -> u32 {
        (self.name >> (UNIT_BITS + SEGMENT_BITS)) as u32
    }

    /// The segment's number in the team. 0 is the pool of local allocations.
    #[inline]
    pub const fn segment(self) -> u32 {
        (self.name >> UNIT_BITS) as u32 % Self::SEGMENTS
    }

    /// The team and the segment as one number, which is 0 only for a null pointer.
    #[inline]
    pub const fn key(self) -> u64 {
        self.name >> UNIT_BITS
    }

    /// The unit's number in the team.
    #[inline]
    pub const fn unit(self) -> usize {
        self.name as usize & Self::UNITS
    }

    /// The bytes from the start of the unit's part.
    #[inline]
    pub const fn offset(self) -> i64 {
        self.offset
    }

    /// The same offset in another unit's part.
    #[inline]
    #[must_use]
    pub const fn with_unit(self, unit: usize) -> Self {
        let unit = if unit < Self::UNITS { unit } else { Self::UNITS };
        Self { name: self.name & !(Self::UNITS as u64) | unit as u64, ..self }
    }

    /// The pointer `bytes` further on. It may leave the part and come back; past the range of an
    /// `i64` it stops at the end of that, rather than wrap into memory that it never meant.
    #[inline]
    #[must_use]
    pub const fn offset_by(self, bytes: i64) -> Self {
        Self { offset: self.offset.saturating_add(bytes), ..self }
    }

    /// The bytes from `origin` to here, if both point into one part.
    #[inline]
    pub const fn offset_from(self, origin: Self) -> Option<i64> {
        if self.name == origin.name { self.offset.checked_sub(origin.offset) } else { None }
    }

    /// The range check: whether the `span` bytes that begin `low` bytes from here all lie inside a
    /// part of `size` bytes, which is below 2^63.
    #[inline(always)]
    pub const fn fits(self, low: i64, span: u64, size: u64) -> bool {
        // A negative offset becomes at least 2^63 here, and so fails below.
        let first = self.offset.saturating_add(low) as u64;
        matches!(first.checked_add(span), Some(end) if end <= size)
    }

    /// [`fits`](Self::fits), with a refusal that describes an operation.
    #[inline]
    pub const fn check(self, kind: Kind, low: i64, span: u64, size: u64) -> Result<(), Error> {
        if self.fits(low, span, size) {
            return Ok(());
        }
        let (offset, unit, segment) =
            (self.offset.saturating_add(low), self.unit(), self.segment());
        Err(Error::OutOfRange { kind, bytes: span, offset, unit, size, segment })
    }

    /// Checks that it names a unit of the team `this`, which has `units`.
    #[inline]
    pub const fn check_team(self, this: u32, units: usize) -> Result<(), Error> {
        match self.team() {
            0 => Err(Error::Null),
            team if team != this => Err(Error::OtherTeam { team, this }),
            _ if self.unit() >= units => Err(Error::NoSuchUnit { unit: self.unit(), units }),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_null() {
            return f.write_str("null");
        }
        let (team, segment, unit) = (self.team(), self.segment(), self.unit());
        write!(f, "team {team} segment {segment} unit {unit} offset {}", self.offset)
    }
}
