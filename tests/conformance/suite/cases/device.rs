//! What is particular to windows that a device serves.

use farside::ErrorClass::{NoMem, ProcFailed, RmaFlavor, Type};
use farside::LockKind::{Exclusive, Shared};
use farside::Op;
use farside::raw::{Element, Memory};
use farside_nic::Capacities;
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;

use crate::harness::{
    Board, Bytes, Case, DEVICE, Flavor, NONE, Result, Route, World, counter, refused, system,
};

pub fn cases() -> Vec<Case> {
    let cases = [
        Case::once(flavors_that_it_lacks_are_refused_by_name).at(&[1, 3]),
        Case::once(element_types_that_it_lacks_are_refused_by_name).at(&[1, 2]),
        Case::once(a_window_that_it_cannot_hold_is_refused).at(&[1, 2]),
        Case::once(more_locks_than_it_can_record_are_refused).at(&[1, 2]),
        Case::once(a_part_that_is_given_up_is_blamed_on_its_rank).at(&[2]),
        Case::once(it_applies_every_operation_and_counts_fences_and_completes).at(&[2, 3]),
        Case::once(origins_lock_and_accumulate_while_the_host_is_stopped).at(&[3]),
    ];
    cases.map(Case::on_a_device).into()
}

fn flavors_that_it_lacks_are_refused_by_name(world: &World) -> Result {
    refused(world.create(vec![0u8]), RmaFlavor, "a device cannot serve created windows");
    refused(world.dynamic::<u8>(), RmaFlavor, "a device cannot serve dynamic windows");

    // A shared window stays mapped, as on every route.
    let (mut shared, before) = (world.allocate_shared::<usize>(1)?, counter("direct_operations"));
    shared.fence(|epoch| epoch.put(&[world.rank()], world.right(), 0))?;
    assert_eq!((shared.local()?[0], counter("direct_operations")), (world.left(), before + 1));
    Ok(())
}

fn element_types_that_it_lacks_are_refused_by_name(world: &World) -> Result {
    let (window, right) = (Bytes::new(world, Flavor::Allocate, 64)?, world.right());
    let lacking = Element::ALL.iter().filter(|&&element| !world.route.has_element(element));
    assert!(lacking.clone().any(|&element| element == Element::F16));
    for &element in lacking {
        let (message, ones) = (format!("cannot accumulate {element} elements"), [1; 32]);
        let replace = || {
            // SAFETY: the operand is as long as any element.
            unsafe { (*window).accumulate(ones.as_ptr(), 1, element, Op::Replace, right, 0) }
        };
        window.lock(Shared, right, NONE)?;
        refused(replace().and(window.unlock(right)), Type, &message);
        world.barrier()?;

        window.fence(NONE)?;
        refused(replace().and(window.fence(NONE)), Type, &message);

        window.post(&[world.left()], NONE)?;
        window.start(&[right], NONE)?;
        refused(replace().and(window.complete()), Type, &message);
        window.wait()?;
    }
    assert_eq!(window.contents(), [0; 64]);
    Ok(())
}

fn a_window_that_it_cannot_hold_is_refused(world: &World) -> Result {
    let Capacities { window_bytes: all, map, .. } = *DEVICE.capacities();
    let on_last = |size| if world.rank() == world.last() { size } else { 0 };
    let message = format!("cannot hold a window of {} bytes: it has {all} for windows", all + 1);
    refused(world.allocate::<u8>(on_last(all + 1)), NoMem, &message);

    let whole = world.allocate::<u8>(on_last(all))?;
    refused(world.allocate::<u8>(1), NoMem, "and other windows have too many of them");
    drop(whole);

    let fitting = 0..map.windows as usize / world.size();
    let windows: Vec<_> =
        fitting.map(|_| world.allocate::<u8>(1)).collect::<farside::Result<_>>()?;
    let message = format!("cannot hold another window: its limit is {}", map.windows);
    refused(world.allocate::<u8>(1), NoMem, &message);
    drop(windows);
    drop(world.allocate::<u8>(on_last(all))?);
    Ok(())
}

