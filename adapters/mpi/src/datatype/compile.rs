//! Builds the layouts that a datatype's recipe describes.

use std::ffi::c_int;
use std::sync::Arc;

use farside::raw::{Element, Layout};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::predefined::{self, Kind};
use super::recipe::{Combiner, Recipe};
use super::{Compiled, Datatype, Purpose};
use crate::error::{Failure, Result};
use crate::host::{Class, host};

/// Bounds the recursion, which runs on whatever stack the program's thread has.
const MAX_DEPTH: usize = 256;

/// The layouts of a type that lies `depth` levels inside the one that the program named.
pub fn compile(recipe: &Recipe, depth: usize) -> Result<Compiled> {
    if depth > MAX_DEPTH {
        let message = format_args!("a datatype is nested beyond the limit of {MAX_DEPTH} levels");
        return Err(Failure::new(Class::Type, message));
    }
    // A struct often names one type many times.
    let mut derived = FxHashMap::default();
    let mut parts = SmallVec::<[Datatype; 2]>::new();
    for &part in &recipe.types {
        parts.push(match (predefined::tables().compiled(part), derived.get(&part)) {
            (Some(compiled), _) => Datatype::Predefined(compiled),
            (None, Some(compiled)) => Datatype::Derived(Arc::clone(compiled)),
            (None, None) => {
                let compiled = Arc::new(compile(&Recipe::of(part)?, depth + 1)?);
                derived.insert(part, Arc::clone(&compiled));
                Datatype::Derived(compiled)
            }
        });
    }

    let build = |purpose| -> Result<Layout> {
        let parts: SmallVec<[_; 2]> = parts.iter().map(|part| part.layout(purpose)).collect();
        let layout = construct(recipe, &parts)?;
        Ok(if layout.extent() == recipe.extent {
            layout
        } else {
            layout.with_extent(recipe.extent)
        })
    };
    let differs = parts.iter().any(|part| part.compiled().accumulate.is_some());
    let accumulate = differs.then(|| build(Purpose::Accumulate)).transpose()?;
    let is_predefined = recipe.combiner.is_predefined();
    Ok(Compiled { copy: build(Purpose::Copy)?, accumulate, is_predefined })
}

/// Applies a constructor. The host has checked its arguments, and computed the same offsets.
fn construct(recipe: &Recipe, parts: &[&Layout]) -> Result<Layout> {
    let numbers = &recipe.numbers[..];
    let [inner, ..] = *parts else {
        return match recipe.combiner {
            Combiner::F90Real => scalar(Some(Kind::Real), numbers[0]),
            Combiner::F90Complex => scalar(Some(Kind::Complex), numbers[0]),
            Combiner::F90Integer => scalar(Some(Kind::Integer), numbers[0]),
            // A named type that has no element here, or a struct of nothing: its size or count.
            _ => scalar(None, numbers[0]),
        };
    };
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
        (Combiner::Indexed | Combiner::Hindexed | Combiner::Struct, &[count, ref arrays @ ..]) => {
            let (lengths, displacements) = arrays.split_at(count as usize);
            let blocks = lengths.iter().zip(displacements).zip(parts.iter().cycle());
            Layout::concat(blocks.map(|((&length, &at), &part)| (bytes(at), length as u64, part)))?
        }
        (
            Combiner::IndexedBlock | Combiner::HindexedBlock,
            &[_, length, ref displacements @ ..],
        ) => Layout::concat(displacements.iter().map(|&at| (bytes(at), length as u64, inner)))?,
        (Combiner::Subarray, &[dimensions, ref arrays @ .., order]) => {
            let argument = |array, axis| arrays[array * dimensions as usize + axis];
            let axes = (0..dimensions as usize).map(|axis| {
                let [size, length, start] = [0, 1, 2].map(|array| argument(array, axis));
                Axis { size, start, length, period: size }
            });
            array(inner, axes.collect(), order)?
        }
        (Combiner::Darray, &[_, rank, dimensions, ref arrays @ .., order]) => {
            array(inner, distribute(rank, dimensions as usize, arrays), order)?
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

/// One element of `size` bytes or, if there is none such, bytes that can at least be moved.
fn scalar(kind: Option<Kind>, size: i64) -> Result<Layout> {
    match kind.and_then(|kind| kind.element(size as usize)) {
        Some(element) => Ok(Layout::element(element)),
        None => run(&Layout::element(Element::Byte), size),
    }
}

/// `count` copies of `inner`, one extent apart.
fn run(inner: &Layout, count: i64) -> Result<Layout> {
    Ok(if count == 1 { inner.clone() } else { inner.repeat(count as u64, inner.extent())? })
}

/// The indices that are selected along one dimension of an array: from `start`, `length` of every
/// `period`, up to `size`.
struct Axis {
    size: i64,
    start: i64,
    length: i64,
    period: i64,
}

impl Axis {
    /// The selected copies of `inner`, with the extent of the whole dimension.
    fn select(&self, inner: &Layout) -> Result<Layout> {
        let bytes = |indices: i64| indices.wrapping_mul(inner.extent());
        let span = (self.size - self.start).max(0);
        let (periods, rest) =
            (span.checked_div(self.period).unwrap_or(0), span.checked_rem(self.period));
        let whole = run(inner, self.length)?.repeat(periods as u64, bytes(self.period))?;
        let last = (
            bytes(self.start + periods * self.period),
            rest.unwrap_or(0).min(self.length) as u64,
            inner,
        );
        Ok(Layout::concat([(bytes(self.start), 1, &whole), last])?.with_extent(bytes(self.size)))
    }
}

fn array(element: &Layout, mut axes: SmallVec<[Axis; 4]>, order: i64) -> Result<Layout> {
    if order == host().order_c.into() {
        axes.reverse();
    }
    axes.iter().try_fold(element.clone(), |inner, axis| axis.select(&inner))
}

/// The part of a distributed array that `rank` holds. Its grid is row-major in either order.
fn distribute(rank: i64, dimensions: usize, arrays: &[i64]) -> SmallVec<[Axis; 4]> {
    let host = host();
    let argument = |array, axis| arrays[array * dimensions + axis];
    let axes = (0..dimensions).map(|axis| {
        let [size, distribution, block, ranks] = [0, 1, 2, 3].map(|array| argument(array, axis));
        let coordinate =
            (axis + 1..dimensions).fold(rank, |n, later| n / argument(3, later)) % ranks;
        let block = (block != host.distribute_dflt_darg.into()).then_some(block);
        let length = match distribution as c_int {
            cyclic if cyclic == host.distribute_cyclic => block.unwrap_or(1),
            blocked if blocked == host.distribute_block => {
                block.unwrap_or((size + ranks - 1) / ranks)
            }
            _ => return Axis { size, start: 0, length: size, period: size },
        };
        Axis { size, start: coordinate * length, length, period: length * ranks }
    });
    axes.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_selects_as_many_elements_as_its_indices() {
        let element = Layout::element(Element::I32);
        for (size, length, ranks) in (0..12).flat_map(|size| {
            (1..5).flat_map(move |length| (1..4).map(move |ranks| (size, length, ranks)))
        }) {
            for rank in 0..ranks {
                let axis = Axis { size, start: rank * length, length, period: ranks * length };
                let Ok(layout) = axis.select(&element) else { panic!("{size} {length} {rank}") };
                let owned = (0..size).filter(|index| index / length % ranks == rank).count();
                assert_eq!((layout.size(), layout.extent()), (4 * owned as u64, 4 * size));
            }
        }
    }
}
