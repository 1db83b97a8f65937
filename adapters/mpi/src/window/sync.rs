//! The calls that open, flush and close epochs.

use std::ffi::c_int;

use farside::raw::Assertions;
use smallvec::{SmallVec, smallvec};

use super::Win;
use crate::error::{Failure, Result};
use crate::export::Out;
use crate::handle::{Handle, RawHandle};
use crate::host::Class;
use crate::host::functions::{self as mpi, result_of};
use crate::progress;

/// Enough for the neighbours in a three-dimensional stencil.
type Ranks<T> = SmallVec<[T; 32]>;

impl Win {
    #[inline]
    fn assertions(&self, modes: c_int) -> Result<Assertions> {
        let host = self.host;
        match modes {
            0 => Ok(Assertions::empty()),
            // The only one that a lock takes.
            _ if modes == host.mode_nocheck => Ok(Assertions::NOCHECK),
            _ => self.several_assertions(modes),
        }
    }

    #[inline(never)]
    fn several_assertions(&self, modes: c_int) -> Result<Assertions> {
        let (mut unknown, mut assertions) = (modes, Assertions::empty());
        for &(mode, assertion) in self.host.modes.iter().filter(|(mode, _)| modes & mode != 0) {
            unknown &= !mode;
            assertions |= assertion;
        }
        if unknown != 0 {
            return Err(Failure::new(
                Class::Assert,
                format_args!("{unknown:#x} is not an assertion"),
            ));
        }
        Ok(assertions)
    }

    /// The ranks that the members of `group` have in this window.
    fn ranks_of(&self, group: RawHandle) -> Result<Ranks<usize>> {
        let group = self.host.handle(group);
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

#[cold]
#[inline(never)]
fn no_such_lock(kind: c_int) -> Failure {
    let message = format_args!("{kind} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE");
    Failure::new(Class::LockType, message)
}

export_for_window!(
    /// Closes one collective epoch and opens the next.
    fn Win_fence(modes: c_int, win: &'static Win) -> Result<()> {
        Ok(win.fence(win.assertions(modes)?)?)
    }

    /// Exposes this rank to a group.
    fn Win_post(group: RawHandle, modes: c_int, win: &'static Win) -> Result<()> {
        Ok(win.post(&win.ranks_of(group)?, win.assertions(modes)?)?)
    }

    /// Opens access to a group.
    fn Win_start(group: RawHandle, modes: c_int, win: &'static Win) -> Result<()> {
        Ok(win.start(&win.ranks_of(group)?, win.assertions(modes)?)?)
    }

    /// Closes what `MPI_Win_start` opened.
    fn Win_complete(win: &'static Win) -> Result<()> {
        Ok(win.complete()?)
    }

    /// Closes what `MPI_Win_post` opened.
    fn Win_wait(win: &'static Win) -> Result<()> {
        Ok(win.wait()?)
    }

    /// Does the same if it can without waiting.
    fn Win_test(win: &'static Win, flag: Out<c_int>) -> Result<()> {
        flag.set(0)?;
        if win.test()? {
            flag.offer(1);
        } else {
            progress::poll_both();
        }
        Ok(())
    }

    /// Opens passive access to one rank.
    fn Win_lock(kind: c_int, rank: c_int, modes: c_int, win: &'static Win) -> Result<()> {
        let kind = win.host.lock_kind(kind).ok_or_else(|| no_such_lock(kind))?;
        let assertions = win.assertions(modes)?;
        if win.is_null_rank(rank) {
            return Ok(());
        }
        Ok(win.lock(kind, rank as usize, assertions)?)
    }

    /// Closes it.
    fn Win_unlock(rank: c_int, win: &'static Win) -> Result<()> {
        if win.is_null_rank(rank) {
            return Ok(());
        }
        win.unlock(rank as usize)?;
        win.keep_host_moving();
        Ok(())
    }

    /// Opens passive access to every rank.
    fn Win_lock_all(modes: c_int, win: &'static Win) -> Result<()> {
        Ok(win.lock_all(win.assertions(modes)?)?)
    }

    /// Closes it.
    fn Win_unlock_all(win: &'static Win) -> Result<()> {
        win.unlock_all()?;
        win.keep_host_moving();
        Ok(())
    }

    /// Completes operations at one target.
    fn Win_flush(rank: c_int, win: &'static Win) -> Result<()> {
        if !win.is_null_rank(rank) {
            win.flush(rank as usize)?;
            win.keep_host_moving();
        }
        Ok(())
    }

    /// Completes operations at every target.
    fn Win_flush_all(win: &'static Win) -> Result<()> {
        win.flush_all()?;
        win.keep_host_moving();
        Ok(())
    }

    /// Completes operations on one target, here at the origin.
    fn Win_flush_local(rank: c_int, win: &'static Win) -> Result<()> {
        if !win.is_null_rank(rank) {
            win.flush_local(rank as usize)?;
            win.keep_host_moving();
        }
        Ok(())
    }

    /// Completes operations on every target, here at the origin.
    fn Win_flush_local_all(win: &'static Win) -> Result<()> {
        win.flush_local_all()?;
        win.keep_host_moving();
        Ok(())
    }

    /// Orders this rank's loads and stores against other ranks' operations.
    fn Win_sync(win: &'static Win) -> Result<()> {
        win.sync()?;
        win.keep_host_moving();
        Ok(())
    }
);
