//! One-sided access to one peer: its keys, and the completion of what was aimed at it.

mod atomics;
mod copies;

use std::time::{Duration, Instant};

use farside_core::transfer::{Action, Kind, Walkable};
use farside_tcp::Connection;
use rdma_mummy_sys::ibv_sge;
use rustix::event::{PollFd, PollFlags, poll};

use crate::device::Events;
use crate::send_queue::{Remote, SendQueue, Work};
use crate::{Device, Error, Key, Result, setup, stats};

const REQUESTS: i32 = 256;
const SPANS: i32 = 8;
/// A chain this long, or with this many bytes, is posted before more is added, so that the device
/// works while the program goes on issuing.
const CHAIN_REQUESTS: usize = 96;
const CHAIN_BYTES: u64 = 32 << 10;
/// How long a wait keeps its core when there are cores to spare, and how long before it sleeps.
const SPIN: Duration = Duration::from_micros(20);
const YIELD: Duration = Duration::from_millis(1);

/// Stands for the operations up to some point, which can then be completed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ticket {
    /// The last request that brings a result, and the last of any kind.
    pub(crate) fetch: u64,
    pub(crate) any: u64,
}

/// The origin's end of a connection for RDMA reads, writes and atomics.
///
/// Its first failure ends it. The device has then stopped touching the caller's memory, and every
/// operation that was not complete is in error.
pub struct Path {
    live: Result<Live>,
    /// After a failure, how far requests had completed, and how far they were known to be in place.
    reached: Ticket,
}

struct Live {
    device: &'static Device,
    /// Before the channel that it reports to.
    queue: SendQueue,
    events: Events,
    socket: Connection,
    /// A byte of the newest write or atomic, unless a read has been issued since.
    unread: Option<Remote>,
    /// The newest read. Once that completes, the target's processor can see all before it.
    last_read: u64,
    /// The newest read that is known to have completed.
    settled: u64,
    last_fetch: u64,
    atomics: atomics::InFlight,
    /// The most of the user's memory that one registration covers.
    registration_len: u64,
    /// The last requests of the two newest such registrations.
    registered: [u64; 2],
}

impl Path {
    /// Connects to the process that [accepts](Device::accept) the other end of `socket`.
    pub fn dial(device: &'static Device, socket: Connection) -> Result<Self> {
        let hardware = &device.hardware;
        let events = Events::new(&hardware.context)?;
        let queue = SendQueue::new(hardware, &device.inbox, (REQUESTS, SPANS), &events)?;
        setup::open_path(&socket, hardware, &queue.pair)?;
        let live = Live {
            device,
            queue,
            events,
            socket,
            unread: None,
            last_read: 0,
            settled: 0,
            last_fetch: 0,
            atomics: atomics::InFlight::default(),
            registration_len: copies::registration_len(hardware),
            registered: [0; 2],
        };
        Ok(Self { live: Ok(live), reached: Ticket::default() })
    }

    /// Whether the path has ended.
    pub fn has_failed(&self) -> bool {
        self.live.is_err()
    }

    #[inline]
    fn with<T>(&mut self, work: impl FnOnce(&mut Live) -> Result<T>) -> Result<T> {
        let live = self.live.as_mut().map_err(|error| error.clone())?;
        let error = match work(live) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        self.reached = Ticket { fetch: live.queue.completed(), any: live.settled };
        self.live = Err(error.clone());
        Err(error)
    }

    /// The key to the peer's exposure of `window` that begins last at or before `address`. The peer
    /// may have to register the memory first.
    pub fn key(&mut self, window: u32, address: u64) -> Result<Key> {
        self.with(|live| setup::find_key(&live.socket, window, address))
    }

    /// Issues a put, a get, or an atomic operation for which [`is_atomic`](Self::is_atomic) holds of
    /// every element. The pieces' targets count from `start`, an address at the peer. The origin's
    /// buffer is free when this returns.
    ///
    /// # Safety
    ///
    /// `key` is usable and covers the targets. The origin's blocks may be read during the call, and
    /// the results' written until the ticket is complete or the path has failed.
    pub unsafe fn operate(
        &mut self,
        action: Action,
        (key, start): (&Key, u64),
        pieces: &impl Walkable,
    ) -> Result<Ticket> {
        self.with(|live| {
            // SAFETY: the caller's promises, passed on.
            unsafe {
                match action.kind {
                    Kind::Put => live.put(key.remote, start, pieces),
                    Kind::Get => live.get(key.remote, start, pieces),
                    _ => pieces.try_each(start, |piece| live.update(action, key.remote, piece)),
                }?;
            }
            Ok(Ticket { fetch: live.last_fetch, any: live.queue.issued() })
        })
    }

    /// Posts what has been issued. If it is to complete `remotely`, that begins too, so that the
    /// round trips to several peers overlap.
    pub fn dispatch(&mut self, remotely: bool) -> Result<()> {
        self.with(|live| {
            if remotely {
                live.read_back()?;
            }
            live.queue.ring()
        })
    }

    /// Waits until the results of `ticket` are in place, and if `remotely` until the target's
    /// processor can see its changes.
    pub fn complete(&mut self, ticket: Ticket, remotely: bool) -> Result<()> {
        let outcome = self.with(|live| match remotely {
            true if ticket.any <= live.settled => Ok(()),
            true => live.settle(),
            false => live.wait_for(ticket.fetch),
        });
        // What was complete before a failure stays so.
        let reached = if remotely {
            ticket.any <= self.reached.any
        } else {
            ticket.fetch <= self.reached.fetch
        };
        if reached { Ok(()) } else { outcome }
    }

