//! Copies blocks with the fewest moves that their lengths allow.

// The origin's buffer may hold padding that was never initialized.
use core::mem::MaybeUninit as Raw;

use super::STRICT;
use crate::transfer::Blocks;

/// Covers a length from one to two `T`s with a word at each end.
#[inline(always)]
unsafe fn ends<T>(to: *mut u8, from: *const u8, len: usize) {
    let last = len - size_of::<T>();
    // SAFETY: both words lie inside the caller's ranges, and are read before either is written.
    unsafe {
        let head = from.cast::<T>().read_unaligned();
        if last != 0 {
            to.add(last).cast::<T>().write_unaligned(from.add(last).cast::<T>().read_unaligned());
        }
        to.cast::<T>().write_unaligned(head);
    }
}

/// Covers a length of at least `FRONT` bytes, and at most `BACK` more, with a move from each end.
#[inline(always)]
unsafe fn halves<const FRONT: usize, const BACK: usize>(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: both lie inside the caller's ranges, and are read before either is written.
    unsafe {
        let front = from.cast::<Raw<[u8; FRONT]>>().read();
        let back = from.add(len - BACK).cast::<Raw<[u8; BACK]>>().read();
        to.cast::<Raw<[u8; FRONT]>>().write(front);
        to.add(len - BACK).cast::<Raw<[u8; BACK]>>().write(back);
    }
}

/// Copies `len` bytes, which may overlap. Up to 64 bytes cost no call, and a length that is a
/// power of two up to 16 is one store. On bare metal that holds for aligned words.
///
/// # Safety
///
/// Both ranges are valid.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: each arm's word is at least half of `len` and at most all of it.
    unsafe {
        if STRICT {
            return copy_strictly(to, from, len);
        }
        if len == 8 {
            return ends::<Raw<u64>>(to, from, 8);
        }
        if len > 32 {
            return if len > 64 {
                copy_long(to, from, len)
            } else {
                halves::<32, 32>(to, from, len)
            };
        }
        if len >= 16 {
            return halves::<16, 16>(to, from, len);
        }
        match len {
            0 => {}
            1 => ends::<Raw<u8>>(to, from, 1),
            2..4 => ends::<Raw<u16>>(to, from, len),
            4..8 => ends::<Raw<u32>>(to, from, len),
            _ => ends::<Raw<u64>>(to, from, len),
        }
    }
}

/// [`copy`] by the C library.
///
/// From just over 2 KiB that may use `rep movsb`, which on AMD's processors is up to 27 times slower if the
/// destination lies a few bytes further into its page than the source does.
#[inline(always)]
unsafe fn copy_long(to: *mut u8, from: *const u8, len: usize) {
    const PART: usize = 2 << 10;
    #[cold]
    #[inline(never)]
    unsafe fn in_parts(to: *mut u8, from: *const u8, len: usize) {
        for at in (0..len).step_by(PART) {
            // SAFETY: each part lies inside the caller's ranges, and overwrites none that follows.
            unsafe { core::ptr::copy(from.add(at), to.add(at), PART.min(len - at)) };
        }
    }
    let forward = to.addr().wrapping_sub(from.addr());
    let is_skewed = cfg!(target_arch = "x86_64") && (1..32).contains(&(forward % 4096));
    // SAFETY: the promise made to `copy`.
    unsafe {
        if len > PART && is_skewed && forward >= len {
            in_parts(to, from, len)
        } else {
            core::ptr::copy(from, to, len)
        }
    }
}

/// [`copy`] where alignment is [`STRICT`].
#[inline(always)]
unsafe fn copy_strictly(to: *mut u8, from: *const u8, len: usize) {
    #[inline(never)]
    unsafe fn any(to: *mut u8, from: *const u8, len: usize) {
        let (addresses, forward) = (to.addr() | from.addr(), to.addr().wrapping_sub(from.addr()));
        // SAFETY: each access is aligned, and lies inside the caller's ranges.
        unsafe {
            if len == 2 && addresses.is_multiple_of(2) {
                return to.cast::<Raw<u16>>().write(from.cast::<Raw<u16>>().read());
            }
            if !(addresses | len).is_multiple_of(4) || forward < len {
                return core::ptr::copy(from, to, len);
            }
            let (mut to, mut from) = (to.cast::<Raw<u32>>(), from.cast::<Raw<u32>>());
            let (end, lines_end) = (to.add(len / 4), to.add(len / 64 * 16));
            // Volatile, or the compiler would call its own loop, which is not unrolled.
            while to != lines_end {
                (0..16).for_each(|i| to.add(i).write_volatile(from.add(i).read()));
                (to, from) = (to.add(16), from.add(16));
            }
            while to != end {
                to.write_volatile(from.read());
                (to, from) = (to.add(1), from.add(1));
            }
        }
    }
    // SAFETY: the caller's promise, passed on.
    unsafe {
        if len == 8 && (to.addr() | from.addr()).is_multiple_of(align_of::<u64>()) {
            to.cast::<Raw<u64>>().write(from.cast::<Raw<u64>>().read());
        } else if len == 4 && (to.addr() | from.addr()).is_multiple_of(4) {
            to.cast::<Raw<u32>>().write(from.cast::<Raw<u32>>().read());
        } else {
            any(to, from, len);
        }
    }
}

