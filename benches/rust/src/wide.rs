//! A sample of the wide cells: doubles, with a layout only at the target. `benches/mpi/wide/name.c`
//! says how a name describes one.

use farside::{Epoch, Job, Layout, LockKind, Op, Result};

use crate::cells::{sent, time};
use crate::exposed::{Exposed, Flavor};
use crate::{ORIGIN, TARGET};

const GUARD: usize = 512;
/// The rows in each plane of a subarray.
const ROWS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Put,
    Get,
    Accumulate,
    FetchAdd,
}

#[derive(Clone, Copy)]
enum Sync {
    Flush,
    Lock,
    Fence,
    PostStart,
}

pub struct Cell {
    flavor: Flavor,
    verb: Verb,
    sync: Sync,
    n: usize,
    pub batch: usize,
    /// This rank's layout and the target's, unless both are contiguous.
    layouts: Option<[Layout<f64>; 2]>,
    /// Where each element of a turn lands.
    places: Vec<usize>,
}

impl Cell {
    pub fn named(name: &str) -> Option<Self> {
        let [_, flavor, rest] = name.split('/').collect::<Vec<_>>().try_into().ok()?;
        let mut words = rest.split(',');
        let verb = match words.next()? {
            "put" => Verb::Put,
            "get" => Verb::Get,
            "acc" => Verb::Accumulate,
            "fop" => Verb::FetchAdd,
            _ => return None,
        };
        let (mut n, mut block, mut batch, mut sync, mut shape) = (1, 1, 1, Sync::Flush, None);
        for setting in words {
            match setting.split_once('=')? {
                ("type", "double") => {}
                ("n", value) => n = value.parse().ok()?,
                ("block", value) => block = value.parse().ok()?,
                ("batch", value) => batch = value.parse().ok()?,
                ("sync", "lock") => sync = Sync::Lock,
                ("sync", "fence") => sync = Sync::Fence,
                ("sync", "pscw") => sync = Sync::PostStart,
                ("target", value) => shape = Some(value),
                _ => return None,
            }
        }
        let (rows, planes) = (n / block, n / block / ROWS);
        let (there, start_of_row): (_, &dyn Fn(usize) -> usize) = match shape {
            None => (None, &|row| row * block),
            Some("vector") => {
                (Some(Layout::strided(rows, block, 2 * block as isize)), &|row| 2 * row * block)
            }
            Some("subarray") => (
                Some(Layout::subarray(
                    [planes + 2, ROWS + 2, block + 2],
                    [1..planes + 1, 1..ROWS + 1, 1..block + 1],
                )),
                &|row| ((row / ROWS + 1) * (ROWS + 2) + row % ROWS + 1) * (block + 2) + 1,
            ),
            _ => return None,
        };
        let layouts = match there {
            Some(there) => Some([Layout::contiguous(n).ok()?, there.ok()?]),
            None => None,
        };
        let places =
            (0..n * batch).map(|at| GUARD + start_of_row(at / block) + at % block).collect();
        // Displacements here count elements from the window's start.
        let flavor = Flavor::named(flavor).filter(|flavor| !matches!(flavor, Flavor::Dynamic))?;
        Some(Self { flavor, verb, sync, n, batch, layouts, places })
    }

    /// A turn's operations.
    #[inline(always)]
    fn issue<K>(&self, verb: Verb, epoch: &Epoch<'_, f64, K>, data: &mut [f64]) -> Result<()> {
        for slot in 0..self.batch {
            let (data, at) = (&mut data[slot * self.n..][..self.n], GUARD + slot * self.n);
            match (verb, &self.layouts) {
                (Verb::Put, None) => epoch.put(data, TARGET, at)?,
                (Verb::Get, None) => epoch.get(data, TARGET, at)?,
                (Verb::Accumulate, None) => epoch.accumulate(data, Op::Sum, TARGET, at)?,
                (Verb::Put, Some([here, there])) => {
                    epoch.put_with(data, here, TARGET, at, there)?
                }
                (Verb::Get, Some([here, there])) => {
                    epoch.get_with(data, here, TARGET, at, there)?
                }
                (Verb::Accumulate, Some([here, there])) => {
                    epoch.accumulate_with(data, here, Op::Sum, TARGET, at, there)?
                }
                (Verb::FetchAdd, _) => data[0] = epoch.fetch_and_op(1.0, Op::Sum, TARGET, at)?,
            }
        }
        Ok(())
    }
}

