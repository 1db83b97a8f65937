//! What every test uses: seeds, storage, buffers and a check of error messages.

use std::cell::Cell;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use farside_core::window::Storage;
use farside_core::{Error, ErrorClass};
use fastrand::Rng;

/// Runs `case` with each of `seeds` generators, or with the one that `TEST_SEED` names.
pub fn for_seeds(seeds: u64, mut case: impl FnMut(&mut Rng)) {
    let chosen = std::env::var("TEST_SEED").ok();
    let chosen = chosen.map(|seed| seed.parse::<u64>().expect("TEST_SEED is a number"));
    for seed in chosen.map_or(0..=seeds - 1, |seed| seed..=seed) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed)))) {
            eprintln!("to repeat this failure, set TEST_SEED={seed}");
            resume_unwind(panic);
        }
    }
}

/// One of `choices`.
pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn random_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T, Error>, class: ErrorClass, message: &str) {
    let error = result.expect_err(message);
    assert_eq!((error.class(), error.to_string().as_str()), (class, message));
}

/// Storage that grows, whether or not the core has its `std` feature.
#[derive(Clone, Debug)]
pub struct Heap<T>(pub Vec<T>);

impl<T> Default for Heap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> AsRef<[T]> for Heap<T> {
    fn as_ref(&self) -> &[T] {
        &self.0
    }
}

impl<T> AsMut<[T]> for Heap<T> {
    fn as_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> Storage<T> for Heap<T> {
    fn push(&mut self, item: T) -> Result<(), T> {
        self.0.push(item);
        Ok(())
    }

    fn pop(&mut self) {
        self.0.pop();
    }
}

/// Bytes that the core may write through their address while a test holds a reference.
pub struct Memory(Vec<Cell<u8>>);

impl Memory {
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.iter().copied().map(Cell::new).collect())
    }

    pub fn pointer(&self) -> *mut u8 {
        self.0.as_ptr().cast_mut().cast()
    }

    pub fn address(&self) -> u64 {
        self.pointer().expose_provenance() as u64
    }

    pub fn write(&self, at: usize, bytes: &[u8]) {
        self.0[at..].iter().zip(bytes).for_each(|(cell, &byte)| cell.set(byte));
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.iter().map(Cell::get).collect()
    }
}
