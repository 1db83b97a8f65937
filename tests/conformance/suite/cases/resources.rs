//! What windows and operations cost in memory, descriptors, system calls and processor time.

use std::time::{Duration, Instant};

use farside::LockKind::{Exclusive, Shared};
use farside::{ErrorClass, Layout, Op, Window};
use farside_shm::wait::WATCH_PERIOD;
use nix::sys::resource::{Resource, setrlimit};
use seccompiler::SeccompAction::{Allow, KillProcess};

use crate::harness::system::{self, Holdings};
use crate::harness::{Board, Bytes, Case, Flavor, NONE, Result, Target, World, refused};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(Flavor::TYPED, steady_operations_allocate_nothing).at(&[1, 2]),
        Case::each(
            &[Flavor::Allocate, Flavor::Shared, Flavor::Hardware],
            direct_operations_make_no_system_call,
        )
        .at(&[2])
        .within_a_node(),
        Case::once(a_waiting_rank_uses_under_a_hundredth_of_a_core).at(&[3]),
        Case::once(live_windows_by_the_65536_share_descriptors_and_mappings).on_hosts().at(&[2]),
        Case::once(a_million_regions_share_descriptors_and_mappings).on_hosts().at(&[2]),
        Case::each(Flavor::ALL, memory_is_flat_over_many_windows).at(&[1, 2]),
        Case::each(Flavor::TYPED, memory_is_flat_over_a_long_epoch).at(&[2]),
        Case::once(memory_that_cannot_be_shared_is_private_or_refused).on_hosts().at(&[3]),
        Case::each(Flavor::ALL, shared_memory_has_no_name_to_leave_behind).on_hosts().at(&[2]),
    ]
}

/// Every operation, short and scattered, on rank 0's elements from `first`.
fn exercise(window: &Window<'_, u64>, first: usize, strided: &Layout<u64>) -> farside::Result<()> {
    window.lock(Exclusive, 0, |epoch| {
        epoch.put(&[1], 0, first)?;
        epoch.flush(0)?;
        epoch.get(&mut [0; 16], 0, first)?;
        epoch.put_with(&[1; 16], strided, 0, first, strided)?;
        epoch.flush_all()?;
        epoch.accumulate(&[1; 16], Op::Sum, 0, first)?;
        epoch.accumulate_with(&[1; 16], strided, Op::Max, 0, first, strided)?;
        let old = epoch.fetch_and_op(1, Op::Sum, 0, first)?;
        epoch.compare_and_swap(old + 1, 0, 0, first).map(drop)
    })
}

fn steady_operations_allocate_nothing(world: &World, flavor: Flavor) -> Result {
    let ((window, parts), strided) = (flavor.window(world, 16)?, Layout::strided(8, 1, 2)?);
    let allocations =
        || crate::ALLOCATOR.stats().allocations + crate::ALLOCATOR.stats().reallocations;
    for target in [Target::Listening, Target::Busy] {
        world.with_target(target, || {
            // The first round warms up, and so does the first stand-in for the target.
            let mut allocating = 0;
            while allocating < 10 {
                let (start, before) = (Instant::now(), allocations());
                (0..20).try_for_each(|_| exercise(&window, parts.at(0, 0), &strided))?;
                if allocations() == before {
                    return Ok(());
                }
                // A longer round may have had a wait that checked on its peer, which allocates.
                allocating += usize::from(start.elapsed() < WATCH_PERIOD);
            }
            panic!("every round allocated");
        })?;
    }
    Ok(())
}

fn direct_operations_make_no_system_call(world: &World, flavor: Flavor) -> Result {
    use libc::{SYS_exit, SYS_madvise, SYS_munmap, SYS_rt_sigprocmask, SYS_sigaltstack};
    // What a thread needs in order to end. Any other call kills the rank with SIGSYS.
    const ENDING: [i64; 5] =
        [SYS_sigaltstack, SYS_munmap, SYS_rt_sigprocmask, SYS_madvise, SYS_exit];
    let ((window, _), strided) = (flavor.window(world, 16)?, Layout::strided(8, 1, 2)?);
    let confined = || {
        let Ok(()) = system::filter_calls(&ENDING, Allow, KillProcess);
        (0..1000).try_for_each(|_| exercise(&window, 0, &strided))
    };
    world.with_target(Target::Busy, || {
        std::thread::scope(|scope| scope.spawn(confined).join().expect("no panic"))
    })
}

/// One rank waits for a lock, one in a barrier, and one outside farside.
fn a_waiting_rank_uses_under_a_hundredth_of_a_core(world: &World) -> Result {
    const WAIT: Duration = Duration::from_secs(2);
    let (window, idle) = (Bytes::new(world, world.route.unmapped(), 1)?, Board::new(world)?);
    window.fence(NONE)?;
    window.put(&[1], world.right(), 0)?;
    window.fence(NONE)?;
    if world.rank() == 0 {
        window.lock(Exclusive, 0, NONE)?;
    }
    world.barrier()?;
    // Emulation makes each wake cost tens of times as much.
    let parts = if world.route.is_emulated() { 5 } else { 100 };
    if world.rank() == 0 {
        system::assert_idle(parts, WAIT)?;
        idle.await_count(2);
        return Ok(window.unlock(0).and_then(|()| world.barrier())?);
    }
    Ok(idle.raise_once_idle(parts, WAIT, || {
        if world.rank() == 1 {
            window.lock(Shared, 0, NONE).and_then(|()| window.unlock(0))?;
        }
        world.barrier()
    })?)
}

