//! What each cell does, and what it must leave in the window.

use std::time::{Duration, Instant};

use farside::epoch::Passive;
use farside::{Element, Epoch, Job, Layout, LockKind, Op, Result, Window};

use crate::exposed::{Exposed, Flavor};
use crate::{ORIGIN, TARGET};

/// A window holds this many words, or its cell's if those are more, and then a guard.
const WORDS: usize = 32768;
const GUARD_WORDS: usize = 8;
const SMALL_WINDOW_WORDS: usize = 512;

pub trait Word: Element + PartialEq {
    fn of(value: usize) -> Self;
}

impl Word for i64 {
    fn of(value: usize) -> Self {
        value as Self
    }
}

impl Word for f64 {
    fn of(value: usize) -> Self {
        value as Self
    }
}

#[derive(Clone, Copy)]
enum Work {
    /// Inside one shared lock, with a flush after each turn.
    Flushed(Operation),
    /// The same, but what it fetched is checked outside its time.
    GetLarge,
    LockPut,
    Fence,
    PostStart,
    CreateFree,
    Busy,
}

#[derive(Clone, Copy)]
enum Operation {
    Put,
    Get,
    Accumulate,
    FetchAdd,
    CompareSwap,
    PutRate,
    AccumulateRate,
    PutLarge,
    AccumulateLarge,
    Strided,
    FreshLayout,
}

use Operation::*;
use Work::*;

pub struct Cell {
    pub name: &'static str,
    work: Work,
    words: usize,
}

const fn cell(name: &'static str, work: Work, words: usize) -> Cell {
    Cell { name, work, words }
}

pub const CELLS: [Cell; 23] = [
    cell("put", Flushed(Put), 1),
    cell("get", Flushed(Get), 1),
    cell("acc", Flushed(Accumulate), 1),
    cell("fetch-add", Flushed(FetchAdd), 1),
    cell("cas", Flushed(CompareSwap), 1),
    cell("put-rate", Flushed(PutRate), 64),
    cell("acc-rate", Flushed(AccumulateRate), 64),
    cell("lock-put", LockPut, 1),
    cell("put-4k", Flushed(PutLarge), 512),
    cell("acc-4k", Flushed(AccumulateLarge), 512),
    cell("put-256k", Flushed(PutLarge), WORDS),
    cell("acc-256k", Flushed(AccumulateLarge), WORDS),
    cell("strided", Flushed(Strided), 1024),
    cell("fence", Fence, 1),
    cell("pscw", PostStart, 1),
    cell("create-free", CreateFree, 1),
    cell("busy", Busy, 1),
    cell("fresh-type", Flushed(FreshLayout), 64),
    cell("get-256k", GetLarge, WORDS),
    cell("put-4m", Flushed(PutLarge), 16 * WORDS),
    cell("get-4m", GetLarge, 16 * WORDS),
    cell("put-64m", Flushed(PutLarge), 256 * WORDS),
    cell("get-64m", GetLarge, 256 * WORDS),
];

fn initial(index: usize) -> usize {
    1_000_003 + index
}

fn payload(index: usize) -> usize {
    1 + 3 * index
}

impl Cell {
    pub fn moves_reals(&self) -> bool {
        matches!(self.work, Flushed(PutLarge | AccumulateLarge | Strided | FreshLayout) | GetLarge)
    }

    pub fn operations_per_turn(&self) -> usize {
        if matches!(self.work, Flushed(PutRate | AccumulateRate)) { self.words } else { 1 }
    }

    /// The target's word `index` after `n` turns.
    fn expected(&self, index: usize, n: usize) -> usize {
        let stride = if matches!(self.work, Flushed(Strided | FreshLayout)) { 2 } else { 1 };
        let element = index / stride;
        match self.work {
            _ if !index.is_multiple_of(stride) || element >= self.words => initial(index),
            Flushed(Get) | GetLarge | CreateFree => initial(index),
            Flushed(Put | PutRate) | LockPut | Fence | PostStart => n + element,
            Flushed(PutLarge | Strided | FreshLayout) => payload(element),
            Flushed(Accumulate | FetchAdd | CompareSwap | AccumulateRate | AccumulateLarge)
            | Busy => initial(index) + n * payload(element),
        }
    }
}

