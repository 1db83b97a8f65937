//! One rank's engines: its part of the window, and its ends of the links that it has used.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use farside_core::collective::Tag;
use farside_core::engine::{Batch, Exposed, Lock, Notice, Origin, Session, Windows};
use farside_core::epoch::{Access, Epochs};
use farside_core::kernel::{Kernel, Kernels};
use farside_core::lock::{LockKind, LockQueue, Ticket};
use farside_core::region::Region;
use farside_core::transfer::{Action, Piece};
use farside_core::window::Handle;
use farside_core::wire::Writer;
use farside_core::{Error, apply};

use crate::support::{Heap, Memory};

/// The name that all ranks have for the window.
pub const WINDOW: Handle = Handle(1);
/// The 64-bit words in each part.
pub const WORDS: usize = 4;
/// Room for any batch that a rank here sends.
const BATCH: usize = 512;

type Payloads = VecDeque<Vec<u8>>;

/// A rank's part of the window.
pub struct Part {
    pub memory: Memory,
    pub queue: LockQueue<Cell<u64>>,
    /// How often the lock has been released.
    releases: Cell<u64>,
    /// The payloads that have arrived and not been taken.
    pub signals: RefCell<BTreeMap<(Tag, usize), Payloads>>,
}

/// The origin's end of a link.
#[derive(Default)]
pub struct Outbound {
    origin: Origin<4>,
    unsent: Vec<u8>,
    /// Whether anything has been added since the last flush.
    pub dirty: bool,
    pub notices: VecDeque<Notice>,
}

impl Outbound {
    /// Lets `add` gather requests, and checks that it found room.
    pub fn add(&mut self, add: impl FnOnce(&mut Origin<4>, &mut Batch) -> bool) {
        let mut bytes = [0; BATCH];
        let mut batch = Batch { requests: Writer::new(&mut bytes, 0), reply_room: 0 };
        assert!(add(&mut self.origin, &mut batch), "the batch is full");
        let len = batch.requests.written();
        self.unsent.extend(&bytes[..len]);
        self.dirty = true;
    }

    pub fn take_unsent(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unsent)
    }

    pub fn receive(&mut self, replies: &[u8]) {
        let read = self.origin.receive(replies, &(), |_, notice| self.notices.push_back(notice));
        assert_eq!(read, Ok(replies.len()));
    }
}

/// Everything about another rank is made when that rank is first met.
pub struct Node {
    pub part: Part,
    pub epochs: Epochs,
    pub access: RefCell<BTreeMap<usize, Access>>,
    pub outbound: RefCell<BTreeMap<usize, Outbound>>,
    sessions: RefCell<BTreeMap<usize, Session<Heap<Lock>>>>,
    /// The origins whose tickets are in line.
    waiting: RefCell<BTreeSet<usize>>,
}

impl Node {
    pub fn new() -> Self {
        let (queue, releases, signals) = Default::default();
        let (epochs, access, outbound, sessions, waiting) = Default::default();
        let part = Part { memory: Memory::new(&[0; 8 * WORDS]), queue, releases, signals };
        Self { part, epochs, access, outbound, sessions, waiting }
    }

    /// Serves requests from `origin`, and then whoever a release lets in. Replies go to `answer`.
    pub fn serve(&self, origin: usize, requests: &[u8], mut answer: impl FnMut(usize, &[u8])) {
        let releases = self.part.releases.get();
        if self.serve_one(origin, requests, &mut [0; BATCH], &mut answer) {
            self.waiting.borrow_mut().insert(origin);
        }
        if self.part.releases.get() != releases {
            self.serve_waiters(answer);
        }
    }

    pub fn serve_waiters(&self, mut answer: impl FnMut(usize, &[u8])) {
        let room = &mut [0; BATCH];
        self.waiting.borrow_mut().retain(|&origin| self.serve_one(origin, &[], room, &mut answer));
    }

    /// Returns whether the origin has a ticket in line.
    fn serve_one(
        &self,
        origin: usize,
        requests: &[u8],
        room: &mut [u8],
        answer: &mut impl FnMut(usize, &[u8]),
    ) -> bool {
        let mut sessions = self.sessions.borrow_mut();
        let (session, mut replies) = (sessions.entry(origin).or_default(), Writer::new(room, 0));
        assert_eq!(session.serve(&self.part, requests, &mut replies, &()), Ok(requests.len()));
        let len = replies.written();
        answer(origin, &room[..len]);
        session.is_waiting()
    }

    pub fn waiters(&self) -> usize {
        self.waiting.borrow().len()
    }

    /// The links that this rank has made or accepted.
    pub fn links(&self) -> usize {
        self.outbound.borrow().len() + self.sessions.borrow().len()
    }

    /// The bytes of the engines at its ends of those links.
    pub fn link_state(&self) -> usize {
        self.outbound.borrow().len() * size_of::<Origin<4>>()
            + self.sessions.borrow().len() * size_of::<Session<Heap<Lock>>>()
    }

    /// The bytes that the core's types take for the window.
    pub fn window_state(&self) -> usize {
        let tickets: usize = self.sessions.borrow().values().map(|one| one.locked().count()).sum();
        size_of_val(&self.epochs)
            + size_of_val(&self.part.queue)
            + self.access.borrow().len() * size_of::<(usize, Access)>()
            + tickets * size_of::<Lock>()
    }
}

impl Windows for Part {
    type Error = Error;
    type Window<'a> = &'a Self;

    const KERNELS: &'static Kernels = &Kernels::PORTABLE;

    fn window(&self, handle: Handle) -> Option<&Self> {
        (handle == WINDOW).then_some(self)
    }
}

impl Exposed for &Part {
    type Error = Error;

    fn size(&self) -> Option<u64> {
        Some(8 * WORDS as u64)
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
        self.releases.set(self.releases.get() + 1);
    }

    fn signal(&self, tag: Tag, from: u32, payload: &[u8]) {
        self.signals
            .borrow_mut()
            .entry((tag, from as usize))
            .or_default()
            .push_back(payload.into());
    }
}
