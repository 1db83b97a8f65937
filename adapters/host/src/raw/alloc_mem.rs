//! Memory for a window that will be created or attached later, which peers can then map.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use farside_core::window::checked_size;
use farside_shm::pool::Block;

use super::Result;
use super::memory::Backing;

static LIVE: Mutex<BTreeMap<usize, Backing>> = Mutex::new(BTreeMap::new());

/// `size` zeroed bytes at a multiple of `alignment`, which is rounded up to a power of two.
///
/// A forked child does not inherit them.
pub fn alloc_mem(size: i64, alignment: usize) -> Result<*mut u8> {
    let size = checked_size(size)?;
    Block::check_capacity(size)?;
    let alignment = (alignment as u64).checked_next_power_of_two().unwrap_or(1 << 63);
    // Even no bytes need an address of their own, to be freed by.
    let backing = Backing::new(size.max(1), alignment, true)?;
    let base = backing.base();
    LIVE.lock().unwrap_or_else(PoisonError::into_inner).insert(base.addr(), backing);
    Ok(base)
}

/// Frees what [`alloc_mem`] gave, or returns false if `base` did not come from there.
///
/// # Safety
///
/// Nothing uses the memory any more, in this process or in a peer.
pub unsafe fn free_mem(base: *mut u8) -> bool {
    let backing = LIVE.lock().unwrap_or_else(PoisonError::into_inner).remove(&base.addr());
    backing.is_some()
}
