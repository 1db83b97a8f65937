//! Finds the MPI library, and has the dynamic loader put it in front of a program's own MPI.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

const LIBRARY: &str = "libfarside_mpi.so";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find this executable, beside which {LIBRARY} should be: {0}")]
    Executable(#[from] io::Error),
    #[error(
        "{LIBRARY} is in neither {} nor {}\n\
         `cargo install` cannot install a library. In farside's source tree, run \
         `./install --prefix PREFIX` and use PREFIX/bin/farside; or run `cargo build --release` and \
         copy target/release/{LIBRARY} into one of those directories.",
        .0[0].display(), .0[1].display()
    )]
    Missing([PathBuf; 2]),
    #[error(
        "the dynamic loader cannot preload from {directory}, because the path contains \
         `{character}`; move farside and {LIBRARY} to a directory without it"
    )]
    Unloadable { directory: PathBuf, character: char },
}

pub fn add_to(command: &mut Command) -> Result<(), Error> {
    let directory = find_directory()?;
    let path = directory.to_string_lossy();
    // The loader has no escapes: it splits both of its lists at colons, LD_PRELOAD at spaces and
    // LD_LIBRARY_PATH at semicolons, and expands names that follow a dollar sign.
    let by_search = path.contains(' ');
    let special = |&c: &char| c == ':' || c == '$' || (by_search && c == ';');
    if let Some(character) = path.chars().find(special) {
        return Err(Error::Unloadable { directory, character });
    }
    if by_search {
        prepend(command, "LD_LIBRARY_PATH", directory.as_ref());
        prepend(command, "LD_PRELOAD", LIBRARY.as_ref());
    } else {
        prepend(command, "LD_PRELOAD", directory.join(LIBRARY).as_ref());
    }
    Ok(())
}

fn find_directory() -> Result<PathBuf, Error> {
    let executable = env::current_exe()?;
    let beside = executable.parent().unwrap_or(Path::new("/"));
    let places = [beside.to_owned(), beside.with_file_name("lib")];
    let found = places.iter().find(|place| place.join(LIBRARY).is_file()).cloned();
    found.ok_or(Error::Missing(places))
}

fn prepend(command: &mut Command, variable: &str, entry: &OsStr) {
    let mut list = entry.to_owned();
    if let Some(rest) = env::var_os(variable).filter(|rest| !rest.is_empty()) {
        list.push(":");
        list.push(rest);
    }
    command.env(variable, list);
}
