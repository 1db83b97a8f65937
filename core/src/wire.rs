//! The wire format: what an origin engine and a target engine say to each other.
//!
//! Each direction is a stream of records. Integers are little-endian, and data is padded to a
//! multiple of eight bytes. Every request carries its own piece of the layout, so a target
//! buffers nothing.
//!
//! | Request | Bytes |
//! |---|---|
//! | [`Request`], or [`Again`] | 24, or 8 |
//! | the stride, if `count` is above 1 | 8 |
//! | the operands, if the verb carries data | `len * count * operands` |
//! | or the payload of a signal | `len` |
//!
//! | Reply | Bytes |
//! |---|---|
//! | [`Reply`] | 8 |
//! | the data fetched, a [`Refusal`], or a probe's result | `value`, 24, or 8 |

use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

use crate::transfer::{Action, Kind};
use crate::window::Handle;
use crate::{Element, Error};

/// The version of this format. Peers compare it before they exchange a record.
pub const VERSION: u32 = 2;

/// What a request asks for.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(u8)]
pub enum Verb {
    /// The first record of an operation, and a fragment of it.
    Operate,
    /// A later fragment. It is skipped if an earlier record of its operation was refused.
    OperateMore,
    /// The first record of an operation, which only checks blocks that it will reach.
    Check,
    /// A later check.
    CheckMore,
    /// Requests a shared lock. Unless it is held at once, the records up to the next flush are dropped.
    LockShared,
    /// Requests an exclusive lock.
    LockExclusive,
    /// Releases a granted lock.
    Unlock,
    /// Answered by [`Answer::Flushed`] once everything before it is applied, or by [`Answer::Dropped`].
    Flush,
    /// Begins an [`Again`], and never a [`Request`].
    Again,
    /// Like `Operate`, for one block of a put, a get or an accumulate that is too long to buffer.
    /// It is whole words.
    Stream,
    /// Like `OperateMore`, for such a block.
    StreamMore,
    /// Lets a shared lock that still waits be granted ahead of writers.
    Overtake,
    /// Answered by [`Answer::Probed`].
    Probe,
    /// Carries bytes to the window's rank. The offset has their [tag](crate::collective::Tag) in its
    /// high half and the sender's rank in its low one.
    Signal,
}

/// The start of every request.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Request {
    /// What is asked.
    pub verb: Verb,
    /// The operation, for the verbs that belong to one.
    pub action: Action,
    /// The target's handle for the window.
    pub window: U32,
    /// The first block's offset in the window.
    pub offset: U64,
    /// The bytes in a block in the low 48 bits, and the number of blocks in the high 16.
    pub blocks: U64,
}

impl Request {
    /// The most blocks that one request describes.
    pub(crate) const MAX_COUNT: u64 = u16::MAX as u64;
    /// The longest block that one request describes.
    pub(crate) const MAX_LEN: u64 = (1 << 48) - 1;
}

/// Short for the last request that carried one block of an operation, with another offset and
/// length. Runs of small operations, and the blocks of a scattered one, differ in nothing else.
///
/// From the lowest bit: [`Verb::Again`], 16 bits of length, and the offset's signed change.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct Again(I64);

impl Again {
    /// The record for `len` bytes, `step` from the last offset, if both fit.
    #[inline(always)]
    pub fn new(step: i64, len: u64) -> Option<Self> {
        let fits = len >> 16 == 0 && step << 24 >> 24 == step;
        fits.then(|| Self(I64::new(step << 24 | (len as i64) << 8 | Verb::Again as i64)))
    }

    /// The step and the length, unless these bytes begin some other record.
    #[inline(always)]
    pub(crate) fn meaning(self) -> Option<(i64, u64)> {
        let word = self.0.get();
        (word as u8 == Verb::Again as u8).then_some((word >> 24, u64::from((word >> 8) as u16)))
    }
}

/// The distance between a request's blocks.
pub(crate) type Stride = I64;

