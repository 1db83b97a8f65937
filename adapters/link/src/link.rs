//! An origin's end of a channel, which all its windows and threads share.
//!
//! Its lock is held only for steps that do not wait, so whichever thread polls can send what is
//! left over and take the replies in. Every wait here ends in success or with the link broken, and
//! for no other reason: until then the link may use the caller's buffers.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock};

use farside_core::ErrorClass;
use farside_core::collective::{Fate, Health};
use farside_core::engine::{Batch, Control, Notice, Origin};
use farside_core::handshake::Offer;
use farside_core::window::Handle;
use farside_core::wire::Writer;
use farside_shm::stats::{Counter, FETCH_HIGH_WATER, Recorder};
use farside_shm::{Error, Result, lock, wait};

use crate::port::{self, Buffer, CAPACITY, Port};
use crate::reactor::{Interest, Source};
use crate::{Channel, Span, station, stats};

/// The fetches that can await their replies.
pub(crate) const FETCHES: usize = 1024;

/// What any target can take, and so all that may be assumed before it has said.
const LEAST_OFFER: Offer = Offer { capacity: Batch::MIN as u32, streams: false };

/// The links that have gathered requests since they last sent any.
static UNSENT: Mutex<Vec<&'static Link>> = Mutex::new(Vec::new());
/// Whether that may have any. It changes under the list's lock, which orders everything else.
static ANY_UNSENT: AtomicBool = AtomicBool::new(false);

/// This process's link to one target. Requests gather in it until its channel is connected.
pub struct Link {
    end: Mutex<End>,
    /// How many flushes have been answered. Its Release publishes the results fetched before them.
    flushed: AtomicU64,
    /// What broke the link. It never works again.
    broken: OnceLock<(Fate, String)>,
    pub(crate) operations: &'static Counter,
}

/// What changes under a link's lock.
pub(crate) struct End {
    port: Option<Port>,
    outbox: Buffer,
    /// The user's bytes, which go after so many of the outbox's and before the rest.
    stream: Span,
    before_stream: usize,
    origin: Box<Origin<FETCHES>>,
    pub(crate) offer: Offer,
    /// Whether an operation is part of the way out, so that nothing else may be added.
    pub(crate) busy: bool,
    /// How many flushes have been added.
    pub(crate) flushes: u64,
    /// Whether anything has been added since the last of them.
    dirty: bool,
    /// Whether the channel has left some of the last write, so that a poll will send the rest.
    blocked: bool,
    /// How often it has taken everything.
    emptied: u64,
    /// Whether it is in [`UNSENT`].
    listed: bool,
    /// What the target has said of locks and refusals, until a call on that window takes it.
    notices: Vec<(Handle, Notice)>,
}

// SAFETY: the thread that set `stream` waits, with the bytes borrowed, until they have gone.
unsafe impl Send for End {}

