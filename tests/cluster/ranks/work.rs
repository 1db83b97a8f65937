//! A short job in which every rank reaches every other, and checks all that it gets.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use farside::{ErrorClass, Job, LockKind, Op, Window};

use crate::Result;

/// The elements in a megabyte.
const LONG: usize = 1 << 17;

/// Runs the job, which must be spread over `hosts` network namespaces.
pub fn run(hosts: &str) -> Result {
    farside::stats::enable(false);
    let job = crate::join()?;
    let networks = job.all_gather(fs::metadata("/proc/self/ns/net")?.ino())?;
    assert_eq!(BTreeSet::from_iter(networks).len(), hosts.parse()?, "the hosts of this job");

    let shared = job.allocate_shared::<u8>(1).map(drop).expect_err("hosts share no memory");
    assert_eq!(shared.class(), ErrorClass::RmaShared, "{shared}");
    exercise(&job, job.allocate(LONG)?)?;
    exercise(&job, job.create(vec![0; LONG])?)?;
    assert!(farside::stats::read("tcp_operations") > Some(0), "nothing went over TCP");
    assert!(farside::stats::read("direct_operations") > Some(0), "nothing stayed on the host");
    println!("rank {} of {} passed", job.rank(), job.size());
    Ok(())
}

fn exercise(job: &Job, mut window: Window<u64>) -> Result {
    let (rank, ranks) = (job.rank(), job.size());

    window.fence(|epoch| (0..ranks).try_for_each(|to| epoch.put(&[rank as u64], to, 2 + rank)))?;
    assert!(window.local()?[2..][..ranks].iter().copied().eq(0..ranks as u64));

    // One count relies on the lock, and the other on atomicity.
    for _ in 0..20 {
        window.lock(LockKind::Exclusive, 0, |epoch| {
            let mut count = [0];
            epoch.get(&mut count, 0, 0)?;
            epoch.put(&[count[0] + 1], 0, 0)
        })?;
        window.lock_all(|epoch| epoch.accumulate(&[1], Op::Sum, 0, 1))?;
    }
    job.barrier()?;
    if rank == 0 {
        assert_eq!(window.local()?[..2], [20 * ranks as u64; 2]);
    }

    let (from, to) = ((rank + ranks - 2) % ranks, (rank + 2) % ranks);
    let data =
        |rank: usize| (0..LONG).map(|index| (index * ranks + rank) as u64).collect::<Vec<_>>();
    window.exchange(&[from], &[to], |epoch| epoch.put(&data(rank), to, 0))?;
    assert!(*window.local()? == data(from), "the long put arrived damaged");
    window.free()?;
    Ok(())
}
