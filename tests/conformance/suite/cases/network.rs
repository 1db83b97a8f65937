//! What the routes between nodes promise besides: few messages, bounded memory, and no way in for
//! strangers.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::BorrowedFd;

use farside::LockKind::{Exclusive, Shared};
use farside::{Layout, Op};
use farside_core::handshake::{Challenge, Secret};
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;
use zerocopy::{FromBytes, IntoBytes};

use crate::harness::system::{self, Holdings};
use crate::harness::{
    Board, Bytes, Case, Flavor, NONE, Result, Target, World, counter, noise, refused, same,
};

const FLAVORS: &[Flavor] = &[Flavor::Allocate, Flavor::Create, Flavor::Dynamic];

pub fn cases() -> Vec<Case> {
    let cases = [
        Case::each(FLAVORS, a_small_epoch_is_one_round_trip).at(&[2]),
        Case::each(FLAVORS, data_behind_a_waiting_lock_is_applied_once_and_stalls_nothing)
            .at(&[2, 3]),
        Case::once(a_deferred_lock_is_held_before_a_further_one_is_taken).at(&[3]),
        Case::once(an_operation_under_a_deferred_lock_arrives_without_a_flush).at(&[2]),
        Case::once(lock_alls_that_cross_pass_the_writers_between_them).at(&[8]),
        Case::once(lock_alls_that_take_turns_cannot_starve_a_writer).at(&[8]),
        Case::once(ten_million_puts_before_a_flush_take_under_64_mib).on_hosts().at(&[2]),
        Case::once(a_stopped_target_pushes_back).on_hosts().at(&[2]),
        Case::each(FLAVORS, ranks_that_flood_each_other_finish).on_hosts().at(&[2, 3]),
        Case::once(a_region_that_is_detached_under_a_long_put_is_left_alone).on_hosts().at(&[2]),
        Case::once(requests_that_another_thread_has_left_hold_up_nothing).on_hosts().at(&[2]),
        Case::once(scattered_fetches_ride_behind_a_lock_on_a_new_link).at(&[8]),
        Case::once(a_rank_that_dies_is_missed_though_its_child_lives)
            .on_hosts()
            .at(&[2])
            .losing("rank 1 was killed by signal 9"),
        Case::once(strangers_touch_nothing_and_delay_nobody).on_hosts().at(&[2]),
    ];
    cases.map(Case::between_nodes).into()
}

fn a_small_epoch_is_one_round_trip(world: &World, flavor: Flavor) -> Result {
    let (mut window, parts) = flavor.window::<u64>(world, 64)?;
    let first = parts.at(0, 0);
    world.with_target(Target::Busy, || {
        let trips = |work: &mut dyn FnMut() -> farside::Result<()>| {
            let before = counter("round_trips");
            work().map(|()| counter("round_trips") - before)
        };
        assert_eq!(trips(&mut || window.lock(Exclusive, 0, |epoch| epoch.put(&[1], 0, first)))?, 1);
        let mut add =
            || window.lock(Shared, 0, |epoch| epoch.fetch_and_op(1, Op::Sum, 0, first).map(drop));
        assert_eq!(trips(&mut add)?, 1);
        // A device grants the lock on this rank's own part too.
        let expected = 1 + u64::from(world.route.has_device());
        assert_eq!(trips(&mut || window.lock_all(|epoch| epoch.put(&[1], 0, first)))?, expected);
        window.lock_all(|epoch| {
            epoch.flush(0)?;
            let batch = || {
                // A progress thread that has just taken a reply would send half of the batch.
                system::await_other_threads();
                let before = counter("messages_sent");
                (0..64).try_for_each(|index| epoch.put(&[7], 0, parts.at(0, index)))?;
                epoch.flush(0).map(|()| counter("messages_sent") - before)
            };
            let by_rdma = world.route.is_verbs() && flavor != Flavor::Dynamic;
            assert_eq!(batch()?.min(batch()?), (!by_rdma).into());
            assert_eq!(trips(&mut || epoch.flush(0))?, 0);
            Ok(())
        })
    })?;
    assert_eq!(*parts.local(&mut window)?, [if world.rank() == 0 { 7 } else { 0 }; 64]);
    Ok(())
}

