//! The windows that small segments share and that a large one leaves, so that making a segment seldom
//! needs a new window.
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

/// The largest window that is kept as a spare. It counts against what the machine can back.
const LARGEST_SPARE: usize = 256 << 20;

struct Arena {
    backing: Arc<Backing>,
    blocks: Buddy<Vec<u8>>,
}

/// A team's arenas.
#[derive(Default)]
pub(super) struct Arenas {
    all: Vec<Arena>,
    /// The window of the last large segment to be freed, without its pages.
    spare: Option<Arc<Backing>>,
}

impl Arenas {
    /// A segment of `size` bytes. If no arena has room, `grow` makes a window of a given size.
    pub(super) fn allocate(
        &mut self,
        size: u64,
        alignment: u64,
        grow: impl FnOnce(u64) -> Result<Arc<Backing>>,
    ) -> Result<Segment> {
        let bytes = size.max(alignment);
        let roomy = self.all.iter().position(|arena| arena.blocks.largest() >= bytes);
        let index = roomy.unwrap_or(self.all.len());
        if roomy.is_none() {
            let so_far: u64 = self.all.iter().map(|arena| arena.blocks.size()).sum();
            let size = so_far.clamp(SIZES[0], SIZES[1]).max(bytes).next_power_of_two();
            let blocks = Buddy::new(vec![0; Buddy::storage(size, GRAIN)], size, GRAIN);
            self.all.push(Arena { blocks: blocks.map_err(refusal)?, backing: grow(size)? });
        }
        let Arena { backing, blocks } = &mut self.all[index];
        let start = blocks.allocate(bytes).map_err(refusal)?;
        Ok(Segment::new(Arc::clone(backing), Source::Arena, start, size))
    }

    /// Takes back a segment that no unit uses any more, and returns a window that is now surplus.
    /// One empty arena stays, so that a loop of allocating and freeing makes no windows.
    pub(super) fn free(&mut self, segment: &Segment) -> Result<Option<Arc<Backing>>> {
        let (base, size) = segment.own();
        // SAFETY: the part lies in the arena's window, and nothing else has it.
        unsafe { base.write_bytes(0, size) };
        let home = self.all.iter_mut().find(|arena| Arc::ptr_eq(&arena.backing, &segment.backing));
        let blocks = &mut home.expect("an arena outlives its segments").blocks;
        blocks.free(segment.start).map_err(refusal)?;
        if blocks.used() != 0 {
            return Ok(None);
        }
        let empty = (0..self.all.len()).filter(|&index| self.all[index].blocks.used() == 0);
        let smallest = empty.clone().min_by_key(|&index| self.all[index].blocks.size());
        let surplus = smallest.filter(|_| empty.count() > 1);
        Ok(surplus.map(|index| self.all.remove(index).backing))
    }

    /// The spare window, if there is one.
    pub(super) fn take_spare(&mut self) -> Option<Arc<Backing>> {
        self.spare.take()
    }

    /// Takes the window of a large segment that no unit uses any more, and returns any that is now
    /// surplus. Making one takes a dozen meetings, and emptying one takes none.
    pub(super) fn retire(&mut self, backing: &Arc<Backing>) -> Option<Arc<Backing>> {
        // SAFETY: nothing has the window's memory.
        let kept = backing.window.size() <= LARGEST_SPARE && unsafe { backing.window.discard() };
        if kept { self.spare.replace(Arc::clone(backing)) } else { Some(Arc::clone(backing)) }
    }

    /// Every window, in the same order on every unit.
    pub(super) fn windows(&self) -> impl Iterator<Item = Arc<Backing>> {
        self.all.iter().map(|arena| &arena.backing).chain(&self.spare).cloned()
    }
}