pub struct Bench<'a, T> {
    job: &'a Job,
    flavor: Flavor,
    cell: &'a Cell,
    exposed: Exposed<'a, T>,
    /// The displacement of the target's first word, and from one word to the next.
    base: usize,
    step: usize,
    source: Vec<T>,
    /// Where the origin tells a busy target the length of the batch that it has finished.
    finished: Window<'a, usize>,
}

/// Times `n` turns, numbered from 1. Each says whether what it fetched was right.
#[inline(always)]
pub fn time(n: usize, mut turn: impl FnMut(usize) -> Result<bool>) -> Result<Option<f64>> {
    let (begin, mut right) = (Instant::now(), true);
    for number in 0..n {
        right &= turn(number + 1)?;
    }
    Ok(right.then_some(begin.elapsed().as_secs_f64()))
}

/// For a turn that fetches nothing.
#[inline(always)]
pub fn sent(outcome: Result<()>) -> Result<bool> {
    outcome.map(|()| true)
}

impl<'a, T: Word> Bench<'a, T> {
    pub fn new(job: &'a Job, flavor: Flavor, cell: &'a Cell) -> Result<Self> {
        let exposed = Exposed::open(job, flavor, cell.words.max(WORDS) + GUARD_WORDS, Vec::new())?;
        let mine = exposed.region.map_or([0, 1], |region| [region.at(0), region.at(1)]);
        let [base, next] = job.all_gather(mine)?[TARGET];
        let source = (0..cell.words).map(payload).map(T::of).collect();
        let finished = job.allocate(1)?;
        Ok(Self { job, flavor, cell, exposed, base, step: next - base, source, finished })
    }

    /// The seconds that `n` turns took here, or `None` if this rank saw wrong data.
    pub fn batch(&mut self, n: usize) -> Result<Option<f64>> {
        let (cell, is_target) = (self.cell, self.job.rank() == TARGET);
        if is_target {
            for (index, word) in self.exposed.local()?.iter_mut().enumerate() {
                *word = T::of(initial(index));
            }
        }
        self.job.barrier()?;
        let seconds = self.work(n)?;
        self.job.barrier()?;
        let is_right = |(index, word): (usize, &T)| *word == T::of(cell.expected(index, n));
        let right = !is_target || self.exposed.local()?.iter().enumerate().all(is_right);
        Ok(seconds.filter(|_| right))
    }

