//! The atomic types, as views of a [`Word`].

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{self, Relaxed};

use crate::word::Word;
pub use crate::word::fence;

macro_rules! integers {
    ($($name:ident $integer:ty,)*) => {$(
        #[derive(Debug, Default)]
        #[repr(transparent)]
        pub struct $name(std::sync::atomic::$name);

        impl $name {
            /// A word keeps its value in the highest bits, so that sums wrap as they should.
            const SHIFT: u32 = 64 - <$integer>::BITS;

            pub const fn new(value: $integer) -> Self {
                Self(std::sync::atomic::$name::new(value))
            }

            /// # Safety
            ///
            /// As for the real one.
            pub const unsafe fn from_ptr<'a>(pointer: *mut $integer) -> &'a Self {
                // SAFETY: the caller's promise, and the same layout.
                unsafe { &*pointer.cast() }
            }

            /// Does `modelled` to the word's twin, or `real` to the word if no thread races for it.
            fn either<T>(
                &self,
                modelled: impl FnOnce(Word) -> T,
                real: impl FnOnce(&std::sync::atomic::$name) -> T,
            ) -> T {
                let own = &crate::model::own(self).0;
                match Word::at(own.as_ptr().addr(), || Self::widen(own.load(Relaxed))) {
                    Some(word) => modelled(word),
                    None => real(own),
                }
            }

            fn widen(value: $integer) -> u64 {
                (value as u64) << Self::SHIFT
            }

            fn narrow(value: u64) -> $integer {
                (value >> Self::SHIFT) as $integer
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $integer {
                let site = std::panic::Location::caller();
                self.either(|word| Self::narrow(word.load(site, order)), |real| real.load(Relaxed))
            }

            #[track_caller]
            pub fn store(&self, value: $integer, order: Ordering) {
                let site = std::panic::Location::caller();
                self.either(
                    |word| word.store(site, Self::widen(value), order),
                    |real| real.store(value, Relaxed),
                )
            }

            #[track_caller]
            pub fn swap(&self, value: $integer, order: Ordering) -> $integer {
                let site = std::panic::Location::caller();
                self.either(
                    |word| Self::narrow(word.swap(site, Self::widen(value), order)),
                    |real| real.swap(value, Relaxed),
                )
            }

            #[track_caller]
            pub fn fetch_add(&self, step: $integer, order: Ordering) -> $integer {
                let site = std::panic::Location::caller();
                self.either(
                    |word| Self::narrow(word.add(site, Self::widen(step), order)),
                    |real| real.fetch_add(step, Relaxed),
                )
            }

            #[track_caller]
            pub fn compare_exchange(
                &self,
                old: $integer,
                new: $integer,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$integer, $integer> {
                let (site, values) = (std::panic::Location::caller(), [old, new].map(Self::widen));
                let found = self.either(
                    |word| Self::narrow(word.compare_and_swap(site, values, [success, failure])),
                    |real| real.compare_exchange(old, new, Relaxed, Relaxed).unwrap_or_else(|is| is),
                );
                if found == old { Ok(found) } else { Err(found) }
            }

            #[track_caller]
            pub fn try_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut update: impl FnMut($integer) -> Option<$integer>,
            ) -> Result<$integer, $integer> {
                let mut old = self.load(failure);
                while let Some(new) = update(old) {
                    match self.compare_exchange(old, new, success, failure) {
                        Ok(old) => return Ok(old),
                        Err(found) => old = found,
                    }
                }
                Err(old)
            }

            #[track_caller]
            pub fn fetch_sub(&self, step: $integer, order: Ordering) -> $integer {
                self.fetch_add(step.wrapping_neg(), order)
            }

            #[track_caller]
            pub fn update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut update: impl FnMut($integer) -> $integer,
            ) -> $integer {
                self.try_update(success, failure, |old| Some(update(old))).unwrap_or_else(|is| is)
            }

            #[track_caller]
            pub fn fetch_max(&self, value: $integer, order: Ordering) -> $integer {
                self.update(order, Relaxed, |old| old.max(value))
            }

            #[track_caller]
            pub fn fetch_and(&self, mask: $integer, order: Ordering) -> $integer {
                self.update(order, Relaxed, |old| old & mask)
            }

            #[track_caller]
            pub fn fetch_or(&self, mask: $integer, order: Ordering) -> $integer {
                self.update(order, Relaxed, |old| old | mask)
            }
        }
    )*};
}

integers!(AtomicU8 u8, AtomicU16 u16, AtomicU32 u32, AtomicU64 u64, AtomicUsize usize,);

impl AtomicU32 {
    /// A futex's wait.
    pub fn sleep_while(&self, value: u32) {
        self.either(|word| word.sleep_while(Self::widen(value)), |_| panic!("nobody can wake this"))
    }

    /// A futex's wake. Returns how many slept.
    pub fn wake_sleepers(&self) -> usize {
        self.either(Word::wake_sleepers, |_| 0)
    }
}

#[derive(Debug, Default)]
#[repr(transparent)]
pub struct AtomicBool(AtomicU8);

impl AtomicBool {
    pub const fn new(value: bool) -> Self {
        Self(AtomicU8::new(value as u8))
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> bool {
        self.0.load(order) != 0
    }

    #[track_caller]
    pub fn store(&self, value: bool, order: Ordering) {
        self.0.store(value.into(), order);
    }

    #[track_caller]
    pub fn swap(&self, value: bool, order: Ordering) -> bool {
        self.0.swap(value.into(), order) != 0
    }

    #[track_caller]
    pub fn compare_exchange(
        &self,
        old: bool,
        new: bool,
        success: Ordering,
        failure: Ordering,
    ) -> Result<bool, bool> {
        let outcome = self.0.compare_exchange(old.into(), new.into(), success, failure);
        outcome.map(|found| found != 0).map_err(|found| found != 0)
    }
}

#[derive(Debug)]
#[repr(transparent)]
pub struct AtomicPtr<T>(AtomicUsize, PhantomData<std::sync::atomic::AtomicPtr<T>>);

impl<T> Default for AtomicPtr<T> {
    fn default() -> Self {
        Self::new(std::ptr::null_mut())
    }
}

impl<T> AtomicPtr<T> {
    pub const fn new(pointer: *mut T) -> Self {
        assert!(pointer.is_null(), "a constant has no address yet");
        Self(AtomicUsize::new(0), PhantomData)
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0.load(order))
    }

    #[track_caller]
    pub fn store(&self, pointer: *mut T, order: Ordering) {
        self.0.store(pointer.expose_provenance(), order);
    }
}
