//! Collective allocation and registration, their inverses, and what can be asked of a segment.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::arena::{self, ALIGNMENT};
use super::backing::Backing;
use super::directory::{Segment, Source};
use super::ranks::Call;
use super::team::size;
use super::{Pointer, Refusal, Team, pin, pool, refusal};
use crate::raw::Memory;
use crate::{Error, ErrorClass, Result};

/// The greatest alignment of a collective allocation, which is that of a window.
const MAX_ALIGNMENT: u64 = 1 << 25;

impl Team {
    /// Gives every unit `bytes` zeroed bytes at a multiple of `alignment`, which is a power of two,
    /// and returns the first unit's. This is collective, and fails on all if any has a `veto`.
    pub fn allocate(&self, bytes: u64, alignment: u64, veto: Result<()>) -> Result<Pointer> {
        let ready = veto.and(pool::check_alignment(alignment, MAX_ALIGNMENT));
        // A block was zeroed when it was freed, so after this meeting peers may use it at once.
        let mut together = self.meet(Call::Allocate { bytes, alignment }, ready)?;
        let window = |bytes| {
            let memory = Memory::Allocate { size: size(bytes) };
            // SAFETY: no memory is given, the units have met, and `new` has the promise about threads.
            unsafe { Backing::new(&self.ranks, memory, alignment.max(ALIGNMENT), &self.options) }
        };
        let segment = if bytes <= arena::LARGEST && alignment <= ALIGNMENT {
            together.arenas.allocate(bytes, alignment, window)?
        } else {
            let suits = |spare: &Arc<Backing>| {
                let size = spare.window.size() as u64;
                (size / 2..=size).contains(&bytes) && alignment <= ALIGNMENT
            };
            let backing = match together.arenas.take_spare() {
                Some(spare) if suits(&spare) => spare,
                spare => spare
                    .map_or(Ok(()), |spare| spare.free(&self.pending))
                    .and_then(|()| window(bytes))?,
            };
            Segment::new(backing, Source::Window, 0, bytes)
        };
        Ok(self.pointer(self.directory.insert(segment)?))
    }

    /// Makes a segment of each unit's own `bytes` at `base`, and returns the first unit's. The sizes
    /// may differ, or be 0. This is collective, and fails on all if any unit has a `veto`.
    ///
    /// # Safety
    ///
    /// Other units and threads may read and write the memory until the segment is deregistered or
    /// abandoned, or the team is dropped.
    pub unsafe fn register(&self, base: *mut u8, bytes: u64, veto: Result<()>) -> Result<Pointer> {
        let _together = self.meet(Call::Register, veto)?;
        let least = self.ranks.all_reduce(Ok(bytes), u64::min)?;
        let memory = Memory::Create { base, size: size(bytes) };
        // SAFETY: the caller's promise. The units have met, and `new` has the one about threads.
        let backing = unsafe { Backing::new(&self.ranks, memory, 1, &self.options)? };
        Ok(self.pointer(self.directory.insert(Segment::new(
            backing,
            Source::Registered,
            0,
            least,
        ))?))
    }

    /// Frees the [allocated](Self::allocate) segment that `segment` points into, once every unit's
    /// operations are complete. This is collective.
    pub fn deallocate(&self, segment: Pointer) -> Result<()> {
        self.release(segment, false)
    }

    /// The same for a [registered](Self::register) segment. No unit reaches its memory afterwards.
    pub fn deregister(&self, segment: Pointer) -> Result<()> {
        self.release(segment, true)
    }

    fn release(&self, pointer: Pointer, registered: bool) -> Result<()> {
        let number = pointer.segment();
        let found = self.owned(pointer).and_then(|segment| {
            let what = match segment.source {
                Source::Pool => "is the pool, which goes with its team",
                Source::Registered if !registered => "was registered, not allocated",
                Source::Arena | Source::Window if registered => "was allocated, not registered",
                _ => return Ok(segment),
            };
            Err(Error::new(ErrorClass::RmaFlavor, format_args!("segment {number} {what}")))
        });
        let ready = found.as_ref().map_err(Error::clone).and_then(|_| {
            self.directory.hide(number, true);
            pin::drain(pointer).and_then(|()| self.flush_team())
        });
        let met = self.meet(Call::Free { segment: number }, ready);
        if met.is_err() && found.is_ok() {
            self.directory.hide(number, false);
        }
        let (mut together, segment) = (met?, found?);
        self.directory.remove(number);
        let surplus = match segment.source {
            Source::Arena => together.arenas.free(&segment)?,
            Source::Window => together.arenas.retire(&segment.backing),
            _ => Some(Arc::clone(&segment.backing)),
        };
        surplus.map_or(Ok(()), |window| window.free(&self.pending))
    }

