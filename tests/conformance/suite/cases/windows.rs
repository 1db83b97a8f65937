//! Creating and freeing windows, and what each flavor reports.

use farside::LockKind::Exclusive;
use farside::raw::{self, Element, Memory};
use farside::{ErrorClass, Layout, Op};

use crate::harness::{
    Board, Bytes, Case, Flavor, NONE, Result, Target, World, noise, refused, same, system,
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(Flavor::TYPED, a_window_reports_its_attributes),
        Case::each(Flavor::ALL, parts_may_be_empty),
        Case::each(Flavor::ALL, a_shared_query_gives_what_is_mapped),
        Case::each(Flavor::TYPED, new_memory_is_zeroed_after_reuse),
        Case::each(Flavor::TYPED, freeing_waits_for_passive_epochs).at(&[2, 3]),
        Case::once(a_displacement_counts_the_targets_units),
        Case::once(shared_parts_lie_back_to_back_or_on_their_own_pages),
        Case::once(regions_come_and_go).on_hosts(),
        Case::once(one_operation_may_span_regions_of_both_kinds).on_hosts().at(&[1, 2, 3]),
    ]
}

fn a_window_reports_its_attributes(world: &World, flavor: Flavor) -> Result {
    let (window, _) = flavor.window::<u16>(world, 3 + world.rank())?;
    let reported = match flavor {
        Flavor::Shared => farside::Flavor::Shared,
        Flavor::Create => farside::Flavor::Create,
        Flavor::Dynamic => farside::Flavor::Dynamic,
        _ => farside::Flavor::Allocate,
    };
    assert_eq!(window.flavor(), reported);
    let len = |rank| if flavor.is_dynamic() { 0 } else { 3 + rank };
    assert_eq!(window.len(), len(world.rank()));
    assert_eq!(window.len_of(world.right())?, len(world.right()));
    assert_eq!(window.name(), "");
    window.set_name("halo");
    assert_eq!(window.name(), "halo");
    Ok(())
}

fn parts_may_be_empty(world: &World, flavor: Flavor) -> Result {
    let nowhere = Bytes::new(world, flavor, 0)?;
    nowhere.fence(NONE)?;
    nowhere.put(&[], world.right(), 0)?;
    nowhere.fence(NONE)?;
    assert_eq!((nowhere.base().is_null(), nowhere.size()), (true, 0));

    let len = if world.rank() == world.last() { world.size() } else { 0 };
    let window = Bytes::new(world, flavor, len)?;
    window.lock_all(NONE)?;
    window.put(&[7], world.last(), world.rank())?;
    window.unlock_all()?;
    world.barrier()?;
    assert_eq!(window.contents(), vec![7; len]);
    assert_eq!(window.base().is_null(), len == 0 || flavor.is_dynamic());
    Ok(())
}

fn a_shared_query_gives_what_is_mapped(world: &World, flavor: Flavor) -> Result {
    // The first rank of several has no bytes.
    let len = |rank| if world.size() == 1 { 5 } else { 5 * rank };
    let window = Bytes::new(world, flavor, len(world.rank()))?;
    if flavor.is_dynamic() {
        let message = "a shared query does not apply to dynamic windows";
        refused(window.shared_query(Some(0)), ErrorClass::RmaFlavor, message);
        return Ok(());
    }
    // SAFETY: this rank's part, which nobody reads before the fence.
    unsafe { window.first().write_bytes(world.rank() as u8 + 1, window.size()) };
    window.fence(NONE)?;
    let parts: Vec<_> = (0..world.size())
        .map(|rank| window.shared_query(Some(rank)))
        .collect::<farside::Result<_>>()?;
    for (rank, part) in parts.iter().enumerate() {
        let size = if (flavor.is_mapped() && world.is_near(flavor, rank)) || rank == world.rank() {
            len(rank)
        } else {
            0
        };
        assert_eq!((part.size, part.unit, part.base.is_null()), (size, 1, size == 0));
        // SAFETY: the query says that so many bytes are mapped there.
        assert!((0..size).all(|at| unsafe { part.base.add(at).read() } == rank as u8 + 1));
    }
    assert_eq!(
        window.shared_query(None)?,
        *parts.iter().find(|part| part.size != 0).unwrap_or(&parts[0])
    );
    Ok(())
}

fn new_memory_is_zeroed_after_reuse(world: &World, flavor: Flavor) -> Result {
    for len in [1, 100, 5000, 300_000].repeat(3) {
        let (mut window, parts) = flavor.window::<u8>(world, len)?;
        same(&parts.local(&mut window)?, &vec![0; len], "a new window");
        parts.local(&mut window)?.fill(0xff);
    }
    Ok(())
}

fn freeing_waits_for_passive_epochs(world: &World, flavor: Flavor) -> Result {
    let (board, pids) = (Board::new(world)?, world.all_gather(std::process::id())?);
    let (window, parts) = flavor.window::<u8>(world, 1)?;
    if world.rank() == 1 {
        window.lock(Exclusive, 0, |epoch| {
            board.await_count(1);
            system::until(|| system::state(pids[0]) == Some('S'));
            epoch.put(&[9], 0, parts.at(0, 0))?;
            epoch.flush(0)?;
            assert_eq!(board.count(), 1, "the target's free has returned");
            Ok(())
        })?;
    }
    if world.rank() == 0 {
        board.raise();
        let returned = window.free()?;
        board.raise();
        assert_eq!(returned, if flavor == Flavor::Create { &[9][..] } else { &[] });
    }
    Ok(())
}

