//! Each class of error from a window: its message, that it changes nothing, and that the window stays usable.
//!
//! `WIN` and `LOCKTYPE` are about handles and codes that only C can get wrong.

use farside::ErrorClass::{self, *};
use farside::LockKind::{Exclusive, Shared};
use farside::raw::{self, Assertions, Buffer, Element};
use farside::{Layout, Op};

use crate::harness::{Bytes, Case, Flavor, NONE, Result, World, noise, refused, same};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(Flavor::ALL, an_access_out_of_range_is_refused),
        Case::each(Flavor::ALL, a_long_or_scattered_access_out_of_range_writes_nothing).at(&[1, 2]),
        Case::each(Flavor::ALL, a_rank_outside_the_group_is_refused).at(&[1, 3]),
        Case::each(Flavor::ALL, sides_that_do_not_match_are_refused).at(&[1, 2]),
        Case::each(Flavor::ALL, a_call_outside_its_epoch_is_refused).at(&[1, 2, 3]),
        Case::each(Flavor::ALL, epochs_that_may_not_overlap_are_refused).at(&[1, 2, 3]),
        Case::each(Flavor::ALL, an_assertion_that_does_not_apply_is_refused).at(&[1, 2]),
        Case::each(Flavor::ALL, a_wrong_attach_or_detach_is_refused).at(&[1, 2]),
        Case::each(Flavor::TYPED, the_safe_api_refuses_what_its_types_cannot).at(&[2]),
    ]
}

const SUM: (Op, Element) = (Op::Sum, Element::U64);

/// Runs `mistakes` against the next rank of a window of `len` bytes, which they must leave
/// unchanged and usable.
fn harmless(
    world: &World,
    flavor: Flavor,
    len: usize,
    mistakes: impl FnOnce(&Bytes, usize) -> Result,
) -> Result {
    let (window, right) = (Bytes::new(world, flavor, len)?, world.right());
    let fill = |seed| -> Result {
        window.lock(Exclusive, right, NONE)?;
        window.put(&noise(seed, len), right, 0)?;
        window.unlock(right)?;
        world.barrier()?;
        same(&window.contents(), &noise(seed, len), "after a put");
        Ok(world.barrier()?)
    };
    fill(1)?;
    mistakes(&window, right)?;
    world.barrier()?;
    same(&window.contents(), &noise(1, len), "after the mistakes");
    world.barrier()?;
    fill(2)
}

/// Asserts that an operation, or the flush after it, finds `bytes` at `offset` out of range.
#[track_caller]
fn out_of_range(
    window: &Bytes,
    rank: usize,
    issued: farside::Result<()>,
    kind: &str,
    bytes: usize,
    offset: i64,
) {
    let error = issued.and_then(|()| window.flush(rank)).expect_err("the access is out of range");
    let message = error.to_string();
    assert_eq!(error.class(), RmaRange, "{message}");
    if window.flavor() == farside::Flavor::Dynamic {
        assert!(message.starts_with(&format!("{kind} reaches address 0x")), "{message}");
        assert!(message.ends_with(&format!(", which rank {rank} has not attached")), "{message}");
    } else {
        let (end, size) = (if offset < 0 { "start" } else { "end" }, window.size());
        assert_eq!(
            message,
            format!(
                "{kind} of {bytes} bytes at offset {offset} passes the {end} of rank {rank}'s {size}-byte window"
            )
        );
    }
}

