//! The builds of the firmware.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

/// One build of the firmware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Image {
    /// Rings, TCP, logs and every portable element type, on the RISC-V board.
    Full,
    /// The same with rings and sockets so small that most transfers meet back-pressure.
    Cramped,
    /// Rings alone, no logs, and the 32- and 64-bit integers.
    Minimal,
    /// Rings, logs and every portable element type, on the Cortex-M board.
    CortexM,
}

impl Image {
    /// Whether it has the front end for remote origins.
    pub fn has_network(self) -> bool {
        matches!(self, Self::Full | Self::Cramped)
    }

    /// Builds it, and gives the path of `program`: `firmware`, or with logs also `self-test`.
    pub fn build(self, program: &str) -> Result<PathBuf> {
        const RISCV: &str = "riscv32imac-unknown-none-elf";
        let (name, target, features) = match self {
            Self::Full => ("full", RISCV, "all-elements,log,network"),
            Self::Cramped => ("cramped", RISCV, "all-elements,log,network,cramped"),
            Self::Minimal => ("minimal", RISCV, ""),
            Self::CortexM => ("cortex-m", "thumbv7em-none-eabi", "all-elements,log"),
        };
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let built = workspace.join("target").join(target).join("release").join(program);
        let status = Command::new(workspace.join("../.ci/bare-metal"))
            .args([target, "build", "-q", "--release", "--target-dir", "target", "--bin", program])
            .args(["--no-default-features", "--features", features])
            .env("DEFMT_LOG", std::env::var_os("DEFMT_LOG").unwrap_or("info".into()))
            .current_dir(&workspace)
            .status()?;
        ensure!(status.success(), "the {name} image did not build");
        // The next image takes the place of this one.
        let kept = workspace.join("target").join(format!("{program}-{name}.elf"));
        std::fs::copy(built, &kept)?;
        Ok(kept)
    }
}
