//! What `farside info` prints: the routes and limits found here.

use std::fmt;

use farside_shm::{Exposure, Peer, capacity};
use farside_tcp::Addresses;

use crate::Result;
use crate::settings::{Route, Settings, Stats, settings};

/// The routes and limits of this machine, as a table for people to read.
#[derive(Debug)]
pub struct Report {
    settings: Result<&'static Settings>,
    shared_memory: Result<()>,
    cross_memory: Result<()>,
    addresses: Result<Addresses>,
    /// Yama's `ptrace_scope`, from 2 up of which no process may use the calls on another.
    ptrace_scope: Option<u8>,
    verbs: Result<String>,
    memory: Option<u64>,
    device: Vec<(&'static str, String)>,
}

impl Report {
    /// Tries each route.
    pub fn gather() -> Self {
        let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        Self {
            settings: settings(),
            shared_memory: Peer::this().map(drop),
            cross_memory: Peer::this().and_then(|this| this.cross_memory().clone()),
            addresses: Settings::read().and_then(|settings| Addresses::find(settings.interface)),
            ptrace_scope: scope.ok().and_then(|scope| scope.trim().parse().ok()),
            verbs: crate::verbs::describe(),
            memory: capacity::available(),
            device: farside_nic::describe(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |f: &mut fmt::Formatter<'_>, name: &str, value: &dyn fmt::Display| {
            writeln!(f, "  {name:<22}{value}")
        };
        writeln!(f, "farside {}\n\nRoutes", env!("CARGO_PKG_VERSION"))?;
        match &self.shared_memory {
            Ok(()) => row(f, "shm", &"available, between the processes of this machine")?,
            Err(error) => row(f, "shm", &format_args!("unavailable: {error}"))?,
        }
        let refusal = match (&self.cross_memory, self.ptrace_scope) {
            (Err(error), _) => Some(error.to_string()),
            (_, Some(scope @ 2..)) => Some(format!("kernel.yama.ptrace_scope is {scope}")),
            _ => None,
        };
        let calls = refusal.map_or("available".into(), |why| {
            format!("refused, so a progress thread serves busy targets: {why}")
        });
        row(f, "cross-memory calls", &calls)?;
        match &self.addresses {
            Ok(addresses) => row(f, "tcp", &format_args!("available, at {addresses}"))?,
            Err(error) => row(f, "tcp", &format_args!("on loopback only: {error}"))?,
        }
        match &self.verbs {
            Ok(port) => row(f, "verbs", &format_args!("available: {port}"))?,
            Err(error) => row(f, "verbs", &format_args!("unavailable: {error}"))?,
        }
        self.device.iter().try_for_each(|(name, value)| row(f, name, value))?;

        writeln!(f, "\nLimits")?;
        let memory =
            self.memory.map_or("unknown".into(), |bytes| format!("{} MiB free", bytes >> 20));
        row(f, "memory", &memory)?;
        row(f, "live windows", &Exposure::LIMIT)?;
        row(f, "layout depth", &format_args!("{} loops", farside_core::layout::MAX_DEPTH))?;

        writeln!(f, "\nSettings")?;
        match &self.settings {
            Ok(Settings { route, stats, interface, node, timeout, verbs_device }) => {
                let or_unset = |text: &'static str| if text.is_empty() { "not set" } else { text };
                row(f, "FARSIDE_ROUTE", &Route::ALL[*route as usize].0)?;
                row(f, "FARSIDE_STATS", &Stats::ALL[*stats as usize].0)?;
                row(f, "FARSIDE_INTERFACE", &or_unset(interface))?;
                row(f, "FARSIDE_NODE", &or_unset(node))?;
                row(f, "FARSIDE_VERBS_DEVICE", &or_unset(verbs_device))?;
                row(f, "FARSIDE_TIMEOUT", &format_args!("{} s", timeout.as_secs()))
            }
            Err(error) => writeln!(f, "  {error}"),
        }
    }
}
