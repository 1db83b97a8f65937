//! Asks the host how a datatype was made.

use std::ffi::c_int;
use std::mem::discriminant;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Compiled;
use super::predefined::tables;
use crate::error::{Failure, Result};
use crate::handle::Handle;
use crate::host::{Class, Symbol, functions as mpi, host};

/// MPI's datatype constructors.
#[derive(Clone, Copy, PartialEq, Eq)]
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

/// A type that another is built from.
pub enum Part {
    /// One from the table of predefined types.
    Predefined(Handle, &'static Compiled),
    /// Any other. Two are the same only if they were compiled as one.
    Derived(Arc<Compiled>),
}

impl Part {
    /// The part that `datatype` is, if it is in that table.
    #[inline]
    pub fn predefined(datatype: Handle) -> Option<Self> {
        tables().compiled(datatype).map(|compiled| Self::Predefined(datatype, compiled))
    }

    /// Its layouts.
    #[inline]
    pub fn compiled(&self) -> &Compiled {
        match self {
            Self::Predefined(_, compiled) => compiled,
            Self::Derived(compiled) => compiled,
        }
    }

    #[inline]
    fn identity(&self) -> usize {
        match self {
            Self::Predefined(handle, _) => handle.0,
            Self::Derived(compiled) => Arc::as_ptr(compiled).addr(),
        }
    }
}

impl PartialEq for Part {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        discriminant(self) == discriminant(other) && self.identity() == other.identity()
    }
}

/// The constructor of a datatype, and its arguments as the host gives them.
#[derive(PartialEq)]
pub struct Recipe {
    pub combiner: Combiner,
    /// There is room for a four-dimensional subarray's.
    integers: SmallVec<[c_int; 14]>,
    /// The addresses, or the large counts: no constructor has both.
    wide: SmallVec<[i64; 4]>,
    /// Whether they are large counts, which `MPI_Type_get_envelope` shows.
    is_large: bool,
    pub parts: SmallVec<[Part; 3]>,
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
pub fn host_has_large_counts() -> bool {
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
    /// The recipe of a valid datatype. `resolve` gives the layouts of each derived type in it.
    #[inline]
    pub fn of(
        datatype: Handle,
        mut resolve: impl FnMut(Handle) -> Result<Arc<Compiled>>,
    ) -> Result<Self> {
        let envelope = Envelope::of(datatype)?;
        let combiner = envelope.combiner()?;
        let Envelope { integers, addresses, counts, types, .. } = envelope;
        let (mut narrow, mut wide) = (zeroed(integers), zeroed(addresses + counts));
        let mut handles: SmallVec<[Handle; 3]> = zeroed(types);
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
        // A struct often names one type many times.
        let mut derived = FxHashMap::<_, Arc<Compiled>>::default();
        let parts =
            handles.iter().map(|&part| match (Part::predefined(part), derived.get(&part)) {
                (Some(predefined), _) => Ok(predefined),
                (None, Some(compiled)) => Ok(Part::Derived(Arc::clone(compiled))),
                (None, None) => {
                    let compiled = resolve(part)?;
                    if types > 1 {
                        derived.insert(part, Arc::clone(&compiled));
                    }
                    Ok(Part::Derived(compiled))
                }
            });
        let parts = parts.collect::<Result<_>>();
        handles.into_iter().filter(|&part| tables().compiled(part).is_none()).for_each(give_back);
        Ok(Self { combiner, integers: narrow, wide, is_large: counts != 0, parts: parts? })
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
        let (front, rest) = numbers.split_at_mut(before.len());
        let (middle, back) = rest.split_at_mut(self.wide.len());
        middle.copy_from_slice(&self.wide);
        for (wide, narrow) in [(front, before), (back, after)] {
            wide.iter_mut().zip(narrow).for_each(|(wide, &narrow)| *wide = narrow.into());
        }
        numbers
    }

    /// The recipe that a constructor's arguments would give.
    #[inline(always)]
    pub fn from_arguments(
        combiner: Combiner,
        integers: &[&[c_int]],
        addresses: &[i64],
        parts: SmallVec<[Part; 3]>,
    ) -> Self {
        Self {
            combiner,
            integers: joined(integers),
            wide: joined(&[addresses]),
            is_large: false,
            parts,
        }
    }

    /// How many numbers it has, with those of its parts; or the most possible, if it does not tell
    /// its type from every other.
    #[inline]
    pub fn weight(&self) -> usize {
        let own = if self.combiner == Combiner::Named {
            usize::MAX
        } else {
            self.integers.len() + self.wide.len() + 1
        };
        self.parts.iter().fold(own, |sum, part| sum.saturating_add(part.compiled().weight))
    }

    /// Whether any of its parts is derived.
    #[inline]
    pub fn is_nested(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Derived(_)))
    }

    /// A hash, which for a long recipe looks only at its ends.
    #[inline]
    pub fn digest(&self) -> usize {
        fn fold<T: Copy + Into<i64>>(hash: u64, all: &[T]) -> u64 {
            let (front, rest) = all.split_at(all.len().min(16));
            let mix = |hash: u64, &number: &T| {
                hash.wrapping_add(number.into() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            };
            rest[rest.len().saturating_sub(16)..].iter().fold(front.iter().fold(hash, mix), mix)
        }
        let first = (self.parts.first().map_or(0, Part::identity) + self.combiner as usize) as u64;
        // A product's high bits depend on all of its factors'.
        (fold(fold(first, &self.integers), &self.wide) >> 48) as usize
    }
}

/// How many types a valid one is built from.
pub fn parts_of(datatype: Handle) -> usize {
    Envelope::of(datatype).map_or(0, |envelope| envelope.types as usize)
}

/// Frees the reference that the host gave with a recipe, unless the part is predefined.
fn give_back(mut part: Handle) {
    let combiner = Envelope::of(part).and_then(|envelope| envelope.combiner());
    if combiner.is_ok_and(|combiner| !combiner.is_predefined()) {
        // The host reports any failure itself, and the layout is good either way.
        let _ = mpi::Type_free(&mut part);
    }
}
