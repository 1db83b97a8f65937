//! Each limit, just below it and past it, under a cap on memory and processor time.
//!
//! The conformance suite has the sizes that are promised where the limit is only memory: a million
//! regions, a million blocks and a transfer above 4 GiB.

use farside::ErrorClass::{Count, NoMem, RmaRange, Type};
use farside::LockKind::Exclusive;
use farside::raw::{self, Communicator, Element, Memory};
use farside::{Job, Layout, Op};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::Test;
use crate::harness::{Bytes, Case, Flavor, NONE, Result, Route, World, refused};

pub fn tests() -> impl Iterator<Item = Test> {
    const BOTH: &[Route] = &[Route::Shm, Route::Tcp];
    [
        Test::on(BOTH, Case::once(live_windows).at(&[2])),
        Test::on(BOTH, Case::once(attached_regions).at(&[2])),
        Test::on(&[Route::Shm], Case::once(blocks_in_a_layout).at(&[1])),
        Test::on(BOTH, Case::once(nesting_of_a_layout).at(&[2])),
        Test::on(BOTH, Case::once(size_of_a_transfer).at(&[2])),
        Test::on(&[Route::Shm], Case::once(size_and_alignment_of_an_allocation).at(&[2])),
        Test::on(BOTH, Case::once(operations_between_synchronizations).at(&[2])),
    ]
    .into_iter()
    .flatten()
}

/// Lets this process map only `mib` MiB more, and kills it after two minutes of processor time.
pub fn cap(mib: u64) -> Result {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mapped = status.split_whitespace().skip_while(|&word| word != "VmSize:").nth(1);
    let mapped: u64 = mapped.unwrap_or_default().parse()?;
    set_soft_limit(Resource::RLIMIT_AS, (mapped << 10) + (mib << 20))?;
    set_soft_limit(Resource::RLIMIT_CPU, 120)
}

/// Sets a limit that can be lifted again.
pub fn set_soft_limit(resource: Resource, limit: u64) -> Result {
    let (_, hard) = getrlimit(resource)?;
    Ok(setrlimit(resource, limit.min(hard), hard)?)
}

/// Collective: a new window works.
pub fn assert_usable(world: &World) -> Result {
    let mut window = world.allocate::<u8>(1)?;
    window.fence(|epoch| epoch.put(&[7], world.right(), 0))?;
    assert_eq!(*window.local()?, [7]);
    Ok(())
}

/// This rank as a job of its own.
struct Alone;

impl Communicator for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> farside::Result<()> {
        all.copy_from_slice(mine);
        Ok(())
    }
}

/// One rank fills its table, and so fails a creation for both.
fn live_windows(world: &World) -> Result {
    const LIMIT: usize = 250_000;
    cap(2048)?;
    // SAFETY: one rank, which gets its own bytes back.
    let alone = unsafe { Job::over(&Alone)? };
    let count = if world.rank() == 1 { LIMIT - 1 } else { 0 };
    let mut windows: Vec<_> =
        (0..count).map(|_| alone.allocate::<u8>(1)).collect::<farside::Result<_>>()?;
    assert_usable(world)?;

    let last = world.allocate::<u8>(1)?;
    let too_many = [world.allocate::<u8>(1), world.create(vec![0]), world.dynamic()];
    too_many
        .into_iter()
        .for_each(|window| refused(window, NoMem, "windows is full at its limit of 250000"));
    windows.pop();
    assert_usable(world)?;
    Ok(last.free().map(drop)?)
}

fn attached_regions(world: &World) -> Result {
    const SPAN: usize = 32 << 20;
    let window = Bytes::new(world, Flavor::Dynamic, if world.rank() == 0 { SPAN } else { 1 })?;
    let mut attached = 0;
    if world.rank() == 0 {
        window.detach(window.first())?;
        cap(200)?;
        // SAFETY: every other byte of the memory that the window keeps.
        let attach = |index: usize| unsafe { window.attach(window.first().add(2 * index), 1) };
        let refusal = (0..SPAN / 2).find_map(|index| Some((index, attach(index).err()?)));
        let (count, error) = refusal.expect("the cap is reached");
        assert!(error.class() == NoMem && count >= 1_000_000, "after {count}, {error:?}");
        crate::note(format_args!("after {count} regions, {error:?}"));
        window.detach(window.first())?;
        attach(count)?;
        attached = count;
    }
    let end = 2 * world.all_gather(attached)?[0];
    window.fence(NONE)?;
    window.put(&[5], 0, end - 2 * world.rank())?;
    window.fence(NONE)?;
    set_soft_limit(Resource::RLIMIT_AS, u64::MAX)?;
    assert!(world.rank() != 0 || window.contents()[end - 2..=end] == [5, 0, 5]);
    Ok(())
}

