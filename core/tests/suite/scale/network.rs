//! Carries messages between the nodes under a virtual clock, and counts them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::task::{Context, Waker};

use fastrand::Rng;

use super::node::Node;
use super::rank::Rank;

enum Contents {
    Requests,
    Replies,
}

struct Message {
    from: usize,
    to: usize,
    contents: Contents,
    bytes: Vec<u8>,
}

/// What one step of a program cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    /// The messages that a rank sent, requests and replies alike.
    pub messages: Spread,
    /// Their bytes.
    pub bytes: Spread,
    /// The time until the last rank finished. On an even network, a message takes 1.
    pub time: u64,
}

/// A figure that each rank has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    pub median: usize,
    pub most: usize,
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} / {}", self.median, self.most)
    }
}

impl FromIterator<usize> for Spread {
    fn from_iter<I: IntoIterator<Item = usize>>(figures: I) -> Self {
        let mut sorted = Vec::from_iter(figures);
        sorted.sort_unstable();
        Self { median: sorted[sorted.len() / 2], most: sorted[sorted.len() - 1] }
    }
}

pub struct Network {
    pub nodes: Vec<Node>,
    /// If the links differ in speed, the seed from which each one's follows.
    uneven: Option<u64>,
    now: Cell<u64>,
    /// By time of arrival, each time's in the order sent.
    under_way: RefCell<BTreeMap<u64, Vec<Message>>>,
    /// The messages and bytes that each rank has sent in this step.
    sent: Vec<Cell<(usize, usize)>>,
}

impl Network {
    pub fn new(ranks: usize, uneven: Option<u64>) -> Self {
        let (now, under_way) = Default::default();
        let nodes = (0..ranks).map(|_| Node::new()).collect();
        Self { nodes, uneven, now, under_way, sent: vec![Cell::default(); ranks] }
    }

    pub fn send_requests(&self, from: usize, to: usize, bytes: Vec<u8>) {
        self.send(Message { from, to, contents: Contents::Requests, bytes });
    }

    pub fn send_replies(&self, from: usize, to: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.send(Message { from, to, contents: Contents::Replies, bytes: bytes.into() });
        }
    }

    fn send(&self, message: Message) {
        let Message { from, to, .. } = message;
        let link = (from * self.nodes.len() + to) as u64;
        let delay = self.uneven.map_or(1, |seed| 1 << Rng::with_seed(seed ^ link).u8(..8));
        self.sent[from].update(|(messages, bytes)| (messages + 1, bytes + message.bytes.len()));
        self.under_way.borrow_mut().entry(self.now.get() + delay).or_default().push(message);
    }

    fn deliver(&self, Message { from, to, contents, bytes }: Message) {
        let node = &self.nodes[to];
        match contents {
            Contents::Replies => node.outbound.borrow_mut().get_mut(&from).unwrap().receive(&bytes),
            Contents::Requests => {
                node.serve(from, &bytes, |origin, replies| self.send_replies(to, origin, replies));
            }
        }
    }

    /// Runs `program` on every rank, until all have finished and the network is quiet. A rank that
    /// waits gets its next turn when a message reaches it.
    pub fn run(&self, program: impl AsyncFn(Rank)) -> Cost {
        let start = self.now.get();
        let ranks = (0..self.nodes.len()).map(|rank| Rank { network: self, rank });
        let mut running = Vec::from_iter(ranks.map(|rank| Some(Box::pin(program(rank)))));
        let mut end = start;
        let mut turn = |rank: usize| {
            let context = &mut Context::from_waker(Waker::noop());
            if running[rank].take_if(|rank| rank.as_mut().poll(context).is_ready()).is_some() {
                end = self.now.get();
            }
        };
        (0..self.nodes.len()).for_each(&mut turn);
        let next = || self.under_way.borrow_mut().pop_first();
        while let Some((time, messages)) = next() {
            self.now.set(time);
            for message in messages {
                let to = message.to;
                self.deliver(message);
                turn(to);
            }
        }
        assert_eq!(running.iter().position(Option::is_some), None, "this rank waits for ever");

        let (messages, bytes): (Vec<_>, Vec<_>) = self.sent.iter().map(Cell::take).unzip();
        Cost {
            messages: Spread::from_iter(messages),
            bytes: Spread::from_iter(bytes),
            time: end - start,
        }
    }
}
