//! The route's counters.

use farside_shm::stats::Counter;

/// Operations issued over verbs.
pub static OPERATIONS: Counter = Counter::new();
/// Those of them that were RDMA reads, writes or atomics, and not messages.
pub static RDMA_OPERATIONS: Counter = Counter::new();
/// Work requests posted to send queues.
pub static WORK_REQUESTS: Counter = Counter::new();
/// Chains of them posted.
pub static DOORBELLS: Counter = Counter::new();
/// Waits for a path's work requests to complete.
pub static ROUND_TRIPS: Counter = Counter::new();
/// Atomics that the target's device carried out.
pub static ATOMICS: Counter = Counter::new();
/// Bytes of puts and gets that the device moved to or from the caller's own buffer.
pub static ZERO_COPY_BYTES: Counter = Counter::new();
/// Messages that have arrived, each of which cost this process's processor some work.
pub static RECEIVES: Counter = Counter::new();
/// Registrations of memory.
pub static REGISTRATIONS: Counter = Counter::new();
/// Windows and regions of this process that could not be registered, and so take messages.
pub static UNREGISTERED: Counter = Counter::new();
/// Queue pairs made.
pub static QUEUE_PAIRS: Counter = Counter::new();
