//! What the cases are written with.

mod board;
mod bytes;
mod case;
pub mod flavor;
pub mod job;
mod route;
pub mod system;
pub mod world;

pub use board::Board;
pub use bytes::Bytes;
pub use case::Case;
pub use flavor::Flavor;
pub use route::{DEVICE, Route};
pub use world::{Target, World};

use farside::ErrorClass;
use farside::raw::Assertions;

/// No assertions.
pub const NONE: Assertions = Assertions::empty();

/// What a case returns, so that it can use `?`.
pub type Result<T = ()> = std::result::Result<T, Panicked>;

/// Never made: `?` panics instead, which names the line and waits for no other rank.
pub enum Panicked {}

impl<E: std::error::Error> From<E> for Panicked {
    #[track_caller]
    fn from(error: E) -> Self {
        panic!("{error:?}")
    }
}

/// Asserts that a call failed with `class`, and a message that ends with `message`. A collective
/// call puts the rank that failed in front.
#[track_caller]
pub fn refused<T>(outcome: farside::Result<T>, class: ErrorClass, message: &str) {
    let Err(error) = outcome else { panic!("expected {class}: {message}, but the call succeeded") };
    let matches = error.class() == class && error.to_string().ends_with(message);
    assert!(matches, "expected {class}: {message}\n  but got {error:?}");
}

/// Like `assert_eq!`, but prints only the first difference.
#[track_caller]
pub fn same<T: PartialEq + std::fmt::Debug>(
    found: &[T],
    expected: &[T],
    what: impl std::fmt::Display,
) {
    if found != expected {
        assert_eq!(found.len(), expected.len(), "{what}: the lengths differ");
        for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
            assert_eq!(found, expected, "{what}: element {index} differs");
        }
    }
}

/// `len` bytes that follow from `seed`.
pub fn noise(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// One of farside's counters.
pub fn counter(name: &str) -> u64 {
    farside::stats::read(name).unwrap_or_else(|| panic!("there is no counter {name}"))
}
