//! This process's parts of its windows, for a route that serves origins on other machines.

use farside_core::kernel::Kernel;
use farside_core::region::Region;
use farside_core::transfer::{Action, Piece};
use farside_core::window::Handle;

use crate::atomicity::Grip;
use crate::exposure::Entry;
use crate::{Peer, Result};

/// Reaches the parts for a moment. It may hold a lock that accumulates need, so drop it before
/// waiting for anything.
pub struct OwnParts {
    this: &'static Peer,
    grip: Grip<'static>,
}

impl OwnParts {
    /// Prepares to serve.
    #[inline]
    pub fn new() -> Result<Self> {
        let this = Peer::this()?;
        Ok(Self { this, grip: this.page.stripes.grip(this.pid()) })
    }

    /// Releases that lock.
    #[inline]
    pub fn let_go(&mut self) {
        self.grip = self.this.page.stripes.grip(self.this.pid());
    }

    /// The part that an [`Exposure`](crate::Exposure) calls `handle`, unless it has been closed.
    #[inline]
    pub fn find(&self, handle: Handle) -> Option<OwnPart<'_>> {
        Entry::find(self.this, handle).map(|entry| OwnPart(self, entry))
    }
}

/// One part. Its methods are those of the core's [`Exposed`](farside_core::engine::Exposed).
#[derive(Clone, Copy)]
pub struct OwnPart<'a>(&'a OwnParts, &'static Entry);

impl OwnPart<'_> {
    /// The size, unless the window is dynamic.
    #[inline]
    pub fn size(self) -> Option<u64> {
        self.1.size()
    }

    /// The attached region that holds `address`.
    #[inline]
    pub fn region(self, address: u64) -> Result<Option<Region>> {
        self.1.region(self.0.this, address)
    }

    /// Where a displacement in bytes is.
    #[inline]
    pub fn pointer(self, offset: u64) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.1.address().wrapping_add(offset) as usize)
    }

    /// Carries out a piece, atomically with every other route.
    ///
    /// # Safety
    ///
    /// As for the engine's method. The caller keeps the memory from being taken out of the window
    /// meanwhile.
    #[inline(always)]
    pub unsafe fn apply(self, action: Action, kernel: Kernel, piece: &Piece) -> Result<()> {
        // SAFETY: the caller's promises, passed on.
        unsafe { self.0.grip.apply(action, kernel, &piece.shifted(self.1.address()), 0) }
    }
}
