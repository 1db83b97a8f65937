//! An origin's side of a ring: filling batches, collecting replies, and standing in for a target
//! that does not answer.

use std::cell::{RefCell, UnsafeCell};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::time::{Duration, Instant};

use farside_core::Error as Refusal;
use farside_core::engine::{Batch, Notice, Origin};
use farside_core::transfer::{Action, Kind, Piece};
use farside_core::window::Handle;
use farside_core::wire::{Refused, Writer};

use super::serve::{Server, read_failure};
use super::{BODY, Buffer, Contents, Lane, MAX_LANES, Order, Registry, SLOTS, Slot, State};
use crate::cross_memory::{self, Direction, Gather};
use crate::exposure::Entry;
use crate::latch::{Held, Latch};
use crate::pool::{Block, lock};
use crate::stats::{self, Recorder};
use crate::wait::{self, Manner};
use crate::{Error, Peer, Result};

/// How long an origin waits for a target that answered last time.
const PATIENCE: Duration = Duration::from_micros(8);
/// And for one that did not: long enough to notice that it listens again.
const SHORT_PATIENCE: Duration = Duration::from_nanos(1000);
/// What the kernel takes for each separate block of a cross-memory call.
const BLOCK_COST: Duration = Duration::from_nanos(150);
/// Roughly what it takes to get a target that sleeps, or waits for a core, to serve.
const WAKE_COST: Duration = Duration::from_micros(20);
/// From this length a block is copied once by the kernel, rather than twice through the ring. If
/// the target is not listening, so is any block longer than a batch.
const LONG_COPY: u64 = 128 << 10;
/// The fetches that can await their replies.
const FETCHES: usize = 1024;

static LANES: Registry<Outbound> = Registry::new();
/// Set when a batch is begun, with Release, so that the thread which clears it sees the lane busy.
static UNSENT: AtomicBool = AtomicBool::new(false);

/// This process's lane to one target, shared by all their windows.
pub(crate) struct Outbound {
    /// Guards `end`, where several threads may call.
    latch: Latch,
    /// Whether `end` has anything to send, collect or report.
    busy: AtomicBool,
    pid: u32,
    end: UnsafeCell<End>,
}

// SAFETY: `end` is reached only under `latch`, or by the one thread that calls.
unsafe impl Sync for Outbound {}

struct End {
    lane: &'static Lane,
    target: &'static Peer,
    pid: u32,
    engine: Origin<FETCHES>,
    /// The number and slot of the oldest batch whose replies have not been collected.
    oldest: u32,
    oldest_slot: usize,
    /// How many are posted from there on. The batch being filled is the next.
    posted: usize,
    filled: usize,
    filled_blocks: u32,
    reply_room: u64,
    /// The batch being filled, and the replies being read.
    batch: Buffer,
    replies: Buffer,
    /// The blocks in each posted batch, which decide what standing in for the target would cost.
    blocks: [u32; SLOTS],
    /// Whether the target served the last batch that was waited for.
    listening: bool,
    gather: RefCell<Gather>,
    /// The first refusal on each window, until a call on that window reports it.
    refusals: Vec<(Handle, Refused)>,
    /// What broke the lane. It never works again.
    broken: Option<Error>,
}

/// Sends one operation, with the lane to itself.
pub(crate) struct Sender<'a> {
    end: &'a mut End,
    /// Whether any request of the operation has been sent.
    begun: bool,
    _held: Option<Held<'a>>,
}