fn data_behind_a_waiting_lock_is_applied_once_and_stalls_nothing(
    world: &World,
    flavor: Flavor,
) -> Result {
    let ((mut window, parts), other) = (flavor.window::<u64>(world, 1)?, world.allocate::<u64>(1)?);
    let (step, first) = (Board::new(world)?, parts.at(0, 0));
    if world.rank() == 0 {
        let mut local = parts.local(&mut window)?;
        step.raise();
        step.await_count(2);
        assert_eq!(std::mem::replace(&mut local[0], 10), 0);
    } else if world.rank() == world.last() {
        step.await_count(1);
        let (trips, mut old) = (counter("round_trips"), [0]);
        std::thread::scope(|scope| {
            // The same link serves another window while the lock waits.
            scope.spawn(|| {
                system::until(|| counter("round_trips") > trips);
                other.lock(Exclusive, 0, |epoch| epoch.put(&[1], 0, 0)).expect("the lock is free");
                step.raise();
            });
            window.lock(Shared, 0, |epoch| {
                epoch.accumulate(&[5], Op::Sum, 0, first)?;
                epoch.rget_accumulate(&[1], &mut old, Op::Sum, 0, first).map(drop)
            })
        })?;
        assert!(old == [15] && counter("resends") != 0, "{old:?}");
    }
    world.barrier()?;
    assert_eq!(parts.local(&mut window)?[0], if world.rank() == 0 { 16 } else { 0 });
    Ok(())
}

/// A lock with no operation of its own guards a count in another window.
fn a_deferred_lock_is_held_before_a_further_one_is_taken(world: &World) -> Result {
    let (guard, mut count) = (world.allocate::<u8>(0)?, world.allocate::<usize>(1)?);
    for _ in 0..30 {
        guard.lock(Exclusive, 0, |_| {
            count.lock(Shared, 2, |epoch| {
                let mut old = [0];
                epoch.get(&mut old, 2, 0)?;
                epoch.put(&[old[0] + 1], 2, 0)
            })
        })?;
    }
    world.barrier()?;
    assert_eq!(count.local()?[0], if world.rank() == 2 { 90 } else { 0 });
    Ok(())
}

fn an_operation_under_a_deferred_lock_arrives_without_a_flush(world: &World) -> Result {
    let window = Bytes::new(world, Flavor::Allocate, 1)?;
    window.lock_all(NONE)?;
    window.put(&[1], world.right(), 0)?;
    while window.contents() == [0] {
        window.sync()?;
    }
    world.barrier()?;
    Ok(window.unlock_all()?)
}

/// Ranks 0 and 1 each hold one target and need the other, where a writer waits for the first.
fn lock_alls_that_cross_pass_the_writers_between_them(world: &World) -> Result {
    const TARGETS: [usize; 2] = [2, 3];
    let (window, step, rank) =
        (Bytes::new(world, world.route.unmapped(), 2)?, Board::new(world)?, world.rank());
    if rank < 2 {
        window.lock_all(NONE)?;
        window.flush(TARGETS[rank])?;
        step.raise();
        step.await_count(4);
        window.put(&[1], TARGETS[1 - rank], 0)?;
        window.flush_all()?;
        window.unlock_all()?;
    } else if rank >= 6 {
        step.await_count(2);
        step.raise_once_in_line(|| {
            window.lock(Exclusive, TARGETS[rank - 6], NONE)?;
            window.put(&[1], TARGETS[rank - 6], 1)?;
            window.unlock(TARGETS[rank - 6])
        })?;
    }
    world.barrier()?;
    assert_eq!(window.contents(), [TARGETS.contains(&rank).into(); 2]);
    Ok(())
}

fn lock_alls_that_take_turns_cannot_starve_a_writer(world: &World) -> Result {
    let (window, reading) = (Bytes::new(world, Flavor::Allocate, 1)?, Board::new(world)?);
    if world.rank() == world.last() {
        reading.await_count(8);
        window.lock(Exclusive, 0, NONE)?;
        window.put(&[1], 0, 0)?;
        window.unlock(0)?;
    } else if (2..6).contains(&world.rank()) {
        let mut written = [0];
        while written == [0] {
            window.lock_all(NONE)?;
            window.get(&mut written, 0, 0)?;
            reading.raise();
            // Longer than a lock-all's first patience, so that their stays overlap.
            std::thread::sleep(std::time::Duration::from_millis(10 + 3 * world.rank() as u64));
            window.unlock_all()?;
        }
    }
    world.barrier()?;
    assert_eq!(window.contents(), [(world.rank() == 0).into()]);
    Ok(())
}

