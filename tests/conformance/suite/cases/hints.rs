//! Hints: their defaults, how they are read, how ranks agree on them, and what they do.

use farside::LockKind::Exclusive;
use farside::raw::Memory;
use farside::{ErrorClass, Op, Window};

use crate::harness::{Case, Flavor, Result, World, refused};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(Flavor::TYPED, every_key_has_its_default).at(&[1, 2]),
        Case::once(values_are_read_as_people_type_them).at(&[1, 2]),
        Case::once(only_some_keys_change_after_creation).at(&[1, 3]),
        Case::once(an_unreadable_value_is_named_and_changes_nothing).at(&[1, 3]),
        Case::once(a_promise_counts_only_if_every_rank_makes_it).at(&[2, 3, 8]),
        Case::once(clearing_no_locks_makes_locks_usable),
        Case::once(a_later_change_does_not_move_memory).at(&[2]),
        Case::once(short_accumulates_stay_atomic_whoever_promises_them).at(&[2, 3, 8]),
        Case::once(a_symmetric_heap_has_one_address_or_fails).on_hosts(),
        Case::once(allocated_memory_has_the_alignment_asked_for),
    ]
}

/// Each key, its default, and another value. The first [`CHANGEABLE`] may change after creation.
const KEYS: [[&str; 3]; 16] = [
    ["no_locks", "false", "true"],
    ["accumulate_ordering", "rar,raw,war,waw", "none"],
    ["accumulate_ops", "same_op_no_op", "same_op"],
    ["same_size", "false", "true"],
    ["same_disp_unit", "false", "true"],
    ["alloc_shared_noncontig", "false", "true"],
    ["alloc_shm", "true", "false"],
    ["which_accumulate_ops", "any_op", "none"],
    ["accumulate_noncontig_dtype", "true", "false"],
    ["accumulate_max_bytes", "unlimited", "16"],
    ["disable_shm_accumulate", "false", "true"],
    ["coll_attach", "false", "true"],
    ["symheap_required", "false", "true"],
    ["mpi_accumulate_granularity", "0", "4"],
    ["mpi_minimum_memory_alignment", "64", "256"],
    ["mpi_assert_memory_alloc_kinds", "mpi,system", "system"],
];
const CHANGEABLE: usize = 7;

#[track_caller]
fn assert_hint(window: &Window<'_, u8>, key: &str, value: &str) {
    assert_eq!(window.hint(key).as_deref(), Some(value), "{key}");
}

fn every_key_has_its_default(world: &World, flavor: Flavor) -> Result {
    let (window, _) = flavor.window::<u8>(world, 1)?;
    assert_eq!(window.hints().len(), KEYS.len() + 1);
    assert_hint(&window, "mpi_memory_alloc_kinds", "mpi,system");
    for [key, default, _] in KEYS {
        let given = flavor.hints().iter().find(|hint| hint.0 == key).map(|hint| hint.1);
        let unshared =
            matches!(flavor, Flavor::Create | Flavor::Dynamic) || world.route.has_device();
        let is_users = key == "alloc_shm" && unshared;
        assert_hint(&window, key, given.unwrap_or(if is_users { "false" } else { default }));
    }
    Ok(())
}

fn values_are_read_as_people_type_them(world: &World) -> Result {
    let typed = [
        ["no_locks", "  TRUE ", "true"],
        ["accumulate_ordering", "waw , Rar", "rar,waw"],
        ["accumulate_max_bytes", "-1", "unlimited"],
        [
            "which_accumulate_ops",
            "no_op,bxor, SUM,compare_and_swap,max",
            "cswap,max,sum,bxor,no_op",
        ],
    ];
    for [key, value, printed] in
        typed.into_iter().chain(KEYS.map(|[key, _, other]| [key, other, other]))
    {
        if key == "symheap_required" && world.route.has_device() && world.size() > 1 {
            let message = "the parts on a device have different addresses";
            refused(world.with_hints([(key, value)]).allocate::<u8>(1), ErrorClass::Arg, message);
            continue;
        }
        let window = world.with_hints([(key, value), ("colour", "blue")]).allocate(1)?;
        assert_hint(&window, key, printed);
        assert_eq!(window.hint("colour"), None);
    }
    Ok(())
}

fn only_some_keys_change_after_creation(world: &World) -> Result {
    let mut window = world.allocate(1)?;
    window.set_hints(KEYS.map(|[key, _, other]| (key, other)))?;
    for (index, [key, default, other]) in KEYS.into_iter().enumerate() {
        assert_hint(&window, key, if index < CHANGEABLE { other } else { default });
    }
    Ok(())
}

