//! Gathers work requests into chains, posts each with one doorbell, and follows their completion.
//!
//! Requests are numbered from 1. Only the last of a chain is signalled: a reliable connection
//! completes in order, so its entry stands for all before it.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Arc;

use farside_core::apply;
use farside_core::transfer::Blocks;
use rdma_mummy_sys::ibv_send_flags as Flag;
use rdma_mummy_sys::ibv_wr_opcode::*;
use rdma_mummy_sys::*;

use crate::completions::{self, BATCH, Completions};
use crate::device::{Events, Hardware};
use crate::handle::{blank, outcome};
use crate::inbox::Inbox;
use crate::queue_pair::{Capacity, QueuePair};
use crate::region::{Region, Rights, pointer};
use crate::staging::Staging;
use crate::{Error, Result, stats};

/// Above this, copying data into the request costs more than the device's fetching it.
const INLINE: u32 = 192;

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum Work {
    Send {
        immediate: u32,
    },
    Write(Remote),
    Read(Remote),
    /// A compare-and-swap if it has an `expected` value, and otherwise a fetch-and-add. One that is
    /// `fenced` starts only when earlier reads and atomics have finished.
    Atomic {
        at: Remote,
        operand: u64,
        expected: Option<u64>,
        fenced: bool,
    },
}

/// Fetched bytes to be copied out of the staging ring.
pub(crate) struct Delivery {
    pub(crate) from: ibv_sge,
    pub(crate) to: Blocks,
    pub(crate) block_len: u64,
}

pub(crate) struct SendQueue {
    /// First, so that the device has stopped before anything that it uses is dropped.
    pub(crate) pair: QueuePair,
    pub(crate) completions: Completions,
    hardware: &'static Hardware,
    staging: Staging,
    /// The requests that wait for the doorbell, and all their spans.
    chain: Vec<ibv_send_wr>,
    spans: Vec<ibv_sge>,
    /// The bytes of the whole chain, and of its last request.
    chain_bytes: u64,
    last_bytes: u64,
    issued: u64,
    completed: u64,
    /// What is due when the request with each number completes.
    marks: VecDeque<(u64, u64)>,
    deliveries: VecDeque<(u64, Delivery)>,
    regions: VecDeque<(u64, Arc<Region>)>,
    failure: Option<Error>,
}

// SAFETY: the pointers in the chain are set and used within one call.
unsafe impl Send for SendQueue {}

impl SendQueue {
    /// A queue of up to `requests`, each of up to `spans`, whose events go to `events`.
    pub(crate) fn new(
        hardware: &'static Hardware,
        inbox: &Inbox,
        (requests, spans): (i32, i32),
        events: &Events,
    ) -> Result<Self> {
        let limits = &hardware.limits;
        // Drivers whose reads have no limit of their own may leave it at 0.
        let read_spans = if limits.max_sge_rd == 0 { spans } else { limits.max_sge_rd };
        let wanted = Capacity {
            requests: requests.min(limits.max_qp_wr).min(limits.max_cqe) as u32,
            spans: spans.min(limits.max_sge).min(read_spans) as u32,
            inline: INLINE,
        };
        // After an error even unsignalled requests make entries.
        let completions = Completions::new(hardware, wanted.requests, events)?;
        Ok(Self {
            pair: QueuePair::new(hardware, &completions, inbox, wanted, Rights::NONE)?,
            completions,
            hardware,
            staging: Staging::new(hardware)?,
            chain: Vec::new(),
            spans: Vec::new(),
            chain_bytes: 0,
            last_bytes: 0,
            issued: 0,
            completed: 0,
            marks: VecDeque::new(),
            deliveries: VecDeque::new(),
            regions: VecDeque::new(),
            failure: None,
        })
    }

    /// The number of the newest request.
    pub(crate) fn issued(&self) -> u64 {
        self.issued
    }

    /// The number up to which requests are known to have succeeded.
    pub(crate) fn completed(&self) -> u64 {
        self.completed
    }

