//! What a program sees when its device is reset, hangs or goes away.
//!
//! Each test runs a copy of this program as the job, because settings are read once in a process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use farside::{Job, LockKind, Op};
use farside_emulator::{Emulator, Image};
use farside_nic::Device;
use rustix::process::{Pid, Signal, kill_process};

use crate::origin::until;
use crate::serve;

pub const AS_HOST: &str = "--as-host";

/// Is the job. For each line that it reads it makes a window, and adds to it until that fails.
pub fn host() -> Result<()> {
    let job = Job::join()?;
    for _ in std::io::stdin().lines() {
        let add_for_good = || -> farside::Result<()> {
            let window = job.allocate::<u64>(1)?;
            (0..).try_for_each(|count| {
                let old = window
                    .lock(LockKind::Exclusive, 0, |epoch| epoch.fetch_and_op(1, Op::Sum, 0, 0))?;
                assert_eq!(old, count);
                if count == 10 {
                    println!("working");
                }
                farside::Result::Ok(())
            })
        };
        println!("{:?}", add_for_good().expect_err("the loop has no other end"));
    }
    Ok(())
}

struct Host(Child, BufReader<ChildStdout>);

impl Host {
    /// Starts one that gives the device `timeout` seconds.
    fn start(emulator: &Emulator, timeout: u32) -> Result<Self> {
        // The limit ends a job that hangs, and with it the wait for its next line.
        let mut child = Command::new("timeout")
            .args(["--signal=KILL", "100"])
            .arg(std::env::current_exe()?)
            .arg(AS_HOST)
            .envs(emulator.environment())
            .env("FARSIDE_TIMEOUT", timeout.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().context("it was piped")?);
        Ok(Self(child, output))
    }

    fn says(&mut self, start: &str, end: &str) -> Result<()> {
        let mut line = String::new();
        self.1.read_line(&mut line)?;
        ensure!(
            line.starts_with(start) && line.trim_end().ends_with(end),
            "expected {end:?}, but got {line:?}"
        );
        Ok(())
    }

    fn makes_a_window(&mut self) -> Result<&mut Self> {
        writeln!(self.0.stdin.as_mut().context("it was piped")?)?;
        Ok(self)
    }

    fn works(&mut self) -> Result<()> {
        self.makes_a_window()?.says("working", "")
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // `timeout` passes this on.
        let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        let _ = self.0.wait();
    }
}

pub fn a_reset_is_an_error_and_the_device_is_usable_again() -> Result<()> {
    let mut emulator = serve(Image::Minimal)?;
    let mut host = Host::start(&emulator, 100)?;
    // More often than there are rings, so that none may leak.
    for _ in 0..10 {
        host.works()?;
        emulator.order("system_reset")?;
        host.says("PROC_FAILED", "has been reset")?;
        until("it had started again", || Ok(Device::open(&emulator.file("device")).ok()))?;
    }
    Ok(())
}

pub fn a_hung_device_is_an_error_and_is_usable_once_it_goes_on() -> Result<()> {
    let mut emulator = serve(Image::Minimal)?;
    let mut host = Host::start(&emulator, 4)?;
    host.works()?;
    emulator.order("stop")?;
    host.says("PROC_FAILED", "has not answered for 2.8 s")?;
    host.makes_a_window()?.says("PROC_FAILED", "has not answered for 2.8 s")?;
    emulator.order("cont")?;
    host.works()
}

pub fn an_emulator_that_ends_is_an_error() -> Result<()> {
    let emulator = serve(Image::Minimal)?;
    let mut host = Host::start(&emulator, 100)?;
    host.works()?;
    drop(emulator);
    host.says("PROC_FAILED", "has gone: its doorbell's socket is closed")
}
