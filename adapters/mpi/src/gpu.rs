//! Tells whether a program's buffers may be device memory, which farside cannot load or store.

use std::sync::Mutex;

use crate::host::loader;
use crate::info;
use crate::threads::lock;

/// How the file names of the CUDA, ROCm and Level Zero libraries begin.
const RUNTIMES: [&str; 5] =
    ["libcuda.so", "libcudart", "libamdhip64", "libhsa-runtime64", "libze_loader"];

/// Whether buffers used with a window that has these hints may be device memory.
pub fn buffers_may_be_on_a_device(hints: &[(String, String)]) -> bool {
    !info::value(hints, "mpi_assert_memory_alloc_kinds").is_some_and(names_only_host_memory)
        && runtime_is_loaded()
}

/// Reads a list such as `mpi:alloc_mem,system`.
fn names_only_host_memory(kinds: &str) -> bool {
    kinds.split(',').all(|kind| {
        let family = kind.split(':').next().unwrap_or_default().trim();
        ["mpi", "system"].iter().any(|host| family.eq_ignore_ascii_case(host))
    })
}

fn runtime_is_loaded() -> bool {
    /// The last answer, and how many libraries had been loaded by then.
    static LAST: Mutex<(u64, bool)> = Mutex::new((0, false));
    let (loads, last) = (loader::loads(), *lock(&LAST));
    if loads == last.0 {
        return last.1;
    }
    let loaded = loader::paths().iter().any(|path| is_runtime(&path.to_string_lossy()));
    *lock(&LAST) = (loads, loaded);
    loaded
}

fn is_runtime(path: &str) -> bool {
    let file = path.rsplit('/').next().unwrap_or_default();
    RUNTIMES.iter().any(|runtime| file.starts_with(runtime))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_runtimes_own_file_counts() {
        assert!(is_runtime("/usr/lib/libcuda.so.1"));
        assert!(is_runtime("/site-packages/torch/lib/libcudart-9335f6a2.so.12"));
        assert!(!is_runtime("/usr/lib/ucx/libuct_cuda.so.0"));
        assert!(!is_runtime("/opt/libcudart/libmpi.so"));
    }

    #[test]
    fn any_device_kind_or_none_at_all_promises_nothing() {
        assert!(names_only_host_memory("mpi:alloc_mem, System"));
        assert!(!names_only_host_memory("system,cuda:device"));
        assert!(!names_only_host_memory(""));
    }
}
