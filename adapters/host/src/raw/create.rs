//! Creates a window. The ranks go through the same rounds whatever happens to each, so that a
//! failure on one is a failure on all.

use std::ptr;
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::{Pod, Zeroable};
use farside_core::epoch::Epochs;
use farside_core::hints::{Flags, Terms};
use farside_core::observe::{Event, Observer};
use farside_core::window::{Shape, check_base};
use farside_shm::pool::{self, Place};
use farside_shm::stats::Recorder;
use farside_shm::{Address, Exposure, Group, Part, lock};

use super::device::{self, OnDevice};
use super::memory::{Backing, shared_offsets};
use super::one_sided::OneSided;
use super::targets::{Far, Peer, Server, Targets};
use super::team::{Agreed, agree, agree_on, any};
use super::window::State;
use super::{
    Communicator, Error, ErrorClass, Flavor, Hints, Memory, Result, Route, Team, Window, settings,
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

/// The least and the greatest of a figure among some ranks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Spread {
    low: i64,
    high: i64,
}

impl Spread {
    fn of(figure: i64) -> Self {
        Self { low: figure, high: figure }
    }

    fn meet(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    fn is_uniform(self) -> bool {
        self.low == self.high
    }
}

/// The first round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Request {
    flavor: Spread,
    size: Spread,
    unit: Spread,
    base: Spread,
    /// 1 if any rank forces the route through a device.
    on_device: u64,
    terms: Terms,
    /// For this node. It is known already, unless farside has yet to allocate the memory.
    address: Address,
}

impl Request {
    fn meet(self, other: Self) -> Self {
        Self {
            flavor: self.flavor.meet(other.flavor),
            size: self.size.meet(other.size),
            unit: self.unit.meet(other.unit),
            base: self.base.meet(other.base),
            on_device: self.on_device | other.on_device,
            terms: self.terms.meet(other.terms),
            address: self.address,
        }
    }

    /// The shape that one rank asked for, or all alike.
    fn shape(&self) -> Result<Shape> {
        Ok(Shape::new(self.size.low, self.unit.low)?)
    }
}

/// The round that settles the routes within each node.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Verdict {
    /// On a node's first rank, the window's locks.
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

impl Window {
    /// Creates a window with the other `ranks`.
    ///
    /// # Safety
    ///
    /// - The caller makes the promises that [`Communicator`] lists.
    /// - Memory given as [`Memory::Create`] may be read and written by other ranks and threads until
    ///   the window is dropped.
    /// - No two threads [set its hints](Self::set_hints) at once. Without [`Options::threads`], no call
    ///   on the window overlaps any other call into farside.
    pub unsafe fn new(ranks: &dyn Communicator, options: Options) -> Result<Self> {
        // SAFETY: the caller's promise, passed on.
        unsafe { Self::create(ranks, options, true) }
    }

    /// Like [`new`](Self::new). Unless created memory is `mappable`, peers reach it by ring even if
    /// it lies in the pool, so that [`abandon`](Self::abandon) can withdraw it.
    ///
    /// # Safety
    ///
    /// As there.
    pub(crate) unsafe fn create(
        ranks: &dyn Communicator,
        options: Options,
        mappable: bool,
    ) -> Result<Self> {
        let Options { memory, unit, hints, threads, veto } = options;
        let (flavor, start) = (memory.flavor(), Recorder.start());

        let prepare = || {
            settings()?;
            let size = Shape::new(memory.size(), unit)?.size();
            veto.map_or(Ok(()), Err)?;
            Ok(match memory {
                Memory::Create { base, .. } => {
                    check_base(base as u64, size)?;
                    let place =
                        if mappable { pool::place_of(base as u64, size) } else { Place::NONE };
                    // SAFETY: the caller vouches for the memory.
                    Some(unsafe { expose(base, Some(size), place)? })
                }
                // SAFETY: there is no memory yet.
                Memory::Dynamic => Some(unsafe { expose(ptr::null_mut(), None, Place::NONE)? }),
                _ => None,
            })
        };
        let exposed: Result<_> = prepare();
        let check = exposed.as_ref().map(drop).map_err(Error::clone);
        // SAFETY: the caller's promises, passed on.
        let team = unsafe { Team::form(ranks, flavor == Flavor::Shared, check)? };
        let exposed = exposed?;

        let address = exposed.as_ref().map(|&(_, address)| address).unwrap_or_default();
        let [asked, size, unit, base] =
            [flavor as i64, memory.size(), unit, address.base as i64].map(Spread::of);
        let on_device = settings().is_ok_and(|settings| settings.route == Route::Nic).into();
        let request =
            Request { flavor: asked, size, unit, base, on_device, terms: hints.terms, address };
        let Agreed { near: requests, all } = agree(&team, Ok(request), Request::meet)?;
        review(&team, &all, flavor)?;
        let window = if all.on_device == 1 && flavor != Flavor::Shared {
            device::check_flavor(flavor)?;
            Self::on_devices(team, &request, &all, hints, threads)?
        } else {
            Self::on_hosts(
                team,
                memory,
                exposed,
                (&request, Agreed { near: requests, all }),
                hints,
                threads,
            )?
        };
        if threads {
            farside_shm::stats::expect_threads();
        }
        crate::stats::WINDOWS.add(1);
        Recorder.record(Event::WindowCreation, memory.size() as u64, start);
        Ok(window)
    }

