//! The calls that open, flush and close epochs.

use std::ffi::c_int;

use farside::raw::Assertions;

use super::Win;
use crate::error::{Failure, Result};
use crate::export::Out;
use crate::handle::RawHandle;
use crate::host::Class;
use crate::progress;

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
        win.with_ranks(&win.posted, group, |ranks| Ok(win.post(ranks, win.assertions(modes)?)?))
    }

    /// Opens access to a group.
    fn Win_start(group: RawHandle, modes: c_int, win: &'static Win) -> Result<()> {
        win.with_ranks(&win.started, group, |ranks| Ok(win.start(ranks, win.assertions(modes)?)?))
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
        progress::count_completion();
        Ok(())
    }

    /// Opens passive access to every rank.
    fn Win_lock_all(modes: c_int, win: &'static Win) -> Result<()> {
        Ok(win.lock_all(win.assertions(modes)?)?)
    }

    /// Closes it.
    fn Win_unlock_all(win: &'static Win) -> Result<()> {
        win.unlock_all()?;
        progress::count_completion();
        Ok(())
    }

    /// Completes operations at one target.
    fn Win_flush(rank: c_int, win: &'static Win) -> Result<()> {
        if !win.is_null_rank(rank) {
            win.flush(rank as usize)?;
            progress::count_completion();
        }
        Ok(())
    } unless {
        win.quick_flush(rank as usize, true).then(progress::count_completion).is_some()
    }

    /// Completes operations at every target.
    fn Win_flush_all(win: &'static Win) -> Result<()> {
        win.flush_all()?;
        progress::count_completion();
        Ok(())
    }

    /// Completes operations on one target, here at the origin.
    fn Win_flush_local(rank: c_int, win: &'static Win) -> Result<()> {
        if !win.is_null_rank(rank) {
            win.flush_local(rank as usize)?;
            progress::count_completion();
        }
        Ok(())
    } unless {
        win.quick_flush(rank as usize, false).then(progress::count_completion).is_some()
    }

    /// Completes operations on every target, here at the origin.
    fn Win_flush_local_all(win: &'static Win) -> Result<()> {
        win.flush_local_all()?;
        progress::count_completion();
        Ok(())
    }

    /// Orders this rank's loads and stores against other ranks' operations.
    fn Win_sync(win: &'static Win) -> Result<()> {
        win.sync()?;
        progress::count_completion();
        Ok(())
    }
);
