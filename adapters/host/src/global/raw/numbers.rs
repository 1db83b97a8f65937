//! Gives a new team a number that none of its units has for another.
//!
//! Numbers go round in turn, and a team's segment numbers go on from those of the teams that its
//! units have freed. So a pointer that outlives its team does not lead into a later one.

use std::collections::BTreeSet;
use std::sync::Mutex;

use farside_shm::lock;

use super::ranks::Ranks;
use super::{Pointer, Refusal, refusal};
use crate::Result;

struct Numbers {
    in_use: BTreeSet<u32>,
    /// How many teams' numbers have gone by.
    teams: u64,
    /// The most segments' numbers that had gone by in any team that has ended.
    segments: u64,
}

static NUMBERS: Mutex<Numbers> =
    Mutex::new(Numbers { in_use: BTreeSet::new(), teams: 0, segments: 0 });

/// A team's number, which is this process's until it is dropped.
pub(super) struct Number(u32);

impl Number {
    /// Agrees on a number with `ranks`, and on the turn that the team's segments start from. Teams
    /// made together pass different counts to `skip`, and so get different numbers.
    pub(super) fn agree(ranks: &Ranks, skip: usize) -> Result<(Self, u64)> {
        let own = |numbers: &Numbers| [numbers.teams + skip as u64, numbers.segments];
        let own = own(&lock(&NUMBERS));
        let [mut turn, segments] = ranks.max(own)?;
        let end = turn + u64::from(Pointer::TEAMS);
        while turn < end {
            let (vacant, number) = Self::reserve(turn, end);
            let [latest] = ranks.max([vacant])?;
            if let Some(number) = number.filter(|_| latest == turn) {
                let mut numbers = lock(&NUMBERS);
                numbers.teams = numbers.teams.max(turn + 1);
                return Ok((number, segments));
            }
            turn = latest;
        }
        Err(refusal(Refusal::Full { what: "teams", limit: Pointer::TEAMS as usize }))
    }

    /// Takes the first vacant number from `turn` on, and says whose turn that is, or else `end`.
    fn reserve(turn: u64, end: u64) -> (u64, Option<Self>) {
        let number = |turn| (turn % u64::from(Pointer::TEAMS)) as u32 + 1;
        let mut numbers = lock(&NUMBERS);
        let vacant = (turn..end).find(|&turn| numbers.in_use.insert(number(turn)));
        (vacant.unwrap_or(end), vacant.map(|turn| Self(number(turn))))
    }

    #[inline(always)]
    pub(super) fn get(&self) -> u32 {
        self.0
    }

    /// Records how many segments' numbers have gone by in a team that is ending.
    pub(super) fn retire(&self, segments: u64) {
        let mut numbers = lock(&NUMBERS);
        numbers.segments = numbers.segments.max(segments);
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        lock(&NUMBERS).in_use.remove(&self.0);
    }
}
