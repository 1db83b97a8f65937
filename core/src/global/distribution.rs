//! Which unit has each element of a distributed array, and what each has of a section.
//!
//! The units form a grid with the array's number of dimensions. Along each, blocks of indices are
//! dealt out in turn; block and cyclic distributions are the two extremes of that. A unit keeps
//! what it gets as a dense, row-major *tile*. All figures count elements.

use core::array;
use core::ops::Range;

use super::Error;

/// How one dimension of an array is dealt out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// Not at all: every tile has the whole of it.
    Whole,
    /// One run of indices to each unit, as long as the first one's except at the end.
    Block,
    /// One index to each unit in turn.
    Cyclic,
    /// So many indices to each unit in turn.
    BlockCyclic(usize),
}

/// One dimension: `len` indices, dealt to `parts` in blocks of `block`. Neither of those is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Axis {
    len: usize,
    block: usize,
    parts: usize,
}

impl Axis {
    /// How many of the indices below `index` go to `part`.
    #[inline]
    fn below(self, index: usize, part: usize) -> usize {
        let (blocks, rest) = (index / self.block, index % self.block);
        let (rounds, turn) = (blocks / self.parts, blocks % self.parts);
        (rounds + usize::from(part < turn)) * self.block + if part == turn { rest } else { 0 }
    }

    /// The index that `part` has in place `local`.
    #[inline]
    fn index(self, part: usize, local: usize) -> usize {
        (local / self.block * self.parts + part) * self.block + local % self.block
    }

    /// How many parts have some of `range`. They follow one another from the owner of its start.
    fn owners(self, range: &Range<usize>) -> usize {
        if range.is_empty() {
            return 0;
        }
        self.parts.min(range.end.div_ceil(self.block) - range.start / self.block)
    }

    fn slice(self, range: &Range<usize>, part: usize) -> Slice {
        let local = self.below(range.start, part)..self.below(range.end, part);
        let body = local.start.next_multiple_of(self.block).min(local.end);
        let blocks = (local.end - body) / self.block;
        let tail = body + blocks * self.block;
        let run = |from, count, len| match count * len {
            0 => Run::default(),
            _ => {
                let stride = if count > 1 { self.block * self.parts } else { 0 };
                Run { start: self.index(part, from) - range.start, count, len, stride }
            }
        };
        let head = run(local.start, 1, body - local.start);
        Slice { runs: [head, run(body, blocks, self.block), run(tail, 1, local.end - tail)], local }
    }
}

/// `count` runs of `len` indices, `stride` apart, from `start` indices into a section.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the type's summary defines the fields")]
pub struct Run {
    pub start: usize,
    pub count: usize,
    pub len: usize,
    pub stride: usize,
}

/// What one unit has of one dimension of a section.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    /// Where it lies in the unit's tile.
    pub local: Range<usize>,
    /// Where it lies in the section: the end of a block, whole blocks, and the start of one. Any
    /// of them may be empty.
    pub runs: [Run; 3],
}

/// An array of `N` dimensions, spread over a team.
///
/// ```
/// use farside_core::global::distribution::{Distribution, Spread::Block};
///
/// let matrix = Distribution::new([4, 6], [Block, Block], 4)?;
/// assert_eq!((matrix.grid(), matrix.tile(3)), ([2, 2], [2, 3]));
/// assert_eq!(matrix.locate([3, 4])?, (3, 4));
/// let owners = matrix.shares([1..3, 0..2])?.map(|(unit, _)| unit);
/// assert!(owners.eq([0, 2]));
/// # Ok::<(), farside_core::global::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Distribution<const N: usize>([Axis; N]);

impl<const N: usize> Distribution<N> {
    /// Spreads an array of `shape` over `units`, on a grid that makes the tiles nearly square.
    pub fn new(shape: [usize; N], spreads: [Spread; N], units: usize) -> Result<Self, Error> {
        let (mut grid, mut rest) = ([1; N], units);
        while rest > 1 {
            let factor = largest_prime_factor(rest);
            let spread = (0..N).rev().filter(|&d| spreads[d] != Spread::Whole);
            let Some(longest) = spread.max_by_key(|&d| shape[d].div_ceil(grid[d])) else { break };
            (grid[longest], rest) = (grid[longest] * factor, rest / factor);
        }
        Self::on_grid(shape, spreads, grid, units)
    }

