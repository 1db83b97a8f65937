//! Creates a window. The ranks go through the same rounds whatever happens to each, so that a
//! failure on one is a failure on all.

use std::ptr;
use std::sync::{Mutex, OnceLock};

use bytemuck::{Pod, Zeroable};
use farside_core::epoch::{Access, Epochs};
use farside_core::hints::{Flags, Terms};
use farside_core::observe::{Event, Observer};
use farside_core::window::{Shape, check_base};
use farside_shm::pool::{self, Place};
use farside_shm::stats::Recorder;
use farside_shm::{Address, Exposure, Group, Part};

use super::memory::{Backing, shared_offsets};
use super::unflushed::Unflushed;
use super::window::{Peer, State};
use super::{
    Communicator, Error, ErrorClass, Flavor, Hints, Member, Memory, Result, Window, agree, settings,
};

/// What one rank asks of a new window.
#[derive(Debug)]
pub struct Options {
    /// Its part's memory. All ranks must choose the same flavor.
    pub memory: Memory,
    /// The bytes that one displacement into its part counts.
    pub unit: i64,
    /// Its hints.
    pub hints: Hints,
    /// Whether several threads may call at once.
    pub threads: bool,
    /// A reason, found by the caller, why creation must fail on every rank.
    pub veto: Option<Error>,
}

/// The first round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Request {
    member: Member,
    flavor: u64,
    size: i64,
    unit: i64,
    terms: Terms,
    /// Known already, unless farside has yet to allocate the memory.
    address: Address,
}

/// The last round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Verdict {
    /// On the first rank, the window's locks.
    locks: Place,
    maps_every_part: u32,
    needs_progress_thread: u32,
}

/// Exposes this rank's part, and says where it is.
///
/// # Safety
///
/// As for [`Exposure::open`].
unsafe fn expose(base: *mut u8, size: Option<u64>, place: Place) -> Result<(Exposure, Address)> {
    let base = if size == Some(0) { 0 } else { base.expose_provenance() as u64 };
    // SAFETY: the caller's promise, passed on.
    let exposure = unsafe { Exposure::open(base, size)? };
    let handle = exposure.handle().0.into();
    Ok((exposure, Address { base, place, handle }))
}

/// Tells every rank `record` of each one's `outcome`, and gives back this rank's.
fn round<T, R: Pod>(
    ranks: &dyn Communicator,
    outcome: Result<T>,
    record: impl FnOnce(&T) -> R,
) -> Result<(T, Vec<R>)> {
    let records = agree(ranks, outcome.as_ref().map(record).map_err(Error::clone))?;
    Ok((outcome?, records))
}

impl Window {
    /// Creates a window with the other `ranks`.
    ///
    /// # Safety
    ///
    /// Memory given as [`Memory::Create`] may be read and written by other ranks and threads until
    /// the window is dropped. Without [`Options::threads`], no call on the window overlaps any other
    /// call into farside.
    pub unsafe fn new(ranks: &dyn Communicator, options: Options) -> Result<Self> {
        // SAFETY: the caller's promise, passed on.
        unsafe { Self::create(ranks, options, true) }
    }

