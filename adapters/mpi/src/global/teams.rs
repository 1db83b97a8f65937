//! Teams, and the table that finds one by the number in a pointer.

use std::ffi::c_int;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use farside::global::raw::{self, Options, Pointer, Refusal, refusal};
use farside::raw::Communicator;
use farside::{Error, ErrorClass};

use super::declare::{CommHandle, TeamHandle};
use crate::datatype::predefined::{self, Tables};
use crate::error::{Failure, Result};
use crate::export::Out;
use crate::handle::Handle;
use crate::host::{Class, host};
use crate::window::Comm;
use crate::{lifecycle, progress};

/// A team, with what MPI adds to it.
pub struct Team {
    team: raw::Team,
    pub tables: &'static Tables,
}

impl Deref for Team {
    type Target = raw::Team;

    #[inline(always)]
    fn deref(&self) -> &raw::Team {
        &self.team
    }
}

/// A communicator that takes TCP even where the host has a faster network, because a team cannot be
/// left to the host as a window can.
struct AnyRoute(Comm);

impl Communicator for AnyRoute {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> farside::Result<()> {
        self.0.all_gather(mine, all)
    }
}

/// By number. Its pages are touched only as numbers are used.
static TEAMS: [AtomicPtr<Team>; Pointer::TEAMS as usize + 1] =
    [const { AtomicPtr::new(ptr::null_mut()) }; _];

/// The team that has this number.
#[inline(always)]
pub fn find(TeamHandle(number): TeamHandle) -> Result<&'static Team> {
    // Pairs with the store in `keep`, which publishes the team.
    let team =
        TEAMS.get(number as usize).map_or(ptr::null_mut(), |team| team.load(Ordering::Acquire));
    // SAFETY: by the header's contract, no other thread frees it during this call.
    unsafe { team.as_ref() }.ok_or_else(|| no_such_team(number))
}

#[cold]
fn no_such_team(team: u32) -> Failure {
    match team {
        0 => Failure::new(Class::Arg, "the team is null"),
        _ => refusal(Refusal::NoSuchTeam { team }).into(),
    }
}

/// The team that a pointer belongs to.
#[inline(always)]
pub fn of(pointer: Pointer) -> Result<&'static Team> {
    let null = |failure| if pointer.is_null() { refusal(Refusal::Null).into() } else { failure };
    find(TeamHandle(pointer.team())).map_err(null)
}

fn keep(team: raw::Team) -> TeamHandle {
    let number = team.number();
    let team = Box::new(Team { team, tables: predefined::tables() });
    TEAMS[number as usize].store(Box::into_raw(team), Ordering::Release);
    TeamHandle(number)
}

/// Why a collective call must fail on every unit, if this one has nowhere to put its result.
pub fn veto<T: Copy>(result: Out<T>) -> farside::Result<()> {
    if result.is_null() { Err(Error::new(ErrorClass::Arg, Failure::null_result())) } else { Ok(()) }
}

calls! {
    fn farside_team_create(comm: CommHandle, pool_bytes: usize, team: Out<TeamHandle>) -> Result<()> {
        let comm = host().handle(comm.0);
        if comm == host().comm_null || comm == Handle(0) {
            return Err(Failure::new(Class::Comm, "the communicator is null"));
        }
        let (comm, threads) = (Comm::new(comm)?, lifecycle::has_concurrent_threads());
        let joined = lifecycle::note_window().map_err(|why| Error::new(ErrorClass::Other, why));
        let options = Options { pool: pool_bytes as u64, threads, withdraws: false };
        // SAFETY: `threads` is the program's thread level.
        team.set(keep(unsafe { raw::Team::new(&AnyRoute(comm), options, joined.and(veto(team)))? }))
    }

    fn farside_team_split(
        team: TeamHandle, color: c_int, key: c_int, pool_bytes: usize, part: Out<TeamHandle>,
    ) -> Result<()> {
        let own = find(team)?.split(color.try_into().ok(), key.into(), pool_bytes as u64, veto(part))?;
        part.set(own.map_or(TeamHandle(0), keep))
    }

    fn farside_team_free(team: Out<TeamHandle>) -> Result<()> {
        let handle = team.get().ok_or_else(Failure::null_result)?;
        // SAFETY: the header's contract.
        let freed = unsafe { find(handle)?.free() };
        if !freed.as_ref().is_err_and(|error| error.class() == ErrorClass::RmaSync) {
            let gone = TEAMS[handle.0 as usize].swap(ptr::null_mut(), Ordering::Relaxed);
            // SAFETY: `keep` made the box, and nothing finds it any more.
            drop(unsafe { Box::from_raw(gone) });
            team.offer(TeamHandle(0));
        }
        Ok(freed?)
    }

    fn farside_team_unit(team: TeamHandle, unit: Out<c_int>) -> Result<()> {
        unit.set(find(team)?.unit() as c_int)
    }

    fn farside_team_size(team: TeamHandle, units: Out<c_int>) -> Result<()> {
        units.set(find(team)?.units() as c_int)
    }

    fn farside_team_flush(team: TeamHandle) -> Result<()> {
        let team = find(team)?;
        progress::count_completion();
        Ok(team.flush_team()?)
    }

    fn farside_team_barrier(team: TeamHandle) -> Result<()> {
        Ok(find(team)?.barrier()?)
    }
}
