//! What several origins see of one target: locks that ride on data, guests, signals and probes.

use std::cell::{Cell, RefCell};

use farside_core::collective::{Failure, Fate, Health, Tag};
use farside_core::engine::Control::{Flush, Lock, Overtake, Probe, Unlock};
use farside_core::engine::{Batch, Control, Exposed, FixedSession, Notice, Origin, Sent, Windows};
use farside_core::kernel::{Kernel, Kernels};
use farside_core::lock::LockKind::{self, Exclusive, Shared};
use farside_core::lock::{LockQueue, Ticket};
use farside_core::region::Region;
use farside_core::transfer::{Action, Piece};
use farside_core::window::Handle;
use farside_core::wire::Writer;
use farside_core::{Error, apply};

use crate::simulator::sending::Sending;
use crate::support::Memory;

const WINDOW: Handle = Handle(9);

/// A target with one window of 64 bytes.
struct Target {
    memory: Memory,
    open: Cell<bool>,
    size: Cell<u64>,
    queue: LockQueue<Cell<u64>>,
    signals: RefCell<Vec<(Tag, u32, Vec<u8>)>>,
    health: Cell<Health>,
}

impl Target {
    fn new() -> Self {
        let (queue, signals) = Default::default();
        let (open, health) = (true.into(), Health::Well.into());
        Self { memory: Memory::new(&[0; 64]), open, size: 64.into(), queue, signals, health }
    }
}

impl Windows for Target {
    type Error = Error;
    type Window<'a> = &'a Self;

    const KERNELS: &'static Kernels = &Kernels::PORTABLE;
    const STREAMS: bool = true;

    fn window(&self, handle: Handle) -> Option<&Self> {
        (handle == WINDOW && self.open.get()).then_some(self)
    }
}

impl Exposed for &Target {
    type Error = Error;

    fn size(&self) -> Option<u64> {
        Some(self.size.get())
    }

    fn region(&self, _: u64) -> Result<Option<Region>, Error> {
        unreachable!("the window is not dynamic")
    }

    unsafe fn apply(&self, action: Action, kernel: Kernel, piece: &Piece) -> Result<(), Error> {
        // SAFETY: the caller's promise, passed on.
        unsafe { apply::piece(action, kernel, &piece.shifted(self.memory.address())) };
        Ok(())
    }

    fn request_lock(&self, kind: LockKind) -> Option<Ticket> {
        Some(self.queue.request(kind))
    }

    fn try_enter(&self, ticket: Ticket) -> bool {
        self.queue.try_enter(ticket)
    }

    fn leave(&self, kind: LockKind) {
        self.queue.leave(kind);
    }

    fn try_enter_as_guest(&self) -> bool {
        self.queue.try_enter_as_guest()
    }

    fn leave_as_guest(&self) {
        self.queue.leave_as_guest();
    }

    fn signal(&self, tag: Tag, from: u32, payload: &[u8]) {
        self.signals.borrow_mut().push((tag, from, payload.to_vec()));
    }

    fn health(&self) -> Health {
        self.health.get()
    }
}

/// An origin, and the target's session with it.
struct Link<'a> {
    target: &'a Target,
    origin: Origin<4>,
    session: FixedSession<2>,
    requests: Vec<u8>,
}

impl<'a> Link<'a> {
    fn new(target: &'a Target) -> Self {
        Self { target, origin: Origin::new(), session: Default::default(), requests: Vec::new() }
    }

    fn add<T>(&mut self, add: impl FnOnce(&mut Origin<4>, &mut Batch) -> T) -> T {
        let mut bytes = [0; 256];
        let mut batch = Batch { requests: Writer::new(&mut bytes, 0), reply_room: 0 };
        let (outcome, len) = (add(&mut self.origin, &mut batch), batch.requests.written());
        self.requests.extend(&bytes[..len]);
        outcome
    }

    fn control(&mut self, control: Control) -> &mut Self {
        assert!(self.add(|_, batch| batch.control(WINDOW, control)));
        self
    }

    /// Adds an operation between the start of the window and all of `local`.
    fn operate(&mut self, action: Action, local: &Memory, long: u64) -> Sent {
        let piece =
            Piece::contiguous(0, local.bytes().len() as u64, local.pointer(), local.pointer());
        let mut sending = Sending::of_pieces(WINDOW, action, &[piece], long);
        // SAFETY: every test keeps `local` for longer than the link is used.
        self.add(|origin, batch| unsafe { sending.send(origin, batch) })
    }

