//! Locks exclude, are granted in turn, and need nothing from their target.

use farside::LockKind::{self, Exclusive, Shared};
use farside::{Epoch, Op};

use crate::harness::{Board, Bytes, Case, Flavor, NONE, Result, Target, World, counter};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(Flavor::TYPED, an_exclusive_lock_excludes_ranks_and_threads),
        Case::each(Flavor::TYPED, a_reader_never_sees_a_writer_at_work).at(&[2, 3, 8]),
        Case::each(Flavor::TYPED, locks_are_granted_in_turn_and_readers_together).at(&[3, 8]),
        Case::each(Flavor::TYPED, lock_alls_do_not_deadlock_behind_writers).at(&[8]),
        Case::once(a_flush_of_all_waits_for_no_other_threads_lock).on_hosts().at(&[2]),
        Case::once(a_raw_flush_of_all_waits_for_no_unused_lock).on_hosts().at(&[2]),
        Case::each(Flavor::TYPED, locks_on_different_ranks_nest).at(&[2, 3, 8]),
        Case::each(Flavor::TYPED, a_lock_all_sends_nothing_to_untouched_ranks).at(&[3]),
    ]
}

fn an_exclusive_lock_excludes_ranks_and_threads(world: &World, flavor: Flavor) -> Result {
    const THREADS: usize = 2;
    let (mut window, parts) = flavor.window::<usize>(world, 1)?;
    let (rounds, mut expected) = (48 / world.size(), 0);
    // Not atomic, so that only the lock keeps the count right.
    let increment = |_| {
        window.lock(Exclusive, 0, |epoch| {
            let mut count = [0];
            epoch.get(&mut count, 0, parts.at(0, 0))?;
            epoch.put(&[count[0] + 1], 0, parts.at(0, 0))
        })
    };
    for target in Target::ALL {
        world.with_target(target, || {
            std::thread::scope(|scope| {
                let threads =
                    [(); THREADS].map(|()| scope.spawn(|| (0..rounds).try_for_each(increment)));
                threads.into_iter().try_for_each(|thread| thread.join().expect("no panic"))
            })
        })?;
        expected += THREADS * rounds * world.origins(target).len();
    }
    assert_eq!(parts.local(&mut window)?[0], if world.rank() == 0 { expected } else { 0 });
    Ok(())
}

fn a_reader_never_sees_a_writer_at_work(world: &World, flavor: Flavor) -> Result {
    let (mut window, parts) = flavor.window::<usize>(world, 2)?;
    let [first, second] = [0, 1].map(|index| parts.at(0, index));
    for round in (world.rank()..120).step_by(world.size()) {
        let mut pair = [0; 2];
        match round / world.size() % 3 {
            _ if world.rank() == 0 => {
                let mut local = parts.local(&mut window)?;
                pair.copy_from_slice(&local);
                local[0] = round;
                std::thread::yield_now();
                local[1] = round;
            }
            0 => window.lock(Shared, 0, |epoch| epoch.get(&mut pair, 0, first))?,
            1 => window.lock_all(|epoch| epoch.get(&mut pair, 0, first))?,
            _ => window.lock(Exclusive, 0, |epoch| {
                epoch.put(&[round], 0, first)?;
                epoch.flush(0)?;
                std::thread::yield_now();
                epoch.put(&[round], 0, second)
            })?,
        }
        assert_eq!(pair[0], pair[1]);
    }
    Ok(())
}

/// Makes ranks ask for their locks in rank order, while rank 0 holds one.
struct Queue(Board);

impl Queue {
    /// Runs each rank's `work` once the rank before it is in line. Rank 0 begins.
    fn in_turn<T>(&self, rank: usize, work: impl FnOnce() -> T) -> T {
        self.0.await_count(rank);
        if rank == 0 { work() } else { self.0.raise_once_in_line(work) }
    }

    /// For rank 0, while it holds its lock: lets the others ask, and waits until all have.
    fn await_all(&self, world: &World) {
        self.0.raise();
        self.0.await_count(world.size());
    }
}

fn locks_are_granted_in_turn_and_readers_together(world: &World, flavor: Flavor) -> Result {
    // Rank 2 could share the lock with rank 0, but must not overtake the writer between them.
    const KINDS: [LockKind; 8] =
        [Shared, Exclusive, Shared, Shared, Shared, Exclusive, Exclusive, Shared];
    let (window, _) = flavor.window::<u8>(world, 1)?;
    let (queue, granted, rank) = (Queue(Board::new(world)?), Board::new(world)?, world.rank());
    let together = if (2..5).contains(&rank) { 2..world.size().min(5) } else { rank..rank + 1 };
    let hold = |epoch: &Epoch<'_, u8, _>| {
        if !world.is_near(flavor, 0) {
            epoch.flush(0)?;
        }
        let place = granted.raise();
        assert!(together.contains(&place), "rank {rank} was granted in place {place}");
        granted.await_count(together.end);
        if rank == 0 {
            queue.await_all(world);
        }
        assert_eq!(granted.count(), together.end, "a lock was granted beside rank {rank}'s");
        Ok(())
    };
    Ok(queue.in_turn(rank, || window.lock(KINDS[rank], 0, hold))?)
}

