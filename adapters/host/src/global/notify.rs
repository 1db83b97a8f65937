//! Notified access on global pointers.

use bytemuck::Pod;

use super::operations::Issue;
use super::raw::{Finish, Pin};
use super::{Pointer, Team};
use crate::{Element, Layout, Op, Result, Source};

/// A notified operation also adds 1 to a *counter*, once its data is in place or has been read. The
/// counter is any aligned `u64` on the same unit as the data, and that unit can wait for it.
///
/// The data and the notification leave at once, as one message. A put or an accumulate does not
/// wait for them to arrive, and needs no flush. On one node, the hand-off is fastest if the counter
/// shares a cache line with the data.
impl Team<'_> {
    #[inline(always)]
    fn notifying(&self, finish: Finish, counter: Pointer<u64>) -> Issue<'_> {
        Issue(&self.raw, finish.notifying(counter.raw()))
    }

    /// Writes `data` at `to`, and then raises `counter`.
    #[inline(always)]
    pub fn put_notify<T: Pod>(
        &self,
        data: &(impl Source<T> + ?Sized),
        to: Pointer<T>,
        counter: Pointer<u64>,
    ) -> Result<()> {
        self.notifying(Finish::LATER, counter).put(data, to)
    }

    /// Fills `result` from `from`, and raises `counter` to say that those elements may be reused.
    #[inline(always)]
    pub fn get_notify<T: Pod>(
        &self,
        result: &mut [T],
        from: Pointer<T>,
        counter: Pointer<u64>,
    ) -> Result<()> {
        // SAFETY: the operation is complete on return.
        unsafe { self.notifying(Finish::NOW, counter).get(result, from) }
    }

    /// Combines `data` into the elements at `to` with `op`, and then raises `counter`.
    #[inline(always)]
    pub fn accumulate_notify<T: Element>(
        &self,
        data: &(impl Source<T> + ?Sized),
        op: Op,
        to: Pointer<T>,
        counter: Pointer<u64>,
    ) -> Result<()> {
        self.notifying(Finish::LATER, counter).accumulate(data, op, to)
    }

    /// [`put_with`](Self::put_with), which then raises `counter`.
    pub fn put_with_notify<T: Pod>(
        &self,
        data: &(impl Source<T> + ?Sized),
        from: &Layout<T>,
        at: Pointer<T>,
        to: &Layout<T>,
        counter: Pointer<u64>,
    ) -> Result<()> {
        self.notifying(Finish::LATER, counter).put_with(data, from, at, to)
    }

    /// [`get_with`](Self::get_with), which then raises `counter`.
    pub fn get_with_notify<T: Pod>(
        &self,
        result: &mut [T],
        to: &Layout<T>,
        at: Pointer<T>,
        from: &Layout<T>,
        counter: Pointer<u64>,
    ) -> Result<()> {
        // SAFETY: the operation is complete on return.
        unsafe { self.notifying(Finish::NOW, counter).get_with(result, to, at, from) }
    }

    /// [`accumulate_with`](Self::accumulate_with), which then raises `counter`.
    pub fn accumulate_with_notify<T: Element>(
        &self,
        data: &(impl Source<T> + ?Sized),
        from: &Layout<T>,
        op: Op,
        at: Pointer<T>,
        to: &Layout<T>,
        counter: Pointer<u64>,
    ) -> Result<()> {
        self.notifying(Finish::LATER, counter).accumulate_with(data, from, op, at, to)
    }

    /// Raises `counter`, with no data. It may overtake operations that are not complete.
    #[inline]
    pub fn notify(&self, counter: Pointer<u64>) -> Result<()> {
        let _pin = Pin::counter(counter.raw());
        // SAFETY: the segment is pinned.
        unsafe { self.raw.notify(counter.raw(), false) }
    }

    /// The value of one of this unit's counters: the data of so many notifications is in place. A
    /// loop that polls with this makes progress, and learns of a unit that has died.
    #[inline]
    pub fn count(&self, counter: Pointer<u64>) -> Result<u64> {
        let _pin = Pin::counter(counter.raw());
        // SAFETY: the segment is pinned.
        unsafe { self.raw.count(counter.raw()) }
    }

    /// Waits until one of this unit's counters has reached `count`, and returns its value. A long
    /// wait sleeps.
    #[inline]
    pub fn wait_for(&self, counter: Pointer<u64>, count: u64) -> Result<u64> {
        let _pin = Pin::counter(counter.raw());
        // SAFETY: the segment is pinned.
        unsafe { self.raw.wait_for(counter.raw(), count) }
    }
}
