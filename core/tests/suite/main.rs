//! The core's tests: each part against a plain [`model`], and all together in the [`simulator`].
//!
//! A test that draws random cases prints the seed of the one that failed. To run that case alone,
//! set `TEST_SEED`.

mod model;
mod short;
mod simulator;
mod support;

mod claims;
mod collective;
mod engines;
mod epochs;
mod global;
mod handshake;
mod hints;
mod kernels;
mod layouts;
mod locks;
mod protocol;
mod regions;
mod scale;
mod transfers;
mod windows;
