//! Runs the manual's Rust examples. They are here because a published crate cannot reach the pages.
#![cfg(doctest)]

#[doc = include_str!("../../../README.md")]
struct Readme;

#[doc = include_str!("../../../docs/rust.md")]
struct RustGuide;

#[doc = include_str!("../../../docs/global-memory.md")]
struct GlobalMemory;
