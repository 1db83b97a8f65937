//! Feeds farside's parsers whatever a peer or a user might. Each target panics if a parser does, or
//! reaches memory that it must not, or gives an answer that a plain model does not.
//!
//! A target reads its input as choices, so that even random bytes get far into a protocol.

pub mod device;
pub mod handshake;
pub mod hints;
mod input;
pub mod launcher;
pub mod layouts;
pub mod origin;
mod requests;
pub mod target;
mod windows;

// farside-launch keeps its parsers to itself, so their source is compiled here.
#[allow(dead_code, reason = "the rest of that crate is not here")]
#[path = "../../../../adapters/launch/src/error.rs"]
mod error;
#[path = "../../../../adapters/launch/src/message.rs"]
mod message;
#[path = "../../../../adapters/launch/src/pmi.rs"]
mod pmi;
#[path = "../../../../adapters/launch/src/server.rs"]
mod server;
use error::Error;
use launcher::{discovery, membership};

/// Takes one input.
pub type Target = fn(&[u8]);

/// Every target, under the name of its libFuzzer program.
pub const TARGETS: [(&str, Target); 8] = [
    ("target", target::fuzz),
    ("origin", origin::fuzz),
    ("handshake", handshake::fuzz),
    ("layouts", layouts::fuzz),
    ("hints", hints::fuzz),
    ("pmi", launcher::fuzz),
    ("device_requests", device::requests),
    ("device_replies", device::replies),
];
