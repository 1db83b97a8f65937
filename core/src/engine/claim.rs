//! An origin's side of a lock that rides on its data.

use core::mem;
use core::time::Duration;

use super::Notice;
use crate::lock::{LockKind, Patience};
use crate::wire::Refused;

/// What a [`Claim`] needs of an adapter: the link to its target, a clock, and the *riders*. Those are
/// the operations that are kept until the lock is held, because the target drops them if it must wait.
pub trait Carrier {
    /// Whether any riders are kept.
    fn has_riders(&self) -> bool;
    /// Drops the riders, which the target will not ask for again.
    fn forget_riders(&mut self);
    /// Sends `lock`, the riders and perhaps an unlock, all at once or, for lack of room, not at all.
    /// A flush must follow a lock. Returns the number of the link's last flush.
    fn send(&mut self, lock: Option<LockKind>, unlock: bool) -> Option<u64>;
    /// Whether that flush has its answer.
    fn has_flushed(&self, flush: u64) -> bool;
    /// Takes the window's first notice that is `wanted`.
    fn take(&mut self, wanted: fn(&Notice) -> bool) -> Option<Notice>;
    /// Notes that the lock waits at the target from now on.
    fn begin_wait(&mut self);
    /// Notes that it has been granted after all.
    fn end_wait(&mut self);
    /// Asks to [overtake](super::Control::Overtake) if the wait has passed `limit`, and says if it did.
    fn overtake(&mut self, limit: Duration) -> bool;
}

/// Where a [`Claim`] has come to rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// No epoch is open, and any unlock has been sent.
    Free,
    /// It awaits a rider, room on the link, or the target.
    Unsettled,
    /// The lock is held, and its riders have been sent.
    Held,
    /// It was refused or [abandoned](Claim::abandon).
    Failed,
}

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    #[default]
    Free,
    /// The target knows nothing of it yet.
    Deferred(LockKind),
    /// It has been sent with the riders and this flush.
    Asked {
        flush: u64,
        unlocked: bool,
    },
    /// The target has dropped those.
    Queued {
        may_overtake: bool,
    },
    /// It is held, and the riders or the unlock have yet to be sent.
    Granted,
    Held,
    Failed,
}

/// One origin's lock on one remote part, which is asked for only when data can ride behind it.
///
/// ```
/// use farside_core::engine::Claim;
/// use farside_core::lock::LockKind;
///
/// let mut claim = Claim::default();
/// assert!(claim.open(LockKind::Exclusive, false));
/// assert!(claim.takes_riders());
/// ```
#[derive(Debug, Default)]
pub struct Claim {
    phase: Phase,
    of_lock_all: bool,
    unlocking: bool,
    patience: Patience,
}

impl Claim {
    /// Opens an epoch without sending anything. Returns false if one is open already.
    #[inline]
    pub fn open(&mut self, kind: LockKind, of_lock_all: bool) -> bool {
        let is_free = matches!(self.phase, Phase::Free);
        if is_free {
            (self.phase, self.of_lock_all) = (Phase::Deferred(kind), of_lock_all);
        }
        is_free
    }

    /// Has [`advance`](Self::advance) release the lock. Returns false if no epoch is open.
    #[inline]
    pub fn close(&mut self) -> bool {
        match self.phase {
            Phase::Free => return false,
            Phase::Held => self.phase = Phase::Granted,
            _ => {}
        }
        self.unlocking = true;
        true
    }

    /// Fails the epoch, so that nothing more is sent for it.
    pub fn abandon(&mut self) {
        self.phase = Phase::Failed;
    }

    /// Records that a failure has been reported, and returns whether that ends the epoch. One that has
    /// not been [closed](Self::close) goes on failing.
    pub fn report_failure(&mut self) -> bool {
        let ends = matches!(self.phase, Phase::Failed) && mem::take(&mut self.unlocking);
        if ends {
            self.phase = Phase::Free;
        }
        ends
    }

    /// Whether an operation can still ride behind the lock.
    #[inline]
    pub fn takes_riders(&self) -> bool {
        matches!(self.phase, Phase::Deferred(_))
    }

    /// Whether an epoch is open whose lock has yet to be granted.
    #[inline]
    pub fn awaits_lock(&self) -> bool {
        matches!(self.phase, Phase::Deferred(_) | Phase::Asked { .. } | Phase::Queued { .. })
    }

    /// The wait after which it asks to overtake, if it is waiting and will.
    #[inline]
    pub fn patience(&self) -> Option<Duration> {
        matches!(self.phase, Phase::Queued { may_overtake: true }).then(|| self.patience.limit())
    }

    /// Moves on as far as needs no waiting. A lock that has no riders is asked for only if it is
    /// `needed`. The target's refusal is returned once, and fails the epoch.
    pub fn advance(
        &mut self,
        needed: bool,
        carrier: &mut impl Carrier,
    ) -> Result<Standing, Refused> {
        loop {
            let next = match self.phase {
                Phase::Free => return Ok(Standing::Free),
                Phase::Held => return Ok(Standing::Held),
                Phase::Failed => return Ok(Standing::Failed),
                Phase::Deferred(_) if !needed && !carrier.has_riders() => None,
                Phase::Deferred(kind) => carrier
                    .send(Some(kind), self.unlocking)
                    .map(|flush| Phase::Asked { flush, unlocked: self.unlocking }),
                Phase::Asked { flush, .. } if !carrier.has_flushed(flush) => None,
                Phase::Asked { unlocked, .. } => Some(self.read_answer(unlocked, carrier)?),
                Phase::Queued { .. } => self.await_grant(carrier),
                Phase::Granted if !carrier.has_riders() && !self.unlocking => Some(Phase::Held),
                Phase::Granted => carrier.send(None, self.unlocking).map(|_| {
                    carrier.forget_riders();
                    if mem::take(&mut self.unlocking) { Phase::Free } else { Phase::Held }
                }),
            };
            let Some(next) = next else { return Ok(Standing::Unsettled) };
            self.phase = next;
        }
    }

    /// What follows the flush behind a lock. Only a lock that was not granted at once leaves a notice.
    fn read_answer(
        &mut self,
        unlocked: bool,
        carrier: &mut impl Carrier,
    ) -> Result<Phase, Refused> {
        let answer = carrier.take(|notice| match notice {
            Notice::Refused(refused) => refused.is_of_lock(),
            _ => matches!(notice, Notice::Dropped),
        });
        match answer {
            Some(Notice::Refused(refused)) => {
                self.abandon();
                Err(refused)
            }
            Some(_) => {
                carrier.begin_wait();
                Ok(Phase::Queued { may_overtake: self.of_lock_all })
            }
            None => {
                carrier.forget_riders();
                self.patience.granted(false);
                self.unlocking &= !unlocked;
                Ok(if unlocked { Phase::Free } else { Phase::Granted })
            }
        }
    }

    fn await_grant(&mut self, carrier: &mut impl Carrier) -> Option<Phase> {
        let Some(grant) =
            carrier.take(|notice| matches!(notice, Notice::Granted | Notice::GrantedAgain))
        else {
            let has_asked = carrier.overtake(self.patience()?);
            return has_asked.then_some(Phase::Queued { may_overtake: false });
        };
        carrier.end_wait();
        self.patience.granted(matches!(grant, Notice::GrantedAgain));
        Some(Phase::Granted)
    }
}
