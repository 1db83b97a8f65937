//! A rank's calls, in the steps that a host takes when every other rank is on another node.

use std::future::poll_fn;
use std::task::Poll;

use farside_core::collective::{Tag, rounds};
use farside_core::engine::{Control, Notice};
use farside_core::epoch::{Access, Assertions};
use farside_core::lock::LockKind;
use farside_core::transfer::{Action, Piece};

use super::network::Network;
use super::node::{Node, Outbound, WINDOW};
use crate::support::Memory;

const NONE: Assertions = Assertions::empty();

/// An operation on one word of a target's part. `local` is its operand, or takes its result.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    pub action: Action,
    pub target: usize,
    pub word: usize,
    pub local: &'a Memory,
}

#[derive(Clone, Copy)]
pub struct Rank<'a> {
    pub network: &'a Network,
    pub rank: usize,
}

/// The calls.
impl Rank<'_> {
    /// Creates the window on the rank's own memory, and returns the least and the greatest `size`
    /// that any rank gave. Where those are equal, a host keeps no table of sizes.
    pub async fn create(self, size: u64) -> [u64; 2] {
        // The ranks agree on the window's name, that it is free, its shape and hints, the routes,
        // and that every part is exposed. The numbers are the lengths of a host's records.
        self.all_reduce([0; 2], 24).await;
        self.all_reduce([0; 2], 16).await;
        let sizes = self.all_reduce([size; 2], 128).await;
        self.all_reduce([0; 2], 24).await;
        self.all_reduce([0; 2], 16).await;
        sizes
    }

    /// Operations, and the fence that completes them.
    pub async fn fence(self, operations: &[Operation<'_>]) {
        let epochs = &self.node().epochs;
        epochs.fenced(NONE);
        self.issue(operations);
        epochs.check_fence(NONE, false).unwrap();
        // The flush to the rank that is signalled first travels with that signal.
        let first = self.partners().next();
        let (riding, others): (Vec<_>, Vec<_>) =
            targets(operations).partition(|&to| Some(to) == first);
        self.flush(others).await;
        riding.iter().for_each(|&target| self.control(target, Control::Flush));
        for round in rounds(self.rank, self.network.nodes.len()) {
            self.signal(round.to, Tag::Fence, &[0]);
            if riding.contains(&round.to) {
                self.flushed(round.to).await;
            }
            self.signal_from(round.from, Tag::Fence).await;
        }
        epochs.fenced(Assertions::NOSUCCEED);
    }

    /// Post to `origins`, start on the targets of `operations`, complete and wait.
    pub async fn exchange(self, origins: &[usize], operations: &[Operation<'_>]) {
        let epochs = &self.node().epochs;
        epochs.check_post(NONE).unwrap();
        epochs.set_posted(true);
        origins.iter().for_each(|&origin| self.signal(origin, Tag::Post, &[0]));

        epochs.check_start(NONE, false).unwrap();
        for &Operation { target, .. } in operations {
            self.signal_from(target, Tag::Post).await;
            self.access(target, |access| access.set_started(true));
        }
        epochs.started();
        self.issue(operations);
        for &Operation { target, .. } in operations {
            self.signal(target, Tag::Complete, &[0]);
            self.access(target, |access| access.set_started(false));
        }
        epochs.closed();

        for &origin in origins {
            self.signal_from(origin, Tag::Complete).await;
        }
        epochs.set_posted(false);
    }

    /// A lock-all epoch, which locks only the targets that it touches. Nobody else has their locks.
    pub async fn lock_all(self, operations: &[Operation<'_>]) {
        let epochs = &self.node().epochs;
        epochs.locked_all(epochs.check_lock_all(NONE, false).unwrap());
        for operation in operations {
            self.control(operation.target, Control::Lock(LockKind::Shared));
            self.issue(&[*operation]);
            self.control(operation.target, Control::Unlock);
        }
        self.flush(targets(operations).collect()).await;
        epochs.closed();
    }

    /// An exclusive lock, one operation and the unlock, which all travel together.
    pub async fn lock(self, operation: Operation<'_>) {
        let (epochs, target) = (&self.node().epochs, operation.target);
        self.access(target, |access| {
            epochs.locked(
                access,
                epochs.check_lock(LockKind::Exclusive, target, access, NONE).unwrap(),
            );
        });
        self.control(target, Control::Lock(LockKind::Exclusive));
        loop {
            self.issue(&[operation]);
            self.control(target, Control::Unlock);
            self.control(target, Control::Flush);
            self.send(target);
            match self.notice(target).await {
                Notice::Flushed => break,
                Notice::Dropped => assert!(matches!(self.notice(target).await, Notice::Granted)),
                other => panic!("rank {} got {other:?}", self.rank),
            }
        }
        self.access(target, Access::unlocked);
    }

    /// Takes this rank's own lock, which is free, and holds it until `done`.
    pub async fn hold_own_lock_until(self, done: impl Fn(&Node) -> bool) {
        let (node, queue) = (self.node(), &self.node().part.queue);
        assert!(queue.try_enter(queue.request(LockKind::Exclusive)));
        until(|| done(node).then_some(())).await;
        queue.leave(LockKind::Exclusive);
        node.serve_waiters(|origin, replies| self.network.send_replies(self.rank, origin, replies));
    }

    /// Before and after its barrier a rank sees that its signals have arrived, since it may end next.
    pub async fn free(self) {
        self.node().epochs.check_free(false).unwrap();
        self.drain().await;
        for round in rounds(self.rank, self.network.nodes.len()) {
            self.signal(round.to, Tag::Leave, &[0]);
            self.signal_from(round.from, Tag::Leave).await;
        }
        self.drain().await;
    }
}

/// The steps.
impl<'a> Rank<'a> {
    fn node(self) -> &'a Node {
        &self.network.nodes[self.rank]
    }

    fn link<T>(self, target: usize, step: impl FnOnce(&mut Outbound) -> T) -> T {
        step(self.node().outbound.borrow_mut().entry(target).or_default())
    }

    fn access<T>(self, target: usize, step: impl FnOnce(&Access) -> T) -> T {
        step(self.node().access.borrow_mut().entry(target).or_default())
    }

    fn control(self, target: usize, control: Control) {
        self.link(target, |link| {
            link.add(|_, batch| batch.control(WINDOW, control));
            link.dirty = control != Control::Flush;
        });
    }

    fn send(self, target: usize) {
        self.network.send_requests(self.rank, target, self.link(target, Outbound::take_unsent));
    }

    fn issue(self, operations: &[Operation<'_>]) {
        for &Operation { action, target, word, local } in operations {
            self.access(target, |access| self.node().epochs.operate(action.kind, target, access))
                .unwrap();
            let piece = Piece::contiguous(8 * word as u64, 8, local.pointer(), local.pointer());
            self.link(target, |link| {
                // SAFETY: `local` is a word, and is borrowed until the call has completed the operation.
                link.add(|origin, batch| unsafe {
                    origin.send_block(batch, WINDOW, action, &piece, true, &())
                });
            });
        }
    }

    /// The ranks that this one signals in a dissemination.
    fn partners(self) -> impl Iterator<Item = usize> {
        rounds(self.rank, self.network.nodes.len()).map(|round| round.to)
    }

    /// Asks all the targets at once, and then waits for each.
    async fn flush(self, targets: Vec<usize>) {
        for &target in &targets {
            self.control(target, Control::Flush);
            self.send(target);
        }
        for target in targets {
            self.flushed(target).await;
        }
    }

    async fn flushed(self, target: usize) {
        assert!(matches!(self.notice(target).await, Notice::Flushed));
    }

    /// Flushes every link that has carried something since its last flush.
    async fn drain(self) {
        let dirty = Vec::from_iter(
            self.node().outbound.borrow().iter().filter_map(|(&to, link)| link.dirty.then_some(to)),
        );
        self.flush(dirty).await;
    }

    async fn notice(self, target: usize) -> Notice {
        until(|| self.link(target, |link| link.notices.pop_front())).await
    }

    fn signal(self, to: usize, tag: Tag, payload: &[u8]) {
        self.link(to, |link| {
            link.add(|_, batch| {
                batch.signal(WINDOW, tag, self.rank as u32, payload) == payload.len()
            });
        });
        self.send(to);
    }

    async fn signal_from(self, from: usize, tag: Tag) -> Vec<u8> {
        until(|| self.node().part.signals.borrow_mut().get_mut(&(tag, from))?.pop_front()).await
    }

    /// The least of the ranks' first words and the greatest of their second, in records of `len` bytes.
    async fn all_reduce(self, mut known: [u64; 2], len: usize) -> [u64; 2] {
        for round in rounds(self.rank, self.network.nodes.len()) {
            let mut record = bytemuck::bytes_of(&known).to_vec();
            record.resize(len, 0);
            self.signal(round.to, Tag::Exchange, &record);
            let heard = self.signal_from(round.from, Tag::Exchange).await;
            let [least, most]: [u64; 2] =
                bytemuck::pod_read_unaligned(&heard[..size_of_val(&known)]);
            known = [known[0].min(least), known[1].max(most)];
        }
        known
    }
}

fn targets(operations: &[Operation<'_>]) -> impl Iterator<Item = usize> {
    operations.iter().map(|operation| operation.target)
}

async fn until<T>(mut found: impl FnMut() -> Option<T>) -> T {
    poll_fn(|_| found().map_or(Poll::Pending, Poll::Ready)).await
}
