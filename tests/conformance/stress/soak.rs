//! The workload for a long time while ranks are stopped, and for a short time until one is killed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;

use crate::harness::system::{self, Holdings};
use crate::harness::{Case, Result, Route, World};
use crate::workload::Workload;
use crate::{Test, Verdict, note, option, seed};

/// Five ranks are three nodes on the mixed route, two of which have two.
const RANKS: &[usize] = &[5];
const ROUTES: &[Route] = &[Route::Shm, Route::ShmRefused, Route::Tcp, Route::Mixed];

pub fn tests() -> impl Iterator<Item = Test> {
    let kills = Case::once(survivors_report_a_kill).at(RANKS).losing("was killed by signal 9");
    Test::on(ROUTES, Case::once(results_match_and_holdings_are_flat).at(RANKS))
        .chain(Test::on(ROUTES, kills).map(|test| Test { judge: judge_kills, ..test }))
}

/// What one rank does to another, at a moment that neither chooses. All ranks know the plan.
struct Fault {
    victim: usize,
    agent: usize,
    /// How long after the round's start; or else when the victim holds an exclusive lock.
    delay: Option<Duration>,
    /// How long the victim stays stopped.
    stop: Duration,
    /// What it gets then.
    end: Signal,
}

impl Fault {
    /// One for a round that takes about `length`.
    fn plan(work: &mut Workload<'_>, ranks: usize, length: Duration, end: Signal) -> Self {
        let rng = &mut work.common;
        let victim = rng.usize(..ranks);
        let delay = length.mul_f64(rng.f64());
        // A long stop outlasts the waiters' checks that their peers live.
        let stop = [0, 0, 0, 1, 1, 2, 5, 5, 10, 10, 20, 450][rng.usize(..12)];
        Self {
            victim,
            agent: (victim + rng.usize(1..ranks)) % ranks,
            delay: (rng.u8(..3) != 0).then_some(delay),
            stop: Duration::from_millis(stop),
            end,
        }
    }

    fn strike(&self, pid: u32) {
        let send = |signal| kill(Pid::from_raw(pid as i32), signal).expect("the victim exists");
        match self.delay {
            Some(delay) => {
                sleep(delay);
                if !self.stop.is_zero() {
                    send(Signal::SIGSTOP);
                }
            }
            None => system::until(|| matches!(system::state(pid), Some('T') | None)),
        }
        sleep(self.stop);
        send(self.end);
    }

    /// Collective: a round of the workload under this fault. After a kill it can only fail.
    fn round(&self, world: &World, work: &mut Workload<'_>) -> farside::Result<()> {
        work.fill();
        let pid = world.all_gather(std::process::id())?[self.victim];
        std::thread::scope(|scope| {
            if world.rank() == self.agent {
                scope.spawn(|| self.strike(pid));
            }
            if self.delay.is_none() {
                if world.rank() == self.victim {
                    work.holding_a_lock(|| raise(Signal::SIGSTOP).expect("this process exists"))?;
                }
                // So that others wait for that very lock.
                work.locking_everything()?;
                world.barrier()?;
            }
            let phases = if self.end == Signal::SIGKILL { u64::MAX } else { PHASES };
            (0..phases).try_for_each(|_| work.phase())
        })?;
        // The victim outlives the signals.
        world.barrier()
    }
}

/// The phases in a round, and the rounds between two looks at what a rank holds.
const PHASES: u64 = 20;
const ROUNDS: u64 = 8;

/// Collective: how long a round without a fault takes rank 0. It also makes every connection.
fn warm_up(world: &World, work: &mut Workload<'_>) -> farside::Result<Duration> {
    drop(world.allocate_shared::<u8>(1)?);
    let mut window = world.create(vec![0u8])?;
    window.fence(|epoch| (0..world.size()).try_for_each(|rank| epoch.get(&mut [0], rank, 0)))?;
    let start = Instant::now();
    (0..PHASES).try_for_each(|_| work.phase())?;
    Ok(Duration::from_secs_f64(world.all_gather(start.elapsed().as_secs_f64())?[0]))
}

/// Descriptors, mappings, KiB resident and KiB of heap.
fn holdings() -> Result<[usize; 4]> {
    // SAFETY: the call has no preconditions. Without it the freed windows' vectors stay resident.
    unsafe { libc::malloc_trim(0) };
    let (Holdings { descriptors, mappings, resident_kib }, heap) =
        (Holdings::now()?, crate::ALLOCATOR.stats());
    Ok([descriptors, mappings, resident_kib, (heap.bytes_allocated - heap.bytes_deallocated) >> 10])
}

