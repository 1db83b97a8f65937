//! The two ends of a link. An engine takes bytes in and hands bytes out; an adapter carries them.
//!
//! A link delivers each direction in order. The [`Origin`] never sends more than its [`Batch`]
//! has reply room for, and a [`Session`] stops at a request that it cannot yet answer, so a full
//! buffer is back-pressure and nothing is lost.
//!
//! A lock rides on the data behind it: the origin sends a lock, some operations and a flush
//! together. If the lock must wait, the target drops everything up to that flush and reads on, and
//! the origin sends it again on the grant. So a waiting lock stalls no link and fills no buffer.

mod batch;
mod claim;
mod exposed;
mod locks;
mod origin;
mod outgoing;
mod stream;
mod target;

pub use batch::{Batch, Control};
pub use claim::{Carrier, Claim, Standing};
pub use exposed::{Exposed, Windows};
pub use locks::Lock;
pub use origin::{Notice, Origin};
pub use outgoing::{Outgoing, Pass, Sent};
pub use stream::Stream;
pub use target::{FixedSession, Session};
