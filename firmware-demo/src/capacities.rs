//! The limits that this firmware is built with. docs/firmware.md gives the RAM that each costs.

use farside_core::kernel::Kernels;
use farside_device::Build;
use farside_device::windows::INTEGERS;

const NETWORK: bool = cfg!(feature = "network");
const CRAMPED: bool = cfg!(feature = "cramped");

/// The host processes that can attach at once.
pub const RINGS: usize = crate::board::INTERRUPT_LINES;
/// The windows, of all those processes together.
pub const WINDOWS: usize = if NETWORK { 512 } else { 32 };
/// The locks that one origin can hold or await.
pub const LOCKS: usize = if NETWORK { 64 } else { 16 };
/// The TCP connections, with those that have yet to prove a secret.
pub const SOCKETS: usize = 68;
/// What each buffers in each direction. Below two segments, a peer that avoids small windows stalls.
pub const SOCKET_BYTES: usize = if CRAMPED { 4 << 10 } else { 16 << 10 };

/// The rest.
#[derive(Debug)]
pub struct Demo;

impl Build for Demo {
    const KERNELS: &'static Kernels =
        &if cfg!(feature = "all-elements") { Kernels::PORTABLE } else { INTEGERS };
    const RING_BYTES: u32 = if CRAMPED { 2 << 10 } else { 64 << 10 };
    const RECORD_BYTES: u32 = if CRAMPED { 512 } else { 8 << 10 };
}
