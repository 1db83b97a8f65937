//! What the verbs route adds to a window: memory that peers' devices may reach, and each target's
//! way round its link.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use farside_core::hints::{Flags, Terms};
use farside_link::Bypass;
use farside_shm::lock;
use farside_tcp::{Addresses, Endpoint};
use farside_verbs::{Exposure, Plan, Shortcut};

use super::device;
use crate::Result;
use crate::raw::Flavor;

pub(crate) struct Rdma {
    plan: Arc<Plan>,
    /// This rank's part or regions, by address.
    exposures: Mutex<BTreeMap<u64, Exposure>>,
}

impl Rdma {
    /// Opens the window that all its ranks call `name`, unless it must take messages alone. `part`
    /// is its address and length, and whether it is a block of the pool. `all` tells whether every
    /// rank passes it true, and every rank calls it or none does.
    ///
    /// # Safety
    ///
    /// Peers may read and write the part until [`close`](Self::close).
    pub(crate) unsafe fn open(
        name: u32,
        (flavor, terms): (Flavor, Terms),
        (base, len, pooled): (u64, u64, bool),
        all: impl FnOnce(bool) -> Result<bool>,
    ) -> Result<Option<Self>> {
        let dynamic = flavor == Flavor::Dynamic;
        // An origin would not learn of a detach, and a stale key ends a connection.
        if dynamic && !terms.has(Flags::COLL_ATTACH) {
            return Ok(None);
        }
        // SAFETY: the caller's promise, passed on.
        let part = (len != 0).then(|| unsafe { Exposure::new(Some(name), base, len, pooled) });
        let is_able = |device| part.as_ref().is_none_or(|part| part.register(device));
        // Memory that the user brought may lie in another window too, where it is updated by lock.
        let atomics = flavor == Flavor::Allocate
            && terms.prefers_network_atomics()
            && all(device().is_ok_and(|device| device.has_atomics() && is_able(device)))?;
        Ok(Some(Self {
            plan: Arc::new(Plan {
                window: name,
                atomics,
                changes: dynamic.then(AtomicU64::default),
            }),
            exposures: Mutex::new(part.map(|part| (base, part)).into_iter().collect()),
        }))
    }

    /// Whether the devices update the window's aligned 64-bit integers, for every origin.
    pub(crate) fn has_atomics(&self) -> bool {
        self.plan.atomics
    }

    /// The way to the part of the rank that listens at `endpoint`.
    pub(crate) fn bypass(&self, endpoint: &Endpoint, addresses: &Addresses) -> Box<dyn Bypass> {
        Box::new(Shortcut::new(&self.plan, endpoint, addresses))
    }

    /// Takes part in an attach, in which this rank has added `len` bytes at `base`.
    ///
    /// # Safety
    ///
    /// Peers may read and write them until they are [detached](Self::detach), or the window closed.
    pub(crate) unsafe fn attach(&self, base: u64, len: u64) {
        self.forget_keys();
        if len != 0 {
            // SAFETY: the caller's promise, passed on. Regions do not overlap.
            let region = unsafe { Exposure::new(Some(self.plan.window), base, len, false) };
            lock(&self.exposures).insert(base, region);
        }
    }

    /// Takes part in a detach, in which this rank has removed the region at `base`.
    pub(crate) fn detach(&self, base: u64) {
        self.forget_keys();
        lock(&self.exposures).remove(&base);
    }

    fn forget_keys(&self) {
        if let Some(changes) = &self.plan.changes {
            changes.fetch_add(1, Relaxed);
        }
    }

    /// Afterwards no peer's device reaches this rank's memory.
    pub(crate) fn close(&self) {
        lock(&self.exposures).clear();
    }
}
