//! Another user of the machine reaches no window through the kernel.
//!
//! The test starts a job as one unprivileged user, and looks at that job's ranks as another. The way
//! in over TCP is the conformance suite's `strangers_touch_nothing_and_delay_nobody`.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::process::{Command, Stdio};

use farside::Job;
use libtest_mimic::{Failed, Trial};

use crate::harness::Result;

pub const AS_OWNER: &str = "--as-owner";
pub const AS_VISITOR: &str = "--as-visitor";

const OWNER: u32 = 65533;
const VISITOR: u32 = 65534;
const RANKS: usize = 2;
/// For each rank: an allocated, a shared and a created window.
const WINDOWS: usize = 3 * RANKS;
const CONTENTS: [u8; 8] = *b"farside!";

pub fn trial() -> Trial {
    Trial::test("other_user::reaches_no_window", run)
}

fn as_user(uid: u32, program: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.arg("300");
    // SAFETY: the call has no preconditions.
    if unsafe { libc::geteuid() } != 0 {
        command.args(["sudo", "-n"]);
    }
    let ids = [format!("--reuid={uid}"), format!("--regid={uid}")];
    command.arg("setpriv").args(ids).arg("--clear-groups").arg(program).current_dir("/");
    command
}

fn run() -> std::result::Result<(), Failed> {
    let public = tempfile::tempdir_in("/tmp")?;
    let program = public.path().join("stress");
    // In another process: a child that a parallel test forks would inherit a descriptor open for
    // writing, and the copy could not be executed.
    Command::new("install").arg(std::env::current_exe()?).arg(&program).status()?;
    fs::set_permissions(public.path(), Permissions::from_mode(0o755))?;

    let mut job = as_user(OWNER, &program);
    let mut job = job.arg(AS_OWNER).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(job.stdout.take().ok_or("no output")?).lines().take(WINDOWS);
    let windows: Vec<String> = lines.collect::<std::io::Result<_>>()?;
    let visit = |uid, window: &String| {
        let output = as_user(uid, &program).arg(AS_VISITOR).args(window.split(' ')).output();
        let output = output.expect("the visitor starts");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    };
    let [by_owner, by_visitor] = [OWNER, VISITOR]
        .map(|uid| windows.iter().map(|window| visit(uid, window)).collect::<Vec<_>>());
    drop(job.stdin.take());
    assert!(job.wait()?.success() && windows.len() == WINDOWS, "the job failed");
    // This shows that a visit can succeed. Yama may refuse the owner the other ways.
    assert!(by_owner.iter().all(|ways| ways.contains("descriptor")), "{by_owner:?}");
    assert!(by_visitor.iter().all(String::is_empty), "another user got in: {by_visitor:?}");
    Ok(())
}

/// Is the job. It prints each window's process and address, and lives until its input ends.
pub fn own() -> Result {
    let job = Job::launch(RANKS)?;
    let mut windows = [job.allocate::<u8>(8)?, job.allocate_shared(8)?, job.create(vec![0; 8])?];
    for window in &mut windows {
        window.fence(|epoch| epoch.put(&CONTENTS, (job.rank() + 1) % RANKS, 0))?;
        println!("{} {}", std::process::id(), window.local()?.as_ptr().addr());
    }
    // Only rank 0 has the input.
    std::io::stdin().read_to_end(&mut Vec::new())?;
    job.barrier()?;
    for window in &mut windows {
        assert_eq!(*window.local()?, CONTENTS);
    }
    Ok(())
}

/// Prints each way that leads into the rank `pid`, which has a window at `address`. It writes nothing.
pub fn visit(pid: &str, address: &str) {
    let (number, address): (i32, usize) = (pid.parse().unwrap(), address.parse().unwrap());
    let process = Path::new("/proc").join(pid);
    for fd in 3..64 {
        let path = process.join(format!("fd/{fd}"));
        // Only files: opening a pipe could wait.
        if path.is_file() && File::open(&path).is_ok() {
            println!("descriptor {fd}");
        }
    }
    let mut found = [0; 8];
    let memory = File::open(process.join("mem"));
    if memory.is_ok_and(|memory| memory.read_exact_at(&mut found, address as u64).is_ok()) {
        println!("mem");
    }
    let vector = |base| libc::iovec { iov_base: base, iov_len: 8 };
    let (here, there) = (vector(found.as_mut_ptr().cast()), vector(address as *mut _));
    // SAFETY: the one local buffer is as long as it is said to be.
    if unsafe { libc::process_vm_readv(number, &here, 1, &there, 1, 0) } >= 0 {
        println!("process_vm_readv");
    }
}
