//! A lock as a line of waiters.

use farside_core::lock::LockKind;

/// Whether the waiter at `place` holds the lock: it is first, or it and all ahead of it share.
pub fn holds(line: impl IntoIterator<Item = LockKind>, place: usize) -> bool {
    place == 0 || line.into_iter().take(place + 1).all(|kind| kind == LockKind::Shared)
}
