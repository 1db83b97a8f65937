//! A rank's membership of its job, whichever protocol the launcher speaks.

use std::sync::{Mutex, PoisonError};

use crate::Error;
use crate::discovery::{Launcher, find_launcher};
use crate::pmi::Pmi;
use crate::pmix::Pmix;

/// This process's membership of a job.
///
/// Dropping it without [`finalize`](Self::finalize) tells the launcher that this rank is failing.
/// `mpiexec` and `mpirun` then end the job.
#[derive(Debug)]
pub struct Membership {
    store: Box<dyn Store>,
    rank: usize,
    size: usize,
    /// All-gathers so far. A key may be written only once, so each uses keys of its own.
    round: u64,
}

/// The key-value store that a launcher keeps for a job. No error and no `Debug` form shows a part.
pub(crate) trait Store: std::fmt::Debug + Send {
    /// This process's rank, and the number of ranks.
    fn place(&self) -> (usize, usize);

    /// Stores this rank's `part` of `round`, and waits until every rank has stored its own.
    fn publish(&mut self, round: u64, part: &[u8]) -> Result<(), Error>;

    /// Returns the length of `rank`'s part of `round`. If that is the length of `part`, fills it.
    fn fetch(&mut self, round: u64, rank: usize, part: &mut [u8]) -> Result<usize, Error>;

    /// Ends a round. Afterwards this rank may exit without harm to ranks that are slower.
    fn settle(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Says goodbye. Nothing is called afterwards.
    fn finalize(&mut self) -> Result<(), Error>;
}

impl Membership {
    /// Joins the job that a launcher started this process in, or returns `None` if none did.
    ///
    /// A wrapper script between launcher and program is fine if it leaves descriptors open. A
    /// process started by a rank that has joined is not a rank, and gets `None`.
    ///
    /// # Errors
    ///
    /// If this process has joined before, or is one of several started by a launcher that speaks
    /// neither PMI-1 nor PMIx, or the launcher does not answer as it should.
    pub fn connect() -> Result<Option<Self>, Error> {
        static JOINED: Mutex<bool> = Mutex::new(false);
        let mut joined = JOINED.lock().unwrap_or_else(PoisonError::into_inner);
        if *joined {
            return Err(Error::AlreadyJoined);
        }
        let Some(launcher) = find_launcher()? else { return Ok(None) };
        *joined = true;
        let store: Box<dyn Store> = match launcher {
            Launcher::Pmi(socket, identity) => Box::new(Pmi::join(socket, identity)?),
            Launcher::Pmix(library) => Box::new(Pmix::join(library)?),
        };
        let (rank, size) = store.place();
        Ok(Some(Self { store, rank, size, round: 0 }))
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks in the job.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Fills `all` with every rank's `mine`, in rank order. Every rank must call it, with parts of
    /// one length; with empty parts it is a barrier. A part may hold a secret: no error shows it.
    ///
    /// # Errors
    ///
    /// If the lengths do not match, or the job ends first.
    pub fn all_gather(&mut self, mine: &[u8], all: &mut [u8]) -> Result<(), Error> {
        let part = mine.len();
        if part.checked_mul(self.size) != Some(all.len()) {
            return Err(Error::GatherRoom { part, ranks: self.size, room: all.len() });
        }
        self.round += 1;
        self.store.publish(self.round, mine)?;
        for rank in 0..self.size {
            let theirs = self.store.fetch(self.round, rank, &mut all[rank * part..][..part])?;
            if theirs != part {
                self.store.settle()?;
                return Err(Error::GatherLength { rank, theirs, mine: part });
            }
        }
        self.store.settle()
    }

    /// Leaves the job in good order, without waiting for other ranks.
    ///
    /// # Errors
    ///
    /// If the launcher has gone, or is ending the job.
    pub fn finalize(mut self) -> Result<(), Error> {
        self.store.finalize()
    }
}
