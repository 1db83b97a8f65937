//! Where a team's ranks come from.

use super::{Result, Team};

/// A set of ranks that can exchange a few bytes: an MPI communicator, a launcher, or anything else
/// with an all-gather.
///
/// Between nodes those bytes hold the secrets that keep strangers out, so do not log them.
///
/// # What farside takes on trust
///
/// The bytes also hold addresses, and no check can tell a forged or replayed one from the real. So
/// each call that takes a communicator is `unsafe`, and its caller promises that:
///
/// - every rank makes that call, and nothing else uses the communicator meanwhile;
/// - [`rank`](Self::rank) and [`size`](Self::size) are true and do not change;
/// - an [`all_gather`](Self::all_gather) that succeeds has delivered what the ranks gave to it, and
///   shows that to nobody else.
///
/// An MPI communicator keeps the last two. Bytes that are damaged or misplaced by mistake are found
/// by a checksum, and are an error.
pub trait Communicator {
    /// This process's rank.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// Gives every rank each rank's `mine`, which have equal lengths, back to back in `all`.
    fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()>;

    /// Asked if the ranks are on several nodes and no route is forced. An error fails the creation on
    /// every rank, which lets a caller with a better network than TCP use that instead.
    fn accept_tcp(&self) -> Result<()> {
        Ok(())
    }

    /// The team that these ranks are already, if any. A window made from one needs no all-gather.
    fn team(&self) -> Option<&Team> {
        None
    }
}
