//! MPI's opaque handles, in one form for every ABI.

use std::ffi::c_int;

use crate::error::{Failure, Result};

/// A handle as it arrives in a register or a stack slot.
///
/// MPICH's handles are `int`s and the other ABIs' are pointers. On 64-bit little-endian Linux both
/// travel in the same eight bytes, so one function can take either; but the upper half of an
/// `int`'s slot holds anything. [`Width::narrow`] clears it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct RawHandle(pub usize);

/// A handle that can be compared, and passed to the host.
///
/// A zeroed one can receive a handle of either width through a `&mut`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl From<Handle> for RawHandle {
    fn from(handle: Handle) -> Self {
        Self(handle.0)
    }
}

/// The start of a variable of the program's that holds a handle. Only [`Width`] knows its end.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct HandlePlace(*mut c_int);

impl HandlePlace {
    /// Whether the program passed a null pointer.
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Fails if it did.
    #[inline]
    pub fn require(self) -> Result<()> {
        if self.is_null() { Err(Failure::null_result()) } else { Ok(()) }
    }
}

/// How many of a slot's bits belong to a handle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Width {
    mask: usize,
}

impl Width {
    /// Handles are `int`s.
    pub const INT: Self = Self { mask: u32::MAX as usize };
    /// Handles are pointers.
    pub const POINTER: Self = Self { mask: usize::MAX };

    /// Drops the bits that are no part of the handle.
    #[inline]
    pub fn narrow(self, raw: RawHandle) -> Handle {
        Handle(raw.0 & self.mask)
    }

    /// The handle in `place`, unless the pointer is null.
    pub fn read(self, place: HandlePlace) -> Option<Handle> {
        // SAFETY: a `HandlePlace` only ever comes from the program, as a pointer to a handle.
        (!place.is_null()).then(|| unsafe {
            match self {
                Self::INT => Handle(place.0.read() as u32 as usize),
                _ => place.0.cast::<Handle>().read(),
            }
        })
    }

    /// Element `index` of the array of handles at `first`, which is null if that is.
    pub fn index(self, first: HandlePlace, index: usize) -> HandlePlace {
        let bytes = if first.is_null() { 0 } else { index * self.mask.count_ones() as usize / 8 };
        HandlePlace(first.0.wrapping_byte_add(bytes))
    }

    /// Stores `handle` in `place`, unless the pointer is null.
    pub fn write(self, place: HandlePlace, handle: Handle) {
        // SAFETY: as in `read`.
        unsafe {
            match self {
                _ if place.is_null() => {}
                Self::INT => place.0.write(handle.0 as c_int),
                _ => place.0.cast::<Handle>().write(handle),
            }
        }
    }

    /// Spreads out an array that the host filled with handles of its own width.
    pub fn unpack(self, handles: &mut [Handle]) {
        if self == Self::INT {
            // Backwards, so that no pair is overwritten before both halves are read.
            for i in (0..handles.len()).rev() {
                handles[i] = self.narrow(RawHandle(handles[i / 2].0 >> (32 * (i % 2))));
            }
        }
    }
}

/// A fixed map from predefined handles, in which a look-up is one multiply and one probe.
pub struct PerfectMap<T, const SLOTS: usize> {
    multiplier: u32,
    width: Width,
    slots: [(Handle, T); SLOTS],
}

impl<T: Copy, const SLOTS: usize> PerfectMap<T, SLOTS> {
    /// Searches for a multiplier that gives each key a slot of its own. That is quick while
    /// `SLOTS`, a power of two, is at least an eighth of the square of the number of keys.
    pub fn new(width: Width, entries: &[(Handle, T)]) -> Self {
        let candidates = (1..1 << 20).map(|n: u32| n.wrapping_mul(0x9e37_79b9) | 1);
        let mut maps = candidates.filter(|&multiplier| {
            let mut keys = [None; SLOTS];
            let mut claim = |key| *keys[Self::slot(key, multiplier)].get_or_insert(key) == key;
            entries.iter().all(|&(key, _)| claim(key))
        });
        let multiplier = maps.next().expect("predefined handles differ in their low 32 bits");
        // An unused slot repeats an entry whose key leads elsewhere, so nothing can match it.
        let mut slots = [entries[0]; SLOTS];
        for &entry in entries {
            slots[Self::slot(entry.0, multiplier)] = entry;
        }
        Self { multiplier, width, slots }
    }

    #[inline]
    fn slot(key: Handle, multiplier: u32) -> usize {
        ((key.0 as u32).wrapping_mul(multiplier) >> (32 - SLOTS.ilog2())) as usize
    }

    /// The width of its keys.
    #[inline]
    pub fn width(&self) -> Width {
        self.width
    }

    /// The value for `key`.
    #[inline]
    pub fn get(&self, key: impl Into<RawHandle>) -> Option<&T> {
        let key = key.into();
        self.get_both(key, key)
    }

    /// The value for `key`, if `other` is the same handle. One branch tests both.
    #[inline]
    pub fn get_both(&self, key: RawHandle, other: RawHandle) -> Option<&T> {
        let (found, value) = &self.slots[Self::slot(Handle(key.0), self.multiplier)];
        let differences = RawHandle((found.0 ^ key.0) | (found.0 ^ other.0));
        (self.width.narrow(differences) == Handle(0)).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn int_handles_are_unpacked_in_order() {
        let mut handles = [0x8c00_0002_4c00_0001, 0xffff_ffff_cc00_0003, 0].map(Handle);
        Width::INT.unpack(&mut handles);
        assert_eq!(handles, [0x4c00_0001, 0x8c00_0002, 0xcc00_0003].map(Handle));
    }

    #[test]
    fn writing_an_int_handle_spares_its_neighbour() {
        let mut variables = [0, 7];
        let place = HandlePlace(variables.as_mut_ptr());
        Width::INT.write(place, Handle(0xa000_0001));
        assert_eq!(Width::INT.read(place), Some(Handle(0xa000_0001)));
        assert_eq!(variables[1], 7);
    }

    #[test]
    fn perfect_map_finds_its_keys_and_no_others() {
        let key = |i| Handle(0x7f12_3456_7000 + 512 * i);
        let map = PerfectMap::<_, 1024>::new(
            Width::POINTER,
            &(0..90).map(|i| (key(i), i)).collect::<Vec<_>>(),
        );
        for i in 0..5000 {
            assert_eq!(map.get(key(i)), (i < 90).then_some(&i));
            assert_eq!(map.get(Handle(key(i).0 ^ (1 << 40))), None);
            assert_eq!(map.get(Handle(i)), None);
        }
    }
}
