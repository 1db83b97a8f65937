//! This rank's window memory as a plain slice.

use std::ops::{Deref, DerefMut};

use crate::raw::{self, Assertions};
use crate::{Error, ErrorClass, LockKind, Result};

/// This rank's elements, as a slice that no other rank can reach until this is dropped.
///
/// It holds the part's exclusive lock, so drop it before waiting for a rank that needs that.
pub struct Local<'w, T> {
    elements: *mut [T],
    window: &'w raw::Window,
}

impl<'w, T> Local<'w, T> {
    /// # Safety
    ///
    /// `elements` is this rank's memory in `window`, and for `'w` this process opens no other
    /// epoch on the window and makes no other use of the memory.
    pub(crate) unsafe fn new(window: &'w raw::Window, elements: *mut [T]) -> Result<Self> {
        if !elements.cast::<T>().is_aligned() {
            let message = "this rank's part is misaligned, because the ranks' element types differ";
            return Err(Error::new(ErrorClass::Type, message));
        }
        // Where nobody can lock, nobody needs keeping out.
        let assertions = if window.has_locks() { Assertions::empty() } else { Assertions::NOCHECK };
        window.lock(LockKind::Exclusive, window.rank(), assertions)?;
        Ok(Self { elements, window })
    }
}

// SAFETY: it stands for a `&mut [T]` and a `&raw::Window`.
unsafe impl<T: Send> Send for Local<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Local<'_, T> {}

impl<T> Deref for Local<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the lock keeps out passive-target origins. Active-target ones have access only
        // while this rank is inside an epoch, unless the window has failed, which `lock` refuses.
        unsafe { &*self.elements }
    }
}

impl<T> DerefMut for Local<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.elements }
    }
}

impl<T> AsRef<[T]> for Local<'_, T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: std::fmt::Debug> std::fmt::Debug for Local<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (**self).fmt(f)
    }
}

impl<T> Drop for Local<'_, T> {
    fn drop(&mut self) {
        // The lock is held and the epoch has no operations, so this cannot fail.
        let _ = self.window.unlock(self.window.rank());
    }
}
