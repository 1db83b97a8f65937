//! Walks a layout, and can pause after any number of bytes.

use super::table::{self, Entry, Lengths};
use super::{Body, END, FEW, MAX_DEPTH, Node, View};

/// In place of an index: the layout's root, and the loop over its copies.
const ROOT: u32 = END - 1;
const COPIES: u32 = END - 2;

/// `count` blocks of `len` bytes, `stride` apart, from `offset`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the type's summary defines the fields")]
pub struct Run {
    pub offset: i64,
    pub len: u64,
    pub count: u64,
    pub stride: i64,
}

/// The blocks in one repeat of a [`Stretch`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pattern<'a> {
    Even(Run),
    /// The entries, with the one after them.
    Listed(&'a [Entry], Lengths),
}

/// `count` repeats of a pattern of `size` bytes, `stride` apart, from `offset`.
///
/// A pattern of several blocks repeats only if the repeats do not overlap. It can then be taken by
/// columns, each of which is a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch<'a> {
    pub(crate) offset: i64,
    pub(crate) count: u64,
    pub(crate) stride: i64,
    pub(crate) size: u64,
    pub(crate) pattern: Pattern<'a>,
}

impl Stretch<'_> {
    #[inline(always)]
    fn of(Run { offset, len, count, stride }: Run) -> Self {
        let pattern = Pattern::Even(Run { offset: 0, len, count: 1, stride: 0 });
        Self { offset, count, stride, size: len, pattern }
    }

    #[inline(always)]
    pub(crate) fn columns(&self) -> usize {
        match self.pattern {
            Pattern::Even(run) => run.count as usize,
            Pattern::Listed(entries, _) => entries.len() - 1,
        }
    }

    /// A column, and the bytes that come before it in the pattern.
    #[inline(always)]
    pub(crate) fn column(&self, index: usize) -> (Run, u64) {
        let (offset, len, before) = match self.pattern {
            Pattern::Even(Run { offset, len, stride, .. }) => {
                (offset.wrapping_add(stride.wrapping_mul(index as i64)), len, len * index as u64)
            }
            Pattern::Listed(entries, _) => {
                let (entry, next) = (entries[index], entries[index + 1]);
                (
                    entry.offset(),
                    next.before() - entry.before(),
                    entry.before() - entries[0].before(),
                )
            }
        };
        let Self { count, stride, .. } = *self;
        (Run { offset: self.offset.wrapping_add(offset), len, count, stride }, before)
    }
}

/// A loop over a list that the walk is inside.
#[derive(Clone, Copy, Debug)]
struct Frame {
    /// Where the current repeat begins.
    offset: i64,
    /// The repeats after this one.
    left: u64,
    /// The loop's node, and the list's next one.
    node: u32,
    at: u32,
}

/// The runs of some copies of a layout, in order. None is empty.
#[derive(Clone, Debug)]
pub struct Cursor<'a> {
    nodes: &'a [Node],
    root: Node,
    copies: Node,
    /// What is left of the innermost loop, and where that came from.
    node: Node,
    index: u32,
    /// The bytes already taken from its first repeat, and in a table the whole entries.
    taken: u64,
    entry: usize,
    stack: heapless::Vec<Frame, { MAX_DEPTH + 1 }>,
}

impl<'a> View<'a> {
    /// Walks `count` copies. Their [footprint](super::Footprint::repeated) must exist.
    #[inline(always)]
    pub fn cursor(&self, count: u64) -> Cursor<'a> {
        let mut cursor = Cursor::empty();
        cursor.restart(self, count);
        cursor
    }

    /// How far this layout lies from `other`, if it is otherwise plainly the same.
    #[inline]
    pub fn shift_from(&self, other: &Self) -> Option<i64> {
        let same_root = Node { offset: other.root.offset, ..self.root } == other.root;
        let same_nodes = || {
            core::ptr::eq(self.nodes, other.nodes)
                || (self.nodes.len() <= FEW as usize && self.nodes == other.nodes)
        };
        (same_root && self.extent == other.extent && same_nodes())
            .then(|| self.root.offset.wrapping_sub(other.root.offset))
    }

    /// The only run of `count` copies, if they make just one.
    #[inline(always)]
    pub fn single_run(&self, count: u64) -> Option<Run> {
        let plain = self.root.body() == Body::Block && self.root.len != 0 && count != 0;
        plain.then(|| self.repeated(count))?.map(|node| node.run())
    }
}

impl<'a> Cursor<'a> {
    /// The bytes of a layout that one stretch of columns spans, so that they stay in the cache.
    const BAND: u64 = 16 << 10;
    /// From this length, blocks gain nothing from being taken by columns.
    const LONG: u64 = 256;

    /// A cursor with no runs.
    #[inline(always)]
    pub(crate) fn empty() -> Self {
        let none = Node { count: 0, ..Node::block(0) };
        Self {
            nodes: &[],
            root: none,
            copies: none,
            node: none,
            index: COPIES,
            taken: 0,
            entry: 0,
            stack: heapless::Vec::new(),
        }
    }

    /// Has an empty cursor walk `count` copies of `layout`. Its stack takes kilobytes, so it is made
    /// where it will stay.
    #[inline(always)]
    pub(crate) fn restart(&mut self, layout: &View<'a>, count: u64) {
        if count != 0 && layout.footprint.size != 0 {
            self.copies = layout.repeated(count).unwrap_or_else(|| layout.looped(ROOT, count));
            (self.nodes, self.root, self.node) = (layout.nodes, layout.root, self.copies);
        }
    }

