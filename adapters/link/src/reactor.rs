//! Finds the channels that have work, for a thread that polls and for the progress thread.
//!
//! A thread that sleeps on a socket is woken by each packet, which costs more than serving it. So
//! the progress thread *stands back*, on a timer, for as long as other threads keep polling.
//!
//! The counts and flags here only decide who polls, and any thread may. So they are relaxed, and
//! racing threads may lose updates.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use farside_shm::network::{self, Network};
use farside_shm::{Alarm, Error, Result, lock, spawn_helper, wait};
pub use rustix::event::epoll::EventFlags as Interest;
use rustix::event::epoll::{self, EventData};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd};

use crate::hot::Hot;
use crate::inbound::{self, Inbound};
use crate::link::{self, Link};
use crate::port::Port;
use crate::{Driver, driver, remote, station};

/// The polls after which other threads tell the progress thread to stand back.
const POLLS_TO_TAKE_OVER: u32 = 64;
/// One poll in so many notes the time.
const POLLS_PER_STAMP: u32 = 16;
/// It stands back for as long as, whenever it wakes, the last such time is this recent.
const RECENT: Duration = Duration::from_micros(150);
/// Its first and its longest nap meanwhile. Each costs the poller tens of microseconds in a virtual
/// machine, and the last delays a request that comes just after the polling has stopped. They double,
/// so that delay is no longer than the polling lasted.
const FIRST_NAP: Duration = Duration::from_micros(250);
const LONGEST_NAP: Duration = Duration::from_millis(8);
/// How many glances look at the channels after traffic.
const WARM_GLANCES: u32 = 4096;
/// While all the traffic is on hot sockets or on drivers' channels, one poll in so many asks epoll.
const POLLS_PER_CALL: u32 = 16;
/// For how many polls after epoll has found work each of them asks it.
const BUSY_POLLS: u32 = 64;

/// What a descriptor belongs to.
pub(crate) enum Source {
    Link(&'static Link),
    Inbound(&'static Inbound),
    Alarm,
}

impl Source {
    /// Keeps the source for good, and has its channel checked from now on.
    pub(crate) fn enlist(self) -> &'static Self {
        let source = Box::leak(Box::new(self));
        lock(&SOURCES).push(source);
        source
    }

    fn tend(&self, tend: impl FnOnce(&mut Port) -> io::Result<()>) {
        match self {
            Self::Link(link) => link.tend(tend),
            Self::Inbound(inbound) => inbound.tend(tend),
            Self::Alarm => {}
        }
    }

    pub(crate) fn set_hot(&self, hot: bool) {
        self.tend(|port| port.set_hot(hot));
    }

    fn data(&'static self) -> EventData {
        EventData::new_ptr(std::ptr::from_ref(self).cast_mut().cast())
    }
}

static SOURCES: Mutex<Vec<&'static Source>> = Mutex::new(Vec::new());
static REACTOR: OnceLock<Reactor> = OnceLock::new();

struct Reactor {
    epoll: OwnedFd,
    alarm: Alarm,
    /// Wakes the progress thread alone.
    nudge: OwnedFd,
    /// Whether the progress thread sleeps on the channels, or is about to.
    attending: AtomicBool,
    /// The polls by other threads since it last looked, and ever.
    polls: AtomicU32,
    all_polls: AtomicU32,
    /// When they last polled, in microseconds from `epoch`, or 0 if they have handed over since.
    stamp: AtomicU64,
    epoch: Instant,
    warmth: AtomicU32,
    /// Whether any channel has had a descriptor.
    has_sockets: AtomicBool,
    hot: Hot,
    /// The polls since epoll last found work.
    quiet: AtomicU32,
}

/// Starts serving channels, each of which is [checked](crate::Channel::check) once a `period`. Later
/// calls do nothing.
pub fn start(period: Duration) -> Result<()> {
    static STARTED: OnceLock<Result<()>> = OnceLock::new();
    let start = || {
        let refused = |cause| Error::system("watch descriptors", cause);
        let reactor = Reactor {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).map_err(refused)?,
            alarm: Alarm::install()?,
            nudge: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(refused)?,
            attending: AtomicBool::new(true),
            polls: AtomicU32::new(0),
            all_polls: AtomicU32::new(0),
            stamp: AtomicU64::new(0),
            epoch: Instant::now(),
            warmth: AtomicU32::new(0),
            has_sockets: AtomicBool::new(false),
            hot: Hot::default(),
            quiet: AtomicU32::new(0),
        };
        epoll::add(&reactor.epoll, &reactor.alarm, Source::Alarm.data(), Interest::IN)
            .map_err(refused)?;
        let reactor = REACTOR.get_or_init(|| reactor);
        network::join(reactor);
        spawn_helper("farside-link", move || reactor.run(period))
    };
    STARTED.get_or_init(start).clone()
}