    /// The rest of the creation of a window whose parts their own processes serve.
    fn on_hosts(
        team: Team,
        memory: Memory,
        exposed: Option<(Exposure, Address)>,
        (request, Agreed { near: requests, all }): (&Request, Agreed<Request>),
        hints: Hints,
        threads: bool,
    ) -> Result<Self> {
        let (flavor, mut terms) = (memory.flavor(), all.terms);
        let shapes: Vec<Shape> = requests.iter().map(Request::shape).collect::<Result<_>>()?;
        let far = team.station().map(|station| {
            let (server, dynamic) =
                (Server::Station(Arc::clone(station)), flavor == Flavor::Dynamic);
            every_shape(&team, request, &all).map(|shapes| Far {
                server,
                shapes,
                dynamic,
                threads,
                one_sided: None,
            })
        });
        let mut far = far.transpose()?;

        let (exposure, backing, addresses) = match exposed {
            Some((exposure, _)) => {
                (exposure, Backing::default(), requests.iter().map(|r| r.address).collect())
            }
            None => allocate(&team, flavor, &shapes, all.size.high as u64, &mut terms)?,
        };
        let own = (addresses[team.group.own_seat()], memory.size() as u64);
        // SAFETY: it is closed with the exposure, and if this fails it goes before the backing.
        let one_sided = unsafe { OneSided::open(&team, (flavor, terms), own) }?;
        let connect = || {
            // SAFETY: each rank gave its own address, and `new` has the promise about threads.
            let parts = (0..shapes.len()).map(|seat| unsafe {
                reach(&team.group, flavor, seat, shapes[seat], addresses[seat], threads)
            });
            Ok((parts.collect::<Result<Vec<Part>>>()?, Self::lock_block(&team.group, terms)?))
        };
        let verdict = |(parts, locks): &(Vec<Part>, Option<pool::Block>)| Verdict {
            locks: locks.as_ref().map_or(Place::NONE, pool::Block::place),
            maps_every_part: (far.is_none() && !parts.iter().any(Part::is_ringed)).into(),
            needs_progress_thread: parts.iter().any(Part::needs_progress_thread).into(),
        };
        let ((mut parts, lock_block), Agreed { near: verdicts, .. }) =
            agree_on(&team, connect(), verdict, any)?;
        // Memory that the user brought may lie in another window too, where it is updated by lock.
        if matches!(flavor, Flavor::Allocate | Flavor::Shared)
            && terms.prefers_hardware_atomics()
            && verdicts.iter().all(|verdict| verdict.maps_every_part == 1)
        {
            parts.iter_mut().for_each(Part::use_hardware_atomics);
        }
        let device_atomics =
            one_sided.as_ref().is_some_and(|one_sided| one_sided.rdma.has_atomics());
        if device_atomics {
            parts.iter_mut().for_each(Part::expect_device_atomics);
        }
        far.iter_mut().for_each(|far| far.one_sided.clone_from(&one_sided));

        let messaged = far.is_some() || parts.iter().any(Part::is_ringed);
        let near = parts.into_iter().zip(shapes).enumerate();
        let near = near.map(|(seat, (part, shape))| {
            (team.group.ranks()[seat], Peer::near(seat, part, shape, threads))
        });
        let targets = Targets::new(team.rank(), team.size(), near.collect(), far);
        let mut window = Self::assemble(team, targets, exposure, flavor, hints, terms);
        (window.messaged, window.backing) = (messaged, backing);
        (window.device_atomics, window.one_sided) = (device_atomics, one_sided);
        lock(&window.state).lock_block = lock_block;
        window.open(&verdicts).map(|()| window)
    }

