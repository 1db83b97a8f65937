//! A path moves the right bytes in few work requests, and reaches nothing beyond its keys.

use farside_core::transfer::{Action, Blocks, Piece};
use farside_core::{Element, Op};
use farside_verbs::stats::{DOORBELLS, REGISTRATIONS, ROUND_TRIPS, WORK_REQUESTS, ZERO_COPY_BYTES};
use farside_verbs::{Device, Exposure, Key, Path, Ticket};

use crate::{device, pattern, rise, sockets};

const WINDOW: u32 = 7;

/// An exposed vector, and a path to it.
struct Target {
    exposure: Option<Exposure>,
    memory: Vec<u8>,
    path: Path,
    key: Key,
}

impl Target {
    fn new(device: &'static Device, len: usize) -> Self {
        let mut memory = vec![0; len];
        let base = memory.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: the exposure is dropped first, and there is one at a time.
        let exposure = Some(unsafe { Exposure::new(Some(WINDOW), base, len as u64, false) });
        let mut path = dial(device);
        let key = path.key(WINDOW, u64::MAX).unwrap();
        assert_eq!((key.is_usable(), key.base, key.len), (true, base, len as u64));
        Self { exposure, memory, path, key }
    }

    fn issue(&mut self, action: Action, piece: Piece) -> Ticket {
        // SAFETY: the tests complete their operations while the buffers live. Those that leave the
        // key's range show that the device refuses them.
        unsafe { self.path.operate(action, (&self.key, self.key.base), &piece) }.unwrap()
    }

    fn put(&mut self, at: u64, bytes: &[u8]) -> Ticket {
        let piece = Piece::contiguous(at, bytes.len() as u64, bytes.as_ptr(), std::ptr::null_mut());
        self.issue(Action::PUT, piece)
    }

    fn flush(&mut self, action: Action, piece: Piece) {
        let ticket = self.issue(action, piece);
        self.path.complete(ticket, true).unwrap();
    }
}

fn dial(device: &'static Device) -> Path {
    let (dialled, accepted) = sockets();
    device.accept(accepted, |_| panic!("a stream was opened")).unwrap();
    Path::dial(device, dialled).unwrap()
}

#[test]
fn every_length_goes_there_and_back() {
    let (device, _turn) = device();
    let mut target = Target::new(device, (5 << 20) + 8);
    for len in [1, 192, 193, 8193, 65537, 300_001, 5 << 20] {
        let (sent, mut back) = (pattern(len as u8, len), vec![0; len]);
        let piece = Piece::contiguous(3, len as u64, sent.as_ptr(), back.as_mut_ptr());
        let [in_place] = rise([&ZERO_COPY_BYTES], || {
            target.flush(Action::PUT, piece);
            target.flush(Action::GET, piece);
        });
        assert!(target.memory[3..][..len] == sent && back == sent, "{len} bytes");
        assert_eq!((target.memory[2], target.memory[3 + len]), (0, 0));
        assert_eq!(in_place, if len > 256 << 10 { 2 * len as u64 } else { 0 });
    }
}

#[test]
fn neighbouring_puts_become_one_write() {
    let (device, _turn) = device();
    let mut target = Target::new(device, 1024);
    for (stride, writes) in [(8, 1), (16, 64)] {
        let counted = rise([&WORK_REQUESTS, &DOORBELLS, &ROUND_TRIPS], || {
            let tickets: Vec<_> = (0..64).map(|i| target.put(i * stride, &[i as u8; 8])).collect();
            target.path.complete(tickets[63], true).unwrap();
        });
        assert_eq!(counted, [writes + 1, 1, 1]);
        assert!((0..64).all(|i| target.memory[i * stride as usize..][..8] == [i as u8; 8]));
    }
}

#[test]
fn more_operations_than_the_queue_holds_need_no_flush() {
    let (device, _turn) = device();
    let (mut target, sent) = (Target::new(device, 4000), pattern(5, 2000));
    let mut back = vec![0; 2000];
    let mut piece = Piece::contiguous(0, 1, sent.as_ptr(), back.as_mut_ptr());
    (piece.count, piece.target.stride) = (2000, 2);
    assert!(!Path::suits(&piece));
    target.flush(Action::PUT, piece);
    target.flush(Action::GET, piece);
    assert!(back == sent && target.memory.iter().step_by(2).eq(&sent));
}

