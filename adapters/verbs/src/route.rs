//! Joins the device to `farside-tcp`, which finds and authenticates peers, and to `farside-link`,
//! which runs the engines and waits.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};

use farside_link::{Backlog, Driver, Interest, Link, Links, Watcher};
use farside_tcp::{Addresses, Connection, Endpoint, Reach};

use crate::stream::channel_error;
use crate::{Device, Path, Result, lock, setup, stats};

/// Holds the newest path to one target. A thread that dials keeps only this locked.
type Place = Mutex<Option<Arc<SharedPath>>>;

static LINKS: Links = Links::new(&stats::OPERATIONS);
/// By their target's token.
static PATHS: Mutex<BTreeMap<u64, Arc<Place>>> = Mutex::new(BTreeMap::new());
/// The paths that may have requests which wait for the doorbell.
static UNPOSTED: Backlog<Arc<SharedPath>> = Backlog::new();

impl Device {
    /// Listens for peers for as long as the process lives, unless it does already, and says where.
    pub fn listen(&'static self, reach: Reach<'_>) -> Result<(Endpoint, Addresses)> {
        fn admit(socket: Connection, origin: u64) {
            // A connection that fails here is closed, and its caller reports that.
            let serve = move |stream| drop(farside_link::serve(Box::new(stream), origin));
            let _ = Device::opened().accept(socket, serve);
        }
        self.start()?;
        let contact = farside_tcp::listen_for(admit, reach, self.hardware.patience)?;
        farside_link::drive(self);
        Ok(contact)
    }
}

/// The link to a process that [listens](Device::listen) at `endpoint`. The first call begins to dial,
/// and does not wait.
///
/// # Panics
///
/// Unless this process listens too.
pub fn link(endpoint: &Endpoint, addresses: &Addresses) -> &'static Link {
    LINKS.get_or_dial(endpoint.token(), |link| {
        let device = Device::opened();
        farside_tcp::call(endpoint, addresses, move |answered| match answered {
            Ok((socket, offer)) => device.dial(socket, move |stream| {
                link.connect(
                    stream.map(|stream| (Box::new(stream) as _, offer)).map_err(channel_error),
                );
            }),
            Err(error) => link.connect(Err(error)),
        });
    })
}

/// The link to `endpoint`, if it has been asked for.
pub fn dialled(endpoint: &Endpoint) -> Option<&'static Link> {
    LINKS.get(endpoint.token())
}

/// Whether this process's port reaches that of the process which [listens](Device::listen) at
/// `endpoint`. The first call waits to find out, on a connection that it does not keep.
///
/// # Panics
///
/// Unless this process listens too.
pub fn probe(endpoint: &Endpoint, addresses: &Addresses) -> Result<()> {
    static PROBED: Mutex<BTreeMap<u64, Result<()>>> = Mutex::new(BTreeMap::new());
    let known = lock(&PROBED).get(&endpoint.token()).cloned();
    known.unwrap_or_else(|| {
        let outcome = dial_path(endpoint, addresses).and_then(|mut path| path.probe());
        lock(&PROBED).insert(endpoint.token(), outcome.clone());
        outcome
    })
}

fn dial_path(endpoint: &Endpoint, addresses: &Addresses) -> Result<Path> {
    let (answer, answered) = mpsc::channel();
    farside_tcp::call(endpoint, addresses, move |outcome| drop(answer.send(outcome)));
    let (socket, _) = answered.recv().expect("every call ends").map_err(setup::gone)?;
    Path::dial(Device::opened(), socket)
}

/// A path that all of this process's windows and threads share.
pub(crate) struct SharedPath {
    pub(crate) path: Mutex<Path>,
    /// Whether it is in [`UNPOSTED`]. Relaxed: the path's lock orders it.
    listed: AtomicBool,
}

impl SharedPath {
    /// The path to `endpoint`. If there is none, or it has failed, this waits for a new one.
    pub(crate) fn to(endpoint: &Endpoint, addresses: &Addresses) -> Result<Arc<Self>> {
        let place = Arc::clone(lock(&PATHS).entry(endpoint.token()).or_default());
        let mut place = lock(&place);
        if let Some(shared) = place.as_ref().filter(|shared| !lock(&shared.path).has_failed()) {
            return Ok(Arc::clone(shared));
        }
        let path = Mutex::new(dial_path(endpoint, addresses)?);
        Ok(Arc::clone(place.insert(Arc::new(Self { path, listed: false.into() }))))
    }

    /// Leaves the requests to the next flush or wait. The caller holds the path's lock.
    #[inline]
    pub(crate) fn post_later(self: &Arc<Self>) {
        if !self.listed.load(Relaxed) {
            self.listed.store(true, Relaxed);
            UNPOSTED.with(|unposted| unposted.push(Arc::clone(self)));
        }
    }
}

impl Driver for Device {
    fn send(&self) {
        if UNPOSTED.may_have_any() {
            // A thread that holds a path may be waiting on it. A failure shows at the next completion.
            let stays = |shared: &Arc<SharedPath>| {
                let Ok(mut path) = shared.path.try_lock() else { return true };
                shared.listed.store(false, Relaxed);
                let _ = path.dispatch(false);
                false
            };
            UNPOSTED.with(|unposted| unposted.retain(stays));
        }
    }

    fn poll(&self, turn: &mut dyn FnMut(Watcher, Interest)) {
        let mut ready = [None; 16];
        let count = self.inbox.try_open().map_or(0, |mut inbox| inbox.ready(false, &mut ready));
        ready[..count].iter().flatten().for_each(|&(watcher, interest)| turn(watcher, interest));
    }

    fn arm(&self) -> Option<BorrowedFd<'_>> {
        self.hardware.events.clear();
        self.inbox.open().arm().then(|| self.hardware.events.descriptor())
    }
}