/// What a reply says.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(u8)]
pub enum Answer {
    /// The oldest fetch has its data, of `value` bytes.
    Data,
    /// The oldest fetch has no data, because its operation was refused.
    Skipped,
    /// A request on the window `value` was refused. A [`Refusal`] follows.
    Refused,
    /// The lock on the window `value`, which had to wait, is held. If the window has gone instead, a
    /// refusal comes first.
    Granted,
    /// A flush of the window `value` is complete.
    Flushed,
    /// A flush of the window `value` ends records that were dropped, because their lock must wait.
    Dropped,
    /// The [health](crate::collective::Health) of the window `value` follows.
    Probed,
    /// Like `Granted`, to a guest that has passed the same writer before.
    GrantedAgain,
    /// Nothing. It only moves the data that follows.
    Filler,
}

/// Why a target refused a request.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(u8)]
pub enum Reason {
    /// Nothing was refused.
    None,
    /// The handle names no window.
    StaleWindow,
    /// The blocks pass the end of the window.
    OutOfRange,
    /// The blocks leave the attached regions.
    NotAttached,
    /// The target has no kernel for the element type.
    UnsupportedElement,
    /// The window has no lock.
    NoLocks,
    /// The origin holds or awaits this lock already.
    AlreadyLocked,
    /// The origin does not hold the lock that it releases.
    NotLocked,
    /// The origin holds as many locks as the target can record.
    TooManyLocks,
}

/// The start of every reply.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Reply {
    /// What it says.
    pub answer: Answer,
    /// Why, if it is a refusal.
    pub reason: Reason,
    /// The operation that it answers, if any.
    pub kind: Kind,
    /// That operation's element type.
    pub element: Element,
    /// A length or a window, as `answer` says.
    pub value: U32,
}

impl Reply {
    /// A reply about `action`.
    #[inline(always)]
    pub fn new(answer: Answer, reason: Reason, action: Action, value: u32) -> Self {
        Self { answer, reason, kind: action.kind, element: action.element, value: value.into() }
    }
}

/// If `input` begins with a flush, the reply that it will get unless its batch is dropped.
pub fn answer_to_flush(input: &[u8]) -> Option<[u8; size_of::<Reply>()]> {
    let (Request { verb, action, window, .. }, _) = read::<Request>(input).ok()??;
    let reply = Reply::new(Answer::Flushed, Reason::None, action, window.get());
    (verb == Verb::Flush).then_some(zerocopy::transmute!(reply))
}

/// The figures of a refusal.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Refusal {
    /// The lowest byte asked for, or the first that is not attached.
    pub offset: U64,
    /// The bytes from there to the highest.
    pub bytes: U64,
    /// The window's size, or the limit that was reached.
    pub limit: U64,
}

impl Refusal {
    /// The figures of one that has only an offset.
    pub(crate) fn at(offset: u64) -> Self {
        Self { offset: offset.into(), ..Self::default() }
    }
}

/// A whole refusal, as the origin receives it.
#[derive(Clone, Copy, Debug)]
pub struct Refused(pub Reply, pub Refusal);

impl Refused {
    /// Whether it was a lock that was refused, so that the records behind it were dropped for good.
    pub fn is_of_lock(&self) -> bool {
        matches!(self.0.reason, Reason::NoLocks | Reason::AlreadyLocked | Reason::TooManyLocks)
    }

    /// Whether it shows that the target has given the window up, to an origin that checks every
    /// access against the part's size itself.
    pub fn is_of_withdrawal(&self) -> bool {
        matches!(self.0.reason, Reason::OutOfRange | Reason::StaleWindow)
    }

