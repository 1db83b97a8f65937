//! Tells whether this node has a network on which the host MPI would beat TCP.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Slingshot's devices, and those of Atos's BXI. The others all show up as RDMA devices.
const OTHER_CLASSES: [&str; 2] = ["cxi", "bxi"];

/// Whether it has.
pub fn is_present() -> bool {
    static PRESENT: LazyLock<bool> = LazyLock::new(|| is_among(Path::new("/sys/class")));
    *PRESENT
}

fn entries(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_among(classes: &Path) -> bool {
    let mut ports =
        entries(classes.join("infiniband")).flat_map(|device| entries(device.join("ports")));
    ports.any(|port| {
        fs::read_to_string(port.join("state")).is_ok_and(|state| state.starts_with("4:"))
    }) || OTHER_CLASSES.iter().any(|class| entries(classes.join(class)).next().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_active_port_or_a_known_device_is_a_fabric() {
        for (file, state, expected) in [
            ("net/eth0/operstate", "up", false),
            ("infiniband/mlx5_0/ports/1/state", "1: DOWN\n", false),
            ("infiniband/mlx5_0/ports/2/state", "4: ACTIVE\n", true),
            ("cxi/cxi0/dev", "", true),
        ] {
            let classes = tempfile::tempdir().unwrap();
            let file = classes.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, state).unwrap();
            assert_eq!(is_among(classes.path()), expected, "{file:?}");
        }
    }
}
