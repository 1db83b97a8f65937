//! The cells of `benches/mpi/cells.c` through the safe Rust API, with the same arguments, timing,
//! checks and output.

#![forbid(unsafe_code)]

mod cells;
mod exposed;

use std::error::Error;
use std::time::Instant;

use farside::{Job, Window};

use cells::{Bench, CELLS, Cell, Word};
use exposed::Flavor;

const ORIGIN: usize = 0;
const TARGET: usize = 1;
const USAGE: &str = "usage: farside run -n 2 farside-bench SECONDS FLAVOR/CELL...";

fn main() -> Result<(), Box<dyn Error>> {
    let job = Job::join()?;
    let mut arguments = std::env::args().skip(1);
    let budget = arguments.next().filter(|_| job.size() == 2).ok_or(USAGE)?.parse()?;
    for name in arguments {
        let (flavor, cell) = name.split_once('/').ok_or(USAGE)?;
        let flavor = Flavor::named(flavor).ok_or("no such flavor")?;
        let cell = CELLS.iter().find(|known| known.name == cell).ok_or("no such cell")?;
        let measure = if cell.moves_reals() { measure::<f64> } else { measure::<i64> };
        match measure(&job, flavor, cell, budget)? {
            _ if job.rank() != ORIGIN => {}
            Some([time, before, after]) => {
                println!("result {name} {time:.3} {before:.0} {after:.0}")
            }
            None => println!("result {name} wrong"),
        }
    }
    Ok(())
}

/// The nanoseconds that a cache line takes to the other rank and back just now.
fn line_trip(job: &Job, yardstick: &mut Window<usize>) -> farside::Result<f64> {
    const TRIPS: u32 = 100;
    yardstick.fence(|epoch| {
        let line = epoch.view(ORIGIN)?;
        let bounce = |_| {
            let begin = Instant::now();
            for _ in 0..TRIPS {
                while line.load(0) % 2 != job.rank() {}
                line.store(0, 1 - job.rank());
            }
            1e9 * begin.elapsed().as_secs_f64() / f64::from(TRIPS)
        };
        Ok((0..5).map(bounce).fold(f64::INFINITY, f64::min))
    })
}

/// Runs ever longer batches until one fills the budget. `None` means that the data was wrong.
fn measure<T: Word>(
    job: &Job,
    flavor: Flavor,
    cell: &Cell,
    budget: f64,
) -> farside::Result<Option<[f64; 3]>> {
    let mut bench = Bench::<T>::new(job, flavor, cell)?;
    let mut yardstick = job.allocate_shared(1)?;
    let mut n = 1;
    loop {
        let before = line_trip(job, &mut yardstick)?;
        let times = job.all_gather(bench.batch(n)?.unwrap_or(f64::NAN))?;
        let seconds = times[ORIGIN];
        if times.iter().any(|time| time.is_nan()) {
            return Ok(None);
        }
        if n > 1 && seconds >= 0.7 * budget {
            let time = 1e9 * seconds / (n * cell.operations_per_turn()) as f64;
            return Ok(Some([time, before, line_trip(job, &mut yardstick)?]));
        }
        n = (n + 1).max((n as f64 * (budget / seconds).min(10.0)) as usize);
    }
}
