//! Layouts built from one another with any figures, against a plain list of their bytes' offsets.

use std::collections::BTreeSet;
use std::convert::Infallible;

use farside_core::Element;
use farside_core::apply::copy_piece;
use farside_core::layout::{Dimension, Layout, Node, Run, View};
use farside_core::transfer::{Kind, Packing, Side, Step, Transfer, Walkable};

use crate::input::Input;

/// The most bytes of a layout that are listed, and of a transfer: more than the core packs at once.
const LISTED: u64 = 512;
const MOVED: u64 = 20_000;

/// A layout, and unless it is large, the offset of each byte in order.
struct Built(Layout<Vec<Node>>, Option<Vec<i128>>);

impl Built {
    fn side(&self, count: u64, start: u64) -> Side<'_> {
        Side { start, count, layout: self.0.view() }
    }

    /// The offsets of `count` copies from `offset`, unless there are more than `most`.
    fn copies(&self, offset: i64, count: u64, most: u64) -> Option<Vec<i128>> {
        let (bytes, extent) = (self.1.as_ref()?, i128::from(self.0.extent()));
        let count = if bytes.is_empty() { 0 } else { count };
        (count.checked_mul(bytes.len() as u64)? <= most).then(|| {
            let starts = (0..count).map(|copy| i128::from(offset) + i128::from(copy) * extent);
            starts.flat_map(|start| bytes.iter().map(move |byte| start + byte)).collect()
        })
    }
}

/// A layout that compiles has the bytes that it should, all within its footprint, which is what
/// range checks believe. A transfer moves just those.
pub fn fuzz(data: &[u8]) {
    let input = &mut Input(data);
    let element = |element: Element| {
        let layout = View::element(element).store(<[Node]>::to_vec);
        Built(layout, Some((0..element.size() as i128).collect()))
    };
    let mut all = vec![element(Element::Byte), element(input.pick(Element::ALL))];
    for _ in 0..7 {
        all.extend(build(&all, input).inspect(check));
    }
    let [origin, target] = [(); 2].map(|()| &all[all.len() - 1 - input.below(all.len()) / 2]);
    transfer(origin, target, input);
}

fn build(all: &[Built], input: &mut Input<'_>) -> Option<Built> {
    let any = |input: &mut Input<'_>| &all[input.below(all.len())];
    match input.below(4) {
        0 => {
            let Built(layout, bytes) = any(input);
            Some(Built(layout.clone().with_extent(input.signed(16)), bytes.clone()))
        }
        1 => {
            let (row, start, len) = (any(input), input.number(3), input.number(4));
            let size = start.wrapping_add(len).wrapping_add(input.number(3));
            let layout = row.0.clone().subarray([Dimension { size, start, len }]).ok()?;
            assert_eq!(i128::from(layout.extent()), i128::from(size) * i128::from(row.0.extent()));
            Some(Built(layout, row.copies(start as i64 * row.0.extent(), len, LISTED)))
        }
        _ => {
            let usual = input.pick(&[4, 4, 24]);
            let parts: Vec<_> = (0..input.below(5))
                .map(|_| (input.signed(24), input.number(usual), any(input)))
                .collect();
            let views = parts.iter().map(|&(offset, count, part)| (offset, count, part.0.view()));
            let layout = Layout::concat(views, Vec::new()).ok()?;
            let bytes =
                parts.iter().map(|&(offset, count, part)| part.copies(offset, count, LISTED));
            Some(Built(layout, bytes.collect::<Option<Vec<_>>>().map(|parts| parts.concat())))
        }
    }
}

fn offsets(Run { offset, len, count, stride }: Run) -> impl Iterator<Item = i128> {
    let starts =
        (0..count).map(move |block| offset.wrapping_add(stride.wrapping_mul(block as i64)));
    starts.flat_map(move |start| (0..len).map(move |byte| i128::from(start) + i128::from(byte)))
}