    /// Like [`new`](Self::new). Unless created memory is `mappable`, peers reach it by ring even if
    /// it lies in the pool, so that [`abandon`](Self::abandon) can withdraw it.
    pub(crate) unsafe fn create(
        ranks: &dyn Communicator,
        options: Options,
        mappable: bool,
    ) -> Result<Self> {
        let Options { memory, unit, hints, threads, veto } = options;
        let (rank, flavor) = (ranks.rank(), memory.flavor());
        let settings = settings();
        let start = Recorder.start();

        let request = || {
            settings?;
            let shape = Shape::new(memory.size(), unit)?;
            veto.map_or(Ok(()), Err)?;
            // SAFETY: the caller vouches for created memory, and a dynamic window has none yet.
            let exposed = unsafe {
                match memory {
                    Memory::Create { base, .. } => {
                        check_base(base as u64, shape.size())?;
                        let place = if mappable {
                            pool::place_of(base as u64, shape.size())
                        } else {
                            Place::NONE
                        };
                        Some(expose(base, Some(shape.size()), place)?)
                    }
                    Memory::Dynamic => Some(expose(ptr::null_mut(), None, Place::NONE)?),
                    _ => None,
                }
            };
            Ok((Member::introduce(ranks)?, exposed))
        };
        let (((_, group_block), exposed), requests) =
            round(ranks, request(), |((member, _), exposed)| {
                let address = exposed.as_ref().map(|&(_, address)| address).unwrap_or_default();
                Request {
                    member: *member,
                    flavor: flavor as u64,
                    size: memory.size(),
                    unit,
                    terms: hints.terms,
                    address,
                }
            })?;
        let (shapes, mut terms) = review(&requests, flavor)?;

        let group = Member::join(requests.iter().map(|request| request.member), rank);
        let (exposure, backing, addresses) = match exposed {
            Some((exposure, _)) => {
                (exposure, Backing::default(), requests.iter().map(|r| r.address).collect())
            }
            None => allocate(ranks, &group, flavor, &shapes, &mut terms)?,
        };

        let connect = || {
            let group = group?;
            let parts = (0..shapes.len())
                .map(|target| reach(&group, flavor, target, shapes[target], &addresses, threads));
            let parts: Vec<Part> = parts.collect::<Result<_>>()?;
            Ok((Self::lock_block(&group, terms)?, group, parts))
        };
        let ((lock_block, mut group, mut parts), verdicts) =
            round(ranks, connect(), |(locks, _, parts)| Verdict {
                locks: locks.as_ref().map_or(Place::NONE, pool::Block::place),
                maps_every_part: (!parts.iter().any(Part::is_ringed)).into(),
                needs_progress_thread: parts.iter().any(Part::needs_progress_thread).into(),
            })?;
        group.keep(group_block);
        if verdicts.iter().any(|verdict| verdict.needs_progress_thread == 1) {
            agree(ranks, farside_shm::start_progress_thread())?;
        }
        // Memory that the user brought may lie in another window too, where it is updated by lock.
        if matches!(flavor, Flavor::Allocate | Flavor::Shared)
            && terms.prefers_hardware_atomics()
            && verdicts.iter().all(|verdict| verdict.maps_every_part == 1)
        {
            parts.iter_mut().for_each(Part::use_hardware_atomics);
        }

        if threads {
            farside_shm::stats::expect_threads();
        }
        let ringed = parts.iter().any(Part::is_ringed);
        let targets = parts.into_iter().zip(shapes).map(|(part, shape)| {
            let direct = if part.mapped().is_null() { Shape::EMPTY } else { shape };
            Peer {
                access: Access::default(),
                unflushed: Unflushed::new(threads),
                direct,
                part,
                shape,
            }
        });
        let mut own_hints = hints.clone();
        // A fallback to private memory outlasts later changes to other hints.
        own_hints.terms.set(Flags::ALLOC_SHM, terms.has(Flags::ALLOC_SHM));
        let mut hints = hints;
        hints.terms = terms;
        let window = Self {
            targets: targets.collect(),
            epochs: Epochs::default(),
            locks: OnceLock::new(),
            no_locks: terms.has(Flags::NO_LOCKS).into(),
            group,
            flavor,
            ringed,
            state: Mutex::new(State {
                own_hints,
                hints,
                name: String::new(),
                lock_block,
                freed: false,
            }),
            origins: Mutex::default(),
            started: Mutex::default(),
            exposure,
            backing,
        };
        window.find_locks(verdicts[0].locks)?;
        crate::stats::WINDOWS.add(1);
        Recorder.record(Event::WindowCreation, memory.size() as u64, start);
        Ok(window)
    }
}

