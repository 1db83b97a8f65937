//! Random epochs on windows that come and go, with what each rank believes of their contents.
//!
//! Each rank has a lane to itself in every part, which the conformance suite's model follows. Behind
//! the lanes are three words that all ranks contend for.

use std::time::Duration;

use farside::LockKind::{Exclusive, Shared};
use farside::epoch::Passive;
use farside::{Epoch, Op, Result, Window};
use fastrand::Rng;

use crate::harness::flavor::Parts;
use crate::harness::{Flavor, World, same};
use crate::model::{LANE, step};

/// The windows that are live together.
const WINDOWS: usize = 4;
const MOST_RANKS: usize = 8;

/// Raised atomically under shared locks.
const TICKETS: usize = 0;
/// Raised by a get and a put under exclusive locks.
const TURNS: usize = 1;
/// 1 while an exclusive holder is at work. Nobody else may ever see that.
const BUSY: usize = 2;

/// What this rank believes of one part.
#[derive(Clone)]
struct Belief {
    lane: Vec<u32>,
    /// What it has added to `TICKETS` and `TURNS`.
    added: [u64; 2],
}

/// What this rank works on one window with.
struct Origin<'a> {
    rng: &'a mut Rng,
    beliefs: &'a mut [Belief],
    parts: &'a Parts<u32>,
    /// Where this rank's lane begins, and where the contended words do.
    starts: [usize; 2],
    operations: &'a mut u64,
}

impl Origin<'_> {
    /// Some operations under a lock. `midway` runs while that is certainly held.
    fn passive(
        &mut self,
        epoch: &Epoch<'_, u32, Passive>,
        rank: usize,
        exclusive: bool,
        midway: impl FnOnce(),
    ) -> Result<()> {
        let (parts, belief, [lane, words]) = (self.parts, &mut self.beliefs[rank], self.starts);
        let word = |index| parts.at(rank, words + index);
        let mut seen = [0; 2];
        epoch.get(&mut seen, rank, word(TURNS))?;
        assert_eq!(seen[1], 0, "rank {rank}'s lock was granted while another rank held it");
        if exclusive {
            epoch.put(&[1], rank, word(BUSY)).and_then(|()| epoch.flush(rank))?;
        }
        midway();
        let steps = self.rng.u64(..6);
        for _ in 0..steps {
            step(self.rng, epoch, rank, |at| parts.at(rank, lane + at), &mut belief.lane)?;
        }
        // Accumulates in a burst, as batches carry them.
        let burst = if self.rng.u8(..4) == 0 { self.rng.u64(..500) } else { 0 };
        for _ in 0..burst {
            epoch.accumulate(&[1], Op::Sum, rank, word(TICKETS))?;
        }
        if exclusive {
            epoch.put(&[seen[0] + 1, 0], rank, word(TURNS))?;
        } else {
            let old = epoch.fetch_and_op(1, Op::Sum, rank, word(TICKETS))?;
            assert!(u64::from(old) >= belief.added[TICKETS] + burst, "tickets were lost");
        }
        belief.added[TICKETS] += burst;
        belief.added[if exclusive { TURNS } else { TICKETS }] += 1;
        *self.operations += steps + burst + 2 + u64::from(exclusive);
        Ok(())
    }

    /// One operation, as an epoch without flushes allows.
    fn active<K>(&mut self, epoch: &Epoch<'_, u32, K>, rank: usize) -> Result<()> {
        let start = self.rng.usize(..LANE);
        let len = self.rng.usize(..=LANE - start) >> self.rng.u8(..12);
        let disp = self.parts.at(rank, self.starts[0] + start);
        let mut data: Vec<u32> = (0..len).map(|_| self.rng.u32(..)).collect();
        let model = &mut self.beliefs[rank].lane[start..][..len];
        match self.rng.u8(..3) {
            0 => epoch.put(&data, rank, disp).map(|()| model.copy_from_slice(&data))?,
            1 => epoch.get(&mut data, rank, disp).map(|()| same(&data, model, "a get"))?,
            _ => {
                epoch.accumulate(&data, Op::Bxor, rank, disp)?;
                model.iter_mut().zip(data).for_each(|(old, new)| *old ^= new);
            }
        }
        *self.operations += 1;
        Ok(())
    }
}

struct Slot<'w> {
    window: Window<'w, u32>,
    parts: Parts<u32>,
    beliefs: Vec<Belief>,
}

/// A rank's side of the work.
pub struct Workload<'w> {
    world: &'w World,
    /// Makes the choices that all ranks make alike.
    pub common: Rng,
    own: Rng,
    slots: Vec<Slot<'w>>,
    pub operations: u64,
    pub windows: u64,
}

impl<'w> Workload<'w> {
    pub fn new(world: &'w World, seed: u64) -> Self {
        let mut common = Rng::with_seed(seed);
        let own = Rng::with_seed(common.u64(..) ^ world.rank() as u64);
        Self { world, common, own, slots: Vec::new(), operations: 0, windows: 0 }
    }

