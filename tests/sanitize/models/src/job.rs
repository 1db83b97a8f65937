//! Sets up ranks, groups and windows from farside-shm's pieces, as the `farside` crate does.

use std::array::from_fn;
use std::ptr::null_mut;

use farside_core::transfer::{Action, Piece};
use farside_core::{Element, Op};
use farside_shm::pool::{Block, Place};
use farside_shm::{Address, Exposure, Group, GroupBlock, Part, Peer, Result};
use model_std::model::{touch, watch, within};

/// The words of an operation: enough that the core copies them with the call that models watch.
pub const WORDS: usize = 32;
pub const BYTES: u64 = 8 * WORDS as u64;

/// Keeps a value for as long as its process lasts.
pub fn keep<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// `N` processes that have met. Each has the others by rank.
pub struct Job<const N: usize>([[&'static Peer; N]; N]);

impl<const N: usize> Job<N> {
    pub fn new() -> Self {
        crate::kernel::reset();
        let names: [_; N] = from_fn(|rank| within(rank, || Peer::this().unwrap().identity()));
        // SAFETY: each process gave its own name.
        let meet = || from_fn(|other| unsafe { Peer::meet(names[other], other) }.unwrap());
        Self(from_fn(|rank| within(rank, meet)))
    }

    /// Each rank's view of a group of them all, beside `elsewhere` ranks on other nodes.
    pub fn groups(&self, elsewhere: usize) -> [&'static Group; N] {
        let place = within(0, || keep(GroupBlock::new(N).unwrap()).place());
        from_fn(|rank| {
            let members = self.0[rank].into_iter().enumerate().collect();
            // SAFETY: the block is for these ranks, and is never freed.
            let join = || unsafe { Group::join(members, rank, N + elsewhere, place) };
            keep(within(rank, join).unwrap())
        })
    }

    /// An empty part of `owner`'s, as `rank` sees it.
    pub fn part_of(&self, owner: usize, rank: usize) -> &'static Part {
        // SAFETY: it has no bytes, and so takes no lane that threads could meet on.
        let new = || unsafe {
            Part::new(self.0[rank][owner], owner, Address::default(), null_mut(), true, false)
        };
        keep(within(rank, new).unwrap())
    }

    /// A part of rank 0's over `memory`, or a dynamic one, and each rank's way to it. Only the ranks
    /// that `maps` names use loads and stores.
    pub fn window(
        &self,
        memory: Option<Memory>,
        maps: impl Fn(usize) -> bool,
        threads: bool,
    ) -> (&'static Exposure, [&'static Part; N]) {
        let (base, place) =
            memory.map_or((0, Place::NONE), |memory| (memory.address, memory.place));
        // SAFETY: the memory is never freed.
        let open = || unsafe { Exposure::open(base, memory.map(|memory| memory.len)) };
        let exposure = keep(within(0, open).unwrap());
        let address = Address { base, place, handle: exposure.handle().0.into() };
        // SAFETY: the address is rank 0's, and a model that has threads says so.
        let part = |rank: usize| unsafe {
            let owner = self.0[rank][0];
            let mapped = if maps(rank) { owner.pointer(place)?.as_ptr() } else { null_mut() };
            Part::new(owner, 0, address, mapped, false, threads)
        };
        (exposure, from_fn(|rank| keep(within(rank, || part(rank)).unwrap())))
    }
}

/// Zeroed memory of rank 0's. loom checks that all accesses to its ends are ordered.
#[derive(Clone, Copy)]
pub struct Memory {
    pub address: u64,
    pub len: u64,
    place: Place,
}

impl Memory {
    /// Memory in its pool.
    pub fn new(len: u64) -> Self {
        // A page of its own, because an origin that stands in reads whole pages.
        let block = keep(within(0, || Block::new(len, 4096)).unwrap());
        let address = block.pointer().expose_provenance().get();
        watch(address, 8);
        watch(address + len as usize - 8, 8);
        Self { address: address as u64, len, place: block.place() }
    }

    /// Memory in no pool, which only a ring reaches.
    pub fn private() -> Self {
        let address = Box::leak(Box::new([0u64; WORDS])).as_mut_ptr().expose_provenance();
        watch(address, 8);
        Self { address: address as u64, len: BYTES, place: Place::NONE }
    }

    fn first(self, write: bool) -> *mut u64 {
        touch(self.address as usize, self.len as usize, write);
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }

    /// Its first word.
    pub fn read(self) -> u64 {
        // SAFETY: the block is never freed, and loom runs one thread at a time.
        unsafe { self.first(false).read() }
    }

    pub fn write(self, value: u64) {
        // SAFETY: as above.
        unsafe { self.first(true).write(value) }
    }
}

/// Puts `value` in each of the first [`WORDS`] words.
pub fn put(part: &Part, value: u64) {
    let words = [value; WORDS];
    let piece = Piece::contiguous(0, BYTES, words.as_ptr().cast(), null_mut());
    // SAFETY: every window here holds those words.
    unsafe { part.operate(Action::PUT, 0, &piece) }.unwrap();
}

/// Adds `step` to each of those words, completes that, and returns what the first held.
pub fn fetch_and_add(part: &Part, step: u64) -> Result<u64> {
    let (steps, mut old) = ([step; WORDS], [u64::MAX; WORDS]);
    let piece = Piece::contiguous(0, BYTES, steps.as_ptr().cast(), old.as_mut_ptr().cast());
    // SAFETY: as above, and the results outlive the completion.
    unsafe { part.operate(Action::get_accumulate(Op::Sum, Element::U64)?, 0, &piece)? };
    part.complete(true)?;
    Ok(old[0])
}
