//! Compiles layouts from smaller ones.

use core::iter::zip;

use super::survey::{SURVEYED, Survey};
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
    #[inline(never)]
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
        let mut blocks = blocks.into_iter().filter(|&(_, count)| count != 0).fuse();
        let mut room = [(0, 0); SURVEYED];
        while let taken @ 1.. = zip(&mut room, &mut blocks).map(|(to, from)| *to = from).count() {
            let chunk = &mut room[..taken];
            let (reach, most) = chunk.iter().fold((low.unsigned_abs(), 0), |bits, block| {
                (bits.0 | block.0.unsigned_abs(), bits.1 | block.1)
            });
            // Nearly always blocks are so short and so near that nothing here can overflow.
            if is_dense && reach >> 61 == 0 && most >> 24 == 0 {
                chunk.iter_mut().for_each(|block| *block = (block.0 + low, block.1 * size));
                builder.add_blocks(chunk, self.element)?;
            } else {
                chunk.iter().try_for_each(|&(offset, count)| builder.add(offset, count, self))?;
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

/// The most bytes that are added to a table at once, whose entries have 32 bits.
const LISTED: u64 = i32::MAX as u64 / 2;

/// Builds one list of nodes. Blocks gather in a run, short runs in a table, and tables and longer
/// runs in the list; each stage holds its newest back.
struct Builder<'a, 's, S> {
    nodes: &'s mut S,
    /// Whether that has refused a node. What is built afterwards means nothing.
    is_full: bool,
    /// It has no blocks at first, and after a part that is no run.
    run: Run,
    /// The node of the table being filled, if it has entries, and those not yet stored.
    table: Node,
    entries: [Entry; PER_NODE],
    pending: usize,
    /// The shortest and the longest of its blocks.
    lens: [u64; 2],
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
            pending: 0,
            lens: [0; 2],
            is_full: false,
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
            None if added.size == 0 => {}
            None => self.add_nested(offset, count, &{ part }),
        }
        self.check_room()
    }

    /// Adds blocks of bytes that a [`Survey`] can take.
    fn add_blocks(&mut self, blocks: &[(i64, u64)], element: Option<Element>) -> Result<(), Error> {
        let survey = Survey::of(blocks);
        self.cover(survey.footprint, element)?;
        // Too few to tell by go the way of those before them.
        let is_irregular = match blocks.len() as u64 {
            ..SHORT_RUN => self.table.entries != 0 && self.run.count == 0,
            _ => !survey.is_worth_merging(blocks.len()),
        };
        if is_irregular && survey.footprint.span().max(survey.footprint.size) <= LISTED {
            self.end_run();
            self.list(blocks, survey);
        } else {
            for &(offset, len) in blocks {
                self.add_run(Run { offset, len, count: 1, stride: 0 });
            }
        }
        self.check_room()
    }

    #[inline(never)]
    fn add_nested(&mut self, offset: i64, count: u64, part: &View<'a>) {
        if part.census(count).blocks <= FEW {
            let shifted = |run: Run| Run { offset: run.offset.wrapping_add(offset), ..run };
            return part.cursor(count).for_each(|run| self.add_run(shifted(run)));
        }
        self.end_run();
        self.end_table();
        let part = Layout { root: self.import(part), ..*part };
        let (node, depth) = match part.repeated(count) {
            Some(node) => (node, part.depth),
            None => {
                // With the offset outside, sections of one shape have the same nodes.
                let inner = self.store_node(Node { offset: 0, ..part.root });
                (Node { offset: part.root.offset, ..part.looped(inner, count) }, part.depth + 1)
            }
        };
        self.depth = self.depth.max(depth);
        self.census.add(part.census(count));
        self.link(Node { offset: node.offset.wrapping_add(offset), ..node });
    }

    /// Copies a part's nodes in, and returns its root as it reads here.
    fn import(&mut self, part: &View<'a>) -> Node {
        if !part.nodes.is_empty() && !core::ptr::eq(part.nodes, self.imported.0) {
            self.imported = (part.nodes, self.nodes.as_ref().len() as u32);
            part.nodes.iter().for_each(|&node| self.store(node));
        }
        Node { first: part.root.first + self.imported.1, ..part.root }
    }

    #[inline(always)]
    fn add_run(&mut self, run: Run) {
        self.run = merge(self.run, run).unwrap_or_else(
            #[inline(always)]
            || {
                self.end_run();
                run
            },
        );
    }

    #[inline(always)]
    fn end_run(&mut self) {
        let run @ Run { mut offset, len, count, stride } = core::mem::take(&mut self.run);
        if count >= SHORT_RUN || len > LISTED {
            return self.link_run(run);
        }
        for _ in 0..count {
            self.list(&[(offset, len)], Survey::of_one(offset, len));
            offset = offset.wrapping_add(stride);
        }
    }

    #[inline(never)]
    fn link_run(&mut self, Run { offset, len, count, stride }: Run) {
        self.end_table();
        self.census.add(Census { blocks: count, runs: 1 });
        self.link(Node { offset, count, stride, ..Node::block(len) });
    }

    /// Adds blocks to the table, or begins another with them.
    #[inline(always)]
    fn list(&mut self, blocks: &[(i64, u64)], Survey { footprint, lens, .. }: Survey) {
        let is_near = |end: i64| i32::try_from(end.wrapping_sub(self.table.offset)).is_ok();
        let fits = is_near(footprint.low)
            && is_near(footprint.high)
            && self.table.len + footprint.size <= i32::MAX as u64;
        if self.table.entries == 0 || !fits {
            self.begin_table(blocks[0].0, blocks[0].1);
        }
        for &(offset, len) in blocks {
            self.push_entry(offset.wrapping_sub(self.table.offset) as i32, false);
            self.table.len += len;
        }
        self.lens = [self.lens[0].min(lens[0]), self.lens[1].max(lens[1])];
        self.table.entries += blocks.len() as u32;
    }

    #[inline(never)]
    fn begin_table(&mut self, offset: i64, len: u64) {
        self.end_table();
        let first = self.nodes.as_ref().len() as u32;
        (self.table, self.lens) =
            (Node { offset, first, flags: Node::TABLE, ..Node::block(0) }, [len; 2]);
    }

    #[inline(always)]
    fn push_entry(&mut self, offset: i32, last: bool) {
        self.entries[self.pending] = Entry([offset, self.table.len as i32]);
        self.pending += 1;
        if last || self.pending == PER_NODE {
            self.pending = 0;
            self.store(bytemuck::cast(self.entries));
        }
    }

    #[inline(never)]
    fn end_table(&mut self) {
        let (table @ Node { offset, len, entries, .. }, [least, most]) = (self.table, self.lens);
        let flags = table.flags
            | if least == most { Node::UNIFORM } else { 0 }
            | if most <= 32 { Node::NARROW } else { 0 };
        match entries {
            0 => return,
            1 => self.pending = 0,
            _ => self.push_entry(0, true),
        }
        self.table.entries = 0;
        self.census.add(Census { blocks: entries.into(), runs: entries.into() });
        self.link(if entries == 1 {
            Node { offset, ..Node::block(len) }
        } else {
            Node { flags, ..table }
        });
    }

    /// Adds a node to the list. No table is being filled.
    fn link(&mut self, node: Node) {
        let Some(previous) = self.newest.replace(node) else { return };
        let index = self.store_node(previous);
        let (first, last) = self.ends.unwrap_or((index, index));
        if last != index && !self.is_full {
            self.nodes.as_mut()[last as usize].next = index - last;
        }
        self.ends = Some((first, index));
    }

    fn store_node(&mut self, node: Node) -> u32 {
        let index = self.nodes.as_ref().len() as u32;
        self.store(node.relative(index));
        index
    }

    #[inline(always)]
    fn store(&mut self, node: Node) {
        // Half the range of an index, so that shifting one cannot overflow.
        const LIMIT: usize = END as usize / 2;
        self.is_full =
            self.is_full || self.nodes.as_ref().len() == LIMIT || self.nodes.push(node).is_err();
    }

    #[inline(always)]
    fn check_room(&self) -> Result<(), Error> {
        match self.is_full {
            true => Err(Error::Full { what: "layout blocks", limit: self.nodes.as_ref().len() }),
            false => Ok(()),
        }
    }

    #[inline(always)]
    fn finish(mut self) -> Result<Layout<()>, Error> {
        if self.table.entries == 0 && self.run.count != 0 {
            self.link_run(self.run);
        } else {
            self.end_run();
            self.end_table();
        }
        let mut root = self.newest.unwrap_or(Node::block(0));
        if let Some((first, _)) = self.ends {
            // That stores the last node.
            root = Node::list(first, self.footprint.size);
            self.link(root);
            self.depth += 1;
        }
        self.check_room()?;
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
