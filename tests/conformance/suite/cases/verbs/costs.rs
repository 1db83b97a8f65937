//! What operations cost the origin, and that they cost the target nothing.

use std::time::Duration;

use farside::raw::{self, Element, Op};
use farside::{Layout, LockKind};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;

use super::{LONG, enter, rise};
use crate::harness::{
    Board, Bytes, Case, Flavor, NONE, Result, Target, World, noise, same, system,
};

const FIXED: &[Flavor] =
    &[Flavor::Allocate, Flavor::Private, Flavor::Create, Flavor::CreateAllocMem];

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(FIXED, a_long_put_or_get_runs_no_code_at_the_target),
        Case::each(FIXED, a_put_and_flush_is_one_doorbell_and_one_round_trip),
        Case::once(a_scattered_put_goes_the_cheaper_way),
        Case::once(a_write_leaves_without_a_flush),
        Case::each(FIXED, a_get_with_a_request_starts_at_once_and_never_waits),
        Case::once(an_idle_rank_sleeps_until_a_message_comes),
    ]
}

fn a_long_put_or_get_runs_no_code_at_the_target(world: &World, flavor: Flavor) -> Result {
    let (window, step) = (Bytes::new(world, flavor, LONG)?, Board::new(world)?);
    let (target, data) = (world.all_gather(std::process::id())?[0], noise(1, LONG));
    if world.rank() == 0 {
        step.await_count(1);
        // What has arrived so far must be counted before.
        raw::poll();
        let work = rise(["verbs_receives", "put_count", "get_count"], || {
            raise(Signal::SIGSTOP).expect("a process may stop itself");
            Ok(())
        })?;
        step.raise();
        assert_eq!(work, [0; 3]);
    } else {
        enter(&window, 0)?;
        step.raise();
        system::until(|| system::state(target) == Some('T'));
        let mut back = vec![0; LONG];
        let counted = rise(["verbs_rdma", "verbs_zero_copy_bytes", "messages_sent"], || {
            window.put(&data, 0, 0).and(window.flush(0)).and(window.get(&mut back, 0, 0))
        });
        kill(Pid::from_raw(target as i32), Signal::SIGCONT)?;
        assert_eq!(counted?, [2, 2 * LONG as u64, 0]);
        same(&back, &data, "the get");
        step.await_count(2);
        window.unlock_all()?;
    }
    world.barrier()?;
    assert_eq!(window.contents() == data, world.rank() == 0);
    Ok(())
}

fn a_put_and_flush_is_one_doorbell_and_one_round_trip(world: &World, flavor: Flavor) -> Result {
    const COSTS: [&str; 4] =
        ["verbs_doorbells", "verbs_round_trips", "round_trips", "verbs_work_requests"];
    let window = Bytes::new(world, flavor, LONG)?;
    world.with_target(Target::Busy, || {
        enter(&window, 0)?;
        // Each has a write, and the read that shows it to be in place.
        for len in [1, 8, 4096, 64 << 10, LONG] {
            let put = || window.put(&vec![1; len], 0, 0).and(window.flush(0));
            assert_eq!(rise(COSTS, put)?, [1, 1, 0, 2], "{len} bytes");
        }
        for (stride, writes) in [(8, 1), (16, 64)] {
            let puts = || {
                (0..64).try_for_each(|index| window.put(&[2; 8], 0, index * stride))?;
                window.flush(0)
            };
            assert_eq!(rise(COSTS, puts)?, [1, 1, 0, writes + 1], "64 puts, {stride} bytes apart");
        }
        let sums = || {
            (0..64).try_for_each(|i| window.accumulate(&[2], (Op::Sum, Element::U8), 0, 16 * i))?;
            window.flush(0)
        };
        assert_eq!(rise(COSTS, sums)?, [1, 0, 1, 1], "64 accumulates");
        assert_eq!(rise(COSTS, || window.flush(0))?, [0; 4]);
        window.unlock_all()
    })?;
    assert!(world.rank() != 0 || window.contents()[1008..1017] == [4, 2, 2, 2, 2, 2, 2, 2, 1]);
    Ok(())
}

