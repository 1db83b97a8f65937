//! The macros that turn Rust functions into MPI's symbols.

use std::ffi::{c_char, c_int};

use crate::handle::{HandlePlace, RawHandle};
use crate::window::{self, Win};

/// Exports each function `Name` as `MPI_Name` and `PMPI_Name`.
///
/// Fortran bindings and profilers call the second. Each symbol gets a copy of the body, because a
/// call from one to the other could be interposed.
macro_rules! export {
    ($(
        $(#[$doc:meta])* fn $name:ident($($arg:ident: $ty:ty),* $(,)?) -> $ret:ty $body:block
    )*) => {$(
        $(#[$doc])*
        #[inline(always)]
        fn $name($($arg: $ty),*) -> $ret $body

        export_as!(["MPI_", "PMPI_"] stringify!($name), $name($($arg: $ty),*) -> $ret);
    )*};
}

/// Exports a function under `stem`, once for each prefix.
///
/// Only C and Fortran call these symbols, and MPI makes it their duty to pass valid pointers. The
/// `SAFETY` comments in exported functions call that *MPI's contract*.
macro_rules! export_as {
    ([$($prefix:literal),*] $stem:expr, $function:ident $args:tt -> $ret:ty) => {
        $(export_as!(concat!($prefix, $stem), $function $args -> $ret);)*
    };
    ($symbol:expr, $function:ident($($arg:ident: $ty:ty),*) -> $ret:ty) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn symbol($($arg: $ty),*) -> $ret {
                $function($($arg),*)
            }
        };
    };
}

/// Calls the host's `PMPI_Name` with the arguments that the program gave to `Name`, and returns
/// its code. For a `_c` form that the host lacks, the `int` form serves if the counts fit.
macro_rules! forward {
    ($name:ident $args:tt) => {
        forward!("PMPI_" $name $args)
    };
    ($prefix:literal $name:ident($($arg:ident),*)) => {{
        static SYMBOL: $crate::host::Symbol =
            $crate::host::Symbol::new(concat!($prefix, stringify!($name)));
        $(let mut $arg = $arg;)*
        let address = SYMBOL.address().or_else(|| {
            SYMBOL.int_form().filter(|_| true $(&& $crate::export::Argument::fit_int(&mut $arg))*)
        });
        match address {
            // SAFETY: the host's function has the signature of ours, and MPI's contract holds.
            Some(address) => unsafe { $crate::host::call!(address, $($arg),*) },
            None => $crate::host::host().class($crate::host::Class::Unsupported),
        }
    }};
}

