//! An array that is spread over a team, and the operations on its rectangular sections.

use std::ops::Range;

use bytemuck::Pod;
use farside_core::global::distribution::{Run, Slice};

use super::batch::batch;
use super::operations::Issue;
use super::raw::refusal;
use super::{Distribution, Pointer, Segment, Spread, Team};
use crate::{Element, Error, ErrorClass, Layout, Op, Result, Source, View};

/// An array of `N` dimensions, of which each unit of a [`Team`] has a *tile*.
///
/// A *section* is a range of indices in each dimension, and its buffer is dense and row-major. An
/// operation on one is a single operation on each unit that has some of it; they travel together,
/// and are complete on return. Dropping an array frees it, which is collective.
///
/// ```
/// use farside::global::Spread::{Block, Cyclic};
/// # let job = farside::Job::join()?;
/// # let team = farside::global::Team::new(&job)?;
/// let matrix = team.array::<i32, 2>([4, 4], [Block, Cyclic])?;
/// if team.unit() == 0 {
///     matrix.put([1..3, 2..4], &[1, 2, 3, 4])?;
/// }
/// team.barrier()?;
/// assert_eq!(matrix.to_vec([2..3, 0..4])?, [0, 0, 3, 4]);
/// assert_eq!(team.load(matrix.at([1, 3])?)?, 2);
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Debug)]
pub struct Array<'team, T, const N: usize> {
    tiles: Segment<'team, T>,
    distribution: Distribution<N>,
}

impl Team<'_> {
    /// A zeroed array of `shape`, each of whose dimensions is dealt out as `spreads` says. This is
    /// collective. `[Block, Whole]` gives each unit rows, and `[Block, Block]` a 2-D block.
    pub fn array<T: Pod, const N: usize>(
        &self,
        shape: [usize; N],
        spreads: [Spread; N],
    ) -> Result<Array<'_, T, N>> {
        self.spread(Distribution::new(shape, spreads, self.units()).map_err(refusal))
    }

    /// The same, with the units in a `grid` of the caller's choosing, row by row.
    pub fn array_on_grid<T: Pod, const N: usize>(
        &self,
        shape: [usize; N],
        spreads: [Spread; N],
        grid: [usize; N],
    ) -> Result<Array<'_, T, N>> {
        self.spread(Distribution::on_grid(shape, spreads, grid, self.units()).map_err(refusal))
    }

    fn spread<T: Pod, const N: usize>(
        &self,
        distribution: Result<Distribution<N>>,
    ) -> Result<Array<'_, T, N>> {
        self.raw.agree_on(distribution.as_ref().map_err(Error::clone))?;
        let distribution = distribution?;
        Ok(Array { tiles: self.allocate(distribution.tile(0).iter().product())?, distribution })
    }
}

/// Where a unit's share lies in the buffer of a section whose dimensions are `lens`.
fn in_section<T: Pod, const N: usize>(slices: &[Slice; N], lens: [usize; N]) -> Result<Layout<T>> {
    let (mut inner, mut pitch) = (Layout::contiguous(1)?, 1);
    for (slice, len) in slices.iter().zip(lens).rev() {
        let runs = slice.runs.iter().filter(|run| run.count != 0);
        let runs = runs.map(|&Run { start, count, len, stride }| {
            let run = inner.repeat(len, pitch)?.repeat(count, stride as isize * pitch)?;
            Ok((start as isize * pitch, run))
        });
        let runs = runs.collect::<Result<Vec<_>>>()?;
        inner = Layout::concat(runs.iter().map(|(offset, run)| (*offset, run)))?;
        pitch *= len as isize;
    }
    Ok(inner)
}

