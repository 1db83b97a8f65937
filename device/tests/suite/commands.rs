//! The commands beside the rings, and what a restart leaves.

use farside_device::host::Broken;
use farside_device::registers::Command::{Attach, Detach, Place, Remove};
use farside_device::registers::{self, Status};

use crate::{BYTES, Bench, START};

#[test]
fn another_version_and_a_ring_without_a_lease_are_refused() {
    let (mut bench, versions) = (Bench::bare(), registers::Attach::VERSIONS);
    assert_eq!(bench.command(0, Attach, &[versions + 1, 1]), Err(Status::Version));
    assert_eq!(bench.command(0, Attach, &[versions + (1 << 16), 1]), Err(Status::Version));
    assert_eq!(bench.command(0, Attach, &[versions, 0]), Err(Status::NoLease));
    assert_eq!(bench.command(0, Place, &[START, 8, 0, 1]), Err(Status::NoLease));

    bench.hosts[0].control().command.publish(99);
    bench.work();
    assert_eq!(bench.hosts[0].outcome(), Some((Some(Status::Unknown), 0)));
}

#[test]
fn a_window_lies_in_window_memory_and_overlaps_no_other() {
    let (mut bench, _) = Bench::new();
    let outside =
        [[0, 8], [START - 8, 16], [START + 4, 8], [BYTES - 8, 9], [START, u32::MAX], [!7, 8]];
    for [offset, size] in outside {
        assert_eq!(bench.command(1, Place, &[offset, size, 0, 1]), Err(Status::OutOfRange));
    }
    assert_eq!(bench.command(1, Place, &[START, 8, 1, 1]), Err(Status::OutOfRange));
    for [offset, size] in [[0, 257], [504, 8], [256, 1], [0, 4096]] {
        assert_eq!(bench.command(1, Place, &[START + offset, size, 0, 1]), Err(Status::Overlap));
    }
    for offset in [0, 512] {
        assert!(bench.command(1, Place, &[START + offset, 256, 0, 1]).is_ok());
    }
    assert_eq!(bench.command(1, Place, &[START + 1024, 8, 0, 1]), Err(Status::Full));
}

#[test]
fn only_its_own_ring_removes_a_window() {
    let (mut bench, window) = Bench::new();
    assert_eq!(bench.command(1, Remove, &[window.0]), Err(Status::NoWindow));
    assert_eq!(bench.command(1, Detach, &[]), Ok(0));
    assert_eq!(bench.command(0, Remove, &[window.0]), Ok(0));
    assert_eq!(bench.command(0, Remove, &[window.0]), Err(Status::NoWindow));

    let next = bench.command(0, Place, &[START + 256, 256, 0, 1]);
    assert!(next.is_ok_and(|next| next != window.0));
    bench.attach(0);
    assert!(bench.command(0, Place, &[START, 4096, 0, 1]).is_ok(), "attaching removed the old one");
}

#[test]
fn no_secret_stays_in_shared_memory() {
    const SECRET: u32 = 0x5ec2_e75e;
    let mut arguments = [SECRET; 12];
    arguments[..2].copy_from_slice(&[registers::Attach::VERSIONS, 1]);
    let shows = |bench: &Bench| bench.bytes().chunks(4).any(|word| word == SECRET.to_le_bytes());

    let mut bench = Bench::bare();
    assert_eq!((bench.command(0, Attach, &arguments), shows(&bench)), (Ok(0), false));

    // This one is cut short by a reset.
    assert!(bench.hosts[1].post(Attach, &arguments) && shows(&bench));
    bench.device = crate::start(bench.memory);
    assert!(!shows(&bench));
    assert_eq!(
        (bench.hosts[0].check(), bench.device.registers().boots.get()),
        (Err(Broken::Reset), 2)
    );
}