fn an_access_out_of_range_is_refused(world: &World, flavor: Flavor) -> Result {
    harmless(world, flavor, 64, |window, rank| {
        let (data, mut result) = ([1; 16], [0xee; 16]);
        window.lock(Shared, rank, NONE)?;
        out_of_range(window, rank, window.put(&data, rank, 56), "put", 16, 56);
        out_of_range(window, rank, window.put(&[1], rank, 64), "put", 1, 64);
        out_of_range(window, rank, window.get(&mut result, rank, 49), "get", 16, 49);
        out_of_range(
            window,
            rank,
            window.accumulate(&data[..8], SUM, rank, 57),
            "accumulate",
            8,
            57,
        );
        let fetched = window.get_accumulate(&data, &mut result, SUM, rank, 56);
        out_of_range(window, rank, fetched, "get-accumulate", 16, 56);
        let swapped = window.compare_and_swap([&[0; 4], &[1; 4]], Element::U32, rank, 61);
        out_of_range(window, rank, swapped.map(drop), "compare-and-swap", 4, 61);
        assert_eq!(result, [0xee; 16]);

        // Sums that overflow must not come round into the window.
        for (disp, count) in [
            (i64::MAX, 2),
            (i64::MIN, 1),
            (-1, 1),
            (window.at(rank, 8), usize::MAX),
            (window.at(rank, 8), (1 << 61) + 1),
        ] {
            // SAFETY: an operation that is refused reads nothing.
            let issued = unsafe {
                raw::Window::accumulate(window, data.as_ptr(), count, SUM.1, SUM.0, rank, disp)
            };
            if disp < 0 && !flavor.is_dynamic() {
                refused(
                    issued,
                    Disp,
                    &format!(
                        "accumulate at displacement {disp} of rank {rank}: a displacement cannot be negative"
                    ),
                );
            } else {
                assert_eq!(
                    issued.map_err(|error| error.class()),
                    Err(RmaRange),
                    "{count} at {disp}"
                );
            }
        }
        Ok(window.unlock(rank)?)
    })
}

/// Puts `data` as `from` to `to`, or accumulates it with `op`.
fn send(
    window: &Bytes,
    rank: usize,
    op: Option<Op>,
    data: &[u8],
    [from, to]: [&raw::Layout; 2],
) -> farside::Result<()> {
    assert!(from.extent() as usize <= data.len());
    let origin = Buffer { address: data.as_ptr().cast_mut(), count: 1, layout: from };
    let target = raw::Target { rank, disp: window.at(rank, 0), count: 1, layout: to };
    // SAFETY: the layouts here begin at 0 on the origin's side, so `from` lies inside `data`.
    unsafe {
        match op {
            Some(op) => window.accumulate_with(origin, target, op),
            None => window.put_with(origin, target),
        }
    }
}

fn a_long_or_scattered_access_out_of_range_writes_nothing(world: &World, flavor: Flavor) -> Result {
    const LEN: usize = 300_000;
    harmless(world, flavor, LEN, |window, rank| {
        let (data, byte) = (vec![1; LEN], raw::Layout::element(Element::U8));
        window.lock(Shared, rank, NONE)?;
        out_of_range(window, rank, window.put(&data, rank, 1), "put", LEN, 1);
        // In each, only the last byte is outside.
        let (packed, strided) =
            (byte.repeat(LEN as u64 / 3 + 1, 1)?, byte.repeat(LEN as u64 / 3 + 1, 3)?);
        out_of_range(
            window,
            rank,
            send(window, rank, None, &data, [&packed, &strided]),
            "put",
            LEN + 1,
            0,
        );
        let below = raw::Layout::concat([(0, LEN as u64 / 3, &byte), (-1, 1, &byte)])?;
        let issued = send(window, rank, Some(Op::Sum), &data, [&packed, &below]);
        out_of_range(window, rank, issued, "accumulate", LEN / 3 + 1, -1);
        Ok(window.unlock(rank)?)
    })
}

fn a_rank_outside_the_group_is_refused(world: &World, flavor: Flavor) -> Result {
    harmless(world, flavor, 8, |window, _| {
        let rank = world.size();
        let message = &format!("rank {rank} is not in the window's group of {rank}");
        refused(window.lock(Shared, rank, NONE), Rank, message);
        refused(window.post(&[0, rank], NONE), Rank, message);
        refused(window.start(&[0, 0], NONE), Rank, "rank 0 is in the group twice");
        window.lock_all(NONE)?;
        refused(window.put(&[1], rank, 0), Rank, message);
        refused(window.flush(rank), Rank, message);
        Ok(window.unlock_all()?)
    })
}

