//! Random programs that have no race and no deadlock of their own.

use farside_core::lock::LockKind;
use fastrand::Rng;

use super::operation::{Operation, commuting_action, random_action};
use super::target::{REGIONS, Target};
use crate::support::pick;

/// One rank's part of one window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub rank: usize,
    pub window: usize,
}

pub enum Step {
    Lock(LockKind),
    Operate(Box<Operation>),
    Flush,
    /// Follows the operations without waiting for them.
    Unlock,
    /// Has the owner attach or detach a region. It follows a flush under an exclusive lock.
    Toggle(usize),
    /// A lock for which the target's session has no room.
    LockBeyondCapacity,
    /// An operation that names a freed window.
    OperateOnStale(Box<Operation>),
    /// An operation after the unlock, which the rules of epochs must stop.
    OperateOutsideEpoch,
}

/// Some rounds of epochs, where a session has room for `locks` locks.
pub fn random(rng: &mut Rng, targets: &[Target], locks: usize) -> Vec<(Place, Step)> {
    let mut program = Vec::new();
    for _ in 0..8 {
        let held = lock_some(rng, targets.len(), locks, &mut program);
        for _ in 0..rng.u8(..10) {
            let (place, kind) = pick(rng, &held);
            let steps = work(rng, &targets[place.rank], place, kind);
            program.extend(steps.into_iter().map(|step| (place, step)));
        }
        for &(place, _) in &held {
            program.extend([(place, Step::Unlock), (place, Step::OperateOutsideEpoch)]);
        }
    }
    let last = |rank| (Place { rank, window: 0 }, Step::Flush);
    program.extend((0..targets.len()).map(last));
    program
}

/// Locks one or two places. Every rank takes them in ascending order, which rules out a cycle.
fn lock_some(
    rng: &mut Rng,
    ranks: usize,
    locks: usize,
    program: &mut Vec<(Place, Step)>,
) -> Vec<(Place, LockKind)> {
    let mut places = Vec::from_iter(
        (0..rng.u8(1..=2)).map(|_| Place { rank: rng.usize(..ranks), window: rng.usize(..2) }),
    );
    places.sort();
    places.dedup();

    let mut held: Vec<(Place, LockKind)> = Vec::new();
    for place in places {
        if held.iter().filter(|(other, _)| other.rank == place.rank).count() == locks {
            program.extend([(place, Step::LockBeyondCapacity), (place, Step::Flush)]);
        } else {
            let kind = pick(rng, &[LockKind::Shared, LockKind::Exclusive]);
            program.push((place, Step::Lock(kind)));
            held.push((place, kind));
        }
    }
    held
}

fn work(rng: &mut Rng, target: &Target, place: Place, lock: LockKind) -> Vec<Step> {
    let part = target.part(place.window);
    let action = match lock {
        LockKind::Exclusive => random_action(rng),
        LockKind::Shared => commuting_action(rng, place.rank + place.window),
    };
    match rng.u8(..16) {
        0 | 1 => vec![Step::Flush],
        2 if part.is_dynamic() && lock == LockKind::Exclusive => {
            vec![Step::Flush, Step::Toggle(rng.usize(..REGIONS))]
        }
        3 => vec![Step::OperateOnStale(Operation::random(rng, action, part).into())],
        _ => vec![Step::Operate(Operation::random(rng, action, part).into())],
    }
}
