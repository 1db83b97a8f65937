//! The types that have been given a name or an attribute. The program could tell one of those from
//! a new type, so it is never [kept as a spare](super::cache).

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::export::Text;
use crate::handle::{Handle, RawHandle};
use crate::host::host;
use crate::threads::lock;

static LABELLED: Mutex<FxHashSet<Handle>> = Mutex::new(FxHashSet::with_hasher(FxBuildHasher));
/// Whether that has any. The program orders a type's labelling before its freeing, and with it this.
static ANY: AtomicBool = AtomicBool::new(false);

static ANY_ATTRIBUTE: AtomicBool = AtomicBool::new(false);

/// Whether any type has ever had an attribute.
#[inline]
pub(super) fn any_attribute() -> bool {
    ANY_ATTRIBUTE.load(Relaxed)
}

/// Whether any type has a label.
#[inline]
pub(super) fn any() -> bool {
    ANY.load(Relaxed)
}

/// Whether this one has.
#[inline]
pub(super) fn has(datatype: Handle) -> bool {
    any() && lock(&LABELLED).contains(&datatype)
}

/// Forgets a type that is being freed, and says whether it had a label.
#[inline]
pub(super) fn remove(datatype: Handle) -> bool {
    any() && change(|labelled| labelled.remove(&datatype))
}

/// Records that a type is being given an attribute.
pub fn note_attribute(datatype: Handle) {
    ANY_ATTRIBUTE.store(true, Relaxed);
    change(|labelled| labelled.insert(datatype));
}

fn change(change: impl FnOnce(&mut FxHashSet<Handle>) -> bool) -> bool {
    let mut labelled = lock(&LABELLED);
    let changed = change(&mut labelled);
    ANY.store(!labelled.is_empty(), Relaxed);
    changed
}

export!(
    /// Notes the type, and goes to the host.
    fn Type_set_name(datatype: RawHandle, name: Text) -> c_int {
        change(|labelled| labelled.insert(host().handle(datatype)));
        forward!(Type_set_name(datatype, name))
    }

    /// Notes the type, and goes to the host.
    fn Type_set_attr(datatype: RawHandle, keyval: c_int, value: usize) -> c_int {
        note_attribute(host().handle(datatype));
        forward!(Type_set_attr(datatype, keyval, value))
    }
);
