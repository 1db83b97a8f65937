//! Accumulates are atomic per element and ordered per origin, whatever meets on the element.

use bytemuck::{bytes_of, cast_slice, pod_read_unaligned};
use farside::Complex;
use farside::LockKind::Shared;
use farside::raw::{Element, Memory};
use farside::{Layout, Op};

use crate::harness::{Board, Bytes, Case, Flavor, NONE, Result, Target, World, counter, same};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(Flavor::ALL, no_update_is_lost_where_lengths_and_alignments_meet),
        Case::each(Flavor::TYPED, every_ticket_is_drawn_once_by_many_threads),
        Case::once(no_update_is_lost_where_a_stripe_opens_and_closes).within_a_node().at(&[2, 3]),
        Case::each(Flavor::TYPED, compare_and_swap_has_one_winner),
        Case::each(Flavor::TYPED, a_small_accumulate_does_not_overtake_a_large_one),
        Case::each(Flavor::TYPED, a_wide_element_is_never_fetched_half_written).at(&[2, 3]),
        Case::each(&[Flavor::Allocate, Flavor::Hardware], a_polling_target_never_sees_half_a_value)
            .at(&[2]),
        Case::once(no_update_is_lost_where_overlapping_windows_meet).on_hosts(),
    ]
}

const SUM: (Op, Element) = (Op::Sum, Element::U64);
/// Carries into the upper half, so that a torn update shows too.
const STEP: u64 = 0x1_8000_0001;

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.chunks_exact(8).map(pod_read_unaligned).collect()
}

fn no_update_is_lost_where_lengths_and_alignments_meet(world: &World, flavor: Flavor) -> Result {
    // Longer than a stripe and a batch, so that a misaligned element straddles two of each.
    const LEN: usize = 4500;
    const ROUNDS: u64 = 6;
    let (steps, mut old) = (vec![STEP; LEN], vec![0; 8 * LEN]);
    for skew in [0, 3] {
        let window = Bytes::new(world, flavor, 8 * LEN + 8)?;
        let mut expected = vec![0; LEN];
        for target in Target::ALL {
            world.with_target(target, || {
                window.lock(Shared, 0, NONE)?;
                for _ in 0..ROUNDS {
                    window.accumulate(cast_slice(&steps), SUM, 0, skew)?;
                    for index in (0..LEN).step_by(450) {
                        window.accumulate(bytes_of(&STEP), SUM, 0, skew + 8 * index)?;
                    }
                    window.get_accumulate(cast_slice(&steps), &mut old, SUM, 0, skew)?;
                    assert!(words(&old).iter().all(|word| word % STEP == 0), "a torn element");
                }
                window.unlock(0)
            })?;
            let round = ROUNDS * STEP * world.origins(target).len() as u64;
            for (index, word) in expected.iter_mut().enumerate() {
                *word += round * if index % 450 == 0 { 3 } else { 2 };
            }
        }
        if world.rank() == 0 {
            same(&words(&window.contents()[skew..])[..LEN], &expected, format_args!("skew {skew}"));
        }
    }
    Ok(())
}

fn every_ticket_is_drawn_once_by_many_threads(world: &World, flavor: Flavor) -> Result {
    const THREADS: usize = 3;
    let draws = 240 / world.size();
    for target in Target::ALL {
        let tickets = world.origins(target).len() * THREADS * draws;
        let (mut window, parts) = flavor.window::<u32>(world, 1 + tickets)?;
        world.with_target(target, || {
            window.lock_all(|epoch| {
                let draw = |_| {
                    let ticket = epoch.fetch_and_op(1, Op::Sum, 0, parts.at(0, 0))?;
                    epoch.accumulate(&[1], Op::Sum, 0, parts.at(0, 1 + ticket as usize))
                };
                std::thread::scope(|scope| {
                    let threads =
                        [(); THREADS].map(|()| scope.spawn(|| (0..draws).try_for_each(draw)));
                    threads.into_iter().try_for_each(|thread| thread.join().expect("no panic"))
                })
            })
        })?;
        if world.rank() == 0 {
            same(&parts.local(&mut window)?[1..], &vec![1; tickets], "the draws of each ticket");
        }
    }
    Ok(())
}

