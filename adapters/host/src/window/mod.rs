//! Typed windows: their attributes, their memory, and their end.

mod builder;
mod dynamic;
mod notify;
mod synchronize;

pub use builder::Builder;
pub use dynamic::Region;

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use crate::job::Call;
use crate::owned::Owned;
use crate::{Flavor, Job, Local, Result, View, raw};

/// Elements that every rank of a [`Job`] exposes to the others.
///
/// Dropping a window frees it, which is collective: it waits until all ranks have dropped it.
pub struct Window<'job, T> {
    inner: Arc<Inner<'job>>,
    /// The vector that a created window was given.
    created: Option<Owned<T>>,
    /// The vectors that are attached, by address.
    attached: Mutex<BTreeMap<usize, Owned<T>>>,
}

/// What a scope keeps hold of, so that it can end the window even if its closure swaps that away
/// and forgets it.
struct Inner<'job> {
    raw: raw::Window,
    job: &'job Job,
    /// The number of the collective call that created it.
    serial: u32,
    /// Relaxed: the window's owner and its scope are one thread, or are ordered by the borrow.
    ended: AtomicBool,
}

impl Inner<'_> {
    /// Frees the window, unless that has been tried. Whatever happens, no peer can reach the user's
    /// memory afterwards.
    fn end(&self) -> Result<()> {
        if self.ended.swap(true, Relaxed) {
            return Ok(());
        }
        let mut freed = Ok(());
        // A rank that panics cannot count on the others to come.
        if !std::thread::panicking() {
            let left = self.raw.leave().inspect_err(|_| self.raw.abandon());
            freed = left.and(self.job.collective(Call::Free(self.serial), |_, _| self.raw.free()));
        }
        self.raw.abandon();
        freed
    }
}

impl<T: Pod> Window<'_, T> {
    #[inline(always)]
    fn raw(&self) -> &raw::Window {
        &self.inner.raw
    }

    /// The number of this rank's elements; 0 on a dynamic window.
    pub fn len(&self) -> usize {
        self.raw().size() / size_of::<T>()
    }

    /// Whether this rank has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of elements that `rank` has.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        Ok(self.raw().size_of(rank)? / size_of::<T>())
    }

    /// Where the window's memory comes from.
    pub fn flavor(&self) -> Flavor {
        self.raw().flavor()
    }

    /// The name that this rank gave the window; at first empty.
    pub fn name(&self) -> String {
        self.raw().name()
    }

    /// Names the window, on this rank.
    pub fn set_name(&self, name: &str) {
        self.raw().set_name(name);
    }

    /// Every hint, with the value in force.
    pub fn hints(&self) -> Vec<(&'static str, String)> {
        self.raw().hints().iter().map(|(key, value)| (key, value.to_string())).collect()
    }

    /// The value in force for one hint.
    pub fn hint(&self, key: &str) -> Option<String> {
        self.raw().hints().get(key).map(|value| value.to_string())
    }

    /// Changes hints. This is collective. A value that cannot be read leaves its hint as it was and
    /// is an error, on the rank that gave it.
    pub fn set_hints<'h>(
        &mut self,
        hints: impl IntoIterator<Item = (&'h str, &'h str)>,
    ) -> Result<()> {
        let hints: Vec<_> = hints.into_iter().collect();
        self.inner
            .job
            .collective(Call::SetHints(self.inner.serial), |_, _| self.raw().set_hints(hints))
    }

    /// This rank's elements as a plain slice. Other ranks that lock this one wait meanwhile.
    pub fn local(&mut self) -> Result<Local<'_, T>> {
        let first = NonNull::new(self.raw().base().cast()).unwrap_or(NonNull::dangling());
        // SAFETY: those are this rank's elements, and the window stays borrowed.
        unsafe { Local::new(self.raw(), NonNull::slice_from_raw_parts(first, self.len()).as_ptr()) }
    }

    /// This rank's elements, while other ranks go on using them.
    pub fn view(&self) -> View<'_, T> {
        // SAFETY: the borrow keeps the window alive and rules out `local`.
        unsafe { View::new(self.raw().own_part()) }
    }

    /// Orders this thread's use of a [`View`] against other ranks' operations, and helps those
    /// along. Call it in a loop that waits for an element to change.
    pub fn sync(&self) -> Result<()> {
        self.raw().sync()
    }

    /// Frees the window as dropping it would, but reports a failure. A [created](Job::create)
    /// window gives its vector back; the other flavors give an empty one.
    pub fn free(mut self) -> Result<Vec<T>> {
        self.inner.end()?;
        Ok(self.created.take().map(Owned::into_vec).unwrap_or_default())
    }
}

impl<T> std::fmt::Debug for Window<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let raw = &self.inner.raw;
        f.debug_struct("Window")
            .field("flavor", &raw.flavor())
            .field("bytes", &raw.size())
            .finish_non_exhaustive()
    }
}

impl<T> Drop for Window<'_, T> {
    fn drop(&mut self) {
        // `free` is for those who want to know.
        let _ = self.inner.end();
    }
}
