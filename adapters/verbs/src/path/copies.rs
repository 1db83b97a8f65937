//! Puts and gets: through the staging ring when short, and in place when long.

use std::sync::Arc;

use farside_core::apply;
use farside_core::transfer::{Blocks, Piece, Walkable};
use rdma_mummy_sys::ibv_sge;

use super::{Live, Path};
use crate::device::Hardware;
use crate::region::{Region, Rights, pointer};
use crate::send_queue::{Delivery, Remote, Work};
use crate::{Exposure, Result, exposure, memlock, stats};

/// The most bytes that are staged at a time, so that copying overlaps with sending.
const STAGED: u64 = 64 << 10;
/// From this size a get lands in place, if farside allocated the buffer and keeps it registered.
const POOLED_GET: u64 = Exposure::LEAST_USED_IN_PLACE;
/// A put in place must wait for the device before it returns, so it pays only later.
const POOLED_PUT: u64 = STAGED + 1;
/// From this size the user's memory is registered for one operation.
const REGISTERED: u64 = 256 << 10;
/// Shorter blocks are quicker to copy than for the device to fetch one by one.
const GATHERED: u64 = 2 << 10;
/// A work request costs about as much as a message's copies of this many bytes,
const BYTES_PER_REQUEST: u64 = 512;
/// and a message's turn through the target's processor as much as this many requests.
const REQUESTS_PER_MESSAGE: u64 = 8;

/// Two registrations are in use at once: one moves while the next is made.
pub(super) fn registration_len(hardware: &Hardware) -> u64 {
    memlock::share(8, REGISTERED, 4 << 20).min(hardware.port.max_message.into())
}

impl Path {
    /// Whether a put or get costs less as RDMA than as a message. Each of the target's blocks takes
    /// a work request, however the origin's lie. A long layout is judged as soon as it falls behind.
    pub fn suits(pieces: &impl Walkable) -> bool {
        let (mut spare, mut end) = (REQUESTS_PER_MESSAGE * BYTES_PER_REQUEST, None);
        let counted = pieces.try_each(0, |piece| {
            let blocks = if is_packed(piece.target, piece) { 1 } else { piece.count };
            let requests = blocks - u64::from(end == Some(piece.target.start));
            end = Some(piece.target.at(piece.count - 1).wrapping_add(piece.len));
            let left = spare
                .saturating_add(piece.bytes())
                .checked_sub(requests.saturating_mul(BYTES_PER_REQUEST));
            left.map(|left| spare = left).ok_or(())
        });
        counted.is_ok()
    }
}

fn is_packed(blocks: Blocks, piece: &Piece) -> bool {
    piece.count == 1 || blocks.stride == piece.len as i64
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Out,
    In,
}

impl Direction {
    fn work(self, address: u64, key: u32) -> Work {
        let at = Remote { address, key };
        if self == Self::Out { Work::Write(at) } else { Work::Read(at) }
    }

    /// The blocks in this process.
    fn local(self, piece: &Piece) -> Blocks {
        if self == Self::Out { piece.origin } else { piece.result }
    }
}

/// Each function passes on the promises made to [`Path::operate`].
impl Live {
    pub(super) unsafe fn put(
        &mut self,
        key: u32,
        start: u64,
        pieces: &impl Walkable,
    ) -> Result<()> {
        // SAFETY: see above. The origin's buffer is not given back while the device reads it.
        let in_place = unsafe { self.copy(Direction::Out, key, start, pieces) }?;
        // With the read in the same chain, a flush will have nothing left to wait for.
        if in_place { self.settle() } else { Ok(()) }
    }

    pub(super) unsafe fn get(
        &mut self,
        key: u32,
        start: u64,
        pieces: &impl Walkable,
    ) -> Result<()> {
        // SAFETY: see above.
        let in_place = unsafe { self.copy(Direction::In, key, start, pieces) }?;
        self.last_fetch = self.queue.issued();
        if in_place { self.queue.ring() } else { Ok(()) }
    }

