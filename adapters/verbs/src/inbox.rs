//! A shared receive queue, and the sorting of what arrives there into each stream's mailbox.
//!
//! Whoever polls empties the queue for everyone and posts each buffer again at once. So a stream
//! that nobody reads holds no buffer, and the streams' credits bound their mailboxes.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard};

use farside_core::ErrorClass;
use rdma_mummy_sys::*;

use crate::completions::{self, BATCH, Completions, Next};
use crate::device::Hardware;
use crate::handle::{Handle, blank, outcome};
use crate::mailbox::{Interest, Mailbox};
use crate::region::{Region, pointer};
use crate::{Error, Result, lock, memlock, stats};

/// The most bytes in one message.
pub(crate) const MESSAGE: u64 = 8 << 10;

pub(crate) struct Inbox {
    pub(crate) queue: Handle<ibv_srq>,
    pub(crate) completions: Completions,
    buffers: Region,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By queue-pair number.
    mailboxes: BTreeMap<u32, Mailbox>,
    /// Whether the dispatcher will look again: at an event that has been asked for, or after a nap.
    watched: bool,
    /// Whether a polling thread has taken a message since the dispatcher last looked.
    attended: bool,
    failure: Option<Error>,
}

/// An inbox that this thread has to itself.
pub(crate) struct Open<'a> {
    inbox: &'a Inbox,
    state: MutexGuard<'a, State>,
}

impl Inbox {
    /// The tags of the two inboxes' events.
    pub(crate) const REQUESTS: usize = 0;
    pub(crate) const REPLIES: usize = 1;

    pub(crate) fn new(hardware: &Hardware, tag: usize) -> Result<Self> {
        let most = hardware.limits.max_srq_wr.min(hardware.limits.max_cqe) as u64;
        let count = (memlock::share(16, 16 * MESSAGE, 256 * MESSAGE) / MESSAGE).min(most);
        let buffers = Region::allocate(&hardware.domain, count * MESSAGE, "receive buffers")?;
        let mut plan: ibv_srq_init_attr = blank();
        (plan.attr.max_wr, plan.attr.max_sge) = (count as u32, 1);
        // SAFETY: the domain outlives the queue.
        let queue = unsafe {
            Handle::new(ibv_create_srq(hardware.domain.raw(), &raw mut plan), ibv_destroy_srq)
        };
        let inbox = Self {
            queue: queue.map_err(|cause| memlock::refusal("make a shared receive queue", cause))?,
            completions: Completions::new(hardware, count as u32, &hardware.events, tag)?,
            buffers,
            state: Mutex::default(),
        };
        (0..count).try_for_each(|index| inbox.post([index].into_iter()))?;
        Ok(inbox)
    }

    fn buffer(&self, index: u64) -> ibv_sge {
        self.buffers.span(self.buffers.address + index * MESSAGE, MESSAGE)
    }

    /// Gives the device up to a batch of buffers, in one call.
    fn post(&self, indices: impl ExactSizeIterator<Item = u64>) -> Result<()> {
        let mut chain = [const { MaybeUninit::<(ibv_recv_wr, ibv_sge)>::uninit() }; BATCH];
        let (mut next, mut refused) = (std::ptr::null_mut(), std::ptr::null_mut());
        for (link, index) in chain.iter_mut().zip(indices) {
            let request =
                ibv_recv_wr { wr_id: index, next, sg_list: std::ptr::null_mut(), num_sge: 1 };
            let (request, span) = link.write((request, self.buffer(index)));
            request.sg_list = span;
            next = request;
        }
        // SAFETY: the chain lasts for the call, and nothing reads a buffer until its entry comes.
        outcome(unsafe { ibv_post_srq_recv(self.queue.raw(), next, &raw mut refused) })
            .map_err(|cause| Error::system("post a receive buffer", cause))
    }

    pub(crate) fn open(&self) -> Open<'_> {
        Open { inbox: self, state: lock(&self.state) }
    }

    /// The same, unless another thread has it.
    pub(crate) fn try_open(&self) -> Option<Open<'_>> {
        Some(Open { inbox: self, state: self.state.try_lock().ok()? })
    }
}

