//! Finds symbols among the libraries that the process has loaded, however it loaded them.

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;

/// The address of a function or a variable.
pub type Address = NonZeroUsize;

/// A library that stays loaded, together with those that it needs.
pub struct Library(usize);

impl Library {
    /// The program and every library that it loaded in public.
    const GLOBAL: Self = Self(0);
    /// Those of them that are searched after this one.
    pub const NEXT: Self = Self(usize::MAX);

    /// The library, other than this one, that defines `name`.
    pub fn defining(name: &str) -> Option<Self> {
        let other = |address: Option<Address>| {
            let path = path_of(address?.get())?;
            (Some(path) != path_of(path_of as *const () as usize)).then(|| Self::loaded(path))?
        };
        // Python and other hosts of plug-ins load MPI in private, where only its name finds it.
        other(Self::NEXT.symbol(name))
            .or_else(|| paths().iter().find_map(|path| other(Self::loaded(path)?.symbol(name))))
    }

    fn loaded(path: &CStr) -> Option<Self> {
        // SAFETY: `path` is a C string, and with `RTLD_NOLOAD` no initializer can run.
        let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        (!library.is_null()).then_some(Self(library as usize))
    }

    /// Where this library, or one that it needs, defines `name`.
    pub fn symbol(&self, name: &str) -> Option<Address> {
        let name = CString::new(name).ok()?;
        // SAFETY: `self.0` is a pseudo-handle or came from `dlopen`, and is never closed.
        Address::new(unsafe { libc::dlsym(self.0 as *mut c_void, name.as_ptr()) } as usize)
    }

    /// The variable `name` that this library uses: the program's copy, if the linker made one.
    pub fn variable(&self, name: &str) -> Option<Address> {
        Self::GLOBAL.symbol(name).or_else(|| self.symbol(name))
    }
}

fn path_of<'a>(address: usize) -> Option<&'a CStr> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` takes any address. On success it fills `info` with a name that lasts as
    // long as the library, which the callers hold open.
    unsafe {
        (libc::dladdr(address as *const c_void, info.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(info.assume_init().dli_fname))
    }
}

/// Shows `visit` each loaded object, until it returns false.
fn each_object<F: FnMut(&libc::dl_phdr_info) -> bool>(mut visit: F) {
    unsafe extern "C" fn step<F: FnMut(&libc::dl_phdr_info) -> bool>(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer given to it below.
        c_int::from(!unsafe { (*visit.cast::<F>())(&*object) })
    }
    // SAFETY: `visit` outlives the call and has the type that `step` expects.
    unsafe { libc::dl_iterate_phdr(Some(step::<F>), (&raw mut visit).cast()) };
}

/// The path of each loaded library.
pub fn paths() -> Vec<CString> {
    let mut paths = Vec::new();
    each_object(|object| {
        // SAFETY: every loaded object has a name, which is empty for the program.
        paths.push(unsafe { CStr::from_ptr(object.dlpi_name) }.to_owned());
        true
    });
    paths
}

/// A number that rises whenever a library is loaded.
pub fn loads() -> u64 {
    let mut loads = 0;
    each_object(|object| {
        loads = object.dlpi_adds;
        false
    });
    loads
}
