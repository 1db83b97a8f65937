//! Notified access: raising a counter behind an operation's data, and waiting for one.
//!
//! A notification is an accumulate on the counter that is sent at once. A ring or a link keeps it
//! behind the data, in the same message; on mapped memory a release does.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, fence};

use farside_core::Error as Refusal;
use farside_core::apply;
use farside_core::global::counter::{self, RAISE, SIZE};
use farside_core::transfer::{Action, Kind, Piece};
use farside_core::window::locate_address;
use farside_shm::{OwnParts, stats};

use super::targets::Peer;
use super::{Element, Flavor, Op, Result, Window};
use crate::global::raw::refusal;

/// The most bytes that are copied under the counter's lock: those that can share its cache line.
const SHORT: usize = 56;
/// The most bytes that go in the notification's message where RDMA could move them.
const NOT_BY_RDMA: u64 = 16 << 10;

/// A counter is the 64-bit integer that begins at the displacement `counter`.
impl Window {
    /// Raises `rank`'s counter, once all of this thread's operations on that rank so far have
    /// written or read their data. The call does not wait for that, and needs no flush.
    ///
    /// On a dynamic window it first completes them, and raises nothing if one was refused.
    #[inline]
    pub fn notify(&self, rank: usize, counter: i64) -> Result<()> {
        self.notify_after(self, rank, counter)
    }

    /// Like [`notify`](Self::notify), behind the operations on `data`, which has the same ranks.
    pub(crate) fn notify_after(&self, data: &Self, rank: usize, counter: i64) -> Result<()> {
        let (ahead, target) = (data.targets.get(rank)?, self.targets.get(rank)?);
        // A dynamic window's regions differ in their routes, and its target may yet refuse the data.
        let in_line = target.messaged && ![self.flavor, data.flavor].contains(&Flavor::Dynamic);
        // RDMA and the device's atomics keep no order with the link.
        let in_line = in_line
            && !self.device_atomics
            && !ahead.remote.as_ref().is_some_and(|remote| remote.is_bypassing());
        if !in_line {
            data.complete_at(ahead, true)?;
        }
        // Pairs with the load in `read`, directly or through whoever serves the accumulate.
        fence(Release);
        let one = counter::piece(0).origin.pointer(0);
        // SAFETY: the operand is a constant.
        unsafe { self.accumulate(one, 1, RAISE.element, RAISE.op, rank, counter)? };
        self.deliver(target)
    }

    /// Sends what has been gathered for a target, and wakes it.
    #[inline(always)]
    fn deliver(&self, target: &Peer) -> Result<()> {
        match &target.remote {
            Some(remote) => remote.deliver(),
            None => target.part.deliver().map_err(|error| self.team.group.explain(error)),
        }
    }

    /// Checks that an operation may go to a rank on another node now, and adds that to a lock-all.
    fn admit(&self, kind: Kind, rank: usize, target: &Peer) -> Result<()> {
        self.team.group.check()?;
        self.epochs.operate(kind, rank, &target.access)?;
        if self.epochs.locks_what_it_touches() {
            target.remote.iter().for_each(|remote| remote.touch());
        }
        Ok(())
    }

    /// A [`put`](Self::put) that a notification [will follow](Self::notify_after), so that a short
    /// one takes the link and not RDMA.
    ///
    /// # Safety
    ///
    /// As for the put. It has bytes, and the window is not dynamic.
    #[inline(always)]
    pub(crate) unsafe fn put_ahead(
        &self,
        origin: *const u8,
        bytes: usize,
        rank: usize,
        disp: i64,
    ) -> Result<()> {
        let target = self.targets.get(rank)?;
        // SAFETY: the range is checked, and the caller vouches for `origin`.
        unsafe {
            let Some(remote) = target.remote.as_ref().filter(|_| self.one_sided.is_some()) else {
                return self.put(origin, bytes, rank, disp);
            };
            let offset = target.shape.locate(Kind::Put, rank, disp, 0, bytes as u64)?;
            self.admit(Kind::Put, rank, target)?;
            let piece = Piece::contiguous(0, bytes as u64, origin, ptr::null_mut());
            remote.operate(Action::PUT, offset, &piece, true)
        }
    }

