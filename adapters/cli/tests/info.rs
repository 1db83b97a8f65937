//! `farside info`.

mod common;

use std::process::Command;

use common::{FARSIDE, complete};

#[test]
fn the_report_lists_routes_and_limits() {
    let info = complete(Command::new(FARSIDE).arg("info"));
    assert_eq!((info.code, &*info.stderr), (Some(0), ""));
    for expected in ["Routes", "shm", "Limits"] {
        assert!(info.stdout.contains(expected), "{info:?}");
    }
}
