//! A transfer's sides are checked against each other, and its pieces pair their bytes in order.

use std::convert::Infallible;

use farside_core::kernel::Kernels;
use farside_core::layout::{Layout, View};
use farside_core::transfer::{Action, Blocks, Kind, Packing, Piece, Side, Transfer, Walkable};
use farside_core::{Element, ErrorClass, Op, apply};
use fastrand::Rng;

use crate::model::arithmetic::combine;
use crate::model::layout::{Copies, bounds};
use crate::support::{Heap, assert_refused, for_seeds, pick, random_bytes};

/// The addresses that `pieces` visit on one side.
fn visited(pieces: &[Piece], side: fn(&Piece) -> Blocks) -> Vec<u64> {
    let of_piece = |piece: &Piece| {
        let (blocks, len) = (side(piece), piece.len);
        (0..piece.count).flat_map(move |i| (0..len).map(move |at| blocks.at(i).wrapping_add(at)))
    };
    pieces.iter().flat_map(of_piece).collect()
}

fn assert_whole_elements(pieces: &[Piece], unit: u64) {
    let whole = |piece: &Piece| piece.bytes() != 0 && piece.len.is_multiple_of(unit);
    assert!(pieces.iter().all(whole), "not whole elements of {unit} bytes: {pieces:?}");
}

fn side(count: u64, element: Element) -> Side<'static> {
    Side { start: 0, count, layout: Layout::element(element) }
}

#[test]
fn pieces_pair_the_bytes_of_three_layouts_in_order() {
    for_seeds(5_000, |rng| {
        let element = pick(rng, &[Element::U8, Element::I32, Element::F64Int]);
        let (op, sends, fetches) = pick(
            rng,
            &[
                (None, true, false),
                (None, false, true),
                (Some(Op::Replace), true, false),
                (Some(Op::Replace), true, true),
                (Some(Op::NoOp), false, true),
            ],
        );
        // Whichever side is only a destination may have room to spare.
        let (elements, spare) = (rng.u64(..=36), rng.u64(..3));
        let sizes = [elements, elements + spare, elements + if fetches { 0 } else { spare }];
        let layouts = sizes.map(|size| Copies::random(rng, element, size));
        let shared = rng.bool();
        let [origin, result, target] = [0, 1, 2]
            .map(|side| &layouts[if shared && sizes[side] == elements { 0 } else { side }]);
        let (from, into) = (Some(origin.side(1 << 40)), fetches.then(|| result.side(1 << 50)));
        let transfer = Transfer::new(op, from, into, target.side(0)).unwrap();

        let bytes = elements * element.size() as u64;
        let listed = |copies: &Copies, start: u64| -> Vec<u64> {
            copies.offsets[..bytes as usize]
                .iter()
                .map(|&at| start.wrapping_add_signed(at))
                .collect()
        };
        assert_eq!(transfer.bytes(), bytes);
        let pieces: Vec<_> = transfer.pieces().collect();
        for pieces in [pieces].into_iter().chain(transfer.single().map(|only| vec![only])) {
            assert_whole_elements(&pieces, element.size() as u64);
            assert_eq!(visited(&pieces, |piece| piece.target), listed(target, 0));
            if sends {
                assert_eq!(visited(&pieces, |piece| piece.origin), listed(origin, 1 << 40));
            }
            if fetches {
                assert_eq!(visited(&pieces, |piece| piece.result), listed(result, 1 << 50));
            }
        }
    });
}

/// Random bytes around a side's, which begin at `start`.
#[derive(Clone, PartialEq, Debug)]
struct Memory {
    bytes: Vec<u8>,
    start: i64,
}

impl Memory {
    fn around(rng: &mut Rng, copies: &Copies) -> Self {
        let (low, high) = bounds(&copies.offsets);
        Self { bytes: random_bytes(rng, (high - low) as usize + 32), start: 16 - low }
    }

