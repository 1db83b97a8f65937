//! The memory that a process shares: one memfd, carved into blocks and mapped in segments.
//!
//! A block's size is a power of two, and it is aligned to it; only the pages touched cost
//! anything. Mappings are never undone, in the owner or in a peer. So a pointer into a pool stays
//! valid whatever the other side does, and the mappings grow with the peak of live memory alone.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use bytemuck::{Pod, Zeroable};
use farside_core::ErrorClass;
use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::{Error, Result, capacity, lock};

/// Blocks up to this size share a mapping; a larger one has its own.
const SEGMENT_ORDER: u32 = 25;
const MIN_ORDER: u32 = 6;
const MAX_ORDER: u32 = 46;
/// From this size a freed block gives its pages back. Smaller ones are cleared when reused.
const RELEASE_ORDER: u32 = 18;
const OFFSET_BITS: u32 = 56;
const RECENT: usize = 256;

/// Where a byte lies in a pool: its offset in the file, and the size of the segment around it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Place(pub(crate) u64);

impl Place {
    /// The place of memory that is in no pool.
    pub const NONE: Self = Self(0);

    fn new(offset: u64, order: u32) -> Self {
        Self(offset | u64::from(order.max(SEGMENT_ORDER)) << OFFSET_BITS)
    }

    /// The place `bytes` further on, in the same block.
    pub const fn plus(self, bytes: u64) -> Self {
        Self(self.0 + bytes)
    }

    const fn offset(self) -> u64 {
        self.0 % (1 << OFFSET_BITS)
    }

    const fn segment_len(self) -> u64 {
        1 << (self.0 >> OFFSET_BITS)
    }

    const fn segment(self) -> Self {
        Self(self.0 & !(self.segment_len() - 1))
    }
}

/// A pool's file, and the segments of it that are mapped here.
#[derive(Debug)]
pub(crate) struct File {
    fd: OwnedFd,
    /// Each segment's address, by place.
    segments: Mutex<BTreeMap<u64, usize>>,
    /// Recent look-ups: one more than a segment's offset, and then its address, in units of the
    /// smallest segment.
    recent: [AtomicU64; RECENT],
}

impl File {
    pub(crate) fn new(fd: OwnedFd) -> Self {
        Self { fd, segments: Mutex::default(), recent: [const { AtomicU64::new(0) }; RECENT] }
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    /// The address of `place`, whose segment is mapped if need be.
    ///
    /// # Safety
    ///
    /// `place` is in a block that this pool has had. One that gave a segment another length would
    /// mislead later look-ups.
    #[inline(always)]
    pub(crate) unsafe fn pointer(&self, place: Place) -> Result<NonNull<u8>> {
        let segment = place.segment();
        let number = segment.offset() >> SEGMENT_ORDER;
        // Large segments' numbers end in zeros, so fold the higher bits in.
        let recent = &self.recent[(number ^ number >> 8) as usize % RECENT];
        // Relaxed: the word says all that there is to know, and the kernel orders the mapping.
        let mut known = recent.load(Relaxed);
        if known >> 32 != number + 1 {
            known = (number + 1) << 32 | self.map(segment)? as u64 >> SEGMENT_ORDER;
            recent.store(known, Relaxed);
        }
        let address = ((known as u32 as usize) << SEGMENT_ORDER) + (place.0 - segment.0) as usize;
        // SAFETY: the kernel maps nothing at null.
        Ok(unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(address)) })
    }

    #[cold]
    fn map(&self, segment: Place) -> Result<usize> {
        let mut segments = lock(&self.segments);
        if let Some(&address) = segments.get(&segment.0) {
            return Ok(address);
        }
        let len = segment.segment_len() as usize;
        let reserved = Mapping::reserve(len, 1 << SEGMENT_ORDER, ProtFlags::empty())?;
        self.map_over(&reserved, segment)?;
        let address = reserved.address;
        std::mem::forget(reserved);
        segments.insert(segment.0, address);
        Ok(address)
    }

    /// Puts the file's pages from `place` in the stead of `mapping`'s.
    fn map_over(&self, mapping: &Mapping, place: Place) -> Result<()> {
        let (address, len) = (mapping.pointer().cast(), mapping.len);
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: `mapping` owns the range that is replaced. A forked child must not inherit it,
        // or the child's stores would reach the job.
        unsafe {
            mm::mmap(address, len, access, flags, &self.fd, place.offset())
                .and_then(|_| mm::madvise(address, len, Advice::LinuxDontFork))
        }
        .map_err(|cause| Error::system(format_args!("map {len} bytes of shared memory"), cause))
    }
}

/// Pages of this process's own, unmapped when dropped.
#[derive(Debug)]
pub struct Mapping {
    address: usize,
    len: usize,
}

