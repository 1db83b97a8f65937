//! Local and collective allocation, registration, and pointers to and from addresses.

use farside::ErrorClass::{Base, NoMem, Rank, RmaRange, Win};
use farside::global::Pointer;
use farside::{Pod, Zeroable};

use super::{POOL, SEGMENTS, segment, team};
use crate::harness::system::Holdings;
use crate::harness::{Case, Flavor, Result, World, counter, noise, refused, same};

pub fn cases() -> Vec<Case> {
    vec![
        Case::once(local_allocations_need_no_other_unit_and_all_can_reach_them),
        Case::once(an_empty_pool_and_wrong_frees_are_refused).at(&[2]),
        Case::once(segments_are_zeroed_aligned_and_apart).at(&[1, 3]),
        Case::once(registered_parts_may_differ_in_size_or_be_empty).on_hosts(),
        Case::each(SEGMENTS, pointers_and_addresses_convert_both_ways).at(&[1, 3]),
        Case::each(SEGMENTS, wrong_pointers_are_refused_and_write_nothing).at(&[1, 2]),
        Case::once(too_much_memory_is_refused_on_every_unit).at(&[2]),
        Case::once(a_million_cycles_need_no_more_memory_and_revive_no_pointer).at(&[2]).on_hosts(),
        Case::once(many_live_segments_share_few_windows).at(&[2]),
    ]
}

fn local_allocations_need_no_other_unit_and_all_can_reach_them(world: &World) -> Result {
    let team = team(world)?;
    // Each unit makes another number of them, and leaves old bytes behind.
    let _others: Vec<_> = (0..world.rank()).map(|len| team.allocate_local::<u8>(len)).collect();
    team.allocate_local::<u32>(5)?.view().copy_from(&[9; 5]);
    let own = team.allocate_local::<u32>(5)?;
    assert_eq!((own.pointer().unit(), own.pointer().raw().segment()), (world.rank(), 0));
    let all = team.all_gather(own.pointer())?;
    team.store(world.rank() as u32 + 1, all[world.right()].add(4))?;
    team.barrier()?;
    assert_eq!(own.view().to_vec(), [0, 0, 0, 0, world.left() as u32 + 1]);
    Ok(())
}

fn an_empty_pool_and_wrong_frees_are_refused(world: &World) -> Result {
    let team = team(world)?;
    let [first, second] = [(); 2].map(|()| team.allocate_local::<u8>(POOL / 2));
    let (first, second) = (first?.leak(), second?);
    let message = "the 4096-byte pool has no free block of 1 bytes; its largest has 0";
    refused(team.allocate_local::<u8>(1), NoMem, message);
    let unknown = "it has been freed, or was never allocated";
    refused(team.free_local(first.add(16)), Base, unknown);
    refused(team.free_local(first.offset(-16)), Base, unknown);
    refused(team.free_local(Pointer::<u8>::NULL), Base, "the global pointer is null");
    let elsewhere = format!("is not in the pool of unit {}", world.rank());
    refused(team.free_local(first.with_unit(world.right())), Base, &elsewhere);
    refused(team.free_local(team.allocate::<u8>(1)?.own()), Base, &elsewhere);
    team.free_local(first)?;
    refused(team.free_local(first), Base, unknown);
    drop(second);
    team.allocate_local::<u8>(POOL)?;
    Ok(())
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8192))]
struct TwoPages([u8; 8192]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(512))]
struct Sector([u8; 512]);

