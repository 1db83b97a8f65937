//! The device's end of a ring pair: a stream of requests in, and one of replies out.

use core::marker::PhantomData;
use core::slice;
use core::sync::atomic::{Ordering, fence};

use farside_core::apply::copy;
use farside_core::engine::{FixedSession, Windows};
use farside_core::wire::Writer;

use crate::Build;
use crate::registers::{Control, Fault, Registers};

/// What a host process gave when it attached.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Tenant {
    /// 0 while there is none.
    pub(crate) lease: u32,
    pub(crate) origin: u32,
    #[cfg(feature = "network")]
    pub(crate) secret: [u32; 4],
    #[cfg(feature = "network")]
    pub(crate) entropy: [u32; 4],
}

/// What serving a ring came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Idle,
    Moved,
    Closed(Fault),
}

/// What the indices say. A host can make the lengths anything.
struct Gaps {
    /// The bytes of requests, from `from` in their ring.
    waiting: u32,
    from: u32,
    /// The room for replies, from `to` in theirs.
    room: u32,
    to: u32,
}

pub(crate) struct Ring<B, const LOCKS: usize> {
    /// The requests follow it, and then the replies.
    control: *mut Control,
    // The indices are counted here, because the host can overwrite the shared ones.
    request_head: u32,
    reply_tail: u32,
    interrupts: u32,
    /// Attached, and without a fault.
    pub(crate) open: bool,
    pub(crate) tenant: Tenant,
    pub(crate) session: FixedSession<LOCKS>,
    build: PhantomData<B>,
}

impl<B: Build, const LOCKS: usize> Ring<B, LOCKS> {
    const SIZE: u32 = B::RING_BYTES;
    const SPAN: u32 = B::RING_BYTES + B::RECORD_BYTES;

    /// A ring that nobody has attached.
    ///
    /// # Safety
    ///
    /// `control` begins a ring pair of this build's size, which outlasts the device.
    pub(crate) unsafe fn new(control: *mut Control) -> Self {
        Self {
            control,
            request_head: 0,
            reply_tail: 0,
            interrupts: 0,
            open: false,
            tenant: Tenant::default(),
            session: FixedSession::default(),
            build: PhantomData,
        }
    }

