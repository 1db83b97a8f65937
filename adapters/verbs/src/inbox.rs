//! The shared receive queue, and the sorting of what arrives there into each stream's mailbox.
//!
//! Whoever polls empties the queue for everyone and posts each buffer again at once. So a stream
//! that nobody reads holds no buffer, and the streams' credits bound their mailboxes.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard};

use farside_link::{Interest, Watcher};
use rdma_mummy_sys::*;

use crate::completions::{self, BATCH, Completions};
use crate::device::Hardware;
use crate::handle::{Handle, blank, outcome};
use crate::mailbox::Mailbox;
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
    /// Those that may be ready. Each stays until a poll finds that it is not and cannot become so.
    candidates: Vec<u32>,
    /// Whether the progress thread may be asleep, having found that none was.
    asleep: bool,
    failure: Option<Error>,
}

/// An inbox that this thread has to itself.
pub(crate) struct Open<'a> {
    inbox: &'a Inbox,
    state: MutexGuard<'a, State>,
}

impl Inbox {
    pub(crate) fn new(hardware: &Hardware) -> Result<Self> {
        let most = hardware.limits.max_srq_wr.min(hardware.limits.max_cqe) as u64;
        let count = (memlock::share(8, 16 * MESSAGE, 512 * MESSAGE) / MESSAGE).min(most);
        let buffers = Region::allocate(&hardware.domain, count * MESSAGE, "receive buffers")?;
        let mut plan: ibv_srq_init_attr = blank();
        (plan.attr.max_wr, plan.attr.max_sge) = (count as u32, 1);
        // SAFETY: the domain outlives the queue.
        let queue = unsafe {
            Handle::new(ibv_create_srq(hardware.domain.raw(), &raw mut plan), ibv_destroy_srq)
        };
        let inbox = Self {
            queue: queue.map_err(|cause| memlock::refusal("make a shared receive queue", cause))?,
            completions: Completions::new(hardware, count as u32, &hardware.events)?,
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

impl State {
    /// Changes a mailbox in a way that may make it ready.
    #[inline]
    fn change<T>(&mut self, number: u32, change: impl FnOnce(&mut Mailbox) -> T) -> Option<T> {
        let mailbox = self.mailboxes.get_mut(&number)?;
        let outcome = change(mailbox);
        if mailbox.may_be_ready() {
            if !std::mem::replace(&mut mailbox.is_candidate, true) {
                self.candidates.push(number);
            }
            if std::mem::take(&mut self.asleep) {
                farside_link::nudge();
            }
        }
        Some(outcome)
    }
}

impl Open<'_> {
    pub(crate) fn add(&mut self, number: u32, mut mailbox: Mailbox) {
        self.state.failure.iter().for_each(|failure| mailbox.fail(failure));
        self.state.mailboxes.insert(number, mailbox);
    }

    /// Gives up the mailbox of a pair that has been closed. Destroying the pair would discard its
    /// entries, and their buffers with them, so they are taken first.
    pub(crate) fn remove(&mut self, number: u32) -> Option<Mailbox> {
        self.state.candidates.retain(|&candidate| candidate != number);
        let mailbox = self.state.mailboxes.remove(&number);
        self.collect();
        mailbox
    }

    /// Lets `change` look at a mailbox or change it, if it exists.
    #[inline]
    pub(crate) fn with<T>(
        &mut self,
        number: u32,
        change: impl FnOnce(&mut Mailbox) -> T,
    ) -> Option<T> {
        self.state.change(number, change)
    }

    /// Empties the queue into the mailboxes.
    pub(crate) fn collect(&mut self) {
        self.sort(|_, mailbox, bytes| mailbox.keep(bytes));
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
            stats::RECEIVES.add(entries.len() as u64);
            for entry in entries {
                state.change(entry.qp_num, |mailbox| {
                    if let Err(error) = completions::check(entry) {
                        return mailbox.fail(&error);
                    }
                    // SAFETY: every message has an immediate. The device has finished with the
                    // buffer, and has written no more than it holds.
                    let (immediate, bytes) = unsafe {
                        let start = pointer(&inbox.buffer(entry.wr_id));
                        let bytes = std::slice::from_raw_parts(start, entry.byte_len as usize);
                        (entry.imm_data_invalidated_rkey_union.imm_data, bytes)
                    };
                    mailbox.granted = u32::from_be(immediate);
                    take(entry.qp_num, mailbox, bytes);
                });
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
    #[cold]
    pub(crate) fn fail(&mut self, error: &Error) {
        for number in Vec::from_iter(self.state.mailboxes.keys().copied()) {
            self.with(number, |mailbox| mailbox.fail(error));
        }
        self.state.failure.get_or_insert_with(|| error.clone());
    }

    /// Fills `ready` with streams that can do what they want to, in turn, and says with how many.
    /// With `arm`, the send queues that they wait for will raise an event.
    #[inline]
    pub(crate) fn ready(&mut self, arm: bool, ready: &mut [Option<(Watcher, Interest)>]) -> usize {
        self.collect();
        let State { mailboxes, candidates, .. } = &mut *self.state;
        let mut count = 0;
        candidates.retain(|number| {
            let mailbox = mailboxes.get_mut(number).expect("a candidate has a mailbox");
            if let Some(place) = ready.get_mut(count) {
                *place = mailbox.readiness(arm);
                count += usize::from(place.is_some());
            }
            mailbox.is_candidate = mailbox.may_be_ready();
            mailbox.is_candidate
        });
        if count == ready.len() {
            let behind = count.min(candidates.len());
            candidates.rotate_left(behind);
        }
        count
    }

    /// Has whatever makes a stream ready wake the progress thread, unless one is ready now.
    pub(crate) fn arm(&mut self) -> bool {
        if let Err(error) = self.inbox.completions.arm() {
            self.fail(&error);
        }
        self.state.asleep = false;
        self.state.asleep = self.ready(true, &mut [None]) == 0;
        self.state.asleep
    }
}
