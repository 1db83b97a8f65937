//! Window handles, and the table that leads from one to its window.
//!
//! A handle of farside's has one value in every ABI, and in Fortran:
//!
//! ```text
//! 011000 ggggg ssssssssssssssssssss 1      g: generation, s: slot
//! ```
//!
//! To MPICH the top bits say "a predefined window", of which it has none. An odd number is no
//! pointer to a window, and Open MPI's Fortran handles are small.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

use farside::raw::{Error, ErrorClass};

use super::Win;
use crate::errhandler;
use crate::error::Failure;
use crate::handle::{Handle, RawHandle, Width};
use crate::host::{Class, Symbol, call};
use crate::threads::lock;

const SLOTS: usize = 1 << 20;
const TAG: usize = 0x6000_0001;
const GENERATION: usize = 0x03e0_0000;
const SLOT: usize = (SLOTS - 1) << 1;

/// A window, with its handle beside it: any handle leads to some slot, and a host's or a stale one must
/// be turned away without touching a window that another thread may be freeing.
struct Slot {
    handle: AtomicU32,
    win: AtomicPtr<Win>,
}

/// Only the pages that hold used slots take memory.
static WINDOWS: [Slot; SLOTS] =
    [const { Slot { handle: AtomicU32::new(0), win: AtomicPtr::new(ptr::null_mut()) } }; SLOTS];

struct Vacancies {
    /// The next handle for each slot that has been used, oldest first.
    recycled: VecDeque<Handle>,
    /// The first slot that has not.
    fresh: usize,
}

static VACANCIES: Mutex<Vacancies> = Mutex::new(Vacancies { recycled: VecDeque::new(), fresh: 1 });

#[inline]
fn slot(handle: usize) -> &'static Slot {
    &WINDOWS[(handle & SLOT) >> 1]
}

/// Whether the handle has the form of farside's, be its window live or freed.
pub fn is_ours(raw: RawHandle) -> bool {
    Width::INT.narrow(raw).0 & !(GENERATION | SLOT) == TAG
}

/// The live window of farside's that has this handle. It lasts until the program frees it.
#[inline]
pub fn find(raw: RawHandle) -> Option<&'static Win> {
    let slot = slot(raw.0);
    // Pairs with the Release store in `Reservation::fill`, which publishes the window.
    if raw.0 as u32 != slot.handle.load(Ordering::Acquire) {
        return None;
    }
    // SAFETY: a slot with a handle holds that window, and MPI forbids freeing one that is in use. Only 0
    // matches an empty slot, and it leads to the first, which is never filled.
    unsafe { slot.win.load(Ordering::Relaxed).as_ref() }
}

/// Reports that `MPI_{call}` got a handle of farside's that [`find`] does not know. Open MPI would
/// follow it as a pointer.
#[cold]
pub fn refuse_stale(call: &str) -> c_int {
    errhandler::raise(Failure::new(Class::Win, "the handle names no live window"), call)
}

/// A slot set aside for a window that is being made.
pub struct Reservation(Handle);

impl Reservation {
    /// Freed slots wait behind this many others, so that a stale handle stays invalid for long.
    const QUARANTINE: usize = 256;

    pub fn new() -> Result<Self, Error> {
        let mut vacancies = lock(&VACANCIES);
        if vacancies.recycled.len() <= Self::QUARANTINE && vacancies.fresh < SLOTS {
            vacancies.fresh += 1;
            return Ok(Self(Handle(TAG | (vacancies.fresh - 1) << 1)));
        }
        vacancies.recycled.pop_front().map(Self).ok_or_else(|| {
            Error::new(
                ErrorClass::NoMem,
                format_args!("the limit of {} windows is reached", SLOTS - 1),
            )
        })
    }

    /// Stores the window that `make` builds around the handle.
    pub fn fill(self, make: impl FnOnce(Handle) -> Win) -> &'static Win {
        let handle = std::mem::ManuallyDrop::new(self).0;
        let win = Box::into_raw(Box::new(make(handle)));
        slot(handle.0).win.store(win, Ordering::Relaxed);
        // Pairs with the Acquire load in `find`.
        slot(handle.0).handle.store(handle.0 as u32, Ordering::Release);
        // SAFETY: the window lives until `remove`.
        unsafe { &*win }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let handle = self.0.0;
        let generation = (handle + 2 * SLOTS) & GENERATION;
        lock(&VACANCIES).recycled.push_back(Handle(handle & !GENERATION | generation));
    }
}

/// Drops a window, and makes its handle invalid.
///
/// # Safety
///
/// The window is live, and no reference to it is used again.
pub unsafe fn remove(handle: Handle) {
    // Nothing is published: the next owner of the slot gets it through the mutex.
    slot(handle.0).handle.store(0, Ordering::Relaxed);
    let win = slot(handle.0).win.load(Ordering::Relaxed);
    // SAFETY: the pointer came from `Box::into_raw` in `fill`, and the caller is its last user.
    drop(unsafe { Box::from_raw(win) });
    drop(Reservation(handle));
}

static TO_INT: [Symbol; 2] = [Symbol::new("PMPI_Win_c2f"), Symbol::new("PMPI_Win_toint")];
static FROM_INT: [Symbol; 2] = [Symbol::new("PMPI_Win_f2c"), Symbol::new("PMPI_Win_fromint")];

/// Converts a handle with the first of `functions` that the host has. Where a host has two they
/// agree, and where it has none its handles are integers already, as farside's are.
fn convert(raw: RawHandle, functions: &[Symbol]) -> RawHandle {
    match functions.iter().find_map(Symbol::address) {
        // SAFETY: each function takes one handle or `int` and returns the other, in a register.
        Some(address) if !is_ours(raw) => unsafe { call!(address, raw) },
        _ => Width::INT.narrow(raw).into(),
    }
}

export!(
    /// A window's Fortran handle.
    fn Win_c2f(win: RawHandle) -> c_int {
        convert(win, &TO_INT).0 as c_int
    }

    /// The window that has a Fortran handle.
    fn Win_f2c(win: c_int) -> RawHandle {
        convert(RawHandle(win as usize), &FROM_INT)
    }

    /// MPI 5's name for `MPI_Win_c2f`.
    fn Win_toint(win: RawHandle) -> c_int {
        Win_c2f(win)
    }

    /// MPI 5's name for `MPI_Win_f2c`.
    fn Win_fromint(win: c_int) -> RawHandle {
        Win_f2c(win)
    }
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_handle_is_not_issued_again_for_thousands_of_windows() {
        let handles: Vec<_> = (0..8000).map(|_| Reservation::new().unwrap().0).collect();
        assert!(handles.iter().all(|&handle| is_ours(handle.into())));
        assert!(!handles[1..].contains(&handles[0]));
    }

    #[test]
    fn no_window_has_the_slot_of_the_null_handle() {
        assert!(!ptr::eq(slot(Reservation::new().unwrap().0.0), slot(0)));
        assert!(find(RawHandle(0)).is_none());
    }

    #[test]
    fn the_hosts_handles_are_not_ours() {
        for handle in [0, 0x110, 0x2000_0000, 0xa000_0001, 0xe000_0001, 0x7f00_6000_0010] {
            assert!(!is_ours(RawHandle(handle)), "{handle:#x}");
        }
    }
}
