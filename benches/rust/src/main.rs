//! The cells of `benches/mpi/cells.c` through the safe Rust API, with the same arguments, timing,
//! checks and output.

#![forbid(unsafe_code)]

mod cells;
mod exposed;

use std::error::Error;

use farside::Job;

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
            Some(nanoseconds) => println!("result {name} {nanoseconds:.3}"),
            None => println!("result {name} wrong"),
        }
    }
    Ok(())
}

/// Runs ever longer batches until one fills the budget. `None` means that the data was wrong.
fn measure<T: Word>(
    job: &Job,
    flavor: Flavor,
    cell: &Cell,
    budget: f64,
) -> farside::Result<Option<f64>> {
    let mut bench = Bench::<T>::new(job, flavor, cell)?;
    let mut n = 1;
    loop {
        let times = job.all_gather(bench.batch(n)?.unwrap_or(f64::NAN))?;
        let seconds = times[ORIGIN];
        if times.iter().any(|time| time.is_nan()) {
            return Ok(None);
        }
        if n > 1 && seconds >= 0.7 * budget {
            return Ok(Some(1e9 * seconds / (n * cell.operations_per_turn()) as f64));
        }
        n = (n + 1).max((n as f64 * (budget / seconds).min(10.0)) as usize);
    }
}