impl End {
    /// Lets `request` add to a batch that the target can take.
    #[inline(always)]
    pub(crate) fn add<T>(
        &mut self,
        request: impl FnOnce(&mut Origin<FETCHES>, &mut Batch<'_>) -> T,
    ) -> T {
        self.dirty = true;
        self.outbox.fill(self.offer.capacity as usize, |bytes, len| {
            let mut batch = Batch { requests: Writer::new(bytes, *len), reply_room: 0 };
            let outcome = request(&mut self.origin, &mut batch);
            *len = batch.requests.written();
            outcome
        })
    }

    /// Has these bytes follow the requests so far. The caller keeps them until the end
    /// [has room](Self::has_room) again.
    pub(crate) fn set_stream(&mut self, start: *const u8, len: usize) {
        (self.stream, self.before_stream) =
            (Span { start: start.cast_mut(), len }, self.outbox.pending().len());
    }

    /// Adds a request that carries no data, for which [`has_room`](Self::has_room) was true.
    pub(crate) fn control(&mut self, window: Handle, control: Control) {
        let added = self.add(|_, batch| batch.control(window, control));
        assert!(added, "the outbox had room");
        if control == Control::Flush {
            (self.flushes, self.dirty) = (self.flushes + 1, false);
            stats::ROUND_TRIPS.add(1);
        }
    }

    /// Whether `bytes` of requests, `fetches` of which fetch, can be added after the last.
    #[inline(always)]
    pub(crate) fn has_room(&self, bytes: usize, fetches: usize) -> bool {
        self.stream.len == 0
            && self.outbox.room() >= bytes + Batch::MIN
            && self.origin.fetching() + fetches <= FETCHES
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.port.is_some()
    }

    /// Takes the first notice on `window` from which `wanted` makes something.
    #[inline]
    pub(crate) fn take<T>(
        &mut self,
        window: Handle,
        wanted: impl Fn(Notice) -> Option<T>,
    ) -> Option<T> {
        let mut notices = self.notices.iter().enumerate();
        let (index, found) = notices.find_map(|(index, &(about, notice))| {
            Some((index, wanted(notice).filter(|_| about == window)?))
        })?;
        self.notices.swap_remove(index);
        Some(found)
    }

    fn send(&mut self) -> io::Result<()> {
        let Some(port) = &mut self.port else { return Ok(()) };
        FETCH_HIGH_WATER.raise(self.origin.fetching() as u64);
        let pending = self.outbox.pending();
        let (before, after) = pending.split_at(self.before_stream);
        // SAFETY: the thread that set the stream is waiting for it to go.
        let [before, stream, after] =
            unsafe { port.send([Span::to_read(before), self.stream, Span::to_read(after)])? };
        self.outbox.consume(pending.len() - before.len - after.len);
        (self.before_stream, self.stream) = (before.len, stream);
        self.blocked = !self.outbox.is_empty() || self.stream.len != 0;
        self.emptied += u64::from(!self.blocked);
        port.want(if self.blocked { Interest::IN | Interest::OUT } else { Interest::IN })
    }

    /// Takes in the replies that have come, and returns whether any answered more than a probe.
    fn receive(
        &mut self,
        flushed: &AtomicU64,
        probes: &mut Vec<(Handle, Health)>,
    ) -> io::Result<bool> {
        let Self { port: Some(port), origin, notices, .. } = self else { return Ok(false) };
        let (mut news, fetching) = (false, origin.fetching());
        loop {
            let landing = origin.landing().map_or(Span::EMPTY, |(start, len)| Span { start, len });
            // SAFETY: a result stays valid until its fetch is over or the link has broken.
            let Some((landed, more)) = (unsafe { port.receive(landing)? }) else { break };
            if landed != 0 {
                origin.landed(landed);
                news = true;
            }
            let mut flushes = flushed.load(Relaxed);
            let read = origin.receive(port.inbox.pending(), &Recorder, |window, notice| {
                let is_refusal = |notice: &Notice| matches!(notice, Notice::Refused(refused) if !refused.is_of_lock());
                flushes += u64::from(matches!(notice, Notice::Flushed | Notice::Dropped));
                match notice {
                    Notice::Probed(health) => {
                        // A part on a device has no station, and so its failure is kept for `probe`.
                        if matches!(health, Health::Failed(_)) {
                            notices.retain(|(about, old)| *about != window || !matches!(old, Notice::Probed(_)));
                            notices.push((window, notice));
                        }
                        return probes.push((window, health));
                    }
                    Notice::Flushed => {}
                    // Only a window's first refusal is reported, so that they take bounded memory.
                    _ if is_refusal(&notice)
                        && notices.iter().any(|(about, old)| *about == window && is_refusal(old)) => {}
                    _ => notices.push((window, notice)),
                }
                news = true;
            });
            port.inbox.consume(read.map_err(io::Error::other)?);
            flushed.store(flushes, Release);
            if !more {
                break;
            }
        }
        Ok(news || origin.fetching() != fetching)
    }
}

impl Link {
    /// A link that has no channel yet, and counts its `operations`. It is never freed.
    pub fn new(operations: &'static Counter) -> &'static Self {
        let end = End {
            port: None,
            outbox: Buffer::new(CAPACITY),
            stream: Span::EMPTY,
            before_stream: 0,
            origin: Box::default(),
            offer: LEAST_OFFER,
            busy: false,
            flushes: 0,
            dirty: false,
            blocked: false,
            emptied: 0,
            listed: false,
            notices: Vec::new(),
        };
        let (flushed, broken) = (AtomicU64::new(0), OnceLock::new());
        Box::leak(Box::new(Self { end: Mutex::new(end), flushed, broken, operations }))
    }

    /// Gives the link its channel, whose target has made `offer`, or the reason that it has none.
    pub fn connect(&'static self, outcome: io::Result<(Box<dyn Channel>, Offer)>) {
        self.step(&mut lock(&self.end), |end| {
            let (channel, offer) = outcome?;
            stats::CONNECTIONS.add(1);
            end.port = Some(Port::open(channel, Source::Link(self).enlist())?);
            end.offer = offer;
            end.send()
        });
        wait::wake();
    }

    /// Waits until the link has its channel. The error says why it has none.
    pub fn connected(&self) -> Result<()> {
        self.wait(End::is_connected).map(drop)
    }

    /// What became of the target and how that showed, if the link has broken.
    #[inline]
    pub fn broken(&self) -> Option<&(Fate, String)> {
        self.broken.get()
    }

    #[inline(always)]
    fn check(&self) -> Result<()> {
        self.broken().map_or(Ok(()), |(_, why)| Err(Error::new(ErrorClass::ProcFailed, why)))
    }

    /// Does something on the channel, and breaks the link if that fails.
    #[inline(always)]
    fn step<T>(&self, end: &mut End, step: impl FnOnce(&mut End) -> io::Result<T>) -> Option<T> {
        step(end).map_err(|error| self.break_off(end, &error)).ok()
    }

    #[cold]
    fn break_off(&self, end: &mut End, error: &io::Error) {
        end.origin.abandon();
        (end.port, end.stream) = (None, Span::EMPTY);
        self.broken.get_or_init(|| (port::fate(error), error.to_string()));
        wait::wake();
    }

    /// The end, once it is `ready`.
    #[inline(never)]
    pub(crate) fn wait(&self, ready: impl Fn(&End) -> bool) -> Result<MutexGuard<'_, End>> {
        let mut held = None;
        let done = || {
            let mut end = lock(&self.end);
            // Another thread may have left requests for later, and be waiting for this one.
            if !ready(&end) && !end.blocked {
                self.send(&mut end);
            }
            held = Some(end).filter(|end| ready(end) || self.broken().is_some());
            held.is_some()
        };
        wait::block(done, || Ok(()))?;
        self.check().map(|()| held.expect("the wait ends with the lock held"))
    }