fn lock_alls_do_not_deadlock_behind_writers(world: &World, flavor: Flavor) -> Result {
    let (mut window, parts) = flavor.window::<u8>(world, 1)?;
    let (queue, rank) = (Queue(Board::new(world)?), world.rank());
    if rank == 0 {
        window.lock(Shared, 0, |_| {
            window.lock(Shared, 7, |epoch| {
                epoch.flush(7)?;
                queue.await_all(world);
                Ok(())
            })
        })?;
    } else {
        // Writers wait at the two ends, with lock-alls between them.
        let end = if rank % 4 == 1 { 7 } else { 0 };
        let add = |epoch: &Epoch<'_, u8, _>| epoch.accumulate(&[1], Op::Sum, end, parts.at(end, 0));
        queue.in_turn(rank, || match rank % 2 {
            1 => window.lock(Exclusive, end, add),
            _ => window.lock_all(add),
        })?;
    }
    world.barrier()?;
    assert_eq!(parts.local(&mut window)?[0], [5, 0, 0, 0, 0, 0, 0, 2][rank]);
    Ok(())
}

fn a_flush_of_all_waits_for_no_other_threads_lock(world: &World) -> Result {
    let (mut window, step, right) = (world.create(vec![0u8])?, Board::new(world)?, world.right());
    std::thread::scope(|scope| {
        let other = scope.spawn(|| {
            step.await_count(2);
            step.raise();
            window.lock(Exclusive, right, |epoch| epoch.put(&[1], right, 0))
        });
        let own = window.lock(Exclusive, world.rank(), |epoch| {
            step.raise();
            step.await_count(4);
            (0..1000).try_for_each(|_| epoch.flush_all())
        });
        own.and(other.join().expect("no panic"))
    })?;
    world.barrier()?;
    assert_eq!(window.local()?[0], 1);
    Ok(())
}

/// MPI's flush covers the whole process, but a lock under which nothing was issued has nothing to flush.
fn a_raw_flush_of_all_waits_for_no_unused_lock(world: &World) -> Result {
    let (window, step) = (Bytes::new(world, Flavor::Create, 1)?, Board::new(world)?);
    let (rank, right) = (world.rank(), world.right());
    window.lock(Exclusive, rank, NONE)?;
    world.barrier()?;
    std::thread::scope(|scope| {
        let other = scope.spawn(|| {
            let hold = || window.lock(Exclusive, right, NONE).and_then(|()| window.flush(right));
            step.raise_once_in_line(hold)?;
            window.put(&[1], right, 0).and_then(|()| window.unlock(right))
        });
        step.await_count(2);
        let own = window.flush_all().and_then(|()| window.unlock(rank));
        own.and(other.join().expect("no panic"))
    })?;
    world.barrier()?;
    assert_eq!(window.contents(), [1]);
    Ok(())
}

fn locks_on_different_ranks_nest(world: &World, flavor: Flavor) -> Result {
    let (mut window, parts) = flavor.window::<i32>(world, 1)?;
    let last = world.last();
    window.lock(Exclusive, 0, |from| {
        window.lock(Exclusive, last, |to| {
            from.accumulate(&[-1], Op::Sum, 0, parts.at(0, 0))?;
            to.accumulate(&[1], Op::Sum, last, parts.at(last, 0))
        })
    })?;
    world.barrier()?;
    let balances = world.all_gather(parts.local(&mut window)?[0])?;
    assert_eq!([balances[0], balances[last]], [-(world.size() as i32), world.size() as i32]);
    Ok(())
}

fn a_lock_all_sends_nothing_to_untouched_ranks(world: &World, flavor: Flavor) -> Result {
    let (mut window, parts) = flavor.window::<u8>(world, 1)?;
    let handled = || counter("control_count") + counter("put_count");
    let (untouched, before) = (handled(), counter("round_trips"));
    world.barrier()?;
    if world.rank() == 0 {
        window.lock_all(|epoch| epoch.put(&[1], 1, parts.at(1, 0)).and(epoch.flush_all()))?;
        // A lock on another node always comes with a flush.
        // On a device, so does the one on its own part.
        let trips = u64::from(!world.is_near(flavor, 1)) + u64::from(world.route.has_device());
        assert_eq!(counter("round_trips") - before, trips);
    }
    world.barrier()?;
    // Between nodes, the barriers themselves may send probes.
    assert!(world.rank() != 2 || world.route.spans_nodes() || handled() == untouched);
    assert_eq!(parts.local(&mut window)?[0], (world.rank() == 1).into());
    Ok(())
}
