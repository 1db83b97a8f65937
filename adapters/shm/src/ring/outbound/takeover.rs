//! Waits for a batch to be served, and stands in for a target that does not answer.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use super::End;
use crate::ring::serve::Server;
use crate::ring::{self, Contents, SLOTS, Slot, State};
use crate::wait::{self, Manner};
use crate::{Result, stats};

/// The least that an origin waits for a target that answered last time.
const PATIENCE: Duration = Duration::from_micros(8);
/// And for any other: long enough to notice that it listens again.
const SHORT_PATIENCE: Duration = Duration::from_nanos(1000);
/// Roughly what it takes to get a target that sleeps, or waits for a core, to serve.
const WAKE_COST: Duration = Duration::from_micros(20);

/// What an origin has learnt of a target, and of standing in for it.
pub(super) struct Experience {
    /// The batches that it may yet fail to answer before it counts as busy.
    credit: u8,
    /// What standing in has last cost for each block. Scattered accumulates cost ten times what
    /// other blocks do.
    block_cost: Duration,
}

impl Experience {
    const FULL_CREDIT: u8 = 8;
    pub(super) const NONE: Self =
        Self { credit: Self::FULL_CREDIT, block_cost: Duration::from_nanos(150) };
    /// What the kernel takes for the calls of a batch, whatever its blocks.
    const CALL_COST: Duration = Duration::from_micros(2);

    /// Whether the target served the last batch that was waited for.
    #[inline(always)]
    pub(super) fn is_listening(&self) -> bool {
        self.credit == Self::FULL_CREDIT
    }

    /// How long to wait before standing in for a batch of `blocks`. While the target is likely to
    /// answer, that is as long as standing in takes, so that neither choice loses more than half.
    fn patience(&self, blocks: u32) -> Duration {
        let cost = Self::CALL_COST + self.block_cost * blocks;
        match self.credit {
            _ if wait::is_crowded() && !self.is_listening() && cost < WAKE_COST => Duration::ZERO,
            Self::FULL_CREDIT => cost.max(PATIENCE),
            0 => (cost / 8).max(SHORT_PATIENCE),
            _ => cost,
        }
    }

    fn stood_in(&mut self, blocks: u32, took: Duration) {
        self.credit = self.credit.saturating_sub(1);
        if blocks >= 8 {
            // An interruption must not pass for the cost of the blocks.
            self.block_cost =
                (took.saturating_sub(Self::CALL_COST) / blocks).min(Self::CALL_COST * 2);
        }
    }
}

impl End {
    /// Sees that the oldest batch is served, by the target if it answers in time.
    #[inline(always)]
    pub(super) fn await_oldest(&mut self) -> Result<State> {
        let (slot, goal) = (self.slot(0), State::served(self.oldest, Contents::Batch, 0));
        let blocks = self.blocks[self.oldest_slot % SLOTS];
        let mut since = None;
        loop {
            for _ in 0..64 {
                let state = slot.state();
                if state.is_at(goal) {
                    self.experience.credit = Experience::FULL_CREDIT;
                    return Ok(state);
                }
                // The target may be waiting for this process in the same way.
                ring::serve();
            }
            let now = Instant::now();
            let (since, patience) =
                *since.get_or_insert_with(|| (now, self.experience.patience(blocks)));
            if now - since >= patience.min(PATIENCE) {
                return self.insist(
                    slot,
                    goal,
                    blocks,
                    (patience > PATIENCE).then_some(since + patience),
                );
            }
        }
    }

    /// Serves the oldest batch in the target's stead, after any `deadline`, or has its progress thread do so.
    #[cold]
    fn insist(
        &mut self,
        slot: &Slot,
        goal: State,
        blocks: u32,
        deadline: Option<Instant>,
    ) -> Result<State> {
        let (lane, target) = (self.lane, self.target);
        let (claim, may_stand_in) = (&lane.turn.0.claim, target.cross_memory().is_ok());

        // The waker's half of the bells' handshake.
        fence(SeqCst);
        if !may_stand_in {
            stats::PROGRESS_WAKES.add(1);
            target.page.progress_bell.0.ring();
        } else if deadline.is_some() || !wait::is_crowded() {
            // A target asleep inside farside has nothing better to do than serve what follows.
            target.page.bell.0.ring();
        }

        let mut took = (!may_stand_in).then_some(Duration::ZERO);
        let served = || {
            let due = may_stand_in && deadline.is_none_or(|deadline| Instant::now() >= deadline);
            if let Some(held) = (due && claim.is_free()).then(|| claim.try_lock(self.pid)).flatten()
                && !slot.state().is_at(goal)
            {
                let began = Instant::now();
                if lane.serve(&held, target, Server::Origin(&self.gather)) {
                    took = Some(began.elapsed());
                }
                stats::TAKEOVERS.add(1);
            }
            slot.state().is_at(goal)
        };
        wait::until(Manner::Serving, served, || target.watch())?;
        match took {
            Some(took) => self.experience.stood_in(blocks, took),
            None => self.experience.credit = Experience::FULL_CREDIT,
        }
        Ok(slot.state())
    }
}
