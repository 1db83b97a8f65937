//! Ranks that die, stop, panic or leave, and calls that fail half way. The harness checks that
//! their job leaves nothing behind.

use farside::ErrorClass::{NoMem, ProcFailed};
use farside::LockKind::{Exclusive, Shared};
use farside::raw::{self, Communicator, Hints, Memory, Options};
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;

use crate::harness::world::Ranks;
use crate::harness::{Board, Bytes, Case, Flavor, NONE, Result, World, counter, refused, system};

pub fn cases() -> Vec<Case> {
    const KILLED: &str = "rank 1 was killed by signal 9";
    vec![
        Case::once(every_blocked_call_names_a_killed_rank).at(&[2, 3]).losing(KILLED),
        Case::once(a_killed_holders_lock_is_not_granted_again).at(&[2, 8]).losing(KILLED),
        Case::once(a_panic_in_an_epoch_hangs_nobody)
            .at(&[3])
            .losing("rank 1 exited with status 101"),
        Case::once(a_rank_that_polls_learns_of_a_death_while_the_others_compute)
            .at(&[8])
            .losing(KILLED),
        Case::once(a_window_that_is_given_up_fails_on_every_node).at(&[3, 8]),
        Case::once(an_early_return_hangs_nobody).at(&[2, 8]),
        Case::once(a_stopped_rank_is_waited_for).at(&[2]),
        Case::once(test_notices_an_origin_that_left).at(&[3]),
        Case::once(a_slow_rank_leaves_a_failed_creation_harmlessly).at(&[2]),
        Case::once(a_broken_ring_does_nothing_after_its_epoch).at(&[2]).within_a_node(),
    ]
}

const DIED: &str = "rank 1 has died";

/// A window that is never freed, because that needs every rank.
fn doomed(world: &World, flavor: Flavor) -> Result<&'static Bytes> {
    Ok(Box::leak(Box::new(Bytes::new(
        world,
        flavor,
        if world.route.has_device() { 1 } else { 1 << 20 },
    )?)))
}

fn every_blocked_call_names_a_killed_rank(world: &World) -> Result {
    type Call = fn(&Bytes) -> farside::Result<()>;
    let mut calls: Vec<(Flavor, Call)> = Vec::new();
    for flavor in world.flavors(Flavor::ALL) {
        calls.push((flavor, |window| window.fence(NONE)));
        calls.push((flavor, |window| window.start(&[1], NONE)));
        calls.push((flavor, |window| window.post(&[1], NONE).and_then(|()| window.wait())));
        calls.push((flavor, |window| window.free()));
        calls.push((flavor, |window| std::iter::repeat(()).try_for_each(|()| window.sync())));
        if !flavor.is_mapped() {
            calls.push((flavor, |window| {
                window.lock(Shared, 1, NONE)?;
                window.put(&[1], 1, 0)?;
                window.unlock(1)
            }));
        }
    }
    let windows: Vec<_> =
        calls.iter().map(|&(flavor, _)| doomed(world, flavor)).collect::<Result<_>>()?;
    let victim = world.all_gather(std::process::id())?[1];
    world.lose_rank_1()?;
    system::until(|| matches!(system::state(victim), None | Some('Z')));
    std::thread::scope(|scope| {
        for (window, (_, call)) in windows.into_iter().zip(calls) {
            scope.spawn(move || refused(call(window), ProcFailed, DIED));
        }
        refused(world.barrier(), ProcFailed, DIED);
    });
    Ok(())
}

