//! Shows this process's stations to the target engine.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLockReadGuard};

use farside_core::collective::{Failure, Fate, Health, Tag};
use farside_core::engine::{Exposed, Windows};
use farside_core::kernel::{Kernel, Kernels};
use farside_core::lock::{LockKind, Ticket};
use farside_core::region::Region;
use farside_core::transfer::{Action, Piece};
use farside_core::window::Handle;
use farside_shm::{Error, OwnPart, OwnParts, Result};

use super::Station;
use crate::Span;

/// The stations, for one turn of one session. While it lives, no memory leaves their windows.
pub(crate) struct Serving {
    stations: RwLockReadGuard<'static, BTreeMap<u32, Arc<Station>>>,
    parts: OwnParts,
    probes: Cell<usize>,
    /// The stations that were found to have failed.
    failed: RefCell<Vec<Arc<Station>>>,
}

/// Ends a turn, and passes on word of the failures that it met.
#[inline]
pub(crate) fn spread(serving: Serving) {
    let Serving { stations, failed, .. } = serving;
    drop(stations);
    failed.into_inner().iter().for_each(|station| drop(station.check()));
}

impl Serving {
    #[inline]
    pub(crate) fn new() -> Result<Self> {
        let stations = super::stations();
        Ok(Self {
            stations,
            parts: OwnParts::new()?,
            probes: Cell::new(0),
            failed: RefCell::default(),
        })
    }

    /// Releases the lock that the last accumulate took.
    #[inline]
    pub(crate) fn let_go(&mut self) {
        self.parts.let_go();
    }

    /// How many probes have been answered.
    pub(crate) fn probes(&self) -> usize {
        self.probes.get()
    }

    fn fail(&self, station: &Arc<Station>, failure: Failure) {
        station.group.fail(failure);
        self.failed.borrow_mut().push(Arc::clone(station));
    }

    /// Fails `window` because of what became of `origin`.
    pub(crate) fn lose(&self, window: Handle, origin: u64, fate: Fate) {
        if let Some(station) = self.stations.get(&window.0)
            && let Some(rank) = station.directory.rank_of(origin)
        {
            self.fail(station, Failure { rank, fate });
        }
    }
}

/// One station. One that has no part, as a job's has not, holds no bytes.
pub(crate) struct Served<'a> {
    serving: &'a Serving,
    station: &'a Arc<Station>,
    part: Option<OwnPart<'a>>,
}

impl Served<'_> {
    /// The memory at checked displacements.
    pub(crate) fn span(&self, range: Range<u64>) -> Span {
        let len = (range.end - range.start) as usize;
        self.part.map_or(Span::EMPTY, |part| Span { start: part.pointer(range.start), len })
    }

    #[cold]
    fn look_for_failure(&self) -> Option<Failure> {
        self.station.group.look_for_dead();
        self.station.group.failure().inspect(|&failure| self.serving.fail(self.station, failure))
    }

    fn release(&self, kind: Option<LockKind>) {
        let Station { lock, group, .. } = &**self.station;
        lock.get().inspect(|lock| lock.leave(kind, group, group.own_seat()));
    }
}

impl Windows for Serving {
    type Error = Error;
    type Window<'a> = Served<'a>;

    const KERNELS: &'static Kernels = farside_shm::KERNELS;
    const STREAMS: bool = true;

    #[inline(always)]
    fn window(&self, handle: Handle) -> Option<Served<'_>> {
        let station = self.stations.get(&handle.0)?;
        let part = station.part.get().filter(|_| !station.spoiled.load(Relaxed));
        let part = part.and_then(|&handle| self.parts.find(handle));
        Some(Served { serving: self, station, part })
    }
}

impl Exposed for Served<'_> {
    type Error = Error;

    #[inline(always)]
    fn size(&self) -> Option<u64> {
        self.part.map_or(Some(0), OwnPart::size)
    }

    #[inline(always)]
    fn region(&self, address: u64) -> Result<Option<Region>> {
        self.part.map_or(Ok(None), |part| part.region(address))
    }

    #[inline(always)]
    unsafe fn apply(&self, action: Action, kernel: Kernel, piece: &Piece) -> Result<()> {
        let Some(part) = self.part else { return Ok(()) };
        // SAFETY: the engine has checked the piece, and `quiesce` waits for `serving`.
        unsafe { part.apply(action, kernel, piece) }
    }

    /// A rank of this node has died with the element locked. It is the one to name.
    #[cold]
    fn give_up(&self) -> bool {
        self.station.spoiled.store(true, Relaxed);
        self.look_for_failure();
        true
    }

    fn request_lock(&self, kind: LockKind) -> Option<Ticket> {
        Some(self.station.lock.get()?.request(kind))
    }

    fn try_enter(&self, ticket: Ticket) -> bool {
        self.station.lock.get().is_some_and(|lock| lock.try_enter(ticket))
    }

    fn leave(&self, kind: LockKind) {
        self.release(Some(kind));
    }

    fn try_enter_as_guest(&self) -> bool {
        self.station.lock.get().is_some_and(|lock| lock.try_enter_as_guest())
    }

    fn leave_as_guest(&self) {
        self.release(None);
    }

    fn signal(&self, tag: Tag, from: u32, payload: &[u8]) {
        if tag != Tag::Failure {
            return self.station.signals.add(tag, from, payload);
        }
        let word = payload.try_into().map(u64::from_le_bytes).unwrap_or_default();
        if let Some(failure) = Failure::decode(word) {
            self.serving.fail(self.station, failure);
        }
    }

    fn health(&self) -> Health {
        self.serving.probes.update(|probes| probes + 1);
        // The origin may be waiting for a lock that a rank of this node held when it died.
        let group = &self.station.group;
        match self.look_for_failure() {
            Some(failure) => Health::Failed(failure),
            None if group.has_left(group.own_seat()) => Health::Leaving,
            None => Health::Well,
        }
    }
}
