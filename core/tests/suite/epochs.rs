//! Which synchronization calls may follow which, and what a refusal says.

use farside_core::epoch::{Access, Assertions, Epochs};
use farside_core::lock::LockKind;
use farside_core::transfer::Kind;
use farside_core::{Error, ErrorClass};

use crate::support::{assert_refused, for_seeds, pick};

/// A call on a window of two ranks. A number is the target.
#[derive(Clone, Copy, Debug)]
enum Call {
    Put(usize),
    Fence,
    Post,
    Wait,
    Start(usize),
    Complete,
    Lock(usize),
    Unlock(usize),
    LockAll,
    UnlockAll,
    Flush(usize),
    FlushAll,
    Free,
}

use Call::*;

/// The core's rules, driven as an adapter drives them.
#[derive(Default)]
struct Window {
    epochs: Epochs,
    targets: [Access; 2],
}

impl Window {
    fn after(calls: &[Call]) -> Self {
        let window = Self::default();
        calls.iter().for_each(|&call| window.call(call, Assertions::empty()).unwrap());
        window
    }

    fn call(&self, call: Call, assertions: Assertions) -> Result<(), Error> {
        let Self { epochs, targets } = self;
        let locked = targets.iter().any(Access::is_locked);
        match call {
            Put(rank) => epochs.operate(Kind::Put, rank, &targets[rank]),
            Fence => epochs.check_fence(assertions, locked).map(|()| epochs.fenced(assertions)),
            Post => epochs.check_post(assertions).map(|()| epochs.set_posted(true)),
            Wait => epochs.check_wait("wait").map(|()| epochs.set_posted(false)),
            Start(rank) => epochs.check_start(assertions, locked).map(|()| {
                epochs.started();
                targets[rank].set_started(true);
            }),
            Complete => epochs.check_complete().map(|()| {
                targets.iter().for_each(|target| target.set_started(false));
                epochs.closed();
            }),
            Lock(rank) => (epochs.check_lock(LockKind::Shared, rank, &targets[rank], assertions))
                .map(|held| epochs.locked(&targets[rank], held)),
            Unlock(rank) => targets[rank].check_unlock(rank).map(|_| targets[rank].unlocked()),
            LockAll => {
                epochs.check_lock_all(assertions, locked).map(|held| epochs.locked_all(held))
            }
            UnlockAll => epochs.check_unlock_all().map(|_| epochs.closed()),
            Flush(rank) => epochs.check_passive("flush", rank, &targets[rank]),
            FlushAll => epochs.check_any_passive("flush-all", || locked),
            Free => epochs.check_free(locked),
        }
    }
}

/// The model: the access epoch that is open, if any.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Open {
    Nothing,
    /// A fence, which only an operation makes an epoch.
    AfterFence,
    FenceEpoch,
    Started(usize),
    Locked([bool; 2]),
    LockedAll,
}

/// The access epoch after `call`, and whether a post is open then; `None` if it is not allowed.
fn follow(open: Open, posted: bool, call: Call, assertions: Assertions) -> Option<(Open, bool)> {
    use Open::*;
    let open = match (open, call) {
        (Nothing | AfterFence, Post) if !posted => return Some((Nothing, true)),
        (Started(_) | Locked(_) | LockedAll, Post) if !posted => return Some((open, true)),
        (_, Wait) if posted => return Some((open, false)),
        (Nothing | AfterFence | FenceEpoch, Fence) if !posted => {
            if assertions.contains(Assertions::NOSUCCEED) { Nothing } else { AfterFence }
        }
        (AfterFence | FenceEpoch, Put(_)) => FenceEpoch,
        (Nothing | AfterFence, Free) if !posted => open,
        (Nothing | AfterFence, Start(rank)) => Started(rank),
        (Nothing | AfterFence, Lock(rank)) => Locked([rank == 0, rank == 1]),
        (Nothing | AfterFence, LockAll) => LockedAll,
        (Started(_), Complete) | (LockedAll, UnlockAll) => Nothing,
        (Started(target), Put(rank)) if rank == target => open,
        (Locked(held), Lock(rank)) if !held[rank] => Locked([true; 2]),
        (Locked([true, true]), Unlock(rank)) => Locked([rank != 0, rank != 1]),
        (Locked(held), Unlock(rank)) if held[rank] => Nothing,
        (Locked(held), Put(rank) | Flush(rank)) if held[rank] => open,
        (LockedAll, Put(_) | Flush(_)) | (Locked(_) | LockedAll, FlushAll) => open,
        _ => return None,
    };
    Some((open, posted))
}

