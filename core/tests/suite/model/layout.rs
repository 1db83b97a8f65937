//! A layout as the list of the byte offsets that it visits.

use farside_core::Element;
use farside_core::layout::{Dimension, Layout, Node};
use farside_core::transfer::Side;
use fastrand::Rng;

use crate::support::{Heap, pick};

pub type Compiled = Layout<Heap<Node>>;

/// A layout, built both by the core and by listing its bytes.
#[derive(Clone, Debug)]
pub struct Listed {
    pub compiled: Compiled,
    offsets: Vec<i64>,
    pub extent: i64,
}

impl Listed {
    pub fn element(element: Element) -> Self {
        let extent = element.size() as i64;
        let compiled = Layout::element(element).store(|_| Heap::default());
        Self { compiled, offsets: (0..extent).collect(), extent }
    }

    /// A layout of `elements` elements, nested up to `depth` deep. It may visit a byte twice.
    pub fn random(rng: &mut Rng, element: Element, elements: u64, depth: u32) -> Self {
        if depth == 0 {
            return Self::element(element).strided(rng, elements);
        }
        let copies = divisor(rng, elements);
        let inner = |rng: &mut Rng, elements: u64| Self::random(rng, element, elements, depth - 1);
        match rng.u8(..4) {
            0 => inner(rng, elements / copies).strided(rng, copies),
            1 => inner(rng, elements / copies).section(rng.u64(..2), copies, rng.u64(..2)),
            2 => {
                // An indexed layout: one part, at offsets that often continue a stride.
                let part = inner(rng, elements / copies);
                let (first, step) = (rng.i64(-9..=9), part.random_stride(rng));
                let place = |i| (first + i * step + pick(rng, &[0, 0, 0, 0, 1, -3]), 1, &part);
                let parts: Vec<_> = (0..copies as i64).map(place).collect();
                let blocks = parts.iter().map(|&(at, count, _)| (at, count));
                let compiled = part.compiled.view().indexed(blocks, Heap::default()).unwrap();
                Self { compiled, ..Self::concat(&parts) }
            }
            _ => {
                // A struct, whose members may be empty.
                let front = rng.u64(..=elements);
                let copies = divisor(rng, front);
                let (a, b) = (inner(rng, front / copies), inner(rng, elements - front));
                let first = rng.i64(-9..=9);
                let second = first + a.random_stride(rng) * copies as i64;
                Self::concat(&[(first, copies, &a), (rng.i64(-99..99), 0, &a), (second, 1, &b)])
            }
        }
    }

    /// Favours the strides at which blocks merge.
    fn random_stride(&self, rng: &mut Rng) -> i64 {
        let (tight, gap) = (self.extent, rng.i64(1..8));
        pick(rng, &[tight, tight, tight, -tight, tight + gap, -tight - gap, gap - 4])
    }

    fn strided(self, rng: &mut Rng, count: u64) -> Self {
        let stride = self.random_stride(rng);
        let compiled = self.compiled.view().repeat(count, stride, Heap::default()).unwrap();
        Self::spanning(compiled, Self { extent: stride, ..self }.offsets(count))
    }

    fn section(self, start: u64, len: u64, after: u64) -> Self {
        let size = start + len + after;
        let offsets = self.offsets(len).iter().map(|at| at + start as i64 * self.extent).collect();
        let compiled = self.compiled.subarray([Dimension { size, start, len }]).unwrap();
        Self { compiled, offsets, extent: size as i64 * self.extent }
    }

    fn concat(parts: &[(i64, u64, &Self)]) -> Self {
        let views = parts.iter().map(|&(at, count, part)| (at, count, part.compiled.view()));
        let offsets = parts.iter().flat_map(|&(at, count, part)| {
            part.offsets(count).into_iter().map(move |offset| at + offset)
        });
        Self::spanning(Layout::concat(views, Heap::default()).unwrap(), offsets.collect())
    }

    fn spanning(compiled: Compiled, offsets: Vec<i64>) -> Self {
        let (low, high) = bounds(&offsets);
        Self { compiled, offsets, extent: high - low }
    }

    /// The bytes that `count` copies visit, in order.
    pub fn offsets(&self, count: u64) -> Vec<i64> {
        let copy = |i| self.offsets.iter().map(move |offset| offset + i * self.extent);
        (0..count as i64).flat_map(copy).collect()
    }
}

/// One side of an operation: some copies of a layout.
#[derive(Debug)]
pub struct Copies {
    layout: Listed,
    count: u64,
    pub offsets: Vec<i64>,
}

impl Copies {
    pub fn random(rng: &mut Rng, element: Element, elements: u64) -> Self {
        let (count, depth) = (divisor(rng, elements), rng.u32(..4));
        let layout = Listed::random(rng, element, elements / count, depth);
        Self { offsets: layout.offsets(count), layout, count }
    }

    pub fn contiguous(element: Element, count: u64) -> Self {
        let layout = Listed::element(element);
        Self { offsets: layout.offsets(count), layout, count }
    }

    /// The same bytes, further on.
    pub fn shifted(&self, by: i64) -> Self {
        let mut layout = Listed::concat(&[(by, 1, &self.layout)]);
        (layout.compiled, layout.extent) =
            (layout.compiled.with_extent(self.layout.extent), self.layout.extent);
        Self { offsets: layout.offsets(self.count), layout, count: self.count }
    }

    pub fn side(&self, start: u64) -> Side<'_> {
        Side { start, count: self.count, layout: self.layout.compiled.view() }
    }
}

/// The lowest of `offsets`, and one past the highest.
pub fn bounds(offsets: &[i64]) -> (i64, i64) {
    let (low, high) = (offsets.iter().min(), offsets.iter().max());
    (low.map_or(0, |&low| low), high.map_or(0, |high| high + 1))
}

fn divisor(rng: &mut Rng, of: u64) -> u64 {
    pick(rng, &(1..=of.max(1)).filter(|&d| of.is_multiple_of(d)).collect::<Vec<_>>())
}
