//! Joining a job, in real processes. Each test runs its own executable again as the ranks.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use farside_launch::{Error, Membership, Options, Outcome};
use rustix::io::{FdFlags, fcntl_setfd};

/// The running test, to be run again in another process, in the part of `role`.
fn again(role: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "-s", "KILL", "60"]).arg(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    command.env("ROLE", role).stdout(Stdio::null());
    command
}

fn plays(role: &str) -> bool {
    env::var("ROLE").is_ok_and(|given| given == role)
}

fn launch(ranks: usize) -> Outcome {
    let mut options = Options::default();
    options.grace = Duration::MAX;
    farside_launch::run_with(ranks, options, |_| again("rank")).unwrap()
}

fn join() -> Membership {
    Membership::connect().unwrap().expect("a launcher started this process")
}

fn assert_succeeds(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

#[test]
fn all_gather_delivers_parts_of_any_length_again_and_again() {
    if !plays("rank") {
        return [1, 2, 3, 8].map(launch).iter().for_each(|job| assert!(job.success(), "{job}"));
    }
    let mut pmi = join();
    // A Membership may move to another thread.
    let gather = move || {
        for length in [0, 1, 319, 320, 321, 5000, 1] {
            let part = |rank| (0..length).map(move |index| (index * 7 + rank + length) as u8);
            let mut all = vec![0; length * pmi.size()];
            pmi.all_gather(&part(pmi.rank()).collect::<Vec<_>>(), &mut all).unwrap();
            assert_eq!(all, (0..pmi.size()).flat_map(part).collect::<Vec<_>>());
        }
        pmi.finalize().unwrap();
    };
    thread::spawn(gather).join().unwrap();
}

#[test]
fn mismatched_lengths_are_errors_and_the_job_goes_on() {
    if !plays("rank") {
        return assert!(launch(2).success());
    }
    let mut pmi = join();
    let error = pmi.all_gather(&[0; 4], &mut [0; 7]).unwrap_err();
    assert!(matches!(error, Error::GatherRoom { part: 4, ranks: 2, room: 7 }), "{error}");
    let length = 1 + pmi.rank();
    let error = pmi.all_gather(&vec![0; length], &mut vec![0; 2 * length]).unwrap_err();
    assert!(matches!(error, Error::GatherLength { rank, .. } if rank != pmi.rank()), "{error}");
    pmi.all_gather(&[], &mut []).unwrap();
}

#[test]
fn a_process_joins_only_once() {
    if !plays("rank") {
        return assert!(launch(1).success());
    }
    join().finalize().unwrap();
    assert!(matches!(Membership::connect(), Err(Error::AlreadyJoined)));
}

#[test]
fn a_rank_that_hangs_up_first_is_the_cause_though_it_exits_last() {
    if !plays("rank") {
        return assert_eq!(launch(2).to_string(), "rank 1 exited with status 7");
    }
    let mut pmi = join();
    let mut pids = [0; 8];
    pmi.all_gather(&process::id().to_le_bytes(), &mut pids).unwrap();
    let pid = |rank: usize| u32::from_le_bytes(pids[4 * rank..][..4].try_into().unwrap());
    let wait_until_gone = |path: String| {
        while fs::exists(&path).unwrap() {
            thread::sleep(Duration::from_millis(1));
        }
    };
    let socket = env::var("PMI_FD").unwrap();
    let mut sockets = [0; 2];
    pmi.all_gather(&[socket.parse().unwrap()], &mut sockets).unwrap();
    if pmi.rank() == 0 {
        wait_until_gone(format!("/proc/{}/fd/{}", pid(1), sockets[1]));
        process::exit(1);
    }
    // The time limit's process has a copy of the socket, so closing ours would not hang up.
    // SAFETY: shutting a socket down touches no memory.
    unsafe { libc::shutdown(sockets[1].into(), libc::SHUT_RDWR) };
    drop(pmi);
    wait_until_gone(format!("/proc/{}", pid(0)));
    process::exit(7);
}

/// Runs `script` as two ranks that have joined, and gives the outcome and what they wrote.
fn run_script(options: Options, script: &str) -> (String, String) {
    const JOIN: &str = r#"ask() { echo "cmd=$*" >&"$PMI_FD" && read -r -u "$PMI_FD" reply; }
        trap 'echo asked; exit' TERM; ask init pmi_version=1 pmi_subversion=1 && ask barrier_in;"#;
    let (output, written) = std::io::pipe().unwrap();
    let outcome = farside_launch::run_with(2, options, |_| {
        let mut command = Command::new("bash");
        command.args(["-c", &format!("{JOIN} {script}")]).stdout(written.try_clone().unwrap());
        command
    });
    drop(written);
    (outcome.unwrap().to_string(), std::io::read_to_string(output).unwrap())
}

#[test]
fn a_survivor_has_its_grace_to_report_a_loss() {
    let mut options = Options::default();
    options.grace = Duration::MAX;
    let script = "((PMI_RANK)) && kill -9 $$; ask barrier_in; echo lost a peer; exit 5";
    let (outcome, said) = run_script(options, script);
    assert_eq!([outcome, said], ["rank 1 was killed by signal 9 (SIGKILL)", "lost a peer\n"]);
}

#[test]
fn a_survivor_is_then_asked_to_end() {
    let mut options = Options::default();
    (options.grace, options.patience) = (Duration::ZERO, Duration::MAX);
    let script = "((PMI_RANK)) || exit 3; while ((SECONDS < 90)); do sleep 0.05; done";
    let (outcome, said) = run_script(options, script);
    assert_eq!([outcome, said], ["rank 0 exited with status 3", "asked\n"]);
}

#[test]
fn a_ranks_child_leaves_an_unrelated_descriptor_alone() {
    if plays("child") {
        let path = format!("/proc/self/fd/{}", env::var("PMI_FD").unwrap());
        let before = fs::read_link(&path).ok();
        assert!(Membership::connect().unwrap().is_none());
        return assert_eq!(fs::read_link(&path).ok(), before);
    }
    if !plays("rank") {
        return assert!(launch(1).success());
    }
    let pmi = join();
    assert_succeeds(&mut again("child"));
    pmi.finalize().unwrap();

    let number: i32 = env::var("PMI_FD").unwrap().parse().unwrap();
    let (socket, _other_end) = UnixStream::pair().unwrap();
    for decoy in [OwnedFd::from(socket), fs::File::open("/dev/null").unwrap().into()] {
        // SAFETY: the number was freed by `finalize`, and at most a decoy has taken it since.
        assert_eq!(unsafe { libc::dup2(decoy.as_raw_fd(), number) }, number);
        fcntl_setfd(decoy.as_fd(), FdFlags::empty()).unwrap();
        assert_succeeds(&mut again("child"));
    }
}

#[test]
fn a_launcher_that_gives_a_port_is_joined_once() {
    if plays("child") {
        return assert!(Membership::connect().unwrap().is_none());
    }
    if plays("rank") {
        let pmi = join();
        assert_eq!((pmi.rank(), pmi.size()), (2, 3));
        assert_succeeds(&mut again("child"));
        return assert!(matches!(pmi.finalize(), Err(Error::Closed)));
    }
    with_scripted_launcher(&[]);
}

/// Runs rank 2 of 3 under a launcher that welcomes it, answers as `script` says, and hangs up.
fn with_scripted_launcher(script: &'static [(&str, &str)]) {
    const WELCOME: [(&str, &str); 4] = [
        ("cmd=initack pmiid=5", "initack\ncmd=set size=3\ncmd=set rank=2\ncmd=set debug=0"),
        ("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init rc=0"),
        ("cmd=get_maxes", "maxes vallen_max=1024"),
        ("cmd=get_my_kvsname", "my_kvsname kvsname=job"),
    ];
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let launcher = thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        let mut requests = BufReader::new(socket.try_clone().unwrap()).lines();
        for &(request, reply) in WELCOME.iter().chain(script) {
            assert_eq!(requests.next().unwrap().unwrap(), request);
            writeln!(socket, "cmd={reply}").unwrap();
        }
    });
    assert_succeeds(again("rank").env("PMI_PORT", address).env("PMI_ID", "5"));
    launcher.join().unwrap();
}