    fn element(&mut self, offset: i64, size: usize) -> &mut [u8] {
        &mut self.bytes[(self.start + offset) as usize..][..size]
    }

    fn address(&mut self) -> u64 {
        (self.bytes.as_mut_ptr().expose_provenance() as u64).wrapping_add_signed(self.start)
    }
}

#[test]
fn every_way_of_walking_leaves_the_bytes_that_element_by_element_would() {
    for_seeds(1_500, |rng| {
        let element = pick(rng, &[Element::U8, Element::I32, Element::U64, Element::I64Int]);
        let combining = if element == Element::I64Int { Op::MaxLoc } else { Op::Sum };
        let (op, fetches) = (pick(rng, &[None, Some(combining)]), rng.bool());
        // The larger ones take several packs and bands.
        let (elements, size) = (pick(rng, &[12, 96, 360, 1440, 2520]), element.size());
        let layouts = [0, 1, 2].map(|side| match rng.u8(..4) {
            0 => Copies::contiguous(element, elements),
            _ => Copies::random(rng, element, elements + u64::from(side == 2 && !fetches) * 24),
        });
        let shifted = layouts[0].shifted(rng.i64(-9..9));
        let sides = [0, 1, 2]
            .map(|side| pick(rng, &[&layouts[0], &shifted, &layouts[side], &layouts[side]]));
        let before = sides.map(|side| Memory::around(rng, side));

        let mut expected = before.clone();
        for at in (0..elements as usize).map(|index| index * size) {
            let [origin, result, target] = &mut expected;
            let [from, into, to] = sides.map(|side| side.offsets[at]);
            let (origin, target) = (origin.element(from, size), target.element(to, size));
            if fetches {
                result.element(into, size).copy_from_slice(target);
            }
            match op {
                Some(op) => combine(element, op, target, origin),
                None if !fetches => target.copy_from_slice(origin),
                None => {}
            }
        }

        for way in 0..3 + u8::from(op.is_none()) {
            let mut found = before.clone();
            let [from, into, to] = found.each_mut().map(Memory::address);
            let result = fetches.then(|| sides[1].side(into));
            let transfer =
                &Transfer::new(op, Some(sides[0].side(from)), result, sides[2].side(0)).unwrap();
            let action = transfer.action();
            let kernel = Kernels::PORTABLE.find(action).unwrap();
            // SAFETY: each memory holds its side's blocks.
            let Ok(()) = unsafe {
                let apply = |piece: &Piece| {
                    assert_whole_elements(&[*piece], action.unit());
                    apply::piece(action, kernel, piece);
                    Ok::<_, Infallible>(())
                };
                match way {
                    0 => transfer.try_each(to, apply),
                    1 | 2 => transfer.try_each_step(
                        to,
                        if way == 1 { Packing::Records } else { Packing::Pieces },
                        |step| step.try_each(apply),
                    ),
                    _ => {
                        transfer.copy(action.kind, to);
                        Ok(())
                    }
                }
            };
            assert!(found == expected, "way {way} of {transfer:?}");
        }
    });
}

