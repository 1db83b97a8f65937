//! Builds the layouts that a datatype's recipe describes.

use std::ffi::c_int;

use farside::raw::{Dimension, Element, Layout};
use smallvec::SmallVec;

use super::predefined::Kind;
use super::recipe::{Combiner, Part, Recipe};
use super::{Compiled, Purpose};
use crate::error::{Failure, Result};
use crate::handle::Handle;
use crate::host::functions::{self as mpi, result_of};
use crate::host::{Class, host};

/// The layouts of a type.
pub fn compile(datatype: Handle, recipe: &Recipe) -> Result<Compiled> {
    let parts = || recipe.parts.iter().map(Part::compiled);
    // Only the host can tell the extent: each pads structs in its own way.
    let extent = result_of(|extent| mpi::Type_get_extent(datatype, &mut 0, extent))?;
    let build = |purpose| -> Result<Layout> {
        let parts: SmallVec<[_; 3]> = parts().map(|part| part.layout(purpose)).collect();
        let layout = match parts[..] {
            [] => scalar(recipe.combiner, result_of(|size| mpi::Type_size(datatype, size))?),
            _ => construct(recipe, &parts),
        }?;
        Ok(layout.with_extent(extent))
    };
    let differs = parts().any(|part| part.accumulate.is_some());
    let accumulate = differs.then(|| build(Purpose::Accumulate)).transpose()?;
    let is_predefined = recipe.combiner.is_predefined();
    Ok(Compiled { copy: build(Purpose::Copy)?, accumulate, is_predefined, weight: recipe.weight() })
}

/// Applies a constructor. The host has checked its arguments, and computed the same offsets.
fn construct(recipe: &Recipe, parts: &[&Layout]) -> Result<Layout> {
    let (numbers, inner) = (&recipe.numbers()[..], parts[0]);
    // What the displacements count.
    let unit = match recipe.combiner {
        Combiner::Vector | Combiner::Indexed | Combiner::IndexedBlock => inner.extent(),
        _ => 1,
    };
    let bytes = |displacement: i64| displacement.wrapping_mul(unit);
    Ok(match (recipe.combiner, numbers) {
        (Combiner::Dup | Combiner::Resized, _) => inner.clone(),
        (Combiner::Contiguous, &[count]) => run(inner, count)?,
        (Combiner::Vector | Combiner::Hvector, &[count, length, stride]) => {
            run(inner, length)?.repeat(count as u64, bytes(stride))?
        }
        (Combiner::Indexed | Combiner::Hindexed, &[count, ref arrays @ ..]) => {
            let (lengths, displacements) = arrays.split_at(count as usize);
            inner.indexed(
                displacements.iter().zip(lengths).map(|(&at, &length)| (bytes(at), length as u64)),
            )?
        }
        (Combiner::Struct, &[count, ref arrays @ ..]) => {
            let (lengths, displacements) = arrays.split_at(count as usize);
            let blocks = lengths.iter().zip(displacements).zip(parts);
            Layout::concat(blocks.map(|((&length, &at), &part)| (bytes(at), length as u64, part)))?
        }
        (
            Combiner::IndexedBlock | Combiner::HindexedBlock,
            &[_, length, ref displacements @ ..],
        ) => inner.indexed(displacements.iter().map(|&at| (bytes(at), length as u64)))?,
        (Combiner::Subarray, &[dimensions, ref arrays @ .., order]) => {
            let argument = |array, axis| arrays[array * dimensions as usize + axis];
            inner.subarray(fastest_first(dimensions, order).map(|axis| {
                let [size, len, start] = [0, 1, 2].map(|array| argument(array, axis) as u64);
                Dimension { size, start, len }
            }))?
        }
        (Combiner::Darray, &[_, rank, dimensions, ref arrays @ .., order]) => {
            fastest_first(dimensions, order).try_fold(inner.clone(), |row, axis| {
                Share::of(rank, axis, dimensions as usize, arrays).select(&row)
            })?
        }
        (Combiner::ValueIndex, _) => {
            let index = parts[1];
            let offset = (inner.extent() as u64).next_multiple_of(index.size());
            Layout::concat([(0, 1, inner), (offset as i64, 1, index)])?
        }
        _ => {
            return Err(Failure::new(
                Class::Type,
                "the host gave a malformed account of a datatype",
            ));
        }
    })
}

