//! Starts the ranks of a job on one machine, and lets each rank find the others.
//!
//! The two halves talk PMI-1, the protocol of MPICH's `mpiexec` and of `srun --mpi=pmi2`, so a
//! program that joins with [`Pmi::connect`] starts under those as well as under [`run`], and an
//! MPICH program starts under [`run`].
//!
//! ```no_run
//! use std::process::{Command, exit};
//! use farside_launch::Pmi;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let Some(mut pmi) = Pmi::connect()? else {
//!     let program = std::env::current_exe()?;
//!     let outcome = farside_launch::run(4, |_rank| Command::new(&program))?;
//!     if !outcome.success() {
//!         eprintln!("{outcome}");
//!     }
//!     exit(outcome.code().into());
//! };
//! let mut pids = vec![0; 4 * pmi.size()];
//! pmi.all_gather(&std::process::id().to_le_bytes(), &mut pids)?;
//! pmi.finalize()?;
//! # Ok(())
//! # }
//! ```
//!
//! [`run`] binds ranks to cores; [`run_with`] takes a [`Binding`] that says whether to.

mod binding;
mod client;
mod discovery;
mod error;
mod launcher;
mod message;
mod orphans;
mod outcome;
mod rank;
mod server;

pub use binding::Binding;
pub use client::Pmi;
pub use error::Error;
pub use launcher::{run, run_with};
pub use outcome::Outcome;
