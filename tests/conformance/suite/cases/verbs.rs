//! What the verbs route promises besides: an idle target, few doorbells, the device's atomics, and
//! registrations that are never out of date.

use std::time::Duration;

use farside::ErrorClass::{ProcFailed, RmaRange};
use farside::raw::{self, Element, Memory, Op};
use farside::{Layout, LockKind};
use memmap2::MmapMut;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::unistd::{ForkResult, Pid, fork};

use crate::harness::{
    Board, Bytes, Case, Flavor, NONE, Result, Route, Target, World, counter, noise, refused, same,
    system,
};

const FIXED: &[Flavor] =
    &[Flavor::Allocate, Flavor::Private, Flavor::Create, Flavor::CreateAllocMem];
const LONG: usize = 1 << 20;

pub fn cases() -> Vec<Case> {
    let pairs = [
        Case::each(FIXED, a_long_put_or_get_runs_no_code_at_the_target),
        Case::each(FIXED, a_put_and_flush_is_one_doorbell_and_one_round_trip),
        Case::once(a_scattered_put_goes_the_cheaper_way),
        Case::once(a_write_leaves_without_a_flush),
        Case::once(an_idle_rank_sleeps_until_a_message_comes),
        Case::once(nothing_is_registered_or_connected_before_it_is_used),
        Case::once(farsides_own_memory_is_registered_once),
        Case::once(an_address_that_is_used_again_has_its_new_contents),
        Case::once(a_collective_detach_ends_a_regions_key),
        Case::once(a_fork_takes_no_page_from_the_device),
        Case::once(a_stale_key_fails_its_own_window_alone),
        Case::once(a_write_to_a_killed_rank_names_it).losing("rank 1 was killed by signal 9"),
    ];
    let pairs = pairs.map(|case| Case { concerns: |route| route == Route::Verbs, ..case.at(&[2]) });
    let atomics = Case::once(hints_send_every_party_through_the_devices_atomics).at(&[2, 3]);
    pairs.into_iter().chain([Case { concerns: Route::is_verbs, ..atomics }]).collect()
}

/// How much each of this rank's counters `names` rises during `work`.
fn rise<const N: usize>(
    names: [&str; N],
    work: impl FnOnce() -> farside::Result<()>,
) -> farside::Result<[u64; N]> {
    let before = names.map(counter);
    work().map(|()| std::array::from_fn(|i| counter(names[i]) - before[i]))
}

/// Opens a lock-all epoch, in which the lock on `rank` is held and its key is known.
fn enter(window: &Bytes, rank: usize) -> farside::Result<()> {
    window.lock_all(NONE)?;
    window.flush(rank)?;
    window.get(&mut [0], rank, 0)
}

