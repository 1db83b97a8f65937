//! The conformance suite: every case runs in real processes, on every route.
//!
//! This program has three roles. As a test it starts a copy of itself for each job; that copy is
//! the job's launcher, and its copies are the ranks. A test is named `file::case::route`:
//!
//! ```text
//! cargo test -p farside-conformance --test conformance atomicity
//! ```

mod cases;
mod harness;

use std::alloc::System;
use std::process::ExitCode;

use harness::{Route, job, world};
use libtest_mimic::{Arguments, Trial};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let mut tests = cases::all()
        .into_iter()
        .flat_map(|case| {
            Route::all().iter().map(move |&route| {
                (format!("{}::{}", case.name, route.name()), case.clone(), route)
            })
        })
        .filter(|(_, case, route)| !case.sizes(*route).is_empty());
    let mut find = |test: &str| tests.find(|(name, ..)| name == test).expect("a known test");
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [job::AS_LAUNCHER, test, ranks] => {
            let (_, case, route) = find(test);
            job::launch(test, &case, route, ranks.parse().expect("a number"))
        }
        [job::AS_RANK, test] => {
            let (_, case, route) = find(test);
            let Ok(()) = world::play(&case, route);
            ExitCode::SUCCESS
        }
        _ => {
            let trials = tests.map(|(name, case, route)| {
                Trial::test(name.clone(), move || {
                    case.sizes(route)
                        .into_iter()
                        .try_for_each(|ranks| job::run(&name, &case, ranks))
                })
            });
            libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
        }
    }
}
