//! Error handlers: those of farside's windows, and raising an error where there is no window.
//!
//! Every handler is the host's object, so that it serves the host's windows too. farside notes the
//! function behind each, which no MPI call reveals, and counts the references that the host does
//! not know of.

use std::ffi::c_int;
use std::sync::Mutex;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::error::{self, Failure, Result};
use crate::export::Argument;
use crate::handle::{Handle, HandlePlace, RawHandle};
use crate::host::functions::{self as mpi, result_of};
use crate::host::{Class, host};
use crate::lifecycle;
use crate::threads::lock;
use crate::window::Win;

/// A handler written in C, or in Fortran: both take the window and the code by reference, and a
/// window of farside's has one number in both.
pub type Callback = unsafe extern "C" fn(win: *mut Handle, code: *mut c_int, ...);

/// A handler that one of MPICH 5's language bindings wraps.
type BoundCallback = unsafe extern "C" fn(win: Handle, code: c_int, state: usize);

#[derive(Clone, Copy)]
enum Action {
    Abort,
    Return,
    Call(Callback),
    CallBound(BoundCallback, usize),
}

struct Handler {
    action: Action,
    /// References that farside's windows hold or gave out. Any release counts against these
    /// first, so the host keeps one of its own for as long as they last.
    extra_references: usize,
}

/// An entry outlives its handler, whose end the host does not announce, until the handle is reused.
static HANDLERS: Mutex<FxHashMap<Handle, Handler>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

fn note(handle: Handle, action: Action) {
    lock(&HANDLERS).insert(handle, Handler { action, extra_references: 0 });
}

/// Notes the function behind a handler that the host has just made.
pub fn note_callback(handle: Handle, callback: Callback) {
    note(handle, Action::Call(callback));
}

fn predefined_action(handle: Handle) -> Option<Action> {
    let host = host();
    if handle == host.errors_are_fatal || Some(handle) == host.errors_abort {
        Some(Action::Abort)
    } else {
        (handle == host.errors_return || Some(handle) == host.errors_throw)
            .then_some(Action::Return)
    }
}

/// Drops one of the references that the host does not know of, if there are any.
fn release_extra(handle: Handle) -> bool {
    let mut handlers = lock(&HANDLERS);
    let handler = handlers.get_mut(&handle).filter(|handler| handler.extra_references > 0);
    handler.map(|handler| handler.extra_references -= 1).is_some()
}

/// One counted reference to a handler.
pub struct Errhandler {
    handle: Handle,
    action: Action,
}

impl Errhandler {
    /// `MPI_ERRORS_ARE_FATAL`, with which every window starts.
    pub fn fatal() -> Self {
        Self::new(host().errors_are_fatal).expect("it is predefined")
    }

    fn new(handle: Handle) -> Option<Self> {
        let mut handlers = lock(&HANDLERS);
        if let Some(action) = predefined_action(handle) {
            handlers.entry(handle).or_insert(Handler { action, extra_references: 0 });
        }
        let handler = handlers.get_mut(&handle)?;
        handler.extra_references += 1;
        Some(Self { handle, action: handler.action })
    }
}

impl Clone for Errhandler {
    fn clone(&self) -> Self {
        Self::new(self.handle).expect("entries are never removed")
    }
}

impl Drop for Errhandler {
    fn drop(&mut self) {
        if !release_extra(self.handle) {
            // The host has reported any failure, and the call that led here is not at fault.
            let _ = mpi::Errhandler_free(&mut self.handle);
        }
    }
}

impl Win {
    /// Reports the failure of `MPI_{call}` to this window's handler, and returns its code.
    ///
    /// The name is behind a second reference so that the hot paths load one register for it.
    #[cold]
    #[inline(never)]
    pub fn raise(&self, failure: Failure, call: &&str) -> c_int {
        let code = failure.into_code(call);
        self.call_errhandler(code);
        code
    }

    fn call_errhandler(&self, mut code: c_int) {
        // The handler may replace itself, or free the window.
        let (handler, mut win) = (lock(&self.errhandler).clone(), self.handle());
        match handler.action {
            Action::Return => {}
            Action::Abort => {
                let (rank, name) = (self.rank(), self.name());
                let name =
                    if name.is_empty() { "a window".into() } else { format!("window '{name}'") };
                abort(code, &format!("rank {rank} of {name}: {}", error::describe(code)));
            }
            // SAFETY: the program gave this function as a window's error handler.
            Action::Call(callback) => unsafe { callback(&mut win, &mut code) },
            // SAFETY: likewise, and its state lasts while `handler` holds a reference.
            Action::CallBound(callback, state) => unsafe { callback(win, code, state) },
        }
    }
}

