//! A team: its making, its collective calls that move no memory, and its end.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{Mutex, MutexGuard};

use farside_core::global::Buddy;
use farside_shm::lock;

use super::arena::{ALIGNMENT, Arenas};
use super::backing::{Backing, Pending};
use super::directory::{Directory, Segment, Source};
use super::numbers::Number;
use super::ranks::{Call, Ranks};
use super::{Pointer, Refusal, pool, refusal};
use crate::raw::{Communicator, Memory};
use crate::{Error, ErrorClass, Result};

/// What one unit asks of a new team.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The bytes of each unit's pool. All units must give the same.
    pub pool: u64,
    /// Whether several threads may call at once.
    pub threads: bool,
    /// Whether registered memory must be out of every peer's reach once it is
    /// [abandoned](Team::abandon). Peers then never map it.
    pub withdraws: bool,
}

impl Options {
    /// The usual size of a pool. On shared memory, only the pages that are touched cost anything.
    pub const POOL: u64 = 16 << 20;
}

/// What only a collective call touches.
pub(super) struct Together {
    pub(super) arenas: Arenas,
    ended: bool,
}

/// One unit's handle on a team.
///
/// A *collective* call is one that every unit makes, in the same order. If the units make different
/// ones, or one unit's arguments are refused, the call fails on all and changes nothing.
///
/// Dropping a team that has not been [freed](Self::free) fails it for the other units.
pub struct Team {
    pub(super) directory: Directory,
    unit: usize,
    units: usize,
    pub(super) options: Options,
    pub(super) pending: Pending,
    pub(super) pool: Mutex<Buddy<Vec<u8>>>,
    /// Used under the lock of `together`, except to give up.
    pub(super) ranks: Ranks,
    together: Mutex<Together>,
    number: Number,
}

/// A size too large for MPI's type is still one that no machine can back.
pub(super) fn size(bytes: u64) -> i64 {
    i64::try_from(bytes).unwrap_or(i64::MAX)
}

impl Team {
    /// Makes a team of `ranks`, which it does not need afterwards. If a rank has a `veto`, the call
    /// fails on all.
    ///
    /// # Safety
    ///
    /// The caller makes the promises that [`Communicator`] lists. Without [`Options::threads`], no
    /// call on the team overlaps any other call into farside.
    pub unsafe fn new(
        ranks: &dyn Communicator,
        options: Options,
        veto: Result<()>,
    ) -> Result<Self> {
        // SAFETY: the caller's promises, passed on.
        Self::form(unsafe { Ranks::new(ranks)? }, 0, options, veto)
    }

    fn form(ranks: Ranks, skip: usize, options: Options, veto: Result<()>) -> Result<Self> {
        let blocks = veto.and_then(|()| pool::blocks(options.pool));
        ranks.meet(
            Call::Create { pool: options.pool },
            blocks.as_ref().map(drop).map_err(Error::clone),
        )?;
        if ranks.size() > Pointer::UNITS {
            return Err(refusal(Refusal::Full { what: "a team's units", limit: Pointer::UNITS }));
        }
        let (number, turn) = Number::agree(&ranks, skip)?;
        let memory = Memory::Allocate { size: size(options.pool) };
        // SAFETY: no memory is given, the units have met, and `new` has the promise about threads.
        let backing = unsafe { Backing::new(&ranks, memory, ALIGNMENT, &options)? };
        Ok(Self {
            directory: Directory::new(Segment::new(backing, Source::Pool, 0, options.pool), turn),
            unit: ranks.rank(),
            units: ranks.size(),
            options,
            pending: Pending::default(),
            pool: Mutex::new(blocks?),
            ranks,
            together: Mutex::new(Together { arenas: Arenas::default(), ended: false }),
            number,
        })
    }

    /// The number that the team's pointers carry. No other team of this process has it.
    #[inline(always)]
    pub fn number(&self) -> u32 {
        self.number.get()
    }

