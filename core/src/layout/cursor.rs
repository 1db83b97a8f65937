//! Walks a layout, one strided run at a time.

use super::{END, MAX_DEPTH, Node, View};

/// `count` blocks of `len` bytes, `stride` apart, from `offset`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the type's summary defines the fields")]
pub struct Run {
    pub offset: i64,
    pub len: u64,
    pub count: u64,
    pub stride: i64,
}

/// A loop over a list that the walk is inside.
#[derive(Clone, Copy, Debug)]
struct Frame {
    /// Where the current repeat begins.
    offset: i64,
    stride: i64,
    /// The repeats after this one.
    left: u64,
    first: u32,
    /// The list's next node.
    at: u32,
}

/// The runs of some copies of a layout, in order. None is empty.
#[derive(Clone, Debug)]
pub struct Cursor<'a> {
    nodes: &'a [Node],
    /// The next copy.
    root: Node,
    copies: u64,
    extent: i64,
    stack: heapless::Vec<Frame, MAX_DEPTH>,
}

impl<'a> View<'a> {
    /// Walks `count` copies. Their [footprint](super::Footprint::repeated) must exist.
    #[inline(always)]
    pub fn cursor(&self, count: u64) -> Cursor<'a> {
        let (root, copies) = self.copies(count);
        Cursor { nodes: self.nodes, root, copies, extent: self.extent, stack: heapless::Vec::new() }
    }

    /// Whether `other` is this same layout. Equal ones that were compiled apart may not be.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        let same_nodes = self.root.len != 0 || core::ptr::eq(self.nodes, other.nodes);
        self.root == other.root && self.extent == other.extent && same_nodes
    }

    /// The only run of `count` copies, if they make just one.
    #[inline]
    pub fn single_run(&self, count: u64) -> Option<Run> {
        let (Node { offset, len, count, stride, .. }, copies) = self.copies(count);
        (copies == 1 && len != 0).then_some(Run { offset, len, count, stride })
    }

    /// A node, and how many times it must be walked to give `count` copies.
    #[inline]
    fn copies(&self, count: u64) -> (Node, u64) {
        if count == 0 || self.footprint.size == 0 {
            return (self.root, 0);
        }
        self.root.repeated(count, self.extent).map_or((self.root, count), |root| (root, 1))
    }
}

impl<'a> Cursor<'a> {
    /// A cursor with no runs.
    #[inline(always)]
    pub(crate) fn empty() -> Self {
        View::element(crate::Element::Byte).cursor(0)
    }

    /// Walks `count` copies of `layout` instead, in place.
    #[inline(always)]
    pub(crate) fn restart(&mut self, layout: &View<'a>, count: u64) {
        (self.root, self.copies) = layout.copies(count);
        (self.nodes, self.extent) = (layout.nodes, layout.extent);
        self.stack.clear();
    }
}

impl Iterator for Cursor<'_> {
    type Item = Run;

    #[inline(always)]
    fn next(&mut self) -> Option<Run> {
        loop {
            let (node, base) = match self.stack.last_mut() {
                Some(frame) if frame.at != END => {
                    let node = *self.nodes.get(frame.at as usize)?;
                    frame.at = node.next;
                    (node, frame.offset)
                }
                Some(frame) if frame.left != 0 => {
                    frame.left -= 1;
                    frame.offset = frame.offset.wrapping_add(frame.stride);
                    frame.at = frame.first;
                    continue;
                }
                Some(_) => {
                    self.stack.pop();
                    continue;
                }
                None => {
                    self.copies = self.copies.checked_sub(1)?;
                    let copy = self.root;
                    self.root.offset = copy.offset.wrapping_add(self.extent);
                    (copy, 0)
                }
            };
            let Node { len, count, stride, first, .. } = node;
            let offset = base.wrapping_add(node.offset);
            if len != 0 {
                return Some(Run { offset, len, count, stride });
            }
            // A layout that compiled is no deeper than the stack.
            self.stack.push(Frame { offset, stride, left: count - 1, first, at: first }).ok()?;
        }
    }
}
