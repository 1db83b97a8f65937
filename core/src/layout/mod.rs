//! Layouts: which bytes of a buffer an operation touches, and in what order.
//!
//! A layout is compiled once into a tree of strided loops, merged wherever bytes are contiguous
//! or evenly spaced. A contiguous or plainly strided layout is a single node and needs no storage.

mod build;
mod cursor;

pub use build::Dimension;
pub use cursor::{Cursor, Run};

use crate::{Element, Error};

/// The deepest that a compiled layout's loops may nest. One constructor adds at most two levels.
pub const MAX_DEPTH: usize = 128;

/// The end of a list of nodes.
const END: u32 = u32::MAX;

/// In place of an index: the node stored right after. A walk then need not wait for the link.
const FOLLOWING: u32 = END - 1;

/// One loop: `count` repeats of a body, `stride` bytes apart, from `offset`.
///
/// The body is `len` contiguous bytes, or, where `len` is 0, the list that begins at `first`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    offset: i64,
    count: u64,
    stride: i64,
    len: u64,
    first: u32,
    next: u32,
}

impl Node {
    const fn bytes(len: u64) -> Self {
        Self { offset: 0, count: 1, stride: 0, len, first: END, next: END }
    }

    const fn list(first: u32) -> Self {
        Self { first, ..Self::bytes(0) }
    }

    /// This loop `count` times over, if one node can say so.
    #[inline]
    fn repeated(self, count: u64, stride: i64) -> Option<Self> {
        if count == 1 {
            Some(self)
        } else if self.count == 1 && self.len != 0 && stride == self.len as i64 {
            Some(Self { len: self.len * count, ..self })
        } else if self.count == 1 {
            Some(Self { count, stride, ..self })
        } else if self.stride.checked_mul(self.count as i64) == Some(stride) {
            Some(Self { count: self.count * count, ..self })
        } else {
            None
        }
    }
}

/// How many bytes a layout touches, and between which offsets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The bytes touched, below 2^63.
    pub size: u64,
    /// The offset of the lowest byte.
    pub low: i64,
    /// The offset just past the highest byte.
    pub high: i64,
}

impl Footprint {
    /// The bytes from the lowest to the highest, gaps included.
    #[inline]
    pub const fn span(self) -> u64 {
        self.high.abs_diff(self.low)
    }

    /// The footprint of `count` copies, `stride` apart, from `offset`.
    #[inline]
    pub fn repeated(self, offset: i64, count: u64, stride: i64) -> Result<Self, Error> {
        if count == 1 && offset == 0 {
            return Ok(self);
        }
        if count == 0 || self.size == 0 {
            return Ok(Self::default());
        }
        let checked = || {
            let count = i64::try_from(count).ok()?;
            let last = (count - 1).checked_mul(stride)?;
            Some(Self {
                size: (self.size as i64).checked_mul(count)? as u64,
                low: self.low.checked_add(offset)?.checked_add(last.min(0))?,
                high: self.high.checked_add(offset)?.checked_add(last.max(0))?,
            })
        };
        checked().ok_or(Error::LayoutOverflow)
    }
}

/// A compiled layout, whose nodes are kept in `S`. Offsets and strides count bytes.
///
/// ```
/// use farside_core::layout::{Layout, Run};
/// use farside_core::Element;
///
/// // A column of a 4 by 10 matrix of doubles.
/// let column = Layout::element(Element::F64).repeat(4, 80, heapless::Vec::<_, 0>::new())?;
/// let runs: Vec<Run> = column.view().cursor(1).collect();
/// assert_eq!(runs, [Run { offset: 0, len: 8, count: 4, stride: 80 }]);
/// # Ok::<(), farside_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Layout<S> {
    nodes: S,
    root: Node,
    footprint: Footprint,
    extent: i64,
    element: Option<Element>,
    depth: u8,
}

/// A layout that borrows its nodes.
pub type View<'a> = Layout<&'a [Node]>;

impl View<'static> {
    /// One element.
    pub const fn element(element: Element) -> Self {
        let size = element.size() as u64;
        Self {
            nodes: &[],
            root: Node::bytes(size),
            footprint: Footprint { size, low: 0, high: size as i64 },
            extent: size as i64,
            element: Some(element),
            depth: 0,
        }
    }
}

impl<S> Layout<S> {
    /// The bytes that one copy touches.
    #[inline]
    pub const fn footprint(&self) -> Footprint {
        self.footprint
    }

    /// The distance between consecutive copies. Unless set, it is the footprint's span.
    #[inline]
    pub const fn extent(&self) -> i64 {
        self.extent
    }

    /// The type of every element, or `None` if they differ.
    #[inline]
    pub const fn element_type(&self) -> Option<Element> {
        self.element
    }

    /// The same bytes with another extent.
    pub fn with_extent(self, extent: i64) -> Self {
        Self { extent, ..self }
    }

    /// The same bytes as elements of another type. Every block must be a whole number of them.
    #[inline]
    pub fn reinterpret(self, element: Element) -> Self {
        Self { element: Some(element), ..self }
    }

    /// The same layout with its nodes moved to other storage.
    pub fn store<T>(self, store: impl FnOnce(S) -> T) -> Layout<T> {
        let Self { nodes, root, footprint, extent, element, depth } = self;
        Layout { nodes: store(nodes), root, footprint, extent, element, depth }
    }

    /// Borrows the layout.
    #[inline]
    pub fn view(&self) -> View<'_>
    where
        S: AsRef<[Node]>,
    {
        let Self { root, footprint, extent, element, depth, .. } = *self;
        Layout { nodes: self.nodes.as_ref(), root, footprint, extent, element, depth }
    }
}