/// Copies `count` blocks of `len` bytes.
///
/// # Safety
///
/// Every block is valid.
#[inline(always)]
pub unsafe fn copy_blocks(to: Blocks, from: Blocks, len: u64, count: u64) {
    // SAFETY: the caller's promise, passed on.
    unsafe {
        if count == 1 {
            copy(to.pointer(0), from.pointer(0), len as usize);
        } else {
            copy_strided(to, from, len as usize, count);
        }
    }
}

pub(super) unsafe fn copy_strided(to: Blocks, from: Blocks, len: usize, count: u64) {
    // SAFETY: the caller vouches for every block.
    unsafe {
        if !STRICT && to.stride == len as i64 && from.stride == len as i64 {
            return copy(to.pointer(0), from.pointer(0), len * count as usize);
        }
        copy_each(len, (0..count).map(|i| (to.pointer(i), from.pointer(i))));
    }
}

/// Copies `len` bytes to the first of each pair from the second.
///
/// # Safety
///
/// Every block is valid.
#[inline(always)]
pub(crate) unsafe fn copy_each(len: usize, blocks: impl Iterator<Item = (*mut u8, *mut u8)>) {
    macro_rules! each {
        ($blocks:ident, $copy:expr, $len:expr) => {
            $blocks.for_each(#[inline(always)] |(to, from)| {
                // SAFETY: the caller vouches for every block, and each arm's moves suit its lengths.
                unsafe { $copy(to, from, $len) }
            })
        };
    }
    #[cfg(all(feature = "std", target_arch = "x86_64"))]
    if (32..=256).contains(&len) && pulp::x86::V3::is_available() {
        #[target_feature(enable = "avx")]
        unsafe fn wide(len: usize, blocks: impl Iterator<Item = (*mut u8, *mut u8)>) {
            match len {
                32 => each!(blocks, halves::<32, 0>, len),
                33..=48 => each!(blocks, halves::<32, 16>, len),
                49..=64 => each!(blocks, halves::<32, 32>, len),
                65..=96 => each!(blocks, halves::<64, 32>, len),
                97..=128 => each!(blocks, halves::<96, 32>, len),
                129..=192 => each!(blocks, halves::<128, 64>, len),
                _ => each!(blocks, halves::<192, 64>, len),
            }
        }
        // SAFETY: the caller's promise, passed on. That level of processor has the feature.
        return unsafe { wide(len, blocks) };
    }
    // Each loop has the fewest loads and stores that cover its lengths, and no other branch.
    match len {
        8 => each!(blocks, copy, 8),
        _ if STRICT => each!(blocks, copy, len),
        1 => each!(blocks, copy, 1),
        2 => each!(blocks, copy, 2),
        4 => each!(blocks, copy, 4),
        16 => each!(blocks, copy, 16),
        5..8 => each!(blocks, halves::<4, 4>, len),
        9..16 => each!(blocks, halves::<8, 8>, len),
        17..=32 => each!(blocks, halves::<16, 16>, len),
        33..=48 => each!(blocks, halves::<32, 16>, len),
        49..=64 => each!(blocks, halves::<48, 16>, len),
        65..=96 => each!(blocks, halves::<64, 32>, len),
        97..=128 => each!(blocks, halves::<96, 32>, len),
        _ => each!(blocks, copy_long, len),
    }
}

/// Copies blocks of many lengths: to the first of each triple, from the second. If they are `narrow`,
/// none is longer than 32 bytes.
///
/// # Safety
///
/// Every block is valid.
#[inline(always)]
pub(crate) unsafe fn copy_ragged(
    narrow: bool,
    blocks: impl Iterator<Item = (*mut u8, *mut u8, usize)>,
) {
    /// A mask takes the place of the branches on a length, which no processor can predict.
    #[cfg(all(feature = "std", target_arch = "x86_64"))]
    #[target_feature(enable = "avx512bw,avx512vl,bmi2")]
    unsafe fn masked(narrow: bool, blocks: impl Iterator<Item = (*mut u8, *mut u8, usize)>) {
        // Assembly, because the bytes may never have been initialized.
        macro_rules! in_one {
            ($register:ident, $to:ident, $from:ident, $len:ident) => {
                core::arch::asm!(
                    "vmovdqu8 {block}{{{mask}}}{{z}}, [{from}]",
                    "vmovdqu8 [{to}]{{{mask}}}, {block}",
                    block = out($register) _, mask = in(kreg) core::arch::x86_64::_bzhi_u64(!0, $len as u32),
                    to = in(reg) $to, from = in(reg) $from,
                    options(nostack, preserves_flags),
                )
            };
        }
        // SAFETY: the caller vouches for every block, and bytes outside a mask are not touched.
        unsafe {
            if narrow {
                blocks.for_each(|(to, from, len)| in_one!(ymm_reg, to, from, len));
            } else {
                blocks.for_each(|(to, from, len)| match len {
                    ..=64 => in_one!(zmm_reg, to, from, len),
                    65..=128 => halves::<64, 64>(to, from, len),
                    _ => copy_long(to, from, len),
                });
            }
            // Later code that uses only the low halves would otherwise be slow.
            core::arch::x86_64::_mm256_zeroupper();
        }
    }
    // SAFETY: the caller's promise, passed on. That level of processor has those features.
    unsafe {
        #[cfg(all(feature = "std", target_arch = "x86_64"))]
        if pulp::x86::V4::is_available() {
            return masked(narrow, blocks);
        }
        let _ = narrow;
        blocks.for_each(|(to, from, len)| copy(to, from, len));
    }
}
