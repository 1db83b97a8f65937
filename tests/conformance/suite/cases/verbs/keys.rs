//! When memory is registered, and what becomes of its keys when it or its owner goes.

use farside::ErrorClass::{ProcFailed, RmaRange};
use farside::LockKind;
use farside::raw::{self, Memory};
use memmap2::MmapMut;
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::{ForkResult, fork};

use super::{LONG, enter, rise};
use crate::harness::{
    Board, Bytes, Case, Flavor, NONE, Result, Target, World, counter, noise, refused, same, system,
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::once(nothing_is_registered_or_connected_before_it_is_used),
        Case::once(farsides_own_memory_is_registered_once),
        Case::once(an_address_that_is_used_again_has_its_new_contents),
        Case::once(a_collective_detach_ends_a_regions_key),
        Case::once(a_fork_takes_no_page_from_the_device),
        Case::once(a_stale_key_fails_its_own_window_alone),
        Case::once(a_write_to_a_killed_rank_names_it).losing("rank 1 was killed by signal 9"),
    ]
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
