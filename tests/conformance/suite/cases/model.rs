//! Seeded random operations with nested layouts, against a plain model of memory.

use farside::epoch::Passive;
use farside::{Epoch, Layout, Op};
use fastrand::Rng;

use crate::harness::{Case, Flavor, Result, Target, World, same};

pub fn cases() -> Vec<Case> {
    vec![Case::each(Flavor::TYPED, random_operations_match_the_model)]
}

/// The elements that each origin has to itself at each target. It spans several stripes and batches.
pub const LANE: usize = 12_000;

/// A layout, and the offsets that it should touch in order. None is there twice.
struct Pattern {
    layout: Layout<u32>,
    offsets: Vec<isize>,
}

impl Pattern {
    fn low(&self) -> isize {
        self.offsets.iter().copied().min().unwrap_or(0)
    }

    fn span(&self) -> isize {
        self.offsets.iter().copied().max().unwrap_or(0) + 1 - self.low()
    }

    fn moved(&self, by: isize) -> impl Iterator<Item = isize> {
        self.offsets.iter().map(move |offset| offset + by)
    }

    /// Any pattern that fits a lane.
    fn random(rng: &mut Rng) -> farside::Result<Self> {
        loop {
            let depth = rng.usize(..5);
            let pattern = Self::nested(rng, depth)?;
            if pattern.span() <= LANE as isize {
                return Ok(pattern);
            }
        }
    }

    fn nested(rng: &mut Rng, depth: usize) -> farside::Result<Self> {
        if depth == 0 {
            return Self::leaf(rng);
        }
        let inner = Self::nested(rng, depth - 1)?;
        if rng.bool() {
            let stride = (inner.span() + rng.isize(0..4)) * if rng.bool() { 1 } else { -1 };
            let count = rng.usize(1..6);
            let offsets = (0..count as isize).flat_map(|copy| inner.moved(copy * stride));
            return Ok(Self {
                layout: inner.layout.repeat(count, stride)?,
                offsets: offsets.collect(),
            });
        }
        // A second part below the first, which gives a negative lower bound.
        let other = Self::leaf(rng)?;
        let shift = inner.low() - other.low() - other.span() - rng.isize(0..3);
        let layout = Layout::concat([(0, &inner.layout), (shift, &other.layout)])?;
        Ok(Self { layout, offsets: inner.moved(0).chain(other.moved(shift)).collect() })
    }

    fn leaf(rng: &mut Rng) -> farside::Result<Self> {
        if rng.u8(..4) != 0 {
            let longest = [1, 1, 4, 4, 40, 40, 5000][rng.usize(..7)];
            let len = rng.usize(1..=longest);
            return Self::of_len(rng, len);
        }
        let sizes = [rng.usize(1..5), rng.usize(1..6), rng.usize(1..9)];
        let ranges = sizes.map(|size| {
            let start = rng.usize(..size);
            start..rng.usize(start..size) + 1
        });
        let inside = |&at: &usize| {
            let index = [at / sizes[2] / sizes[1], at / sizes[2] % sizes[1], at % sizes[2]];
            ranges.iter().zip(&index).all(|(range, index)| range.contains(index))
        };
        let offsets = (0..sizes.iter().product()).filter(inside).map(|at| at as isize).collect();
        Ok(Self { layout: Layout::subarray(sizes, ranges)?, offsets })
    }

    /// A contiguous, strided or indexed pattern of `len` elements, none at a negative offset.
    fn of_len(rng: &mut Rng, len: usize) -> farside::Result<Self> {
        let each = 0..len as isize;
        let (layout, offsets) = match rng.u8(..4) {
            0 => (Layout::contiguous(len)?, each.collect()),
            1 => (Layout::strided(len, 1, 2)?, each.map(|at| 2 * at).collect()),
            2 => (Layout::strided(len, 1, -1)?.shifted(each.end - 1)?, each.rev().collect()),
            _ => {
                let (mut blocks, mut taken, mut at) = (Vec::new(), 0, 0);
                while taken < len {
                    let block = rng.usize(1..=(len - taken).min(2 + len / 8));
                    blocks.push((at, block));
                    (taken, at) = (taken + block, at + block as isize + rng.isize(0..3));
                }
                rng.shuffle(&mut blocks);
                let offsets = blocks.iter().flat_map(|&(at, len)| at..at + len as isize).collect();
                (Layout::indexed(blocks)?, offsets)
            }
        };
        Ok(Self { layout, offsets })
    }

