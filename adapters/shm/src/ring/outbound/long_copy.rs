//! Copies long blocks with the cross-memory calls. A listening target copies half of a longer one.

use farside_core::Error as Refusal;
use farside_core::transfer::{Action, Kind, Piece};
use farside_core::window::Handle;

use super::End;
use crate::cross_memory::{self, Direction};
use crate::exposure::Entry;
use crate::ring::{BODY, Contents, Order};
use crate::{KERNELS, Result};

impl End {
    /// Puts or gets long blocks with the cross-memory calls.
    pub(super) unsafe fn copy_blocks(
        &mut self,
        window: Handle,
        rank: usize,
        action: Action,
        piece: &Piece,
    ) -> Result<()> {
        let kind = action.kind;
        self.drain()?;
        // While this is held, the target keeps whatever is found in its window below.
        let _copying = self.lane.copying.0.lock(self.pid)?;
        let entry =
            Entry::find(self.target, window).ok_or(Refusal::StaleWindow { handle: window.0 })?;
        if entry.size().is_none() {
            let address = piece.target.start;
            if !entry
                .region(self.target, address)?
                .is_some_and(|region| piece.lies_within(region.range()))
            {
                return Err(Refusal::NotAttached { kind, address, rank }.into());
            }
        }
        if piece.len < BODY as u64 {
            let (kernel, gather) = (KERNELS.find(action)?, self.gather.get_mut());
            // SAFETY: the target's blocks were checked above or at the caller, who vouches for the rest.
            // Even after a failure, no block stays behind.
            return unsafe {
                let applied =
                    gather.apply(self.target, action, kernel, &piece.shifted(entry.address()));
                applied.and(gather.finish(self.target.pid()))
            };
        }
        let local = if kind == Kind::Put { piece.origin } else { piece.result };
        (0..piece.count).try_for_each(|i| {
            let (origin, target) = (local.at(i), entry.address() + piece.target.at(i));
            // SAFETY: the target's block was checked above or at the caller, who vouches for the other.
            unsafe {
                self.copy(Order { origin, target, len: piece.len, put: (kind == Kind::Put).into() })
            }
        })
    }

    /// Copies one block, offering the target the second half. The lane is empty.
    unsafe fn copy(&mut self, whole: Order) -> Result<()> {
        let (pid, half) = (self.target.pid(), whole.len / 2);
        let direction = if whole.put == 1 { Direction::Write } else { Direction::Read };
        let rest = Order {
            origin: whole.origin + half,
            target: whole.target + half,
            len: whole.len - half,
            ..whole
        };
        // SAFETY: an empty lane's slots are the origin's, and an order fits the first line.
        unsafe { self.slot(0).inline.get().cast::<Order>().write(rest) };
        self.pass(Contents::Order, 0);

        // SAFETY: the caller vouches for both blocks.
        let first = unsafe { cross_memory::copy(pid, direction, whole.origin, whole.target, half) };
        // Even after a failure: the target may be at work on the origin's buffer.
        let answer = self.await_only()?;
        first?;
        if answer == Contents::Failed {
            // SAFETY: as above.
            unsafe { cross_memory::copy(pid, direction, rest.origin, rest.target, rest.len)? };
        }
        Ok(())
    }
}
