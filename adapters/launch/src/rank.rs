//! One rank's process, and the launcher's end of its connection.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::io::{Errno, FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::net::{RecvFlags, SendFlags, recv, send};
use rustix::process::{
    Pid, PidfdFlags, Signal, getpid, getppid, pidfd_open, pidfd_send_signal,
    set_parent_process_death_signal,
};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::discovery::variable;

/// No PMI-1 request is this long.
const LONGEST_REQUEST: usize = 4096;

/// A rank that has not been reaped. Dropping it kills it.
pub(crate) struct Process {
    child: Child,
    /// Becomes readable when the process has exited.
    pidfd: OwnedFd,
}

/// The launcher's end of a rank's socket. It never blocks, whatever the rank does.
pub(crate) struct Connection {
    socket: UnixStream,
    /// The start of a request whose end has not arrived.
    partial: Vec<u8>,
}

pub(crate) fn start(
    command: &mut Command,
    rank: usize,
    size: usize,
    cpus: Option<CpuSet>,
) -> io::Result<(Process, Connection)> {
    let (socket, theirs) = UnixStream::pair()?;
    // A rank distrusts a socket made by a process with its own variables, so in a nested job the
    // number must differ from ours. It must also stay clear of the standard streams.
    let lowest = variable::<RawFd>("PMI_FD").map_or(3, |ours| ours.saturating_add(1).max(3));
    let theirs = fcntl_dupfd_cloexec(theirs, lowest)?;
    let number = theirs.as_raw_fd();
    command
        .env("PMI_FD", number.to_string())
        .env("PMI_RANK", rank.to_string())
        .env("PMI_SIZE", size.to_string())
        .env_remove("PMI_PORT")
        .env_remove("PMI_ID")
        .env_remove("PMIX_NAMESPACE");
    if rank > 0 {
        command.stdin(Stdio::null());
    }
    let launcher = getpid();
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(launcher) {
            // The launcher died before the signal was armed.
            return Err(Errno::SRCH.into());
        }
        if let Some(cpus) = &cpus {
            // Binding is only for speed, so a sandbox that forbids it is no reason to fail.
            let _ = sched_setaffinity(None, cpus);
        }
        // SAFETY: `theirs` is open until after the fork, so the child has it.
        Ok(fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::empty())?)
    };
    // SAFETY: `prepare` makes only system calls; it neither allocates nor takes a lock.
    let mut child = unsafe { command.pre_exec(prepare) }.spawn()?;
    let pidfd = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())
        .inspect_err(|_| kill_and_reap(&mut child))?;
    Ok((Process { child, pidfd }, Connection { socket, partial: Vec::new() }))
}

fn kill_and_reap(child: &mut Child) {
    if child.kill().is_ok() {
        let _ = child.wait();
    }
}

impl Process {
    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        // It may have exited already.
        let _ = pidfd_send_signal(&self.pidfd, signal);
    }

    pub(crate) fn reap(mut self) -> io::Result<ExitStatus> {
        self.child.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        kill_and_reap(&mut self.child);
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

impl Connection {
    /// The requests that have arrived, or `None` if the rank has hung up.
    pub(crate) fn receive(&mut self) -> Option<Vec<String>> {
        let mut buffer = [0; LONGEST_REQUEST];
        match recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT) {
            Ok((length @ 1.., _)) => self.partial.extend(&buffer[..length]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            _ => return None,
        }
        let complete = match self.partial.iter().rposition(|&byte| byte == b'\n') {
            Some(last) => last + 1,
            // Passed on to be refused, rather than collected without end.
            None if self.partial.len() > LONGEST_REQUEST => self.partial.len(),
            None => 0,
        };
        let requests = self.partial.drain(..complete);
        Some(String::from_utf8_lossy(requests.as_slice()).lines().map(str::to_owned).collect())
    }

    pub(crate) fn reply(&self, line: &str) {
        // A rank has one request open at a time, so there is room. If it has died, that shows.
        let _ = send(&self.socket, line.as_bytes(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
