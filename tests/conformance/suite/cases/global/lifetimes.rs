//! Freeing, forgetting and failing never leave farside at work on memory that has another use.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use farside::ErrorClass::{ProcFailed, Win};
use farside::global::{Batch, Pointer};

use super::{SEGMENTS, segment, team};
use crate::harness::{Board, Case, Flavor, Result, World, refused, system};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(SEGMENTS, freeing_waits_for_a_thread_that_is_using_the_segment).at(&[1, 2]),
        Case::each(SEGMENTS, a_fetch_outlasts_its_request_and_its_segment).at(&[2]),
        Case::each(SEGMENTS, forgotten_memory_goes_with_its_team).at(&[2]),
        Case::once(a_scope_that_unwinds_is_out_of_reach_and_hangs_nobody).at(&[2]).on_hosts(),
        Case::once(blocked_calls_name_a_killed_unit)
            .at(&[2, 3])
            .losing("rank 1 was killed by signal 9"),
    ]
}

/// A thread keeps writing through the newest pointer, while segments come and go under it.
fn freeing_waits_for_a_thread_that_is_using_the_segment(world: &World, flavor: Flavor) -> Result {
    const LEN: usize = 100_000;
    let team = team(world)?;
    let (newest, written) = (Mutex::new(Some(Pointer::<u8>::NULL)), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let ones = vec![1; LEN];
            while let Some(pointer) = { *newest.lock().expect("no panic") } {
                let mut units = [world.rank(), world.right()].into_iter();
                let put = |unit| match written.load(SeqCst) % 2 {
                    0 => team.put(&ones, pointer.with_unit(unit)),
                    _ => team.batch(|batch| batch.put(&ones, pointer.with_unit(unit))),
                };
                match units.try_for_each(put) {
                    Ok(()) => drop(written.fetch_add(1, SeqCst)),
                    Err(error) if error.class() == Win || pointer.is_null() => {
                        std::thread::yield_now()
                    }
                    Err(error) => panic!("{error:?}"),
                }
            }
        });
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            (0..20).try_for_each(|_| {
                let (used, before) = (segment::<u8>(&team, flavor, LEN)?, written.load(SeqCst));
                *newest.lock().expect("no panic") = Some(used.pointer());
                system::until(|| written.load(SeqCst) > before);
                // The memory's next use: the vector's, or that of a segment in the same place.
                let mut data = used.free()?;
                data.fill(0);
                let next = team.allocate::<u8>(LEN)?;
                std::thread::sleep(std::time::Duration::from_millis(1));
                assert!(data.into_iter().chain(next.view().to_vec()).all(|byte| byte == 0));
                Ok(())
            })
        }));
        *newest.lock().expect("no panic") = None;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn a_fetch_outlasts_its_request_and_its_segment(world: &World, flavor: Flavor) -> Result {
    let team = team(world)?;
    let [first, second] = [(); 2].map(|()| segment::<u8>(&team, flavor, 1));
    let (first, second) = (first?, second?);
    [&first, &second].iter().for_each(|segment| segment.view().store(0, 7));
    team.barrier()?;
    let (mut freed, mut unwound) = ([0], [0]);
    team.batch(|batch| {
        let request = batch.get(&mut freed, first.on(world.right()))?;
        let stale = first.own();
        batch.put(&[7], stale)?;
        first.free()?;
        // Neither this batch nor one inside it remembers the segment.
        let refuses = |batch: &Batch| refused(batch.put(&[1], stale), Win, "or was never made");
        team.batch(|inner| {
            [inner, batch].into_iter().for_each(refuses);
            inner.put(&[7], second.own())
        })?;
        refuses(batch);
        request.wait().map(drop)
    })?;
    let scope = AssertUnwindSafe(|| {
        team.batch::<()>(|batch| {
            let _ = batch.get(&mut unwound, second.on(world.right()))?;
            resume_unwind(Box::new("on purpose"))
        })
    });
    assert!(catch_unwind(scope).is_err());
    assert_eq!([freed, unwound], [[7], [7]]);
    Ok(())
}

fn forgotten_memory_goes_with_its_team(world: &World, flavor: Flavor) -> Result {
    let team = team(world)?;
    for len in [1, 300_000] {
        let forgotten = segment::<u8>(&team, flavor, len)?;
        let pointer = forgotten.on(world.right());
        std::mem::forget(forgotten);
        team.store(5, pointer)?;
        assert_eq!(team.load(pointer)?, 5);
    }
    std::mem::forget(team.allocate_local::<u8>(1)?);
    Ok(team.free()?)
}

fn a_scope_that_unwinds_is_out_of_reach_and_hangs_nobody(world: &World) -> Result {
    let (team, mut data, step) = (team(world)?, vec![0u8; 1 << 20], Board::new(world)?);
    let counter = team.allocate::<u64>(1)?;
    let scope = AssertUnwindSafe(|| {
        team.expose(&mut data, |segment| {
            if world.rank() == 0 {
                resume_unwind(Box::new("on purpose"));
            }
            let left = "rank 0 has left while others still needed it";
            refused(team.wait_for(counter.own(), 1), ProcFailed, left);
            step.await_count(1);
            for len in [1, 1 << 20] {
                assert!(team.put(&vec![1; len], segment.on(0)).is_err());
            }
            refused(team.barrier(), ProcFailed, left);
            Ok(())
        })
    });
    assert_eq!(catch_unwind(scope).is_err(), world.rank() == 0);
    step.raise();
    world.barrier()?;
    assert!(data.iter().all(|&byte| byte == 0));
    Ok(())
}

fn blocked_calls_name_a_killed_unit(world: &World) -> Result {
    const DIED: &str = "rank 1 has died";
    let teams = [(); 3].map(|()| team(world)).into_iter().collect::<Result<Vec<_>>>()?;
    let counters = [teams[0].allocate::<u64>(1)?, teams[1].allocate(1)?];
    world.lose_rank_1()?;
    std::thread::scope(|scope| {
        scope.spawn(|| refused(teams[0].wait_for(counters[0].own(), 1), ProcFailed, DIED));
        let poll = |()| teams[1].count(counters[1].own()).map(drop);
        scope.spawn(move || refused(std::iter::repeat(()).try_for_each(poll), ProcFailed, DIED));
        refused(teams[2].allocate::<u8>(1), ProcFailed, DIED);
    });
    Ok(())
}
