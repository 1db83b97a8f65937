//! A strided piece of an operation, and how to cut one down to what a buffer or a range holds.

use core::ops::Range;

/// Evenly spaced blocks. Their number and length are the [`Piece`]'s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Blocks {
    /// The address or offset of the first.
    pub start: u64,
    /// The distance from each to the next.
    pub stride: i64,
}

impl Blocks {
    /// Blocks of `len` bytes that lie back to back at `address`.
    #[inline(always)]
    pub fn packed(address: *const u8, len: u64) -> Self {
        Self { start: address.expose_provenance() as u64, stride: len as i64 }
    }

    /// Where block `index` begins.
    #[inline(always)]
    pub const fn at(self, index: u64) -> u64 {
        self.start.wrapping_add_signed(self.stride.wrapping_mul(index as i64))
    }

    /// Block `index`, where the blocks lie in this process.
    #[inline(always)]
    pub fn pointer(self, index: u64) -> *mut u8 {
        core::ptr::with_exposed_provenance_mut(self.at(index) as usize)
    }
}

/// `count` blocks of `len` bytes on each side of an operation. Neither number is 0, and a side
/// that the action does not use is arbitrary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The bytes in a block: a whole number of elements.
    pub len: u64,
    /// The number of blocks.
    pub count: u64,
    /// The target's blocks.
    pub target: Blocks,
    /// The operands.
    pub origin: Blocks,
    /// Where fetched blocks go.
    pub result: Blocks,
}

impl Piece {
    /// One block.
    #[inline(always)]
    pub fn contiguous(target: u64, len: u64, origin: *const u8, result: *mut u8) -> Self {
        let (origin, result) = (Blocks::packed(origin, len), Blocks::packed(result, len));
        Self { len, count: 1, target: Blocks { start: target, stride: 0 }, origin, result }
    }

    /// The target's bytes that the piece reaches.
    #[inline(always)]
    pub const fn bytes(&self) -> u64 {
        self.len * self.count
    }

    /// The piece with the target's blocks moved by `distance`, which wraps.
    #[inline(always)]
    pub const fn shifted(mut self, distance: u64) -> Self {
        self.target.start = self.target.start.wrapping_add(distance);
        self
    }

    /// Whether every block lies inside `range` at the target.
    #[inline(always)]
    pub fn lies_within(&self, range: Range<u64>) -> bool {
        let Blocks { start, stride } = self.target;
        let holds = |block: u64| {
            block >= range.start && block.checked_add(self.len).is_some_and(|end| end <= range.end)
        };
        let last = || start.checked_add_signed(stride.checked_mul(self.count as i64 - 1)?);
        holds(start) && (self.count <= 1 || last().is_some_and(holds))
    }

    /// Starts cutting the piece between elements of `unit` bytes.
    #[inline(always)]
    pub const fn cut(self, unit: u64) -> Cutter {
        Cutter { rest: self, taken: 0, unit }
    }
}

/// Takes smaller pieces off the front of a [`Piece`].
#[derive(Clone, Copy, Debug)]
pub struct Cutter {
    rest: Piece,
    /// The bytes already taken from the first block of `rest`.
    taken: u64,
    unit: u64,
}

impl Cutter {
    /// The target's next byte, unless everything has been taken.
    #[inline(always)]
    pub const fn next_byte(&self) -> Option<u64> {
        if self.rest.count == 0 {
            return None;
        }
        Some(self.rest.target.start.wrapping_add(self.taken))
    }

    /// The blocks that have not been wholly taken.
    #[inline(always)]
    pub const fn blocks_left(&self) -> u64 {
        self.rest.count
    }

    /// The bytes in a whole block.
    #[inline(always)]
    pub const fn block_len(&self) -> u64 {
        self.rest.len
    }

    /// The bytes that are left of the first of them.
    #[inline(always)]
    pub const fn left_in_block(&self) -> u64 {
        self.rest.len - self.taken
    }

    /// The longest front of at most `bytes`, unless that is empty.
    #[inline(always)]
    pub fn take(&mut self, bytes: u64) -> Option<Piece> {
        let Piece { len, count, .. } = self.rest;
        if count == 0 {
            None
        } else if self.taken != 0 || len > bytes {
            self.take_from_block(bytes)
        } else if len * count <= bytes {
            Some(self.take_blocks(count))
        } else {
            Some(self.take_blocks(bytes / len))
        }
    }

    /// The longest front that lies inside `range` at the target, unless that is empty.
    #[inline(always)]
    pub fn take_within(&mut self, range: Range<u64>) -> Option<Piece> {
        let at = self.next_byte().filter(|at| range.contains(at))?;
        let Piece { len, count, target, .. } = self.rest;
        let room = range.end - at;
        if self.taken != 0 || len > room {
            return self.take_from_block(room);
        }
        let slack = if target.stride < 0 { at - range.start } else { room - len };
        let step = target.stride.unsigned_abs();
        let all_fit = count == 1 || (count - 1).saturating_mul(step) <= slack;
        Some(self.take_blocks(if all_fit { count } else { slack / step + 1 }))
    }

    #[inline(always)]
    fn take_blocks(&mut self, count: u64) -> Piece {
        let front = Piece { count, ..self.rest };
        self.rest.count -= count;
        for side in [&mut self.rest.target, &mut self.rest.origin, &mut self.rest.result] {
            side.start = side.at(count);
        }
        front
    }

    fn take_from_block(&mut self, bytes: u64) -> Option<Piece> {
        let len = (self.rest.len - self.taken).min(bytes - bytes % self.unit);
        if len == 0 {
            return None;
        }
        let mut front = Piece { len, count: 1, ..self.rest };
        for side in [&mut front.target, &mut front.origin, &mut front.result] {
            side.start = side.start.wrapping_add(self.taken);
        }
        self.taken += len;
        if self.taken == self.rest.len {
            self.taken = 0;
            self.take_blocks(1);
        }
        Some(front)
    }
}
