//! C = A B on distributed matrices, with the work shared out by a counter.
//!
//! A task multiplies one block of A by one of B, and adds the product to C. A unit takes the next
//! task with a fetch-and-add, so fast units take more. Blocks need not line up with who has which
//! elements: here the three matrices are distributed in three different ways.
//!
//!     cargo run --release --example matmul -- --size 1000 --ranks 4

use std::time::Instant;

use farside::global::Spread::{Block, Cyclic, Whole};
use farside::global::Team;
use farside::{Job, Op};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The side of a task's blocks.
const SIDE: usize = 96;

// Small integers, so that every sum is exact in whatever order it is added up.
fn a_at([row, column]: [usize; 2]) -> f64 {
    ((row * 7 + column * 3) % 11) as f64 - 5.0
}

fn b_at([row, column]: [usize; 2]) -> f64 {
    ((row * 5 + column * 2) % 13) as f64 - 6.0
}

/// The product of two dense, row-major blocks that have `inner` columns and `inner` rows.
fn multiply(a: &[f64], b: &[f64], inner: usize) -> Vec<f64> {
    let width = b.len() / inner;
    let mut product = vec![0.0; a.len() / inner * width];
    for (sums, a_row) in product.chunks_mut(width).zip(a.chunks(inner)) {
        for (factor, b_row) in a_row.iter().zip(b.chunks(width)) {
            sums.iter_mut().zip(b_row).for_each(|(sum, b)| *sum += factor * b);
        }
    }
    product
}

/// Multiplies two matrices of `size` by `size`.
pub fn run(job: &Job, size: usize) -> Result<()> {
    let team = Team::with_pool(job, 0)?;
    let a = team.array([size, size], [Block, Whole])?;
    let b = team.array([size, size], [Whole, Cyclic])?;
    let c = team.array([size, size], [Block, Block])?;
    let next_task = team.allocate::<usize>(1)?;
    a.fill_with(a_at);
    b.fill_with(b_at);
    team.barrier()?;

    let (started, blocks, mut done) = (Instant::now(), size.div_ceil(SIDE), 0usize);
    let span = |block: usize| block * SIDE..size.min((block + 1) * SIDE);
    loop {
        let task = team.fetch_and_op(1, Op::Sum, next_task.on(0))?;
        if task >= blocks.pow(3) {
            break;
        }
        let (i, j, k) = (task % blocks, task / blocks % blocks, task / blocks / blocks);
        let (left, right) = (a.to_vec([span(i), span(k)])?, b.to_vec([span(k), span(j)])?);
        c.accumulate([span(i), span(j)], &multiply(&left, &right, span(k).len()), Op::Sum)?;
        done += 1;
    }
    let done = team.all_gather(done)?;
    let seconds = started.elapsed().as_secs_f64();

    // Each unit works out its own tile of C again, straight from the formulas.
    let expected = |[i, j]: [usize; 2]| (0..size).map(|k| a_at([i, k]) * b_at([k, j])).sum::<f64>();
    let tile = c.indices().zip(c.view().to_vec());
    let wrong = tile.filter(|&(index, found)| found != expected(index)).count();
    let wrong: usize = team.all_gather(wrong)?.iter().sum();
    if wrong != 0 {
        return Err(format!("{wrong} elements of the product are wrong").into());
    }
    if team.unit() == 0 {
        let rate = 2e-9 * (size as f64).powi(3) / seconds;
        println!("{size} x {size} in {seconds:.3} s, {rate:.1} GFLOP/s; tasks by unit: {done:?}");
        println!("every element of the product is right");
    }
    Ok(())
}

fn main() -> Result<()> {
    let (mut ranks, mut size) = (std::thread::available_parallelism()?.get().clamp(2, 4), 600);
    for option in std::env::args().skip(1).collect::<Vec<_>>().chunks(2) {
        match (option[0].as_str(), option.get(1).and_then(|value| value.trim().parse().ok())) {
            ("--ranks" | "-n", Some(number @ 1..)) => ranks = number,
            ("--size", Some(number @ 1..)) => size = number,
            _ => return Err("usage: matmul [--size ROWS] [--ranks RANKS], each above 0".into()),
        }
    }
    run(&Job::launch(ranks)?, size)
}