    /// The requests that may be added now.
    pub(crate) fn room(&self) -> u64 {
        u64::from(self.pair.capacity.requests) - (self.issued - self.completed)
    }

    /// The requests and the bytes that wait for the doorbell.
    pub(crate) fn unposted(&self) -> (usize, u64) {
        (self.chain.len(), self.chain_bytes)
    }

    /// The most that [`stage`](Self::stage) is sure to give once the queue is idle.
    pub(crate) fn staging_size(&self) -> u64 {
        self.staging.size()
    }

    /// `len` registered bytes for the next request, if there is room or the ring can grow. They
    /// must be pushed before the next doorbell, whose completion frees them.
    #[inline]
    pub(crate) fn stage(&mut self, len: u64, alignment: u64) -> Option<ibv_sge> {
        loop {
            if let Some(span) = self.staging.take(len, alignment) {
                return Some(span);
            }
            let old = self.staging.grow(self.hardware)?;
            self.keep(old);
        }
    }

    /// Keeps `region` registered until every request so far has completed.
    pub(crate) fn keep(&mut self, region: Arc<Region>) {
        if self.completed < self.issued {
            self.regions.push_back((self.issued, region));
        }
    }

    /// Makes `delivery` when the newest request has completed.
    ///
    /// # Safety
    ///
    /// Its blocks may be written until then, or until the queue is dropped.
    pub(crate) unsafe fn deliver(&mut self, delivery: Delivery) {
        self.deliveries.push_back((self.issued, delivery));
    }

    /// Adds `span` to the last request, if that is unposted and ends where `work` begins.
    #[inline]
    fn extend(&mut self, work: Work, span: ibv_sge) -> Option<()> {
        let (opcode, at) = match work {
            Work::Write(at) => (IBV_WR_RDMA_WRITE, at),
            Work::Read(at) => (IBV_WR_RDMA_READ, at),
            _ => return None,
        };
        let last = self.chain.last_mut().filter(|last| last.opcode == opcode)?;
        // SAFETY: the opcode says that this is the member in use.
        let rdma_t { remote_addr, rkey } = unsafe { last.wr.rdma };
        let bytes = self.last_bytes + u64::from(span.length);
        if (Remote { address: remote_addr + self.last_bytes, key: rkey }) != at
            || bytes > self.hardware.port.max_message.into()
        {
            return None;
        }
        let tail = self.spans.last_mut()?;
        if tail.lkey == span.lkey && tail.addr + u64::from(tail.length) == span.addr {
            tail.length += span.length;
        } else if (last.num_sge as u32) < self.pair.capacity.spans {
            last.num_sge += 1;
            self.spans.push(span);
        } else {
            return None;
        }
        self.last_bytes = bytes;
        Some(())
    }

    /// Adds `work` on `span`, which may be empty for a send, to the chain. There must be room.
    ///
    /// # Safety
    ///
    /// The span stays registered, and is the device's to use, until the request has completed.
    #[inline]
    pub(crate) unsafe fn push(&mut self, work: Work, span: ibv_sge) {
        self.chain_bytes += u64::from(span.length);
        if self.extend(work, span).is_some() {
            return;
        }
        debug_assert!(self.room() > 0);
        (self.issued, self.last_bytes) = (self.issued + 1, span.length.into());
        let mut request: ibv_send_wr = blank();
        request.wr_id = self.issued;
        // Some devices take a span of length 0 for one of 2 GiB.
        if span.length != 0 {
            request.num_sge = 1;
            self.spans.push(span);
        }
        let rdma = |at: Remote| wr_t { rdma: rdma_t { remote_addr: at.address, rkey: at.key } };
        match work {
            Work::Send { immediate } => {
                request.opcode = IBV_WR_SEND_WITH_IMM;
                request.imm_data_invalidated_rkey_union.imm_data = immediate.to_be();
            }
            Work::Write(at) => (request.opcode, request.wr) = (IBV_WR_RDMA_WRITE, rdma(at)),
            Work::Read(at) => (request.opcode, request.wr) = (IBV_WR_RDMA_READ, rdma(at)),
            Work::Atomic { at, operand, expected, fenced } => {
                let (opcode, compare_add, swap) = match expected {
                    Some(expected) => (IBV_WR_ATOMIC_CMP_AND_SWP, expected, operand),
                    None => (IBV_WR_ATOMIC_FETCH_AND_ADD, operand, 0),
                };
                request.opcode = opcode;
                request.wr.atomic =
                    atomic_t { remote_addr: at.address, compare_add, swap, rkey: at.key };
                request.send_flags = if fenced { Flag::IBV_SEND_FENCE.0 } else { 0 };
            }
        }
        self.chain.push(request);
    }

