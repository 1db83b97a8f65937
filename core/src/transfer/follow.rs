//! Walks one side's layout, with the others in step. Usually all can be: they have one layout between
//! them, or are contiguous.

use super::{Blocks, Piece, Side, Transfer};
use crate::apply;
use crate::layout::{Cursor, Entry, Pattern, Run, Stretch};

/// A side that keeps in step with a leader without being walked itself.
#[derive(Clone, Copy)]
pub(super) struct Follower {
    pub(super) start: u64,
    /// Whether it is one block. Otherwise it has the leader's layout.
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
            let alike = leader.replace(side).is_none_or(|other| other.layout.is(&side.layout));
            alike.then_some(Self { start: side.start, packed: false })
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
    fn locator(
        self,
        stretch: &Stretch<'_>,
        first: Entry,
        done: u64,
    ) -> impl Fn(&Entry) -> *mut u8 + use<> {
        let base =
            if self.packed { done.wrapping_sub(first.before()) } else { stretch.offset as u64 };
        let base = Blocks { start: self.start.wrapping_add(base), stride: 0 }.pointer(0);
        move |entry| base.wrapping_offset(entry.0[usize::from(self.packed)] as isize)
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

/// Calls `visit` on the pieces of the leader's next `bytes`, until it fails.
#[inline(always)]
pub(super) fn try_each<E>(
    leader: &mut Cursor<'_>,
    bytes: u64,
    [target, origin, result]: [Follower; 3],
    mut visit: impl FnMut(&Piece) -> Result<(), E>,
) -> Result<(), E> {
    let mut done = 0;
    while done < bytes
        && let Some(stretch) = next(leader, bytes - done)
    {
        for index in 0..stretch.columns() {
            let (run, before) = stretch.column(index);
            let at = |side: Follower| side.at(&stretch, &run, done + before);
            visit(&Piece {
                len: run.len,
                count: run.count,
                target: at(target),
                origin: at(origin),
                result: at(result),
            })?;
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
    let mut done = 0;
    while done < bytes
        && let Some(stretch) = leader.next_stretch::<false>(bytes - done)
    {
        // SAFETY: the caller's promise, passed on.
        unsafe {
            match stretch.pattern {
                Pattern::Listed(entries, uniform) if stretch.count == 1 => {
                    let [to, from] =
                        [to, from].map(|side| side.locator(&stretch, entries[0], done));
                    copy_listed(entries, uniform, to, from);
                }
                _ => (0..stretch.columns()).for_each(|index| {
                    let (run, before) = stretch.column(index);
                    let [to, from] = [to, from].map(|side| side.at(&stretch, &run, done + before));
                    apply::copy_blocks(to, from, run.len, run.count);
                }),
            }
        }
        done += stretch.size * stretch.count;
    }
}

/// Out of line, so that its loops have the registers to themselves.
#[inline(never)]
unsafe fn copy_listed<F: Fn(&Entry) -> *mut u8>(entries: &[Entry], uniform: bool, to: F, from: F) {
    let len = |entry: &Entry, next: &Entry| (next.before() - entry.before()) as usize;
    // SAFETY: the promise made to `copy`.
    unsafe {
        if uniform {
            let blocks = entries[..entries.len() - 1].iter().map(|entry| (to(entry), from(entry)));
            apply::copy_each(len(&entries[0], &entries[1]), blocks);
        } else {
            entries
                .array_windows()
                .for_each(|[entry, next]| apply::copy(to(entry), from(entry), len(entry, next)));
        }
    }
}
