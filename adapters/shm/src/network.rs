//! The place where routes to other machines join this process's waits.

use std::sync::OnceLock;
use std::time::Duration;

/// What a waiting thread does for those routes. No method waits for a peer.
pub trait Network: Sync {
    /// Sends what has been gathered, so that no operation waits for a flush.
    fn send(&self);

    /// Handles what has arrived, and says whether anything had.
    fn poll(&self) -> bool;

    /// Like [`poll`](Self::poll), for a caller that waits for something else. While there is no
    /// traffic it makes no system call.
    fn glance(&self) -> bool;

    /// Leaves the polling to another thread, because the caller is about to sleep. Returns for how
    /// long it may.
    fn hand_over(&self) -> Duration;
}

static NETWORK: OnceLock<&'static dyn Network> = OnceLock::new();

/// Has every wait from now on attend to `network` too.
pub fn join(network: &'static dyn Network) {
    NETWORK.get_or_init(|| network);
}

#[inline(always)]
pub(crate) fn joined() -> Option<&'static dyn Network> {
    NETWORK.get().copied()
}
