//! The range check agrees with wide arithmetic, and the window table refuses stale handles.

use farside_core::transfer::Kind;
use farside_core::window::{Flavor, Handle, Shape, Table, check_base};
use farside_core::{Error, ErrorClass};
use fastrand::Rng;

use crate::support::{Heap, assert_refused, for_seeds, pick};

/// A small number, or one close to where products and sums overflow.
fn edgy(rng: &mut Rng) -> i64 {
    let centre = pick(rng, &[0, 0, 0, 64, 1 << 32, 1 << 62, -1 << 62, i64::MAX]);
    centre.wrapping_add(rng.i64(-4..=8))
}

#[test]
fn the_range_check_agrees_with_128_bit_arithmetic() {
    for_seeds(200_000, |rng| {
        let (size, unit) = (edgy(rng) & i64::MAX, edgy(rng).max(1));
        let (disp, low, span) = (edgy(rng), edgy(rng), edgy(rng) as u64);
        let offset = i128::from(disp) * i128::from(unit);
        let first = offset + i128::from(low);
        let inside = first >= 0 && first + i128::from(span) <= size.into();
        let expected = (inside && (0..1 << 63).contains(&offset)).then_some(offset as u64);

        let shape = Shape::new(size, unit).unwrap();
        assert_eq!(shape.offset(disp, low, span), expected, "{shape:?} {disp} {low} {span}");
        let class = if disp < 0 { ErrorClass::Disp } else { ErrorClass::RmaRange };
        let located = shape.locate(Kind::Get, 0, disp, low, span);
        assert_eq!(located.map_err(|error| error.class()), expected.ok_or(class));
    });
}

#[test]
fn an_access_outside_the_window_is_refused_with_its_figures() {
    let put = |disp, low| Shape::new(64, 8).unwrap().locate(Kind::Put, 1, disp, low, 16);
    assert_eq!(put(6, 0), Ok(48));
    let message = "put of 16 bytes at offset 56 passes the end of rank 1's 64-byte window";
    assert_refused(put(7, 0), ErrorClass::RmaRange, message);
    let message = "put of 16 bytes at offset -4 passes the start of rank 1's 64-byte window";
    assert_refused(put(1, -12), ErrorClass::RmaRange, message);
    let message =
        "put at displacement 2305843009213693952 in rank 1's 8-byte units passes 2^63 bytes";
    assert_refused(put(1 << 61, 0), ErrorClass::RmaRange, message);
    let message = "put at displacement -1 of rank 1: a displacement cannot be negative";
    assert_refused(put(-1, 0), ErrorClass::Disp, message);
}

#[test]
fn a_negative_size_and_a_unit_below_one_are_refused() {
    assert_eq!(Shape::new(0, 1), Ok(Shape::EMPTY));
    assert_refused(Shape::new(-8, 1), ErrorClass::Size, "size -8 is negative");
    assert_refused(Shape::new(8, 0), ErrorClass::Disp, "displacement unit 0 is below 1");
}

#[test]
fn only_empty_memory_may_be_null_and_none_may_wrap() {
    assert_eq!(check_base(0, 0), Ok(()));
    let message = "8 bytes of memory cannot begin at address 0x0";
    assert_refused(check_base(0, 8), ErrorClass::Base, message);
    let message = "8 bytes of memory cannot begin at address 0xfffffffffffffffc";
    assert_refused(check_base(u64::MAX - 3, 8), ErrorClass::Base, message);
}

#[test]
fn only_a_dynamic_window_takes_an_attach() {
    assert_eq!(Flavor::Dynamic.require_dynamic("attach"), Ok(()));
    for (flavor, name) in
        [(Flavor::Create, "created"), (Flavor::Allocate, "allocated"), (Flavor::Shared, "shared")]
    {
        let message = format!("attach does not apply to {name} windows");
        assert_refused(flavor.require_dynamic("attach"), ErrorClass::RmaFlavor, &message);
    }
}

#[test]
fn a_handle_names_its_window_until_that_is_removed() {
    for_seeds(200, |rng| {
        let mut table = Table::new(heapless::Vec::<_, 4>::new());
        let mut issued: Vec<(Handle, Option<u32>)> = vec![(Handle(9), None)];
        for window in 0..100 {
            let live = issued.iter().filter(|(_, window)| window.is_some()).count();
            if rng.bool() {
                let back = rng.usize(..issued.len().min(6));
                let (handle, window) = issued.iter_mut().nth_back(back).unwrap();
                assert_eq!(table.remove(*handle), window.take());
            } else if live == 4 {
                let message = "the table of windows is full at its limit of 4";
                assert_refused(table.insert(window), ErrorClass::NoMem, message);
            } else {
                issued.push((table.insert(window).unwrap(), Some(window)));
            }
            assert!(issued.iter().all(|(handle, window)| table.get(*handle) == window.as_ref()));
        }
    });
}

#[test]
fn a_stale_handle_is_refused_through_4095_reuses_of_its_slot() {
    let mut table = Table::new(heapless::Vec::<_, 1>::new());
    let stale = table.insert(()).unwrap();
    let mut live = stale;
    for _ in 0..4095 {
        assert_eq!(table.remove(live), Some(()));
        live = table.insert(()).unwrap();
        assert_eq!(table.get(stale), None);
    }
}

#[test]
fn a_growing_table_holds_as_many_windows_as_handles_can_name() {
    let mut table = Table::new(Heap::default());
    let handles: Vec<_> = (0..Handle::LIMIT).map(|i| table.insert(i).unwrap()).collect();
    assert!(handles.iter().zip(0..).all(|(&handle, i)| table.get(handle) == Some(&i)));
    assert_eq!(table.insert(0), Err(Error::Full { what: "windows", limit: 1 << 20 }));
}