fn ten_million_puts_before_a_flush_take_under_64_mib(world: &World) -> Result {
    const PUTS: usize = 10_000_000;
    let mut window = world.allocate::<usize>(1000)?;
    let before = Holdings::now()?.resident_kib;
    world.with_target(Target::Listening, || {
        window.lock(Shared, 0, |epoch| {
            (0..PUTS).try_for_each(|index| epoch.put(&[index], 0, index % 1000))
        })
    })?;
    let more = system::peak_resident_kib()?.saturating_sub(before);
    println!("rank {} took {more} KiB more", world.rank());
    assert!(more < 64 << 10, "{more} KiB");
    assert!(world.rank() != 0 || window.local()?.iter().copied().eq(PUTS - 1000..PUTS));
    Ok(())
}

fn a_stopped_target_pushes_back(world: &World) -> Result {
    const LEN: usize = 8 << 10;
    const PUTS: usize = 32 << 10;
    // A stopped target does not hold up RDMA, which a dynamic window does without.
    let flavor = if world.route.is_verbs() { Flavor::Dynamic } else { Flavor::Create };
    let (window, pids) = (Bytes::new(world, flavor, LEN)?, world.all_gather(std::process::id())?);
    let (issued, stopping) = (Board::new(world)?, Board::new(world)?);
    if world.rank() == 0 {
        stopping.await_count(1);
        raise(Signal::SIGSTOP)?;
    } else {
        window.lock(Shared, 0, NONE)?;
        window.flush(0)?;
        stopping.raise();
        system::until(|| system::state(pids[0]) == Some('T'));
        let before = Holdings::now()?.resident_kib;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                system::until(|| issued.count() != 0 && system::state(pids[1]) == Some('S'));
                let held = issued.count();
                kill(Pid::from_raw(pids[0] as i32), Signal::SIGCONT).expect("the rank exists");
                assert!(held < PUTS / 4, "{held} puts were taken");
            });
            (0..PUTS).try_for_each(|_| window.put(&[issued.raise() as u8; LEN], 0, 0))
        })?;
        window.unlock(0)?;
        assert!(system::peak_resident_kib()? < before + (16 << 10));
    }
    world.barrier()?;
    assert_eq!(window.contents(), [if world.rank() == 0 { u8::MAX } else { 0 }; LEN]);
    Ok(())
}

/// Far more than the kernel buffers goes each way, as requests and as replies, with no wait between.
fn ranks_that_flood_each_other_finish(world: &World, flavor: Flavor) -> Result {
    const LEN: usize = 12 << 20;
    let (mut window, parts) = flavor.window::<u8>(world, 2 * LEN)?;
    parts.local(&mut window)?[..LEN].copy_from_slice(&noise(world.rank(), LEN));
    let (data, right) = (noise(world.rank() + 10, LEN), world.right());
    for block in [LEN, 30_000] {
        let mut fetched = vec![0; LEN];
        window.fence(|epoch| {
            for (index, (result, data)) in
                fetched.chunks_mut(block).zip(data.chunks(block)).enumerate()
            {
                drop(epoch.rget(result, right, parts.at(right, index * block))?);
                epoch.put(data, right, parts.at(right, LEN + index * block))?;
            }
            Ok(())
        })?;
        same(&fetched, &noise(right, LEN), "what was fetched");
        same(&parts.local(&mut window)?[LEN..], &noise(world.left() + 10, LEN), "what was put");
    }
    Ok(())
}

fn a_region_that_is_detached_under_a_long_put_is_left_alone(world: &World) -> Result {
    const LEN: usize = 8 << 20;
    let (mut window, step) = (world.dynamic::<u8>()?, Board::new(world)?);
    let region = world.all_gather(window.attach(vec![0; LEN])?)?[0];
    if world.rank() == 0 {
        step.await_count(1);
        let taken = window.detach(region)?;
        let then = taken.clone();
        step.await_count(2);
        same(&taken, &then, "the detached memory");
    } else {
        let mut value = 0u8;
        let refusal = std::iter::repeat_with(|| {
            value = value.wrapping_add(1);
            let put = window.lock(Shared, 0, |epoch| epoch.put(&vec![value; LEN], 0, region.at(0)));
            if step.count() == 0 {
                step.raise();
            }
            put
        });
        assert_eq!(
            refusal.filter_map(|put| put.err()).next().map(|error| error.class()),
            Some(farside::ErrorClass::RmaRange)
        );
        step.raise();
    }
    Ok(world.barrier()?)
}