fn results_match_and_holdings_are_flat(world: &World) -> Result {
    // What comes at first use, however late: a peer's alarm; a thread's stack and arena, a segment of
    // a pool; pages of buffers, of small blocks and of code; the growth of queues to their bounds.
    let slack = [world.size(), 40, 16 << 10, 2 << 10];
    let seconds = option("STRESS_SECONDS", 0) / if world.route == Route::Mixed { 1 } else { 20 };
    let (mut work, start) = (Workload::new(world, seed()), Instant::now());
    let length = warm_up(world, &mut work)?;
    let (mut looks, mut first, mut last) = (0, [0; 4], [0; 4]);
    while world.all_gather(u8::from(looks < 2 || start.elapsed().as_secs() < seconds))?[0] == 1 {
        for _ in 0..ROUNDS {
            Fault::plan(&mut work, world.size(), length, Signal::SIGCONT)
                .round(world, &mut work)?;
        }
        work.clear()?;
        last = holdings()?;
        if looks == 0 {
            first = last;
        }
        looks += 1;
        let is_flat = (0..4).all(|kind| last[kind] <= first[kind] + slack[kind]);
        assert!(is_flat, "descriptors, mappings, resident and heap KiB: {first:?} became {last:?}");
    }

    let operations = world.sum(work.operations)?;
    let traffic = world.all_gather(world.route.traffic())?;
    let [direct, ring, _, network] =
        [0, 1, 2, 3].map(|way| traffic.iter().map(|t| t[way]).sum::<u64>());
    assert_eq!(network > 0, world.route.spans_nodes(), "{traffic:?}");
    assert!(direct > 0 && (ring > 0) == (world.route != Route::Tcp), "{traffic:?}");
    let all = world.all_gather([first, last])?;
    if world.rank() == 0 {
        let (seconds, windows, faults) = (start.elapsed().as_secs(), work.windows, looks * ROUNDS);
        note(format_args!(
            "{seconds} s, {operations} operations ({direct} direct, {ring} by ring, {network} by \
             TCP), {windows} windows, {faults} rounds with a fault"
        ));
        for (kind, name) in
            ["descriptors", "mappings", "resident KiB", "heap KiB"].iter().enumerate()
        {
            let each = all.iter().map(|[first, last]| format!("{} to {}", first[kind], last[kind]));
            note(format_args!("{name}: {}", each.collect::<Vec<_>>().join(", ")));
        }
    }
    Ok(())
}

fn survivors_report_a_kill(world: &World) -> Result {
    let mut work = Workload::new(world, seed());
    let length = warm_up(world, &mut work)?;
    let fault = Fault::plan(&mut work, world.size(), length, Signal::SIGKILL);
    // The harness makes windows, and panics with the error if it cannot.
    let error = match catch_unwind(AssertUnwindSafe(|| fault.round(world, &mut work))) {
        Ok(outcome) => format!("{:?}", outcome.expect_err("the round lacks a rank")),
        Err(panic) => *panic.downcast().expect("a message"),
    };
    assert!(error.starts_with("PROC_FAILED: "), "{error}");
    let names_victim = error.contains(&format!("rank {} ", fault.victim));
    note(format_args!("{names_victim} {} {error}", fault.delay.is_none()));
    Ok(())
}

/// A survivor may learn first that another survivor has left, but the first to leave knew why.
fn judge_kills(test: &Test) -> Verdict {
    let (first, kills) = (option("STRESS_SEED", 0), option("STRESS_KILLS", 2));
    let (mut in_locks, mut reports, mut naming) = (0, 0, 0);
    for seed in (0..kills).map(|kill| first.wrapping_add(kill)) {
        let notes = test.run(seed)?;
        let named = notes.iter().filter(|note| note.starts_with("true ")).count();
        if named == 0 {
            return Err(format!("seed {seed}, nobody names the victim: {notes:#?}").into());
        }
        in_locks += u64::from(notes[0].split(' ').nth(1) == Some("true"));
        (reports, naming) = (reports + notes.len(), naming + named);
    }
    Ok(vec![format!(
        "{kills} kills, {in_locks} of them aimed at a lock's holder; {naming} of {reports} reports \
         name the victim"
    )])
}