    /// Like [`complete`](Self::complete) for the results alone, but `None` where that would wait.
    pub fn fetched(&mut self, ticket: Ticket) -> Option<Result<()>> {
        let is_under_way = |live: &mut Live| {
            live.queue.ring().and_then(|()| live.reap())?;
            Ok(live.queue.completed() < ticket.fetch)
        };
        (self.with(is_under_way) != Ok(true)).then(|| self.complete(ticket, false))
    }

    /// Waits until the peer's device has acknowledged a packet of the largest size, which a switch
    /// may drop although it passes small ones. The peer discards it.
    pub fn probe(&mut self) -> Result<()> {
        self.with(|live| {
            live.make_room()?;
            let span = live.stage(live.device.port().packet_len(), 1)?;
            // SAFETY: the span is staged.
            unsafe { live.push(Work::Send { immediate: 0 }, span) };
            live.wait_for(live.queue.issued())
        })
    }
}

impl Live {
    /// Makes room for one more request.
    #[inline]
    fn make_room(&mut self) -> Result<()> {
        let (requests, bytes) = self.queue.unposted();
        if requests >= CHAIN_REQUESTS || bytes >= CHAIN_BYTES {
            self.queue.ring()?;
            self.reap()?;
        }
        if self.queue.room() == 0 { self.wait_for(self.queue.completed() + 1) } else { Ok(()) }
    }

    /// Up to `len` staged bytes for the next request: all of them, unless the ring is smaller and
    /// cannot grow.
    #[inline]
    fn stage(&mut self, mut len: u64, alignment: u64) -> Result<ibv_sge> {
        loop {
            if let Some(span) = self.queue.stage(len, alignment) {
                return Ok(span);
            }
            len = len.min(self.queue.staging_size());
            if self.queue.completed() < self.queue.issued() {
                self.wait_for(self.queue.completed() + 1)?;
            }
        }
    }

    /// Adds a request, and keeps track of what a flush must do about it.
    ///
    /// # Safety
    ///
    /// As for [`SendQueue::push`].
    #[inline]
    unsafe fn push(&mut self, work: Work, span: ibv_sge) {
        // SAFETY: the caller's promise, passed on.
        unsafe { self.queue.push(work, span) };
        match work {
            Work::Write(at) | Work::Atomic { at, .. } => self.unread = Some(at),
            Work::Read(_) => (self.unread, self.last_read) = (None, self.queue.issued()),
            Work::Send { .. } => {}
        }
    }

    /// Follows the newest write with a read, unless one does already.
    ///
    /// A write completes when the peer's device has it, which may be before its memory does. A
    /// read's reply cannot overtake earlier writes, in the device or on its bus. One of no bytes
    /// need not cross that bus, so this reads one.
    fn read_back(&mut self) -> Result<()> {
        let Some(at) = self.unread else { return Ok(()) };
        if self.queue.room() == 0 {
            self.wait_for(self.queue.completed() + 1)?;
        }
        let span = self.stage(1, 1)?;
        // SAFETY: the span is staged.
        unsafe { self.push(Work::Read(at), span) };
        Ok(())
    }

    /// Waits until the target's processor can see everything issued so far.
    fn settle(&mut self) -> Result<()> {
        self.read_back()?;
        self.wait_for(self.last_read)
    }

    #[inline]
    fn reap(&mut self) -> Result<()> {
        let outcome = self.queue.reap();
        if self.last_read <= self.queue.completed() {
            self.settled = self.last_read;
        }
        outcome
    }

    /// Waits for request `number`. That needs nothing of the peer's processor.
    fn wait_for(&mut self, number: u64) -> Result<()> {
        if number <= self.queue.completed() {
            return Ok(());
        }
        self.queue.ring()?;
        stats::ROUND_TRIPS.add(1);
        let mut since = None;
        loop {
            for _ in 0..16 {
                self.reap()?;
                if number <= self.queue.completed() {
                    return Ok(());
                }
            }
            if farside_link::poll() {
                continue;
            }
            match since.get_or_insert_with(Instant::now).elapsed() {
                waited if waited > YIELD => self.sleep(number)?,
                waited if waited > SPIN || farside_shm::wait::is_crowded() => {
                    std::thread::yield_now()
                }
                _ => {}
            }
        }
    }

    /// Sleeps on the completion channel, unless request `number` is complete. The peer says nothing
    /// unasked, so a socket that is readable has closed.
    #[cold]
    fn sleep(&mut self, number: u64) -> Result<()> {
        self.queue.completions.arm()?;
        self.reap()?;
        if number <= self.queue.completed() {
            return Ok(());
        }
        let events = self.events.descriptor();
        let mut watched =
            [PollFd::new(&events, PollFlags::IN), PollFd::new(&*self.socket, PollFlags::IN)];
        match poll(&mut watched, None) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(cause) => return Err(Error::system("wait for a completion", cause)),
        }
        let closed = !watched[1].revents().is_empty();
        self.events.clear();
        self.reap()?;
        if closed && self.queue.completed() < number {
            let cause = self.socket.take_error().ok().flatten();
            return Err(setup::gone(cause.unwrap_or(std::io::ErrorKind::UnexpectedEof.into())));
        }
        Ok(())
    }
}
