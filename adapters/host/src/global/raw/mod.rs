//! Global memory as untyped bytes. The safe API and `farside.h` are both thin layers over this.
//!
//! A team's segments lie in [windows](crate::raw::Window) whose lock-all epoch never ends, so they
//! are reached by whatever route a window is. Small segments share windows; a large or a registered
//! one has its own.

mod arena;
mod backing;
mod directory;
mod issue;
mod numbers;
mod operations;
mod pin;
mod pool;
mod ranks;
mod segments;
mod team;

pub use farside_core::global::{Error as Refusal, Pointer};
pub use issue::Finish;
pub use operations::{Remote, Transfer};
pub(super) use pin::{Lease, Pin};
pub use team::{Options, Team};

/// The error for what the core has refused.
#[cold]
#[inline(never)]
pub fn refusal(error: farside_core::global::Error) -> crate::Error {
    crate::Error::new(error.class(), error)
}
