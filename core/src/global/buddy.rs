//! The buddy allocator, which hands out offsets and keeps its books outside the memory.
//!
//! Peers may write any byte of the pool, so no link or header lies there. The books are a binary
//! tree with a byte for each block that could exist: how many orders its largest free block falls
//! short of its own size. Zeros therefore mean that all is free, and fresh pages cost nothing
//! until the part of the pool that they describe is used.

use super::Error;

/// A node that was handed out whole. Those beneath it stay zero.
const TAKEN: u8 = u8::MAX;
/// A node past the end of a pool whose size is not a power of two.
const ABSENT: u8 = u8::MAX - 1;

/// An allocator for a pool of any size. A block's size is a power of two, and its offset is a
/// multiple of that. Each call takes a time in proportion to the logarithm of the pool's size.
///
/// ```
/// use farside_core::global::Buddy;
///
/// let mut pool = Buddy::new([0; Buddy::storage(1024, 16)], 1024, 16)?;
/// let (small, large) = (pool.allocate(10)?, pool.allocate(300)?);
/// assert_eq!((small, large), (0, 512));
/// assert!(pool.allocate(300).is_err());
/// assert_eq!(pool.free(large), Ok(512));
/// assert!(pool.free(large).is_err());
/// # Ok::<(), farside_core::global::Error>(())
/// ```
#[derive(Debug)]
pub struct Buddy<S> {
    /// The root is at 1, and node `n` has the children `2n` and `2n + 1`.
    tree: S,
    /// The root's height; a leaf's is 0.
    height: u32,
    /// The logarithm of the smallest block.
    grain: u32,
    size: u64,
    used: u64,
}

impl Buddy<()> {
    /// The bytes of books that a pool of `size` bytes needs, if its smallest block has `grain`.
    pub const fn storage(size: u64, grain: u64) -> usize {
        match (size / grain).checked_next_power_of_two() {
            Some(leaves) if leaves <= usize::MAX as u64 / 2 => 2 * leaves as usize,
            _ => usize::MAX,
        }
    }
}

impl<S: AsRef<[u8]> + AsMut<[u8]>> Buddy<S> {
    /// An empty pool of `size` bytes, rounded down to a multiple of `grain`, which is a power of
    /// two. `tree` is [so many](Buddy::storage) zeros.
    pub fn new(tree: S, size: u64, grain: u64) -> Result<Self, Error> {
        if !grain.is_power_of_two() {
            return Err(Error::BadAlignment { alignment: grain, limit: 1 << 63 });
        }
        let (nodes, limit) = (Buddy::storage(size, grain), tree.as_ref().len());
        if nodes > limit {
            return Err(Error::Full { what: "a pool's blocks", limit });
        }
        let (height, mut leaf) = (nodes.ilog2() - 1, (size / grain) as usize);
        let mut pool =
            Self { tree, height, grain: grain.ilog2(), size: size - size % grain, used: 0 };
        while leaf < nodes / 2 {
            let height = leaf.trailing_zeros().min(height);
            pool.set((nodes / 2 + leaf) >> height, height, ABSENT);
            leaf += 1 << height;
        }
        Ok(pool)
    }

    /// The pool's bytes.
    pub const fn size(&self) -> u64 {
        self.size
    }

    /// The bytes of the blocks that are handed out.
    pub const fn used(&self) -> u64 {
        self.used
    }

    /// The bytes of the largest free block.
    pub fn largest(&self) -> u64 {
        self.room(1, self.height).checked_sub(1).map_or(0, |height| 1 << (height + self.grain))
    }

    /// One more than the height of the largest free block in a node, or 0 if it has none.
    #[inline]
    fn room(&self, node: usize, height: u32) -> u32 {
        (height + 1).saturating_sub(self.tree.as_ref()[node].into())
    }

    /// Sets a node, and brings those above it up to date. This is where buddies coalesce.
    fn set(&mut self, mut node: usize, mut height: u32, mut value: u8) {
        while core::mem::replace(&mut self.tree.as_mut()[node], value) != value && node > 1 {
            let rooms = [node, node ^ 1].map(|child| self.room(child, height));
            let whole = rooms == [height + 1; 2];
            (node, height) = (node / 2, height + 1);
            value = if whole { 0 } else { (height + 1 - rooms[0].max(rooms[1])) as u8 };
        }
    }

    /// The offset of a new block of at least `bytes`. Even no bytes get a block of their own.
    pub fn allocate(&mut self, bytes: u64) -> Result<u64, Error> {
        let largest = self.largest();
        if bytes.max(1) > largest {
            return Err(Error::Exhausted { bytes, size: self.size, largest });
        }
        let wanted = bytes.next_power_of_two().ilog2().saturating_sub(self.grain);
        let mut node = 1;
        for height in (wanted..self.height).rev() {
            // The tighter fit spares large blocks.
            let [left, right] = [2 * node, 2 * node + 1].map(|child| self.room(child, height));
            node = 2 * node + usize::from(left <= wanted || (wanted < right && right < left));
        }
        self.set(node, wanted, TAKEN);
        self.used += 1 << (wanted + self.grain);
        Ok(((node - (1 << (self.height - wanted))) as u64) << (wanted + self.grain))
    }

    /// Takes back the block that begins at `offset`, and returns its size.
    pub fn free(&mut self, offset: u64) -> Result<u64, Error> {
        let refusal = Error::NotAllocated { offset: offset as i64 };
        if offset >= self.size || offset.trailing_zeros() < self.grain {
            return Err(refusal);
        }
        // Only the nodes whose first leaf this is can begin here.
        let leaf = (1 << self.height) + (offset >> self.grain) as usize;
        let taken = |height: &u32| self.tree.as_ref()[leaf >> height] == TAKEN;
        let height = (0..=leaf.trailing_zeros()).find(taken).ok_or(refusal)?;
        self.set(leaf >> height, height, 0);
        self.used -= 1 << (height + self.grain);
        Ok(1 << (height + self.grain))
    }
}
