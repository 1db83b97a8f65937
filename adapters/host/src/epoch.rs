//! Epochs, and the operations that they allow.

mod notify;

use std::marker::PhantomData;

use bytemuck::Pod;
use farside_core::Error as Refusal;
use farside_core::transfer::Kind;

use crate::raw::{self, Assertions};
use crate::{Element, Error, ErrorClass, Layout, Op, Result, Source, View};

/// Marks an epoch that all ranks opened together, with [`Window::fence`](crate::Window::fence).
#[derive(Debug)]
pub enum Fence {}

/// Marks an epoch on targets that have posted, opened with [`Window::start`](crate::Window::start).
#[derive(Debug)]
pub enum Start {}

/// Marks an epoch that needs nothing from its targets, opened with
/// [`Window::lock`](crate::Window::lock) or [`Window::lock_all`](crate::Window::lock_all).
#[derive(Debug)]
pub enum Passive {}

/// Access to other ranks' elements, which ends with the closure that it is given to.
///
/// Each operation names a target `rank` and a displacement `disp`: an index into that rank's
/// elements, or on a dynamic window a [`Region`](crate::Region)'s address. What an operation sends
/// may be reused as soon as it returns, and has reached the target when the epoch ends.
///
/// Threads may share an epoch. `'env` is the scope around it, from which [`rget`](Self::rget)
/// borrows.
pub struct Epoch<'env, T, K> {
    window: &'env raw::Window,
    /// The one rank that is locked. Another thread's lock must not let this epoch reach others.
    only: Option<usize>,
    /// Invariant in `'env`, so that it cannot shrink to a scope inside the epoch.
    scope: PhantomData<fn(&'env mut T, K) -> &'env mut T>,
}

/// A fetch under way. If it is dropped, the fetch still completes with its epoch.
#[must_use = "the result is readable only after `wait`, or after the epoch"]
pub struct Request<'e, 'env, T> {
    window: &'e raw::Window,
    rank: usize,
    result: *mut [T],
    borrow: PhantomData<&'env mut [T]>,
}

// SAFETY: it stands for a `&mut [T]` and a `&raw::Window`.
unsafe impl<T: Send> Send for Request<'_, '_, T> {}

impl<'env, T> Request<'_, 'env, T> {
    /// Waits for the data, and gives the buffer back.
    pub fn wait(self) -> Result<&'env mut [T]> {
        self.window.complete_locally(self.rank)?;
        // SAFETY: this is the borrow that the request took, and the fetch is over.
        Ok(unsafe { &mut *self.result })
    }
}

/// A displacement too large for MPI's type is still one that no window holds.
#[inline(always)]
pub(crate) fn displacement(disp: usize) -> i64 {
    i64::try_from(disp).unwrap_or(i64::MAX)
}

impl<'env, T: Pod, K> Epoch<'env, T, K> {
    /// # Safety
    ///
    /// The epoch is open on `window`, for the rank `only` or as the window's state says. Before
    /// `'env` ends, its operations are completed.
    #[inline(always)]
    pub(crate) unsafe fn new(window: &'env raw::Window, only: Option<usize>) -> Self {
        Self { window, only, scope: PhantomData }
    }