    /// Has the requests served, with `room` for replies, and gives the notices.
    fn serve_within(&mut self, room: usize) -> String {
        let mut bytes = vec![0; room];
        let mut replies = Writer::new(&mut bytes, 0);
        let read = self.session.serve(self.target, &self.requests, &mut replies, &()).unwrap();
        self.requests.drain(..read);
        let (len, mut notices) = (replies.written(), Vec::new());
        let received = self.origin.receive(&bytes[..len], &(), |_, notice| {
            notices.push(match notice {
                Notice::Refused(refused) => refused.error(1).class().to_string(),
                notice => format!("{notice:?}"),
            });
        });
        assert_eq!(received, Ok(len));
        notices.join(" ")
    }

    fn serve(&mut self) -> String {
        self.serve_within(1024)
    }

    fn lock(&mut self, kind: LockKind) -> String {
        self.control(Lock(kind)).control(Flush).serve()
    }
}

#[test]
fn an_epoch_on_a_free_lock_is_one_batch() {
    let (target, data) = (Target::new(), Memory::new(&[7; 8]));
    let mut link = Link::new(&target);
    link.control(Lock(Exclusive)).operate(Action::PUT, &data, u64::MAX);
    assert_eq!(link.control(Unlock).control(Flush).serve(), "Flushed");
    assert_eq!(target.memory.bytes()[..8], [7; 8]);
    assert_eq!(Link::new(&target).lock(Exclusive), "Flushed");
}

#[test]
fn records_behind_a_lock_that_must_wait_are_dropped_and_the_link_reads_on() {
    let (target, data) = (Target::new(), Memory::new(&[7; 8]));
    let [mut holder, mut waiter] = [(); 2].map(|()| Link::new(&target));
    assert_eq!(holder.lock(Exclusive), "Flushed");

    waiter.control(Lock(Shared)).operate(Action::PUT, &data, u64::MAX);
    waiter.operate(Action::GET, &data, u64::MAX);
    assert_eq!(waiter.serve(), "");
    // The lock comes free in the middle of the batch, which must still be dropped whole.
    assert_eq!(holder.control(Unlock).serve(), "");
    assert_eq!(waiter.control(Unlock).serve(), "");
    assert_eq!(waiter.control(Flush).control(Probe).serve(), "Dropped Probed(Well) Granted");
    assert_eq!((target.memory.bytes(), data.bytes()), (vec![0; 64], vec![7; 8]));
    assert_eq!((waiter.origin.fetching(), waiter.session.locked().count()), (0, 1));
}

#[test]
fn records_behind_a_refused_lock_are_dropped_for_good() {
    let (target, data) = (Target::new(), Memory::new(&[7; 8]));
    let mut link = Link::new(&target);
    assert_eq!(link.lock(Shared), "Flushed");
    link.control(Lock(Shared)).operate(Action::PUT, &data, u64::MAX);
    assert_eq!(link.control(Flush).serve(), "RMA_SYNC Flushed");
    assert_eq!(target.memory.bytes(), [0; 64]);
}

#[test]
fn a_guest_overtakes_a_waiting_writer_and_its_ticket_blocks_nobody() {
    let target = Target::new();
    let [mut reader, mut writer, mut guest, mut late] = [(); 4].map(|()| Link::new(&target));
    assert_eq!([reader.lock(Shared), writer.lock(Exclusive)], ["Flushed", "Dropped"]);
    for grant in ["Granted", "GrantedAgain"] {
        assert_eq!(guest.lock(Shared), "Dropped");
        assert_eq!(guest.control(Overtake).serve(), grant);
        assert_eq!(guest.control(Unlock).serve(), "");
    }
    assert_eq!(
        guest.control(Lock(Shared)).control(Flush).control(Overtake).serve(),
        "Dropped GrantedAgain"
    );
    assert_eq!(late.lock(Exclusive), "Dropped");

    assert_eq!([reader.control(Unlock).serve(), writer.serve()], ["", ""]);
    assert_eq!([guest.control(Unlock).serve(), writer.serve()], ["", "Granted"]);
    assert_eq!(reader.control(Lock(Shared)).control(Flush).control(Overtake).serve(), "Dropped");

    assert_eq!([writer.control(Unlock).serve(), guest.serve(), late.serve()], ["", "", "Granted"]);
    assert!(!guest.session.is_waiting() && guest.session.locked().count() == 0);
}

