//! The operations on typed global pointers, and the forms of them that wait.

use bytemuck::Pod;

use super::raw::{self, Finish, Pin, Remote, Transfer};
use super::{Pointer, Team};
use crate::epoch::check_lengths;
use crate::raw::Target;
use crate::{Element, Layout, Op, Result, Source};

/// One operation, and what follows it. Each method pins the segments and erases the types.
///
/// A buffer that is sent is valid for the call. The caller of an unsafe method keeps the result
/// valid until the operation is complete.
#[derive(Clone, Copy)]
pub(super) struct Issue<'team>(pub(super) &'team raw::Team, pub(super) Finish);

impl Issue<'_> {
    #[inline(always)]
    fn pin<T>(self, at: Pointer<T>) -> (Pin, Option<Pin>) {
        (Pin::data(at.raw()), self.1.counter.map(Pin::counter))
    }

    #[inline(always)]
    pub(super) fn put<T: Pod>(
        self,
        data: &(impl Source<T> + ?Sized),
        to: Pointer<T>,
    ) -> Result<()> {
        let data = data.elements();
        let _pins = self.pin(to);
        // SAFETY: see the type.
        unsafe { self.0.put(data.cast(), data.len() * size_of::<T>(), to.raw(), self.1)? };
        // Apart from an error's way out, this is one test fewer in the caller's loop.
        Ok(())
    }

    #[inline(always)]
    pub(super) unsafe fn get<T: Pod>(self, result: *mut [T], from: Pointer<T>) -> Result<()> {
        let _pins = self.pin(from);
        // SAFETY: see the type.
        unsafe { self.0.get(result.cast(), result.len() * size_of::<T>(), from.raw(), self.1) }
    }

    /// A put that has been found not to be a store.
    #[inline(always)]
    pub(super) unsafe fn put_unmapped(
        self,
        data: *const u8,
        bytes: usize,
        to: raw::Pointer,
    ) -> Result<()> {
        let _pin = Pin::data(to);
        // SAFETY: see the type.
        unsafe { self.0.put_unmapped(data, bytes, to, self.1.wait) }
    }

    /// A get that has been found not to be a load.
    #[inline(always)]
    pub(super) unsafe fn get_unmapped(
        self,
        result: *mut u8,
        bytes: usize,
        from: raw::Pointer,
    ) -> Result<()> {
        let _pin = Pin::data(from);
        // SAFETY: see the type.
        unsafe { self.0.get_unmapped(result, bytes, from, self.1.wait) }
    }

    #[inline(always)]
    pub(super) fn accumulate<T: Element>(
        self,
        data: &(impl Source<T> + ?Sized),
        op: Op,
        to: Pointer<T>,
    ) -> Result<()> {
        let data = data.elements();
        let _pins = self.pin(to);
        // SAFETY: see the type.
        unsafe { self.0.accumulate(data.cast(), data.len(), (T::TYPE, op), to.raw(), self.1) }
    }

    #[inline(always)]
    pub(super) unsafe fn get_accumulate<T: Element>(
        self,
        data: &[T],
        result: *mut [T],
        op: Op,
        at: Pointer<T>,
    ) -> Result<()> {
        check_lengths(data.len(), result.len(), op)?;
        let (_pins, data, len) = (self.pin(at), data.as_ptr().cast(), result.len());
        // SAFETY: see the type. `data` is as long as `result` wherever it is read.
        unsafe { self.0.get_accumulate(data, result.cast(), len, (T::TYPE, op), at.raw(), self.1) }
    }

    #[inline(always)]
    pub(super) unsafe fn compare_and_swap<T: Element>(
        self,
        expected: T,
        new: T,
        result: *mut T,
        at: Pointer<T>,
    ) -> Result<()> {
        let (_pins, new, expected) =
            (self.pin(at), (&raw const new).cast(), (&raw const expected).cast());
        // SAFETY: see the type.
        unsafe { self.0.compare_and_swap(new, expected, result.cast(), T::TYPE, at.raw(), self.1) }
    }

    /// The layouts of `transfer` stay inside their buffers.
    unsafe fn transfer<T: Pod>(
        self,
        transfer: Transfer<'_>,
        at: Pointer<T>,
        layout: &Layout<T>,
    ) -> Result<()> {
        let (_pins, Target { count, layout, .. }) = (self.pin(at), layout.at(0, 0));
        // SAFETY: see the type.
        unsafe { self.0.transfer(transfer, Remote { at: at.raw(), count, layout }, self.1) }
    }

    pub(super) fn put_with<T: Pod>(
        self,
        data: &(impl Source<T> + ?Sized),
        from: &Layout<T>,
        at: Pointer<T>,
        to: &Layout<T>,
    ) -> Result<()> {
        // SAFETY: see the type.
        unsafe { self.transfer(Transfer::Put(from.over(data.elements())?), at, to) }
    }

    pub(super) unsafe fn get_with<T: Pod>(
        self,
        result: *mut [T],
        to: &Layout<T>,
        at: Pointer<T>,
        from: &Layout<T>,
    ) -> Result<()> {
        // SAFETY: see the type.
        unsafe { self.transfer(Transfer::Get(to.over(result)?), at, from) }
    }

    pub(super) fn accumulate_with<T: Element>(
        self,
        data: &(impl Source<T> + ?Sized),
        from: &Layout<T>,
        op: Op,
        at: Pointer<T>,
        to: &Layout<T>,
    ) -> Result<()> {
        let [from, to] = [from, to].map(Layout::of_elements);
        // SAFETY: see the type.
        unsafe { self.transfer(Transfer::Accumulate(from.over(data.elements())?, op), at, &to) }
    }

    pub(super) unsafe fn get_accumulate_with<T: Element>(
        self,
        (data, from): (&[T], &Layout<T>),
        (result, into): (*mut [T], &Layout<T>),
        op: Op,
        at: Pointer<T>,
        to: &Layout<T>,
    ) -> Result<()> {
        let [from, into, to] = [from, into, to].map(Layout::of_elements);
        let result = into.over(result)?;
        let origin = if op == Op::NoOp { result } else { from.over(data)? };
        // SAFETY: see the type.
        unsafe { self.transfer(Transfer::GetAccumulate(origin, result, op), at, &to) }
    }
}

