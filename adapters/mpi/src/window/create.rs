//! Making and freeing windows, and deciding which ones the host gets.

use std::ffi::c_int;

use farside::raw::{self, Communicator, Error, ErrorClass, Hints, Memory, Options};
use farside::raw::{Route, Window};

use super::table::{self, Reservation};
use super::{Win, teams};
use crate::error::{Failure, Result};
use crate::export::{Large, Out};
use crate::handle::{Handle, HandlePlace, RawHandle};
use crate::host::functions::{self as mpi, result_of};
use crate::host::{Class, host};
use crate::{errhandler, fabric, gpu, info, lifecycle, progress};

/// A communicator of the host's, for the length of one creation.
pub struct Comm {
    pub(super) handle: Handle,
    rank: usize,
    size: usize,
}

impl Comm {
    /// The intracommunicator that has this handle.
    pub fn new(handle: Handle) -> Result<Self> {
        if result_of(|inter| mpi::Comm_test_inter(handle, inter))? != 0 {
            return Err(Failure::new(Class::Comm, "a window needs an intracommunicator"));
        }
        let rank = result_of(|rank| mpi::Comm_rank(handle, rank))? as usize;
        let size = result_of(|size| mpi::Comm_size(handle, size))? as usize;
        Ok(Self { handle, rank, size })
    }

    fn exchange(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        assert_eq!(all.len(), mine.len() * self.size);
        let count = c_int::try_from(mine.len()).expect("creation exchanges small records");
        let (host, mine, all) = (host(), mine.as_ptr(), all.as_mut_ptr());
        if progress::host_polls_farside() {
            // SAFETY: the buffers have the sizes asserted above.
            return unsafe {
                mpi::Allgather(mine, count, host.byte, all, count, host.byte, self.handle)
            };
        }
        // This is slower, but the wait serves other ranks and gives the core away.
        // SAFETY: as above, and they are borrowed until the request is complete.
        let request = result_of(|request| unsafe {
            mpi::Iallgather(mine, count, host.byte, all, count, host.byte, self.handle, request)
        })?;
        crate::request::wait(request)
    }
}

impl Communicator for Comm {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> std::result::Result<(), Error> {
        self.exchange(mine, all).map_err(|failure| Error::new(ErrorClass::Other, failure))
    }

    fn accept_tcp(&self) -> std::result::Result<(), Error> {
        match fabric::is_present() {
            true => {
                Err(Error::new(ErrorClass::Unreachable, "the host has a faster network than TCP"))
            }
            false => Ok(()),
        }
    }
}

/// What the four calls that make a window ask for.
struct Request {
    call: &'static str,
    memory: Memory,
    unit: i64,
    info: RawHandle,
    comm: RawHandle,
    /// Where the base address goes, if farside allocates the memory.
    base: Option<Out<*mut u8>>,
    win: HandlePlace,
}

impl Request {
    /// Makes the window, or has `leave_to_host` make it. Returns the call's code.
    fn serve(self, leave_to_host: impl FnOnce() -> c_int) -> c_int {
        let (host, call) = (host(), self.call);
        let comm = host.handle(self.comm);
        if comm == host.comm_null || comm == Handle(0) {
            // The host knows which handler hears of an invalid communicator.
            return leave_to_host();
        }
        match self.make(comm) {
            Ok(true) => 0,
            Ok(false) => {
                farside::stats::count_host_window();
                leave_to_host()
            }
            Err(failure) => errhandler::raise_on(comm, failure, call),
        }
    }

    /// Returns false, on every rank alike, if the window is better left to the host.
    fn make(self, comm: Handle) -> Result<bool> {
        let (host, comm) = (host(), Comm::new(comm)?);
        let route_is_forced = raw::settings().is_ok_and(|settings| settings.route != Route::Auto);

        // The creation itself waits in farside, while another rank may need the host to move.
        lifecycle::note_window()?;
        let ranks = teams::of(&comm)?.map_or(&comm as &dyn Communicator, |team| team);

        // A fault on this rank must not keep it from the exchange, or the others would hang.
        let mut hints = Hints::new(self.memory.flavor());
        let (reservation, veto) = match self.prepare(&mut hints, route_is_forced) {
            Ok(reservation) => (Some(reservation), None),
            Err(error) => (None, Some(error)),
        };
        let (memory, unit, threads) = (self.memory, self.unit, lifecycle::has_concurrent_threads());
        // SAFETY: by MPI's contract the program's memory stays valid until the window is freed.
        let window =
            match unsafe { Window::new(ranks, Options { memory, unit, hints, threads, veto }) } {
                Err(error) if error.class() == ErrorClass::Unreachable && !route_is_forced => {
                    return Ok(false);
                }
                result => result?,
            };

        let group = result_of(|group| mpi::Comm_group(comm.handle, group))?;
        let reservation = reservation.expect("a veto fails the creation");
        let win = reservation.fill(|handle| Win::new(window, handle, group));
        host.width.write(self.win, win.handle);
        if let Some(base) = self.base {
            base.offer(win.base());
        }
        Ok(true)
    }