    /// This process's unit, from 0.
    #[inline(always)]
    pub fn unit(&self) -> usize {
        self.unit
    }

    /// The number of units.
    #[inline(always)]
    pub fn units(&self) -> usize {
        self.units
    }

    /// What the team was made with.
    pub fn options(&self) -> Options {
        self.options
    }

    /// The start of a segment on the first unit.
    pub(super) fn pointer(&self, segment: u32) -> Pointer {
        Pointer::new(self.number(), segment)
    }

    /// Waits until every unit is making `call`, and keeps other threads' collective calls out.
    pub(super) fn meet(&self, call: Call, ready: Result<()>) -> Result<MutexGuard<'_, Together>> {
        let together = lock(&self.together);
        if together.ended {
            return Err(refusal(Refusal::NoSuchTeam { team: self.number() }));
        }
        self.ranks.meet(call, ready).map(|()| together)
    }

    /// Completes this process's operations on the team's memory, at their targets.
    #[inline]
    pub fn flush_team(&self) -> Result<()> {
        self.pending.flush(self.options.threads)
    }

    /// Completes every unit's operations, and waits for all units. This is collective.
    pub fn barrier(&self) -> Result<()> {
        self.meet(Call::Barrier, self.flush_team()).map(drop)
    }

    /// A [`barrier`](Self::barrier) that also gives every unit each unit's `mine`, back to back in
    /// `all`.
    pub fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        let mut ready = self.flush_team();
        if Some(all.len()) != mine.len().checked_mul(self.units) {
            let (room, units, bytes) = (all.len(), self.units, mine.len());
            let message = format_args!("{room} bytes do not hold {units} records of {bytes}");
            ready = Err(Error::new(ErrorClass::Count, message));
        }
        let _together = self.meet(Call::AllGather { bytes: mine.len() as u64 }, ready)?;
        if mine.is_empty() { Ok(()) } else { self.ranks.all_gather(mine, all) }
    }

    /// Makes a team of the units that give each `color`, in the order of their `key`s and then of
    /// their units here, with a `pool` of so many bytes. A unit with no color joins none. This is
    /// collective, and fails on all if any has a `veto`.
    pub fn split(
        &self,
        color: Option<u64>,
        key: i64,
        pool: u64,
        veto: Result<()>,
    ) -> Result<Option<Self>> {
        let _together = self.meet(Call::Split, veto)?;
        let own = self.ranks.split(color, key)?;
        let options = Options { pool, ..self.options };
        own.map(|(ranks, nth)| Self::form(ranks, nth, options, Ok(()))).transpose()
    }

    /// Checks that every unit has the same `plan`, for an array. This is collective.
    pub(in crate::global) fn agree_on(&self, plan: Result<&impl Hash>) -> Result<()> {
        let digest = |plan| BuildHasherDefault::<DefaultHasher>::new().hash_one(plan);
        self.meet(Call::Distribute { digest: plan.as_ref().map_or(0, digest) }, plan.map(drop))
            .map(drop)
    }

    /// Fails the team on every unit, because this one cannot go on with it.
    pub fn give_up(&self) {
        self.ranks.give_up();
        // A unit that waits for a notification watches only the counter's window.
        self.directory.windows(true).iter().for_each(|backing| backing.window.abandon());
    }

    /// Frees the team and its remaining segments. This is collective. Unless the units were making
    /// different calls, which is `RMA_SYNC`, the team may then only be dropped.
    ///
    /// # Safety
    ///
    /// No other thread is using the team.
    pub unsafe fn free(&self) -> Result<()> {
        let mut together = self.meet(Call::End, self.flush_team())?;
        together.ended = true;
        let windows = self.directory.windows(false).into_iter().chain(together.arenas.windows());
        windows.map(|backing| backing.free(&self.pending)).fold(Ok(()), Result::and)
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.number.retire(self.directory.turn());
        if !lock(&self.together).ended {
            self.give_up();
        }
    }
}
