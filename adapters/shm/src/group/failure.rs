//! Finds a rank that has died or left, and spreads word of it through the group.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use farside_core::ErrorClass;
use farside_core::collective::{Failure, Fate};

use super::Group;
use crate::{Error, Result, ring};

impl Group {
    fn failure_at(&self, seat: usize, fate: Fate) -> Failure {
        Failure { rank: self.ranks[seat], fate }
    }

    /// The seat of a rank that has died, or else of one that `needs` names and that has left.
    pub(super) fn missing(&self, needs: impl Fn(usize) -> bool) -> Option<(usize, Failure)> {
        let seats = || 0..self.peers.len();
        let dead = seats().find(|&seat| !self.peers[seat].is_alive());
        let gone = || seats().find(|&seat| needs(seat) && self.has_left(seat));
        let (seat, fate) =
            dead.map(|seat| (seat, Fate::Died)).or_else(|| Some((gone()?, Fate::Left)))?;
        Some((seat, self.failure_at(seat, fate)))
    }

    /// Fails the group if a rank has died that had not left.
    pub fn look_for_dead(&self) {
        let dead = |&seat: &usize| {
            seat != self.seat && !self.peers[seat].is_alive() && !self.has_left(seat)
        };
        if let Some(seat) = (0..self.peers.len()).find(dead) {
            self.fail(self.failure_at(seat, Fate::Died));
        }
    }

    /// Fails the group, unless it has failed already.
    pub fn fail(&self, failure: Failure) {
        let _ = self.header.failure.0.compare_exchange(0, failure.encode(), SeqCst, SeqCst);
    }

    /// Fails the group because this rank cannot go on with it.
    pub fn give_up(&self) {
        self.fail(self.failure_at(self.seat, Fate::Left));
    }

    /// Fails the group if `error` came from a rank's death, and then names that rank instead.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        if error.class() != ErrorClass::ProcFailed {
            return error;
        }
        // A process loses its memory a moment before it counts as dead.
        for _ in 0..100 {
            if let Some(seat) = self.peers.iter().position(|peer| !peer.is_alive()) {
                self.fail(self.failure_at(seat, Fate::Died));
            }
            if let Err(named) = self.check() {
                return named;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        error
    }

    /// Why the group has failed, if any rank has seen it fail.
    #[inline(always)]
    pub fn failure(&self) -> Option<Failure> {
        // Relaxed: the word publishes nothing but itself.
        Failure::decode(self.header.failure.0.load(Relaxed))
    }

    /// Whether it has.
    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.header.failure.0.load(Relaxed) != 0
    }

    /// Refuses if the group has failed.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        #[cold]
        #[inline(never)]
        fn refuse(group: &Group) -> Result<()> {
            group.failure().map_or(Ok(()), |failure| Err(failure.into()))
        }
        if self.has_failed() { refuse(self) } else { Ok(()) }
    }

    /// Makes progress for a caller that polls in a loop. Now and then it checks that every rank
    /// lives and that none has left whose seat it still `needs`; it returns whether it did.
    #[inline]
    pub fn poll_for(&self, needs: impl Fn(usize) -> bool) -> Result<bool> {
        ring::poll();
        let due = self.watch.is_due();
        // A rank may have signalled just before it left, so `needs` is asked again.
        if due
            && let Some((seat, failure)) = self.missing(&needs)
            && (failure.fate == Fate::Died || needs(seat))
        {
            self.fail(failure);
        }
        self.check().map(|()| due)
    }
}
