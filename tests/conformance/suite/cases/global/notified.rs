//! Notified access, on global pointers and on windows.

use std::time::Duration;

use farside::ErrorClass::{Base, Rank, RmaRange, RmaSync};
use farside::LockKind::{Exclusive, Shared};
use farside::global::{Segment, Team};
use farside::{Layout, Op};

use super::{SEGMENTS, segment, team};
use crate::harness::{Board, Case, Flavor, Result, World, counter, refused, same};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(SEGMENTS, the_data_is_in_place_when_the_counter_rises).at(&[1, 2, 3]),
        Case::once(the_counter_may_be_reached_by_another_route_than_the_data).at(&[2]).on_hosts(),
        Case::each(SEGMENTS, a_notified_get_has_read_its_data).at(&[2]),
        Case::each(SEGMENTS, no_notification_of_many_producers_is_lost),
        Case::each(SEGMENTS, a_hand_off_is_one_message_and_needs_no_further_call).at(&[2]),
        Case::each(SEGMENTS, a_refused_operation_writes_nothing_and_raises_nothing).at(&[2]),
        Case::each(SEGMENTS, a_consumer_sleeps_until_it_is_notified).at(&[2]),
        Case::each(Flavor::TYPED, every_flavor_of_window_carries_notifications).at(&[1, 2, 3]),
        Case::each(Flavor::TYPED, a_hand_off_on_a_window_is_one_message_too).at(&[2]),
        Case::each(Flavor::TYPED, a_window_raises_no_counter_for_what_it_refuses).at(&[2]),
        Case::each(Flavor::TYPED, a_notification_behind_a_lock_that_waits_is_not_lost).at(&[3]),
    ]
}

/// The elements of a hand-off: one, a few, more than a batch, and enough to be copied by the kernel.
const LENS: [usize; 4] = [1, 9, 3000, 40_000];
const MOST: usize = 40_000;

/// Each unit hands data to the next, many times. `counters` has that of the data, and one by which
/// the consumer says that it has looked.
fn hand_round(world: &World, team: &Team, inbox: &Segment<u64>, counters: &Segment<u64>) -> Result {
    let (right, mut total) = (world.right(), vec![0; MOST]);
    let (to, arrived) = (inbox.on(right), counters.on(right));
    for round in 1..=48 {
        let len = LENS[round as usize % 4];
        let (data, all, back) =
            (vec![round; len], Layout::contiguous(len)?, Layout::strided(len, 1, -1)?);
        let adds = round / 4 % 2 == 1;
        match (adds, round / 8 % 2 == 1) {
            (false, false) => team.put_notify(&data, to, arrived)?,
            (false, true) => team.put_with_notify(&data, &all, to.add(len - 1), &back, arrived)?,
            (true, false) => team.accumulate_notify(&data, Op::Sum, to, arrived)?,
            (true, true) => team.accumulate_with_notify(&data, &all, Op::Sum, to, &all, arrived)?,
        }
        total[..len].iter_mut().for_each(|sum| *sum = round + if adds { *sum } else { 0 });
        if round % 3 == 0 {
            while team.count(counters.own())? < round {}
        } else {
            assert_eq!(team.wait_for(counters.own(), round)?, round);
        }
        // The end is what arrives last.
        assert_eq!(inbox.view().load(len - 1), total[len - 1]);
        same(&inbox.view().slice(..len).to_vec(), &total[..len], round);
        team.notify(counters.on(world.left()).add(1))?;
        team.wait_for(counters.own().add(1), round)?;
    }
    Ok(())
}

fn the_data_is_in_place_when_the_counter_rises(world: &World, flavor: Flavor) -> Result {
    let team = team(world)?;
    hand_round(world, &team, &segment(&team, flavor, MOST)?, &segment(&team, flavor, 2)?)
}

fn the_counter_may_be_reached_by_another_route_than_the_data(world: &World) -> Result {
    let team = team(world)?;
    hand_round(world, &team, &team.register(vec![0; MOST])?, &team.allocate(2)?)?;
    hand_round(world, &team, &team.allocate(MOST)?, &team.register(vec![0; 2])?)
}

fn a_notified_get_has_read_its_data(world: &World, flavor: Flavor) -> Result {
    let team = team(world)?;
    // Its first element is the counter. Unit 0 overwrites the rest the moment that it may.
    let words = segment::<u64>(&team, flavor, 1 + MOST)?;
    let (read, data) = (words.on(0), words.on(0).add(1));
    for (round, len) in (1..=16).zip(LENS.into_iter().cycle()) {
        if world.rank() == 0 {
            words.view().slice(1..=len).copy_from(&vec![round; len]);
            team.notify(words.on(1))?;
            team.wait_for(read, round)?;
            words.view().store(len, 0);
        } else {
            let (mut found, all) = (vec![0; len], Layout::contiguous(len)?);
            team.wait_for(words.own(), round)?;
            match round <= 8 {
                true => team.get_notify(&mut found, data, read)?,
                false => team.get_with_notify(&mut found, &all, data, &all, read)?,
            }
            same(&found, &vec![round; len], round);
        }
    }
    Ok(())
}

