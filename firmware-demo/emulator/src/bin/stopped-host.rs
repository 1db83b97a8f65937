//! The demonstration: two remote origins use a window while the process that owns it is stopped.
//!
//! It starts three copies of itself, each as a node of its own, so that they reach rank 0's part
//! over TCP. `firmware-demo/run` gives it the device.

use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Result, ensure};
use farside::{Job, LockKind, Op};
use rustix::process::{Pid, Signal, getpid, kill_process};

const TURNS: u64 = 500;
/// The places in rank 0's part.
const COUNT: usize = 0;
const SUM: usize = 1;
const FINISHED: usize = 2;

fn main() -> Result<ExitCode> {
    if std::env::args().nth(1).is_some_and(|role| role == "rank") {
        return rank(&Job::join()?).map(|()| ExitCode::SUCCESS);
    }
    let program = std::env::current_exe()?;
    let outcome = farside_launch::run(3, |rank| {
        let mut command = Command::new(&program);
        command.arg("rank").env("FARSIDE_NODE", rank.to_string());
        command
    })?;
    Ok(outcome.code().into())
}

fn is_stopped(process: Pid) -> Result<bool> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.as_raw_pid()))?;
    Ok(stat.rsplit(") ").next().is_some_and(|state| state.starts_with('T')))
}

fn rank(job: &Job) -> Result<()> {
    let host = Pid::from_raw(job.all_gather(getpid().as_raw_pid())?[0]).expect("no process is 0");
    let mut window = job.allocate::<u64>(3)?;
    if job.rank() == 0 {
        println!("rank 0 has a window on the device, and stops itself with SIGSTOP");
        kill_process(host, Signal::STOP)?;
        let (part, expected) = (window.local()?, [2 * TURNS, 3 * TURNS]);
        println!("rank 0 resumes, and finds the count {} and the sum {}", part[COUNT], part[SUM]);
        ensure!(part[..2] == expected, "they should be {expected:?}");
        println!("both are exact");
        return Ok(());
    }

    while !is_stopped(host)? {
        std::thread::sleep(Duration::from_millis(1));
    }
    for _ in 0..TURNS {
        window.lock(LockKind::Exclusive, 0, |epoch| {
            // Only the lock keeps this get and put from losing the other origin's update.
            let mut count = [0];
            epoch.get(&mut count, 0, COUNT)?;
            epoch.put(&[count[0] + 1], 0, COUNT)?;
            epoch.accumulate(&[job.rank() as u64], Op::Sum, 0, SUM)
        })?;
    }
    ensure!(is_stopped(host)?, "rank 0 has not stayed stopped");
    println!("rank {} has taken the lock and accumulated {TURNS} times, over TCP", job.rank());
    if window.lock(LockKind::Shared, 0, |epoch| epoch.fetch_and_op(1, Op::Sum, 0, FINISHED))? == 1 {
        kill_process(host, Signal::CONT)?;
    }
    Ok(())
}
