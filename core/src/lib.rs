//! The rules and engines of one-sided communication, without `std` or an allocator.
//!
//! An *origin* issues an operation on a *target*'s *window* during an *epoch*. Everything that
//! decides what such an operation means lives here; an adapter only moves bytes, maps memory and
//! waits. Tables live in storage that the caller supplies.
//!
//! An operation passes through the modules in this order:
//!
//! 1. [`epoch`] says whether it may be issued, and [`lock`] queues passive-target epochs.
//! 2. [`layout`] and [`transfer`] cut it into strided pieces.
//! 3. [`window`] and [`region`] check those against the target's memory.
//! 4. [`apply`] and [`kernel`] carry them out on memory that is mapped; or else [`engine`] turns
//!    them into [`wire`] records, and back into pieces at the target.
//!
//! Between machines, a link begins with a [`handshake`], and [`collective`] schedules the fences.
//!
//! ```
//! use farside_core::transfer::{Action, Piece};
//! use farside_core::{Element, Op, apply, kernel::Kernels, window::Shape};
//!
//! let mut window = [10u32, 20, 30];
//! let shape = Shape::new(12, 4)?;
//! let add = Action::accumulate(Op::Sum, Element::U32)?;
//!
//! let offset = shape.locate(add.kind, 0, 2, 0, 4)?;
//! let address = window.as_mut_ptr() as u64 + offset;
//! let five = 5u32;
//! let piece = Piece::contiguous(address, 4, (&raw const five).cast(), core::ptr::null_mut());
//! // SAFETY: `locate` put the four bytes inside `window`, which nothing else is using.
//! unsafe { apply::piece(add, Kernels::PORTABLE.find(add)?, &piece) };
//! assert_eq!(window, [10, 20, 35]);
//!
//! let refused = shape.locate(add.kind, 0, 3, 0, 4).unwrap_err();
//! assert_eq!(
//!     refused.to_string(),
//!     "accumulate of 4 bytes at offset 12 passes the end of rank 0's 12-byte window",
//! );
//! # Ok::<(), farside_core::Error>(())
//! ```
#![no_std]

#[cfg(feature = "std")]
extern crate std;

pub mod apply;
pub mod collective;
mod element;
pub mod engine;
pub mod epoch;
mod error;
pub mod global;
pub mod handshake;
pub mod hints;
pub mod kernel;
pub mod layout;
pub mod lock;
pub mod observe;
pub mod region;
pub mod transfer;
pub mod window;
pub mod wire;

pub use element::{Element, Op};
pub use error::{Error, ErrorClass};
