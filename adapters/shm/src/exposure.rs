//! What a process tells its peers about its part of each window: where it is, or which regions are
//! attached. Origins read this directly, so they keep no cache that a detach could outdate.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use farside_core::Error as Refusal;
use farside_core::region::{self, Region, Regions, Roots};
use farside_core::window::{Handle, Slot, Table};

use crate::pool::{self, Block, Place};
use crate::wait::{self, Manner};
use crate::{Peer, Result, lock, ring};

/// The size of a dynamic window.
const DYNAMIC: u64 = u64::MAX;

/// Regions that fit a dynamic window's first table.
const FIRST_CAPACITY: usize = 16;

/// One window's line in its owner's page.
#[repr(C, align(64))]
pub(crate) struct Entry {
    /// The handle plus one while the window may be reached, and 0 otherwise.
    open: AtomicU64,
    address: AtomicU64,
    size: AtomicU64,
    /// The place of the regions' entries, plus the logarithm of their number.
    table: AtomicU64,
    /// A sequence lock over `table`, `roots` and the entries: odd while they change.
    version: AtomicU32,
    roots: Roots,
}

impl Entry {
    /// `owner`'s window `handle`, if it may be reached.
    #[inline(always)]
    pub(crate) fn find(owner: &Peer, handle: Handle) -> Option<&'static Self> {
        let entry = owner.page.windows.get(handle.0 as usize % Handle::LIMIT)?;
        // Pairs with the stores in `Exposure::open`, which publishes the fields, and `close`.
        (entry.open.load(SeqCst) == u64::from(handle.0) + 1).then_some(entry)
    }

    /// The part's address in its owner. For a dynamic window it is 0.
    #[inline(always)]
    pub(crate) fn address(&self) -> u64 {
        self.address.load(Relaxed)
    }

    /// The part's size, unless the window is dynamic.
    #[inline(always)]
    pub(crate) fn size(&self) -> Option<u64> {
        Some(self.size.load(Relaxed)).filter(|&size| size != DYNAMIC)
    }

    /// The attached region that holds `address`.
    #[inline(always)]
    pub(crate) fn region(&self, owner: &Peer, address: u64) -> Result<Option<Region>> {
        match self.search(owner, address)? {
            Some(found) => Ok(found),
            None => self.search_again(owner, address),
        }
    }

    /// The outcome of one search, unless the table changed under it.
    #[inline(always)]
    fn search(&self, owner: &Peer, address: u64) -> Result<Option<Option<Region>>> {
        // Pairs with the Release store that ends `change`.
        let version = self.version.load(Acquire);
        let found = self.regions(owner)?.find(address);
        // Pairs with the fence that begins `change`: a search that saw any of its stores also
        // sees the odd version.
        fence(Acquire);
        Ok((version.is_multiple_of(2) && self.version.load(Relaxed) == version).then_some(found))
    }

    #[cold]
    #[inline(never)]
    fn search_again(&self, owner: &Peer, address: u64) -> Result<Option<Region>> {
        let mut found = Ok(None);
        let settled = || {
            found = self.search(owner, address);
            !matches!(found, Ok(None))
        };
        wait::until(Manner::Quiet, settled, || owner.watch())?;
        found.map(Option::flatten)
    }

    #[inline(always)]
    fn regions(&self, owner: &Peer) -> Result<Regions<'_>> {
        let table = self.table.load(Relaxed);
        let mut entries: &[region::Entry] = &[];
        if table != 0 {
            // SAFETY: the place is a block's of the owner. Pools stay mapped, and entries are atomics, so
            // even a table that has since been freed can be read.
            entries = unsafe {
                let first = owner.pointer(Place(table & !63))?.cast().as_ptr();
                std::slice::from_raw_parts(first, 1 << (table % 64))
            };
        }
        Ok(Regions { roots: &self.roots, entries })
    }

    fn change<T>(&self, change: impl FnOnce() -> T) -> T {
        self.version.store(self.version.load(Relaxed).wrapping_add(1), Relaxed);
        // See `search` for both.
        fence(Release);
        let outcome = change();
        self.version.store(self.version.load(Relaxed).wrapping_add(1), Release);
        outcome
    }
}

static HANDLES: Mutex<Table<Vec<Slot<()>>>> = Mutex::new(Table::new(Vec::new()));

/// This process's part of one window, which peers can reach until this is dropped.
pub struct Exposure {
    this: &'static Peer,
    handle: Handle,
    entry: &'static Entry,
    /// The storage of the attached regions. Its lock makes one thread at a time their writer.
    table: Mutex<Option<Block>>,
}

impl Exposure {
    /// The most windows that a process can have at once.
    pub const LIMIT: usize = 250_000;

    /// Exposes `size` bytes at `address`, or with no size a dynamic window.
    ///
    /// # Safety
    ///
    /// Peers may read and write the memory until the value is dropped.
    pub unsafe fn open(address: u64, size: Option<u64>) -> Result<Self> {
        let this = Peer::this()?;
        let mut handles = lock(&HANDLES);
        let handle = handles.insert(())?;
        let Some(entry) = this.page.windows.get(handle.0 as usize % Handle::LIMIT) else {
            handles.remove(handle);
            return Err(Refusal::Full { what: "windows", limit: Self::LIMIT }.into());
        };
        entry.address.store(address, Relaxed);
        entry.size.store(size.unwrap_or(DYNAMIC), Relaxed);
        entry.open.store(u64::from(handle.0) + 1, SeqCst);
        Ok(Self { this, handle, entry, table: Mutex::new(None) })
    }

    /// How peers name the window.
    pub fn handle(&self) -> Handle {
        self.handle
    }

    /// Adds a region to a dynamic window.
    ///
    /// # Safety
    ///
    /// Peers may read and write the memory until it is detached or the value is dropped.
    pub unsafe fn attach(&self, address: u64, len: u64) -> Result<()> {
        let mut table = lock(&self.table);
        let regions = self.entry.regions(self.this)?;
        if regions.is_full() {
            let capacity = (2 * regions.entries.len()).max(FIRST_CAPACITY);
            let block = Block::new((capacity * size_of::<region::Entry>()) as u64, 64)?;
            let (old, new) = (regions.entries, block.pointer().cast().as_ptr());
            // SAFETY: only this thread writes the old entries, and nobody has the new block yet.
            unsafe { old.as_ptr().copy_to_nonoverlapping(new, old.len()) };
            let place = block.place().0 + u64::from(capacity.ilog2());
            self.entry.change(|| self.entry.table.store(place, Relaxed));
            *table = Some(block);
        }
        let region = Region { start: address, len, place: pool::place_of(address, len).0 };
        let regions = self.entry.regions(self.this)?;
        Ok(self.entry.change(|| regions.attach(region))?)
    }

    /// Withdraws the part. On return no ring and no cross-memory call is at work on it.
    pub fn close(&self) {
        self.entry.open.store(0, SeqCst);
        ring::quiesce(self.this);
    }

    /// Removes the region that begins at `address`. On return no ring and no cross-memory call is
    /// at work on it.
    pub fn detach(&self, address: u64) -> Result<()> {
        let table = lock(&self.table);
        let regions = self.entry.regions(self.this)?;
        self.entry.change(|| regions.detach(address))?;
        drop(table);
        ring::quiesce(self.this);
        Ok(())
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        self.close();
        self.entry.change(|| {
            self.entry.table.store(0, Relaxed);
            self.entry.roots.clear();
        });
        lock(&HANDLES).remove(self.handle);
    }
}