fn sides_that_do_not_match_are_refused(world: &World, flavor: Flavor) -> Result {
    harmless(world, flavor, 64, |window, rank| {
        let [int, float] = [Element::I32, Element::F32].map(raw::Layout::element);
        let (ints, mixed) =
            (int.repeat(2, 4)?, raw::Layout::concat([(0, 1, &int), (4, 1, &float)])?);
        let send = |op, layouts| send(window, rank, op, &[1; 8], layouts);
        window.lock(Shared, rank, NONE)?;
        refused(
            send(None, [&ints, &int]),
            Count,
            "put of 8 bytes does not match a destination of 4 bytes",
        );
        refused(
            send(Some(Op::Sum), [&int, &float]),
            Type,
            "accumulate has i32 elements at the origin but f32 at the target",
        );
        refused(
            send(Some(Op::Sum), [&mixed, &mixed]),
            Type,
            "accumulate needs one element type, but a layout mixes several",
        );
        refused(
            send(Some(Op::Bxor), [&float, &float]),
            ErrorClass::Op,
            "bxor is not defined on f32 elements",
        );
        refused(
            ints.repeat(u64::MAX, 8),
            Count,
            "the layout's size or span passes the limit of 2^63 bytes",
        );
        Ok(window.unlock(rank)?)
    })
}

fn a_call_outside_its_epoch_is_refused(world: &World, flavor: Flavor) -> Result {
    harmless(world, flavor, 8, |window, rank| {
        let no_epoch = |kind| format!("{kind} to rank {rank} is outside any access epoch to it");
        refused(window.put(&[1], rank, 0), RmaSync, &no_epoch("put"));
        refused(window.get(&mut [0], rank, 0), RmaSync, &no_epoch("get"));
        refused(window.accumulate(&[1; 8], SUM, rank, 0), RmaSync, &no_epoch("accumulate"));
        let no_lock = |call| format!("{call} of rank {rank} needs a lock on it, and none is held");
        refused(window.unlock(rank), RmaSync, &no_lock("unlock"));
        refused(window.flush(rank), RmaSync, &no_lock("flush"));
        refused(
            window.unlock_all(),
            RmaSync,
            "unlock-all needs a lock-all epoch, and none is open",
        );
        refused(window.complete(), RmaSync, "complete needs a start epoch, and none is open");
        refused(window.wait(), RmaSync, "wait needs a post epoch, and none is open");

        window.fence(Assertions::NOSUCCEED)?;
        refused(window.put(&[1], rank, 0), RmaSync, &no_epoch("put"));
        window.start(&[], NONE)?;
        refused(window.put(&[1], rank, 0), RmaSync, &no_epoch("put"));
        window.complete()?;
        if rank != world.rank() {
            window.lock(Shared, world.rank(), NONE)?;
            refused(window.put(&[1], rank, 0), RmaSync, &no_epoch("put"));
            window.unlock(world.rank())?;
        }
        Ok(())
    })
}

fn epochs_that_may_not_overlap_are_refused(world: &World, flavor: Flavor) -> Result {
    harmless(world, flavor, 8, |window, rank| {
        let all_refused = |open: &str| {
            let calls = [
                ("lock-all", window.lock_all(NONE)),
                ("start", window.start(&[rank], NONE)),
                ("free", window.free()),
            ];
            for (call, outcome) in calls {
                refused(
                    outcome,
                    RmaSync,
                    &format!("{call} is not allowed while a {open} epoch is open"),
                );
            }
        };
        window.lock(Shared, rank, NONE)?;
        all_refused("lock");
        refused(
            window.lock(Shared, rank, NONE),
            RmaSync,
            &format!("rank {rank} is already locked by this process"),
        );
        refused(window.fence(NONE), RmaSync, "fence is not allowed while a lock epoch is open");
        window.unlock(rank)?;

        window.lock_all(NONE)?;
        all_refused("lock-all");
        refused(
            window.lock(Shared, rank, NONE),
            RmaSync,
            "lock is not allowed while a lock-all epoch is open",
        );
        window.unlock_all()?;

        window.fence(NONE)?;
        window.get(&mut [0], rank, 0)?;
        all_refused("fence");
        window.fence(NONE)?;

        window.post(&[world.left()], NONE)?;
        refused(window.post(&[], NONE), RmaSync, "post is not allowed while a post epoch is open");
        refused(window.free(), RmaSync, "free is not allowed while a post epoch is open");
        window.start(&[rank], NONE)?;
        all_refused("start");
        window.complete()?;
        Ok(window.wait()?)
    })
}

