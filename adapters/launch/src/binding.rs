//! Divides the launcher's cores among the ranks.

use std::collections::BTreeMap;
use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity};

/// Whether each rank is confined to cores of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Binding {
    /// The cores in the launcher's affinity mask are divided evenly among the ranks. Hardware
    /// threads of one core go to different ranks only if there are more ranks than cores, and with
    /// more ranks than hardware threads nothing is bound.
    #[default]
    Cores,
    /// Every rank keeps the launcher's affinity mask.
    None,
}

impl Binding {
    /// One set for each rank, or none at all if the ranks are to stay unbound.
    pub(crate) fn plan(self, ranks: usize) -> Vec<CpuSet> {
        let cores = if self == Self::Cores { usable_cores() } else { Vec::new() };
        let as_set = |cpus: Vec<usize>| {
            let mut set = CpuSet::new();
            cpus.into_iter().for_each(|cpu| set.set(cpu));
            set
        };
        divide(cores, ranks).into_iter().map(as_set).collect()
    }
}

/// The hardware threads that we may use, by core, with the cores of a package together.
fn usable_cores() -> Vec<Vec<usize>> {
    let Ok(mask) = sched_getaffinity(None) else { return Vec::new() };
    let mut cores = BTreeMap::<_, Vec<usize>>::new();
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)) {
        let first_number = |name: &str| -> Option<usize> {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}");
            fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse().ok()
        };
        let core = first_number("thread_siblings_list").unwrap_or(cpu);
        cores.entry((first_number("physical_package_id"), core)).or_default().push(cpu);
    }
    cores.into_values().collect()
}

fn divide(mut units: Vec<Vec<usize>>, ranks: usize) -> Vec<Vec<usize>> {
    if units.len() < ranks {
        units = units.into_iter().flatten().map(|cpu| vec![cpu]).collect();
    }
    if units.len() < ranks {
        return Vec::new();
    }
    let start = |rank| rank * units.len() / ranks;
    (0..ranks).map(|rank| units[start(rank)..start(rank + 1)].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::divide;

    fn three_cores() -> Vec<Vec<usize>> {
        vec![vec![0, 3], vec![1, 4], vec![2, 5]]
    }

    #[test]
    fn ranks_get_whole_cores_while_there_are_enough() {
        assert_eq!(divide(three_cores(), 1), [[0, 3, 1, 4, 2, 5]]);
        assert_eq!(divide(three_cores(), 2), [vec![0, 3], vec![1, 4, 2, 5]]);
        assert_eq!(divide(three_cores(), 3), three_cores());
    }

    #[test]
    fn more_ranks_than_cores_get_hardware_threads() {
        assert_eq!(divide(three_cores(), 6), [[0], [3], [1], [4], [2], [5]]);
    }

    #[test]
    fn more_ranks_than_hardware_threads_stay_unbound() {
        assert!(divide(three_cores(), 7).is_empty());
    }
}