fn an_unreadable_value_is_named_and_changes_nothing(world: &World) -> Result {
    let unreadable = [
        [
            "which_accumulate_ops",
            "summary",
            "any_op, none, or a list of operations such as cswap,sum,no_op",
        ],
        ["accumulate_max_bytes", "abc", "unlimited or a number of bytes"],
        ["no_locks", "truest", "true or false"],
    ];
    for [key, value, expected] in unreadable {
        // One rank's mistake fails them all.
        let hints = (world.rank() == world.last()).then_some((key, value));
        let message = format!("hint {key} cannot be \"{value}\": expected {expected}");
        refused(world.with_hints(hints).allocate::<u8>(1), ErrorClass::Arg, &message);
    }

    let mut window = world.with_hints([("accumulate_ordering", "raw")]).allocate(1)?;
    let changed = window.set_hints([("accumulate_ordering", "rar,wow"), ("same_size", "true")]);
    refused(
        changed,
        ErrorClass::Arg,
        "\"rar,wow\": expected none, or a list of rar, raw, war and waw",
    );
    assert_hint(&window, "accumulate_ordering", "raw");
    assert_hint(&window, "same_size", "true");
    Ok(())
}

fn a_promise_counts_only_if_every_rank_makes_it(world: &World) -> Result {
    let promises = [("no_locks", "true"), ("same_size", "true"), ("accumulate_ordering", "none")];
    let (mine, right) = (&promises[..if world.rank() == 0 { 0 } else { 3 }], world.right());
    let window =
        world.with_hints(mine.iter().copied()).allocate(if mine.is_empty() { 1 } else { 2 })?;
    assert_hint(&window, "no_locks", "false");
    assert_hint(&window, "accumulate_ordering", "rar,raw,war,waw");
    assert_eq!([window.len_of(0)?, window.len_of(1)?], [1, 2]);
    Ok(window.lock(Exclusive, right, |epoch| epoch.put(&[1], right, 0))?)
}

fn clearing_no_locks_makes_locks_usable(world: &World) -> Result {
    let mut window = world.with_hints([("no_locks", "true")]).allocate::<usize>(1)?;
    let message = "the window cannot be locked while the hint no_locks is true";
    refused(
        window.lock(Exclusive, 0, |epoch| epoch.put(&[99], 0, 0)),
        ErrorClass::RmaSync,
        message,
    );
    refused(window.lock_all(|epoch| epoch.put(&[99], 0, 0)), ErrorClass::RmaSync, message);
    window.set_hints([("no_locks", "false")])?;
    window.lock(Exclusive, 0, |epoch| epoch.accumulate(&[1], Op::Sum, 0, 0))?;
    world.barrier()?;
    assert_eq!(window.local()?[0], if world.rank() == 0 { world.size() } else { 0 });
    Ok(())
}

fn a_later_change_does_not_move_memory(world: &World) -> Result {
    for (flavor, changed) in [(Flavor::Allocate, "false"), (Flavor::Private, "true")] {
        world.on_route(flavor, || {
            let (mut window, _) = flavor.window::<u8>(world, 1)?;
            let base = window.local()?.as_ptr();
            window.set_hints([("alloc_shm", changed)])?;
            window.fence(|epoch| epoch.put(&[4], world.right(), 0))?;
            let local = window.local()?;
            assert_eq!((local.as_ptr(), local[0]), (base, 4));
            Ok(())
        })?;
    }
    Ok(())
}

/// A rank that used hardware atomics while another used a lock would lose updates.
fn short_accumulates_stay_atomic_whoever_promises_them(world: &World) -> Result {
    const ROUNDS: usize = 20_000;
    let short = ("accumulate_max_bytes", "8");
    for dissent in
        [short, ("accumulate_max_bytes", "unlimited"), ("disable_shm_accumulate", "true")]
    {
        let mut window = world
            .with_hints([short, if world.rank() == 1 { dissent } else { short }])
            .allocate::<f64>(1)?;
        window
            .fence(|epoch| (0..ROUNDS).try_for_each(|_| epoch.accumulate(&[1.0], Op::Sum, 0, 0)))?;
        let total = window.lock_all(|epoch| epoch.fetch_and_op(0.0, Op::NoOp, 0, 0))?;
        assert_eq!(total, (ROUNDS * world.size()) as f64, "{dissent:?}");
    }
    Ok(())
}

fn a_symmetric_heap_has_one_address_or_fails(world: &World) -> Result {
    let symmetric = ("symheap_required", "true");
    for shared in ["true", "false"] {
        let mut window = world
            .with_hints([symmetric, ("alloc_shm", shared)])
            .allocate::<usize>(1000 + world.rank())?;
        window.fence(|epoch| epoch.put(&[world.rank()], world.right(), 999))?;
        assert_eq!(window.local()?[999], world.left());
        let base = window.local()?.as_ptr().addr();
        assert_eq!(world.all_gather(base)?, vec![base; world.size()]);
    }
    if world.size() > 1 {
        let message = "the parts of this shared window have different addresses";
        refused(world.with_hints([symmetric]).allocate_shared::<u8>(1), ErrorClass::Arg, message);
    }
    Ok(())
}

fn allocated_memory_has_the_alignment_asked_for(world: &World) -> Result {
    for shared in ["true", "false"] {
        let hints = [("mpi_minimum_memory_alignment", "65536"), ("alloc_shm", shared)];
        let window = world.raw_allocate(Memory::Allocate { size: 10 }, 1, &hints)?;
        assert_eq!(window.base().addr() % 65536, 0);
        window.free()?;
    }
    Ok(())
}