    /// The rest of the creation of an allocated window whose parts devices serve.
    fn on_devices(
        team: Team,
        own: &Request,
        all: &Request,
        hints: Hints,
        threads: bool,
    ) -> Result<Self> {
        let (shapes, rank, mut terms) = (every_shape(&team, own, all)?, team.rank(), all.terms);
        terms.set(Flags::ALLOC_SHM, false);
        let device = OnDevice::place(&team, own.shape()?.size(), terms)?;
        let far = Far {
            server: Server::Devices(device.devices()),
            shapes,
            dynamic: false,
            threads,
            one_sided: None,
        };
        let prepare = || {
            // SAFETY: this process exposes no bytes itself.
            let (exposure, address) = unsafe { expose(ptr::null_mut(), Some(0), Place::NONE)? };
            let this = team.group.peers()[team.group.own_seat()];
            // SAFETY: the window keeps the device's part mapped, and `new` has the promise about threads.
            Ok((exposure, unsafe {
                Part::new(this, rank, address, device.part.base(), true, threads)?
            }))
        };
        let ((exposure, part), _) = agree_on(&team, prepare(), |_| 0u8, any)?;
        let targets =
            Targets::new(rank, team.size(), vec![(rank, far.peer(rank, part))], Some(far));
        let mut window = Self::assemble(team, targets, exposure, Flavor::Allocate, hints, terms);
        // No lock is in this node's shared memory.
        (window.locks, window.device) = (OnceLock::from(&[][..]), Some(Box::new(device)));
        Ok(window)
    }

    /// A window that owns no memory and no locks yet, and whose targets may all be reached by message.
    /// This rank gave `hints`, and all have agreed on `terms`.
    fn assemble(
        team: Team,
        targets: Targets,
        exposure: Exposure,
        flavor: Flavor,
        mut hints: Hints,
        terms: Terms,
    ) -> Self {
        let mut own_hints = hints.clone();
        // A fallback to private memory outlasts later changes to other hints.
        own_hints.terms.set(Flags::ALLOC_SHM, terms.has(Flags::ALLOC_SHM));
        hints.terms = terms;
        let state = State { own_hints, hints, name: String::new(), lock_block: None, freed: false };
        Self {
            targets,
            epochs: Epochs::default(),
            locks: OnceLock::new(),
            no_locks: terms.has(Flags::NO_LOCKS).into(),
            team,
            flavor,
            messaged: true,
            device_atomics: false,
            one_sided: None,
            state: Mutex::new(state),
            origins: Mutex::default(),
            started: Mutex::default(),
            exposure,
            backing: Backing::default(),
            device: None,
        }
    }

    /// Gets ready to be served. Where a thread or a link does that, no rank goes on before all are.
    fn open(&self, verdicts: &[Verdict]) -> Result<()> {
        // SAFETY: that verdict is the first rank's.
        let mut ready = unsafe { self.find_locks(verdicts[0].locks) };
        let by_thread = verdicts.iter().any(|verdict| verdict.needs_progress_thread == 1);
        if by_thread {
            ready = ready.and_then(|()| farside_shm::start_progress_thread());
        }
        let station = self.team.station().inspect(|station| station.expose(self.exposure.handle()));
        if by_thread || station.is_some() {
            ready = agree(&self.team, ready.map(|()| 0u8), any).map(drop);
        }
        ready
    }
}

/// Refuses, on every rank alike, requests that do not go together.
fn review(team: &Team, all: &Request, flavor: Flavor) -> Result<()> {
    if !all.flavor.is_uniform() {
        let mut flavors = vec![0; team.size()];
        team.all_gather(&[flavor as u8], &mut flavors)?;
        let other = flavors.iter().take_while(|&&other| other == flavors[0]).count();
        let message = format!("ranks 0 and {other} asked for different flavors of window");
        return Err(Error::new(ErrorClass::RmaFlavor, message));
    }
    let symmetric = match flavor {
        Flavor::Create => all.base.is_uniform(),
        Flavor::Shared => team.size() == 1,
        Flavor::Allocate | Flavor::Dynamic => true,
    };
    if all.terms.has(Flags::SYMHEAP_REQUIRED) && !symmetric {
        let message = format!(
            "symheap_required, but the parts of this {flavor} window have different addresses"
        );
        return Err(Error::new(ErrorClass::Arg, message));
    }
    Ok(())
}

