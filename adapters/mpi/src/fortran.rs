//! The few Fortran calls that the hosts' bindings do not pass through a C function of MPI's.
//!
//! Attributes, keyvals and error handlers depend on the caller's language. For those Open MPI's
//! bindings go straight to its internals, so farside replaces the Fortran symbols. MPICH's
//! `mpi_f08` goes through internal C functions, which farside replaces as well.

use std::ffi::c_int;
use std::sync::OnceLock;

use crate::attribute::{self, Delete, FortranDelete, Language, Proxy};
use crate::datatype::labels;
use crate::errhandler::{self, Callback};
use crate::error::Result;
use crate::export::{Argument, Out};
use crate::handle::{Handle, RawHandle, Width};
use crate::host::loader::{Address, Library};
use crate::host::{Class, Symbol, call, host};
use crate::window::{self, Win};

/// Exports a subroutine under every name that compilers and bindings give it.
macro_rules! export_subroutine {
    ($upper:literal, $name:ident $args:tt) => {
        export_as!(["MPI_", "PMPI_"] $upper, $name $args -> ());
        export_as!(["mpi_", "pmpi_"] stringify!($name), $name $args -> ());
        export_as!(["mpi_", "pmpi_"] concat!(stringify!($name), "_"), $name $args -> ());
        export_as!(["mpi_", "pmpi_"] concat!(stringify!($name), "__"), $name $args -> ());
        export_as!(["ompi_"] concat!(stringify!($name), "_f"), $name $args -> ());
    };
}

/// Calls the host's subroutine with a last argument for its code, and returns that.
macro_rules! forward_subroutine {
    ($name:ident($($arg:expr),*)) => {{
        static ADDRESS: OnceLock<Option<Address>> = OnceLock::new();
        let name = concat!("pmpi_", stringify!($name), "_");
        let mut code = host().class(Class::Unsupported);
        if let Some(address) = *ADDRESS.get_or_init(|| Library::defining(name)?.symbol(name)) {
            // SAFETY: the host's subroutine has the signature of ours, and MPI's contract holds.
            let () = unsafe { call!(address, $($arg,)* &raw mut code) };
        }
        code
    }};
}

/// Serves `MPI_{call}` and returns its code, unless the window is the host's.
fn serve(win: c_int, call: &str, body: impl FnOnce(&Win) -> Result<()>) -> Option<c_int> {
    let raw = RawHandle(win as usize);
    window::is_ours(raw).then(|| match window::find(raw) {
        Some(win) => body(win).map_or_else(|failure| win.raise(failure, &call), |()| 0),
        None => window::refuse_stale(call),
    })
}

fn win_get_attr(
    win: &c_int,
    keyval: &c_int,
    value: Out<usize>,
    found: Out<c_int>,
    code: Out<c_int>,
) {
    let served = serve(*win, "Win_get_attr", |win| {
        win.get_attribute(*keyval, value, found, Language::Fortran)
    });
    code.offer(
        served.unwrap_or_else(|| forward_subroutine!(win_get_attr(win, keyval, value, found))),
    );
}

fn win_set_attr(win: &c_int, keyval: &c_int, value: &usize, code: Out<c_int>) {
    let served =
        serve(*win, "Win_set_attr", |win| win.set_attribute(*keyval, *value, Language::Fortran));
    code.offer(served.unwrap_or_else(|| forward_subroutine!(win_set_attr(win, keyval, value))));
}

fn win_create_keyval(
    copy: usize,
    delete: Option<FortranDelete>,
    keyval: Out<c_int>,
    state: &usize,
    code: Out<c_int>,
) {
    let made = forward_subroutine!(win_create_keyval(copy, delete, keyval, state));
    if let (0, Some(keyval)) = (made, keyval.get()) {
        attribute::note_keyval(keyval, delete.map(Delete::Fortran), *state);
    }
    code.offer(made);
}

fn win_create_errhandler(callback: Option<Callback>, handler: Out<c_int>, code: Out<c_int>) {
    static TO_C: Symbol = Symbol::new("PMPI_Errhandler_f2c");
    let made = forward_subroutine!(win_create_errhandler(callback, handler));
    if let (0, Some(callback), Some(handler)) = (made, callback, handler.get()) {
        errhandler::note_callback(to_c(&TO_C, handler), callback);
    }
    code.offer(made);
}

