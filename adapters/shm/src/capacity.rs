//! How much memory the machine and this process's cgroups can still back.
//!
//! A memfd has no size cap and takes pages as they are touched, so a request that is too large
//! would otherwise end in the out-of-memory killer.

use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use farside_core::ErrorClass;

use crate::{Error, Result, lock};

/// The number after `key` in a file of one key and value to a line.
fn field(text: &str, key: &str) -> Option<u64> {
    let line = text.lines().find(|line| line.split_whitespace().next() == Some(key))?;
    line.split_whitespace().nth(1)?.parse().ok()
}

/// What one cgroup has left, counting its page cache as free, unless it has no limit.
fn cgroup_room(folder: &Path, [limit, usage, cache]: [&str; 3]) -> Option<u64> {
    let read = |name: &str| fs::read_to_string(folder.join(name)).ok();
    let number = |name: &str| read(name)?.trim().parse::<u64>().ok();
    let (limit, stat) = (number(limit)?, read("memory.stat")?);
    let cached = |list| field(&stat, &format!("{cache}{list}_file")).unwrap_or(0);
    Some(limit.saturating_sub(number(usage)?.saturating_sub(cached("active") + cached("inactive"))))
}

/// The bytes that can still be backed, if the kernel says.
pub fn available() -> Option<u64> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let mut room = (field(&info, "MemAvailable:")? + field(&info, "SwapFree:")?) << 10;
    for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        let (root, files, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("/sys/fs/cgroup", ["memory.max", "memory.current", ""], path),
            [_, "memory", path] => {
                let files = ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_"];
                ("/sys/fs/cgroup/memory", files, path)
            }
            _ => continue,
        };
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        let rooms = groups.filter_map(|group| cgroup_room(&Path::new(root).join(group), files));
        room = rooms.fold(room, u64::min);
    }
    Some(room)
}

/// Refuses `bytes` more if they cannot be backed beside the `untouched` bytes that were
/// handed out earlier and have no pages yet.
pub(crate) fn check(bytes: u64, untouched: u64) -> Result<()> {
    // A look takes a tenth of a millisecond. One this recent still settles a request that is far
    // from the limit.
    const RECENT: Duration = Duration::from_millis(10);
    static LAST: Mutex<Option<(Instant, u64)>> = Mutex::new(None);
    let ample = |(when, room): (Instant, u64)| {
        when.elapsed() < RECENT && bytes.saturating_add(untouched) <= room / 2
    };
    if lock(&LAST).is_some_and(ample) {
        return Ok(());
    }
    let room = available();
    *lock(&LAST) = room.map(|room| (Instant::now(), room));
    match room.map(|room| room.saturating_sub(untouched)) {
        Some(room) if bytes > room => Err(Error::new(
            ErrorClass::NoMem,
            format_args!(
                "{bytes} bytes were requested, but this machine can back only {room} more"
            ),
        )),
        _ => Ok(()),
    }
}