    /// Its shared words. They are no part of `self`, but must not be kept beyond the device.
    #[inline(always)]
    pub(crate) fn control(&self) -> &'static Control {
        // SAFETY: `new`'s caller vouches for it, and its words may change under a reference.
        unsafe { &*self.control }
    }

    /// Forgets the tenant and all that it did.
    pub(crate) fn clear(&mut self) {
        let control = self.control();
        control.lease.set(0);
        // SAFETY: it is the same ring pair.
        *self = unsafe { Self::new(self.control) };
        let Control { request_tail, reply_head, interrupts_seen, .. } = control;
        let Control { request_head, reply_tail, interrupts, fault, .. } = control;
        // Published, so that a host which sees one of them cleared sees that the lease is over.
        [request_tail, reply_head, interrupts_seen, request_head, reply_tail, interrupts, fault]
            .iter()
            .for_each(|word| word.publish(0));
    }

    /// Whether [`serve`](Self::serve) may find something to do.
    #[inline(always)]
    pub(crate) fn is_due(&self) -> bool {
        self.open
            && (self.control().request_tail.get() != self.request_head || self.session.is_waiting())
    }

    /// Serves the requests that have room for their replies.
    ///
    /// Never inlined, so that a trace shows where its instructions begin and end.
    #[inline(never)]
    pub(crate) fn serve<W: Windows>(&mut self, windows: &W, registers: &Registers) -> Outcome {
        let Gaps { waiting, room, from, to } = self.gaps();
        const ROOM: u32 = size_of::<[u64; 3]>() as u32;
        // One comparison bounds both the unread replies and the place of the next.
        if waiting <= Self::SIZE - from && (Self::SIZE.wrapping_sub(room) | to) <= Self::SIZE - ROOM
        {
            // SAFETY: as in `serve_any`, and neither wraps. The rings are aligned to 8, and both indices
            // move by whole words.
            let (input, replies) = unsafe {
                let input = slice::from_raw_parts(self.request(from).cast(), waiting as usize / 8);
                (input, &mut *self.reply(to).cast())
            };
            if let Ok(Some(words)) = self.session.serve_short(windows, input, replies, registers) {
                self.publish(waiting, 8 * words as u32);
                return Outcome::Moved;
            }
        }
        self.serve_any(windows, registers)
    }

    #[inline(always)]
    fn gaps(&self) -> Gaps {
        let control = self.control();
        let (request_tail, reply_head) = (control.request_tail.get(), control.reply_head.get());
        // One barrier acquires what the host published with either.
        fence(Ordering::Acquire);
        Gaps {
            // Records are whole multiples of 8 bytes. Leaving out any rest keeps them aligned.
            waiting: request_tail.wrapping_sub(self.request_head) & !7,
            room: reply_head.wrapping_sub(self.reply_tail).wrapping_add(Self::SIZE),
            from: self.request_head % Self::SIZE,
            to: self.reply_tail % Self::SIZE,
        }
    }

    #[inline(always)]
    fn request(&self, at: u32) -> *mut u8 {
        self.control.wrapping_add(1).cast::<u8>().wrapping_add(at as usize)
    }

    #[inline(always)]
    fn reply(&self, at: u32) -> *mut u8 {
        self.request(Self::SPAN + at)
    }

    #[inline(always)]
    fn publish(&mut self, served: u32, written: u32) {
        let control = self.control();
        let indices =
            (self.reply_tail.wrapping_add(written), self.request_head.wrapping_add(served));
        (self.reply_tail, self.request_head) = indices;
        // One barrier publishes both, for the host's `acquire` of either.
        fence(Ordering::Release);
        control.reply_tail.set(indices.0);
        control.request_head.set(indices.1);
    }

    #[inline(never)]
    fn serve_any<W: Windows>(&mut self, windows: &W, registers: &Registers) -> Outcome {
        let Gaps { waiting, room, from, to } = self.gaps();
        if waiting > Self::SIZE || room > Self::SIZE {
            return Outcome::Closed(Fault::Index);
        }
        let mut len = waiting;
        if from + len > Self::SIZE {
            len = len.min(Self::SPAN - from);
            // SAFETY: at most `RECORD_BYTES` go from the ring's start to just behind its end.
            unsafe { wrap(self.request(Self::SIZE), self.request(0), from + len - Self::SIZE) };
        }
        // SAFETY: both lie within their spans, and the indices give them to the device. A host that
        // writes to them anyway changes only data: the engine reads each header once, and no reply.
        let (input, output) = unsafe {
            let input = slice::from_raw_parts(self.request(from), len as usize);
            (input, slice::from_raw_parts_mut(self.reply(to), room.min(Self::SPAN - to) as usize))
        };
        let mut output = Writer::new(output, 0);
        let Ok(served) = self.session.serve(windows, input, &mut output, registers) else {
            return Outcome::Closed(Fault::Malformed);
        };
        let written = output.written() as u32;
        if to + written > Self::SIZE {
            // SAFETY: as above, the other way. The room for them was the host's to give.
            unsafe { wrap(self.reply(0), self.reply(Self::SIZE), to + written - Self::SIZE) };
        }
        self.publish(served as u32, written);

        if served != 0 || written != 0 {
            return Outcome::Moved;
        }
        registers.stalls.add(u32::from(waiting != 0));
        // A whole record has come and its reply has room, unless one of them is too long.
        let stuck = waiting >= B::RECORD_BYTES && room >= B::RECORD_BYTES;
        if stuck { Outcome::Closed(Fault::TooLong) } else { Outcome::Idle }
    }

    /// Counts an interrupt and says that it is due, unless the host has yet to see the last.
    pub(crate) fn take_interrupt(&mut self) -> bool {
        let control = self.control();
        // With the host's fence after it writes `interrupts_seen`: either that write is seen here,
        // or the host sees what this interrupt would have told it.
        fence(Ordering::SeqCst);
        let due = self.tenant.lease != 0 && control.interrupts_seen.get() == self.interrupts;
        if due {
            self.interrupts = self.interrupts.wrapping_add(1);
            control.interrupts.publish(self.interrupts);
        }
        due
    }
}

/// Copies the part of some records that lies across a ring's end.
///
/// # Safety
///
/// Both ranges lie in one ring's span.
#[cold]
#[inline(never)]
unsafe fn wrap(to: *mut u8, from: *const u8, len: u32) {
    // SAFETY: the caller's promise, passed on.
    unsafe { copy(to, from, len as usize) };
}