/// A type that is built from no other. If it is no element of farside's, it can at least be moved.
fn scalar(combiner: Combiner, size: c_int) -> Result<Layout> {
    let kind = match combiner {
        Combiner::F90Real => Some(Kind::Real),
        Combiner::F90Complex => Some(Kind::Complex),
        Combiner::F90Integer => Some(Kind::Integer),
        _ => None,
    };
    match kind.and_then(|kind| kind.element(size as usize)) {
        Some(element) => Ok(Layout::element(element)),
        None => run(&Layout::element(Element::Byte), size.into()),
    }
}

/// `count` copies of `inner`, one extent apart.
fn run(inner: &Layout, count: i64) -> Result<Layout> {
    Ok(if count == 1 { inner.clone() } else { inner.repeat(count as u64, inner.extent())? })
}

/// The axes of an array, from the one whose index varies fastest.
fn fastest_first(dimensions: i64, order: i64) -> impl Iterator<Item = usize> {
    let last_is_fastest = order == host().order_c.into();
    (0..dimensions).map(move |i| if last_is_fastest { dimensions - 1 - i } else { i } as usize)
}

/// The indices that one rank holds along one axis of a distributed array: from `start`, `length`
/// of every `period`, up to `size`.
struct Share {
    size: i64,
    start: i64,
    length: i64,
    period: i64,
}

impl Share {
    /// Reads the four arrays that `MPI_Type_create_darray` took.
    fn of(rank: i64, axis: usize, dimensions: usize, arrays: &[i64]) -> Self {
        let host = host();
        let argument = |array, axis| arrays[array * dimensions + axis];
        let [size, distribution, block, ranks] = [0, 1, 2, 3].map(|array| argument(array, axis));
        // The grid of ranks is row-major, whatever the order of the array.
        let row = (axis + 1..dimensions).fold(rank, |rank, later| rank / argument(3, later));
        let block = (block != host.distribute_dflt_darg.into()).then_some(block);
        let length = match distribution as c_int {
            kind if kind == host.distribute_cyclic => block.unwrap_or(1),
            kind if kind == host.distribute_block => block.unwrap_or((size + ranks - 1) / ranks),
            _ => return Self { size, start: 0, length: size, period: size },
        };
        Self { size, start: row % ranks * length, length, period: length * ranks }
    }

    /// Those copies of `row`, with the extent of the whole axis.
    fn select(&self, row: &Layout) -> Result<Layout> {
        let bytes = |indices: i64| indices.wrapping_mul(row.extent());
        let span = (self.size - self.start).max(0);
        let periods = span.checked_div(self.period).unwrap_or(0);
        let whole = run(row, self.length)?.repeat(periods as u64, bytes(self.period))?;
        let covered = periods * self.period;
        let last = (bytes(self.start + covered), self.length.min(span - covered) as u64, row);
        Ok(Layout::concat([(bytes(self.start), 1, &whole), last])?.with_extent(bytes(self.size)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_has_as_many_elements_as_the_rank_has_indices() {
        let element = Layout::element(Element::I32);
        for (length, ranks) in [(1, 1), (1, 3), (2, 2), (3, 2), (4, 3), (20, 2)] {
            for (size, rank) in (0..15).flat_map(|size| (0..ranks).map(move |rank| (size, rank))) {
                let share = Share { size, start: rank * length, length, period: ranks * length };
                let Ok(layout) = share.select(&element) else { panic!("{size} {length} {rank}") };
                let owned = (0..size).filter(|index| index / length % ranks == rank).count();
                assert_eq!((layout.size(), layout.extent()), (4 * owned as u64, 4 * size));
            }
        }
    }
}