    /// The end, with room for a few requests.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<MutexGuard<'_, End>> {
        let is_free = |end: &End| !end.busy && end.has_room(Batch::MIN, 0);
        let end = lock(&self.end);
        if is_free(&end) && self.broken().is_none() {
            return Ok(end);
        }
        drop(end);
        self.wait(is_free)
    }

    /// The end, if nothing stands in the way of adding `bytes` of requests and as many `fetches`.
    pub(crate) fn try_enter(&self, bytes: usize, fetches: usize) -> Option<MutexGuard<'_, End>> {
        let mut end = lock(&self.end);
        if !end.has_room(bytes, fetches) {
            self.send(&mut end);
        }
        Some(end).filter(|end| !end.busy && end.has_room(bytes, fetches) && self.broken().is_none())
    }

    /// Waits until the channel has taken every request so far, or the link has broken.
    pub(crate) fn await_sent(&self) {
        let end = self.end();
        let (is_sent, emptied) = (end.outbox.is_empty(), end.emptied);
        drop(end);
        if !is_sent {
            drop(self.wait(|end| end.emptied != emptied));
        }
    }

    /// The end, as it is.
    pub(crate) fn end(&self) -> MutexGuard<'_, End> {
        lock(&self.end)
    }

    /// Sends what the channel takes now. The rest follows when a poll finds room.
    #[inline]
    pub(crate) fn send(&self, end: &mut End) {
        let was_blocked = end.blocked;
        self.step(end, End::send);
        if was_blocked && !end.blocked {
            wait::wake();
        }
    }

    /// Leaves the requests to the next flush or wait.
    #[inline(always)]
    pub(crate) fn send_later(&'static self, end: &mut End) {
        if !std::mem::replace(&mut end.listed, true) {
            let mut unsent = lock(&UNSENT);
            unsent.push(self);
            ANY_UNSENT.store(true, Relaxed);
        }
    }

    /// Whether so many flushes have been answered.
    #[inline(always)]
    pub(crate) fn has_flushed(&self, flushes: u64) -> bool {
        self.flushed.load(Acquire) >= flushes
    }

    /// Sees that flush number `flush` is on its way.
    #[inline]
    pub(crate) fn request_flush(&self, window: Handle, flush: u64) -> Result<()> {
        let mut end = self.enter()?;
        if end.flushes < flush {
            end.control(window, Control::Flush);
        }
        self.send(&mut end);
        Ok(())
    }

    /// Waits for the answer to flush number `flush`.
    #[inline]
    pub(crate) fn await_flush(&self, flush: u64) -> Result<()> {
        wait::block(|| self.has_flushed(flush) || self.broken().is_some(), || Ok(()))?;
        if self.has_flushed(flush) { Ok(()) } else { self.check() }
    }

    /// Flushes whatever has been added, if that needs no waiting, and gives the flush's number.
    pub(crate) fn try_flush(&self, window: Handle) -> Option<u64> {
        let mut end = self.try_enter(0, 0)?;
        if end.dirty {
            end.control(window, Control::Flush);
            self.send(&mut end);
        }
        Some(end.flushes)
    }

    /// Does what the reactor has found possible, and returns whether that was of any use.
    pub(crate) fn pump(&self, ready: Interest) -> bool {
        let (mut probes, writable) = (Vec::new(), ready.contains(Interest::OUT));
        let news = self.step(&mut lock(&self.end), |end| {
            let news = ready != Interest::OUT && end.receive(&self.flushed, &mut probes)?;
            if writable {
                end.send()?;
            }
            Ok(news || writable)
        });
        // Outside the lock, because a thread that serves a station may need this link.
        probes.into_iter().for_each(|(window, health)| station::probed(window, self, health));
        news.unwrap_or(true)
    }

    /// Does something to the port, if there is one.
    pub(crate) fn tend(&self, tend: impl FnOnce(&mut Port) -> io::Result<()>) {
        self.step(&mut lock(&self.end), |end| end.port.as_mut().map_or(Ok(()), tend));
    }
}

/// Sends what every link has gathered.
#[inline]
pub(crate) fn send_gathered() {
    while ANY_UNSENT.load(Relaxed) {
        let mut unsent = lock(&UNSENT);
        let link = unsent.pop();
        ANY_UNSENT.store(!unsent.is_empty(), Relaxed);
        drop(unsent);
        if let Some(link) = link {
            let mut end = link.end();
            end.listed = false;
            link.send(&mut end);
        }
    }
}
