//! A distributed hash table from numbers to text, with no locks and no help from the owners.
//!
//! A key's hash picks a unit and a bucket there. An insert allocates a node in that unit's memory
//! with a fetch-and-add, and links it in with a compare-and-swap; the text stays in the inserting
//! unit's pool. Every key is inserted by two units at once, and exactly one of them must win.
//!
//!     cargo run --release --example hash_table -- --size 100000 --ranks 4

use std::time::Instant;

use farside::global::{Pointer, Segment, Team};
use farside::{Job, Op};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy)]
#[repr(C)]
struct Node {
    key: u64,
    len: usize,
    text: Pointer<u8>,
    next: Pointer<Node>,
}

// With bytemuck as a dependency, `#[derive(Pod, Zeroable)]` writes these two and checks them.
// SAFETY: its fields are plain data, with no padding between them.
unsafe impl farside::Zeroable for Node {}
// SAFETY: as above.
unsafe impl farside::Pod for Node {}

struct Table<'team> {
    team: &'team Team<'team>,
    /// The first node of each bucket.
    heads: Segment<'team, Pointer<Node>>,
    nodes: Segment<'team, Node>,
    /// How many of a unit's nodes have been taken.
    taken: Segment<'team, usize>,
    capacity: usize,
}

impl<'team> Table<'team> {
    /// A table with room for `capacity` nodes on each unit. All units make it together.
    fn new(team: &'team Team<'team>, capacity: usize) -> Result<Self> {
        let (heads, nodes) = (team.allocate(capacity)?, team.allocate(capacity)?);
        Ok(Self { team, heads, nodes, taken: team.allocate(1)?, capacity })
    }

    fn bucket(&self, key: u64) -> Pointer<Pointer<Node>> {
        let hash = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24) as usize;
        let units = self.team.units();
        self.heads.on(hash % units).add(hash / units % self.capacity)
    }

    /// Reads a bucket atomically, because another unit may be swapping it.
    fn head(&self, bucket: Pointer<Pointer<Node>>) -> Result<Pointer<Node>> {
        Ok(self.team.fetch_and_op(Pointer::NULL, Op::NoOp, bucket)?)
    }

    /// The node of `key` in the chain from `next` up to `end`. A linked node never changes.
    fn search(
        &self,
        key: u64,
        mut next: Pointer<Node>,
        end: Pointer<Node>,
    ) -> Result<Option<Node>> {
        while next != end {
            let node = self.team.load(next)?;
            if node.key == key {
                return Ok(Some(node));
            }
            next = node.next;
        }
        Ok(None)
    }

    /// Adds `key` unless the table has it, and says whether it did.
    fn insert(&self, key: u64, text: &str) -> Result<bool> {
        let (team, bucket) = (self.team, self.bucket(key));
        let mut next = self.head(bucket)?;
        if self.search(key, next, Pointer::NULL)?.is_some() {
            return Ok(false);
        }
        let index = team.fetch_and_op(1, Op::Sum, self.taken.on(bucket.unit()))?;
        if index >= self.capacity {
            return Err(format!("unit {} has no node left", bucket.unit()).into());
        }
        let (node, copy) =
            (self.nodes.on(bucket.unit()).add(index), team.allocate_local(text.len())?);
        copy.view().copy_from(text.as_bytes());
        loop {
            team.store(Node { key, len: text.len(), text: copy.pointer(), next }, node)?;
            let found = team.compare_and_swap(next, node, bucket)?;
            if found == next {
                // The table has the text now. It goes when the team does.
                copy.leak();
                return Ok(true);
            }
            // Others came first, and only their nodes are new.
            if self.search(key, found, next)?.is_some() {
                return Ok(false);
            }
            next = found;
        }
    }

    fn get(&self, key: u64) -> Result<Option<String>> {
        let head = self.head(self.bucket(key))?;
        let Some(node) = self.search(key, head, Pointer::NULL)? else { return Ok(None) };
        let mut text = vec![0; node.len];
        self.team.get(&mut text, node.text)?;
        Ok(Some(String::from_utf8(text)?))
    }
}

fn text_of(key: u64) -> String {
    format!("{key} is {key:#x}")
}

/// Inserts `size` keys, and looks up those and as many others.
pub fn run(job: &Job, size: usize) -> Result<()> {
    let team = Team::with_pool(job, size.saturating_mul(64))?;
    let (unit, units) = (team.unit(), team.units());
    // An insert that loses a race wastes its node, and hashes do not fall quite evenly.
    let table = Table::new(&team, 3 * size.div_ceil(units) + 64)?;
    let share =
        |keys: usize, unit: usize| (unit % units..keys).step_by(units).map(|key| key as u64);

    let (started, mut added) = (Instant::now(), 0);
    let mut keys: Vec<u64> = share(size, unit).chain(share(size, unit + 1)).collect();
    keys.sort_unstable();
    for key in keys {
        added += usize::from(table.insert(key, &text_of(key))?);
    }
    let added: usize = team.all_gather(added)?.iter().sum();
    let inserting = started.elapsed();

    let mut wrong = 0;
    for key in share(2 * size, unit) {
        wrong += usize::from(table.get(key)? != (key < size as u64).then(|| text_of(key)));
    }
    let wrong: usize = team.all_gather(wrong)?.iter().sum();
    if (added, wrong) != (size, 0) {
        return Err(
            format!("{added} of {size} keys were added; {wrong} look-ups were wrong").into()
        );
    }
    if unit == 0 {
        let [inserts, look_ups] = [inserting, started.elapsed() - inserting]
            .map(|time| 2e-6 * size as f64 / time.as_secs_f64());
        println!(
            "{size} keys on {units} units: {inserts:.2} million inserts and {look_ups:.2} million look-ups a second"
        );
        println!("each key was added once, and every look-up was right");
    }
    Ok(())
}

fn main() -> Result<()> {
    let (mut ranks, mut size) = (std::thread::available_parallelism()?.get().clamp(2, 4), 100_000);
    for option in std::env::args().skip(1).collect::<Vec<_>>().chunks(2) {
        match (option[0].as_str(), option.get(1).and_then(|value| value.trim().parse().ok())) {
            ("--ranks" | "-n", Some(number @ 1..)) => ranks = number,
            ("--size", Some(number @ 1..)) => size = number,
            _ => return Err("usage: hash_table [--size KEYS] [--ranks RANKS], each above 0".into()),
        }
    }
    run(&Job::launch(ranks)?, size)
}
