//! This rank's place in a window or a job that spans nodes: what origins reach under its name, the
//! signals that come for it, and the spreading of a failure.

mod ended;
mod serving;
mod signals;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Instant;

pub(crate) use ended::{fail_windows_of_ended, note_dead_neighbours, note_ended};
use farside_core::ErrorClass;
use farside_core::collective::{self, Failure, Fate, Health, Tag};
use farside_core::engine::Control;
use farside_core::window::Handle;
use farside_shm::wait::{self, WATCH_PERIOD};
use farside_shm::{Error, Group, PartLock, Result, lock};
pub(crate) use serving::{Serving, spread};

use crate::{Link, Overseer};

/// The stations, by name. A thread that serves one holds this for reading.
static STATIONS: RwLock<BTreeMap<u32, Arc<Station>>> = RwLock::new(BTreeMap::new());

fn stations() -> RwLockReadGuard<'static, BTreeMap<u32, Arc<Station>>> {
    STATIONS.read().unwrap_or_else(PoisonError::into_inner)
}

fn stations_mut() -> RwLockWriteGuard<'static, BTreeMap<u32, Arc<Station>>> {
    STATIONS.write().unwrap_or_else(PoisonError::into_inner)
}

/// Waits out everything that may have found memory in a station's window before now.
pub fn quiesce() {
    drop(stations_mut());
}

/// The processes of a window or a job.
pub trait Directory: Send + Sync {
    /// How many there are.
    fn size(&self) -> usize;

    /// The link to `rank`, which is dialled at the first call.
    fn link(&self, rank: usize) -> &'static Link;

    /// That link, if it has been dialled.
    fn dialled(&self, rank: usize) -> Option<&'static Link>;

    /// A rank of each node that the node of `leader` passes word of a failure to, so that all hear.
    fn heralds(&self, leader: usize) -> Vec<usize>;

    /// The rank of the process that a channel is [served](crate::serve) for.
    fn rank_of(&self, origin: u64) -> Option<usize>;
}

/// This rank's place in a window or a job that spans nodes.
pub struct Station {
    name: Handle,
    rank: usize,
    /// The ranks of this node, who share one word for the failure.
    group: Group,
    directory: Arc<dyn Directory>,
    /// What this process's [`Exposure`](farside_shm::Exposure) calls its part, and the part's lock.
    part: OnceLock<Handle>,
    lock: OnceLock<&'static PartLock>,
    /// Whether an operation has failed on the part, which then refuses all. Relaxed: that only spares
    /// them the wait for a lock whose holder is dead.
    spoiled: AtomicBool,
    signals: signals::Inbox,
    /// By the address of their link, the probes sent during the present waits, and their answers.
    probes: Mutex<BTreeMap<usize, Option<Health>>>,
    /// Whether word of the failure has been passed on. Relaxed: it publishes nothing.
    spread: AtomicBool,
    /// The first rank that was found out of reach here, and how that showed.
    cause: OnceLock<(Failure, String)>,
}

/// Takes the answer to a probe.
pub(crate) fn probed(window: Handle, link: &Link, health: Health) {
    if let Some(station) = stations().get(&window.0)
        && let Some(answer) = lock(&station.probes).get_mut(&std::ptr::from_ref(link).addr())
    {
        *answer = Some(health);
    }
}

impl Station {
    /// Opens a station that all its ranks call `name`, unless this process has one of that name.
    pub fn open(name: Handle, group: Group, directory: Arc<dyn Directory>) -> Option<Arc<Self>> {
        let mut stations = stations_mut();
        let std::collections::btree_map::Entry::Vacant(place) = stations.entry(name.0) else {
            return None;
        };
        let station = Self {
            name,
            rank: group.ranks()[group.own_seat()],
            group,
            directory,
            part: OnceLock::new(),
            lock: OnceLock::new(),
            spoiled: AtomicBool::new(false),
            signals: Default::default(),
            probes: Mutex::default(),
            spread: AtomicBool::new(false),
            cause: OnceLock::new(),
        };
        Some(Arc::clone(place.insert(Arc::new(station))))
    }

    /// Gives up the name. If the window has failed, this first waits a moment for word of that to
    /// arrive, so that other ranks do not blame this one.
    pub fn close(&self) {
        let is_open = |stations: &BTreeMap<u32, Arc<Self>>| {
            stations.get(&self.name.0).is_some_and(|open| std::ptr::eq(&**open, self))
        };
        if !is_open(&stations()) {
            return;
        }
        if self.check().is_err() {
            self.drain(self.heralds(), Some(Instant::now() + WATCH_PERIOD));
        }
        stations_mut().remove(&self.name.0);
    }

    /// Lets origins reach the part that this process calls `handle`.
    pub fn expose(&self, handle: Handle) {
        self.part.get_or_init(|| handle);
    }

    /// Lets them take its lock.
    pub fn expose_lock(&self, lock: &'static PartLock) {
        self.lock.get_or_init(|| lock);
    }

    /// What all ranks call it.
    pub fn name(&self) -> Handle {
        self.name
    }

