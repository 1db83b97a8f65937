//! Copies a batch to memory, past this core's caches.
//!
//! On some processors, cores that share no cache pass lines to each other at a quarter of the speed at
//! which they write and read them in memory.

use super::Buffer;

/// Below this length the wait for memory costs more than it saves.
pub(super) const LEAST: usize = 1 << 10;

/// Copies the cache lines that hold the first `len` bytes.
#[cfg(target_arch = "x86_64")]
#[inline(never)]
pub(super) fn copy(to: &mut Buffer, from: &Buffer, len: usize) {
    use std::arch::x86_64::{_mm_load_si128, _mm_sfence, _mm_stream_si128};

    let lines = to.0.as_chunks_mut::<64>().0.iter_mut().zip(from.0.as_chunks::<64>().0);
    // SAFETY: buffers are aligned to a line, and every x86-64 has these instructions. Such stores are
    // weakly ordered, and the fence puts them before any later access.
    unsafe {
        for (to, from) in lines.take(len.div_ceil(64)) {
            for at in [0, 16, 32, 48] {
                _mm_stream_si128(
                    to[at..].as_mut_ptr().cast(),
                    _mm_load_si128(from[at..].as_ptr().cast()),
                );
            }
        }
        _mm_sfence();
    }
}

/// Copies the first `len` bytes in the usual way, for want of stores that pass the caches.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn copy(to: &mut Buffer, from: &Buffer, len: usize) {
    to.0[..len].copy_from_slice(&from.0[..len]);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ring::BODY;

    #[test]
    fn every_byte_arrives_and_no_later_line_changes() {
        let from = Buffer(std::array::from_fn(|at| (at % 251 + 1) as u8));
        for len in [LEAST, LEAST + 1, 5000, BODY - 63, BODY] {
            let mut to = Buffer([0; BODY]);
            copy(&mut to, &from, len);
            assert_eq!(to.0[..len], from.0[..len]);
            assert!(to.0[len.next_multiple_of(64)..].iter().all(|&byte| byte == 0));
        }
    }
}
