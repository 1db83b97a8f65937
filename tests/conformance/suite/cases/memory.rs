//! The user's memory stays what it was: on the stack, private after a fork, or backed by its file.

use std::io::Read;

use farside::raw;
use memmap2::MmapMut;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::harness::{Bytes, Case, Flavor, NONE, Result, World, noise, same};

pub fn cases() -> Vec<Case> {
    vec![
        Case::once(the_stack_can_be_exposed).on_hosts(),
        Case::once(a_file_mapping_stays_backed_by_its_file).on_hosts(),
        Case::each(&[Flavor::Create, Flavor::Dynamic], a_forked_child_gets_a_private_copy),
        Case::once(a_forked_child_does_not_inherit_alloc_mem).at(&[1, 2]),
        Case::once(alloc_mem_is_aligned_and_is_freed_once).at(&[1]),
    ]
}

/// Whether `check` holds in a forked child.
///
/// # Safety
///
/// `check` neither allocates nor takes a lock.
unsafe fn holds_in_child(check: impl FnOnce() -> bool) -> Result<bool> {
    // SAFETY: the child runs only `check`.
    match unsafe { fork()? } {
        // SAFETY: ends the child without running the parent's destructors.
        ForkResult::Child => unsafe { libc::_exit((!check()).into()) },
        ForkResult::Parent { child } => Ok(waitpid(child, None)? == WaitStatus::Exited(child, 0)),
    }
}

fn the_stack_can_be_exposed(world: &World) -> Result {
    let mut stack = [1u16; 7];
    world.expose(&mut stack[1..6], |window| {
        window.fence(|epoch| epoch.put(&[5; 5], world.right(), 0))
    })?;
    assert_eq!(stack, [1, 5, 5, 5, 5, 5, 1]);
    Ok(())
}

fn a_file_mapping_stays_backed_by_its_file(world: &World) -> Result {
    const LEN: usize = 200_000;
    let mut file = tempfile::tempfile()?;
    file.set_len(LEN as u64)?;
    // SAFETY: the file has no name, so nobody else changes it.
    let mut mapping = unsafe { MmapMut::map_mut(&file)? };
    let (data, right) = (noise(world.rank(), LEN), world.right());
    world.expose(&mut mapping, |window| {
        window
            .fence(|epoch| epoch.put(&data[..9], right, 0).and(epoch.put(&data[9..], right, 9)))?;
        let mut stored = Vec::new();
        file.read_to_end(&mut stored).expect("the file is readable");
        same(&stored, &noise(world.left(), LEN), "the file");
        Ok(())
    })?;
    Ok(())
}

fn a_forked_child_gets_a_private_copy(world: &World, flavor: Flavor) -> Result {
    let window = Bytes::new(world, flavor, 1)?;
    window.fence(NONE)?;
    for value in [1, 2] {
        window.put(&[value], world.right(), 0)?;
        window.fence(NONE)?;
        // SAFETY: the child touches one byte of its own heap.
        assert!(unsafe { holds_in_child(|| std::ptr::replace(window.first(), 99) == value)? });
        assert_eq!(window.contents(), [value], "the child's store reached its parent");
        window.fence(NONE)?;
    }
    Ok(())
}

fn a_forked_child_does_not_inherit_alloc_mem(_: &World) -> Result {
    let page = raw::alloc_mem(1, 1 << 16)?;
    // SAFETY: the call only asks whether the page is mapped.
    let is_mapped = || unsafe { libc::msync(page.cast(), 1, libc::MS_ASYNC) } == 0;
    // SAFETY: the child makes one system call.
    assert!(is_mapped() && unsafe { holds_in_child(|| !is_mapped())? });
    Ok(())
}

fn alloc_mem_is_aligned_and_is_freed_once(_: &World) -> Result {
    for (size, alignment) in [(0, 1), (3, 64), (5000, 4096), (100, 1 << 21)] {
        let base = raw::alloc_mem(size, alignment)?;
        assert!(!base.is_null() && base.addr() % alignment == 0);
        // SAFETY: nothing uses the memory.
        assert_eq!(unsafe { [raw::free_mem(base), raw::free_mem(base)] }, [true, false]);
    }
    Ok(())
}
