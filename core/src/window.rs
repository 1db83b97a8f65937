//! A window's flavor and shape, the range check, and the table that names windows by handle.

use core::fmt;

use crate::Error;
use crate::transfer::Kind;

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Flavor {
    /// The caller's memory.
    Create,
    /// farside's memory.
    Allocate,
    /// farside's memory, mapped by every rank.
    Shared,
    /// Regions that are attached and detached at any time. A displacement is an address.
    Dynamic,
}

impl Flavor {
    /// Refuses `call` unless the window is dynamic.
    pub fn require_dynamic(self, call: &'static str) -> Result<(), Error> {
        if self == Self::Dynamic { Ok(()) } else { Err(Error::WrongFlavor { call, flavor: self }) }
    }
}

impl fmt::Display for Flavor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["created", "allocated", "shared", "dynamic"][*self as usize])
    }
}

/// Checks a size that a user gave.
pub fn checked_size(size: i64) -> Result<u64, Error> {
    u64::try_from(size).map_err(|_| Error::NegativeSize { size })
}

/// Checks that `size` bytes of a user's memory can begin at `address`.
pub fn check_base(address: u64, size: u64) -> Result<(), Error> {
    let ends_in_range = address.checked_add(size).is_some_and(|end| end <= i64::MAX as u64);
    if size == 0 || (address != 0 && ends_in_range) {
        Ok(())
    } else {
        Err(Error::BadBase { address, size })
    }
}

/// What an origin can check of an access to a dynamic window without knowing its regions: that the
/// `span` bytes which begin `low` bytes from `address` could be attached at all.
#[inline]
pub fn locate_address(
    kind: Kind,
    rank: usize,
    address: i64,
    low: i64,
    span: u64,
) -> Result<u64, Error> {
    let lowest = address.wrapping_add(low) as u64;
    check_base(lowest, span).map_err(|_| Error::NotAttached { kind, address: lowest, rank })?;
    Ok(address as u64)
}

/// The size and displacement unit of one rank's part of a window. Both are below 2^63.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    size: u64,
    unit: u64,
}

impl Shape {
    /// A part of no bytes.
    pub const EMPTY: Self = Self { size: 0, unit: 1 };

    /// Checks a size and a unit, both in bytes.
    pub fn new(size: i64, unit: i64) -> Result<Self, Error> {
        let size = checked_size(size)?;
        if unit < 1 {
            return Err(Error::BadUnit { unit });
        }
        Ok(Self { size, unit: unit as u64 })
    }

    /// The part's size in bytes.
    #[inline]
    pub const fn size(self) -> u64 {
        self.size
    }

    /// The bytes that one displacement counts.
    #[inline]
    pub const fn unit(self) -> u64 {
        self.unit
    }

    /// The range check: the offset of `disp`, if the `span` bytes that begin `low` bytes from it
    /// all lie inside the part.
    #[inline(always)]
    pub fn offset(self, disp: i64, low: i64, span: u64) -> Option<u64> {
        // A negative offset becomes at least 2^63 here, and so fails below. A unit is less than that.
        let offset = disp.checked_mul(self.unit as i64)? as u64;
        let first =
            if low == 0 { offset } else { i64::try_from(offset).ok()?.checked_add(low)? as u64 };
        (first.checked_add(span)? <= self.size).then_some(offset)
    }

    /// [`offset`](Self::offset), with a refusal that describes an operation on `rank`.
    #[inline]
    pub fn locate(
        self,
        kind: Kind,
        rank: usize,
        disp: i64,
        low: i64,
        span: u64,
    ) -> Result<u64, Error> {
        self.offset(disp, low, span).ok_or_else(|| {
            let Self { size, unit } = self;
            match disp.checked_mul(unit as i64).and_then(|offset| offset.checked_add(low)) {
                _ if disp < 0 => Error::NegativeDisp { kind, disp, rank },
                Some(offset) => Error::OutOfRange { kind, bytes: span, offset, rank, size },
                None => Error::OffsetOverflow { kind, disp, rank, unit },
            }
        })
    }
}

