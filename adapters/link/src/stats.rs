//! The counters of all links together.

use farside_shm::stats::Counter;

/// Channels on which this process is the origin.
pub static CONNECTIONS: Counter = Counter::new();
/// Writes to a channel, of requests or of replies.
pub static MESSAGES_SENT: Counter = Counter::new();
/// Flushes sent, each of which awaits its answer.
pub static ROUND_TRIPS: Counter = Counter::new();
/// Batches that were sent a second time, because their lock had to wait.
pub static RESENDS: Counter = Counter::new();
