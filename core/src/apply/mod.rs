//! Carries out a piece on memory that is mapped here.
//!
//! Nothing in this module excludes other parties: the caller makes an accumulate atomic. Window
//! memory is reached only through raw pointers, because peers may be writing it.

mod copies;

use core::mem::MaybeUninit;

use copies::copy_strided;
pub use copies::{copy, copy_blocks};
pub(crate) use copies::{copy_each, copy_ragged};

use crate::kernel::{Kernel, Strides};
use crate::transfer::{Action, Kind, Piece};

/// Whether an access that may be unaligned is made a byte at a time, as on most bare-metal cores.
/// There it pays to find out first.
pub(crate) const STRICT: bool = cfg!(target_os = "none");

/// Carries out a piece of a put or a get, whose target blocks are addresses in this process.
///
/// # Safety
///
/// Every block that it uses is valid.
#[inline(always)]
pub unsafe fn copy_piece(kind: Kind, &Piece { len, count, target, origin, result }: &Piece) {
    let (to, from) = if kind == Kind::Put { (target, origin) } else { (result, target) };
    // SAFETY: the caller's promise, passed on.
    unsafe { copy_blocks(to, from, len, count) }
}

/// Copies `len` bytes of the target's to `result`, and then combines the origin's into them.
///
/// # Safety
///
/// All three hold `len` bytes, which are whole elements for `kernel`.
#[inline(always)]
pub unsafe fn fetch_and_op(
    kernel: Kernel,
    target: *mut u8,
    origin: *const u8,
    result: *mut u8,
    len: usize,
) {
    // SAFETY: the caller's promise, passed on.
    unsafe {
        copy(result, target, len);
        kernel(target, origin, len, None);
    }
}

/// Stores `new` at `target` if that holds `expected`, and gives what it held to `result`, which
/// may be either operand.
///
/// # Safety
///
/// All four hold `len` bytes, and `len` is 1, 2, 4, 8 or 16.
#[inline(always)]
pub unsafe fn compare_and_swap(
    target: *mut u8,
    new: *const u8,
    expected: *const u8,
    result: *mut u8,
    len: usize,
) {
    macro_rules! as_integer {
        ($type:ty) => {
            // SAFETY: the integer is `len` bytes wide.
            unsafe {
                let old = load::<$type>(target.cast());
                if old == load(expected.cast()) {
                    store(target.cast(), load::<$type>(new.cast()));
                }
                store(result.cast(), old);
            }
        };
    }
    match len {
        8 => as_integer!(u64),
        4 => as_integer!(u32),
        2 => as_integer!(u16),
        1 => as_integer!(u8),
        _ => as_integer!(u128),
    }
}

/// Reads a `T` that may be unaligned.
#[inline(always)]
unsafe fn load<T>(from: *const T) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the caller vouches for `from`, and the copy fills `value`.
    unsafe {
        copy(value.as_mut_ptr().cast(), from.cast(), size_of::<T>());
        value.assume_init()
    }
}

/// Writes a `T` that may be unaligned.
#[inline(always)]
unsafe fn store<T>(to: *mut T, value: T) {
    // SAFETY: the caller vouches for `to`.
    unsafe { copy(to.cast(), (&raw const value).cast(), size_of::<T>()) };
}

/// Carries out `action` on a piece whose target blocks are addresses in this process.
///
/// # Safety
///
/// Every block that the action uses is valid, `kernel` is the action's, and the piece is whole
/// elements: exactly one for a compare-and-swap.
#[inline(always)]
pub unsafe fn piece(action: Action, kernel: Kernel, piece: &Piece) {
    let Piece { len, count, target, origin, result } = *piece;
    // SAFETY: the caller's promises, passed on.
    unsafe {
        match action.kind {
            Kind::Put => copy_blocks(target, origin, len, count),
            Kind::Get => copy_blocks(result, target, len, count),
            Kind::Accumulate | Kind::GetAccumulate
                if !STRICT && count != 1 && target.stride.unsigned_abs() >= len =>
            {
                if action.kind == Kind::GetAccumulate {
                    copy_strided(result, target, len as usize, count);
                }
                let strides = Strides { count, target: target.stride, origin: origin.stride };
                let packed = target.stride == len as i64 && origin.stride == len as i64;
                let (len, strides) =
                    if packed { (len * count, None) } else { (len, Some(&strides)) };
                kernel(target.pointer(0), origin.pointer(0), len as usize, strides);
            }
            Kind::Accumulate => {
                for i in 0..count {
                    kernel(target.pointer(i), origin.pointer(i), len as usize, None);
                }
            }
            // Block by block, because a target's layout may visit an element twice.
            Kind::GetAccumulate => {
                for i in 0..count {
                    let (origin, result) = (origin.pointer(i), result.pointer(i));
                    fetch_and_op(kernel, target.pointer(i), origin, result, len as usize);
                }
            }
            Kind::CompareAndSwap => {
                let (new, len) = (origin.pointer(0), len as usize);
                compare_and_swap(target.pointer(0), new, new.add(len), result.pointer(0), len);
            }
        }
    }
}
