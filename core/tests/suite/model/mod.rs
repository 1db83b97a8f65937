//! Slow and obvious statements of what the core must compute.

pub mod arithmetic;
pub mod layout;
pub mod line;
