//! The segment table against a map, and how long it refuses a freed number.

use std::collections::BTreeMap;
use std::ptr::without_provenance_mut as record;

use farside_core::global::segment::{QUARANTINE, Slot, Table, find};
use farside_core::global::{Error, Pointer};

use crate::support::{for_seeds, pick};

fn slots(len: usize) -> Vec<Slot<u8>> {
    (0..len).map(|_| Slot::default()).collect()
}

#[test]
fn searches_find_exactly_the_live_segments() {
    for_seeds(200, |rng| {
        let (mut slots, turn) = (slots(4), pick(rng, &[0, u64::from(Pointer::SEGMENTS) - 50]));
        let mut table = Table::new(&slots, turn, record(1));
        let (mut live, mut freed) = (BTreeMap::from([(0, record(1))]), Vec::new());
        for step in 2..300 {
            let chosen = rng.choice(live.keys()).copied().filter(|&number| number != 0);
            if let Some(number) = chosen.filter(|_| rng.u8(..5) < 2) {
                table.hide(&slots, number, true);
                assert_eq!(find(&slots, number), None);
                if rng.bool() {
                    table.hide(&slots, number, false);
                } else {
                    assert_eq!(table.remove(&slots, number), live.remove(&number));
                    assert_eq!(table.remove(&slots, number), None);
                    freed.push(number);
                }
            } else {
                if table.is_full(&slots) {
                    let full = Error::Full { what: "segments", limit: live.len() };
                    assert_eq!(table.insert(&slots, record(step)), Err(full));
                    let longer = self::slots(2 * slots.len());
                    table.grow(&slots, &longer);
                    slots = longer;
                }
                let number = table.insert(&slots, record(step)).unwrap();
                assert_eq!(live.insert(number, record(step)), None);
            }
            assert!(live.iter().all(|(&number, &record)| find(&slots, number) == Some(record)));
            assert!(freed.iter().all(|&number| find(&slots, number).is_none()));
        }
    });
}

/// Makes and frees a segment, and returns its number.
fn cycle(table: &mut Table, slots: &[Slot<u8>]) -> u32 {
    let number = table.insert(slots, record(1)).unwrap();
    table.remove(slots, number).unwrap();
    number
}

/// The worst case: a table as full as it gets, so that numbers go by fastest, and a segment that
/// is freed just before its number comes round.
#[test]
fn numbers_never_run_out_and_a_freed_one_stays_refused() {
    let slots = slots(8);
    let mut table = Table::new(&slots, 0, record(1));
    let [old, kept] = [(); 2].map(|()| table.insert(&slots, record(1)).unwrap());
    let young = cycle(&mut table, &slots);
    let mut cycles = 0;
    while table.turn() < u64::from(Pointer::SEGMENTS) - 100 {
        assert_ne!(cycle(&mut table, &slots), young);
        cycles += 1;
    }
    assert!(cycles >= QUARANTINE);

    table.remove(&slots, old).unwrap();
    for _ in 0..QUARANTINE {
        assert!(![0, old, kept].contains(&cycle(&mut table, &slots)));
    }
    // Its slot has not been lost.
    assert!([(); 2].map(|()| table.insert(&slots, record(1))).iter().all(Result::is_ok));
}
