//! Compiles layouts from smaller ones.

use super::{FOLLOWING, Footprint, Layout, MAX_DEPTH, Node, View};
use crate::window::Storage;
use crate::{Element, Error};

/// One dimension of a subarray: `len` indices from `start`, out of `size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// The whole array's length in this dimension.
    pub size: u64,
    /// The first index taken.
    pub start: u64,
    /// How many indices are taken.
    pub len: u64,
}

impl View<'_> {
    /// `count` copies, `stride` bytes apart, compiled into the empty `storage`.
    pub fn repeat<S: Storage<Node>>(
        self,
        count: u64,
        stride: i64,
        storage: S,
    ) -> Result<Layout<S>, Error> {
        Layout::concat([(0, count, self.with_extent(stride))], storage)
    }
}

impl<S: Storage<Node>> Layout<S> {
    /// The `parts` one after another, compiled into the empty `storage`. Each is an offset, a
    /// number of copies one extent apart, and a layout.
    pub fn concat<'a>(
        parts: impl IntoIterator<Item = (i64, u64, View<'a>)>,
        mut storage: S,
    ) -> Result<Self, Error> {
        let mut builder = Builder::new(&mut storage);
        for (offset, count, part) in parts {
            builder.add(offset, count, part)?;
        }
        Ok(builder.finish()?.store(|()| storage))
    }

    /// A rectangular section of an array of `self`. The first of `dimensions` varies fastest.
    /// The extent is the whole array's.
    pub fn subarray(self, dimensions: impl IntoIterator<Item = Dimension>) -> Result<Self, Error>
    where
        S: Default,
    {
        dimensions.into_iter().try_fold(self, |row, Dimension { size, start, len }| {
            if start.checked_add(len).is_none_or(|end| end > size) {
                return Err(Error::BadSubarray { start, len, size });
            }
            let whole = i64::try_from(size).ok().and_then(|size| size.checked_mul(row.extent));
            let whole = whole.ok_or(Error::LayoutOverflow)?;
            let section = [(start as i64 * row.extent, len, row.view())];
            Ok(Self::concat(section, S::default())?.with_extent(whole))
        })
    }
}

/// Builds one list of nodes. All of it inlines, so that its state stays in registers.
struct Builder<'a, 's, S> {
    nodes: &'s mut S,
    /// The first and last stored nodes of the list.
    ends: Option<(u32, u32)>,
    /// The list's newest node, held back because the next may merge with it.
    newest: Option<Node>,
    /// The nodes most recently copied in, and where to. Parts that repeat share one copy, so
    /// that nesting does not multiply the size.
    imported: (&'a [Node], u32),
    footprint: Footprint,
    element: Option<Element>,
    depth: u8,
}

impl<'a, 's, S: Storage<Node>> Builder<'a, 's, S> {
    fn new(nodes: &'s mut S) -> Self {
        let (imported, footprint) = ((&[][..], 0), Footprint::default());
        Self { nodes, ends: None, newest: None, imported, footprint, element: None, depth: 0 }
    }

    #[inline(always)]
    fn add(&mut self, offset: i64, count: u64, part: View<'a>) -> Result<(), Error> {
        let added = part.footprint.repeated(offset, count, part.extent)?;
        let so_far = self.footprint;
        if so_far.size == 0 {
            (self.footprint, self.element) = (added, part.element);
        } else if added.size != 0 {
            let size = (so_far.size as i64).checked_add(added.size as i64);
            self.footprint = Footprint {
                size: size.ok_or(Error::LayoutOverflow)? as u64,
                low: so_far.low.min(added.low),
                high: so_far.high.max(added.high),
            };
            self.element = self.element.filter(|&element| Some(element) == part.element);
        }
        if added.size == 0 {
            return Ok(());
        }

        let root = if part.root.len == 0 { self.import(part)? } else { part.root };
        let (mut node, depth) = match root.repeated(count, part.extent) {
            Some(node) => (node, part.depth),
            None => {
                let body = Node::list(self.store(root)?);
                (Node { count, stride: part.extent, ..body }, part.depth + 1)
            }
        };
        // The footprint shows that every byte's offset fits, so wrapping sums come out right.
        node.offset = node.offset.wrapping_add(offset);
        self.depth = self.depth.max(depth);

        match self.newest.map(|newest| (newest, merge(newest, node))) {
            Some((_, Some(merged))) => node = merged,
            Some((newest, None)) => self.link(newest)?,
            None => {}
        }
        self.newest = Some(node);
        Ok(())
    }

