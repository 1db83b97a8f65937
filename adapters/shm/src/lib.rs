//! farside's routes between the processes of one Linux machine. Programs use the `farside` crate,
//! which builds windows from the pieces here.
//!
//! Each process keeps what it shares in one memfd, its [`pool`], which its [`Peer`]s map. A
//! [`Part`] is one rank's window memory as seen from here, and carries operations by one of two
//! routes:
//!
//! - **Direct:** the memory is in a pool, so an operation is a load or a store.
//! - **The user's own memory:** operations go in batches through a ring that the target serves
//!   while it waits. If it does not answer, the origin applies them with the cross-memory system
//!   calls; where those are refused, a progress thread at the target does.
//!
//! A [`Group`] holds the words that ranks synchronize on. Nothing has a name in any file system,
//! so nothing outlives the job.

mod alarm;
mod atomicity;
pub mod capacity;
mod cross_memory;
mod error;
mod exposure;
mod group;
pub mod hardware;
mod latch;
mod locks;
pub mod network;
mod own;
mod part;
mod peer;
pub mod pool;
mod ring;
pub mod stats;
mod stripes;
pub mod wait;
mod wide;

pub use alarm::Alarm;
pub use error::{Error, Result};
pub use exposure::Exposure;
pub use group::{Barrier, Group, GroupBlock, Signal};
pub use locks::PartLock;
pub use own::{OwnPart, OwnParts};
pub use part::{Address, Part};
pub use peer::{Identity, Peer};
pub use ring::{poll, progress, spawn_helper, start_progress_thread};
pub use stripes::{Guard, prepare};
pub use wide::KERNELS;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex whose data no panic leaves half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives a value a cache line of its own.
#[derive(Debug, Default)]
#[repr(C, align(64))]
struct Line<T>(T);
