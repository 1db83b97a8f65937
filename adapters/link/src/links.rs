//! An adapter's links, each of which is made when its target is first needed.

use std::collections::BTreeMap;
use std::sync::Mutex;

use farside_shm::lock;
use farside_shm::stats::Counter;

use crate::Link;

/// One route's links, by a token that names their target.
pub struct Links {
    all: Mutex<BTreeMap<u64, &'static Link>>,
    operations: &'static Counter,
}

impl Links {
    /// No links yet. Those to come count their `operations`.
    pub const fn new(operations: &'static Counter) -> Self {
        Self { all: Mutex::new(BTreeMap::new()), operations }
    }

    /// The link to `target`, if it has been asked for.
    pub fn get(&self, target: u64) -> Option<&'static Link> {
        lock(&self.all).get(&target).copied()
    }

    /// The link to `target`. A new one goes to `dial`, which sees that it is
    /// [connected](Link::connect), and must not wait for that.
    pub fn get_or_dial(&self, target: u64, dial: impl FnOnce(&'static Link)) -> &'static Link {
        lock(&self.all).entry(target).or_insert_with(|| {
            let link = Link::new(self.operations);
            dial(link);
            link
        })
    }
}
