//! The core's layouts, with their nodes on the heap.

use std::sync::Arc;

use farside_core::layout::{self, Dimension, Node, View};

use super::{Element, Result};

/// A contiguous or plainly strided layout has no nodes, and so costs no allocation.
#[derive(Clone, Debug)]
struct Nodes(Option<Arc<Vec<Node>>>);

impl AsRef<[Node]> for Nodes {
    #[inline]
    fn as_ref(&self) -> &[Node] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

/// Which bytes of a buffer an operation touches. Offsets and strides count bytes. A layout never
/// changes, and cloning one is cheap.
#[derive(Clone, Debug)]
pub struct Layout(layout::Layout<Nodes>);

impl Layout {
    #[inline]
    fn share(compiled: layout::Layout<Vec<Node>>) -> Self {
        Self(compiled.store(|nodes| Nodes((!nodes.is_empty()).then(|| Arc::new(nodes)))))
    }

    /// One element.
    #[inline]
    pub fn element(element: Element) -> Self {
        Self(View::element(element).store(|_| Nodes(None)))
    }

    /// `count` copies, `stride` bytes apart.
    pub fn repeat(&self, count: u64, stride: i64) -> Result<Self> {
        Ok(Self::share(self.view().repeat(count, stride, Vec::new())?))
    }

    /// The `parts` one after another. Each is an offset, a number of copies one extent apart, and
    /// a layout.
    pub fn concat<'a>(parts: impl IntoIterator<Item = (i64, u64, &'a Self)>) -> Result<Self> {
        let parts = parts.into_iter().map(|(offset, count, part)| (offset, count, part.view()));
        Ok(Self::share(layout::Layout::concat(parts, Vec::new())?))
    }

    /// Copies of `self` in `blocks`. Each is an offset, and a number of copies one extent apart.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (i64, u64)>) -> Result<Self> {
        let blocks = blocks.into_iter();
        // Only a guess: the blocks may be endless, or so regular that they need no table. If memory is
        // short, storing them says so.
        let mut storage = Vec::new();
        let _ = storage.try_reserve(layout::storage_for(blocks.size_hint().0.min(1 << 20)));
        Ok(Self::share(self.view().indexed(blocks, storage)?))
    }

    /// A rectangular section of an array of `self`. The first of `dimensions` varies fastest.
    pub fn subarray(&self, dimensions: impl IntoIterator<Item = Dimension>) -> Result<Self> {
        Ok(Self::share(self.view().store(<[Node]>::to_vec).subarray(dimensions)?))
    }

    /// The same bytes, with consecutive copies `extent` apart.
    pub fn with_extent(&self, extent: i64) -> Self {
        Self(self.0.clone().with_extent(extent))
    }

    /// The same bytes as elements of another type. Every block must be a whole number of them.
    pub(crate) fn reinterpret(&self, element: Element) -> Self {
        Self(self.0.clone().reinterpret(element))
    }

    /// The bytes that one copy touches.
    #[inline]
    pub fn size(&self) -> u64 {
        self.0.footprint().size
    }

    /// The distance between consecutive copies.
    #[inline]
    pub fn extent(&self) -> i64 {
        self.0.extent()
    }

    /// The type of every element, or `None` if they differ.
    #[inline]
    pub fn element_type(&self) -> Option<Element> {
        self.0.element_type()
    }

    /// The bytes of `count` copies, if they are one block at offset 0.
    #[inline(always)]
    pub(crate) fn dense_bytes(&self, count: u64) -> Option<usize> {
        let bytes = usize::try_from(self.size().checked_mul(count)?).ok()?;
        let is_dense = count == 1 || self.extent() == self.size() as i64;
        self.view()
            .single_run(1)
            .filter(|run| is_dense && run.offset == 0 && run.count == 1)
            .map(|_| bytes)
    }

    #[inline]
    pub(crate) fn view(&self) -> View<'_> {
        self.0.view()
    }
}
