//! A team's table of segments, which one thread changes while others search it.
//!
//! Numbers are given out in turn, and a segment lies in the slot that its number's low bits name;
//! a number whose slot is in use is passed over. So a search is one comparison, every unit that
//! makes the same changes gives out the same numbers, and a freed number comes round again only
//! after more than [`QUARANTINE`] others have been given out.
//!
//! Only a tag that makes a segment live publishes anything. The writer's other stores are relaxed,
//! and so are its loads, which see its own stores.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use super::{Error, Pointer};

/// A freed segment's number is refused for at least this many later insertions.
pub const QUARANTINE: u32 = 1 << 24;
/// The most slots that a table uses. It is never more than half full.
pub const MAX_SLOTS: usize = 1 << 24;

/// A freed number rests if it is nearer than this to coming round. At least half of the numbers
/// that go by are given out, but for those of one pass over the table.
const NEAR: u32 = Pointer::SEGMENTS / 2;
const _: () = assert!((NEAR - MAX_SLOTS as u32) / 2 >= QUARANTINE);

// A slot's tag is one of these plus the segment's number, or 0 if the slot is vacant.
const LIVE: u32 = Pointer::SEGMENTS;
/// On its way out: searches miss it, but it still has its slot.
const HIDDEN: u32 = 2 * LIVE;
/// Freed, and keeping its slot until its number has been passed over.
const RESTING: u32 = 3 * LIVE;

/// One place in a table. It points to the adapter's record of a segment, and never follows that.
#[derive(Debug)]
pub struct Slot<R> {
    tag: AtomicU32,
    record: AtomicPtr<R>,
}

impl<R> Default for Slot<R> {
    fn default() -> Self {
        Self { tag: AtomicU32::new(0), record: AtomicPtr::default() }
    }
}

impl<R> Slot<R> {
    fn fill(&self, tag: u32, record: *mut R) {
        self.record.store(record, Relaxed);
        // Pairs with the load in `find`, and publishes the record.
        self.tag.store(tag, Release);
    }
}

#[inline(always)]
fn slot<R>(slots: &[Slot<R>], number: u32) -> Option<&Slot<R>> {
    slots.get(number as usize & slots.len().wrapping_sub(1))
}

/// The record of the segment `number`, if that lives.
///
/// A search may run beside any change, except that it must not span both the [hiding](Table::hide)
/// and the [removal](Table::remove) of this very segment.
#[inline(always)]
pub fn find<R>(slots: &[Slot<R>], number: u32) -> Option<*mut R> {
    // Pairs with `Slot::fill`.
    let slot = slot(slots, number).filter(|slot| slot.tag.load(Acquire) == LIVE | number)?;
    Some(slot.record.load(Relaxed))
}

/// The writer's side of a table. Each call is given the same slots, whose count is a power of two,
/// until they are [moved](Self::grow).
///
/// ```
/// use farside_core::global::segment::{Slot, Table, find};
///
/// let (slots, mut pool, mut array) = (<[Slot<u8>; 4]>::default(), 0, 0);
/// let mut table = Table::new(&slots, 0, &raw mut pool);
/// let number = table.insert(&slots, &raw mut array)?;
/// assert_eq!(find(&slots, number), Some(&raw mut array));
/// table.remove(&slots, number);
/// assert_ne!(table.insert(&slots, &raw mut array)?, number);
/// assert_eq!(find(&slots, number), None);
/// # Ok::<(), farside_core::global::Error>(())
/// ```
#[derive(Debug)]
pub struct Table {
    turn: u64,
    /// The slots that are not vacant.
    occupied: usize,
}

impl Table {
    /// A table in vacant `slots`, with `pool` as segment 0. Its numbers go on from `turn`.
    pub fn new<R>(slots: &[Slot<R>], turn: u64, pool: *mut R) -> Self {
        slots.iter().take(1).for_each(|slot| slot.fill(LIVE, pool));
        Self { turn, occupied: 1 }
    }

    /// How many numbers have gone by. A later table that starts from here repeats none too soon.
    pub const fn turn(&self) -> u64 {
        self.turn
    }

    /// Whether another insertion needs more slots.
    pub fn is_full<R>(&self, slots: &[Slot<R>]) -> bool {
        self.occupied >= slots.len().min(MAX_SLOTS) / 2
    }

    /// Adds a segment, and returns its number.
    pub fn insert<R>(&mut self, slots: &[Slot<R>], record: *mut R) -> Result<u32, Error> {
        if self.is_full(slots) {
            return Err(Error::Full { what: "segments", limit: self.occupied });
        }
        loop {
            let number = self.turn as u32 % Pointer::SEGMENTS;
            self.turn += 1;
            let Some(slot) = slot(slots, number) else { continue };
            match slot.tag.load(Relaxed) {
                0 => {
                    slot.fill(LIVE | number, record);
                    self.occupied += 1;
                    return Ok(number);
                }
                tag if tag == RESTING | number => self.vacate(slot),
                _ => {}
            }
        }
    }

    fn vacate<R>(&mut self, slot: &Slot<R>) {
        slot.tag.store(0, Relaxed);
        self.occupied -= 1;
    }

    /// The slot of a segment that lives or is hidden.
    fn held<R>(slots: &[Slot<R>], number: u32) -> Option<&Slot<R>> {
        let tags = [LIVE | number, HIDDEN | number];
        slot(slots, number).filter(|slot| tags.contains(&slot.tag.load(Relaxed)))
    }

    /// Makes searches miss a segment, or find it again.
    pub fn hide<R>(&mut self, slots: &[Slot<R>], number: u32, hidden: bool) {
        if let Some(slot) = Self::held(slots, number) {
            slot.fill(if hidden { HIDDEN } else { LIVE } | number, slot.record.load(Relaxed));
        }
    }

    /// Takes a segment out, hidden or not, and returns its record.
    pub fn remove<R>(&mut self, slots: &[Slot<R>], number: u32) -> Option<*mut R> {
        let slot = Self::held(slots, number)?;
        if number.wrapping_sub(self.turn as u32) % Pointer::SEGMENTS < NEAR {
            slot.tag.store(RESTING | number, Relaxed);
        } else {
            self.vacate(slot);
        }
        Some(slot.record.load(Relaxed))
    }

    /// Copies the table to `longer`, whose slots are vacant.
    pub fn grow<R>(&mut self, slots: &[Slot<R>], longer: &[Slot<R>]) {
        for old in slots {
            let tag = old.tag.load(Relaxed);
            if let Some(new) = slot(longer, tag % Pointer::SEGMENTS).filter(|_| tag != 0) {
                new.fill(tag, old.record.load(Relaxed));
            }
        }
    }
}