fn reactor() -> &'static Reactor {
    REACTOR.get().expect("an adapter calls `start` before it makes a channel")
}

fn epoll() -> &'static OwnedFd {
    &reactor().epoll
}

/// Has glances look at the channels, because a reply is due.
pub(crate) fn expect_traffic() {
    reactor().warmth.store(WARM_GLANCES, Relaxed);
}

pub(crate) fn nudge() {
    let _ = rustix::io::write(&reactor().nudge, &1u64.to_ne_bytes());
}

/// Serves the channels once, for a thread that waits in an adapter. Returns whether any had work.
pub fn poll() -> bool {
    REACTOR.get().is_some_and(Network::poll)
}

pub(crate) fn watch(descriptor: BorrowedFd<'_>, source: &'static Source) -> io::Result<()> {
    reactor().has_sockets.store(true, Relaxed);
    Ok(epoll::add(epoll(), descriptor, source.data(), Interest::IN)?)
}

pub(crate) fn rewatch(
    descriptor: BorrowedFd<'_>,
    source: &'static Source,
    interest: Interest,
) -> io::Result<()> {
    Ok(epoll::modify(epoll(), descriptor, source.data(), interest)?)
}

/// Closing a descriptor is not enough: a forked child may have it too.
pub(crate) fn unwatch(descriptor: BorrowedFd<'_>) {
    let _ = epoll::delete(epoll(), descriptor);
}

impl Reactor {
    #[inline]
    fn pump(&self, source: &'static Source, ready: Interest) -> bool {
        match source {
            Source::Link(link) => link.pump(ready),
            Source::Inbound(inbound) => inbound.pump(ready),
            Source::Alarm => {
                self.alarm.silence();
                inbound::grant()
            }
        }
    }

