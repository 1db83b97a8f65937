//! Notified access in an epoch.

use bytemuck::Pod;
use farside_core::transfer::Kind;

use super::{Epoch, displacement};
use crate::{Element, Op, Result, Source};

/// A notified operation also adds 1 to a *counter* of the target's, once its data is in place or has
/// been read. The counter is the 64-bit integer that begins at the displacement `counter`, and is
/// aligned to 8 bytes; the target [waits for it](Self::wait_for).
///
/// The data and the notification leave at once, as one message, and need no flush. If either the
/// data or the counter is out of range, the operation does nothing.
///
/// ```
/// # let job = farside::Job::join()?;
/// let next = (job.rank() + 1) % job.size();
/// let mut window = job.allocate::<u64>(3)?;
/// window.lock_all(|epoch| {
///     epoch.put_notify(&[7, 8], next, 1, 0)?;
///     epoch.wait_for(0, 1)?;
///     assert_eq!(epoch.own().to_vec(), [1, 7, 8]);
///     Ok(())
/// })?;
/// # Ok::<(), farside::Error>(())
/// ```
impl<T: Pod, K> Epoch<'_, T, K> {
    /// Writes `data` to the target, and then raises its `counter`.
    #[inline(always)]
    pub fn put_notify(
        &self,
        data: &(impl Source<T> + ?Sized),
        rank: usize,
        disp: usize,
        counter: usize,
    ) -> Result<()> {
        let (window, data) = (self.reach(Kind::Put, rank)?, data.elements());
        let (bytes, disp, counter) =
            (data.len() * size_of::<T>(), displacement(disp), displacement(counter));
        // SAFETY: `data` is borrowed for the call.
        unsafe { window.put_notify(data.cast(), bytes, rank, disp, counter) }
    }

    /// Fills `result` from the target, and raises its `counter` to say that it may reuse those elements.
    #[inline]
    pub fn get_notify(
        &self,
        result: &mut [T],
        rank: usize,
        disp: usize,
        counter: usize,
    ) -> Result<()> {
        let (bytes, result) = (size_of_val(result), result.as_mut_ptr().cast());
        // SAFETY: `result` is borrowed until `fetch` has completed the operation.
        self.fetch(Kind::Get, rank, |window| unsafe {
            window.get_notify(result, bytes, rank, displacement(disp), displacement(counter))
        })
    }

    /// Combines `data` into the target's elements with `op`, and then raises its `counter`.
    #[inline]
    pub fn accumulate_notify(
        &self,
        data: &(impl Source<T> + ?Sized),
        op: Op,
        rank: usize,
        disp: usize,
        counter: usize,
    ) -> Result<()>
    where
        T: Element,
    {
        let (window, data) = (self.reach(Kind::Accumulate, rank)?, data.elements());
        let (disp, counter) = (displacement(disp), displacement(counter));
        // SAFETY: `data` is borrowed for the call.
        unsafe {
            window.accumulate_notify(data.cast(), data.len(), (T::TYPE, op), rank, disp, counter)
        }
    }

    /// Raises the target's `counter` behind all of this thread's operations on it so far. This is
    /// how one with a layout, or several together, carry a notification. On a dynamic window it
    /// completes them first, because the target may yet refuse one.
    #[inline]
    pub fn notify(&self, rank: usize, counter: usize) -> Result<()> {
        self.reach(Kind::Accumulate, rank)?.notify(rank, displacement(counter))
    }

    /// [`Window::count`](crate::Window::count), while an epoch has the window.
    #[inline]
    pub fn count(&self, counter: usize) -> Result<u64> {
        // SAFETY: a region is not detached while its window is borrowed.
        unsafe { self.window.count(displacement(counter)) }
    }

    /// [`Window::wait_for`](crate::Window::wait_for), while an epoch has the window.
    #[inline]
    pub fn wait_for(&self, counter: usize, count: u64) -> Result<u64> {
        // SAFETY: as in `count`.
        unsafe { self.window.wait_for(displacement(counter), count) }
    }
}
