//! A window's state, its attributes and hints, its regions, and its end.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use farside_core::Error as Refusal;
use farside_core::epoch::Epochs;
use farside_core::hints::{Flags, Terms};
use farside_core::window::checked_size;
use farside_shm::pool::{Block, Place};
use farside_shm::{Exposure, Group, PartLock, lock};

use super::device::OnDevice;
use super::memory::Backing;
use super::one_sided::OneSided;
use super::targets::{Peer, Targets};
use super::team::{agree, agree_on, any};
use super::{Flavor, Hints, Result, Team};

/// What changes rarely.
pub(super) struct State {
    /// As this rank gave them.
    pub(super) own_hints: Hints,
    /// As they hold for all ranks.
    pub(super) hints: Hints,
    pub(super) name: String,
    pub(super) lock_block: Option<Block>,
    pub(super) freed: bool,
}

/// One rank's handle on a window. Its calls are MPI's, with MPI's rules and error classes.
///
/// Dropping a window that has not been [freed](Self::free) fails it for the other ranks.
pub struct Window {
    pub(super) targets: Targets,
    pub(super) epochs: Epochs,
    /// Those of this node, by seat. Unset for as long as `no_locks` has always been true.
    pub(super) locks: OnceLock<&'static [PartLock]>,
    /// Relaxed: it changes only in a collective call, which the program orders.
    pub(super) no_locks: AtomicBool,
    pub(super) team: Team,
    pub(super) flavor: Flavor,
    /// Whether any target may be reached by ring or by link.
    pub(super) messaged: bool,
    /// Whether devices update the aligned 64-bit integers.
    pub(super) device_atomics: bool,
    pub(super) one_sided: Option<Arc<OneSided>>,
    pub(super) state: Mutex<State>,
    /// The origins whose complete the open post epoch still awaits.
    pub(super) origins: Mutex<Vec<usize>>,
    /// The targets of the open start epoch.
    pub(super) started: Mutex<Vec<usize>>,
    /// Before the backing, so that it ends before its memory goes.
    pub(super) exposure: Exposure,
    pub(super) backing: Backing,
    /// Instead of those two, if devices serve the window.
    pub(super) device: Option<Box<OnDevice>>,
}

/// A rank's part of a window, as this process can load and store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// The first byte, or null if the size is 0.
    pub base: *mut u8,
    /// The number of bytes: 0 if the part is not mapped here.
    pub size: usize,
    /// The part's displacement unit.
    pub unit: usize,
}

impl Window {
    fn own(&self) -> &Peer {
        self.targets.at_hand(self.rank()).expect("a rank is in its own run")
    }

    /// For the safe API: the word that names the thread which is in a lock epoch on `rank`.
    #[inline(always)]
    pub(crate) fn turn(&self, rank: usize) -> Result<&AtomicUsize> {
        Ok(&self.targets.get(rank)?.turn)
    }

    /// Whether a lock epoch on any single target is open.
    pub(super) fn any_locked(&self) -> bool {
        self.targets.any(|target| target.access.is_locked())
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.team.rank()
    }

