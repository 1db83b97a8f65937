//! A table by rank that holds only the entries asked for, and that threads read without a lock.

use std::sync::OnceLock;

/// A trie, which branches on two more bits of the rank at each level. Entries never move or go.
pub(super) struct Sparse<T>(OnceLock<Box<Node<T>>>);

struct Node<T> {
    rank: usize,
    value: T,
    children: [Sparse<T>; 4],
}

impl<T> Default for Sparse<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Sparse<T> {
    /// The entry for `rank`, if there is one.
    #[inline]
    pub(super) fn get(&self, rank: usize) -> Option<&T> {
        let (mut node, mut bits) = (self.0.get()?, rank);
        while node.rank != rank {
            (node, bits) = (node.children[bits % 4].0.get()?, bits / 4);
        }
        Some(&node.value)
    }

    /// The entry for `rank`, which `make` makes if there is none.
    #[inline]
    pub(super) fn get_or_make(&self, rank: usize, make: impl Fn() -> T) -> &T {
        let (mut branch, mut bits) = (self, rank);
        loop {
            let node = branch.0.get_or_init(|| {
                Box::new(Node { rank, value: make(), children: Default::default() })
            });
            if node.rank == rank {
                return &node.value;
            }
            (branch, bits) = (&node.children[bits % 4], bits / 4);
        }
    }

    /// The entries with their ranks, in no order.
    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &T)> + Clone {
        let (mut next, mut later) = (self.0.get(), Vec::new());
        std::iter::from_fn(move || {
            let node = next.take().or_else(|| later.pop())?;
            later.extend(node.children.iter().filter_map(|child| child.0.get()));
            Some((node.rank, &node.value))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rank_has_one_entry_whatever_the_order() {
        let table = Sparse::default();
        let ranks =
            Vec::from_iter((0..1000).map(|step| step * 7919 % 4096).chain([usize::MAX, 1 << 40]));
        ranks.iter().for_each(|&rank| assert_eq!(*table.get_or_make(rank, || !rank), !rank));
        ranks.iter().for_each(|&rank| assert_eq!(table.get(rank), Some(&!rank)));
        assert_eq!(table.get(4097), None);
        let mut found = Vec::from_iter(table.iter().map(|(rank, _)| rank));
        let mut expected = ranks;
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected);
    }
}
