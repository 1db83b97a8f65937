//! Wrong options, and mistyped `FARSIDE_*` names and values.

mod common;

use std::process::Command;

use common::{FARSIDE, Finished, complete};

/// Runs `words` with `variables` and no others of farside's.
fn run(variables: &[(&str, &str)], words: &[&str]) -> Finished {
    let mut command = Command::new(words[0]);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
    complete(command.args(&words[1..]).envs(variables.iter().copied()))
}

#[track_caller]
fn assert_says(finished: &Finished, code: i32, phrases: &[&str]) {
    let says_all = phrases.iter().all(|phrase| finished.stderr.contains(phrase));
    assert!(finished.code == Some(code) && says_all, "expected {phrases:?} in {finished:?}");
}

#[test]
fn a_wrong_word_is_answered_with_the_right_ones() {
    assert_says(&run(&[], &[FARSIDE, "start"]), 2, &["'start'", "run", "mpi", "info"]);
    let unknown = run(&[], &[FARSIDE, "run", "--hosts", "a", "true"]);
    assert_says(&unknown, 2, &["'--hosts'", "--ranks", "--no-bind"]);
    for count in ["0", "two", "65536"] {
        assert_says(&run(&[], &[FARSIDE, "run", "-n", count, "true"]), 2, &["from 1 to 65535"]);
    }
    assert_eq!(run(&[], &[FARSIDE, "run", "-n", " 2 ", "echo"]).stdout, "\n\n");
}

#[test]
fn a_wrong_value_starts_nothing_and_lists_the_choices() {
    let mistakes = [
        ("FARSIDE_ROUTE", "tpc", "auto, shm, tcp, verbs, nic"),
        ("FARSIDE_STATS", "yes", "0, 1, time"),
        ("FARSIDE_TIMEOUT", "3", "from 4 to 10000"),
        ("FARSIDE_TIMEOUT", "1.5m", "from 4 to 10000"),
    ];
    for (name, value, choices) in mistakes {
        for words in [&["info"][..], &["run", "-n", "2", "echo"], &["mpi", "echo"]] {
            let finished = run(&[(name, value)], &[&[FARSIDE], words].concat());
            assert_says(&finished, 2, &[name, value, choices]);
            assert_eq!((finished.stderr.lines().count(), &*finished.stdout), (1, ""));
        }
    }
}

#[test]
fn spaces_and_letter_case_in_values_make_no_difference() {
    let settings = |[route, stats, timeout, node]: [&str; 4]| {
        let variables = [
            ("FARSIDE_ROUTE", route),
            ("FARSIDE_STATS", stats),
            ("FARSIDE_TIMEOUT", timeout),
            ("FARSIDE_NODE", node),
        ];
        let info = run(&variables, &[FARSIDE, "info"]);
        assert_eq!((info.code, &*info.stderr), (Some(0), ""));
        let (_, table) = info.stdout.split_once("Settings").unwrap();
        table.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let plain = settings(["tcp", "time", "12", "left"]);
    assert!(plain.starts_with("FARSIDE_ROUTE tcp FARSIDE_STATS time "), "{plain}");
    assert_eq!(settings([" TCP ", "\tTime\r\n", " 12 S", "LEFT\u{a0}"]), plain);
    assert!(settings([" "; 4]).starts_with("FARSIDE_ROUTE auto FARSIDE_STATS 0 "));
}

#[test]
fn a_program_may_have_a_route_that_the_command_lacks() {
    let finished = run(&[("FARSIDE_ROUTE", "verbs")], &[FARSIDE, "run", "-n", "1", "true"]);
    assert_eq!((finished.code, &*finished.stderr), (Some(0), ""));
}

#[test]
fn a_wrong_name_draws_one_warning_and_stops_nothing() {
    let variables = [("FARSIDE_ROTUE", "tcp"), ("farside_stats", "1"), ("FARSIDE_NIC_BELL", "")];
    let finished = run(&variables, &[FARSIDE, "run", "-n", "3", FARSIDE, "info"]);
    let phrases = ["no setting is named FARSIDE_ROTUE, farside_stats;", "FARSIDE_ROUTE, "];
    assert_says(&finished, 0, &phrases);
    assert_eq!(finished.stderr.lines().count(), 1, "{finished:?}");
}

#[test]
fn a_name_that_is_listed_draws_none() {
    let ignored = ("FARSIDE_IGNORE", " farside_root , FARSIDE_DIR");
    let info = run(&[("FARSIDE_ROOT", "/opt"), ("FARSIDE_DIR", ""), ignored], &[FARSIDE, "info"]);
    assert_eq!((info.code, &*info.stderr), (Some(0), ""));
}