    /// The link to `rank`.
    pub fn link(&self, rank: usize) -> &'static Link {
        self.directory.link(rank)
    }

    /// The ranks that this one signals in a dissemination among all.
    pub fn partners(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        collective::rounds(self.rank, self.directory.size()).map(|round| round.to)
    }

    fn heralds(&self) -> impl Iterator<Item = usize> + use<> {
        self.directory.heralds(self.group.ranks()[0]).into_iter()
    }

    /// Refuses if the window has failed, and then sees that the other nodes learn of it.
    pub fn check(&self) -> Result<()> {
        let Some(failure) = self.group.failure() else { return Ok(()) };
        if !self.spread.swap(true, Relaxed) {
            // One who misses this finds out by probing.
            for rank in self.heralds() {
                self.try_signal(Tag::Failure, rank, &failure.encode().to_le_bytes());
            }
        }
        let error = Error::from(failure);
        Err(match self.cause.get().filter(|(about, _)| *about == failure) {
            Some((_, why)) => Error::new(ErrorClass::ProcFailed, format_args!("{error}: {why}")),
            None => error,
        })
    }

    /// Keeps `why` for the window's error, if `failure` is one that needs explaining.
    fn note_cause(&self, failure: Failure, why: &str) {
        if failure.fate == Fate::Lost {
            self.cause.get_or_init(|| (failure, why.into()));
        }
    }

    /// Fails the window, unless it has failed already, and returns the error to report.
    #[cold]
    fn fail(&self, failure: Failure) -> Error {
        if let Some((_, why)) = self.directory.dialled(failure.rank).and_then(Link::broken) {
            self.note_cause(failure, why);
        }
        self.group.fail(failure);
        self.check().expect_err("the group has failed")
    }

    /// What is known to be wrong with `rank`. Having left counts only if it is `needed`. Each call
    /// takes the answer to the last one's probe, or else sends one.
    fn suspect(&self, rank: usize, needed: bool) -> Option<Failure> {
        let link = self.link(rank);
        if let Some(&(fate, _)) = link.broken() {
            return Some(Failure { rank, fate });
        }
        let (mut probes, key) = (lock(&self.probes), std::ptr::from_ref(link).addr());
        match probes.get(&key).copied() {
            Some(Some(Health::Failed(failure))) => return Some(failure),
            Some(Some(Health::Leaving)) if needed => {
                return Some(Failure { rank, fate: Fate::Left });
            }
            Some(Some(_)) => drop(probes.remove(&key)),
            Some(None) => {}
            None => {
                if let Some(mut end) = link.try_enter(0, 0) {
                    probes.insert(key, None);
                    end.control(self.name, Control::Probe);
                    link.send(&mut end);
                }
            }
        }
        None
    }

    /// For a caller that polls, now and then: fails the window if any of `ranks` that is still
    /// `needed` has been a suspect since the last call.
    pub fn watch(
        &self,
        ranks: impl IntoIterator<Item = usize>,
        needed: bool,
        last: &mut Option<Failure>,
    ) -> Result<()> {
        self.check()?;
        let suspect = ranks.into_iter().find_map(|rank| self.suspect(rank, needed));
        // A rank that ends may have sent something by another channel first: the signal that is
        // awaited, or word of the failure that made it end.
        match std::mem::replace(last, suspect) {
            Some(failure) if suspect == Some(failure) => Err(self.fail(failure)),
            _ => Ok(()),
        }
    }

    /// Waits until `done`, which depends on `rank`, unless the window fails.
    #[inline]
    fn wait(&self, rank: usize, needed: bool, mut done: impl FnMut() -> bool) -> Result<()> {
        let (mut last, mut watched, mut finished) = (None, false, false);
        let over = || {
            finished = done();
            finished || self.group.failure().is_some()
        };
        let outcome = wait::block(over, || {
            watched = true;
            self.watch([rank], needed, &mut last)
        });
        if watched {
            lock(&self.probes).remove(&std::ptr::from_ref(self.link(rank)).addr());
        }
        if finished { Ok(()) } else { outcome.and_then(|()| self.check()) }
    }

    /// Waits until all that this process has sent to `ranks` has arrived, or never will, or until
    /// the `deadline`.
    pub fn drain(&self, ranks: impl Iterator<Item = usize>, deadline: Option<Instant>) {
        let mut links: Vec<_> = ranks
            .filter_map(|rank| self.directory.dialled(rank))
            .map(|link| (link, None))
            .collect();
        let done = || {
            links.retain_mut(|(link, flush)| !link.has_drained(self.name, flush));
            links.is_empty() || deadline.is_some_and(|deadline| Instant::now() > deadline)
        };
        let _ = wait::block(done, || Ok(()));
    }
}

impl Overseer for Station {
    fn check(&self) -> Result<()> {
        self.check()
    }

    fn wait_on(&self, rank: usize, done: &mut dyn FnMut() -> bool) -> Result<()> {
        self.wait(rank, false, done)
    }

    /// The link usually shows a better reason soon: that the rank has died, or has left the window.
    #[cold]
    fn lose(&self, rank: usize, why: Error) -> Error {
        let deadline = Instant::now() + 10 * WATCH_PERIOD;
        self.wait(rank, true, || Instant::now() > deadline).err().unwrap_or_else(|| {
            let failure = Failure { rank, fate: Fate::Lost };
            self.note_cause(failure, &why.to_string());
            self.fail(failure)
        })
    }
}
