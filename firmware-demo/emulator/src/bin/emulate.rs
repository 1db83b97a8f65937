//! Builds the firmware, boots it in QEMU, and runs a command that uses it.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use farside_emulator::{Emulator, Image};

/// Builds the firmware, boots it in QEMU, and runs a command with FARSIDE_ROUTE=nic on that device.
#[derive(Parser)]
#[command(name = "firmware-demo/run", bin_name = "firmware-demo/run")]
struct Arguments {
    /// Which build of the firmware
    #[arg(long, value_enum, ignore_case = true, default_value = "full")]
    image: Image,
    /// Leave out the firmware's log
    #[arg(long)]
    quiet: bool,
    /// The program and its arguments [default: the demonstration]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn main() -> Result<ExitCode> {
    let Arguments { image, quiet, command } = Arguments::parse();
    let log = move |line| {
        if !quiet {
            eprintln!("    device: {line}");
        }
    };
    let emulator = Emulator::serve(image, &image.build("firmware")?, &[], log)?;

    let demonstration = std::env::current_exe()?.with_file_name("stopped-host").into();
    let (program, arguments) = command.split_first().unwrap_or((&demonstration, &[]));
    let status = Command::new(program).args(arguments).envs(emulator.environment()).status();
    let status = status.with_context(|| format!("cannot run {}", program.display()))?;
    Ok(status.code().map_or(ExitCode::FAILURE, |code| (code as u8).into()))
}
