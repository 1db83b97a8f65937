//! The owners of global memory, which free it when they are dropped.

use std::mem::ManuallyDrop;

use bytemuck::Pod;

use super::{Pointer, Team, raw};
use crate::owned::Owned;
use crate::raw::Part;
use crate::{Error, ErrorClass, Result, View};

/// The bytes of `len` elements, or if that overflows a size that no machine can back.
fn bytes<T>(len: usize) -> u64 {
    const { assert!(size_of::<T>() != 0, "an element of global memory must have a size") };
    len.saturating_mul(size_of::<T>()) as u64
}

/// Where a segment's elements on this unit came from.
enum Memory<T> {
    Allocated,
    /// It is dropped only once nobody reaches it, and so not by a panic before that.
    Owned(ManuallyDrop<Owned<T>>),
    Borrowed,
    /// The segment has been freed.
    Gone,
}

/// Elements of which every unit of a [`Team`] has a part.
///
/// Dropping a segment frees it, which is collective: it waits until all units have dropped it.
/// Pointers into it are refused from then on.
pub struct Segment<'team, T> {
    pub(super) team: &'team raw::Team,
    first: Pointer<T>,
    memory: Memory<T>,
}

impl Team<'_> {
    fn segment<T>(&self, first: raw::Pointer, memory: Memory<T>) -> Segment<'_, T> {
        Segment { team: &self.raw, first: Pointer::from_raw(first), memory }
    }

    /// Gives every unit `len` zeroed elements, so that one offset is valid on all. This is
    /// collective, and all units must give the same `len`.
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<Segment<'_, T>> {
        let first = self.raw.allocate(bytes::<T>(len), align_of::<T>() as u64, Ok(()))?;
        Ok(self.segment(first, Memory::Allocated))
    }

    /// Makes a segment of each unit's `data`, which [`Segment::free`] gives back. This is collective.
    /// The lengths may differ, or be 0.
    ///
    /// ```
    /// # let job = farside::Job::join()?;
    /// # let team = farside::global::Team::new(&job)?;
    /// let segment = team.register(vec![0u8; 2])?;
    /// team.store(9, segment.own().add(1))?;
    /// assert_eq!(segment.free()?, [0, 9]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn register<T: Pod>(&self, data: Vec<T>) -> Result<Segment<'_, T>> {
        let (size, data) = (bytes::<T>(data.len()), Owned::new(data));
        // SAFETY: the segment keeps the elements until nobody can reach them.
        let first = unsafe { self.raw.register(data.base(), size, Ok(()))? };
        Ok(self.segment(first, Memory::Owned(ManuallyDrop::new(data))))
    }

    /// [`register`](Self::register)s borrowed `data`, such as the stack or a file mapping, for the
    /// length of `scope`.
    pub fn expose<T: Pod, R>(
        &self,
        data: &mut [T],
        scope: impl FnOnce(&Segment<'_, T>) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: `data` stays borrowed until the segment has ended, which the closure cannot prevent.
        let first =
            unsafe { self.raw.register(data.as_mut_ptr().cast(), bytes::<T>(data.len()), Ok(()))? };
        let segment = self.segment(first, Memory::Borrowed);
        let value = scope(&segment);
        let freed = segment.free();
        value.and_then(|value| freed.map(|_| value))
    }

    /// `len` zeroed elements of this unit's pool, which every unit can reach. It needs no other unit.
    pub fn allocate_local<T: Pod>(&self, len: usize) -> Result<Allocation<'_, T>> {
        let first = self.raw.allocate_local(bytes::<T>(len), align_of::<T>() as u64)?;
        Ok(Allocation { team: &self.raw, first: Pointer::from_raw(first), len })
    }

    /// Frees one of this unit's allocations that was [leaked](Allocation::leak).
    pub fn free_local<T>(&self, first: Pointer<T>) -> Result<()> {
        self.raw.free_local(first.raw())
    }
}

