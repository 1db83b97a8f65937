//! The core's tests: each part against a plain [`model`], and all together in the [`simulator`].
//!
//! A test that draws random cases prints the seed of the one that failed. To run that case alone,
//! set `FARSIDE_SEED`.

mod model;
mod simulator;
mod support;

mod collective;
mod engines;
mod epochs;
<<<<<<< HEAD
mod handshake;
=======
mod global;
>>>>>>> 3bcf8e7 (Add global pointers, segment tables, the buddy allocator, counters and distributions)
mod hints;
mod kernels;
mod layouts;
mod locks;
mod protocol;
mod regions;
mod transfers;
mod windows;
