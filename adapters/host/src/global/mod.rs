//! A partitioned global address space: pointers that work on every rank, with no epochs.
//!
//! ```
//! use farside::global::Team;
//!
//! let job = farside::Job::join()?;
//! let team = Team::new(&job)?;
//! let (inbox, arrived) = (team.allocate::<f64>(3)?, team.allocate::<u64>(1)?);
//!
//! // One message carries the data and tells the next unit that it is there.
//! let next = (team.unit() + 1) % team.units();
//! team.put_notify(&[1.0, 2.0, 3.0], inbox.on(next), arrived.on(next))?;
//!
//! team.wait_for(arrived.own(), 1)?;
//! assert_eq!(team.load(inbox.own().add(2))?, 3.0);
//! # Ok::<(), farside::Error>(())
//! ```
//!
//! A [`Team`] is a group of *units*, and has the operations. Its memory comes in [`Segment`]s, which
//! its units make together, and in [`Allocation`]s, which each makes alone. A [`Pointer`] leads to
//! an element of either. A [`Batch`] lets operations travel together, and an [`Array`] spreads a
//! matrix over the team.
//!
//! # What safe code can rely on
//!
//! - Every access is checked against its segment. A pointer that is null, forged, out of range, of
//!   another team or into a freed segment gives an error.
//! - Freeing a segment waits for the operations on it, from every unit and thread.
//! - Other units may write global memory at any time, so it is never a `&[T]`, only a
//!   [`View`](crate::View).
//!
//! [`raw`] has the same untyped.

mod array;
mod batch;
mod notify;
mod operations;
mod pointer;
pub mod raw;
mod segment;
mod team;

pub use array::Array;
pub use batch::{Batch, Request};
pub use farside_core::global::distribution::{Distribution, Spread};
pub use pointer::Pointer;
pub use segment::{Allocation, Segment};
pub use team::Team;