fn segments_are_zeroed_aligned_and_apart(world: &World) -> Result {
    let (team, right) = (team(world)?, world.right());
    // Every unit draws the same sizes, and frees in the same order.
    let (mut rng, mut live) = (fastrand::Rng::with_seed(7), Vec::new());
    for step in 0..200 {
        if live.len() == 8 || (rng.bool() && !live.is_empty()) {
            let (segment, step, len): (farside::global::Segment<u8>, _, _) =
                live.swap_remove(rng.usize(..live.len()));
            team.barrier()?;
            same(&segment.view().to_vec(), &noise(step + world.left(), len), "a segment");
        }
        let len = rng.usize(..400_000) >> rng.u32(..20);
        let segment = team.allocate::<u8>(len)?;
        assert_eq!((segment.pointer().unit(), segment.len_of(right)?), (0, len));
        let mut found = vec![1; len];
        team.get(&mut found, segment.on(right))?;
        assert!(found.iter().all(|&byte| byte == 0), "a new segment has old bytes");
        team.put(&noise(step + world.rank(), len), segment.on(right))?;
        live.push((segment, step, len));
    }
    // Each of these large ones finds the window of the one before, which may or may not suit it.
    for len in [900_000, 900_000, 600_001, 900_000, 300_000, 1_000_000] {
        let (segment, mut found) = (team.allocate::<u8>(len)?, vec![1; len]);
        assert_eq!(segment.len_of(right)?, len);
        team.get(&mut found, segment.on(right))?;
        assert!(found.iter().all(|&byte| byte == 0), "a new segment has old bytes");
        team.put(&noise(len, len), segment.on(right))?;
    }
    let (pages, sector) = (team.allocate::<TwoPages>(1)?, team.allocate::<Sector>(1)?);
    let (_byte, local) = (team.allocate_local::<u8>(1)?, team.allocate_local::<Sector>(1)?);
    assert!(team.address(pages.own())?.is_some_and(|address| address.is_aligned()));
    for pointer in [sector.own(), local.pointer()] {
        assert!(team.address(pointer)?.is_some_and(|address| address.is_aligned()));
    }
    Ok(())
}

fn registered_parts_may_differ_in_size_or_be_empty(world: &World) -> Result {
    let (team, rank, right) = (team(world)?, world.rank(), world.right());
    let segment = team.register(vec![0u16; rank])?;
    assert_eq!((segment.pointer().unit(), segment.len_of(right)?), (0, right));
    team.put(&vec![7; right], segment.on(right))?;
    let message = format!("passes the end of unit {right}'s {}-byte part of segment 1", 2 * right);
    refused(team.store(1, segment.on(right).add(right)), RmaRange, &message);
    assert_eq!(segment.free()?, vec![7; rank]);

    let mut stack = [0usize; 2];
    let stale = team.expose(&mut stack, |segment| {
        team.store(rank + 1, segment.on(right).add(1)).map(|()| segment.on(right))
    })?;
    assert_eq!(stack, [0, world.left() + 1]);
    refused(team.store(1, stale), Win, "has been freed, or was never made");
    Ok(())
}

fn pointers_and_addresses_convert_both_ways(world: &World, flavor: Flavor) -> Result {
    let (team, right) = (team(world)?, world.right());
    let (_before, words) = (segment::<u8>(&team, flavor, 1)?, segment::<u32>(&team, flavor, 4)?);
    let local = team.allocate_local::<u32>(4)?;
    for pointer in [words.own().add(3), local.pointer().add(3)] {
        let address = team.address(pointer)?.expect("a unit maps its own memory");
        assert_eq!(team.pointer_to(address.as_ptr())?, pointer);
        team.store(world.rank() as u32, pointer)?;
        // SAFETY: the element lives, and nobody writes it.
        assert_eq!(unsafe { address.read() }, world.rank() as u32);
    }
    assert_eq!(words.own().add(3).offset(-2).offset_from(words.own()), Some(1));
    refused(team.pointer_to(&0u8), Base, "is in none of this unit's segments");
    refused(team.address(words.own().add(5)), RmaRange, "is outside that unit's 16-byte part");

    // A unit's memory has an address here if operations on it are loads and stores. A device applies
    // even a unit's operations on itself.
    team.barrier()?;
    let direct = counter("direct_operations");
    assert_eq!(team.load(words.on(right).add(3))?, right as u32);
    let mapped = counter("direct_operations") > direct || right == world.rank();
    assert_eq!(team.address(words.on(right))?.is_some(), mapped);
    assert_eq!(words.view_of(right)?.map(|view| view.load(3)), mapped.then_some(right as u32));
    Ok(())
}

