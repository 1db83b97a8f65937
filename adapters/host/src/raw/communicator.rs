//! How ranks that share no memory yet come to agree, and to share a [`Group`].

use bytemuck::{Pod, Zeroable};
use farside_shm::pool::Place;
use farside_shm::{Group, GroupBlock, Identity, Peer};

use super::{Error, ErrorClass, Result};

/// A set of ranks that can exchange a few bytes: an MPI communicator, a launcher, or anything else
/// with an all-gather.
pub trait Communicator {
    /// This process's rank.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// Gives every rank each rank's `mine`, which have equal lengths, back to back in `all`.
    fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()>;
}

impl Communicator for Group {
    fn rank(&self) -> usize {
        self.rank()
    }

    fn size(&self) -> usize {
        self.peers().len()
    }

    fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        self.all_gather(mine, all)
    }
}

/// Gives every rank each rank's record, or, if any rank has failed, fails them all alike.
pub(crate) fn agree<T: Pod>(ranks: &dyn Communicator, mine: Result<T>) -> Result<Vec<T>> {
    const SUCCEEDED: u8 = u8::MAX;
    const MESSAGE: usize = 512;

    let mut sent = bytemuck::bytes_of(mine.as_ref().unwrap_or(&T::zeroed())).to_vec();
    sent.push(mine.as_ref().map_or_else(|error| error.class() as u8, |_| SUCCEEDED));
    let mut all = vec![0; sent.len() * ranks.size()];
    ranks.all_gather(&sent, &mut all)?;

    // A mistake in the call matters more than a missing route, which a caller may work around.
    let classes = all
        .chunks(sent.len())
        .map(|record| ErrorClass::ALL.get(usize::from(record[size_of::<T>()])));
    let failures = classes.enumerate().filter_map(|(rank, class)| Some((rank, *class?)));
    let Some((culprit, class)) =
        failures.min_by_key(|&(_, class)| class == ErrorClass::Unreachable)
    else {
        let records = all
            .chunks(sent.len())
            .map(|record| bytemuck::pod_read_unaligned(&record[..size_of::<T>()]));
        return Ok(records.collect());
    };

    let mut message = mine.as_ref().err().map(Error::to_string).unwrap_or_default().into_bytes();
    message.resize(MESSAGE, 0);
    let mut messages = vec![0; MESSAGE * ranks.size()];
    ranks.all_gather(&message, &mut messages)?;
    let message = String::from_utf8_lossy(&messages[culprit * MESSAGE..][..MESSAGE]);
    let theirs =
        Error::new(class, format_args!("on rank {culprit}: {}", message.trim_end_matches('\0')));
    Err(mine.err().filter(|own| own.class() == class).unwrap_or(theirs))
}

/// What each rank tells the others so that they can form a group.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Member {
    identity: Identity,
    /// On the first rank, the group's block.
    block: Place,
}

impl Member {
    /// This rank's record, and on the first rank the block that the group must later
    /// [keep](Group::keep).
    pub(crate) fn introduce(ranks: &dyn Communicator) -> Result<(Self, Option<GroupBlock>)> {
        let identity = Peer::this()?.identity();
        let block = (ranks.rank() == 0).then(|| GroupBlock::new(ranks.size())).transpose()?;
        Ok((Self { identity, block: block.as_ref().map_or(Place::NONE, GroupBlock::place) }, block))
    }

    /// Meets everyone and joins their group as `rank`.
    pub(crate) fn join(all: impl Iterator<Item = Self> + Clone, rank: usize) -> Result<Group> {
        let peers = all.clone().enumerate().map(|(rank, member)| Peer::meet(member.identity, rank));
        let block = all.map(|member| member.block).next().unwrap_or_default();
        Group::join(peers.collect::<Result<_>>()?, rank, block)
    }
}
