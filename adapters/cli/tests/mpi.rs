//! `farside mpi`, installed in a scratch directory with a small system library in the MPI
//! library's place.

mod common;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use common::{FARSIDE, complete};
use tempfile::TempDir;

struct Install {
    _scratch: TempDir,
    prefix: PathBuf,
}

impl Install {
    fn new(name: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let prefix = scratch.path().canonicalize().unwrap().join(name);
        fs::create_dir_all(prefix.join("bin")).unwrap();
        fs::create_dir_all(prefix.join("lib")).unwrap();
        // In another process: a child that a parallel test forks would inherit a descriptor open
        // for writing, and the copy could not be executed.
        assert_eq!(complete(Command::new("cp").arg(FARSIDE).arg(prefix.join("bin"))).code, Some(0));
        Self { _scratch: scratch, prefix }
    }

    fn add_library(&self, directory: &str) -> String {
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let stand_in = maps.split_whitespace().find(|word| word.contains("/libgcc_s")).unwrap();
        let library = self.prefix.join(directory).join("libfarside_mpi.so");
        symlink(stand_in, &library).unwrap();
        library.display().to_string()
    }

    fn mpi(&self, words: &[&str]) -> Command {
        let mut command = Command::new(self.prefix.join("bin/farside"));
        command.arg("mpi").args(words).env_remove("LD_PRELOAD");
        command
    }
}

#[test]
fn the_library_is_found_in_lib_or_else_beside_the_command() {
    let install = Install::new("prefix");
    for directory in ["lib", "bin"] {
        let library = install.add_library(directory);
        let run = complete(&mut install.mpi(&["printenv", "LD_PRELOAD"]));
        assert_eq!((run.stdout.trim_end(), &*run.stderr), (&*library, ""));
    }
}

#[test]
fn the_library_goes_before_other_preloads() {
    let install = Install::new("prefix");
    let library = install.add_library("bin");
    let run = complete(install.mpi(&["printenv", "LD_PRELOAD"]).env("LD_PRELOAD", "libm.so.6"));
    assert_eq!(run.stdout, format!("{library}:libm.so.6\n"));
}

#[test]
fn the_program_replaces_the_command() {
    let install = Install::new("prefix");
    install.add_library("bin");
    let run = complete(&mut install.mpi(&["sh", "-c", "echo $PPID; exit 17"]));
    assert_eq!((run.code, run.stdout), (Some(17), format!("{}\n", std::process::id())));
}

#[test]
fn a_path_with_a_space_is_loaded() {
    let install = Install::new("my tools");
    install.add_library("lib");
    let run = complete(&mut install.mpi(&["cat", "/proc/self/maps"]));
    assert!(run.stdout.contains("/libgcc_s") && run.stderr.is_empty(), "{run:?}");
}

#[test]
fn a_path_with_a_colon_is_refused() {
    let install = Install::new("a:b");
    install.add_library("lib");
    let run = complete(&mut install.mpi(&["echo", "started"]));
    assert_eq!((run.code, &*run.stdout), (Some(1), ""));
    assert!(run.stderr.contains("a:b/lib, because the path contains `:`"), "{run:?}");
}

#[test]
fn a_missing_library_comes_with_the_way_to_build_it() {
    let run = complete(&mut Install::new("prefix").mpi(&["echo", "started"]));
    assert_eq!((run.code, &*run.stdout), (Some(1), ""));
    for expected in ["prefix/bin", "prefix/lib", "./install --prefix", "cargo build --release"] {
        assert!(run.stderr.contains(expected), "{run:?}");
    }
}

#[test]
fn a_missing_program_is_named() {
    let install = Install::new("prefix");
    install.add_library("bin");
    let run = complete(&mut install.mpi(&["./absent"]));
    assert_eq!(run.code, Some(127));
    assert!(run.stderr.starts_with("farside: cannot start `./absent`"), "{run:?}");
}
