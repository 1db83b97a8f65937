//! Memory for a window that will be created or attached later, which peers can then map.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Mutex;

use farside_core::window::checked_size;
use farside_shm::lock;
use farside_shm::pool::{Block, Place};

use super::Result;
use super::memory::Backing;
use crate::verbs::Lasting;

/// The sizes that are kept for reuse when freed. Programs take such buffers around single
/// operations, and new pages cost a hundred times as much as filling old ones. The pool itself
/// keeps the pages of smaller blocks.
const SPARE_SIZES: RangeInclusive<u64> = (128 << 10) + 1..=32 << 20;
/// The most bytes that are kept.
const SPARE_BYTES: u64 = 64 << 20;

struct Allocation {
    /// Before the backing, so that it ends before its memory goes.
    _lasting: Option<Lasting>,
    backing: Backing,
    size: u64,
}

static LIVE: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());
/// The most recently freed comes first.
static SPARE: Mutex<VecDeque<Allocation>> = Mutex::new(VecDeque::new());

impl Allocation {
    fn new(size: u64, alignment: u64) -> Result<Self> {
        Block::check_capacity(size)?;
        // Even no bytes need an address of their own, to be freed by.
        let backing = Backing::new(size.max(1), alignment, true)?;
        // SAFETY: the backing is a block, and is dropped afterwards.
        let lasting =
            (backing.place() != Place::NONE).then(|| unsafe { Lasting::new(backing.base(), size) });
        Ok(Self { _lasting: lasting.flatten(), backing, size })
    }

    /// A spare one, of which less than half would be wasted.
    fn reuse(size: u64, alignment: u64) -> Option<Self> {
        let mut spare = SPARE_SIZES.contains(&size).then(|| lock(&SPARE))?;
        let index = spare.iter().position(|old| {
            (size..2 * size).contains(&old.size)
                && (old.backing.base().addr() as u64).is_multiple_of(alignment)
        })?;
        spare.remove(index)
    }

    fn retire(self) {
        // Private pages were a last resort, and the next request may fare better.
        if SPARE_SIZES.contains(&self.size) && self.backing.place() != Place::NONE {
            let (mut spare, mut bytes) = (lock(&SPARE), 0);
            spare.push_front(self);
            spare.retain(|old| {
                bytes += old.size;
                bytes <= SPARE_BYTES
            });
        }
    }
}

/// `size` bytes, which may hold anything, at a multiple of `alignment`, which is rounded up to a
/// power of two.
///
/// A forked child does not inherit them.
pub fn alloc_mem(size: i64, alignment: usize) -> Result<*mut u8> {
    let size = checked_size(size)?;
    let alignment = (alignment as u64).checked_next_power_of_two().unwrap_or(1 << 63);
    let allocation =
        Allocation::reuse(size, alignment).map_or_else(|| Allocation::new(size, alignment), Ok)?;
    let base = allocation.backing.base();
    lock(&LIVE).insert(base.addr(), allocation);
    Ok(base)
}

/// Frees what [`alloc_mem`] gave, or returns false if `base` did not come from there.
///
/// # Safety
///
/// Nothing uses the memory any more, in this process or in a peer.
pub unsafe fn free_mem(base: *mut u8) -> bool {
    let allocation = lock(&LIVE).remove(&base.addr());
    allocation.map(Allocation::retire).is_some()
}
