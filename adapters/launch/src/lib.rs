//! Starts the ranks of a job on one machine, and lets each rank find the others.
//!
//! A program that joins with [`Membership::connect`] starts under any of these:
//!
//! | Launcher | Protocol |
//! |---|---|
//! | [`run`], MPICH's `mpiexec`, `srun --mpi=pmi2` | PMI-1 |
//! | Open MPI's `mpirun`, `srun --mpi=pmix` | PMIx, through a libpmix that is loaded only then |
//!
//! An MPICH program starts under [`run`] too.
//!
//! ```no_run
//! use std::process::{Command, exit};
//! use farside_launch::Membership;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let Some(mut job) = Membership::connect()? else {
//!     let program = std::env::current_exe()?;
//!     let outcome = farside_launch::run(4, |_rank| Command::new(&program))?;
//!     if !outcome.success() {
//!         eprintln!("{outcome}");
//!     }
//!     exit(outcome.code().into());
//! };
//! let mut pids = vec![0; 4 * job.size()];
//! job.all_gather(&std::process::id().to_le_bytes(), &mut pids)?;
//! job.finalize()?;
//! # Ok(())
//! # }
//! ```
//!
//! [`run`] binds ranks to cores; [`run_with`] takes [`Options`] that say whether to.

mod binding;
mod discovery;
mod error;
mod launcher;
mod membership;
mod message;
mod options;
mod orphans;
mod outcome;
mod pmi;
mod pmix;
mod rank;
mod server;

pub use binding::Binding;
pub use error::Error;
pub use launcher::{run, run_with};
pub use membership::Membership;
pub use options::Options;
pub use outcome::Outcome;
