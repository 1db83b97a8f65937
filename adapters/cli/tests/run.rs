//! `farside run`, with shell scripts as ranks. A process left behind would hold the output pipe
//! open, so every test here also shows that there is none.

mod common;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc;
use std::thread;

use common::{FARSIDE, Finished, TIME_LIMIT, complete, finish, start};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::thread::{CpuSet, sched_getaffinity};

/// Shell functions for the ranks. `idle` outlasts the time limit.
const PRELUDE: &str = r#"
    ask() { echo "cmd=$*" >&"$PMI_FD" && read -r -u "$PMI_FD" reply; }
    join() { ask init pmi_version=1 pmi_subversion=1 && ask barrier_in; }
    idle() { exec sleep 90; }
"#;

fn job(options: &str, script: &str) -> Command {
    let mut command = Command::new(FARSIDE);
    command.arg("run").args(options.split(' ')).args(["bash", "-c", &format!("{PRELUDE}{script}")]);
    command
}

/// Starts the job in a process group of its own, as a shell does, and waits for a line of output.
fn start_until_ready(command: &mut Command) -> (Child, Pid) {
    let mut child = start(command.process_group(0));
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        stdout.read_line(&mut String::new()).unwrap();
        sender.send(stdout.into_inner())
    });
    child.stdout = Some(receiver.recv_timeout(TIME_LIMIT).unwrap());
    let pid = Pid::from_child(&child);
    (child, pid)
}

const READY_THEN_IDLE: &str = "join; ((PMI_RANK)) || echo ready; idle";

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[track_caller]
fn assert_failed(job: &Finished, code: i32, message: &str) {
    assert_eq!(job.code, Some(code), "{job:?}");
    assert_eq!(job.stderr.lines().last(), Some(&*format!("farside: {message}")), "{job:?}");
}

#[test]
fn every_ranks_output_is_passed_on() {
    let job = complete(&mut job("-n 3", "echo out $PMI_RANK/$PMI_SIZE; echo err $PMI_RANK >&2"));
    assert_eq!(job.code, Some(0));
    assert_eq!(sorted_lines(&job.stdout), ["out 0/3", "out 1/3", "out 2/3"]);
    assert_eq!(sorted_lines(&job.stderr), ["err 0", "err 1", "err 2"]);
}

#[test]
fn options_after_the_program_are_the_programs() {
    let words = ["run", "-n", "1", "printf", "%s|", "-n", "--help", "a b", "--", "--no-bind"];
    assert_eq!(complete(Command::new(FARSIDE).args(words)).stdout, "-n|--help|a b|--|--no-bind|");
}

#[test]
fn only_rank_0_gets_the_input() {
    // Rank 1 reads first.
    let script = "((PMI_RANK)) || join; echo $PMI_RANK:$(cat); ((PMI_RANK == 0)) || join";
    let child = start(&mut job("-n 2", script));
    child.stdin.as_ref().unwrap().write_all(b"hello").unwrap();
    assert_eq!(finish(child).stdout, "1:\n0:hello\n");
}

#[test]
fn ranks_are_direct_children() {
    let child = start(&mut job("-n 2", "echo $PPID"));
    let expected = format!("{}\n", child.id()).repeat(2);
    assert_eq!(finish(child).stdout, expected);
}

#[test]
fn a_failing_rank_ends_the_job_with_its_status() {
    let job = complete(&mut job("-n 3", "join; ((PMI_RANK == 1)) && exit 42; idle"));
    assert_failed(&job, 42, "rank 1 exited with status 42");
}

#[test]
fn a_killed_rank_is_named_and_not_the_survivor_that_reports_it() {
    let script = "join; ((PMI_RANK == 1)) && kill -9 $$; ask barrier_in; exit 5";
    let job = complete(&mut job("-n 2", script));
    assert_failed(&job, 137, "rank 1 was killed by signal 9 (SIGKILL)");
}

#[test]
fn a_survivor_that_ignores_sigterm_is_killed() {
    let job = complete(&mut job("-n 2", "trap '' TERM; join; ((PMI_RANK)) || exit 3; idle"));
    assert_failed(&job, 3, "rank 0 exited with status 3");
}

#[test]
fn a_rank_that_never_joins_does_not_hang_the_others() {
    let job = complete(&mut job("-n 3", "((PMI_RANK == 2)) && exit; join; idle"));
    assert_failed(&job, 1, "rank 2 exited without joining the job, and others wait for it");
}