impl Mapping {
    /// Zeroed memory that no other process maps.
    pub fn private(len: u64, alignment: u64) -> Result<Self> {
        Self::reserve(len as usize, alignment as usize, ProtFlags::READ | ProtFlags::WRITE)
    }

    /// Like [`private`](Self::private), but at `address`, if that is vacant.
    pub fn private_at(address: u64, len: u64) -> Option<Self> {
        let mapping =
            Self::anonymous(address as usize, len as usize, ProtFlags::READ | ProtFlags::WRITE);
        mapping.ok().filter(|mapping| mapping.address == address as usize)
    }

    fn anonymous(hint: usize, len: usize, access: ProtFlags) -> Result<Self> {
        let len = len.next_multiple_of(rustix::param::page_size());
        // SAFETY: without MAP_FIXED the kernel takes only vacant addresses.
        unsafe {
            mm::mmap_anonymous(ptr::without_provenance_mut(hint), len, access, MapFlags::PRIVATE)
        }
        .map(|pointer| Self { address: pointer.expose_provenance(), len })
        .map_err(|cause| Error::system(format_args!("map {len} bytes"), cause))
    }

    fn reserve(len: usize, alignment: usize, access: ProtFlags) -> Result<Self> {
        let page = rustix::param::page_size();
        let len = len.next_multiple_of(page);
        let whole = Self::anonymous(0, len + alignment.saturating_sub(page), access)?;
        let address = whole.address.next_multiple_of(alignment);
        drop(Self { address: whole.address, len: address - whole.address });
        drop(Self { address: address + len, len: whole.address + whole.len - address - len });
        std::mem::forget(whole);
        Ok(Self { address, len })
    }

    /// The first byte.
    pub fn pointer(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len != 0 {
            // SAFETY: the range is this value's alone.
            let _ = unsafe { mm::munmap(self.pointer().cast(), self.len) };
        }
    }
}

/// A block that peers may still be reading, and how to tell that they have stopped.
type Retired = (Block, fn(&Block) -> bool);

struct Allocator {
    /// The offsets of free blocks, by order.
    free: [Vec<u64>; MAX_ORDER as usize + 1],
    /// The file's length.
    end: u64,
    /// The bytes that live blocks were asked for.
    promised: u64,
    /// How many of those the machine has been found able to back.
    checked: u64,
    /// Each segment's place, by address.
    segments: BTreeMap<usize, Place>,
}

static FILE: LazyLock<Result<File>> = LazyLock::new(|| {
    let fd = rustix::fs::memfd_create("farside", MemfdFlags::CLOEXEC);
    let fd = fd.map_err(|cause| Error::system("create shared memory", cause))?;
    // A memfd is born readable by all, to whoever can reach it.
    let _ = rustix::fs::fchmod(&fd, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR);
    Ok(File::new(fd))
});
static ALLOCATOR: Mutex<Allocator> = Mutex::new(Allocator {
    free: [const { Vec::new() }; MAX_ORDER as usize + 1],
    end: 0,
    promised: 0,
    checked: 0,
    segments: BTreeMap::new(),
});
static RETIRED: Mutex<Vec<Retired>> = Mutex::new(Vec::new());

/// This process's pool.
pub(crate) fn file() -> Result<&'static File> {
    FILE.as_ref().map_err(Error::clone)
}

impl Allocator {
    fn forget(&mut self, len: u64) {
        self.promised -= len;
        self.checked = self.checked.min(self.promised);
    }

    fn take(&mut self, order: u32) -> Result<u64> {
        if let Some(offset) = self.free[order as usize].pop() {
            return Ok(offset);
        }
        if order < SEGMENT_ORDER {
            let pair = self.take(order + 1)?;
            self.free[order as usize].push(pair + (1 << order));
            return Ok(pair);
        }
        let offset = self.end.next_multiple_of(1 << order);
        let (end, file) = (offset + (1 << order), file()?);
        // Past this limit the kernel sends a fatal signal instead of an error.
        if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&limit| end > limit) {
            let message = format!("shared memory would pass the file size limit of {limit} bytes");
            return Err(Error::new(ErrorClass::RmaShared, message));
        }
        rustix::fs::ftruncate(file.fd(), end)
            .map_err(|cause| Error::system("grow shared memory", cause))?;
        let place = Place::new(offset, order);
        // SAFETY: the file has just grown by that segment.
        self.segments.insert(unsafe { file.pointer(place)? }.addr().get(), place);
        self.end = end;
        Ok(offset)
    }
}

