//! A lock that rides on its data, against a model of its target.

use std::time::Duration;

use farside_core::engine::{Carrier, Claim, Notice, Standing};
use farside_core::lock::LockKind;

use crate::support::for_seeds;

/// A link to a target that has one lock, which another origin may hold.
#[derive(Default)]
struct Line {
    is_full: bool,
    is_taken: bool,
    is_queued: bool,
    is_held: bool,
    waited: Duration,
    riders: Vec<u32>,
    applied: Vec<u32>,
    notices: Vec<Notice>,
    messages: u64,
    answered: u64,
    overtakes: u32,
}

impl Line {
    /// The other origin unlocks.
    fn release(&mut self, grant: Notice) {
        self.is_taken = false;
        if std::mem::take(&mut self.is_queued) {
            self.is_held = true;
            self.notices.push(grant);
        }
    }

    /// Answers what is sent until the claim can go no further.
    fn settle(&mut self, claim: &mut Claim) -> Standing {
        claim.advance(true, self).unwrap();
        self.answered = self.messages;
        claim.advance(true, self).unwrap()
    }
}

impl Carrier for Line {
    fn has_riders(&self) -> bool {
        !self.riders.is_empty()
    }

    fn forget_riders(&mut self) {
        self.riders.clear();
    }

    fn send(&mut self, lock: Option<LockKind>, unlock: bool) -> Option<u64> {
        if self.is_full {
            return None;
        }
        assert_eq!(lock.is_none(), self.is_held, "a lock is asked for once, and before all else");
        assert!(!self.is_queued);
        self.messages += 1;
        if lock.is_some() && self.is_taken {
            self.is_queued = true;
            self.notices.push(Notice::Dropped);
        } else {
            self.applied.extend(&self.riders);
            self.is_held = !unlock;
        }
        Some(self.messages)
    }

    fn has_flushed(&self, flush: u64) -> bool {
        self.answered >= flush
    }

    fn take(&mut self, wanted: fn(&Notice) -> bool) -> Option<Notice> {
        self.notices.iter().position(wanted).map(|at| self.notices.remove(at))
    }

    fn begin_wait(&mut self) {
        self.waited = Duration::ZERO;
    }

    fn end_wait(&mut self) {}

    fn overtake(&mut self, limit: Duration) -> bool {
        self.overtakes += u32::from(self.waited > limit);
        self.waited > limit
    }
}

#[test]
fn each_rider_is_applied_once_under_the_lock_whatever_comes_between() {
    for_seeds(500, |rng| {
        let (mut claim, mut line, mut issued) = (Claim::default(), Line::default(), 0);
        for _ in 0..4 {
            line.is_taken = rng.bool();
            assert!(claim.open(LockKind::Exclusive, false));
            for _ in 0..rng.u32(..12) {
                match rng.u32(..5) {
                    0 if claim.takes_riders() => {
                        line.riders.push(issued);
                        issued += 1;
                    }
                    1 => line.is_full ^= true,
                    2 => line.answered = line.messages,
                    3 => line.release(Notice::Granted),
                    _ => {
                        let standing = claim.advance(rng.bool(), &mut line).unwrap();
                        assert!(standing == Standing::Unsettled || line.is_held);
                    }
                }
            }
            assert!(claim.close());
            line.is_full = false;
            line.settle(&mut claim);
            line.release(Notice::Granted);
            assert_eq!(line.settle(&mut claim), Standing::Free);
            assert!(!line.is_held && line.notices.is_empty());
            assert!(line.applied.iter().copied().eq(0..issued));
        }
    });
}

#[test]
fn a_lock_its_data_and_its_unlock_are_one_message() {
    let (mut claim, mut line) = (Claim::default(), Line::default());
    claim.open(LockKind::Shared, false);
    assert_eq!(claim.advance(false, &mut line).unwrap(), Standing::Unsettled);
    line.riders.push(7);
    claim.close();
    assert_eq!(line.settle(&mut claim), Standing::Free);
    assert_eq!((line.messages, line.applied), (1, vec![7]));
}

#[test]
fn only_a_lock_all_overtakes_and_it_waits_longer_each_time_that_it_passes_one_writer() {
    let (mut claim, mut line) = (Claim::default(), Line::default());
    let mut limits = Vec::new();
    for of_lock_all in [true, true, false] {
        line.is_taken = true;
        claim.open(LockKind::Shared, of_lock_all);
        line.settle(&mut claim);
        limits.push(claim.patience().map(|limit| limit.as_millis()));
        line.waited = Duration::MAX;
        line.settle(&mut claim);
        line.release(Notice::GrantedAgain);
        claim.close();
        assert_eq!(line.settle(&mut claim), Standing::Free);
    }
    assert_eq!((limits, line.overtakes), (vec![Some(5), Some(10), None], 2));
}

#[test]
fn a_failed_epoch_sends_nothing_and_lasts_until_it_is_closed() {
    let (mut claim, mut line) = (Claim::default(), Line::default());
    claim.open(LockKind::Exclusive, false);
    claim.abandon();
    assert!(!claim.report_failure() && !claim.open(LockKind::Shared, false));
    claim.close();
    assert_eq!((line.settle(&mut claim), line.messages), (Standing::Failed, 0));
    assert!(claim.report_failure() && claim.open(LockKind::Shared, false));
}
