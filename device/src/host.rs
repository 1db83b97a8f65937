//! The host's end of a ring pair. It never waits, and believes no index that is impossible.

use core::sync::atomic::{Ordering, fence};

use crate::map::{Map, Memory};
use crate::registers::{Command, Control, Fault, Status, Word};

/// Why a ring is useless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    /// The lease is over: the device has been reset.
    Reset,
    /// The device has stopped serving the ring.
    Closed(Fault),
    /// The device wrote an index or a code that is impossible.
    Garbled,
}

/// A ring pair that has just been attached. One thread may send while another receives.
#[derive(Debug)]
pub struct Rings {
    memory: Memory,
    map: Map,
    index: usize,
    lease: u32,
    // The indices are counted here, because the device can overwrite the shared ones.
    request_tail: Word,
    reply_head: Word,
}

// SAFETY: its own state is atomic. Calls that race can only mix up bytes in the shared memory.
unsafe impl Sync for Rings {}

impl Rings {
    /// Pair number `index`, to be attached with `lease`, unless `memory` has no such pair.
    pub fn new(memory: Memory, map: Map, index: usize, lease: u32) -> Option<Self> {
        let fits = map.is_valid() && map.window_memory() <= memory.len() as usize;
        let (request_tail, reply_head) = Default::default();
        (fits && index < map.rings as usize).then_some(Self {
            memory,
            map,
            index,
            lease,
            request_tail,
            reply_head,
        })
    }

    /// Its shared words.
    #[inline]
    pub fn control(&self) -> &Control {
        // SAFETY: `new` found that the map fits the memory, which outlasts `self`.
        unsafe { self.memory.block(self.map.control(self.index)) }
    }

    /// Its lease.
    pub const fn lease(&self) -> u32 {
        self.lease
    }

    /// Fails unless the device still serves this lease.
    #[inline]
    pub fn check(&self) -> Result<(), Broken> {
        let control = self.control();
        match (control.fault.acquire(), control.lease.get()) {
            (_, lease) if lease != self.lease => Err(Broken::Reset),
            (0, _) => Ok(()),
            (code, _) => Err(Fault::decode(code).map_or(Broken::Garbled, Broken::Closed)),
        }
    }

    /// Gives a command, unless the last one is unfinished. Then ring the doorbell.
    pub fn post(&self, command: Command, arguments: &[u32]) -> bool {
        let control = self.control();
        let free = control.command.acquire() == 0;
        if free {
            control.arguments.iter().zip(arguments).for_each(|(word, &value)| word.set(value));
            control.command.publish(command as u32);
        }
        free
    }

    /// The status and result of the last command, once it has finished.
    pub fn outcome(&self) -> Option<(Option<Status>, u32)> {
        let control = self.control();
        (control.command.acquire() == 0)
            .then(|| (Status::decode(control.status.get()), control.result.get()))
    }

    /// The bytes that the requests have room for.
    #[inline]
    pub fn room(&self) -> Result<usize, Broken> {
        let unserved = self.request_tail.get().wrapping_sub(self.control().request_head.acquire());
        // After the index, which a reset clears after the lease.
        self.check()?;
        self.map.ring_bytes.checked_sub(unserved).map(|room| room as usize).ok_or(Broken::Garbled)
    }

    /// The bytes of replies that have come.
    #[inline]
    pub fn arrived(&self) -> Result<usize, Broken> {
        let arrived = self.control().reply_tail.acquire().wrapping_sub(self.reply_head.get());
        self.check()?;
        if arrived > self.map.ring_bytes { Err(Broken::Garbled) } else { Ok(arrived as usize) }
    }

    /// Visits the one or two runs of the ring at `ring` that hold `len` bytes from `index` on.
    #[inline]
    fn runs(
        &self,
        ring: usize,
        index: u32,
        len: usize,
        mut visit: impl FnMut(*mut u8, usize, usize),
    ) {
        let start = (index & (self.map.ring_bytes - 1)) as usize;
        let first = len.min(self.map.ring_bytes as usize - start);
        visit(self.memory.at(ring + start), 0, first);
        if first != len {
            visit(self.memory.at(ring), first, len - first);
        }
    }

    /// Sends what fits of `spans`, and returns how many bytes that was. Then ring the doorbell.
    ///
    /// # Safety
    ///
    /// Each span is that many readable bytes.
    pub unsafe fn send(
        &self,
        spans: impl IntoIterator<Item = (*const u8, usize)>,
    ) -> Result<usize, Broken> {
        let (room, tail, mut sent) = (self.room()?, self.request_tail.get(), 0);
        for (span, len) in spans {
            let (len, index) = (len.min(room - sent), tail.wrapping_add(sent as u32));
            self.runs(self.map.requests(self.index), index, len, |ring, done, len| {
                // SAFETY: the run lies in the ring, and the caller vouches for the span.
                unsafe { ring.copy_from(span.add(done), len) };
            });
            sent += len;
        }
        if sent != 0 {
            self.request_tail.add(sent as u32);
            self.control().request_tail.publish(self.request_tail.get());
        }
        Ok(sent)
    }

    /// Fills `spans` with what has come, and returns how many bytes that was. Then ring the doorbell
    /// if the device [was short of room](Self::was_crowded).
    ///
    /// # Safety
    ///
    /// Each span is that many writable bytes.
    pub unsafe fn receive(
        &self,
        spans: impl IntoIterator<Item = (*mut u8, usize)>,
    ) -> Result<usize, Broken> {
        let (arrived, head, mut taken) = (self.arrived()?, self.reply_head.get(), 0);
        for (span, len) in spans {
            let (len, index) = (len.min(arrived - taken), head.wrapping_add(taken as u32));
            self.runs(self.map.replies(self.index), index, len, |ring, done, len| {
                // SAFETY: the run lies in the ring, and the caller vouches for the span.
                unsafe { span.add(done).copy_from(ring, len) };
            });
            taken += len;
        }
        if taken != 0 {
            self.reply_head.add(taken as u32);
            self.control().reply_head.publish(self.reply_head.get());
        }
        Ok(taken)
    }

    /// Whether the device may have been short of room before the last `taken` bytes were received.
    pub fn was_crowded(&self, taken: usize) -> bool {
        // With the device's fence before its last look: either that sees the new head, or this sees
        // every reply that it wrote.
        fence(Ordering::SeqCst);
        let unread = self.arrived().unwrap_or(0) + taken;
        taken != 0 && unread > (self.map.ring_bytes - self.map.record_bytes) as usize
    }
}