#[test]
fn long_blocks_are_gathered_from_memory_that_stays_registered() {
    const BLOCK: u64 = 8 << 10;
    let (device, _turn) = device();
    let (mut target, mut source) = (Target::new(device, 16 * BLOCK as usize), pattern(9, 1 << 20));
    let base = source.as_mut_ptr().expose_provenance() as u64;
    // SAFETY: the exposure is dropped first.
    let pooled = unsafe { Exposure::new(None, base, 1 << 20, true) };
    assert!(pooled.register(device));
    let mut piece = Piece::contiguous(0, BLOCK, source.as_ptr(), std::ptr::null_mut());
    (piece.count, piece.target.stride) = (16, BLOCK as i64);
    piece.origin = Blocks { start: base + 45 * BLOCK, stride: -3 * BLOCK as i64 };
    assert!(Path::suits(&piece));
    let counters = [&WORK_REQUESTS, &ZERO_COPY_BYTES, &REGISTRATIONS];
    let [requests, in_place, registrations] = rise(counters, || target.flush(Action::PUT, piece));
    assert!(requests < 16, "{requests} work requests");
    assert_eq!((in_place, registrations), (16 * BLOCK, 0));
    let blocks = source.chunks(BLOCK as usize).step_by(3).take(16).rev();
    assert!(target.memory.chunks(BLOCK as usize).eq(blocks));
}

#[test]
fn atomics_apply_in_order() {
    let (device, _turn) = device();
    let mut target = Target::new(device, 16);
    let at = target.key.base.next_multiple_of(8) - target.key.base;
    let fetch = |op| Action::get_accumulate(op, Element::I64).unwrap();
    let swap = Action::compare_and_swap(Element::I64).unwrap();
    let steps = [
        (fetch(Op::Sum), [5i64, 0]),
        (swap, [9, 4]),
        (swap, [-7, 5]),
        (fetch(Op::Max), [3, 0]),
        (fetch(Op::NoOp), [0, 0]),
    ];
    let (mut found, mut last) = ([99i64; 5], Ticket::default());
    for ((action, operands), found) in steps.iter().zip(&mut found) {
        let piece = Piece::contiguous(at, 8, operands.as_ptr().cast(), (&raw mut *found).cast());
        last = target.issue(*action, piece);
    }
    target.path.complete(last, false).unwrap();
    assert_eq!(found, [0, 5, 5, -7, 3]);
}

#[test]
fn the_device_refuses_the_byte_after_an_exposure() {
    let (device, _turn) = device();
    let mut target = Target::new(device, 100);
    let inside = target.put(99, &[1]);
    target.path.complete(inside, true).unwrap();
    let outside = target.put(99, &[2, 2]);
    assert!(target.path.complete(outside, true).is_err() && target.path.has_failed());
    assert_eq!(target.memory[99], 1);
    target.path.complete(inside, true).expect("it was complete before the failure");
}

#[test]
fn a_fetch_can_be_asked_about_without_a_wait() {
    let (device, _turn) = device();
    let (mut target, mut back) = (Target::new(device, 8), [0u8; 8]);
    target.put(0, &[7; 8]);
    let piece = Piece::contiguous(0, 8, std::ptr::null(), back.as_mut_ptr());
    let fetch = |target: &mut Target| {
        let ticket = target.issue(Action::GET, piece);
        (ticket, std::iter::repeat(()).find_map(|()| target.path.fetched(ticket)).unwrap())
    };
    let mut first = Ticket::default();
    let waits = rise([&ROUND_TRIPS], || {
        let (ticket, outcome) = fetch(&mut target);
        outcome.unwrap();
        first = ticket;
    });
    assert_eq!((waits, back), ([0], [7; 8]));
    target.exposure = None;
    assert!(fetch(&mut target).1.is_err());
    assert_eq!(target.path.fetched(first), Some(Ok(())), "it was complete before the failure");
}

#[test]
fn a_key_dies_with_its_exposure() {
    let (device, _turn) = device();
    let mut target = Target::new(device, 8);
    target.exposure = None;
    let ticket = target.put(0, &[1; 8]);
    let error = target.path.complete(ticket, true).unwrap_err();
    assert!(error.to_string().starts_with("it has withdrawn memory"), "{error}");
    assert_eq!(target.memory, [0; 8]);
    assert!(!dial(device).key(WINDOW, u64::MAX).unwrap().is_usable());
}
