//! Deaths that only the ranks of the same node can see, and what other nodes make of them.

use std::fs;
use std::mem::ManuallyDrop;
use std::path::Path;

use farside::ErrorClass::ProcFailed;
use farside::LockKind::Shared;
use farside::Op;
use farside::global::Team;
use farside::raw::{self, Buffer, Element, Target};
use memmap2::MmapOptions;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, raise};

use crate::harness::{
    Board, Bytes, Case, Flavor, NONE, Result, Route, World, counter, refused, system,
};

pub fn cases() -> Vec<Case> {
    let cases = [
        Case::once(a_poller_misses_a_rank_that_never_used_the_network)
            .at(&[8])
            .losing("rank 1 was killed by signal 9"),
        Case::once(a_death_inside_an_accumulate_spares_other_windows)
            .at(&[3])
            .losing("rank 1 was killed by signal 11"),
    ];
    cases.map(|case| Case { concerns: |route| route == Route::Mixed, ..case }).into()
}

const DIED: &str = "rank 1 has died";

/// Rank 6 probes no rank of the first node. The ranks meet through files, as a board needs the network.
fn a_poller_misses_a_rank_that_never_used_the_network(world: &World) -> Result {
    let at_work = |rank: usize| format!("at-work-{rank}");
    let await_end = |file: &str| system::until(|| !Path::new(file).exists());
    fs::write(at_work(world.rank()), "")?;
    if world.rank() == 6 {
        fs::write("polling", "")?;
    }
    let window = ManuallyDrop::new(world.allocate::<u64>(1)?);
    fs::remove_file(at_work(world.rank()))?;
    if world.rank() == 1 {
        (0..world.size()).for_each(|rank| await_end(&at_work(rank)));
        assert_eq!(counter("connections"), 0);
        raise(Signal::SIGKILL)?;
    } else if world.rank() == 6 {
        refused(window.wait_for(0, 1), ProcFailed, DIED);
        fs::remove_file("polling")?;
    }
    await_end("polling");
    Ok(())
}

/// Rank 1 dies with one of rank 0's stripes locked. Rank 2 then meets that stripe over its link.
fn a_death_inside_an_accumulate_spares_other_windows(world: &World) -> Result {
    // Each window has bytes under every one of the stripes' locks.
    const STRIPE: usize = 16 << 10;
    const LEN: usize = 65 * STRIPE;
    const SUM: (Op, Element) = (Op::Sum, Element::U8);
    let whole = ManuallyDrop::new(Team::with_pool(world, 0)?);
    let pair = whole.split((world.rank() != 1).then_some(0), 0)?;
    let spared = pair.as_ref().map(|pair| pair.allocate::<u8>(1)).transpose()?;
    let new = || Bytes::new(world, Flavor::Allocate, LEN).map(ManuallyDrop::new);
    let windows @ [short, scattered, long] = &[new()?, new()?, new()?];
    windows.iter().try_for_each(|window| window.lock(Shared, 0, NONE).and(window.flush(0)))?;
    let victim = world.all_gather(std::process::id())?[1];
    let ready = ManuallyDrop::new(Board::new(world)?);
    ready.raise();

    let (Some(pair), Some(spared)) = (&pair, spared) else {
        setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
        let operands = MmapOptions::new().len(STRIPE).map_anon()?;
        // SAFETY: the accumulate's first load from the mapping ends this process.
        unsafe {
            assert_eq!(
                libc::mprotect(operands.as_ptr().cast_mut().cast(), STRIPE, libc::PROT_NONE),
                0
            );
            ready.await_count(3);
            raw::Window::accumulate(short, operands.as_ptr(), STRIPE, SUM.1, SUM.0, 0, 0)?;
        }
        unreachable!("the operands cannot be read");
    };
    if world.rank() == 2 {
        system::until(|| system::state(victim).is_none());
        let each = (0..LEN).step_by(STRIPE).try_for_each(|at| short.accumulate(&[1], SUM, 0, at));
        refused(each.and_then(|()| short.flush(0)), ProcFailed, DIED);

        let (mut ones, byte) = (vec![1; LEN], raw::Layout::element(Element::U8));
        let origin = Buffer { address: ones.as_mut_ptr(), count: 65, layout: &byte };
        let target =
            Target { rank: 0, disp: 0, count: 1, layout: &byte.repeat(65, STRIPE as i64)? };
        // SAFETY: `ones` has more bytes than that.
        let issued = unsafe { scattered.accumulate_with(origin, target, SUM.0) };
        refused(issued.and_then(|()| scattered.flush(0)), ProcFailed, DIED);

        refused(long.accumulate(&ones, SUM, 0, 0).and_then(|()| long.flush(0)), ProcFailed, DIED);
        pair.store(7, spared.on(0))?;
    }
    pair.barrier()?;
    assert_eq!(spared.view().load(0), if world.rank() == 0 { 7 } else { 0 });
    Ok(())
}