impl Outbound {
    /// The lane to `target`.
    #[inline(always)]
    pub(crate) fn to(target: &'static Peer) -> Result<&'static Self> {
        target.lane.get().map_or_else(|| Self::open(target), |lane| Ok(lane))
    }

    #[cold]
    fn open(target: &'static Peer) -> Result<&'static Self> {
        static OPENING: Mutex<()> = Mutex::new(());
        let (_opening, this) = (lock(&OPENING), Peer::this()?);
        if let Some(lane) = target.lane.get() {
            return Ok(lane);
        }
        if LANES.len() == MAX_LANES {
            return Err(Refusal::Full { what: "rings", limit: MAX_LANES }.into());
        }
        let block = Block::new(size_of::<Lane>() as u64, align_of::<Lane>() as u64)?;
        target.page.inbox.announce(this, block.place())?;
        let end = End {
            // SAFETY: zeros are an empty lane, and the block is never freed.
            lane: unsafe { block.leak().0.cast().as_ref() },
            target,
            pid: this.pid(),
            engine: Origin::new(),
            oldest: 0,
            oldest_slot: 0,
            posted: 0,
            filled: 0,
            filled_blocks: 0,
            reply_room: 0,
            batch: Buffer([0; BODY]),
            replies: Buffer([0; BODY]),
            blocks: [0; SLOTS],
            listening: true,
            gather: RefCell::default(),
            refusals: Vec::new(),
            broken: None,
        };
        let (latch, busy) = (Latch::default(), AtomicBool::new(false));
        let lane = LANES.push(Self { latch, busy, pid: this.pid(), end: UnsafeCell::new(end) });
        Ok(target.lane.get_or_init(|| lane))
    }

    #[inline(always)]
    fn lock(&self, threads: bool) -> Result<Sender<'_>> {
        Ok(self.enter(if threads { Some(self.latch.lock(self.pid)?) } else { None }))
    }

    #[inline(always)]
    fn enter<'a>(&'a self, held: Option<Held<'a>>) -> Sender<'a> {
        // SAFETY: `held` is this lane's latch, or there are no other threads. Nothing that a sender
        // does leads back here.
        Sender { end: unsafe { &mut *self.end.get() }, begun: false, _held: held }
    }

    /// Begins an operation, in a process that has calling `threads` or not.
    #[inline(always)]
    pub(crate) fn sender(&self, threads: bool) -> Result<Sender<'_>> {
        let sender = self.lock(threads)?;
        // Relaxed: whoever must complete the operation is ordered after it by the program.
        self.busy.store(true, Relaxed);
        UNSENT.store(true, Release);
        match &sender.end.broken {
            None => Ok(sender),
            Some(error) => Err(error.clone()),
        }
    }

    /// Posts the batch being filled, unless another thread is at work on the lane.
    pub(crate) fn dispatch(&self) {
        if self.busy.load(Relaxed) {
            match self.latch.try_lock(self.pid) {
                Some(held) => self.enter(Some(held)).end.post(),
                // That thread may leave a batch behind, and count on its next wait to send it.
                None => UNSENT.store(true, Release),
            }
        }
    }

    /// Completes the lane's operations, or if not `remotely` its fetches, and reports a refusal on
    /// `window`, whose target is `rank`.
    #[inline(never)]
    pub(crate) fn complete(
        &self,
        window: Handle,
        rank: usize,
        remotely: bool,
        threads: bool,
    ) -> Result<()> {
        // Pairs with the store below: another thread's collecting of this one's results is visible.
        if !self.busy.load(Acquire) {
            return Ok(());
        }
        let sender = self.lock(threads)?;
        let end = &mut *sender.end;
        if remotely || end.engine.fetching() != 0 {
            end.drain()?;
        }
        let refused = end.refusals.iter().position(|&(handle, _)| handle == window);
        let refusal = refused.map(|index| end.refusals.swap_remove(index).1);
        let idle = end.filled + end.posted == 0 && end.refusals.is_empty() && end.broken.is_none();
        self.busy.store(!idle, Release);
        match refusal {
            Some(refusal) => Err(refusal.error(rank).into()),
            None => end.broken.clone().map_or(Ok(()), Err),
        }
    }
}

/// Posts every batch that is being filled, so that no operation waits for a flush that the
/// program makes only after hearing back from the target.
#[inline]
pub(crate) fn send_batches() {
    if UNSENT.load(Relaxed) && UNSENT.swap(false, Acquire) {
        LANES.iter().for_each(Outbound::dispatch);
    }
}

impl Sender<'_> {
    /// Adds a piece of the operation, whose target blocks are displacements in bytes into the part
    /// that `rank` calls `window`.
    ///
    /// # Safety
    ///
    /// As for [`Origin::send`].
    #[inline(always)]
    pub(crate) unsafe fn send(
        &mut self,
        window: Handle,
        rank: usize,
        action: Action,
        piece: &Piece,
    ) -> Result<()> {
        let first = !self.begun;
        // SAFETY: the caller's promise, passed on.
        unsafe {
            if self.end.add(
                #[inline(always)]
                |engine, batch| engine.send_block(batch, window, action, piece, first, &Recorder),
            ) {
                stats::RING.add(first.into());
                self.end.filled_blocks += 1;
            } else {
                self.end.send_in_parts(window, rank, action, *piece, first)?;
            }
        }
        self.begun = true;
        Ok(())
    }
}