    /// Posts the chain, if there is one.
    pub(crate) fn ring(&mut self) -> Result<()> {
        let Some(last) = self.chain.last_mut() else { return Ok(()) };
        last.send_flags |= Flag::IBV_SEND_SIGNALED.0;
        let (count, first) = (self.chain.len(), self.chain.as_mut_ptr());
        let mut spans = &mut self.spans[..];
        let mut refused = std::ptr::null_mut();
        // SAFETY: the pointers stay inside the two vectors, which nothing else touches meanwhile.
        // Those who pushed the requests vouched for their spans.
        let posted = unsafe {
            for index in 0..count {
                let request = first.add(index);
                let own;
                (own, spans) = spans.split_at_mut((*request).num_sge as usize);
                let bytes: u32 = own.iter().map(|span| span.length).sum();
                if matches!((*request).opcode, IBV_WR_SEND_WITH_IMM | IBV_WR_RDMA_WRITE)
                    && (1..=self.pair.capacity.inline).contains(&bytes)
                {
                    (*request).send_flags |= Flag::IBV_SEND_INLINE.0;
                }
                (*request).sg_list = own.as_mut_ptr();
                if index + 1 < count {
                    (*request).next = request.add(1);
                }
            }
            ibv_post_send(self.pair.handle.raw(), first, &raw mut refused)
        };
        stats::WORK_REQUESTS.add(count as u64);
        stats::DOORBELLS.add(1);
        self.marks.push_back((self.issued, self.staging.mark()));
        self.chain.clear();
        self.spans.clear();
        self.chain_bytes = 0;
        outcome(posted).map_err(|cause| {
            // A pair that has failed may refuse requests, and its entries say why.
            let error =
                self.reap().err().unwrap_or_else(|| Error::system("post a work request", cause));
            self.failure.insert(error).clone()
        })
    }

    /// Takes in what has completed. Once anything has failed, that is the result for ever.
    #[inline]
    pub(crate) fn reap(&mut self) -> Result<()> {
        if self.failure.is_none() {
            self.failure = self.poll().err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    #[inline]
    fn poll(&mut self) -> Result<()> {
        let mut batch = [MaybeUninit::uninit(); BATCH];
        while !self.marks.is_empty() {
            let entries = self.completions.poll(&mut batch)?;
            for entry in entries {
                completions::check(entry)?;
                self.retire(entry.wr_id);
            }
            if entries.len() < BATCH {
                break;
            }
        }
        Ok(())
    }

    fn retire(&mut self, number: u64) {
        self.completed = number;
        while let Some((_, delivery)) = self.deliveries.pop_front_if(|due| due.0 <= number) {
            let Delivery { from, to, block_len } = delivery;
            let count = u64::from(from.length) / block_len;
            // SAFETY: the staged bytes are not yet freed, and `deliver`'s caller vouched for the rest.
            unsafe {
                apply::copy_blocks(to, Blocks::packed(pointer(&from), block_len), block_len, count)
            };
        }
        while let Some((_, mark)) = self.marks.pop_front_if(|due| due.0 <= number) {
            self.staging.free_up_to(mark);
        }
        while self.regions.pop_front_if(|due| due.0 <= number).is_some() {}
    }
}