fn no_notification_of_many_producers_is_lost(world: &World, flavor: Flavor) -> Result {
    const TURNS: u64 = 500;
    let team = team(world)?;
    let words = segment::<u64>(&team, flavor, 2 + world.size())?;
    let (arrived, sum) = (words.on(0), words.on(0).add(1));
    std::thread::scope(|scope| {
        let add = |_| team.accumulate_notify(&[3], Op::Sum, sum, arrived);
        let other = scope.spawn(move || (0..TURNS).try_for_each(add));
        (1..=TURNS).try_for_each(|turn| {
            team.put_notify(&[turn], sum.add(1 + world.rank()), arrived)?;
            // A counter is an ordinary element, so this is atomic against the notifications.
            team.batch(|batch| batch.accumulate(&[1], Op::Sum, arrived))
        })?;
        other.join().expect("no panic")
    })?;
    if world.rank() == 0 {
        let all = 3 * TURNS * world.size() as u64;
        assert_eq!(team.wait_for(arrived, all)?, all);
        assert_eq!(words.view().to_vec(), [vec![all, all], vec![TURNS; world.size()]].concat());
    }
    Ok(())
}

/// Rank 1 calls `produce` for each round, and then nothing until rank 0's `consume` has returned.
fn hand_off(
    world: &World,
    produce: impl Fn(u64) -> farside::Result<()>,
    consume: impl Fn(u64) -> farside::Result<u64>,
) -> Result {
    let (step, traffic) = (Board::new(world)?, || ["messages_sent", "round_trips"].map(counter));
    let mut least = [u64::MAX; 2];
    for round in 1..=20 {
        if world.rank() == 1 {
            let before = traffic();
            produce(round)?;
            // A connection, a lock or a probe may fall into some rounds, but not into all.
            least = least.min(std::array::from_fn(|index| traffic()[index] - before[index]));
            step.await_count(round as usize);
        } else {
            assert_eq!(consume(round)?, round);
            step.raise();
        }
    }
    assert!(
        world.rank() == 0 || matches!(least, [0 | 1, 0]),
        "messages and round trips: {least:?}"
    );
    Ok(())
}

fn a_hand_off_is_one_message_and_needs_no_further_call(world: &World, flavor: Flavor) -> Result {
    let team = team(world)?;
    let (inbox, arrived) = (segment::<u64>(&team, flavor, 8)?, segment::<u64>(&team, flavor, 1)?);
    hand_off(
        world,
        |round| team.put_notify(&[round; 8], inbox.on(0), arrived.on(0)),
        |round| team.wait_for(arrived.own(), round).map(|_| inbox.view().load(7)),
    )
}

fn a_hand_off_on_a_window_is_one_message_too(world: &World, flavor: Flavor) -> Result {
    let (mut window, parts) = flavor.window::<u64>(world, 9)?;
    window.lock_all(|epoch| {
        let last = |_| epoch.fetch_and_op(0, Op::NoOp, 0, parts.at(0, 8));
        let Ok(()) = hand_off(
            world,
            |round| epoch.put_notify(&[round; 8], 0, parts.at(0, 1), parts.at(0, 0)),
            |round| epoch.wait_for(parts.at(0, 0), round).and_then(last),
        );
        Ok(())
    })?;
    Ok(())
}

fn a_refused_operation_writes_nothing_and_raises_nothing(world: &World, flavor: Flavor) -> Result {
    let (team, (rank, right)) = (team(world)?, (world.rank(), world.right()));
    let words = segment::<u64>(&team, flavor, 4)?;
    let (arrived, data) = (words.on(right), words.on(right).add(1));
    let end = format!("32-byte part of segment {}", data.raw().segment());
    refused(team.put_notify(&[1; 4], data, arrived), RmaRange, &end);
    refused(team.put_notify(&[1], data, arrived.add(4)), RmaRange, &end);
    refused(team.get_notify(&mut [0; 4], data, arrived), RmaRange, &end);
    assert!(team.accumulate_notify(&[1.0f64], Op::Bor, data.cast(), arrived).is_err());
    let message = format!("the counter is on unit {rank}, but the data is on unit {right}");
    refused(team.put_notify(&[1], data, words.own()), Rank, &message);
    refused(team.wait_for(arrived, 1), Rank, &format!("but the caller is on unit {rank}"));
    refused(team.count(words.own().byte_offset(4)), Base, "is not");
    team.barrier()?;
    assert_eq!(words.view().to_vec(), [0; 4]);
    team.barrier()?;
    // No data is still news.
    team.put_notify::<u64>(&[], data, arrived)?;
    team.wait_for(words.own(), 1)?;
    Ok(())
}

