//! A rank's side of PMIx.

mod library;

use std::ffi::{CStr, CString};
use std::ptr::{self, NonNull};
use std::slice;

pub(crate) use library::Library;
use library::{BYTE_OBJECT, Bytes, Data, GLOBAL, Info, Process, UINT32, Value, WILDCARD};

use crate::Error;
use crate::membership::Store;

/// A client of the PMIx server on this node.
#[derive(Debug)]
pub(crate) struct Pmix {
    library: Library,
    this: Process,
    size: usize,
}

impl Pmix {
    pub(crate) fn join(library: Library) -> Result<Self, Error> {
        let mut this = Process { namespace: [0; 256], rank: 0 };
        // SAFETY: it fills `this`, and is given no attributes.
        library.check("PMIx_Init", unsafe { (library.init)(&mut this, ptr::null_mut(), 0) })?;
        let mut pmix = Self { library, this, size: 0 };
        let size = pmix.get(WILDCARD, c"pmix.job.size")?.number();
        pmix.size = size.filter(|&size| size > this.rank).ok_or_else(unexpected)? as usize;
        Ok(pmix)
    }

    fn fence(&self, attribute: Option<&Info>) -> Result<(), Error> {
        let (info, count) = attribute.map_or((ptr::null(), 0), |info| (ptr::from_ref(info), 1));
        // SAFETY: the client is initialized. A fence that names no process is among the whole job.
        self.library
            .check("PMIx_Fence", unsafe { (self.library.fence)(ptr::null(), 0, info, count) })
    }

    fn get(&self, rank: u32, key: &CStr) -> Result<Fetched, Error> {
        let (owner, mut value) = (Process { rank, ..self.this }, ptr::null_mut());
        // SAFETY: the client is initialized, and every pointer outlives the call.
        let status =
            unsafe { (self.library.get)(&owner, key.as_ptr(), ptr::null(), 0, &mut value) };
        self.library.check("PMIx_Get", status)?;
        NonNull::new(value).map(Fetched).ok_or_else(unexpected)
    }
}

impl Store for Pmix {
    fn place(&self) -> (usize, usize) {
        (self.this.rank as usize, self.size)
    }

    fn publish(&mut self, round: u64, part: &[u8]) -> Result<(), Error> {
        // A byte goes in front, so that no version has to store an empty object.
        let mut padded = [&[0], part].concat();
        let mut value = Value { kind: BYTE_OBJECT, data: Data { room: [0; 3] } };
        value.data.bytes = Bytes { start: padded.as_mut_ptr(), len: padded.len() };
        let library = &self.library;
        // SAFETY: the client is initialized, and the calls copy what they are given.
        unsafe {
            library.check("PMIx_Put", (library.put)(GLOBAL, key(round).as_ptr(), &mut value))?;
            library.check("PMIx_Commit", (library.commit)())?;
        }
        // Every rank reads every part, so one collective beats a request for each.
        self.fence(Some(&Info::flag("pmix.collect")))
    }

    fn fetch(&mut self, round: u64, rank: usize, part: &mut [u8]) -> Result<usize, Error> {
        let fetched = self.get(rank as u32, &key(round))?;
        let theirs = fetched.bytes().and_then(|padded| padded.get(1..)).ok_or_else(unexpected)?;
        if theirs.len() == part.len() {
            part.copy_from_slice(theirs);
        }
        Ok(theirs.len())
    }

    /// Under Open MPI 5, a get waits for ever if the rank that it asks about has exited.
    fn settle(&mut self) -> Result<(), Error> {
        self.fence(None)
    }

    fn finalize(&mut self) -> Result<(), Error> {
        // SAFETY: the client is initialized, and is not used again.
        self.library.check("PMIx_Finalize", unsafe { (self.library.finalize)(ptr::null(), 0) })
    }
}

fn key(round: u64) -> CString {
    CString::new(format!("farside-{round}")).expect("a number has no zero byte")
}

fn unexpected() -> Error {
    Error::Pmix { call: "PMIx_Get", status: "the value is not of the kind stored".to_owned() }
}

/// A value that `PMIx_Get` allocated with `malloc` and handed over.
struct Fetched(NonNull<Value>);

impl Fetched {
    fn value(&self) -> &Value {
        // SAFETY: it is ours until we free it.
        unsafe { self.0.as_ref() }
    }

    fn number(&self) -> Option<u32> {
        // SAFETY: the kind says which member is set.
        (self.value().kind == UINT32).then(|| unsafe { self.value().data.number })
    }

    fn object(&self) -> Option<Bytes> {
        // SAFETY: the kind says which member is set.
        (self.value().kind == BYTE_OBJECT).then(|| unsafe { self.value().data.bytes })
    }

    fn bytes(&self) -> Option<&[u8]> {
        let object = self.object().filter(|object| !object.start.is_null())?;
        // SAFETY: the object has this many bytes, which live as long as the value.
        Some(unsafe { slice::from_raw_parts(object.start, object.len) })
    }
}

impl Drop for Fetched {
    fn drop(&mut self) {
        // SAFETY: this is what `PMIX_VALUE_RELEASE` does. It is a macro before PMIx 4.2, so there
        // is no function to call.
        unsafe {
            libc::free(self.object().map_or(ptr::null_mut(), |object| object.start.cast()));
            libc::free(self.0.as_ptr().cast());
        }
    }
}
