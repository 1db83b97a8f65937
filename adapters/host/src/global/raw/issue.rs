//! What all operations share: finding their segment, their notification, and their completion.

use farside_core::global::counter;
use farside_core::transfer::Kind;
use farside_shm::stats;

use super::directory::Segment;
use super::{Pointer, Refusal, Team, refusal};
use crate::Result;
use crate::raw::{Element, Window};

/// What follows an operation.
#[derive(Clone, Copy, Debug)]
pub struct Finish {
    /// Whether the call waits until the operation is complete, here and at its target.
    pub wait: bool,
    /// A counter on the target's unit, which rises once the data is in place or has been read.
    pub counter: Option<Pointer>,
}

impl Finish {
    /// The call returns when the operation is complete.
    pub const NOW: Self = Self { wait: true, counter: None };
    /// The operation is complete after a flush.
    pub const LATER: Self = Self { wait: false, counter: None };

    /// The same, with a notification. That is sent at once.
    #[inline(always)]
    pub const fn notifying(self, counter: Pointer) -> Self {
        Self { counter: Some(counter), ..self }
    }
}

impl Segment {
    /// A pointer's displacement in the window.
    #[inline(always)]
    fn displacement(&self, at: Pointer) -> i64 {
        at.offset().wrapping_add(self.start as i64)
    }

    /// The address of `bytes` at `at`, for an operation, if they are mapped, and in range on every unit.
    #[inline(always)]
    pub(super) fn address(&self, at: Pointer, bytes: usize) -> Option<*mut u8> {
        let base = at.fits(0, bytes as u64, self.size).then(|| self.mapped.base(at.unit()))??;
        stats::DIRECT.add(1);
        Some(base.wrapping_add(self.displacement(at) as usize))
    }
}

/// # Safety of these calls
///
/// No other thread frees the segment of a pointer, or of a counter, during the call.
#[allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks, reason = "stated above")]
impl Team {
    /// The segment that `at` points into, if one look finds it.
    #[inline(always)]
    pub(super) unsafe fn glance(&self, at: Pointer) -> Option<&Segment> {
        if at.team() == self.number() {
            unsafe { self.directory.glance(at.segment()) }
        } else {
            None
        }
    }

    /// The address of `bytes` at `at`, if they are mapped, and in range on every unit.
    #[inline(always)]
    pub(super) unsafe fn mapped(&self, at: Pointer, bytes: usize) -> Option<*mut u8> {
        unsafe { self.glance(at) }?.address(at, bytes)
    }

    /// The window and the displacement of an element, if it is in range on every unit.
    #[inline(always)]
    pub(super) unsafe fn element(&self, at: Pointer, element: Element) -> Option<(&Window, i64)> {
        let segment = unsafe { self.glance(at) }?;
        at.fits(0, element.size() as u64, segment.size)
            .then(|| (&segment.backing.window, segment.displacement(at)))
    }

    /// The segment that holds the `bounds`: a lowest byte, relative to `at`, and a span from there.
    #[inline(always)]
    unsafe fn locate(&self, kind: Kind, at: Pointer, bounds: (i64, u64)) -> Result<&Segment> {
        #[inline(never)]
        unsafe fn slowly(
            team: &Team,
            kind: Kind,
            at: Pointer,
            low: i64,
            span: u64,
        ) -> Result<&Segment> {
            let segment = unsafe { team.segment(at)? };
            at.check(kind, low, span, segment.size_of(at.unit())?).map_err(refusal)?;
            Ok(segment)
        }
        let holds = |segment: &&Segment| at.fits(bounds.0, bounds.1, segment.size);
        match unsafe { self.glance(at) }.filter(holds).filter(|_| at.unit() < self.units()) {
            Some(segment) => Ok(segment),
            None => unsafe { slowly(self, kind, at, bounds.0, bounds.1) },
        }
    }

    /// The segment of a counter, which must be on the `unit` that has `what`.
    #[inline(always)]
    unsafe fn counter(&self, at: Pointer, what: &'static str, unit: usize) -> Result<&Segment> {
        let segment = unsafe { self.locate(counter::RAISE.kind, at, (0, counter::SIZE))? };
        if at.unit() != unit {
            return Err(refusal(Refusal::CounterElsewhere { counter: at.unit(), what, unit }));
        }
        Ok(segment)
    }

