//! Memory that is registered with the device.

use std::io;

use farside_shm::pool::Mapping;
use rdma_mummy_sys::*;
use rustix::mm::{Advice, madvise};

use crate::handle::Handle;
use crate::memlock::{self, Pinned};
use crate::{Result, stats};

/// What the device may do to a region, beside reading it for this process.
#[derive(Clone, Copy)]
pub(crate) struct Rights(pub(crate) u32);

impl Rights {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const RECEIVE: Self = Self(ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0);

    /// Those of a window.
    pub(crate) fn remote(atomics: bool) -> Self {
        use ibv_access_flags as Flag;
        let atomics = if atomics { Flag::IBV_ACCESS_REMOTE_ATOMIC.0 } else { 0 };
        let copies = Flag::IBV_ACCESS_REMOTE_READ.0 | Flag::IBV_ACCESS_REMOTE_WRITE.0;
        Self(Self::RECEIVE.0 | copies | atomics)
    }
}

/// A registration. Once it is dropped, the device no longer touches the memory.
pub(crate) struct Region {
    pub(crate) address: u64,
    pub(crate) len: u64,
    pub(crate) local_key: u32,
    pub(crate) remote_key: u32,
    _registration: Handle<ibv_mr>,
    _pinned: Pinned,
    /// The memory, if it is the region's own. It goes after the registration.
    memory: Option<Mapping>,
}

impl Region {
    /// Registers exactly `len` bytes at `address`.
    ///
    /// # Safety
    ///
    /// The device may use them as `rights` say until the region is dropped.
    pub(crate) unsafe fn new(
        domain: &Handle<ibv_pd>,
        address: u64,
        len: u64,
        rights: Rights,
    ) -> io::Result<Self> {
        let start = std::ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: the caller's promise. The keys never change.
        unsafe {
            let raw = ibv_reg_mr(domain.raw(), start, len as usize, rights.0 as i32);
            let registration = Handle::new(raw, ibv_dereg_mr)?;
            stats::REGISTRATIONS.add(1);
            Ok(Self {
                address,
                len,
                local_key: (*raw).lkey,
                remote_key: (*raw).rkey,
                _registration: registration,
                _pinned: Pinned::new(address, len),
                memory: None,
            })
        }
    }

    /// `len` new bytes that the device may write, for `purpose`.
    pub(crate) fn allocate(domain: &Handle<ibv_pd>, len: u64, purpose: &str) -> Result<Self> {
        let memory = Mapping::private(len, 1)?;
        // SAFETY: the pages are new, and the region keeps them. A child has no use for them, and
        // without the advice a fork would copy them all.
        let region = unsafe {
            let _ = madvise(memory.pointer().cast(), len as usize, Advice::LinuxDontFork);
            Self::new(domain, memory.pointer().expose_provenance() as u64, len, Rights::RECEIVE)
        };
        let mut region = region.map_err(|cause| {
            memlock::refusal(format_args!("register {} KiB for {purpose}", len >> 10), cause)
        })?;
        region.memory = Some(memory);
        Ok(region)
    }

    /// `len` bytes at `address`, which lie inside, as a work request names them.
    pub(crate) fn span(&self, address: u64, len: u64) -> ibv_sge {
        debug_assert!(address >= self.address && address + len <= self.address + self.len);
        ibv_sge { addr: address, length: len as u32, lkey: self.local_key }
    }
}

/// The first byte of a span.
pub(crate) fn pointer(span: &ibv_sge) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(span.addr as usize)
}
