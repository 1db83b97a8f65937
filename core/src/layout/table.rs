//! Tables: irregular blocks at eight bytes each, which lie among a layout's nodes.

use bytemuck::{Pod, Zeroable};

use super::Node;

/// The entries that take the room of one node.
pub(super) const PER_NODE: usize = size_of::<Node>() / size_of::<Entry>();

/// A block's offset, and the bytes of the blocks before it. One more entry ends a table.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Entry(pub(crate) [i32; 2]);

impl Entry {
    #[inline(always)]
    pub(crate) fn offset(self) -> i64 {
        self.0[0].into()
    }

    #[inline(always)]
    pub(crate) fn before(self) -> u64 {
        self.0[1] as u64
    }
}

/// What is known of the lengths of a table's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lengths {
    Uniform,
    /// At most 32 bytes.
    Narrow,
    Any,
}

/// The nodes that a layout of so many irregular, contiguous `blocks` usually takes.
pub const fn storage_for(blocks: usize) -> usize {
    if blocks > 2 { blocks / PER_NODE + 1 } else { 0 }
}

/// The entries of the table that `node` repeats, with the one that ends it.
#[inline(always)]
pub(super) fn entries<'a>(nodes: &'a [Node], node: &Node) -> &'a [Entry] {
    &bytemuck::cast_slice(&nodes[node.first as usize..])[..=node.entries as usize]
}