    /// Gives up a segment without the other units. Its number and its allocated memory are not used
    /// again. If this succeeds and the team [withdraws](super::Options::withdraws), nobody reaches
    /// this unit's registered memory any more.
    pub fn abandon(&self, pointer: Pointer) -> Result<()> {
        let Some(segment) = self.owned(pointer).ok().filter(|found| found.source != Source::Pool)
        else {
            return Ok(());
        };
        self.directory.hide(pointer.segment(), true);
        if segment.source != Source::Arena {
            segment.backing.window.abandon();
        }
        pin::drain(pointer)?;
        // The window has failed, and would fail every later flush of the team's.
        if segment.source != Source::Arena && segment.backing.window.flush_local_all().is_ok() {
            self.pending.forget(&segment.backing);
        }
        Ok(())
    }

    /// The segment that `pointer` points into, whichever unit it names.
    fn owned(&self, pointer: Pointer) -> Result<Arc<Segment>> {
        pointer.with_unit(0).check_team(self.number(), self.units()).map_err(refusal)?;
        self.directory.get(pointer.segment()).ok_or_else(|| no_such_segment(pointer))
    }

    /// The segment that `pointer` points into, which has that pointer's unit.
    ///
    /// # Safety
    ///
    /// No other thread frees it until the result is dropped.
    #[inline(always)]
    pub(super) unsafe fn segment(&self, pointer: Pointer) -> Result<&Segment> {
        pointer.check_team(self.number(), self.units()).map_err(refusal)?;
        // SAFETY: the caller's promise, passed on.
        unsafe { self.directory.find(pointer.segment()) }.ok_or_else(|| no_such_segment(pointer))
    }

    /// The pointer to the byte at `address`, in this unit's part of one of the team's segments.
    pub fn pointer_to(&self, address: *const u8) -> Result<Pointer> {
        let found = self.directory.holding(address.addr());
        let (number, offset) =
            found.ok_or_else(|| refusal(Refusal::NotGlobal { address: address.addr() as u64 }))?;
        Ok(self.pointer(number).with_unit(self.unit()).offset_by(offset as i64))
    }
}

/// # Safety of the queries
///
/// No other thread frees the segment during the call.
#[allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks, reason = "stated above")]
impl Team {
    /// The bytes of the part that `pointer` points into.
    pub unsafe fn size_of(&self, pointer: Pointer) -> Result<u64> {
        unsafe { self.segment(pointer) }?.size_of(pointer.unit())
    }

    /// Where this process can load and store what `pointer` points to, or null if that unit's memory
    /// is not mapped here. The pointer may be one past the end of its part.
    #[inline]
    pub unsafe fn address(&self, pointer: Pointer) -> Result<*mut u8> {
        let (segment, unit) = (unsafe { self.segment(pointer) }?, pointer.unit());
        let (offset, size) = (pointer.offset(), segment.size_of(unit)?);
        if !pointer.fits(0, 0, size) {
            let message = format_args!("{pointer:?} is outside that unit's {size}-byte part");
            return Err(Error::new(ErrorClass::RmaRange, message));
        }
        let base = segment.backing.window.shared_query(Some(unit))?.base;
        Ok(if base.is_null() {
            base
        } else {
            base.wrapping_add(segment.start as usize + offset as usize)
        })
    }

    /// Sixteen bits that the user keeps with a segment, on this unit; at first 0.
    pub unsafe fn flags(&self, pointer: Pointer) -> Result<u16> {
        // Relaxed: the word publishes nothing but itself.
        Ok(unsafe { self.segment(pointer) }?.flags.load(Relaxed))
    }

    /// Sets a segment's [`flags`](Self::flags).
    pub unsafe fn set_flags(&self, pointer: Pointer, flags: u16) -> Result<()> {
        unsafe { self.segment(pointer) }.map(|segment| segment.flags.store(flags, Relaxed))
    }
}

#[cold]
fn no_such_segment(pointer: Pointer) -> Error {
    refusal(Refusal::NoSuchSegment { segment: pointer.segment(), team: pointer.team() })
}