impl<T: Pod> Segment<'_, T> {
    /// The first element of the first unit's part.
    #[inline]
    pub fn pointer(&self) -> Pointer<T> {
        self.first
    }

    /// The first element of `unit`'s part.
    #[inline]
    pub fn on(&self, unit: usize) -> Pointer<T> {
        self.first.with_unit(unit)
    }

    /// The first element of this unit's part.
    #[inline]
    pub fn own(&self) -> Pointer<T> {
        self.on(self.team.unit())
    }

    /// The number of elements that `unit` has.
    pub fn len_of(&self, unit: usize) -> Result<usize> {
        // SAFETY: only this value frees the segment.
        Ok(unsafe { self.team.size_of(self.on(unit).raw())? } as usize / size_of::<T>())
    }

    /// This unit's elements, for loads and stores.
    pub fn view(&self) -> View<'_, T> {
        let own = self.view_of(self.team.unit());
        own.ok().flatten().expect("a unit maps its own part")
    }

    /// The elements of `unit`, unless they are not mapped here. Allocated ones are, on one node.
    pub fn view_of(&self, unit: usize) -> Result<Option<View<'_, T>>> {
        let first = self.on(unit).raw();
        // SAFETY: only this value frees the segment. The view borrows it, and no reference points
        // into global memory.
        unsafe {
            let (base, size) = (self.team.address(first)?, self.team.size_of(first)? as usize);
            Ok((size == 0 || !base.is_null()).then(|| View::new(Part { base, size, unit: 1 })))
        }
    }

    /// Frees the segment as dropping it would, but reports a failure. A [registered](Team::register)
    /// one gives its vector back; any other gives an empty one.
    pub fn free(mut self) -> Result<Vec<T>> {
        self.end()
    }
}

impl<T> Segment<'_, T> {
    /// Frees the segment, unless that has been tried. Whatever happens, nobody can reach the user's
    /// memory afterwards.
    fn end(&mut self) -> Result<Vec<T>> {
        let (memory, first) = (std::mem::replace(&mut self.memory, Memory::Gone), self.first.raw());
        let freed = match memory {
            Memory::Gone => return Ok(Vec::new()),
            // A unit that panics cannot count on the others to come.
            _ if std::thread::panicking() => {
                self.team.give_up();
                Err(Error::new(ErrorClass::Other, "the thread is panicking"))
            }
            Memory::Allocated => self.team.deallocate(first),
            Memory::Owned(_) | Memory::Borrowed => self.team.deregister(first),
        };
        let withdrawn = if freed.is_ok() { Ok(()) } else { self.team.abandon(first) };
        let data = match (memory, withdrawn) {
            (Memory::Owned(data), Ok(())) => ManuallyDrop::into_inner(data).into_vec(),
            (Memory::Borrowed, Err(error)) => {
                eprintln!("farside: cannot take back borrowed memory: {error}");
                std::process::abort()
            }
            _ => Vec::new(),
        };
        freed.map(|()| data)
    }
}

impl<T> std::fmt::Debug for Segment<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Segment").field(&self.first).finish()
    }
}

impl<T> Drop for Segment<'_, T> {
    fn drop(&mut self) {
        // `free` is for those who want to know.
        let _ = self.end();
    }
}

/// Elements in this unit's pool, which go back to it when this is dropped.
///
/// The pool is one segment, so a pointer into a freed allocation is not refused: it leads to
/// whatever has that block next.
pub struct Allocation<'team, T> {
    team: &'team raw::Team,
    first: Pointer<T>,
    len: usize,
}

impl<T: Pod> Allocation<'_, T> {
    /// The first element.
    #[inline]
    pub fn pointer(&self) -> Pointer<T> {
        self.first
    }

    /// The elements, for loads and stores.
    pub fn view(&self) -> View<'_, T> {
        let base = self.team.pool_base().wrapping_add(self.first.raw().offset() as usize);
        // SAFETY: the pool lives as long as the team, and no reference points into it.
        unsafe { View::new(Part { base, size: self.len * size_of::<T>(), unit: 1 }) }
    }

    /// Keeps the elements until [`Team::free_local`], or the team's end.
    pub fn leak(self) -> Pointer<T> {
        ManuallyDrop::new(self).first
    }
}

impl<T> std::fmt::Debug for Allocation<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Allocation").field("first", &self.first).field("len", &self.len).finish()
    }
}

impl<T> Drop for Allocation<'_, T> {
    fn drop(&mut self) {
        // It fails only if `free_local` has been given this block already.
        let _ = self.team.free_local(self.first.raw());
    }
}
