//! How a group's ranks wait for each other: barriers, a small all-gather, and the signals of post and
//! complete.
//!
//! Every change that ends a wait is a SeqCst read-modify-write, or a Release store and a SeqCst fence,
//! and every wait polls with SeqCst loads. That publishes the accesses made before it, and is the
//! waker's half of the bell's handshake.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use super::Group;
use super::block::{Gate, MAILBOX};
use crate::Result;
use crate::wait::{self, Manner};

/// What one rank tells another in general active-target synchronization.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// From a target: its window is exposed.
    Post,
    /// From an origin: its operations are complete.
    Complete,
}

/// A group has two barriers, so that a rank at one never releases ranks at the other.
#[derive(Clone, Copy, Debug)]
pub enum Barrier {
    /// The usual one.
    Outer,
    /// For use between two passes of the outer one.
    Inner,
}

impl Group {
    /// Wakes the ranks, if `sleepers` says that any sleeps on what has just changed.
    #[inline(always)]
    pub(crate) fn wake(&self, sleepers: &AtomicU32) {
        if sleepers.load(SeqCst) != 0 {
            self.wake_all();
        }
    }

    #[cold]
    fn wake_all(&self) {
        self.peers.iter().for_each(|peer| peer.page.bell.0.ring());
    }

    /// Waits until `done`, unless the group fails or a rank that `needs` names has left.
    #[inline(always)]
    pub(crate) fn wait(
        &self,
        sleepers: &AtomicU32,
        done: impl FnMut() -> bool,
        needs: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let mut suspect = None;
        let outcome = wait::until(Manner::Blocking(sleepers), done, || {
            self.check()?;
            suspect = self.missing(&needs).map(|(_, failure)| failure);
            suspect.map_or(Ok(()), |failure| Err(failure.into()))
        });
        if let (Err(_), Some(failure)) = (&outcome, suspect) {
            self.fail(failure);
            // The suspect may have ended only because it learnt of an earlier failure.
            return self.check();
        }
        outcome
    }

    /// Waits for every rank. One thread of each process calls it at a time.
    pub fn barrier(&self, which: Barrier) -> Result<()> {
        self.check()?;
        let passed = &self.passed[which as usize];
        let goal = passed.load(Relaxed) + self.peers.len() as u64;
        passed.store(goal, Relaxed);
        self.pass(&self.header.barriers[which as usize].0, goal, |_| true)
    }

    #[inline]
    fn pass(&self, gate: &Gate, goal: u64, needs: impl Fn(usize) -> bool) -> Result<()> {
        if gate.count.fetch_add(1, SeqCst) + 1 == goal {
            self.wake(&gate.sleepers);
            return Ok(());
        }
        self.wait(&gate.sleepers, || gate.count.load(SeqCst) >= goal, needs)
    }

    /// Gives every rank each rank's `mine`, which have equal lengths, in `all`.
    pub fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        for (index, chunk) in mine.chunks(MAILBOX).enumerate() {
            self.check()?;
            let round = self.gathered.load(Relaxed) + 1;
            self.gathered.store(round, Relaxed);
            let mailbox = |seat| &self.seat(seat).mailboxes[round as usize % 2];
            for (word, bytes) in mailbox(self.seat).words.iter().zip(chunk.chunks(8)) {
                let mut padded = [0; 8];
                padded[..bytes.len()].copy_from_slice(bytes);
                word.store(u64::from_ne_bytes(padded), Relaxed);
            }
            mailbox(self.seat).round.store(round, Release);
            fence(SeqCst);
            self.wake(&self.seat(self.seat).readers);
            for (seat, theirs) in all.chunks_mut(mine.len()).enumerate() {
                let is_filled = |seat| mailbox(seat).round.load(SeqCst) == round;
                // A rank that has given its share may leave at once.
                let readers = &self.seat(seat).readers;
                let waited = self.wait(readers, || is_filled(seat), |other| !is_filled(other));
                // A rank that gives up frees the memory that it has told of. So it does that only if
                // no other can have passed the round before the group had failed.
                waited.or_else(|error| is_filled(seat).then_some(()).ok_or(error))?;
                let theirs = theirs[index * MAILBOX..][..chunk.len()].chunks_mut(8);
                for (bytes, word) in theirs.zip(&mailbox(seat).words) {
                    bytes.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[..bytes.len()]);
                }
            }
        }
        Ok(())
    }

    /// Signals the rank in seat `to`.
    pub fn signal(&self, signal: Signal, to: usize) {
        // A store waits for its cache line beside earlier ones, and a read-modify-write only after them.
        let sent = &self.sent[to][signal as usize];
        let count = sent.load(Relaxed).wrapping_add(1);
        sent.store(count, Relaxed);
        self.signals(signal, self.seat, to).store(count, Release);
        fence(SeqCst);
        if self.seat(to).sleepers.load(SeqCst) != 0 {
            self.peers[to].page.bell.0.ring();
        }
    }

    /// Whether the rank in seat `from` has sent a signal that has not been taken.
    #[inline]
    pub fn is_signalled(&self, signal: Signal, from: usize) -> bool {
        let taken = self.taken[from][signal as usize].load(Relaxed);
        self.signals(signal, from, self.seat).load(SeqCst) != taken
    }

    /// Waits for a signal from the rank in seat `from`, and takes it.
    pub fn take(&self, signal: Signal, from: usize) -> Result<()> {
        let sleepers = &self.seat(self.seat).sleepers;
        self.wait(sleepers, || self.is_signalled(signal, from), |seat| seat == from)?;
        let taken = &self.taken[from][signal as usize];
        taken.store(taken.load(Relaxed).wrapping_add(1), Relaxed);
        Ok(())
    }

    /// Waits for every rank, like a [`barrier`](Self::barrier) for those that have left.
    pub fn disband(&self) -> Result<()> {
        self.check()?;
        let goal = self.disbanded.fetch_add(1, Relaxed) + 1;
        self.pass(&self.header.leaving.0, goal * self.peers.len() as u64, |_| false)
    }
}
