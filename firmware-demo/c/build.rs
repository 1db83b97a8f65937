//! Takes the capacities from the header, so that C and Rust cannot disagree on them.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    const HEADER: &str = "include/farside_target.h";
    println!("cargo::rerun-if-changed={HEADER}");
    let mut constants = String::new();
    for line in fs::read_to_string(HEADER)?.lines() {
        let definition = line.strip_prefix("#define ").and_then(|rest| rest.split_once(' '));
        let Some((name, rest)) = definition else { continue };
        let value = rest.split("/*").next().unwrap_or_default().trim().trim_matches(['(', ')']);
        let is_status = name == "FARSIDE_OK" || value.starts_with('-');
        let kind = if is_status { "core::ffi::c_int" } else { "usize" };
        constants += &format!("const {name}: {kind} = {value};\n");
    }
    fs::write(
        PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("header.rs"),
        constants,
    )
}
