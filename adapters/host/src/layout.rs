//! Layouts that count elements.

use std::marker::PhantomData;

use bytemuck::Pod;
use farside_core::Error as Refusal;

use crate::raw::{self, Buffer, Dimension, Target};
use crate::{Element, Error, ErrorClass, Result};

/// Which elements of a buffer or a window an operation touches, and in what order.
///
/// A layout is compiled when it is made, so make it once and use it many times.
///
/// ```
/// use farside::{Job, Layout};
///
/// let job = Job::join()?;
/// let mut matrix = job.allocate::<i32>(3 * 3)?;
/// let (row, column) = (Layout::contiguous(3)?, Layout::strided(3, 1, 3)?);
/// matrix.fence(|epoch| epoch.put_with(&[1, 2, 3], &row, job.rank(), 1, &column))?;
/// assert_eq!(*matrix.local()?, [0, 1, 0, 0, 2, 0, 0, 3, 0]);
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Layout<T>(raw::Layout, PhantomData<fn() -> T>);

impl<T: Pod> Layout<T> {
    fn wrap(layout: Result<raw::Layout>) -> Result<Self> {
        Ok(Self(layout?, PhantomData))
    }

    fn bytes(elements: isize) -> Result<i64> {
        Ok((elements as i64).checked_mul(size_of::<T>() as i64).ok_or(Refusal::LayoutOverflow)?)
    }

    fn one() -> Result<raw::Layout> {
        raw::Layout::element(raw::Element::Byte).repeat(size_of::<T>() as u64, 1)
    }

    /// `len` elements in a row.
    pub fn contiguous(len: usize) -> Result<Self> {
        Self::wrap(Self::one()?.repeat(len as u64, Self::bytes(1)?))
    }

    /// `count` blocks of `len` elements, whose starts are `stride` elements apart.
    pub fn strided(count: usize, len: usize, stride: isize) -> Result<Self> {
        Self::contiguous(len)?.repeat(count, stride)
    }

    /// Blocks given as an offset and a length.
    pub fn indexed(blocks: impl IntoIterator<Item = (isize, usize)>) -> Result<Self> {
        // An offset that saturates makes its block pass the limit of a span.
        let bytes =
            |offset: isize| (offset as i64).checked_mul(size_of::<T>() as i64).unwrap_or(i64::MAX);
        Self::wrap(
            Self::one()?
                .indexed(blocks.into_iter().map(|(offset, len)| (bytes(offset), len as u64))),
        )
    }

    /// The section `ranges` of a row-major array whose dimensions are `sizes`.
    pub fn subarray<const N: usize>(
        sizes: [usize; N],
        ranges: [std::ops::Range<usize>; N],
    ) -> Result<Self> {
        let dimensions = sizes.into_iter().zip(ranges).rev().map(|(size, range)| Dimension {
            size: size as u64,
            start: range.start as u64,
            len: range.len() as u64,
        });
        Self::wrap(Self::one()?.subarray(dimensions))
    }

    /// Layouts one after another, each moved by an offset.
    pub fn concat<'a>(parts: impl IntoIterator<Item = (isize, &'a Self)>) -> Result<Self> {
        let mut overflow = Ok(());
        let parts = parts.into_iter().map_while(|(offset, part)| {
            let offset = Self::bytes(offset).map_err(|error| overflow = Err(error)).ok()?;
            Some((offset, 1, &part.0))
        });
        let layout = raw::Layout::concat(parts);
        Self::wrap(overflow.and(layout))
    }

    /// `count` copies, whose starts are `stride` elements apart.
    pub fn repeat(&self, count: usize, stride: isize) -> Result<Self> {
        Self::wrap(self.0.repeat(count as u64, Self::bytes(stride)?))
    }

    /// The same pattern, `offset` elements further on.
    pub fn shifted(&self, offset: isize) -> Result<Self> {
        Self::concat([(offset, self)])
    }

    /// The number of elements touched.
    pub fn len(&self) -> usize {
        self.0.size() as usize / size_of::<T>().max(1)
    }

    /// Whether no element is touched.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same layout for an accumulate.
    pub(crate) fn of_elements(&self) -> Self
    where
        T: Element,
    {
        Self(self.0.reinterpret(T::TYPE), PhantomData)
    }

    /// The layout at a target.
    #[inline]
    pub(crate) fn at(&self, rank: usize, disp: i64) -> Target<'_> {
        Target { rank, disp, count: 1, layout: &self.0 }
    }

    /// The layout over `buffer`, if it stays inside that.
    #[inline]
    pub(crate) fn over(&self, buffer: *const [T]) -> Result<Buffer<'_>> {
        let footprint = self.0.view().footprint();
        if footprint.low < 0 || footprint.high as u64 > (buffer.len() * size_of::<T>()) as u64 {
            let [low, high] =
                [footprint.low, footprint.high].map(|byte| byte / size_of::<T>() as i64);
            let message =
                format!("the layout spans elements {low}..{high} of a buffer of {}", buffer.len());
            return Err(Error::new(ErrorClass::Count, message));
        }
        Ok(Buffer { address: buffer.cast_mut().cast(), count: 1, layout: &self.0 })
    }
}
