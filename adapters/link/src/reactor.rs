//! Finds the channels that have work, for a thread that polls and for the progress thread.
//!
//! A thread that sleeps on a socket is woken by each packet, which costs more than serving it. So
//! the progress thread *stands back*, on a timer, for as long as other threads poll briskly.
//!
//! The counts and flags here only decide who polls, and any thread may. So they are relaxed, and
//! racing threads may lose updates.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use farside_shm::network::{self, Network};
use farside_shm::{Alarm, Error, Result, lock, spawn_helper, wait};
pub(crate) use rustix::event::epoll::EventFlags as Interest;
use rustix::event::epoll::{self, EventData};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd};

use crate::inbound::{self, Inbound};
use crate::link::{self, Link};
use crate::remote;

/// The polls after which other threads tell the progress thread to stand back.
const POLLS_TO_TAKE_OVER: u32 = 64;
/// It stands back for as long as they poll this often on average.
const BRISK: Duration = Duration::from_micros(10);
/// Its first and its longest nap meanwhile. Each costs the poller a few microseconds, and the last
/// delays a request that comes just after the polling has stopped.
const FIRST_NAP: Duration = Duration::from_micros(250);
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// How many glances look at the channels after traffic.
const WARM_GLANCES: u32 = 4096;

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
    /// The polls by other threads since it last looked.
    polls: AtomicU32,
    warmth: AtomicU32,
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
            warmth: AtomicU32::new(0),
        };
        epoll::add(&reactor.epoll, &reactor.alarm, Source::Alarm.data(), Interest::IN)
            .map_err(refused)?;
        let reactor = REACTOR.get_or_init(|| reactor);
        network::join(reactor);
        spawn_helper("farside-link", move || reactor.run(period))
    };
    STARTED.get_or_init(start).clone()
}

fn epoll() -> &'static OwnedFd {
    &REACTOR.get().expect("an adapter calls `start` before it makes a channel").epoll
}

pub(crate) fn watch(descriptor: BorrowedFd<'_>, source: &'static Source) -> io::Result<()> {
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
    /// Gives each channel that is ready a turn, and returns whether any had work.
    fn turn(&self) -> bool {
        let mut events = [MaybeUninit::uninit(); 32];
        let outcome = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()));
        let mut worked = false;
        for &mut epoll::Event { flags, data, .. } in
            outcome.map(|(ready, _)| ready).unwrap_or_default()
        {
            // SAFETY: every descriptor was added with a source that is never freed.
            worked |= match unsafe { &*data.ptr().cast::<Source>() } {
                Source::Link(link) => link.pump(flags),
                Source::Inbound(inbound) => inbound.pump(),
                Source::Alarm => {
                    self.alarm.silence();
                    inbound::grant()
                }
            };
        }
        if worked {
            self.warmth.store(WARM_GLANCES, Relaxed);
            remote::advance_claims();
            wait::wake();
        }
        worked
    }

    /// Has the progress thread attend, or stand back.
    fn set_attending(&self, attending: bool) {
        if self.attending.swap(attending, Relaxed) != attending {
            let _ = rustix::io::write(&self.nudge, &1u64.to_ne_bytes());
        }
    }

    /// Sleeps for at most `limit`, until nudged, or if `attending` until a channel is ready. Returns
    /// whether it was nudged.
    fn sleep(&self, attending: bool, limit: Duration) -> bool {
        let mut watched = [&self.nudge, &self.epoll]
            .map(|fd| PollFd::from_borrowed_fd(fd.as_fd(), PollFlags::IN));
        let limit = Timespec::try_from(limit).unwrap_or_default();
        let _ = rustix::event::poll(&mut watched[..1 + usize::from(attending)], Some(&limit));
        !watched[0].revents().is_empty() && rustix::io::read(&self.nudge, &mut [0; 8]).is_ok()
    }

    /// The progress thread.
    fn run(&self, period: Duration) {
        let (mut checked, mut nap) = (Instant::now(), FIRST_NAP);
        loop {
            let (attending, start) = (self.attending.load(Relaxed), Instant::now());
            self.polls.store(0, Relaxed);
            let nudged = self.sleep(
                attending,
                if attending { period.saturating_sub(start - checked) } else { nap },
            );
            let brisk = (BRISK * self.polls.load(Relaxed).saturating_sub(4)) > start.elapsed();
            if attending {
                self.turn();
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
        for source in sources {
            match source {
                Source::Link(link) => link.check_channel(),
                Source::Inbound(inbound) => inbound.check_channel(),
                Source::Alarm => {}
            }
        }
        // A peer that is out of descriptors cannot sound the alarm.
        inbound::grant();
    }
}

impl Network for Reactor {
    fn send(&self) {
        remote::advance_claims();
        link::send_gathered();
    }

    fn poll(&self) -> bool {
        let polls = self.polls.load(Relaxed).saturating_add(1);
        self.polls.store(polls, Relaxed);
        if polls >= POLLS_TO_TAKE_OVER && self.attending.load(Relaxed) {
            self.set_attending(false);
        }
        self.turn()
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
        self.set_attending(true);
        remote::advance_claims()
    }
}