/// The place of `len` bytes at `address`, or [`Place::NONE`] if they are not in this pool.
pub fn place_of(address: u64, len: u64) -> Place {
    let allocator = lock(&ALLOCATOR);
    let segment = allocator.segments.range(..=address as usize).next_back();
    let inside = segment.map(|(&start, &place)| (address - start as u64, place));
    let inside = inside
        .filter(|&(offset, place)| len != 0 && offset.saturating_add(len) <= place.segment_len());
    inside.map_or(Place::NONE, |(offset, place)| place.plus(offset))
}

/// Memory in this process's pool, which returns to it when dropped.
#[derive(Debug)]
pub struct Block {
    pointer: NonNull<u8>,
    place: Place,
    len: u64,
    order: u32,
}

// SAFETY: a block only names memory; its users order their own accesses.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    /// `len` zeroed bytes at a multiple of `alignment`, which is a power of two.
    pub fn new(len: u64, alignment: u64) -> Result<Self> {
        let order =
            len.max(alignment).checked_next_power_of_two().map_or(64, u64::ilog2).max(MIN_ORDER);
        if order > MAX_ORDER || alignment > 1 << SEGMENT_ORDER {
            let message = format!(
                "{len} bytes aligned to {alignment} pass the limits of 2^{MAX_ORDER} and 2^{SEGMENT_ORDER}"
            );
            return Err(Error::new(ErrorClass::NoMem, message));
        }
        let offset = {
            let mut allocator = lock(&ALLOCATOR);
            let offset = allocator.take(order)?;
            allocator.promised += len;
            offset
        };
        let place = Place::new(offset, order);
        // SAFETY: the allocator gave it.
        let pointer = unsafe { file()?.pointer(place)? };
        if order < RELEASE_ORDER {
            // SAFETY: the block is mapped, and nobody else has it.
            unsafe { pointer.write_bytes(0, len as usize) };
        }
        Ok(Self { pointer, place, len, order })
    }

    /// Refuses a request for `bytes` that this machine cannot back.
    pub fn check_capacity(bytes: u64) -> Result<()> {
        // Reading the kernel's figures takes tens of microseconds, so small requests share a look.
        const STEP: u64 = 8 << 20;
        let promised = {
            let allocator = lock(&ALLOCATOR);
            if (allocator.promised - allocator.checked).saturating_add(bytes) < STEP {
                return Ok(());
            }
            allocator.promised
        };
        let backed = file().ok().and_then(|file| rustix::fs::fstat(file.fd()).ok());
        capacity::check(
            bytes,
            promised.saturating_sub(backed.map_or(0, |stat| stat.st_blocks as u64 * 512)),
        )?;
        let mut allocator = lock(&ALLOCATOR);
        allocator.checked = promised.min(allocator.promised);
        Ok(())
    }

    /// The first byte.
    pub fn pointer(&self) -> NonNull<u8> {
        self.pointer
    }

    /// How peers find the block.
    pub fn place(&self) -> Place {
        self.place
    }

    /// Shows the block, which is aligned to a page, at `mapping`'s address too.
    pub fn alias(&self, mapping: &Mapping) -> Result<()> {
        file()?.map_over(mapping, self.place)
    }

    /// Zeroes the block. A large one gives back its pages.
    ///
    /// # Safety
    ///
    /// Nothing uses it meanwhile.
    pub unsafe fn clear(&self) {
        if self.order < RELEASE_ORDER || !self.release() {
            // SAFETY: the block is mapped, and the caller has it alone.
            unsafe { self.pointer.write_bytes(0, self.len as usize) };
        }
    }

    /// Gives back its pages, and says whether that worked.
    fn release(&self) -> bool {
        let (offset, flags) =
            (self.place.offset(), FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE);
        file().is_ok_and(|file| {
            rustix::fs::fallocate(file.fd(), flags, offset, 1 << self.order).is_ok()
        })
    }

    /// Keeps the block for as long as the process lives.
    pub(crate) fn leak(self) -> (NonNull<u8>, Place) {
        let block = std::mem::ManuallyDrop::new(self);
        // What is kept for good is sparse, and would count for ever as promised.
        lock(&ALLOCATOR).forget(block.len);
        (block.pointer, block.place)
    }

    /// Frees the block once `unused` says so, which later calls here ask again.
    pub(crate) fn retire(self, unused: fn(&Self) -> bool) {
        let mut retired = lock(&RETIRED);
        retired.push((self, unused));
        retired.retain(|(block, unused)| !unused(block));
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // A large block that cannot be emptied is not reused, because its next user expects zeros.
        let reusable = self.order < RELEASE_ORDER || self.release();
        let mut allocator = lock(&ALLOCATOR);
        allocator.forget(self.len);
        if reusable {
            allocator.free[self.order as usize].push(self.place.offset());
        }
    }
}
