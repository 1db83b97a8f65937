//! Hints are read as people type them, print in one form, and bind only if all ranks agree.

use farside_core::hints::{Flags, Hints, Terms};
use farside_core::window::Flavor;

/// Each key that a user can set: its default, another value, and whether it may change later.
const KEYS: [(&str, &str, &str, bool); 16] = [
    ("no_locks", "false", "true", true),
    ("accumulate_ordering", "rar,raw,war,waw", "rar,waw", true),
    ("accumulate_ops", "same_op_no_op", "same_op", true),
    ("same_size", "false", "true", true),
    ("same_disp_unit", "false", "true", true),
    ("alloc_shared_noncontig", "false", "true", true),
    ("alloc_shm", "false", "true", true),
    ("which_accumulate_ops", "any_op", "cswap,sum", false),
    ("accumulate_noncontig_dtype", "true", "false", false),
    ("accumulate_max_bytes", "unlimited", "8", false),
    ("disable_shm_accumulate", "false", "true", false),
    ("coll_attach", "false", "true", false),
    ("symheap_required", "false", "true", false),
    ("mpi_accumulate_granularity", "0", "8", false),
    ("mpi_minimum_memory_alignment", "64", "4096", false),
    ("mpi_assert_memory_alloc_kinds", "mpi,system", "system,mpi:alloc_mem", false),
];

fn with(pairs: &[(&str, &str)]) -> Hints {
    let mut hints = Hints::new(Flavor::Create);
    pairs.iter().for_each(|(key, value)| hints.set(key, value).unwrap());
    hints
}

fn read(hints: &Hints, key: &str) -> String {
    hints.get(key).unwrap().to_string()
}

/// How `value` prints after it is set.
fn printed(key: &str, value: &str) -> String {
    read(&with(&[(key, value)]), key)
}

#[test]
fn reading_gives_every_key_and_setting_one_changes_no_other() {
    for (changed, _, value, _) in KEYS {
        let hints = with(&[(changed, value)]);
        let mut listed = Vec::from_iter(hints.iter().map(|(key, value)| format!("{key}={value}")));
        let in_force = KEYS.map(|(key, default, ..)| {
            format!("{key}={}", if key == changed { value } else { default })
        });
        let mut expected = [&in_force[..], &["mpi_memory_alloc_kinds=mpi,system".into()]].concat();
        listed.sort();
        expected.sort();
        assert_eq!(listed, expected);
    }
}

#[test]
fn alloc_shm_is_true_by_default_where_farside_allocates() {
    let flavors = [Flavor::Create, Flavor::Allocate, Flavor::Shared, Flavor::Dynamic];
    let defaults = flavors.map(|flavor| read(&Hints::new(flavor), "alloc_shm"));
    assert_eq!(defaults, ["false", "true", "true", "false"]);
}

#[test]
fn a_creation_only_key_is_ignored_afterwards() {
    for (key, default, other, may_change) in KEYS {
        let mut hints = with(&[(key, other)]);
        assert_eq!(hints.change(key, default), Ok(()));
        assert_eq!(read(&hints, key), if may_change { default } else { other }, "{key}");
        assert_eq!(hints.change(key, "nonsense").is_err(), may_change, "{key}");
    }
}

#[test]
fn lists_print_in_a_fixed_order() {
    let typed = "no_op,replace,maxloc,minloc,bxor,lxor,bor,lor,band,land,prod,sum,min,max,cswap";
    let (all_but_first, all_but_last) = (&typed["no_op,".len()..], typed.replace(",cswap", ""));
    assert_eq!(
        printed("which_accumulate_ops", all_but_first),
        "cswap,max,min,sum,prod,land,band,lor,bor,lxor,bxor,minloc,maxloc,replace"
    );
    assert!(printed("which_accumulate_ops", &all_but_last).ends_with("maxloc,replace,no_op"));
    assert_eq!(printed("which_accumulate_ops", typed), "any_op");
    assert_eq!(printed("accumulate_ordering", "waw,rar,waw"), "rar,waw");
}

#[test]
fn special_words_and_their_aliases_are_understood() {
    assert_eq!(printed("which_accumulate_ops", "compare_and_swap"), "cswap");
    assert_eq!(printed("which_accumulate_ops", "none"), "none");
    assert_eq!(printed("accumulate_ordering", "none"), "none");
    assert_eq!(printed("accumulate_max_bytes", "-1"), "unlimited");
    assert_eq!(printed("accumulate_max_bytes", "0"), "0");
}

