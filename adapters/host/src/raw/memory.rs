//! Finds each flavor's memory.

use std::ptr;

use farside_core::hints::{Flags, Terms};
use farside_core::window::Shape;
use farside_shm::pool::{Block, Mapping, Place};

use super::{Error, ErrorClass, Flavor, Result, Team};

/// The memory that a rank brings to a new window.
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    /// The caller's own.
    Create {
        /// The first byte.
        base: *mut u8,
        /// The number of bytes.
        size: i64,
    },
    /// Zeroed bytes from farside.
    Allocate {
        /// The number of bytes.
        size: i64,
    },
    /// Zeroed bytes from farside, which every rank maps.
    Shared {
        /// The number of bytes.
        size: i64,
    },
    /// None yet: regions are attached later.
    Dynamic,
}

impl Memory {
    /// The flavor of a window with this memory.
    pub const fn flavor(self) -> Flavor {
        match self {
            Self::Create { .. } => Flavor::Create,
            Self::Allocate { .. } => Flavor::Allocate,
            Self::Shared { .. } => Flavor::Shared,
            Self::Dynamic => Flavor::Dynamic,
        }
    }

    pub(super) const fn size(self) -> i64 {
        match self {
            Self::Create { size, .. } | Self::Allocate { size } | Self::Shared { size } => size,
            Self::Dynamic => 0,
        }
    }
}

/// Memory that farside allocated: a block of the pool, private pages, or a block shown at the
/// address of private pages.
#[derive(Debug, Default)]
pub(super) struct Backing {
    mapping: Option<Mapping>,
    block: Option<Block>,
}

impl Backing {
    /// `size` bytes, from the pool if they are to be `shared` and it can supply them.
    pub(super) fn new(size: u64, alignment: u64, shared: bool) -> Result<Self> {
        if size == 0 {
            return Ok(Self::default());
        }
        match shared.then(|| Block::new(size, alignment).ok()).flatten() {
            None => Ok(Self { mapping: Some(Mapping::private(size, alignment)?), block: None }),
            block => Ok(Self { mapping: None, block }),
        }
    }

    /// The first byte, or null if there is none.
    pub(super) fn base(&self) -> *mut u8 {
        let block =
            || self.block.as_ref().map_or(ptr::null_mut(), |block| block.pointer().as_ptr());
        self.mapping.as_ref().map_or_else(block, Mapping::pointer)
    }

    /// Zeroes the memory if it is from the pool, and says whether it is.
    ///
    /// # Safety
    ///
    /// Nothing uses it meanwhile.
    pub(super) unsafe fn clear(&self) -> bool {
        // SAFETY: the caller's promise, passed on.
        self.block.as_ref().map(|block| unsafe { block.clear() }).is_some()
    }

    pub(super) fn place(&self) -> Place {
        self.block.as_ref().map_or(Place::NONE, Block::place)
    }

    /// This rank's part of an allocated window, whose parts on this node have `shapes` and whose
    /// `longest` may be anywhere. Where hints ask for one address, this is collective.
    pub(super) fn allocate(
        team: &Team,
        shapes: &[Shape],
        longest: u64,
        terms: Terms,
    ) -> Result<Self> {
        let seat = team.group.own_seat();
        let (size, shared) = (shapes[seat].size(), terms.has(Flags::ALLOC_SHM));
        // The rank that asks for most answers for the whole, so that the error names it.
        let largest = (0..shapes.len()).max_by_key(|&seat| shapes[seat].size());
        let total = shapes.iter().fold(0, |sum, shape| shape.size().saturating_add(sum));
        let fits = Block::check_capacity(if largest == Some(seat) { total } else { size });
        if !terms.has(Flags::SYMHEAP_REQUIRED) {
            return fits.and_then(|()| Self::new(size, terms.alignment(), shared));
        }

        let Some(mapping) = common_address(team, fits.map(|()| longest), terms.alignment())? else {
            return Ok(Self::default());
        };
        let block = shared.then(|| Block::new(longest, page_size()).ok()).flatten();
        block.as_ref().map(|block| block.alias(&mapping)).transpose()?;
        Ok(Self { mapping: Some(mapping), block })
    }

    /// On the first rank, all the parts of a shared window, which end at `total`.
    pub(super) fn share(rank: usize, total: u64, terms: Terms) -> Result<Self> {
        if rank != 0 || total == 0 {
            return Ok(Self::default());
        }
        Block::check_capacity(total)?;
        Ok(Self {
            mapping: None,
            block: Some(Block::new(total, part_alignment(terms).max(terms.alignment()))?),
        })
    }
}

fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

fn part_alignment(terms: Terms) -> u64 {
    if terms.has(Flags::ALLOC_SHARED_NONCONTIG) { terms.alignment().max(page_size()) } else { 1 }
}

/// Where each part of a shared window begins, and then where the last ends.
pub(super) fn shared_offsets(shapes: &[Shape], terms: Terms) -> Vec<u64> {
    let ends = shapes.iter().scan(0, |end: &mut u64, shape| {
        let unaligned = end.saturating_add(shape.size());
        *end = unaligned.checked_next_multiple_of(part_alignment(terms)).unwrap_or(u64::MAX);
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

/// Private pages at an address that is vacant on every rank, unless `len` is 0.
fn common_address(team: &Team, len: Result<u64>, alignment: u64) -> Result<Option<Mapping>> {
    const ATTEMPTS: usize = 16;
    let len = team.all_reduce(len, u64::max)?;
    if len == 0 {
        return Ok(None);
    }
    // Holding on to refused addresses makes the kernel propose others.
    let mut refused = Vec::new();
    for proposer in (0..team.size()).cycle().take(ATTEMPTS) {
        let proposal =
            (team.rank() == proposer).then(|| Mapping::private(len, alignment)).transpose();
        let address = proposal
            .as_ref()
            .map(|mapping| mapping.as_ref().map_or(0, |mapping| mapping.pointer() as u64));
        let address = team.all_reduce(address.map_err(Error::clone), u64::max)?;
        let mapping = proposal?.or_else(|| Mapping::private_at(address, len));
        if team.all_reduce(Ok(u8::from(mapping.is_some())), u8::min)? == 1 {
            return Ok(mapping);
        }
        refused.extend(mapping);
    }
    let message = format!(
        "symheap_required: found no {len} bytes vacant on every rank in {ATTEMPTS} attempts"
    );
    Err(Error::new(ErrorClass::NoMem, message))
}
