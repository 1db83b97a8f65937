//! A rank as an origin: it steps through its program as an adapter would, and checks the replies.

use std::collections::VecDeque;

use farside_core::engine::{Control, Notice, Sent};
use farside_core::epoch::{Access, Assertions, Epochs};
use farside_core::lock::LockKind;
use farside_core::transfer::{Action, Kind, Piece};
use farside_core::window::Handle;
use farside_core::{Error, ErrorClass};
use fastrand::Rng;

use super::link::Link;
use super::operation::Operation;
use super::program::{Place, Step};
use super::sending::Sending;
use super::target::{Part, Target, Visit};
use super::{Actor, Coverage};
use crate::support::{Memory, pick};

/// What a step must do before the next may begin.
#[derive(Debug)]
enum Task {
    Send(Sending),
    /// The data of a stream that has yet to go.
    Stream(Vec<u8>),
    Request(Control),
    AwaitGrant,
    AwaitFlush,
}

/// What must be so when the next flush on a link is answered.
#[derive(Default)]
struct Expected<'a> {
    /// The refusals yet to come, in order.
    refusals: VecDeque<(Handle, ErrorClass)>,
    /// Each operation, with the contents of its result buffer.
    results: Vec<(&'a Operation, Vec<u8>)>,
}

pub struct Rank<'a, const FETCHES: usize, const LOCKS: usize> {
    rank: usize,
    program: &'a [(Place, Step)],
    targets: &'a [Target],
    /// Where the current step acts, and what is left of it.
    place: Place,
    tasks: VecDeque<Task>,
    /// Where the gets that ride behind locks put their byte.
    scratch: Memory,
    /// For each target.
    links: Vec<Link<FETCHES, LOCKS>>,
    expected: Vec<Expected<'a>>,
    /// For each window: its epochs, and the access to each target.
    epochs: [(Epochs, Vec<Access>); 2],
}

impl<'a, const FETCHES: usize, const LOCKS: usize> Rank<'a, FETCHES, LOCKS> {
    pub fn new(
        rank: usize,
        program: &'a [(Place, Step)],
        targets: &'a [Target],
        links: Vec<Link<FETCHES, LOCKS>>,
    ) -> Self {
        let accesses = || targets.iter().map(|_| Access::default()).collect();
        let epochs = std::array::from_fn(|_| (Epochs::default(), accesses()));
        let expected = targets.iter().map(|_| Expected::default()).collect();
        let (place, tasks) = (program[0].0, VecDeque::new());
        Self {
            rank,
            program,
            targets,
            place,
            tasks,
            scratch: Memory::new(&[0]),
            links,
            expected,
            epochs,
        }
    }

    pub fn is_done(&self) -> bool {
        self.program.is_empty() && self.tasks.is_empty() && self.links.iter().all(Link::is_idle)
    }

    /// Describes the rank for the report of a deadlock.
    pub fn state(&self) -> String {
        format!("rank {} at {:?}: {:?}", self.rank, self.place, self.tasks.front())
    }

    /// Gives one of the rank's actors a turn, and returns whether anything changed.
    pub fn act(&mut self, actor: Actor, rng: &mut Rng, coverage: &mut Coverage) -> bool {
        match actor {
            Actor::Program if self.tasks.is_empty() => self.begin_step(rng, coverage),
            Actor::Program => self.send(),
            Actor::RequestsOnTheWire(to) => self.links[to].requests.deliver(rng),
            Actor::RepliesOnTheWire(to) => self.links[to].replies.deliver(rng),
            Actor::Session(to) => {
                let (target, origin) = (&self.targets[to], self.rank);
                let waiting = || (0..2).any(|window| target.part(window).is_awaited_by(origin));
                let waited = waiting();
                let moved = self.links[to].serve(&Visit { target, origin, orderly: true });
                coverage.lock_waits += u64::from(waiting() && !waited);
                moved
            }
            Actor::Receiver(from) => {
                let mut notices = Vec::new();
                let moved =
                    self.links[from].receive(|window, notice| notices.push((window, notice)));
                notices.into_iter().for_each(|(window, notice)| self.notice(from, window, notice));
                moved
            }
        }
    }

