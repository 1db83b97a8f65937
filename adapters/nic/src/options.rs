//! Where a device is, and the `FARSIDE_NIC*` variables that say so.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use farside_core::ErrorClass;
use farside_shm::{Error, Result};

/// Where a device is, and how long it may take.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Its UIO device, PCI resource file or plain file.
    pub path: PathBuf,
    /// For an emulated device: the stem of the Unix sockets that carry doorbells and interrupts.
    /// Ring 0 has `STEM.0`.
    pub bell: Option<PathBuf>,
    /// Where remote origins reach it, if that is not the address that it has itself.
    pub address: Option<SocketAddr>,
    /// How long it may ignore its doorbell before it counts as hung.
    pub timeout: Duration,
}

/// The value of variable `name` without the spaces around it, unless that is empty.
fn typed(name: &str) -> Option<PathBuf> {
    let value = std::env::var_os(name)?;
    Some(value.as_bytes().trim_ascii())
        .filter(|v| !v.is_empty())
        .map(|v| OsStr::from_bytes(v).into())
}

impl Options {
    /// The device at `path`, with no sockets, its own address and 30 seconds.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), bell: None, address: None, timeout: Duration::from_secs(30) }
    }

    /// The device that `FARSIDE_NIC`, `FARSIDE_NIC_BELL` and `FARSIDE_NIC_ADDRESS` describe.
    pub fn from_environment() -> Result<Self> {
        let unset = "FARSIDE_NIC is not set to a UIO device, a PCI resource file or a plain file";
        let path =
            typed("FARSIDE_NIC").ok_or_else(|| Error::new(ErrorClass::Unreachable, unset))?;
        let address = typed("FARSIDE_NIC_ADDRESS").map(|typed| {
            typed.to_string_lossy().parse().map_err(|_| {
                let wanted = "must be an address and a port, such as 192.0.2.7:7471";
                Error::new(
                    ErrorClass::Arg,
                    format_args!("FARSIDE_NIC_ADDRESS is {typed:?}, but {wanted}"),
                )
            })
        });
        Ok(Self {
            bell: typed("FARSIDE_NIC_BELL"),
            address: address.transpose()?,
            ..Self::new(path)
        })
    }
}
