//! The ranks in a window of the groups that `MPI_Win_post` and `MPI_Win_start` name.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::{SmallVec, smallvec};

use super::Win;
use crate::error::{Failure, Result};
use crate::handle::{Handle, HandlePlace, RawHandle};
use crate::host::Class;
use crate::host::functions::{self as mpi, result_of};
use crate::threads::Serialized;

/// Enough for the neighbours in a three-dimensional stencil.
type Ranks<T> = SmallVec<[T; 32]>;

/// The groups freed so far. The host reuses a handle only after the call that counts here, and orders
/// the two itself, so `Relaxed` is enough.
static FREED: AtomicU64 = AtomicU64::new(0);

/// The group that one of the two calls last had, which is nearly always the next one too.
pub struct LastGroup(Serialized<Option<(Handle, u64, Vec<usize>)>>);

impl LastGroup {
    pub const fn new() -> Self {
        Self(Serialized::new(None))
    }
}

impl Win {
    /// Lends `call` the ranks that the members of `group` have in this window.
    #[inline]
    pub(super) fn with_ranks(
        &self,
        last: &LastGroup,
        group: RawHandle,
        call: impl FnOnce(&[usize]) -> Result<()>,
    ) -> Result<()> {
        let now = (self.host.handle(group), FREED.load(Relaxed));
        // SAFETY: neither closure calls anything.
        unsafe {
            let known =
                last.0.with(Option::take).filter(|&(group, freed, _)| (group, freed) == now);
            let ranks = known.map_or_else(|| self.ranks_of(now.0), |(.., ranks)| Ok(ranks))?;
            let outcome = call(&ranks);
            last.0.with(|last| *last = Some((now.0, now.1, ranks)));
            outcome
        }
    }

    #[inline(never)]
    fn ranks_of(&self, group: Handle) -> Result<Vec<usize>> {
        if group == self.host.group_null || group == Handle(0) {
            return Err(Failure::new(Class::Group, "the group is MPI_GROUP_NULL"));
        }
        let size = result_of(|size| mpi::Group_size(group, size))?;
        let members: Ranks<c_int> = (0..size).collect();
        let mut ranks: Ranks<c_int> = smallvec![0; members.len()];
        if size > 0 {
            // SAFETY: both arrays have `size` elements.
            unsafe {
                mpi::Group_translate_ranks(
                    group,
                    size,
                    members.as_ptr(),
                    self.group,
                    ranks.as_mut_ptr(),
                )
            }?;
        }
        if let Some(stranger) = ranks.iter().position(|&rank| rank < 0) {
            let message =
                format_args!("member {stranger} of the group is not a rank of the window");
            return Err(Failure::new(Class::Group, message));
        }
        Ok(ranks.iter().map(|&rank| rank as usize).collect())
    }
}

export!(
    /// Counts the group, whose handle may then name another, and goes to the host.
    fn Group_free(group: HandlePlace) -> c_int {
        FREED.fetch_add(1, Relaxed);
        forward!(Group_free(group))
    }
);