    /// Collective: one random phase on one window.
    pub fn phase(&mut self) -> Result<()> {
        self.fill();
        let (world, slot) = (self.world, self.common.usize(..WINDOWS));
        let ranks = world.size();
        match self.common.u8(..8) {
            0 => return self.retire(slot),
            1 => self.on(slot, |window, origin| {
                window.fence(|epoch| (0..ranks).try_for_each(|rank| origin.active(epoch, rank)))
            })?,
            2 => {
                let ahead = self.common.usize(..ranks);
                let [to, from] = [ahead, ranks - ahead].map(|by| (world.rank() + by) % ranks);
                self.on(slot, |window, origin| {
                    window.exchange(&[from], &[to], |epoch| origin.active(epoch, to))
                })?;
            }
            _ => (0..self.own.u8(..5)).try_for_each(|_| self.passive(slot))?,
        }
        world.barrier()
    }

    /// Runs `midway` under an exclusive lock on a random part.
    pub fn holding_a_lock(&mut self, midway: impl FnOnce()) -> Result<()> {
        let (slot, rank) = (self.own.usize(..WINDOWS), self.own.usize(..self.world.size()));
        self.on(slot, |window, origin| {
            window.lock(Exclusive, rank, |epoch| origin.passive(epoch, rank, true, midway))
        })
    }

    /// Takes a lock on every part of every window in turn.
    pub fn locking_everything(&mut self) -> Result<()> {
        let ranks = self.world.size();
        (0..WINDOWS * ranks).try_for_each(|index| {
            let rank = index % ranks;
            self.on(index / ranks, |window, origin| {
                window.lock(Shared, rank, |epoch| origin.passive(epoch, rank, false, || ()))
            })
        })
    }

    /// Collective: makes the windows that are missing.
    pub fn fill(&mut self) {
        while self.slots.len() < WINDOWS {
            let flavor = Flavor::TYPED[self.common.usize(..Flavor::TYPED.len())];
            let spare = self.common.usize(..1 << 18) >> self.common.u8(..18);
            let ranks = self.world.size();
            let Ok((window, parts)) = flavor.window(self.world, LANE * ranks + BUSY + 1 + spare);
            let beliefs = vec![Belief { lane: vec![0; LANE], added: [0; 2] }; ranks];
            self.slots.push(Slot { window, parts, beliefs });
            self.windows += 1;
        }
    }

    /// Collective: checks and frees every window.
    pub fn clear(&mut self) -> Result<()> {
        (0..self.slots.len()).try_for_each(|_| self.retire(0))
    }

    fn passive(&mut self, slot: usize) -> Result<()> {
        let ranks = self.world.size();
        let (choice, rank) = (self.own.u8(..8), self.own.usize(..ranks));
        if choice == 0 {
            // A busy target.
            std::thread::sleep(Duration::from_micros(self.own.u64(..2000)));
            return Ok(());
        }
        self.on(slot, |window, origin| match choice {
            1 | 2 => window.lock_all(|epoch| {
                let mut some = (rank..ranks + rank / 2).map(|rank| rank % ranks);
                some.try_for_each(|rank| origin.passive(epoch, rank, false, || ()))
            }),
            3 | 4 => window.lock(Shared, rank, |epoch| origin.passive(epoch, rank, false, || ())),
            _ => window.lock(Exclusive, rank, |epoch| origin.passive(epoch, rank, true, || ())),
        })
    }

    fn on(
        &mut self,
        slot: usize,
        work: impl FnOnce(&mut Window<'w, u32>, &mut Origin<'_>) -> Result<()>,
    ) -> Result<()> {
        let Slot { window, parts, beliefs } = &mut self.slots[slot];
        let starts = [self.world.rank(), self.world.size()].map(|lanes| LANE * lanes);
        let (rng, operations) = (&mut self.own, &mut self.operations);
        work(window, &mut Origin { rng, beliefs, parts, starts, operations })
    }

    /// Collective: what each owner sees with plain loads is what the origins believe.
    fn retire(&mut self, slot: usize) -> Result<()> {
        let Slot { mut window, parts, beliefs } = self.slots.remove(slot);
        let digest = |lane: &[u32]| {
            lane.iter().fold(0u64, |sum, &x| sum.wrapping_mul(31).wrapping_add(x.into()))
        };
        let mut told = [[0; 3]; MOST_RANKS];
        for (told, Belief { lane, added }) in told.iter_mut().zip(beliefs) {
            *told = [added[TICKETS], added[TURNS], digest(&lane)];
        }
        let all = self.world.all_gather(told)?;
        let of_mine: Vec<[u64; 3]> = all.iter().map(|told| told[self.world.rank()]).collect();
        let local = parts.local(&mut window)?;
        let (lanes, words) = local.split_at(LANE * all.len());
        for (origin, (lane, told)) in lanes.chunks(LANE).zip(&of_mine).enumerate() {
            assert_eq!(digest(lane), told[2], "rank {origin}'s lane differs from its model");
        }
        let sums = [TICKETS, TURNS].map(|word| of_mine.iter().map(|told| told[word] as u32).sum());
        assert_eq!(words[..BUSY], sums as [u32; 2], "updates were lost");
        assert!(words[BUSY..].iter().all(|&word| word == 0), "memory beyond the lanes was written");
        drop(local);
        window.free().map(drop)
    }
}
