//! A job or a window that cannot be made fails on every rank, and leaves nothing behind.

use std::cell::Cell;
use std::ptr;

use farside::ErrorClass::*;
use farside::Job;
use farside::raw::{self, Communicator, Memory};

use crate::harness::system::Holdings;
use crate::harness::world::Ranks;
use crate::harness::{Case, DEVICE, Flavor, Result, World, refused};

pub fn cases() -> Vec<Case> {
    vec![
        Case::once(creation_that_fails_on_one_rank_fails_on_all),
        Case::once(memory_that_the_machine_cannot_back_is_refused).at(&[1, 3]),
        Case::once(small_requests_are_refused_once_they_add_up).on_hosts().at(&[1]),
        Case::once(ranks_at_different_collective_calls_are_told_so).at(&[2]),
        Case::once(a_communicator_that_mixes_records_up_is_refused).on_hosts().at(&[3]),
    ]
}

fn creation_that_fails_on_one_rank_fails_on_all(world: &World) -> Result {
    let (fine, none) =
        (Memory::Allocate { size: 1 << 16 }, Memory::Create { base: ptr::null_mut(), size: 0 });
    // What the last rank asks for, with its unit; what the others do; and the error.
    let mistakes = [
        (Memory::Allocate { size: -1 }, 1, fine, Size, "size -1 is negative"),
        (fine, 0, fine, Disp, "displacement unit 0 is below 1"),
        (
            Memory::Create { base: ptr::null_mut(), size: 8 },
            1,
            none,
            Base,
            "8 bytes of memory cannot begin at address 0x0",
        ),
        (Memory::Allocate { size: 1 << 60 }, 1, fine, NoMem, ""),
    ];
    let fail = || {
        for (wrong, unit, others, class, message) in mistakes {
            let culprit = world.rank() == world.last();
            let (memory, unit) = if culprit { (wrong, unit) } else { (others, 1) };
            // SAFETY: no memory is given.
            let made = unsafe { world.raw(memory, unit, &[]) };
            let named = made.as_ref().is_err_and(|error| {
                error.to_string().starts_with(&format!("on rank {}: ", world.last()))
            });
            assert_eq!(named, !culprit);
            refused(made, class, message);
        }
    };
    let address = || -> Result<_> { Ok(world.allocate::<u8>(1 << 16)?.local()?.as_ptr()) };
    // A long wait probes its rank, which may take a new connection. So make them all first.
    let mut window = world.allocate::<u8>(1)?;
    window.fence(|epoch| (0..=world.last()).try_for_each(|rank| epoch.put(&[0], rank, 0)))?;
    window.free()?;
    fail();
    let (first_address, before) = (address()?, Holdings::now()?);
    (0..20).for_each(|_| fail());
    let after = Holdings::now()?;
    assert_eq!((after.descriptors, after.mappings), (before.descriptors, before.mappings));
    // Memory that had leaked would not be handed out again.
    if world.route.has_device() {
        let all = DEVICE.capacities().window_bytes;
        drop(world.allocate::<u8>(if world.rank() == 0 { all } else { 0 })?);
    } else {
        assert_eq!(address()?, first_address);
    }
    Ok(())
}

fn memory_that_the_machine_cannot_back_is_refused(world: &World) -> Result {
    const HUGE: usize = 1 << 46;
    let len = if world.rank() == 0 { HUGE } else { 0 };
    let private = world.with_hints(Flavor::Private.hints().iter().copied());
    let windows = [world.allocate::<u8>(len), world.allocate_shared(len), private.allocate(len)];
    for outcome in
        windows
            .map(|made| made.map(drop))
            .into_iter()
            .chain([raw::alloc_mem(HUGE as i64, 1).map(drop)])
    {
        let error = outcome.expect_err("64 TiB");
        assert!(
            error.class() == NoMem && error.to_string().contains(&HUGE.to_string()),
            "{error:?}"
        );
    }
    assert_eq!(*world.allocate::<u8>(1)?.local()?, [0]);
    Ok(())
}

fn small_requests_are_refused_once_they_add_up(world: &World) -> Result {
    // Untouched pages cost nothing, so this stops at a promise and not at real exhaustion.
    let mut windows = Vec::new();
    let error = loop {
        match world.allocate::<u8>(7 << 20) {
            Ok(window) => windows.push(window),
            Err(error) => break error,
        }
    };
    assert!(error.class() == NoMem && error.to_string().contains("can back only"), "{error:?}");
    windows.clear();
    assert_eq!(world.allocate::<u8>(7 << 20)?.local()?[0], 0);
    Ok(())
}

fn ranks_at_different_collective_calls_are_told_so(world: &World) -> Result {
    match world.rank() {
        0 => refused(
            world.barrier(),
            RmaSync,
            "rank 0 is at a barrier, but rank 1 is at creating a window",
        ),
        _ => refused(
            world.allocate::<u8>(1),
            RmaSync,
            "rank 1 is at creating a window, but rank 0 is at a barrier",
        ),
    }
    let made = if world.rank() == 0 { world.allocate::<u8>(1) } else { world.dynamic() };
    refused(made, RmaFlavor, "ranks 0 and 1 asked for different flavors of window");
    Ok(world.barrier()?)
}

fn a_communicator_that_mixes_records_up_is_refused(world: &World) -> Result {
    struct Faulty<'a> {
        ranks: Ranks<'a>,
        rank: usize,
        /// The all-gathers that work before `spoil` gets at one, and at its records' length.
        good_rounds: Cell<usize>,
        spoil: fn(&mut [u8], usize),
    }

    impl Communicator for Faulty<'_> {
        fn rank(&self) -> usize {
            self.rank
        }

        fn size(&self) -> usize {
            self.ranks.size()
        }

        fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> farside::Result<()> {
            self.ranks.all_gather(mine, all)?;
            match self.good_rounds.get() {
                0 => (self.spoil)(all, mine.len()),
                left => self.good_rounds.set(left - 1),
            }
            Ok(())
        }
    }

    let job = |rank, good_rounds: usize, spoil| {
        let ranks = Faulty { ranks: Ranks(world), rank, good_rounds: good_rounds.into(), spoil };
        // SAFETY: these mistakes are the ones that are found before anything is believed.
        unsafe { Job::over(&ranks) }
    };
    let faults: [fn(&mut [u8], usize); 3] =
        [|all, len| all.rotate_left(len), |all, _| all.fill(0), |all, _| all[3] ^= 1];
    // The first round has the processes' pages, and on one node the second has the group's block.
    for (good_rounds, spoil) in faults.into_iter().flat_map(|spoil| [(0, spoil), (1, spoil)]) {
        let message = "all-gather did not put rank 0's bytes in their place";
        refused(job(world.rank(), good_rounds, spoil), Other, message);
    }
    refused(job(3, 0, faults[0]), Rank, "has 3 ranks, and calls this one 3");
    Ok(())
}
