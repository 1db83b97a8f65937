//! Compiles layouts from smaller ones.

use super::table::{Entry, PER_NODE};
use super::{Census, END, FEW, Footprint, Layout, MAX_DEPTH, Node, Run, View};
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

    /// Copies in `blocks`, compiled into the empty `storage`. Each is an offset, and a number of copies
    /// one extent apart.
    pub fn indexed<S: Storage<Node>>(
        self,
        blocks: impl IntoIterator<Item = (i64, u64)>,
        mut storage: S,
    ) -> Result<Layout<S>, Error> {
        let (mut builder, Footprint { size, low, .. }) =
            (Builder::new(&mut storage), self.footprint);
        let is_dense = size <= u32::MAX.into()
            && self.extent == size as i64
            && self.single_run(1).is_some_and(|run| run.count == 1);
        for (offset, count) in blocks {
            // Nearly always a block is so short and so near that nothing here can overflow.
            if is_dense
                && (1..1 << 30).contains(&count)
                && (offset.unsigned_abs() | low.unsigned_abs()) >> 61 == 0
            {
                let (low, len) = (offset + low, size * count);
                builder
                    .cover(Footprint { size: len, low, high: low + len as i64 }, self.element)?;
                builder.add_run(Run { offset: low, len, count: 1, stride: 0 })?;
            } else {
                builder.add(offset, count, self)?;
            }
        }
        Ok(builder.finish()?.store(|()| storage))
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

/// A run of fewer blocks than this is listed among its neighbours, where a loop would be slower.
const SHORT_RUN: u64 = 8;

/// Builds one list of nodes. Blocks gather in a run, short runs in a table, and tables and longer
/// runs in the list; each stage holds its newest back.
struct Builder<'a, 's, S> {
    nodes: &'s mut S,
    /// It has no blocks at first, and after a part that is no run.
    run: Run,
    /// The node of the table being filled, if it has entries, and those not yet stored.
    table: Node,
    entries: [Entry; PER_NODE],
    /// The length of that table's first block.
    first_len: u64,
    /// The list's newest node, and the first and last of those stored.
    newest: Option<Node>,
    ends: Option<(u32, u32)>,
    /// The nodes most recently copied in, and where to. Parts that repeat share one copy, so
    /// that nesting does not multiply the size.
    imported: (&'a [Node], u32),
    footprint: Footprint,
    census: Census,
    element: Option<Element>,
    depth: u8,
}

impl<'a, 's, S: Storage<Node>> Builder<'a, 's, S> {
    fn new(nodes: &'s mut S) -> Self {
        Self {
            nodes,
            run: Run::default(),
            table: Node::block(0),
            entries: Default::default(),
            first_len: 0,
            newest: None,
            ends: None,
            imported: (&[], 0),
            footprint: Footprint::default(),
            census: Census::default(),
            element: None,
            depth: 0,
        }
    }

    #[inline(always)]
    fn cover(&mut self, added: Footprint, element: Option<Element>) -> Result<(), Error> {
        let so_far = self.footprint;
        if so_far.size == 0 {
            (self.footprint, self.element) = (added, element);
        } else if added.size != 0 {
            let size = (so_far.size as i64).checked_add(added.size as i64);
            self.footprint = Footprint {
                size: size.ok_or(Error::LayoutOverflow)? as u64,
                low: so_far.low.min(added.low),
                high: so_far.high.max(added.high),
            };
            self.element = self.element.filter(|_| self.element == element);
        }
        Ok(())
    }

    #[inline(always)]
    fn add(&mut self, offset: i64, count: u64, part: View<'a>) -> Result<(), Error> {
        let added = part.footprint.repeated(offset, count, part.extent)?;
        self.cover(added, part.element)?;
        // The footprint shows that every byte's offset fits, so wrapping sums come out right.
        match part.single_run(count) {
            Some(run) => self.add_run(Run { offset: run.offset.wrapping_add(offset), ..run }),
            None if added.size == 0 => Ok(()),
            None => self.add_nested(offset, count, &{ part }),
        }
    }

    #[inline(never)]
    fn add_nested(&mut self, offset: i64, count: u64, part: &View<'a>) -> Result<(), Error> {
        if part.census(count).blocks <= FEW {
            let shifted = |run: Run| Run { offset: run.offset.wrapping_add(offset), ..run };
            return part.cursor(count).try_for_each(|run| self.add_run(shifted(run)));
        }
        self.end_run()?;
        self.end_table()?;
        let part = Layout { root: self.import(part)?, ..*part };
        let (node, depth) = match part.repeated(count) {
            Some(node) => (node, part.depth),
            None => {
                // With the offset outside, sections of one shape have the same nodes.
                let inner = self.store_node(Node { offset: 0, ..part.root })?;
                (Node { offset: part.root.offset, ..part.looped(inner, count) }, part.depth + 1)
            }
        };
        self.depth = self.depth.max(depth);
        self.census.add(part.census(count));
        self.link(Node { offset: node.offset.wrapping_add(offset), ..node })
    }

    /// Copies a part's nodes in, and returns its root as it reads here.
    fn import(&mut self, part: &View<'a>) -> Result<Node, Error> {
        if !part.nodes.is_empty() && !core::ptr::eq(part.nodes, self.imported.0) {
            self.imported = (part.nodes, self.nodes.as_ref().len() as u32);
            part.nodes.iter().try_for_each(|&node| self.store(node).map(drop))?;
        }
        Ok(Node { first: part.root.first + self.imported.1, ..part.root })
    }

    #[inline(always)]
    fn add_run(&mut self, run: Run) -> Result<(), Error> {
        self.run = match merge(self.run, run) {
            Some(merged) => merged,
            None => self.end_run().map(|()| run)?,
        };
        Ok(())
    }

    #[inline(always)]
    fn end_run(&mut self) -> Result<(), Error> {
        let run = core::mem::take(&mut self.run);
        if run.count >= SHORT_RUN || run.len > i32::MAX as u64 / 2 {
            return self.link_run(run);
        }
        self.census.add(Census { blocks: run.count, runs: run.count });
        (0..run.count as i64).try_for_each(|i| {
            self.list(run.offset.wrapping_add(run.stride.wrapping_mul(i)), run.len)
        })
    }

    #[inline(never)]
    fn link_run(&mut self, Run { offset, len, count, stride }: Run) -> Result<(), Error> {
        self.end_table()?;
        self.census.add(Census { blocks: count, runs: 1 });
        self.link(Node { offset, count, stride, ..Node::block(len) })
    }

    /// Adds a block to the table, or begins another with it.
    #[inline(always)]
    fn list(&mut self, offset: i64, len: u64) -> Result<(), Error> {
        let near = i32::try_from(offset.wrapping_sub(self.table.offset)).is_ok();
        if self.table.entries == 0 || !near || self.table.len + len > i32::MAX as u64 {
            self.end_table()?;
            let (first, flags) = (self.nodes.as_ref().len() as u32, Node::TABLE | Node::UNIFORM);
            (self.table, self.first_len) = (Node { offset, first, flags, ..Node::block(0) }, len);
        }
        self.push_entry(offset.wrapping_sub(self.table.offset) as i32, false)?;
        self.table.flags &= if len == self.first_len { !0 } else { !Node::UNIFORM };
        self.table.len += len;
        self.table.entries += 1;
        Ok(())
    }

    #[inline(always)]
    fn push_entry(&mut self, offset: i32, last: bool) -> Result<(), Error> {
        let slot = self.table.entries as usize % PER_NODE;
        self.entries[slot] = Entry([offset, self.table.len as i32]);
        if last || slot == PER_NODE - 1 {
            self.store(bytemuck::cast(self.entries))?;
        }
        Ok(())
    }

    #[inline(never)]
    fn end_table(&mut self) -> Result<(), Error> {
        let node = match self.table.entries {
            0 => return Ok(()),
            1 => Node { offset: self.table.offset, ..Node::block(self.table.len) },
            _ => self.push_entry(0, true).map(|()| self.table)?,
        };
        self.table.entries = 0;
        self.link(node)
    }

    /// Adds a node to the list. No table is being filled.
    fn link(&mut self, node: Node) -> Result<(), Error> {
        let Some(previous) = self.newest.replace(node) else { return Ok(()) };
        let index = self.store_node(previous)?;
        let (first, last) = self.ends.unwrap_or((index, index));
        self.nodes.as_mut()[last as usize].next = if last == index { END } else { index - last };
        self.ends = Some((first, index));
        Ok(())
    }

    fn store_node(&mut self, node: Node) -> Result<u32, Error> {
        self.store(node.relative(self.nodes.as_ref().len() as u32))
    }

    #[inline(always)]
    fn store(&mut self, node: Node) -> Result<u32, Error> {
        // Half the range of an index, so that shifting one cannot overflow.
        const LIMIT: usize = END as usize / 2;
        let index = self.nodes.as_ref().len();
        if index == LIMIT || self.nodes.push(node).is_err() {
            return Err(Error::Full { what: "layout blocks", limit: index });
        }
        Ok(index as u32)
    }

    #[inline(always)]
    fn finish(mut self) -> Result<Layout<()>, Error> {
        if self.table.entries == 0 && self.run.count != 0 {
            self.link_run(self.run)?;
        } else {
            self.end_run()?;
            self.end_table()?;
        }
        let mut root = self.newest.unwrap_or(Node::block(0));
        if let Some((first, _)) = self.ends {
            // That stores the last node.
            root = Node::list(first, self.footprint.size);
            self.link(root)?;
            self.depth += 1;
        }
        if usize::from(self.depth) > MAX_DEPTH {
            return Err(Error::LayoutTooDeep { limit: MAX_DEPTH });
        }
        let Self { footprint, census, element, depth, .. } = self;
        let extent = i64::try_from(footprint.span()).map_err(|_| Error::LayoutOverflow)?;
        Ok(Layout { nodes: (), root, footprint, extent, census, element, depth })
    }
}

/// One run for `a` and then the single block `b`, if `b` lengthens it or continues its stride.
#[inline(always)]
fn merge(a: Run, b: Run) -> Option<Run> {
    if a.count == 0 || b.count != 1 {
        return None;
    }
    let distance = b.offset.checked_sub(a.offset)?;
    if a.count == 1 && distance == a.len as i64 {
        Some(Run { len: a.len + b.len, ..a })
    } else if a.len != b.len {
        None
    } else if a.count == 1 {
        Some(Run { count: 2, stride: distance, ..a })
    } else {
        let continues = a.stride.checked_mul(a.count as i64) == Some(distance);
        continues.then_some(Run { count: a.count + 1, ..a })
    }
}
