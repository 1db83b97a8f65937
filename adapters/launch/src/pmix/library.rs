//! libpmix, loaded at run time: where it is found, and the part of its C interface that is used.
//!
//! The layouts and constants are those of `pmix_common.h`.

use std::ffi::{CStr, c_char, c_int};
use std::path::PathBuf;
use std::{fs, iter, mem};

use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};

use crate::Error;

/// The library's name since PMIx 1.1.
const NAME: &str = "libpmix.so.2";

pub(super) const BOOL: u16 = 1;
pub(super) const UINT32: u16 = 14;
pub(super) const BYTE_OBJECT: u16 = 27;
/// The scope of a value that ranks on every node may read.
pub(super) const GLOBAL: u8 = 3;
/// The rank under which facts about the whole job are stored.
pub(super) const WILDCARD: u32 = u32::MAX - 1;

/// `pmix_proc_t`
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Process {
    pub namespace: [u8; 256],
    pub rank: u32,
}

/// `pmix_value_t`
#[repr(C)]
pub(super) struct Value {
    pub kind: u16,
    pub data: Data,
}

#[repr(C)]
pub(super) union Data {
    pub flag: bool,
    pub number: u32,
    pub bytes: Bytes,
    /// The size of the largest member that is not declared here.
    pub room: [usize; 3],
}

/// `pmix_byte_object_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Bytes {
    pub start: *mut u8,
    pub len: usize,
}

/// `pmix_info_t`
#[repr(C)]
pub(super) struct Info {
    key: [u8; 512],
    directives: u32,
    value: Value,
}

impl Info {
    /// The attribute `key`, set to true.
    pub(super) fn flag(key: &str) -> Self {
        let mut value = Value { kind: BOOL, data: Data { room: [0; 3] } };
        value.data.flag = true;
        let mut info = Self { key: [0; 512], directives: 0, value };
        info.key[..key.len()].copy_from_slice(key.as_bytes());
        info
    }
}

type Get = unsafe extern "C" fn(
    *const Process,
    *const c_char,
    *const Info,
    usize,
    *mut *mut Value,
) -> c_int;

/// The functions of a libpmix that is never unloaded, because it runs a thread of its own.
#[derive(Debug)]
pub(crate) struct Library {
    pub(super) init: unsafe extern "C" fn(*mut Process, *mut Info, usize) -> c_int,
    pub(super) put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    pub(super) commit: unsafe extern "C" fn() -> c_int,
    pub(super) fence: unsafe extern "C" fn(*const Process, usize, *const Info, usize) -> c_int,
    pub(super) get: Get,
    pub(super) finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Library {
    /// Takes the copy that the program has loaded already, so that there are never two; else the
    /// launcher's own, which is often outside the loader's path; else the one on that path.
    pub(crate) fn load() -> Result<Self, Error> {
        Self::open(NAME.into(), libc::RTLD_NOLOAD)
            .or_else(|missing| launchers_copy().map_or(Err(missing), |path| Self::open(path, 0)))
            .or_else(|_| Self::open(NAME.into(), 0))
            .map_err(|error| {
                let cause = std::error::Error::source(&error).unwrap_or(&error).to_string();
                Error::NoPmix { cause }
            })
    }

    fn open(path: PathBuf, flags: c_int) -> Result<Self, libloading::Error> {
        // SAFETY: libpmix's initializers ask nothing of the caller, each type is that of the
        // function's declaration in `pmix.h`, and the library stays loaded for good.
        unsafe {
            // Its plug-ins may expect to find its symbols in the global scope.
            let library = unix::Library::open(Some(path), flags | RTLD_NOW | RTLD_GLOBAL)?;
            let functions = Self {
                init: *library.get(c"PMIx_Init")?,
                put: *library.get(c"PMIx_Put")?,
                commit: *library.get(c"PMIx_Commit")?,
                fence: *library.get(c"PMIx_Fence")?,
                get: *library.get(c"PMIx_Get")?,
                finalize: *library.get(c"PMIx_Finalize")?,
                error_string: *library.get(c"PMIx_Error_string")?,
            };
            mem::forget(library);
            Ok(functions)
        }
    }

    /// Turns the `status` that `call` returned into a result.
    pub(super) fn check(&self, call: &'static str, status: c_int) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it takes any number, and returns a static string.
        let name = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(Error::Pmix { call, status: name.to_string_lossy().into_owned() })
    }
}

/// The libpmix of the nearest ancestor that has one and lets us see it.
fn launchers_copy() -> Option<PathBuf> {
    let parent = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    iter::successors(Some(std::os::unix::process::parent_id()), parent).find_map(|pid| {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).ok()?;
        let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        let is_it =
            |path: &&str| path.rsplit('/').next().is_some_and(|name| name.starts_with(NAME));
        paths.find(is_it).map(PathBuf::from)
    })
}