    /// Gives each channel that is ready a turn, and returns whether any had work. Unless it is
    /// `thorough`, it may leave out those that have been quiet.
    fn turn(&self, thorough: bool) -> bool {
        let spun = self.hot.poll(|source| self.pump(source, Interest::IN));
        let quiet = self.quiet.load(Relaxed).wrapping_add(1);
        self.quiet.store(quiet, Relaxed);
        let descriptors = thorough
            || quiet.is_multiple_of(POLLS_PER_CALL)
            || spun.map_or(self.has_sockets.load(Relaxed), |worked| !worked && quiet < BUSY_POLLS);
        let mut worked = spun == Some(true);
        for driver in driver::all() {
            driver.poll(&mut |watcher, ready| worked |= self.pump(watcher.0, ready));
        }
        let mut events = [MaybeUninit::uninit(); 32];
        if descriptors
            && let Ok((ready, _)) =
                epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()))
        {
            for &mut epoll::Event { flags, data, .. } in ready {
                // SAFETY: every descriptor was added with a source that is never freed.
                let source = unsafe { &*data.ptr().cast::<Source>() };
                if self.pump(source, flags) {
                    worked = true;
                    self.quiet.store(0, Relaxed);
                    if !thorough && !matches!(source, Source::Alarm) {
                        self.hot.heat(source, || !self.attending.load(Relaxed));
                    }
                }
            }
        }
        if worked {
            self.warmth.store(WARM_GLANCES, Relaxed);
            remote::advance_claims();
            // Requests may have been gathering behind one that has just been answered.
            link::send_gathered();
            wait::wake();
        }
        worked
    }

    /// Has the progress thread attend, or stand back.
    fn set_attending(&self, attending: bool) {
        if self.attending.swap(attending, Relaxed) != attending {
            nudge();
        }
    }

    /// Sleeps for at most `limit`, until nudged, or if `attending` until a channel is ready. Returns
    /// whether it was nudged.
    fn sleep(&'static self, attending: bool, limit: Duration) -> bool {
        let readable = |descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
        let mut watched: [_; 2 + driver::LIMIT] =
            std::array::from_fn(|_| readable(self.nudge.as_fd()));
        let mut count = 1;
        if attending {
            self.hot.cool();
            for descriptor in driver::all().map(Driver::arm).chain([Some(self.epoll.as_fd())]) {
                let Some(descriptor) = descriptor else { return false };
                watched[count] = readable(descriptor);
                count += 1;
            }
        }
        let limit = Timespec::try_from(limit).unwrap_or_default();
        let _ = rustix::event::poll(&mut watched[..count], Some(&limit));
        !watched[0].revents().is_empty() && rustix::io::read(&self.nudge, &mut [0; 8]).is_ok()
    }

    /// The progress thread.
    fn run(&'static self, period: Duration) {
        let (mut checked, mut nap) = (Instant::now(), FIRST_NAP);
        loop {
            let (attending, start) = (self.attending.load(Relaxed), Instant::now());
            self.polls.store(0, Relaxed);
            let rest = if attending { period.saturating_sub(start - checked) } else { nap };
            let grace = station::fail_windows_of_ended().unwrap_or(rest);
            let nudged = self.sleep(attending, rest.min(grace));
            let polled = Duration::from_micros(self.stamp.load(Relaxed));
            let brisk = self.epoch.elapsed() < polled + RECENT;
            if attending {
                self.turn(true);
            }
            if !nudged {
                // If a thread has handed over meanwhile, its nudge ends the next sleep.
                let _ = self.attending.compare_exchange(attending, !brisk, Relaxed, Relaxed);
            }
            nap = if attending { FIRST_NAP } else { (2 * nap).min(LONGEST_NAP) };
            if checked.elapsed() >= period {
                checked = Instant::now();
                self.check();
            }
        }
    }

    fn check(&self) {
        let sources = lock(&SOURCES).clone();
        sources.into_iter().for_each(|source| source.tend(Port::check));
        // A peer that is out of descriptors cannot sound the alarm.
        inbound::grant();
        station::note_dead_neighbours();
    }
}

impl Network for Reactor {
    fn send(&self) {
        remote::advance_claims();
        link::send_gathered();
        driver::all().for_each(Driver::send);
    }

    fn poll(&self) -> bool {
        let polls = self.polls.load(Relaxed).saturating_add(1);
        self.polls.store(polls, Relaxed);
        let all_polls = self.all_polls.load(Relaxed).wrapping_add(1);
        self.all_polls.store(all_polls, Relaxed);
        if all_polls.is_multiple_of(POLLS_PER_STAMP) {
            self.stamp.store(self.epoch.elapsed().as_micros() as u64, Relaxed);
        }
        if polls >= POLLS_TO_TAKE_OVER && self.attending.load(Relaxed) {
            self.set_attending(false);
        }
        self.turn(false)
    }

    fn glance(&self) -> bool {
        let Some(warmth) = self.warmth.load(Relaxed).checked_sub(1) else { return false };
        self.warmth.store(warmth, Relaxed);
        let worked = self.poll();
        if warmth == 0 && !worked {
            self.hand_over();
        }
        worked
    }

    fn hand_over(&self) -> Duration {
        self.polls.store(0, Relaxed);
        self.stamp.store(0, Relaxed);
        self.set_attending(true);
        remote::advance_claims()
    }
}
