//! Looks over an indexed layout's blocks, some at a time, to tell a pattern from a list.

use super::Footprint;

/// The most blocks that are looked over at once.
pub(super) const SURVEYED: usize = 48;

/// What one pass over some blocks shows. Each is an offset and a number of bytes.
#[derive(Clone, Copy)]
pub(super) struct Survey {
    pub(super) footprint: Footprint,
    /// The shortest and the longest.
    pub(super) lens: [u64; 2],
    /// How many touch the block before them, or continue its stride.
    joins: usize,
}

impl Survey {
    #[inline(always)]
    pub(super) fn of_one(offset: i64, len: u64) -> Self {
        let footprint =
            Footprint { size: len, low: offset, high: offset.wrapping_add_unsigned(len) };
        Self { footprint, lens: [len; 2], joins: 0 }
    }

    /// There is at least one block. No offset has more than 62 bits, nor has the sum of the lengths.
    pub(super) fn of(blocks: &[(i64, u64)]) -> Self {
        let (mut previous, mut stride) = (blocks[0], 0);
        let mut survey = Self::of_one(previous.0, previous.1);
        let Self { footprint: Footprint { size, low, high }, lens: [least, most], joins } =
            &mut survey;
        for &(offset, len) in &blocks[1..] {
            let step = offset - previous.0;
            *joins +=
                usize::from((step == previous.1 as i64) | (step == stride) & (len == previous.1));
            (*size, *low, *high) =
                (*size + len, offset.min(*low), (offset + len as i64).max(*high));
            (*least, *most) = (len.min(*least), len.max(*most));
            (previous, stride) = ((offset, len), step);
        }
        survey
    }

    /// Whether merging those of the `count` blocks that join would make them quicker to copy. A few that
    /// touch by chance would only make a table ragged, and blocks of one length go three times as fast.
    pub(super) fn is_worth_merging(&self, count: usize) -> bool {
        if self.lens[0] == self.lens[1] {
            3 * self.joins > 2 * count
        } else {
            4 * self.joins > count
        }
    }
}
