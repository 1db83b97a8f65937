//! Updates one element with the processor's own atomics.
//!
//! Every access is SeqCst, like the lock that it stands in for.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use farside_core::kernel::Kernel;
use farside_core::transfer::{Action, Kind, Piece};
use farside_core::{Element, Op};

/// Whether an update here is a full memory fence, so that a flush needs no other.
pub const IS_FENCE: bool = cfg!(target_arch = "x86_64");

/// Whether the processor can update an element of `size` bytes at `address` atomically.
#[inline(always)]
pub(crate) fn fits(address: u64, size: u64) -> bool {
    size <= 8 && address & (size - 1) == 0
}

/// Asks for the cache line at `address` in order to write it. A load would get a shared copy, and
/// the store after it would have to wait a second time.
#[inline(always)]
fn prefetch_to_write(address: *const u8) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Evaluates `$body` with `$atomic` and `$word` as the types of `$size` bytes.
macro_rules! by_size {
    ($size:expr, |$atomic:ident, $word:ident| $body:expr) => {
        by_size!($size, $atomic, $word, $body; 8: AtomicU64 u64, 4: AtomicU32 u32, 2: AtomicU16 u16, _: AtomicU8 u8)
    };
    ($size:expr, $atomic:ident, $word:ident, $body:expr; $($bytes:tt: $a:ident $w:ident),*) => {
        match $size {
            $($bytes => {
                type $atomic = $a;
                type $word = $w;
                $body
            })*
        }
    };
}

/// Combines the element at `origin` into `target`, and gives any `result` what that held.
///
/// # Safety
///
/// Each pointer that `op` uses is valid for one `element`, whose kernel for `op` is `kernel`. The
/// target fits the processor's atomics, and no party updates it in another way meanwhile.
#[inline(always)]
pub unsafe fn fetch_and_op(
    (element, op, kernel): (Element, Op, Kernel),
    target: *mut u8,
    origin: *const u8,
    result: Option<*mut u8>,
) {
    use Element::*;
    let adds = op == Op::Sum && matches!(element, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64);
    // SAFETY: the caller's promises. The kernel works on a copy.
    by_size!(element.size(), |Atomic, Word| unsafe {
        let word = Atomic::from_ptr(target.cast());
        let old = if adds {
            word.fetch_add(origin.cast::<Word>().read_unaligned(), SeqCst)
        } else if op == Op::NoOp {
            word.load(SeqCst)
        } else {
            prefetch_to_write(target);
            word.update(SeqCst, SeqCst, |mut value| {
                kernel((&raw mut value).cast(), origin, size_of::<Word>(), None);
                value
            })
        };
        result.inspect(|result| result.cast::<Word>().write_unaligned(old));
    })
}

/// Like [`apply::compare_and_swap`](farside_core::apply::compare_and_swap).
///
/// # Safety
///
/// As there, and as for [`fetch_and_op`]'s target.
#[inline(always)]
pub unsafe fn compare_and_swap(
    target: *mut u8,
    new: *const u8,
    expected: *const u8,
    result: *mut u8,
    len: usize,
) {
    // SAFETY: the caller's promises.
    by_size!(len, |Atomic, Word| unsafe {
        let [expected, new] =
            [expected, new].map(|operand| operand.cast::<Word>().read_unaligned());
        let swapped =
            Atomic::from_ptr(target.cast()).compare_exchange(expected, new, SeqCst, SeqCst);
        result.cast::<Word>().write_unaligned(swapped.unwrap_or_else(|old| old));
    })
}

/// Carries out an atomic action on a piece of one element.
///
/// # Safety
///
/// As for [`apply::piece`](farside_core::apply::piece), and as for [`fetch_and_op`]'s target.
#[inline]
pub(crate) unsafe fn piece(
    Action { kind, op, element, .. }: Action,
    kernel: Kernel,
    piece: &Piece,
) {
    let [target, origin, result] =
        [piece.target, piece.origin, piece.result].map(|side| side.pointer(0));
    // SAFETY: the caller's promises, passed on.
    unsafe {
        if kind == Kind::CompareAndSwap {
            compare_and_swap(target, origin, origin.add(element.size()), result, element.size());
        } else {
            fetch_and_op((element, op, kernel), target, origin, kind.fetches().then_some(result));
        }
    }
}