/// How peers name a window: an index into the target's [`Table`] and that slot's generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Handle(pub u32);

impl Handle {
    const INDEX_BITS: u32 = 20;

    /// The most windows that a table can hold.
    pub const LIMIT: usize = 1 << Self::INDEX_BITS;

    #[inline]
    const fn index(self) -> usize {
        self.0 as usize % Self::LIMIT
    }
}

/// One place in a [`Table`].
#[derive(Debug)]
pub struct Slot<W> {
    handle: Handle,
    window: Option<W>,
    next_free: Option<u32>,
}

/// Somewhere to keep a table's entries: a `heapless::Vec` in firmware, a `Vec` on a host.
pub trait Storage<T>: AsRef<[T]> + AsMut<[T]> {
    /// Appends `item`, or gives it back if there is no room.
    fn push(&mut self, item: T) -> Result<(), T>;

    /// Drops the last item.
    fn pop(&mut self);
}

impl<T, const N: usize> Storage<T> for heapless::Vec<T, N> {
    fn push(&mut self, item: T) -> Result<(), T> {
        heapless::Vec::push(self, item)
    }

    fn pop(&mut self) {
        heapless::Vec::pop(self);
    }
}

#[cfg(feature = "std")]
impl<T> Storage<T> for std::vec::Vec<T> {
    #[inline(always)]
    fn push(&mut self, item: T) -> Result<(), T> {
        if self.len() == self.capacity() && self.try_reserve(1).is_err() {
            return Err(item);
        }
        std::vec::Vec::push(self, item);
        Ok(())
    }

    fn pop(&mut self) {
        std::vec::Vec::pop(self);
    }
}

/// A target's windows. A handle to a removed window is refused until its slot has been reused
/// 4,096 times.
///
/// ```
/// use farside_core::window::Table;
///
/// let mut windows = Table::new(heapless::Vec::<_, 1>::new());
/// let first = windows.insert("first")?;
/// windows.remove(first);
/// let second = windows.insert("second")?;
/// assert_eq!(windows.get(first), None);
/// assert_eq!(windows.get(second), Some(&"second"));
/// assert!(windows.insert("third").is_err());
/// # Ok::<(), farside_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Table<S> {
    slots: S,
    free: Option<u32>,
}

impl<S> Table<S> {
    /// A table in `storage`, which must be empty.
    pub const fn new(storage: S) -> Self {
        Self { slots: storage, free: None }
    }

    /// Adds a window and names it.
    pub fn insert<W>(&mut self, window: W) -> Result<Handle, Error>
    where
        S: Storage<Slot<W>>,
    {
        if let Some(slot) = self.free.and_then(|i| self.slots.as_mut().get_mut(i as usize)) {
            self.free = slot.next_free;
            slot.handle.0 = slot.handle.0.wrapping_add(1 << Handle::INDEX_BITS);
            slot.window = Some(window);
            return Ok(slot.handle);
        }
        let limit = self.slots.as_ref().len();
        let handle = Handle(limit as u32);
        let slot = Slot { handle, window: Some(window), next_free: None };
        if limit == Handle::LIMIT || self.slots.push(slot).is_err() {
            return Err(Error::Full { what: "windows", limit });
        }
        Ok(handle)
    }

    /// The window that `handle` names, if it still lives.
    #[inline]
    pub fn get<W>(&self, handle: Handle) -> Option<&W>
    where
        S: Storage<Slot<W>>,
    {
        let slot = self.slots.as_ref().get(handle.index())?;
        slot.window.as_ref().filter(|_| slot.handle == handle)
    }

    /// Takes a window out.
    pub fn remove<W>(&mut self, handle: Handle) -> Option<W>
    where
        S: Storage<Slot<W>>,
    {
        let slot = self.slots.as_mut().get_mut(handle.index())?;
        let window = slot.window.take_if(|_| slot.handle == handle)?;
        slot.next_free = self.free.replace(handle.index() as u32);
        Some(window)
    }
}
