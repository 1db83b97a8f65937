//! The firmware's own tests, each on a QEMU of its own. `tests/run firmware` runs them.

mod boards;
mod budgets;
mod elf;
mod faults;
mod instructions;
mod library;
mod network;
mod origin;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use farside_emulator::{Emulator, Image};
use libtest_mimic::{Arguments, Trial};

/// The path of `program` in `image`, which is built at the first call.
fn built(image: Image, program: &'static str) -> Result<PathBuf> {
    static BUILT: Mutex<Vec<((Image, &str), PathBuf)>> = Mutex::new(Vec::new());
    let mut built = BUILT.lock().expect("no build panics");
    if let Some((_, path)) = built.iter().find(|(key, _)| *key == (image, program)) {
        return Ok(path.clone());
    }
    let path = image.build(program)?;
    built.push(((image, program), path.clone()));
    Ok(path)
}

/// Boots the firmware of `image`, and prints its errors.
fn serve(image: Image) -> Result<Emulator> {
    let log = |line: String| {
        if line.starts_with("ERROR") {
            eprintln!("device: {line}");
        }
    };
    Emulator::serve(image, &built(image, "firmware")?, &[], log)
}

/// The repository.
fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Runs a command there, which must succeed.
fn run(command: &mut Command) -> Result<()> {
    let status = command.current_dir(root()).status().with_context(|| format!("{command:?}"))?;
    ensure!(status.success(), "{command:?}: {status}");
    Ok(())
}

fn main() -> Result<ExitCode> {
    if std::env::args().nth(1).is_some_and(|role| role == faults::AS_HOST) {
        return faults::host().map(|()| ExitCode::SUCCESS);
    }
    macro_rules! trials {
        ($($file:ident: $($test:ident)*;)*) => {
            vec![$($(Trial::test(concat!(stringify!($file), "::", stringify!($test)), || {
                $file::$test().map_err(|error| format!("{error:#}").into())
            }),)*)*]
        };
    }
    let trials = trials! {
        boards:
            the_cortex_m_board_passes_the_self_test
            the_risc_v_board_passes_the_self_test
            the_cortex_m_board_sleeps_until_its_doorbell
            the_risc_v_board_sleeps_until_its_doorbell;
        budgets:
            the_minimal_image_is_within_its_budgets
            the_full_image_is_within_its_stack;
        faults:
            a_reset_is_an_error_and_the_device_is_usable_again
            a_hung_device_is_an_error_and_is_usable_once_it_goes_on
            an_emulator_that_ends_is_an_error;
        instructions:
            instruction_counts_are_within_their_budgets;
        library:
            a_c_program_serves_windows_on_the_host
            a_c_program_serves_windows_on_bare_metal;
        network:
            only_the_secret_lets_an_origin_in
            a_secret_opens_only_its_own_process_s_windows
            silent_strangers_keep_no_origin_out
            an_origin_that_breaks_the_protocol_is_dropped_and_its_lock_is_lost
            a_reset_erases_the_secret_and_the_entropy;
    };
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}
