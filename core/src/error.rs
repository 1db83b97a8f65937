//! What can be refused, with the figures that a user needs to act on it.

use core::fmt;

use crate::epoch::Epoch;
use crate::transfer::Kind;
use crate::window::Flavor;
use crate::{Element, Op};

macro_rules! classes {
    ($($variant:ident $name:literal $doc:literal;)*) => {
        /// The kind of an error, named as MPI names it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum ErrorClass {
            $(#[doc = $doc] $variant,)*
        }

        impl ErrorClass {
            /// Every class, in the order of its numeric code.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// MPI's name for the class, without `MPI_ERR_`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

classes! {
    Win "WIN" "The handle names no live window.";
    Base "BASE" "An address is not one that the call can use.";
    Size "SIZE" "A size is negative.";
    Disp "DISP" "A displacement is negative, or its unit is below 1.";
    Rank "RANK" "A rank is not in the window's group.";
    Count "COUNT" "A count is too large, or the two sides differ in length.";
    Type "TYPE" "A layout or element type does not suit the call.";
    Op "OP" "The operation is not defined on the element type.";
    Arg "ARG" "Some other argument is wrong.";
    LockType "LOCKTYPE" "A lock is neither shared nor exclusive.";
    Assert "ASSERT" "An assertion does not apply to the call.";
    NoMem "NO_MEM" "Memory or a table ran out.";
    RmaSync "RMA_SYNC" "The call breaks the rules of epochs.";
    RmaRange "RMA_RANGE" "An access falls outside the target's memory.";
    RmaAttach "RMA_ATTACH" "Memory cannot be attached.";
    RmaShared "RMA_SHARED" "Memory cannot be shared.";
    RmaFlavor "RMA_FLAVOR" "The window's flavor does not allow the call.";
    ProcFailed "PROC_FAILED" "A peer has died or given up the window.";
    Unreachable "UNREACHABLE" "No route leads to some rank of the group.";
    Other "OTHER" "The system refused, or a peer broke the protocol.";
}

impl fmt::Display for ErrorClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A call that the rules refuse. It has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message describes it and its fields")]
pub enum Error {
    #[error("handle {handle:#x} names no live window")]
    StaleWindow { handle: u32 },
    #[error("{size} bytes of memory cannot begin at address {address:#x}")]
    BadBase { address: u64, size: u64 },
    #[error("no attached region begins at address {address:#x}")]
    NotARegion { address: u64 },
    #[error("size {size} is negative")]
    NegativeSize { size: i64 },
    #[error("displacement unit {unit} is below 1")]
    BadUnit { unit: i64 },
    #[error("{kind} at displacement {disp} of rank {rank}: a displacement cannot be negative")]
    NegativeDisp { kind: Kind, disp: i64, rank: usize },
    #[error("rank {} is not in the window's group of {ranks}", *.rank as isize)]
    NoSuchRank { rank: usize, ranks: usize },
    #[error("rank {rank} is in the group twice")]
    RepeatedRank { rank: usize },

    #[error("{kind} of {source_bytes} bytes does not match a destination of {room} bytes")]
    Mismatch { kind: Kind, source_bytes: u64, room: u64 },
    #[error("the layout's size or span passes the limit of 2^63 bytes")]
    LayoutOverflow,
    #[error("the layout's loops nest deeper than the limit of {limit}")]
    LayoutTooDeep { limit: usize },
    #[error("{kind} needs one element type, but a layout mixes several")]
    MixedElements { kind: Kind },
    #[error("{kind} has {local} elements at the origin but {target} at the target")]
    DifferentElements { kind: Kind, local: Element, target: Element },
    #[error("compare-and-swap needs an integer, logical or byte type, not {element}")]
    NotComparable { element: Element },
    #[error("this target cannot accumulate {element} elements")]
    UnsupportedElement { element: Element },
    #[error("{op} is not defined on {element} elements")]
    UndefinedOp { op: Op, element: Element },
    #[error("a subarray of {len} from {start} passes the end of a dimension of {size}")]
    BadSubarray { start: u64, len: u64, size: u64 },
    #[error("{call} does not take the assertion {name}")]
    BadAssertion { call: &'static str, name: &'static str },
    #[error("the table of {what} is full at its limit of {limit}")]
    Full { what: &'static str, limit: usize },

    #[error("{kind} to rank {rank} is outside any access epoch to it")]
    NoEpoch { kind: Kind, rank: usize },
    #[error("{call} is not allowed while {open} is open")]
    Overlap { call: &'static str, open: Epoch },
    #[error("{call} needs {needed}, and none is open")]
    NotOpen { call: &'static str, needed: Epoch },
    #[error("{call} of rank {rank} needs a lock on it, and none is held")]
    NotLocked { call: &'static str, rank: usize },
    #[error("rank {rank} is already locked by this process")]
    AlreadyLocked { rank: usize },
    #[error("the window cannot be locked while the hint no_locks is true")]
    NoLocks,

    #[error(
        "{kind} of {bytes} bytes at offset {offset} passes the {} of rank {rank}'s {size}-byte \
         window",
        if *.offset < 0 { "start" } else { "end" }
    )]
    OutOfRange { kind: Kind, bytes: u64, offset: i64, rank: usize, size: u64 },
    #[error("{kind} at displacement {disp} in rank {rank}'s {unit}-byte units passes 2^63 bytes")]
    OffsetOverflow { kind: Kind, disp: i64, rank: usize, unit: u64 },
    #[error("{kind} reaches address {address:#x}, which rank {rank} has not attached")]
    NotAttached { kind: Kind, address: u64, rank: usize },
    #[error("{size} bytes at {address:#x} overlap the {other_size} bytes attached at {other:#x}")]
    Overlapping { address: u64, size: u64, other: u64, other_size: u64 },
    #[error("{call} does not apply to {flavor} windows")]
    WrongFlavor { call: &'static str, flavor: Flavor },
    #[error("symheap_required, but the parts {parts} have different addresses")]
    Asymmetric { parts: &'static str },

    #[error("a peer sent a malformed message: {what}")]
    Malformed { what: &'static str },
    #[error("its wire protocol has version {theirs}, and this one has version {ours}")]
    Version { theirs: u32, ours: u32 },
    #[error("it did not prove that it knows the job's secret")]
    Unproven,
}

impl Error {
    /// MPI's class for this error.
    pub const fn class(&self) -> ErrorClass {
        use Error::*;
        match self {
            StaleWindow { .. } => ErrorClass::Win,
            BadBase { .. } | NotARegion { .. } => ErrorClass::Base,
            NegativeSize { .. } => ErrorClass::Size,
            BadUnit { .. } | NegativeDisp { .. } => ErrorClass::Disp,
            NoSuchRank { .. } | RepeatedRank { .. } => ErrorClass::Rank,
            Mismatch { .. } | LayoutOverflow => ErrorClass::Count,
            LayoutTooDeep { .. }
            | MixedElements { .. }
            | DifferentElements { .. }
            | NotComparable { .. }
            | UnsupportedElement { .. } => ErrorClass::Type,
            UndefinedOp { .. } => ErrorClass::Op,
            BadSubarray { .. } | Asymmetric { .. } => ErrorClass::Arg,
            BadAssertion { .. } => ErrorClass::Assert,
            Full { .. } => ErrorClass::NoMem,
            NoEpoch { .. }
            | Overlap { .. }
            | NotOpen { .. }
            | NotLocked { .. }
            | AlreadyLocked { .. }
            | NoLocks => ErrorClass::RmaSync,
            OutOfRange { .. } | OffsetOverflow { .. } | NotAttached { .. } => ErrorClass::RmaRange,
            Overlapping { .. } => ErrorClass::RmaAttach,
            WrongFlavor { .. } => ErrorClass::RmaFlavor,
            Malformed { .. } => ErrorClass::Other,
            Version { .. } | Unproven => ErrorClass::Unreachable,
        }
    }
}
