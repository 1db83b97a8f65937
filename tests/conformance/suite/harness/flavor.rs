//! The kinds of window that a case runs on, and typed windows of each.

use farside::{Local, Pod, Region, Window};

use super::{Result, World};

/// MPI's four flavors, and the variants of them that take other paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Allocate,
    Shared,
    /// Allocated, with the hints that choose hardware atomics.
    Hardware,
    /// Allocated, with `alloc_shm=false`.
    Private,
    Create,
    Dynamic,
    /// Created over memory from `alloc_mem`.
    CreateAllocMem,
    /// Dynamic, with a region from `alloc_mem`.
    DynamicAllocMem,
}

impl Flavor {
    pub const ALL: &[Self] = {
        use Flavor::*;
        &[Allocate, Shared, Hardware, Private, Create, Dynamic, CreateAllocMem, DynamicAllocMem]
    };
    /// Those that the safe API can make.
    pub const TYPED: &[Self] = Self::ALL.split_at(6).0;

    /// Whether other ranks reach the memory with loads and stores.
    pub fn is_mapped(self) -> bool {
        !matches!(self, Self::Private | Self::Create | Self::Dynamic)
    }

    pub fn is_dynamic(self) -> bool {
        matches!(self, Self::Dynamic | Self::DynamicAllocMem)
    }

    pub fn hints(self) -> &'static [(&'static str, &'static str)] {
        match self {
            // This one, unlike `accumulate_max_bytes`, leaves long accumulates valid.
            Self::Hardware => &[("mpi_accumulate_granularity", "8")],
            Self::Private => &[("alloc_shm", "false")],
            _ => &[],
        }
    }

    /// A window with `len` zeroed elements on this rank.
    pub fn window<T: Pod>(self, world: &World, len: usize) -> Result<(Window<'_, T>, Parts<T>)> {
        let builder = world.with_hints(self.hints().iter().copied());
        let window = match self {
            Self::Allocate | Self::Hardware | Self::Private => builder.allocate(len)?,
            Self::Shared => builder.allocate_shared(len)?,
            Self::Create => builder.create(vec![T::zeroed(); len])?,
            Self::Dynamic => builder.dynamic()?,
            Self::CreateAllocMem | Self::DynamicAllocMem => panic!("{self:?} needs the raw API"),
        };
        let region =
            self.is_dynamic().then(|| window.attach(vec![T::zeroed(); len])).transpose()?;
        let regions = region.map(|region| world.all_gather(region)).transpose()?;
        Ok((window, Parts { regions, rank: world.rank() }))
    }
}

/// Hides the difference between a dynamic window and the rest.
pub struct Parts<T> {
    regions: Option<Vec<Region<T>>>,
    rank: usize,
}

impl<T: Pod> Parts<T> {
    /// The displacement of element `index` of `rank`.
    pub fn at(&self, rank: usize, index: usize) -> usize {
        self.regions.as_ref().map_or(index, |regions| regions[rank].at(index))
    }

    /// This rank's elements.
    pub fn local<'w>(&self, window: &'w mut Window<'_, T>) -> farside::Result<Local<'w, T>> {
        match &self.regions {
            Some(regions) => window.local_region(regions[self.rank]),
            None => window.local(),
        }
    }
}