fn a_consumer_sleeps_until_it_is_notified(world: &World, flavor: Flavor) -> Result {
    const WAIT: Duration = Duration::from_secs(1);
    let team = team(world)?;
    let (words, idle) = (segment::<u64>(&team, flavor, 2)?, Board::new(world)?);
    if world.rank() == 1 {
        idle.await_count(1);
        team.put_notify(&[5], words.on(0).add(1), words.on(0))?;
    } else {
        let parts = if world.route.is_emulated() { 4 } else { 50 };
        idle.raise_once_idle(parts, WAIT, || team.wait_for(words.own(), 1))?;
        assert_eq!(words.view().load(1), 5);
    }
    Ok(())
}

fn every_flavor_of_window_carries_notifications(world: &World, flavor: Flavor) -> Result {
    let (mut window, parts) = flavor.window::<u64>(world, 3 + MOST)?;
    let (rank, left, right) = (world.rank(), world.left(), world.right());
    // The counters say that data has come, that it has been read, and that it has been checked.
    let [arrived, read, checked] = [0, 1, 2].map(|index| parts.at(rank, index));
    let (to, signal) = (parts.at(right, 3), parts.at(right, 0));
    window.lock_all(|epoch| {
        for (round, len) in (1..=12).zip(LENS.into_iter().cycle()) {
            let (data, all) = (vec![round; len], Layout::contiguous(len)?);
            match round % 3 {
                0 => epoch.put_notify(&data, right, to, signal)?,
                1 => epoch.accumulate_notify(&data, Op::Max, right, to, signal)?,
                _ => epoch
                    .put_with(&data, &all, right, to, &all)
                    .and_then(|()| epoch.notify(right, signal))?,
            }
            assert_eq!(epoch.wait_for(arrived, round)?, round);
            let mut found = vec![0; len];
            epoch.get_notify(&mut found, rank, parts.at(rank, 3), read)?;
            same(&found, &data, round);
            while epoch.count(read)? < round {}
            epoch.notify(left, parts.at(left, 2))?;
            epoch.wait_for(checked, round)?;
        }
        Ok(())
    })?;
    assert_eq!((window.count(arrived)?, window.wait_for(checked, 12)?), (12, 12));
    Ok(())
}

fn a_window_raises_no_counter_for_what_it_refuses(world: &World, flavor: Flavor) -> Result {
    let ((mut window, parts), right) = (flavor.window::<u64>(world, 4)?, world.right());
    let (arrived, data, beyond) = (parts.at(right, 0), parts.at(right, 1), parts.at(right, 4));
    let class = |outcome: farside::Result<()>| outcome.map_err(|error| error.class());
    window.lock(Shared, right, |epoch| {
        // Of a dynamic window on another node, only the target can tell.
        let flushed =
            |outcome: farside::Result<()>| class(outcome.and_then(|()| epoch.flush(right)));
        assert_eq!(flushed(epoch.put_notify(&[1; 4], right, data, arrived)), Err(RmaRange));
        assert_eq!(flushed(epoch.put_notify(&[1], right, data, beyond)), Err(RmaRange));
        assert_eq!(flushed(epoch.get_notify(&mut [0; 4], right, data, arrived)), Err(RmaRange));
        assert_eq!(
            flushed(epoch.accumulate_notify(&[1], Op::Sum, right, data, beyond)),
            Err(RmaRange)
        );
        let unnotified =
            epoch.put(&[1; 4], right, data).and_then(|()| epoch.notify(right, arrived));
        assert_eq!(class(unnotified), Err(RmaRange));
        assert_eq!(class(epoch.notify(world.rank(), arrived)), Err(RmaSync));
        Ok(())
    })?;
    assert_eq!(class(window.count(parts.at(world.rank(), 4)).map(drop)), Err(RmaRange));
    world.barrier()?;
    assert_eq!(*parts.local(&mut window)?, [0; 4]);
    Ok(())
}

fn a_notification_behind_a_lock_that_waits_is_not_lost(world: &World, flavor: Flavor) -> Result {
    let ((window, parts), step) = (flavor.window::<u64>(world, 2)?, Board::new(world)?);
    match world.rank() {
        0 => {
            assert_eq!(window.wait_for(parts.at(0, 0), 1)?, 1);
            let mut found = [0];
            window.lock(Shared, 0, |epoch| epoch.get(&mut found, 0, parts.at(0, 1)))?;
            assert_eq!(found, [9]);
            step.raise();
        }
        1 => window.lock(Exclusive, 0, |epoch| {
            epoch.put(&[1], 0, parts.at(0, 1)).and_then(|()| epoch.flush(0))?;
            step.raise();
            step.await_count(2);
            Ok(())
        })?,
        _ => {
            step.await_count(1);
            step.raise_once_in_line(|| {
                window.lock(Shared, 0, |epoch| {
                    epoch.put_notify(&[9], 0, parts.at(0, 1), parts.at(0, 0))?;
                    // It makes no call until the consumer has the data.
                    step.await_count(3);
                    Ok(())
                })
            })?;
        }
    }
    Ok(())
}
