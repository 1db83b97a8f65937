//! The calls of `include/farside.h`: global memory and notified access for C and C++.
//!
//! They translate handles and arguments for [`farside::global::raw`]. The header makes it the
//! program's duty to pass valid buffers, and not to free a team or a segment that another thread is
//! using. The `SAFETY` comments here call that *the header's contract*.

#[macro_use]
mod declare;

mod memory;
mod operations;
mod teams;
