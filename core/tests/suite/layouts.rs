//! Compiled layouts visit the bytes that their constructors describe, in little storage.

use farside_core::layout::{Dimension, Footprint, Layout, MAX_DEPTH, Node, Run, View};
use farside_core::{Element, Error, ErrorClass};

use crate::model::layout::{Compiled, Listed, bounds};
use crate::support::{Heap, assert_refused, for_seeds, pick};

const BYTE: View = Layout::element(Element::Byte);
const DOUBLE: View = Layout::element(Element::F64);

fn bytes(runs: impl IntoIterator<Item = Run>) -> Vec<i64> {
    let blocks = |Run { offset, len, count, stride }| {
        assert!(len != 0 && count != 0, "an empty run");
        let starts = (0..count as i64).map(move |i| offset + i * stride);
        starts.flat_map(move |start| start..start + len as i64)
    };
    runs.into_iter().flat_map(blocks).collect()
}

fn concat<'a>(parts: impl IntoIterator<Item = (i64, u64, View<'a>)>) -> Result<Compiled, Error> {
    Layout::concat(parts, Heap::default())
}

fn repeat(part: View, count: u64, stride: i64) -> Result<Compiled, Error> {
    part.repeat(count, stride, Heap::default())
}

fn stored_nodes(layout: Compiled) -> usize {
    let mut nodes = 0;
    layout.store(|storage| nodes = storage.0.len());
    nodes
}

#[test]
fn nested_layouts_visit_the_listed_bytes_in_order() {
    for_seeds(5_000, |rng| {
        let element = pick(rng, &[Element::U8, Element::I32, Element::F64Int]);
        let most = pick(rng, &[48, 48, 600]);
        let (elements, depth, count) = (rng.u64(..=most), rng.u32(..5), rng.u64(..4));
        let listed = Listed::random(rng, element, elements, depth);
        let (view, offsets) = (listed.compiled.view(), listed.offsets(count));
        assert_eq!(view.extent(), listed.extent);
        assert_eq!(bytes(view.cursor(count)), offsets);
        if let Some(run) = view.single_run(count) {
            assert_eq!(bytes([run]), offsets);
        }
        let ((low, high), size) = (bounds(&offsets), offsets.len() as u64);
        let footprint = view.footprint().repeated(0, count, view.extent());
        assert_eq!(footprint, Ok(Footprint { size, low, high }));
    });
}

#[test]
fn contiguous_and_evenly_spaced_blocks_merge_into_one_run_without_storage() {
    let run = |parts: [(i64, u64); 3]| {
        let parts = parts.map(|(offset, count)| (offset, count, DOUBLE));
        Layout::concat(parts, heapless::Vec::<_, 0>::new()).unwrap().view().single_run(1)
    };
    assert_eq!(
        run([(8, 1), (16, 3), (40, 2)]),
        Some(Run { offset: 8, len: 48, count: 1, stride: 0 })
    );
    assert_eq!(
        run([(0, 2), (-24, 2), (-48, 2)]),
        Some(Run { offset: 0, len: 16, count: 3, stride: -24 })
    );
}

#[test]
fn a_subarray_has_the_extent_of_the_whole_array() {
    let dimensions = [(5, 1, 2), (4, 2, 2), (3, 1, 1)];
    let dimensions = dimensions.map(|(size, start, len)| Dimension { size, start, len });
    let section = Listed::element(Element::Byte).compiled.subarray(dimensions).unwrap();
    assert_eq!(bytes(section.view().cursor(2)), [31, 32, 36, 37, 91, 92, 96, 97]);
}

#[test]
fn a_subarray_outside_its_array_is_refused() {
    let section = |size, start, len| {
        Listed::element(Element::F64).compiled.subarray([Dimension { size, start, len }])
    };
    let message = "a subarray of 3 from 8 passes the end of a dimension of 10";
    assert_refused(section(10, 8, 3), ErrorClass::Arg, message);
    assert!(matches!(section(10, u64::MAX, 2), Err(Error::BadSubarray { .. })));
    assert_eq!(section(1 << 60, 0, 1).err(), Some(Error::LayoutOverflow));
}

