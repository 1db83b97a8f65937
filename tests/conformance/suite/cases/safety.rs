//! Forgetting and swapping the safe API's values never leaves farside at work on memory that the
//! user has got back.

use std::mem::{forget, swap};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use farside::ErrorClass::RmaSync;
use farside::LockKind::Shared;

use crate::harness::{Board, Case, Flavor, Result, World, refused};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(Flavor::TYPED, a_forgotten_request_completes_with_its_epoch),
        Case::each(Flavor::TYPED, a_forgotten_guard_keeps_its_lock).at(&[1, 2]),
        Case::once(a_scope_ends_a_window_that_was_swapped_away).on_hosts().at(&[2]),
        Case::once(a_scope_that_unwinds_is_out_of_reach).on_hosts().at(&[2]),
    ]
}

fn a_forgotten_request_completes_with_its_epoch(world: &World, flavor: Flavor) -> Result {
    let ((mut window, parts), right) = (flavor.window::<u8>(world, 2)?, world.right());
    parts.local(&mut window)?.copy_from_slice(&[1, 2]);
    let (mut first, mut second) = ([0], [0]);
    window.fence(|epoch| {
        let mut one = epoch.rget(&mut first, right, parts.at(right, 0))?;
        let mut other = epoch.rget(&mut second, right, parts.at(right, 1))?;
        swap(&mut one, &mut other);
        #[allow(clippy::forget_non_drop, reason = "that it needs no drop is the point")]
        forget((one, other));
        Ok(())
    })?;
    assert_eq!([first, second], [[1], [2]]);
    Ok(())
}

fn a_forgotten_guard_keeps_its_lock(world: &World, flavor: Flavor) -> Result {
    let (mut window, parts) = flavor.window::<u8>(world, 1)?;
    forget(parts.local(&mut window)?);
    refused(parts.local(&mut window), RmaSync, "is already locked by this process");
    refused(window.fence(|_| Ok(())), RmaSync, "fence is not allowed while a lock epoch is open");
    world.barrier()?;
    // The first rank to try fails the window for the rest.
    assert!(window.free().is_err());
    Ok(())
}

fn a_scope_ends_a_window_that_was_swapped_away(world: &World) -> Result {
    // Only a job that lives for ever can make a window for every scope.
    // SAFETY: every window made from it is forgotten or dropped before this function returns.
    let job: &'static farside::Job = unsafe { &*std::ptr::from_ref(&**world) };
    let mut data = [0u8];
    // Freeing is collective and names its window. So rank 1's scope ends without an error only if
    // rank 0's frees the exposed window, which its closure has forgotten.
    let mut other = Some(job.allocate(1)?);
    job.expose(&mut data, |window| {
        if let Some(other) = other.take_if(|_| world.rank() == 0) {
            forget(std::mem::replace(window, other));
            return Ok(());
        }
        window.lock(Shared, 0, |epoch| epoch.put(&[1], 0, 0))
    })?;
    drop(other);
    assert_eq!(data, [(world.rank() == 0).into()]);
    Ok(())
}

fn a_scope_that_unwinds_is_out_of_reach(world: &World) -> Result {
    let (mut data, step) = (vec![0u8; 1 << 20], Board::new(world)?);
    let scope = AssertUnwindSafe(|| {
        world.expose(&mut data, |window| {
            if world.rank() == 0 {
                step.await_count(1);
                resume_unwind(Box::new("on purpose"));
            }
            window.lock(Shared, 0, |epoch| {
                step.raise();
                step.await_count(2);
                // By ring, and by cross-memory call.
                for len in [1, 1 << 20] {
                    assert!(epoch.put(&vec![1; len], 0, 0).and(epoch.flush(0)).is_err());
                }
                Ok(())
            })
        })
    });
    assert_eq!(catch_unwind(scope).is_err(), world.rank() == 0);
    if world.rank() == 0 {
        step.raise();
        // Unwinding skipped this rank's share of the free, so its next collective call meets that.
        refused(world.barrier(), RmaSync, "but rank 1 is at freeing a window");
    }
    world.barrier()?;
    assert!(data.iter().all(|&byte| byte == 0));
    Ok(())
}