/// Every rank's shape and the hints that hold for all, or an error that every rank finds alike.
fn review(requests: &[Request], flavor: Flavor) -> Result<(Vec<Shape>, Terms)> {
    let first = &requests[0];
    if let Some(other) = requests.iter().position(|request| request.flavor != first.flavor) {
        let message = format!("ranks 0 and {other} asked for different flavors of window");
        return Err(Error::new(ErrorClass::RmaFlavor, message));
    }
    let terms = requests.iter().fold(first.terms, |terms, request| terms.meet(request.terms));
    let symmetric = match flavor {
        Flavor::Create => requests.iter().all(|request| request.address.base == first.address.base),
        Flavor::Shared => requests.len() == 1,
        Flavor::Allocate | Flavor::Dynamic => true,
    };
    if terms.has(Flags::SYMHEAP_REQUIRED) && !symmetric {
        let message = format!(
            "symheap_required, but the parts of this {flavor} window have different addresses"
        );
        return Err(Error::new(ErrorClass::Arg, message));
    }
    let shapes = requests.iter().map(|request| Shape::new(request.size, request.unit));
    Ok((shapes.collect::<Result<_, _>>()?, terms))
}

/// Allocates and exposes the memory of an allocated or shared window, and says where each part is.
fn allocate(
    ranks: &dyn Communicator,
    group: &Result<Group>,
    flavor: Flavor,
    shapes: &[Shape],
    terms: &mut Terms,
) -> Result<(Exposure, Backing, Vec<Address>)> {
    let rank = ranks.rank();
    let size = Some(shapes[rank].size());
    let reachable = || group.as_ref().map_err(Error::clone);
    // SAFETY, for both calls to `expose`: the window keeps the backing for longer than the exposure.
    if flavor == Flavor::Shared {
        let offsets = shared_offsets(shapes, *terms);
        let backing = reachable().and_then(|_| Backing::share(rank, offsets[shapes.len()], *terms));
        let (backing, places) = round(ranks, backing, Backing::place)?;
        let exposed = reachable().and_then(|group| {
            let place = if size == Some(0) { Place::NONE } else { places[0].plus(offsets[rank]) };
            let base = if size == Some(0) { ptr::null_mut() } else { map_shared(group, place)? };
            // SAFETY: see above.
            unsafe { expose(base, size, place) }
        });
        let ((exposure, _), addresses) = round(ranks, exposed, |&(_, address)| address)?;
        return Ok((exposure, backing, addresses));
    }

    let backing = Backing::allocate(ranks, shapes, *terms);
    let exposed = reachable().and(backing).and_then(|backing| {
        // SAFETY: see above.
        Ok((unsafe { expose(backing.base(), size, backing.place())? }, backing))
    });
    let (((exposure, _), backing), mut addresses) =
        round(ranks, exposed, |&((_, address), _)| address)?;
    // The ranks share all of their parts or none.
    if addresses.iter().any(|address| address.base != 0 && address.place == Place::NONE) {
        addresses.iter_mut().for_each(|address| address.place = Place::NONE);
        terms.set(Flags::ALLOC_SHM, false);
    }
    Ok((exposure, backing, addresses))
}

/// Maps a part of a shared window, which lies in the first rank's pool.
fn map_shared(group: &Group, place: Place) -> Result<*mut u8> {
    let mapped = group.peers()[0].pointer(place);
    mapped.map(|pointer| pointer.as_ptr()).map_err(|cause| Error::new(ErrorClass::RmaShared, cause))
}

/// Chooses the route to the part of rank `target`.
fn reach(
    group: &Group,
    flavor: Flavor,
    target: usize,
    shape: Shape,
    addresses: &[Address],
    threads: bool,
) -> Result<Part> {
    let (owner, address) = (group.peers()[target], addresses[target]);
    let mapped = if target == group.rank() {
        ptr::with_exposed_provenance_mut(address.base as usize)
    } else if address.place == Place::NONE {
        ptr::null_mut()
    } else if flavor == Flavor::Shared {
        map_shared(group, address.place)?
    } else {
        // What cannot be mapped is still reached by ring.
        owner.pointer(address.place).map_or(ptr::null_mut(), |pointer| pointer.as_ptr())
    };
    Part::new(
        owner,
        target,
        address,
        mapped,
        shape.size() == 0 && flavor != Flavor::Dynamic,
        threads,
    )
}
