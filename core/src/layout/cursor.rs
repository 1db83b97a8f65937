//! Walks a layout, one strided run at a time.

use super::{END, FOLLOWING, MAX_DEPTH, Node, View};

/// `count` blocks of `len` bytes, `stride` apart, from `offset`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the type's summary defines the fields")]
pub struct Run {
    pub offset: i64,
    pub len: u64,
    pub count: u64,
    pub stride: i64,
}

impl Node {
    /// The loop, in a list that begins at `base`.
    #[inline(always)]
    fn run(&self, base: i64) -> Run {
        Run {
            offset: base.wrapping_add(self.offset),
            len: self.len,
            count: self.count,
            stride: self.stride,
        }
    }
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
        let (node, copies) = self.copies(count);
        (copies == 1 && node.len != 0).then(|| node.run(0))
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
    /// Calls `visit` on each remaining run until it fails, faster than iterating: within a list of
    /// plain blocks the walk stays in registers.
    #[inline(always)]
    pub fn try_each<E>(&mut self, mut visit: impl FnMut(Run) -> Result<(), E>) -> Result<(), E> {
        while let Some(mut run) = self.next() {
            let (base, from) = self.stack.last().map_or((0, END), |frame| (frame.offset, frame.at));
            let (nodes, mut at) = (self.nodes, from);
            loop {
                visit(run)?;
                let Some(node) =
                    nodes.get(at as usize).filter(|node| node.len != 0 && node.next == FOLLOWING)
                else {
                    break;
                };
                (run, at) = (node.run(base), at + 1);
            }
            if let Some(frame) = self.stack.last_mut() {
                frame.at = at;
            }
        }
        Ok(())
    }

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
                    frame.at = if node.next == FOLLOWING { frame.at + 1 } else { node.next };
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
            let run @ Run { offset, len, count, stride } = node.run(base);
            if len != 0 {
                return Some(run);
            }
            let first = node.first;
            // A layout that compiled is no deeper than the stack.
            self.stack.push(Frame { offset, stride, left: count - 1, first, at: first }).ok()?;
        }
    }
}