#[test]
fn an_error_about_a_damaged_part_does_not_show_it() {
    if plays("rank") {
        let mut pmi = join();
        let error = pmi.all_gather(&[0xc0, 0xff, 0xee], &mut [0; 9]).unwrap_err();
        assert!(matches!(error, Error::Protocol { expected: "value", .. }), "{error}");
        let shown = format!("{error} {error:?} {pmi:?}");
        return assert!(!shown.contains("c0ffee") && !shown.contains("decaf"), "{shown}");
    }
    with_scripted_launcher(&[
        ("cmd=put kvsname=job key=farside-1-2-0 value=3:c0ffee", "put_result rc=0"),
        ("cmd=barrier_in", "barrier_out"),
        ("cmd=get kvsname=job key=farside-1-0-0", "get_result rc=0 value=3:decaf"),
    ]);
}

/// Whether libpmix is missing or finds no server, several ranks must not each run alone.
#[test]
fn a_pmix_launcher_that_cannot_be_reached_is_an_error() {
    if plays("rank") {
        let error = Membership::connect().unwrap_err();
        let expected =
            matches!(error, Error::NoPmix { .. } | Error::Pmix { call: "PMIx_Init", .. });
        return assert!(expected, "{error}");
    }
    let job = [("PMIX_NAMESPACE", "gone"), ("PMIX_RANK", "1"), ("OMPI_COMM_WORLD_SIZE", "4")];
    // libpmix would look for a machine-wide server in the usual temporary directory.
    assert_succeeds(again("rank").envs(job).env("PMIX_SYSTEM_TMPDIR", env!("CARGO_TARGET_TMPDIR")));
}

#[test]
fn several_ranks_without_pmi_are_refused_and_one_is_not() {
    if plays("alone") {
        return assert!(Membership::connect().unwrap().is_none());
    }
    if plays("rank") {
        let message = Membership::connect().unwrap_err().to_string();
        let remedy =
            if env::var("SLURM_STEP_NUM_TASKS").is_ok() { "`srun --mpi=pmi2`" } else { "PMIX_*" };
        assert!(message.contains("started 4 ranks without PMI-1"), "{message}");
        return assert!(message.contains(remedy), "{message}");
    }
    for variable in ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"] {
        assert_succeeds(again("rank").env(variable, "4"));
        assert_succeeds(again("alone").env(variable, "1"));
    }
    // A batch script runs once, however many tasks it was granted.
    assert_succeeds(again("alone").env("SLURM_NTASKS", "4"));
}

#[test]
fn a_job_of_no_ranks_is_refused() {
    assert!(matches!(farside_launch::run(0, |_| again("rank")), Err(Error::NoRanks)));
}
