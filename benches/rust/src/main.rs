//! The cells of `benches/mpi/cells.c`, `global.c` and `counted.c`, and some of `wide/`, through the
//! safe Rust API, with the same arguments, timing, checks and output.

#![forbid(unsafe_code)]

mod cells;
mod counted;
mod exposed;
mod global;
mod wide;

use std::error::Error;
use std::time::Instant;

use farside::global::Team;
use farside::{Job, Window};

use cells::{Bench, CELLS, Cell, Word};
use exposed::Flavor;

const ORIGIN: usize = 0;
const TARGET: usize = 1;
const USAGE: &str = "usage: farside run -n 2 farside-bench SECONDS|count FLAVOR/CELL...";

fn main() -> Result<(), Box<dyn Error>> {
    let job = Job::join()?;
    let mut arguments = std::env::args().skip(1);
    let first = arguments.next().filter(|_| job.size() == 2).ok_or(USAGE)?;
    if first == "count" {
        return arguments.try_for_each(|name| counted::run(&job, &name));
    }
    let budget = first.parse()?;
    for name in arguments {
        match measure_named(&job, &name, budget)? {
            _ if job.rank() != ORIGIN => {}
            Some([time, before, after]) => {
                println!("result {name} {time:.3} {before:.0} {after:.0}")
            }
            None => println!("result {name} wrong"),
        }
    }
    Ok(())
}

fn measure_named(job: &Job, name: &str, budget: f64) -> Result<Option<[f64; 3]>, Box<dyn Error>> {
    if let Some(cell) = wide::Cell::named(name) {
        let mut bench = wide::Bench::new(job, &cell)?;
        return Ok(measure(job, budget, cell.batch, |n| bench.batch(n))?);
    }
    let (flavor, cell) = name.split_once('/').ok_or(USAGE)?;
    let flavor = Flavor::named(flavor).ok_or("no such flavor")?;
    Ok(match CELLS.iter().find(|known| known.name == cell) {
        Some(cell) if cell.moves_reals() => measure_cell::<f64>(job, flavor, cell, budget)?,
        Some(cell) => measure_cell::<i64>(job, flavor, cell, budget)?,
        None => {
            let (cell, team) =
                (global::Cell::named(cell).ok_or("no such cell")?, Team::with_pool(job, 0)?);
            let mut bench = global::Bench::new(job, &team, matches!(flavor, Flavor::Create))?;
            measure(job, budget, cell.operations_per_turn(), |n| bench.batch(cell, n))?
        }
    })
}

/// The nanoseconds that a cache line takes to the other rank and back just now.
fn line_trip(job: &Job, yardstick: &mut Window<usize>) -> farside::Result<f64> {
    const TRIPS: u32 = 100;
    yardstick.fence(|epoch| {
        let line = epoch.view(ORIGIN)?;
        let bounce = |_| {
            let begin = Instant::now();
            for _ in 0..TRIPS {
                for spins in (1u32..).take_while(|_| line.load(0) % 2 != job.rank()) {
                    // The other rank cannot be running.
                    if spins.is_multiple_of(1 << 16) {
                        std::thread::yield_now();
                    }
                }
                line.store(0, 1 - job.rank());
            }
            1e9 * begin.elapsed().as_secs_f64() / f64::from(TRIPS)
        };
        Ok((0..5).map(bounce).fold(f64::INFINITY, f64::min))
    })
}

fn measure_cell<T: Word>(
    job: &Job,
    flavor: Flavor,
    cell: &Cell,
    budget: f64,
) -> farside::Result<Option<[f64; 3]>> {
    let mut bench = Bench::<T>::new(job, flavor, cell)?;
    measure(job, budget, cell.operations_per_turn(), |n| bench.batch(n))
}

/// Runs ever longer batches until two in a row fill the budget, and gives the faster's time with the
/// trips around it. `None` means that the data was wrong.
fn measure(
    job: &Job,
    budget: f64,
    operations_per_turn: usize,
    mut batch: impl FnMut(usize) -> farside::Result<Option<f64>>,
) -> farside::Result<Option<[f64; 3]>> {
    let mut yardstick = job.allocate_shared(1)?;
    let (mut n, mut previous) = (1, None::<[f64; 3]>);
    loop {
        let before = line_trip(job, &mut yardstick)?;
        let times = job.all_gather(batch(n)?.unwrap_or(f64::NAN))?;
        let (seconds, after) = (times[ORIGIN], line_trip(job, &mut yardstick)?);
        if times.iter().any(|time| time.is_nan()) {
            return Ok(None);
        }
        let last = [1e9 * seconds / (n * operations_per_turn) as f64, before, after];
        if seconds < 0.6 * budget {
            previous = None;
            n = (n + 1).max((n as f64 * (budget / seconds).min(30.0)) as usize) | 1;
        } else if let Some(first) = previous.replace(last) {
            return Ok(Some(if first[0] < last[0] { first } else { last }));
        }
    }
}