    /// Checks an operation and its counter, has `issue` give it to the window, and finishes it. If
    /// the counter is in that window too, `issue` is given its displacement, and says whether it
    /// has raised it.
    #[inline(always)]
    pub(super) unsafe fn operate_notifying(
        &self,
        kind: Kind,
        at: Pointer,
        bounds: (i64, u64),
        finish: Finish,
        issue: impl FnOnce(&Window, usize, i64, Option<i64>) -> Result<bool>,
    ) -> Result<()> {
        let unit = at.unit();
        if bounds.1 == 0 {
            return finish.counter.map_or(Ok(()), |at| unsafe { self.notify(at, finish.wait) });
        }
        let segment = unsafe { self.locate(kind, at, bounds)? };
        let (window, disp) = (&segment.backing.window, segment.displacement(at));
        let Some(counter) = finish.counter else {
            // Even an operation that failed may have been issued in part.
            let issued = issue(window, unit, disp, None);
            return issued.and(self.finish(segment, unit, kind, finish.wait));
        };
        let home = unsafe { self.counter(counter, "the data", unit)? };
        let (other, counter) = (&home.backing.window, home.displacement(counter));
        let together = std::ptr::eq(window, other);
        let issued = issue(window, unit, disp, together.then_some(counter)).and_then(|raised| {
            if raised { Ok(()) } else { other.notify_after(window, unit, counter) }
        });
        let mut finished = self.finish(segment, unit, kind, finish.wait);
        if kind.fetches() || !together {
            // The data of a fetch is all that its caller waits for.
            let wait = finish.wait && !kind.fetches();
            finished = finished.and(self.finish(home, unit, Kind::Accumulate, wait));
        }
        issued.and(finished)
    }

    /// The same, where `issue` never raises the counter itself.
    #[inline(always)]
    pub(super) unsafe fn operate(
        &self,
        kind: Kind,
        at: Pointer,
        bounds: (i64, u64),
        finish: Finish,
        issue: impl FnOnce(&Window, usize, i64) -> Result<()>,
    ) -> Result<()> {
        unsafe {
            self.operate_notifying(
                kind,
                at,
                bounds,
                finish,
                #[inline(always)]
                |window, unit, disp, _| issue(window, unit, disp).map(|()| false),
            )
        }
    }

    /// Completes an operation, or sees that a flush will.
    #[inline(always)]
    fn finish(&self, segment: &Segment, unit: usize, kind: Kind, wait: bool) -> Result<()> {
        let backing = &segment.backing;
        match wait {
            true if kind.fetches() => return backing.window.complete_locally(unit),
            true => return backing.window.flush(unit),
            false if segment.mapped.base(unit).is_some() => {}
            false => self.pending.note(backing),
        }
        Ok(())
    }

    /// Raises a counter, with no data. It may overtake operations that are not complete.
    #[inline]
    pub unsafe fn notify(&self, counter: Pointer, wait: bool) -> Result<()> {
        let (unit, home) = (counter.unit(), unsafe { self.counter(counter, "", counter.unit())? });
        let raised = home.backing.window.notify(unit, home.displacement(counter));
        raised.and(self.finish(home, unit, Kind::Accumulate, wait))
    }

    /// The value of one of this unit's counters. A caller that polls with this makes progress, and
    /// learns of a unit that has died.
    #[inline]
    pub unsafe fn count(&self, counter: Pointer) -> Result<u64> {
        let home = unsafe { self.counter(counter, "the caller", self.unit())? };
        unsafe { home.backing.window.count(home.displacement(counter)) }
    }

    /// Waits until one of this unit's counters has reached `count`, and returns its value.
    #[inline]
    pub unsafe fn wait_for(&self, counter: Pointer, count: u64) -> Result<u64> {
        let home = unsafe { self.counter(counter, "the caller", self.unit())? };
        unsafe { home.backing.window.wait_for(home.displacement(counter), count) }
    }

    /// Completes this process's operations on the part that `at` points into: there, or if not
    /// `remotely` only here.
    #[inline]
    pub unsafe fn flush(&self, at: Pointer, remotely: bool) -> Result<()> {
        let window = &unsafe { self.segment(at)? }.backing.window;
        if remotely { window.flush(at.unit()) } else { window.flush_local(at.unit()) }
    }

    /// [`flush`](Self::flush) for every unit's part of the segment.
    pub unsafe fn flush_all(&self, at: Pointer, remotely: bool) -> Result<()> {
        let window = &unsafe { self.segment(at.with_unit(0))? }.backing.window;
        if remotely { window.flush_all() } else { window.flush_local_all() }
    }

    /// Whether [`complete_locally`](Self::complete_locally) would return at once. A caller that polls
    /// with this makes progress.
    pub fn has_arrived(&self, unit: usize) -> Result<bool> {
        let arrived = unit >= self.units() || self.pending.has_arrived(unit)?;
        if !arrived {
            crate::raw::poll();
        }
        Ok(arrived)
    }

    /// Waits until the results of this process's operations on `unit` are in place, in any segment.
    #[inline]
    pub fn complete_locally(&self, unit: usize) -> Result<()> {
        if unit < self.units() { self.pending.complete_locally(unit) } else { Ok(()) }
    }
}
