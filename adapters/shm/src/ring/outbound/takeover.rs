//! Waits for a batch to be served, and stands in for a target that does not answer.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use super::End;
use crate::ring::serve::Server;
use crate::ring::{self, Contents, SLOTS, Slot, State};
use crate::wait::{self, Manner};
use crate::{Result, stats};

/// How long an origin waits for a target that answered last time.
const PATIENCE: Duration = Duration::from_micros(8);
/// And for one that did not: long enough to notice that it listens again.
const SHORT_PATIENCE: Duration = Duration::from_nanos(1000);
/// What the kernel takes for each separate block of a cross-memory call.
const BLOCK_COST: Duration = Duration::from_nanos(150);
/// Roughly what it takes to get a target that sleeps, or waits for a core, to serve.
const WAKE_COST: Duration = Duration::from_micros(20);

impl End {
    /// Sees that the oldest batch is served, by the target if it answers in time.
    #[inline(always)]
    pub(super) fn await_oldest(&mut self) -> Result<State> {
        let (slot, goal) = (self.slot(0), State::served(self.oldest, Contents::Batch, 0));
        let patience = match self.listening {
            _ if wait::is_crowded() && !self.listening => Duration::ZERO,
            true => PATIENCE,
            false => SHORT_PATIENCE,
        };
        let mut since = None;
        loop {
            for _ in 0..64 {
                let state = slot.state();
                if state.is_at(goal) {
                    self.listening = true;
                    return Ok(state);
                }
                // The target may be waiting for this process in the same way.
                ring::serve();
            }
            let now = Instant::now();
            if now - *since.get_or_insert(now) >= patience {
                return self.insist(slot, goal);
            }
        }
    }

    /// Serves the oldest batch in the target's stead, or has its progress thread do so.
    #[cold]
    fn insist(&mut self, slot: &Slot, goal: State) -> Result<State> {
        let (lane, target) = (self.lane, self.target);
        let (claim, may_stand_in) = (&lane.turn.0.claim, target.cross_memory().is_ok());
        // A batch of many small blocks is worth a longer wait, in proportion.
        let cost = BLOCK_COST * self.blocks[self.oldest_slot % SLOTS];
        let deadline =
            (cost > WAKE_COST).then(|| Instant::now() + cost / if self.listening { 1 } else { 8 });
        // The waker's half of the bells' handshake.
        fence(SeqCst);
        if !may_stand_in {
            stats::PROGRESS_WAKES.add(1);
            target.page.progress_bell.0.ring();
        } else if deadline.is_some() || !wait::is_crowded() {
            // A target asleep inside farside has nothing better to do than serve what follows.
            target.page.bell.0.ring();
        }

        let mut stood_in = !may_stand_in;
        let served = || {
            let due = may_stand_in && deadline.is_none_or(|deadline| Instant::now() >= deadline);
            if let Some(held) = (due && claim.is_free()).then(|| claim.try_lock(self.pid)).flatten()
                && !slot.state().is_at(goal)
            {
                stood_in |= lane.serve(&held, target, Server::Origin(&self.gather));
                stats::TAKEOVERS.add(1);
            }
            slot.state().is_at(goal)
        };
        wait::until(Manner::Serving, served, || target.watch())?;
        self.listening = !stood_in;
        Ok(slot.state())
    }
}
