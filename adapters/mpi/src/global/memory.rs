//! Global pointers, allocation and registration.

use std::ffi::c_int;

use farside::global::raw::Pointer;

use super::declare::{TeamHandle, Value};
use super::teams::{find, of, veto};
use crate::error::Result;
use crate::export::Out;

/// An alignment of 0 asks for `malloc`'s.
fn aligned(alignment: usize) -> u64 {
    if alignment == 0 { align_of::<libc::max_align_t>() as u64 } else { alignment as u64 }
}

calls! {
    fn farside_gptr_is_null(pointer: Pointer) -> Value<c_int> {
        Value(pointer.is_null().into())
    }

    fn farside_gptr_compare(left: Pointer, right: Pointer) -> Value<c_int> {
        Value(left.cmp(&right) as c_int)
    }

    fn farside_gptr_add(pointer: Pointer, bytes: i64) -> Value<Pointer> {
        Value(pointer.offset_by(bytes))
    }

    fn farside_gptr_with_unit(pointer: Pointer, unit: c_int) -> Value<Pointer> {
        // A negative unit becomes one that no team has.
        Value(pointer.with_unit(unit as usize))
    }

    fn farside_gptr_unit(pointer: Pointer) -> Value<c_int> {
        Value(pointer.unit() as c_int)
    }

    fn farside_gptr_team(pointer: Pointer) -> Value<TeamHandle> {
        Value(TeamHandle(pointer.team()))
    }

    fn farside_gptr_segment(pointer: Pointer) -> Value<u32> {
        Value(pointer.segment())
    }

    fn farside_gptr_address(pointer: Pointer, address: Out<*mut u8>) -> Result<()> {
        // SAFETY: the header's contract.
        address.set(unsafe { of(pointer)?.address(pointer)? })
    }

    fn farside_gptr_from_address(team: TeamHandle, address: *const u8, pointer: Out<Pointer>) -> Result<()> {
        pointer.set(find(team)?.pointer_to(address)?)
    }

    fn farside_segment_size(pointer: Pointer, bytes: Out<usize>) -> Result<()> {
        // SAFETY: the header's contract.
        bytes.set(unsafe { of(pointer)?.size_of(pointer)? } as usize)
    }

    fn farside_segment_flags(pointer: Pointer, flags: Out<u16>) -> Result<()> {
        // SAFETY: the header's contract.
        flags.set(unsafe { of(pointer)?.flags(pointer)? })
    }

    fn farside_segment_set_flags(pointer: Pointer, flags: u16) -> Result<()> {
        // SAFETY: the header's contract.
        Ok(unsafe { of(pointer)?.set_flags(pointer, flags) }?)
    }

    fn farside_alloc(team: TeamHandle, bytes: usize, alignment: usize, block: Out<Pointer>) -> Result<()> {
        veto(block)?;
        block.set(find(team)?.allocate_local(bytes as u64, aligned(alignment))?)
    }

    fn farside_free(block: Pointer) -> Result<()> {
        Ok(of(block)?.free_local(block)?)
    }

    fn farside_segment_alloc(team: TeamHandle, bytes: usize, alignment: usize, segment: Out<Pointer>) -> Result<()> {
        segment.set(find(team)?.allocate(bytes as u64, aligned(alignment), veto(segment))?)
    }

    fn farside_segment_free(segment: Pointer) -> Result<()> {
        Ok(of(segment)?.deallocate(segment)?)
    }

    fn farside_segment_register(team: TeamHandle, base: *mut u8, bytes: usize, segment: Out<Pointer>) -> Result<()> {
        // SAFETY: by the header's contract the memory stays valid until it is deregistered.
        segment.set(unsafe { find(team)?.register(base, bytes as u64, veto(segment))? })
    }

    fn farside_segment_deregister(segment: Pointer) -> Result<()> {
        Ok(of(segment)?.deregister(segment)?)
    }
}