fn a_long_put_or_get_runs_no_code_at_the_target(world: &World, flavor: Flavor) -> Result {
    let (window, step) = (Bytes::new(world, flavor, LONG)?, Board::new(world)?);
    let (target, data) = (world.all_gather(std::process::id())?[0], noise(1, LONG));
    if world.rank() == 0 {
        step.await_count(1);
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
            (0..64).try_for_each(|i| window.accumulate(&[1], (Op::Sum, Element::U8), 0, 16 * i))?;
            window.flush(0)
        };
        // A wait that the machine's load stretches sends a probe too.
        assert_eq!(rise(COSTS, sums)?.min(rise(COSTS, sums)?), [1, 0, 1, 1], "64 accumulates");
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

fn nothing_is_registered_or_connected_before_it_is_used(world: &World) -> Result {
    const HELD: [&str; 2] = ["verbs_registrations", "verbs_queue_pairs"];
    world.barrier()?;
    let before = HELD.map(counter);
    let windows: Vec<_> =
        (0..8).map(|_| Bytes::new(world, Flavor::Create, LONG)).collect::<Result<_>>()?;
    assert_eq!(HELD.map(counter), before);
    world.with_target(Target::Busy, || {
        windows[..2].iter().try_for_each(|window| enter(window, 0).and(window.unlock_all()))
    })?;
    // One path serves both windows. The target has registered those, and the origin a staging ring.
    let registered = if world.rank() == 0 { 2 } else { 1 };
    assert_eq!(HELD.map(counter), [before[0] + registered, before[1] + 1]);
    Ok(())
}

fn farsides_own_memory_is_registered_once(world: &World) -> Result {
    let (window, buffer) =
        (Bytes::new(world, Flavor::Allocate, LONG)?, raw::alloc_mem(LONG as i64, 64)?);
    world.with_target(Target::Busy, || {
        enter(&window, 0)?;
        for source in [buffer, window.first()] {
            // SAFETY: both have `LONG` bytes, which nothing else uses.
            let put = |_| unsafe { raw::Window::put(&window, source, LONG, 0, 0) };
            let puts = || (0..4).try_for_each(put);
            assert_eq!(
                rise(["verbs_registrations", "verbs_zero_copy_bytes"], puts)?,
                [1, 4 * LONG as u64]
            );
        }
        window.unlock_all()
    })?;
    // SAFETY: the puts are complete.
    assert!(unsafe { raw::free_mem(buffer) });
    Ok(())
}

/// Gives `memory` new pages at the same address, as freeing it and allocating again may.
fn replace_pages(memory: &mut MmapMut, contents: &[u8]) {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    let start = memory.as_mut_ptr().cast();
    // SAFETY: the range is the mapping's own, and stays one of the same kind.
    let mapped = unsafe { libc::mmap(start, memory.len(), access, kind | libc::MAP_FIXED, -1, 0) };
    assert_eq!(mapped, start);
    memory.copy_from_slice(contents);
}

fn an_address_that_is_used_again_has_its_new_contents(world: &World) -> Result {
    let [mut part, mut source, mut result] =
        [(); 3].map(|()| MmapMut::map_anon(LONG).expect("memory"));
    for round in 0..3 {
        let [own, left] = [world.rank(), world.left()].map(|rank| noise(2 * round + rank, LONG));
        replace_pages(&mut part, &vec![0; LONG]);
        replace_pages(&mut source, &own);
        replace_pages(&mut result, &vec![0; LONG]);
        let counted = rise(["verbs_zero_copy_bytes"], || {
            world.expose(&mut part[..], |window| {
                window.fence(|epoch| epoch.put(&source[..], world.right(), 0))?;
                window.fence(|epoch| epoch.get(&mut result, world.right(), 0))
            })
        })?;
        assert_eq!(counted, [2 * LONG as u64]);
        same(&part, &left, "the window");
        same(&result, &own, "the result");
    }
    Ok(())
}

fn a_collective_detach_ends_a_regions_key(world: &World) -> Result {
    const LEN: usize = 64 << 10;
    let window = world.raw_allocate(Memory::Dynamic, 1, &[("coll_attach", "true")])?;
    let (mut region, right) = (MmapMut::map_anon(LEN)?, world.right());
    let there = world.all_gather(region.as_ptr() as i64)?[right];
    let put = |data: &[u8], at| {
        // SAFETY: `data` is borrowed for the call.
        unsafe { window.put(data.as_ptr(), data.len(), right, at) }.and(window.flush(right))
    };
    window.lock_all(NONE)?;
    for round in 0..3 {
        replace_pages(&mut region, &vec![0; LEN]);
        // SAFETY: the region is detached before it is used again.
        unsafe { window.attach(region.as_mut_ptr(), LEN as i64)? };
        world.barrier()?;
        assert_eq!(rise(["verbs_rdma"], || put(&noise(round, LEN), there))?, [1]);
        assert_eq!(
            put(&[0; 2], there + LEN as i64 - 1).map_err(|error| error.class()),
            Err(RmaRange)
        );
        world.barrier()?;
        window.detach(region.as_mut_ptr())?;
        world.barrier()?;
        assert_eq!(put(&[0], there).map_err(|error| error.class()), Err(RmaRange));
        world.barrier()?;
        same(&region, &noise(round, LEN), round);
    }
    Ok(window.unlock_all().and(window.free())?)
}

fn a_fork_takes_no_page_from_the_device(world: &World) -> Result {
    let (window, right) = (Bytes::new(world, Flavor::Create, LONG)?, world.right());
    enter(&window, right)?;
    world.barrier()?;
    // SAFETY: the child only sleeps until it is killed.
    let ForkResult::Parent { child } = (unsafe { fork()? }) else {
        nix::unistd::alarm::set(60);
        loop {
            nix::unistd::pause();
        }
    };
    // If the two shared pages, these stores would give the parent copies that the device never sees.
    // SAFETY: no other rank uses the part before the barrier.
    unsafe { window.first().write_bytes(7, LONG) };
    world.barrier()?;
    let mut seen = vec![0; LONG];
    let moved = window.get(&mut seen, right, 0).and(window.put(&noise(3, LONG), right, 0));
    kill(child, Signal::SIGKILL)?;
    nix::sys::wait::waitpid(child, None)?;
    moved.and(window.unlock_all()).and(world.barrier())?;
    same(&seen, &vec![7; LONG], "the get");
    same(&window.contents(), &noise(3, LONG), "the put");
    Ok(())
}

fn a_stale_key_fails_its_own_window_alone(world: &World) -> Result {
    let (other, step, mut part) =
        (Bytes::new(world, Flavor::Create, 1)?, Board::new(world)?, [0u8]);
    // SAFETY: the window is dropped before the part is used again.
    let window = unsafe { world.raw(Memory::Create { base: part.as_mut_ptr(), size: 1 }, 1, &[])? };
    if world.rank() == 0 {
        step.await_count(1);
        drop(window);
        step.raise();
    } else {
        // SAFETY: the byte is a constant.
        let put = |value: &'static u8| unsafe { window.put(value, 1, 0, 0) };
        enter(&other, 0)?;
        window.lock_all(NONE).and(window.flush(0)).and(put(&1)).and(window.flush(0))?;
        // This one waits for the doorbell while the target withdraws its memory.
        put(&2)?;
        step.raise();
        step.await_count(2);
        refused(window.flush(0), ProcFailed, "rank 0 has left while others still needed it");
        let counted = rise(["verbs_rdma"], || other.put(&[3], 0, 0).and(other.unlock_all()))?;
        assert_eq!(counted, [1]);
        drop(window);
    }
    world.barrier()?;
    assert!(world.rank() != 0 || (part, other.contents()) == ([1], vec![3]));
    Ok(())
}

fn a_write_to_a_killed_rank_names_it(world: &World) -> Result {
    SigSet::from(Signal::SIGTERM).thread_block()?;
    let window = Box::leak(Box::new(Bytes::new(world, Flavor::Create, 8)?));
    let victim = world.all_gather(std::process::id())?[1];
    if world.rank() == 1 {
        system::until(|| window.contents()[0] == 1);
        raise(Signal::SIGKILL)?;
    }
    // With no lock to ask for, every operation is a write.
    window.lock(LockKind::Shared, 1, raw::Assertions::NOCHECK)?;
    let outcome =
        std::iter::repeat(()).try_for_each(|()| window.put(&[1], 1, 0).and(window.flush(1)));
    refused(outcome, ProcFailed, "rank 1 has died");
    system::until(|| matches!(system::state(victim), None | Some('Z')));
    Ok(())
}

fn hints_send_every_party_through_the_devices_atomics(world: &World) -> Result {
    const TURNS: u64 = 50;
    let hints = [("which_accumulate_ops", "sum,cswap,no_op"), ("accumulate_max_bytes", "8")];
    let window = world.raw_allocate(Memory::Allocate { size: 48 }, 1, &hints)?;
    let fetch_and_op = |operand: u64, (op, element), disp| {
        let mut old = 0u64;
        // SAFETY: both are at least an element long, and live until the operation is complete.
        unsafe {
            window.get_accumulate(
                (&raw const operand).cast(),
                (&raw mut old).cast(),
                1,
                element,
                op,
                0,
                disp,
            )?
        };
        window.flush(0).map(|()| old)
    };
    let swap = |expected: u64, new: u64| {
        let mut old = 0u64;
        let (new, expected) = ((&raw const new).cast(), (&raw const expected).cast());
        // SAFETY: as above.
        unsafe {
            window.compare_and_swap(new, expected, (&raw mut old).cast(), Element::U64, 0, 8)?
        };
        window.flush(0).map(|()| old)
    };
    // The first is the device's. It cannot update the others, which are short or misaligned.
    let sums = [(Element::U64, 0, 1), (Element::U32, 16, 0), (Element::U64, 21, 0)];
    window.lock_all(NONE)?;
    for _ in 0..TURNS {
        for (element, disp, atomics) in sums {
            let add = || fetch_and_op(1, (Op::Sum, element), disp).map(drop);
            assert_eq!(rise(["verbs_atomics"], add)?, [atomics], "{element:?} at {disp}");
        }
        let mut guess = 0;
        while let Some(found) = Some(swap(guess, guess + 1)?).filter(|&found| found != guess) {
            guess = found;
        }
        // These two break the hints' promises, and must be atomic all the same.
        fetch_and_op(1 << world.rank(), (Op::Bxor, Element::U64), 32)?;
        // SAFETY: the array has two elements.
        unsafe { window.accumulate([0u64, 1].as_ptr().cast(), 2, Element::U64, Op::Sum, 0, 32)? };
    }
    window.flush(0).and(world.barrier())?;
    let total = TURNS * world.size() as u64;
    let expected = [(Element::U64, 8, total), (Element::U64, 32, 0), (Element::U64, 40, total)];
    for (element, disp, value) in
        sums.map(|(e, disp, _)| (e, disp, total)).into_iter().chain(expected)
    {
        assert_eq!(fetch_and_op(0, (Op::NoOp, element), disp)?, value, "at {disp}");
    }
    Ok(window.unlock_all().and(window.free())?)
}
