//! What the kernel says about this process, and what it is told to refuse.

use std::fs;
use std::time::{Duration, Instant};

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
        // A thread maps its memory only when it first runs.
        await_other_threads();
        // Whenever a probe comes, a progress thread reads its peers' states.
        let held = fs::read_dir("/proc/self/fd")?
            .flat_map(|entry| fs::read_link(entry?.path()))
            .filter(|file| !(file.starts_with("/proc") && file.ends_with("stat")));
        let rollup = fs::read_to_string("/proc/self/smaps_rollup")?;
        let resident = rollup.split_whitespace().skip_while(|&word| word != "Rss:").nth(1);
        Ok(Self {
            descriptors: held.count(),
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
fn cpu_time() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64))
}

/// Asserts that from now on this process uses less than one part in `parts` of a core.
///
/// A host may charge a process for time that it lost to others. So this watches for at least `least`,
/// and then for as long as such a charge needs to dwindle. A process that really takes the share never
/// gets below it.
pub fn assert_idle(parts: u32, least: Duration) -> Result {
    let (start, before) = (Instant::now(), cpu_time()?);
    loop {
        std::thread::sleep(least);
        let (used, watched) = (cpu_time()? - before, start.elapsed());
        if used < watched / parts {
            return Ok(());
        }
        assert!(watched < 30 * least, "it used {used:?} in {watched:?}");
    }
}

/// Waits until this process's other threads have nothing to do.
pub fn await_other_threads() {
    let this = nix::unistd::gettid().as_raw() as u32;
    let tasks = fs::read_dir("/proc/self/task").expect("this process exists").flatten();
    let others = tasks.filter_map(|task| task.file_name().to_str()?.parse().ok());
    for thread in others.filter(|&thread| thread != this) {
        until(|| matches!(state(thread), None | Some('S')));
    }
}

/// Waits for `condition` without calling farside, as a rank that computes would.
pub fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// The state of a process or a thread: `S` while it sleeps, `T` while it is stopped, and so on.
pub fn state(pid: u32) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit(") ").next()?.chars().next()
}
