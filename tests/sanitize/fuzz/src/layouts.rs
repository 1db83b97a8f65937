//! Layouts built from one another with any figures, against a plain list of their bytes' offsets.

use farside_core::Element;
use farside_core::layout::{Dimension, Layout, Node, Run, View};
use farside_core::transfer::{Piece, Side, Transfer, Walkable};

use crate::input::Input;

/// The most bytes that are listed.
const LISTED: u64 = 512;

/// A layout, and unless it is large, the offset of each byte in order.
struct Built(Layout<Vec<Node>>, Option<Vec<i128>>);

impl Built {
    /// The offsets of `count` copies from `offset`.
    fn copies(&self, offset: i64, count: u64) -> Option<Vec<i128>> {
        let (bytes, extent) = (self.1.as_ref()?, i128::from(self.0.extent()));
        let count = if bytes.is_empty() { 0 } else { count };
        (count.checked_mul(bytes.len() as u64)? <= LISTED).then(|| {
            let starts = (0..count).map(|copy| i128::from(offset) + i128::from(copy) * extent);
            starts.flat_map(|start| bytes.iter().map(move |byte| start + byte)).collect()
        })
    }
}

/// A layout that compiles has the bytes that it should, all within its footprint, which is what
/// range checks believe. So do the pieces of a transfer.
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
            Some(Built(layout, row.copies(start as i64 * row.0.extent(), len)))
        }
        _ => {
            let parts: Vec<_> = (0..input.below(5))
                .map(|_| (input.signed(24), input.number(4), any(input)))
                .collect();
            let views = parts.iter().map(|&(offset, count, part)| (offset, count, part.0.view()));
            let layout = Layout::concat(views, Vec::new()).ok()?;
            let bytes = parts.iter().map(|&(offset, count, part)| part.copies(offset, count));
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

fn transfer(origin: &Built, target: &Built, input: &mut Input<'_>) {
    let counts = [input.number(4), input.number(40)];
    let [from, to] = [(origin, counts[0]), (target, counts[1])].map(|(built, count)| Side {
        start: 0,
        count,
        layout: built.0.view(),
    });
    let Ok(put) = Transfer::new(None, Some(from), None, to) else { return };
    let (Some(from), Some(to)) = (origin.copies(0, counts[0]), target.copies(0, counts[1])) else {
        return;
    };
    let expected: Vec<_> = from.into_iter().zip(to).collect();
    let pairs = |Piece { len, count, origin, target, .. }| {
        let [from, to] = [origin, target].map(|side| {
            offsets(Run { offset: side.start as i64, len, count, stride: side.stride })
        });
        from.zip(to)
    };
    assert_eq!(put.pieces().flat_map(pairs).collect::<Vec<_>>(), expected);
    let mut walked = Vec::new();
    let Ok(()) = (&put).try_each::<std::convert::Infallible>(0, |&piece| {
        walked.extend(pairs(piece));
        Ok(())
    });
    assert_eq!(walked, expected);
}
