//! Where everything lies in a device's memory.
//!
//! In order: the [`Registers`], each ring pair, each window's [`WindowState`], and from the next
//! page on the windows. A ring pair is its [`Control`], the requests and the replies. Each ring is
//! followed by `record_bytes` in which the device joins the halves of a record that wraps.

use core::ptr::NonNull;

use farside_core::engine::Batch;
use farside_core::window::Handle;

use crate::registers::{Control, Registers, WindowState, Word};

/// The capacities from which the addresses follow.
///
/// ```
/// use farside_device::map::Map;
///
/// let map = Map { rings: 2, ring_bytes: 4096, record_bytes: 1024, windows: 8 };
/// assert!(map.is_valid());
/// assert_eq!((map.control(1), map.window_memory()), (0x2b00, 0x6000));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Map {
    /// The number of ring pairs.
    pub rings: u32,
    /// The bytes in each ring.
    pub ring_bytes: u32,
    /// The longest request, and the longest reply.
    pub record_bytes: u32,
    /// The most windows.
    pub windows: u32,
}

impl Map {
    /// Whether a device may have these capacities. The other methods assume it.
    pub const fn is_valid(self) -> bool {
        matches!(self.rings, 1..=32)
            && self.ring_bytes.is_power_of_two()
            && self.ring_bytes <= 1 << 24
            && self.record_bytes.is_multiple_of(64)
            && self.record_bytes >= Batch::MIN as u32
            && self.record_bytes <= self.ring_bytes
            && self.windows >= 1
            && self.windows <= Handle::LIMIT as u32
    }

    /// From one ring's first byte to the next's.
    pub const fn span(self) -> usize {
        (self.ring_bytes + self.record_bytes) as usize
    }

    /// The start of ring pair `ring`.
    pub const fn control(self, ring: usize) -> usize {
        size_of::<Registers>() + ring * (size_of::<Control>() + 2 * self.span())
    }

    /// Its requests.
    pub const fn requests(self, ring: usize) -> usize {
        self.control(ring) + size_of::<Control>()
    }

    /// Its replies.
    pub const fn replies(self, ring: usize) -> usize {
        self.requests(ring) + self.span()
    }

    /// The state of the window that `handle` names. Whatever the handle, that is some window's.
    pub const fn state(self, handle: Handle) -> usize {
        let index = handle.0 as usize % Handle::LIMIT % self.windows as usize;
        self.control(self.rings as usize) + index * size_of::<WindowState>()
    }

    /// The first byte that a window may have.
    pub const fn window_memory(self) -> usize {
        let states = self.windows as usize * size_of::<WindowState>();
        (self.control(self.rings as usize) + states).next_multiple_of(4096)
    }
}

/// The memory that a device shares with its host, as either of them sees it.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    base: NonNull<u8>,
    len: u32,
}

// SAFETY: the memory is shared by design, and reached only through atomics and raw pointers.
unsafe impl Send for Memory {}

impl Memory {
    /// The `len` bytes at `base`.
    ///
    /// # Safety
    ///
    /// They are aligned to 8, and are used by one device and its host alone. They outlast the
    /// [`Device`](crate::Device) or the [`Rings`](crate::host::Rings) that this is given to.
    pub const unsafe fn new(base: NonNull<u8>, len: u32) -> Self {
        Self { base, len }
    }

    pub(crate) const fn len(self) -> u32 {
        self.len
    }

    pub(crate) const fn at(self, offset: usize) -> *mut u8 {
        self.base.as_ptr().wrapping_add(offset)
    }

    /// The block of words at `offset`.
    ///
    /// # Safety
    ///
    /// `T` is made of [`Word`]s, a map that fits this memory puts one there, and the memory
    /// outlasts `'m`.
    pub(crate) const unsafe fn block<'m, T>(self, offset: usize) -> &'m T {
        // SAFETY: the caller's promise. Words may change under a shared reference.
        unsafe { &*self.at(offset).cast() }
    }

    /// Zeroes the words of `range`.
    ///
    /// # Safety
    ///
    /// It lies inside the memory.
    pub(crate) unsafe fn erase(self, range: core::ops::Range<usize>) {
        for word in range.start / 4..range.end / 4 {
            // SAFETY: the caller's promise.
            unsafe { self.block::<Word>(word * 4) }.set(0);
        }
    }
}
