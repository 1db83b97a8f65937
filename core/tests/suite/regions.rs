//! The table of attached regions behaves like an ordered map, and pieces split at its borders.

use std::collections::BTreeMap;
use std::ptr::{null, null_mut};

use farside_core::region::{self, Entry, Region, Regions, Roots};
use farside_core::transfer::Piece;
use farside_core::{Error, ErrorClass};

use crate::support::{assert_refused, for_seeds};

fn storage(len: usize) -> (Roots, Vec<Entry>) {
    (Roots::default(), (0..len).map(|_| Entry::default()).collect())
}

fn region(start: u64, len: u64) -> Region {
    Region { start, len, place: !start }
}

#[test]
fn the_table_agrees_with_an_ordered_map() {
    const CAPACITY: usize = 24;
    // The addresses straddle 2^32, because the table keeps them in halves.
    const ADDRESSES: std::ops::Range<u64> = (1 << 32) - 60..(1 << 32) + 60;
    for_seeds(100, |rng| {
        let (roots, entries) = &storage(CAPACITY);
        let table = Regions { roots, entries };
        // The regions that have bytes, by their start, and the starts of those that have none.
        let (mut map, mut empty) = (BTreeMap::<u64, Region>::new(), Vec::new());
        for _ in 0..400 {
            let new = region(rng.u64(ADDRESSES), rng.u64(..6));
            let holder = |map: &BTreeMap<_, Region>, at| {
                map.range(..=at)
                    .next_back()
                    .map(|(_, &it)| it)
                    .filter(|it| it.range().contains(&at))
            };
            let is_full = map.len() + empty.len() == CAPACITY;
            assert_eq!(table.is_full(), is_full);
            if rng.u8(..4) != 0 {
                let expected = map.remove(&new.start).or_else(|| {
                    let found = empty.iter().position(|&start| start == new.start)?;
                    Some(region(empty.swap_remove(found), 0))
                });
                let address = new.start;
                assert_eq!(table.detach(address), expected.ok_or(Error::NotARegion { address }));
            } else if new.range().any(|at| holder(&map, at).is_some()) {
                assert!(matches!(table.attach(new), Err(Error::Overlapping { .. })));
            } else if is_full {
                assert_eq!(
                    table.attach(new),
                    Err(Error::Full { what: "regions", limit: CAPACITY })
                );
            } else {
                assert_eq!(table.attach(new), Ok(()));
                if new.len == 0 {
                    empty.push(new.start);
                } else {
                    map.insert(new.start, new);
                }
            }
            ADDRESSES.for_each(|at| assert_eq!(table.find(at), holder(&map, at)));
        }
    });
}

/// A tree that did not balance would take 10^12 steps here.
#[test]
fn a_million_regions_attach_in_sorted_order() {
    let (roots, entries) = &storage(1_000_000);
    let table = Regions { roots, entries };
    let all = || (1..=1_000_000).map(|i| region(i * 16, 8));
    assert!(all().all(|region| table.attach(region).is_ok()));
    assert!(all().all(|region| table.find(region.start + 7) == Some(region)));
    assert!(all().all(|region| table.detach(region.start) == Ok(region)));
    assert_eq!(table.find(16), None);
}

#[test]
fn an_empty_region_may_repeat_and_lie_inside_another() {
    let (roots, entries) = &storage(3);
    let table = Regions { roots, entries };
    let [outer, empty] = [region(0x100, 64), region(0x110, 0)];
    assert_eq!([outer, empty, empty].map(|region| table.attach(region)), [Ok(()); 3]);
    assert_eq!(table.find(0x110), Some(outer));
    assert_eq!([(); 3].map(|()| table.detach(0x110).ok()), [Some(empty), Some(empty), None]);
}

#[test]
fn refusals_give_their_addresses_and_change_nothing() {
    let (roots, entries) = &storage(1);
    let table = Regions { roots, entries };
    table.attach(region(0x100, 64)).unwrap();
    let message = "32 bytes at 0xf0 overlap the 64 bytes attached at 0x100";
    assert_refused(table.attach(region(0xf0, 32)), ErrorClass::RmaAttach, message);
    let message = "the table of regions is full at its limit of 1";
    assert_refused(table.attach(region(0x200, 8)), ErrorClass::NoMem, message);
    let message = "2 bytes of memory cannot begin at address 0xffffffffffffffff";
    assert_refused(table.attach(region(u64::MAX, 2)), ErrorClass::Base, message);
    let message = "no attached region begins at address 0x108";
    assert_refused(table.detach(0x108), ErrorClass::Base, message);
    assert_eq!(
        [0xf0, 0x108, 0x200].map(|at| table.find(at)),
        [None, Some(region(0x100, 64)), None]
    );
}

/// Splits `len` bytes at `start` among 100..116, 116..120 and 124..132, and lists the parts.
fn split(start: u64, len: u64, unit: u64) -> Result<Vec<(u64, u64)>, u64> {
    let regions = [region(100, 16), region(116, 4), region(124, 8)];
    let find = |at| Ok::<_, ()>(regions.into_iter().find(|region| region.range().contains(&at)));
    let (piece, mut parts) = (Piece::contiguous(start, len, null(), null_mut()), Vec::new());
    let outcome = region::split(piece, unit, find, |_, part| {
        parts.push((part.target.start, part.len));
        Ok(())
    });
    outcome.unwrap().map(|()| parts)
}

#[test]
fn a_piece_splits_where_regions_abut_but_never_inside_an_element() {
    assert_eq!(split(108, 12, 4), Ok(vec![(108, 8), (116, 4)]));
    assert_eq!(split(110, 8, 4), Err(116));
}

#[test]
fn a_piece_that_leaves_the_regions_is_refused_at_a_byte_that_is_not_attached() {
    assert_eq!(split(99, 4, 1), Err(99));
    assert_eq!(split(112, 16, 1), Err(120));
    assert_eq!(split(128, 8, 8), Err(132));
}