fn requests_that_another_thread_has_left_hold_up_nothing(world: &World) -> Result {
    let (fenced, locked) =
        (Bytes::new(world, Flavor::Create, 1)?, Bytes::new(world, Flavor::Create, 1000)?);
    locked.lock_all(NONE)?;
    for round in 0..200 {
        std::thread::scope(|scope| {
            let puts = scope.spawn(|| {
                (0..round).try_for_each(|_| locked.put(&[round; 1000], world.right(), 0))
            });
            (0..3).try_for_each(|_| fenced.fence(NONE)).and(puts.join().expect("no panic"))
        })?;
    }
    locked.unlock_all()?;
    world.barrier()?;
    assert_eq!(locked.contents(), [199; 1000]);
    Ok(())
}

/// Until a link is connected, its records are cut as small as any target might need.
fn scattered_fetches_ride_behind_a_lock_on_a_new_link(world: &World) -> Result {
    const BLOCKS: usize = 960;
    let (window, far) = (world.allocate::<u8>(20 * BLOCKS)?, (world.rank() + 3) % world.size());
    let (packed, scattered) = (Layout::contiguous(17 * BLOCKS)?, Layout::strided(BLOCKS, 17, 20)?);
    for round in 0..2 {
        let mut old = vec![9; 17 * BLOCKS];
        window.lock(Exclusive, far, |epoch| {
            epoch.get_accumulate_with(
                (&[1; 17 * BLOCKS], &packed),
                (&mut old, &packed),
                Op::Sum,
                far,
                0,
                &scattered,
            )
        })?;
        assert_eq!(old, [round; 17 * BLOCKS]);
    }
    Ok(())
}

fn a_rank_that_dies_is_missed_though_its_child_lives(world: &World) -> Result {
    let window = Box::leak(Box::new(Bytes::new(world, Flavor::Create, 1)?));
    let mut child = 0;
    if world.rank() == 1 {
        // SAFETY: the child only waits to be killed.
        child = unsafe { libc::fork() };
        if child == 0 {
            loop {
                nix::unistd::pause();
            }
        }
    }
    let child = world.all_gather(child)?[1];
    world.lose_rank_1()?;
    refused(window.fence(NONE), farside::ErrorClass::ProcFailed, "rank 1 has died");
    assert!(!matches!(system::state(child as u32), None | Some('Z')), "the child has ended");
    Ok(kill(Pid::from_raw(child), Signal::SIGKILL)?)
}

/// Where this process listens.
fn listeners() -> Result<Vec<SocketAddr>> {
    let descriptors: Vec<_> = std::fs::read_dir("/proc/self/fd")?.flatten().collect();
    let sockets = descriptors.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let listening = sockets.filter_map(|fd| {
        // SAFETY: the descriptor is only queried, and one that has been closed gives an error.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        let socket = socket2::SockRef::from(&fd);
        socket.is_listener().ok()?.then(|| socket.local_addr().ok()?.as_socket())?
    });
    Ok(listening.collect())
}

fn is_closed(mut stream: &TcpStream) -> bool {
    stream
        .read_to_end(&mut Vec::new())
        .map_or_else(|error| error.kind() == ErrorKind::ConnectionReset, |_| true)
}

/// Each rank is a stranger to its own listener.
fn strangers_touch_nothing_and_delay_nobody(world: &World) -> Result {
    let window = Bytes::new(world, Flavor::Allocate, 64)?;
    let [address] = listeners()?[..] else { panic!("expected one listener") };
    assert!(address.ip().is_loopback(), "a job on one host listens on {address}");
    let (served, descriptors) = (counter("put_count"), Holdings::now()?.descriptors);

    let mut forger = TcpStream::connect(address)?;
    let challenge = Challenge::read_from_io(&mut forger)?;
    forger.write_all(challenge.respond(&Secret([0; 16]), 1, [0; 16])?.as_bytes())?;
    let mut babbler = TcpStream::connect(address)?;
    // The target may have hung up already.
    let _ = [&mut forger, &mut babbler].map(|stream| stream.write_all(&[0; 4096]));
    assert!(is_closed(&forger) && is_closed(&babbler));

    let silent = (0..300).map(|_| TcpStream::connect(address));
    let silent: Vec<_> = silent.collect::<std::io::Result<_>>()?;
    assert!(is_closed(&silent[silent.len() - 129]), "the pool holds 128");
    assert!(Holdings::now()?.descriptors <= descriptors + silent.len() + 2 + 128 + 1);
    assert_eq!((counter("put_count"), window.contents()), (served, vec![0; 64]));

    window.fence(NONE)?;
    window.put(&[1; 64], world.right(), 0)?;
    window.fence(NONE)?;
    assert_eq!(window.contents(), [1; 64]);
    assert!(silent.iter().all(is_closed), "the deadline ends the rest");
    Ok(())
}