fn a_killed_holders_lock_is_not_granted_again(world: &World) -> Result {
    let windows: Vec<_> =
        world.flavors(Flavor::ALL).map(|flavor| doomed(world, flavor)).collect::<Result<_>>()?;
    if world.rank() == 1 {
        windows
            .iter()
            .try_for_each(|window| window.lock(Exclusive, 0, NONE).and(window.flush(0)))?;
    }
    world.lose_rank_1()?;
    std::thread::scope(|scope| {
        for window in windows {
            scope.spawn(|| {
                let held = window.lock(Exclusive, 0, NONE).and_then(|()| window.unlock(0));
                refused(held, ProcFailed, DIED);
                refused(window.lock(Shared, 0, NONE), ProcFailed, DIED);
                refused(window.lock_all(NONE), ProcFailed, DIED);
            });
        }
    });
    Ok(())
}

fn a_rank_that_polls_learns_of_a_death_while_the_others_compute(world: &World) -> Result {
    let (window, noticed) =
        (doomed(world, Flavor::Allocate)?, Box::leak(Box::new(Board::new(world)?)));
    window.lock_all(NONE)?;
    window.flush(4)?;
    window.unlock_all()?;
    world.lose_rank_1()?;
    if world.rank() == 4 {
        refused(std::iter::repeat(()).try_for_each(|()| window.sync()), ProcFailed, DIED);
        noticed.raise();
    }
    noticed.await_count(1);
    Ok(())
}

/// Rank 1 leads no node on the mixed route, and nobody else calls into the window.
fn a_window_that_is_given_up_fails_on_every_node(world: &World) -> Result {
    let (window, step) =
        (world.raw_allocate(Memory::Allocate { size: 1 }, 1, &[])?, Board::new(world)?);
    if world.rank() == 1 {
        window.lock(Exclusive, world.last(), NONE).and(window.flush(world.last()))?;
        drop(window);
        step.raise();
        step.await_count(2);
        return Ok(());
    }
    step.await_count(1);
    if world.rank() == world.last() {
        let held = window.lock(Exclusive, world.last(), NONE);
        refused(held, ProcFailed, "rank 1 has left while others still needed it");
        step.raise();
    }
    step.await_count(2);
    Ok(())
}

fn a_panic_in_an_epoch_hangs_nobody(world: &World) -> Result {
    let (mut window, _) = world.route.unmapped().window::<u8>(world, 1)?;
    let outcome = window.fence(|epoch| {
        epoch.put(&[1], 0, 0)?;
        assert_ne!(world.rank(), 1, "on purpose");
        Ok(())
    });
    // The rank has either left or died by the time that the others look.
    let error = outcome.expect_err("the fence lacks a rank");
    assert!(error.class() == ProcFailed && error.to_string().starts_with("rank 1 "), "{error:?}");
    Ok(())
}

fn an_early_return_hangs_nobody(world: &World) -> Result {
    let mut window = world.allocate::<u8>(1)?;
    if world.rank() != 1 {
        refused(
            window.fence(|_| Ok(())),
            ProcFailed,
            "rank 1 has left while others still needed it",
        );
    }
    Ok(())
}

fn a_stopped_rank_is_waited_for(world: &World) -> Result {
    let (sleeper, resumed) = (world.all_gather(std::process::id())?[1], Board::new(world)?);
    let (mut window, _) = world.route.unmapped().window::<u8>(world, 1)?;
    let inside = Board::new(world)?;
    std::thread::scope(|scope| {
        window.fence(|epoch| {
            // Or rank 1 could stop with its opening signal on a link that it is still dialling.
            inside.raise();
            inside.await_count(2);
            if world.rank() == 1 {
                raise(Signal::SIGSTOP).expect("this process exists");
                return Ok(());
            }
            system::until(|| system::state(sleeper) == Some('T'));
            scope.spawn(|| {
                // Long enough for a wait to check on its peers several times.
                std::thread::sleep(std::time::Duration::from_millis(700));
                resumed.raise();
                kill(Pid::from_raw(sleeper as i32), Signal::SIGCONT).expect("the rank exists");
            });
            epoch.put(&[1], 1, 0)
        })?;
        assert_eq!((resumed.count(), window.local()?[0]), (1, world.rank() as u8));
        Ok(())
    })
}

