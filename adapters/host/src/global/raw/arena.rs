//! The windows that small segments share, so that making one needs no new window.
//!
//! Every unit makes the same calls here in the same order, and so finds the same offsets without
//! a word to the others. Free memory is kept zeroed.

use std::sync::Arc;

use farside_core::global::Buddy;

use super::backing::Backing;
use super::directory::{Segment, Source};
use super::refusal;
use crate::Result;

/// The largest segment that shares a window. Above it, fresh pages cost less than clearing old ones.
pub(super) const LARGEST: u64 = 256 << 10;
/// The alignment of an arena or a pool, and so the most that its blocks can promise.
pub(super) const ALIGNMENT: u64 = 4096;
/// The smallest block: no two segments share a cache line.
const GRAIN: u64 = 64;
/// A new arena is as large as the others together, within these bounds.
const SIZES: [u64; 2] = [16 << 10, 8 << 20];

struct Arena {
    backing: Arc<Backing>,
    blocks: Buddy<Vec<u8>>,
}

/// A team's arenas.
#[derive(Default)]
pub(super) struct Arenas(Vec<Arena>);

impl Arenas {
    /// A segment of `size` bytes. If no arena has room, `grow` makes a window of a given size.
    pub(super) fn allocate(
        &mut self,
        size: u64,
        alignment: u64,
        grow: impl FnOnce(u64) -> Result<Arc<Backing>>,
    ) -> Result<Segment> {
        let bytes = size.max(alignment);
        let roomy = self.0.iter().position(|arena| arena.blocks.largest() >= bytes);
        let index = roomy.unwrap_or(self.0.len());
        if roomy.is_none() {
            let so_far: u64 = self.0.iter().map(|arena| arena.blocks.size()).sum();
            let size = so_far.clamp(SIZES[0], SIZES[1]).max(bytes).next_power_of_two();
            let blocks = Buddy::new(vec![0; Buddy::storage(size, GRAIN)], size, GRAIN);
            self.0.push(Arena { blocks: blocks.map_err(refusal)?, backing: grow(size)? });
        }
        let Arena { backing, blocks } = &mut self.0[index];
        let start = blocks.allocate(bytes).map_err(refusal)?;
        Ok(Segment::new(Arc::clone(backing), Source::Arena, start, size))
    }

    /// Takes back a segment that no unit uses any more, and returns a window that is now surplus.
    /// One empty arena stays, so that a loop of allocating and freeing makes no windows.
    pub(super) fn free(&mut self, segment: &Segment) -> Result<Option<Arc<Backing>>> {
        let (base, size) = segment.own();
        // SAFETY: the part lies in the arena's window, and nothing else has it.
        unsafe { base.write_bytes(0, size) };
        let home = self.0.iter_mut().find(|arena| Arc::ptr_eq(&arena.backing, &segment.backing));
        let blocks = &mut home.expect("an arena outlives its segments").blocks;
        blocks.free(segment.start).map_err(refusal)?;
        if blocks.used() != 0 {
            return Ok(None);
        }
        let empty = (0..self.0.len()).filter(|&index| self.0[index].blocks.used() == 0);
        let smallest = empty.clone().min_by_key(|&index| self.0[index].blocks.size());
        let surplus = smallest.filter(|_| empty.count() > 1);
        Ok(surplus.map(|index| self.0.remove(index).backing))
    }

    /// Every arena's window, in the same order on every unit.
    pub(super) fn windows(&self) -> impl Iterator<Item = Arc<Backing>> {
        self.0.iter().map(|arena| Arc::clone(&arena.backing))
    }
}