fn a_displacement_counts_the_targets_units(world: &World) -> Result {
    let (unit, right) = (1 + 2 * world.rank(), world.right());
    for hints in [Flavor::Allocate.hints(), Flavor::Private.hints()] {
        let window =
            world.raw_allocate(Memory::Allocate { size: 4 * unit as i64 }, unit as i64, hints)?;
        assert_eq!((window.rank(), window.ranks()), (world.rank(), world.size()));
        assert_eq!((window.size(), window.unit()), (4 * unit, unit));
        window.fence(NONE)?;
        // SAFETY: one byte of a constant.
        unsafe { window.put(&7, 1, right, 3)? };
        window.fence(NONE)?;
        // SAFETY: this rank's part, with no epoch open.
        let bytes = unsafe { std::slice::from_raw_parts(window.base(), 4 * unit) };
        assert_eq!(bytes.iter().position(|&byte| byte == 7), Some(3 * unit));
        window.free()?;
    }
    Ok(())
}

fn shared_parts_lie_back_to_back_or_on_their_own_pages(world: &World) -> Result {
    let memory = Memory::Shared { size: 1001 + world.rank() as i64 };
    for noncontig in ["false", "true"] {
        let window = world.raw_allocate(memory, 1, &[("alloc_shared_noncontig", noncontig)])?;
        let mut end = window.shared_query(Some(0))?.base.addr();
        for rank in 0..world.size() {
            let part = window.shared_query(Some(rank))?;
            match noncontig {
                "true" => assert!(part.base.addr() >= end && part.base.addr() % 4096 == 0),
                _ => assert_eq!(part.base.addr(), end),
            }
            end = part.base.addr() + part.size;
        }
        window.free()?;
    }

    let mut window = world.allocate_shared::<usize>(1)?;
    window.fence(|epoch| epoch.view(world.right()).map(|theirs| theirs.store(0, world.rank())))?;
    assert_eq!(window.local()?[0], world.left());
    Ok(())
}

fn regions_come_and_go(world: &World) -> Result {
    let (mut window, right) = (world.dynamic::<u32>()?, world.right());
    // More than the first table of regions holds, and twice, so that addresses are used again.
    for round in 1..=2 {
        let mine: [_; 32] =
            std::array::from_fn(|index| window.attach(vec![0; 1 + index]).expect("room"));
        let theirs = world.all_gather(mine)?[right];
        window.fence(|epoch| {
            theirs
                .iter()
                .try_for_each(|region| epoch.put(&vec![round; region.len()], right, region.at(0)))
        })?;
        for region in mine.into_iter().step_by(2) {
            assert_eq!(window.detach(region)?, vec![round; region.len()]);
        }
        window.fence(|epoch| {
            for [gone, kept] in theirs.as_chunks().0 {
                let message = format!(
                    "put reaches address {:#x}, which rank {right} has not attached",
                    gone.at(0)
                );
                let put = epoch.put(&[9], right, gone.at(0));
                let at_once = !world.target_checks(Flavor::Dynamic, right);
                assert_eq!(put.is_err(), at_once);
                refused(put.and(epoch.fence()), ErrorClass::RmaRange, &message);
                let whole = Layout::contiguous(kept.len())?;
                epoch.accumulate_with(
                    &vec![10; kept.len()],
                    &whole,
                    Op::Sum,
                    right,
                    kept.at(0),
                    &whole,
                )?;
            }
            Ok(())
        })?;
        for region in mine.into_iter().skip(1).step_by(2) {
            assert_eq!(window.detach(region)?, vec![round + 10; region.len()]);
        }
    }
    Ok(())
}

/// Two heap regions that touch, and one that peers map, with unattached memory between them.
fn one_operation_may_span_regions_of_both_kinds(world: &World) -> Result {
    const LEN: usize = 20_000;
    let window = Bytes::new(world, Flavor::DynamicAllocMem, LEN)?;
    let mut heap = vec![0u8; 2 * LEN];
    let halves = [0, LEN].map(|at| heap.as_mut_ptr().wrapping_add(at));
    // SAFETY: both are detached before `heap` is read.
    halves.into_iter().try_for_each(|half| unsafe { window.attach(half, LEN as i64) })?;
    let starts = [world.all_gather(halves[0] as i64)?[0], window.at(0, 0)];

    let byte = &raw::Layout::element(Element::U8);
    let layout =
        &raw::Layout::concat([(starts[0], 2 * LEN as u64, byte), (starts[1], LEN as u64, byte)])?;
    let (mut data, mut origins) = (noise(3, 3 * LEN), 0);
    for target in Target::ALL {
        world.with_target(target, || {
            let origin =
                raw::Buffer { address: data.as_mut_ptr(), count: 3 * LEN as u64, layout: byte };
            window.lock(Exclusive, 0, NONE)?;
            // SAFETY: `data` has that many bytes.
            unsafe {
                window.accumulate_with(
                    origin,
                    raw::Target { rank: 0, disp: 0, count: 1, layout },
                    Op::Sum,
                )?
            };
            window.unlock(0)
        })?;
        origins += world.origins(target).len() as u8;
    }
    halves.into_iter().try_for_each(|half| window.detach(half))?;
    if world.rank() == 0 {
        let expected: Vec<u8> = data.iter().map(|byte| byte.wrapping_mul(origins)).collect();
        same(&[heap, window.contents()].concat(), &expected, "the regions");
    }
    Ok(())
}