/// When a stripe opens depends on the clock, so this goes on until one has been closed several times.
fn no_update_is_lost_where_a_stripe_opens_and_closes(world: &World) -> Result {
    const RUN: usize = 1000;
    assert!(farside::raw::prepare(), "this kernel refuses membarrier");
    let (mut window, both) = (world.allocate::<u64>(3)?, Layout::strided(2, 1, 2)?);
    let (mut rounds, mut sums) = (0, [0; 3]);
    while world.sum(counter("stripe_closings"))? < 20 {
        // By turns one thread has the stripe to itself, and all share it.
        let threads = if rounds % 2 == 0 { usize::from(world.rank() == 1) } else { 2 };
        window.lock(Shared, 0, |epoch| {
            let work = || {
                for _ in 0..RUN {
                    epoch.accumulate(&[STEP], Op::Sum, 0, 0)?;
                    epoch.accumulate(&[STEP], Op::Bxor, 0, 1)?;
                }
                epoch.accumulate_with(&[STEP; 3], &both, Op::Sum, 0, 0, &both)
            };
            std::thread::scope(|scope| {
                let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
                threads.into_iter().try_for_each(|thread| thread.join().expect("no panic"))
            })
        })?;
        let threads = world.sum(threads as u64)?;
        sums = [sums[0] + threads * STEP * (RUN as u64 + 1), 0, sums[2] + threads * STEP];
        rounds += 1;
    }
    if world.rank() == 0 {
        same(&window.local()?, &sums, "the sums");
    }
    Ok(())
}

fn compare_and_swap_has_one_winner(world: &World, flavor: Flavor) -> Result {
    const PRIZES: usize = 100;
    let me = world.rank() as i64 + 1;
    for target in Target::ALL {
        let (mut window, parts) = flavor.window::<i64>(world, PRIZES)?;
        let mut won = 0;
        world.with_target(target, || {
            window.lock(Shared, 0, |epoch| {
                for prize in 0..PRIZES {
                    won += usize::from(epoch.compare_and_swap(0, me, 0, parts.at(0, prize))? == 0);
                }
                Ok(())
            })
        })?;
        let claimed = world.all_gather(won)?;
        assert_eq!(claimed.iter().sum::<usize>(), PRIZES);
        if world.rank() == 0 {
            let owners = parts.local(&mut window)?;
            let owned = |rank| owners.iter().filter(|&&owner| owner == rank as i64 + 1).count();
            assert_eq!((0..world.size()).map(owned).collect::<Vec<_>>(), claimed);
        }
    }
    Ok(())
}

fn a_small_accumulate_does_not_overtake_a_large_one(world: &World, flavor: Flavor) -> Result {
    // Past the length from which a put bypasses the ring.
    const LEN: usize = 20_000;
    let (window, parts) = flavor.window::<u64>(world, LEN * world.size())?;
    let (first, last) =
        (parts.at(0, LEN * world.rank()), parts.at(0, LEN * world.rank() + LEN - 1));
    let (packed, backwards) = (Layout::contiguous(LEN)?, Layout::strided(LEN / 100, 100, -100)?);
    let backwards = backwards.shifted(LEN as isize - 100)?;
    for target in Target::ALL {
        world.with_target(target, || {
            window.lock(Shared, 0, |epoch| {
                for (value, layout) in [(10, &packed), (20, &backwards)] {
                    epoch.accumulate(&[99], Op::Replace, 0, first)?;
                    epoch.accumulate_with(
                        &vec![value; LEN],
                        &packed,
                        Op::Replace,
                        0,
                        first,
                        layout,
                    )?;
                    epoch.accumulate(&[1], Op::Sum, 0, last)?;
                    assert_eq!(epoch.fetch_and_op(0, Op::NoOp, 0, last)?, value + 1);
                    assert_eq!(epoch.compare_and_swap(value, 7, 0, first)?, value);
                }
                Ok(())
            })
        })?;
    }
    Ok(())
}

