//! The host's functions that farside calls for its own ends.

use std::ffi::{c_char, c_int};

use super::{Class, Symbol};
use crate::error::{Failure, Result};
use crate::handle::{Handle, RawHandle};

/// Calls the C function at an address, with the signature that the use of it implies.
macro_rules! call {
    ($address:expr, $($arg:expr),*) => {
        std::mem::transmute::<
            usize,
            unsafe extern "C" fn($($crate::host::functions::infer!($arg)),*) -> _,
        >($address.get())($($arg),*)
    };
}

macro_rules! infer {
    ($arg:expr) => {
        _
    };
}

pub(crate) use {call, infer};

/// Declares functions that return an error code, by their names less a prefix. One whose pointers
/// are all references is safe: its handles come from the host, or from the program under MPI's
/// contract. (`$unsafe` matches nothing: a repetition needs a variable to be repeated by.)
macro_rules! functions {
    ($prefix:literal: $(
        $(unsafe $($unsafe:lifetime)?)? fn $name:ident($($arg:ident: $ty:ty),*);
    )*) => {$(
        #[inline]
        pub $(unsafe $($unsafe)?)? fn $name($($arg: $ty),*) -> Result<()> {
            static SYMBOL: Symbol = Symbol::new(concat!($prefix, stringify!($name)));
            let address = SYMBOL.address().ok_or_else(|| missing(stringify!($name)))?;
            // SAFETY: the declaration matches the host's.
            Failure::check(unsafe { call!(address, $($arg),*) })
        }
    )*};
}

#[cold]
fn missing(name: &str) -> Failure {
    Failure::new(Class::Unsupported, format_args!("the host MPI has no {name}"))
}

/// A generalized request's callback. Each kind can ignore the arguments after its first.
pub type RequestCallback = extern "C" fn(state: usize) -> c_int;

functions! { "PMPI_":
    fn Abort(comm: Handle, code: c_int);
    fn Finalized(flag: &mut c_int);
    fn Initialized(flag: &mut c_int);
    fn Query_thread(level: &mut c_int);

    fn Comm_call_errhandler(comm: Handle, code: c_int);
    fn Comm_create_keyval(
        copy: extern "C" fn(RawHandle, c_int, usize, usize, usize, &mut c_int) -> c_int,
        delete: extern "C" fn(RawHandle, c_int, usize, usize) -> c_int,
        key: &mut c_int, state: usize
    );
    fn Comm_free_keyval(key: &mut c_int);
    fn Comm_get_attr(comm: Handle, key: c_int, value: &mut usize, found: &mut c_int);
    fn Comm_set_attr(comm: Handle, key: c_int, value: usize);
    fn Comm_get_errhandler(comm: Handle, handler: &mut Handle);
    fn Comm_group(comm: Handle, group: &mut Handle);
    fn Comm_rank(comm: Handle, rank: &mut c_int);
    fn Comm_size(comm: Handle, size: &mut c_int);
    fn Comm_test_inter(comm: Handle, flag: &mut c_int);
    unsafe fn Allgather(
        send: *const u8, send_count: c_int, send_type: Handle,
        receive: *mut u8, receive_count: c_int, receive_type: Handle, comm: Handle
    );
    unsafe fn Iallgather(
        send: *const u8, send_count: c_int, send_type: Handle,
        receive: *mut u8, receive_count: c_int, receive_type: Handle, comm: Handle,
        request: &mut Handle
    );

    fn Errhandler_free(handler: &mut Handle);
    unsafe fn Error_string(code: c_int, text: *mut u8, length: &mut c_int);
    fn Win_free_keyval(keyval: &mut c_int);

    fn Group_free(group: &mut Handle);
    fn Group_range_incl(group: Handle, count: c_int, range: &[c_int; 3], new: &mut Handle);
    fn Group_rank(group: Handle, rank: &mut c_int);
    fn Group_size(group: Handle, size: &mut c_int);
    unsafe fn Group_from_session_pset(session: Handle, name: *const c_char, group: &mut Handle);
    unsafe fn Group_translate_ranks(
        from: Handle, count: c_int, ranks: *const c_int, to: Handle, translated: *mut c_int
    );

    fn Info_create(info: &mut Handle);
    fn Info_get_nkeys(info: Handle, count: &mut c_int);
    unsafe fn Info_get_nthkey(info: Handle, index: c_int, key: *mut u8);
    unsafe fn Info_get(
        info: Handle, key: *const u8, capacity: c_int, value: *mut u8, found: &mut c_int
    );
    unsafe fn Info_set(info: Handle, key: *const c_char, value: *const c_char);

    fn Grequest_complete(request: Handle);
    fn Grequest_start(
        query: RequestCallback, free: RequestCallback, cancel: RequestCallback,
        state: usize, request: &mut Handle
    );
    unsafe fn Irecv(
        buffer: usize, count: c_int, datatype: Handle, source: c_int, tag: c_int, comm: Handle,
        request: &mut Handle
    );
    fn Request_free(request: &mut Handle);
    unsafe fn Test(request: &mut Handle, done: &mut c_int, status: usize);

    fn Type_free(datatype: &mut Handle);
    fn Type_get_extent(datatype: Handle, lower_bound: &mut i64, extent: &mut i64);
    fn Type_size(datatype: Handle, size: &mut c_int);
    fn Type_get_envelope(
        datatype: Handle, integers: &mut c_int, addresses: &mut c_int, datatypes: &mut c_int,
        combiner: &mut c_int
    );
    fn Type_get_envelope_c(
        datatype: Handle, integers: &mut i64, addresses: &mut i64, counts: &mut i64,
        datatypes: &mut i64, combiner: &mut c_int
    );
    unsafe fn Type_get_contents(
        datatype: Handle, max_integers: c_int, max_addresses: c_int, max_datatypes: c_int,
        integers: *mut c_int, addresses: *mut i64, datatypes: *mut Handle
    );
    unsafe fn Type_get_contents_c(
        datatype: Handle, max_integers: i64, max_addresses: i64, max_counts: i64,
        max_datatypes: i64, integers: *mut c_int, addresses: *mut i64, counts: *mut i64,
        datatypes: *mut Handle
    );

    fn T_pvar_get_num(count: &mut c_int);
    unsafe fn T_pvar_get_info(
        index: c_int, name: usize, name_length: &mut c_int, verbosity: usize, class: usize,
        datatype: usize, enumeration: usize, text: usize, text_length: &mut c_int,
        bind: &mut c_int, read_only: usize, continuous: usize, atomic: usize
    );
}

functions! { "PMPIX_":
    fn Async_start(poll: extern "C" fn(task: usize) -> c_int, state: usize, stream: Handle);
}

/// MPICH's form of a call that the standard has too.
pub mod extended {
    use super::{Failure, Handle, RequestCallback, Result, Symbol, missing};

    functions! { "PMPIX_":
        fn Grequest_start(
            query: RequestCallback, free: RequestCallback, cancel: RequestCallback,
            poll: RequestCallback, wait: RequestCallback, state: usize, request: &mut Handle
        );
    }
}

functions! { "opal_":
    fn progress_register(poll: extern "C" fn() -> c_int);
    fn progress_unregister(poll: extern "C" fn() -> c_int);
}

/// The one result that `call` stores.
#[inline]
pub fn result_of<T: Default>(call: impl FnOnce(&mut T) -> Result<()>) -> Result<T> {
    let mut result = T::default();
    call(&mut result)?;
    Ok(result)
}