#[test]
fn a_signal_follows_the_data_and_is_cut_to_the_batch() {
    let (target, payload) = (Target::new(), Vec::from_iter(0..=255));
    let mut link = Link::new(&target);
    let first = link.add(|_, batch| batch.signal(WINDOW, Tag::Exchange, 70_000, &payload));
    let second = link.add(|_, batch| batch.signal(WINDOW, Tag::Post, 3, &payload[..1]));
    assert_eq!((second, link.serve()), (1, String::new()));
    let expected = [(Tag::Exchange, 70_000, payload[..first].to_vec()), (Tag::Post, 3, vec![0])];
    assert!(first < payload.len() && *target.signals.borrow() == expected);
}

#[test]
fn a_probe_tells_of_a_failure_and_of_a_window_that_has_gone() {
    let target = Target::new();
    let mut link = Link::new(&target);
    target.health.set(Health::Failed(Failure { rank: 6, fate: Fate::Lost }));
    assert_eq!(link.control(Probe).serve(), "Probed(Failed(Failure { rank: 6, fate: Lost }))");
    target.open.set(false);
    assert_eq!(link.control(Probe).serve(), "Probed(Leaving)");
}

#[test]
fn a_stream_whose_window_goes_away_is_refused_and_touches_it_no_more() {
    let (target, result) = (Target::new(), Memory::new(&[7; 64]));
    let mut link = Link::new(&target);
    assert!(matches!(link.operate(Action::PUT, &result, 8), Sent::Stream(_, 64)));
    link.requests.extend([1; 40]);
    assert_eq!(link.serve(), "");
    target.open.set(false);
    link.requests.extend([2; 24]);
    assert_eq!(link.control(Flush).serve(), "WIN Flushed");
    assert_eq!(target.memory.bytes(), [&[1; 40][..], &[0; 24]].concat());

    target.open.set(true);
    assert_eq!(link.operate(Action::GET, &result, 8), Sent::All);
    assert_eq!(link.control(Flush).serve_within(40), "");
    target.open.set(false);
    assert_eq!(link.serve(), "WIN Flushed");
    assert_eq!(result.bytes(), [[1; 32], [0; 32]].concat());
}

#[test]
fn a_stream_whose_part_is_withdrawn_is_no_range_error() {
    let (target, data) = (Target::new(), Memory::new(&[7; 64]));
    let mut link = Link::new(&target);
    assert!(matches!(link.operate(Action::PUT, &data, 8), Sent::Stream(_, 64)));
    assert_eq!(link.serve(), "");
    target.size.set(0);
    link.requests.extend([1; 64]);
    assert_eq!(link.control(Flush).serve(), "WIN Flushed");
    assert_eq!(target.memory.bytes(), [0; 64]);
}

#[test]
fn a_wait_for_a_lock_ends_with_a_refusal_when_its_window_goes_away() {
    let target = Target::new();
    let [mut holder, mut waiter] = [(); 2].map(|()| Link::new(&target));
    assert_eq!([holder.lock(Exclusive), waiter.lock(Exclusive)], ["Flushed", "Dropped"]);
    target.open.set(false);
    assert_eq!(waiter.serve_within(32), "", "the two replies go together");
    assert_eq!(waiter.serve(), "WIN Granted");
    assert!(!waiter.session.is_waiting() && waiter.session.locked().count() == 0);
}

#[test]
fn a_landing_cannot_be_moved_past_its_result() {
    let (target, result) = (Target::new(), Memory::new(&[7; 64]));
    let mut link = Link::new(&target);
    assert_eq!(link.operate(Action::GET, &result, 8), Sent::All);
    link.origin.landed(1);
    assert_eq!(link.origin.fetching(), 1, "nothing has begun to land");
    assert_eq!(link.serve_within(40), "");
    assert_eq!(link.origin.landing().map(|(_, left)| left), Some(32));
    link.origin.landed(33);
    assert_eq!((link.origin.landing(), link.origin.fetching()), (None, 0));
}