/// Exports functions that take a `&Win` and return a `Result<()>`.
///
/// The body runs if the window is farside's, and its error goes to the window's handler. With a
/// handle of the host's the call goes to the host.
///
/// A body may be followed by `unless` and a block that is tried first, and says whether it has served
/// the call. If that calls nothing, the symbol needs no stack frame until it jumps to the body.
macro_rules! export_for_window {
    ($(
        $(#[$doc:meta])* fn $name:ident($($arg:ident: $ty:ty),* $(,)?) -> $ret:ty $body:block
        $(unless $quick:block)?
    )*) => {$(
        $(#[$doc])*
        const _: () = {
            use std::ffi::c_int;
            use $crate::export::Parameter;

            #[inline(always)]
            fn serve($($arg: $ty),*) -> $ret $body

            #[cold]
            #[inline(never)]
            extern "C" fn leave_to_host($($arg: <$ty as Parameter>::Raw),*) -> c_int {
                if false $(|| <$ty>::is_ours($arg))* {
                    return $crate::window::refuse_stale(stringify!($name));
                }
                forward!($name($($arg),*))
            }

            #[inline(always)]
            fn dispatch($($arg: <$ty as Parameter>::Raw),*) -> c_int {
                let ($(Some($arg),)*) = ($(<$ty>::lift($arg),)*) else {
                    return leave_to_host($($arg),*);
                };
                let win = None$(.or(Parameter::window(&$arg)))*;
                match (serve($($arg),*), win) {
                    (Ok(()), _) => 0,
                    (Err(failure), Some(win)) => win.raise(failure, &stringify!($name)),
                    (Err(_), None) => unreachable!("one parameter is the window"),
                }
            }

            export_dispatch!($name, dispatch($($arg: $ty),*) $($quick)?);
        };
    )*};
}

/// The end of [`export_for_window`].
macro_rules! export_dispatch {
    ($name:ident, $dispatch:ident($($arg:ident: $ty:ty),*)) => {
        export_as!(
            ["MPI_", "PMPI_"] stringify!($name),
            $dispatch($($arg: <$ty as Parameter>::Raw),*) -> c_int
        );
    };
    ($name:ident, $dispatch:ident($($arg:ident: $ty:ty),*) $quick:block) => {
        #[inline(never)]
        extern "C" fn in_full($($arg: <$ty as Parameter>::Raw),*) -> c_int {
            $dispatch($($arg),*)
        }

        #[inline(always)]
        fn quickly($($arg: <$ty as Parameter>::Raw),*) -> c_int {
            if let ($(Some($arg),)*) = ($(<$ty>::lift($arg),)*) && $quick {
                return 0;
            }
            std::hint::cold_path();
            in_full($($arg),*)
        }

        export_dispatch!($name, quickly($($arg: $ty),*));
    };
}

/// An `MPI_Count` or `MPI_Aint` that a `_c` form has where the older form has an `int`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Large(pub i64);

impl From<Large> for i64 {
    fn from(large: Large) -> Self {
        large.0
    }
}

/// A value that passes between the program and the host as it is.
pub trait Argument: Copy {
    /// Readies the value for the `int` form of a `_c` call, if it can go there.
    fn fit_int(&mut self) -> bool {
        true
    }
}

impl Argument for c_int {}
impl Argument for i64 {}
impl Argument for usize {}
impl Argument for RawHandle {}
impl Argument for HandlePlace {}
impl<T> Argument for *mut T {}
impl Argument for Text {}

impl Argument for Large {
    fn fit_int(&mut self) -> bool {
        c_int::try_from(self.0).is_ok()
    }
}

/// A C string of the program's, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    /// The string, for the length of the call that received it.
    pub fn get(&self) -> Option<&std::ffi::CStr> {
        // SAFETY: a `Text` only ever comes from the program, under MPI's contract.
        (!self.0.is_null()).then(|| unsafe { std::ffi::CStr::from_ptr(self.0) })
    }
}

/// A variable of the program's that a call fills in, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    /// Whether the program passed a null pointer.
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Fills in a result that the program must ask for.
    pub fn set(self, value: T) -> crate::error::Result<()> {
        self.offer(value);
        if self.0.is_null() { Err(crate::error::Failure::null_result()) } else { Ok(()) }
    }

    /// Fills in a result that the program may decline.
    pub fn offer(self, value: T) {
        if !self.0.is_null() {
            // SAFETY: an `Out` only ever comes from the program, under MPI's contract.
            unsafe { self.0.write(value) }
        }
    }

    /// What the variable holds, where MPI says that it holds something.
    pub fn get(self) -> Option<T> {
        // SAFETY: as in `offer`.
        (!self.0.is_null()).then(|| unsafe { self.0.read() })
    }
}

impl<T: Copy> Argument for Out<T> {
    fn fit_int(&mut self) -> bool {
        // The host fills only the low half of a widened result, and none is negative.
        if size_of::<T>() == size_of::<Large>() {
            Out(self.0.cast()).offer(Large(0));
        }
        true
    }
}

/// A character array of the program's that a call fills in, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct TextOut(*mut u8);

impl TextOut {
    /// Whether the program passed a null pointer.
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Stores as much of `text` as fits with a terminator, and returns how much that was.
    ///
    /// # Safety
    ///
    /// The array, unless null, has room for `capacity` bytes, which is at least 1.
    pub unsafe fn set(self, text: &[u8], capacity: usize) -> c_int {
        let length = text.len().min(capacity - 1);
        if !self.is_null() {
            // SAFETY: `length + 1` is within the capacity that the caller vouches for.
            unsafe {
                self.0.copy_from_nonoverlapping(text.as_ptr(), length);
                self.0.add(length).write(0);
            }
        }
        length as c_int
    }
}

impl Argument for TextOut {}

/// A parameter of a function in [`export_for_window`].
pub trait Parameter: Sized {
    /// What the program passes.
    type Raw: Argument;

    /// The parameter, or `None` if the call is the host's.
    fn lift(raw: Self::Raw) -> Option<Self>;

    /// Whether `raw` is a handle that farside gave out, and that the host must never see.
    fn is_ours(_raw: Self::Raw) -> bool {
        false
    }

    /// The window, if this is it.
    fn window(&self) -> Option<&'static Win> {
        None
    }
}

impl<T: Argument> Parameter for T {
    type Raw = T;

    #[inline(always)]
    fn lift(raw: T) -> Option<T> {
        Some(raw)
    }
}

impl Parameter for &'static Win {
    type Raw = RawHandle;

    #[inline(always)]
    fn lift(raw: RawHandle) -> Option<Self> {
        window::find(raw)
    }

    fn is_ours(raw: RawHandle) -> bool {
        window::is_ours(raw)
    }

    #[inline(always)]
    fn window(&self) -> Option<&'static Win> {
        Some(self)
    }
}
