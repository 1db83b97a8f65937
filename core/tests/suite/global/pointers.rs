//! Global pointers against their four fields kept apart.

use farside_core::global::{Error, Pointer};
use farside_core::transfer::Kind;
use fastrand::Rng;

use crate::support::{for_seeds, pick};

fn offset(rng: &mut Rng) -> i64 {
    pick(rng, &[0, i64::MIN, i64::MAX, 1 << 40]).saturating_add(rng.i64(-70..70))
}

#[test]
fn fields_are_kept_and_order_the_pointers() {
    for_seeds(2000, |rng| {
        let [(a, a_fields), (b, b_fields)] = [(); 2].map(|()| {
            let team = pick(rng, &[1, 2, Pointer::TEAMS]);
            let segment = pick(rng, &[0, 5, Pointer::SEGMENTS - 1]);
            let (unit, offset) = (pick(rng, &[0, 3, Pointer::UNITS - 1]), offset(rng));
            let p = Pointer::new(team, segment).with_unit(7).offset_by(offset).with_unit(unit);
            assert_eq!(
                (p.team(), p.segment(), p.unit(), p.offset()),
                (team, segment, unit, offset)
            );
            (p, ((team, segment, unit), offset))
        });
        assert_eq!(a.cmp(&b), a_fields.cmp(&b_fields));
        let distance = a_fields.1.checked_sub(b_fields.1).filter(|_| a_fields.0 == b_fields.0);
        assert_eq!(a.offset_from(b), distance);
    });
}

#[test]
fn the_range_check_agrees_with_wide_arithmetic() {
    for_seeds(20_000, |rng| {
        let (at, low, span) = (offset(rng), offset(rng), offset(rng) as u64);
        let size = pick(rng, &[0, 64, 1 << 41]);
        let first = i128::from(at) + i128::from(low);
        let inside = first >= 0 && first + i128::from(span) <= i128::from(size);
        assert_eq!(Pointer::new(1, 1).offset_by(at).fits(low, span, size), inside);
    });
}

#[test]
fn what_overflows_leads_nowhere() {
    let first = Pointer::new(3, 9);
    assert_eq!(first.offset_by(i64::MAX).offset_by(i64::MAX).offset_by(2).offset(), i64::MAX);
    let beyond = first.with_unit(1 << 24);
    assert_eq!((beyond.team(), beyond.segment()), (3, 9));
    assert!(beyond.check_team(3, Pointer::UNITS).is_err());
}

#[test]
fn refusals_name_their_figures() {
    assert_eq!((size_of::<Pointer>(), bytemuck::Zeroable::zeroed()), (16, Pointer::NULL));
    assert_eq!(Pointer::NULL.with_unit(1).offset_by(8).check_team(1, 2), Err(Error::Null));
    let pointer = Pointer::new(3, 9).with_unit(1).offset_by(56);
    assert_eq!(pointer.check_team(4, 2), Err(Error::OtherTeam { team: 3, this: 4 }));
    assert_eq!(pointer.check_team(3, 1), Err(Error::NoSuchUnit { unit: 1, units: 1 }));
    assert_eq!(
        pointer.check(Kind::Put, 0, 16, 64).unwrap_err().to_string(),
        "put of 16 bytes at offset 56 passes the end of unit 1's 64-byte part of segment 9"
    );
}
