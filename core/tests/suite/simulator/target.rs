//! A rank's windows, which check all that the target engine does to them against the model.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use farside_core::engine::{Exposed, Windows};
use farside_core::kernel::{Kernel, Kernels};
use farside_core::lock::{LockKind, LockQueue, Ticket};
use farside_core::region::{Entry, Region, Regions, Roots};
use farside_core::transfer::{Action, Piece};
use farside_core::window::{Handle, Slot, Table};
use farside_core::{Error, apply};
use fastrand::Rng;

use crate::model::line;
use crate::support::{Heap, Memory, pick, random_bytes};

/// The displacement of a dynamic window's first byte. It does not fit in 32 bits.
pub const DYNAMIC_BASE: u64 = 0x7f00_0000_1000;

/// The most regions that a dynamic window has.
pub const REGIONS: usize = 4;

/// One rank's part of a window.
pub struct Part {
    pub memory: Memory,
    /// What the memory must hold once every operation issued so far is complete.
    pub model: RefCell<Vec<u8>>,
    /// The displacement of the memory's first byte.
    pub base: u64,
    /// The displacements that may be attached, and whether each range is.
    ranges: Vec<(Range<u64>, Cell<bool>)>,
    roots: Roots,
    entries: [Entry; REGIONS],
    queue: Option<LockQueue<Cell<u64>>>,
    /// The model of `queue`: who holds or awaits the lock, in order of arrival.
    line: RefCell<Vec<(usize, Ticket)>>,
}

impl Part {
    /// A window of one region.
    pub fn fixed(bytes: &[u8]) -> Self {
        Self {
            memory: Memory::new(bytes),
            model: RefCell::new(bytes.to_vec()),
            base: 0,
            ranges: vec![(0..bytes.len() as u64, Cell::new(true))],
            roots: Roots::default(),
            entries: Default::default(),
            queue: Some(LockQueue::default()),
            line: RefCell::default(),
        }
    }

    /// A dynamic window with the given `ranges` of `bytes` attached.
    pub fn dynamic(bytes: &[u8], ranges: &[Range<u64>]) -> Self {
        let moved = |range: &Range<u64>| DYNAMIC_BASE + range.start..DYNAMIC_BASE + range.end;
        let ranges = ranges.iter().map(|range| (moved(range), Cell::new(false))).collect();
        let part = Self { base: DYNAMIC_BASE, ranges, ..Self::fixed(bytes) };
        (0..part.ranges.len()).for_each(|region| part.toggle(region));
        part
    }

    pub fn random(rng: &mut Rng) -> Self {
        if rng.bool() {
            let size = pick(rng, &[0, 13, 200, 500, 500, 999]);
            return Self::fixed(&random_bytes(rng, size));
        }
        let mut end = 0;
        let ranges: [_; REGIONS] = std::array::from_fn(|_| {
            let start = end + pick(rng, &[0, 0, 1, 5]);
            end = start + rng.u64(1..200);
            start..end
        });
        Self::dynamic(&random_bytes(rng, end as usize), &ranges)
    }

    pub fn without_locks(self) -> Self {
        Self { queue: None, ..self }
    }

    pub fn is_dynamic(&self) -> bool {
        self.base != 0
    }

    fn regions(&self) -> Regions<'_> {
        Regions { roots: &self.roots, entries: &self.entries }
    }

    /// Attaches a dynamic window's region, or detaches it if it is attached.
    pub fn toggle(&self, region: usize) {
        let (Range { start, end }, attached) = &self.ranges[region];
        let region = Region { start: *start, len: end - start, place: 0 };
        if attached.replace(!attached.get()) {
            assert_eq!(self.regions().detach(region.start), Ok(region));
        } else {
            assert_eq!(self.regions().attach(region), Ok(()));
        }
    }

    /// Which attached region holds all `len` bytes at `start`, by the model.
    pub fn holder(&self, start: u64, len: u64) -> Option<usize> {
        self.ranges.iter().position(|(range, attached)| {
            attached.get() && range.contains(&start) && len <= range.end - start
        })
    }

    /// Whether `origin` has the lock, by the model.
    pub fn is_held_by(&self, origin: usize) -> bool {
        let line = self.line.borrow();
        let place = line.iter().position(|&(rank, _)| rank == origin);
        place.is_some_and(|place| line::holds(line.iter().map(|(_, ticket)| ticket.kind), place))
    }

    /// Whether `origin` is in line for the lock but does not have it.
    pub fn is_awaited_by(&self, origin: usize) -> bool {
        self.line.borrow().iter().any(|&(rank, _)| rank == origin) && !self.is_held_by(origin)
    }

    /// Compares the memory with the model, unless a rank other than `origin` may be changing it.
    pub fn assert_current(&self, origin: usize) {
        let line = self.line.borrow();
        if line.iter().all(|&(rank, _)| rank == origin || !self.is_held_by(rank)) {
            assert_eq!(self.memory.bytes(), *self.model.borrow(), "the target's memory is wrong");
        }
    }
}

