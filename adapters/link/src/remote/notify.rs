//! Sends notifications on their way.

use farside_core::transfer::{Action, Piece};
use farside_shm::Result;

use super::Remote;
use super::operation::Ending;

impl Remote {
    /// Issues and [delivers](Self::deliver) one operation that also raises the `counter`, so that a
    /// target which refuses either does neither.
    ///
    /// # Safety
    ///
    /// As for [`operate`](Self::operate).
    pub unsafe fn operate_notifying(
        &self,
        action: Action,
        offset: u64,
        piece: &Piece,
        counter: u64,
    ) -> Result<()> {
        self.link.operations.add(1);
        if !self.is_settled() {
            self.settle()?;
        }
        let sent = self.link.enter().and_then(|end| {
            // SAFETY: the caller's promises, passed on.
            unsafe { self.send_in_parts(end, action, offset, piece, Ending::Counter(counter)) }
                .map(drop)
        });
        sent.map_err(|_| self.overseer.blame(self.rank)).and_then(|()| self.deliver())
    }

    /// Sends the operations so far, and asks for no answer. What the channel cannot take now follows
    /// without another call.
    #[inline]
    pub fn deliver(&self) -> Result<()> {
        if !self.is_settled() {
            // They ride behind a lock, which may have to wait; the caller may never poll again.
            self.settle()?;
        }
        self.link.send(&mut self.link.end());
        self.pending_bypass().inspect(|bypass| bypass.dispatch(false));
        self.link.broken().map_or(Ok(()), |_| Err(self.overseer.blame(self.rank)))
    }
}
