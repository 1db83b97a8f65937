//! Global pointers that count elements.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::raw;
use crate::Element;

/// An element of global memory: a team, one of its segments, a unit and an offset.
///
/// It is 16 plain bytes, which mean the same on every unit. So it can be sent, stored in a window
/// or in global memory, and swapped atomically there. It owns nothing, and is checked at each use.
///
/// ```
/// use farside::global::{Pointer, Team};
/// # let job = farside::Job::join()?;
/// # let team = Team::new(&job)?;
/// let (heads, node) = (team.allocate::<Pointer<u32>>(1)?, team.allocate_local::<u32>(4)?);
/// team.store(7, node.pointer().add(3))?;
/// let before = team.compare_and_swap(Pointer::NULL, node.pointer(), heads.own())?;
/// assert!(before.is_null());
/// assert_eq!(team.load(team.load(heads.own())?.add(3))?, 7);
/// # Ok::<(), farside::Error>(())
/// ```
#[repr(transparent)]
pub struct Pointer<T>(raw::Pointer, PhantomData<fn() -> T>);

impl<T> Pointer<T> {
    /// The pointer to nothing, which is also what zeroed memory holds.
    pub const NULL: Self = Self::from_raw(raw::Pointer::NULL);

    /// The element at an untyped pointer.
    #[inline(always)]
    pub const fn from_raw(pointer: raw::Pointer) -> Self {
        Self(pointer, PhantomData)
    }

    /// The untyped pointer, which has the numbers of the team and the segment, and counts bytes.
    #[inline(always)]
    pub const fn raw(self) -> raw::Pointer {
        self.0
    }

    /// Whether it is [null](Self::NULL), or was derived from that.
    #[inline]
    pub const fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The unit that has the element.
    #[inline]
    pub const fn unit(self) -> usize {
        self.0.unit()
    }

    /// The same place in another unit's part of the segment.
    #[inline]
    #[must_use]
    pub const fn with_unit(self, unit: usize) -> Self {
        Self::from_raw(self.0.with_unit(unit))
    }

    /// The pointer `count` elements further on, or back. It stays on its unit.
    #[inline]
    #[must_use]
    pub const fn offset(self, count: i64) -> Self {
        self.byte_offset(count.saturating_mul(size_of::<T>() as i64))
    }

    /// [`offset`](Self::offset), for an index.
    #[inline]
    #[must_use]
    pub const fn add(self, count: usize) -> Self {
        // Still beyond any segment, and cheaper than a multiplication that saturates.
        let most =
            const { i64::MAX as usize / if size_of::<T>() == 0 { 1 } else { size_of::<T>() } };
        self.byte_offset(((if count < most { count } else { most }) * size_of::<T>()) as i64)
    }

    /// The pointer `bytes` further on, or back.
    #[inline]
    #[must_use]
    pub const fn byte_offset(self, bytes: i64) -> Self {
        Self::from_raw(self.0.offset_by(bytes))
    }

    /// The elements from `origin` to here, if both point into one part, whole elements apart.
    pub fn offset_from(self, origin: Self) -> Option<i64> {
        let (bytes, size) = (self.0.offset_from(origin.0)?, size_of::<T>() as i64);
        (bytes.checked_rem(size)? == 0).then(|| bytes / size)
    }

    /// The same byte as another type. With [`byte_offset`](Self::byte_offset) and
    /// [`offset_of!`](std::mem::offset_of), this leads to a field.
    #[inline]
    pub const fn cast<U>(self) -> Pointer<U> {
        Pointer::from_raw(self.0)
    }
}

// Deriving these would ask the same of `T`.
impl<T> Clone for Pointer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Pointer<T> {}

impl<T> Default for Pointer<T> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<T> PartialEq for Pointer<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Pointer<T> {}

impl<T> PartialOrd for Pointer<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// By team, segment, unit and offset.
impl<T> Ord for Pointer<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<T> Hash for Pointer<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> fmt::Debug for Pointer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

// SAFETY: it is an untyped pointer, which is two integers.
unsafe impl<T> Zeroable for Pointer<T> {}
// SAFETY: as above.
unsafe impl<T: 'static> Pod for Pointer<T> {}

// SAFETY: asserted below.
unsafe impl<T: 'static> Element for Pointer<T> {
    const TYPE: crate::raw::Element = crate::raw::Element::U128;
}
const _: () = assert!(size_of::<raw::Pointer>() == crate::raw::Element::U128.size());
