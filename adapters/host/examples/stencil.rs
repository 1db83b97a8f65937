//! Heat spreading over a square plate, solved by Jacobi iteration on a grid of ranks.
//!
//! Each rank keeps a tile with a one-cell halo. After every step it puts its edges into its
//! neighbours' halos: rows are contiguous, and columns are strided. At the end rank 0 gets every
//! tile and compares the plate with a serial run.
//!
//!     cargo run --release --example stencil -- --size 1024 --steps 500 --ranks 4

use std::ops::Range;
use std::time::Instant;

use farside::{Job, Layout};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: stencil [--size CELLS] [--steps STEPS] [--ranks RANKS]";

struct Options {
    size: usize,
    steps: usize,
    ranks: usize,
}

impl Options {
    fn parse() -> Result<Self> {
        let ranks = std::thread::available_parallelism()?.get().clamp(2, 4);
        let mut options = Self { size: 512, steps: 1000, ranks };
        let mut words = std::env::args().skip(1);
        while let Some(word) = words.next() {
            let (name, value) = word
                .split_once('=')
                .map_or((&*word, None), |(name, value)| (name, Some(value.into())));
            let field = match name {
                "--size" => &mut options.size,
                "--steps" => &mut options.steps,
                "--ranks" | "-n" => &mut options.ranks,
                "--help" | "-h" => {
                    println!("{USAGE}");
                    std::process::exit(0)
                }
                _ => return Err(format!("unknown option {name}\n{USAGE}").into()),
            };
            let number = value.or_else(|| words.next()).and_then(|value| value.trim().parse().ok());
            *field = number.filter(|&n| n > 0).ok_or(format!("{name} needs a number above 0"))?;
        }
        Ok(options)
    }
}

/// The rows and columns of the plate that one rank has.
struct Tile {
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Tile {
    /// The distance between rows, halo included.
    fn pitch(&self) -> usize {
        self.columns.len() + 2
    }

    /// The cells of one grid, halo included.
    fn cells(&self) -> usize {
        (self.rows.len() + 2) * self.pitch()
    }

    /// The starting temperatures: an uneven pattern, so that a misplaced cell shows.
    fn fill(&self, grid: &mut [f64]) {
        for (y, row) in self.rows.clone().enumerate() {
            for (x, column) in self.columns.clone().enumerate() {
                grid[(y + 1) * self.pitch() + x + 1] = ((row * 37 + column * 11) % 101) as f64;
            }
        }
    }

    /// Reads grid `step % 2` of `grids` and writes the other.
    fn relax(&self, grids: &mut [f64], step: usize) {
        let (even, odd) = grids.split_at_mut(self.cells());
        let (old, new) = if step.is_multiple_of(2) { (even, odd) } else { (odd, even) };
        let (pitch, width) = (self.pitch(), self.columns.len());
        for first in (1..=self.rows.len()).map(|y| y * pitch + 1) {
            let [north, west, east, south] =
                [first - pitch, first - 1, first + 1, first + pitch].map(|at| &old[at..][..width]);
            for (x, cell) in new[first..][..width].iter_mut().enumerate() {
                *cell = 0.25 * (north[x] + west[x] + east[x] + south[x]);
            }
        }
    }
}

/// The plate, cut into `down` by `across` tiles.
struct Plate {
    size: usize,
    down: usize,
    across: usize,
}

/// One edge of a tile, and the halo that it goes to.
struct Edge {
    neighbour: usize,
    from: Layout<f64>,
    to: Layout<f64>,
    /// The cells in one of the neighbour's grids.
    their_cells: usize,
}

impl Plate {
    fn new(size: usize, ranks: usize) -> Result<Self> {
        let down = (1..=ranks.isqrt()).rfind(|&down| ranks.is_multiple_of(down)).unwrap_or(1);
        let across = ranks / down;
        if size < across {
            return Err(
                format!("a plate of size {size} cannot be cut into {across} columns").into()
            );
        }
        Ok(Self { size, down, across })
    }

    fn tile(&self, rank: usize) -> Tile {
        let share =
            |index: usize, parts: usize| index * self.size / parts..(index + 1) * self.size / parts;
        Tile {
            rows: share(rank / self.across, self.down),
            columns: share(rank % self.across, self.across),
        }
    }