fn type_set_attr(datatype: &c_int, keyval: &c_int, value: &usize, code: Out<c_int>) {
    static TO_C: Symbol = Symbol::new("PMPI_Type_f2c");
    labels::note_attribute(to_c(&TO_C, *datatype));
    code.offer(forward_subroutine!(type_set_attr(datatype, keyval, value)));
}

/// The C handle that `function` gives for a Fortran one.
fn to_c(function: &Symbol, handle: c_int) -> Handle {
    match function.address() {
        // SAFETY: the function takes a Fortran handle and returns a C handle.
        Some(address) => host().handle(unsafe { call!(address, handle) }),
        // It is a macro, and a cast.
        None => Width::INT.narrow(RawHandle(handle as usize)),
    }
}

export_subroutine! { "TYPE_SET_ATTR",
    type_set_attr(datatype: &c_int, keyval: &c_int, value: &usize, code: Out<c_int>)
}

export_subroutine! { "WIN_GET_ATTR",
    win_get_attr(
        win: &c_int, keyval: &c_int, value: Out<usize>, found: Out<c_int>, code: Out<c_int>
    )
}
export_subroutine! { "WIN_SET_ATTR",
    win_set_attr(win: &c_int, keyval: &c_int, value: &usize, code: Out<c_int>)
}
export_subroutine! { "WIN_CREATE_KEYVAL",
    win_create_keyval(
        copy: usize, delete: Option<FortranDelete>, keyval: Out<c_int>, state: &usize,
        code: Out<c_int>
    )
}
export_subroutine! { "WIN_CREATE_ERRHANDLER",
    win_create_errhandler(callback: Option<Callback>, handler: Out<c_int>, code: Out<c_int>)
}

/// MPICH says 0 for a pointer, and something else for each size of integer.
fn language(kind: c_int) -> Language {
    if kind == 0 { Language::C } else { Language::Fortran }
}

fn mpich_get_attr(
    win: RawHandle,
    keyval: c_int,
    value: Out<usize>,
    found: Out<c_int>,
    kind: c_int,
) -> c_int {
    serve(win.0 as c_int, "Win_get_attr", |win| {
        win.get_attribute(keyval, value, found, language(kind))
    })
    .unwrap_or_else(|| forward!("MPII_" Win_get_attr(win, keyval, value, found, kind)))
}

fn mpich_set_attr(win: RawHandle, keyval: c_int, value: usize, kind: c_int) -> c_int {
    serve(win.0 as c_int, "Win_set_attr", |win| win.set_attribute(keyval, value, language(kind)))
        .unwrap_or_else(|| forward!("MPII_" Win_set_attr(win, keyval, value, kind)))
}

fn mpich_set_type_attr(datatype: RawHandle, keyval: c_int, value: usize, kind: c_int) -> c_int {
    labels::note_attribute(host().handle(datatype));
    forward!("MPII_" Type_set_attr(datatype, keyval, value, kind))
}

impl Argument for Proxy {}

fn mpich_set_proxy(keyval: c_int, copy: usize, delete: Proxy) {
    attribute::note_proxy(keyval, delete);
    // It returns nothing, so the code means nothing.
    let _: c_int = forward!("MPII_" Keyval_set_proxy(keyval, copy, delete));
}

export_as! { "MPII_Win_get_attr",
    mpich_get_attr(
        win: RawHandle, keyval: c_int, value: Out<usize>, found: Out<c_int>, kind: c_int
    ) -> c_int
}
export_as! { "MPII_Win_set_attr",
    mpich_set_attr(win: RawHandle, keyval: c_int, value: usize, kind: c_int) -> c_int
}
export_as! { "MPII_Type_set_attr",
    mpich_set_type_attr(datatype: RawHandle, keyval: c_int, value: usize, kind: c_int) -> c_int
}
export_as! { "MPII_Keyval_set_proxy",
    mpich_set_proxy(keyval: c_int, copy: usize, delete: Proxy) -> ()
}
