//! The cases, a file for each subject.

mod atomicity;
mod counters;
mod creation;
mod device;
mod elements;
mod errors;
mod failures;
mod global;
mod hints;
mod locks;
mod memory;
mod model;
mod neighbours;
mod network;
mod resources;
mod safety;
mod soundness;
mod synchronization;
mod transfers;
mod verbs;
mod windows;

use crate::harness::Case;

pub fn all() -> Vec<Case> {
    [
        atomicity::cases(),
        counters::cases(),
        creation::cases(),
        device::cases(),
        elements::cases(),
        errors::cases(),
        failures::cases(),
        global::cases(),
        hints::cases(),
        locks::cases(),
        memory::cases(),
        model::cases(),
        neighbours::cases(),
        network::cases(),
        resources::cases(),
        safety::cases(),
        soundness::cases(),
        synchronization::cases(),
        transfers::cases(),
        verbs::cases(),
        windows::cases(),
    ]
    .concat()
}
