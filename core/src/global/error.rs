//! What global memory refuses, with the figures that a user needs to act on it.

use crate::ErrorClass;
use crate::transfer::Kind;

/// A call on global memory that the rules refuse. It has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message describes it and its fields")]
pub enum Error {
    #[error("the global pointer is null")]
    Null,
    #[error("the pointer belongs to team {team}, not to team {this}")]
    OtherTeam { team: u32, this: u32 },
    #[error("team {team} has been freed, or this process is not in it")]
    NoSuchTeam { team: u32 },
    #[error("segment {segment} of team {team} has been freed, or was never made")]
    NoSuchSegment { segment: u32, team: u32 },
    #[error("unit {unit} is not in the team of {units}")]
    NoSuchUnit { unit: usize, units: usize },
    #[error(
        "{kind} of {bytes} bytes at offset {offset} passes the {} of unit {unit}'s {size}-byte \
         part of segment {segment}",
        if *.offset < 0 { "start" } else { "end" }
    )]
    OutOfRange { kind: Kind, bytes: u64, offset: i64, unit: usize, size: u64, segment: u32 },
    #[error("address {address:#x} is in none of this unit's segments")]
    NotGlobal { address: u64 },
    #[error("the table of {what} is full at its limit of {limit}")]
    Full { what: &'static str, limit: usize },

    #[error("the {size}-byte pool has no free block of {bytes} bytes; its largest has {largest}")]
    Exhausted { bytes: u64, size: u64, largest: u64 },
    #[error("no block begins at offset {offset}: it has been freed, or was never allocated")]
    NotAllocated { offset: i64 },
    #[error("alignment {alignment} is not a power of two up to {limit}")]
    BadAlignment { alignment: u64, limit: u64 },

    #[error("a counter must be aligned to 8 bytes, and address {address:#x} is not")]
    MisalignedCounter { address: u64 },
    #[error("the counter is on unit {counter}, but {what} is on unit {unit}")]
    CounterElsewhere { counter: usize, what: &'static str, unit: usize },

    #[error("dimension {dimension} cannot be dealt out in blocks of 0")]
    EmptyBlock { dimension: usize },
    #[error("a grid of {grid} units does not fit a team of {units}")]
    BadGrid { grid: usize, units: usize },
    #[error("the array passes the limit of {} elements", isize::MAX)]
    TooManyElements,
    #[error("{start}..{end} is not within dimension {dimension}, whose length is {len}")]
    BadSection { start: usize, end: usize, dimension: usize, len: usize },
}

impl Error {
    /// MPI's class for this error.
    pub const fn class(&self) -> ErrorClass {
        use Error::*;
        match self {
            OtherTeam { .. } | NoSuchTeam { .. } | NoSuchSegment { .. } => ErrorClass::Win,
            Null | NotGlobal { .. } | NotAllocated { .. } | MisalignedCounter { .. } => {
                ErrorClass::Base
            }
            NoSuchUnit { .. } | CounterElsewhere { .. } => ErrorClass::Rank,
            OutOfRange { .. } | BadSection { .. } => ErrorClass::RmaRange,
            Full { .. } | Exhausted { .. } => ErrorClass::NoMem,
            BadAlignment { .. } | EmptyBlock { .. } | BadGrid { .. } => ErrorClass::Arg,
            TooManyElements => ErrorClass::Count,
        }
    }
}