impl End {
    /// The slot `index` places after the oldest.
    #[inline(always)]
    fn slot(&self, index: usize) -> &'static Slot {
        &self.lane.slots[(self.oldest_slot + index) % SLOTS]
    }

    /// Lets `request` add to the batch being filled, if a slot is free, and says whether it did.
    #[inline(always)]
    fn add(&mut self, request: impl FnOnce(&mut Origin<FETCHES>, &mut Batch<'_>) -> bool) -> bool {
        if self.posted == SLOTS {
            return false;
        }

        let mut batch = Batch {
            requests: Writer::new(&mut self.batch.0, self.filled),
            reply_room: self.reply_room,
        };
        let added = request(&mut self.engine, &mut batch);
        (self.filled, self.reply_room) = (batch.requests.written(), batch.reply_room);
        added
    }

    /// The rest of [`Sender::send`], for a piece that the batch cannot take whole.
    #[inline(never)]
    unsafe fn send_in_parts(
        &mut self,
        window: Handle,
        rank: usize,
        action: Action,
        piece: Piece,
        mut first: bool,
    ) -> Result<()> {
        let long = if self.listening { LONG_COPY } else { BODY as u64 };
        if piece.len >= long && !action.kind.is_atomic() && self.target.cross_memory().is_ok() {
            stats::CROSS_MEMORY.add(first.into());
            // SAFETY: the promise made to `send`.
            return unsafe { self.copy_blocks(window, rank, action.kind, &piece) };
        }
        stats::RING.add(first.into());
        let mut cutter = piece.cut(action.unit());
        while cutter.next_byte().is_some() {
            let blocks = cutter.blocks_left();
            // SAFETY: the promise made to `send`.
            if self.add(|engine, batch| unsafe {
                engine.send(batch, window, action, &mut cutter, first, &Recorder)
            }) {
                first = false;
                self.filled_blocks += (blocks - cutter.blocks_left()) as u32;
            } else if self.filled != 0 {
                self.post();
            } else {
                // Every slot is posted, or some fetches must be answered first.
                self.collect()?;
            }
        }
        Ok(())
    }

    /// Posts the batch being filled, if it has anything.
    #[inline(always)]
    fn post(&mut self) {
        let (len, slot) = (self.filled, self.slot(self.posted));
        if len == 0 {
            return;
        }
        // SAFETY: a batch is begun only while a slot is free, and that is the origin's.
        unsafe { slot.write(&self.batch.0, len) };
        self.pass(Contents::Batch, len);
        (self.filled, self.reply_room) = (0, 0);
    }

    #[inline(always)]
    fn pass(&mut self, contents: Contents, len: usize) {
        let batch = self.oldest.wrapping_add(self.posted as u32);
        self.slot(self.posted).pass(State::posted(batch, contents, len));

        self.blocks[(self.oldest_slot + self.posted) % SLOTS] =
            std::mem::take(&mut self.filled_blocks);
        self.posted += 1;
        stats::RING_HIGH_WATER.raise(self.posted as u64);
        stats::FETCH_HIGH_WATER.raise(self.engine.fetching() as u64);
    }

    #[inline(always)]
    fn drain(&mut self) -> Result<()> {
        self.post();
        while self.posted != 0 {
            self.collect()?;
        }
        Ok(())
    }

    /// Waits for the oldest batch and takes its replies. A failure breaks the lane.
    fn collect(&mut self) -> Result<()> {
        let outcome = self.await_oldest().and_then(|state| {
            // SAFETY: a slot that has been served is the origin's.
            unsafe { self.slot(0).read(&mut self.replies, state.len()) };
            let replies = &self.replies.0[..state.len()];
            if state.contents() == Contents::Failed {
                return Err(read_failure(replies));
            }
            let refusals = &mut self.refusals;
            self.engine.receive(replies, &Recorder, |window, notice| {
                if let Notice::Refused(refusal) = notice
                    && refusals.iter().all(|&(handle, _)| handle != window)
                {
                    refusals.push((window, refusal));
                }
            })?;
            self.advance();
            Ok(())
        });
        outcome.inspect_err(|error| self.break_off(error))
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.oldest = self.oldest.wrapping_add(1);
        self.posted -= 1;
        if self.posted + self.filled != 0 {
            self.oldest_slot = (self.oldest_slot + 1) % SLOTS;
        }
    }

    #[cold]
    fn break_off(&mut self, error: &Error) {
        // Withdraw what is posted, or the target would apply it after its epoch has ended. The
        // claim is refused only if its holder has died.
        let _claim = self.lane.turn.0.claim.lock(self.pid);
        self.lane.slots.iter().for_each(|slot| slot.pass(State(0)));
        self.engine.abandon();
        (self.posted, self.filled) = (0, 0);
        self.broken = Some(error.clone());
    }

    /// Sees that the oldest batch is served, by the target if it answers in time.
    #[inline(always)]
    fn await_oldest(&mut self) -> Result<State> {
        let (slot, goal) = (self.slot(0), State::served(self.oldest, Contents::Batch, 0));
        let patience = match self.listening {
            _ if wait::is_crowded() && !self.listening => Duration::ZERO,
            true => PATIENCE,
            false => SHORT_PATIENCE,
        };
        let mut since = None;
        loop {
            for _ in 0..64 {
                let state = slot.state();
                if state.is_at(goal) {
                    self.listening = true;
                    return Ok(state);
                }
                // The target may be waiting for this process in the same way.
                super::serve();
            }
            let now = Instant::now();
            if now - *since.get_or_insert(now) >= patience {
                return self.insist(slot, goal);
            }
        }
    }

    /// Serves the oldest batch in the target's stead, or has its progress thread do so.
    #[cold]
    fn insist(&mut self, slot: &Slot, goal: State) -> Result<State> {
        let (lane, target) = (self.lane, self.target);
        let (claim, may_stand_in) = (&lane.turn.0.claim, target.cross_memory().is_ok());
        // A batch of many small blocks is worth a longer wait, in proportion.
        let cost = BLOCK_COST * self.blocks[self.oldest_slot % SLOTS];
        let deadline =
            (cost > WAKE_COST).then(|| Instant::now() + cost / if self.listening { 1 } else { 8 });
        // The waker's half of the bells' handshake.
        fence(SeqCst);
        if !may_stand_in {
            stats::PROGRESS_WAKES.add(1);
            target.page.progress_bell.0.ring();
        } else if deadline.is_some() || !wait::is_crowded() {
            // A target asleep inside farside has nothing better to do than serve what follows.
            target.page.bell.0.ring();
        }

        let mut stood_in = !may_stand_in;
        let served = || {
            let due = may_stand_in && deadline.is_none_or(|deadline| Instant::now() >= deadline);
            if let Some(held) = (due && claim.is_free()).then(|| claim.try_lock(self.pid)).flatten()
                && !slot.state().is_at(goal)
            {
                stood_in |= lane.serve(&held, target, Server::Origin(&self.gather));
                stats::TAKEOVERS.add(1);
            }
            slot.state().is_at(goal)
        };
        wait::until(Manner::Serving, served, || target.watch())?;
        self.listening = !stood_in;
        Ok(slot.state())
    }

    /// Puts or gets long blocks with the cross-memory calls.
    unsafe fn copy_blocks(
        &mut self,
        window: Handle,
        rank: usize,
        kind: Kind,
        piece: &Piece,
    ) -> Result<()> {
        self.drain()?;
        // While this is held, the target keeps whatever is found in its window below.
        let _copying = self.lane.copying.0.lock(self.pid)?;
        let entry =
            Entry::find(self.target, window).ok_or(Refusal::StaleWindow { handle: window.0 })?;
        if entry.size().is_none() {
            let address = piece.target.start;
            if !entry
                .region(self.target, address)?
                .is_some_and(|region| piece.lies_within(region.range()))
            {
                return Err(Refusal::NotAttached { kind, address, rank }.into());
            }
        }
        let local = if kind == Kind::Put { piece.origin } else { piece.result };
        (0..piece.count).try_for_each(|i| {
            let (origin, target) = (local.at(i), entry.address() + piece.target.at(i));
            // SAFETY: the target's block was checked above or at the caller, who vouches for the other.
            unsafe {
                self.copy(Order { origin, target, len: piece.len, put: (kind == Kind::Put).into() })
            }
        })
    }

    /// Copies one block, offering the target the second half. The lane is empty.
    unsafe fn copy(&mut self, whole: Order) -> Result<()> {
        let (pid, half) = (self.target.pid(), whole.len / 2);
        let direction = if whole.put == 1 { Direction::Write } else { Direction::Read };
        let rest = Order {
            origin: whole.origin + half,
            target: whole.target + half,
            len: whole.len - half,
            ..whole
        };
        // SAFETY: an empty lane's slots are the origin's, and an order fits the first line.
        unsafe { self.slot(0).inline.get().cast::<Order>().write(rest) };
        self.pass(Contents::Order, 0);

        // SAFETY: the caller vouches for both blocks.
        let first = unsafe { cross_memory::copy(pid, direction, whole.origin, whole.target, half) };
        // Even after a failure: the target may be at work on the origin's buffer.
        let answer = self.await_oldest().inspect_err(|error| self.break_off(error))?;
        self.advance();
        first?;
        if answer.contents() == Contents::Failed {
            // SAFETY: as above.
            unsafe { cross_memory::copy(pid, direction, rest.origin, rest.target, rest.len)? };
        }
        Ok(())
    }
}
