//! The edit distance of two texts, as a wavefront that notified puts carry from unit to unit.
//!
//! Each unit has a strip of the table's columns, and needs its left neighbour's last column. That
//! comes a few rows at a time, so all units work at once, each a step behind the one before. One
//! message carries each piece and says that it is there: no flush, no flag and no barrier.
//!
//!     cargo run --release --example pipeline -- --size 20000 --ranks 4

use std::ops::Range;
use std::time::Instant;

use farside::Job;
use farside::global::Team;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The rows in one hand-off.
const ROWS: usize = 32;

/// `len` letters that follow from `seed`.
fn text(len: usize, seed: u64) -> Vec<u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let states = std::iter::successors(Some(seed), next).skip(1);
    states.map(|state| b"ACGT"[(state >> 62) as usize]).take(len).collect()
}

/// Some of the table's columns, at the last row that has been worked out.
struct Strip<'a> {
    letters: &'a [u8],
    /// It begins with the cell to the left of the strip.
    row: Vec<usize>,
}

impl<'a> Strip<'a> {
    fn new(across: &'a [u8], columns: Range<usize>) -> Self {
        Self { row: (columns.start..=columns.end).collect(), letters: &across[columns] }
    }

    /// Works out the row of `letter`, given the cell to its `left`, and returns its last cell.
    fn advance(&mut self, letter: u8, mut left: usize) -> usize {
        let mut diagonal = std::mem::replace(&mut self.row[0], left);
        for (cell, &other) in self.row[1..].iter_mut().zip(self.letters) {
            left = (diagonal + usize::from(letter != other)).min(*cell + 1).min(left + 1);
            diagonal = std::mem::replace(cell, left);
        }
        left
    }
}

/// Compares two texts of `size` letters.
pub fn run(job: &Job, size: usize) -> Result<()> {
    let team = Team::with_pool(job, 0)?;
    let (unit, units) = (team.unit(), team.units());
    // The left neighbour's last column, and how many pieces of it have come.
    let (inbox, arrived) = (team.allocate::<usize>(size)?, team.allocate::<u64>(1)?);
    let (down, across) = (text(size, 1), text(size, 2));
    let mut strip = Strip::new(&across, unit * size / units..(unit + 1) * size / units);
    team.barrier()?;

    let (started, mut distance) = (Instant::now(), 0);
    for (piece, letters) in down.chunks(ROWS).enumerate() {
        let first = piece * ROWS;
        let mut column: Vec<usize> = (first + 1..).take(letters.len()).collect();
        if unit > 0 {
            team.wait_for(arrived.own(), piece as u64 + 1)?;
            team.get(&mut column, inbox.own().add(first))?;
        }
        for (cell, &letter) in column.iter_mut().zip(letters) {
            distance = strip.advance(letter, *cell);
            *cell = distance;
        }
        if unit + 1 < units {
            team.put_notify(&column, inbox.on(unit + 1).add(first), arrived.on(unit + 1))?;
        }
    }
    let distance = team.all_gather(distance)?[units - 1];
    let seconds = started.elapsed().as_secs_f64();

    if unit == 0 {
        let mut whole = Strip::new(&across, 0..size);
        let serial = (1..).zip(down).fold(0, |_, (row, letter)| whole.advance(letter, row));
        if distance != serial {
            return Err(
                format!("the distance is {distance}, but a serial run finds {serial}").into()
            );
        }
        let hand_offs = size.div_ceil(ROWS) * (units - 1);
        println!(
            "{size} x {size} cells on {units} units in {seconds:.3} s, with {hand_offs} hand-offs"
        );
        println!("the edit distance is {distance}, as in a serial run");
    }
    Ok(())
}

fn main() -> Result<()> {
    let (mut ranks, mut size) = (std::thread::available_parallelism()?.get().clamp(2, 4), 10_000);
    for option in std::env::args().skip(1).collect::<Vec<_>>().chunks(2) {
        match (option[0].as_str(), option.get(1).and_then(|value| value.trim().parse().ok())) {
            ("--ranks" | "-n", Some(number @ 1..)) => ranks = number,
            ("--size", Some(number @ 1..)) => size = number,
            _ => {
                return Err("usage: pipeline [--size LETTERS] [--ranks RANKS], each above 0".into());
            }
        }
    }
    run(&Job::launch(ranks)?, size)
}
