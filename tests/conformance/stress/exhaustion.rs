//! A rank that runs out of descriptors, mappings or memory gives a clear error, and hangs nobody.

use std::fs::{self, File};

use farside::ErrorClass::{NoMem, RmaShared};
use farside::{Job, LockKind, Op};
use memmap2::MmapOptions;
use nix::sys::resource::Resource;

use crate::harness::job::{PASSED, STARTED};
use crate::harness::{Case, Flavor, Result, Route, World, system};
use crate::limits::{assert_usable, cap, set_soft_limit};
use crate::{Test, Verdict, note, seed};

pub fn tests() -> impl Iterator<Item = Test> {
    const BOTH: &[Route] = &[Route::Shm, Route::Mixed];
    let descriptors = Case { name: "exhaustion::descriptors", ..Case::once(|_| Ok(())).at(&[3]) };
    Test::on(&[Route::Shm, Route::Tcp, Route::Mixed], descriptors)
        .map(|test| Test { play: with_few_descriptors, judge: judge_descriptors, ..test })
        .chain(Test::on(BOTH, Case::once(mappings).at(&[3])))
        .chain(Test::on(BOTH, Case::once(memory).at(&[3])))
}

/// Joins a job, and uses every other rank in every way that takes a descriptor.
fn whole_program() -> farside::Result<()> {
    let job = Job::join()?;
    for window in [job.allocate::<u32>(1)?, job.create(vec![0])?, job.allocate_shared(1)?] {
        let mut window = window;
        for rank in 0..job.size() {
            window.lock(LockKind::Exclusive, rank, |epoch| {
                epoch.accumulate(&[1], Op::Sum, rank, 0)
            })?;
        }
        job.barrier()?;
        assert_eq!(window.local()?[0] as usize, job.size());
        window.free()?;
    }
    Ok(())
}

/// Rank 0 can open only as many descriptors as the seed says, from before it joins.
fn with_few_descriptors(_: &Case, _: Route) -> Result {
    const LIMIT: u64 = 128;
    println!("{STARTED}{}", std::process::id());
    // SAFETY: there is no other thread yet. A call that lacks a descriptor is repeated for most of this.
    unsafe { std::env::set_var("FARSIDE_TIMEOUT", "4") };
    let mut taken = Vec::new();
    if std::env::var("PMI_RANK")? == "0" {
        // The hard limit too, or farside would raise the soft one.
        nix::sys::resource::setrlimit(Resource::RLIMIT_NOFILE, LIMIT, LIMIT)?;
        taken.extend(std::iter::from_fn(|| File::open("/dev/null").ok()));
        taken.truncate(taken.len() - seed() as usize);
    }
    whole_program().unwrap_or_else(|error| note(format_args!("{error:?}")));
    println!("{PASSED}");
    Ok(())
}

/// Tries one descriptor more each time, until there are enough.
fn judge_descriptors(test: &Test) -> Verdict {
    let is_clear = |error: &String| {
        ["out of descriptors", "Too many open files"].iter().any(|cause| error.contains(cause))
    };
    for spare in 0..64 {
        let errors = test.run(spare)?;
        if errors.is_empty() && spare > 0 {
            return Ok(vec![format!("{spare} descriptors were enough")]);
        }
        if !errors.iter().any(is_clear) {
            return Err(
                format!("with {spare} to spare, no error gives the cause: {errors:#?}").into()
            );
        }
    }
    Err("no number of descriptors was enough".into())
}

/// Collective: whichever rank `starve` deprives, a large window that needs a mapping there fails on
/// all ranks and names the `limit`. One that rank can do without is made, and works.
fn each_rank_in_turn<T>(world: &World, limit: &str, starve: impl Fn() -> Result<T>) -> Result {
    const LARGE: usize = 100 << 20;
    // A process's heap is no business of farside's, so let its threads find theirs first.
    let mut met = world.create(vec![0u8])?;
    met.fence(|epoch| (0..world.size()).try_for_each(|rank| epoch.get(&mut [0], rank, 0)))?;
    world.allocate_shared::<u8>(1)?.free()?;
    system::await_other_threads();
    for starved in 0..world.size() {
        // A pool keeps its mappings, so each turn needs a new size of block.
        let large = LARGE << starved;
        let held = (world.rank() == starved).then(&starve).transpose()?;
        for flavor in [Flavor::Allocate, Flavor::Private, Flavor::Shared] {
            let builder = world.with_hints(flavor.hints().iter().copied());
            let len = if world.rank() == starved { large } else { 1 };
            let made = match flavor {
                Flavor::Shared => builder.allocate_shared::<u8>(len),
                _ => builder.allocate(len),
            };
            let error = made.expect_err("there is no room");
            let has_class =
                error.class() == NoMem || (flavor, error.class()) == (Flavor::Shared, RmaShared);
            assert!(has_class && error.to_string().contains(limit), "{error:?}");
        }

        let other = (starved + 1) % world.size();
        let mut window = world.allocate::<u8>(if world.rank() == other { large / 2 } else { 0 })?;
        window.fence(|epoch| epoch.accumulate(&[1], Op::Sum, other, large / 2 - 1))?;
        assert!(world.rank() != other || window.local()?[large / 2 - 1] as usize == world.size());
        drop(held);
        set_soft_limit(Resource::RLIMIT_AS, u64::MAX)?;
    }
    assert_usable(world)
}

fn mappings(world: &World) -> Result {
    let most: usize = fs::read_to_string("/proc/sys/vm/max_map_count")?.trim().parse()?;
    // Mappings of one page of a file never merge.
    let file = File::open(std::env::current_exe()?)?;
    each_rank_in_turn(world, "vm.max_map_count", || {
        // Room in the heap, which could not grow afterwards.
        let (mut pages, room) = (Vec::with_capacity(most), vec![vec![1u8; 32 << 10]; 128]);
        let keeps_the_room = room.last().cloned();
        // SAFETY: nobody reads them.
        pages.extend(std::iter::from_fn(|| unsafe { MmapOptions::new().len(1).map(&file) }.ok()));
        Ok((pages, keeps_the_room))
    })
}

fn memory(world: &World) -> Result {
    each_rank_in_turn(world, "ulimit -v", || cap(16))
}
