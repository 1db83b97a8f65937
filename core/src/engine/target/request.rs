//! Reads a request out of memory that its origin may still be writing.
//!
//! Each word of a header is read once, so what is checked is what is used.

use zerocopy::{TryFromBytes, transmute};

use crate::Error;
use crate::apply::STRICT;
use crate::observe::Event;
use crate::transfer::{Action, Blocks, Kind, Piece};
use crate::window::Handle;
use crate::wire::{self, Again, Answer, Reason, Reply, Request, Verb};

/// The high half of a request's `blocks`, if it has one block of less than 4 GiB.
pub(super) const ONE_BLOCK: u64 = 1 << 16;

/// What a [`Request`] says beside its blocks, in integers that a core can load whole.
#[derive(Clone, Copy, Debug)]
pub(super) struct Head {
    /// The verb and the action, not yet checked.
    pub(super) codes: u32,
    pub(super) window: Handle,
    pub(super) offset: u64,
}

impl Default for Head {
    /// No request, which nothing may repeat.
    fn default() -> Self {
        Self::new(Verb::Again as u64, 0)
    }
}

impl Head {
    /// The head of the request that begins with these words.
    #[inline(always)]
    pub(super) const fn new(first: u64, offset: u64) -> Self {
        Self { codes: first as u32, window: Handle((first >> 32) as u32), offset }
    }

    /// The `codes` of a request.
    pub(super) const fn codes(verb: Verb, Action { kind, op, element }: Action) -> u32 {
        u32::from_le_bytes([verb as u8, kind as u8, op as u8, element as u8])
    }

    /// The verb and the action, unless a code is unknown.
    #[inline(always)]
    pub(super) fn decode(self) -> Option<(Verb, Action)> {
        #[inline(always)]
        fn known<T: TryFromBytes>(code: u8) -> Option<T> {
            T::try_read_from_bytes(&[code]).ok()
        }
        let [verb, kind, op, element] = self.codes.to_le_bytes();
        Some((
            known(verb)?,
            Action { kind: known(kind)?, op: known(op)?, element: known(element)? },
        ))
    }

    /// The reply to the request with these words, if it is a flush and nothing is being dropped.
    #[inline(always)]
    pub(super) fn flush(first: u64, blocks: u64) -> Option<Reply> {
        let Self { codes, window, .. } = Self::new(first, 0);
        (codes == Self::codes(Verb::Flush, Action::PUT) && blocks >> 32 == ONE_BLOCK)
            .then(|| Reply::new(Answer::Flushed, Reason::None, Action::PUT, window.0))
    }

    /// The head and the length that `word` stands for, if it is an [`Again`] after this.
    #[inline(always)]
    pub(super) fn again(self, word: u64) -> Option<(Self, u64)> {
        let again: Again = transmute!(word.to_le_bytes());
        let (step, len) = again.meaning()?;
        Some((Self { offset: self.offset.wrapping_add_signed(step), ..self }, len))
    }
}

/// The little-endian word at `place`, which may be known to be `aligned`.
///
/// # Safety
///
/// It is valid for reads of 8 bytes, and at a multiple of 8 if it is said to be `aligned`.
#[inline(always)]
pub(super) unsafe fn word(place: *const u8, aligned: bool) -> u64 {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned(u64);

    // SAFETY: the caller's promises.
    u64::from_le(unsafe {
        match aligned {
            true => place.cast::<u64>().read_volatile(),
            false => place.cast::<Unaligned>().read_volatile().0,
        }
    })
}

/// Splits `N` words off the front of `input`, if they have arrived.
#[inline(always)]
fn words<const N: usize>(input: &[u8]) -> Option<([u64; N], &[u8])> {
    let (words, rest) = input.split_at_checked(N * 8)?;
    let aligned = STRICT && words.as_ptr().cast::<u64>().is_aligned();
    // SAFETY: each lies in `input`, and is aligned if the first is.
    Some((
        core::array::from_fn(|index| unsafe { word(words.as_ptr().add(8 * index), aligned) }),
        rest,
    ))
}

/// A request, its piece, and the input after them.
type Parsed<'a> = (Head, Verb, Action, Piece, &'a [u8]);

/// Splits one request off the front of `input`, if all of it has arrived.
#[inline(always)]
pub(super) fn parse(input: &[u8], last: Head) -> Result<Option<Parsed<'_>>, Error> {
    let Some(([first], rest)) = words(input) else { return Ok(None) };
    let (head, len, count, mut rest) = match last.again(first) {
        Some((head, len)) => (head, len, 1, rest),
        None => {
            let Some(([offset, blocks], rest)) = words(rest) else { return Ok(None) };
            (Head::new(first, offset), blocks & Request::MAX_LEN, blocks >> 48, rest)
        }
    };
    let (verb, action) =
        head.decode().ok_or(Error::Malformed { what: "an unknown code in a header" })?;
    if verb == Verb::Again {
        return Err(Error::Malformed { what: "a repeat of nothing" });
    }
    let mut target = Blocks { start: head.offset, stride: 0 };
    if count > 1 {
        let Some(([stride], after)) = words(rest) else { return Ok(None) };
        (target.stride, rest) = (stride as i64, after);
    }
    let block = len * action.operands();
    let origin = Blocks::packed(rest.as_ptr(), block);
    let piece = Piece { len, count, target, origin, result: Blocks::default() };

    if let Verb::Operate | Verb::OperateMore | Verb::Signal = verb {
        if !is_possible(action, &piece) || (verb == Verb::Signal && action != Action::PUT) {
            return Err(Error::Malformed { what: "a fragment of impossible length" });
        }
        let data = usize::try_from(wire::padded(block * count)).ok();
        let Some(after) = data.and_then(|data| rest.get(data..)) else { return Ok(None) };
        rest = after;
    }
    Ok(Some((head, verb, action, piece, rest)))
}

/// Whether an origin engine could have sent a fragment of this length.
#[inline(always)]
pub(super) fn is_possible(action: Action, piece: &Piece) -> bool {
    (1..=u32::MAX.into()).contains(&piece.bytes())
        && is_whole(action, piece.len as u32)
        && (action.kind != Kind::CompareAndSwap || piece.count == 1)
}

/// Whether a block of `len` bytes is whole elements, and as many as `action` can take.
#[inline(always)]
pub(super) fn is_whole(action: Action, len: u32) -> bool {
    let unit = action.unit() as u32;
    match action.kind {
        Kind::CompareAndSwap => action.element.is_comparable() && len == unit,
        _ if unit & unit.wrapping_sub(1) == 0 => len & unit.wrapping_sub(1) == 0,
        _ => len.checked_rem(unit) == Some(0),
    }
}

/// What to count a record of an operation as.
#[inline(always)]
pub(super) fn event(verb: Verb, action: Action, blocks: u64) -> Event {
    match verb {
        Verb::Operate | Verb::Stream => Event::request(action.kind),
        _ if blocks > 1 => Event::LayoutFragment,
        _ => Event::DataFragment,
    }
}
