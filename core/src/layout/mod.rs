//! Layouts: which bytes of a buffer an operation touches, and in what order.
//!
//! A layout is compiled once into a tree of strided loops, merged wherever bytes are contiguous
//! or evenly spaced, with tables for blocks that mostly are neither. A contiguous or plainly strided
//! layout is a single node and needs no storage.

mod build;
mod cursor;
mod survey;
mod table;

pub use build::Dimension;
use bytemuck::{Pod, Zeroable};
pub use cursor::{Cursor, Run};
pub(crate) use cursor::{Pattern, Stretch};
pub use table::storage_for;
pub(crate) use table::{Entry, Lengths};

use crate::{Element, Error};

/// The deepest that a compiled layout's loops may nest. One constructor adds at most two levels.
pub const MAX_DEPTH: usize = 128;

/// The end of a list of nodes.
const END: u32 = u32::MAX;

/// The most blocks that are listed instead of looped over, and that are taken by columns.
const FEW: u64 = 16;

/// What a loop repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Body {
    /// Contiguous bytes.
    Block,
    /// The blocks of the table that begins at its `first`.
    Table,
    /// The list of nodes that begins there.
    List,
}

/// One loop: `count` repeats of a body of `len` bytes, `stride` bytes apart, from `offset`.
///
/// In storage its links count from its own index, so that a layout's nodes can be copied into
/// another's as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    offset: i64,
    count: u64,
    stride: i64,
    len: u64,
    first: u32,
    next: u32,
    /// The blocks in its table.
    entries: u32,
    flags: u32,
}

impl Node {
    const TABLE: u32 = 1;
    const LIST: u32 = 2;
    /// No two repeats overlap.
    const APART: u32 = 4;
    /// The table's blocks have one length.
    const UNIFORM: u32 = 8;
    /// None of them is longer than 32 bytes.
    const NARROW: u32 = 16;

    const fn block(len: u64) -> Self {
        Self { offset: 0, count: 1, stride: 0, len, first: 0, next: END, entries: 0, flags: 0 }
    }

    const fn list(first: u32, len: u64) -> Self {
        Self { first, flags: Self::LIST, ..Self::block(len) }
    }

    #[inline(always)]
    const fn body(&self) -> Body {
        match self.flags & (Self::TABLE | Self::LIST) {
            0 => Body::Block,
            Self::TABLE => Body::Table,
            _ => Body::List,
        }
    }

    #[inline(always)]
    const fn is_apart(&self) -> bool {
        self.flags & Self::APART != 0
    }

    #[inline(always)]
    const fn lengths(&self) -> Lengths {
        match self.flags {
            flags if flags & Self::UNIFORM != 0 => Lengths::Uniform,
            flags if flags & Self::NARROW != 0 => Lengths::Narrow,
            _ => Lengths::Any,
        }
    }

    /// The loop, if its body is a block.
    #[inline(always)]
    const fn run(&self) -> Run {
        Run { offset: self.offset, len: self.len, count: self.count, stride: self.stride }
    }

    /// The node as it is stored at `index`, with none after it.
    const fn relative(self, index: u32) -> Self {
        Self { first: self.first.wrapping_sub(index), next: END, ..self }
    }

    /// The node that is stored at `index`.
    #[inline(always)]
    const fn absolute(self, index: u32) -> Self {
        Self {
            first: self.first.wrapping_add(index),
            next: self.next.saturating_add(index),
            ..self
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

/// How many separate blocks a layout has, and in how many runs. It only guides the way of walking.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Census {
    pub(crate) blocks: u64,
    pub(crate) runs: u64,
}

impl Census {
    #[inline(always)]
    fn add(&mut self, more: Self) {
        (self.blocks, self.runs) =
            (self.blocks.saturating_add(more.blocks), self.runs.saturating_add(more.runs));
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
    census: Census,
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
            root: Node::block(size),
            census: Census { blocks: 1, runs: 1 },
            footprint: Footprint { size, low: 0, high: size as i64 },
            extent: size as i64,
            element: Some(element),
            depth: 0,
        }
    }
}

impl View<'_> {
    /// The root `count` times over, if one node can say so.
    #[inline(always)]
    fn repeated(&self, count: u64) -> Option<Node> {
        let (root, stride) = (self.root, self.extent);
        if count == 1 {
            Some(root)
        } else if root.count == 1 && root.body() == Body::Block && stride == root.len as i64 {
            Some(Node { len: root.len * count, ..root })
        } else if root.count == 1 {
            Some(Node { count, stride, flags: root.flags & !Node::APART | self.apart(), ..root })
        } else if root.stride.checked_mul(root.count as i64) == Some(stride) {
            Some(Node { count: root.count * count, ..root })
        } else {
            None
        }
    }

    /// A loop over `count` copies, whose list is the root alone, which is at `index`.
    #[inline(always)]
    fn looped(&self, index: u32, count: u64) -> Node {
        let list = Node::list(index, self.footprint.size);
        Node { count, stride: self.extent, flags: list.flags | self.apart(), ..list }
    }

    #[inline(always)]
    fn apart(&self) -> u32 {
        if self.extent.unsigned_abs() >= self.footprint.span() { Node::APART } else { 0 }
    }

    /// About how many blocks and runs `count` copies have, unless they merge.
    #[inline]
    pub(crate) fn census(&self, count: u64) -> Census {
        let Census { blocks, runs } = self.census;
        Census { blocks: blocks.saturating_mul(count), runs: runs.saturating_mul(count) }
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
        let Self { nodes, root, footprint, extent, census, element, depth } = self;
        Layout { nodes: store(nodes), root, footprint, extent, census, element, depth }
    }

    /// Borrows the layout.
    #[inline]
    pub fn view(&self) -> View<'_>
    where
        S: AsRef<[Node]>,
    {
        let Self { root, footprint, extent, census, element, depth, .. } = *self;
        Layout { nodes: self.nodes.as_ref(), root, footprint, extent, census, element, depth }
    }
}