    #[inline(always)]
    fn reach(&self, kind: Kind, rank: usize) -> Result<&'env raw::Window> {
        if self.only.is_some_and(|only| only != rank) {
            self.window.size_of(rank)?;
            return Err(Refusal::NoEpoch { kind, rank }.into());
        }
        Ok(self.window)
    }

    /// Issues a fetch and completes it, even if only some of it was issued.
    #[inline(always)]
    fn fetch(
        &self,
        kind: Kind,
        rank: usize,
        issue: impl FnOnce(&raw::Window) -> Result<()>,
    ) -> Result<()> {
        let issued = issue(self.reach(kind, rank)?);
        issued.and(self.window.complete_locally(rank))
    }

    fn request(&self, rank: usize, result: *mut [T]) -> Request<'_, 'env, T> {
        Request { window: self.window, rank, result, borrow: PhantomData }
    }

    /// Writes `data` to the target.
    #[inline(always)]
    pub fn put(&self, data: &(impl Source<T> + ?Sized), rank: usize, disp: usize) -> Result<()> {
        let data = data.elements();
        // SAFETY: `data` is borrowed for the call.
        unsafe {
            self.reach(Kind::Put, rank)?.put(
                data.cast(),
                data.len() * size_of::<T>(),
                rank,
                displacement(disp),
            )
        }
    }

    /// Fills `result` from the target.
    #[inline(always)]
    pub fn get(&self, result: &mut [T], rank: usize, disp: usize) -> Result<()> {
        let (bytes, result) = (size_of_val(result), result.as_mut_ptr().cast());
        // SAFETY: `result` is borrowed until `fetch` has completed the operation.
        self.fetch(Kind::Get, rank, |window| unsafe {
            window.get(result, bytes, rank, displacement(disp))
        })
    }

    /// Starts a [`get`](Self::get) without waiting for it, so that many can travel together.
    ///
    /// ```
    /// # let job = farside::Job::join()?;
    /// let mut window = job.create(vec![10u8, 11, 12])?;
    /// let (mut first, mut last) = ([0], [0]);
    /// window.lock_all(|epoch| {
    ///     let _ = epoch.rget(&mut first, 0, 0)?;
    ///     assert_eq!(epoch.rget(&mut last, 0, 2)?.wait()?, [12]);
    ///     Ok(())
    /// })?;
    /// assert_eq!(first, [10]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline(always)]
    pub fn rget(
        &self,
        result: &'env mut [T],
        rank: usize,
        disp: usize,
    ) -> Result<Request<'_, 'env, T>> {
        let (bytes, result) = (size_of_val(result), &raw mut *result);
        // SAFETY: `result` is borrowed for `'env`, which outlasts the epoch.
        unsafe {
            self.reach(Kind::Get, rank)?.get(result.cast(), bytes, rank, displacement(disp))?
        };
        Ok(self.request(rank, result))
    }

    /// Writes the elements `from` of `data` to the target's elements `to`.
    pub fn put_with(
        &self,
        data: &(impl Source<T> + ?Sized),
        from: &Layout<T>,
        rank: usize,
        disp: usize,
        to: &Layout<T>,
    ) -> Result<()> {
        let (origin, target) = (from.over(data.elements())?, to.at(rank, displacement(disp)));
        // SAFETY: the layout stays inside `data`, which is borrowed for the call.
        unsafe { self.reach(Kind::Put, rank)?.put_with(origin, target) }
    }

    /// Reads the target's elements `from` into the elements `to` of `result`.
    pub fn get_with(
        &self,
        result: &mut [T],
        to: &Layout<T>,
        rank: usize,
        disp: usize,
        from: &Layout<T>,
    ) -> Result<()> {
        let (result, target) = (to.over(&raw mut *result)?, from.at(rank, displacement(disp)));
        // SAFETY: the layout stays inside `result`, which is borrowed until the operation is complete.
        self.fetch(Kind::Get, rank, |window| unsafe { window.get_with(result, target) })
    }

    /// This rank's own elements, as [`Window::view`](crate::Window::view) gives them.
    pub fn own(&self) -> View<'_, T> {
        // SAFETY: the window is borrowed for the epoch, which rules out `Window::local`.
        unsafe { View::new(self.window.own_part()) }
    }

    /// The elements of `rank` for loads and stores. They are mapped on a shared window, and
    /// usually on an allocated one; elsewhere the view of another rank is empty.
    pub fn view(&self, rank: usize) -> Result<View<'_, T>> {
        self.reach(Kind::Get, rank)?.check_access(rank)?;
        // SAFETY: a rank cannot have its elements as a slice while an epoch on it is open.
        Ok(unsafe { View::new(self.window.shared_query(Some(rank))?) })
    }
}

/// These are atomic per element, against each other and from any number of ranks and threads.
impl<'env, T: Element, K> Epoch<'env, T, K> {
    /// Combines `data` into the target's elements with `op`.
    #[inline(always)]
    pub fn accumulate(
        &self,
        data: &(impl Source<T> + ?Sized),
        op: Op,
        rank: usize,
        disp: usize,
    ) -> Result<()> {
        let (window, data) = (self.reach(Kind::Accumulate, rank)?, data.elements());
        // SAFETY: `data` is borrowed for the call.
        unsafe { window.accumulate(data.cast(), data.len(), T::TYPE, op, rank, displacement(disp)) }
    }

    /// Like [`accumulate`](Self::accumulate), and fills `result` with the elements as they were.
    /// `data` is as long as `result`, except that [`Op::NoOp`] ignores it.
    #[inline(always)]
    pub fn get_accumulate(
        &self,
        data: &[T],
        result: &mut [T],
        op: Op,
        rank: usize,
        disp: usize,
    ) -> Result<()> {
        // SAFETY: `result` is borrowed until `fetch` has completed the operation.
        self.fetch(Kind::GetAccumulate, rank, |window| unsafe {
            get_accumulate(window, data, result, op, rank, disp)
        })
    }

    /// Starts a [`get_accumulate`](Self::get_accumulate) without waiting for it.
    pub fn rget_accumulate(
        &self,
        data: &[T],
        result: &'env mut [T],
        op: Op,
        rank: usize,
        disp: usize,
    ) -> Result<Request<'_, 'env, T>> {
        let result = &raw mut *result;
        // SAFETY: `result` is borrowed for `'env`, which outlasts the epoch.
        unsafe {
            get_accumulate(self.reach(Kind::GetAccumulate, rank)?, data, result, op, rank, disp)?
        };
        Ok(self.request(rank, result))
    }

