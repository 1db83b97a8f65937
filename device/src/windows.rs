//! A device's windows, as the core's target engine sees them.

use core::cell::Cell;
use core::marker::PhantomData;

use farside_core::collective::{self, Failure, Fate, Health, Tag};
use farside_core::engine::{Exposed, Windows};
use farside_core::kernel::{Kernel, Kernels};
use farside_core::lock::{LockKind, LockQueue, Ticket};
use farside_core::region::Region;
use farside_core::transfer::{Action, Piece};
use farside_core::window::{self, Handle, Slot};
use farside_core::{Error, apply};

use crate::registers::WindowState;

/// What a part's address is a multiple of.
pub const ALIGN: usize = 8;

/// The kernels of the 32- and 64-bit integers, for a small device.
pub const INTEGERS: Kernels = Kernels::NONE.with::<i32>().with::<u32>().with::<i64>().with::<u64>();

/// The element types that a device can accumulate.
pub trait Elements {
    /// Their kernels. Only these are linked.
    const KERNELS: &'static Kernels;
}

/// One rank's part of a window.
#[derive(Debug)]
struct Part {
    base: *mut u8,
    size: u32,
    rank: u32,
    ranks: u32,
    owner: u8,
    state: Cell<*const WindowState>,
    lock: LockQueue<Cell<u64>>,
}

impl Part {
    fn state(&self) -> &WindowState {
        // SAFETY: the caller of `insert` vouches for it.
        unsafe { &*self.state.get() }
    }
}

/// A table of at most `WINDOWS` parts.
#[derive(Debug)]
pub struct Parts<E, const WINDOWS: usize> {
    table: window::Table<heapless::Vec<Slot<Part>, WINDOWS>>,
    live: heapless::Vec<Handle, WINDOWS>,
    news: News,
    elements: PhantomData<E>,
}

/// What serving one origin means for others.
#[derive(Debug)]
struct News {
    /// A lock has been given up, so a waiter's turn may have come.
    released: Cell<bool>,
    /// A bit for each owner whose windows' state has changed.
    owners: Cell<u32>,
}

impl News {
    fn tell(&self, owner: u8) {
        self.owners.set(self.owners.get() | 1u32.wrapping_shl(owner.into()));
    }
}

impl<E, const WINDOWS: usize> Default for Parts<E, WINDOWS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<E, const WINDOWS: usize> Parts<E, WINDOWS> {
    /// An empty table.
    pub const fn new() -> Self {
        Self {
            table: window::Table::new(heapless::Vec::new()),
            live: heapless::Vec::new(),
            news: News { released: Cell::new(false), owners: Cell::new(0) },
            elements: PhantomData,
        }
    }

    /// Adds the `size` bytes at `base` as the part of `rank` of `ranks`, which belongs to the host
    /// process numbered `owner`, unless the table is full. `state` says where a handle's state lies.
    ///
    /// # Safety
    ///
    /// The bytes and the state stay valid until the part is removed, and `base` is [aligned](ALIGN).
    pub unsafe fn insert(
        &mut self,
        owner: u8,
        (base, size): (*mut u8, u32),
        (rank, ranks): (u32, u32),
        state: impl FnOnce(Handle) -> *const WindowState,
    ) -> Option<Handle> {
        let (unknown, lock) = (Cell::new(core::ptr::null()), LockQueue::default());
        let part = Part { base, size, rank, ranks, owner, state: unknown, lock };
        let handle = self.table.insert(part).ok()?;
        self.table.get(handle)?.state.set(state(handle));
        // It is as long as the table.
        let _ = self.live.push(handle);
        Some(handle)
    }

    /// Removes a part of `owner`'s, and says whether there was one.
    pub fn remove(&mut self, owner: u8, handle: Handle) -> bool {
        self.remove_where(owner, |live| live == handle)
    }

    /// Removes those of `owner`'s parts that are `chosen`, and says whether there were any.
    pub(crate) fn remove_where(&mut self, owner: u8, chosen: impl Fn(Handle) -> bool) -> bool {
        let (before, mut index) = (self.live.len(), 0);
        while let Some(&handle) = self.live.get(index) {
            if chosen(handle) && self.table.get(handle).is_some_and(|part| part.owner == owner) {
                self.table.remove(handle);
                // SAFETY: the index was found above.
                unsafe { self.live.swap_remove_unchecked(index) };
            } else {
                index += 1;
            }
        }
        self.live.len() != before
    }

    /// Whether any part has one of the `size` bytes at `base`.
    pub(crate) fn overlaps(&self, base: *mut u8, size: u32) -> bool {
        self.live.iter().filter_map(|&handle| self.table.get(handle)).any(|part| {
            let (ours, theirs) = (base.addr(), part.base.addr());
            ours.max(theirs) < (ours + size as usize).min(theirs + part.size as usize)
        })
    }

