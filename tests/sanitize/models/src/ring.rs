//! The ring: whoever serves a batch, it is applied once, in order, and never to withdrawn memory.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use farside_core::ErrorClass;
use farside_core::transfer::{Action, Piece};
use farside_shm::{Exposure, Part, poll, start_progress_thread};
use model_std::model::{race, within};

use crate::job::{BYTES, Job, Memory, WORDS, fetch_and_add, put};
use crate::{Model, kernel, model};

pub const MODELS: &[Model] = &[
    model!(a_takeover_races_with_the_target, 2,
        "adapters/shm/src/ring/mod.rs" pass Store => Relaxed,
        "adapters/shm/src/ring/mod.rs" state Load => Relaxed,
    ),
    model!(servers_take_turns, 2,
        "adapters/shm/src/latch.rs" release Store => Relaxed,
    ),
    model!(a_new_lane_is_found, 2,
        "adapters/shm/src/ring/inbound.rs" announce Store => Relaxed,
    ),
    model!(threads_share_a_lane, 2,
        "adapters/shm/src/latch.rs" try_lock Update => Relaxed,
    ),
    model!(the_progress_thread_is_woken, 2,
        "adapters/shm/src/ring/outbound/takeover.rs" insist Fence => AcqRel,
    ),
    model!(the_target_shares_a_long_copy, 2,
        "adapters/shm/src/ring/mod.rs" pass Store => Relaxed,
    ),
    model!(a_bulk_put_is_served_in_place, 2,
        "adapters/shm/src/ring/mod.rs" state Load => Relaxed,
    ),
    model!(closing_waits_out_a_takeover, 2,
        "adapters/shm/src/latch.rs" is_free Load => Relaxed,
        "adapters/shm/src/latch.rs" try_lock Update => AcqRel,
    ),
    model!(closing_waits_out_a_long_copy, 2,
        "adapters/shm/src/latch.rs" try_lock Update => AcqRel,
    ),
    model!(detaching_waits_out_a_takeover, 2,
        "adapters/shm/src/ring/inbound.rs" quiesce Fence => AcqRel,
    ),
];

/// Long enough for batches of its own, and for the cross-memory calls.
const BULK: u64 = 8 << 10;
const LONG: u64 = 128 << 10;

/// Rank 0's memory, and rank 1's way to it through a lane that both know.
fn ring(len: u64, threads: bool) -> (Memory, &'static Exposure, &'static Part) {
    let (job, memory) = (Job::<2>::new(), Memory::new(len));
    let (exposure, [_, part]) = job.window(Some(memory), |_| false, threads);
    within(1, || put(part, 0));
    within(1, poll);
    within(0, poll);
    within(1, || part.complete(true)).unwrap();
    (memory, exposure, part)
}

fn put_ones(part: &Part, len: u64) -> farside_shm::Result<()> {
    static ONES: [u64; LONG as usize / 8] = [1; _];
    let piece = Piece::contiguous(0, len, ONES.as_ptr().cast(), null_mut());
    // SAFETY: the window is that long.
    unsafe { part.operate(Action::PUT, 0, &piece) }.and_then(|()| part.complete(true))
}

fn a_takeover_races_with_the_target() {
    let (memory, _, part) = ring(BYTES, false);
    let origin = || {
        assert_eq!(fetch_and_add(part, 1), Ok(0), "broken: the reply");
        assert_eq!(memory.read(), 1, "broken: applied once");
    };
    race(&[(1, &origin), (0, &poll)]);
    assert_eq!(memory.read(), 1, "broken: applied once");
}

fn servers_take_turns() {
    let (memory, _, part) = ring(BYTES, false);
    let origin = || {
        put(part, 5);
        part.dispatch();
        assert_eq!(fetch_and_add(part, 1), Ok(5), "broken: applied in order");
    };
    race(&[(1, &origin), (0, &poll)]);
    assert_eq!(memory.read(), 6, "broken: applied once");
}

fn a_new_lane_is_found() {
    let (job, memory) = (Job::<2>::new(), Memory::new(BYTES));
    let (exposure, [_, part]) = job.window(Some(memory), |_| false, false);
    let target = || {
        poll();
        exposure.close();
        memory.write(7);
    };
    race(&[(1, &|| drop(fetch_and_add(part, 1))), (0, &target)]);
    assert_eq!(memory.read(), 7, "broken: written after the close");
}

fn threads_share_a_lane() {
    let (memory, _, part) = ring(BYTES, true);
    let origin = || assert!(matches!(fetch_and_add(part, 1), Ok(0 | 1)), "broken: the reply");
    race(&[(1, &origin), (1, &origin)]);
    assert_eq!(memory.read(), 2, "broken: applied once");
}

fn the_progress_thread_is_woken() {
    let (memory, _, part) = ring(BYTES, false);
    kernel::CALLS_REFUSED.store(true, Relaxed);
    assert!(within(1, || part.needs_progress_thread()));
    race(&[(0, &|| start_progress_thread().unwrap()), (1, &|| drop(fetch_and_add(part, 1)))]);
    assert_eq!(memory.read(), 1, "broken: applied once");
}

fn the_target_shares_a_long_copy() {
    put_to_a_listener(LONG, 0);
}

fn a_bulk_put_is_served_in_place() {
    // So many go by the cross-memory calls before the ring has its turn.
    put_to_a_listener(BULK, 3);
}

fn put_to_a_listener(len: u64, earlier: usize) {
    let (memory, _, part) = ring(len, false);
    within(1, || (0..earlier).try_for_each(|_| put_ones(part, len))).unwrap();
    memory.write(0);
    let origin = || {
        put_ones(part, len).unwrap();
        assert_eq!(memory.read(), 1, "broken: the put is complete");
    };
    race(&[(1, &origin), (0, &poll)]);
}

/// Rank 0 takes its memory back and writes it, while rank 1 may still be at work on it.
fn withdraw(memory: Memory, origin: impl Fn() -> farside_shm::Result<()>, withdraw: impl Fn()) {
    let origin = || {
        let class = origin().err().map(|error| error.class());
        assert!(matches!(class, None | Some(ErrorClass::Win | ErrorClass::RmaRange)), "{class:?}");
    };
    let target = || {
        withdraw();
        memory.write(7);
    };
    race(&[(1, &origin), (0, &target)]);
    assert_eq!(memory.read(), 7, "broken: written after it was withdrawn");
}

fn closing_waits_out_a_takeover() {
    let (memory, exposure, part) = ring(BYTES, false);
    withdraw(memory, || fetch_and_add(part, 1).map(drop), || exposure.close());
}

fn closing_waits_out_a_long_copy() {
    let (memory, exposure, part) = ring(LONG, false);
    withdraw(memory, || put_ones(part, LONG), || exposure.close());
}

fn detaching_waits_out_a_takeover() {
    let (job, words) = (Job::<2>::new(), [1u64; WORDS]);
    let (exposure, [_, part]) = job.window(None, |_| false, false);
    let memory = Memory::private();
    // SAFETY: the memory is never freed.
    within(0, || unsafe { exposure.attach(memory.address, BYTES) }).unwrap();
    let put = || {
        let piece = Piece::contiguous(0, BYTES, words.as_ptr().cast(), null_mut());
        let bounds = memory.address..memory.address + BYTES;
        // SAFETY: the piece lies within the bounds.
        unsafe { part.operate_on_regions(Action::PUT, memory.address, bounds, piece)? };
        part.complete(true)
    };
    within(1, put).unwrap();
    within(0, poll);
    withdraw(memory, put, || exposure.detach(memory.address).unwrap());
}
