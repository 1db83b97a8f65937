//! Creates a window. The ranks go through the same rounds whatever happens to each, so that a
//! failure on one is a failure on all.

mod hosts;
mod request;

use std::ptr;
use std::sync::{Mutex, OnceLock};

use farside_core::epoch::Epochs;
use farside_core::hints::{Flags, Terms};
use farside_core::observe::{Event, Observer};
use farside_core::window::{Shape, check_base};
use farside_shm::pool::{self, Place};
use farside_shm::stats::Recorder;
use farside_shm::{Address, Exposure, Part};

use self::request::{Request, every_shape, review};
use super::device::{self, OnDevice};
use super::memory::Backing;
use super::targets::{Far, Server, Targets};
use super::team::{agree, agree_on, any};
use super::window::State;
use super::{Communicator, Error, Flavor, Hints, Memory, Result, Team, Window, settings};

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
        let request = Request::new(memory, unit, hints.terms, address);
        let agreed = agree(&team, Ok(request), Request::meet)?;
        review(&team, &agreed.all, flavor)?;
        let window = if agreed.all.is_on_device() && flavor != Flavor::Shared {
            device::check_flavor(flavor)?;
            Self::on_devices(team, &request, &agreed.all, hints, threads)?
        } else {
            Self::on_hosts(team, memory, exposed, (&request, agreed), hints, threads)?
        };
        if threads {
            farside_shm::stats::expect_threads();
        }
        crate::stats::WINDOWS.add(1);
        Recorder.record(Event::WindowCreation, memory.size() as u64, start);
        Ok(window)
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
}
