//! The cells of `benches/mpi/global.c`.

use std::hint::black_box;
use std::time::Instant;

use farside::global::{Segment, Team};
use farside::{Job, Op, Result, Window};

use crate::{ORIGIN, TARGET};

const NEAR: usize = 1;
const APART: usize = 64;
const LONG: usize = 512;
const WORDS: usize = APART + LONG;
const RATE: usize = 64;

#[derive(Clone, Copy)]
pub enum Access {
    Put,
    Get,
    FetchAdd,
    PutRate,
}

#[derive(Clone, Copy)]
pub enum Cell {
    /// Of so many words.
    Allocate(usize),
    /// Of the first word and the length.
    HandOff(usize, usize),
    Line,
    Window(Access),
    Pointer(Access),
}

impl Cell {
    pub fn named(name: &str) -> Option<Self> {
        let access = |name| match name {
            "put" => Some(Access::Put),
            "get" => Some(Access::Get),
            "fetch-add" => Some(Access::FetchAdd),
            "put-rate" => Some(Access::PutRate),
            _ => None,
        };
        match name {
            "alloc-4k" => Some(Self::Allocate(512)),
            "alloc-256k" => Some(Self::Allocate(32 << 10)),
            "alloc-16m" => Some(Self::Allocate(2 << 20)),
            "hand-off" => Some(Self::HandOff(NEAR, 1)),
            "hand-off-apart" => Some(Self::HandOff(APART, 1)),
            "hand-off-4k" => Some(Self::HandOff(APART, LONG)),
            "line" => Some(Self::Line),
            _ => match name.split_once('-')? {
                ("window", name) => access(name).map(Self::Window),
                ("pointer", name) => access(name).map(Self::Pointer),
                _ => None,
            },
        }
    }

    pub fn operations_per_turn(self) -> usize {
        match self {
            Self::HandOff(..) | Self::Line => 2,
            Self::Window(Access::PutRate) | Self::Pointer(Access::PutRate) => RATE,
            _ => 1,
        }
    }
}

pub struct Bench<'a> {
    team: &'a Team<'a>,
    segment: Segment<'a, u64>,
    window: Window<'a, u64>,
    line: Window<'a, u64>,
}

impl<'a> Bench<'a> {
    /// The memory is the program's own if it is `created`.
    pub fn new(job: &'a Job, team: &'a Team, created: bool) -> Result<Self> {
        let (segment, window) = match created {
            true => (team.register(vec![0; WORDS])?, job.create(vec![0; WORDS])?),
            false => (team.allocate(WORDS)?, job.allocate(WORDS)?),
        };
        Ok(Self { team, segment, window, line: job.allocate_shared(1)? })
    }

    /// The seconds that `n` turns take, unless the data was wrong.
    pub fn batch(&mut self, cell: Cell, n: usize) -> Result<Option<f64>> {
        let mut cleared = [0; WORDS];
        cleared[WORDS - 1] = u64::MAX;
        self.segment.view().copy_from(&cleared);
        self.window.view().copy_from(&cleared);
        self.line.view().store(0, 0);
        self.team.barrier()?;
        let (begin, n) = (Instant::now(), n as u64);
        let right = match cell {
            Cell::Allocate(words) => self.allocate_and_free(words, n)?,
            Cell::HandOff(first, words) => self.hand_off(first, words, n)?,
            Cell::Line => self.pass_line(n)?,
            _ if self.team.unit() == TARGET => true,
            Cell::Window(access) => self.through_window(access, n)?,
            Cell::Pointer(access) => self.through_pointer(access, n)?,
        };
        let seconds = begin.elapsed().as_secs_f64();
        self.team.barrier().map(|()| right.then_some(seconds))
    }

    fn allocate_and_free(&self, words: usize, n: u64) -> Result<bool> {
        (1..n).try_for_each(|_| self.team.allocate::<u64>(words)?.free().map(drop))?;
        let segment = self.team.allocate(words)?;
        let last = segment.on(1 - self.team.unit()).add(words - 1);
        self.team.store(n, last)?;
        Ok(self.team.load(last)? == n)
    }

    fn hand_off(&self, first: usize, words: usize, n: u64) -> Result<bool> {
        let (team, unit, own) = (self.team, self.team.unit(), self.segment.view());
        let (mine, theirs) = (self.segment.own(), self.segment.on(1 - unit));
        let (mut source, mut right) = (vec![0; words], true);
        let consume = |turn| team.wait_for(mine, turn).map(|_| own.load(first + words - 1) == turn);
        for turn in 1..=n {
            right &= unit == ORIGIN || consume(turn)?;
            source[words - 1] = turn;
            team.put_notify(&source, theirs.add(first), theirs)?;
            right &= unit == TARGET || consume(turn)?;
        }
        Ok(right)
    }

    fn pass_line(&mut self, n: u64) -> Result<bool> {
        let unit = self.team.unit() as u64;
        self.line.fence(|epoch| {
            let line = epoch.view(ORIGIN)?;
            for count in (unit..2 * n).step_by(2) {
                while line.load(0) != count {}
                line.store(0, count + 1);
            }
            Ok(true)
        })
    }

    /// Here and below, an index is hidden from the compiler, so that no check leaves the loop.
    #[inline(never)]
    fn through_window(&mut self, access: Access, n: u64) -> Result<bool> {
        self.window.lock_all(|epoch| {
            let mut found = [0];
            match access {
                Access::Put => (1..n + 1).try_for_each(|turn| {
                    epoch.put(&[turn], TARGET, black_box(0)).and_then(|()| epoch.flush(TARGET))
                })?,
                Access::PutRate => (1..n + 1).try_for_each(|turn| {
                    (0..RATE).try_for_each(|index| epoch.put(&[turn], TARGET, black_box(index)))?;
                    epoch.flush(TARGET)
                })?,
                Access::FetchAdd => (0..n).try_for_each(|_| {
                    epoch.fetch_and_op(1, Op::Sum, TARGET, black_box(0)).map(drop)
                })?,
                Access::Get => {
                    (0..n).try_for_each(|_| epoch.get(&mut found, TARGET, black_box(WORDS - 1)))?;
                    return Ok(found == [u64::MAX]);
                }
            }
            epoch.get(&mut found, TARGET, 0).map(|()| found == [n])
        })
    }

    #[inline(never)]
    fn through_pointer(&self, access: Access, n: u64) -> Result<bool> {
        let (team, theirs, mut found) = (self.team, self.segment.on(TARGET), [0]);
        let at = |index| theirs.add(black_box(index));
        match access {
            Access::Put => (1..n + 1).try_for_each(|turn| team.store(turn, at(0)))?,
            Access::PutRate => (1..n + 1).try_for_each(|turn| {
                team.batch(|batch| (0..RATE).try_for_each(|index| batch.put(&[turn], at(index))))
            })?,
            Access::FetchAdd => {
                (0..n).try_for_each(|_| team.fetch_and_op(1, Op::Sum, at(0)).map(drop))?
            }
            Access::Get => {
                (0..n).try_for_each(|_| team.get(&mut found, at(WORDS - 1)))?;
                return Ok(found == [u64::MAX]);
            }
        }
        Ok(team.load(theirs)? == n)
    }
}
