//! The rules and engines of one-sided communication, without `std` or an allocator.
#![no_std]

mod element;

pub use element::{Element, Op};