    /// A contiguous operation on `count` elements that then [notifies](Self::notify). If either the
    /// data or the counter is out of range, it does nothing.
    #[inline(always)]
    unsafe fn notifying(
        &self,
        action: Action,
        (origin, result, count): (*const u8, *mut u8, usize),
        rank: usize,
        disp: i64,
        counter: i64,
    ) -> Result<()> {
        let (target, Action { kind, op, element, .. }) = (self.targets.get(rank)?, action);
        // SAFETY: the caller vouches for the buffers, and an accumulate with no operation reads none.
        unsafe {
            let (dynamic, bytes) =
                (self.flavor == Flavor::Dynamic, (count as u64).saturating_mul(action.unit()));
            // RDMA would have to be complete before the notification could leave.
            let as_one = dynamic
                || (self.one_sided.is_some() && !self.device_atomics && bytes <= NOT_BY_RDMA);
            match (self.flavor, &target.remote) {
                (_, Some(remote)) if count != 0 && as_one => {
                    let locate = |kind, disp, bytes| match dynamic {
                        true => locate_address(kind, rank, disp, 0, bytes),
                        false => target.shape.locate(kind, rank, disp, 0, bytes),
                    };
                    let (offset, counter) =
                        (locate(kind, disp, bytes)?, locate(RAISE.kind, counter, SIZE)?);
                    self.admit(kind, rank, target)?;
                    let piece = Piece::contiguous(0, bytes, origin, result);
                    return remote.operate_notifying(action, offset, &piece, counter);
                }
                // On this node the origin searches the regions, and refuses at once.
                (Flavor::Dynamic, _) => {
                    self.accumulate(origin, 1, RAISE.element, Op::NoOp, rank, counter)?
                }
                _ => drop(target.shape.locate(RAISE.kind, rank, counter, 0, SIZE)?),
            }
            match kind {
                Kind::Put => self.put(origin, count, rank, disp)?,
                Kind::Get => self.get(result, count, rank, disp)?,
                _ => self.accumulate(origin, count, element, op, rank, disp)?,
            }
        }
        self.notify(rank, counter)
    }

    /// A [`get`](Self::get) that raises the target's counter once the data has been read.
    ///
    /// # Safety
    ///
    /// As for the get.
    pub unsafe fn get_notify(
        &self,
        result: *mut u8,
        bytes: usize,
        rank: usize,
        disp: i64,
        counter: i64,
    ) -> Result<()> {
        // SAFETY: the caller's promise, passed on.
        unsafe { self.notifying(Action::GET, (ptr::null(), result, bytes), rank, disp, counter) }
    }

    /// An [`accumulate`](Self::accumulate) that raises the target's counter once it is applied.
    ///
    /// # Safety
    ///
    /// As for the accumulate.
    pub unsafe fn accumulate_notify(
        &self,
        origin: *const u8,
        count: usize,
        (element, op): (Element, Op),
        rank: usize,
        disp: i64,
        counter: i64,
    ) -> Result<()> {
        let action = Action::accumulate(op, element)?;
        // SAFETY: the caller's promise, passed on.
        unsafe { self.notifying(action, (origin, ptr::null_mut(), count), rank, disp, counter) }
    }

