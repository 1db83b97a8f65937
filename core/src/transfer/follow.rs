//! Walks one side's layout, with the others in step. Usually all can be: they have one layout between
//! them, or are contiguous.

use super::tile::{Move, Tiler};
use super::{Blocks, Piece, Side, Step, Transfer};
use crate::apply;
use crate::layout::{Cursor, Entry, Lengths, Pattern, Run, Stretch};

/// A side that keeps in step with a leader without being walked itself.
#[derive(Clone, Copy)]
pub(super) struct Follower {
    pub(super) start: u64,
    /// Whether it is one block. Otherwise it has the leader's layout, from another start.
    pub(super) packed: bool,
}

impl Follower {
    /// A side that is one block, or that the operation lacks.
    #[inline(always)]
    pub(super) fn contiguous(side: Option<&Side<'_>>) -> Option<Self> {
        let Some(side) = side else { return Some(Self { start: 0, packed: true }) };
        let run = side.layout.single_run(side.count).filter(|run| run.count == 1)?;
        Some(Self { start: side.start.wrapping_add_signed(run.offset), packed: true })
    }

    /// How `side` follows the `leader`, if it can. The first that is not contiguous becomes that.
    #[inline(always)]
    fn of<'s, 'a>(side: Option<&'s Side<'a>>, leader: &mut Option<&'s Side<'a>>) -> Option<Self> {
        Self::contiguous(side).or_else(|| {
            let side = side?;
            let shift = side.layout.shift_from(&leader.get_or_insert(side).layout)?;
            Some(Self { start: side.start.wrapping_add_signed(shift), packed: false })
        })
    }

    /// Its blocks for a `column` of `stretch`, whose first block comes after `done` bytes.
    #[inline(always)]
    fn at(self, stretch: &Stretch<'_>, column: &Run, done: u64) -> Blocks {
        let (offset, stride) = if self.packed {
            (done, stretch.size as i64)
        } else {
            (column.offset as u64, column.stride)
        };
        Blocks { start: self.start.wrapping_add(offset), stride }
    }

    /// Finds its block for each of a table's entries. The `first` comes after `done` bytes.
    #[inline(always)]
    fn locator(self, stretch: &Stretch<'_>, first: Entry, done: u64) -> Locator {
        let base =
            if self.packed { done.wrapping_sub(first.before()) } else { stretch.offset as u64 };
        Locator { base: self.start.wrapping_add(base), packed: self.packed }
    }
}

/// Where one side has the blocks of a table.
#[derive(Clone, Copy, Debug)]
struct Locator {
    base: u64,
    packed: bool,
}

impl Locator {
    #[inline(always)]
    fn start(self, entry: &Entry) -> u64 {
        self.base.wrapping_add_signed(entry.0[usize::from(self.packed)].into())
    }

    /// The block of `entry`, where the side lies in this process.
    #[inline(always)]
    fn pointer(self, entry: &Entry) -> *mut u8 {
        core::ptr::with_exposed_provenance_mut(self.start(entry) as usize)
    }
}

impl<'a> Transfer<'a> {
    /// The leader, and how the target, the origin and the result follow it, if they can.
    #[inline(always)]
    pub(super) fn in_step(&self, distance: u64) -> Option<(&Side<'a>, [Follower; 3])> {
        let mut leader = None;
        let mut target = Follower::of(Some(&self.target), &mut leader)?;
        let origin = Follower::of(self.origin.as_ref(), &mut leader)?;
        let result = Follower::of(self.result.as_ref(), &mut leader)?;
        target.start = target.start.wrapping_add(distance);
        Some((leader.unwrap_or(&self.target), [target, origin, result]))
    }
}

/// Blocks from a table, each of which is a piece.
#[derive(Clone, Copy, Debug)]
pub struct List<'a> {
    /// With the one after them.
    entries: &'a [Entry],
    sides: [Locator; 3],
}

impl List<'_> {
    /// Drops the first `blocks`, which it has.
    #[inline(always)]
    pub(crate) fn advance(&mut self, blocks: usize) {
        self.entries = &self.entries[blocks..];
    }
}

impl Iterator for List<'_> {
    type Item = Piece;

    #[inline(always)]
    fn next(&mut self) -> Option<Piece> {
        let [entry, next] = self.entries.first_chunk()?;
        self.entries = &self.entries[1..];
        let [target, origin, result] =
            self.sides.map(|side| Blocks { start: side.start(entry), stride: 0 });
        Some(Piece { len: next.before() - entry.before(), count: 1, target, origin, result })
    }
}

