//! What the kernel would do for a model's ranks: the cross-memory calls, and clearing up at exit.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_int, c_ulong};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use libc::iovec;

/// Whether the cross-memory calls are refused, as in many containers.
pub static CALLS_REFUSED: AtomicBool = AtomicBool::new(false);

/// Copies between lists of blocks, which all lie in this one address space.
unsafe fn transfer(to: *const iovec, from: *const iovec) -> isize {
    // SAFETY: the caller of the system call vouches for the lists and their blocks.
    unsafe {
        if CALLS_REFUSED.load(Relaxed) {
            *libc::__errno_location() = libc::EPERM;
            return -1;
        }
        // The calls may stop short, so one block at a time will do.
        let (to, from) = (*to, *from);
        let len = to.iov_len.min(from.iov_len);
        model_std::ptr::copy::<u8>(from.iov_base.cast(), to.iov_base.cast(), len);
        len as isize
    }
}

macro_rules! call {
    ($name:ident($local:ident, $remote:ident) $copy:expr) => {
        /// Takes the place of the C library's.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            _pid: c_int,
            $local: *const iovec,
            _: c_ulong,
            $remote: *const iovec,
            _: c_ulong,
            _flags: c_ulong,
        ) -> isize {
            // SAFETY: the caller's promise, passed on.
            unsafe { $copy }
        }
    };
}

call!(process_vm_readv(local, remote) transfer(local, remote));
call!(process_vm_writev(local, remote) transfer(remote, local));

/// A process keeps its lanes for good, and thousands of executions would fill the memory with them.
/// Only they are aligned to a cache line, so such blocks come from an arena that each execution reuses.
struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

const LINE: usize = 64;
const ARENA_LEN: usize = 4 << 20;
static ARENA: AtomicUsize = AtomicUsize::new(0);
static USED: AtomicUsize = AtomicUsize::new(0);

/// Takes back the arena, at the start of an execution.
pub fn reset() {
    if ARENA.load(Relaxed) == 0 {
        let arena = vec![0u8; ARENA_LEN + 4096].leak().as_mut_ptr().expose_provenance();
        ARENA.store(arena.next_multiple_of(4096), Relaxed);
    }
    USED.store(0, Relaxed);
    CALLS_REFUSED.store(false, Relaxed);
}

fn is_of_arena(layout: Layout) -> bool {
    layout.align() >= LINE && layout.size() >= 4096
}

// SAFETY: the arena's blocks are whole pages that do not overlap, and none outlives its execution.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !is_of_arena(layout) {
            // SAFETY: the caller's promise, passed on.
            return unsafe { System.alloc(layout) };
        }
        let offset = USED.fetch_add(layout.size().next_multiple_of(4096), Relaxed);
        let fits = offset + layout.size() <= ARENA_LEN;
        std::ptr::with_exposed_provenance_mut(if fits { ARENA.load(Relaxed) + offset } else { 0 })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if !is_of_arena(layout) {
            // SAFETY: as above.
            unsafe { System.dealloc(pointer, layout) }
        }
    }
}
