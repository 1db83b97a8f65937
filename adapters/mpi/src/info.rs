//! Reads and makes the host's info objects.

use std::ffi::{CStr, CString, c_int};
use std::fmt::Display;

use crate::error::Result;
use crate::handle::{Handle, RawHandle};
use crate::host::functions::{self as mpi, result_of};
use crate::host::host;

/// The greatest `MPI_MAX_INFO_KEY` or `MPI_MAX_INFO_VAL` of any host.
const LONGEST: usize = 1024;

/// Every key of `info` with its value.
pub fn read(info: RawHandle) -> Result<Vec<(String, String)>> {
    let info = host().handle(info);
    if info == host().info_null {
        return Ok(Vec::new());
    }
    let text = |bytes: &[u8]| {
        CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
    };
    let pair = |index| {
        let (mut key, mut value) = ([0; LONGEST + 1], [0; LONGEST + 1]);
        // SAFETY: each array has room for the longest string and its terminator.
        unsafe {
            mpi::Info_get_nthkey(info, index, key.as_mut_ptr())?;
            mpi::Info_get(info, key.as_ptr(), LONGEST as c_int, value.as_mut_ptr(), &mut 0)?;
        }
        Ok((text(&key), text(&value)))
    };
    (0..result_of(|keys| mpi::Info_get_nkeys(info, keys))?).map(pair).collect()
}

/// The value of `key` among `pairs`.
pub fn value<'a>(pairs: &'a [(String, String)], key: &str) -> Option<&'a str> {
    pairs.iter().find(|pair| pair.0 == key).map(|pair| pair.1.trim())
}

/// Whether a value that cannot be read is an error for this key. For any other it is ignored.
pub fn must_be_readable(key: &str) -> bool {
    key == "accumulate_ordering"
}

/// A new info object that holds `pairs`.
pub fn create(pairs: impl Iterator<Item = (&'static str, impl Display)>) -> Result<Handle> {
    let info = result_of(mpi::Info_create)?;
    for (key, value) in pairs {
        // Open MPI refuses an empty value.
        if let (Ok(key), Ok(value)) = (CString::new(key), CString::new(value.to_string()))
            && !value.is_empty()
        {
            // SAFETY: both are C strings.
            unsafe { mpi::Info_set(info, key.as_ptr(), value.as_ptr()) }?;
        }
    }
    Ok(info)
}
