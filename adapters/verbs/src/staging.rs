//! The registered ring through which a connection copies what is not sent in place.

use std::sync::Arc;

use rdma_mummy_sys::ibv_sge;

use crate::device::Hardware;
use crate::region::Region;
use crate::{Result, memlock};

const FIRST_SIZE: u64 = 8 << 10;
const LAST_SIZE: u64 = 512 << 10;

/// It starts small and grows when it fills, so a peer that is hardly used costs two pages.
pub(crate) struct Staging {
    region: Arc<Region>,
    /// Bytes taken and bytes given back, since the connection was made.
    taken: u64,
    freed: u64,
}

impl Staging {
    pub(crate) fn new(hardware: &Hardware) -> Result<Self> {
        let region = Region::allocate(&hardware.domain, FIRST_SIZE, "a connection")?;
        Ok(Self { region: Arc::new(region), taken: 0, freed: 0 })
    }

    pub(crate) fn size(&self) -> u64 {
        self.region.len
    }

    /// `len` contiguous bytes at a multiple of `alignment`, if there is room.
    #[inline]
    pub(crate) fn take(&mut self, len: u64, alignment: u64) -> Option<ibv_sge> {
        let size = self.size();
        let mut start = (self.taken + alignment - 1) & !(alignment - 1);
        if self.taken == self.freed {
            // The front of an idle ring is the part that is still in the cache.
            start = (start + size - 1) & !(size - 1);
            self.freed = start;
        } else if (start & (size - 1)) + len > size {
            start = (start | (size - 1)) + 1;
        }
        if start + len - self.freed > size {
            self.taken = self.taken.max(self.freed);
            return None;
        }
        self.taken = start + len;
        Some(self.region.span(self.region.address + (start & (size - 1)), len))
    }

    /// Stands for everything taken so far.
    pub(crate) fn mark(&self) -> u64 {
        self.taken
    }

    pub(crate) fn free_up_to(&mut self, mark: u64) {
        self.freed = self.freed.max(mark);
    }

    /// Moves to a larger ring, if one can be had, and gives the old one, which may be in use.
    #[cold]
    pub(crate) fn grow(&mut self, hardware: &Hardware) -> Option<Arc<Region>> {
        let size = self.size() * 4;
        if size > LAST_SIZE || !memlock::can_spare(size) {
            return None;
        }
        let larger = Region::allocate(&hardware.domain, size, "a connection").ok()?;
        self.freed = self.taken;
        Some(std::mem::replace(&mut self.region, Arc::new(larger)))
    }
}
