//! Ownership of libibverbs' objects, and its two ways of reporting failure.

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

/// An object that is destroyed when dropped. Whatever was made from it must go first.
pub(crate) struct Handle<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: every call of libibverbs is thread-safe.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes the result of a call that returns null and sets `errno` when it fails.
    ///
    /// # Safety
    ///
    /// `object` is null or new, and `destroy` is what ends it.
    pub(crate) unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        Ok(Self { object: NonNull::new(object).ok_or_else(io::Error::last_os_error)?, destroy })
    }

    pub(crate) fn raw(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: `new`'s caller paired the two.
        unsafe { (self.destroy)(self.raw()) };
    }
}

/// The result of a call that returns 0 or an error number.
pub(crate) fn outcome(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        // Some providers return -1 and set `errno`, although the manual says otherwise.
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.abs())),
    }
}

/// One of libibverbs' plain structures with every field at its default.
pub(crate) fn blank<T: Plain>() -> T {
    // SAFETY: what `Plain` promises.
    unsafe { std::mem::zeroed() }
}

/// Numbers and raw pointers alone, so that zero is a valid value.
///
/// # Safety
///
/// That is true of the type.
pub(crate) unsafe trait Plain {}

macro_rules! plain {
    ($($name:ident)*) => {$(
        // SAFETY: see <infiniband/verbs.h>. The bindings keep its enums as numbers.
        unsafe impl Plain for rdma_mummy_sys::$name {}
    )*};
}
plain!(ibv_device_attr ibv_port_attr ibv_gid_entry ibv_qp_attr ibv_qp_init_attr ibv_send_wr);
plain!(ibv_srq_init_attr ibv_sge);
