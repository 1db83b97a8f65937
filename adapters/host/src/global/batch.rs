//! Operations on global pointers that do not wait, so that many can travel together.

use std::marker::PhantomData;

use bytemuck::Pod;
use farside_core::apply;

use super::operations::Issue;
use super::raw::{self, Finish, Lease};
use super::{Pointer, Team};
use crate::{Element, Layout, Op, Result, Source};

/// Operations that are all complete when the closure that it is given to has returned.
///
/// Each method is the [`Team`]'s of the same name. What an operation sends may be reused as soon as
/// it returns. Accumulates to one place apply in the order of issue; puts and gets are in no order.
/// `'env` is the scope around the batch, from which results are borrowed.
///
/// Each thread opens its own. If another thread frees a segment that a batch has used, it may wait
/// for that batch to end.
pub struct Batch<'env> {
    team: &'env raw::Team,
    lease: Lease,
    /// Invariant in `'env`, so that it cannot shrink to a scope inside the batch.
    scope: PhantomData<fn(&'env ()) -> &'env ()>,
}

/// A fetch under way. If it is dropped, the fetch still completes with its batch.
#[must_use = "the result is readable only after `wait`, or after the batch"]
pub struct Request<'b, 'env, R: ?Sized> {
    team: &'b raw::Team,
    unit: usize,
    result: *mut R,
    borrow: PhantomData<&'env mut R>,
}

// SAFETY: it stands for a `&mut R` and a `&raw::Team`.
unsafe impl<R: Send + ?Sized> Send for Request<'_, '_, R> {}

impl<'env, R: ?Sized> Request<'_, 'env, R> {
    /// Whether the data has arrived, along with all else that has been asked of its unit.
    pub fn test(&self) -> Result<bool> {
        self.team.has_arrived(self.unit)
    }

    /// Waits for the data, and gives the buffer back.
    #[inline(always)]
    pub fn wait(self) -> Result<&'env mut R> {
        self.team.complete_locally(self.unit)?;
        // SAFETY: this is the borrow that the request took, and the fetch is over.
        Ok(unsafe { &mut *self.result })
    }
}

/// Runs `body` with a batch, and completes its operations however it ends.
#[inline(always)]
pub(super) fn batch<'env, R>(
    team: &'env raw::Team,
    body: impl FnOnce(&Batch<'env>) -> Result<R>,
) -> Result<R> {
    struct OnPanic<'a>(&'a raw::Team);

    impl Drop for OnPanic<'_> {
        fn drop(&mut self) {
            // A route that fails writes no more results.
            let _ = self.0.flush_team();
        }
    }

    let on_panic = OnPanic(team);
    let value = body(&Batch { team, lease: Lease::new(), scope: PhantomData });
    std::mem::forget(on_panic);
    let flushed = team.flush_team();
    value.and_then(|value| flushed.map(|()| value))
}

impl Team<'_> {
    /// Runs `body` with operations that do not wait, and then completes them.
    ///
    /// ```
    /// # let job = farside::Job::join()?;
    /// # let team = farside::global::Team::new(&job)?;
    /// let segment = team.register(vec![10u8, 11, 12])?;
    /// let (mut first, mut last) = ([0], [0]);
    /// team.batch(|batch| {
    ///     let _ = batch.get(&mut first, segment.pointer())?;
    ///     assert_eq!(batch.get(&mut last, segment.pointer().add(2))?.wait()?, [12]);
    ///     Ok(())
    /// })?;
    /// assert_eq!(first, [10]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline(always)]
    pub fn batch<'env, R>(&'env self, body: impl FnOnce(&Batch<'env>) -> Result<R>) -> Result<R> {
        batch(&self.raw, body)
    }
}

