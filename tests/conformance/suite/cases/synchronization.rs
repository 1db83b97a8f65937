//! Active-target epochs, assertions, flushes and sync.

use farside::LockKind::{Exclusive, Shared};
use farside::Op;
use farside::raw::{self, Assertions};

use crate::harness::{Board, Bytes, Case, Flavor, NONE, Result, World, system};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(Flavor::TYPED, a_fence_completes_every_ranks_operations),
        Case::each(Flavor::TYPED, neighbours_exchange_for_many_rounds),
        Case::each(Flavor::TYPED, no_operation_lands_before_its_target_posts).at(&[2, 3]),
        Case::each(Flavor::ALL, test_is_false_until_every_origin_completes).at(&[2, 3, 8]),
        Case::each(Flavor::ALL, true_assertions_change_no_result),
        Case::each(Flavor::ALL, a_lock_or_a_free_may_follow_any_fence),
        Case::each(Flavor::ALL, flush_local_delivers_results),
        Case::each(Flavor::TYPED, a_rank_that_syncs_sees_data_before_its_flag).at(&[2, 3, 8]),
    ]
}

fn a_fence_completes_every_ranks_operations(world: &World, flavor: Flavor) -> Result {
    let ranks = world.size();
    let (mut window, parts) = flavor.window::<usize>(world, ranks)?;
    for round in 1..=10 {
        window.fence(|epoch| {
            (0..ranks)
                .try_for_each(|rank| epoch.put(&[round], rank, parts.at(rank, world.rank())))?;
            epoch.fence()?;
            let mut seen = vec![0; ranks];
            epoch.get(&mut seen, world.right(), parts.at(world.right(), 0))?;
            assert_eq!(seen, vec![round; ranks]);
            epoch.fence()?;
            (0..ranks).try_for_each(|rank| {
                epoch.accumulate(&[round], Op::Sum, rank, parts.at(rank, world.rank()))
            })
        })?;
        assert_eq!(*parts.local(&mut window)?, vec![2 * round; ranks]);
    }
    Ok(())
}

fn neighbours_exchange_for_many_rounds(world: &World, flavor: Flavor) -> Result {
    let (mut window, parts) = flavor.window::<[usize; 2]>(world, 1)?;
    let (left, right) = (world.left(), world.right());
    // Small jobs go past the point where a count of one byte wraps.
    for round in 0..if world.size() <= 2 { 300 } else { 20 } {
        window.exchange(&[left], &[right], |epoch| {
            epoch.put(&[[world.rank(), round]], right, parts.at(right, 0))
        })?;
        assert_eq!(parts.local(&mut window)?[0], [left, round]);
    }
    Ok(window.exchange(&[], &[], |_| Ok(()))?)
}

fn no_operation_lands_before_its_target_posts(world: &World, flavor: Flavor) -> Result {
    let (board, pids) = (Board::new(world)?, world.all_gather(std::process::id())?);
    let (mut window, parts) = flavor.window::<usize>(world, 1)?;
    if world.rank() == 0 {
        board.await_count(world.size() - 1);
        system::until(|| pids[1..].iter().all(|&pid| system::state(pid) == Some('S')));
        parts.local(&mut window)?[0] = 100;
        window.post(&Vec::from_iter(1..world.size()))?;
        assert_eq!(parts.local(&mut window)?[0], 100 + world.size() - 1);
    } else {
        board.raise();
        window.start(&[0], |epoch| epoch.accumulate(&[1], Op::Sum, 0, parts.at(0, 0)))?;
    }
    Ok(())
}

fn test_is_false_until_every_origin_completes(world: &World, flavor: Flavor) -> Result {
    let (window, board) = (Bytes::new(world, flavor, world.size() - 1)?, Board::new(world)?);
    if world.rank() == 0 {
        window.post(&Vec::from_iter(1..world.size()), NONE)?;
        // All but the last origin complete.
        board.await_count(world.size() - 2);
        assert!(!window.test()?);
        board.raise();
        system::until(|| window.test().expect("the origins live"));
        assert_eq!(window.contents(), vec![1; world.size() - 1]);
    } else {
        window.start(&[0], NONE)?;
        window.put(&[1], 0, world.rank() - 1)?;
        board.await_count(if world.rank() == world.last() { world.size() - 1 } else { 0 });
        window.complete()?;
        board.raise();
    }
    Ok(())
}

