//! A list of work that any thread may take up, and that is usually empty.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use farside_shm::lock;

/// A list that a waiting thread can find empty without taking a lock.
pub struct Backlog<T> {
    items: Mutex<Vec<T>>,
    /// Relaxed: it changes under the lock, which orders the items, and a thread sees its own additions.
    any: AtomicBool,
}

impl<T> Backlog<T> {
    /// An empty one.
    #[expect(clippy::new_without_default, reason = "each is a static")]
    pub const fn new() -> Self {
        Self { items: Mutex::new(Vec::new()), any: AtomicBool::new(false) }
    }

    /// Whether it has had items lately.
    #[inline(always)]
    pub fn may_have_any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Runs `work` on the items, under their lock.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut Vec<T>) -> R) -> R {
        let mut items = lock(&self.items);
        let outcome = work(&mut items);
        self.any.store(!items.is_empty(), Relaxed);
        outcome
    }
}