/// Ranks of different nodes open each other's memory for their first shared window.
fn holdings_once_met(world: &World) -> Result<Holdings> {
    drop(world.allocate_shared::<u8>(1)?);
    Holdings::now()
}

#[track_caller]
fn assert_few_more(before: Holdings) -> Result {
    let after = Holdings::now()?;
    // A node's alarm is opened when a lock first has to wake a remote waiter, which may be late.
    assert!(
        after.descriptors <= before.descriptors + 1 && after.mappings < before.mappings + 64,
        "{before:?} became {after:?}"
    );
    Ok(())
}

fn live_windows_by_the_65536_share_descriptors_and_mappings(world: &World) -> Result {
    let before = holdings_once_met(world)?;
    let flavors = [Flavor::Allocate, Flavor::Shared, Flavor::Create, Flavor::Dynamic];
    let make = |index: usize| flavors[index % 4].window::<usize>(world, 1);
    // Under emulation, all of them would take most of an hour.
    let count = if world.route.is_emulated() { 1024 } else { 65_536 };
    let mut windows: Vec<_> = (0..count).map(make).collect::<Result<_>>()?;
    assert_few_more(before)?;
    let right = world.right();
    for (index, (window, parts)) in windows.iter().enumerate() {
        window.lock(Exclusive, right, |epoch| epoch.put(&[index], right, parts.at(right, 0)))?;
    }
    world.barrier()?;
    for (index, (window, parts)) in windows.iter_mut().enumerate() {
        assert_eq!(parts.local(window)?[0], index);
    }
    Ok(())
}

fn a_million_regions_share_descriptors_and_mappings(world: &World) -> Result {
    const REGIONS: usize = 1_000_000;
    let (window, before) =
        (Bytes::new(world, Flavor::Dynamic, 2 * REGIONS)?, holdings_once_met(world)?);
    if world.rank() == 0 {
        window.detach(window.first())?;
        for index in 0..REGIONS {
            // SAFETY: every other byte of the memory that the window keeps.
            unsafe { window.attach(window.first().add(2 * index), 1)? };
        }
    }
    let sample = || (0..2 * REGIONS).step_by(999);
    world.with_target(Target::Listening, || {
        window.lock(Shared, 0, NONE)?;
        sample().for_each(|at| {
            assert_eq!(window.verdict(0, window.put(&[1], 0, at)).is_ok(), at % 2 == 0)
        });
        window.unlock(0)
    })?;
    let bytes = window.contents();
    assert!(world.rank() != 0 || sample().all(|at| bytes[at] == u8::from(at % 2 == 0)));
    assert_few_more(before)
}

/// Runs `work` once to warm up, and then `times` more, which must take no more memory.
fn assert_flat(times: usize, mut work: impl FnMut() -> Result) -> Result {
    work()?;
    let before = Holdings::now()?;
    (0..times).try_for_each(|_| work())?;
    let after = Holdings::now()?;
    // The slack is for a ring's pages and for code, which are touched late.
    assert!(after.resident_kib < before.resident_kib + 1024, "{before:?} became {after:?}");
    assert_few_more(before)
}

fn memory_is_flat_over_many_windows(world: &World, flavor: Flavor) -> Result {
    let together = if world.route.is_emulated() { 50 } else { 500 };
    let alone = if world.route.has_device() { 500 } else { 20_000 };
    assert_flat(if world.size() == 1 { alone } else { together }, || {
        let window = Bytes::new(world, flavor, 4096)?;
        window.lock_all(NONE)?;
        window.put(&[1; 4096], world.right(), 0)?;
        Ok(window.unlock_all()?)
    })
}

fn memory_is_flat_over_a_long_epoch(world: &World, flavor: Flavor) -> Result {
    let window = Bytes::new(world, flavor, 64)?;
    window.fence(NONE)?;
    assert_flat(100_000, || Ok(window.put(&[1; 64], world.right(), 0)?))?;
    window.fence(NONE)?;
    assert_eq!(window.contents(), [1; 64]);
    Ok(())
}

/// A limit on file sizes keeps one rank's shared memory from growing.
fn memory_that_cannot_be_shared_is_private_or_refused(world: &World) -> Result {
    const LEN: usize = 200 << 20;
    if world.rank() == 0 {
        setrlimit(Resource::RLIMIT_FSIZE, 1 << 20, 1 << 20)?;
    }
    let len = if world.rank() == 0 { LEN } else { 1 };
    let message = "shared memory would pass the file size limit of 1048576 bytes";
    refused(world.allocate_shared::<u8>(len), ErrorClass::RmaShared, message);
    world.on_route(Flavor::Private, || {
        let mut window = world.allocate::<u8>(len)?;
        assert_eq!(window.hint("alloc_shm").as_deref(), Some("false"));
        window.fence(|epoch| epoch.put(&[1], world.right(), 0))?;
        assert_eq!(window.local()?[0], 1);
        Ok(())
    })
}

/// Listing `/dev/shm` instead would find other programs' entries.
fn shared_memory_has_no_name_to_leave_behind(world: &World, flavor: Flavor) -> Result {
    let _window = Bytes::new(world, flavor, 1 << 20)?;
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let shared: Vec<_> = maps
        .lines()
        .filter(|line| line.contains(" rw-s "))
        .filter(|line| !line.contains("/dev/infiniband/"))
        .collect();
    assert!(
        !shared.is_empty() && shared.iter().all(|line| line.contains(" /memfd:")),
        "{shared:#?}"
    );
    Ok(())
}