fn true_assertions_change_no_result(world: &World, flavor: Flavor) -> Result {
    let (window, right) = (Bytes::new(world, flavor, 4)?, world.right());
    window.fence(Assertions::NOPRECEDE | Assertions::NOSTORE)?;
    window.put(&[1], right, 0)?;
    window.fence(Assertions::NOSTORE | Assertions::NOPUT | Assertions::NOSUCCEED)?;
    assert_eq!(window.contents()[0], 1);

    window.post(&[world.left()], Assertions::NOCHECK | Assertions::NOSTORE)?;
    world.barrier()?;
    window.start(&[right], Assertions::NOCHECK)?;
    window.put(&[2], right, 1)?;
    window.complete()?;
    window.wait()?;
    assert_eq!(window.contents()[1], 2);
    world.barrier()?;

    window.lock(Exclusive, right, Assertions::NOCHECK)?;
    window.put(&[3], right, 2)?;
    window.unlock(right)?;
    world.barrier()?;
    window.lock_all(Assertions::NOCHECK)?;
    window.put(&[4], right, 3)?;
    window.unlock_all()?;
    world.barrier()?;

    // Locks that were never taken were not released either, so the real one still works.
    window.lock(Exclusive, world.rank(), NONE)?;
    assert_eq!(window.contents(), [1, 2, 3, 4]);
    Ok(window.unlock(world.rank())?)
}

fn a_lock_or_a_free_may_follow_any_fence(world: &World, flavor: Flavor) -> Result {
    let (window, right) = (Bytes::new(world, flavor, 2)?, world.right());
    window.fence(NONE)?;
    window.put(&[1], right, 0)?;
    window.fence(NONE)?;
    window.lock(Shared, right, NONE)?;
    window.put(&[2], right, 1)?;
    window.unlock(right)?;
    window.fence(NONE)?;
    assert_eq!(window.contents(), [1, 2]);
    Ok(window.fence(NONE)?)
}

fn flush_local_delivers_results(world: &World, flavor: Flavor) -> Result {
    let (window, right) = (Bytes::new(world, flavor, 1)?, world.right());
    window.lock_all(NONE)?;
    window.put(&[right as u8 + 1], right, 0)?;
    window.flush_all()?;
    world.barrier()?;
    let mut results = vec![0; world.size()];
    let first = results.as_mut_ptr();
    // SAFETY: each get has a byte of its own, which is read only after a flush.
    unsafe {
        raw::Window::get(&window, first, 1, right, window.at(right, 0))?;
        window.flush_local(right)?;
        assert_eq!(first.read(), right as u8 + 1);
        (0..world.size()).try_for_each(|rank| {
            raw::Window::get(&window, first.add(rank), 1, rank, window.at(rank, 0))
        })?;
    }
    window.flush_local_all()?;
    assert_eq!(results, Vec::from_iter(1..=world.size() as u8));
    Ok(window.unlock_all()?)
}

/// A token goes round the ring. The flag is not flushed: syncing must be enough to send it.
fn a_rank_that_syncs_sees_data_before_its_flag(world: &World, flavor: Flavor) -> Result {
    let (window, right) = (Bytes::new(world, flavor, 65)?, world.right());
    let flag = (Op::Replace, raw::Element::U8);
    window.lock_all(NONE)?;
    for round in 1..=5 {
        let send = || {
            window.put(&[round; 64], right, 1)?;
            window.flush(right)?;
            window.accumulate(&[round], flag, right, 0)
        };
        if world.rank() == 0 {
            send()?;
        }
        system::until(|| window.sync().map(|()| window.contents()[0] == round).expect("all live"));
        assert_eq!(window.contents(), [round; 65]);
        if world.rank() != 0 {
            send()?;
        }
    }
    Ok(window.unlock_all()?)
}
