//! Global memory's parts, each against a plain model.

mod allocator;
mod distributions;
mod pointers;
mod segments;
