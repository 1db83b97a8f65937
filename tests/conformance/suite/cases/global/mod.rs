//! Global memory and notified access, a file for each subject.

mod arrays;
mod examples;
mod lifetimes;
mod memory;
mod notified;
mod operations;
mod teams;

use farside::Pod;
use farside::global::{Segment, Team};

use crate::harness::{Case, Flavor, Result, World};

pub fn cases() -> Vec<Case> {
    [
        arrays::cases(),
        examples::cases(),
        lifetimes::cases(),
        memory::cases(),
        notified::cases(),
        operations::cases(),
        teams::cases(),
    ]
    .concat()
}

/// Segments lie in allocated windows, or if they are registered in created ones.
const SEGMENTS: &[Flavor] = &[Flavor::Allocate, Flavor::Create];

/// The bytes of a pool, which are few so that a small device can hold it.
const POOL: usize = 4096;

fn team(world: &World) -> Result<Team<'_>> {
    Ok(Team::with_pool(world, POOL)?)
}

/// `len` zeroed elements on this unit, in a window of `flavor`.
fn segment<'t, T: Pod>(team: &'t Team, flavor: Flavor, len: usize) -> Result<Segment<'t, T>> {
    Ok(if flavor == Flavor::Create {
        team.register(vec![T::zeroed(); len])?
    } else {
        team.allocate(len)?
    })
}
