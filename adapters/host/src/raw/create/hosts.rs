//! Finishes a window whose parts their own processes serve: its memory, and the route to each part.

use std::ptr;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use farside_core::hints::{Flags, Terms};
use farside_core::window::Shape;
use farside_shm::pool::{self, Place};
use farside_shm::{Address, Exposure, Group, Part, lock};

use super::expose;
use super::request::{Request, every_shape};
use crate::raw::memory::{Backing, shared_offsets};
use crate::raw::one_sided::OneSided;
use crate::raw::targets::{Far, Peer, Server, Targets};
use crate::raw::team::{Agreed, agree, agree_on, any};
use crate::raw::{Error, ErrorClass, Flavor, Hints, Memory, Result, Team, Window};

/// The round that settles the routes within each node.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Verdict {
    /// On a node's first rank, the window's locks.
    locks: Place,
    maps_every_part: u32,
    needs_progress_thread: u32,
}

impl Window {
    /// The rounds that follow the first. Memory that is not for farside to allocate is `exposed` already.
    pub(super) fn on_hosts(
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
            None => allocate(&team, flavor, &shapes, all.longest(), &mut terms)?,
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
