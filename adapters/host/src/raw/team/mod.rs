//! The ranks of one window or job, and what they do all together.
//!
//! The ranks of a node meet in shared memory. Its first, the *leader*, then speaks for them in a
//! dissemination among the nodes, and they meet again to learn the outcome.

mod agree;
mod collective;
mod form;
mod listen;
mod roster;

use std::sync::{Arc, Mutex};

pub(crate) use agree::{Agreed, Combine, Exchange, agree, agree_on, any};
use farside_core::collective::{Failure, Tag, rounds};
use farside_link::Station;
use farside_shm::{Barrier, Group, Signal, lock};
pub(crate) use roster::Roster;

use super::{Communicator, Result};

/// Ranks that have found their routes to each other. Windows made from a team take time and memory
/// that grow only as the logarithm of its size.
///
/// Its calls are collective, and one thread of each rank makes them at a time.
///
/// ```
/// use farside::raw::{Communicator, Result, Team};
///
/// struct Alone;
///
/// impl Communicator for Alone {
///     fn rank(&self) -> usize { 0 }
///     fn size(&self) -> usize { 1 }
///     fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
///         Ok(all.copy_from_slice(mine))
///     }
/// }
///
/// // SAFETY: one rank, which gets its own bytes back.
/// let team = unsafe { Team::new(&Alone)? };
/// assert_eq!(team.all_reduce(Ok(7), u32::max)?, 7);
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Team {
    pub(crate) group: Group,
    rank: usize,
    size: usize,
    abroad: Option<Abroad>,
}

/// What a team that spans nodes has besides.
struct Abroad {
    station: Arc<Station>,
    roster: Arc<Roster>,
    rank: usize,
    /// What the last poll found wrong.
    suspect: Mutex<Option<Failure>>,
}

impl Abroad {
    fn new(station: Arc<Station>, roster: Arc<Roster>, rank: usize) -> Self {
        Self { station, roster, rank, suspect: Mutex::new(None) }
    }

    /// For each round among the leaders, the rank to signal and the one to wait for.
    fn rounds(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        self.roster.rounds(self.rank)
    }

    /// On a leader, combines `value` with every other's. `meanwhile` runs after the first signal.
    fn disseminate(
        &self,
        tag: Tag,
        value: &mut [u8],
        combine: Combine<'_>,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<()> {
        let mut theirs = value.to_vec();
        for (step, (to, from)) in self.rounds().enumerate() {
            self.station.signal(tag, to, value)?;
            if step == 0 {
                meanwhile();
            }
            self.station.take(tag, from, &mut theirs)?;
            combine(value, &theirs);
        }
        self.rounds().for_each(|(to, _)| self.station.dispatched(to));
        Ok(())
    }

    /// Waits until its signals, and whatever was sent to the `touched` ranks, have arrived.
    fn drain(&self, touched: impl Iterator<Item = usize>) {
        let partners = self.rounds().map(|(to, _)| to).chain(self.station.partners());
        self.station.drain(partners.chain(touched), None);
    }
}

fn tag(signal: Signal) -> Tag {
    match signal {
        Signal::Post => Tag::Post,
        Signal::Complete => Tag::Complete,
    }
}

impl Team {
    /// Its station and roster, if its nodes are joined by verbs.
    pub(crate) fn over_verbs(&self) -> Option<(&Arc<Station>, &Arc<Roster>)> {
        let abroad = self.abroad.as_ref().filter(|abroad| abroad.roster.verbs)?;
        Some((&abroad.station, &abroad.roster))
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Waits for every rank.
    pub fn barrier(&self) -> Result<()> {
        self.barrier_at(Barrier::Outer, &mut || ())
    }

    /// Combines the ranks' values with `meet`, for which neither order nor repeats may matter, as
    /// with a maximum. If any rank brings an error, all get one of its class.
    pub fn all_reduce<T: bytemuck::Pod>(
        &self,
        mine: Result<T>,
        meet: impl Fn(T, T) -> T,
    ) -> Result<T> {
        Ok(agree(self, mine, meet)?.all)
    }

    /// Fails the team for all its ranks, because this one cannot go on with it.
    pub fn give_up(&self) {
        self.group.give_up();
        let _ = self.check();
    }

    /// Refuses if the team has failed, and then sees that the other nodes learn of it.
    #[inline(never)]
    pub(crate) fn check(&self) -> Result<()> {
        self.station().map_or_else(|| self.group.check(), |station| station.check())
    }

    /// Its place on links, if it spans nodes.
    #[inline]
    pub(crate) fn station(&self) -> Option<&Arc<Station>> {
        self.abroad.as_ref().map(|abroad| &abroad.station)
    }

    /// The rank that a barrier signals before it waits for anything, if there is one.
    #[inline]
    pub(crate) fn first_signalled(&self) -> Option<usize> {
        let alone = self.abroad.as_ref().filter(|_| self.group.peers().len() == 1)?;
        alone.rounds().map(|(to, _)| to).next()
    }

    /// A barrier that calls `meanwhile` once it has signalled [that rank](Self::first_signalled).
    #[inline]
    pub(crate) fn barrier_at(&self, which: Barrier, meanwhile: &mut dyn FnMut()) -> Result<()> {
        let tag = match which {
            Barrier::Outer => Tag::Fence,
            Barrier::Inner => Tag::InnerFence,
        };
        self.pass(tag, || self.group.barrier(which), meanwhile)
    }

    #[inline]
    fn pass(
        &self,
        tag: Tag,
        node: impl Fn() -> Result<()>,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<()> {
        let Some(abroad) = &self.abroad else { return node() };
        let passed = node().and_then(|()| abroad.disseminate(tag, &mut [0], &|_, _| (), meanwhile));
        self.told(passed.and_then(|()| node()))
    }

    /// Passes on an outcome, and to the other nodes a failure that this one has seen.
    #[inline(always)]
    pub(crate) fn told<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|_| drop(self.check()))
    }

