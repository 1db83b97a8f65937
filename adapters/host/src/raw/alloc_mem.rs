//! Memory for a window that will be created or attached later, which peers can then map.

use std::collections::BTreeMap;
use std::sync::Mutex;

use farside_core::window::checked_size;
use farside_shm::lock;
use farside_shm::pool::{Block, Place};

use super::Result;
use super::memory::Backing;
use crate::verbs::Lasting;

/// The longest that is kept for reuse when freed. Programs take such buffers around single operations,
/// and new pages cost a hundred times as much as filling old ones.
const LONGEST_SPARE: u64 = 32 << 20;
/// The most that are kept, and the most bytes.
const SPARES: usize = 32;
const SPARE_BYTES: u64 = 64 << 20;

struct Allocation {
    /// Before the backing, so that it ends before its memory goes.
    _lasting: Option<Lasting>,
    backing: Backing,
    size: u64,
}

struct Heap {
    live: BTreeMap<usize, Box<Allocation>>,
    /// The most recently freed comes last.
    #[allow(clippy::vec_box, reason = "they move to and from the map")]
    spare: Vec<Box<Allocation>>,
    spare_bytes: u64,
}

static HEAP: Mutex<Heap> =
    Mutex::new(Heap { live: BTreeMap::new(), spare: Vec::new(), spare_bytes: 0 });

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
}

impl Heap {
    /// A spare one, of which at most half would be wasted.
    fn reuse(&mut self, size: u64, alignment: u64) -> Option<Box<Allocation>> {
        let index = self.spare.iter().rposition(|old| {
            (old.size / 2..=old.size).contains(&size)
                && old.backing.base().addr() as u64 & (alignment - 1) == 0
        })?;
        let spare = if index + 1 == self.spare.len() {
            self.spare.pop()?
        } else {
            self.spare.remove(index)
        };
        self.spare_bytes -= spare.size;
        Some(spare)
    }

    fn retire(&mut self, freed: Box<Allocation>) {
        // Private pages were a last resort, and the next request may fare better.
        if freed.size <= LONGEST_SPARE && freed.backing.place() != Place::NONE {
            self.spare_bytes += freed.size;
            self.spare.push(freed);
        }
        while self.spare.len() > SPARES || self.spare_bytes > SPARE_BYTES {
            self.spare_bytes -= self.spare.remove(0).size;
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
    let mut heap = lock(&HEAP);
    let allocation = heap
        .reuse(size, alignment)
        .map_or_else(|| Allocation::new(size, alignment).map(Box::new), Ok)?;
    let base = allocation.backing.base();
    heap.live.insert(base.addr(), allocation);
    Ok(base)
}

/// Frees what [`alloc_mem`] gave, or returns false if `base` did not come from there.
///
/// # Safety
///
/// Nothing uses the memory any more, in this process or in a peer.
pub unsafe fn free_mem(base: *mut u8) -> bool {
    let mut heap = lock(&HEAP);
    heap.live.remove(&base.addr()).map(|freed| heap.retire(freed)).is_some()
}