fn blocks_in_a_layout(_: &World) -> Result {
    // Neighbours differ in length, so that no stride describes them.
    let blocks = || (0..).map(|block: usize| (4 * block as isize, 1 + block % 2));
    cap(128)?;
    let error = Layout::<u8>::indexed(blocks()).expect_err("the blocks never end");
    assert!(error.class() == NoMem && error.to_string().contains("layout blocks"), "{error:?}");
    assert_eq!(Layout::<u8>::indexed(blocks().take(1_000_000))?.len(), 1_500_000);

    // Twice as many at each level, without taking twice the memory.
    let mut doubled = Layout::<u8>::indexed(blocks().take(3))?;
    for level in 0..40 {
        doubled = Layout::concat([(0, &doubled), (17 << level, &doubled)])?;
    }
    assert_eq!(doubled.len(), 4 << 40);
    Ok(())
}

fn nesting_of_a_layout(world: &World) -> Result {
    const LIMIT: usize = 128;
    cap(512)?;
    let one = Layout::<u8>::contiguous(1)?;
    // Each level is a list of one byte and the level before. The innermost few need no loop.
    let deeper = |inner: &Layout<u8>| Layout::concat([(0, &one), (2, inner)]);
    let levels = std::iter::successors(Some(one.clone()), |inner| deeper(inner).ok());
    let (depth, deepest) = levels.take(8 * LIMIT).enumerate().last().expect("one level");
    assert!(depth >= LIMIT, "only {depth} levels");
    refused(deeper(&deepest), Type, "the limit of 128");
    let expected = [1, 0].repeat(depth + 1);
    for flavor in [Flavor::Allocate, Flavor::Create] {
        let (mut window, _) = flavor.window::<u8>(world, expected.len())?;
        let (data, packed) = (vec![1; deepest.len()], Layout::contiguous(deepest.len())?);
        window.fence(|epoch| epoch.put_with(&data, &packed, world.right(), 0, &deepest))?;
        assert_eq!(*window.local()?, expected);
    }
    Ok(())
}

/// The greatest that 64 bits count is checked like any other, at once.
fn size_of_a_transfer(world: &World) -> Result {
    cap(512)?;
    let byte = raw::Layout::element(Element::Byte);
    let greatest = byte.repeat(i64::MAX as u64, 1)?;
    for past in [byte.repeat(1 << 63, 1), greatest.repeat(2, 0), byte.repeat(3, i64::MAX)] {
        refused(past, Count, "the limit of 2^63 bytes");
    }
    for flavor in [Flavor::Allocate, Flavor::Create] {
        let (window, _) = flavor.window::<u8>(world, 8)?;
        // One byte over and over is a source of any size.
        let size = i64::MAX as usize;
        let (from, to) = (Layout::strided(size, 1, 0)?, Layout::contiguous(size)?);
        let put = window.lock(Exclusive, world.right(), |epoch| {
            epoch.put_with(&[1], &from, world.right(), 0, &to)
        });
        refused(put, RmaRange, "8-byte window");
    }
    Ok(())
}

fn size_and_alignment_of_an_allocation(world: &World) -> Result {
    cap(1024)?;
    let aligned = |alignment: usize| {
        let alignment = alignment.to_string();
        let hints = [("mpi_minimum_memory_alignment", &*alignment)];
        world.raw_allocate(Memory::Shared { size: 1 }, 1, &hints)
    };
    let window = aligned(32 << 20)?;
    assert!(window.shared_query(Some(0))?.base.addr().is_multiple_of(32 << 20));
    window.free()?;
    refused(aligned(64 << 20), NoMem, "pass the limits of 2^46 and 2^25");
    for len in [1 << 46, (1 << 46) + 1, i64::MAX as usize] {
        refused(world.allocate::<u8>(len), NoMem, " more");
        refused(world.allocate_shared::<u8>(len), NoMem, " more");
    }
    assert_usable(world)
}

/// Kept one by one, these would pass the cap.
fn operations_between_synchronizations(world: &World) -> Result {
    const EACH: u32 = 400_000;
    for flavor in [Flavor::Allocate, Flavor::Create] {
        let (mut window, _) = flavor.window::<u32>(world, 3)?;
        let right = world.right();
        window.fence(|epoch| epoch.put(&[9], right, 2))?;
        let mut fetched = vec![0; EACH as usize];
        cap(16)?;
        window.fence(|epoch| {
            (0..EACH).try_for_each(|_| epoch.put(&[1], right, 0))?;
            (0..EACH).try_for_each(|_| epoch.accumulate(&[1], Op::Sum, right, 1))?;
            fetched.chunks_mut(1).try_for_each(|result| epoch.rget(result, right, 2).map(drop))
        })?;
        set_soft_limit(Resource::RLIMIT_AS, u64::MAX)?;
        assert!(*window.local()? == [1, EACH, 9] && fetched.iter().all(|&value| value == 9));
    }
    Ok(())
}
