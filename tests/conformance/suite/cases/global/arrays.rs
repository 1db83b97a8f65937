//! Distributed arrays against a plain one.

use std::ops::Range;

use farside::ErrorClass::{Arg, Count, RmaRange};
use farside::Op;
use farside::global::Array;
use farside::global::Spread::{Block, BlockCyclic, Cyclic, Whole};

use super::team;
use crate::harness::{Case, Flavor, Result, World, refused, same};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(&[Flavor::Allocate], any_section_of_any_distribution_matches_a_plain_array)
            .at(&[1, 2, 4, 6]),
        Case::once(a_section_is_one_operation_on_each_unit_that_has_some).at(&[4]),
        Case::once(wrong_sections_are_refused).at(&[2]),
    ]
}

/// The row-major place of each element of `section`.
fn places(shape: &[usize], section: &[Range<usize>]) -> Vec<usize> {
    shape.iter().zip(section).fold(vec![0], |outer, (len, range)| {
        outer.iter().flat_map(|place| range.clone().map(move |index| place * len + index)).collect()
    })
}

/// Every unit draws the same steps, and applies them all to its model.
fn exercise<const N: usize>(
    world: &World,
    team: &farside::global::Team,
    array: Array<u32, N>,
) -> Result {
    let (shape, mut rng) = (array.shape(), fastrand::Rng::with_seed(3));
    let place = |index: [usize; N]| places(&shape, &index.map(|at| at..at + 1))[0];
    let mut model: Vec<u32> = (0..shape.iter().product::<usize>() as u32).collect();
    array.fill_with(|index| place(index) as u32);
    for step in 0..12 {
        let [written, read] = [(); 2].map(|()| {
            shape.map(|len| {
                let start = rng.usize(..=len / 2);
                start..rng.usize(start..=len)
            })
        });
        let data: Vec<(usize, u32)> =
            places(&shape, &written).into_iter().map(|at| (at, rng.u32(..99))).collect();
        let values: Vec<u32> = data.iter().map(|&(_, value)| value).collect();
        team.barrier()?;
        if step % 2 == 0 {
            array.accumulate(written, &values, Op::Sum)?;
            data.iter().for_each(|&(at, value)| model[at] += value * world.size() as u32);
        } else {
            if step / 2 % world.size() == world.rank() {
                array.put(written, &values)?;
            }
            data.iter().for_each(|&(at, value)| model[at] = value);
        }
        world.barrier()?;
        let expected: Vec<u32> = places(&shape, &read).into_iter().map(|at| model[at]).collect();
        same(&array.to_vec(read)?, &expected, format_args!("{:?}", array.distribution()));
    }
    for (index, found) in array.indices().zip(array.view().to_vec()) {
        assert_eq!((found, team.load(array.at(index)?)?), (model[place(index)], found));
    }
    assert_eq!(world.sum(array.view().len() as u64)?, model.len() as u64);
    Ok(())
}

fn any_section_of_any_distribution_matches_a_plain_array(world: &World, _: Flavor) -> Result {
    let team = team(world)?;
    for spread in [Whole, Block, Cyclic, BlockCyclic(3)] {
        exercise(world, &team, team.array([37], [spread])?)?;
        exercise(world, &team, team.array([11, 14], [spread, Block])?)?;
        exercise(world, &team, team.array([5, 6, 9], [Cyclic, spread, BlockCyclic(2)])?)?;
    }
    exercise(world, &team, team.array([1, 0], [Block; 2])?)?;
    exercise(world, &team, team.array_on_grid([9, 7], [Block; 2], [1, world.size().min(3)])?)
}

fn a_section_is_one_operation_on_each_unit_that_has_some(world: &World) -> Result {
    let team = team(world)?;
    let matrix = team.array::<u8, 2>([40, 40], [Block, BlockCyclic(3)])?;
    assert_eq!(matrix.distribution().grid(), [2, 2]);
    let operations = || {
        let all =
            farside::stats::variables().filter(|variable| variable.name().ends_with("_operations"));
        all.map(|variable| variable.read()).sum::<u64>()
    };
    for (section, owners) in
        [([1..39, 1..39], 4), ([0..20, 2..31], 2), ([21..40, 3..6], 1), ([5..5, 0..40], 0)]
    {
        let before = operations();
        matrix.to_vec(section)?;
        assert_eq!(operations() - before, owners);
    }
    Ok(())
}

fn wrong_sections_are_refused(world: &World) -> Result {
    let team = team(world)?;
    let matrix = team.array::<u8, 2>([4, 6], [Block; 2])?;
    let outside = "is not within dimension 1, whose length is 6";
    refused(matrix.put([0..1, 4..7], &[1; 3]), RmaRange, outside);
    refused(matrix.to_vec([0..4, 0..usize::MAX]), RmaRange, outside);
    refused(matrix.at([0, 6]), RmaRange, outside);
    refused(
        matrix.put([0..2, 0..6], &[1; 11]),
        Count,
        "11 elements does not match a section of [2, 6]",
    );
    assert_eq!(matrix.to_vec([0..4, 0..6])?, [0; 24]);
    let grid = team.array_on_grid::<u8, 2>([4, 6], [Block; 2], [2, 2]);
    refused(grid, Arg, "a grid of 4 units does not fit a team of 2");
    Ok(())
}