fn abort(code: c_int, message: &str) -> ! {
    error::print(message);
    // Under MPICH the low bits are the class. An exit status must not come out as 0.
    let status = (code & 0x7f).max(1);
    if lifecycle::world_exists() {
        let _ = mpi::Abort(host().comm_world, status);
    }
    // Every launcher ends the job when a rank exits without finalizing.
    std::process::exit(status)
}

fn is_fatal(comm: Handle) -> bool {
    result_of(|handler| mpi::Comm_get_errhandler(comm, handler)).is_ok_and(|mut handler| {
        let fatal = matches!(predefined_action(handler), Some(Action::Abort));
        let _ = mpi::Errhandler_free(&mut handler);
        fatal
    })
}

/// Reports the failure of `MPI_{call}` to a communicator's handler, and returns its code.
#[cold]
pub fn raise_on(comm: Handle, failure: Failure, call: &str) -> c_int {
    let code = failure.into_code(call);
    if is_fatal(comm) {
        // The host would print only the name of the class.
        abort(code, &error::describe(code));
    }
    let _ = mpi::Comm_call_errhandler(comm, code);
    code
}

/// Reports a failure that belongs to no object, and returns its code.
#[cold]
pub fn raise(failure: Failure, call: &str) -> c_int {
    if !lifecycle::world_exists() {
        return failure.into_code(call);
    }
    // MPI 3 names the world for these and MPI 4 names self: take the one that the program set.
    let host = host();
    raise_on(if is_fatal(host.comm_self) { host.comm_world } else { host.comm_self }, failure, call)
}

fn note_created(code: c_int, place: HandlePlace, action: Option<Action>) -> c_int {
    if code == 0
        && let (Some(handle), Some(action)) = (host().width.read(place), action)
    {
        note(handle, action);
    }
    code
}

impl Argument for Option<Callback> {}
impl Argument for Option<BoundCallback> {}

export!(
    /// Has the host make a handler, and notes its function.
    fn Win_create_errhandler(callback: Option<Callback>, handler: HandlePlace) -> c_int {
        let code = forward!(Win_create_errhandler(callback, handler));
        note_created(code, handler, callback.map(Action::Call))
    }

    /// Drops a reference to any kind of handler.
    fn Errhandler_free(handler: HandlePlace) -> c_int {
        let host = host();
        if !host.width.read(handler).is_some_and(release_extra) {
            return forward!(Errhandler_free(handler));
        }
        host.width.write(handler, host.errhandler_null);
        0
    }
);

/// How MPICH 5's Fortran and C++ bindings make a handler.
fn create_bound(
    callback: Option<BoundCallback>,
    free: usize,
    state: usize,
    handler: HandlePlace,
) -> c_int {
    let code = forward!("PMPIX_" Win_create_errhandler_x(callback, free, state, handler));
    note_created(code, handler, callback.map(|callback| Action::CallBound(callback, state)))
}

export_as!(
    ["MPIX_", "PMPIX_"] "Win_create_errhandler_x",
    create_bound(
        callback: Option<BoundCallback>, free: usize, state: usize, handler: HandlePlace
    ) -> c_int
);

export_for_window!(
    /// Replaces the window's handler.
    fn Win_set_errhandler(win: &'static Win, handler: RawHandle) -> Result<()> {
        let new = Errhandler::new(host().handle(handler))
            .ok_or_else(|| Failure::new(Class::Arg, "the error handler is not one for windows"))?;
        // The old one is released after the lock.
        let _old = std::mem::replace(&mut *lock(&win.errhandler), new);
        Ok(())
    }

    /// Gives the program a reference to the window's handler.
    fn Win_get_errhandler(win: &'static Win, handler: HandlePlace) -> Result<()> {
        handler.require()?;
        let reference = std::mem::ManuallyDrop::new(lock(&win.errhandler).clone());
        host().width.write(handler, reference.handle);
        Ok(())
    }

    /// Invokes the window's handler.
    fn Win_call_errhandler(win: &'static Win, code: c_int) -> Result<()> {
        win.call_errhandler(code);
        Ok(())
    }
);
