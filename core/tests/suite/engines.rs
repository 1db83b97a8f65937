//! The engines' refusals, limits and counters, and what they do with bytes that make no sense.

use std::cell::RefCell;

use farside_core::engine::{Batch, Control, FixedSession, Notice, Origin, Sent};
use farside_core::layout::Layout;
use farside_core::lock::LockKind::{Exclusive, Shared};
use farside_core::observe::{Event, Observer};
use farside_core::transfer::{Side, Transfer};
use farside_core::window::Handle;
use farside_core::wire::Writer;
use farside_core::{Element, Error, ErrorClass, Op};
use fastrand::Rng;

use crate::model::layout::Copies;
use crate::simulator::sending::Sending;
use crate::simulator::target::{DYNAMIC_BASE, Part, Target, Visit};
use crate::support::{Heap, Memory, assert_refused, for_seeds, pick, random_bytes};

/// The target's windows: 64 bytes; bytes 0..16, 16..32 and 40..64 attached; one without locks.
const FIXED: usize = 0;
const DYNAMIC: usize = 1;
const LOCKLESS: usize = 2;

#[derive(Default)]
struct Log(RefCell<Vec<(Event, u64)>>);

impl Observer for Log {
    type Start = ();

    fn start(&self) {}

    fn record(&self, event: Event, bytes: u64, (): ()) {
        self.0.borrow_mut().push((event, bytes));
    }
}

/// An origin and the target of rank 1, with each batch handed straight across.
struct Pair {
    origin: Origin<64>,
    session: FixedSession<1>,
    target: Target,
    buffer: usize,
    log: Log,
}

impl Pair {
    fn new(buffer: usize) -> Self {
        let dynamic = Part::dynamic(&[0; 64], &[0..16, 16..32, 40..64]);
        let parts = [Part::fixed(&[0; 64]), dynamic, Part::fixed(&[]).without_locks()];
        let (origin, session, log) = (Origin::new(), FixedSession::default(), Log::default());
        Self { origin, session, target: Target::new(parts), buffer, log }
    }

    fn outgoing(&self, window: usize, transfer: Transfer) -> Sending {
        Sending::new(self.target.handles[window], &transfer, u64::MAX)
    }

    /// The next batch of an operation, and whether it is the last.
    fn batch(&mut self, outgoing: &mut Sending) -> (Vec<u8>, bool) {
        let mut bytes = vec![0; self.buffer];
        let mut batch = Batch { requests: Writer::new(&mut bytes, 0), reply_room: 0 };
        // SAFETY: every test here keeps its buffers until it has finished with the pair.
        let last = unsafe { outgoing.send(&mut self.origin, &mut batch) } == Sent::All;
        let len = batch.requests.written();
        (bytes[..len].to_vec(), last)
    }

    /// The bytes that the target reads of `requests`, and its replies.
    fn serve(&mut self, requests: &[u8]) -> Result<(usize, Vec<u8>), Error> {
        const FRINGE: [u8; 64] = [0xa5; 64];
        let mut bytes = [&vec![0; self.buffer], &FRINGE[..]].concat();
        let mut replies = Writer::new(&mut bytes[..self.buffer], 0);
        let visit = Visit { target: &self.target, origin: 0, orderly: false };
        let read = self.session.serve(&visit, requests, &mut replies, &self.log);
        let len = replies.written();
        assert_eq!(bytes[self.buffer..], FRINGE, "a reply passed the end of its buffer");
        Ok((read?, bytes[..len].to_vec()))
    }

    /// Has all of `requests` served and answered, and returns the refusal, if any.
    fn exchange(&mut self, requests: &[u8]) -> Result<(), Error> {
        let (read, replies) = self.serve(requests).unwrap();
        let mut outcome = Ok(());
        let received = self.origin.receive(&replies, &self.log, |_, notice| {
            if let Notice::Refused(refused) = notice {
                outcome = Err(refused.error(1));
            }
        });
        assert_eq!((read, received), (requests.len(), Ok(replies.len())));
        outcome
    }

    fn operate(&mut self, window: usize, transfer: Result<Transfer, Error>) -> Result<(), Error> {
        let (mut outgoing, mut outcome) = (self.outgoing(window, transfer.unwrap()), Ok(()));
        loop {
            let (requests, last) = self.batch(&mut outgoing);
            outcome = outcome.and(self.exchange(&requests));
            if last {
                return outcome;
            }
        }
    }

    fn control(&mut self, window: Handle, control: Control) -> Result<(), Error> {
        let mut bytes = [0; 2 * Batch::MIN];
        let mut batch = Batch { requests: Writer::new(&mut bytes, 0), reply_room: 0 };
        assert!(batch.control(window, control) && batch.control(window, Control::Flush));
        let len = batch.requests.written();
        self.exchange(&bytes[..len])
    }
}