/// All of one rank's windows.
pub struct Target {
    table: Table<Heap<Slot<Part>>>,
    pub handles: Vec<Handle>,
    /// Names a freed window, whose slot the first live one has taken.
    pub stale: Handle,
}

impl Target {
    pub fn new(parts: impl IntoIterator<Item = Part>) -> Self {
        let mut table = Table::new(Heap::default());
        let stale = table.insert(Part::fixed(&[])).unwrap();
        table.remove(stale);
        let handles = parts.into_iter().map(|part| table.insert(part).unwrap()).collect();
        Self { table, handles, stale }
    }

    pub fn random(rng: &mut Rng) -> Self {
        Self::new([Part::random(rng), Part::random(rng)])
    }

    pub fn part(&self, window: usize) -> &Part {
        self.table.get(self.handles[window]).unwrap()
    }

    /// Checks that every lock is free and every byte is as the model says.
    pub fn assert_at_rest(&self) {
        for part in (0..self.handles.len()).map(|window| self.part(window)) {
            assert_eq!(*part.line.borrow(), [], "a lock was never released");
            assert_eq!(part.memory.bytes(), *part.model.borrow(), "the target's memory is wrong");
        }
    }
}

/// A target, as the session with one origin sees it.
pub struct Visit<'a> {
    pub target: &'a Target,
    pub origin: usize,
    /// Whether the origin keeps the model up to date, and takes locks before it operates.
    pub orderly: bool,
}

/// A part, as the session with one origin sees it.
pub struct VisitedPart<'a>(&'a Part, &'a Visit<'a>);

impl Windows for Visit<'_> {
    type Error = Error;
    type Window<'a>
        = VisitedPart<'a>
    where
        Self: 'a;

    const KERNELS: &'static Kernels = &Kernels::PORTABLE;
    const STREAMS: bool = true;

    fn window(&self, handle: Handle) -> Option<VisitedPart<'_>> {
        self.target.table.get(handle).map(|part| VisitedPart(part, self))
    }
}

impl Exposed for VisitedPart<'_> {
    type Error = Error;

    fn size(&self) -> Option<u64> {
        (!self.0.is_dynamic()).then(|| self.0.model.borrow().len() as u64)
    }

    fn region(&self, address: u64) -> Result<Option<Region>, Error> {
        Ok(self.0.regions().find(address))
    }

    unsafe fn apply(&self, action: Action, kernel: Kernel, piece: &Piece) -> Result<(), Error> {
        let Self(part, visit) = *self;
        assert!(!visit.orderly || part.is_held_by(visit.origin), "applied outside the lock");
        assert!(piece.len.is_multiple_of(action.unit()), "{piece:?} cuts an element");
        for block in (0..piece.count).map(|i| piece.target.at(i)) {
            assert!(part.holder(block, piece.len).is_some(), "{piece:?} leaves the window");
        }
        let piece = piece.shifted(part.memory.address().wrapping_sub(part.base));
        // SAFETY: the target's blocks were just found in the memory; the caller has the rest.
        unsafe { apply::piece(action, kernel, &piece) };
        Ok(())
    }

    fn request_lock(&self, kind: LockKind) -> Option<Ticket> {
        let ticket = self.0.queue.as_ref()?.request(kind);
        self.0.line.borrow_mut().push((self.1.origin, ticket));
        Some(ticket)
    }

    fn try_enter(&self, ticket: Ticket) -> bool {
        let granted = self.0.queue.as_ref().unwrap().try_enter(ticket);
        assert_eq!(granted, self.0.is_held_by(self.1.origin), "out of turn in {:?}", self.0.line);
        granted
    }

    fn leave(&self, kind: LockKind) {
        let Self(part, visit) = *self;
        assert!(part.is_held_by(visit.origin), "released a lock that was not held");
        if visit.orderly {
            part.assert_current(visit.origin);
        }
        part.line.borrow_mut().retain(|&(rank, _)| rank != visit.origin);
        part.queue.as_ref().unwrap().leave(kind);
    }
}
