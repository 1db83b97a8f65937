//! A partitioned global address space on top of windows.
//!
//! A *team* is a group of *units* (ranks). Its memory comes in *segments*, of which every unit has
//! a part. A [`Pointer`] names a byte of one part, the team's [`segment`] table says which segments
//! live, and a [`Buddy`] allocator carves up a window. A [`counter`] tells a target that data has
//! arrived, and a [`distribution`] spreads an array over the units.

mod buddy;
pub mod counter;
pub mod distribution;
mod error;
mod pointer;
pub mod segment;

pub use buddy::Buddy;
pub use error::Error;
pub use pointer::Pointer;
