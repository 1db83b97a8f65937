//! What a process knows of a team's segments: the core's table, on the heap.

use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU16, AtomicU32};
use std::sync::{Arc, Mutex};

use farside_core::global::segment::{self, Slot, Table};
use farside_shm::lock;

use super::backing::{Backing, Mapped};
use super::refusal;
use crate::Result;

/// Where a segment's memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// It is segment 0.
    Pool,
    /// A block of an arena.
    Arena,
    /// A window that was allocated for it.
    Window,
    /// The callers.
    Registered,
}

/// One segment.
pub(super) struct Segment {
    /// The bytes that every unit's part has. Registered ones may have more.
    pub(super) size: u64,
    /// Where it begins in each unit's part of the window.
    pub(super) start: u64,
    /// The backing's, one load nearer.
    pub(super) mapped: Mapped,
    pub(super) backing: Arc<Backing>,
    pub(super) source: Source,
    /// The user's, on this unit.
    pub(super) flags: AtomicU16,
}

impl Segment {
    pub(super) fn new(backing: Arc<Backing>, source: Source, start: u64, size: u64) -> Self {
        Self {
            size,
            start,
            mapped: backing.mapped.clone(),
            backing,
            source,
            flags: AtomicU16::new(0),
        }
    }

    /// The bytes of `unit`'s part.
    #[inline(always)]
    pub(super) fn size_of(&self, unit: usize) -> Result<u64> {
        match self.source {
            Source::Registered => Ok(self.backing.window.size_of(unit)? as u64),
            _ => Ok(self.size),
        }
    }

    /// The first byte of this unit's part, and its size.
    pub(super) fn own(&self) -> (*mut u8, usize) {
        let window = &self.backing.window;
        let size =
            if self.source == Source::Registered { window.size() } else { self.size as usize };
        (window.base().wrapping_add(self.start as usize), size)
    }
}

type Slots = Vec<Slot<Segment>>;

/// What only the thread that changes the table needs.
struct Books {
    table: Table,
    /// The slots in use come last. Searches may still be in the others, which together are fewer.
    slots: Vec<Slots>,
    segments: BTreeMap<u32, Arc<Segment>>,
    /// The address of this unit's part of each segment and its number, and the part's end.
    addresses: BTreeMap<(usize, u32), usize>,
}

/// A team's segments, which any thread can find without a lock.
pub(super) struct Directory {
    /// The slots in use, and one less than their number. The first is stored first and loaded last,
    /// so that no search passes their end.
    slots: AtomicPtr<Slot<Segment>>,
    mask: AtomicU32,
    books: Mutex<Books>,
}

fn vacant(len: usize) -> Slots {
    std::iter::repeat_with(Slot::default).take(len).collect()
}

fn current(all: &[Slots]) -> &Slots {
    all.last().expect("a table has slots")
}

impl Books {
    fn keep(&mut self, number: u32, segment: Arc<Segment>) {
        let (base, size) = segment.own();
        self.addresses.insert((base.addr(), number), base.addr() + size);
        self.segments.insert(number, segment);
    }
}

impl Directory {
    /// A table of the `pool` alone, whose numbers go on from `turn`.
    pub(super) fn new(pool: Segment, turn: u64) -> Self {
        let (pool, slots) = (Arc::new(pool), vacant(16));
        let table = Table::new(&slots, turn, Arc::as_ptr(&pool).cast_mut());
        let (first, mask) = (slots.as_ptr().cast_mut().into(), (slots.len() as u32 - 1).into());
        let (segments, addresses) = Default::default();
        let mut books = Books { table, slots: vec![slots], segments, addresses };
        books.keep(0, pool);
        Self { slots: first, mask, books: Mutex::new(books) }
    }

    /// The segment `number`, if it lives. While the table grows, this may miss it.
    ///
    /// # Safety
    ///
    /// Until the result is dropped, that segment is not removed.
    #[inline(always)]
    pub(super) unsafe fn glance(&self, number: u32) -> Option<&Segment> {
        // Both pair with the stores in `insert`, which publish the slots.
        let (len, first) = (self.mask.load(Acquire) as usize + 1, self.slots.load(Acquire));
        // SAFETY: the books keep all slots, and each segment until it is removed.
        unsafe {
            let found = segment::find(std::slice::from_raw_parts(first, len), number)?;
            Some(NonNull::new_unchecked(found).as_ref())
        }
    }

    /// Like [`glance`](Self::glance), but it never misses.
    ///
    /// # Safety
    ///
    /// As there.
    #[inline(always)]
    pub(super) unsafe fn find(&self, number: u32) -> Option<&Segment> {
        // SAFETY: the caller's promise, passed on.
        unsafe {
            self.glance(number).or_else(|| {
                let _grown = lock(&self.books);
                self.glance(number)
            })
        }
    }

    /// The segment `number`, even if it is hidden.
    pub(super) fn get(&self, number: u32) -> Option<Arc<Segment>> {
        lock(&self.books).segments.get(&number).cloned()
    }

    /// Adds a segment, and returns its number.
    pub(super) fn insert(&self, segment: Segment) -> Result<u32> {
        let (books, segment) = (&mut *lock(&self.books), Arc::new(segment));
        let slots = current(&books.slots);
        if books.table.is_full(slots) && slots.len() < segment::MAX_SLOTS {
            let longer = vacant(2 * slots.len());
            books.table.grow(slots, &longer);
            self.slots.store(longer.as_ptr().cast_mut(), Release);
            self.mask.store(longer.len() as u32 - 1, Release);
            books.slots.push(longer);
        }
        let record = ptr::from_ref(&*segment).cast_mut();
        let number = books.table.insert(current(&books.slots), record).map_err(refusal)?;
        books.keep(number, segment);
        Ok(number)
    }

    /// Makes searches miss a segment, or find it again.
    pub(super) fn hide(&self, number: u32, hidden: bool) {
        let books = &mut *lock(&self.books);
        books.table.hide(current(&books.slots), number, hidden);
    }

    /// Takes a segment out.
    pub(super) fn remove(&self, number: u32) {
        let books = &mut *lock(&self.books);
        books.table.remove(current(&books.slots), number);
        if let Some(segment) = books.segments.remove(&number) {
            books.addresses.remove(&(segment.own().0.addr(), number));
        }
    }

    /// The segment whose part on this unit holds `address`, and the offset there.
    pub(super) fn holding(&self, address: usize) -> Option<(u32, usize)> {
        let books = lock(&self.books);
        // Registered parts may overlap, so the nearest start is only the likeliest.
        let mut below = books.addresses.range(..=(address, u32::MAX)).rev();
        below.find(|&(_, &end)| address < end).map(|(&(base, number), _)| (number, address - base))
    }

    /// Each segment's window, in the same order on every unit, with those of `arenas` or without.
    pub(super) fn windows(&self, arenas: bool) -> Vec<Arc<Backing>> {
        let books = lock(&self.books);
        let wanted =
            books.segments.values().filter(|segment| arenas || segment.source != Source::Arena);
        wanted.map(|segment| Arc::clone(&segment.backing)).collect()
    }

    /// How many numbers have gone by.
    pub(super) fn turn(&self) -> u64 {
        lock(&self.books).table.turn()
    }
}