fn side(start: u64, count: u64, element: Element) -> Side<'static> {
    Side { start, count, layout: Layout::element(element) }
}

#[test]
fn a_refused_operation_gives_its_figures_and_writes_nothing() {
    let (mut pair, local) = (Pair::new(Batch::MIN), Memory::new(&[7; 128]));
    let mut send = |window, op, start, count, element| {
        let origin = Some(side(local.address(), count, element));
        pair.operate(window, Transfer::new(op, origin, None, side(start, count, element)))
    };
    assert_refused(
        send(FIXED, None, 56, 2, Element::U64),
        ErrorClass::RmaRange,
        "put of 16 bytes at offset 56 passes the end of rank 1's 64-byte window",
    );
    assert_refused(
        send(FIXED, Some(Op::Sum), -8i64 as u64, 9, Element::U64),
        ErrorClass::RmaRange,
        "accumulate of 72 bytes at offset -8 passes the start of rank 1's 64-byte window",
    );
    assert_refused(
        send(DYNAMIC, None, DYNAMIC_BASE, 8, Element::U64),
        ErrorClass::RmaRange,
        "put reaches address 0x7f0000001020, which rank 1 has not attached",
    );
    assert_refused(
        send(FIXED, Some(Op::Sum), 0, 4, Element::I128),
        ErrorClass::Type,
        "this target cannot accumulate i128 elements",
    );
    pair.target.assert_at_rest();
}

#[test]
fn a_refused_lock_says_why_and_leaves_the_queue_usable() {
    let mut pair = Pair::new(Batch::MIN);
    let [fixed, dynamic, lockless] = [FIXED, DYNAMIC, LOCKLESS].map(|i| pair.target.handles[i]);
    let (lock, sync) = (Control::Lock(Shared), ErrorClass::RmaSync);

    let message = "unlock of rank 1 needs a lock on it, and none is held";
    assert_refused(pair.control(fixed, Control::Unlock), sync, message);
    let message = "the window cannot be locked while the hint no_locks is true";
    assert_refused(pair.control(lockless, lock), sync, message);
    let message = "handle 0x4d names no live window";
    assert_refused(pair.control(Handle(77), lock), ErrorClass::Win, message);

    assert_eq!(pair.control(fixed, Control::Lock(Exclusive)), Ok(()));
    assert_refused(pair.control(fixed, lock), sync, "rank 1 is already locked by this process");
    let message = "the table of an origin's locks is full at its limit of 1";
    assert_refused(pair.control(dynamic, lock), ErrorClass::NoMem, message);
    assert_eq!(pair.control(fixed, Control::Unlock), Ok(()));
    pair.target.assert_at_rest();
}

#[test]
fn a_flush_between_fragments_does_not_revive_a_refused_operation() {
    let (mut pair, local) = (Pair::new(Batch::MIN), Memory::new(&[7; 128]));
    let [origin, target] = [local.address(), 0].map(|start| side(start, 128, Element::Byte));
    let mut put = pair.outgoing(FIXED, Transfer::new(None, Some(origin), None, target).unwrap());
    let (mut refusals, mut last) = (0, false);
    while !last {
        let requests;
        (requests, last) = pair.batch(&mut put);
        refusals += u32::from(pair.exchange(&requests).is_err());
        assert_eq!(pair.control(pair.target.handles[FIXED], Control::Flush), Ok(()));
    }
    pair.target.assert_at_rest();
    assert_eq!(refusals, 1);
}

#[test]
fn a_piece_of_more_blocks_than_a_request_can_count_arrives_whole() {
    const BLOCKS: u64 = 3 << 16;
    let (mut pair, ones) = (Pair::new(1 << 20), Memory::new(&[1, 0, 0, 0].repeat(BLOCKS as usize)));
    let one_place = Layout::element(Element::U32).repeat(BLOCKS, 0, Heap::default()).unwrap();
    for (window, start) in [(FIXED, 0), (DYNAMIC, DYNAMIC_BASE)] {
        let origin = Some(side(ones.address(), BLOCKS, Element::U32));
        let target = Side { start, count: 1, layout: one_place.view() };
        assert_eq!(
            pair.operate(window, Transfer::new(Some(Op::Sum), origin, None, target)),
            Ok(())
        );
        assert_eq!(pair.target.part(window).memory.bytes()[..8], BLOCKS.to_le_bytes());
    }
}