/// The assertions that MPI lets `call` make.
fn allowed(call: Call) -> Assertions {
    match call {
        Fence => !Assertions::NOCHECK,
        Post => Assertions::NOCHECK | Assertions::NOSTORE | Assertions::NOPUT,
        _ => Assertions::NOCHECK,
    }
}

#[test]
fn any_sequence_of_calls_follows_the_model() {
    for_seeds(3_000, |rng| {
        let (window, mut state, mut history) = (Window::default(), (Open::Nothing, false), vec![]);
        for _ in 0..60 {
            let rank = rng.usize(..2);
            let active = [Put(rank), Fence, Post, Wait, Start(rank), Complete];
            let passive =
                [Lock(rank), Unlock(rank), LockAll, UnlockAll, Flush(rank), FlushAll, Free];
            let call = pick(rng, &[&active[..], &passive].concat());
            let assertions = Assertions::from_bits_truncate(rng.u8(..)) & allowed(call);

            let next = follow(state.0, state.1, call, assertions);
            let outcome = window.call(call, assertions).map_err(|error| error.class());
            let expected = next.map(drop).ok_or(ErrorClass::RmaSync);
            assert_eq!(outcome, expected, "{call:?} after {history:?}");
            history.extend(next.map(|_| call));
            state = next.unwrap_or(state);
        }
    });
}

#[test]
fn a_refusal_names_the_call_and_the_epoch_in_its_way() {
    let cases: &[(&[Call], Call, &str)] = &[
        (&[], Put(1), "put to rank 1 is outside any access epoch to it"),
        (&[Fence, Post], Put(1), "put to rank 1 is outside any access epoch to it"),
        (&[Lock(0)], Unlock(1), "unlock of rank 1 needs a lock on it, and none is held"),
        (&[Fence], Flush(1), "flush of rank 1 needs a lock on it, and none is held"),
        (&[Lock(1)], Lock(1), "rank 1 is already locked by this process"),
        (&[Fence, Put(0)], Lock(1), "lock is not allowed while a fence epoch is open"),
        (&[Lock(0)], Fence, "fence is not allowed while a lock epoch is open"),
        (&[LockAll], Start(0), "start is not allowed while a lock-all epoch is open"),
        (&[Start(0)], LockAll, "lock-all is not allowed while a start epoch is open"),
        (&[Post], Free, "free is not allowed while a post epoch is open"),
        (&[Start(0)], Wait, "wait needs a post epoch, and none is open"),
        (&[Post], Complete, "complete needs a start epoch, and none is open"),
        (&[Lock(0)], UnlockAll, "unlock-all needs a lock-all epoch, and none is open"),
        (&[], FlushAll, "flush-all needs a lock epoch, and none is open"),
    ];
    for &(before, call, message) in cases {
        let outcome = Window::after(before).call(call, Assertions::empty());
        assert_refused(outcome, ErrorClass::RmaSync, message);
    }
}

#[test]
fn an_assertion_that_a_call_does_not_take_is_refused_by_name() {
    let calls = [
        (Fence, "fence"),
        (Post, "post"),
        (Start(0), "start"),
        (Lock(0), "lock"),
        (LockAll, "lock-all"),
    ];
    for (call, call_name) in calls {
        for (name, assertion) in (!allowed(call)).iter_names() {
            let message = format!("{call_name} does not take the assertion {name}");
            assert_refused(Window::default().call(call, assertion), ErrorClass::Assert, &message);
        }
    }
}

#[test]
fn an_unlock_releases_what_its_lock_took_and_nocheck_takes_nothing() {
    for kind in [LockKind::Shared, LockKind::Exclusive] {
        for assertions in [Assertions::empty(), Assertions::NOCHECK] {
            let taken = |kind| Ok((assertions != Assertions::NOCHECK).then_some(kind));
            let (epochs, target) = (Epochs::default(), Access::default());
            let held = epochs.check_lock(kind, 0, &target, assertions);
            epochs.locked(&target, held.unwrap());
            assert_eq!([held, target.check_unlock(0)], [taken(kind); 2]);

            let held = epochs.check_lock_all(assertions, false);
            epochs.locked_all(held.unwrap());
            assert_eq!([held, epochs.check_unlock_all()], [taken(LockKind::Shared); 2]);
        }
    }
}
