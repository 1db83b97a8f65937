//! One-sided communication between processes: each *rank* exposes memory in a *window*, and the
//! others read, write and update it without the owner taking part.
//!
//! ```
//! use farside::{Job, Op};
//!
//! let job = Job::join()?;
//! let mut window = job.allocate::<u64>(1)?;
//!
//! // Every rank adds to rank 0's counter.
//! window.fence(|epoch| epoch.accumulate(&[1], Op::Sum, 0, 0))?;
//!
//! if job.rank() == 0 {
//!     assert_eq!(window.local()?[0], job.size() as u64);
//! }
//! # Ok::<(), farside::Error>(())
//! ```
//!
//! A [`Job`] makes [`Window`]s. A window opens an [`Epoch`] for the length of a closure, and the
//! epoch has the operations. A [`Layout`] picks out scattered elements.
//!
//! # What safe code can rely on
//!
//! - An operation outside an epoch does not compile, and a fetched value cannot be read before it
//!   has arrived.
//! - Every access is checked against the target's window.
//! - No `&[T]` points at memory that another rank may be writing. [`Window::local`] gives a plain
//!   slice while it keeps everyone else out; elsewhere there is an atomic [`View`].
//! - A call that waits for a rank which has died returns an error.
//!
//! [`raw`] has the same windows untyped, with MPI's calls and assertions.

mod element;
pub mod epoch;
pub mod global;
mod job;
mod layout;
mod local;
mod owned;
pub mod raw;
mod report;
mod settings;
pub mod stats;
#[cfg_attr(not(feature = "verbs"), path = "verbs/absent.rs")]
mod verbs;
mod view;
mod window;

pub use bytemuck::{Pod, Zeroable};
pub use element::{Bool, Element, Indexed};
pub use epoch::{Epoch, Request};
pub use farside_core::kernel::Complex;
pub use farside_core::lock::LockKind;
pub use farside_core::window::Flavor;
pub use farside_core::{ErrorClass, Op};
pub use farside_shm::{Error, Result};
pub use job::Job;
pub use layout::Layout;
pub use local::Local;
pub use report::Report;
pub use view::{Source, View};
pub use window::{Builder, Region, Window};
