//! The counters show what happened, and on which route.

use farside::LockKind::{Exclusive, Shared};
use farside::stats::{self, Kind};
use farside::{Layout, Op};

use crate::harness::{Board, Case, Flavor, Result, Route, Target, World, counter, system};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(Flavor::TYPED, an_operation_is_counted_once_on_its_route).on_hosts().at(&[2]),
        Case::once(an_operation_on_the_own_rank_needs_no_message).on_hosts(),
        Case::once(a_listening_target_serves_and_a_busy_one_is_stood_in_for)
            .at(&[2])
            .within_a_node(),
        Case::once(messages_are_counted_by_kind).on_hosts().at(&[2]),
        Case::once(timers_run_only_when_asked_for).on_hosts().at(&[2]),
    ]
}

/// How much each of the counters `names` rises during `work`, on all ranks together.
fn rise<const N: usize>(
    world: &World,
    names: [&str; N],
    work: impl FnOnce() -> Result,
) -> Result<[u64; N]> {
    let mut rises = names.map(counter);
    world.barrier()?;
    work()?;
    world.barrier()?;
    for (rise, name) in rises.iter_mut().zip(names) {
        *rise = world.sum(counter(name) - *rise)?;
    }
    Ok(rises)
}

fn routes(world: &World) -> [&'static str; 4] {
    [
        "direct_operations",
        "ring_operations",
        "cross_memory_operations",
        world.route.network_counter(),
    ]
}

fn an_operation_is_counted_once_on_its_route(world: &World, flavor: Flavor) -> Result {
    const LONG: usize = 1 << 20;
    let ((mut window, parts), right) = (flavor.window::<u8>(world, LONG)?, world.right());
    // In between, the route depends on whether the target has been answering, and on which is faster.
    for len in [1, 2048, LONG] {
        let counted = rise(world, routes(world), || {
            Ok(window.fence(|epoch| epoch.put(&vec![1; len], right, parts.at(right, 0)))?)
        })?;
        let expected = match world.route {
            _ if !world.is_near(flavor, right) => [0, 0, 0, 2],
            _ if flavor.is_mapped() => [2, 0, 0, 0],
            Route::Shm if len == LONG => [0, 0, 2, 0],
            _ => [0, 2, 0, 0],
        };
        assert_eq!(counted, expected, "a put of {len} bytes");
    }
    Ok(())
}

fn an_operation_on_the_own_rank_needs_no_message(world: &World) -> Result {
    for flavor in Flavor::TYPED {
        let ((window, parts), rank) = (flavor.window::<u8>(world, 1)?, world.rank());
        let put =
            || Ok(window.lock(Shared, rank, |epoch| epoch.put(&[1], rank, parts.at(rank, 0)))?);
        assert_eq!(rise(world, routes(world), put)?, [world.size() as u64, 0, 0, 0], "{flavor:?}");
    }
    Ok(())
}

/// Who serves one batch depends on the scheduler, so this goes on until the intended one has.
fn a_listening_target_serves_and_a_busy_one_is_stood_in_for(world: &World) -> Result {
    let window = world.create(vec![0u8])?;
    let put = || window.lock(Shared, 0, |epoch| epoch.put(&[1], 0, 0));
    while world.all_gather(counter("put_count"))?[0] == 0 {
        world.with_target(Target::Listening, || (0..100).try_for_each(|_| put()))?;
    }

    let (stand_in, other) = match world.route {
        Route::Shm => ("takeovers", "progress_wakes"),
        _ => ("progress_wakes", "takeovers"),
    };
    let before = counter(stand_in);
    world.with_target(Target::Busy, || {
        system::until(|| put().map(|()| counter(stand_in) > before).expect("the put succeeds"));
        Ok(())
    })?;
    assert_eq!(counter(other), 0);
    let threads = std::fs::read_dir("/proc/self/task")?.count();
    assert_eq!(threads, 1 + usize::from(world.route == Route::ShmRefused));
    Ok(())
}

fn messages_are_counted_by_kind(world: &World) -> Result {
    let (mut window, right) = (world.create(vec![0u32; 40_000])?, world.right());
    let names = [
        "put_count",
        "put_bytes",
        "get_count",
        "get_bytes",
        "get_reply_count",
        "accumulate_count",
        "accumulate_bytes",
        "get_accumulate_count",
        "get_accumulate_reply_count",
        "compare_and_swap_count",
        "compare_and_swap_reply_count",
        "header_count",
    ];
    let counted = rise(world, names, || {
        Ok(window.fence(|epoch| {
            epoch.put(&[1; 3], right, 0)?;
            epoch.get(&mut [0; 5], right, 10)?;
            epoch.accumulate(&[1; 7], Op::Sum, right, 20)?;
            epoch.fetch_and_op(1, Op::Sum, right, 30)?;
            epoch.compare_and_swap(0, 1, right, 31).map(drop)
        })?)
    })?;
    // Over verbs the get is no message.
    let get = u64::from(!world.route.is_verbs());
    assert_eq!(
        counted.map(|both| both / 2),
        [1, 12, get, 20 * get, get, 1, 28, 1, 1, 1, 1, 4 + get]
    );

    // Accumulates, because a long put may bypass the ring.
    let (data, packed) = (vec![1; 20_000], Layout::contiguous(20_000)?);
    for (fragments, layout) in [
        ("data_fragment_count", &packed),
        ("layout_fragment_count", &Layout::strided(20_000, 1, 2)?),
    ] {
        let [sums, fragments] = rise(world, ["accumulate_count", fragments], || {
            Ok(window
                .fence(|epoch| epoch.accumulate_with(&data, &packed, Op::Sum, right, 0, layout))?)
        })?;
        // Between nodes one block is a stream, however long.
        let is_cut = !(std::ptr::eq(layout, &packed) && world.route.spans_nodes());
        assert!(
            sums == 2 && (fragments >= 2) == is_cut,
            "{sums} accumulates had {fragments} later fragments"
        );
    }
    assert!(counter("ring_high_water") > 1 || world.route.spans_nodes());
    assert!(counter("fetch_high_water") > 0);
    assert_eq!([counter("windows"), counter("window_creation_count")], [1, 1]);
    Ok(())
}

fn timers_run_only_when_asked_for(world: &World) -> Result {
    // Rank 1 waits for the lock, since rank 0 keeps it until rank 1 is in line.
    let contend = || -> Result {
        let (window, board) = (world.create(vec![0u8])?, Board::new(world)?);
        if world.rank() == 1 {
            board.await_count(1);
            let put = || window.lock(Exclusive, 0, |epoch| epoch.put(&[1], 0, 0));
            return Ok(board.raise_once_in_line(put)?);
        }
        Ok(window.lock(Exclusive, 0, |_| {
            board.raise();
            board.await_count(2);
            Ok(())
        })?)
    };
    assert_eq!(rise(world, ["lock_wait_count"], contend)?, [1]);
    assert!(
        stats::variables().all(|variable| variable.kind() != Kind::Timer || variable.read() == 0)
    );
    stats::enable(true);
    let times = rise(
        world,
        ["lock_wait_time", "window_creation_time", "put_time", "header_time"],
        contend,
    )?;
    assert!(!times.contains(&0), "{times:?}");
    Ok(())
}
