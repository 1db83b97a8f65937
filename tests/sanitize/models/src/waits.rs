//! Fences, post and complete, and the bell: what came before is seen, and no sleeper is missed.

use std::sync::atomic::Ordering::{Acquire, Release};

use farside_shm::{Barrier, Signal, wait};
use model_std::model::race;
use model_std::sync::atomic::AtomicBool;

use crate::job::{BYTES, Job, Memory, fetch_and_add, put};
use crate::{Model, model};

pub const MODELS: &[Model] = &[
    model!(fences_separate_epochs, 2,
        "adapters/shm/src/group/synchronize.rs" pass Update => Relaxed,
        "adapters/shm/src/group/synchronize.rs" pass Load => Relaxed,
        "adapters/shm/src/group/synchronize.rs" pass Update => AcqRel,
    ),
    model!(a_fence_of_three_wakes_both_sleepers, 2,
        "adapters/shm/src/group/synchronize.rs" pass Update => AcqRel,
    ),
    model!(a_rank_in_a_fence_serves_its_ring, 2,
        "adapters/shm/src/ring/mod.rs" pass Store => Relaxed,
    ),
    model!(a_fast_rank_overwrites_no_mailbox, 2,
        "adapters/shm/src/group/synchronize.rs" all_gather Store => Relaxed,
        "adapters/shm/src/group/synchronize.rs" all_gather Fence => AcqRel,
    ),
    model!(post_and_complete_hand_the_window_over, 2,
        "adapters/shm/src/group/synchronize.rs" signal Fence => AcqRel,
        "adapters/shm/src/group/synchronize.rs" signal Store => Relaxed,
        "adapters/shm/src/group/synchronize.rs" is_signalled Load => Relaxed,
    ),
    model!(a_target_applies_what_was_posted_before_a_complete, 2,
        "adapters/shm/src/group/synchronize.rs" signal Store => Relaxed,
    ),
    model!(a_sleeper_is_woken, 4,
        "adapters/shm/src/wait.rs" wake Fence => AcqRel,
    ),
];

fn fences_separate_epochs() {
    let (job, memory) = (Job::<2>::new(), Memory::new(BYTES));
    let (groups, (_, parts)) = (job.groups(0), job.window(Some(memory), |_| true, false));
    let fence = |rank: usize| groups[rank].barrier(Barrier::Outer).unwrap();
    let target = || {
        memory.write(1);
        fence(0);
        fence(0);
        assert_eq!(memory.read(), 2, "broken: the put is complete");
    };
    let origin = || {
        fence(1);
        put(parts[1], 2);
        fence(1);
    };
    race(&[(0, &target), (1, &origin)]);
}

fn a_fence_of_three_wakes_both_sleepers() {
    let (groups, memory) = (Job::<3>::new().groups(0), Memory::new(BYTES));
    let rank = |rank: usize| {
        if rank == 1 {
            memory.write(1);
        }
        groups[rank].barrier(Barrier::Outer).unwrap();
        assert_eq!(memory.read(), 1, "broken: a rank passed early");
    };
    race(&[(0, &|| rank(0)), (1, &|| rank(1)), (2, &|| rank(2))]);
}

fn a_rank_in_a_fence_serves_its_ring() {
    let (job, memory) = (Job::<2>::new(), Memory::new(BYTES));
    let (groups, (_, [_, part])) = (job.groups(0), job.window(Some(memory), |_| false, false));
    let target = || {
        groups[0].barrier(Barrier::Outer).unwrap();
        assert_eq!(memory.read(), 1, "broken: applied once");
    };
    let origin = || {
        assert_eq!(fetch_and_add(part, 1), Ok(0), "broken: the reply");
        groups[1].barrier(Barrier::Outer).unwrap();
    };
    race(&[(0, &target), (1, &origin)]);
}

fn a_fast_rank_overwrites_no_mailbox() {
    let groups = Job::<2>::new().groups(0);
    let rank = |rank: u8| {
        for round in [10, 20] {
            let mut all = [0; 2];
            groups[usize::from(rank)].all_gather(&[round + rank], &mut all).unwrap();
            assert_eq!(all, [round, round + 1], "broken: the all-gather");
        }
    };
    race(&[(0, &|| rank(0)), (1, &|| rank(1))]);
}

fn post_and_complete_hand_the_window_over() {
    let (job, memory) = (Job::<2>::new(), Memory::new(BYTES));
    let (groups, (_, parts)) = (job.groups(0), job.window(Some(memory), |_| true, false));
    let target = || {
        memory.write(1);
        groups[0].signal(Signal::Post, 1);
        groups[0].take(Signal::Complete, 1).unwrap();
        assert_eq!(memory.read(), 2, "broken: the put is complete");
    };
    let origin = || {
        groups[1].take(Signal::Post, 0).unwrap();
        put(parts[1], 2);
        groups[1].signal(Signal::Complete, 0);
    };
    race(&[(0, &target), (1, &origin)]);
}

fn a_target_applies_what_was_posted_before_a_complete() {
    let (job, memory) = (Job::<2>::new(), Memory::new(BYTES));
    let (groups, (_, [_, part])) = (job.groups(0), job.window(Some(memory), |_| false, false));
    let origins_part = job.part_of(1, 0);
    let target = || {
        groups[0].take(Signal::Complete, 1).unwrap();
        origins_part.settle().unwrap();
        assert_eq!(memory.read(), 2, "broken: the put is complete");
    };
    let origin = || {
        put(part, 2);
        part.post().unwrap();
        groups[1].signal(Signal::Complete, 0);
        part.complete(true).unwrap();
    };
    race(&[(0, &target), (1, &origin)]);
}

/// Between two threads of a process, whose condition is not SeqCst itself.
fn a_sleeper_is_woken() {
    let (_job, ready) = (Job::<1>::new(), AtomicBool::new(false));
    let waker = || {
        ready.store(true, Release);
        wait::wake();
    };
    race(&[(0, &|| wait::block(|| ready.load(Acquire), || Ok(())).unwrap()), (0, &waker)]);
}
