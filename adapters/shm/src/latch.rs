//! A lock for short spans, which works between processes and notices a dead holder.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use farside_core::ErrorClass;

use crate::wait::{self, Manner};
use crate::{Error, Result, peer};

/// Holds its holder's process id, or 0. Releasing is a plain store, so waiters poll.
///
/// It is never taken from its holder. If that dies, whatever it guarded may be half changed, and
/// every later attempt fails.
#[derive(Debug, Default)]
#[repr(transparent)]
pub(crate) struct Latch(AtomicU32);

/// A latch that holds this or more, as no process id is, has been left to the visitors of its
/// [stripe](crate::stripes) that have that *pass*.
pub(crate) const PASS: u32 = 1 << 31;
/// Linux's process ids have at most 22.
const PID_BITS: u32 = 24;
/// The pass that every visitor has.
pub(crate) const ALL: u32 = u32::MAX;

/// Releases a lock when dropped.
pub struct Held<'a>(&'a Latch);

impl Latch {
    /// Takes the latch for process `pid`, if it is free.
    #[inline(always)]
    pub(crate) fn try_lock(&self, pid: u32) -> Option<Held<'_>> {
        // Acquires the store in `release`. SeqCst for the sake of `pass`.
        self.0.compare_exchange(0, pid, SeqCst, Relaxed).ok().map(|_| Held(self))
    }

    /// Takes the latch for process `pid`.
    #[inline(always)]
    pub(crate) fn lock(&self, pid: u32) -> Result<Held<'_>> {
        self.try_lock(pid).map_or_else(|| self.contend(pid), Ok)
    }

    #[cold]
    #[inline(never)]
    fn contend(&self, pid: u32) -> Result<Held<'_>> {
        let mut held = None;
        let taken = || {
            held = if self.is_free() { self.try_lock(pid) } else { None };
            held.is_some()
        };
        wait::until(Manner::Quiet, taken, || self.watch())?;
        Ok(held.expect("the wait ends when the latch is taken"))
    }

    /// Takes a latch that only the calling thread ever takes, for a `purpose` below 128.
    #[inline(always)]
    pub(crate) fn occupy(&self, pid: u32, purpose: u32) -> Held<'_> {
        // Publishes the last purpose's accesses to `pass_purpose`, which may miss the release between.
        self.0.store(pid | purpose << PID_BITS, Release);
        Held(self)
    }

    /// Waits until it is not [occupied](Self::occupy) for `purpose`.
    pub(crate) fn pass_purpose(&self, purpose: u32) {
        let has_left = || self.is_free() || self.state() >> PID_BITS != purpose;
        // A dead holder does nothing more, which is all that the caller needs.
        let _ = wait::until(Manner::Quiet, has_left, || self.watch());
    }

    /// Its holder, 0, or the pass that it has been [left open](Held::leave_open) to.
    #[inline(always)]
    pub(crate) fn state(&self) -> u32 {
        // Pairs with the Release there: the last holder's accesses are over.
        self.0.load(Acquire)
    }

    /// Takes the latch for process `pid`, if it is open, and says to whom it was.
    pub(crate) fn try_close(&self, pid: u32) -> Option<(Held<'_>, u32)> {
        let closed = self.0.try_update(Acquire, Relaxed, |state| (state >= PASS).then_some(pid));
        closed.ok().map(|pass| (Held(self), pass))
    }

    /// Releases a latch whose guard the caller has forgotten.
    #[inline(always)]
    pub(crate) fn release(&self) {
        // Publishes the holder's accesses to the next `try_lock` or `is_free`.
        self.0.store(0, Release);
    }

    /// Whether nobody holds it just now.
    #[inline(always)]
    pub(crate) fn is_free(&self) -> bool {
        // Pairs with the store in `release`: the last holder's accesses are over.
        self.0.load(Acquire) == 0
    }

    /// Waits out the present holder. After a SeqCst fence, later holders see what came before it.
    pub(crate) fn pass(&self) {
        // A dead holder does nothing more, which is all that the caller needs.
        let _ = wait::until(Manner::Quiet, || self.is_free(), || self.watch());
    }

    /// Fails if the holder has died.
    pub(crate) fn watch(&self) -> Result<()> {
        // Relaxed: the second load only tells a holder that died from one that released and left.
        let holder = self.0.load(Relaxed);
        if (1..PASS).contains(&holder)
            && peer::status(holder % (1 << PID_BITS)).is_none()
            && self.0.load(Relaxed) == holder
        {
            let message = format!("process {holder} died in the middle of an operation");
            return Err(Error::new(ErrorClass::ProcFailed, message));
        }
        Ok(())
    }
}

impl Held<'_> {
    /// Releases the latch so that only [`Latch::try_close`] takes it again.
    #[inline(always)]
    pub(crate) fn leave_open(self, pass: u32) {
        // Publishes the holder's accesses to `state` and `try_close`.
        std::mem::ManuallyDrop::new(self).0.0.store(pass, Release);
    }
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.release();
    }
}