fn more_locks_than_it_can_record_are_refused(world: &World) -> Result {
    let (limit, right) = (DEVICE.capacities().locks, world.right());
    let new = |_| world.raw_allocate(Memory::Allocate { size: 0 }, 1, &[]);
    let windows: Vec<_> = (0..=limit).map(new).collect::<farside::Result<_>>()?;
    let (extra, fitting) = windows.split_last().expect("there are some");
    let hold = |window: &farside::raw::Window| {
        window.lock(Shared, right, NONE)?;
        window.flush(right).inspect_err(|_| drop(window.unlock(right)))
    };
    fitting.iter().try_for_each(hold)?;
    refused(hold(extra), NoMem, &format!("an origin's locks is full at its limit of {limit}"));
    fitting.iter().try_for_each(|window| window.unlock(right))?;
    hold(extra).and_then(|()| extra.unlock(right))?;
    Ok(windows.iter().try_for_each(|window| window.free())?)
}

/// The origin has its lock, so on another node the device's refusal is the first that it hears.
fn a_part_that_is_given_up_is_blamed_on_its_rank(world: &World) -> Result {
    let window = world.raw_allocate(Memory::Allocate { size: 1 }, 1, &[])?;
    let step = Board::new(world)?;
    if world.rank() == 0 {
        step.await_count(1);
        drop(window);
        step.raise();
        step.await_count(3);
        return Ok(());
    }
    window.lock(Exclusive, 0, NONE).and(window.flush(0))?;
    step.raise();
    step.await_count(2);
    // SAFETY: the operand has that one byte.
    let put = unsafe { window.put([1].as_ptr(), 1, 0, 0) };
    refused(put.and(window.flush(0)), ProcFailed, "rank 0 has left while others still needed it");
    step.raise();
    Ok(())
}

fn it_applies_every_operation_and_counts_fences_and_completes(world: &World) -> Result {
    let mut window = world.allocate::<u64>(8)?;
    let (rank, ranks, right) = (world.rank(), world.size() as u32, world.right());
    let read = || {
        let counters = DEVICE.counters();
        let value = |name| counters.iter().find(|(known, _)| known == name).expect("a counter").1;
        ["put_count", "accumulate_count", "accumulate_bytes", "signal_count"].map(value)
    };
    let (before, routes) = (read(), ["nic_operations", "tcp_operations"].map(counter));
    world.barrier()?;
    window
        .fence(|epoch| epoch.put(&[1], right, 0).and(epoch.accumulate(&[1], Op::Sum, rank, 1)))?;
    window.exchange(&[world.left()], &[right], |_| Ok(()))?;
    world.barrier()?;
    // The device counts a signal just after it has shown it, and before it answers anything else.
    drop(window.local()?);

    let rises: [u32; 4] = std::array::from_fn(|index| read()[index] - before[index]);
    let rounds = ranks.next_power_of_two().ilog2();
    assert_eq!(rises, [1, 1, 8, 2 * rounds + 1].map(|each| each * ranks));
    let taken = [counter("nic_operations") - routes[0], counter("tcp_operations") - routes[1]];
    assert_eq!(taken, if world.route == Route::Nic { [2, 0] } else { [1, 1] });
    Ok(())
}

fn origins_lock_and_accumulate_while_the_host_is_stopped(world: &World) -> Result {
    const TURNS: u64 = 200;
    let (host, finished) = (world.all_gather(std::process::id())?[0], Board::new(world)?);
    let mut window = world.allocate::<u64>(2)?;
    if world.rank() == 0 {
        raise(Signal::SIGSTOP)?;
        assert_eq!(finished.count(), 2, "the origins finished first");
        assert_eq!(*window.local()?, [2 * TURNS, TURNS * (1 + 2)]);
        return Ok(());
    }
    system::until(|| system::state(host) == Some('T'));
    for _ in 0..TURNS {
        // Only the lock keeps a get and a put from losing the other origin's update.
        window.lock(Exclusive, 0, |epoch| {
            let mut count = [0];
            epoch.get(&mut count, 0, 0)?;
            epoch.put(&[count[0] + 1], 0, 0)
        })?;
        window.lock(Shared, 0, |epoch| epoch.accumulate(&[world.rank() as u64], Op::Sum, 0, 1))?;
    }
    assert_eq!(system::state(host), Some('T'));
    if finished.raise() == 1 {
        kill(Pid::from_raw(host as i32), Signal::SIGCONT)?;
    }
    Ok(())
}
