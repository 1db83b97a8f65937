//! Puts and gets: every length, completion, and the limits on their size and number.

use farside::LockKind::{Exclusive, Shared};
use farside::raw::{self, Buffer, Element};
use farside::{Layout, Op};

use crate::harness::{Board, Bytes, Case, Flavor, NONE, Result, Target, World, noise, same};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(Flavor::ALL, every_length_arrives_whole_and_touches_nothing_else),
        Case::each(&[Flavor::Create, Flavor::Dynamic], repeats_arrive_whichever_way_they_take)
            .at(&[2])
            .within_a_node(),
        Case::each(Flavor::TYPED, a_flushed_put_is_in_a_busy_targets_memory).at(&[2, 3]),
        Case::each(Flavor::TYPED, an_origin_buffer_is_free_when_the_call_returns),
        Case::each(Flavor::TYPED, thousands_of_fetches_travel_together),
        Case::each(Flavor::TYPED, an_empty_operation_does_nothing),
        Case::each(Flavor::TYPED, a_layout_may_have_a_million_blocks).at(&[2]),
        Case::each(Flavor::TYPED, a_layout_may_nest_32_deep).at(&[2]),
        Case::each(&[Flavor::Allocate, Flavor::Create], a_transfer_may_pass_4_gib)
            .on_hosts()
            .at(&[2]),
    ]
}

fn every_length_arrives_whole_and_touches_nothing_else(world: &World, flavor: Flavor) -> Result {
    // Around a word, a ring's first line, a page, a ring's batch, the whole ring, and a long copy.
    const LONG: [usize; 13] = [
        2303, 2304, 4096, 4700, 8192, 16_350, 16_384, 16_385, 40_001, 131_071, 131_072, 131_073,
        300_007,
    ];
    const LANE: usize = 300_032;
    let window =
        Bytes::new(world, flavor, if world.rank() == 0 { LANE * world.size() } else { 1 })?;
    let lane = LANE * world.rank();
    let (data, mut model, mut back) = (noise(lane, 2 * LANE), vec![0; LANE], vec![0; LANE]);
    for target in Target::ALL {
        world.with_target(target, || {
            window.lock(Shared, 0, NONE)?;
            for len in (0..=66).chain(LONG) {
                let (from, to) = (len * (target as usize + 1) % 1001, 1 + len % 7);
                window.put(&data[from..][..len], 0, lane + to)?;
                window.flush(0)?;
                model[to..][..len].copy_from_slice(&data[from..][..len]);
                // One more byte at each end shows an overrun.
                window.get(&mut back[3..][..len + 2], 0, lane + to - 1)?;
                same(
                    &back[3..][..len + 2],
                    &model[to - 1..][..len + 2],
                    format_args!("{len} bytes"),
                );
            }
            window.unlock(0)
        })?;
    }
    if world.rank() == 0 {
        same(&window.contents()[..LANE], &model, "the target's own view");
    }
    Ok(())
}

fn a_flushed_put_is_in_a_busy_targets_memory(world: &World, flavor: Flavor) -> Result {
    let (window, turn) = (Bytes::new(world, flavor, 3)?, Board::new(world)?);
    window.lock_all(NONE)?;
    for round in 0..20 {
        if world.rank() == world.last() {
            turn.await_count(2 * round);
            window.put(&[round as u8 + 1; 3], 0, 0)?;
            if round % 2 == 0 {
                window.flush(0)?
            } else {
                window.flush_all()?
            }
            turn.raise();
        } else if world.rank() == 0 {
            turn.await_count(2 * round + 1);
            assert_eq!(window.contents(), [round as u8 + 1; 3]);
            turn.raise();
        }
    }
    Ok(window.unlock_all()?)
}

fn an_origin_buffer_is_free_when_the_call_returns(world: &World, flavor: Flavor) -> Result {
    const LEN: usize = 20_000;
    let (mut window, parts) = flavor.window::<u64>(world, 2 * LEN)?;
    let right = world.right();
    window.fence(|epoch| {
        let mut data = vec![1; LEN];
        epoch.put(&data, right, parts.at(right, 0))?;
        data.fill(2);
        let layout = Layout::indexed([(0, 5), (5, LEN - 5)])?;
        epoch.accumulate_with(&data, &layout, Op::Sum, right, parts.at(right, LEN), &layout)?;
        std::hint::black_box(&mut data).fill(3);
        Ok(())
    })?;
    same(&parts.local(&mut window)?, &[[1; LEN], [2; LEN]].concat(), "the target");
    Ok(())
}

fn thousands_of_fetches_travel_together(world: &World, flavor: Flavor) -> Result {
    const LEN: usize = 3000;
    let (mut window, parts) = flavor.window::<u32>(world, LEN + world.size())?;
    let expected: Vec<u32> = (0..LEN as u32).collect();
    parts.local(&mut window)?[..LEN].copy_from_slice(&expected);
    let tickets = parts.at(0, LEN + world.rank());
    for target in Target::ALL {
        world.with_target(target, || {
            let (mut values, mut drawn) = (vec![0; LEN], [0; 100]);
            window.lock(Shared, 0, |epoch| {
                for (index, value) in values.chunks_mut(1).enumerate() {
                    let _ = epoch.rget(value, 0, parts.at(0, index))?;
                }
                epoch.accumulate(&[0], Op::Replace, 0, tickets)?;
                let requests = drawn
                    .chunks_mut(1)
                    .map(|old| epoch.rget_accumulate(&[1], old, Op::Sum, 0, tickets));
                for (index, request) in requests.collect::<Vec<_>>().into_iter().enumerate().rev() {
                    assert_eq!(request?.wait()?, [index as u32]);
                }
                Ok(())
            })?;
            same(&values, &expected, "requests that were dropped");
            Ok(())
        })?;
    }
    Ok(())
}