    /// Random elements for a pattern from [`of_len`](Self::of_len) to pick from.
    fn buffer(&self, rng: &mut Rng) -> Vec<u32> {
        (0..self.low() + self.span()).map(|_| rng.u32(..)).collect()
    }
}

/// An operation, and what it does.
type Rule = (Op, fn(u32, u32) -> u32);

const RULES: [Rule; 6] = [
    (Op::Replace, |_, new| new),
    (Op::NoOp, |old, _| old),
    (Op::Sum, u32::wrapping_add),
    (Op::Prod, u32::wrapping_mul),
    (Op::Max, u32::max),
    (Op::Bxor, |old, new| old ^ new),
];

/// Does one operation on a lane of `rank`, whose element `index` is at `disp(index)`, and on `model`.
pub fn step(
    rng: &mut Rng,
    epoch: &Epoch<'_, u32, Passive>,
    rank: usize,
    disp: impl Fn(usize) -> usize,
    model: &mut [u32],
) -> farside::Result<()> {
    let (target, shift) = {
        let pattern = Pattern::random(rng)?;
        let shift = rng.isize(0..=LANE as isize - pattern.span()) - pattern.low();
        (pattern, shift)
    };
    // A displacement cannot be negative, so the layout takes that part of the shift.
    let (disp, to) = (disp(shift.max(0) as usize), &target.layout.shifted(shift.min(0))?);
    let len = target.offsets.len();
    let (origin, into) = (Pattern::of_len(rng, len)?, Pattern::of_len(rng, len)?);
    let (data, mut result) = (origin.buffer(rng), into.buffer(rng));
    let (from, mut expected) = (&origin.layout, result.clone());

    let (sends_only, atomic) = (rng.bool(), rng.bool());
    let (op, rule) = RULES[match (atomic, sends_only) {
        (false, _) => usize::from(!sends_only),
        (true, true) => [0, 2, 3, 4, 5][rng.usize(..5)],
        (true, false) => rng.usize(..RULES.len()),
    }];
    // Only accumulates are ordered among themselves.
    let order = || if atomic { Ok(()) } else { epoch.flush(rank) };
    order()?;
    match (atomic, sends_only) {
        (false, true) => epoch.put_with(&data, from, rank, disp, to)?,
        (false, false) => epoch.get_with(&mut result, &into.layout, rank, disp, to)?,
        (true, true) => epoch.accumulate_with(&data, from, op, rank, disp, to)?,
        (true, false) => epoch.get_accumulate_with(
            (&data, from),
            (&mut result, &into.layout),
            op,
            rank,
            disp,
            to,
        )?,
    }
    order()?;

    for (index, at) in target.moved(shift).enumerate() {
        let element = &mut model[at as usize];
        if !sends_only {
            expected[into.offsets[index] as usize] = *element;
        }
        *element = rule(*element, data[origin.offsets[index] as usize]);
    }
    same(&result, &expected, format_args!("{op} (atomic: {atomic}) with {to:?}"));
    Ok(())
}

fn random_operations_match_the_model(world: &World, flavor: Flavor) -> Result {
    let (ranks, lane) = (world.size(), LANE * world.rank());
    let (mut window, parts) = flavor.window::<u32>(world, LANE * ranks)?;
    let mut rng = Rng::with_seed((100 * flavor as usize + 10 * ranks + world.rank()) as u64);
    let mut models = vec![vec![0; LANE]; ranks];
    for target in Target::ALL {
        world.with_target(target, || {
            window.lock_all(|epoch| {
                (0..160 / ranks).try_for_each(|_| {
                    let rank = if rng.bool() { 0 } else { rng.usize(..ranks) };
                    step(&mut rng, epoch, rank, |at| parts.at(rank, lane + at), &mut models[rank])
                })
            })
        })?;
    }

    // What each owner sees with plain loads is what each origin believes.
    let digest = |lane: &[u32]| {
        lane.iter().fold(0u64, |sum, &x| sum.wrapping_mul(31).wrapping_add(x.into()))
    };
    let lanes: Vec<u64> = parts.local(&mut window)?.chunks(LANE).map(digest).collect();
    for (rank, model) in models.iter().enumerate() {
        let believed = world.all_gather(digest(model))?;
        assert!(rank != world.rank() || lanes == believed, "rank {rank} differs from the model");
    }
    Ok(())
}