    /// The number of ranks.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.targets.len()
    }

    /// Where the window's memory comes from.
    #[inline]
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// This rank's first byte: null if it has none, or if the window is dynamic.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.own().part.mapped()
    }

    /// This rank's size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.own().shape.size() as usize
    }

    /// The size in bytes of `rank`'s part, mapped here or not.
    pub fn size_of(&self, rank: usize) -> Result<usize> {
        Ok(self.targets.describe(rank)?.0.size() as usize)
    }

    pub(crate) fn own_part(&self) -> Part {
        Part { base: self.base(), size: self.size(), unit: self.unit() }
    }

    /// This rank's displacement unit.
    pub fn unit(&self) -> usize {
        self.own().shape.unit() as usize
    }

    /// The name that this rank gave the window; at first empty.
    pub fn name(&self) -> String {
        lock(&self.state).name.clone()
    }

    /// Names the window, on this rank.
    pub fn set_name(&self, name: &str) {
        name.clone_into(&mut lock(&self.state).name);
    }

    /// The part of `rank`, or with `None` the first that has bytes mapped here.
    pub fn shared_query(&self, rank: Option<usize>) -> Result<Part> {
        if self.flavor == Flavor::Dynamic {
            return Err(Refusal::WrongFlavor { call: "a shared query", flavor: self.flavor }.into());
        }
        let base =
            |rank| self.targets.used(rank).map_or(std::ptr::null_mut(), |near| near.part.mapped());
        let first = || self.team.group.ranks().iter().copied().find(|&rank| !base(rank).is_null());
        let rank = rank.or_else(first).unwrap_or(0);
        let (shape, base) = (self.targets.describe(rank)?.0, base(rank));
        let size = if base.is_null() { 0 } else { shape.size() };
        Ok(Part { base, size: size as usize, unit: shape.unit() as usize })
    }

    /// Whether `rank` has bytes, and operations reach them with loads and stores.
    pub fn is_mapped(&self, rank: usize) -> bool {
        matches!(self.targets.describe(rank), Ok((_, Some(near))) if near.direct.size() != 0)
    }

    /// The hints in force.
    pub fn hints(&self) -> Hints {
        lock(&self.state).hints.clone()
    }

    /// Changes hints, on all ranks together. A value that cannot be read leaves its hint as it was;
    /// the rest still apply, and the first such value is the error.
    pub fn set_hints<'a>(&self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<()> {
        let mut own_hints = lock(&self.state).own_hints.clone();
        let outcomes = pairs.into_iter().map(|(key, value)| own_hints.change(key, value));
        let unreadable = outcomes.fold(Ok(()), Result::and);

        let terms = self.team.all_reduce(Ok(own_hints.terms), Terms::meet)?;
        if self.locks.get().is_none() && !terms.has(Flags::NO_LOCKS) {
            let place = |block: &Option<Block>| block.as_ref().map_or(Place::NONE, Block::place);
            let (block, places) =
                agree_on(&self.team, Self::lock_block(&self.team.group, terms), place, any)?;
            lock(&self.state).lock_block = block;
            // Otherwise the other ranks would take locks that this one knows nothing of.
            // SAFETY: every rank is at this round, as `new` was promised.
            let found =
                unsafe { self.find_locks(places.near[0]) }.inspect_err(|_| self.team.give_up());
            agree(&self.team, found.map(|()| 0u8), any)?;
        }
        if let Some(device) = &self.device {
            device.part.set_no_locks(terms.has(Flags::NO_LOCKS));
            // No rank may ask for a lock that another's device would still refuse.
            self.team.barrier()?;
        }
        self.no_locks.store(terms.has(Flags::NO_LOCKS), Relaxed);
        let mut state = lock(&self.state);
        (state.own_hints, state.hints.terms) = (own_hints, terms);
        Ok(unreadable?)
    }

    /// On a node's first rank, the block for the locks, unless the hints save it.
    pub(super) fn lock_block(group: &Group, terms: Terms) -> Result<Option<Block>> {
        let needed = group.own_seat() == 0 && !terms.has(Flags::NO_LOCKS);
        needed.then(|| PartLock::block(group.peers().len())).transpose()
    }

    /// # Safety
    ///
    /// `place` is that of the [`lock_block`](Self::lock_block) of the node's first rank, if it has one.
    pub(super) unsafe fn find_locks(&self, place: Place) -> Result<()> {
        if place != Place::NONE {
            // SAFETY: that rank keeps the block until every rank has freed the window, or for good.
            let locks = unsafe { PartLock::all(&self.team.group, place)? };
            self.locks.get_or_init(|| locks);
            self.team
                .station()
                .inspect(|station| station.expose_lock(&locks[self.team.group.own_seat()]));
        }
        Ok(())
    }

    fn exposure(&self, call: &'static str) -> Result<&Exposure> {
        self.flavor.require_dynamic(call)?;
        Ok(&self.exposure)
    }

    /// Adds `size` bytes at `base` to a dynamic window.
    ///
    /// # Safety
    ///
    /// Other ranks and threads may read and write them until they are detached or the window is
    /// dropped.
    pub unsafe fn attach(&self, base: *mut u8, size: i64) -> Result<()> {
        let exposure = self.exposure("attach")?;
        let (base, size) = (base.expose_provenance() as u64, checked_size(size)?);
        // SAFETY: the caller's promise, passed on.
        unsafe {
            exposure.attach(base, size)?;
            self.one_sided.iter().for_each(|one_sided| one_sided.rdma.attach(base, size));
        }
        Ok(())
    }

    /// Removes the region that begins at `base` from a dynamic window.
    pub fn detach(&self, base: *mut u8) -> Result<()> {
        self.exposure("detach")?.detach(base as u64)?;
        self.one_sided.iter().for_each(|one_sided| one_sided.rdma.detach(base as u64));
        self.quiesce_links();
        Ok(())
    }

    /// Waits out the links that may have found memory in the window before now.
    fn quiesce_links(&self) {
        if self.team.station().is_some() {
            farside_link::quiesce();
        }
    }

    /// Zeroes this rank's part of an allocated window by giving back its pages, if the window is all in
    /// one node's shared memory, and says whether it is. Every rank gets the same answer.
    ///
    /// # Safety
    ///
    /// Nothing uses the part meanwhile.
    pub(crate) unsafe fn discard(&self) -> bool {
        // Parts are shared by agreement, so if this one is, all on the node are.
        let is_shared = !self.messaged && self.device.is_none() && self.team.station().is_none();
        // SAFETY: the caller's promise, passed on.
        is_shared && unsafe { self.backing.clear() }
    }

    /// Checks that the window may be freed, and tells ranks that wait for this one that it will
    /// synchronize no more.
    pub(crate) fn leave(&self) -> Result<()> {
        self.team.check()?;
        self.epochs.check_free(self.any_locked())?;
        if self.device.is_some() {
            self.targets.iter().flat_map(|target| &target.remote).for_each(|remote| remote.drain());
        }
        self.team.leave(self.targets.touched());
        Ok(())
    }

    /// Waits until every rank has finished with the window, which may then only be dropped. With
    /// an epoch open this is refused, and the window stays usable.
    pub fn free(&self) -> Result<()> {
        self.leave()?;
        self.team.disband()?;
        self.one_sided.iter().for_each(|one_sided| one_sided.rdma.close());
        lock(&self.state).freed = true;
        Ok(())
    }

    /// Unless the window has been freed, fails it on every rank, because this one cannot go on.
    /// Afterwards no result is written here, and no peer reaches memory that it does not map.
    pub(crate) fn abandon(&self) {
        if !lock(&self.state).freed {
            self.team.give_up();
            self.exposure.close();
            self.one_sided.iter().for_each(|one_sided| one_sided.rdma.close());
            self.quiesce_links();
            for target in self.targets.iter() {
                match &target.remote {
                    Some(remote) => remote.abandon(),
                    None => drop(target.part.complete(true)),
                }
            }
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.abandon();
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        if !state.freed {
            // Peers may go on storing to what they have mapped, so it must never be reused.
            std::mem::forget((state.lock_block.take(), std::mem::take(&mut self.backing)));
        }
    }
}
