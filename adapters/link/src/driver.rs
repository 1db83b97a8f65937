//! Channels that are polled in memory, and so have no descriptor of their own.

use std::os::fd::BorrowedFd;
use std::sync::OnceLock;

use crate::Interest;
use crate::reactor::{self, Source};

/// The adapters that may have a driver.
pub(crate) const LIMIT: usize = 2;

static DRIVERS: [OnceLock<&'static dyn Driver>; LIMIT] = [const { OnceLock::new() }; LIMIT];

/// Stands for a channel in what its [`Driver`] reports.
#[derive(Clone, Copy)]
pub struct Watcher(pub(crate) &'static Source);

/// Reports on all of an adapter's channels, as epoll does on sockets. No method waits for a peer.
///
/// A channel is *ready* for as long as it can do something that it [wants](crate::Channel::want) to,
/// or has failed.
pub trait Driver: Sync {
    /// Sends what the adapter has gathered beside its channels, because a thread is about to wait.
    fn send(&self) {}

    /// Calls `turn` for channels that are ready, with what each can do. It holds no lock meanwhile
    /// that a call on a channel takes. Waiting threads call this in a loop.
    fn poll(&self, turn: &mut dyn FnMut(Watcher, Interest));

    /// For the progress thread, which is about to sleep: `None` if a channel is ready now. Otherwise
    /// whatever next makes one ready must make the descriptor readable, or call [`nudge`].
    fn arm(&self) -> Option<BorrowedFd<'_>>;
}

/// Has `driver` polled and armed from now on, unless it is already.
///
/// # Panics
///
/// Before [`start`](crate::start), or if it is one driver too many.
pub fn drive(driver: &'static dyn Driver) {
    let is_it = |place: &OnceLock<_>| std::ptr::addr_eq(*place.get_or_init(|| driver), driver);
    assert!(DRIVERS.iter().any(is_it), "each adapter has one driver");
    nudge();
}

/// Wakes the progress thread, which polls and arms the drivers again.
pub fn nudge() {
    reactor::nudge();
}

#[inline(always)]
pub(crate) fn all() -> impl Iterator<Item = &'static dyn Driver> {
    DRIVERS.iter().map_while(|place| place.get().copied())
}
