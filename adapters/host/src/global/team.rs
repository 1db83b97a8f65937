//! Teams: making, splitting and freeing them, and their collective calls that move no memory.

use std::marker::PhantomData;
use std::ptr::NonNull;

use bytemuck::Pod;

use super::Pointer;
use super::raw::{self, Options, Pin};
use crate::job::Call;
use crate::{Job, Result};

/// A group of *units* with global memory of its own.
///
/// Making and freeing teams and [`Segment`](super::Segment)s, [`barrier`](Self::barrier) and
/// [`all_gather`](Self::all_gather) are *collective*: every unit must make the same calls in the
/// same order. Dropping a team frees it. Threads may share one.
pub struct Team<'job> {
    pub(super) raw: raw::Team,
    freed: bool,
    job: PhantomData<&'job Job>,
}

impl<'job> Team<'job> {
    /// A team of all the job's ranks, whose pools have 16 MiB each. This is collective.
    pub fn new(job: &'job Job) -> Result<Self> {
        Self::with_pool(job, Options::POOL as usize)
    }

    /// The same with `pool` bytes on each unit for [local allocation](Self::allocate_local).
    pub fn with_pool(job: &'job Job, pool: usize) -> Result<Self> {
        let options = Options { pool: pool as u64, threads: true, withdraws: true };
        // SAFETY: every rank is making this call, and threads are allowed for.
        job.collective(Call::Team, |ranks, _| unsafe { raw::Team::new(ranks, options, Ok(())) })
            .map(Self::wrap)
    }

    fn wrap(raw: raw::Team) -> Self {
        Self { raw, freed: false, job: PhantomData }
    }

    /// Makes a team of the units that give each `color`, in the order of their `key`s and then of
    /// their units here. A unit with no color gets no team. This is collective.
    ///
    /// ```
    /// # let job = farside::Job::join()?;
    /// # let team = farside::global::Team::new(&job)?;
    /// let row = team.split(Some(team.unit() / 4), 0)?.expect("every unit gave a color");
    /// assert_eq!(row.unit(), team.unit() % 4);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn split(&self, color: Option<usize>, key: i64) -> Result<Option<Self>> {
        self.split_with_pool(color, key, self.raw.options().pool as usize)
    }

    /// [`split`](Self::split), where the new team's pools differ in size from this one's.
    pub fn split_with_pool(
        &self,
        color: Option<usize>,
        key: i64,
        pool: usize,
    ) -> Result<Option<Self>> {
        let color = color.map(|color| color as u64);
        Ok(self.raw.split(color, key, pool as u64, Ok(()))?.map(Self::wrap))
    }

    /// This process's unit, from 0.
    #[inline]
    pub fn unit(&self) -> usize {
        self.raw.unit()
    }

    /// The number of units.
    #[inline]
    pub fn units(&self) -> usize {
        self.raw.units()
    }

    /// Completes this process's operations on the team's memory, notified ones among them.
    #[inline]
    pub fn flush(&self) -> Result<()> {
        self.raw.flush_team()
    }

    /// Completes every unit's operations, and waits for all units.
    pub fn barrier(&self) -> Result<()> {
        self.raw.barrier()
    }

    /// A [`barrier`](Self::barrier) that also returns every unit's `value`, by unit.
    pub fn all_gather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); self.units()];
        let bytes = if size_of::<T>() == 0 { &mut [] } else { bytemuck::cast_slice_mut(&mut all) };
        self.raw.all_gather(bytemuck::bytes_of(&value), bytes).map(|()| all)
    }

    /// Where this process can load and store an element, unless its unit's memory is not mapped
    /// here. The address is valid for as long as the segment lives.
    pub fn address<T>(&self, pointer: Pointer<T>) -> Result<Option<NonNull<T>>> {
        let _pin = Pin::data(pointer.raw());
        // SAFETY: the segment is pinned.
        Ok(NonNull::new(unsafe { self.raw.address(pointer.raw())? }.cast()))
    }

    /// The global pointer to an element in this unit's part of one of the team's segments.
    pub fn pointer_to<T>(&self, address: *const T) -> Result<Pointer<T>> {
        self.raw.pointer_to(address.cast()).map(Pointer::from_raw)
    }

    /// Frees the team as dropping it would, but reports a failure.
    pub fn free(mut self) -> Result<()> {
        self.end()
    }

    fn end(&mut self) -> Result<()> {
        // A unit that panics cannot count on the others to come.
        if std::mem::replace(&mut self.freed, true) || std::thread::panicking() {
            return Ok(());
        }
        // SAFETY: nothing borrows the team.
        unsafe { self.raw.free() }
    }
}

impl std::fmt::Debug for Team<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut team = f.debug_struct("Team");
        team.field("number", &self.raw.number());
        team.field("unit", &self.unit()).field("units", &self.units()).finish()
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        // `free` is for those who want to know.
        let _ = self.end();
    }
}