#[test]
fn a_rank_that_finalizes_early_does_not_hang_the_others() {
    let script = "join; if ((PMI_RANK)); then ask finalize; else ask barrier_in; fi; idle";
    let job = complete(&mut job("-n 2", script));
    assert_failed(&job, 1, "rank 1 left the job, and others wait for it");
}

#[test]
fn an_abort_ends_the_job_with_its_code() {
    let job = complete(&mut job("-n 2", "join; ((PMI_RANK)) && ask abort exitcode=9; idle"));
    assert_failed(&job, 9, "rank 1 aborted the job with code 9");
}

#[test]
fn an_unknown_request_ends_the_job() {
    let job = complete(&mut job("-n 1", "ask dance; idle"));
    assert_failed(&job, 1, r#"rank 0 sent a request that this launcher cannot serve: "cmd=dance""#);
}

#[test]
fn ctrl_c_is_the_cause_and_not_the_ranks_that_it_kills() {
    let (child, group) = start_until_ready(&mut job("-n 3", READY_THEN_IDLE));
    kill_process_group(group, Signal::INT).unwrap();
    assert_failed(&finish(child), 130, "interrupted by signal 2 (SIGINT); every rank was ended");
}

#[test]
fn a_signal_to_the_launcher_alone_ends_every_rank() {
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP")] {
        // The tests themselves may be running under nohup.
        let job = job("-n 2", READY_THEN_IDLE);
        let mut command = Command::new("env");
        command.args(["--default-signal=HUP", FARSIDE]).args(job.get_args());
        let (child, launcher) = start_until_ready(&mut command);
        kill_process(launcher, signal).unwrap();
        let number = signal.as_raw();
        let message = format!("interrupted by signal {number} (SIG{name}); every rank was ended");
        assert_failed(&finish(child), 128 + number, &message);
    }
}

#[test]
fn a_job_under_nohup_survives_a_hangup() {
    let job = job("-n 1", "echo ready; cat");
    let (child, group) = start_until_ready(Command::new("nohup").arg(FARSIDE).args(job.get_args()));
    kill_process_group(group, Signal::HUP).unwrap();
    assert_eq!(finish(child).code, Some(0));
}

#[test]
fn killing_the_launcher_kills_the_ranks() {
    let (child, launcher) = start_until_ready(&mut job("-n 3", READY_THEN_IDLE));
    kill_process(launcher, Signal::KILL).unwrap();
    assert_eq!(finish(child).code, None);
}

#[test]
fn processes_that_ranks_leave_behind_are_ended() {
    let script = "(trap '' TERM; setsid sleep 90 & sleep 90) & sleep 90 & join";
    assert_eq!(complete(&mut job("-n 2", script)).code, Some(0));
}

#[test]
fn a_program_that_cannot_start_is_named() {
    let run = |program| complete(Command::new(FARSIDE).args(["run", "-n", "2", program]));
    let missing = "cannot start `./absent` as rank 0: No such file or directory (os error 2)";
    assert_failed(&run("./absent"), 127, missing);
    assert_failed(&run("/"), 126, "cannot start `/` as rank 0: Permission denied (os error 13)");
}

#[test]
fn a_bad_rank_count_is_a_usage_error() {
    for count in ["0", "two", "1000000"] {
        let job = complete(&mut job(&format!("-n {count}"), "echo started"));
        assert_eq!((job.code, &*job.stdout), (Some(2), ""));
        assert!(job.stderr.contains("--ranks"), "{job:?}");
    }
}

#[test]
fn cores_are_divided_unless_they_are_too_few_or_binding_is_off() {
    let mask = sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).take(2).collect();
    let cpus: Vec<_> = cpus.iter().map(usize::to_string).collect();
    let script = "grep Cpus_allowed_list /proc/self/status | cut -f2";
    let confined = || {
        let mut command = Command::new("taskset");
        command.args(["-c", &cpus.join(",")]);
        command
    };
    let whole = complete(confined().args(["bash", "-c", script])).stdout;
    let masks = |options| complete(confined().arg(FARSIDE).args(job(options, script).get_args()));

    assert_eq!(masks("-n 1").stdout, whole);
    assert_eq!(masks("-n 3").stdout, whole.repeat(3));
    assert_eq!(masks("-n 2 --no-bind").stdout, whole.repeat(2));
    let one_each = format!("{}\n{}", cpus[0], cpus[cpus.len() - 1]);
    assert_eq!(sorted_lines(&masks("-n 2").stdout), sorted_lines(&one_each));
}
