//! Asks the host how a datatype was made.

use std::ffi::c_int;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::predefined::tables;
use crate::error::{Failure, Result};
use crate::handle::Handle;
use crate::host::{Class, Symbol, functions as mpi, host};

/// MPI's datatype constructors.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Real,
    F90Complex,
    F90Integer,
    Resized,
    ValueIndex,
}

impl Combiner {
    /// Whether its types are predefined, so that they are never freed.
    pub fn is_predefined(self) -> bool {
        matches!(
            self,
            Self::Named | Self::F90Real | Self::F90Complex | Self::F90Integer | Self::ValueIndex
        )
    }
}

/// The constructor of a datatype, and its arguments as the host gives them.
#[derive(PartialEq, Eq)]
pub struct Recipe {
    pub combiner: Combiner,
    /// There is room for a four-dimensional subarray's.
    integers: SmallVec<[c_int; 14]>,
    /// The addresses, or the large counts: no constructor has both.
    wide: SmallVec<[i64; 4]>,
    /// The types that it is built from. The recipe owns a reference to each derived one.
    pub types: SmallVec<[Handle; 2]>,
}

/// How many arguments of each C type a constructor took.
#[derive(Default)]
struct Envelope {
    integers: i64,
    addresses: i64,
    counts: i64,
    types: i64,
    combiner: c_int,
}

/// The `int` forms fail on a type that a large-count constructor made.
fn host_has_large_counts() -> bool {
    static ENVELOPE: Symbol = Symbol::new("PMPI_Type_get_envelope_c");
    ENVELOPE.address().is_some()
}

impl Envelope {
    #[inline]
    fn of(datatype: Handle) -> Result<Self> {
        let mut found = Self::default();
        let Self { integers, addresses, counts, types, combiner } = &mut found;
        if host_has_large_counts() {
            mpi::Type_get_envelope_c(datatype, integers, addresses, counts, types, combiner)?;
        } else {
            let [mut i, mut a, mut t] = [0; 3];
            mpi::Type_get_envelope(datatype, &mut i, &mut a, &mut t, combiner)?;
            [*integers, *addresses, *types] = [i.into(), a.into(), t.into()];
        }
        Ok(found)
    }

    #[inline]
    fn combiner(&self) -> Result<Combiner> {
        host().combiner(self.combiner).ok_or_else(|| {
            Failure::new(
                Class::Type,
                format_args!("datatype combiner {} is unknown", self.combiner),
            )
        })
    }
}

/// `SmallVec`'s own ways to do this cost several times as much.
#[inline]
fn zeroed<T: Copy + Default, const N: usize>(length: i64) -> SmallVec<[T; N]> {
    match length as usize {
        length if length <= N => SmallVec::from_buf_and_len([T::default(); N], length),
        length => vec![T::default(); length].into(),
    }
}

#[inline(always)]
fn joined<T: Copy + Default, const N: usize>(parts: &[&[T]]) -> SmallVec<[T; N]> {
    let (mut all, mut at) = (zeroed(parts.iter().map(|part| part.len() as i64).sum()), 0);
    for part in parts {
        all[at..][..part.len()].copy_from_slice(part);
        at += part.len();
    }
    all
}

impl Recipe {
    /// The recipe of a valid datatype.
    #[inline]
    pub fn of(datatype: Handle) -> Result<Self> {
        let envelope = Envelope::of(datatype)?;
        let combiner = envelope.combiner()?;
        let Envelope { integers, addresses, counts, types, .. } = envelope;
        let (mut narrow, mut wide, mut handles) =
            (zeroed(integers), zeroed(addresses + counts), zeroed(types));
        let (i, a, t) = (narrow.as_mut_ptr(), wide.as_mut_ptr(), handles.as_mut_ptr());
        // SAFETY: each array has the length that the envelope asked for.
        unsafe {
            if combiner == Combiner::Named {
                Ok(())
            } else if host_has_large_counts() {
                let c = <*mut i64>::add(a, addresses as usize);
                mpi::Type_get_contents_c(datatype, integers, addresses, counts, types, i, a, c, t)
            } else {
                let [integers, addresses, types] = [integers, addresses, types].map(|n| n as c_int);
                mpi::Type_get_contents(datatype, integers, addresses, types, i, a, t)
            }
        }?;
        host().width.unpack(&mut handles);
        Ok(Self { combiner, integers: narrow, wide, types: handles })
    }

    /// The constructor's numeric arguments in the order of its parameters, whatever their C types.
    pub fn numbers(&self) -> SmallVec<[i64; 14]> {
        // The wide ones follow the narrow ones, except in the large-count array constructors.
        let (before, after) = self.integers.split_at(match self.combiner {
            Combiner::Subarray => 1,
            Combiner::Darray => 3,
            _ => self.integers.len(),
        });
        let mut numbers = zeroed((self.integers.len() + self.wide.len()) as i64);
        let widen = |&n: &c_int| i64::from(n);
        let all = before
            .iter()
            .map(widen)
            .chain(self.wide.iter().copied())
            .chain(after.iter().map(widen));
        all.enumerate().for_each(|(i, n)| numbers[i] = n);
        numbers
    }

    /// The recipe that a constructor's arguments would give, if it is
    /// [self-contained](Self::is_self_contained).
    #[inline(always)]
    pub fn from_arguments(
        combiner: Combiner,
        integers: &[&[c_int]],
        addresses: &[i64],
        types: impl IntoIterator<Item = Handle>,
    ) -> Option<Self> {
        let types = types.into_iter().map(|part| tables().has(part).then_some(part));
        Some(Self {
            combiner,
            types: types.collect::<Option<_>>()?,
            integers: joined(integers),
            wide: joined(&[addresses]),
        })
    }

    /// How many numbers it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.integers.len() + self.wide.len()
    }

    /// Whether it names only predefined types, and so tells its type from every other for good.
    #[inline]
    pub fn is_self_contained(&self) -> bool {
        self.combiner != Combiner::Named && self.types.iter().all(|&part| tables().has(part))
    }

    /// A hash, which for a long recipe looks only at its ends.
    #[inline]
    pub fn digest(&self) -> usize {
        fn ends<T>(all: &[T]) -> (&[T], &[T]) {
            let (front, rest) = all.split_at(all.len().min(16));
            (front, &rest[rest.len().saturating_sub(16)..])
        }
        let parts = (self.combiner, ends(&self.integers), ends(&self.wide), self.types.first());
        FxBuildHasher.hash_one(parts) as usize
    }
}

impl Drop for Recipe {
    fn drop(&mut self) {
        for part in self.types.iter_mut().filter(|part| !tables().has(**part)) {
            let combiner = Envelope::of(*part).and_then(|envelope| envelope.combiner());
            if combiner.is_ok_and(|combiner| !combiner.is_predefined()) {
                // The host reports any failure itself, and the layout is good either way.
                let _ = mpi::Type_free(part);
            }
        }
    }
}