    /// Does everything that can fail on this rank alone.
    fn prepare(
        &self,
        hints: &mut Hints,
        route_is_forced: bool,
    ) -> std::result::Result<Reservation, Error> {
        let invalid = |message: &dyn std::fmt::Display| Error::new(ErrorClass::Arg, message);
        raw::settings()?;
        if self.win.is_null() || self.base.is_some_and(Out::is_null) {
            return Err(invalid(&Failure::null_result()));
        }
        let pairs = info::read(self.info).map_err(|failure| invalid(&failure))?;
        for (key, value) in &pairs {
            if let Err(error) = hints.set(key, value)
                && info::must_be_readable(key)
            {
                return Err(invalid(&error));
            }
        }
        if !route_is_forced && gpu::buffers_may_be_on_a_device(&pairs) {
            return Err(Error::new(ErrorClass::Unreachable, "a GPU runtime is loaded"));
        }

        Reservation::new()
    }
}

/// Exports the calls that take a displacement unit, for one type of it.
macro_rules! constructors {
    ($unit:ty: $create:ident, $allocate:ident, $shared:ident) => {
        export!(
            /// Makes a window of the program's own memory.
            fn $create(
                base: *mut u8, size: i64, unit: $unit, info: RawHandle, comm: RawHandle,
                win: HandlePlace,
            ) -> c_int {
                let (call, memory) = (stringify!($create), Memory::Create { base, size });
                Request { call, memory, unit: unit.into(), info, comm, base: None, win }
                    .serve(|| forward!($create(base, size, unit, info, comm, win)))
            }
        );
        constructors!($unit: $allocate => Allocate);
        constructors!($unit: $shared => Shared);
    };
    ($unit:ty: $name:ident => $flavor:ident) => {
        export!(
            /// Makes a window of new memory.
            fn $name(
                size: i64, unit: $unit, info: RawHandle, comm: RawHandle, base: Out<*mut u8>,
                win: HandlePlace,
            ) -> c_int {
                let (call, memory) = (stringify!($name), Memory::$flavor { size });
                Request { call, memory, unit: unit.into(), info, comm, base: Some(base), win }
                    .serve(|| forward!($name(size, unit, info, comm, base, win)))
            }
        );
    };
}

constructors!(c_int: Win_create, Win_allocate, Win_allocate_shared);
constructors!(Large: Win_create_c, Win_allocate_c, Win_allocate_shared_c);

export!(
    /// Makes a window to which memory is attached later.
    fn Win_create_dynamic(info: RawHandle, comm: RawHandle, win: HandlePlace) -> c_int {
        let (call, memory) = ("Win_create_dynamic", Memory::Dynamic);
        Request { call, memory, unit: 1, info, comm, base: None, win }
            .serve(|| forward!(Win_create_dynamic(info, comm, win)))
    }

    /// Frees a window, and sets the program's handle to null.
    fn Win_free(place: HandlePlace) -> c_int {
        let host = host();
        let handle = host.width.read(place).unwrap_or_default();
        let Some(win) = table::find(handle.into()) else {
            if table::is_ours(handle.into()) {
                return table::refuse_stale("Win_free");
            }
            return forward!(Win_free(place));
        };
        // The attributes go first, because their callbacks may use the window.
        if let Err(failure) = win.delete_attributes().and_then(|()| Ok(win.free()?)) {
            return win.raise(failure, &"Win_free");
        }
        // SAFETY: the window was found above, and MPI forbids using it from here on.
        unsafe { table::remove(handle) };
        host.width.write(place, host.win_null);
        0
    }
);

export_for_window!(
    /// Adds a region to a dynamic window.
    fn Win_attach(win: &'static Win, base: *mut u8, size: i64) -> Result<()> {
        // SAFETY: by MPI's contract the region stays valid until it is detached.
        Ok(unsafe { win.attach(base, size) }?)
    }

    /// Takes a region out of a dynamic window.
    fn Win_detach(win: &'static Win, base: *mut u8) -> Result<()> {
        Ok(win.detach(base)?)
    }
);
