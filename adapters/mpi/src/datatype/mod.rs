//! MPI's datatypes as layouts: compiled at first use, and kept until the program frees them.

mod compile;
pub mod predefined;
mod recipe;

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use farside::raw::Layout;
pub use recipe::Combiner;
use recipe::Recipe;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::error::{Failure, Result};
use crate::handle::{Handle, HandlePlace};
use crate::host::{Class, host};
use crate::threads::Serialized;

/// What a layout is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A put or a get, which must skip every byte that the type leaves out.
    Copy,
    /// An accumulate, which must see whole elements.
    Accumulate,
}

/// The layouts of one datatype.
pub struct Compiled {
    copy: Layout,
    /// Differs only where there is an `MPI_SHORT_INT`, the one element with a hole in it.
    accumulate: Option<Layout>,
    /// Whether MPI counts it as predefined, as it does what `MPI_Type_create_f90_real` returns.
    is_predefined: bool,
}

impl Compiled {
    fn layout(&self, purpose: Purpose) -> &Layout {
        self.accumulate.as_ref().filter(|_| purpose == Purpose::Accumulate).unwrap_or(&self.copy)
    }
}

/// A datatype's layouts, which stay valid even if another thread frees the type.
#[derive(Clone)]
pub enum Datatype {
    /// One in the table of predefined types.
    Predefined(&'static Compiled),
    /// Any other.
    Derived(Arc<Compiled>),
}

struct Cache {
    live: FxHashMap<Handle, Arc<Compiled>>,
    /// The last few small types built straight from predefined ones, oldest first. Many programs
    /// make, use and free the same type around every call, and it need not be compiled again.
    recent: Vec<(Recipe, Arc<Compiled>)>,
}

static CACHE: Serialized<Cache> =
    Serialized::new(Cache { live: FxHashMap::with_hasher(FxBuildHasher), recent: Vec::new() });

/// Whether the cache has ever been used. A type is freed after its use, and whatever orders the
/// two calls also orders this flag, so `Relaxed` is enough.
static CACHE_IN_USE: AtomicBool = AtomicBool::new(false);

impl Cache {
    const RECENT: usize = 8;

    fn recall(&self, recipe: &Recipe) -> Option<Arc<Compiled>> {
        self.recent.iter().rev().find(|entry| entry.0 == *recipe).map(|entry| entry.1.clone())
    }

    fn remember(&mut self, recipe: Recipe, compiled: Arc<Compiled>) {
        if self.recent.len() == Self::RECENT {
            self.recent.remove(0);
        }
        self.recent.push((recipe, compiled));
    }
}

impl Datatype {
    /// The layouts of the type that has this handle.
    #[inline]
    pub fn new(handle: Handle) -> Result<Self> {
        if let Some(compiled) = predefined::tables().compiled(handle) {
            return Ok(Self::Predefined(compiled));
        }
        // SAFETY: the closure only reads the cache.
        let cached = unsafe { CACHE.with(|cache| cache.live.get(&handle).cloned()) };
        cached.map_or_else(|| Self::first_use(handle), Ok).map(Self::Derived)
    }

    fn first_use(handle: Handle) -> Result<Arc<Compiled>> {
        if handle == host().datatype_null || handle == Handle(0) {
            return Err(Failure::new(Class::Type, "a datatype is MPI_DATATYPE_NULL"));
        }
        let recipe = Recipe::of(handle)?;
        let reusable = recipe.is_small_and_self_contained();
        // SAFETY: the closure only reads the cache.
        let recalled =
            reusable.then(|| unsafe { CACHE.with(|cache| cache.recall(&recipe)) }).flatten();
        let is_new = recalled.is_none();
        let compiled = match recalled {
            Some(compiled) => compiled,
            None => Arc::new(compile::compile(&recipe, 0)?),
        };
        CACHE_IN_USE.store(true, Ordering::Relaxed);
        let recipe = (reusable && is_new).then_some(recipe);
        // SAFETY: dropping a self-contained recipe does not call the host.
        unsafe {
            CACHE.with(|cache| {
                cache.live.insert(handle, compiled.clone());
                recipe.map(|recipe| cache.remember(recipe, compiled.clone()))
            })
        };
        Ok(compiled)
    }

    /// Whether MPI counts it as predefined.
    pub fn is_predefined(&self) -> bool {
        self.compiled().is_predefined
    }

    fn compiled(&self) -> &Compiled {
        match self {
            Self::Predefined(compiled) => compiled,
            Self::Derived(compiled) => compiled,
        }
    }

    /// Its layout for one purpose.
    pub fn layout(&self, purpose: Purpose) -> &Layout {
        self.compiled().layout(purpose)
    }
}

export!(
    /// Forgets a type's layouts before the host frees it and reuses the handle.
    fn Type_free(datatype: HandlePlace) -> c_int {
        if CACHE_IN_USE.load(Ordering::Relaxed)
            && let Some(handle) = host().width.read(datatype)
        {
            // SAFETY: the closure only changes the cache.
            unsafe { CACHE.with(|cache| cache.live.remove(&handle)) };
        }
        forward!(Type_free(datatype))
    }
);
