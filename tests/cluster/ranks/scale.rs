//! Weighs a window in real processes: with `same_size` and `same_disp_unit`, what a rank keeps for
//! it must not depend on the size of the job.

use std::env::current_exe;
use std::process::Command;
use std::thread;
use std::time::Duration;

use farside::{Job, LockKind, Op, Window};
use farside_launch::Binding;

use crate::{ALLOCATOR, Result};

/// Longer than a rank waits before it probes the one that it waits for.
const LATE: Duration = Duration::from_millis(500);

/// Runs a job of each size, on TCP alone, and compares what their ranks report.
pub fn compare(sizes: &[&str]) -> Result {
    let mut weights = Vec::new();
    for size in sizes {
        let (meeting, program) = (tempfile::tempdir()?, current_exe()?);
        // The launcher only watches over the ranks. Its all-gather takes a request for each pair.
        let outcome = farside_launch::run_with(size.parse()?, Binding::None, |rank| {
            let mut command = Command::new(&program);
            command.arg("weigh").env("FARSIDE_ROUTE", "tcp").env("MEETING", meeting.path());
            command.env("RANK", rank.to_string()).env("RANKS", size);
            command
        })?;
        assert!(outcome.success(), "{outcome}");

        let read =
            |name, rank| std::fs::read_to_string(meeting.path().join(format!("{name}.{rank}")));
        let all = |name| -> Result<Vec<usize>> {
            (0..size.parse()?).map(|rank: usize| Ok(read(name, rank)?.parse()?)).collect()
        };
        let [window, job, connections] = ["window", "job", "connections"].map(all);
        let [window, job, connections] =
            [window?, job?, connections?].map(|all| all.into_iter().max());
        let [window, job, connections] = [window, job, connections].map(Option::unwrap_or_default);
        println!(
            "{size} ranks: {window} bytes a window, {job} for the job, {connections} connections"
        );
        weights.push(window);
    }
    assert!(weights[0] > 0, "the allocator saw no window");
    assert!(weights.iter().all(|&weight| weight == weights[0]), "a window's state grows");
    Ok(())
}

/// Is one rank of such a job.
pub fn weigh() -> Result {
    farside::stats::enable(false);
    let meeting =
        crate::Meeting::from_environment().ok_or("MEETING, RANK and RANKS must be set")?;
    // No rank goes on, and sends what another would have to keep, before all have been weighed.
    let heap = || -> Result<usize> {
        meeting.barrier()?;
        let counts = ALLOCATOR.stats();
        meeting.barrier()?;
        Ok(counts.bytes_allocated - counts.bytes_deallocated)
    };

    let at_start = heap()?;
    let job = meeting.job()?;
    // Connections belong to the job, so make all that a slow barrier could need beforehand.
    let first = used_window(&job)?;
    for distance in (0..job.size().next_power_of_two().ilog2()).map(|step| 1 << step) {
        let other = (job.rank() + distance) % job.size();
        first.lock(LockKind::Shared, other, |epoch| epoch.get(&mut [0], other, 0))?;
    }
    let before = heap()?;
    let _second = used_window(&job)?;
    let between = heap()?;
    let _third = used_window(&job)?;
    // A table of the process's may grow late, once. That is no part of a window.
    let window = (between - before).min(heap()? - between);

    let connections = farside::stats::read("connections").ok_or("no count of connections")?;
    meeting.say("window", &window.to_string());
    meeting.say("job", &(before - at_start).to_string());
    meeting.say("connections", &connections.to_string());
    Ok(())
}

/// A window on which this rank has reached its neighbour in each kind of epoch.
fn used_window(job: &Job) -> Result<Window<'_, usize>> {
    let (rank, ranks) = (job.rank(), job.size());
    let (left, right) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
    let hints = [("same_size", "true"), ("same_disp_unit", "true")];
    let mut window = job.with_hints(hints).allocate::<usize>(3)?;
    window.lock(LockKind::Exclusive, right, |epoch| epoch.put(&[rank], right, 0))?;
    // A lock that had to wait would leave a little more behind.
    job.barrier()?;
    window.lock_all(|epoch| epoch.accumulate(&[rank], Op::Sum, right, 1))?;
    // In a large job on few cores every wait is long, so the small job's must be too.
    if rank == 0 {
        thread::sleep(LATE);
    }
    // The fence waits for every rank's passive epochs, which an exposure epoch may not overlap.
    window.fence(|_| Ok(()))?;
    window.exchange(&[left], &[right], |epoch| epoch.put(&[rank], right, 2))?;
    assert_eq!(*window.local()?, [left; 3]);
    Ok(window)
}
