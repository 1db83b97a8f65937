//! The cases, a file for each subject.

mod atomicity;
mod model;
mod transfers;

use crate::harness::Case;

pub fn all() -> Vec<Case> {
    [atomicity::cases(), model::cases(), transfers::cases()].concat()
}
