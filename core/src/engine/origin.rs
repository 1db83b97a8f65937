//! The origin engine: turns pieces into requests, and replies into results.

use core::ops::Range;

use zerocopy::little_endian::U64;

use super::batch::{Batch, take};
use crate::collective::Health;
use crate::observe::{Event, Observer};
use crate::transfer::{Action, Blocks, Cutter, Kind, List, Piece};
use crate::window::Handle;
use crate::wire::{self, Again, Answer, Refusal, Refused, Reply, Verb};
use crate::{Error, apply};

/// What an [`Again`] repeats, as one word that is not 0.
#[inline(always)]
fn signature(window: Handle, action: Action, verb: Verb) -> u64 {
    let codes = [verb as u8, action.kind as u8, action.op as u8, action.element as u8 + 1];
    u64::from(window.0) << 32 | u64::from(u32::from_le_bytes(codes))
}

/// What a reply tells the adapter about a window.
#[derive(Clone, Copy, Debug)]
pub enum Notice {
    /// Its lock, which had to wait, is held.
    Granted,
    /// The same, as a guest that has passed the same writer before.
    GrantedAgain,
    /// A flush is complete. So is any lock before it, unless that was refused.
    Flushed,
    /// A flush has ended records that were dropped. Send them again, without their lock, once that
    /// is granted.
    Dropped,
    /// A probe has its answer.
    Probed(Health),
    /// A request was refused; the next call that completes it reports this.
    Refused(Refused),
}

impl Notice {
    /// The refusal that the window's next completion reports, if this is one. That of a lock is not:
    /// it fails the lock's whole epoch.
    #[inline]
    pub fn refusal(self) -> Option<Refused> {
        match self {
            Self::Refused(refused) if !refused.is_of_lock() => Some(refused),
            _ => None,
        }
    }
}

/// Where a fetch's data goes.
#[derive(Clone, Copy, Debug)]
struct Fetch {
    result: Blocks,
    len: u32,
    count: u16,
    kind: Kind,
    /// Whether its data is taken as it comes.
    streamed: bool,
}

/// An origin's end of its link to one target, with room for `FETCHES` unanswered fetches.
#[derive(Debug, Default)]
pub struct Origin<const FETCHES: usize> {
    /// The window, action and verb that an [`Again`] would repeat, as one word, or 0.
    last: u64,
    /// The offset that it would count from.
    last_offset: u64,
    fetches: heapless::Deque<Fetch, FETCHES>,
    /// Where the rest of a stream that has begun to arrive goes.
    landing: Range<u64>,
}

impl<const FETCHES: usize> Origin<FETCHES> {
    /// A link with nothing under way.
    pub const fn new() -> Self {
        Self { last: 0, last_offset: 0, fetches: heapless::Deque::new(), landing: 0..0 }
    }

    /// How many fetches are unanswered.
    #[inline]
    pub const fn fetching(&self) -> usize {
        self.fetches.len()
    }

    /// Forgets the unanswered fetches of a link that has failed, so that nothing writes to their
    /// results any more.
    pub fn abandon(&mut self) {
        self.fetches.clear();
        self.landing = 0..0;
    }

    /// Where the next bytes on the link belong, if an adapter may put them there itself instead of
    /// through [`receive`](Self::receive).
    #[inline]
    pub fn landing(&self) -> Option<(*mut u8, usize)> {
        let Range { start, end } = self.landing;
        (start != end).then(|| (Blocks { start, stride: 0 }.pointer(0), (end - start) as usize))
    }

    /// Records that the first `len` bytes of the [landing](Self::landing) have arrived. More than
    /// it has count as all of it, so that no later reply is written past its end.
    pub fn landed(&mut self, len: usize) {
        let Some((_, left)) = self.landing() else { return };
        self.landing.start += len.min(left) as u64;
        if self.landing.is_empty() {
            self.fetches.pop_front();
        }
    }

