//! One round in which ranks combine their records, or all fail alike.

use bytemuck::Pod;

use crate::raw::{Communicator, Error, ErrorClass, Result};

/// Combines another rank's bytes into those so far. Neither order nor repeats may matter.
pub(crate) type Combine<'a> = &'a dyn Fn(&mut [u8], &[u8]);

/// What a round tells a rank.
pub(crate) struct Agreed<T> {
    /// The records of this node's ranks, by seat.
    pub(crate) near: Vec<T>,
    /// Every rank's, combined.
    pub(crate) all: T,
}

/// A way to hold a round.
pub(crate) trait Exchange {
    fn rank(&self) -> usize;

    /// This node's records back to back, and every rank's combined.
    fn exchange(&self, mine: &[u8], combine: Combine<'_>) -> Result<(Vec<u8>, Vec<u8>)>;
}

/// Rounds on a communicator, for ranks that are no team yet.
pub(super) struct Outside<'a> {
    pub(super) ranks: &'a dyn Communicator,
    /// The ranks of this node, once they are known. Until then all count as near.
    pub(super) near: Option<&'a [usize]>,
}

/// All `records` of `len` bytes, combined.
pub(super) fn fold(records: &[u8], len: usize, combine: Combine<'_>) -> Vec<u8> {
    let mut all = records[..len].to_vec();
    records.chunks(len).skip(1).for_each(|record| combine(&mut all, record));
    all
}

/// A rank's `record`, followed by an FNV-1a hash of both.
fn sealed(rank: usize, record: &[u8]) -> Vec<u8> {
    let bytes = (rank as u64).to_le_bytes().into_iter().chain(record.iter().copied());
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    [record, &hash.to_le_bytes()].concat()
}

impl Outside<'_> {
    /// Every rank's record. They hold addresses, and a communicator is the user's own code, so one
    /// that has been damaged or put in another rank's place is refused.
    fn gather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let (rank, size) = (self.ranks.rank(), self.ranks.size());
        if rank >= size {
            let message =
                format_args!("the communicator has {size} ranks, and calls this one {rank}");
            return Err(Error::new(ErrorClass::Rank, message));
        }
        let sent = sealed(rank, mine);
        let (mut all, mut records) = (vec![0; sent.len() * size], Vec::new());
        self.ranks.all_gather(&sent, &mut all)?;
        for (rank, received) in all.chunks(sent.len()).enumerate() {
            let record = &received[..mine.len()];
            if received != sealed(rank, record) {
                let message = format_args!(
                    "the communicator's all-gather did not put rank {rank}'s bytes in their place"
                );
                return Err(Error::new(ErrorClass::Other, message));
            }
            records.extend(record);
        }
        Ok(records)
    }
}

impl Exchange for Outside<'_> {
    fn rank(&self) -> usize {
        self.ranks.rank()
    }

    fn exchange(&self, mine: &[u8], combine: Combine<'_>) -> Result<(Vec<u8>, Vec<u8>)> {
        let (len, mut records) = (mine.len(), self.gather(mine)?);
        let all = fold(&records, len, combine);
        if let Some(near) = self.near {
            records = near.iter().flat_map(|rank| &records[rank * len..][..len]).copied().collect();
        }
        Ok((records, all))
    }
}

/// Combines the ranks' records with `meet`, for which neither order nor repeats may matter. If any
/// rank has failed, it fails them all alike instead.
pub(crate) fn agree<T: Pod>(
    ranks: &dyn Exchange,
    mine: Result<T>,
    meet: impl Fn(T, T) -> T,
) -> Result<Agreed<T>> {
    const SUCCEEDED: u64 = u64::MAX;
    const MESSAGE: usize = 512;

    // The least of these names the culprit. A mistake in the call matters more than a missing
    // route, which a caller may work around.
    let blame = mine.as_ref().map_or_else(
        |error| {
            let class = error.class();
            u64::from(class == ErrorClass::Unreachable) << 48
                | (ranks.rank() as u64) << 8
                | class as u64
        },
        |_| SUCCEEDED,
    );
    let join = |record: &T, blame: u64| [bytemuck::bytes_of(record), &blame.to_ne_bytes()].concat();
    let split = |bytes: &[u8]| -> (T, u64) {
        let (record, blame) = bytes.split_at(size_of::<T>());
        (bytemuck::pod_read_unaligned(record), bytemuck::pod_read_unaligned(blame))
    };
    let sent = join(mine.as_ref().unwrap_or(&T::zeroed()), blame);
    let (near, all) = ranks.exchange(&sent, &|ours, theirs| {
        let ((a, a_blame), (b, b_blame)) = (split(ours), split(theirs));
        let (record, blame) = ours.split_at_mut(size_of::<T>());
        record.copy_from_slice(bytemuck::bytes_of(&meet(a, b)));
        blame.copy_from_slice(&a_blame.min(b_blame).to_ne_bytes());
    })?;
    let (all, least) = split(&all);
    if least == SUCCEEDED {
        return Ok(Agreed {
            near: near.chunks(sent.len()).map(|bytes| split(bytes).0).collect(),
            all,
        });
    }

    let culprit = (least >> 8) as u32;
    let class = *ErrorClass::ALL.get(least as u8 as usize).unwrap_or(&ErrorClass::Other);
    let told = mine.as_ref().err().filter(|_| blame == least);
    let mut message = told.map(Error::to_string).unwrap_or_default().into_bytes();
    message.resize(MESSAGE, 0);
    let or =
        |ours: &mut [u8], theirs: &[u8]| ours.iter_mut().zip(theirs).for_each(|(a, b)| *a |= b);
    let (_, message) = ranks.exchange(&message, &or)?;
    let message = String::from_utf8_lossy(&message);
    let theirs =
        Error::new(class, format_args!("on rank {culprit}: {}", message.trim_end_matches('\0')));
    Err(mine.err().filter(|own| own.class() == class).unwrap_or(theirs))
}

/// Like [`agree`], on the `record` of each rank's `outcome`, which it gives back too.
pub(crate) fn agree_on<T, R: Pod>(
    ranks: &dyn Exchange,
    outcome: Result<T>,
    record: impl FnOnce(&T) -> R,
    meet: impl Fn(R, R) -> R,
) -> Result<(T, Agreed<R>)> {
    let agreed = agree(ranks, outcome.as_ref().map(record).map_err(Error::clone), meet)?;
    Ok((outcome?, agreed))
}

/// The `meet` for records that matter only within a node.
pub(crate) fn any<T>(first: T, _: T) -> T {
    first
}
