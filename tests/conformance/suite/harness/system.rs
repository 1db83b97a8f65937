//! What the kernel says about this process, and what it is told to refuse.

use std::fs;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::Result;

/// From now on, system calls of this thread and its children meet `listed` if they are among
/// `calls`, and otherwise `others`.
pub fn filter_calls(calls: &[i64], listed: SeccompAction, others: SeccompAction) -> Result {
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    let filter = SeccompFilter::new(rules, others, listed, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// What this process holds.
#[derive(Clone, Copy, Debug)]
pub struct Holdings {
    pub descriptors: usize,
    pub mappings: usize,
    pub resident_kib: usize,
}

impl Holdings {
    pub fn now() -> Result<Self> {
        let rollup = fs::read_to_string("/proc/self/smaps_rollup")?;
        let resident = rollup.split_whitespace().skip_while(|&word| word != "Rss:").nth(1);
        Ok(Self {
            descriptors: fs::read_dir("/proc/self/fd")?.count(),
            mappings: fs::read_to_string("/proc/self/maps")?.lines().count(),
            resident_kib: resident.unwrap_or_default().parse()?,
        })
    }
}

/// The most memory that this process has had resident.
pub fn peak_resident_kib() -> Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1);
    Ok(peak.unwrap_or_default().parse()?)
}

/// The processor time that all threads of this process have used.
pub fn cpu_time() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64))
}

/// Waits for `condition` without calling farside, as a rank that computes would.
pub fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// The state of process `pid`: `S` while it sleeps, `T` while it is stopped, and so on.
pub fn state(pid: u32) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit(") ").next()?.chars().next()
}