#[test]
fn a_layout_has_an_element_type_only_if_all_its_bytes_agree() {
    let element = |parts: &[_]| concat(parts.iter().copied()).unwrap().element_type();
    assert_eq!(element(&[(0, 1, DOUBLE), (16, 2, DOUBLE)]), Some(Element::F64));
    assert_eq!(element(&[(0, 0, BYTE), (0, 1, DOUBLE), (8, 0, BYTE)]), Some(Element::F64));
    assert_eq!(element(&[(0, 1, DOUBLE), (8, 1, BYTE), (16, 1, DOUBLE)]), None);
}

#[test]
fn a_layout_holds_a_million_irregular_blocks() {
    let blocks = || (0..1_000_000).map(|i: i64| (i * 7 + i % 3, 1 + i % 2));
    let layout = concat(blocks().map(|(offset, len)| (offset, len as u64, BYTE))).unwrap();
    let expected = blocks().flat_map(|(offset, len)| offset..offset + len);
    assert!(bytes(layout.view().cursor(1)).into_iter().eq(expected));
    assert!(stored_nodes(layout) * size_of::<Node>() <= 8_000_100);
}

#[test]
fn nesting_32_deep_takes_storage_in_proportion_to_the_depth() {
    let mut layout = Listed::element(Element::Byte).compiled;
    for _ in 0..32 {
        // Three copies, unevenly spaced, so that no level merges with the one inside it.
        let (part, extent) = (layout.view(), layout.extent());
        layout = concat([(0, 1, part), (extent + 1, 2, part)]).unwrap();
    }
    assert_eq!(layout.footprint().size, 3u64.pow(32));
    assert_eq!(bytes(layout.view().cursor(1).take(9))[..9], [0, 2, 3, 5, 7, 8, 9, 11, 12]);
    assert!(stored_nodes(layout) <= 4 * 32);
}

#[test]
fn nesting_works_up_to_a_limit_that_the_refusal_names() {
    let deepen =
        |layout: &Compiled| concat([(0, 1, layout.view()), (layout.extent() + 1, 1, BYTE)]);
    // Too many blocks to be listed in the next level's table.
    let irregular = || (0..20).map(|i| 4 * i + i % 2);
    let mut layout = concat(irregular().map(|offset| (offset, 1, BYTE))).unwrap();
    for _ in 0..MAX_DEPTH {
        layout = deepen(&layout).unwrap();
    }
    let expected = irregular().chain((0..MAX_DEPTH as i64).map(|i| 79 + 2 * i));
    assert_eq!(bytes(layout.view().cursor(1)), Vec::from_iter(expected));
    let message = "the layout's loops nest deeper than the limit of 128";
    assert_refused(deepen(&layout), ErrorClass::Type, message);
}

#[test]
fn blocks_of_one_length_keep_it_where_a_few_are_neighbours() {
    let starts = [40, 41, 7, 90, 20, 21, 22, 3, 60, 61, 70, 71, 11];
    let layout = DOUBLE.indexed(starts.map(|start| (8 * start, 1)), Heap::default()).unwrap();
    let runs = Vec::from_iter(layout.view().cursor(1).map(|run| (run.offset, run.len, run.count)));
    assert_eq!(runs, starts.map(|start| (8 * start, 8, 1)));
}

#[test]
fn evenly_spaced_indexed_blocks_need_no_storage() {
    for count in 2..200 {
        let blocks = (0..count).map(|index| (8 - 40 * index, 2));
        let layout = DOUBLE.indexed(blocks, heapless::Vec::<_, 0>::new()).unwrap();
        let expected = Run { offset: 8, len: 16, count: count as u64, stride: -40 };
        assert_eq!(layout.view().single_run(1), Some(expected));
    }
}

