//! Keeps a derived type's layouts from its first use until the program frees it.
//!
//! Many programs make, use and free a type around every call, and make the same few again and again.
//! The host takes longer over that than farside does over the operation. So a recipe that an
//! operation has used is remembered with its layouts, and its freed types are kept as *spares* for
//! the [constructors](super::constructors) to hand out again.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::compile::compile;
use super::recipe::Recipe;
use super::{Compiled, Datatype, labels};
use crate::error::{Failure, Result};
use crate::handle::{Handle, HandlePlace};
use crate::host::{Class, functions as mpi, host};
use crate::lifecycle;
use crate::threads::{Serialized, concurrent};

/// The slots for recipes of up to [`SHORT`] numbers, and for longer ones of up to [`LONG`]. With the
/// host's share, all of them full take some tens of megabytes.
const SLOTS: [usize; 2] = [256, 16];
const SHORT: usize = 256;
pub(super) const LONG: usize = 1 << 14;

/// Enough for a get-accumulate whose three types are alike.
const SPARES: usize = 3;

/// A recipe, what it compiles to, and its types that the program has freed and the host has not.
struct Known {
    recipe: Recipe,
    compiled: Arc<Compiled>,
    /// Whether it has been used a second time. Until then no spare is kept.
    recurs: bool,
    spares: SmallVec<[Handle; SPARES]>,
}

/// A type that the host has.
struct Live {
    compiled: Arc<Compiled>,
    /// Where its recipe was remembered.
    slot: Option<usize>,
}

struct Cache {
    live: FxHashMap<Handle, Live>,
    remembered: [Option<Box<Known>>; SLOTS[0] + SLOTS[1]],
    /// The layouts of the last recipes to lose their slots. The operation that displaced them may have
    /// borrowed them, through a second reference to a spare.
    displaced: [Option<Arc<Compiled>>; SPARES],
}

static CACHE: Serialized<Cache> = Serialized::new(Cache {
    live: FxHashMap::with_hasher(FxBuildHasher),
    remembered: [const { None }; _],
    displaced: [const { None }; _],
});

static IN_USE: AtomicBool = AtomicBool::new(false);

/// Whether any operation has had a derived type.
#[inline]
pub(super) fn is_in_use() -> bool {
    // Pairs with the store in `first_use`: a constructor in any thread sees the thread level too.
    IN_USE.load(Ordering::Acquire)
}

/// Where a recipe is remembered, if it is cheap to keep and tells its type from every other for good.
#[inline]
fn slot_of(recipe: &Recipe) -> Option<usize> {
    match recipe.len() {
        _ if !recipe.is_self_contained() => None,
        ..=SHORT => Some(recipe.digest() % SLOTS[0]),
        len => (len <= LONG).then(|| SLOTS[0] + recipe.digest() % SLOTS[1]),
    }
}

impl Cache {
    #[inline]
    fn known(&mut self, slot: usize, recipe: &Recipe) -> Option<&mut Known> {
        self.remembered[slot].as_deref_mut().filter(|known| known.recipe == *recipe)
    }

    /// Keeps a type that the program frees as a spare, and says whether it did.
    #[inline]
    fn keep(&mut self, handle: Handle) -> bool {
        let Some(Live { compiled, slot: Some(slot) }) = self.live.get(&handle) else {
            return false;
        };
        // The host may have given the program a second reference under the same handle.
        let wanted = |known: &&mut Known| {
            Arc::ptr_eq(&known.compiled, compiled)
                && known.recurs
                && known.spares.len() < SPARES
                && !known.spares.contains(&handle)
        };
        let known = self.remembered[*slot].as_deref_mut().filter(wanted);
        known.map(|known| known.spares.push(handle)).is_some()
    }
}

#[inline]
fn with_cache<R>(change: impl FnOnce(&mut Cache) -> R) -> R {
    // SAFETY: no closure in this file calls the host, nor does the drop of a self-contained recipe.
    unsafe { CACHE.with(change) }
}

