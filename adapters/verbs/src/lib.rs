//! farside's route over InfiniBand and RoCE. Programs use the `farside` crate with its `verbs`
//! feature; without its own `ibverbs` feature this crate is empty.
//!
//! A process opens one [`Device`], and makes two kinds of reliable connection on it:
//!
//! - A [`Stream`] is sends and receives as an ordered stream of bytes. As a channel of
//!   `farside-link` it carries locks, signals, accumulates and finely scattered operations.
//! - A [`Path`] reads, writes and updates a peer's [`Exposure`]s, and runs no code there. It has a
//!   queue pair of its own, so a key that has gone stale cannot break a stream. A window's
//!   [`Shortcut`] to each target decides which operations take it.
//!
//! Each begins as a TCP socket that `farside-tcp` has authenticated. The socket carries queue-pair
//! details and keys while the peer computes, and its end shows at once that the peer has died.

#![cfg(feature = "ibverbs")]

mod choice;
mod completions;
mod device;
mod dispatcher;
mod exposure;
mod faults;
mod handle;
mod inbox;
mod mailbox;
mod memlock;
mod path;
mod port;
mod queue_pair;
mod region;
mod route;
mod send_queue;
mod setup;
mod shortcut;
mod staging;
pub mod stats;
mod stream;

pub use choice::Choice;
pub use device::Device;
pub use exposure::{Exposure, Key};
pub use memlock::{warn, warn_of_limit};
pub use path::{Path, Ticket};
pub use port::{Fabric, Port};
pub use route::{dialled, link, probe};
pub use shortcut::{Plan, Shortcut};
pub use stream::Stream;

use farside_shm::{Error, Result, lock};
