//! What the verbs route promises besides: an idle target, few doorbells, the device's atomics, and
//! registrations that are never out of date.

mod atomics;
mod costs;
mod keys;

use crate::harness::{Bytes, Case, NONE, Route, counter};

const LONG: usize = 1 << 20;

pub fn cases() -> Vec<Case> {
    let pairs = [costs::cases(), keys::cases()].into_iter().flatten();
    let pairs = pairs.map(|case| Case { concerns: |route| route == Route::Verbs, ..case.at(&[2]) });
    pairs.chain([Case { concerns: Route::is_verbs, ..atomics::case() }]).collect()
}

/// How much each of this rank's counters `names` rises during `work`.
fn rise<const N: usize>(
    names: [&str; N],
    work: impl FnOnce() -> farside::Result<()>,
) -> farside::Result<[u64; N]> {
    let before = names.map(counter);
    work().map(|()| std::array::from_fn(|i| counter(names[i]) - before[i]))
}

/// Opens a lock-all epoch, in which the lock on `rank` is held and its key is known.
fn enter(window: &Bytes, rank: usize) -> farside::Result<()> {
    window.lock_all(NONE)?;
    window.flush(rank)?;
    window.get(&mut [0], rank, 0)
}