fn wrong_pointers_are_refused_and_write_nothing(world: &World, flavor: Flavor) -> Result {
    let (team, right, units) = (team(world)?, world.right(), world.size());
    let parts = [(); 3].map(|()| segment::<u64>(&team, flavor, 8));
    let parts: Vec<_> = parts.into_iter().collect::<Result<_>>()?;
    let (at, number) = (parts[1].on(right), parts[1].pointer().raw().segment());
    let part = format!("unit {right}'s 64-byte part of segment {number}");
    let overrun = format!("put of 16 bytes at offset 56 passes the end of {part}");
    refused(team.put(&[1, 2], at.add(7)), RmaRange, &overrun);
    refused(team.store(1, at.offset(-1)), RmaRange, &format!("-8 passes the start of {part}"));
    let strided = farside::Layout::strided(2, 1, -4)?;
    let both = farside::Layout::contiguous(2)?;
    refused(team.put_with(&[1, 2], &both, at.add(3), &strided), RmaRange, &part);
    for far in [at.add(usize::MAX), at.offset(i64::MIN), at.add(1 << 61).add(1 << 61)] {
        refused(team.accumulate(&[1], farside::Op::Sum, far), RmaRange, &part);
    }
    refused(team.store(1, at.with_unit(units)), Rank, &format!("is not in the team of {units}"));
    refused(team.load(Pointer::<u64>::NULL.add(1)), Base, "the global pointer is null");
    team.put::<u64>(&[], Pointer::NULL)?;

    // Any 16 bytes are a pointer. These are each one bit from a good one.
    for bit in 0..128 {
        let forged: Pointer<u64> = bytemuck::cast(bytemuck::cast::<_, u128>(at) ^ 1 << bit);
        let raw = forged.raw();
        let size = if raw.segment() == 0 { POOL as i64 } else { 64 };
        let leads = raw.team() == at.raw().team()
            && (raw.segment() == 0 || parts.iter().any(|part| part.own().raw().key() == raw.key()))
            && raw.unit() < units
            && (0..=size - 8).contains(&raw.offset());
        assert_eq!(team.store(0, forged).is_ok(), leads, "{forged:?}");
    }
    team.barrier()?;
    assert!(parts.iter().all(|part| part.view().to_vec() == [0; 8]));
    Ok(())
}

fn too_much_memory_is_refused_on_every_unit(world: &World) -> Result {
    let team = team(world)?;
    for len in [1 << 42, usize::MAX] {
        assert_eq!(team.allocate::<u64>(len).unwrap_err().class(), NoMem);
        assert_eq!(team.allocate_local::<u64>(len).unwrap_err().class(), NoMem);
        assert_eq!(farside::global::Team::with_pool(world, len).unwrap_err().class(), NoMem);
    }
    team.allocate::<u64>(1)?;
    Ok(())
}

fn a_million_cycles_need_no_more_memory_and_revive_no_pointer(world: &World) -> Result {
    let team = team(world)?;
    // A cycle is two meetings, and the table that it tests is the same for any number of units. So
    // the million are each unit's alone, where a busy machine or a network does not slow them.
    let alone = team.split(Some(world.rank()), 0)?.expect("it gave a color");
    for (team, cycles) in [(&alone, 1_000_000), (&team, 2000)] {
        let (_kept, stale) = (team.allocate::<u64>(1)?, team.allocate::<u64>(1)?.own());
        let cycle = |index: usize| {
            let segment =
                team.allocate::<u64>(if index.is_multiple_of(500) { 40_000 } else { index % 500 })?;
            assert_ne!(segment.own(), stale);
            if index.is_multiple_of(64) {
                refused(team.load(stale), Win, "has been freed, or was never made");
            }
            segment.free().map(drop)
        };
        (0..1000).try_for_each(cycle)?;
        let heap = || {
            crate::ALLOCATOR.stats().bytes_allocated - crate::ALLOCATOR.stats().bytes_deallocated
        };
        let (before, heap_before) = (Holdings::now()?, heap());
        (0..cycles).try_for_each(cycle)?;
        let (after, heap_after) = (Holdings::now()?, heap());
        assert!(
            heap_after < heap_before + 4096,
            "the heap went from {heap_before} to {heap_after}"
        );
        assert!(after.resident_kib < before.resident_kib + 1024, "{before:?} became {after:?}");
    }
    Ok(())
}

fn many_live_segments_share_few_windows(world: &World) -> Result {
    let (team, windows) = (team(world)?, counter("windows"));
    let segments: Vec<_> =
        (0..2000).map(|_| team.allocate::<usize>(1)).collect::<farside::Result<_>>()?;
    assert!(counter("windows") - windows <= 4);
    team.batch(|batch| {
        let mut each = segments.iter().enumerate();
        each.try_for_each(|(index, segment)| batch.put(&[index], segment.on(world.right())))
    })?;
    team.barrier()?;
    assert!(segments.iter().map(|segment| segment.view().load(0)).eq(0..segments.len()));
    Ok(())
}
