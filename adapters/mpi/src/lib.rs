//! `libfarside_mpi.so`: takes over one-sided communication in an unchanged MPI program.
//!
//! The library is loaded ahead of the program's own MPI, the *host*, and defines every call that
//! takes or makes a window. It translates handles and arguments for [`farside::raw`], which has
//! all the rules of RMA, and reports errors as MPI does. A window that is not farside's, and
//! every other object, stays the host's.
//!
//! Loading it makes one system call. The first call that needs the host finds it, and learns which of
//! three ABIs it has; they differ only in the width of a handle and in a table of constants.

// Functions that stand for MPI's keep MPI's names and argument lists.
#![allow(non_snake_case, clippy::too_many_arguments)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64", target_endian = "little")))]
compile_error!("farside-mpi needs 64-bit little-endian Linux: see `handle::RawHandle`");

#[macro_use]
mod export;

mod attribute;
mod datatype;
mod errhandler;
mod error;
mod fabric;
mod fetch;
mod fortran;
mod global;
mod gpu;
mod handle;
mod host;
mod info;
mod lifecycle;
mod memory;
mod progress;
mod request;
mod threads;
mod tools;
mod window;
