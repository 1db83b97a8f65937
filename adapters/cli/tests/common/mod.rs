//! Runs a command under a time limit.

use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

pub const FARSIDE: &str = env!("CARGO_BIN_EXE_farside");
pub const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn start(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Waits for the child, and for every process that shares its output.
pub fn finish(child: Child) -> Finished {
    let pid = Pid::from_child(&child);
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
    let Ok(output) = receiver.recv_timeout(TIME_LIMIT) else {
        let _ = kill_process(pid, Signal::KILL);
        panic!("the command, or a process that it started, is still running");
    };
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        code: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

pub fn complete(command: &mut Command) -> Finished {
    finish(start(command))
}
