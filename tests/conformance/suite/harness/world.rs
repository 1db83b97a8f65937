//! A rank's side of a job.

use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};

use farside::Job;
use farside::raw::{self, Communicator, Hints, Memory, Options};
use nix::sys::signal::{Signal, raise};

use super::job::{PASSED, STARTED};
use super::{Board, Case, Flavor, Result, Route};

/// A job on a route.
pub struct World {
    job: Job,
    pub route: Route,
}

/// Is one rank of `case`.
pub fn play(case: &Case, route: Route) -> Result {
    println!("{STARTED}{}", std::process::id());
    route.enter()?;
    farside::stats::enable(false);
    (case.body)(&World { job: Job::join()?, route })?;
    println!("{PASSED}");
    Ok(())
}

/// What rank 0 does while the others work on its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The same work.
    Working,
    /// It waits inside farside.
    Listening,
    /// It makes no call.
    Busy,
}

impl Target {
    pub const ALL: [Self; 3] = [Self::Working, Self::Listening, Self::Busy];
}

impl World {
    /// The next rank round the ring.
    pub fn right(&self) -> usize {
        (self.rank() + 1) % self.size()
    }

    /// The rank whose [`right`](Self::right) this is.
    pub fn left(&self) -> usize {
        (self.rank() + self.size() - 1) % self.size()
    }

    /// The highest rank.
    pub fn last(&self) -> usize {
        self.size() - 1
    }

    /// Those of `flavors` that the route [takes](Route::takes).
    pub fn flavors(&self, flavors: &[Flavor]) -> impl Iterator<Item = Flavor> {
        flavors.iter().copied().filter(|&flavor| self.route.takes(flavor))
    }

    /// The element types that targets can accumulate.
    pub fn elements(&self) -> impl Iterator<Item = raw::Element> {
        raw::Element::ALL.iter().copied().filter(|&element| self.route.has_element(element))
    }

    /// Whether `rank` shares this rank's node in a window of `flavor`. On a device, all but this rank
    /// itself behave as if they did not.
    pub fn is_near(&self, flavor: Flavor, rank: usize) -> bool {
        let node = |rank| if self.route.has_device() { rank } else { self.route.node(rank) };
        flavor == Flavor::Shared || node(rank) == node(self.rank())
    }

    /// Whether only `rank` itself can tell that an access to it is out of range.
    pub fn target_checks(&self, flavor: Flavor, rank: usize) -> bool {
        flavor.is_dynamic() && !self.is_near(flavor, rank)
    }

    /// The sum of every rank's `value`.
    pub fn sum(&self, value: u64) -> Result<u64> {
        Ok(self.job.all_gather(value)?.iter().sum())
    }

    /// Leaves a line in the log that a failure prints.
    pub fn note(&self, what: impl std::fmt::Debug) {
        if self.rank() == 0 {
            eprintln!("{what:?}");
        }
    }

    /// Runs `work`, and checks that its operations took the route for windows of `flavor`.
    pub fn on_route(&self, flavor: Flavor, work: impl FnOnce() -> Result) -> Result {
        self.note(flavor);
        let before = self.route.traffic();
        work()?;
        let all = self.job.all_gather([before, self.route.traffic()])?;
        let total = |way: usize| all.iter().map(|[before, after]| after[way] - before[way]).sum();
        self.route.check(flavor, self.size(), std::array::from_fn(total));
        Ok(())
    }

    /// The ranks that work in [`with_target`](Self::with_target). A rank alone is its own origin.
    pub fn origins(&self, target: Target) -> Range<usize> {
        usize::from(target != Target::Working && self.size() > 1)..self.size()
    }

    /// Runs `work` on the origins while rank 0 behaves as `target`, and waits for all of them.
    pub fn with_target(
        &self,
        target: Target,
        work: impl FnOnce() -> farside::Result<()>,
    ) -> Result {
        self.note(target);
        let (finished, origins) = (Board::new(self)?, self.origins(target));
        if target == Target::Busy {
            // Rank 0 opens the round, so that no work begins before its last call has returned.
            if self.rank() == 0 {
                finished.raise();
            }
            finished.await_count(1);
        }
        if origins.contains(&self.rank()) {
            work()?;
            finished.raise();
        } else if target == Target::Busy {
            finished.await_count(1 + origins.len());
        }
        Ok(self.barrier()?)
    }

    /// Kills rank 1, once no other is inside a collective call that its death would fail.
    pub fn lose_rank_1(&self) -> Result {
        // Freeing it would need every rank.
        let returned = ManuallyDrop::new(Board::new(self)?);
        returned.raise();
        if self.rank() == 1 {
            returned.await_count(self.size());
            raise(Signal::SIGKILL)?;
        }
        Ok(())
    }

    /// A raw window over `memory`.
    ///
    /// # Safety
    ///
    /// As for [`raw::Window::new`].
    pub unsafe fn raw(
        &self,
        memory: Memory,
        unit: i64,
        pairs: &[(&str, &str)],
    ) -> farside::Result<raw::Window> {
        let mut hints = Hints::new(memory.flavor());
        pairs.iter().try_for_each(|(key, value)| hints.set(key, value))?;
        // SAFETY: the caller's promise, passed on.
        unsafe {
            raw::Window::new(
                &Ranks(self),
                Options { memory, unit, hints, threads: true, veto: None },
            )
        }
    }

    /// A raw window over `memory` that is not the caller's.
    pub fn raw_allocate(
        &self,
        memory: Memory,
        unit: i64,
        hints: &[(&str, &str)],
    ) -> farside::Result<raw::Window> {
        assert!(!matches!(memory, Memory::Create { .. }));
        // SAFETY: no memory is given.
        unsafe { self.raw(memory, unit, hints) }
    }
}

impl Deref for World {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

/// A job as the communicator of a raw window.
pub struct Ranks<'a>(pub &'a Job);

impl Communicator for Ranks<'_> {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> farside::Result<()> {
        const CHUNK: usize = 128;
        for (round, chunk) in mine.chunks(CHUNK).enumerate() {
            let mut padded = [0; CHUNK];
            padded[..chunk.len()].copy_from_slice(chunk);
            for (theirs, padded) in all.chunks_mut(mine.len()).zip(self.0.all_gather(padded)?) {
                theirs[round * CHUNK..][..chunk.len()].copy_from_slice(&padded[..chunk.len()]);
            }
        }
        Ok(())
    }
}