    /// Says whether the device has been given any of the caller's own memory.
    #[inline(always)]
    unsafe fn copy(
        &mut self,
        way: Direction,
        key: u32,
        start: u64,
        pieces: &impl Walkable,
    ) -> Result<bool> {
        let (least, mut in_place) =
            (if way == Direction::Out { POOLED_PUT } else { POOLED_GET }, false);
        // SAFETY: see above.
        pieces.try_each(start, |piece| unsafe {
            if piece.bytes() < least || piece.len < GATHERED {
                self.staged(way, key, piece)
            } else {
                self.long(way, key, piece).map(|used| in_place |= used)
            }
        })?;
        Ok(in_place)
    }

    #[inline]
    unsafe fn staged(&mut self, way: Direction, key: u32, piece: &Piece) -> Result<()> {
        let (mut cutter, mut left) = (piece.cut(1), piece.bytes());
        // Blocks that lie apart at the target each need a request.
        let most = if is_packed(piece.target, piece) { STAGED } else { STAGED.min(piece.len) };
        while left != 0 {
            self.make_room()?;
            let len = { cutter }.take(most).map_or(0, |part| part.bytes());
            let room = self.stage(len, 1)?;
            let part = cutter.take(room.length.into()).expect("bytes are left");
            let span = ibv_sge { length: part.bytes() as u32, ..room };
            // SAFETY: see above; and the span is staged for this request.
            unsafe {
                if way == Direction::Out {
                    let to = Blocks::packed(pointer(&span), part.len);
                    apply::copy_blocks(to, part.origin, part.len, part.count);
                }
                self.push(way.work(part.target.start, key), span);
                if way == Direction::In {
                    self.queue.deliver(Delivery {
                        from: span,
                        to: part.result,
                        block_len: part.len,
                    });
                }
            }
            left -= part.bytes();
        }
        Ok(())
    }

    /// Moves a piece in place as far as its memory can be registered, and says whether any was.
    #[inline(never)]
    unsafe fn long(&mut self, way: Direction, key: u32, piece: &Piece) -> Result<bool> {
        let (low, span) = bounds(way.local(piece), piece);
        let lasting = exposure::pooled(self.device, low, span);
        let hardware = &self.device.hardware;
        let most = if lasting.is_some() {
            hardware.port.max_message.into()
        } else {
            self.registration_len
        };
        let (mut cutter, mut in_place) = (piece.cut(1), false);
        // SAFETY: see above. A region is kept until its requests have completed, and if they fail,
        // until the queue pair is gone.
        unsafe {
            while let Some(part) = cutter.take(most) {
                let Some(region) =
                    lasting.clone().map_or_else(|| self.register(way, &part), |r| Ok(Some(r)))?
                else {
                    self.staged(way, key, &part)?;
                    continue;
                };
                let issued: Result<()> = (0..part.count).try_for_each(|block| {
                    self.make_room()?;
                    let span = region.span(way.local(&part).at(block), part.len);
                    self.push(way.work(part.target.at(block), key), span);
                    Ok(())
                });
                self.queue.keep(region);
                issued?;
                if lasting.is_none() {
                    self.registered = [self.registered[1], self.queue.issued()];
                }
                stats::ZERO_COPY_BYTES.add(part.bytes());
                in_place = true;
            }
        }
        Ok(in_place)
    }

    /// Registers the local blocks of `part`, if that pays and can be done.
    unsafe fn register(&mut self, way: Direction, part: &Piece) -> Result<Option<Arc<Region>>> {
        let (hardware, (low, span)) = (&self.device.hardware, bounds(way.local(part), part));
        // The gaps between blocks are pinned too.
        if part.bytes() < REGISTERED
            || span > 2 * part.bytes()
            || !hardware.registers_private_memory
        {
            return Ok(None);
        }
        if self.registered[1] > self.queue.completed() {
            self.queue.ring()?;
            self.wait_for(self.registered[0])?;
        }
        let rights = if way == Direction::Out { Rights::NONE } else { Rights::RECEIVE };
        // SAFETY: the device touches only the blocks, for which the caller vouches.
        let register = || unsafe { Region::new(&hardware.domain, low, span, rights) }.ok();
        Ok(memlock::can_spare(span).then(register).flatten().map(Arc::new))
    }
}

/// The lowest address of `blocks`, and the bytes from there to the highest.
fn bounds(blocks: Blocks, piece: &Piece) -> (u64, u64) {
    let (first, last) = (blocks.start, blocks.at(piece.count - 1));
    (first.min(last), first.abs_diff(last) + piece.len)
}
