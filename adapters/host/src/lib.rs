//! One-sided communication between processes.

pub mod raw;
mod report;
mod settings;
pub mod stats;

pub use farside_core::ErrorClass;
pub use farside_shm::{Error, Result};
pub use report::Report;
