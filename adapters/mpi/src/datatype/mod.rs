//! MPI's datatypes as layouts.

mod cache;
mod compile;
mod constructors;
pub mod labels;
pub mod predefined;
mod recipe;

use std::sync::Arc;

pub use cache::release_spares;
use farside::raw::Layout;
use predefined::Tables;
pub use recipe::Combiner;

use crate::error::Result;
use crate::handle::Handle;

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
    /// Its recipe's [weight](recipe::Recipe::weight).
    weight: usize,
}

impl Compiled {
    fn layout(&self, purpose: Purpose) -> &Layout {
        self.accumulate.as_ref().filter(|_| purpose == Purpose::Accumulate).unwrap_or(&self.copy)
    }
}

/// A datatype's layouts, for the length of one call, even if another thread frees the type.
pub enum Datatype {
    /// One that nothing can free during this call: it is predefined, or there is only this thread.
    Borrowed(&'static Compiled),
    /// Any other.
    Shared(Arc<Compiled>),
}

impl Datatype {
    /// The layouts of the type that has this handle.
    #[inline(always)]
    pub fn new(tables: &'static Tables, handle: Handle) -> Result<Self> {
        match tables.compiled(handle) {
            Some(compiled) => Ok(Self::Borrowed(compiled)),
            None => cache::datatype(handle),
        }
    }

    /// Whether MPI counts it as predefined.
    pub fn is_predefined(&self) -> bool {
        self.compiled().is_predefined
    }

    fn compiled(&self) -> &Compiled {
        match self {
            Self::Borrowed(compiled) => compiled,
            Self::Shared(compiled) => compiled,
        }
    }

    /// Its layout for one purpose.
    pub fn layout(&self, purpose: Purpose) -> &Layout {
        self.compiled().layout(purpose)
    }
}