    /// Takes what belongs to the landing off the front of `input`.
    #[inline(always)]
    fn land<'i>(&mut self, input: &'i [u8]) -> &'i [u8] {
        let Some((result, left)) = self.landing() else { return input };
        let (data, rest) = input.split_at(left.min(input.len()));
        // SAFETY: the landing is the rest of a result, for which `stream`'s caller vouches.
        unsafe { apply::copy(result, data.as_ptr(), data.len()) };
        self.landed(data.len());
        rest
    }

    /// Adds the request for a stream of the next `len` bytes of a block, and gives their piece,
    /// unless there is no room.
    ///
    /// # Safety
    ///
    /// A result stays valid as [`send`](Self::send) requires.
    pub(super) unsafe fn stream(
        &mut self,
        batch: &mut Batch<'_>,
        window: Handle,
        action: Action,
        verb: Verb,
        cutter: &mut Cutter,
        len: u64,
    ) -> Option<Piece> {
        let piece = self.room(batch, action).and_then(|_| cutter.take(len))?;
        batch.header(verb, action, window, &piece);
        batch.reply_room += wire::reply_room(0);
        self.last = 0;
        if action.kind.fetches() {
            let (result, kind) = (piece.result, action.kind);
            let fetch = Fetch { result, len: len as u32, count: 1, kind, streamed: true };
            let _ = self.fetches.push_back(fetch);
        }
        Some(piece)
    }

    /// Adds as much of `cutter` to `batch` as one request can carry; `first` if that opens an
    /// operation. Returns false, having added nothing, if the batch must be sent or replies must
    /// be received first.
    ///
    /// # Safety
    ///
    /// The piece's operands are valid now. If the action fetches, its results stay valid until
    /// their reply is [received](Self::receive) or the link is [abandoned](Self::abandon).
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        batch: &mut Batch<'_>,
        window: Handle,
        action: Action,
        cutter: &mut Cutter,
        first: bool,
        observer: &impl Observer,
    ) -> bool {
        let Some(piece) = self.room(batch, action).and_then(|room| take(cutter, room)) else {
            return false;
        };
        // SAFETY: the piece was cut to the room, and the caller vouches for its buffers.
        unsafe { self.append(batch, window, action, &piece, first, observer) };
        true
    }

    /// Like [`send`](Self::send), for a piece that needs no cutting: it adds all of a single block
    /// or nothing.
    ///
    /// # Safety
    ///
    /// As there.
    #[inline(always)]
    pub unsafe fn send_block(
        &mut self,
        batch: &mut Batch<'_>,
        window: Handle,
        action: Action,
        piece: &Piece,
        first: bool,
        observer: &impl Observer,
    ) -> bool {
        let fits =
            piece.count == 1 && self.room(batch, action).is_some_and(|room| piece.len <= room);
        if fits {
            // SAFETY: the piece fits, and the caller vouches for its buffers.
            unsafe { self.append(batch, window, action, piece, first, observer) };
        }
        fits
    }

    /// Like [`send_block`](Self::send_block) for the blocks at the front of `list`, as far as each is
    /// short and follows a later fragment of its operation in `batch`, and up to `most`. It returns how
    /// many that were. This loop has the registers to itself, and takes a fraction of the time.
    ///
    /// # Safety
    ///
    /// As there.
    #[inline(always)]
    pub unsafe fn send_repeats(
        &mut self,
        batch: &mut Batch<'_>,
        (window, action): (Handle, Action),
        list: &mut List<'_>,
        most: u32,
        observer: &impl Observer,
    ) -> u32 {
        let follows = self.last == signature(window, action, Verb::OperateMore)
            && batch.requests.written() != 0;
        // Of all these, at most one is refused.
        let Some(room) = batch.data_room().filter(|_| follows) else { return 0 };
        let (sends, fetches) = (action.operands() != 0, action.kind.fetches());
        let (out, mut rest, mut last) =
            (batch.requests.rest().as_mut_ptr(), *list, self.last_offset);
        let (mut written, mut replies, mut sent) = (0, 0, 0);
        while sent != most
            && let Some(Piece { len, target, origin, result, .. }) = rest.next()
        {
            let (start, record) = (observer.start(), 8 + wire::padded(len));
            let (request, reply) =
                (if sends { record } else { 8 }, if fetches { record } else { 0 });
            let again = Again::new(target.start.wrapping_sub(last) as i64, len);
            let Some(again) = again.filter(|_| written + replies + request + reply <= room) else {
                break;
            };
            let fetch =
                Fetch { result, len: len as u32, count: 1, kind: action.kind, streamed: false };
            if fetches && self.fetches.push_back(fetch).is_err() {
                break;
            }
            // SAFETY: the record has room, and the caller vouches for the operands.
            unsafe {
                let place = out.add(written as usize);
                place.cast::<Again>().write(again);
                if sends {
                    apply::copy(place.add(8), origin.pointer(0), len as usize);
                }
            }
            observer.record(Event::Header, 8, start);
            (written, replies, sent, last) =
                (written + request, replies + reply, sent + 1, target.start);
        }
        list.advance(sent as usize);
        batch.requests.advance(written);
        batch.reply_room += replies + wire::reply_room(0);
        self.last_offset = last;
        sent
    }

    /// How many of the target's bytes one more request can reach, unless there is no room for one.
    #[inline(always)]
    fn room(&self, batch: &Batch<'_>, action: Action) -> Option<u64> {
        let (operands, fetches) = (action.operands(), action.kind.fetches());
        let room = batch.data_room().filter(|_| !(fetches && self.fetches.is_full()))?;
        // Operands and fetched data share the room. One element's reply is reserved already.
        let halved = operands == 2 || (operands == 1 && fetches);
        Some(room.min(u32::MAX.into()) >> u32::from(halved) & !7)
    }

    /// Adds a piece.
    ///
    /// # Safety
    ///
    /// There is [`room`](Self::room) for it, and its buffers are as [`send`](Self::send) requires.
    #[inline(always)]
    unsafe fn append(
        &mut self,
        batch: &mut Batch<'_>,
        window: Handle,
        action: Action,
        piece: &Piece,
        first: bool,
        observer: &impl Observer,
    ) {
        let start = observer.start();
        let (operands, fetches) = (action.operands(), action.kind.fetches());
        let Piece { len, count, origin, result, .. } = *piece;
        let before = batch.requests.written();
        let verb = if first { Verb::Operate } else { Verb::OperateMore };
        let this = if count == 1 { signature(window, action, verb) } else { 0 };
        let again = Again::new(piece.target.start.wrapping_sub(self.last_offset) as i64, len);
        // Each batch stands alone, so that a link may have a new session for each.
        match again.filter(|_| this != 0 && this == self.last && before != 0) {
            Some(again) => batch.requests.put(&again),
            None => batch.header(verb, action, window, piece),
        }
        (self.last, self.last_offset) = (this, piece.target.start);
        observer.record(Event::Header, (batch.requests.written() - before) as u64, start);
        if operands != 0 {
            let block = len * operands;
            let data = Blocks::packed(batch.requests.rest().as_mut_ptr(), block);
            // SAFETY: the piece was cut to the buffer's room, and the caller vouches for `origin`.
            unsafe { apply::copy_blocks(data, origin, block, count) };
            batch.requests.advance(wire::padded(block * count));
        }
        batch.reply_room += wire::reply_room(if fetches { piece.bytes() } else { 0 });
        if fetches {
            let (len, count, kind) = (len as u32, count as u16, action.kind);
            let fetch = Fetch { result, len, count, kind, streamed: false };
            let _ = self.fetches.push_back(fetch);
        }
    }

    /// Handles the whole replies at the front of `input`, and returns the bytes that they took.
    /// After an error the link is useless.
    #[inline(always)]
    pub fn receive(
        &mut self,
        input: &[u8],
        observer: &impl Observer,
        mut notify: impl FnMut(Handle, Notice),
    ) -> Result<usize, Error> {
        const UNASKED: Error = Error::Malformed { what: "data that no fetch asked for" };
        let mut rest = self.land(input);
        while let Some((reply, mut after)) = wire::read::<Reply>(rest)? {
            let start = observer.start();
            let (mut event, mut bytes) = (Event::Control, 0);
            let window = Handle(reply.value.get());
            match reply.answer {
                Answer::Data => {
                    let &Fetch { result, len, count, kind, streamed } =
                        self.fetches.front().ok_or(UNASKED)?;
                    let (len, count) = (u64::from(len), u64::from(count));
                    (event, bytes) = (Event::reply(kind), len * count);
                    if bytes != u64::from(reply.value.get()) {
                        return Err(UNASKED);
                    }
                    if streamed {
                        self.landing = result.start..result.start + len;
                        observer.record(event, bytes, start);
                        rest = self.land(after);
                        continue;
                    }
                    let Some(next) = after.get(wire::padded(bytes) as usize..) else { break };
                    // SAFETY: `after` holds the data, and `send`'s caller vouches for `result`.
                    unsafe {
                        apply::copy_blocks(result, Blocks::packed(after.as_ptr(), len), len, count)
                    };
                    self.fetches.pop_front();
                    after = next;
                }
                Answer::Skipped => drop(self.fetches.pop_front().ok_or(UNASKED)?),
                Answer::Refused => {
                    let Some((refusal, next)) = wire::read::<Refusal>(after)? else { break };
                    notify(window, Notice::Refused(Refused(reply, refusal)));
                    after = next;
                }
                Answer::Filler => {
                    rest = after;
                    continue;
                }
                Answer::Granted => notify(window, Notice::Granted),
                Answer::Flushed => notify(window, Notice::Flushed),
                Answer::GrantedAgain => notify(window, Notice::GrantedAgain),
                Answer::Dropped => notify(window, Notice::Dropped),
                Answer::Probed => {
                    let Some((health, next)) = wire::read::<U64>(after)? else { break };
                    notify(window, Notice::Probed(Health::decode(health.get())));
                    after = next;
                }
            }
            observer.record(event, bytes, start);
            rest = after;
        }
        Ok(input.len() - rest.len())
    }
}
