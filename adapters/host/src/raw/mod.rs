//! Windows of untyped bytes, with MPI's calls and its run-time checks.
//!
//! The safe API and the MPI library are both thin layers over this module. Use it to bind farside
//! to another language or runtime.

mod active;
mod alloc_mem;
mod communicator;
mod completion;
mod create;
mod device;
mod general;
mod layout;
mod memory;
mod notify;
mod one_sided;
mod operations;
mod passive;
mod sparse;
mod targets;
mod team;
mod unflushed;
mod window;

pub use alloc_mem::{alloc_mem, free_mem};
pub use communicator::Communicator;
pub use create::Options;
pub use farside_core::epoch::Assertions;
pub use farside_core::hints::{HintError, Hints};
pub use farside_core::layout::Dimension;
pub use farside_core::lock::LockKind;
pub use farside_core::window::Flavor;
pub use farside_core::{Element, ErrorClass, Op};
pub use farside_link::Arrival;
pub use farside_shm::wait::{is_crowded, set_host_progress, wait_until};
pub use farside_shm::{Error, Result, poll, prepare, progress};
pub use general::{Buffer, Target};
pub use layout::Layout;
pub use memory::Memory;
pub use team::Team;
pub use window::{Part, Window};

pub use crate::settings::{Route, Settings, Stats, settings};