    /// Copies a part's nodes in, and returns its root as it reads here.
    #[inline(always)]
    fn import(&mut self, part: View<'a>) -> Result<Node, Error> {
        let moved = |node: Node, by: u32| {
            let shift = |index| if index >= FOLLOWING { index } else { index + by };
            Node { first: shift(node.first), next: shift(node.next), ..node }
        };
        if !core::ptr::eq(part.nodes, self.imported.0) {
            let by = self.nodes.as_ref().len() as u32;
            for &node in part.nodes {
                self.store(moved(node, by))?;
            }
            self.imported = (part.nodes, by);
        }
        Ok(moved(part.root, self.imported.1))
    }

    #[inline(always)]
    fn store(&mut self, node: Node) -> Result<u32, Error> {
        // Half the range of an index, so that shifting one cannot overflow.
        const LIMIT: usize = FOLLOWING as usize / 2;
        let index = self.nodes.as_ref().len();
        if index == LIMIT || self.nodes.push(node).is_err() {
            return Err(Error::Full { what: "layout blocks", limit: index });
        }
        Ok(index as u32)
    }

    #[inline(always)]
    fn link(&mut self, node: Node) -> Result<(), Error> {
        // Any two blocks of one length make a stride, but a loop of two is slower than none.
        if node.len != 0 && node.count == 2 {
            let first = Node { offset: node.offset, ..Node::bytes(node.len) };
            self.link_one(first)?;
            return self.link_one(Node { offset: node.offset.wrapping_add(node.stride), ..first });
        }
        self.link_one(node)
    }

    #[inline(always)]
    fn link_one(&mut self, node: Node) -> Result<(), Error> {
        let index = self.store(node)?;
        let (first, last) = self.ends.unwrap_or((index, index));
        if last != index {
            self.nodes.as_mut()[last as usize].next =
                if last + 1 == index { FOLLOWING } else { index };
        }
        self.ends = Some((first, index));
        Ok(())
    }

    #[inline(always)]
    fn finish(mut self) -> Result<Layout<()>, Error> {
        let mut root = self.newest.unwrap_or(Node::bytes(0));
        if let Some((first, _)) = self.ends {
            self.link(root)?;
            root = Node::list(first);
            self.depth += 1;
        }
        if usize::from(self.depth) > MAX_DEPTH {
            return Err(Error::LayoutTooDeep { limit: MAX_DEPTH });
        }
        let Self { footprint, element, depth, .. } = self;
        let extent = i64::try_from(footprint.span()).map_err(|_| Error::LayoutOverflow)?;
        Ok(Layout { nodes: (), root, footprint, extent, element, depth })
    }
}

/// One node for `a` and then the single block `b`, if `b` lengthens it or continues its stride.
#[inline(always)]
fn merge(a: Node, b: Node) -> Option<Node> {
    if a.len == 0 || b.len == 0 || b.count != 1 {
        return None;
    }
    let distance = b.offset.checked_sub(a.offset)?;
    if a.count == 1 && distance == a.len as i64 {
        Some(Node { len: a.len + b.len, ..a })
    } else if a.len != b.len {
        None
    } else if a.count == 1 {
        Some(Node { count: 2, stride: distance, ..a })
    } else {
        let continues = a.stride.checked_mul(a.count as i64) == Some(distance);
        continues.then_some(Node { count: a.count + 1, ..a })
    }
}