fn an_assertion_that_does_not_apply_is_refused(world: &World, flavor: Flavor) -> Result {
    harmless(world, flavor, 8, |window, rank| {
        refused(
            window.fence(Assertions::NOCHECK),
            Assert,
            "fence does not take the assertion NOCHECK",
        );
        refused(
            window.post(&[], Assertions::NOSUCCEED),
            Assert,
            "post does not take the assertion NOSUCCEED",
        );
        refused(
            window.start(&[], Assertions::NOPUT),
            Assert,
            "start does not take the assertion NOPUT",
        );
        refused(
            window.lock(Shared, rank, Assertions::NOSTORE),
            Assert,
            "lock does not take the assertion NOSTORE",
        );
        Ok(())
    })
}

fn a_wrong_attach_or_detach_is_refused(world: &World, flavor: Flavor) -> Result {
    harmless(world, flavor, 64, |window, _| {
        let (first, inside) = (window.first(), window.first().wrapping_add(8));
        // SAFETY: the memory is the window's already.
        let attach = |size| unsafe { window.attach(inside, size) };
        if flavor.is_dynamic() {
            refused(
                attach(4),
                RmaAttach,
                &format!("4 bytes at {inside:p} overlap the 64 bytes attached at {first:p}"),
            );
            refused(attach(-4), Size, "size -4 is negative");
            refused(
                window.detach(inside),
                Base,
                &format!("no attached region begins at address {inside:p}"),
            );
        } else {
            let flavor = window.flavor();
            refused(attach(4), RmaFlavor, &format!("attach does not apply to {flavor} windows"));
            refused(
                window.detach(first),
                RmaFlavor,
                &format!("detach does not apply to {flavor} windows"),
            );
        }
        Ok(())
    })
}

fn the_safe_api_refuses_what_its_types_cannot(world: &World, flavor: Flavor) -> Result {
    let ((mut window, parts), rank) = (flavor.window::<u32>(world, 4)?, world.right());
    let (first, packed, strided) =
        (parts.at(rank, 0), Layout::contiguous(2)?, Layout::strided(2, 1, 2)?);
    window.lock(Exclusive, rank, |epoch| {
        refused(
            epoch.put_with(&[1, 1], &strided, rank, first, &packed),
            Count,
            "the layout spans elements 0..3 of a buffer of 2",
        );
        refused(
            epoch.get_accumulate(&[1], &mut [0; 2], Op::Sum, rank, first),
            Count,
            "get-accumulate sends 1 elements but fetches 2",
        );
        refused(epoch.put(&[1], world.rank(), 0), RmaSync, "is outside any access epoch to it");
        refused(
            window.lock(Shared, rank, |_| Ok(())),
            RmaSync,
            "is already locked by this process",
        );
        assert_eq!(epoch.put(&[1], rank, usize::MAX).map_err(|error| error.class()), Err(RmaRange));
        epoch.put(&[5], rank, parts.at(rank, 3))
    })?;
    refused(
        Layout::<u8>::subarray([4, 4], [0..1, 2..5]),
        Arg,
        "a subarray of 3 from 2 passes the end of a dimension of 4",
    );
    world.barrier()?;
    assert_eq!(*parts.local(&mut window)?, [0, 0, 0, 5]);
    Ok(())
}
