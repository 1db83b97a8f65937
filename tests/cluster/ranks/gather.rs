//! Checks a launcher's all-gather by itself, with no window.

use std::env::current_exe;
use std::process::Command;

use farside_launch::{Error, Membership};

use crate::Result;

pub fn run() -> Result {
    let mut job = Membership::connect()?.ok_or("no launcher started this process")?;
    let (rank, ranks) = (job.rank(), job.size());
    for len in [0, 1, 250, 320, 321, 5000, 1] {
        let part = |rank| (0..len).map(move |index| (index * 7 + rank + len) as u8);
        let mut all = vec![0; len * ranks];
        job.all_gather(&part(rank).collect::<Vec<_>>(), &mut all)?;
        assert_eq!(all, (0..ranks).flat_map(part).collect::<Vec<_>>());
    }

    let uneven = job.all_gather(&vec![0; rank], &mut vec![0; rank * ranks]);
    assert!(matches!(uneven, Err(Error::GatherLength { .. })), "{uneven:?}");
    assert!(Command::new(current_exe()?).arg("no-rank").status()?.success());

    job.all_gather(&[], &mut [])?;
    job.finalize()?;
    println!("rank {rank} of {ranks} passed");
    Ok(())
}

/// A rank's child has the launcher's variables, but is no rank.
pub fn expect_no_launcher() -> Result {
    assert!(Membership::connect()?.is_none());
    Ok(())
}