    fn edges(&self, rank: usize) -> Result<Vec<Edge>> {
        let mine = self.tile(rank);
        let (y, x) = (rank / self.across, rank % self.across);
        let neighbours = [
            (y > 0).then(|| rank - self.across),
            (y + 1 < self.down).then(|| rank + self.across),
            (x > 0).then(|| rank - 1),
            (x + 1 < self.across).then(|| rank + 1),
        ];
        let edges = neighbours.into_iter().flatten().map(|neighbour| {
            // The edge is where this tile overlaps the neighbour's halo.
            let theirs = self.tile(neighbour);
            let overlap = |a: &Range<usize>, b: &Range<usize>| {
                a.start.max(b.start.saturating_sub(1))..a.end.min(b.end + 1)
            };
            let edge = Tile {
                rows: overlap(&mine.rows, &theirs.rows),
                columns: overlap(&mine.columns, &theirs.columns),
            };
            Ok(Edge {
                neighbour,
                from: section(&mine, &edge)?,
                to: section(&theirs, &edge)?,
                their_cells: theirs.cells(),
            })
        });
        edges.collect()
    }
}

/// The cells of `part` in a grid of `tile`.
fn section(tile: &Tile, part: &Tile) -> farside::Result<Layout<f64>> {
    let within = |part: &Range<usize>, whole: &Range<usize>| {
        part.start + 1 - whole.start..part.end + 1 - whole.start
    };
    let ranges = [within(&part.rows, &tile.rows), within(&part.columns, &tile.columns)];
    Layout::subarray([tile.rows.len() + 2, tile.pitch()], ranges)
}

fn run() -> Result<()> {
    let Options { size, steps, ranks } = Options::parse()?;
    let job = Job::launch(ranks)?;
    let plate = Plate::new(size, job.size())?;
    let (tile, edges) = (plate.tile(job.rank()), plate.edges(job.rank())?);
    let neighbours: Vec<usize> = edges.iter().map(|edge| edge.neighbour).collect();

    let mut grids = job.allocate::<f64>(tile.cells().saturating_mul(2))?;
    tile.fill(&mut grids.local()?);
    job.barrier()?;
    let started = Instant::now();
    for step in 0..steps {
        grids.exchange(&neighbours, &neighbours, |epoch| {
            let current = epoch.own().slice(step % 2 * tile.cells()..);
            edges.iter().try_for_each(|edge| {
                epoch.put_with(
                    &current,
                    &edge.from,
                    edge.neighbour,
                    step % 2 * edge.their_cells,
                    &edge.to,
                )
            })
        })?;
        tile.relax(&mut grids.local()?, step);
    }
    job.barrier()?;
    let seconds = started.elapsed().as_secs_f64();
    if job.rank() != 0 {
        return Ok(());
    }

    let whole = Plate::new(size, 1)?.tile(0);
    let mut gathered = vec![0.0; whole.cells()];
    grids.lock_all(|epoch| {
        (0..job.size()).try_for_each(|rank| {
            let theirs = plate.tile(rank);
            let (to, from) = (section(&whole, &theirs)?, section(&theirs, &theirs)?);
            epoch.get_with(&mut gathered, &to, rank, steps % 2 * theirs.cells(), &from)
        })
    })?;
    let mut serial = vec![0.0; 2 * whole.cells()];
    whole.fill(&mut serial);
    (0..steps).for_each(|step| whole.relax(&mut serial, step));
    if gathered != serial[steps % 2 * whole.cells()..][..whole.cells()] {
        return Err("the result differs from a serial run".into());
    }

    let rate = (size * size) as f64 * steps as f64 / seconds / 1e6;
    println!(
        "{size} x {size} cells on {} x {} ranks, {steps} steps in {seconds:.3} s",
        plate.down, plate.across
    );
    println!("{rate:.0} million cell updates a second; the result matches a serial run");
    Ok(())
}

fn main() -> std::process::ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("stencil: {error}");
            std::process::ExitCode::FAILURE
        },
        |()| std::process::ExitCode::SUCCESS,
    )
}