    /// The error to report, where the target is `rank` of the window.
    pub fn error(&self, rank: usize) -> Error {
        let Self(reply, figures) = self;
        let (offset, bytes, limit) =
            (figures.offset.get(), figures.bytes.get(), figures.limit.get());
        let Reply { kind, element, .. } = *reply;
        match reply.reason {
            Reason::None => Error::Malformed { what: "a refusal without a reason" },
            Reason::StaleWindow => Error::StaleWindow { handle: reply.value.get() },
            Reason::OutOfRange => {
                Error::OutOfRange { kind, bytes, offset: offset as i64, rank, size: limit }
            }
            Reason::NotAttached => Error::NotAttached { kind, address: offset, rank },
            Reason::UnsupportedElement => Error::UnsupportedElement { element },
            Reason::NoLocks => Error::NoLocks,
            Reason::AlreadyLocked => Error::AlreadyLocked { rank },
            Reason::NotLocked => Error::NotLocked { call: "unlock", rank },
            Reason::TooManyLocks => {
                Error::Full { what: "an origin's locks", limit: limit as usize }
            }
        }
    }
}

/// The bytes that `len` bytes of data take in a stream.
#[inline(always)]
pub const fn padded(len: u64) -> u64 {
    (len + 7) & !7
}

/// The most that a target replies to a request which fetches `fetched` bytes: the data, or a
/// refusal and word that the fetch was skipped.
#[inline(always)]
pub const fn reply_room(fetched: u64) -> u64 {
    const REFUSED: u64 = (2 * size_of::<Reply>() + size_of::<Refusal>()) as u64;
    let data = size_of::<Reply>() as u64 + padded(fetched);
    if data > REFUSED { data } else { REFUSED }
}

/// Splits a record off the front of `input`, or gives `None` if it has not all arrived.
#[inline(always)]
pub(crate) fn read<T: TryFromBytes>(input: &[u8]) -> Result<Option<(T, &[u8])>, Error> {
    let Some((bytes, rest)) = input.split_at_checked(size_of::<T>()) else { return Ok(None) };
    match T::try_read_from_bytes(bytes) {
        Ok(record) => Ok(Some((record, rest))),
        Err(_) => Err(Error::Malformed { what: "an unknown code in a header" }),
    }
}

/// Fills a buffer from the front.
#[derive(Debug)]
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl<'a> Writer<'a> {
    /// Continues after the first `len` bytes of `buffer`.
    #[inline(always)]
    pub fn new(buffer: &'a mut [u8], len: usize) -> Self {
        Self { len: len.min(buffer.len()), buffer }
    }

    /// The bytes filled.
    #[inline(always)]
    pub const fn written(&self) -> usize {
        self.len
    }

    /// The bytes left.
    #[inline(always)]
    pub const fn room(&self) -> u64 {
        (self.buffer.len() - self.len) as u64
    }

    /// The unfilled rest, for data that [`advance`](Self::advance) then takes in.
    #[inline(always)]
    pub(crate) fn rest(&mut self) -> &mut [u8] {
        self.buffer.get_mut(self.len..).unwrap_or_default()
    }

    #[inline(always)]
    pub(crate) fn advance(&mut self, bytes: u64) {
        self.len += bytes.min(self.room()) as usize;
    }

    /// Where the next reply's data goes.
    #[inline(always)]
    pub(crate) fn data(&mut self) -> *mut u8 {
        self.rest().as_mut_ptr().wrapping_add(size_of::<Reply>())
    }

    /// Appends the reply whose `len` bytes have been written [there](Self::data).
    #[inline(always)]
    pub(crate) fn put_data(&mut self, action: Action, len: u64) {
        self.put(&Reply::new(Answer::Data, Reason::None, action, len as u32));
        self.advance(padded(len));
    }

    /// Appends the refusal of a request for `action`, which has [room](reply_room).
    #[cold]
    pub(crate) fn refuse(
        &mut self,
        window: Handle,
        action: Action,
        reason: Reason,
        figures: Refusal,
    ) {
        self.put(&Reply::new(Answer::Refused, reason, action, window.0));
        self.put(&figures);
    }

    /// Appends a record that the caller has found room for.
    #[inline(always)]
    pub(crate) fn put<T: IntoBytes + Immutable>(&mut self, record: &T) {
        if record.write_to_prefix(self.rest()).is_ok() {
            self.len += size_of::<T>();
        }
    }
}