#[test]
fn indexed_blocks_are_visited_in_order_whatever_patterns_they_fall_into() {
    for_seeds(2_000, |rng| {
        let (mut blocks, mut start) = (Vec::new(), 0);
        for _ in 0..rng.u32(1..5) {
            let (usual, odd) = (rng.i64(1..4), pick(rng, &[0, 0, 5, 100]));
            let (stride, strays) =
                (usual + pick(rng, &[0, 0, 3, -9]), pick(rng, &[0, 10, 50, 100]));
            let reach = pick(rng, &[20, 20, 1 << 28, 1 << 40]);
            for _ in 0..rng.u32(..80) {
                start += if rng.u32(..100) < strays { rng.i64(-reach..reach) } else { stride };
                blocks
                    .push((start, if rng.u32(..100) < odd { rng.u64(..5) } else { usual as u64 }));
            }
        }
        let layout = BYTE.indexed(blocks.iter().copied(), Heap::default()).unwrap();
        let expected = Vec::from_iter(blocks.iter().flat_map(|&(at, len)| at..at + len as i64));
        assert_eq!(bytes(layout.view().cursor(1)), expected);
        let ((low, high), size) = (bounds(&expected), expected.len() as u64);
        assert_eq!(layout.footprint(), Footprint { size, low, high });
    });
}

#[test]
fn sizes_and_offsets_past_63_bits_are_refused() {
    let message = "the layout's size or span passes the limit of 2^63 bytes";
    for layout in [
        repeat(DOUBLE, 1 << 60, 0),
        repeat(BYTE, u64::MAX, 1),
        repeat(BYTE, 3, 1 << 62),
        repeat(BYTE, 4, -1 << 62),
        concat([(i64::MAX, 1, BYTE)]),
        concat([(0, 1 << 62, BYTE), (0, 1 << 62, BYTE)]),
        concat([(i64::MIN, 1, BYTE), (0, 1, BYTE)]),
    ] {
        assert_refused(layout, ErrorClass::Count, message);
    }
    assert_eq!(repeat(BYTE, i64::MAX as u64, 1).unwrap().extent(), i64::MAX);
}

#[test]
fn extreme_figures_are_refused_or_else_walked_exactly() {
    const FIGURES: [i64; 9] = [0, 1, -1, 8, 1 << 61, -1 << 61, 1 << 62, i64::MAX, i64::MIN];
    for_seeds(20_000, |rng| {
        let mut layout = Listed::element(Element::Byte).compiled;
        let mut offsets = vec![0i128];
        for _ in 0..3 {
            let parts = [(); 2].map(|()| (pick(rng, &FIGURES), rng.u64(..3), pick(rng, &FIGURES)));
            let views = parts.map(|(at, count, step)| (at, count, layout.view().with_extent(step)));
            let Ok(outer) = concat(views) else { continue };
            let starts = parts.iter().flat_map(|&(at, count, step)| {
                (0..count.into()).map(move |i: i128| i128::from(at) + i * i128::from(step))
            });
            offsets = starts.flat_map(|at| offsets.iter().map(move |inner| at + inner)).collect();
            layout = outer;
        }
        let runs = layout.view().cursor(1).flat_map(|Run { offset, len, count, stride }| {
            let starts =
                (0..count as i64).map(move |i| offset.wrapping_add(stride.wrapping_mul(i)));
            starts.flat_map(move |start| start..start + len as i64)
        });
        assert_eq!(Vec::from_iter(runs.map(i128::from)), offsets);
    });
}

#[test]
fn full_storage_is_refused_with_its_capacity() {
    let parts = (0..20).map(|i| (4 * i, 1 + i as u64 % 2, BYTE));
    let layout = Layout::concat(parts, heapless::Vec::<_, 2>::new());
    let message = "the table of layout blocks is full at its limit of 2";
    assert_refused(layout, ErrorClass::NoMem, message);
}