fn a_wide_element_is_never_fetched_half_written(world: &World, flavor: Flavor) -> Result {
    // As wide as a u128, which a device lacks.
    let (window, parts) = flavor.window::<Complex<f64>>(world, 1)?;
    let mine = bytemuck::cast([world.rank() as u8 + 1; 16]);
    world.with_target(Target::Working, || {
        window.lock(Shared, 0, |epoch| {
            for _ in 0..500 {
                let old: [u8; 16] =
                    bytemuck::cast(epoch.fetch_and_op(mine, Op::Replace, 0, parts.at(0, 0))?);
                assert_eq!(old, [old[0]; 16]);
            }
            Ok(())
        })
    })
}

fn a_polling_target_never_sees_half_a_value(world: &World, flavor: Flavor) -> Result {
    let ((window, _), done) = (flavor.window::<u64>(world, 37)?, Board::new(world)?);
    if world.rank() == 1 {
        window.lock(Shared, 0, |epoch| {
            (0..50_000).try_for_each(|round: usize| {
                let value = [u64::from_ne_bytes([round as u8; 8]); 37];
                epoch.accumulate(&value[..1 + round % 37], Op::Replace, 0, 0)
            })
        })?;
        done.raise();
    }
    for index in (0..37).cycle().take_while(|_| done.count() == 0) {
        let seen = window.view().load(index).to_ne_bytes();
        // A 32-bit device has no wider store.
        for word in seen.chunks(if world.route.has_device() { 4 } else { 8 }) {
            assert!(word.iter().all(|&byte| byte == word[0]), "{seen:?}");
        }
    }
    Ok(())
}

/// A second window covers the upper half of the first. Over mapped memory that makes a direct
/// route meet a ring, because the safe API never lets peers map what it exposes.
fn no_update_is_lost_where_overlapping_windows_meet(world: &World) -> Result {
    const HALF: usize = 2100;
    const ROUNDS: u64 = 20;
    let steps = vec![STEP; 2 * HALF];
    for flavor in [Flavor::Allocate, Flavor::Create, Flavor::CreateAllocMem, Flavor::Dynamic] {
        world.note(flavor);
        let whole = Bytes::new(world, flavor, 16 * HALF)?;
        let (base, size) = (whole.first().wrapping_add(8 * HALF), 8 * HALF as i64);
        // SAFETY: `whole` outlives it, and nothing else refers to the memory.
        let upper = unsafe { world.raw(Memory::Create { base, size }, 8, &[])? };
        // SAFETY: the elements are aligned, and the slice is only handed to farside.
        let exposed = unsafe { std::slice::from_raw_parts_mut(base.cast::<u64>(), HALF) };
        world.expose(exposed, |ringed| {
            for target in Target::ALL {
                let Ok(()) = world.with_target(target, || {
                    whole.lock(Shared, 0, NONE)?;
                    upper.lock(Shared, 0, NONE)?;
                    ringed.lock(Shared, 0, |epoch| {
                        (0..ROUNDS).try_for_each(|_| {
                            whole.accumulate(cast_slice(&steps), SUM, 0, 0)?;
                            epoch.accumulate(&steps[..HALF], Op::Sum, 0, 0)?;
                            // SAFETY: `steps` is longer than `HALF`.
                            unsafe {
                                upper.accumulate(steps.as_ptr().cast(), HALF, SUM.1, SUM.0, 0, 0)
                            }
                        })
                    })?;
                    upper.unlock(0).and(whole.unlock(0))
                });
            }
            Ok(())
        })?;
        upper.free()?;
        if world.rank() == 0 {
            let origins: usize = Target::ALL.map(|target| world.origins(target).len()).iter().sum();
            let once = ROUNDS * STEP * origins as u64;
            same(&words(&whole.contents()), &[[once; HALF], [3 * once; HALF]].concat(), "the sums");
        }
    }
    Ok(())
}
