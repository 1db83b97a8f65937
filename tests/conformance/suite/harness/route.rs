//! The routes that every case runs on, and how the counters show that one did the work.

use seccompiler::SeccompAction::{Allow, Errno};

use super::{Flavor, Result, counter, system};

/// How operations reach other ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Shared memory, as this machine offers it.
    Shm,
    /// The same where the kernel refuses the cross-memory calls, as in many containers.
    ShmRefused,
}

impl Route {
    pub const ALL: [Self; 2] = [Self::Shm, Self::ShmRefused];

    pub fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::ShmRefused => "shm_refused",
        }
    }

    /// Puts this process on the route, before it joins its job.
    pub fn enter(self) -> Result {
        match self {
            Self::Shm => Ok(()),
            Self::ShmRefused => {
                let calls = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
                system::filter_calls(&calls, Errno(libc::EPERM as u32), Allow)
            }
        }
    }

    /// This process's operations so far: direct, by ring, and by cross-memory call.
    pub fn traffic(self) -> [u64; 3] {
        let by_call = counter("cross_memory_operations") + counter("takeovers");
        [counter("direct_operations"), counter("ring_operations"), by_call]
    }

    /// Checks the [`traffic`](Self::traffic) of a whole job of `ranks` on windows of `flavor`.
    pub fn check(self, flavor: Flavor, ranks: usize, [direct, ring, by_call]: [u64; 3]) {
        if flavor.is_mapped() || ranks == 1 {
            assert_eq!((ring, by_call), (0, 0), "mapped memory needs no message");
        } else {
            assert!(direct == 0 || ring + by_call > 0, "no operation left its origin");
        }
        if self == Self::ShmRefused {
            assert_eq!(by_call, 0, "the cross-memory calls are refused");
        }
    }
}
