//! The routes that every case runs on, and how the counters show that one did the work.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::LazyLock;

use farside::raw::Element;
use farside_nic::{Device, Options};
use seccompiler::SeccompAction::{Allow, Errno};

use super::{Flavor, Result, counter, system};

/// How operations reach other ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Shared memory, as this machine offers it.
    Shm,
    /// The same where the kernel refuses the cross-memory calls, as in many containers.
    ShmRefused,
    /// TCP between all ranks.
    Tcp,
    /// Two ranks to a node, and TCP between the nodes. If `CONFORMANCE_HOSTS` names four network
    /// namespaces, those are the nodes.
    Mixed,
    /// Verbs between all ranks.
    Verbs,
    /// The nodes of [`Mixed`](Self::Mixed), where farside chooses verbs.
    VerbsMixed,
    /// The device that `FARSIDE_NIC` names, through each rank's ring.
    Nic,
    /// The same device with each rank on a node of its own, so that others' parts are reached by TCP.
    NicTcp,
}

/// The one that `FARSIDE_NIC` names.
pub static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    let device = Options::from_environment().and_then(|options| Device::open(&options.path));
    device.expect("the device runs")
});

/// Each rank's node on the mixed route. Some nodes' ranks are not consecutive.
const NODES: [usize; 8] = [0, 0, 1, 2, 1, 2, 3, 3];

impl Route {
    /// Those that any machine has. If `CONFORMANCE_VERBS` is set, those that need an RDMA port instead,
    /// and if `FARSIDE_NIC` is, those that its device has.
    pub fn all() -> &'static [Self] {
        match ["CONFORMANCE_VERBS", "FARSIDE_NIC"].map(|name| std::env::var_os(name).is_some()) {
            [false, false] => &[Self::Shm, Self::ShmRefused, Self::Tcp, Self::Mixed],
            [true, _] => &[Self::Verbs, Self::VerbsMixed],
            _ if DEVICE.capacities().address.is_none() => &[Self::Nic],
            _ => &[Self::Nic, Self::NicTcp],
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::ShmRefused => "shm_refused",
            Self::Tcp => "tcp",
            Self::Mixed => "mixed",
            Self::Verbs => "verbs",
            Self::VerbsMixed => "verbs_mixed",
            Self::Nic => "nic_ring",
            Self::NicTcp => "nic_tcp",
        }
    }

    /// The node of `rank`.
    pub fn node(self, rank: usize) -> usize {
        match self {
            Self::Shm | Self::ShmRefused | Self::Nic => 0,
            Self::Tcp | Self::Verbs | Self::NicTcp => rank,
            Self::Mixed | Self::VerbsMixed => NODES[rank],
        }
    }

    pub fn spans_nodes(self) -> bool {
        !matches!(self, Self::Shm | Self::ShmRefused | Self::Nic)
    }

    pub fn has_device(self) -> bool {
        matches!(self, Self::Nic | Self::NicTcp)
    }

    /// Whether targets can accumulate `element`.
    pub fn has_element(self, element: Element) -> bool {
        !self.has_device() || DEVICE.capacities().elements().any(|had| had == element)
    }

    /// A flavor whose operations go as messages even within a node.
    pub fn unmapped(self) -> Flavor {
        if self.has_device() { Flavor::Allocate } else { Flavor::Create }
    }

    /// Whether windows of `flavor` try anything here. A device treats all allocated ones alike.
    pub fn takes(self, flavor: Flavor) -> bool {
        !self.has_device() || flavor == Flavor::Allocate
    }

    pub fn is_verbs(self) -> bool {
        matches!(self, Self::Verbs | Self::VerbsMixed)
    }

    /// Whether `CONFORMANCE_VERBS` says that this is an emulated machine.
    pub fn is_emulated(self) -> bool {
        self.is_verbs() && std::env::var("CONFORMANCE_VERBS").is_ok_and(|kind| kind == "emulated")
    }

    /// The counter of operations between nodes.
    pub fn network_counter(self) -> &'static str {
        if self.is_verbs() { "verbs_operations" } else { "tcp_operations" }
    }

    /// Whether a job of `ranks` would try anything here that it does not on shared memory.
    pub fn suits(self, ranks: usize) -> bool {
        !self.spans_nodes() || self.node(ranks - 1) != 0
    }

    /// What starts `program` as `rank`.
    pub fn command(self, program: impl AsRef<OsStr>, rank: usize) -> Command {
        let mut command = Command::new(&program);
        match (self, std::env::var("CONFORMANCE_HOSTS")) {
            (Self::Shm | Self::ShmRefused, _) => &mut command,
            (Self::Tcp, _) => command.env("FARSIDE_ROUTE", "tcp"),
            (Self::Verbs, _) => command.env("FARSIDE_ROUTE", "verbs"),
            (Self::Mixed, Err(_)) | (Self::VerbsMixed, _) => {
                command.env("FARSIDE_NODE", NODES[rank].to_string())
            }
            (Self::Nic, _) => command.env("FARSIDE_ROUTE", "nic"),
            (Self::NicTcp, _) => {
                command.env("FARSIDE_ROUTE", "nic").env("FARSIDE_NODE", rank.to_string())
            }
            (Self::Mixed, Ok(hosts)) => {
                let host = hosts.split_whitespace().nth(NODES[rank]).expect("four hosts");
                command = Command::new("ip");
                command.args(["netns", "exec", host]).arg(program)
            }
        };
        command
    }

    /// Puts this process on the route, before it joins its job.
    pub fn enter(self) -> Result {
        if self == Self::ShmRefused {
            let calls = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
            system::filter_calls(&calls, Errno(libc::EPERM as u32), Allow)?;
        }
        Ok(())
    }

    /// This process's operations so far: direct, by ring, by cross-memory call, between nodes, and
    /// through a device's ring.
    pub fn traffic(self) -> [u64; 5] {
        let by_call = counter("cross_memory_operations") + counter("takeovers");
        [
            counter("direct_operations"),
            counter("ring_operations"),
            by_call,
            counter(self.network_counter()),
            counter("nic_operations"),
        ]
    }

    /// Checks the [`traffic`](Self::traffic) of a whole job of `ranks` on windows of `flavor`.
    pub fn check(self, flavor: Flavor, ranks: usize, [direct, ring, by_call, tcp, nic]: [u64; 5]) {
        if self.has_device() {
            // An empty operation on a rank's own part counts as direct.
            assert_eq!(
                ring + by_call + if ranks > 1 { direct } else { 0 },
                0,
                "the device applies all"
            );
            return assert!(self == Self::NicTcp || tcp == 0, "the rings need no TCP");
        }
        assert_eq!(nic, 0, "there is no device");
        let spans_nodes = self.spans_nodes() && flavor != Flavor::Shared;
        let has_rings = ranks > 1 && !flavor.is_mapped() && self.node(1) == 0;
        assert!(spans_nodes || tcp == 0, "one node needs no TCP");
        assert!(has_rings || ring + by_call == 0, "no ring is needed");
        if has_rings || (spans_nodes && self.node(1) != 0) {
            assert!(direct == 0 || ring + by_call + tcp > 0, "no operation left its origin");
        }
        if self == Self::ShmRefused {
            assert_eq!(by_call, 0, "the cross-memory calls are refused");
        }
    }
}
