//! Typed collective calls: an all-gather, and the check that all ranks are making the same call.

use bytemuck::{Pod, Zeroable};

use super::Team;
use crate::raw::{Communicator, Result};

/// A call, and a rank that makes it. They sort by the call first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C, packed)]
struct Caller<C> {
    call: C,
    rank: u64,
}

impl Team {
    /// Every rank's `value`, by rank.
    pub(crate) fn gather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); self.size()];
        if size_of::<T>() != 0 {
            self.all_gather(bytemuck::bytes_of(&value), bytemuck::cast_slice_mut(&mut all))?;
        }
        Ok(all)
    }

    /// Waits until every rank has announced a call, and returns a rank whose call is not `mine`, and
    /// that call. If one rank finds any, all do. If any rank brings an error, all fail.
    pub(crate) fn announce<C: Pod + Ord>(&self, mine: Result<C>) -> Result<Option<(usize, C)>> {
        // The least and the greatest call, each with the first rank that makes it.
        let (own, rank) = (mine.as_ref().ok().copied(), self.rank() as u64);
        let extremes = mine.map(|call| [rank, !rank].map(|rank| Caller { call, rank }));
        let [low, high] = self.all_reduce(extremes, |a, b| [a[0].min(b[0]), a[1].max(b[1])])?;
        let callers = [(low.rank as usize, low.call), (!high.rank as usize, high.call)];
        let other = callers.into_iter().find(|&(_, call)| Some(call) != own);
        if other.is_some() {
            // A rank that has seen another die drops its windows, and so makes other calls. Every rank
            // that lives comes here, so the barrier fails just if a death is the cause.
            self.barrier()?;
        }
        Ok(other)
    }
}