/// Each rank's shape, or just one if all are the same. That is found out, and not taken on trust
/// from `same_size` and `same_disp_unit`, because every access is checked against it.
fn every_shape(team: &Team, own: &Request, all: &Request) -> Result<Box<[Shape]>> {
    if all.size.is_uniform() && all.unit.is_uniform() {
        return Ok([all.shape()?].into());
    }
    let mut figures = vec![[0i64; 2]; team.size()];
    team.all_gather(
        bytemuck::bytes_of(&[own.size.low, own.unit.low]),
        bytemuck::cast_slice_mut(&mut figures),
    )?;
    figures.into_iter().map(|[size, unit]| Ok(Shape::new(size, unit)?)).collect()
}

/// Allocates and exposes the memory of an allocated or shared window, and says where each part on
/// this node is. Those have `shapes`.
fn allocate(
    team: &Team,
    flavor: Flavor,
    shapes: &[Shape],
    longest: u64,
    terms: &mut Terms,
) -> Result<(Exposure, Backing, Vec<Address>)> {
    let seat = team.group.own_seat();
    let size = Some(shapes[seat].size());
    // SAFETY, for both calls to `expose`: the window keeps the backing for longer than the exposure.
    if flavor == Flavor::Shared {
        let offsets = shared_offsets(shapes, *terms);
        let backing = Backing::share(seat, offsets[shapes.len()], *terms);
        let (backing, places) = agree_on(team, backing, Backing::place, any)?;
        let exposed = || {
            let (base, place) = if size == Some(0) {
                (ptr::null_mut(), Place::NONE)
            } else {
                let place = places.near[0].plus(offsets[seat]);
                // SAFETY: the first rank's block holds every part.
                (unsafe { map_shared(&team.group, place)? }, place)
            };
            // SAFETY: see above.
            unsafe { expose(base, size, place) }
        };
        let ((exposure, _), addresses) = agree_on(team, exposed(), |&(_, address)| address, any)?;
        return Ok((exposure, backing, addresses.near));
    }

    let exposed = Backing::allocate(team, shapes, longest, *terms).and_then(|backing| {
        // SAFETY: see above.
        Ok((unsafe { expose(backing.base(), size, backing.place())? }, backing))
    });
    let is_private = |address: &Address| address.base != 0 && address.place == Place::NONE;
    let prefer_private = |a, b| if is_private(&a) { a } else { b };
    let (((exposure, _), backing), Agreed { near: mut addresses, all }) =
        agree_on(team, exposed, |&((_, address), _)| address, prefer_private)?;
    // The ranks share all of their parts or none.
    if is_private(&all) {
        addresses.iter_mut().for_each(|address| address.place = Place::NONE);
        terms.set(Flags::ALLOC_SHM, false);
    }
    Ok((exposure, backing, addresses))
}

/// Maps a part of a shared window, which lies in the first rank's pool.
///
/// # Safety
///
/// It lies at `place`.
unsafe fn map_shared(group: &Group, place: Place) -> Result<*mut u8> {
    // SAFETY: the caller's promise, passed on.
    let mapped = unsafe { group.peers()[0].pointer(place) };
    mapped.map(|pointer| pointer.as_ptr()).map_err(|cause| Error::new(ErrorClass::RmaShared, cause))
}

/// Chooses the route to the part of the rank in `seat`.
///
/// # Safety
///
/// As for [`Part::new`].
unsafe fn reach(
    group: &Group,
    flavor: Flavor,
    seat: usize,
    shape: Shape,
    address: Address,
    threads: bool,
) -> Result<Part> {
    let owner = group.peers()[seat];
    let mapped = if seat == group.own_seat() {
        ptr::with_exposed_provenance_mut(address.base as usize)
    } else if address.place == Place::NONE {
        ptr::null_mut()
    } else if flavor == Flavor::Shared {
        // SAFETY: the caller vouches for the address.
        unsafe { map_shared(group, address.place)? }
    } else {
        // What cannot be mapped is still reached by ring.
        // SAFETY: as above.
        unsafe { owner.pointer(address.place) }.map_or(ptr::null_mut(), |pointer| pointer.as_ptr())
    };
    let empty = shape.size() == 0 && flavor != Flavor::Dynamic;
    // SAFETY: the caller's promises, passed on.
    unsafe { Part::new(owner, group.ranks()[seat], address, mapped, empty, threads) }
}
