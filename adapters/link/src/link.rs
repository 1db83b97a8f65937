//! An origin's end of a channel, which all its windows and threads share.
//!
//! Its lock is held only for steps that do not wait, so whichever thread polls can send what is
//! left over and take the replies in. Every wait here ends in success or with the link broken, and
//! for no other reason: until then the link may use the caller's buffers.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};
use std::sync::{Mutex, MutexGuard, OnceLock};

use farside_core::ErrorClass;
use farside_core::collective::Fate;
use farside_core::engine::{Batch, Control};
use farside_core::handshake::Offer;
use farside_core::window::Handle;
use farside_shm::stats::Counter;
use farside_shm::{Error, Result, lock, wait};

use crate::end::End;
use crate::port::Port;
use crate::reactor::{Interest, Source};
use crate::{Backlog, Channel, fate, station, stats};

/// The links that have gathered requests since they last sent any.
static UNSENT: Backlog<&'static Link> = Backlog::new();

/// This process's link to one target. Requests gather in it until its channel is connected.
pub struct Link {
    end: Mutex<End>,
    /// How many flushes have been answered. Its Release publishes the results fetched before them.
    flushed: AtomicU64,
    /// What broke the link. It never works again.
    broken: OnceLock<(Fate, String)>,
    pub(crate) operations: &'static Counter,
}

impl Link {
    /// A link that has no channel yet, and counts its `operations`. It is never freed.
    pub fn new(operations: &'static Counter) -> &'static Self {
        let (flushed, broken) = (AtomicU64::new(0), OnceLock::new());
        Box::leak(Box::new(Self { end: Mutex::new(End::new()), flushed, broken, operations }))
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
        end.abandon();
        self.broken.get_or_init(|| (fate(error), error.to_string()));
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
        let (is_sent, emptied) = (end.is_empty(), end.emptied);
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
            UNSENT.with(|unsent| unsent.push(self));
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

    /// Whether all that was added before the first call has arrived, or never will. It does not wait,
    /// and keeps in `flush`, which is empty at first, the number of the flush that tells.
    pub(crate) fn has_drained(&self, window: Handle, flush: &mut Option<u64>) -> bool {
        if flush.is_none()
            && let Some(mut end) = self.try_enter(0, 0)
        {
            if end.dirty {
                end.control(window, Control::Flush);
                self.send(&mut end);
            }
            *flush = Some(end.flushes);
        }
        self.broken().is_some() || flush.is_some_and(|flush| self.has_flushed(flush))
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
    while UNSENT.may_have_any() {
        if let Some(link) = UNSENT.with(Vec::pop) {
            let mut end = link.end();
            end.listed = false;
            link.send(&mut end);
        }
    }
}
