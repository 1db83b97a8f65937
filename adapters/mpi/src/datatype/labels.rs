//! The types that the program could tell from a new one, and that are therefore never
//! [kept as spares](super::cache): those with a name, an attribute or a second reference.

use std::collections::hash_map::Entry;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::predefined::tables;
use super::{cache, recipe};
use crate::export::Text;
use crate::handle::{Handle, HandlePlace, RawHandle};
use crate::host::host;
use crate::threads::lock;

/// For each such type, the frees after which it may be forgotten here: one for a name and attributes
/// together, and one for each reference from `MPI_Type_get_contents`.
#[derive(Default)]
struct Label {
    is_marked: bool,
    references: usize,
}

static LABELLED: Mutex<FxHashMap<Handle, Label>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
/// Whether that has any. The program orders a type's labelling before its freeing, and with it these.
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
    any() && lock(&LABELLED).contains_key(&datatype)
}

/// Counts a free of a type, and says whether that had a label.
#[inline]
pub(super) fn free(datatype: Handle) -> bool {
    any() && {
        let mut labelled = lock(&LABELLED);
        let Entry::Occupied(mut entry) = labelled.entry(datatype) else { return false };
        match entry.get_mut() {
            Label { references: 0, .. } | Label { references: 1, is_marked: false } => {
                _ = entry.remove()
            }
            label => label.references -= 1,
        }
        ANY.store(!labelled.is_empty(), Relaxed);
        true
    }
}

fn label(datatype: Handle, change: impl FnOnce(&mut Label)) {
    let mut labelled = lock(&LABELLED);
    change(labelled.entry(datatype).or_default());
    ANY.store(true, Relaxed);
}

/// Records that a type is being given an attribute.
pub fn note_attribute(datatype: Handle) {
    label(datatype, |label| label.is_marked = true);
    // A spare that is built from this type would put off the attribute's deletion.
    if !ANY_ATTRIBUTE.swap(true, Relaxed) {
        cache::release_spares();
    }
}

/// Passes on the `code` of a call that has given the program the `parts` of a type. MPICH gives the
/// handles that the program may already have.
fn note_parts(code: c_int, datatype: RawHandle, parts: HandlePlace) -> c_int {
    let (host, count) =
        (host(), if code == 0 { recipe::parts_of(host().handle(datatype)) } else { 0 });
    let parts = (0..count).filter_map(|index| host.width.read(host.width.index(parts, index)));
    for part in parts.filter(|&part| tables().compiled(part).is_none()) {
        label(part, |label| label.references += 1);
    }
    code
}

export!(
    /// Notes the type, and goes to the host.
    fn Type_set_name(datatype: RawHandle, name: Text) -> c_int {
        label(host().handle(datatype), |label| label.is_marked = true);
        forward!(Type_set_name(datatype, name))
    }

    /// Notes the type, and goes to the host.
    fn Type_set_attr(datatype: RawHandle, keyval: c_int, value: usize) -> c_int {
        note_attribute(host().handle(datatype));
        forward!(Type_set_attr(datatype, keyval, value))
    }

    /// Goes to the host, and notes the types that it gives.
    fn Type_get_contents(
        datatype: RawHandle,
        max_integers: c_int,
        max_addresses: c_int,
        max_parts: c_int,
        integers: usize,
        addresses: usize,
        parts: HandlePlace,
    ) -> c_int {
        let code = forward!(Type_get_contents(
            datatype,
            max_integers,
            max_addresses,
            max_parts,
            integers,
            addresses,
            parts
        ));
        note_parts(code, datatype, parts)
    }

    /// The same with large counts. On a host that lacks them, no type has any.
    fn Type_get_contents_c(
        datatype: RawHandle,
        max_integers: i64,
        max_addresses: i64,
        max_counts: i64,
        max_parts: i64,
        integers: usize,
        addresses: usize,
        counts: usize,
        parts: HandlePlace,
    ) -> c_int {
        if !recipe::host_has_large_counts() {
            let [i, a, p] = [max_integers, max_addresses, max_parts]
                .map(|most| most.min(c_int::MAX.into()) as c_int);
            return Type_get_contents(datatype, i, a, p, integers, addresses, parts);
        }
        let code = forward!(Type_get_contents_c(
            datatype,
            max_integers,
            max_addresses,
            max_counts,
            max_parts,
            integers,
            addresses,
            counts,
            parts
        ));
        note_parts(code, datatype, parts)
    }
);
