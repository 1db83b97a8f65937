//! The regions attached to a dynamic window, and how a piece is split among them.
//!
//! The table is a treap in plain words, so it can lie in shared memory and be searched by origins
//! while its owner changes it. Such a search ends and stays inside the storage, but may return
//! nonsense: the adapter guards it with a sequence count, which also does all the ordering.

use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::Error;
use crate::transfer::Piece;

/// Memory that operations may reach. A window of any other flavor is one region from offset 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// The displacement of its first byte.
    pub start: u64,
    /// Its size in bytes.
    pub len: u64,
    /// The adapter's own note of where it lies.
    pub place: u64,
}

impl Region {
    /// The displacements that it covers.
    #[inline(always)]
    pub const fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.len)
    }
}

/// Calls `each` on the parts of `piece` that lie in one region, in order, as far as they do.
///
/// `find` gives the region that holds a byte. The inner error is the first byte that no region
/// holds, or the first by which an element, of `unit` bytes, passes the end of its region.
#[inline(always)]
pub fn split<E>(
    piece: Piece,
    unit: u64,
    mut find: impl FnMut(u64) -> Result<Option<Region>, E>,
    mut each: impl FnMut(&Region, &Piece) -> Result<(), E>,
) -> Result<Result<(), u64>, E> {
    let mut cutter = piece.cut(unit);
    while let Some(at) = cutter.next_byte() {
        let Some(region) = find(at)? else { return Ok(Err(at)) };
        let Some(part) = cutter.take_within(region.range()) else {
            return Ok(Err(region.range().end));
        };
        each(&region, &part)?;
    }
    Ok(Ok(()))
}

/// A 64-bit value, in two halves on a processor whose atomics are narrower.
#[derive(Debug, Default)]
#[repr(C)]
struct Wide(
    #[cfg(target_has_atomic = "64")] core::sync::atomic::AtomicU64,
    #[cfg(not(target_has_atomic = "64"))] [AtomicU32; 2],
);

#[cfg(target_has_atomic = "64")]
impl Wide {
    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

#[cfg(not(target_has_atomic = "64"))]
impl Wide {
    #[inline]
    fn get(&self) -> u64 {
        u64::from(self.0[0].load(Relaxed)) | u64::from(self.0[1].load(Relaxed)) << 32
    }

    fn set(&self, value: u64) {
        self.0[0].store(value as u32, Relaxed);
        self.0[1].store((value >> 32) as u32, Relaxed);
    }
}

/// An entry's position plus one, or 0 for none.
#[derive(Debug, Default)]
#[repr(transparent)]
struct Link(AtomicU32);

impl Link {
    #[inline]
    fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    fn set(&self, link: u32) {
        self.0.store(link, Relaxed);
    }
}

/// Storage for one region.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Entry {
    start: Wide,
    len: Wide,
    place: Wide,
    /// The subtrees below and above. A free entry's first child is the next free one.
    children: [Link; 2],
}

impl Entry {
    #[inline]
    fn region(&self) -> Region {
        Region { start: self.start.get(), len: self.len.get(), place: self.place.get() }
    }
}

/// The fixed part of a table. All zeros is empty.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Roots {
    regions: Link,
    /// Regions of no bytes, which overlap nothing but must be detached like any other.
    empty: Link,
    free: Link,
    /// The entries that have ever been used.
    used: Link,
}

impl Roots {
    /// Empties the table.
    pub fn clear(&self) {
        [&self.regions, &self.empty, &self.free, &self.used].iter().for_each(|link| link.set(0));
    }
}

/// A view of a table. To grow it, copy the entries to longer storage.
///
/// ```
/// use farside_core::region::{Entry, Region, Regions, Roots};
///
/// let (roots, entries) = (Roots::default(), <[Entry; 4]>::default());
/// let table = Regions { roots: &roots, entries: &entries };
/// let region = Region { start: 0x1000, len: 64, place: 0 };
/// table.attach(region)?;
/// assert_eq!(table.find(0x103f), Some(region));
/// assert_eq!(table.find(0x1040), None);
/// assert!(table.attach(Region { start: 0x1020, ..region }).is_err());
/// # Ok::<(), farside_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Regions<'a> {
    /// The fixed part.
    pub roots: &'a Roots,
    /// The storage.
    pub entries: &'a [Entry],
}

