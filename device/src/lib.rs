//! farside's target engine as the firmware of a SmartNIC, without `std` or an allocator.
//!
//! A [`Device`] serves windows that lie in memory which its host maps too. The host's processes
//! reach it through rings in that memory, whose layout [`registers`] gives, and remote origins
//! through TCP, with the feature `network`. Every rule of RMA is the core's: this crate moves
//! bytes and sleeps. A port supplies a [`Board`] and chooses the capacities.
//!
//! ```no_run
//! use farside_core::kernel::Kernels;
//! use farside_device::{Board, Build, Device, Memory};
//!
//! struct Small;
//!
//! impl Build for Small {
//!     const KERNELS: &'static Kernels = &Kernels::NONE.with::<u64>();
//!     const RING_BYTES: u32 = 4096;
//!     const RECORD_BYTES: u32 = 1024;
//! }
//!
//! fn firmware(mut board: impl Board, memory: Memory) {
//!     // Four rings, 16 windows, and 8 locks for each origin.
//!     let mut device = Device::<Small, 4, 16, 8>::new();
//!     if let Ok(mut device) = device.start(memory) {
//!         device.run(&mut board, &mut ());
//!     }
//! }
//! ```
#![no_std]

/// Logs through defmt, or not at all.
macro_rules! log {
    ($level:ident, $format:literal $(, $argument:expr)*) => {{
        #[cfg(feature = "defmt")]
        defmt::$level!($format $(, $argument)*);
        $(let _ = &$argument;)*
    }};
}

mod board;
mod command;
mod device;
pub mod host;
pub mod map;
#[cfg(feature = "network")]
pub mod network;
pub mod registers;
mod ring;
pub mod self_test;
pub mod windows;

pub use board::Board;
pub use device::{Build, Device, FrontEnd, Running, TooSmall};
pub use map::Memory;
