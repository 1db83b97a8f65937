//! Safe code that tries to reach memory which it must not: by panicking, racing, forging pointers,
//! and giving operands that overlap, change or are of another type than the target's.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;

use farside::ErrorClass::{Count, Disp, Type};
use farside::LockKind::Shared;
use farside::global::{Pointer, Team};
use farside::{Layout, Op};

use crate::harness::{Board, Case, Flavor, Result, World, noise, refused, same};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(Flavor::TYPED, a_slice_does_not_change_under_racing_origins).at(&[3]),
        Case::once(a_fetch_does_not_outlive_an_epoch_that_panics).on_hosts().at(&[2, 3]),
        Case::once(a_fetch_does_not_outlive_a_batch_that_panics).on_hosts().at(&[2, 3]),
        Case::once(a_thread_cannot_reach_a_vector_that_was_given_back).on_hosts().at(&[1, 3]),
        Case::once(a_forged_pointer_stays_inside_its_segment).on_hosts().at(&[1, 3]),
        Case::once(a_fetch_does_not_outlive_an_epoch_that_another_thread_fails).on_hosts().at(&[3]),
        Case::once(a_view_may_be_sent_onto_itself).on_hosts().at(&[1]),
        Case::once(a_source_that_shrinks_is_not_read_past_its_end).on_hosts().at(&[1, 2]),
        Case::once(ranks_whose_element_types_differ_stay_in_their_parts).on_hosts().at(&[2]),
        Case::once(an_element_of_no_size_is_refused).on_hosts().at(&[1, 2]),
    ]
}

fn a_slice_does_not_change_under_racing_origins(world: &World, flavor: Flavor) -> Result {
    const ROUNDS: u64 = 50;
    let (mut window, parts) = flavor.window::<u64>(world, 64)?;
    let (first, ones) = (parts.at(0, 0), [1; 64]);
    for _ in 0..ROUNDS {
        match world.rank() {
            0 => {
                let mut slice = parts.local(&mut window)?;
                let before = slice.to_vec();
                slice.fill(u64::MAX);
                // Lets the origins run, and has this rank serve whatever they have sent.
                std::thread::yield_now();
                farside::raw::poll();
                assert_eq!(*std::hint::black_box(&mut *slice), [u64::MAX; 64]);
                slice.copy_from_slice(&before);
            }
            1 => window.lock(Shared, 0, |epoch| epoch.accumulate(&ones, Op::Sum, 0, first))?,
            _ => window.lock_all(|epoch| epoch.accumulate(&ones, Op::Sum, 0, first))?,
        }
    }
    world.barrier()?;
    let expected = if world.rank() == 0 { 2 * ROUNDS } else { 0 };
    assert_eq!(*parts.local(&mut window)?, [expected; 64]);
    Ok(())
}

/// Has rank 0 `fetch` into a buffer and panic, while the other ranks make no call. Once the panic has
/// been caught, nothing may write to the buffer, however much traffic follows.
fn panicking(world: &World, fetch: impl FnOnce(&mut [u8]) -> farside::Result<()>) -> Result {
    let (other, caught) = (world.create(vec![0u8])?, Board::new(world)?);
    if world.rank() == 0 {
        let mut buffer = vec![0; 1000];
        assert!(catch_unwind(AssertUnwindSafe(|| fetch(&mut buffer))).is_err());
        buffer.fill(1);
        caught.raise();
        other.lock(Shared, world.last(), |epoch| epoch.get(&mut [0], world.last(), 0))?;
        assert_eq!(*std::hint::black_box(&mut *buffer), [1; 1000]);
    }
    caught.await_count(1);
    Ok(world.barrier()?)
}

fn a_fetch_does_not_outlive_an_epoch_that_panics(world: &World) -> Result {
    // The lock has yet to be asked for, or is held.
    for held in [false, true] {
        let window = world.create(vec![7u8; 1000])?;
        panicking(world, |buffer| {
            window.lock(Shared, world.last(), |epoch| {
                if held {
                    epoch.flush(world.last())?;
                }
                let _under_way = epoch.rget(buffer, world.last(), 0)?;
                resume_unwind(Box::new("on purpose"))
            })
        })?;
        assert!(window.free().is_err());
    }
    Ok(())
}

fn a_fetch_does_not_outlive_an_epoch_that_another_thread_fails(world: &World) -> Result {
    let (window, mut has_failed) = (world.create(vec![7u8; 1000])?, false);
    panicking(world, |buffer| {
        // A deferred lock is not held yet, so this epoch may end with an error.
        let _ = window.lock(Shared, 2, |epoch| {
            let _under_way = epoch.rget(buffer, 2, 0)?;
            let fail = || window.lock::<()>(Shared, 1, |_| resume_unwind(Box::new("on purpose")));
            has_failed = std::thread::scope(|scope| scope.spawn(fail).join()).is_err();
            Ok(())
        });
        resume_unwind(Box::new("to say that the buffer is back"))
    })?;
    assert_eq!(has_failed, world.rank() == 0);
    assert!(window.free().is_err());
    Ok(())
}

fn a_fetch_does_not_outlive_a_batch_that_panics(world: &World) -> Result {
    let team = Team::with_pool(world, 0)?;
    let segment = team.register(vec![7u8; 1000])?;
    panicking(world, |buffer| {
        team.batch(|batch| {
            let _under_way = batch.get(buffer, segment.on(world.last()))?;
            resume_unwind(Box::new("on purpose"))
        })
    })?;
    assert_eq!(segment.free()?, [7; 1000]);
    Ok(())
}