#[test]
fn messages_are_counted_by_kind_with_their_bytes() {
    let (mut pair, local) = (Pair::new(1024), Memory::new(&[0; 8]));
    let (here, there) = (Some(side(local.address(), 1, Element::U64)), side(0, 1, Element::U64));
    pair.operate(FIXED, Transfer::new(Some(Op::Sum), here, None, there)).unwrap();
    pair.operate(FIXED, Transfer::new(Some(Op::NoOp), None, here, there)).unwrap();
    pair.control(pair.target.handles[FIXED], Control::Flush).unwrap();
    let operations = [Event::Accumulate, Event::GetAccumulate, Event::GetAccumulateReply];
    let expected = [&operations.map(|event| (event, 8))[..], &[(Event::Control, 0); 4]].concat();
    assert_eq!(pair.log.0.take(), expected);
}

#[test]
fn an_abandoned_fetch_is_never_written() {
    let (mut pair, local) = (Pair::new(1024), Memory::new(&[7; 8]));
    let [result, target] = [local.address(), 0].map(|start| side(start, 8, Element::Byte));
    let mut get = pair.outgoing(FIXED, Transfer::new(None, None, Some(result), target).unwrap());
    let (requests, _) = pair.batch(&mut get);
    let (_, replies) = pair.serve(&requests).unwrap();
    pair.origin.abandon();
    let message = "a peer sent a malformed message: data that no fetch asked for";
    assert_refused(pair.origin.receive(&replies, &(), |_, _| ()), ErrorClass::Other, message);
    assert_eq!(local.bytes(), [7; 8]);
}

/// Spoils a few bytes, mostly with values that pass for codes or lie at the edge of a range.
fn corrupt(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..bytes.len());
        match rng.u8(..8) {
            0 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
            1 => drop(bytes.splice(at..at, random_bytes(rng, 8))),
            2 | 3 => bytes[at] ^= 1 << rng.u8(..8),
            _ => bytes[at] = rng.u8(..14),
        }
    }
}

/// The requests of an operation on `window` that uses at most bytes 64..128 of `local`.
fn random_requests(rng: &mut Rng, pair: &mut Pair, window: usize, local: &Memory) -> Vec<u8> {
    let (element, count) = (pick(rng, &[Element::U8, Element::I16, Element::U64]), rng.u64(1..=4));
    let [origin, result] = [64, 96].map(|at| side(local.address() + at, count, element));
    let (op, result) = (pick(rng, &[None, Some(Op::Sum)]), rng.bool().then_some(result));
    let copies = Copies::random(rng, element, count);
    let target = copies.side(pair.target.part(window).base + rng.u64(..64));
    let mut outgoing =
        pair.outgoing(window, Transfer::new(op, Some(origin), result, target).unwrap());
    pair.batch(&mut outgoing).0
}

fn assert_read_or_malformed(outcome: Result<usize, Error>, len: usize) {
    match outcome {
        Ok(read) => assert!(read <= len),
        Err(error) => assert!(matches!(error, Error::Malformed { .. }), "{error}"),
    }
}

/// The simulator's windows themselves check every block that the engine asks them to touch.
#[test]
fn corrupt_requests_never_reach_outside_a_window() {
    for_seeds(40_000, |rng| {
        let (mut pair, local) = (Pair::new(1024), Memory::new(&[7; 192]));
        let window = pick(rng, &[FIXED, DYNAMIC]);
        let mut requests = random_requests(rng, &mut pair, window, &local);
        corrupt(rng, &mut requests);
        pair.buffer = pick(rng, &[0, 39, 40, 64, 1024]);
        assert_read_or_malformed(pair.serve(&requests).map(|(read, _)| read), requests.len());
        assert_eq!(pair.target.part(DYNAMIC).memory.bytes()[32..40], [0; 8]);
    });
}

#[test]
fn corrupt_replies_never_reach_outside_a_result() {
    for_seeds(20_000, |rng| {
        let (mut pair, local) = (Pair::new(1024), Memory::new(&[7; 192]));
        let requests = random_requests(rng, &mut pair, FIXED, &local);
        let mut replies = [pair.serve(&requests).unwrap().1, vec![0; 8]].concat();
        corrupt(rng, &mut replies);
        let outcome = pair.origin.receive(&replies, &(), |_, notice| {
            if let Notice::Refused(refused) = notice {
                assert_ne!(refused.error(1).to_string(), "");
            }
        });
        assert_read_or_malformed(outcome, replies.len());
        let bytes = local.bytes();
        assert!(bytes[..96].iter().chain(&bytes[128..]).all(|&byte| byte == 7));
    });
}

#[test]
fn arbitrary_bytes_change_no_window() {
    for_seeds(5_000, |rng| {
        let (mut pair, len) = (Pair::new(1024), rng.usize(..200));
        // Small bytes make valid codes, so that most inputs get past the first header.
        let bytes: Vec<_> = (0..len).map(|_| rng.u8(1..5)).collect();
        assert_read_or_malformed(pair.serve(&bytes).map(|(read, _)| read), len);
        assert_read_or_malformed(pair.origin.receive(&bytes, &(), |_, _| ()), len);
        pair.target.assert_at_rest();
    });
}
