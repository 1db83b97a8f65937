//! What `tests/run stress` runs: the soak, random kills, the limits, and what happens past them.
//!
//! It has the conformance suite's harness, model and three roles. What it adds is that a test may run
//! many jobs, each with a seed, and judge them together by the notes that their ranks leave.

mod exhaustion;
#[allow(dead_code, unused_imports, reason = "the conformance suite uses the rest")]
#[path = "../suite/harness/mod.rs"]
mod harness;
mod limits;
#[allow(dead_code, reason = "the conformance suite uses the rest")]
#[path = "../suite/cases/model.rs"]
mod model;
mod other_user;
mod soak;
mod workload;

use std::alloc::System;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::process::ExitCode;
use std::sync::OnceLock;

use harness::{Case, Result, Route, job, world};
use libtest_mimic::{Arguments, Failed, Trial};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Lines from a job or a test that has passed.
type Verdict = std::result::Result<Vec<String>, Failed>;

/// A case on one route.
#[derive(Clone)]
struct Test {
    case: Case,
    route: Route,
    /// Is one rank.
    play: fn(&Case, Route) -> Result,
    /// Runs the jobs, and gives the figures worth printing.
    judge: fn(&Test) -> Verdict,
}

impl Test {
    /// One job of `case`, at its first size, on each of `routes`.
    fn on(routes: &[Route], case: Case) -> impl Iterator<Item = Self> {
        let judge = |test: &Self| test.run(option("STRESS_SEED", 0));
        routes.iter().map(move |&route| Self {
            case: case.clone(),
            route,
            play: world::play,
            judge,
        })
    }

    fn name(&self) -> String {
        format!("{}::{}", self.case.name.trim_start_matches("stress::"), self.route.name())
    }

    /// Runs one job, and gives its ranks' [notes](note).
    fn run(&self, seed: u64) -> Verdict {
        let notes = tempfile::NamedTempFile::new()?;
        let order = format!("{} {seed} {}", self.name(), notes.path().display());
        let outcome = job::run(&order, &self.case, self.case.ranks[0]);
        let notes = fs::read_to_string(notes.path())?;
        outcome.map_err(|fault| {
            format!("seed {seed}, {}\n{notes}", fault.message().unwrap_or_default())
        })?;
        Ok(notes.lines().map(Into::into).collect())
    }
}

/// In a rank: its job's seed, and the file of notes.
static JOB: OnceLock<(u64, File)> = OnceLock::new();

/// The seed of this rank's job.
fn seed() -> u64 {
    JOB.get().expect("this is a rank").0
}

/// Leaves a line for the judge. It needs no new descriptor, and ranks' lines do not mix.
fn note(line: impl Display) {
    let mut file = &JOB.get().expect("this is a rank").1;
    file.write_all(format!("{line}\n").as_bytes()).expect("the note is written");
}

/// A number that the suite's script passes on.
fn option(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

fn tests() -> impl Iterator<Item = Test> {
    soak::tests().chain(limits::tests()).chain(exhaustion::tests())
}

/// The test, the seed and the path of the notes in what [`Test::run`] gives to its job.
fn read_order(order: &str) -> (Test, u64, &str) {
    let [name, seed, notes] = order.splitn(3, ' ').collect::<Vec<_>>()[..] else {
        panic!("{order:?} is not an order")
    };
    let test = tests().find(|test| test.name() == name).expect("a known test");
    (test, seed.parse().expect("a number"), notes)
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [job::AS_LAUNCHER, order, ranks] => {
            let (test, ..) = read_order(order);
            return job::launch(order, &test.case, test.route, ranks.parse().expect("a number"));
        }
        [job::AS_RANK, order] => {
            let (test, seed, notes) = read_order(order);
            JOB.get_or_init(|| (seed, File::options().append(true).open(notes).expect("notes")));
            let Ok(()) = (test.play)(&test.case, test.route);
        }
        [other_user::AS_OWNER] => {
            let Ok(()) = other_user::own();
        }
        [other_user::AS_VISITOR, pid, address] => other_user::visit(pid, address),
        _ => {
            let trials = tests().map(|test| {
                Trial::test(test.name(), move || {
                    let figures = (test.judge)(&test)?;
                    figures.iter().for_each(|line| print!("\n    {line} "));
                    Ok(())
                })
            });
            let trials = trials.chain([other_user::trial()]).collect();
            let conclusion = libtest_mimic::run(&Arguments::from_args(), trials);
            println!("{} passed, {} failed", conclusion.num_passed, conclusion.num_failed);
            return ExitCode::from(u8::from(conclusion.has_failed() || conclusion.num_passed == 0));
        }
    }
    ExitCode::SUCCESS
}
