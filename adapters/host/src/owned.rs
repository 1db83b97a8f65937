//! A vector that the user has given to a window or a segment.

use std::ptr::NonNull;

/// A vector's elements, which peers may be writing, so that no `Vec` or `Box` may point at them.
pub(crate) struct Owned<T>(NonNull<[T]>);

// SAFETY: it owns its elements, as a box does.
unsafe impl<T: Send> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Owned<T> {}

impl<T> Owned<T> {
    pub(crate) fn new(data: Vec<T>) -> Self {
        Self(Box::leak(data.into_boxed_slice()).into())
    }

    pub(crate) fn elements(&self) -> *mut [T] {
        self.0.as_ptr()
    }

    pub(crate) fn base(&self) -> *mut u8 {
        self.0.as_ptr().cast()
    }

    /// In bytes.
    pub(crate) fn size(&self) -> i64 {
        (self.0.len() * size_of::<T>()) as i64
    }

    pub(crate) fn into_vec(self) -> Vec<T> {
        // SAFETY: the pointer came from a box, and `self` is not dropped.
        unsafe { Box::from_raw(std::mem::ManuallyDrop::new(self).0.as_ptr()) }.into_vec()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
