//! Window memory that other ranks may be writing.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

use bytemuck::Pod;

use crate::raw::Part;

/// Elements that other ranks may read and write at the same time.
///
/// An element of 1, 2, 4 or 8 bytes that is aligned to its size is loaded and stored atomically,
/// with acquire and release ordering. Other elements, and bulk copies, may mix old and new bytes
/// if someone writes meanwhile.
///
/// ```
/// # let job = farside::Job::join()?;
/// let window = job.allocate::<u32>(4)?;
/// window.view().slice(1..3).copy_from(&[5, 6]);
/// assert_eq!(window.view().load(2), 6);
/// assert_eq!(window.view().to_vec(), [0, 5, 6, 0]);
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct View<'a, T> {
    elements: *mut [T],
    window: PhantomData<&'a ()>,
}

// SAFETY: the memory is shared with other processes already; threads add nothing to that.
unsafe impl<T: Pod> Send for View<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for View<'_, T> {}

/// Runs `$atomic` with `$word` as the atomic integer at `$at`, if a `T` there is one.
macro_rules! with_atomic {
    ($at:expr, |$word:ident| $atomic:expr) => {
        with_atomic!($at, $word, $atomic, AtomicU8 AtomicU16 AtomicU32 AtomicU64)
    };
    ($at:expr, $word:ident, $atomic:expr, $($type:ty)*) => {$(
        if size_of::<T>() == size_of::<$type>() && $at.cast::<$type>().is_aligned() {
            // SAFETY: the element is in the view, and is aligned for the atomic.
            let $word = unsafe { <$type>::from_ptr($at.cast()) };
            return $atomic;
        }
    )*};
}

impl<T: Pod> View<'_, T> {
    /// # Safety
    ///
    /// While the view lives, the part stays mapped and no reference points into it.
    pub(crate) unsafe fn new(part: Part) -> Self {
        let elements =
            std::ptr::slice_from_raw_parts_mut(part.base.cast(), part.size / size_of::<T>());
        Self { elements, window: PhantomData }
    }

    /// The number of elements.
    pub fn len(self) -> usize {
        self.elements.len()
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The elements in `range`. Panics if that passes the end.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        // A slice of nothing does the checks, with the standard messages.
        let len =
            vec![(); self.len()][(range.start_bound().cloned(), range.end_bound().cloned())].len();
        let first = self.elements.cast::<T>().wrapping_add(start);
        Self { elements: std::ptr::slice_from_raw_parts_mut(first, len), ..self }
    }

    #[inline]
    fn at(self, index: usize) -> *mut T {
        assert!(index < self.len(), "index {index} is outside a view of {}", self.len());
        self.elements.cast::<T>().wrapping_add(index)
    }

    /// One element. Panics if `index` passes the end.
    #[inline]
    pub fn load(self, index: usize) -> T {
        let at = self.at(index);
        with_atomic!(at, |word| bytemuck::pod_read_unaligned(&word.load(Acquire).to_ne_bytes()));
        let mut value = [T::zeroed()];
        self.slice(index..=index).copy_to(&mut value);
        value[0]
    }

    /// Sets one element. Panics if `index` passes the end.
    #[inline]
    pub fn store(self, index: usize, value: T) {
        let at = self.at(index);
        with_atomic!(at, |word| word
            .store(bytemuck::pod_read_unaligned(bytemuck::bytes_of(&value)), Release));
        self.slice(index..=index).copy_from(&[value]);
    }

    /// Copies every element out. Panics if the lengths differ.
    pub fn copy_to(self, buffer: &mut [T]) {
        assert_eq!(buffer.len(), self.len(), "the buffer and the view differ in length");
        // SAFETY: the view is mapped, and any bytes that a peer leaves there are a valid `T`.
        unsafe {
            farside_core::apply::copy(
                buffer.as_mut_ptr().cast(),
                self.elements.cast(),
                size_of_val(buffer),
            )
        };
        // Like the atomic load's: later reads come after these, and a loop reads afresh.
        fence(Acquire);
    }

    /// Overwrites every element. Panics if the lengths differ.
    pub fn copy_from(self, data: &[T]) {
        assert_eq!(data.len(), self.len(), "the data and the view differ in length");
        // Like the atomic store's: earlier writes come before these.
        fence(Release);
        // SAFETY: the view is mapped, and no reference points into it.
        unsafe {
            farside_core::apply::copy(self.elements.cast(), data.as_ptr().cast(), size_of_val(data))
        };
    }

    /// A copy of every element.
    pub fn to_vec(self) -> Vec<T> {
        let mut elements = vec![T::zeroed(); self.len()];
        self.copy_to(&mut elements);
        elements
    }
}

/// Elements that an operation can send: a slice, an array, a vector, or a [`View`].
///
/// # Safety
///
/// The elements stay valid for reads while `self` is borrowed.
pub unsafe trait Source<T> {
    /// Where they are.
    fn elements(&self) -> *const [T];
}

// SAFETY: the borrow of the slice lasts as long as that of `self`.
unsafe impl<T, S: AsRef<[T]> + ?Sized> Source<T> for S {
    #[inline(always)]
    fn elements(&self) -> *const [T] {
        self.as_ref()
    }
}

// SAFETY: a view's elements stay mapped while it lives.
unsafe impl<T> Source<T> for View<'_, T> {
    #[inline(always)]
    fn elements(&self) -> *const [T] {
        self.elements
    }
}
