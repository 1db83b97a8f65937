//! The two ends of a link. An engine takes bytes in and hands bytes out; an adapter carries them.
//!
//! A link delivers each direction in order. The [`Origin`] never sends more than its [`Batch`]
//! has reply room for, and a [`Session`] stops at a request that it cannot yet answer, so a full
//! buffer is back-pressure and nothing is lost.

mod origin;
mod outgoing;
mod target;

pub use origin::{Batch, Control, Notice, Origin};
pub use outgoing::{Guard, Outgoing};
pub use target::{Exposed, Session, Windows};