    /// Fails the `locked` windows of an `origin` that has gone. Their locks are not granted again.
    pub fn lose(&self, origin: u32, locked: impl Iterator<Item = Handle>) {
        for part in locked.filter_map(|handle| self.table.get(handle)) {
            let state = part.state();
            if state.lost.get() == 0 {
                state.lost.set(origin);
                self.news.tell(part.owner);
            }
        }
    }

    /// Whether a lock has been given up since the last call. If so, serve the sessions that wait.
    pub fn take_released(&self) -> bool {
        self.news.released.take()
    }

    /// The owners whose windows' state has changed since the last call.
    pub(crate) fn take_owners(&self) -> u32 {
        self.news.owners.take()
    }

    /// The parts of one owner, which is all that an origin with that owner's secret may reach.
    pub fn of(&self, owner: u8) -> Owned<'_, E, WINDOWS> {
        Owned(self, owner)
    }
}

impl<E: Elements, const WINDOWS: usize> Windows for Parts<E, WINDOWS> {
    type Error = Malformed;
    type Window<'a>
        = Reached<'a>
    where
        Self: 'a;

    const KERNELS: &'static Kernels = E::KERNELS;

    #[inline(always)]
    fn window(&self, handle: Handle) -> Option<Reached<'_>> {
        self.table.get(handle).map(|part| Reached(part, &self.news))
    }
}

/// See [`Parts::of`].
#[derive(Debug)]
pub struct Owned<'a, E, const WINDOWS: usize>(&'a Parts<E, WINDOWS>, u8);

impl<E: Elements, const WINDOWS: usize> Windows for Owned<'_, E, WINDOWS> {
    type Error = Malformed;
    type Window<'a>
        = Reached<'a>
    where
        Self: 'a;

    const KERNELS: &'static Kernels = E::KERNELS;

    #[inline(always)]
    fn window(&self, handle: Handle) -> Option<Reached<'_>> {
        self.0.window(handle).filter(|reached| reached.0.owner == self.1)
    }
}

/// An origin has broken the protocol. It holds no message, so that none is linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

impl From<Error> for Malformed {
    #[inline(always)]
    fn from(_: Error) -> Self {
        Self
    }
}

/// A part that a request has named.
#[derive(Debug)]
pub struct Reached<'a>(&'a Part, &'a News);

// One core serves every origin, a record at a time, and the host sends its own accumulates here
// too. So they are atomic with no lock.
impl Exposed for Reached<'_> {
    type Error = Malformed;

    #[inline(always)]
    fn size(&self) -> Option<u64> {
        Some(self.0.size.into())
    }

    fn region(&self, _: u64) -> Result<Option<Region>, Malformed> {
        Ok(None)
    }

    #[inline(always)]
    unsafe fn apply(&self, action: Action, kernel: Kernel, piece: &Piece) -> Result<(), Malformed> {
        let base = self.0.base.expose_provenance();
        // SAFETY: the engine has checked the piece against the part, whose memory is valid and aligned.
        unsafe {
            core::hint::assert_unchecked(base.is_multiple_of(ALIGN));
            apply::piece(action, kernel, &piece.shifted(base as u64));
        }
        Ok(())
    }

    fn request_lock(&self, kind: LockKind) -> Option<Ticket> {
        (self.0.state().hints.get() & 1 == 0).then(|| self.0.lock.request(kind))
    }

    fn try_enter(&self, ticket: Ticket) -> bool {
        self.0.lock.try_enter(ticket)
    }

    fn leave(&self, kind: LockKind) {
        self.0.lock.leave(kind);
        self.1.released.set(true);
    }

    fn try_enter_as_guest(&self) -> bool {
        self.0.lock.try_enter_as_guest()
    }

    fn leave_as_guest(&self) {
        self.0.lock.leave_as_guest();
        self.1.released.set(true);
    }

    fn signal(&self, tag: Tag, from: u32, _: &[u8]) {
        let Part { rank, ranks, owner, .. } = *self.0;
        let state = self.0.state();
        let counter = match tag {
            Tag::Complete => {
                let word = &state.completers[from as usize / 32 % 4];
                word.set(word.get() ^ 1 << (from % 32));
                Some(&state.completes)
            }
            Tag::Fence | Tag::InnerFence => collective::rounds(rank as usize, ranks as usize)
                .position(|round| round.from == from as usize)
                .and_then(|round| state.fences[usize::from(tag != Tag::Fence)].get(round)),
            // The rest are between processes.
            _ => None,
        };
        if let Some(counter) = counter {
            counter.publish(counter.get().wrapping_add(1));
            self.1.tell(owner);
        }
    }

    fn health(&self) -> Health {
        // A device knows no origin's rank, and so gives its name.
        match self.0.state().lost.get() {
            0 => Health::Well,
            name => Health::Failed(Failure { rank: name as usize, fate: Fate::Died }),
        }
    }
}
