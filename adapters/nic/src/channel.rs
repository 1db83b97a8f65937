//! This process's attachment as a channel of `farside-link`, which runs the origin engine on it.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use farside_core::handshake::Offer;
use farside_link::{Channel, Driver, Interest, Link, Span, Watcher};
use farside_shm::stats::Counter;
use farside_shm::{Error, Result, lock, wait};
use rustix::event::epoll;

use crate::{Attachment, Options};

/// Operations issued through a device's ring.
pub static OPERATIONS: Counter = Counter::new();

/// The attachment that new windows use, and its link.
static CURRENT: Mutex<Option<(Arc<Attachment>, &'static Link)>> = Mutex::new(None);
/// The process that made it. Relaxed: a child that was forked has a copy, and only compares it.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// This process's attachment to the device, as the `origin`, and the link through it. The first call
/// makes them, and so does the first after a reset or a failure. `farside_link` has been started.
pub fn link(options: &Options, origin: u64) -> Result<(Arc<Attachment>, &'static Link)> {
    let mut current = lock(&CURRENT);
    if let Some((attachment, link)) = current.take() {
        match attachment.check_lease() {
            Ok(()) if link.broken().is_none() => {
                return Ok(current.insert((attachment, link)).clone());
            }
            // Its ring is free once its windows have gone too.
            outcome => link.connect(Err(io::Error::other(
                outcome.err().map(|e| e.to_string()).unwrap_or_default(),
            ))),
        }
    }
    let (attachment, poller) = (Attachment::new(options, origin)?, Poller::get()?);
    epoll::add(&poller.epoll, attachment.descriptor(), epoll::EventData::new_u64(0), Interest::IN)
        .map_err(|cause| Error::system("watch the device's interrupt", cause))?;
    let offer =
        Offer { capacity: attachment.device().capacities().map.record_bytes, streams: false };
    let link = Link::new(&OPERATIONS);
    link.connect(Ok((Box::new(Ring(Arc::clone(&attachment), poller)), offer)));
    farside_link::drive(poller);
    if OWNER.swap(std::process::id(), Relaxed) == 0 {
        // SAFETY: the function takes no arguments and does not unwind. Should this fail, the next
        // process to attach clears up, as it does after one that was killed.
        unsafe { libc::atexit(detach) };
    }
    Ok(current.insert((attachment, link)).clone())
}

/// Takes this process's windows and secret off the device.
extern "C" fn detach() {
    if OWNER.load(Relaxed) == std::process::id()
        && let Ok(current) = CURRENT.try_lock()
    {
        current.iter().for_each(|(attachment, _)| attachment.detach());
    }
}

/// Reports on the one ring that has a link.
struct Poller {
    /// Outlasts each attachment's own descriptor.
    epoll: OwnedFd,
    watched: Mutex<Option<(Arc<Attachment>, Watcher, Interest)>>,
}

impl Poller {
    fn get() -> Result<&'static Self> {
        static POLLER: OnceLock<Result<Poller>> = OnceLock::new();
        let new = || {
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC);
            let epoll = epoll.map_err(|cause| Error::system("watch descriptors", cause))?;
            Ok(Self { epoll, watched: Mutex::new(None) })
        };
        POLLER.get_or_init(new).as_ref().map_err(Error::clone)
    }

    fn ready(&self) -> Option<(Watcher, Interest)> {
        let watched = lock(&self.watched);
        let (attachment, watcher, wanted) = watched.as_ref()?;
        let mut ready = Interest::empty();
        ready.set(Interest::IN, attachment.can_receive());
        ready.set(Interest::OUT, wanted.contains(Interest::OUT) && attachment.can_send());
        (!ready.is_empty()).then_some((*watcher, ready))
    }
}

impl Driver for Poller {
    fn poll(&self, turn: &mut dyn FnMut(Watcher, Interest)) {
        self.ready().into_iter().for_each(|(watcher, ready)| turn(watcher, ready));
    }

    fn arm(&self) -> Option<BorrowedFd<'_>> {
        // A failure makes the ring ready.
        if lock(&self.watched).as_ref().is_some_and(|(ring, ..)| ring.arm().unwrap_or(false)) {
            // The news may have been a complete or a fence, for which a thread sleeps.
            wait::wake();
        }
        self.ready().is_none().then(|| self.epoll.as_fd())
    }
}

struct Ring(Arc<Attachment>, &'static Poller);

fn moved(outcome: Result<usize>) -> io::Result<usize> {
    match outcome.map_err(io::Error::other)? {
        0 => Err(ErrorKind::WouldBlock.into()),
        len => Ok(len),
    }
}

impl Channel for Ring {
    unsafe fn send(&mut self, data: &[Span]) -> io::Result<usize> {
        // SAFETY: the caller's promise, passed on.
        moved(unsafe { self.0.send(data.iter().map(|span| (span.start.cast_const(), span.len))) })
    }

    unsafe fn receive(&mut self, room: &[Span]) -> io::Result<usize> {
        // SAFETY: the caller's promise, passed on.
        moved(unsafe { self.0.receive(room.iter().map(|span| (span.start, span.len))) })
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn want(&mut self, watcher: Watcher, interest: Interest) {
        *lock(&self.1.watched) = Some((Arc::clone(&self.0), watcher, interest));
        // The device may have made room, and spent its interrupt, before that was wanted.
        if interest.contains(Interest::OUT) && self.0.can_send() {
            farside_link::nudge();
        }
    }

    fn check(&mut self) -> io::Result<()> {
        self.0.check().map_err(io::Error::other)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        let _ = epoll::delete(&self.1.epoll, self.0.descriptor());
        lock(&self.1.watched).take_if(|(watched, ..)| Arc::ptr_eq(watched, &self.0));
    }
}
