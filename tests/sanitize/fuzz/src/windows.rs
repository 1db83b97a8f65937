//! Windows for a target engine that check every promise which it makes to its adapter.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use farside_core::collective::Tag;
use farside_core::engine::{Exposed, Windows};
use farside_core::kernel::{Kernel, Kernels};
use farside_core::lock::{LockKind, LockQueue, Ticket};
use farside_core::region::Region;
use farside_core::transfer::{Action, Blocks, Kind, Piece};
use farside_core::window::Handle;
use farside_core::{Error, apply};

/// Two windows with a size, a dynamic one, and an empty one without locks.
pub const HANDLES: [u32; 4] = [0, 1, 2, 3];
/// The dynamic window's. Two of them touch.
const REGIONS: [Range<u64>; 3] = [8..61, 61..128, 160..300];
pub const LARGEST: usize = 300;

#[derive(Default)]
pub struct Part {
    size: Option<u64>,
    pub bytes: RefCell<Vec<u8>>,
    lock: LockQueue<Cell<u64>>,
    /// The readers that are in, or -1 for a writer.
    holders: Cell<i64>,
    /// A bit for each region that has been detached.
    pub detached: Cell<u8>,
    pub freed: Cell<bool>,
}

pub struct Checked {
    pub parts: [Part; 4],
    /// Where operands and results must lie, if the caller knows.
    pub buffers: Cell<Option<[(u64, u64); 2]>>,
}

impl Checked {
    pub fn new() -> Self {
        let part = |size: Option<u64>| {
            let bytes = (0..size.unwrap_or(LARGEST as u64)).map(|index| index as u8).collect();
            Part { size, bytes: RefCell::new(bytes), ..Part::default() }
        };
        let parts = [Some(LARGEST as u64), Some(67), None, Some(0)].map(part);
        Self { parts, buffers: Cell::new(None) }
    }
}

impl Windows for Checked {
    type Error = Error;
    type Window<'a> = Reached<'a>;

    const KERNELS: &'static Kernels = &Kernels::PORTABLE;
    const STREAMS: bool = true;

    fn window(&self, Handle(handle): Handle) -> Option<Reached<'_>> {
        let part = self.parts.get(handle as usize).filter(|part| !part.freed.get());
        part.map(|part| Reached(part, self))
    }
}

pub struct Reached<'a>(&'a Part, &'a Checked);

/// Whether `count` blocks of `len` bytes lie from `start` to `end`, in arithmetic that cannot overflow.
fn lie_within(blocks: Blocks, len: u64, count: u64, (start, end): (u64, u64)) -> bool {
    [0, count - 1].into_iter().all(|index| {
        let first = i128::from(blocks.start) + i128::from(blocks.stride) * i128::from(index);
        first >= start.into() && first + i128::from(len) <= end.into()
    })
}

impl Reached<'_> {
    fn regions(&self) -> impl Iterator<Item = Range<u64>> {
        let attached = (0..).map(|index| self.0.detached.get() >> index & 1 == 0);
        REGIONS.into_iter().zip(attached).filter_map(|(range, attached)| attached.then_some(range))
    }

    /// Whether the piece lies in the window, or in one of its regions.
    pub fn holds(&self, piece: &Piece) -> bool {
        let within = |start, end| lie_within(piece.target, piece.len, piece.count, (start, end));
        let attached = || self.regions().any(|range| within(range.start, range.end));
        self.0.size.map_or_else(attached, |size| within(0, size))
    }

    fn admit(&self, kind: LockKind, entered: bool) -> bool {
        if entered {
            let (before, exclusive) = (self.0.holders.get(), kind == LockKind::Exclusive);
            assert!(before == 0 || (before > 0 && !exclusive), "{kind:?} beside {before}");
            self.0.holders.set(if exclusive { -1 } else { before + 1 });
        }
        entered
    }

    fn dismiss(&self, kind: LockKind) {
        let (before, exclusive) = (self.0.holders.get(), kind == LockKind::Exclusive);
        assert!(before != 0 && (before < 0) == exclusive, "{kind:?} leaves {before}");
        self.0.holders.set(if exclusive { 0 } else { before - 1 });
    }
}

impl Exposed for Reached<'_> {
    type Error = Error;

    fn size(&self) -> Option<u64> {
        self.0.size
    }

    fn region(&self, address: u64) -> Result<Option<Region>, Error> {
        let range = self.regions().find(|range| range.contains(&address));
        Ok(range.map(|Range { start, end }| Region { start, len: end - start, place: 0 }))
    }

    unsafe fn apply(&self, action: Action, kernel: Kernel, piece: &Piece) -> Result<(), Error> {
        let Piece { len, count, origin, result, .. } = *piece;
        assert!(len != 0 && count != 0 && len % action.unit() == 0, "{action:?} of {piece:?}");
        assert!(action.kind != Kind::CompareAndSwap || piece.bytes() == action.unit());
        assert!(self.holds(piece), "{action:?} of {piece:?} leaves its window");
        if let Some([requests, replies]) = self.1.buffers.get() {
            let operands = len * action.operands();
            assert!(operands == 0 || lie_within(origin, operands, count, requests), "{action:?}");
            assert!(
                !action.kind.fetches() || lie_within(result, len, count, replies),
                "{action:?}"
            );
        }
        let base = self.0.bytes.borrow_mut().as_mut_ptr().expose_provenance();
        // SAFETY: the caller's promises, most of which have just been checked.
        unsafe { apply::piece(action, kernel, &piece.shifted(base as u64)) };
        Ok(())
    }

    fn request_lock(&self, kind: LockKind) -> Option<Ticket> {
        (self.0.size != Some(0)).then(|| self.0.lock.request(kind))
    }

    fn try_enter(&self, ticket: Ticket) -> bool {
        self.admit(ticket.kind, self.0.lock.try_enter(ticket))
    }

    fn leave(&self, kind: LockKind) {
        self.dismiss(kind);
        self.0.lock.leave(kind);
    }

    fn try_enter_as_guest(&self) -> bool {
        self.admit(LockKind::Shared, self.0.lock.try_enter_as_guest())
    }

    fn leave_as_guest(&self) {
        self.dismiss(LockKind::Shared);
        self.0.lock.leave_as_guest();
    }

    fn signal(&self, _: Tag, _: u32, payload: &[u8]) {
        let (at, len) = (Blocks::packed(payload.as_ptr(), 0), payload.len() as u64);
        assert!(self.1.buffers.get().is_none_or(|[requests, _]| lie_within(at, len, 1, requests)));
    }
}

/// The addresses of `bytes`.
pub fn bounds(bytes: &[u8]) -> (u64, u64) {
    (bytes.as_ptr().addr() as u64, (bytes.as_ptr().addr() + bytes.len()) as u64)
}