fn an_empty_operation_does_nothing(world: &World, flavor: Flavor) -> Result {
    let (mut window, parts) = flavor.window::<i16>(world, 2)?;
    let (right, nothing) = (world.right(), Layout::strided(0, 4, 9)?);
    window.fence(|epoch| {
        // It touches no byte, so no displacement is out of range.
        for disp in [parts.at(right, 0), parts.at(right, 1000)] {
            epoch.put(&[], right, disp)?;
            epoch.get(&mut [], right, disp)?;
            epoch.accumulate(&[], Op::Sum, right, disp)?;
            epoch.get_accumulate(&[], &mut [], Op::Sum, right, disp)?;
            epoch.put_with(&[7], &nothing, right, disp, &nothing)?;
        }
        epoch.put(&[5], right, parts.at(right, 1))
    })?;
    assert_eq!(*parts.local(&mut window)?, [0, 5]);
    Ok(())
}

/// A ring tries each of its ways in turn, and now and then probes between two operations.
fn repeats_arrive_whichever_way_they_take(world: &World, flavor: Flavor) -> Result {
    let (window, parts) = flavor.window::<u8>(world, 150_000)?;
    world.with_target(Target::Listening, || {
        window.lock(Exclusive, 0, |epoch| {
            for (turn, len) in
                [1100, 2400, 9000, 20_001, 140_000].repeat(12).into_iter().enumerate()
            {
                let (data, at) = (noise(turn, 2 * len), parts.at(0, turn));
                let ((first, second), mut seen) = (data.split_at(len), vec![0; 2 * len]);
                epoch.put(first, 0, at)?;
                epoch.flush(0)?;
                epoch.get_accumulate(second, &mut seen[..len], Op::Replace, 0, at)?;
                epoch.flush(0)?;
                epoch.get(&mut seen[len..], 0, at)?;
                same(&seen, &data, "what came back");
            }
            Ok(())
        })
    })
}

fn a_layout_may_have_a_million_blocks(world: &World, flavor: Flavor) -> Result {
    const BLOCKS: usize = 1_000_000;
    // Irregular, so that no stride describes it.
    let place = |block: usize| 4 * block + block * block / 7 % 3;
    let (mut window, parts) = flavor.window::<u8>(world, 4 * BLOCKS * (1 - world.rank()) + 1)?;
    let data = noise(1, BLOCKS);
    world.with_target(Target::Listening, || {
        let scattered = Layout::indexed((0..BLOCKS).map(|block| (place(block) as isize, 1)))?;
        let packed = Layout::contiguous(BLOCKS)?;
        window.lock(Exclusive, 0, |epoch| {
            epoch.put_with(&data, &packed, 0, parts.at(0, 0), &scattered)
        })
    })?;
    if world.rank() == 0 {
        let mut expected = vec![0; 4 * BLOCKS + 1];
        data.iter().enumerate().for_each(|(block, &byte)| expected[place(block)] = byte);
        same(&parts.local(&mut window)?, &expected, "the target");
    }
    Ok(())
}

fn a_layout_may_nest_32_deep(world: &World, flavor: Flavor) -> Result {
    let (mut window, parts) = flavor.window::<u8>(world, 100)?;
    let (one, right) = (Layout::contiguous(1)?, world.right());
    let mut nested = one.clone();
    for _ in 0..32 {
        nested = Layout::concat([(0, &one), (3, &nested)])?;
    }
    let (data, packed) = ([9; 33], Layout::contiguous(33)?);
    window.fence(|epoch| epoch.put_with(&data, &packed, right, parts.at(right, 0), &nested))?;
    let expected: Vec<u8> = (0..100).map(|at| if at % 3 == 0 && at < 99 { 9 } else { 0 }).collect();
    assert_eq!(*parts.local(&mut window)?, expected);
    Ok(())
}

/// A stride of 0 moves that many bytes through little memory. Only the last block is different.
fn a_transfer_may_pass_4_gib(world: &World, flavor: Flavor) -> Result {
    const BLOCK: usize = 1 << 18;
    let window = Bytes::new(world, flavor, 2 * BLOCK)?;
    let block = raw::Layout::element(Element::Byte).repeat(BLOCK as u64, 1)?;
    let most = block.repeat((1 << 32) / BLOCK as u64, 0)?;
    let layout = raw::Layout::concat([(0, 1, &most), (BLOCK as i64, 1, &block)])?;
    assert_eq!(layout.size(), (1 << 32) + BLOCK as u64);
    let mut data = noise(4, 2 * BLOCK);
    world.with_target(Target::Listening, || {
        let origin = Buffer { address: data.as_mut_ptr(), count: 1, layout: &layout };
        window.lock(Exclusive, 0, NONE)?;
        // SAFETY: the layout spans `data` exactly.
        unsafe {
            window.put_with(origin, raw::Target { rank: 0, disp: 0, count: 1, layout: &layout })?
        };
        window.unlock(0)
    })?;
    if world.rank() == 0 {
        same(&window.contents(), &data, "the target");
    }
    Ok(())
}
