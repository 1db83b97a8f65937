//! What can go wrong in starting or joining a job.

use std::io;

/// Why a job could not be started or joined.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A job of no ranks was asked for.
    #[error("a job needs at least one rank")]
    NoRanks,
    /// A rank's program could not be executed.
    #[error("cannot start `{program}` as rank {rank}: {cause}")]
    Start {
        /// The rank that did not start. Those before it have been ended.
        rank: usize,
        /// Its program.
        program: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The system refused something that the launcher needs to watch over the ranks.
    #[error("cannot watch over the job's ranks: {0}")]
    Supervise(io::Error),
    /// A launcher started several ranks and gave them neither PMI-1 nor PMIx.
    #[error(
        "{launcher} started {ranks} ranks without PMI-1 or PMIx, so they cannot find each other; \
         {remedy}"
    )]
    UnsupportedLauncher {
        /// The launcher that the environment points to.
        launcher: &'static str,
        /// How many ranks it started.
        ranks: usize,
        /// How to start them instead.
        remedy: &'static str,
    },
    /// The launcher speaks PMIx, and the library for that could not be loaded.
    #[error(
        "the launcher speaks PMIx, but libpmix cannot be loaded ({cause}); install it or add its \
         directory to LD_LIBRARY_PATH, or use MPICH's `mpiexec` or `srun --mpi=pmi2`"
    )]
    NoPmix {
        /// What the dynamic loader said.
        cause: String,
    },
    /// A call to libpmix failed.
    #[error("cannot talk to the launcher through PMIx: {call} failed: {status}")]
    Pmix {
        /// The function.
        call: &'static str,
        /// PMIx's name for what it returned.
        status: String,
    },
    /// One of the launcher's environment variables is missing or makes no sense.
    #[error("the launcher's variable {name} is {value:?}, which is not valid")]
    Variable {
        /// The variable.
        name: &'static str,
        /// Its value, empty if it is not set.
        value: String,
    },
    /// [`Membership::connect`](crate::Membership::connect) has already handed out the connection.
    #[error("this process has already joined its job, and can do so only once")]
    AlreadyJoined,
    /// The launcher hung up.
    #[error("the launcher is ending the job, or another rank left without joining it")]
    Closed,
    /// The connection to the launcher failed.
    #[error("cannot talk to the launcher: {0}")]
    Connection(io::Error),
    /// The launcher refused a request or gave an answer that PMI-1 does not allow.
    #[error("expected `{expected}` from the launcher, but it sent `{reply}`")]
    Protocol {
        /// The command or field that was due.
        expected: &'static str,
        /// The line that came, less any stored data.
        reply: String,
    },
    /// An all-gather's result buffer is not one part for each rank.
    #[error("an all-gather of {part} bytes from each of {ranks} ranks was given room for {room}")]
    GatherRoom {
        /// The length of this rank's part.
        part: usize,
        /// The size of the job.
        ranks: usize,
        /// The length of the result buffer.
        room: usize,
    },
    /// The ranks passed parts of different lengths to one all-gather.
    #[error("rank {rank} gave {theirs} bytes to an all-gather, and this rank gave {mine}")]
    GatherLength {
        /// The first rank that differs from this one.
        rank: usize,
        /// The length of its part.
        theirs: usize,
        /// The length of this rank's part.
        mine: usize,
    },
}
