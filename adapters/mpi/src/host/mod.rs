//! The host MPI: which one it is, and where its functions are.

mod constants;
pub mod functions;
pub mod loader;

use std::ffi::{CStr, c_int};
use std::ops::Deref;
use std::sync::OnceLock;

pub use constants::{Class, Constants};
pub(crate) use functions::call;
use loader::{Address, Library};

use crate::handle::{Handle, RawHandle};

/// The binary interfaces that MPI libraries have. Tables list their values in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    /// MPICH's, which Intel MPI, MVAPICH and Cray MPICH share.
    Mpich,
    /// Open MPI's.
    OpenMpi,
    /// The one that MPI 5 defines.
    Standard,
}

/// The MPI library that the program uses.
pub struct Host {
    library: Library,
    /// Its binary interface.
    pub abi: Abi,
    constants: Constants,
}

static HOST: OnceLock<Host> = OnceLock::new();

/// The host, which need not be initialized. Ends the process if there is none that farside knows.
pub fn host() -> &'static Host {
    HOST.get_or_init(|| {
        let Some(library) = Library::defining("PMPI_Get_library_version") else {
            stop("the program called MPI, but no MPI library is loaded");
        };
        let abi = identify(&library);
        Host { constants: Constants::new(abi, &library), library, abi }
    })
}

fn identify(library: &Library) -> Abi {
    // A library with both interfaces has the symbols of its own in either, so ask it first.
    let (mut major, mut minor): (c_int, c_int) = (-1, -1);
    if let Some(address) = library.symbol("PMPI_Abi_get_version") {
        // SAFETY: the function takes two `int *`, and may be called at any time.
        let _: c_int = unsafe { call!(address, &raw mut major, &raw mut minor) };
    }
    match major {
        1 => Abi::Standard,
        ..1 if library.symbol("ompi_mpi_comm_world").is_some() => Abi::OpenMpi,
        ..1 if library.symbol("MPIR_Dup_fn").is_some() => Abi::Mpich,
        _ => stop(&format!(
            "this MPI is not one that farside knows (MPICH and its derivatives, Open MPI, or \
             version 1 of the standard ABI): {}",
            version(library)
        )),
    }
}

fn version(library: &Library) -> String {
    let (mut text, mut length) = (vec![0_u8; 1 << 16], 0 as c_int);
    if let Some(address) = library.symbol("PMPI_Get_library_version") {
        // SAFETY: the function takes a string and an `int *`, and may be called at any time. The
        // string is eight times the greatest `MPI_MAX_LIBRARY_VERSION_STRING` known.
        let _: c_int = unsafe { call!(address, text.as_mut_ptr(), &raw mut length) };
    }
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    text.lines().next().unwrap_or_default().to_owned()
}

fn stop(reason: &str) -> ! {
    crate::error::print(reason);
    std::process::exit(1)
}

impl Host {
    /// Clears the bits of `raw` that are no part of a handle.
    pub fn handle(&self, raw: RawHandle) -> Handle {
        self.width.narrow(raw)
    }

    /// A predefined handle, if the host has it. See [`Predefined`].
    pub fn predefined(&self, names: Predefined) -> Option<Handle> {
        predefined(self.abi, &self.library, names)
    }

    /// The host's variable `name`.
    pub fn variable(&self, name: &str) -> Option<Address> {
        self.library.variable(name)
    }

    /// The function `name` in a library that is searched after this one but before the host.
    pub fn profiler_function(&self, name: &str) -> Option<Address> {
        Library::NEXT.symbol(name).filter(|&next| Some(next) != self.library.symbol(name))
    }

    /// The host's number for an error class.
    pub fn class(&self, class: Class) -> c_int {
        match class {
            // Open MPI got this class along with sessions.
            Class::ProcAborted if self.library.symbol("PMPI_Session_init").is_none() => {
                self.class(Class::Other)
            }
            _ => class.numbers()[self.abi as usize],
        }
    }
}

impl Deref for Host {
    type Target = Constants;

    fn deref(&self) -> &Constants {
        &self.constants
    }
}

/// A predefined handle in each ABI: MPICH's number, the variable that Open MPI's points at, less
/// its prefix `ompi_mpi_`, and the standard number. 0 or "" stands where an ABI has none.
pub type Predefined = (u32, &'static str, u16);

fn predefined(abi: Abi, library: &Library, names: Predefined) -> Option<Handle> {
    let value = match abi {
        Abi::Mpich => names.0 as usize,
        Abi::OpenMpi => library.variable(&format!("ompi_mpi_{}", names.1))?.get(),
        Abi::Standard => names.2.into(),
    };
    (value != 0).then_some(Handle(value))
}

/// A function of the host's, looked up at first use.
pub struct Symbol {
    name: &'static str,
    address: OnceLock<Option<Address>>,
    int_form: OnceLock<Option<Address>>,
}

impl Symbol {
    /// The function `name`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: OnceLock::new(), int_form: OnceLock::new() }
    }

    /// Its address, if the host has it.
    #[inline]
    pub fn address(&self) -> Option<Address> {
        *self.address.get_or_init(|| host().library.symbol(self.name))
    }

    /// If this is a large-count function, the address of the one that takes `int`s.
    pub fn int_form(&self) -> Option<Address> {
        *self.int_form.get_or_init(|| host().library.symbol(self.name.strip_suffix("_c")?))
    }
}