    fn part(&self) -> &'a Part {
        self.targets[self.place.rank].part(self.place.window)
    }

    fn handle(&self) -> Handle {
        self.targets[self.place.rank].handles[self.place.window]
    }

    fn begin_step(&mut self, rng: &mut Rng, coverage: &mut Coverage) -> bool {
        let Some((place, step)) = self.program.split_off_first() else { return false };
        self.place = *place;
        let Place { rank, window } = *place;
        let (epochs, access) = (&self.epochs[window].0, &self.epochs[window].1[rank]);
        match *step {
            Step::Lock(kind) => {
                let held = epochs.check_lock(kind, rank, access, Assertions::empty()).unwrap();
                epochs.locked(access, held);
                self.tasks.push_back(Task::Request(Control::Lock(held.unwrap())));
                // The target checks that it is dropped unless the lock is held.
                if self.part().holder(0, 1).is_some() {
                    let byte = Piece::contiguous(0, 1, std::ptr::null(), self.scratch.pointer());
                    let get = Sending::of_pieces(self.handle(), Action::GET, &[byte], u64::MAX);
                    self.tasks.push_back(Task::Send(get));
                }
                self.tasks.extend([Task::Request(Control::Flush), Task::AwaitFlush]);
            }
            Step::Operate(ref operation) => {
                epochs.operate(operation.action.kind, rank, access).unwrap();
                self.predict(operation, rng, coverage);
                self.issue(operation, self.handle(), rng);
            }
            Step::Flush => self.tasks.extend([Task::Request(Control::Flush), Task::AwaitFlush]),
            Step::Unlock => {
                access.check_unlock(rank).unwrap();
                access.unlocked();
                self.tasks.push_back(Task::Request(Control::Unlock));
            }
            Step::Toggle(region) => self.part().toggle(region),
            Step::LockBeyondCapacity => {
                self.expect_refusal(self.handle(), ErrorClass::NoMem);
                self.tasks.push_back(Task::Request(Control::Lock(LockKind::Exclusive)));
            }
            Step::OperateOnStale(ref operation) => {
                let stale = self.targets[rank].stale;
                if operation.regions(self.part()) != Some(vec![]) {
                    self.expect_refusal(stale, ErrorClass::Win);
                }
                self.expected[rank].results.push((operation, operation.result.memory.bytes()));
                self.issue(operation, stale, rng);
            }
            Step::OperateOutsideEpoch => {
                let kind = Kind::Put;
                assert_eq!(epochs.operate(kind, rank, access), Err(Error::NoEpoch { kind, rank }));
            }
        }
        true
    }

    fn expect_refusal(&mut self, window: Handle, class: ErrorClass) {
        self.expected[self.place.rank].refusals.push_back((window, class));
    }

    /// Runs an operation on the model, and notes what the engines must then report.
    fn predict(&mut self, operation: &'a Operation, rng: &mut Rng, coverage: &mut Coverage) {
        let part = self.part();
        let result = if let Some(regions) = operation.regions(part) {
            coverage.applied += 1;
            coverage.across_regions += u64::from(regions.iter().any(|&other| other != regions[0]));
            if operation.action.kind == Kind::CompareAndSwap && rng.bool() {
                operation.expect_current(part);
            }
            operation.apply_to_model(part)
        } else {
            coverage.refused += 1;
            self.expect_refusal(self.handle(), ErrorClass::RmaRange);
            operation.result.memory.bytes()
        };
        self.expected[self.place.rank].results.push((operation, result));
    }

    fn issue(&mut self, operation: &'a Operation, window: Handle, rng: &mut Rng) {
        let Operation { action, start, origin, result, .. } = operation;
        let long = pick(rng, &[8, 24, u64::MAX]);
        self.tasks.push_back(Task::Send(if action.kind == Kind::CompareAndSwap {
            let (unit, origin) = (action.unit(), origin.memory.pointer());
            let piece = Piece::contiguous(*start, unit, origin, result.memory.pointer());
            Sending::of_pieces(window, *action, &[piece], long)
        } else {
            Sending::new(window, &operation.transfer(), long)
        }));
    }

    /// Sends what fits of the current task, and returns whether it got any further.
    fn send(&mut self) -> bool {
        let (handle, link) = (self.handle(), &mut self.links[self.place.rank]);
        let (sent, grew) =
            match &mut self.tasks[0] {
                Task::Send(sending) => {
                    // SAFETY: the program owns the buffers, which fit their layouts and outlive the link.
                    link.gather(|origin, batch| unsafe { sending.send(origin, batch) })
                }
                Task::Stream(data) => {
                    let grew = data.drain(..link.stream(data)).count() != 0;
                    (if data.is_empty() { Sent::All } else { Sent::Full }, grew)
                }
                Task::Request(control) => link.gather(|_, batch| {
                    if batch.control(handle, *control) { Sent::All } else { Sent::Full }
                }),
                Task::AwaitGrant | Task::AwaitFlush => return false,
            };
        match sent {
            Sent::All => drop(self.tasks.pop_front()),
            Sent::Full => return grew,
            Sent::Stream(data, len) => {
                // SAFETY: those are bytes of the operation's origin buffer.
                let data = unsafe { std::slice::from_raw_parts(data, len) };
                self.tasks.push_front(Task::Stream(data.to_vec()));
            }
        }
        true
    }

    fn notice(&mut self, from: usize, window: Handle, notice: Notice) {
        if let Notice::Refused(refused) = notice {
            let (error, expected) = (refused.error(from), self.expected[from].refusals.pop_front());
            assert_eq!(Some((window, error.class())), expected, "{error}");
            return;
        }
        assert_eq!((from, window), (self.place.rank, self.handle()), "{notice:?} is misdirected");
        match (notice, self.tasks.pop_front()) {
            (Notice::Granted, Some(Task::AwaitGrant)) => {
                assert!(self.part().is_held_by(self.rank), "granted while another has the lock");
            }
            (Notice::Dropped, Some(Task::AwaitFlush)) => self.tasks.push_front(Task::AwaitGrant),
            (Notice::Flushed, Some(Task::AwaitFlush)) => {
                let Expected { refusals, results } = std::mem::take(&mut self.expected[from]);
                assert_eq!(refusals, [], "a flush overtook these refusals");
                for (Operation { action, result, .. }, expected) in results {
                    assert_eq!(result.memory.bytes(), expected, "the result of {action:?}");
                }
                if self.part().is_held_by(self.rank) {
                    self.part().assert_current(self.rank);
                }
            }
            (_, task) => panic!("{notice:?} came during {task:?}"),
        }
    }
}