fn check(Built(layout, bytes): &Built) {
    let (view, footprint) = (layout.view(), layout.footprint());
    for Run { offset, len, count, stride } in view.cursor(1).take(LISTED as usize) {
        let ends = [0, count - 1].map(|i| i128::from(offset) + i128::from(stride) * i128::from(i));
        let room = footprint.low.into()..=i128::from(footprint.high) - i128::from(len);
        assert!(ends.iter().all(|end| room.contains(end)), "a run leaves {layout:?}");
    }
    if let Some(bytes) = bytes {
        assert_eq!(&view.cursor(1).flat_map(offsets).collect::<Vec<_>>(), bytes, "{layout:?}");
        assert_eq!(footprint.size, bytes.len() as u64);
    }
}

/// Puts and gets by each way of walking, between buffers that hold just the footprints.
fn transfer(source: &Built, destination: &Built, input: &mut Input<'_>) {
    let usual = input.pick(&[4, 4, 40, 1000]);
    let (count, spare) = (input.number(usual), input.number(2));
    let bytes = count.saturating_mul(source.0.footprint().size);
    let counts =
        [count, bytes.div_ceil(destination.0.footprint().size.max(1)).saturating_add(spare)];
    let _ =
        Transfer::new(None, Some(source.side(counts[0], 0)), None, destination.side(counts[1], 0));
    let (Some(from), Some(to)) =
        (Buffer::new(source, counts[0]), Buffer::new(destination, counts[1]))
    else {
        return;
    };
    let kind = input.pick(&[Kind::Put, Kind::Get]);
    // Where the blocks of a result overlap, any of them may come last.
    let distinct = || to.places.iter().collect::<BTreeSet<_>>().len() == to.places.len();
    if from.places.len() > to.places.len() || (kind == Kind::Get && !distinct()) {
        return;
    }
    let mut expected = to.bytes.clone();
    from.places.iter().zip(&to.places).for_each(|(&from_at, &at)| expected[at] = !(from_at as u8));

    for way in 0..4 {
        let mut data: Vec<_> = from.bytes.iter().map(|byte| !byte).collect();
        let mut found = to.bytes.clone();
        let start = |bytes: &mut [u8], low: i64| {
            (bytes.as_mut_ptr().expose_provenance() as u64).wrapping_sub(low as u64)
        };
        let source = source.side(counts[0], start(&mut data, from.low));
        let destination = destination.side(counts[1], start(&mut found, to.low));
        let transfer = match kind {
            Kind::Put => Transfer::new(None, Some(source), None, destination),
            _ => Transfer::new(None, None, Some(destination), source),
        };
        let transfer = &transfer.expect("both footprints exist, and the data fits");
        // SAFETY: each buffer holds its footprint. That no piece leaves it is what is being tested.
        unsafe {
            let step = |step: Step<'_>| {
                step.try_each(|piece| {
                    copy_piece(kind, piece);
                    Ok::<_, Infallible>(())
                })
            };
            match way {
                0 => transfer.copy(kind, 0),
                1 => transfer.pieces().for_each(|piece| copy_piece(kind, &piece)),
                2 => _ = transfer.try_each_step(0, Packing::Pieces, step),
                _ => _ = transfer.try_each_step(0, Packing::Records, step),
            }
        }
        assert!(found == expected, "way {way} of a {kind}: {transfer:?}");
    }
}

/// The memory under some copies of a layout, and where in that each of their bytes is.
struct Buffer {
    bytes: Vec<u8>,
    low: i64,
    places: Vec<usize>,
}

impl Buffer {
    /// Unless it would be large.
    fn new(built: &Built, count: u64) -> Option<Self> {
        let footprint = built.0.footprint().repeated(0, count, built.0.extent()).ok()?;
        let offsets = built.copies(0, count, MOVED).filter(|_| footprint.span() <= 8 * MOVED)?;
        let places = offsets.iter().map(|offset| (offset - i128::from(footprint.low)) as usize);
        let bytes = (0..footprint.span()).map(|index| index as u8).collect();
        Some(Self { bytes, low: footprint.low, places: places.collect() })
    }
}