fn test_notices_an_origin_that_left(world: &World) -> Result {
    const LEFT: &str = "rank 2 has left while others still needed it";
    let window = world.raw_allocate(Memory::Allocate { size: 1 }, 1, &[])?;
    if world.rank() == 0 {
        window.post(&[1, 2], NONE)?;
        system::until(|| window.test().is_err());
    } else if world.rank() == 1 {
        window.start(&[0], NONE)?;
        window.complete()?;
    }
    refused(window.free(), ProcFailed, LEFT);
    Ok(world.barrier()?)
}

fn a_slow_rank_leaves_a_failed_creation_harmlessly(world: &World) -> Result {
    /// Holds rank 1 back after the round that carries the error's message.
    struct Slow<'a>(Ranks<'a>, &'a Board);

    impl Communicator for Slow<'_> {
        fn rank(&self) -> usize {
            self.0.rank()
        }

        fn size(&self) -> usize {
            self.0.size()
        }

        fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> farside::Result<()> {
            self.0.all_gather(mine, all)?;
            if self.rank() == 1 && String::from_utf8_lossy(all).contains("bytes were requested") {
                self.1.await_count(1);
            }
            Ok(())
        }
    }

    let (memory, moved_on) = (Memory::Allocate { size: 1024 }, Board::new(world)?);
    let hints = Hints::new(memory.flavor());
    let veto =
        (world.rank() == 0).then(|| farside::Error::new(NoMem, "too many bytes were requested"));
    let options = Options { memory, unit: 1, hints, threads: true, veto };
    // SAFETY: no memory is given.
    let outcome = unsafe { raw::Window::new(&Slow(Ranks(world), &moved_on), options) };
    refused(outcome, NoMem, "bytes were requested");
    // Whatever the creation gave back is among these.
    let blocks = [512, 1024, 2048, 4096].map(|len| (raw::alloc_mem(len as i64, 64), len));
    moved_on.raise();
    world.barrier()?;
    for (block, len) in blocks {
        // SAFETY: the block has `len` bytes, and is in no window.
        assert!(unsafe { std::slice::from_raw_parts(block?, len) }.iter().all(|&byte| byte == 0));
    }
    Ok(())
}

fn a_broken_ring_does_nothing_after_its_epoch(world: &World) -> Result {
    static READ_ONLY: [u8; 8] = [1; 8];
    let (window, step) = (Bytes::new(world, Flavor::Dynamic, 8000)?, Board::new(world)?);
    let mut other = world.create(vec![0u8])?;
    // SAFETY: the kernel refuses the one write to it.
    unsafe { window.attach(READ_ONLY.as_ptr().cast_mut(), 8)? };
    let read_only = world.all_gather(READ_ONLY.as_ptr() as i64)?[0];
    step.raise();
    step.await_count(2);
    let mut breaks = false;
    if world.rank() == 1 {
        window.lock(Exclusive, 0, NONE)?;
        window.put(&[1], 0, 0).and(window.flush(0))?;
        // A progress thread would crash on this put, as on any store to read-only memory.
        breaks = counter("takeovers") != 0;
        if breaks {
            // SAFETY: the bytes are borrowed for the call.
            unsafe { raw::Window::put(&window, READ_ONLY.as_ptr(), 8, 0, read_only)? };
        }
        // Several batches, behind the one that fails.
        (1..=6).try_for_each(|value| window.put(&[value; 8000], 0, 0))?;
        assert_eq!(window.unlock(0).is_err(), breaks);
        step.raise();
    }
    step.await_count(3);
    let unlocked = window.contents();
    (0..8).try_for_each(|_| other.sync())?;
    assert!(window.contents() == unlocked, "a batch was applied after the unlock");

    // The origin still passes both of a fence's barriers, so that no rank is left inside alone.
    assert_eq!(other.fence(|_| Ok(())).is_err(), breaks);
    Ok(world.barrier()?)
}
