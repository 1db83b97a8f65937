//! Asks the host how a datatype was made.

use std::ffi::c_int;

use smallvec::{SmallVec, smallvec};

use super::predefined::tables;
use crate::error::{Failure, Result};
use crate::handle::Handle;
use crate::host::functions::{self as mpi, result_of};
use crate::host::{Class, Symbol, host};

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

/// Room for the arguments of a four-dimensional subarray.
type Numbers<T> = SmallVec<[T; 14]>;

/// The constructor of a datatype, and its arguments.
#[derive(PartialEq, Eq)]
pub struct Recipe {
    pub combiner: Combiner,
    /// The type's extent, which only the host can tell: hosts pad structs in their own ways.
    pub extent: i64,
    /// The type's size if it is predefined, and otherwise the constructor's numeric arguments in
    /// the order of its parameters, whatever their C types.
    pub numbers: Numbers<i64>,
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

    fn combiner(&self) -> Result<Combiner> {
        host().combiner(self.combiner).ok_or_else(|| {
            Failure::new(
                Class::Type,
                format_args!("datatype combiner {} is unknown", self.combiner),
            )
        })
    }
}

impl Recipe {
    /// The recipe of a valid datatype.
    pub fn of(datatype: Handle) -> Result<Self> {
        let envelope = Envelope::of(datatype)?;
        let combiner = envelope.combiner()?;
        let extent = result_of(|extent| mpi::Type_get_extent(datatype, &mut 0, extent))?;
        let mut recipe =
            Self { combiner, extent, numbers: SmallVec::new(), types: SmallVec::new() };
        if combiner.is_predefined() && combiner != Combiner::ValueIndex {
            recipe.numbers.push(result_of(|size| mpi::Type_size(datatype, size))?.into());
        } else {
            recipe.read_arguments(datatype, &envelope)?;
        }
        Ok(recipe)
    }

    fn read_arguments(&mut self, datatype: Handle, envelope: &Envelope) -> Result<()> {
        let Envelope { integers, addresses, counts, types, .. } = *envelope;
        let mut narrow: Numbers<c_int> = smallvec![0; integers as usize];
        let mut wide: Numbers<i64> = smallvec![0; (addresses + counts) as usize];
        let mut handles: SmallVec<[Handle; 2]> = smallvec![Handle(0); types as usize];
        let (i, a, t) = (narrow.as_mut_ptr(), wide.as_mut_ptr(), handles.as_mut_ptr());
        // SAFETY: each array has the length that the envelope asked for.
        unsafe {
            if host_has_large_counts() {
                let c = a.add(addresses as usize);
                mpi::Type_get_contents_c(datatype, integers, addresses, counts, types, i, a, c, t)
            } else {
                let [integers, addresses, types] = [integers, addresses, types].map(|n| n as c_int);
                mpi::Type_get_contents(datatype, integers, addresses, types, i, a, t)
            }
        }?;
        host().width.unpack(&mut handles);
        self.types = handles;

        // The wide arguments follow the narrow ones, except in the large-count array constructors.
        let (before, after) = narrow.split_at(match self.combiner {
            Combiner::Subarray => 1,
            Combiner::Darray => 3,
            _ => narrow.len(),
        });
        self.numbers.extend(before.iter().map(|&n| n.into()));
        self.numbers.extend_from_slice(&wide);
        self.numbers.extend(after.iter().map(|&n| n.into()));
        Ok(())
    }

    /// Whether it is cheap to keep and to compare, and names no handle that could be reused.
    pub fn is_small_and_self_contained(&self) -> bool {
        self.numbers.len() <= 4096
            && self.types.iter().all(|&part| tables().compiled(part).is_some())
    }
}

impl Drop for Recipe {
    fn drop(&mut self) {
        for part in self.types.iter_mut().filter(|part| tables().compiled(**part).is_none()) {
            let combiner = Envelope::of(*part).and_then(|envelope| envelope.combiner());
            if combiner.is_ok_and(|combiner| !combiner.is_predefined()) {
                // The host reports any failure itself, and the layout is good either way.
                let _ = mpi::Type_free(part);
            }
        }
    }
}