    fn work(&mut self, n: usize) -> Result<Option<f64>> {
        let (base, is_origin) = (self.base, self.job.rank() == ORIGIN);
        let window = &mut self.exposed.window;
        match self.cell.work {
            CreateFree => {
                let mut spare = vec![T::of(0); SMALL_WINDOW_WORDS];
                time(n, |_| {
                    let memory = std::mem::take(&mut spare);
                    spare = Exposed::open(self.job, self.flavor, SMALL_WINDOW_WORDS, memory)?
                        .close()?;
                    Ok(true)
                })
            }
            Fence => window.fence(|epoch| {
                time(n, |turn| {
                    if is_origin {
                        epoch.put(&[T::of(turn)], TARGET, base)?;
                    }
                    sent(epoch.fence())
                })
            }),
            PostStart if is_origin => time(n, |turn| {
                sent(window.start(&[TARGET], |epoch| epoch.put(&[T::of(turn)], TARGET, base)))
            }),
            PostStart => time(n, |_| sent(window.post(&[ORIGIN]))),
            Busy if is_origin => {
                let seconds = time(n, |_| {
                    sent(window.lock(LockKind::Shared, TARGET, |epoch| {
                        epoch.accumulate(&self.source, Op::Sum, TARGET, base)
                    }))
                })?;
                self.finished.lock(LockKind::Shared, TARGET, |epoch| epoch.put(&[n], TARGET, 0))?;
                Ok(seconds)
            }
            Busy => {
                while self.finished.view().load(0) != n {
                    let begin = Instant::now();
                    while begin.elapsed() < Duration::from_millis(1) {}
                    window.sync()?;
                }
                Ok(Some(0.0))
            }
            LockPut if is_origin => time(n, |turn| {
                sent(window.lock(LockKind::Exclusive, TARGET, |epoch| {
                    epoch.put(&[T::of(turn)], TARGET, base)
                }))
            }),
            Flushed(operation) if is_origin => {
                self.exposed.window.lock(LockKind::Shared, TARGET, |epoch| {
                    epoch.flush(TARGET)?;
                    self.operate(epoch, operation, n)
                })
            }
            GetLarge if is_origin => {
                let fetched = &mut self.source;
                fetched.fill(T::of(0));
                let seconds = window.lock(LockKind::Shared, TARGET, |epoch| {
                    epoch.flush(TARGET)?;
                    time(n, |_| {
                        epoch.get(fetched, TARGET, base)?;
                        sent(epoch.flush(TARGET))
                    })
                })?;
                let is_right = |(index, word): (usize, &T)| *word == T::of(initial(index));
                Ok(seconds.filter(|_| fetched.iter().enumerate().all(is_right)))
            }
            // The target goes on to wait in the barrier.
            LockPut | GetLarge | Flushed(_) => Ok(Some(0.0)),
        }
    }

    fn operate(
        &self,
        epoch: &Epoch<'_, T, Passive>,
        operation: Operation,
        n: usize,
    ) -> Result<Option<f64>> {
        let (base, step, source, words) = (self.base, self.step, &*self.source, self.cell.words);
        let (row, column) = (Layout::contiguous(words)?, Layout::strided(words, 1, 2)?);
        let before = |turn: usize| T::of(initial(0) + turn - 1);
        // A macro, so that each operation is compiled into a loop of its own.
        macro_rules! flushed {
            ($turn:expr) => {
                time(n, |number| {
                    let right = $turn(number)?;
                    epoch.flush(TARGET).map(|()| right)
                })
            };
        }
        match operation {
            Put => flushed!(|turn| sent(epoch.put(&[T::of(turn)], TARGET, base))),
            Get => flushed!(|_| {
                let mut value = [T::of(0)];
                epoch.get(&mut value, TARGET, base).map(|()| value[0] == T::of(initial(0)))
            }),
            Accumulate => flushed!(|_| sent(epoch.accumulate(&source[..1], Op::Sum, TARGET, base))),
            FetchAdd => flushed!(|turn| {
                epoch.fetch_and_op(source[0], Op::Sum, TARGET, base).map(|old| old == before(turn))
            }),
            CompareSwap => flushed!(|turn| {
                let old = epoch.compare_and_swap(before(turn), before(turn + 1), TARGET, base);
                old.map(|old| old == before(turn))
            }),
            PutRate => flushed!(|turn| {
                let put = |index| epoch.put(&[T::of(turn + index)], TARGET, base + index * step);
                sent((0..words).try_for_each(put))
            }),
            AccumulateRate => flushed!(|_| {
                sent(source.iter().enumerate().try_for_each(|(index, &value)| {
                    epoch.accumulate(&[value], Op::Sum, TARGET, base + index * step)
                }))
            }),
            PutLarge => flushed!(|_| sent(epoch.put(source, TARGET, base))),
            AccumulateLarge => flushed!(|_| sent(epoch.accumulate(source, Op::Sum, TARGET, base))),
            Strided => flushed!(|_| sent(epoch.put_with(source, &row, TARGET, base, &column))),
            FreshLayout => flushed!(|_| {
                sent(epoch.put_with(source, &row, TARGET, base, &Layout::strided(words, 1, 2)?))
            }),
        }
    }
}