/// Calls `visit` on the pieces of the leader's next `bytes`, until it fails.
#[inline(always)]
pub(super) fn try_each<E>(
    leader: &mut Cursor<'_>,
    bytes: u64,
    [target, origin, result]: [Follower; 3],
    mut visit: impl FnMut(Step<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let mut done = 0;
    while done < bytes
        && let Some(stretch) = next(leader, bytes - done)
    {
        if let (Pattern::Listed(entries, _), 1) = (stretch.pattern, stretch.count) {
            let sides =
                [target, origin, result].map(|side| side.locator(&stretch, entries[0], done));
            visit(Step::List(List { entries, sides }))?;
            done += stretch.size;
            continue;
        }
        for index in 0..stretch.columns() {
            let (run, before) = stretch.column(index);
            let at = |side: Follower| side.at(&stretch, &run, done + before);
            visit(Step::Piece(&Piece {
                len: run.len,
                count: run.count,
                target: at(target),
                origin: at(origin),
                result: at(result),
            }))?;
        }
        done += stretch.size * stretch.count;
    }
    Ok(())
}

/// One copy of the cursor's code for all the routes.
#[inline(never)]
fn next<'a>(leader: &mut Cursor<'a>, most: u64) -> Option<Stretch<'a>> {
    leader.next_stretch::<false>(most)
}

/// Copies the leader's next `bytes` between two sides that lie in this process.
///
/// # Safety
///
/// Every block is valid.
#[inline(never)]
pub(super) unsafe fn copy(leader: &mut Cursor<'_>, bytes: u64, to: Follower, from: Follower) {
    let (mut done, mut tiler) = (0, Tiler::default());
    while done < bytes
        && let Some(stretch) = leader.next_stretch::<false>(bytes - done)
    {
        // SAFETY: the caller's promise, passed on.
        unsafe {
            match stretch.pattern {
                Pattern::Listed(entries, lengths) if stretch.count == 1 => {
                    let [to, from] =
                        [to, from].map(|side| side.locator(&stretch, entries[0], done));
                    tiler.finish();
                    copy_listed(entries, lengths, to, from);
                }
                Pattern::Even(row) if row.count != 1 => {
                    tiler.finish();
                    let (first, second) = (stretch.column(0).0, stretch.column(1).0);
                    let grid = |side: Follower| {
                        let rows = side.at(&stretch, &first, done);
                        (
                            rows,
                            side.at(&stretch, &second, done + row.len)
                                .start
                                .wrapping_sub(rows.start) as i64,
                        )
                    };
                    copy_grid(grid(to), grid(from), row, stretch.count);
                }
                _ => (0..stretch.columns()).for_each(|index| {
                    let (run, before) = stretch.column(index);
                    let [to, from] = [to, from].map(|side| side.at(&stretch, &run, done + before));
                    tiler.copy(Move { to, from, len: run.len, count: run.count });
                }),
            }
        }
        done += stretch.size * stretch.count;
    }
    // SAFETY: as above.
    unsafe { tiler.finish() };
}

/// Copies `rows` of evenly spaced blocks. Each side is where its rows begin, and its step within one.
#[inline(never)]
unsafe fn copy_grid(to: (Blocks, i64), from: (Blocks, i64), row: Run, rows: u64) {
    let blocks = (0..rows).flat_map(|index| {
        let [to, from] = [to, from].map(|(rows, stride)| Blocks { start: rows.at(index), stride });
        (0..row.count).map(move |index| (to.pointer(index), from.pointer(index)))
    });
    // SAFETY: the promise made to `copy`.
    unsafe { apply::copy_each(row.len as usize, blocks) };
}

/// Out of line, so that its loops have the registers to themselves.
#[inline(never)]
unsafe fn copy_listed(entries: &[Entry], lengths: Lengths, to: Locator, from: Locator) {
    let len = |entry: &Entry, next: &Entry| (next.before() - entry.before()) as usize;
    // SAFETY: the promise made to `copy`.
    unsafe {
        if lengths == Lengths::Uniform {
            let blocks = entries[..entries.len() - 1]
                .iter()
                .map(|entry| (to.pointer(entry), from.pointer(entry)));
            apply::copy_each(len(&entries[0], &entries[1]), blocks);
        } else {
            apply::copy_ragged(
                lengths == Lengths::Narrow,
                entries.array_windows().map(|[entry, next]| {
                    (to.pointer(entry), from.pointer(entry), len(entry, next))
                }),
            );
        }
    }
}
