//! The striped locks: accumulates on one element exclude each other, whatever their routes.

use std::cell::Cell;

use farside_shm::{Guard, Part, poll};
use model_std::model::{race, within};

use crate::job::{BYTES, Job, Memory, fetch_and_add};
use crate::{Model, model};

pub const MODELS: &[Model] = &[
    model!(direct_origins_exclude_each_other, 3,
        "adapters/shm/src/latch.rs" release Store => Relaxed,
        "adapters/shm/src/latch.rs" try_lock Update => Relaxed,
    ),
    model!(a_direct_origin_excludes_a_ring_s_servers, 2,
        "adapters/shm/src/latch.rs" release Store => Relaxed,
    ),
    model!(closing_waits_out_a_lone_visitor, 3,
        "adapters/shm/src/stripes.rs" try_visit Fence => AcqRel,
        "adapters/shm/src/stripes.rs" fence_all_processes Fence => AcqRel,
        "adapters/shm/src/latch.rs" release Store => Relaxed,
    ),
    model!(closing_waits_out_the_processor_s_atomics, 3,
        "adapters/shm/src/stripes.rs" try_visit Fence => AcqRel,
        "adapters/shm/src/latch.rs" is_free Load => Relaxed,
    ),
    model!(a_stripe_opens_while_another_rank_wants_it, 3,
        "adapters/shm/src/stripes.rs" try_visit Fence => AcqRel,
    ),
];

fn direct_origins_exclude_each_other() {
    let (job, memory) = (Job::<2>::new(), Memory::new(BYTES));
    let ((_, parts), seen) = (job.window(Some(memory), |_| true, false), Cell::new(0));
    let add = |rank: usize| {
        let old = fetch_and_add(parts[rank], 1).unwrap();
        seen.set(seen.get() | 1 << old);
    };
    race(&[(0, &|| add(0)), (1, &|| add(1))]);
    assert_eq!((memory.read(), seen.get()), (2, 0b11), "broken: atomicity");
}

/// Rank 1's batch is served by rank 0 or by itself, while rank 2 uses loads and stores.
fn a_direct_origin_excludes_a_ring_s_servers() {
    let (job, memory) = (Job::<3>::new(), Memory::new(BYTES));
    let (_, parts) = job.window(Some(memory), |rank| rank != 1, false);
    within(1, || fetch_and_add(parts[1], 0)).unwrap();
    within(0, poll);
    let add =
        |rank: usize| assert!(fetch_and_add(parts[rank], 1).unwrap() < 2, "broken: the reply");
    race(&[(1, &|| add(1)), (2, &|| add(2)), (0, &poll)]);
    assert_eq!(memory.read(), 2, "broken: atomicity");
}

/// Has `ranks` take turns at the first element until its stripe is open, and says how many that took.
fn open(parts: [&Part; 2], ranks: &[usize], most: usize) -> usize {
    let closed = |&&rank: &&usize| within(rank, || parts[rank].try_visit(0, 8).is_none());
    let enter = |&rank: &usize| drop(within(rank, || parts[rank].try_guard(0, 1, 8)));
    ranks.iter().cycle().take(most).take_while(closed).map(enter).count()
}

/// Rank 1 updates the first element in whichever way the stripe allows, while rank 0 needs its lock.
fn visit_against_lock(memory: Memory, [locker, visitor]: [&Part; 2]) {
    let added = Cell::new(1);
    let visit = || match visitor.try_guard(0, 1, 8) {
        Some(Guard::Alone(_held)) => memory.write(memory.read() + 1),
        // Like a read, an atomic update may meet others of its kind, but no plain write.
        Some(Guard::Shared(_seated)) => {
            memory.read();
            added.set(0);
        }
        None => _ = fetch_and_add(visitor, 1).unwrap(),
    };
    race(&[(1, &visit), (0, &|| _ = fetch_and_add(locker, 1).unwrap())]);
    assert_eq!(memory.read(), 1 + added.get(), "broken: atomicity");
}

fn mapped() -> (Memory, [&'static Part; 2]) {
    let (job, memory) = (Job::<2>::new(), Memory::new(BYTES));
    (memory, job.window(Some(memory), |_| true, false).1)
}

/// More turns than open a stripe.
const MANY: usize = 10_000;
/// A block of this size has a stripe to itself.
const STRIPE: u64 = 16 << 10;

fn closing_waits_out_a_lone_visitor() {
    let (memory, parts) = mapped();
    open(parts, &[1], MANY);
    assert!(matches!(within(1, || parts[1].try_visit(0, 8)), Some(Guard::Alone(_))));
    visit_against_lock(memory, parts);
}

fn closing_waits_out_the_processor_s_atomics() {
    let (memory, parts) = mapped();
    open(parts, &[0, 1], MANY);
    assert!(matches!(within(1, || parts[1].try_visit(0, 8)), Some(Guard::Shared(_))));
    visit_against_lock(memory, parts);
}

fn a_stripe_opens_while_another_rank_wants_it() {
    let (job, memory) = (Job::<2>::new(), Memory::new(STRIPE));
    let [parts, spare] =
        [memory, Memory::new(STRIPE)].map(|it| job.window(Some(it), |_| true, false).1);
    // Another stripe shows how many turns it takes.
    open(parts, &[1], open(spare, &[1], MANY) - 1);
    assert!(within(1, || parts[1].try_visit(0, 8).is_none()));
    visit_against_lock(memory, parts);
}
