//! The ranks that `tests/run cluster` starts.

mod gather;
mod meeting;
mod scale;
mod waits;
mod work;

use std::alloc::System;
use std::process::ExitCode;

use farside::Job;
use meeting::Meeting;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: cluster-ranks gather | work HOSTS | wait WAY | scale RANKS...";

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["gather"] => gather::run(),
        ["no-rank"] => gather::expect_no_launcher(),
        ["work", hosts] => work::run(hosts),
        ["wait", way] => waits::run(way),
        ["scale", ref sizes @ ..] if !sizes.is_empty() => scale::compare(sizes),
        ["weigh"] => scale::weigh(),
        _ => Err(USAGE.into()),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // One write, because ranks share the stream.
    let line = format!("{error:?}\n");
    eprint!("{line}");
    ExitCode::FAILURE
}

/// Joins through files if the environment names a meeting, and else through the launcher.
fn join() -> Result<Job> {
    Ok(match Meeting::from_environment() {
        Some(meeting) => meeting.job()?,
        None => Job::join()?,
    })
}