fn a_thread_cannot_reach_a_vector_that_was_given_back(world: &World) -> Result {
    let team = &Team::with_pool(world, 0)?;
    for unit in [world.rank(), world.right()].repeat(5) {
        let segment = team.register(vec![0u64; 100])?;
        let (pointer, (started, start)) = (segment.on(unit), mpsc::channel());
        let data = std::thread::scope(|scope| {
            scope.spawn(move || {
                let put = || team.batch(|batch| batch.put(&[1; 100], pointer));
                started.send(put()).expect("the owner waits");
                while put().and_then(|()| team.accumulate(&[1], Op::Sum, pointer)).is_ok() {
                    std::thread::yield_now();
                }
            });
            start.recv().expect("the thread runs")?;
            segment.free().map(|mut data| {
                data.fill(0);
                data
            })
        })?;
        team.barrier()?;
        assert_eq!(data, [0; 100]);
    }
    Ok(())
}

fn a_forged_pointer_stays_inside_its_segment(world: &World) -> Result {
    let (team, mut memory) = (Team::with_pool(world, 0)?, [0u8; 300]);
    let accepted = team.expose(&mut memory[100..200], |segment| {
        let real = bytemuck::cast::<_, u128>(segment.on(world.right()));
        let flipped = (0..u128::BITS).map(|bit| real ^ 1 << bit);
        let random = (0..100).map(|seed| bytemuck::pod_read_unaligned(&noise(seed, 16)));
        let mut accepted = 0;
        for forged in flipped.chain(random).chain([0, u128::MAX]) {
            let forged: Pointer<u8> = bytemuck::cast(forged);
            let outcomes = [
                team.put(&[1; 60], forged),
                team.batch(|batch| batch.put(&[1; 60], forged)),
                team.accumulate(&[1; 60], Op::Bor, forged),
                team.get(&mut [0; 60], forged),
            ];
            assert!(outcomes.iter().all(|each| each.is_ok() == outcomes[0].is_ok()), "{forged:?}");
            accepted += usize::from(outcomes[0].is_ok() && forged.unit() == world.right());
        }
        Ok(accepted)
    })?;
    // Those whose offset is 1, 2, 4, 8, 16 or 32.
    assert_eq!(accepted, 6);
    assert_eq!([&memory[..100], &memory[200..]], [[0; 100]; 2]);
    Ok(())
}

/// What the overlapping elements become is not defined, but no other may change.
fn a_view_may_be_sent_onto_itself(world: &World) -> Result {
    for (len, shift) in [1, 5, 100, 10_000].into_iter().flat_map(|len| [(len, 0), (len, 1)]) {
        let mut window = world.create(vec![1u32; 2 * len + 3])?;
        let (packed, strided) = (Layout::contiguous(len)?, Layout::strided(len, 1, 2)?);
        window.lock_all(|epoch| {
            let (all, first) = (epoch.own().slice(1..), epoch.own().slice(1..=len));
            epoch.put(&first, 0, 1 + shift)?;
            epoch.put_with(&all, &strided, 0, 1 + shift, &packed)?;
            epoch.accumulate(&first, Op::Sum, 0, 1 + shift)?;
            epoch.accumulate_with(&all, &packed, Op::Sum, 0, 1 + shift, &strided)
        })?;
        let data = window.free()?;
        assert!(data[1 + shift] > 1);
        assert_eq!([data[0], data[2 * len + 2]], [1, 1]);
    }
    Ok(())
}

fn a_source_that_shrinks_is_not_read_past_its_end(world: &World) -> Result {
    /// Is one element shorter each time that it is asked.
    struct Shrinking(Vec<u8>, Cell<usize>);

    impl AsRef<[u8]> for Shrinking {
        fn as_ref(&self) -> &[u8] {
            &self.0[self.1.replace(self.1.get() + 1)..]
        }
    }

    let (source, right) = (|| Shrinking(noise(1, 100), Cell::new(0)), world.right());
    let (mut window, all) = (world.allocate::<u8>(200)?, Layout::contiguous(100)?);
    window.fence(|epoch| {
        epoch.put(&source(), right, 0)?;
        epoch.put_with(&source(), &all, right, 100, &all)
    })?;
    same(&window.local()?, &noise(1, 100).repeat(2), "each was asked once");

    // An array asks for the length, and then for each unit's share.
    let team = Team::with_pool(world, 0)?;
    let array = team.array::<u8, 1>([100], [farside::global::Spread::Block])?;
    let error = array.put(std::array::from_fn(|_| 0..100), &source()).expect_err("it is too short");
    assert_eq!(error.class(), Count, "{error}");
    Ok(())
}

fn ranks_whose_element_types_differ_stay_in_their_parts(world: &World) -> Result {
    if world.rank() == 0 {
        let mut window = world.allocate_shared::<u8>(3)?;
        window.fence(|epoch| epoch.put(&[1; 8], 1, 0))?;
        assert_eq!(*window.local()?, [0; 3]);
    } else {
        let mut window = world.allocate_shared::<u64>(1)?;
        window.fence(|epoch| {
            assert!(epoch.view(0)?.is_empty() && epoch.put(&[2], 0, 0).is_err());
            Ok(())
        })?;
        refused(window.local(), Type, "misaligned, because the ranks' element types differ");
        assert_eq!(window.view().load(0), u64::from_ne_bytes([1; 8]));
    }
    Ok(())
}

fn an_element_of_no_size_is_refused(world: &World) -> Result {
    let windows = [
        world.allocate::<()>(usize::MAX),
        world.allocate_shared(1),
        world.create(vec![(); usize::MAX]),
        world.dynamic(),
    ];
    windows.into_iter().for_each(|window| refused(window, Disp, "displacement unit 0 is below 1"));
    Ok(())
}
