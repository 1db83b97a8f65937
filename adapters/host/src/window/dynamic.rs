//! The regions of a dynamic window.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::PoisonError;

use bytemuck::{Pod, Zeroable};
use farside_core::Error as Refusal;
use farside_shm::lock;

use super::Window;
use crate::owned::Owned;
use crate::{Local, Result};

/// Where a rank has [attached](Window::attach) elements. It is a plain value, which can be sent
/// to other ranks or stored in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Region<T> {
    address: usize,
    len: usize,
    element: PhantomData<T>,
}

// SAFETY: two integers.
unsafe impl<T> Zeroable for Region<T> {}
// SAFETY: two integers without padding.
unsafe impl<T: Pod> Pod for Region<T> {}

impl<T> Region<T> {
    /// The displacement of element `index`.
    pub fn at(&self, index: usize) -> usize {
        self.address.saturating_add(index.saturating_mul(size_of::<T>()))
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<T: Pod> Window<'_, T> {
    /// Exposes `data` in a dynamic window, until it is detached or the window is freed.
    ///
    /// ```
    /// # let job = farside::Job::join()?;
    /// let mut window = job.dynamic::<u16>()?;
    /// let mine = window.attach(vec![0; 3])?;
    /// let right = (job.rank() + 1) % job.size();
    /// let theirs = job.all_gather(mine)?[right];
    /// window.fence(|epoch| epoch.put(&[9], right, theirs.at(1)))?;
    /// assert_eq!(window.detach(mine)?, [0, 9, 0]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn attach(&self, data: Vec<T>) -> Result<Region<T>> {
        let (len, data) = (data.len(), Owned::new(data));
        let address = data.base().addr();
        let mut attached = lock(&self.attached);
        // SAFETY: the window keeps the elements until they are detached or it has ended.
        unsafe { self.raw().attach(data.base(), data.size())? };
        attached.insert(address, data);
        Ok(Region { address, len, element: PhantomData })
    }

    fn attached(&mut self) -> &mut BTreeMap<usize, Owned<T>> {
        self.attached.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes one of this rank's regions back. Later operations on it are refused.
    pub fn detach(&mut self, region: Region<T>) -> Result<Vec<T>> {
        self.raw().detach(std::ptr::without_provenance_mut(region.address))?;
        // Empty vectors all have one address, and so one entry.
        Ok(self.attached().remove(&region.address).map(Owned::into_vec).unwrap_or_default())
    }

    /// Like [`local`](Self::local), for one of this rank's regions.
    pub fn local_region(&mut self, region: Region<T>) -> Result<Local<'_, T>> {
        let elements = self.attached().get(&region.address).map(Owned::elements);
        let elements = elements.ok_or(Refusal::NotARegion { address: region.address as u64 })?;
        // SAFETY: those are this rank's elements, and the window stays borrowed.
        unsafe { Local::new(self.raw(), elements) }
    }
}
