//! Notification counters: how a target learns that an operation's data is in place.
//!
//! A counter is an ordinary 64-bit element of a window, and a notification is an accumulate of 1
//! on it that its route keeps behind the data. So a target engine needs nothing new to serve one,
//! and a counter that lies in the data's cache line travels with the data.

use super::Error;
use crate::transfer::{Action, Piece};
use crate::{Element, Op};

/// A counter's size and alignment.
pub const SIZE: u64 = 8;

/// What a notification does to its counter.
pub const RAISE: Action = match Action::accumulate(Op::Sum, Element::U64) {
    Ok(action) => action,
    Err(_) => unreachable!(),
};

/// The piece that [raises](RAISE) the counter at `offset`.
#[inline(always)]
pub fn piece(offset: u64) -> Piece {
    static ONE: u64 = 1;
    Piece::contiguous(offset, SIZE, (&raw const ONE).cast(), core::ptr::null_mut())
}

/// Whether a counter that holds `value` has reached `count`. Counters wrap, so this is right as
/// long as the two are less than 2^63 apart.
///
/// ```
/// use farside_core::global::counter::has_reached;
/// assert!(has_reached(5, 5) && !has_reached(4, 5) && has_reached(1, u64::MAX));
/// ```
#[inline(always)]
pub const fn has_reached(value: u64, count: u64) -> bool {
    value.wrapping_sub(count) as i64 >= 0
}

/// Checks that a target can poll a counter at `address` without ever seeing half a value.
#[inline]
pub const fn check_address(address: u64) -> Result<(), Error> {
    if address.is_multiple_of(SIZE) { Ok(()) } else { Err(Error::MisalignedCounter { address }) }
}
