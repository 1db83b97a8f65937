//! The lock queue grants what a line of waiters would, also where its counters wrap.

use std::cell::Cell;

use farside_core::lock::{Counter, LockKind, LockQueue, Patience, Ticket};

use crate::model::line;
use crate::support::{for_seeds, pick};

/// A counter in a queue whose earlier requests, all released, add up to `START`.
#[derive(Default)]
struct Aged<const START: u64>(Cell<u64>);

impl<const START: u64> Counter for Aged<START> {
    fn value(&self) -> u64 {
        self.0.value().wrapping_add(START)
    }

    fn advance(&self, step: u64) -> u64 {
        self.0.advance(step).wrapping_add(START)
    }

    fn advance_from(&self, expected: u64, step: u64) -> bool {
        self.0.advance_from(expected.wrapping_sub(START), step)
    }
}

fn assert_grants_like_a_line<C: Counter + Default>() {
    for_seeds(300, |rng| {
        let (queue, mut waiters) = (LockQueue::<C>::default(), Vec::<Ticket>::new());
        for _ in 0..100 {
            let holds = |place| line::holds(waiters.iter().map(|ticket| ticket.kind), place);
            for (place, &ticket) in waiters.iter().enumerate() {
                assert_eq!(queue.is_granted(ticket), holds(place), "{place} of {waiters:?}");
            }
            let holders = (0..waiters.len()).filter(|&place| holds(place)).count();
            if holders != 0 && rng.bool() {
                queue.release(waiters.remove(rng.usize(..holders)).kind);
            } else {
                waiters.push(queue.request(pick(rng, &[LockKind::Shared, LockKind::Exclusive])));
            }
        }
    });
}

#[test]
fn locks_are_granted_in_order_of_arrival_with_neighbouring_readers_together() {
    assert_grants_like_a_line::<Cell<u64>>();
    assert_grants_like_a_line::<std::sync::atomic::AtomicU64>();
}

#[test]
fn the_order_holds_when_the_count_of_either_kind_wraps() {
    assert_grants_like_a_line::<Aged<0x0000_0000_ffff_fff8>>();
    assert_grants_like_a_line::<Aged<0xffff_fff8_0000_0000>>();
    assert_grants_like_a_line::<Aged<0xffff_fff8_ffff_fff8>>();
}

#[test]
fn a_guest_never_meets_a_writer() {
    for_seeds(300, |rng| {
        let queue = LockQueue::<Cell<u64>>::default();
        let (mut waiting, mut inside, mut guests) = (Vec::new(), Vec::<LockKind>::new(), 0);
        for _ in 0..200 {
            let writing = inside.contains(&LockKind::Exclusive);
            match rng.u8(..5) {
                0 => {
                    waiting.push(queue.request(pick(rng, &[LockKind::Shared, LockKind::Exclusive])))
                }
                1 if !inside.is_empty() => queue.leave(inside.remove(rng.usize(..inside.len()))),
                2 => {
                    assert_eq!(queue.try_enter_as_guest(), !writing);
                    guests += u32::from(!writing);
                }
                3 | 4 if guests != 0 => {
                    queue.leave_as_guest();
                    guests -= 1;
                }
                _ => {}
            }
            waiting.retain(|&ticket| {
                let due =
                    queue.is_granted(ticket) && (ticket.kind == LockKind::Shared || guests == 0);
                assert_eq!(queue.try_enter(ticket), due);
                inside.extend(due.then_some(ticket.kind));
                !due
            });
        }
    });
}

#[test]
fn patience_doubles_while_the_same_writer_is_passed() {
    let mut patience = Patience::default();
    let least = patience.limit();
    (0..3).for_each(|_| patience.granted(true));
    assert_eq!(patience.limit(), 8 * least);
    (0..300).for_each(|_| patience.granted(true));
    assert!(patience.limit().as_secs() > 3600);
    patience.granted(false);
    assert_eq!(patience.limit(), least);
}
