//! The target's side of notified access, which needs no epoch.

use bytemuck::Pod;

use super::Window;
use crate::Result;
use crate::epoch::displacement;

impl<T: Pod> Window<'_, T> {
    /// The value of this rank's [counter](crate::Epoch::put_notify) at the displacement `counter`:
    /// the data of so many notifications is in place. A loop that polls with this makes progress,
    /// and learns of a rank that has died.
    #[inline]
    pub fn count(&self, counter: usize) -> Result<u64> {
        // SAFETY: a region is not detached while its window is borrowed.
        unsafe { self.raw().count(displacement(counter)) }
    }

    /// Waits until that counter has reached `count`, and returns its value. A long wait sleeps.
    #[inline]
    pub fn wait_for(&self, counter: usize, count: u64) -> Result<u64> {
        // SAFETY: as in `count`.
        unsafe { self.raw().wait_for(displacement(counter), count) }
    }
}