impl<T: Pod, const N: usize> Array<'_, T, N> {
    /// The length of each dimension.
    pub fn shape(&self) -> [usize; N] {
        self.distribution.shape()
    }

    /// Which unit has which elements.
    pub fn distribution(&self) -> &Distribution<N> {
        &self.distribution
    }

    /// The element at `index`, for any operation of the team's.
    #[inline]
    pub fn at(&self, index: [usize; N]) -> Result<Pointer<T>> {
        let (unit, place) = self.distribution.locate(index).map_err(refusal)?;
        Ok(self.tiles.on(unit).add(place))
    }

    /// This unit's tile, dense and row-major, for loads and stores.
    pub fn view(&self) -> View<'_, T> {
        self.tiles.view().slice(..self.indices().len())
    }

    /// The index of each element of the [`view`](Self::view).
    pub fn indices(&self) -> impl ExactSizeIterator<Item = [usize; N]> + use<T, N> {
        self.distribution.indices(self.tiles.team.unit())
    }

    /// Sets each element of this unit's tile to `value` of its index. Other units may rely on them
    /// after a [barrier](Team::barrier).
    pub fn fill_with(&self, mut value: impl FnMut([usize; N]) -> T) {
        let view = self.view();
        self.indices().enumerate().for_each(|(place, index)| view.store(place, value(index)));
    }

    /// Gives `issue` each unit's share of `section`, whose buffer has `len` elements: its layout in
    /// the buffer, its tile, and its layout there. Then completes the operations.
    fn each_share(
        &self,
        section: [Range<usize>; N],
        len: usize,
        issue: impl Fn(Issue<'_>, &Layout<T>, Pointer<T>, &Layout<T>) -> Result<()>,
    ) -> Result<()> {
        let lens = section.each_ref().map(ExactSizeIterator::len);
        let mut shares = self.distribution.shares(section).map_err(refusal)?;
        if lens.iter().product::<usize>() != len {
            let message =
                format_args!("a buffer of {len} elements does not match a section of {lens:?}");
            return Err(Error::new(ErrorClass::Count, message));
        }
        batch(self.tiles.team, |batch| {
            shares.try_for_each(|(unit, slices)| {
                let here = in_section(&slices, lens)?;
                let there =
                    Layout::subarray(self.distribution.tile(unit), slices.map(|s| s.local))?;
                issue(batch.later(), &here, self.tiles.on(unit), &there)
            })
        })
    }

    /// Writes `data` to `section`.
    pub fn put(&self, section: [Range<usize>; N], data: &(impl Source<T> + ?Sized)) -> Result<()> {
        self.each_share(section, data.elements().len(), |issue, here, tile, there| {
            issue.put_with(data, here, tile, there)
        })
    }

    /// Fills `result` from `section`.
    pub fn get(&self, section: [Range<usize>; N], result: &mut [T]) -> Result<()> {
        let result = &raw mut *result;
        // SAFETY: `result` is borrowed until `each_share` has completed the operations.
        self.each_share(section, result.len(), |issue, here, tile, there| unsafe {
            issue.get_with(result, here, tile, there)
        })
    }

    /// A copy of `section`.
    pub fn to_vec(&self, section: [Range<usize>; N]) -> Result<Vec<T>> {
        // Checked first, so that a wrong section is not a vast allocation.
        drop(self.distribution.shares(section.clone()).map_err(refusal)?);
        let mut result = vec![T::zeroed(); section.iter().map(ExactSizeIterator::len).product()];
        self.get(section, &mut result).map(|()| result)
    }

    /// Combines `data` into `section` with `op`, atomically per element.
    pub fn accumulate(
        &self,
        section: [Range<usize>; N],
        data: &(impl Source<T> + ?Sized),
        op: Op,
    ) -> Result<()>
    where
        T: Element,
    {
        self.each_share(section, data.elements().len(), |issue, here, tile, there| {
            issue.accumulate_with(data, here, op, tile, there)
        })
    }

    /// Frees the array as dropping it would, but reports a failure.
    pub fn free(self) -> Result<()> {
        self.tiles.free().map(drop)
    }
}
