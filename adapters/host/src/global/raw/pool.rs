//! Local allocation: blocks of this unit's part of segment 0, which need no other unit.

use farside_core::global::Buddy;
use farside_shm::lock;

use super::arena::ALIGNMENT;
use super::{Pointer, Refusal, Team, refusal};
use crate::{Error, ErrorClass, Result};

/// The smallest block, which holds one global pointer.
const GRAIN: u64 = 16;

/// The books of a pool of `size` bytes. Their pages are touched only as the pool is used.
pub(super) fn blocks(size: u64) -> Result<Buddy<Vec<u8>>> {
    let tree = bytemuck::allocation::try_zeroed_vec(Buddy::storage(size, GRAIN)).map_err(|()| {
        Error::new(ErrorClass::NoMem, format_args!("cannot keep the books of a {size}-byte pool"))
    })?;
    Buddy::new(tree, size, GRAIN).map_err(refusal)
}

/// Checks that `alignment` is a power of two up to `limit`.
pub(super) fn check_alignment(alignment: u64, limit: u64) -> Result<()> {
    if alignment.is_power_of_two() && alignment <= limit {
        return Ok(());
    }
    Err(refusal(Refusal::BadAlignment { alignment, limit }))
}

impl Team {
    /// `bytes` zeroed bytes of this unit's pool, at a multiple of `alignment`, which is a power of
    /// two up to 4,096.
    pub fn allocate_local(&self, bytes: u64, alignment: u64) -> Result<Pointer> {
        check_alignment(alignment, ALIGNMENT)?;
        let offset = lock(&self.pool).allocate(bytes.max(alignment)).map_err(refusal)?;
        // SAFETY: the block lies in this unit's part of the pool's window.
        unsafe { self.pool_base().add(offset as usize).write_bytes(0, bytes as usize) };
        Ok(self.pointer(0).with_unit(self.unit()).offset_by(offset as i64))
    }

    /// Frees what [`allocate_local`](Self::allocate_local) gave this unit.
    pub fn free_local(&self, block: Pointer) -> Result<()> {
        block.check_team(self.number(), self.units()).map_err(refusal)?;
        if (block.segment(), block.unit()) != (0, self.unit()) {
            let message = format_args!("{block:?} is not in the pool of unit {}", self.unit());
            return Err(Error::new(ErrorClass::Base, message));
        }
        lock(&self.pool).free(block.offset() as u64).map(drop).map_err(refusal)
    }

    /// The first byte of this unit's pool.
    pub(in crate::global) fn pool_base(&self) -> *mut u8 {
        // SAFETY: the pool is never removed.
        unsafe { self.directory.find(0) }.expect("the pool lives as long as its team").own().0
    }
}
