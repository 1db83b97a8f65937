//! Runs random programs on the core's engines, in one thread and a seeded order.
//!
//! Each [`rank`] runs a [`program`] of lock epochs. Its [`operation`]s cross a [`link`] to a
//! [`target`], and are also applied at once to a plain copy of the target's memory. The programs
//! have no races, so whatever the delays, the memory and all that is fetched must match the copy.

mod link;
mod operation;
mod program;
mod rank;
pub mod sending;
pub mod target;

use farside_core::engine::Batch;
use fastrand::Rng;

use crate::support::{for_seeds, pick};
use link::Link;
use rank::Rank;
use target::Target;

/// Whatever the scheduler can give a turn to.
#[derive(Clone, Copy)]
enum Actor {
    Program,
    RequestsOnTheWire(usize),
    Session(usize),
    RepliesOnTheWire(usize),
    Receiver(usize),
}

/// How often the runs met what they are meant to test.
#[derive(Debug, Default)]
struct Coverage {
    applied: u64,
    refused: u64,
    across_regions: u64,
    lock_waits: u64,
}

fn simulate<const FETCHES: usize, const LOCKS: usize>(
    rng: &mut Rng,
    buffer: usize,
    coverage: &mut Coverage,
) {
    let size = rng.usize(1..=4);
    let targets: Vec<_> = (0..size).map(|_| Target::random(rng)).collect();
    let programs: Vec<_> = (0..size).map(|_| program::random(rng, &targets, LOCKS)).collect();
    let mut ranks: Vec<_> = (programs.iter().enumerate())
        .map(|(rank, program)| {
            let links = targets.iter().map(|_| Link::<FETCHES, LOCKS>::new(buffer)).collect();
            Rank::new(rank, program, &targets, links)
        })
        .collect();

    // Each actor keeps one pace for the whole run, so that queues build up in front of slow ones.
    use Actor::*;
    let stages = [RequestsOnTheWire, Session, RepliesOnTheWire, Receiver];
    let of_one_rank = (0..size).flat_map(|to| stages.map(|stage| stage(to))).chain([Program]);
    let mut actors: Vec<_> = (0..size)
        .flat_map(|rank| of_one_rank.clone().map(move |actor| (rank, actor)))
        .map(|(rank, actor)| (rank, actor, pick(rng, &[1, 1, 2, 12])))
        .collect();

    let mut stalled = false;
    while !ranks.iter().all(Rank::is_done) {
        rng.shuffle(&mut actors);
        let mut moved = false;
        for &(rank, actor, delay) in &actors {
            if stalled || rng.u8(..delay) == 0 {
                moved |= ranks[rank].act(actor, rng, coverage);
            }
        }
        assert!(
            moved || !stalled,
            "deadlock: {:#?}",
            Vec::from_iter(ranks.iter().map(Rank::state))
        );
        stalled = !moved;
    }
    targets.iter().for_each(Target::assert_at_rest);
}

fn simulate_many<const FETCHES: usize, const LOCKS: usize>(buffer: impl Fn(&mut Rng) -> usize) {
    let (mut coverage, mut runs) = (Coverage::default(), 0);
    for_seeds(400, |rng| {
        let buffer = buffer(rng);
        simulate::<FETCHES, LOCKS>(rng, buffer, &mut coverage);
        runs += 1;
    });
    let Coverage { applied, refused, across_regions, lock_waits } = coverage;
    let rarest = applied.min(refused).min(across_regions).min(lock_waits);
    assert!(rarest >= runs / 2, "the programs have become too tame: {coverage:?}");
}

#[test]
fn programs_match_the_model_at_the_least_capacities() {
    simulate_many::<1, 1>(|_| Batch::MIN);
}

#[test]
fn programs_match_the_model_with_small_buffers_of_any_size() {
    simulate_many::<2, 2>(|rng| Batch::MIN + rng.usize(..200));
}

#[test]
fn programs_match_the_model_when_many_requests_share_a_batch() {
    simulate_many::<16, 2>(|_| 2048);
}