fn a_scattered_put_goes_the_cheaper_way(world: &World) -> Result {
    const BYTES: usize = 32 << 10;
    let (mut window, data) = (world.allocate::<u8>(2 * BYTES)?, noise(2, 2 * BYTES));
    let every_other = |block| Layout::<u8>::strided(BYTES / block, block, 2 * block as isize);
    let gather =
        |bytes: &[u8], block| bytes.chunks(block).step_by(2).flatten().copied().collect::<Vec<_>>();
    // The blocks at the origin and at the target, and whether those are few enough for RDMA.
    for (here, there, by_rdma) in [(8, BYTES, 1), (BYTES, 4096, 1), (BYTES, 8, 0)] {
        let (from, to) = (every_other(here)?, every_other(there)?);
        world.with_target(Target::Busy, || {
            window.lock(LockKind::Shared, 0, |epoch| {
                let put = || epoch.put_with(&data, &from, 0, 0, &to);
                assert_eq!(rise(["verbs_rdma"], put)?, [by_rdma], "blocks of {here} to {there}");
                Ok(())
            })
        })?;
        if world.rank() == 0 {
            same(&gather(&window.local()?, there), &gather(&data, here), there);
        }
        world.barrier()?;
    }
    Ok(())
}

fn a_write_leaves_without_a_flush(world: &World) -> Result {
    let (window, step) = (Bytes::new(world, Flavor::Create, 1)?, Board::new(world)?);
    enter(&window, world.right())?;
    assert_eq!(rise(["verbs_rdma"], || window.put(&[1], world.right(), 0))?, [1]);
    while step.count() < 2 && window.contents() == [0] {
        window.sync()?;
    }
    window.sync()?;
    step.raise();
    step.await_count(2);
    Ok(window.unlock_all()?)
}

fn a_get_with_a_request_starts_at_once_and_never_waits(world: &World, flavor: Flavor) -> Result {
    let (window, data) = (Bytes::new(world, flavor, LONG)?, noise(4, LONG));
    world.with_target(Target::Busy, || {
        enter(&window, 0)?;
        window.put(&data, 0, 0).and(window.flush(0))?;
        for len in [8, 64 << 10, LONG] {
            let (mut back, mut arrival) = (vec![0; len], None);
            let [doorbells, waits] = rise(["verbs_doorbells", "verbs_round_trips"], || {
                // SAFETY: `back` is left alone until the arrival.
                unsafe { raw::Window::get(&window, back.as_mut_ptr(), len, 0, 0) }?;
                window.begin_completing(0).map(|begun| arrival = begun)
            })?;
            let arrival = arrival.expect("the target is on another node");
            let arrive = || std::iter::repeat(()).find_map(|()| arrival.outcome()).expect("an end");
            let [later_waits] = rise(["verbs_round_trips"], arrive)?;
            assert_eq!([doorbells, waits, later_waits], [1, 0, 0], "{len} bytes");
            same(&back, &data[..len], "the get");
        }
        window.unlock_all()
    })
}

fn an_idle_rank_sleeps_until_a_message_comes(world: &World) -> Result {
    let (window, step) = (Bytes::new(world, Flavor::Create, 1)?, Board::new(world)?);
    if world.rank() == 0 {
        let wakes_during = |time| -> Result<i64> {
            let before = getrusage(UsageWho::RUSAGE_SELF)?.voluntary_context_switches();
            std::thread::sleep(time);
            Ok(getrusage(UsageWho::RUSAGE_SELF)?.voluntary_context_switches() - before)
        };
        // This thread's own sleep is the one. It takes a moment for the others to settle.
        while wakes_during(Duration::from_millis(500))? != 1 {}
        step.raise();
        step.await_count(2);
        assert_eq!(window.contents(), [1]);
    } else {
        step.await_count(1);
        window.lock(LockKind::Shared, 0, NONE)?;
        window.accumulate(&[1], (Op::Sum, Element::U8), 0, 0).and(window.unlock(0))?;
        step.raise();
    }
    Ok(())
}
