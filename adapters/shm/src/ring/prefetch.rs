//! Fetches a batch's cache lines from the other core all at once.
//!
//! Each record's length leads to the next, so without this every line would cost its own round trip.

/// Beyond this the processor's own prefetcher has caught up.
const MOST: usize = 8 << 10;

macro_rules! prefetch {
    ($bytes:expr, $x86:literal, $arm:literal) => {
        for line in $bytes[..$bytes.len().min(MOST)].chunks(64) {
            // SAFETY: a prefetch changes nothing, and cannot fault.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!(concat!($x86, " [{}]"), in(reg) line.as_ptr(), options(nostack, readonly, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!(concat!("prfm ", $arm, ", [{}]"), in(reg) line.as_ptr(), options(nostack, readonly, preserves_flags));
            }
        }
    };
}

/// For reading.
#[inline(always)]
pub(super) fn shared(bytes: &[u8]) {
    prefetch!(bytes, "prefetcht0", "pldl1keep");
}

/// For writing.
#[inline(always)]
pub(super) fn exclusive(bytes: &[u8]) {
    prefetch!(bytes, "prefetchw", "pstl1keep");
}
