//! A team's units as a communicator: meeting at a collective call, and splitting.

use std::ops::Deref;

use bytemuck::{Pod, Zeroable};

use crate::raw::{Communicator, Team};
use crate::{Error, ErrorClass, Result};

/// A collective call and its arguments, so that units can tell when they are not making the same.
#[derive(Clone, Copy)]
pub(super) enum Call {
    Create { pool: u64 },
    Barrier,
    AllGather { bytes: u64 },
    Split,
    Allocate { bytes: u64, alignment: u64 },
    Register,
    Distribute { digest: u64 },
    Free { segment: u32 },
    End,
}

impl Call {
    fn code(self) -> [u64; 3] {
        match self {
            Self::Create { pool } => [0, pool, 0],
            Self::Barrier => [1, 0, 0],
            Self::AllGather { bytes } => [2, bytes, 0],
            Self::Split => [3, 0, 0],
            Self::Allocate { bytes, alignment } => [4, bytes, alignment],
            Self::Register => [5, 0, 0],
            Self::Free { segment } => [6, segment.into(), 0],
            Self::Distribute { digest } => [7, digest, 0],
            Self::End => [8, 0, 0],
        }
    }

    fn describe([call, first, second]: [u64; 3]) -> String {
        match call {
            0 => format!("making a team with a {first}-byte pool"),
            1 => "at a barrier".into(),
            2 => format!("at an all-gather of {first} bytes"),
            3 => "splitting the team".into(),
            4 => format!("allocating {first} bytes aligned to {second}"),
            5 => "registering memory".into(),
            6 => format!("freeing segment {first}"),
            7 => format!("making an array whose distribution has the digest {first:#x}"),
            _ => "freeing the team".into(),
        }
    }
}

/// The units of one team. One thread of each process uses it at a time.
pub(super) struct Ranks(Team);

impl Deref for Ranks {
    type Target = Team;

    fn deref(&self) -> &Team {
        &self.0
    }
}

impl Ranks {
    /// The same ranks as `others`, which are not needed afterwards.
    ///
    /// # Safety
    ///
    /// As for [`Team::new`].
    pub(super) unsafe fn new(others: &dyn Communicator) -> Result<Self> {
        // SAFETY: the caller's promises, passed on.
        unsafe { Team::new(others) }.map(Self)
    }

    /// The greatest of each of the units' `values`.
    pub(super) fn max<const N: usize>(&self, values: [u64; N]) -> Result<[u64; N]> {
        self.all_reduce(Ok(values), |a, b| std::array::from_fn(|i| a[i].max(b[i])))
    }

    /// Waits until every unit is making `call`. If any is making another, or is not `ready`, all
    /// of them fail.
    pub(super) fn meet(&self, call: Call, ready: Result<()>) -> Result<()> {
        let mine = call.code();
        let Some((other, theirs)) = self.announce(ready.map(|()| mine))? else { return Ok(()) };
        let [here, there] = [mine, theirs].map(Call::describe);
        let message = format!("unit {} is {here}, but unit {other} is {there}", self.rank());
        Err(Error::new(ErrorClass::RmaSync, message))
    }

    /// The units that give this one's `color`, in the order of their `key`s, and how many lesser
    /// colors there are. A unit with no color joins none.
    pub(super) fn split(&self, color: Option<u64>, key: i64) -> Result<Option<(Self, usize)>> {
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C)]
        struct Choice {
            joins: u64,
            color: u64,
            key: i64,
        }

        let mine = Choice { joins: color.is_some().into(), color: color.unwrap_or(0), key };
        let all = self.gather(mine)?;
        let mut joining: Vec<usize> = (0..all.len()).filter(|&unit| all[unit].joins == 1).collect();
        joining.sort_by_key(|&unit| (all[unit].color, all[unit].key));
        let mut groups = joining.chunk_by(|&a, &b| all[a].color == all[b].color).enumerate();
        let own = groups.find_map(|(nth, members)| {
            let rank = members.iter().position(|&unit| unit == self.rank())?;
            // SAFETY: each member has found the same group, and so makes this call.
            let ranks = unsafe { Self::new(&Subset { whole: self, members, rank }) };
            Some(ranks.map(|ranks| (ranks, nth)))
        });
        // The other groups may need more rounds.
        while self.round(None)?.is_some() {}
        own.transpose()
    }

    /// One all-gather of the whole, on behalf of every subset at once. Returns the length of each
    /// unit's record and the records, unless no unit had anything to send.
    fn round(&self, mine: Option<&[u8]>) -> Result<Option<(usize, Vec<u8>)>> {
        let [wanted, len] = self.max(mine.map_or([0, 0], |mine| [1, mine.len() as u64]))?;
        if wanted == 0 {
            return Ok(None);
        }
        let (mut padded, len) = (mine.unwrap_or_default().to_vec(), len.max(1) as usize);
        padded.resize(len, 0);
        let mut all = vec![0; len * self.size()];
        self.all_gather(&padded, &mut all)?;
        Ok(Some((len, all)))
    }
}

/// Some of a team's units, until they have a communicator of their own.
struct Subset<'a> {
    whole: &'a Ranks,
    members: &'a [usize],
    rank: usize,
}

impl Communicator for Subset<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.members.len()
    }

    fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        let (len, records) = self.whole.round(Some(mine))?.unwrap_or_default();
        for (theirs, member) in all.chunks_mut(mine.len().max(1)).zip(self.members) {
            theirs.copy_from_slice(&records[member * len..][..mine.len()]);
        }
        Ok(())
    }
}