/// The layouts of a type that is not in the table of predefined ones.
#[inline]
pub fn datatype(handle: Handle) -> Result<Datatype> {
    let cached = with_cache(|cache| cache.live.get(&handle).map(|live| lend(&live.compiled)));
    cached.map_or_else(|| first_use(handle), Ok)
}

/// Layouts that the cache keeps. Counting a reference costs as much as a small operation.
#[inline]
fn lend(compiled: &Arc<Compiled>) -> Datatype {
    if concurrent() {
        return Datatype::Shared(Arc::clone(compiled));
    }
    // SAFETY: they leave the cache only once the program has freed their type. No other thread is in
    // MPI, and this one runs nothing of the program's while an operation has its layouts.
    Datatype::Borrowed(unsafe { &*Arc::as_ptr(compiled) })
}

#[inline(never)]
fn first_use(handle: Handle) -> Result<Datatype> {
    if handle == host().datatype_null || handle == Handle(0) {
        return Err(Failure::new(Class::Type, "a datatype is MPI_DATATYPE_NULL"));
    }
    let recipe = Recipe::of(handle)?;
    let slot = slot_of(&recipe);
    let recall = |slot| {
        with_cache(|cache| {
            let known = cache.known(slot, &recipe)?;
            known.recurs = true;
            Some(known.compiled.clone())
        })
    };
    let compiled = match slot.and_then(recall) {
        Some(compiled) => compiled,
        None => {
            let compiled = Arc::new(compile(handle, &recipe, 0)?);
            if let Some(slot) = slot {
                let spares = SmallVec::new();
                remember(
                    slot,
                    Some(Box::new(Known {
                        recipe,
                        compiled: compiled.clone(),
                        recurs: false,
                        spares,
                    })),
                );
            }
            compiled
        }
    };
    IN_USE.store(true, Ordering::Release);
    let datatype = lend(&compiled);
    with_cache(|cache| cache.live.insert(handle, Live { compiled, slot }));
    Ok(datatype)
}

/// Fills a slot, and has the host free the spares of the recipe that was there.
fn remember(slot: usize, known: Option<Box<Known>>) {
    let spares = with_cache(|cache| {
        let before = std::mem::replace(&mut cache.remembered[slot], known);
        let Known { compiled, spares, .. } = *before.filter(|known| !known.spares.is_empty())?;
        spares.iter().for_each(|spare| drop(cache.live.remove(spare)));
        cache.displaced.rotate_right(1);
        cache.displaced[0] = Some(compiled);
        Some(spares)
    });
    for mut spare in spares.into_iter().flatten() {
        // The host reports any failure itself.
        let _ = mpi::Type_free(&mut spare);
    }
}

/// A type of this recipe that the program has freed, if one was kept.
#[inline]
pub(super) fn take_spare(recipe: &Recipe) -> Option<Handle> {
    let slot = slot_of(recipe)?;
    with_cache(|cache| {
        let spares = &mut cache.known(slot, recipe)?.spares;
        spares.last().is_some_and(|&spare| !labels::has(spare)).then(|| spares.pop())?
    })
}

/// Has the host free every spare, before it ends.
pub fn release_spares() {
    if is_in_use() {
        (0..SLOTS[0] + SLOTS[1]).for_each(|slot| remember(slot, None));
    }
}

export!(
    /// Keeps a type as a spare, or forgets its layouts before the host frees it and reuses the handle.
    fn Type_free(datatype: HandlePlace) -> c_int {
        if (is_in_use() || labels::any())
            && let Some(handle) = host().width.read(datatype)
        {
            let may_keep = !labels::remove(handle) && !lifecycle::is_ending();
            let keep_or_forget = |cache: &mut Cache| {
                let kept = may_keep && cache.keep(handle);
                if !kept {
                    cache.live.remove(&handle);
                }
                kept
            };
            if is_in_use() && with_cache(keep_or_forget) {
                host().width.write(datatype, host().datatype_null);
                return 0;
            }
        }
        forward!(Type_free(datatype))
    }
);
