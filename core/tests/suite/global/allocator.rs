//! The buddy allocator against a list of the blocks that are out.

use std::collections::BTreeMap;

use farside_core::global::{Buddy, Error};

use crate::support::{for_seeds, pick};

fn pool(size: u64, grain: u64) -> Buddy<Vec<u8>> {
    Buddy::new(vec![0; Buddy::storage(size, grain)], size, grain).unwrap()
}

/// The largest aligned power of two in the gaps between `blocks`: what full coalescing must leave.
fn largest_gap(blocks: &BTreeMap<u64, u64>, size: u64, grain: u64) -> u64 {
    let ends = [0].into_iter().chain(blocks.iter().map(|(offset, len)| offset + len));
    let gaps = ends.zip(blocks.keys().copied().chain([size]));
    let fitting = gaps.flat_map(|(start, end)| {
        let sizes = (grain.ilog2()..20).map(|order| 1u64 << order);
        sizes.filter(move |&len| start.next_multiple_of(len) + len <= end)
    });
    fitting.max().unwrap_or(0)
}

#[test]
fn blocks_are_aligned_never_overlap_and_coalesce_fully() {
    for_seeds(300, |rng| {
        let grain = pick(rng, &[1, 16, 64]);
        let asked = if rng.bool() { grain << rng.u32(..9) } else { rng.u64(..grain * 300) };
        let (mut pool, size) = (pool(asked, grain), asked - asked % grain);
        let mut blocks = BTreeMap::<u64, u64>::new();
        for _ in 0..300 {
            let largest = largest_gap(&blocks, size, grain);
            assert_eq!((pool.largest(), pool.used()), (largest, blocks.values().sum()));
            if rng.u8(..5) < 3 {
                let bytes = rng.u64(..=2 * size) >> rng.u32(..10);
                let len = bytes.next_power_of_two().max(grain);
                let outcome = pool.allocate(bytes);
                if len > largest {
                    assert_eq!(outcome, Err(Error::Exhausted { bytes, size, largest }));
                    continue;
                }
                let offset = outcome.unwrap();
                assert!(offset.is_multiple_of(len) && offset + len <= size);
                let before = blocks.range(..offset + len).next_back();
                assert!(before.is_none_or(|(other, other_len)| other + other_len <= offset));
                blocks.insert(offset, len);
            } else {
                // A block, or else perhaps the inside of one, a freed one, or nothing at all.
                let live = rng.choice(blocks.keys()).copied().filter(|_| rng.u8(..4) != 0);
                let offset =
                    live.unwrap_or_else(|| rng.u64(..size + 2 * grain) & !rng.u64(..grain));
                let refusal = Error::NotAllocated { offset: offset as i64 };
                assert_eq!(pool.free(offset), blocks.remove(&offset).ok_or(refusal));
            }
        }
        for (offset, len) in blocks {
            assert_eq!(pool.free(offset), Ok(len));
        }
        assert_eq!((pool.largest(), pool.used()), (largest_gap(&BTreeMap::new(), size, grain), 0));
    });
}

#[test]
fn every_byte_of_an_odd_pool_can_be_handed_out() {
    let mut pool = pool(16 * 37 + 5, 16);
    let mut offsets: Vec<u64> = std::iter::from_fn(|| pool.allocate(0).ok()).collect();
    offsets.sort_unstable();
    assert!(offsets.into_iter().eq((0..37).map(|block| 16 * block)));
}

#[test]
fn small_blocks_fill_gaps_before_they_split_large_ones() {
    let mut pool = pool(256, 16);
    let [large, _] = [128, 16].map(|bytes| pool.allocate(bytes).unwrap());
    pool.free(large).unwrap();
    pool.allocate(16).unwrap();
    assert_eq!(pool.largest(), 128);
}

#[test]
fn impossible_requests_are_refused() {
    let mut pool = pool(1024, 16);
    assert_eq!(
        pool.allocate(u64::MAX).unwrap_err().to_string(),
        "the 1024-byte pool has no free block of 18446744073709551615 bytes; its largest has 1024"
    );
    assert_eq!(pool.free(u64::MAX - 15), Err(Error::NotAllocated { offset: -16 }));
    assert!(matches!(Buddy::new([0; 8], 1024, 16), Err(Error::Full { limit: 8, .. })));
    assert!(matches!(Buddy::new([0; 8], u64::MAX, 1), Err(Error::Full { .. })));
    assert!(matches!(Buddy::new([0; 8], 48, 12), Err(Error::BadAlignment { .. })));
}