/// Each of these returns when the operation is complete, here and at its target. The target takes
/// no part, and may be busy. To let many travel together, use a [`batch`](Self::batch).
///
/// The accumulates are atomic per element, against each other and from any number of units and
/// threads. A put or a get is not atomic against them.
impl Team<'_> {
    #[inline(always)]
    fn now(&self) -> Issue<'_> {
        Issue(&self.raw, Finish::NOW)
    }

    /// Writes `data` at `to`.
    #[inline(always)]
    pub fn put<T: Pod>(&self, data: &(impl Source<T> + ?Sized), to: Pointer<T>) -> Result<()> {
        self.now().put(data, to)
    }

    /// Fills `result` from `from`.
    #[inline(always)]
    pub fn get<T: Pod>(&self, result: &mut [T], from: Pointer<T>) -> Result<()> {
        // SAFETY: the operation is complete on return.
        unsafe { self.now().get(result, from) }
    }

    /// [Puts](Self::put) one element.
    #[inline(always)]
    pub fn store<T: Pod>(&self, value: T, to: Pointer<T>) -> Result<()> {
        self.put(&[value], to)
    }

    /// [Gets](Self::get) one element.
    #[inline(always)]
    pub fn load<T: Pod>(&self, from: Pointer<T>) -> Result<T> {
        let mut value = [T::zeroed()];
        self.get(&mut value, from).map(|()| value[0])
    }

    /// Combines `data` into the elements at `to` with `op`.
    #[inline(always)]
    pub fn accumulate<T: Element>(
        &self,
        data: &(impl Source<T> + ?Sized),
        op: Op,
        to: Pointer<T>,
    ) -> Result<()> {
        self.now().accumulate(data, op, to)
    }

    /// Like [`accumulate`](Self::accumulate), and fills `result` with the elements as they were.
    /// `data` is as long as `result`, except that [`Op::NoOp`] ignores it.
    #[inline(always)]
    pub fn get_accumulate<T: Element>(
        &self,
        data: &[T],
        result: &mut [T],
        op: Op,
        at: Pointer<T>,
    ) -> Result<()> {
        // SAFETY: the operation is complete on return.
        unsafe { self.now().get_accumulate(data, result, op, at) }
    }

    /// Combines `value` into one element, and returns that as it was.
    #[inline(always)]
    pub fn fetch_and_op<T: Element>(&self, value: T, op: Op, at: Pointer<T>) -> Result<T> {
        let mut old = [T::zeroed()];
        self.get_accumulate(&[value], &mut old, op, at).map(|()| old[0])
    }

    /// Sets one integer or pointer to `new` if it equals `expected`, and returns it as it was.
    #[inline(always)]
    pub fn compare_and_swap<T: Element>(&self, expected: T, new: T, at: Pointer<T>) -> Result<T> {
        let mut old = T::zeroed();
        // SAFETY: the operation is complete on return.
        unsafe { self.now().compare_and_swap(expected, new, &raw mut old, at) }.map(|()| old)
    }

    /// Writes the elements `from` of `data` to the elements `to`, which count from `at`.
    pub fn put_with<T: Pod>(
        &self,
        data: &(impl Source<T> + ?Sized),
        from: &Layout<T>,
        at: Pointer<T>,
        to: &Layout<T>,
    ) -> Result<()> {
        self.now().put_with(data, from, at, to)
    }

    /// Reads the elements `from`, which count from `at`, into the elements `to` of `result`.
    pub fn get_with<T: Pod>(
        &self,
        result: &mut [T],
        to: &Layout<T>,
        at: Pointer<T>,
        from: &Layout<T>,
    ) -> Result<()> {
        // SAFETY: the operation is complete on return.
        unsafe { self.now().get_with(result, to, at, from) }
    }

    /// Combines the elements `from` of `data` into the elements `to`, which count from `at`.
    pub fn accumulate_with<T: Element>(
        &self,
        data: &(impl Source<T> + ?Sized),
        from: &Layout<T>,
        op: Op,
        at: Pointer<T>,
        to: &Layout<T>,
    ) -> Result<()> {
        self.now().accumulate_with(data, from, op, at, to)
    }

    /// [`get_accumulate`](Self::get_accumulate), with a layout for each of its three sides.
    pub fn get_accumulate_with<T: Element>(
        &self,
        data: (&[T], &Layout<T>),
        (result, into): (&mut [T], &Layout<T>),
        op: Op,
        at: Pointer<T>,
        to: &Layout<T>,
    ) -> Result<()> {
        // SAFETY: the operation is complete on return.
        unsafe { self.now().get_accumulate_with(data, (result, into), op, at, to) }
    }
}
