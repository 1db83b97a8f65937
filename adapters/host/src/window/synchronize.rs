//! Opens an epoch for the length of a closure, and closes it however the closure ends.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::Pod;
use farside_core::Error as Refusal;

use super::Window;
use crate::epoch::{Fence, Passive, Start};
use crate::raw::{self, Assertions};
use crate::{Epoch, LockKind, Result};

const NONE: Assertions = Assertions::empty();

/// Runs `body` in an epoch that is open, and then `close`. The body's error comes first.
///
/// A body that panics fails the window for every rank, since the data may be half changed and the
/// others may be waiting.
#[inline(always)]
fn within<'env, T: Pod, K, R>(
    window: &'env raw::Window,
    only: Option<usize>,
    body: impl FnOnce(&Epoch<'env, T, K>) -> Result<R>,
    close: impl FnOnce() -> Result<()>,
) -> Result<R> {
    struct OnPanic<'a>(&'a raw::Window);

    impl Drop for OnPanic<'_> {
        fn drop(&mut self) {
            self.0.abandon();
        }
    }

    let on_panic = OnPanic(window);
    // SAFETY: `close` completes the operations, and so does abandoning the window.
    let value = body(&unsafe { Epoch::new(window, only) });
    std::mem::forget(on_panic);
    let closed = close();
    value.and_then(|value| closed.map(|()| value))
}

/// One thread's turn at locking one rank.
struct Turn<'a>(&'a AtomicUsize);

impl<'a> Turn<'a> {
    #[inline(always)]
    fn take(turn: &'a AtomicUsize, rank: usize) -> Result<Self> {
        thread_local!(static THREAD: u8 = const { 0 });
        let this = THREAD.with(|name| std::ptr::from_ref(name).addr());
        // Pairs with the drop: the last thread's epoch is over.
        let take = || turn.compare_exchange(0, this, Acquire, Relaxed);
        match take() {
            Ok(_) => {}
            Err(holder) if holder == this => return Err(Refusal::AlreadyLocked { rank }.into()),
            Err(_) => raw::wait_until(|| take().is_ok()),
        }
        Ok(Self(turn))
    }
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

impl<T: Pod> Window<'_, T> {
    /// Opens an epoch on every rank, together with all ranks. When it returns, every rank's
    /// operations are complete.
    #[inline]
    pub fn fence<'env, R>(
        &'env mut self,
        body: impl FnOnce(&Epoch<'env, T, Fence>) -> Result<R>,
    ) -> Result<R> {
        let window = self.raw();
        window.open_fence()?;
        within(window, None, body, || window.fence(Assertions::NOSUCCEED))
    }

    /// Lets the ranks `origins` at this rank's elements, and returns when each has finished a
    /// [`start`](Self::start) on it.
    pub fn post(&mut self, origins: &[usize]) -> Result<()> {
        self.raw().post(origins, NONE)?;
        self.raw().wait()
    }

    /// Opens an epoch on the ranks `targets`, once each has [posted](Self::post) to this one.
    #[inline]
    pub fn start<'env, R>(
        &'env mut self,
        targets: &[usize],
        body: impl FnOnce(&Epoch<'env, T, Start>) -> Result<R>,
    ) -> Result<R> {
        let window = self.raw();
        window.start(targets, NONE)?;
        within(window, None, body, || window.complete())
    }

    /// [`post`](Self::post) and [`start`](Self::start) at once: an exchange among neighbours that
    /// leaves all other ranks alone.
    ///
    /// ```
    /// # let job = farside::Job::join()?;
    /// let (rank, ranks) = (job.rank(), job.size());
    /// let (left, right) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
    /// let mut window = job.allocate::<usize>(1)?;
    /// window.exchange(&[left], &[right], |epoch| epoch.put(&[rank], right, 0))?;
    /// assert_eq!(window.local()?[0], left);
    /// # Ok::<(), farside::Error>(())
    /// ```
    #[inline]
    pub fn exchange<'env, R>(
        &'env mut self,
        origins: &[usize],
        targets: &[usize],
        body: impl FnOnce(&Epoch<'env, T, Start>) -> Result<R>,
    ) -> Result<R> {
        let window = self.raw();
        window.post_and_start(origins, targets)?;
        within(window, None, body, || window.complete().and(window.wait()))
    }

    /// Opens an epoch on `rank` alone, which takes no part and may be busy. Locks are granted in
    /// the order of their requests.
    ///
    /// Locks on different ranks may nest. Threads of one process that lock the same rank take turns.
    #[inline(always)]
    pub fn lock<'env, R>(
        &'env self,
        kind: LockKind,
        rank: usize,
        body: impl FnOnce(&Epoch<'env, T, Passive>) -> Result<R>,
    ) -> Result<R> {
        let window = self.raw();
        let _turn = Turn::take(window.turn(rank)?, rank)?;
        window.lock(kind, rank, NONE)?;
        within(window, Some(rank), body, || window.unlock(rank))
    }

    /// Opens an epoch on every rank, with a shared lock on each. The other ranks take no part.
    #[inline]
    pub fn lock_all<'env, R>(
        &'env mut self,
        body: impl FnOnce(&Epoch<'env, T, Passive>) -> Result<R>,
    ) -> Result<R> {
        let window = self.raw();
        window.lock_all(NONE)?;
        within(window, None, body, || window.unlock_all())
    }
}