    /// Signals `rank`, behind the operations issued to it.
    #[inline]
    pub(crate) fn signal(&self, signal: Signal, rank: usize) -> Result<()> {
        match (self.group.seat_of(rank), self.station()) {
            (Some(seat), _) => self.group.signal(signal, seat),
            (None, station) => {
                station.map_or(Ok(()), |station| station.signal(tag(signal), rank, &[0]))?
            }
        }
        Ok(())
    }

    /// Waits for a signal from `rank`, and takes it.
    #[inline]
    pub(crate) fn take(&self, signal: Signal, rank: usize) -> Result<()> {
        match (self.group.seat_of(rank), self.station()) {
            (Some(seat), _) => self.told(self.group.take(signal, seat)),
            (None, station) => {
                station.map_or(Ok(()), |station| station.take(tag(signal), rank, &mut [0]))
            }
        }
    }

    fn is_signalled(&self, signal: Signal, rank: usize) -> bool {
        match (self.group.seat_of(rank), self.station()) {
            (Some(seat), _) => self.group.is_signalled(signal, seat),
            (None, station) => {
                station.is_some_and(|station| station.is_signalled(tag(signal), rank))
            }
        }
    }

    /// Whether each of `ranks` has sent a signal that has not been taken. A caller that polls with
    /// this makes progress and learns of failures, as one that waits does.
    pub(crate) fn poll(&self, signal: Signal, ranks: &[usize]) -> Result<bool> {
        let silent = |rank: &usize| !self.is_signalled(signal, *rank);
        if !ranks.iter().any(silent) {
            return Ok(true);
        }
        let needs = |seat| {
            Some(self.group.ranks()[seat])
                .is_some_and(|rank| ranks.contains(&rank) && silent(&rank))
        };
        if self.told(self.group.poll_for(needs))? {
            self.watch(ranks.iter().copied().filter(silent), true)?;
        }
        Ok(false)
    }

    /// Makes progress for a caller that polls memory, and now and then looks for a rank that has died.
    #[inline]
    pub(crate) fn poll_all(&self) -> Result<()> {
        if self.told(self.group.poll_for(|_| false))? {
            self.watch(rounds(self.rank, self.size).map(|round| round.to), false)?;
        }
        Ok(())
    }

    #[cold]
    fn watch(&self, ranks: impl Iterator<Item = usize>, needed: bool) -> Result<()> {
        let Some(Abroad { station, suspect, .. }) = &self.abroad else { return Ok(()) };
        station.watch(
            ranks.filter(|&rank| self.group.seat_of(rank).is_none()),
            needed,
            &mut lock(suspect),
        )
    }

    /// Says that this rank will synchronize no more, so that ranks which wait for it fail. It has
    /// signalled none but the `touched` ranks and its partners.
    pub(crate) fn leave(&self, touched: impl Iterator<Item = usize>) {
        if let Some(abroad) = &self.abroad
            && !self.group.has_left(self.group.own_seat())
            && self.check().is_ok()
        {
            abroad.drain(touched);
        }
        self.group.leave();
    }

    /// Waits until every rank has [left](Self::leave), and nothing of this node's is served any more.
    pub(crate) fn disband(&self) -> Result<()> {
        self.pass(Tag::Leave, || self.group.disband(), &mut || ())?;
        let Some(abroad) = &self.abroad else { return Ok(()) };
        abroad.station.close();
        // The process may end next, and with it the kernel's duty to deliver.
        abroad.drain(std::iter::empty());
        self.group.disband()
    }
}

impl Exchange for Team {
    fn rank(&self) -> usize {
        self.rank
    }

    fn exchange(&self, mine: &[u8], combine: Combine<'_>) -> Result<(Vec<u8>, Vec<u8>)> {
        let on_node = |mine: &[u8]| {
            let mut records = vec![0; mine.len() * self.group.peers().len()];
            self.told(self.group.all_gather(mine, &mut records)).map(|()| records)
        };
        let near = on_node(mine)?;
        let mut all = agree::fold(&near, mine.len(), combine);
        if let Some(abroad) = &self.abroad {
            abroad.disseminate(Tag::Exchange, &mut all, combine, &mut || ())?;
            all = on_node(&all)?;
            all.truncate(mine.len());
        }
        Ok((near, all))
    }
}

impl Communicator for Team {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        let Some(station) = self.station().filter(|_| !mine.is_empty()) else {
            return self.group.all_gather(mine, all);
        };
        station.check()?;
        let mut held = mine.len();
        all[..held].copy_from_slice(mine);
        for round in rounds(self.rank, self.size) {
            let len = round.records * mine.len();
            station.signal(Tag::Exchange, round.to, &all[..len])?;
            station.take(Tag::Exchange, round.from, &mut all[held..][..len])?;
            held += len;
        }
        station.partners().for_each(|rank| station.dispatched(rank));
        all.rotate_right(self.rank * mine.len());
        Ok(())
    }

    fn team(&self) -> Option<&Team> {
        Some(self)
    }
}

impl std::fmt::Debug for Team {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Team").field("rank", &self.rank).field("size", &self.size).finish()
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.leave(std::iter::empty());
        self.station().inspect(|station| station.close());
    }
}
