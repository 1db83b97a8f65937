//! A window's locks: a writer is alone, and every waiter is woken.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd};

use farside_core::lock::LockKind::{self, Exclusive, Shared};
use farside_shm::{Alarm, Group, PartLock};
use model_std::model::{race, within};

use crate::job::{BYTES, Job, Memory, keep};
use crate::{Model, model};

pub const MODELS: &[Model] = &[
    model!(writers_take_turns, 3,
        "core/src/lock.rs" advance Update => Relaxed,
        "core/src/lock.rs" value Load => Relaxed,
        "core/src/lock.rs" advance Update => AcqRel,
    ),
    model!(readers_exclude_a_writer, 2,
        "core/src/lock.rs" advance Update => Relaxed,
    ),
    model!(a_guest_excludes_a_writer, 3,
        "core/src/lock.rs" advance_from Update => Relaxed,
    ),
    model!(a_release_sounds_the_alarm_for_a_remote_waiter, 3,
        "core/src/lock.rs" advance Update => AcqRel,
    ),
];

/// One rank's hold on the lock of rank 0's part.
#[derive(Clone, Copy)]
struct Rank {
    lock: &'static PartLock,
    group: &'static Group,
    memory: Memory,
}

fn ranks<const N: usize>(elsewhere: usize) -> [Rank; N] {
    let (groups, memory) = (Job::<N>::new().groups(elsewhere), Memory::new(BYTES));
    let place = within(0, || keep(PartLock::block(N).unwrap()).place());
    // SAFETY: the block is for these ranks, and is never freed.
    let lock = |group| &unsafe { PartLock::all(group, place) }.unwrap()[0];
    groups.map(|group| Rank { lock: lock(group), group, memory })
}

impl Rank {
    fn visit(self, kind: LockKind) {
        self.lock.acquire(kind, self.group).unwrap();
        let seen = self.memory.read();
        if kind == Exclusive {
            self.memory.write(seen + 1);
        }
        self.lock.release(kind, self.group, 0);
    }
}

fn writers_take_turns() {
    let [one, other] = ranks(0);
    race(&[(0, &|| one.visit(Exclusive)), (1, &|| other.visit(Exclusive))]);
    assert_eq!(one.memory.read(), 2, "broken: exclusion");
}

fn readers_exclude_a_writer() {
    let [a, b, c] = ranks(0);
    race(&[(0, &|| a.visit(Shared)), (1, &|| b.visit(Exclusive)), (2, &|| c.visit(Shared))]);
    assert_eq!(a.memory.read(), 1, "broken: exclusion");
}

fn a_guest_excludes_a_writer() {
    let [owner, writer] = ranks(1);
    let guest = || {
        if owner.lock.try_enter_as_guest() {
            owner.memory.read();
            owner.lock.leave(None, owner.group, 0);
        }
    };
    race(&[(0, &guest), (1, &|| writer.visit(Exclusive))]);
}

/// The owner draws a ticket for an origin on another node, and looks again only at an alarm.
fn a_release_sounds_the_alarm_for_a_remote_waiter() {
    let ([owner, writer], entered) = (ranks(1), Cell::new(false));
    let alarm = keep(within(0, Alarm::install).unwrap());
    within(1, || writer.lock.acquire(Exclusive, writer.group)).unwrap();
    race(&[
        (0, &|| entered.set(owner.lock.try_enter(owner.lock.request(Exclusive)))),
        (1, &|| writer.lock.release(Exclusive, writer.group, 0)),
    ]);
    let mut pipe = libc::pollfd { fd: alarm.as_fd().as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: one entry, which lives.
    let sounded = unsafe { libc::poll(&raw mut pipe, 1, 0) } == 1;
    assert!(entered.get() || sounded, "broken: the waiter is never granted the lock");
}
