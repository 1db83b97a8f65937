//! The striped locks: accumulates on one element exclude each other, whatever their routes.

use std::cell::Cell;

use farside_shm::poll;
use model_std::model::{race, within};

use crate::job::{BYTES, Job, Memory, fetch_and_add};
use crate::{Model, model};

pub const MODELS: &[Model] = &[
    model!(direct_origins_exclude_each_other, 3,
        "adapters/shm/src/latch.rs" drop Store => Relaxed,
        "adapters/shm/src/latch.rs" try_lock Update => Relaxed,
    ),
    model!(a_direct_origin_excludes_a_ring_s_servers, 2,
        "adapters/shm/src/latch.rs" drop Store => Relaxed,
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
