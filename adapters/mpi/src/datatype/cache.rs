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
use super::recipe::{Part, Recipe};
use super::{Compiled, Datatype, labels};
use crate::error::{Failure, Result};
use crate::handle::{Handle, HandlePlace};
use crate::host::{Class, functions as mpi, host};

use crate::threads::{Serialized, concurrent};
use crate::{lifecycle, progress};

/// The slots for recipes of up to [`SHORT`] numbers, and for longer ones of up to [`LONG`]. With the
/// host's share, all of them full take some tens of megabytes.
const SLOTS: [usize; 2] = [256, 16];
const SHORT: usize = 256;
pub(super) const LONG: usize = 1 << 14;

/// Bounds the recursion, which runs on whatever stack the program's thread has.
const MAX_DEPTH: usize = 256;

/// Enough for a get-accumulate whose three types are alike.
const SPARES: usize = 3;

/// A recipe, what it compiles to, and its types that the program has freed and the host has not.
struct Known {
    recipe: Recipe,
    compiled: Arc<Compiled>,
    /// Whether a constructor has been asked for it again. Until then no spare is kept.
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
    /// The layouts of freed types and of spares that have lost their slots, which an operation under way
    /// may have borrowed. They are dropped when the program frees a type outside any operation.
    displaced: Vec<Arc<Compiled>>,
}

static CACHE: Serialized<Cache> = Serialized::new(Cache {
    live: FxHashMap::with_hasher(FxBuildHasher),
    remembered: [const { None }; _],
    displaced: Vec::new(),
});

static IN_USE: AtomicBool = AtomicBool::new(false);

/// Whether any operation has had a derived type.
#[inline]
pub(super) fn is_in_use() -> bool {
    // Pairs with the store in `first_use`: a constructor in any thread sees the thread level too.
    IN_USE.load(Ordering::Acquire)
}

/// Where a recipe is remembered, if it is cheap to keep.
#[inline]
fn slot_of(recipe: &Recipe) -> Option<usize> {
    match recipe.weight() {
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
        // A spare keeps its parts alive, and so would delay the deletion of their attributes.
        let wanted = |known: &&mut Known| {
            Arc::ptr_eq(&known.compiled, compiled)
                && known.recurs
                && known.spares.len() < SPARES
                && !(labels::any_attribute() && known.recipe.is_nested())
                && !known.spares.contains(&handle)
        };
        let known = self.remembered[*slot].as_deref_mut().filter(wanted);
        known.map(|known| known.spares.push(handle)).is_some()
    }
}

#[inline(always)]
fn with_cache<R>(change: impl FnOnce(&mut Cache) -> R) -> R {
    // SAFETY: no closure in this file calls the host.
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
    // SAFETY: only `Type_free` drops layouts. No other thread is in MPI, and this one gets there during
    // an operation only from a callback while it polls the host, when none are dropped.
    Datatype::Borrowed(unsafe { &*Arc::as_ptr(compiled) })
}

#[inline(never)]
fn first_use(handle: Handle) -> Result<Datatype> {
    if handle == host().datatype_null || handle == Handle(0) {
        return Err(Failure::new(Class::Type, "a datatype is MPI_DATATYPE_NULL"));
    }
    let live = resolve(handle, 0)?;
    IN_USE.store(true, Ordering::Release);
    let datatype = lend(&live.compiled);
    with_cache(|cache| cache.live.insert(handle, live));
    Ok(datatype)
}

/// The layouts of a type that lies `depth` levels inside the one that the program named.
fn resolve(handle: Handle, depth: usize) -> Result<Live> {
    if depth == MAX_DEPTH {
        let message = format_args!("a datatype is nested beyond the limit of {MAX_DEPTH} levels");
        return Err(Failure::new(Class::Type, message));
    }
    let recipe = Recipe::of(handle, |part| resolve(part, depth + 1).map(|part| part.compiled))?;
    let slot = slot_of(&recipe);
    let recall = |slot| with_cache(|cache| Some(cache.known(slot, &recipe)?.compiled.clone()));
    if let Some(compiled) = slot.and_then(recall) {
        return Ok(Live { compiled, slot });
    }
    let compiled = Arc::new(compile(handle, &recipe)?);
    if let Some(slot) = slot {
        let known =
            Known { recipe, compiled: compiled.clone(), recurs: false, spares: SmallVec::new() };
        remember(slot, Some(Box::new(known)));
    }
    Ok(Live { compiled, slot })
}

/// Fills a slot, and has the host free the spares of the recipe that was there.
fn remember(slot: usize, known: Option<Box<Known>>) {
    let spares = with_cache(|cache| {
        let before = std::mem::replace(&mut cache.remembered[slot], known);
        let Known { compiled, spares, .. } = *before.filter(|known| !known.spares.is_empty())?;
        spares.iter().for_each(|spare| drop(cache.live.remove(spare)));
        cache.displaced.push(compiled);
        Some(spares)
    });
    for mut spare in spares.into_iter().flatten() {
        // The host reports any failure itself.
        let _ = mpi::Type_free(&mut spare);
    }
}

/// The part that a constructor's argument is, if any remembered recipe can have it.
#[inline]
pub(super) fn part(handle: Handle) -> Option<Part> {
    let derived =
        || with_cache(|cache| Some(Part::Derived(cache.live.get(&handle)?.compiled.clone())));
    Part::predefined(handle).or_else(derived)
}

/// Gives `new` a type of this recipe: a spare, or else the one that the host's constructor will `make`.
#[inline]
pub(super) fn construct(recipe: &Recipe, new: HandlePlace, make: impl FnOnce() -> c_int) -> c_int {
    let (width, slot) = (host().width, slot_of(recipe));
    let found = slot.and_then(|slot| {
        with_cache(|cache| {
            let known = cache.known(slot, recipe)?;
            known.recurs = true;
            let usable = known.spares.last().is_some_and(|&spare| !labels::has(spare));
            Some(usable.then(|| known.spares.pop()).flatten().ok_or_else(|| known.compiled.clone()))
        })
    });
    if let Some(Ok(spare)) = found {
        width.write(new, spare);
        return 0;
    }
    let code = make();
    // Known from its birth, it can be a spare even if it only ever is a part of another.
    if let (0, Some(Err(compiled)), Some(made)) = (code, found, width.read(new)) {
        with_cache(|cache| cache.live.insert(made, Live { compiled, slot }));
    }
    code
}

/// Has the host free every spare.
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
            let may_keep = !labels::free(handle) && !lifecycle::is_ending();
            let keep_or_forget = |cache: &mut Cache| {
                let kept = may_keep && cache.keep(handle);
                if !kept {
                    cache.displaced.extend(cache.live.remove(&handle).map(|live| live.compiled));
                }
                if !cache.displaced.is_empty() && !progress::is_polling() {
                    cache.displaced.clear();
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