    /// The same on a given `grid`, in which units are numbered row by row. It may leave the last of
    /// the `units` out; so does a [whole](Spread::Whole) dimension in which it is wider than 1.
    pub fn on_grid(
        shape: [usize; N],
        spreads: [Spread; N],
        grid: [usize; N],
        units: usize,
    ) -> Result<Self, Error> {
        let product = |all: [usize; N]| all.into_iter().fold(1, usize::saturating_mul);
        if !(1..=units).contains(&product(grid)) {
            return Err(Error::BadGrid { grid: product(grid), units });
        }
        if product(shape.map(|len| len.max(1))) > isize::MAX as usize {
            return Err(Error::TooManyElements);
        }
        if let Some(dimension) = spreads.iter().position(|&s| s == Spread::BlockCyclic(0)) {
            return Err(Error::EmptyBlock { dimension });
        }
        Ok(Self(array::from_fn(|d| {
            let (len, parts) = (shape[d], grid[d]);
            let block = match spreads[d] {
                Spread::Whole => len,
                Spread::Block => len.div_ceil(parts),
                Spread::Cyclic => 1,
                Spread::BlockCyclic(block) => block.min(len),
            };
            Axis { len, block: block.max(1), parts }
        })))
    }

    /// The array's length in each dimension.
    pub fn shape(&self) -> [usize; N] {
        self.0.map(|axis| axis.len)
    }

    /// The number of units in each dimension.
    pub fn grid(&self) -> [usize; N] {
        self.0.map(|axis| axis.parts)
    }

    /// Where `unit` is in the grid, if it is.
    fn position(&self, mut unit: usize) -> Option<[usize; N]> {
        let mut position = [0; N];
        for (part, axis) in position.iter_mut().zip(self.0).rev() {
            (*part, unit) = (unit % axis.parts, unit / axis.parts);
        }
        (unit == 0).then_some(position)
    }

    /// The shape of `unit`'s tile. The first unit's is the largest.
    pub fn tile(&self, unit: usize) -> [usize; N] {
        let tile = |at: [usize; N]| array::from_fn(|d| self.0[d].below(self.0[d].len, at[d]));
        self.position(unit).map_or([0; N], tile)
    }

    /// The index of each element of `unit`'s tile, in the order in which they lie there.
    pub fn indices(&self, unit: usize) -> impl ExactSizeIterator<Item = [usize; N]> + use<N> {
        let (axes, tile, position) = (self.0, self.tile(unit), self.position(unit));
        let len = if position.is_some() { tile.iter().product() } else { 0 };
        let position = position.unwrap_or([0; N]);
        (0..len).map(move |mut place| {
            let mut index = [0; N];
            for d in (0..N).rev() {
                (index[d], place) = (axes[d].index(position[d], place % tile[d]), place / tile[d]);
            }
            index
        })
    }

    /// The unit that has the element at `index`, and the element's place in its tile.
    #[inline]
    pub fn locate(&self, index: [usize; N]) -> Result<(usize, usize), Error> {
        let (mut unit, mut place) = (0, 0);
        for (dimension, (axis, start)) in self.0.into_iter().zip(index).enumerate() {
            let Axis { len, block, parts } = axis;
            if start >= len {
                let end = start.saturating_add(1);
                return Err(Error::BadSection { start, end, dimension, len });
            }
            let part = start / block % parts;
            unit = unit * parts + part;
            place = place * axis.below(len, part) + axis.below(start, part);
        }
        Ok((unit, place))
    }

    /// Each unit that has some of `section`, and what it has.
    pub fn shares(
        &self,
        section: [Range<usize>; N],
    ) -> Result<impl Iterator<Item = (usize, [Slice; N])> + use<N>, Error> {
        let axes = self.0;
        for (dimension, (&Range { start, end }, len)) in
            section.iter().zip(self.shape()).enumerate()
        {
            if start > end || end > len {
                return Err(Error::BadSection { start, end, dimension, len });
            }
        }
        let owners: [usize; N] = array::from_fn(|d| axes[d].owners(&section[d]));
        Ok((0..owners.iter().product()).map(move |mut nth| {
            let mut position = [0; N];
            for d in (0..N).rev() {
                position[d] = (section[d].start / axes[d].block + nth % owners[d]) % axes[d].parts;
                nth /= owners[d];
            }
            let unit = (0..N).fold(0, |unit, d| unit * axes[d].parts + position[d]);
            (unit, array::from_fn(|d| axes[d].slice(&section[d], position[d])))
        }))
    }
}

fn largest_prime_factor(mut number: usize) -> usize {
    let mut factor = 2;
    while factor <= number / factor {
        if number.is_multiple_of(factor) { number /= factor } else { factor += 1 }
    }
    number
}
