//! Every operation on global pointers, blocking and in a batch.

use farside::ErrorClass::{Count, Op as UndefinedOp};
use farside::global::Pointer;
use farside::{Layout, Op};

use super::{SEGMENTS, segment, team};
use crate::harness::{Board, Case, Flavor, Result, Target, World, noise, refused, same};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(SEGMENTS, a_blocking_operation_is_complete_on_return).at(&[2]),
        Case::each(SEGMENTS, operations_and_layouts_give_the_right_values),
        Case::each(SEGMENTS, a_batch_completes_everything_that_it_started),
        Case::once(threads_batch_on_many_segments_at_once).at(&[2]).on_hosts(),
        Case::each(SEGMENTS, atomics_lose_nothing_among_units_and_threads).at(&[1, 3]),
        Case::each(SEGMENTS, pointers_can_be_swapped_atomically).at(&[3]).on_hosts(),
    ]
}

fn a_blocking_operation_is_complete_on_return(world: &World, flavor: Flavor) -> Result {
    const LEN: usize = 200_000;
    let (team, step) = (team(world)?, Board::new(world)?);
    let bytes = segment::<u8>(&team, flavor, LEN)?;
    // Unit 0 makes no call: it only looks at its memory.
    for (round, len) in [1, 8, 5000, LEN].into_iter().enumerate() {
        step.await_count(2 * round);
        if world.rank() == 1 {
            team.put(&noise(round, len), bytes.on(0))?;
            team.accumulate(&[0xff], Op::Bxor, bytes.on(0))?;
        } else {
            step.await_count(2 * round + 1);
            let mut expected = noise(round, len);
            expected[0] ^= 0xff;
            same(&bytes.view().slice(..len).to_vec(), &expected, "the target");
        }
        step.raise();
    }
    Ok(())
}

fn operations_and_layouts_give_the_right_values(world: &World, flavor: Flavor) -> Result {
    let team = team(world)?;
    let (_before, words) = (team.allocate::<u8>(1)?, segment::<i64>(&team, flavor, 8)?);
    let (at, mut found) = (words.on(world.right()), [0; 3]);
    team.put(&[1, 2, 3], at.add(1))?;
    team.accumulate(&[10, 20], Op::Sum, at.add(2))?;
    team.get_accumulate(&[2, 2, 2], &mut found, Op::Prod, at.add(1))?;
    assert_eq!(found, [1, 12, 23]);
    assert_eq!(team.fetch_and_op(50, Op::Max, at.add(3))?, 46);
    assert_eq!((team.compare_and_swap(1, 5, at)?, team.compare_and_swap(0, 6, at)?), (0, 0));
    team.get(&mut found, at)?;
    assert_eq!((found, team.load(at.add(3))?), ([6, 2, 24], 50));

    let (three, back) = (Layout::contiguous(3)?, Layout::strided(3, 1, -2)?);
    team.put_with(&[7, 8, 9], &three, at.add(7), &back)?;
    team.accumulate_with(&[1, 1, 1], &three, Op::Sum, at.add(7), &back)?;
    team.get_with(&mut found, &three, at.add(7), &back)?;
    assert_eq!(found, [8, 9, 10]);
    team.get_accumulate_with(
        (&[1, 2, 3], &three),
        (&mut found, &three),
        Op::Replace,
        at.add(4),
        &back,
    )?;
    assert_eq!(found, [0, 24, 6]);

    refused(
        team.get_accumulate(&[1], &mut found, Op::Sum, at),
        Count,
        "sends 1 elements but fetches 3",
    );
    refused(team.put_with(&[1; 3], &three, at, &Layout::contiguous(0)?), Count, "of 0 bytes");
    refused(team.accumulate(&[1.0f64], Op::Band, at.cast()), UndefinedOp, "on f64 elements");
    team.barrier()?;
    assert_eq!(words.view().to_vec(), [3, 2, 2, 10, 1, 9, 0, 8]);
    Ok(())
}

