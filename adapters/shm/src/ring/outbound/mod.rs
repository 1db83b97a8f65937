//! An origin's side of a ring: one lane to each target, which its windows and threads share.

mod batches;
mod bulk;
mod long_copy;
mod probe;
mod takeover;

use std::cell::{RefCell, UnsafeCell};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use farside_core::Error as Refusal;
use farside_core::engine::Origin;
use farside_core::transfer::{Action, List, Piece};
use farside_core::window::Handle;
use farside_core::wire::Refused;

use self::bulk::{BULK, Races};
use self::probe::Finding;
use self::takeover::Experience;
use super::{BODY, Buffer, Lane, MAX_LANES, Registry, SLOTS};
use crate::cross_memory::Gather;
use crate::latch::{Held, Latch};
use crate::pool::Block;
use crate::stats::{self, Recorder};
use crate::{Error, Peer, Result, lock, network};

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

/// The origin's state of a lane.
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
    races: Races,
    finding: Finding,
    experience: Experience,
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
            races: Races::default(),
            finding: Finding::NONE,
            experience: Experience::NONE,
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

    /// Posts the batch being filled.
    pub(crate) fn post(&self, threads: bool) -> Result<()> {
        self.lock(threads).map(|sender| sender.end.post())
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
            end.probe_if_due()?;
        }
        let outcome = end.report(window, rank);
        let idle = end.filled + end.posted == 0 && end.refusals.is_empty() && end.broken.is_none();
        self.busy.store(!idle, Release);
        outcome
    }
}

impl End {
    /// Gives up any refusal on `window`, whose target is `rank`, or else what broke the lane.
    #[inline(always)]
    fn report(&mut self, window: Handle, rank: usize) -> Result<()> {
        match self.refusals.iter().position(|&(handle, _)| handle == window) {
            Some(index) => Err(self.refusals.swap_remove(index).1.error(rank).into()),
            None => self.broken.clone().map_or(Ok(()), Err),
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
    if let Some(network) = network::joined() {
        network.send();
    }
}

impl Sender<'_> {
    /// Adds the pieces of a list.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send).
    #[inline(never)]
    pub(crate) unsafe fn send_list(
        &mut self,
        window: Handle,
        rank: usize,
        action: Action,
        mut list: List<'_>,
    ) -> Result<()> {
        /// Enough to spread the cost of a batch, and few enough that the target soon has work.
        const MOST: u32 = 400;
        while let Some(piece) = list.next() {
            let mut sent = 0;
            // SAFETY: the caller's promise, passed on.
            unsafe {
                self.send(window, rank, action, &piece)?;
                self.end.add(|engine, batch| {
                    // The commonest kind has a loop of its own.
                    sent = match action {
                        Action::PUT => engine.send_repeats(
                            batch,
                            (window, Action::PUT),
                            &mut list,
                            MOST,
                            &Recorder,
                        ),
                        _ => {
                            engine.send_repeats(batch, (window, action), &mut list, MOST, &Recorder)
                        }
                    };
                    sent != 0
                });
            }
            self.end.filled_blocks += sent;
            if sent == MOST {
                self.end.post();
            }
        }
        Ok(())
    }

    /// Completes the pieces so far. Even if that fails, no result is written later.
    pub(crate) fn settle(&mut self, window: Handle, rank: usize) -> Result<()> {
        self.end.drain()?;
        self.end.report(window, rank)
    }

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
            if piece.len < BULK
                && self.end.add(
                    #[inline(always)]
                    |engine, batch| {
                        engine.send_block(batch, window, action, piece, first, &Recorder)
                    },
                )
            {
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
