//! The hot paths of `benches/mpi/counted.c`, with the same names and output.

use std::error::Error;
use std::hint::black_box;

use farside::{Job, Layout, LockKind, Op, Result};

use crate::exposed::{Exposed, Flavor};
use crate::{ORIGIN, TARGET};

const OPERATIONS: usize = 32;
const WARM_UPS: usize = 32;
const TRIES: usize = 3;
const COLUMN: usize = 64;
const WORDS: usize = 512;

/// callgrind counts what this calls.
#[inline(never)]
fn counted(path: &dyn Fn() -> Result<()>) -> Result<()> {
    black_box(black_box(path)())
}

fn count(
    name: &str,
    step: impl Fn(usize) -> Result<()>,
    flush: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let path = || (0..OPERATIONS).try_for_each(&step);
    for _ in 0..WARM_UPS {
        path()?;
        flush()?;
    }
    for _ in 0..TRIES {
        counted(&path)?;
        println!("counted {name} {OPERATIONS}");
        flush()?;
    }
    Ok(())
}

pub fn run(job: &Job, name: &str) -> std::result::Result<(), Box<dyn Error>> {
    let (flavor, path) = name.split_once('/').ok_or("a name is FLAVOR/PATH")?;
    let flavor = Flavor::named(flavor).ok_or("no such flavor")?;
    let window = Exposed::<i64>::open(job, flavor, WORDS, Vec::new())?.window;
    let (row, column) = (Layout::contiguous(COLUMN)?, Layout::strided(COLUMN, 1, 2)?);
    let (data, target) = (black_box([1; COLUMN]), black_box(TARGET));
    let keep = |old: i64| _ = black_box(old);
    if job.rank() == ORIGIN && path == "lock" {
        count(name, |_| window.lock(LockKind::Exclusive, target, |_| Ok(())), &|| Ok(()))?;
    } else if job.rank() == ORIGIN {
        let outcome = window.lock(LockKind::Shared, target, |epoch| {
            let flush = &|| epoch.flush(target);
            let get = |at| {
                let mut value = [0];
                epoch.get(&mut value, target, at).map(|()| keep(value[0]))
            };
            Ok(Some(match path {
                "put" => count(name, |at| epoch.put(&data[..1], target, at), flush),
                "get" => count(name, get, flush),
                "acc" => count(name, |at| epoch.accumulate(&data[..1], Op::Sum, target, at), flush),
                "fetch-add" => {
                    count(name, |_| epoch.fetch_and_op(1, Op::Sum, target, 0).map(keep), flush)
                }
                "cas" => count(name, |_| epoch.compare_and_swap(0, 0, target, 0).map(keep), flush),
                "flush" => count(name, |_| epoch.flush(target), flush),
                "strided" => {
                    count(name, |_| epoch.put_with(&data, &row, target, 0, &column), flush)
                }
                _ => return Ok(None),
            }))
        })?;
        outcome.ok_or("no such path")??;
    }
    Ok(job.barrier()?)
}