impl<'a> Regions<'a> {
    #[inline]
    fn entry(&self, link: u32) -> Option<&'a Entry> {
        self.entries.get((link as usize).wrapping_sub(1))
    }

    /// The region that starts last at or below `address`.
    #[inline]
    fn floor(&self, address: u64) -> Option<Region> {
        let (mut link, mut best) = (self.roots.regions.get(), None);
        // The bound matters only to a search that races with a change and meets a cycle.
        for _ in 0..self.entries.len() {
            let Some(entry) = self.entry(link) else { break };
            let above = entry.start.get() <= address;
            best = if above { Some(entry) } else { best };
            link = entry.children[usize::from(above)].get();
        }
        best.map(Entry::region)
    }

    /// The region that holds `address`.
    #[inline]
    pub fn find(&self, address: u64) -> Option<Region> {
        self.floor(address).filter(|region| region.range().contains(&address))
    }

    /// Whether another attach needs longer storage.
    pub fn is_full(&self) -> bool {
        self.roots.free.get() == 0 && self.roots.used.get() as usize >= self.entries.len()
    }

    /// Adds a region, unless it overlaps another.
    pub fn attach(&self, region: Region) -> Result<(), Error> {
        let Region { start, len, place } = region;
        crate::window::check_base(start, len)?;
        if len != 0
            && let Some(other) = self.floor(start + len - 1)
            && other.range().end > start
        {
            let (other, other_size) = (other.start, other.len);
            return Err(Error::Overlapping { address: start, size: len, other, other_size });
        }

        let Roots { free, used, .. } = self.roots;
        let new = if free.get() == 0 { used.get() + 1 } else { free.get() };
        let entry = self.entry(new);
        let entry = entry.ok_or(Error::Full { what: "regions", limit: self.entries.len() })?;
        if new == free.get() {
            free.set(entry.children[0].get());
        } else {
            used.set(new);
        }
        entry.start.set(start);
        entry.len.set(len);
        entry.place.set(place);

        // Descend past every entry that outranks the new one, then split the rest beneath it.
        let mut slot = if len == 0 { &self.roots.empty } else { &self.roots.regions };
        while let Some(parent) = self.entry(slot.get()).filter(|_| rank(slot.get()) > rank(new)) {
            slot = &parent.children[usize::from(parent.start.get() <= start)];
        }
        let mut link = slot.get();
        slot.set(new);
        let mut tails = entry.children.each_ref();
        while let Some(other) = self.entry(link) {
            let side = usize::from(other.start.get() > start);
            tails[side].set(link);
            tails[side] = &other.children[1 - side];
            link = tails[side].get();
        }
        tails.iter().for_each(|tail| tail.set(0));
        Ok(())
    }

    /// Removes the region that begins at `address`.
    pub fn detach(&self, address: u64) -> Result<Region, Error> {
        let found = self.remove(&self.roots.regions, address);
        found
            .or_else(|| self.remove(&self.roots.empty, address))
            .ok_or(Error::NotARegion { address })
    }

    fn remove(&self, mut slot: &'a Link, address: u64) -> Option<Region> {
        let mut entry = self.entry(slot.get())?;
        while entry.start.get() != address {
            slot = &entry.children[usize::from(entry.start.get() < address)];
            entry = self.entry(slot.get())?;
        }
        let removed = slot.get();

        // Zip the two subtrees together in its place.
        let mut heads = entry.children.each_ref().map(Link::get);
        while let [Some(low), Some(high)] = heads.map(|head| self.entry(head)) {
            let side = usize::from(rank(heads[1]) > rank(heads[0]));
            slot.set(heads[side]);
            slot = &[low, high][side].children[1 - side];
            heads[side] = slot.get();
        }
        slot.set(heads[0] | heads[1]);

        entry.children[0].set(self.roots.free.get());
        self.roots.free.set(removed);
        Some(entry.region())
    }
}

/// An entry's priority: a hash of its position, so that sorted input still balances.
fn rank(link: u32) -> u32 {
    let mixed = link.wrapping_mul(0x9e37_79b9);
    let mixed = (mixed ^ (mixed >> 15)).wrapping_mul(0x85eb_ca6b);
    mixed ^ (mixed >> 13)
}