fn a_batch_completes_everything_that_it_started(world: &World, flavor: Flavor) -> Result {
    let (team, units) = (team(world)?, world.size());
    let (slots, words) =
        (segment::<usize>(&team, flavor, units)?, segment::<u64>(&team, flavor, 6)?);
    team.batch(|batch| {
        (0..units).try_for_each(|unit| {
            batch.put(&[unit + world.rank()], slots.on(unit).add(world.rank()))
        })
    })?;
    // This barrier is the job's, which completes nothing.
    world.barrier()?;
    assert!(slots.view().to_vec().into_iter().eq(world.rank()..world.rank() + units));

    let (at, two, odd) =
        (words.on(world.right()), Layout::contiguous(2)?, Layout::strided(2, 1, 2)?);
    let (mut got, mut waited, mut summed, mut strided, mut both) =
        ([0; 2], [0], [0], [0; 2], [0; 2]);
    let (mut fetched, mut swapped) = (0, 0);
    team.batch(|batch| {
        batch.put(&[1, 2], at)?;
        batch.put_with(&[3, 5], &two, at.add(3), &odd)?;
        batch.flush()?;
        let _ = batch.get(&mut got, at)?;
        let _ = batch.get_with(&mut strided, &two, at.add(3), &odd)?;
        let request = batch.get(&mut waited, at.add(5))?;
        while !request.test()? {}
        assert_eq!(request.wait()?, [5]);
        // Accumulates to one place keep their order.
        batch.accumulate(&[10], Op::Sum, at.add(2))?;
        batch.accumulate_with(&[2, 4], &two, Op::Sum, at.add(2), &odd)?;
        let _ = batch.get_accumulate(&[2], &mut summed, Op::Prod, at.add(2))?;
        let _ = batch.fetch_and_op(1, &mut fetched, Op::Sum, at.add(2))?;
        let _ = batch.compare_and_swap(25, 26, &mut swapped, at.add(2))?;
        batch
            .get_accumulate_with((&[], &two), (&mut both, &two), Op::NoOp, at.add(2), &odd)
            .map(drop)
    })?;
    assert_eq!(
        (got, strided, summed, fetched, swapped, both),
        ([1, 2], [3, 5], [12], 24, 25, [26, 4])
    );
    Ok(())
}

/// Each thread's flush also goes over, and forgets, the windows that the other has touched.
fn threads_batch_on_many_segments_at_once(world: &World) -> Result {
    const SEGMENTS: usize = 40;
    let team = team(world)?;
    let segments = (0..SEGMENTS).map(|index| team.register(vec![index]));
    let segments: Vec<_> = segments.collect::<farside::Result<_>>()?;
    let turn = |_| {
        let mut found = [[usize::MAX]; SEGMENTS];
        team.batch(|batch| {
            let mut each = found.iter_mut().zip(&segments);
            each.try_for_each(|(found, segment)| {
                batch.get(found, segment.on(world.right())).map(drop)
            })
        })?;
        assert_eq!(found, std::array::from_fn(|index| [index]));
        Ok::<(), farside::Error>(())
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| (0..100).try_for_each(turn));
        (0..100).try_for_each(turn).and(other.join().expect("no panic"))
    })?;
    Ok(())
}

fn atomics_lose_nothing_among_units_and_threads(world: &World, flavor: Flavor) -> Result {
    const TURNS: u64 = 200;
    let team = team(world)?;
    for target in Target::ALL {
        let words = segment::<u64>(&team, flavor, 2)?;
        let turn = |_| {
            team.batch(|batch| batch.accumulate(&[1, 1], Op::Sum, words.on(0)))?;
            let mut seen = team.fetch_and_op(1, Op::Sum, words.on(0))?;
            while let found = team.compare_and_swap(seen, seen + 1, words.on(0))?
                && found != seen
            {
                seen = found;
            }
            Ok(())
        };
        world.with_target(target, || {
            std::thread::scope(|scope| {
                let other = scope.spawn(|| (0..TURNS).try_for_each(turn));
                (0..TURNS).try_for_each(turn).and(other.join().expect("no panic"))
            })
        })?;
        let (turns, mut found) = (2 * TURNS * world.origins(target).len() as u64, [0; 2]);
        team.get(&mut found, words.on(0))?;
        assert_eq!(found, [3 * turns, turns]);
    }
    Ok(())
}

fn pointers_can_be_swapped_atomically(world: &World, flavor: Flavor) -> Result {
    const NODES: usize = 100;
    let team = team(world)?;
    // A stack, each of whose nodes holds only the pointer to the next.
    let (head, nodes) = (segment::<Pointer<()>>(&team, flavor, 1)?, segment(&team, flavor, NODES)?);
    for node in (0..NODES).map(|index| nodes.own().add(index)) {
        let mut next = Pointer::NULL;
        while let found = team.compare_and_swap(next, node.cast(), head.on(0))?
            && found != next
        {
            next = found;
            team.store(next, node)?;
        }
    }
    team.barrier()?;
    let follow = |node: &Pointer<()>| team.load(node.cast::<Pointer<()>>()).ok();
    assert_eq!(
        std::iter::successors(Some(team.load(head.on(0))?), follow).count(),
        NODES * world.size() + 1
    );
    Ok(())
}
