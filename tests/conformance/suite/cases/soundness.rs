//! Safe code that tries to reach memory which it must not: by panicking, racing, forging pointers,
//! and supplying a communicator that is wrong.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;

use farside::ErrorClass::{Other, Rank};
use farside::LockKind::Shared;
use farside::global::{Pointer, Team};
use farside::raw::Communicator;
use farside::{Job, Op};

use crate::harness::world::Ranks;
use crate::harness::{Board, Case, Flavor, Result, World, noise, refused};

pub fn cases() -> Vec<Case> {
    vec![
        Case::once(a_communicator_that_mixes_records_up_is_refused).on_hosts().at(&[3]),
        Case::each(Flavor::TYPED, a_slice_does_not_change_under_racing_origins).at(&[3]),
        Case::once(a_fetch_does_not_outlive_an_epoch_that_panics).on_hosts().at(&[2, 3]),
        Case::once(a_fetch_does_not_outlive_a_batch_that_panics).on_hosts().at(&[2, 3]),
        Case::once(a_thread_cannot_reach_a_vector_that_was_given_back).on_hosts().at(&[1, 3]),
        Case::once(a_forged_pointer_stays_inside_its_segment).on_hosts().at(&[1, 3]),
    ]
}

fn a_communicator_that_mixes_records_up_is_refused(world: &World) -> Result {
    struct Faulty<'a> {
        ranks: Ranks<'a>,
        rank: usize,
        /// The all-gathers that work before `spoil` gets at one, and at its records' length.
        good_rounds: Cell<usize>,
        spoil: fn(&mut [u8], usize),
    }

    impl Communicator for Faulty<'_> {
        fn rank(&self) -> usize {
            self.rank
        }

        fn size(&self) -> usize {
            self.ranks.size()
        }

        fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> farside::Result<()> {
            self.ranks.all_gather(mine, all)?;
            match self.good_rounds.get() {
                0 => (self.spoil)(all, mine.len()),
                left => self.good_rounds.set(left - 1),
            }
            Ok(())
        }
    }

    let job = |rank, good_rounds: usize, spoil| {
        Job::over(&Faulty { ranks: Ranks(world), rank, good_rounds: good_rounds.into(), spoil })
    };
    let faults: [fn(&mut [u8], usize); 3] =
        [|all, len| all.rotate_left(len), |all, _| all.fill(0), |all, _| all[3] ^= 1];
    // The first round has the processes' pages, and on one node the second has the group's block.
    for (good_rounds, spoil) in faults.into_iter().flat_map(|spoil| [(0, spoil), (1, spoil)]) {
        let message = "all-gather did not put rank 0's bytes in their place";
        refused(job(world.rank(), good_rounds, spoil), Other, message);
    }
    refused(job(3, 0, faults[0]), Rank, "has 3 ranks, and calls this one 3");
    Ok(())
}

fn a_slice_does_not_change_under_racing_origins(world: &World, flavor: Flavor) -> Result {
    const ROUNDS: u64 = 50;
    let (mut window, parts) = flavor.window::<u64>(world, 64)?;
    let (first, ones) = (parts.at(0, 0), [1; 64]);
    for _ in 0..ROUNDS {
        match world.rank() {
            0 => {
                let mut slice = parts.local(&mut window)?;
                let before = slice.to_vec();
                slice.fill(u64::MAX);
                // Lets the origins run, and has this rank serve whatever they have sent.
                std::thread::yield_now();
                farside::raw::poll();
                assert_eq!(*std::hint::black_box(&mut *slice), [u64::MAX; 64]);
                slice.copy_from_slice(&before);
            }
            1 => window.lock(Shared, 0, |epoch| epoch.accumulate(&ones, Op::Sum, 0, first))?,
            _ => window.lock_all(|epoch| epoch.accumulate(&ones, Op::Sum, 0, first))?,
        }
    }
    world.barrier()?;
    let expected = if world.rank() == 0 { 2 * ROUNDS } else { 0 };
    assert_eq!(*parts.local(&mut window)?, [expected; 64]);
    Ok(())
}