#[test]
fn a_matrix_is_transposed_whichever_side_turns_it() {
    for (element, rows, columns) in [
        (Element::I32, 70, 67),
        (Element::U64, 33, 40),
        (Element::U64, 128, 70),
        (Element::U128, 45, 32),
        (Element::U16, 130, 131),
    ] {
        let (size, one) = (element.size(), Layout::element(element));
        let repeat = |part: View, count: usize, stride: usize| {
            part.repeat(count as u64, (stride * size) as i64, Heap::default()).unwrap()
        };
        let turned = |rows, columns| repeat(repeat(one, rows, columns).view(), columns, 1);
        // A row has one spare element, so that the plain side may be contiguous or not.
        for spare in [0, 1] {
            let plain =
                |rows, columns| repeat(repeat(one, columns, 1).view(), rows, columns + spare);
            let from = random_bytes(&mut Rng::with_seed(1), rows * (columns + 1) * size);
            for (origin, target, strides) in [
                (plain(rows, columns), turned(columns, rows), [columns + spare, rows]),
                (turned(rows, columns), plain(columns, rows), [columns, rows + spare]),
            ] {
                let mut to = vec![0u8; columns * (rows + 1) * size];
                let [origin, target] = [(from.as_ptr(), &origin), (to.as_mut_ptr(), &target)].map(
                    |(first, layout)| Side {
                        start: first.expose_provenance() as u64,
                        count: 1,
                        layout: layout.view(),
                    },
                );
                // SAFETY: each buffer holds its side.
                unsafe {
                    (&Transfer::new(None, Some(origin), None, target).unwrap()).copy(Kind::Put, 0)
                };
                for (row, column) in
                    (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column)))
                {
                    assert_eq!(
                        to[(column * strides[1] + row) * size..][..size],
                        from[(row * strides[0] + column) * size..][..size]
                    );
                }
            }
        }
    }
}

#[test]
fn strided_blocks_of_every_short_length_are_copied_exactly() {
    for len in 1..=140 {
        let (from, mut to) = (Vec::from_iter((0..600).map(|i| (i % 251) as u8)), [255; 600]);
        let blocks = |first: *const u8, stride| Blocks { stride, ..Blocks::packed(first, 0) };
        // SAFETY: three blocks fit each buffer.
        unsafe {
            apply::copy_blocks(blocks(to.as_mut_ptr(), 150), blocks(from.as_ptr(), 141), len, 3)
        };
        let expected = |at: usize| {
            if at < 450 && at % 150 < len as usize { from[at / 150 * 141 + at % 150] } else { 255 }
        };
        assert_eq!(to, std::array::from_fn(expected), "{len} bytes");
    }
}

#[test]
fn a_strided_transfer_above_4_gib_is_one_piece() {
    let column = Layout::element(Element::F64).repeat(1 << 33, -24, Heap::default()).unwrap();
    let target = Side { start: 1 << 40, count: 1, layout: column.view() };
    let put = Transfer::new(None, Some(side(1 << 33, Element::F64)), None, target).unwrap();
    let pieces = put.pieces().map(|piece| (piece.len, piece.count, piece.origin, piece.target));
    let (from, to) = (Blocks { start: 0, stride: 8 }, Blocks { start: 1 << 40, stride: -24 });
    assert_eq!(Vec::from_iter(pieces), [(8, 1 << 33, from, to)]);
}

#[test]
fn a_source_longer_than_its_destination_is_refused() {
    let [two, three] = [2, 3].map(|count| side(count, Element::I64));
    let refused = |transfer, message| assert_refused(transfer, ErrorClass::Count, message);
    refused(
        Transfer::new(None, Some(three), None, two),
        "put of 24 bytes does not match a destination of 16 bytes",
    );
    refused(
        Transfer::new(None, None, Some(two), three),
        "get of 24 bytes does not match a destination of 16 bytes",
    );
    refused(
        Transfer::new(Some(Op::Sum), Some(two), Some(three), three),
        "get-accumulate of 16 bytes does not match a destination of 24 bytes",
    );
    refused(
        Transfer::new(None, Some(two), None, side(1 << 60, Element::I64)),
        "the layout's size or span passes the limit of 2^63 bytes",
    );
}

