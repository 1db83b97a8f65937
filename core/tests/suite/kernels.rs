//! Kernels and copies compute what MPI defines, at every length and alignment, and touch no more.

use farside_core::kernel::Kernels;
use farside_core::transfer::Action;
use farside_core::{Element, Error, ErrorClass, Op, apply};
use fastrand::Rng;

use crate::model::arithmetic::{combine, defined, portable, random_value};
use crate::support::{assert_refused, for_seeds, random_bytes};

/// `count` elements, after `before` other bytes and before some more.
fn elements(rng: &mut Rng, element: Element, before: usize, count: usize) -> Vec<u8> {
    let mut bytes = random_bytes(rng, before);
    (0..count).for_each(|_| bytes.extend(random_value(rng, element)));
    bytes.extend(random_bytes(rng, 64));
    bytes
}

fn assert_kernel_matches_the_model(rng: &mut Rng, element: Element, op: Op, count: usize) {
    let (size, to, from) = (element.size(), rng.usize(..64), rng.usize(..64));
    let (mut target, origin) =
        (elements(rng, element, to, count), elements(rng, element, from, count));
    let mut expected = target.clone();
    for at in (0..count).map(|i| i * size) {
        combine(element, op, &mut expected[to + at..][..size], &origin[from + at..][..size]);
    }
    let kernel = Kernels::PORTABLE.find(Action::accumulate(op, element).unwrap()).unwrap();
    // SAFETY: both buffers hold `count` elements from those offsets.
    unsafe { kernel(target[to..].as_mut_ptr(), origin[from..].as_ptr(), count * size, None) };
    assert_eq!(target, expected, "{op} on {count} {element} elements");
}

#[test]
fn every_portable_kernel_matches_the_model_at_lengths_around_vector_widths() {
    let around_widths = [64, 128, 256, 512].into_iter().flat_map(|width| width - 1..=width + 1);
    let counts: Vec<usize> = (0..=35).chain(around_widths).collect();
    for_seeds(2, |rng| {
        for &element in portable() {
            for op in defined(element) {
                counts.iter().for_each(|&n| assert_kernel_matches_the_model(rng, element, op, n));
            }
        }
    });
}

#[test]
fn every_pairing_that_mpi_does_not_define_is_refused() {
    for &element in Element::ALL {
        for op in Op::ALL {
            let undefined = !defined(element).contains(&op);
            let error = undefined.then_some(Error::UndefinedOp { op, element });
            assert_eq!(Action::accumulate(op, element).err(), error);
            assert_eq!(Action::get_accumulate(op, element).err(), error);
            let has_kernel = !undefined && portable().contains(&element);
            assert_eq!(Kernels::PORTABLE.get(element, op).is_some(), has_kernel);
        }
    }
    let refused = Action::accumulate(Op::Max, Element::ComplexF64);
    assert_refused(refused, ErrorClass::Op, "max is not defined on complex f64 elements");
}

#[test]
fn an_element_that_needs_a_host_is_refused_by_name() {
    let sum = Action::accumulate(Op::Sum, Element::LongDouble).unwrap();
    let message = "this target cannot accumulate long double elements";
    assert_refused(Kernels::PORTABLE.find(sum), ErrorClass::Type, message);
}

#[test]
fn compare_and_swap_takes_integers_logicals_and_bytes_alone() {
    for &element in Element::ALL {
        let comparable = defined(element).iter().any(|op| [Op::Land, Op::Band].contains(op));
        assert_eq!(Action::compare_and_swap(element).is_ok(), comparable, "{element}");
    }
    let message = "compare-and-swap needs an integer, logical or byte type, not f64";
    assert_refused(Action::compare_and_swap(Element::F64), ErrorClass::Type, message);
}

#[test]
fn compare_and_swap_stores_only_if_every_byte_matches() {
    for len in [1, 2, 4, 8, 16] {
        for differing in 0..=len {
            let (mut target, new, mut expected) = ([1u8; 17], [2u8; 17], [1u8; 17]);
            expected[differing] = 9;
            let (mut stored, mut fetched) = (target, expected);
            stored[..len].fill(if differing == len { 2 } else { 1 });
            fetched[..len].fill(1);
            let both = expected.as_mut_ptr();
            // SAFETY: each array holds `len` bytes, and the result may be an operand.
            unsafe { apply::compare_and_swap(target.as_mut_ptr(), new.as_ptr(), both, both, len) };
            assert_eq!((target, expected), (stored, fetched));
        }
    }
}

#[test]
fn copies_of_every_short_length_may_overlap() {
    for len in 0..=100 {
        for to in 0..=80 {
            let mut bytes: Vec<u8> = (0..200).collect();
            let mut expected = bytes.clone();
            expected.copy_within(40..40 + len, to);
            let base = bytes.as_mut_ptr();
            // SAFETY: both ranges end before the buffer does.
            unsafe { apply::copy(base.add(to), base.add(40), len) };
            assert_eq!(bytes, expected, "{len} bytes from 40 to {to}");
        }
    }
}

#[test]
fn long_copies_arrive_from_any_place_in_a_page_and_may_overlap() {
    let original = Vec::from_iter((0..30_000).map(|at| (at % 251) as u8));
    for len in [2048, 2049, 4096, 9001] {
        for to in [0, 4096, 3 * 4096].into_iter().flat_map(|pages| pages..pages + 80) {
            let (mut bytes, mut expected) = (original.clone(), original.clone());
            expected.copy_within(40..40 + len, to);
            let base = bytes.as_mut_ptr();
            // SAFETY: both ranges end before the buffer does.
            unsafe { apply::copy(base.add(to), base.add(40), len) };
            assert!(bytes == expected, "{len} bytes from 40 to {to}");
        }
    }
}