/// Has rank 0 `fetch` into a buffer and panic, while the other ranks make no call. Once the panic has
/// been caught, nothing may write to the buffer, however much traffic follows.
fn panicking(world: &World, fetch: impl FnOnce(&mut [u8]) -> farside::Result<()>) -> Result {
    let (other, caught) = (world.create(vec![0u8])?, Board::new(world)?);
    if world.rank() == 0 {
        let mut buffer = vec![0; 1000];
        assert!(catch_unwind(AssertUnwindSafe(|| fetch(&mut buffer))).is_err());
        buffer.fill(1);
        caught.raise();
        other.lock(Shared, world.last(), |epoch| epoch.get(&mut [0], world.last(), 0))?;
        assert_eq!(*std::hint::black_box(&mut *buffer), [1; 1000]);
    }
    caught.await_count(1);
    Ok(world.barrier()?)
}

fn a_fetch_does_not_outlive_an_epoch_that_panics(world: &World) -> Result {
    // The lock has yet to be asked for, or is held.
    for held in [false, true] {
        let window = world.create(vec![7u8; 1000])?;
        panicking(world, |buffer| {
            window.lock(Shared, world.last(), |epoch| {
                if held {
                    epoch.flush(world.last())?;
                }
                let _under_way = epoch.rget(buffer, world.last(), 0)?;
                resume_unwind(Box::new("on purpose"))
            })
        })?;
        assert!(window.free().is_err());
    }
    Ok(())
}

fn a_fetch_does_not_outlive_a_batch_that_panics(world: &World) -> Result {
    let team = Team::with_pool(world, 0)?;
    let segment = team.register(vec![7u8; 1000])?;
    panicking(world, |buffer| {
        team.batch(|batch| {
            let _under_way = batch.get(buffer, segment.on(world.last()))?;
            resume_unwind(Box::new("on purpose"))
        })
    })?;
    assert_eq!(segment.free()?, [7; 1000]);
    Ok(())
}

fn a_thread_cannot_reach_a_vector_that_was_given_back(world: &World) -> Result {
    let team = &Team::with_pool(world, 0)?;
    for unit in [world.rank(), world.right()].repeat(5) {
        let segment = team.register(vec![0u64; 100])?;
        let (pointer, (started, start)) = (segment.on(unit), mpsc::channel());
        let data = std::thread::scope(|scope| {
            scope.spawn(move || {
                let put = || team.batch(|batch| batch.put(&[1; 100], pointer));
                started.send(put()).expect("the owner waits");
                while put().and_then(|()| team.accumulate(&[1], Op::Sum, pointer)).is_ok() {
                    std::thread::yield_now();
                }
            });
            start.recv().expect("the thread runs")?;
            segment.free().map(|mut data| {
                data.fill(0);
                data
            })
        })?;
        team.barrier()?;
        assert_eq!(data, [0; 100]);
    }
    Ok(())
}

fn a_forged_pointer_stays_inside_its_segment(world: &World) -> Result {
    let (team, mut memory) = (Team::with_pool(world, 0)?, [0u8; 300]);
    let accepted = team.expose(&mut memory[100..200], |segment| {
        let real = bytemuck::cast::<_, u128>(segment.on(world.right()));
        let flipped = (0..u128::BITS).map(|bit| real ^ 1 << bit);
        let random = (0..100).map(|seed| bytemuck::pod_read_unaligned(&noise(seed, 16)));
        let mut accepted = 0;
        for forged in flipped.chain(random).chain([0, u128::MAX]) {
            let forged: Pointer<u8> = bytemuck::cast(forged);
            let outcomes = [
                team.put(&[1; 60], forged),
                team.batch(|batch| batch.put(&[1; 60], forged)),
                team.accumulate(&[1; 60], Op::Bor, forged),
                team.get(&mut [0; 60], forged),
            ];
            assert!(outcomes.iter().all(|each| each.is_ok() == outcomes[0].is_ok()), "{forged:?}");
            accepted += usize::from(outcomes[0].is_ok() && forged.unit() == world.right());
        }
        Ok(accepted)
    })?;
    // Those whose offset is 1, 2, 4, 8, 16 or 32.
    assert_eq!(accepted, 6);
    assert_eq!([&memory[..100], &memory[200..]], [[0; 100]; 2]);
    Ok(())
}