#[test]
fn only_an_accumulate_needs_one_element_type_throughout() {
    let [int, float]: [View; 2] = [Element::I32, Element::F32].map(Layout::element);
    let record = Layout::concat([(0, 1, int), (4, 1, float)], Heap::default()).unwrap();
    let mixed = Side { start: 0, count: 1, layout: record.view() };
    let (ints, floats) = (side(2, Element::I32), side(2, Element::F32));
    assert_eq!(Transfer::new(None, Some(mixed), None, floats).unwrap().action(), Action::PUT);

    let sum = |origin, target| Transfer::new(Some(Op::Sum), Some(origin), None, target);
    let message = "accumulate needs one element type, but a layout mixes several";
    assert_refused(sum(ints, mixed), ErrorClass::Type, message);
    let message = "accumulate has i32 elements at the origin but f32 at the target";
    assert_refused(sum(ints, floats), ErrorClass::Type, message);
    let xor = Transfer::new(Some(Op::Bxor), Some(floats), None, floats);
    assert_refused(xor, ErrorClass::Op, "bxor is not defined on f32 elements");
}

/// A piece of whole elements, and their size.
fn random_piece(rng: &mut Rng) -> (Piece, u64) {
    let unit = pick(rng, &[1, 2, 8, 12]);
    let [target, origin, result] =
        [1000, 1 << 40, 1 << 50].map(|start| Blocks { start, stride: rng.i64(-70..70) });
    (Piece { len: unit * rng.u64(1..6), count: rng.u64(1..9), target, origin, result }, unit)
}

fn assert_same_bytes(parts: &[Piece], whole: Piece) {
    let sides: [fn(&Piece) -> Blocks; 3] = [|it| it.target, |it| it.origin, |it| it.result];
    sides.into_iter().for_each(|side| assert_eq!(visited(parts, side), visited(&[whole], side)));
}

#[test]
fn cutting_to_a_size_loses_no_byte_and_splits_no_element() {
    for_seeds(5_000, |rng| {
        let (piece, unit) = random_piece(rng);
        let (mut cutter, mut parts) = (piece.cut(unit), Vec::new());
        while let Some(next) = cutter.next_byte() {
            let room = rng.u64(..6 * unit);
            let part = cutter.take(room);
            assert_eq!(part.is_some(), room >= unit);
            assert!(part.is_none_or(|part| part.bytes() <= room && part.target.start == next));
            parts.extend(part);
        }
        assert_eq!(cutter.take(u64::MAX), None);
        assert_whole_elements(&parts, unit);
        assert_same_bytes(&parts, piece);
    });
}

#[test]
fn cutting_to_a_range_takes_only_bytes_inside_it() {
    for_seeds(5_000, |rng| {
        let (piece, unit) = random_piece(rng);
        let (mut cutter, mut parts) = (piece.cut(unit), Vec::new());
        while let Some(next) = cutter.next_byte() {
            let range = next + 5 - rng.u64(..150)..next + rng.u64(..150);
            let part = cutter.take_within(range.clone());
            assert_eq!(part.is_some(), range.start <= next && next + unit <= range.end);
            assert!(visited(part.as_slice(), |it| it.target).iter().all(|at| range.contains(at)));
            parts.extend(part);
        }
        assert_whole_elements(&parts, unit);
        assert_same_bytes(&parts, piece);
    });
}

#[test]
fn a_piece_lies_within_a_range_only_if_no_block_leaves_or_wraps() {
    for_seeds(20_000, |rng| {
        let start = pick(rng, &[0, 5, 50, 1 << 62, 1 << 63, u64::MAX - 3]);
        let stride = pick(rng, &[0, 9, -9, 1 << 62, -1 << 62, i64::MAX, i64::MIN]);
        let (len, count) = (pick(rng, &[1, 5, 50, u64::MAX]), rng.u64(1..7));
        let range = pick(rng, &[0, 5])..pick(rng, &[5, 55, 100, i64::MAX as u64]);
        let target = Blocks { start, stride };
        let piece = Piece { len, count, target, origin: target, result: target };

        let mut starts =
            (0..count.into()).map(|i: i128| i128::from(start) + i * i128::from(stride));
        let inside =
            starts.all(|at| at >= range.start.into() && at + i128::from(len) <= range.end.into());
        assert_eq!(piece.lies_within(range.clone()), inside, "{piece:?} in {range:?}");
    });
}
