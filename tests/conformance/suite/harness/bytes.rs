//! A raw window of any flavor, with safe forms of the operations.

use std::ops::Deref;

use farside::raw::{self, Element, Memory, Op};

use super::{Flavor, Result, World};

/// Offsets count bytes from the start of a rank's part. A call that fetches completes locally.
/// Making and dropping it are collective.
pub struct Bytes {
    window: raw::Window,
    /// The address of this rank's part.
    base: usize,
    len: usize,
    /// The displacement of each rank's first byte.
    starts: Vec<i64>,
    target_checks: Vec<bool>,
    /// After the window, which must go first.
    _memory: Own,
}

/// The memory that this rank brings.
enum Own {
    Heap(Vec<u8>),
    AllocMem(usize),
}

impl Drop for Own {
    fn drop(&mut self) {
        if let Self::AllocMem(address) = *self {
            // SAFETY: the window over it has gone.
            assert!(unsafe { raw::free_mem(address as *mut u8) });
        }
    }
}

impl Bytes {
    /// A window with `len` zeroed bytes on this rank.
    pub fn new(world: &World, flavor: Flavor, len: usize) -> Result<Self> {
        use Flavor::*;
        let size = len as i64;
        let mut own = match flavor {
            CreateAllocMem | DynamicAllocMem => {
                let base = raw::alloc_mem(size, 64)?;
                // SAFETY: the bytes were just allocated.
                unsafe { base.write_bytes(0, len) };
                Own::AllocMem(base as usize)
            }
            Create | Dynamic => Own::Heap(vec![0; len]),
            _ => Own::Heap(Vec::new()),
        };
        let brought = match &mut own {
            Own::Heap(bytes) => bytes.as_mut_ptr(),
            Own::AllocMem(address) => *address as *mut u8,
        };
        let memory = match flavor {
            Allocate | Hardware | Private => Memory::Allocate { size },
            Shared => Memory::Shared { size },
            Create | CreateAllocMem => Memory::Create { base: brought, size },
            Dynamic | DynamicAllocMem => Memory::Dynamic,
        };
        // SAFETY: the memory outlives the window, and no reference to it is made meanwhile.
        let window = unsafe { world.raw(memory, 1, flavor.hints())? };
        let (base, start) = if flavor.is_dynamic() {
            // SAFETY: as above.
            unsafe { window.attach(brought, size)? };
            (brought, brought as i64)
        } else {
            (window.base(), 0)
        };
        Ok(Self {
            window,
            base: base as usize,
            len,
            starts: world.all_gather(start)?,
            target_checks: (0..world.size())
                .map(|rank| world.target_checks(flavor, rank))
                .collect(),
            _memory: own,
        })
    }

    /// The displacement of byte `offset` of `rank`. A rank outside the job is for farside to refuse.
    pub fn at(&self, rank: usize, offset: usize) -> i64 {
        self.starts.get(rank).unwrap_or(&0) + offset as i64
    }

    /// This rank's first byte, also on a dynamic window.
    pub fn first(&self) -> *mut u8 {
        self.base as *mut u8
    }

    /// The outcome of an operation in a passive epoch on `rank`. Where only the target can refuse it,
    /// that takes a flush.
    pub fn verdict(&self, rank: usize, issued: farside::Result<()>) -> farside::Result<()> {
        issued.and_then(|()| if self.target_checks[rank] { self.flush(rank) } else { Ok(()) })
    }

    /// A copy of this rank's part.
    pub fn contents(&self) -> Vec<u8> {
        let mut copy = vec![0; self.len];
        // SAFETY: the part has `len` bytes, and any value of them will do.
        unsafe { self.first().copy_to(copy.as_mut_ptr(), self.len) };
        copy
    }

    pub fn put(&self, data: &[u8], rank: usize, offset: usize) -> farside::Result<()> {
        // SAFETY: `data` is borrowed for the call.
        unsafe { self.window.put(data.as_ptr(), data.len(), rank, self.at(rank, offset)) }
    }

    pub fn get(&self, result: &mut [u8], rank: usize, offset: usize) -> farside::Result<()> {
        // SAFETY: `result` is borrowed until the operation is complete.
        unsafe { self.window.get(result.as_mut_ptr(), result.len(), rank, self.at(rank, offset))? };
        self.complete_locally(rank)
    }

    pub fn accumulate(
        &self,
        data: &[u8],
        (op, element): (Op, Element),
        rank: usize,
        offset: usize,
    ) -> farside::Result<()> {
        let (count, disp) = (data.len() / element.size(), self.at(rank, offset));
        // SAFETY: `data` is borrowed for the call.
        unsafe { self.window.accumulate(data.as_ptr(), count, element, op, rank, disp) }
    }

    pub fn get_accumulate(
        &self,
        data: &[u8],
        result: &mut [u8],
        (op, element): (Op, Element),
        rank: usize,
        offset: usize,
    ) -> farside::Result<()> {
        assert_eq!(data.len(), result.len());
        let (count, disp) = (data.len() / element.size(), self.at(rank, offset));
        let (data, result) = (data.as_ptr(), result.as_mut_ptr());
        // SAFETY: both are `count` elements long, and are borrowed until the operation is complete.
        unsafe { self.window.get_accumulate(data, result, count, element, op, rank, disp)? };
        self.complete_locally(rank)
    }

    /// Returns the element as it was.
    pub fn compare_and_swap(
        &self,
        [expected, new]: [&[u8]; 2],
        element: Element,
        rank: usize,
        offset: usize,
    ) -> farside::Result<Vec<u8>> {
        assert_eq!([expected.len(), new.len()], [element.size(); 2]);
        let (mut old, disp) = (vec![0; element.size()], self.at(rank, offset));
        let (new, expected) = (new.as_ptr(), expected.as_ptr());
        // SAFETY: each is one element long, and lives until the operation is complete.
        unsafe {
            self.window.compare_and_swap(new, expected, old.as_mut_ptr(), element, rank, disp)?
        };
        self.complete_locally(rank).map(|()| old)
    }
}

impl Deref for Bytes {
    type Target = raw::Window;

    fn deref(&self) -> &raw::Window {
        &self.window
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.window.free().expect("the window is freed");
        }
    }
}