impl Open<'_> {
    pub(crate) fn add(&mut self, number: u32, mut mailbox: Mailbox) {
        if let Some(failure) = &self.state.failure {
            mailbox.fail(failure);
        }
        self.state.mailboxes.insert(number, mailbox);
    }

    /// Forgets a pair that has been closed. Destroying it would discard its entries, and their
    /// buffers with them, so they are taken first.
    pub(crate) fn remove(&mut self, number: u32) {
        self.state.mailboxes.remove(&number);
        self.collect();
    }

    pub(crate) fn mailbox(&mut self, number: u32) -> Option<&mut Mailbox> {
        self.state.mailboxes.get_mut(&number)
    }

    /// Empties the queue into the mailboxes, and wakes those who wait for them.
    pub(crate) fn collect(&mut self) {
        self.sort(|_, mailbox, bytes| mailbox.keep(bytes, true));
    }

    /// Empties the queue, and gives each message's bytes to `take` with its pair's number.
    #[inline]
    pub(crate) fn sort(&mut self, mut take: impl FnMut(u32, &mut Mailbox, &[u8])) {
        let Self { inbox, state } = self;
        let mut batch = [MaybeUninit::uninit(); BATCH];
        let mut sort = || loop {
            let entries = inbox.completions.poll(&mut batch)?;
            if entries.is_empty() {
                return Ok(());
            }
            state.attended = true;
            stats::RECEIVES.add(entries.len() as u64);
            for entry in entries {
                let Some(mailbox) = state.mailboxes.get_mut(&entry.qp_num) else { continue };
                if let Err(error) = completions::check(entry) {
                    mailbox.fail(&error);
                    continue;
                }
                // SAFETY: every message has an immediate. The device has finished with the buffer,
                // and has written no more than it holds.
                let (immediate, bytes) = unsafe {
                    let start = pointer(&inbox.buffer(entry.wr_id));
                    let bytes = std::slice::from_raw_parts(start, entry.byte_len as usize);
                    (entry.imm_data_invalidated_rkey_union.imm_data, bytes)
                };
                mailbox.grant(u32::from_be(immediate));
                if !bytes.is_empty() {
                    take(entry.qp_num, mailbox, bytes);
                }
            }
            inbox.post(entries.iter().map(|entry| entry.wr_id))?;
            if entries.len() < BATCH {
                return Ok(());
            }
        };
        if let Err(error) = sort() {
            self.fail(&error);
        }
    }

    /// Fails every stream, now and in future.
    pub(crate) fn fail(&mut self, error: &Error) {
        self.state.mailboxes.values_mut().for_each(|mailbox| mailbox.fail(error));
        self.state.failure.get_or_insert_with(|| error.clone());
    }

    /// Has the dispatcher wake the stream `number` when it may do what `interest` says.
    pub(crate) fn arm(&mut self, number: u32, interest: Interest) {
        if !self.state.watched {
            self.ask_for_event();
        }
        if let Some(mailbox) = self.mailbox(number) {
            mailbox.arm(interest);
        }
    }

    fn ask_for_event(&mut self) {
        self.state.watched = true;
        match self.inbox.completions.arm(Next::Entry) {
            Ok(()) => self.collect(),
            Err(error) => self.fail(&error),
        }
    }

    /// The dispatcher's look, after an event or a nap. It returns true if it should nap and look
    /// again: while a polling thread takes the messages, an interrupt for each would only slow it.
    pub(crate) fn dispatch(&mut self) -> bool {
        let attended = self.state.attended;
        self.collect();
        self.state.watched = self.state.mailboxes.values().any(Mailbox::is_armed);
        if self.state.watched && !attended {
            self.ask_for_event();
        }
        self.state.attended = false;
        self.state.watched && attended
    }
}

/// The error for a device that has reported its own end.
pub(crate) fn device_failure() -> Error {
    Error::new(ErrorClass::Other, "this process's RDMA device has failed")
}
