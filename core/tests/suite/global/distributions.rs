//! Distributions against dealing the indices out one by one.

use std::array;
use std::collections::BTreeMap;

use farside_core::global::Error;
use farside_core::global::distribution::{Distribution, Run, Slice, Spread};

use crate::support::{for_seeds, pick};

/// Every combination of one item from each list, the last varying fastest.
fn combinations<T: Copy>([a, b, c]: [Vec<T>; 3]) -> Vec<[T; 3]> {
    let pairs = a.iter().flat_map(|&a| b.iter().map(move |&b| (a, b)));
    pairs.flat_map(|(a, b)| c.iter().map(move |&c| [a, b, c])).collect()
}

/// Each of a slice's places in the tile, with its place in the section.
fn places(slice: Slice) -> Vec<(usize, usize)> {
    let each = |Run { start, count, len, stride }| {
        (0..count).flat_map(move |run| start + run * stride..start + run * stride + len)
    };
    let in_section: Vec<usize> = slice.runs.into_iter().flat_map(each).collect();
    assert!(!in_section.is_empty() && in_section.len() == slice.local.len());
    slice.local.zip(in_section).collect()
}

#[test]
fn every_element_has_one_place_and_every_section_is_covered_once() {
    for_seeds(1500, |rng| {
        let (shape, units) = ([(); 3].map(|()| rng.usize(..12)), rng.usize(1..13));
        let spreads = [(); 3].map(|()| {
            let blocks = Spread::BlockCyclic(rng.usize(1..5));
            pick(rng, &[Spread::Whole, Spread::Block, Spread::Cyclic, blocks])
        });
        let distribution = Distribution::new(shape, spreads, units).unwrap();
        let grid = distribution.grid();
        let used = if spreads == [Spread::Whole; 3] { 1 } else { units };
        assert_eq!(grid.iter().product::<usize>(), used);

        let mut tiles = vec![Vec::new(); units];
        for index in combinations(shape.map(|len| (0..len).collect())) {
            let [a, b, c] = array::from_fn(|d| match spreads[d] {
                Spread::Whole => 0,
                Spread::Block => index[d] / shape[d].div_ceil(grid[d]),
                Spread::Cyclic => index[d] % grid[d],
                Spread::BlockCyclic(block) => index[d] / block % grid[d],
            });
            let unit = (a * grid[1] + b) * grid[2] + c;
            assert_eq!(distribution.locate(index), Ok((unit, tiles[unit].len())));
            tiles[unit].push(index);
        }
        for (unit, tile) in tiles.iter().enumerate() {
            assert!(distribution.indices(unit).eq(tile.iter().copied()));
            assert_eq!(distribution.tile(unit).iter().product::<usize>(), tile.len());
            assert!(tile.len() <= tiles[0].len());
        }

        let section = shape.map(|len| {
            let start = rng.usize(..=len / 2);
            start..rng.usize(start..=len)
        });
        let mut found = BTreeMap::new();
        for (unit, slices) in distribution.shares(section.clone()).unwrap() {
            let [_, rows, columns] = distribution.tile(unit);
            for [a, b, c] in combinations(slices.map(places)) {
                let index = tiles[unit][(a.0 * rows + b.0) * columns + c.0];
                assert_eq!(index, array::from_fn(|d| section[d].start + [a.1, b.1, c.1][d]));
                assert_eq!(found.insert(index, unit), None);
            }
        }
        assert!(found.into_keys().eq(combinations(section.map(Iterator::collect))));
    });
}

#[test]
fn the_grid_follows_the_shape() {
    let grid = |shape, units| Distribution::new(shape, [Spread::Block; 2], units).unwrap().grid();
    assert_eq!(
        [grid([60, 60], 12), grid([60, 60], 5), grid([4, 900], 4)],
        [[3, 4], [5, 1], [1, 4]]
    );
}

#[test]
fn impossible_arrays_and_sections_are_refused() {
    let block = [Spread::Block; 2];
    assert_eq!(Distribution::new([1 << 32; 2], block, 2), Err(Error::TooManyElements));
    let empty = [Spread::Block, Spread::BlockCyclic(0)];
    assert_eq!(Distribution::new([4, 4], empty, 2), Err(Error::EmptyBlock { dimension: 1 }));
    for grid in [[0, 2], [2, 2]] {
        let refusal = Error::BadGrid { grid: grid[0] * grid[1], units: 3 };
        assert_eq!(Distribution::on_grid([4, 4], block, grid, 3), Err(refusal));
    }
    let matrix = Distribution::new([4, 6], block, 2).unwrap();
    assert_eq!(
        matrix.shares([0..4, 2..7]).err().unwrap().to_string(),
        "2..7 is not within dimension 1, whose length is 6"
    );
    assert!(matrix.locate([usize::MAX, 0]).is_err());
}
