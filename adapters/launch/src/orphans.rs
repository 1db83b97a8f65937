//! Adopts the processes that ranks leave behind, so that they end with the job.
//!
//! A process group would be simpler to kill, but would cut the ranks off from the terminal: from
//! reading it, and from Ctrl-Z.

use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{
    Pid, Signal, WaitOptions, child_subreaper, getpid, kill_process, set_child_subreaper, waitpid,
};
use rustix::thread::gettid;

pub(crate) struct Orphans {
    /// The caller's own children, which are none of the job's business.
    earlier: Vec<Pid>,
    earlier_setting: Option<Pid>,
}

impl Orphans {
    /// The kernel hands orphans to the main thread. Only while that thread is busy with the job
    /// can they be told from children that the caller starts, so no other thread adopts any.
    pub(crate) fn adopt() -> Option<Self> {
        if gettid() != getpid() {
            return None;
        }
        let earlier_setting = child_subreaper().ok()?;
        set_child_subreaper(Some(getpid())).ok()?;
        Some(Self { earlier: children(), earlier_setting })
    }

    /// Reaps the orphans that have exited, and returns the rest.
    pub(crate) fn reap(&self, ranks: &[Pid]) -> Vec<Pid> {
        let mut orphans = children();
        orphans.retain(|pid| !self.earlier.contains(pid) && !ranks.contains(pid));
        orphans.retain(|&pid| matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(None)));
        orphans
    }

    /// Asks each orphan to end, and after `patience` kills it. The ranks must have been reaped.
    pub(crate) fn end(self, patience: Duration) {
        let start = Instant::now();
        let mut asked = Vec::new();
        // Each one that ends may leave orphans of its own. One that we may not signal, or that is
        // stuck in the kernel, must not hold the launcher for ever.
        while children().iter().any(|pid| !self.earlier.contains(pid))
            && start.elapsed() < patience.saturating_mul(2)
        {
            for pid in self.reap(&[]) {
                if start.elapsed() >= patience {
                    let _ = kill_process(pid, Signal::KILL);
                } else if !asked.contains(&pid) {
                    let _ = kill_process(pid, Signal::TERM);
                    asked.push(pid);
                }
            }
            thread::sleep(Duration::from_millis(5));
        }
        let _ = set_child_subreaper(self.earlier_setting);
    }
}

fn children() -> Vec<Pid> {
    let list = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    list.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}
