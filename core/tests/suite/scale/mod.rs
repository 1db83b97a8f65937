//! Thousands of ranks on the core's engines: what each call costs a rank, and what a rank keeps.
//!
//! Every [`rank`] is on a [`node`] of its own, which is the dearest case. To see the figures:
//!
//! ```text
//! cargo test -p farside-core scale -- --nocapture
//! ```

mod network;
mod node;
mod rank;

use std::cell::RefCell;

use farside_core::transfer::Action;
use farside_core::{Element, Op};

use crate::support::{Memory, for_seeds};
use network::{Cost, Network, Spread};
use node::Node;
use rank::Operation;

/// What one run of the program measured.
struct Figures {
    create: Cost,
    fence: Cost,
    exchange: Cost,
    lock_all: Cost,
    contended: Cost,
    free: Cost,
    /// These three are taken before the contended lock, which joins every rank to one.
    links: Spread,
    link_state: Spread,
    window_state: Spread,
    /// The engines at the rank that all have locked.
    contended_state: usize,
}

fn word(value: usize) -> Memory {
    Memory::new(&(value as u64).to_ne_bytes())
}

fn read(memory: &Memory, word: usize) -> usize {
    u64::from_ne_bytes(memory.bytes()[8 * word..][..8].try_into().unwrap()) as usize
}

/// Takes `ranks` through every kind of epoch, and checks each word that they move.
fn simulate(ranks: usize, uneven: Option<u64>) -> Figures {
    let network = Network::new(ranks, uneven);
    let own = |rank: usize, word| read(&network.nodes[rank].part.memory, word);
    let neighbours = |rank| [(rank + ranks - 1) % ranks, (rank + 1) % ranks];
    let add = Action::accumulate(Op::Sum, Element::U64).unwrap();
    let fetch_and_add = Action::get_accumulate(Op::Sum, Element::U64).unwrap();

    // One rank breaks the promise of equal sizes, and all must find out.
    let create = network.run(async |this| {
        let size = if this.rank == ranks / 3 { 40 } else { 32 };
        assert_eq!(this.create(size).await, [32, 40]);
    });
    let fence = network.run(async |this| {
        let ([left, right], local) = (neighbours(this.rank), &word(this.rank + 1));
        this.fence(&[Operation { action: Action::PUT, target: right, word: 0, local }]).await;
        assert_eq!(own(this.rank, 0), left + 1);
    });
    // This is the other way round, where the first signal goes too.
    let riding = network.run(async |this| {
        let ([left, right], local) = (neighbours(this.rank), &word(this.rank + 1));
        this.fence(&[Operation { action: Action::PUT, target: left, word: 3, local }]).await;
        assert_eq!(own(this.rank, 3), right + 1);
    });
    assert_eq!(riding.messages.most + 1, fence.messages.most);
    let exchange = network.run(async |this| {
        let ([left, right], local) = (neighbours(this.rank), &word(this.rank + 1));
        let to_both = [left, right].map(|target| Operation { action: add, target, word: 1, local });
        this.exchange(&[left, right], &to_both).await;
        assert_eq!(own(this.rank, 1), left + right + 2);
    });
    let lock_all = network.run(async |this| {
        let (targets, results) = (neighbours(this.rank), [word(0), word(0)]);
        let gets = [0, 1].map(|side| Operation {
            action: Action::GET,
            target: targets[side],
            word: 1,
            local: &results[side],
        });
        this.lock_all(&gets).await;
        assert_eq!(
            results.each_ref().map(|result| read(result, 0)),
            targets.map(|rank| own(rank, 1))
        );
    });
    let [links, link_state, window_state] = [Node::links, Node::link_state, Node::window_state]
        .map(|figure| network.nodes.iter().map(figure).collect());

    // Rank 0 has its lock until all others are in line, as it would through shared memory.
    let tickets = RefCell::new(Vec::new());
    let contended = network.run(async |this| {
        if this.rank == 0 {
            return this.hold_own_lock_until(|node| node.waiters() == ranks - 1).await;
        }
        let local = &word(1);
        this.lock(Operation { action: fetch_and_add, target: 0, word: 2, local }).await;
        tickets.borrow_mut().push((read(local, 0), this.rank));
    });
    let mut tickets = tickets.into_inner();
    tickets.sort_unstable();
    assert!(
        tickets.iter().map(|&(ticket, _)| ticket).eq(0..ranks - 1),
        "an update was lost or doubled"
    );
    // On an even network the requests arrive in rank order.
    assert!(
        uneven.is_some() || tickets.is_sorted_by_key(|&(_, rank)| rank),
        "a waiter was overtaken"
    );
    let contended_state = network.nodes[0].link_state();

    let free = network.run(async |this| this.free().await);
    Figures {
        create,
        fence,
        exchange,
        lock_all,
        contended,
        free,
        links,
        link_state,
        window_state,
        contended_state,
    }
}

fn report(ranks: usize, figures: &Figures) {
    let Figures { create, fence, exchange, lock_all, contended, free, .. } = *figures;
    println!("{ranks} ranks, per rank as median / most:");
    let names = ["create", "fence", "exchange", "lock-all", "contended lock", "free"];
    for (name, cost) in names.iter().zip([create, fence, exchange, lock_all, contended, free]) {
        let Cost { messages, bytes, time } = cost;
        println!("  {name}: {messages} messages, {bytes} bytes, {time} trips in all");
    }
    let Figures { links, link_state, window_state, contended_state, .. } = figures;
    println!("  {links} links, {link_state} bytes for them, {window_state} bytes for the window");
    println!("  {contended_state} bytes for the links of the contended rank");
}

#[test]
fn costs_grow_with_the_logarithm_of_the_job_and_a_windows_state_not_at_all() {
    let all = |figure| Spread { median: figure, most: figure };
    let window_states = [64_usize, 512, 4096].map(|ranks| {
        let (figures, log) = (simulate(ranks, None), ranks.ilog2() as usize);
        report(ranks, &figures);
        let Figures { create, fence, exchange, lock_all, contended, free, .. } = figures;
        for (name, cost, messages, time) in [
            ("create", create, 5 * log, 5 * log),
            ("fence", fence, log + 2, log + 2),
            ("exchange", exchange, 4, 2),
            ("lock-all", lock_all, 4, 2),
        ] {
            assert_eq!((cost.messages, cost.time), (all(messages), time as u64), "{name}");
        }
        assert!(free.messages.most <= 5 * log && free.time <= log as u64 + 4, "free: {free:?}");
        // A waiter sends its epoch twice however long it waits, and gets three answers.
        assert_eq!(contended.messages, Spread { median: 2, most: 3 * (ranks - 1) });
        assert_eq!(contended.time, 2 * ranks as u64);
        assert_eq!(figures.links, all(2 * (log + 1)));
        figures.window_state
    });
    assert_eq!(window_states, [window_states[0]; 3]);
}

#[test]
fn jobs_of_any_size_finish_on_links_of_uneven_speed() {
    for_seeds(40, |rng| {
        simulate(rng.usize(3..200), Some(rng.u64(..)));
    });
}