impl<'env> Batch<'env> {
    #[inline(always)]
    pub(super) fn later(&self) -> Issue<'env> {
        Issue(self.team, Finish::LATER)
    }

    /// Has `issue` start a fetch from `at` into `result`, which stays valid until the batch's end.
    #[inline(always)]
    fn request<T, R: ?Sized>(
        &self,
        result: &'env mut R,
        at: Pointer<T>,
        issue: impl FnOnce(Issue<'_>, *mut R) -> Result<()>,
    ) -> Result<Request<'_, 'env, R>> {
        let result = &raw mut *result;
        issue(self.later(), result)?;
        Ok(Request { team: self.team, unit: at.unit(), result, borrow: PhantomData })
    }

    /// Starts a [`Team::put`].
    #[inline(always)]
    pub fn put<T: Pod>(&self, data: &(impl Source<T> + ?Sized), to: Pointer<T>) -> Result<()> {
        let data = data.elements();
        let (data, bytes) = (data.cast(), data.len() * size_of::<T>());
        // SAFETY: `data` is borrowed for the call, and the batch's team is the lease's.
        unsafe {
            match self.lease.address(self.team, to.raw(), bytes) {
                Some(address) => apply::copy(address, data, bytes),
                None => self.later().put_unmapped(data, bytes, to.raw())?,
            }
        }
        Ok(())
    }

    /// Starts a [`Team::get`].
    #[inline(always)]
    pub fn get<T: Pod>(
        &self,
        result: &'env mut [T],
        from: Pointer<T>,
    ) -> Result<Request<'_, 'env, [T]>> {
        let bytes = size_of_val(result);
        // SAFETY: see `request`. The batch's team is the lease's.
        self.request(
            result,
            from,
            #[inline(always)]
            |issue, result| unsafe {
                let Some(address) = self.lease.address(self.team, from.raw(), bytes) else {
                    return issue.get_unmapped(result.cast(), bytes, from.raw());
                };
                apply::copy(result.cast(), address, bytes);
                Ok(())
            },
        )
    }

    /// Starts a [`Team::accumulate`].
    #[inline(always)]
    pub fn accumulate<T: Element>(
        &self,
        data: &(impl Source<T> + ?Sized),
        op: Op,
        to: Pointer<T>,
    ) -> Result<()> {
        self.later().accumulate(data, op, to)
    }

    /// Starts a [`Team::get_accumulate`].
    #[inline]
    pub fn get_accumulate<T: Element>(
        &self,
        data: &[T],
        result: &'env mut [T],
        op: Op,
        at: Pointer<T>,
    ) -> Result<Request<'_, 'env, [T]>> {
        // SAFETY: see `request`.
        self.request(result, at, |issue, result| unsafe {
            issue.get_accumulate(data, result, op, at)
        })
    }

    /// Starts a [`Team::fetch_and_op`], whose result goes to `old`.
    #[inline]
    pub fn fetch_and_op<T: Element>(
        &self,
        value: T,
        old: &'env mut T,
        op: Op,
        at: Pointer<T>,
    ) -> Result<Request<'_, 'env, T>> {
        // SAFETY: see `request`.
        self.request(old, at, |issue, old| unsafe {
            issue.get_accumulate(&[value], std::ptr::slice_from_raw_parts_mut(old, 1), op, at)
        })
    }

    /// Starts a [`Team::compare_and_swap`], whose result goes to `old`.
    #[inline]
    pub fn compare_and_swap<T: Element>(
        &self,
        expected: T,
        new: T,
        old: &'env mut T,
        at: Pointer<T>,
    ) -> Result<Request<'_, 'env, T>> {
        // SAFETY: see `request`.
        self.request(old, at, |issue, old| unsafe {
            issue.compare_and_swap(expected, new, old, at)
        })
    }

    /// Starts a [`Team::put_with`].
    pub fn put_with<T: Pod>(
        &self,
        data: &(impl Source<T> + ?Sized),
        from: &Layout<T>,
        at: Pointer<T>,
        to: &Layout<T>,
    ) -> Result<()> {
        self.later().put_with(data, from, at, to)
    }

    /// Starts a [`Team::get_with`].
    pub fn get_with<T: Pod>(
        &self,
        result: &'env mut [T],
        to: &Layout<T>,
        at: Pointer<T>,
        from: &Layout<T>,
    ) -> Result<Request<'_, 'env, [T]>> {
        // SAFETY: see `request`.
        self.request(result, at, |issue, result| unsafe { issue.get_with(result, to, at, from) })
    }

    /// Starts a [`Team::accumulate_with`].
    pub fn accumulate_with<T: Element>(
        &self,
        data: &(impl Source<T> + ?Sized),
        from: &Layout<T>,
        op: Op,
        at: Pointer<T>,
        to: &Layout<T>,
    ) -> Result<()> {
        self.later().accumulate_with(data, from, op, at, to)
    }

    /// Starts a [`Team::get_accumulate_with`].
    pub fn get_accumulate_with<T: Element>(
        &self,
        data: (&[T], &Layout<T>),
        (result, into): (&'env mut [T], &Layout<T>),
        op: Op,
        at: Pointer<T>,
        to: &Layout<T>,
    ) -> Result<Request<'_, 'env, [T]>> {
        // SAFETY: see `request`.
        self.request(result, at, |issue, result| unsafe {
            issue.get_accumulate_with(data, (result, into), op, at, to)
        })
    }

    /// Completes the operations so far at their targets, and carries on.
    #[inline]
    pub fn flush(&self) -> Result<()> {
        self.team.flush_team()
    }
}
