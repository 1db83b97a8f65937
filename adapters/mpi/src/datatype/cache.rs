//! Keeps a derived type's layouts from its first use until the program frees it.

use std::ffi::c_int;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::compile::compile;
use super::recipe::Recipe;
use super::{Compiled, Datatype};
use crate::error::{Failure, Result};
use crate::handle::{Handle, HandlePlace};
use crate::host::{Class, host};
use crate::threads::{Serialized, concurrent};

const REMEMBERED: usize = 256;

/// A recipe, and what it compiles to.
type Known = (Recipe, Arc<Compiled>);

struct Cache {
    /// The type that was first used last. It stays out of `older` for now, because many programs
    /// make, use and free a type around every call.
    newest: Option<(Handle, Arc<Compiled>)>,
    older: FxHashMap<Handle, Arc<Compiled>>,
    /// Small types, freed or not, by the hash of their recipes: those programs make the same few
    /// again and again, and need not wait for them to be compiled.
    remembered: [Option<Box<Known>>; REMEMBERED],
}

static CACHE: Serialized<Cache> = Serialized::new(Cache {
    newest: None,
    older: FxHashMap::with_hasher(FxBuildHasher),
    remembered: [const { None }; REMEMBERED],
});

/// Whether the cache has ever been used. A type is freed after its use, and whatever orders the
/// two calls also orders this flag, so `Relaxed` is enough.
static IN_USE: AtomicBool = AtomicBool::new(false);

impl Cache {
    #[inline]
    fn get(&self, handle: Handle) -> Option<&Arc<Compiled>> {
        match &self.newest {
            Some((newest, compiled)) if *newest == handle => Some(compiled),
            _ => self.older.get(&handle),
        }
    }

    #[inline]
    fn insert(&mut self, handle: Handle, compiled: Arc<Compiled>) {
        // Two threads may have compiled one type, and it must not be in both places.
        if self.older.contains_key(&handle) {
            return;
        }
        match self.newest.replace((handle, compiled)) {
            Some((previous, compiled)) if previous != handle => {
                self.older.insert(previous, compiled)
            }
            _ => None,
        };
    }

    #[inline]
    fn remove(&mut self, handle: Handle) {
        if self.newest.take_if(|newest| newest.0 == handle).is_none() {
            self.older.remove(&handle);
        }
    }
}

#[inline]
fn with_cache<R>(change: impl FnOnce(&mut Cache) -> R) -> R {
    // SAFETY: no closure in this file calls the host, nor does the drop of a reusable recipe.
    unsafe { CACHE.with(change) }
}

/// The layouts of a type that is not in the table of predefined ones.
#[inline]
pub fn datatype(handle: Handle) -> Result<Datatype> {
    with_cache(|cache| cache.get(handle).map(lend)).map_or_else(|| first_use(handle), Ok)
}

/// Layouts that the cache keeps. Counting a reference costs as much as a small operation.
#[inline]
fn lend(compiled: &Arc<Compiled>) -> Datatype {
    if concurrent() {
        return Datatype::Shared(Arc::clone(compiled));
    }
    // SAFETY: only `Type_free` takes them out of the cache. No other thread is in MPI, and this one
    // runs nothing of the host's or the program's while an operation has its layouts.
    Datatype::Borrowed(unsafe { &*Arc::as_ptr(compiled) })
}

#[inline(never)]
fn first_use(handle: Handle) -> Result<Datatype> {
    if handle == host().datatype_null || handle == Handle(0) {
        return Err(Failure::new(Class::Type, "a datatype is MPI_DATATYPE_NULL"));
    }
    let recipe = Recipe::of(handle)?;
    let slot = recipe.is_reusable().then(|| FxBuildHasher.hash_one(&recipe) as usize % REMEMBERED);
    let recalled = slot.and_then(|slot| {
        with_cache(|cache| {
            let (known, compiled) = cache.remembered[slot].as_deref()?;
            (*known == recipe).then(|| compiled.clone())
        })
    });
    let compiled = match recalled {
        Some(compiled) => compiled,
        None => compile_and_remember(handle, recipe, slot)?,
    };
    IN_USE.store(true, Ordering::Relaxed);
    let datatype = lend(&compiled);
    with_cache(|cache| cache.insert(handle, compiled));
    Ok(datatype)
}

#[inline(never)]
fn compile_and_remember(
    handle: Handle,
    recipe: Recipe,
    slot: Option<usize>,
) -> Result<Arc<Compiled>> {
    let compiled = Arc::new(compile(handle, &recipe, 0)?);
    if let Some(slot) = slot {
        with_cache(|cache| cache.remembered[slot] = Some(Box::new((recipe, compiled.clone()))));
    }
    Ok(compiled)
}

export!(
    /// Forgets a type's layouts before the host frees it and reuses the handle.
    fn Type_free(datatype: HandlePlace) -> c_int {
        if IN_USE.load(Ordering::Relaxed)
            && let Some(handle) = host().width.read(datatype)
        {
            with_cache(|cache| cache.remove(handle));
        }
        forward!(Type_free(datatype))
    }
);
