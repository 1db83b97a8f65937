//! The static library, tested by a C program on the host and on the RISC-V board.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use farside_core::handshake::{Challenge, Offer, Secret};
use farside_emulator::{Emulator, Image};
use zerocopy::IntoBytes;

use crate::{root, run};

/// The macros that give the C program a true response to its challenge, and the welcome to expect.
fn handshake() -> Result<[String; 2]> {
    let [secret, nonce] = [1u128, 2].map(u128::to_le_bytes);
    let challenge = Challenge::new(Offer { capacity: 256, streams: false }, nonce);
    let response = challenge.respond(&Secret(secret), 77, [3; 16])?;
    let (_, welcome) = challenge.admit(&Secret(secret), &response)?;
    let define =
        |name, bytes: &[u8]| format!("-D{name}={}", format!("{bytes:?}").trim_matches(['[', ']']));
    Ok([define("RESPONSE", response.as_bytes()), define("WELCOME", welcome.as_bytes())])
}

/// Compiles the C program with `compiler` and its `options`, and links it with the library in `built`.
fn compile(compiler: &str, options: &[&str], built: &Path) -> Result<PathBuf> {
    let program = built.join("target-test");
    run(Command::new(compiler)
        .args(["-std=c11", "-O2", "-Wall", "-Wextra", "-Werror", "-Wl,--gc-sections"])
        .args(["-Ifirmware-demo/c/include", "tests/firmware/target.c"])
        .args(handshake()?)
        .arg(built.join("libfarside_target.a"))
        .args(options)
        .arg("-o")
        .arg(&program))?;
    Ok(program)
}

const BUILD: [&str; 9] = [
    "build",
    "-q",
    "--release",
    "--manifest-path",
    "firmware-demo/Cargo.toml",
    "--target-dir",
    "firmware-demo/target",
    "-p",
    "farside-target",
];

pub fn a_c_program_serves_windows_on_the_host() -> Result<()> {
    run(Command::new("cargo").args(BUILD))?;
    let program = compile("cc", &[], &root().join("firmware-demo/target/release"))?;
    let status = Command::new(program).status()?;
    ensure!(status.success(), "the check on this line of target.c failed: {status}");
    Ok(())
}

pub fn a_c_program_serves_windows_on_bare_metal() -> Result<()> {
    const TARGET: &str = "riscv32imac-unknown-none-elf";
    run(Command::new(root().join(".ci/bare-metal")).arg(TARGET).args(BUILD))?;
    let options = [
        "-march=rv32imac",
        "-mabi=ilp32",
        "-ffreestanding",
        "-nostdlib",
        "-Wl,-N,--no-warn-rwx-segments,--section-start=.init=0x80000000,-Ttext=0x80001000",
    ];
    let built = root().join("firmware-demo/target").join(TARGET).join("release");
    let program = compile("riscv64-unknown-elf-gcc", &options, &built)?;
    let status = Emulator::boot(Image::Minimal, &program, &[], drop)?.wait()?;
    ensure!(status.success(), "the check on this line of target.c failed: {status}");
    Ok(())
}
