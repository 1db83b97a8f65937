//! Passes the origin's and the result's blocks through a buffer, so that only the target's layout
//! decides the pieces. Two copies of short blocks cost less than walking two layouts against each other.

use core::mem::MaybeUninit;

use super::follow::{self, Follower};
use super::{Packing, Side, Transfer};
use crate::layout::{Census, Cursor};

/// The bytes in one pack. It lies on the stack, and stays in the nearest cache.
const PACK: usize = 8 << 10;
/// Packing pays for at least so many pieces, of under so many bytes.
const MANY: u64 = 16;
const SHORT: u64 = 1024;

#[repr(C, align(64))]
struct Buffer([u8; PACK]);

/// The origin or the result.
struct Local<'a> {
    cursor: Cursor<'a>,
    /// Where the side itself lies, or if it is contiguous what is left of it.
    own: Follower,
    buffer: MaybeUninit<Buffer>,
}

impl<'a> Local<'a> {
    #[inline(always)]
    fn unused() -> Self {
        let own = Follower { start: 0, packed: true };
        Self { cursor: Cursor::empty(), own, buffer: MaybeUninit::uninit() }
    }

    #[inline(always)]
    fn begin(&mut self, side: Option<&Side<'a>>) {
        match (Follower::contiguous(side), side) {
            (None, Some(side)) => {
                self.cursor.restart(&side.layout, side.count);
                self.own = Follower { start: side.start, packed: false };
            }
            (own, _) => self.own = own.unwrap_or(self.own),
        }
    }

    /// Where its bytes after the first `done` are to be found, back to back.
    #[inline(always)]
    fn packed(&mut self, done: u64) -> Follower {
        let buffer = self.buffer.as_mut_ptr().expose_provenance() as u64;
        Follower {
            start: if self.own.packed { self.own.start.wrapping_add(done) } else { buffer },
            packed: true,
        }
    }
}

impl<'a> Transfer<'a> {
    /// Whether packs would save more than they cost.
    #[inline(always)]
    pub(super) fn is_worth_packing(&self, packing: Packing) -> bool {
        if packing == Packing::Never {
            return false;
        }
        let are_short = |parts: u64, short: u64| parts >= MANY && self.bytes / short < parts;
        let census = |side: &Side<'_>| match side.layout.single_run(side.count) {
            Some(run) => Census { blocks: run.count, runs: 1 },
            None => side.layout.census(side.count),
        };
        let mut locals = self.origin.iter().chain(&self.result);
        if self.in_step(0).is_none() {
            // Long blocks against the target's runs make pieces as large as those runs. So does a block
            // for each run, as in a transpose, whose tiles a pack would cut.
            let Census { blocks, runs } = census(&self.target);
            let is_turned =
                blocks / MANY >= runs && locals.clone().all(|side| census(side).blocks == runs);
            return !is_turned
                && (are_short(runs, SHORT)
                    || locals.any(|side| are_short(census(side).blocks, SHORT)));
        }
        // A record takes a whole run, and the target's own layout needs its records anyway.
        packing == Packing::Records
            && census(&self.target).blocks == 1
            && locals.any(|side| are_short(census(side).runs, SHORT))
    }

    /// Has `carry` take the target's next bytes, with how it and the other two sides follow them, until
    /// it fails. When it returns, the results are in place.
    ///
    /// # Safety
    ///
    /// The operands and the results are valid.
    #[inline(never)]
    pub(super) unsafe fn in_packs<E>(
        &self,
        distance: u64,
        mut carry: impl FnMut(&mut Cursor<'a>, u64, [Follower; 3]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut cursor = Cursor::empty();
        let mut origin = Local::unused();
        let mut result = Local::unused();
        cursor.restart(&self.target.layout, self.target.count);
        origin.begin(self.origin.as_ref());
        result.begin(self.result.as_ref());
        let target = Follower { start: self.target.start.wrapping_add(distance), packed: false };
        let (mut done, most) = (0, (PACK - PACK % self.action.element.size()) as u64);
        while done < self.bytes {
            let (bytes, operands, results) =
                (most.min(self.bytes - done), origin.packed(done), result.packed(done));
            // SAFETY: a buffer holds `bytes`, and the caller vouches for the rest.
            unsafe {
                if !origin.own.packed {
                    follow::copy(&mut origin.cursor, bytes, operands, origin.own);
                }
                carry(&mut cursor, bytes, [target, operands, results])?;
                if !result.own.packed {
                    follow::copy(&mut result.cursor, bytes, result.own, results);
                }
            }
            done += bytes;
        }
        Ok(())
    }
}
