//! Creates typed windows of each flavor.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::{Inner, Window};
use crate::job::Call;
use crate::owned::Owned;
use crate::raw::{self, Hints, Memory, Options};
use crate::{Error, ErrorClass, Flavor, Job, Result};

/// A window's hints, from [`Job::with_hints`]. Each method is the [`Job`]'s of the same name.
#[derive(Debug)]
pub struct Builder<'job, 'h> {
    pub(crate) job: &'job Job,
    pub(crate) hints: Vec<(&'h str, &'h str)>,
}

/// The bytes of `len` elements, or if that overflows a size that no machine can back.
fn bytes<T>(len: usize) -> i64 {
    i64::try_from(len.saturating_mul(size_of::<T>())).unwrap_or(i64::MAX)
}

impl<'job> Builder<'job, '_> {
    /// # Safety
    ///
    /// Created memory is the window's until its [`Inner::end`].
    unsafe fn build<T: Pod>(self, memory: Memory) -> Result<Window<'job, T>> {
        let Self { job, hints: pairs } = self;
        let mut hints = Hints::new(memory.flavor());
        let veto =
            pairs.into_iter().find_map(|(key, value)| hints.set(key, value).err()).map(Into::into);
        hints.terms.align_to(align_of::<T>() as u64);
        let unit =
            if memory.flavor() == Flavor::Dynamic { size_of::<T>().min(1) } else { size_of::<T>() }
                as i64;
        let options = Options { memory, unit, hints, threads: true, veto };
        job.collective(Call::Create, |team, serial| {
            // SAFETY: the caller's promise; `end` withdraws the memory, which no peer maps. Every rank
            // is making this call, and `collective` keeps the window's later ones in step too.
            let raw = unsafe { raw::Window::create(team, options, false) };
            let raw = raw.map_err(|error| match (error.class(), memory.flavor()) {
                (ErrorClass::Unreachable, Flavor::Shared) => {
                    Error::new(ErrorClass::RmaShared, error)
                }
                _ => error,
            })?;
            Ok(Window {
                inner: Arc::new(Inner { raw, job, serial, ended: AtomicBool::new(false) }),
                created: None,
                attached: Mutex::default(),
            })
        })
    }

    /// See [`Job::allocate`].
    pub fn allocate<T: Pod>(self, len: usize) -> Result<Window<'job, T>> {
        // SAFETY: no memory is given.
        unsafe { self.build(Memory::Allocate { size: bytes::<T>(len) }) }
    }

    /// See [`Job::allocate_shared`].
    pub fn allocate_shared<T: Pod>(self, len: usize) -> Result<Window<'job, T>> {
        // SAFETY: no memory is given.
        unsafe { self.build(Memory::Shared { size: bytes::<T>(len) }) }
    }

    /// See [`Job::dynamic`].
    pub fn dynamic<T: Pod>(self) -> Result<Window<'job, T>> {
        // SAFETY: no memory is given.
        unsafe { self.build(Memory::Dynamic) }
    }

    /// See [`Job::create`].
    pub fn create<T: Pod>(self, data: Vec<T>) -> Result<Window<'job, T>> {
        let data = Owned::new(data);
        // SAFETY: the window keeps the elements until after its end.
        let mut window =
            unsafe { self.build(Memory::Create { base: data.base(), size: data.size() })? };
        window.created = Some(data);
        Ok(window)
    }

    /// See [`Job::expose`].
    pub fn expose<T: Pod, R>(
        self,
        data: &mut [T],
        scope: impl FnOnce(&mut Window<'_, T>) -> Result<R>,
    ) -> Result<R> {
        struct Scope<'job>(Arc<Inner<'job>>);

        impl Drop for Scope<'_> {
            fn drop(&mut self) {
                // Only a panic gets here before the window's end.
                let _ = self.0.end();
            }
        }

        let memory =
            Memory::Create { size: bytes::<T>(data.len()), base: data.as_mut_ptr().cast() };
        // SAFETY: `data` stays borrowed until the guard has ended the window. The closure must take
        // a window of any lifetime, so it cannot keep this one for later use.
        let mut window = unsafe { self.build(memory)? };
        let guard = Scope(Arc::clone(&window.inner));
        let value = scope(&mut window);
        let ended = guard.0.end();
        value.and_then(|value| ended.map(|()| value))
    }
}
