//! Runs one job, and judges it from outside by what its processes print and leave behind.

use std::env::current_exe;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use libtest_mimic::Failed;

use super::{Case, Route};

pub const AS_LAUNCHER: &str = "--as-launcher";
pub const AS_RANK: &str = "--as-rank";
/// A rank prints this and its process id first,
pub const STARTED: &str = "started ";
/// and this last.
pub const PASSED: &str = "passed";

/// The seconds after which a job counts as hung, unless `CONFORMANCE_SECONDS` allows for a slow
/// network. Most take a fraction of one.
const TIME_LIMIT: u32 = 300;

/// Runs `test` as a job of `ranks`, in a directory of its own.
pub fn run(test: &str, case: &Case, ranks: usize) -> Result<(), Failed> {
    let directory = tempfile::tempdir()?;
    let output = Command::new(current_exe()?)
        .args([AS_LAUNCHER, test, &ranks.to_string()])
        .current_dir(&directory)
        .env("TMPDIR", directory.path())
        .env_remove("FARSIDE_ROUTE")
        .env_remove("FARSIDE_NODE")
        .env_remove("FARSIDE_STATS")
        .output()?;
    let [said, log] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));

    let passed = said.lines().filter(|&line| line == PASSED).count();
    let mut pids = said.lines().filter_map(|line| line.strip_prefix(STARTED));
    let fault = if output.status.code().is_none() {
        format!("the job hung, or its launcher crashed ({})", output.status)
    } else if !case.casualty.map_or(output.status.success(), |report| log.contains(report)) {
        format!("expected \"{}\"", case.casualty.unwrap_or("every rank succeeded"))
    } else if passed != ranks - usize::from(case.casualty.is_some()) {
        format!("{passed} passed")
    } else if let Some(pid) = pids.find(|pid| Path::new("/proc").join(pid).exists()) {
        format!("process {pid} is left")
    } else if let Some(file) = directory.path().read_dir()?.next() {
        format!("{} is left", file?.path().display())
    } else {
        return Ok(());
    };
    Err(format!("with {ranks} ranks, {fault}:\n{log}").into())
}

/// Is the launcher. When the alarm kills it, its ranks die too.
pub fn launch(test: &str, case: &Case, route: Route, ranks: usize) -> ExitCode {
    let seconds = std::env::var("CONFORMANCE_SECONDS").map(|seconds| seconds.parse());
    nix::unistd::alarm::set(seconds.unwrap_or(Ok(TIME_LIMIT)).expect("a number of seconds"));
    let program = current_exe().expect("this program's path");
    let mut options = farside_launch::Options::default();
    if case.casualty.is_some() {
        // The survivors have checks to make, however long those take.
        options.grace = Duration::MAX;
    }
    let outcome = farside_launch::run_with(ranks, options, |rank| {
        let mut command = route.command(&program, rank);
        command.args([AS_RANK, test]);
        command
    });
    let outcome = outcome.expect("the job starts");
    eprintln!("{outcome}");
    outcome.code().into()
}