pub struct Bench<'a> {
    job: &'a Job,
    cell: &'a Cell,
    exposed: Exposed<'a, f64>,
    /// What the origin sends, or fetches into.
    data: Vec<f64>,
}

fn initial(place: usize) -> f64 {
    (1000 + place) as f64
}

fn payload(index: usize) -> f64 {
    (2 + index % 97) as f64
}

impl<'a> Bench<'a> {
    pub fn new(job: &'a Job, cell: &'a Cell) -> Result<Self> {
        let len = cell.places.last().map_or(0, |last| last + 1) + GUARD;
        let exposed = Exposed::open(job, cell.flavor, len, Vec::new())?;
        Ok(Self { job, cell, exposed, data: Vec::new() })
    }

    /// The seconds that `n` turns took here, or `None` if this rank saw wrong data.
    pub fn batch(&mut self, n: usize) -> Result<Option<f64>> {
        let (cell, turns) = (self.cell, n as f64);
        let mut there: Vec<f64> = (0..self.exposed.local()?.len()).map(initial).collect();
        let mut here: Vec<f64> = (0..cell.places.len()).map(payload).collect();
        self.exposed.local()?.copy_from_slice(&there);
        self.data.clone_from(&here);
        self.job.barrier()?;
        // Each verb is compiled into loops of its own.
        let seconds = match cell.verb {
            Verb::Put => self.work(Verb::Put, n),
            Verb::Get => self.work(Verb::Get, n),
            Verb::Accumulate => self.work(Verb::Accumulate, n),
            Verb::FetchAdd => self.work(Verb::FetchAdd, n),
        }?;
        self.job.barrier()?;
        for (here, &place) in here.iter_mut().zip(&cell.places) {
            let there = &mut there[place];
            match cell.verb {
                Verb::Put => *there = *here,
                Verb::Get => *here = *there,
                Verb::Accumulate => *there += turns * *here,
                Verb::FetchAdd => (*here, *there) = (*there + turns - 1.0, *there + turns),
            }
        }
        let right = match self.job.rank() {
            ORIGIN => self.data == here,
            _ => *self.exposed.local()? == *there,
        };
        Ok(seconds.filter(|_| right))
    }

    #[inline(always)]
    fn work(&mut self, verb: Verb, n: usize) -> Result<Option<f64>> {
        let (cell, window, data) = (self.cell, &mut self.exposed.window, &mut *self.data);
        let is_origin = self.job.rank() == ORIGIN;
        match cell.sync {
            Sync::Fence => window.fence(|epoch| {
                time(n, |_| {
                    if is_origin {
                        cell.issue(verb, epoch, data)?;
                    }
                    sent(epoch.fence())
                })
            }),
            Sync::PostStart if is_origin => {
                time(n, |_| sent(window.start(&[TARGET], |epoch| cell.issue(verb, epoch, data))))
            }
            Sync::PostStart => time(n, |_| sent(window.post(&[ORIGIN]))),
            Sync::Lock if is_origin => time(n, |_| {
                sent(
                    window.lock(LockKind::Exclusive, TARGET, |epoch| cell.issue(verb, epoch, data)),
                )
            }),
            Sync::Flush if is_origin => window.lock(LockKind::Shared, TARGET, |epoch| {
                epoch.flush(TARGET)?;
                time(n, |_| {
                    cell.issue(verb, epoch, data)?;
                    sent(epoch.flush(TARGET))
                })
            }),
            // The target goes on to wait in the barrier.
            Sync::Lock | Sync::Flush => Ok(Some(0.0)),
        }
    }
}