    #[inline(always)]
    fn fetch(&self, index: u32) -> Node {
        match self.nodes.get(index as usize) {
            Some(node) => node.absolute(index),
            None if index == ROOT => self.root,
            None => self.copies,
        }
    }

    /// Goes on to the next loop, which may have no repeats left.
    #[inline(always)]
    fn pull(&mut self) -> Option<()> {
        let Frame { offset, left, node, at } = *self.stack.last()?;
        if at == END {
            self.stack.pop();
            let outer = self.fetch(node);
            self.node = Node { offset: offset.wrapping_add(outer.stride), count: left, ..outer };
            self.index = node;
        } else {
            let inner = self.fetch(at);
            self.stack.last_mut()?.at = inner.next;
            self.node = Node { offset: offset.wrapping_add(inner.offset), ..inner };
            self.index = at;
        }
        Some(())
    }

    #[inline(always)]
    fn skip_repeats(&mut self, count: u64) {
        self.node.count -= count;
        self.node.offset =
            self.node.offset.wrapping_add(self.node.stride.wrapping_mul(count as i64));
    }

    #[inline(always)]
    fn skip_bytes(&mut self, bytes: u64) {
        self.taken += bytes;
        if self.taken == self.node.len {
            (self.taken, self.entry) = (0, 0);
            self.skip_repeats(1);
        }
    }

    /// Takes `len` bytes of one block, at `offset` in the current repeat.
    #[inline(always)]
    fn take_block(&mut self, offset: i64, len: u64) -> Stretch<'a> {
        let offset = self.node.offset.wrapping_add(offset);
        self.skip_bytes(len);
        Stretch::of(Run { offset, len, count: 1, stride: 0 })
    }

    /// The loop's repeats that have at most `most` bytes together.
    #[inline(always)]
    fn repeats_in(&self, most: u64) -> u64 {
        let Node { len, count, .. } = self.node;
        if len * count <= most { count } else { most / len }
    }

    /// Takes repeats of a few short blocks, if there are more repeats than blocks.
    #[inline(always)]
    fn take_columns(&mut self, most: u64) -> Option<Stretch<'a>> {
        let node @ Node { offset, stride, len: size, .. } = self.node;
        if !node.is_apart() || self.taken != 0 || node.count < 4 {
            return None;
        }
        let pattern = match node.body() {
            Body::Table => Pattern::Listed(table::entries(self.nodes, &node), node.lengths()),
            _ => Some(self.fetch(node.first))
                .filter(|inner| {
                    inner.body() == Body::Block && inner.next == END && inner.count <= FEW
                })
                .map(|inner| Pattern::Even(inner.run()))?,
        };
        let band = (Self::BAND >> stride.unsigned_abs().checked_ilog2()?).max(2 * FEW);
        let stretch =
            Stretch { offset, count: self.repeats_in(most).min(band), stride, size, pattern };
        let columns = stretch.columns() as u64;
        let pays =
            columns <= FEW && size < columns * Self::LONG && 2 * stretch.count > columns.max(2);
        pays.then(|| self.skip_repeats(stretch.count)).map(|()| stretch)
    }

    /// Takes the next entries of a table, or part of one. If `SINGLY` it takes at most one.
    #[inline(always)]
    fn take_entries<const SINGLY: bool>(&mut self, most: u64) -> Stretch<'a> {
        let (entries, taken) = (&table::entries(self.nodes, &self.node)[self.entry..], self.taken);
        let (into, left) = (taken - entries[0].before(), entries[1].before() - taken);
        if SINGLY || into != 0 || left > most {
            self.entry += usize::from(left <= most);
            return self.take_block(entries[0].offset() + into as i64, left.min(most));
        }
        let fitting = match self.node.len - taken <= most {
            true => entries.len(),
            false => entries.partition_point(|entry| entry.before() - taken <= most),
        };
        let (offset, size) = (self.node.offset, entries[fitting - 1].before() - taken);
        let pattern = Pattern::Listed(&entries[..fitting], self.node.lengths());
        self.entry += fitting - 1;
        self.skip_bytes(size);
        Stretch { offset, count: 1, stride: 0, size, pattern }
    }

    /// The next stretch of at most `most` bytes, which is not 0. If `SINGLY` it has one column.
    #[inline(always)]
    pub(crate) fn next_stretch<const SINGLY: bool>(&mut self, most: u64) -> Option<Stretch<'a>> {
        loop {
            let node @ Node { offset, len, count, first, .. } = self.node;
            if count == 0 {
                self.pull()?;
            } else if node.body() == Body::Block && self.taken == 0 && len <= most {
                let run = Run { count: self.repeats_in(most), ..node.run() };
                self.skip_repeats(run.count);
                return Some(Stretch::of(run));
            } else if node.body() == Body::Block {
                return Some(self.take_block(self.taken as i64, (len - self.taken).min(most)));
            } else if !SINGLY && let Some(columns) = self.take_columns(most) {
                return Some(columns);
            } else if node.body() == Body::Table {
                return Some(self.take_entries::<SINGLY>(most));
            } else {
                // A layout that compiled is no deeper than the stack.
                self.stack
                    .push(Frame { offset, left: count - 1, node: self.index, at: first })
                    .ok()?;
                self.node.count = 0;
            }
        }
    }
}

impl Iterator for Cursor<'_> {
    type Item = Run;

    #[inline(always)]
    fn next(&mut self) -> Option<Run> {
        self.next_stretch::<true>(u64::MAX).map(|stretch| stretch.column(0).0)
    }
}