    /// A [`put`](Self::put) that raises the target's counter once the data is in place.
    ///
    /// # Safety
    ///
    /// As for the put.
    #[inline(always)]
    pub unsafe fn put_notify(
        &self,
        origin: *const u8,
        bytes: usize,
        rank: usize,
        disp: i64,
        counter: i64,
    ) -> Result<()> {
        #[inline(never)]
        unsafe fn general(
            window: &Window,
            origin: *const u8,
            bytes: usize,
            rank: usize,
            disp: i64,
            counter: i64,
        ) -> Result<()> {
            // SAFETY: the caller's promise, passed on.
            unsafe {
                window.notifying(Action::PUT, (origin, ptr::null_mut(), bytes), rank, disp, counter)
            }
        }
        // Taking the lock waits for earlier stores. Between the data's and the counter's, that would
        // let the consumer, who is polling, take their cache line away once more.
        if bytes <= SHORT
            && let Some((target, offset)) = self.mapped(rank, disp, bytes)
            && let Some((_, word)) = self.mapped(rank, counter, SIZE as usize)
            && let Some(guard) = target.part.try_exclusively(word)
        {
            target.unflushed.note(true);
            stats::DIRECT.add(2);
            // SAFETY: both ranges are inside the mapped part, the counter is this thread's alone,
            // and the caller vouches for `origin`.
            unsafe {
                apply::copy(target.part.mapped().wrapping_add(offset as usize), origin, bytes);
                // Pairs with the load in `read`.
                fence(Release);
                let word = target.part.mapped().wrapping_add(word as usize).cast::<u64>();
                word.write_unaligned(word.read_unaligned().wrapping_add(1));
            }
            drop(guard);
            return target.part.deliver();
        }
        // SAFETY: the caller's promise, passed on.
        unsafe { general(self, origin, bytes, rank, disp, counter) }
    }

    /// This rank's counter.
    ///
    /// # Safety
    ///
    /// It is not detached until the result is dropped.
    #[inline(always)]
    unsafe fn own_counter(&self, counter: i64) -> Result<&AtomicU64> {
        let (rank, own) = (self.rank(), self.targets.get(self.rank())?);
        let word = match self.flavor {
            Flavor::Dynamic => self.attached_counter(counter as u64)?,
            _ => own.part.mapped().wrapping_add(own.shape.locate(
                Kind::Get,
                rank,
                counter,
                0,
                SIZE,
            )? as usize),
        };
        counter::check_address(word.addr() as u64).map_err(refusal)?;
        // SAFETY: it is aligned and in the window, where accumulates write it with one store.
        Ok(unsafe { AtomicU64::from_ptr(word.cast()) })
    }

    fn attached_counter(&self, address: u64) -> Result<*mut u8> {
        let (parts, handle) = (OwnParts::new()?, self.exposure.handle());
        let part = parts.find(handle).ok_or(Refusal::StaleWindow { handle: handle.0 })?;
        match part.region(address)? {
            Some(region) if region.range().end - address >= SIZE => Ok(part.pointer(address)),
            _ => Err(Refusal::NotAttached { kind: Kind::Get, address, rank: self.rank() }.into()),
        }
    }

    /// The value of this rank's counter, which is aligned to 8 bytes. It needs no epoch. A caller
    /// that polls with this makes progress, and learns of a rank that has died.
    ///
    /// # Safety
    ///
    /// No other thread detaches the counter during the call.
    #[inline]
    pub unsafe fn count(&self, counter: i64) -> Result<u64> {
        // SAFETY: the caller's promise, passed on.
        let word = unsafe { self.own_counter(counter)? };
        let (alive, value) = (self.poll_all(), read(word));
        self.check_device().and(alive).map(|()| value)
    }

    /// Waits until that counter has reached `count`, and returns its value.
    ///
    /// # Safety
    ///
    /// As for [`count`](Self::count).
    #[inline]
    pub unsafe fn wait_for(&self, counter: i64, count: u64) -> Result<u64> {
        // SAFETY: the caller's promise, passed on.
        let (word, mut value) = (unsafe { self.own_counter(counter)? }, 0);
        let done = || {
            value = read(word);
            counter::has_reached(value, count)
        };
        self.team.listen(done, || self.check_device())?;
        self.check_device().map(|()| value)
    }

    /// Refuses if this rank's device has failed. After a reset, a counter there means nothing.
    #[inline(always)]
    fn check_device(&self) -> Result<()> {
        self.device.as_ref().map_or(Ok(()), |device| device.check())
    }
}

#[inline(always)]
fn read(counter: &AtomicU64) -> u64 {
    // Pairs with the origins' fences: the data of so many notifications is visible.
    counter.load(Acquire)
}
