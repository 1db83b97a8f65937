//! The common datatype constructors. Each hands out a [spare](super::cache) of the type that is asked
//! for, if there is one, and otherwise goes to the host.

use std::ffi::c_int;

use super::cache::{self, LONG};
use super::recipe::{Combiner, Recipe};
use crate::handle::{HandlePlace, RawHandle};
use crate::host::host;

/// An array of the program's, or null.
type Array<T> = *mut T;

/// The first `count` of an array, unless no remembered recipe could have them.
#[inline(always)]
fn items<'a, T>(array: Array<T>, count: c_int) -> Option<&'a [T]> {
    let count = usize::try_from(count).ok().filter(|&count| count <= LONG && !array.is_null())?;
    // SAFETY: each caller passes the count that MPI's contract gives the array.
    Some(unsafe { std::slice::from_raw_parts(array, count) })
}

/// Exports constructors. After the combiner come the integers, the addresses and the types, as
/// `MPI_Type_get_contents` gives them.
macro_rules! constructors {
    ($(
        fn $name:ident($($arg:ident: $ty:ty),*)
            => $combiner:ident [$($integers:expr),*] $addresses:expr, $types:expr;
    )*) => {$(
        export!(
            /// Hands out a spare, or goes to the host.
            fn $name($($arg: $ty,)* new: HandlePlace) -> c_int {
                let make = || forward!($name($($arg,)* new));
                let recipe = || {
                    let (integers, addresses): (&[&[c_int]], &[i64]) = (&[$($integers),*], $addresses);
                    let parts = $types.into_iter().map(cache::part).collect::<Option<_>>()?;
                    Some(Recipe::from_arguments(Combiner::$combiner, integers, addresses, parts))
                };
                match (cache::is_in_use() && !new.is_null()).then(recipe).flatten() {
                    Some(recipe) => cache::construct(&recipe, new, make),
                    None => make(),
                }
            }
        );
    )*};
}

constructors! {
    fn Type_contiguous(count: c_int, old: RawHandle) => Contiguous [&[count]] &[], [host().handle(old)];

    fn Type_vector(count: c_int, length: c_int, stride: c_int, old: RawHandle)
        => Vector [&[count, length, stride]] &[], [host().handle(old)];

    fn Type_create_hvector(count: c_int, length: c_int, stride: i64, old: RawHandle)
        => Hvector [&[count, length]] &[stride], [host().handle(old)];

    fn Type_indexed(count: c_int, lengths: Array<c_int>, starts: Array<c_int>, old: RawHandle)
        => Indexed [&[count], items(lengths, count)?, items(starts, count)?] &[], [host().handle(old)];

    fn Type_create_hindexed(count: c_int, lengths: Array<c_int>, starts: Array<i64>, old: RawHandle)
        => Hindexed [&[count], items(lengths, count)?] items(starts, count)?, [host().handle(old)];

    fn Type_create_indexed_block(count: c_int, length: c_int, starts: Array<c_int>, old: RawHandle)
        => IndexedBlock [&[count, length], items(starts, count)?] &[], [host().handle(old)];

    fn Type_create_hindexed_block(count: c_int, length: c_int, starts: Array<i64>, old: RawHandle)
        => HindexedBlock [&[count, length]] items(starts, count)?, [host().handle(old)];

    fn Type_create_struct(count: c_int, lengths: Array<c_int>, starts: Array<i64>, old: HandlePlace)
        => Struct [&[count], items(lengths, count)?] items(starts, count)?,
            (0..count as usize).map_while(|index| host().width.read(host().width.index(old, index)));

    fn Type_create_resized(old: RawHandle, lower_bound: i64, extent: i64)
        => Resized [] &[lower_bound, extent], [host().handle(old)];

    fn Type_create_subarray(
        axes: c_int, sizes: Array<c_int>, lengths: Array<c_int>, starts: Array<c_int>, order: c_int,
        old: RawHandle
    ) => Subarray [&[axes], items(sizes, axes)?, items(lengths, axes)?, items(starts, axes)?, &[order]]
        &[], [host().handle(old)];
}