#[test]
fn spaces_and_letter_case_make_no_difference() {
    for (key, default, other, _) in KEYS {
        let shouted = |value: &str| format!("  {} ", value.to_uppercase().replace(',', " , "));
        assert_eq!(printed(key, &shouted(other)), other);
        assert_eq!(with(&[(key, other), (key, &shouted(default))]), with(&[]));
    }
}

#[test]
fn an_unknown_key_is_ignored() {
    let hints = with(&[("no_lock", "true"), ("no_locks_at_all", "true"), ("", "")]);
    assert_eq!(hints, with(&[]));
    assert!(hints.get("no_lock").is_none());
}

#[test]
fn a_value_that_cannot_be_read_leaves_the_hint_as_it_was() {
    for (key, default, other, _) in KEYS {
        let near_misses = [format!("{default}mary"), format!("x{default}"), format!("{default},?")];
        for value in near_misses.iter().map(String::as_str).chain(["", "abc", "-2", "summary"]) {
            let mut hints = with(&[(key, other)]);
            let error = hints.set(key, value).expect_err(value);
            assert_eq!((error.key, error.value.as_str()), (key, value));
            assert_eq!(hints, with(&[(key, other)]));
        }
    }
}

#[test]
fn a_refusal_names_the_key_the_value_and_what_would_do() {
    let message = |key, value| with(&[]).set(key, value).unwrap_err().to_string();
    assert_eq!(
        message("no_locks", "yes"),
        r#"hint no_locks cannot be "yes": expected true or false"#
    );
    assert_eq!(
        message("mpi_minimum_memory_alignment", "48"),
        r#"hint mpi_minimum_memory_alignment cannot be "48": expected a power of two"#
    );
    let cut = with(&[]).set("no_locks", &"€".repeat(99)).unwrap_err().value;
    assert_eq!(cut.as_str(), "€".repeat(21));
}

/// What holds for two ranks, whichever of them is asked.
fn agreed(ours: &[(&str, &str)], theirs: &[(&str, &str)]) -> Terms {
    let (ours, theirs) = (with(ours).terms, with(theirs).terms);
    assert_eq!(ours.meet(theirs), theirs.meet(ours));
    ours.meet(theirs)
}

#[test]
fn a_promise_binds_only_if_every_rank_made_it_and_a_demand_if_any_did() {
    let demands = ["disable_shm_accumulate", "symheap_required", "mpi_minimum_memory_alignment"];
    for (key, _, value, _) in KEYS {
        let said = [(key, value)];
        assert_eq!(agreed(&said, &said), with(&said).terms, "{key}");
        let binding = if demands.contains(&key) { &said[..] } else { &[] };
        assert_eq!(agreed(&said, &[]), with(binding).terms, "{key}");
    }
    assert!(agreed(&[("symheap_required", "true")], &[]).has(Flags::SYMHEAP_REQUIRED));
}

#[test]
fn different_promises_bind_as_the_weakest_that_covers_both() {
    for (key, ours, theirs, both) in [
        ("which_accumulate_ops", "sum", "cswap", "cswap,sum"),
        ("accumulate_ordering", "rar", "waw", "rar,waw"),
        ("accumulate_max_bytes", "8", "64", "64"),
    ] {
        assert_eq!(agreed(&[(key, ours)], &[(key, theirs)]), with(&[(key, both)]).terms);
    }
}

#[test]
fn hardware_atomics_need_every_rank_to_rule_out_long_accumulates() {
    let prefers = |ours: &[_], theirs: &[_]| agreed(ours, theirs).prefers_hardware_atomics();
    for key in ["accumulate_max_bytes", "mpi_accumulate_granularity"] {
        let short = (key, "8");
        assert!(prefers(&[short], &[short]));
        assert!(!prefers(&[short], &[]));
        assert!(!prefers(&[short], &[(key, "9")]));
        assert!(!prefers(&[short], &[short, ("disable_shm_accumulate", "true")]));
    }
}

#[test]
fn a_symmetric_heap_is_refused_only_where_the_parts_cannot_have_one_address() {
    let terms = with(&[("symheap_required", "true")]).terms;
    let cases = [
        (Flavor::Create, true, false, true),
        (Flavor::Create, false, false, false),
        (Flavor::Allocate, false, false, true),
        (Flavor::Allocate, true, true, false),
        (Flavor::Shared, true, false, false),
        (Flavor::Dynamic, false, false, true),
    ];
    for (flavor, same_base, on_device, is_possible) in cases {
        assert_eq!(terms.check_symmetry(flavor, 2, same_base, on_device).is_ok(), is_possible);
        assert_eq!(terms.check_symmetry(flavor, 1, same_base, on_device), Ok(()));
        assert_eq!(with(&[]).terms.check_symmetry(flavor, 2, same_base, on_device), Ok(()));
    }
}