    /// Combines `value` into one element, and returns that as it was.
    ///
    /// ```
    /// use farside::{LockKind, Op};
    /// # let job = farside::Job::join()?;
    /// let counter = job.allocate::<u64>(1)?;
    /// let ticket = counter.lock(LockKind::Shared, 0, |epoch| epoch.fetch_and_op(1, Op::Sum, 0, 0))?;
    /// assert!(ticket < job.size() as u64);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline(always)]
    pub fn fetch_and_op(&self, value: T, op: Op, rank: usize, disp: usize) -> Result<T> {
        let mut old = [T::zeroed()];
        self.get_accumulate(&[value], &mut old, op, rank, disp).map(|()| old[0])
    }

    /// Sets one integer to `new` if it equals `expected`, and returns it as it was.
    #[inline(always)]
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, disp: usize) -> Result<T> {
        let mut old = T::zeroed();
        let (new, expected, result) =
            ((&raw const new).cast(), (&raw const expected).cast(), (&raw mut old).cast());
        // SAFETY: all three are locals that outlive `fetch`, which completes the operation.
        self.fetch(Kind::CompareAndSwap, rank, |window| unsafe {
            window.compare_and_swap(new, expected, result, T::TYPE, rank, displacement(disp))
        })?;
        Ok(old)
    }

    /// Combines the elements `from` of `data` into the target's elements `to`.
    pub fn accumulate_with(
        &self,
        data: &(impl Source<T> + ?Sized),
        from: &Layout<T>,
        op: Op,
        rank: usize,
        disp: usize,
        to: &Layout<T>,
    ) -> Result<()> {
        let [from, to] = [from, to].map(Layout::of_elements);
        let (origin, window) = (from.over(data.elements())?, self.reach(Kind::Accumulate, rank)?);
        // SAFETY: the layout stays inside `data`, which is borrowed for the call.
        unsafe { window.accumulate_with(origin, to.at(rank, displacement(disp)), op) }
    }

    /// [`get_accumulate`](Self::get_accumulate), with a layout for each of its three sides.
    pub fn get_accumulate_with(
        &self,
        (data, from): (&[T], &Layout<T>),
        (result, into): (&mut [T], &Layout<T>),
        op: Op,
        rank: usize,
        disp: usize,
        to: &Layout<T>,
    ) -> Result<()> {
        let [from, into, to] = [from, into, to].map(Layout::of_elements);
        let result = into.over(&raw mut *result)?;
        let origin = if op == Op::NoOp { result } else { from.over(data)? };
        // SAFETY: the layouts stay inside their buffers, which are borrowed until the operation is complete.
        self.fetch(Kind::GetAccumulate, rank, |window| unsafe {
            window.get_accumulate_with(origin, result, to.at(rank, displacement(disp)), op)
        })
    }
}

/// Checks that a get-accumulate sends as many elements as it fetches, if it sends any.
#[inline(always)]
pub(crate) fn check_lengths(sent: usize, fetched: usize, op: Op) -> Result<()> {
    if op != Op::NoOp && sent != fetched {
        let message = format_args!("get-accumulate sends {sent} elements but fetches {fetched}");
        return Err(Error::new(ErrorClass::Count, message));
    }
    Ok(())
}

/// # Safety
///
/// `result` stays valid until the operation is complete.
#[inline(always)]
unsafe fn get_accumulate<T: Element>(
    window: &raw::Window,
    data: &[T],
    result: *mut [T],
    op: Op,
    rank: usize,
    disp: usize,
) -> Result<()> {
    let len = result.len();
    check_lengths(data.len(), len, op)?;
    // SAFETY: `data` is as long as `result` wherever it is read; the rest is the caller's promise.
    unsafe {
        window.get_accumulate(
            data.as_ptr().cast(),
            result.cast(),
            len,
            T::TYPE,
            op,
            rank,
            displacement(disp),
        )
    }
}

impl<T> Epoch<'_, T, Fence> {
    /// Completes every rank's operations so far, waits for all ranks, and carries on. All ranks
    /// must call it equally often, each from one thread at a time. It costs half as much as ending
    /// the epoch and opening another.
    pub fn fence(&self) -> Result<()> {
        self.window.fence_at(farside_shm::Barrier::Inner, Assertions::empty())
    }
}

impl<T> Epoch<'_, T, Passive> {
    /// Waits until this process's operations on `rank` have changed its memory.
    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.window.flush(rank)
    }

    /// [`flush`](Self::flush) for every rank.
    #[inline]
    pub fn flush_all(&self) -> Result<()> {
        // Other threads' epochs are theirs to complete: their locks may not be held yet.
        self.only.map_or_else(|| self.window.flush_all(), |rank| self.window.flush(rank))
    }
}
