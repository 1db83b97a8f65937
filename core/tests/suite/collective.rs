//! The schedule of a dissemination reaches every rank.

use farside_core::collective::{Failure, Fate, rounds};

#[test]
fn an_all_gather_leaves_every_rank_with_every_record_once() {
    for ranks in 1..70 {
        let mut held: Vec<Vec<usize>> = (0..ranks).map(|rank| vec![rank]).collect();
        for step in 0..rounds(0, ranks).count() {
            let (before, round) = (held.clone(), |rank| rounds(rank, ranks).nth(step).unwrap());
            for (rank, records) in held.iter_mut().enumerate() {
                let from = round(rank).from;
                assert_eq!(round(from).to, rank);
                records.extend(&before[from][..round(from).records]);
            }
        }
        for (rank, records) in held.into_iter().enumerate() {
            assert_eq!(records, Vec::from_iter((rank..ranks).chain(0..rank)));
        }
    }
}

#[test]
fn a_failure_survives_as_a_word() {
    for fate in [Fate::Died, Fate::Left, Fate::Lost] {
        for rank in [0, 1, u32::MAX as usize] {
            assert_eq!(
                Failure::decode(Failure { rank, fate }.encode()),
                Some(Failure { rank, fate })
            );
        }
    }
    assert_eq!(Failure::decode(0), None);
}
