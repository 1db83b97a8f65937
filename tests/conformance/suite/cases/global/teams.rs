//! Teams: splitting them, keeping them apart, and collective calls that do not match.

use farside::ErrorClass::{Arg, NoMem, RmaSync, Win};
use farside::global::Team;

use super::{POOL, team};
use crate::harness::{Case, Result, World, refused};

pub fn cases() -> Vec<Case> {
    vec![
        Case::once(a_split_orders_its_units_and_gives_them_their_own_memory),
        Case::once(a_pointer_does_not_lead_into_another_team).at(&[1, 3]),
        Case::once(team_numbers_are_limited_and_go_round_harmlessly).at(&[1]).within_a_node(),
        Case::once(calls_that_differ_fail_on_every_unit_and_change_nothing).at(&[2, 3]),
        Case::once(a_segment_that_is_lost_leaves_its_team_usable).at(&[2]).on_hosts(),
    ]
}

fn a_split_orders_its_units_and_gives_them_their_own_memory(world: &World) -> Result {
    let whole = team(world)?;
    assert_eq!((whole.unit(), whole.units()), (world.rank(), world.size()));
    // Odd and even ranks, backwards. Rank 2 joins neither.
    let color = |rank: usize| (rank != 2).then_some(rank % 2);
    let part = whole.split(color(world.rank()), -(world.rank() as i64))?;
    assert_eq!(part.is_none(), world.rank() == 2);
    let mut number = 0;
    if let Some(part) = &part {
        let members = (0..world.size()).rev().filter(|&rank| color(rank) == color(world.rank()));
        let members: Vec<usize> = members.collect();
        assert_eq!(part.all_gather(world.rank())?, members);
        assert_eq!(members[part.unit()], world.rank());

        // The two teams make different numbers of calls.
        let _extra = (world.rank() % 2 == 1).then(|| part.allocate::<u8>(1)).transpose()?;
        let ranks = part.allocate::<usize>(part.units())?;
        (0..part.units())
            .try_for_each(|unit| part.store(world.rank(), ranks.on(unit).add(part.unit())))?;
        part.barrier()?;
        assert_eq!(ranks.view().to_vec(), members);
        number = ranks.pointer().raw().team();

        // Equal keys keep the order.
        let again = part.split_with_pool(Some(7), 0, 0)?.expect("it gave a color");
        assert_eq!(again.all_gather(world.rank())?, members);
        refused(again.allocate_local::<u8>(1), NoMem, "its largest has 0");
        part.allocate_local::<u8>(POOL)?;
    }
    let numbers = whole.all_gather(number)?;
    assert!(world.size() == 1 || numbers[0] != numbers[1], "sibling teams have one number");
    // A part may outlive the whole.
    whole.free()?;
    part.iter().try_for_each(Team::barrier)?;
    Ok(())
}

fn a_pointer_does_not_lead_into_another_team(world: &World) -> Result {
    let first = team(world)?;
    let old = first.allocate::<u8>(1)?.pointer();
    // Only some ranks have a team with the next number.
    let _few = first.split((world.rank() == world.last()).then_some(0), 0)?;
    drop(first);
    let second = team(world)?;
    let new = second.allocate::<u8>(1)?;
    let (team, this) = (old.raw().team(), new.pointer().raw().team());
    assert_eq!(world.all_gather(this)?, vec![team + 2; world.size()]);
    refused(second.load(old), Win, &format!("belongs to team {team}, not to team {this}"));
    // Even when the team's number comes round again, the segment's is another.
    assert!(new.pointer().raw().segment() > old.raw().segment());
    Ok(())
}

fn team_numbers_are_limited_and_go_round_harmlessly(world: &World) -> Result {
    let stale = Team::with_pool(world, 0)?.allocate::<u8>(1)?.pointer();
    let teams =
        (0..8191).map(|_| Team::with_pool(world, 0)).collect::<farside::Result<Vec<_>>>()?;
    refused(Team::with_pool(world, 0), NoMem, "the table of teams is full at its limit of 8191");
    let heir = teams.last().expect("there are many");
    let new = heir.allocate::<u8>(1)?;
    assert_eq!(new.pointer().raw().team(), stale.raw().team());
    refused(heir.load(stale), Win, "has been freed, or was never made");
    Ok(())
}

fn calls_that_differ_fail_on_every_unit_and_change_nothing(world: &World) -> Result {
    let first = world.rank() == 0;
    let either = |a: &'static str, b: &'static str| if first { a } else { b };
    let pools = Team::with_pool(world, if first { 64 } else { 128 });
    refused(pools, RmaSync, either("a 128-byte pool", "a 64-byte pool"));

    let team = team(world)?;
    let unequal = team.allocate::<u32>(if first { 1 } else { 2 });
    refused(unequal, RmaSync, either("8 bytes aligned to 4", "4 bytes aligned to 4"));
    let other = if first { team.barrier() } else { team.register(vec![0u8]).map(drop) };
    refused(other, RmaSync, either("unit 1 is registering memory", "unit 0 is at a barrier"));

    use farside::global::Spread::{Block, BlockCyclic, Whole};
    let shapes = team.array::<u8, 2>(if first { [4, 6] } else { [6, 4] }, [Whole; 2]);
    assert_eq!(shapes.unwrap_err().class(), RmaSync);
    let spreads = team.array::<u8, 1>([4], [if first { Block } else { BlockCyclic(0) }]);
    refused(spreads, Arg, "dimension 0 cannot be dealt out in blocks of 0");

    let [a, b] = [team.allocate::<u8>(1)?, team.allocate(1)?];
    let (gone, kept) = if first { (a, b) } else { (b, a) };
    let stale = gone.own();
    assert_eq!(gone.free().unwrap_err().class(), RmaSync);
    refused(team.load(stale), Win, "has been freed, or was never made");
    std::mem::forget(kept);

    // The units still agree on numbers and offsets.
    let after = team.allocate::<usize>(1)?;
    team.store(world.rank() + 1, after.on(world.right()))?;
    team.barrier()?;
    assert_eq!(after.view().load(0), world.left() + 1);
    Ok(())
}

fn a_segment_that_is_lost_leaves_its_team_usable(world: &World) -> Result {
    let team = team(world)?;
    let (lost, kept) = (team.register(vec![0u8])?, team.allocate::<u8>(1)?);
    team.batch(|batch| batch.put(&[1], lost.on(world.right())))?;
    if world.rank() == 0 {
        refused(lost.free(), RmaSync, "but unit 1 is at a barrier");
    } else {
        assert_eq!(team.barrier().unwrap_err().class(), RmaSync);
        std::mem::forget(lost);
    }
    team.batch(|batch| batch.put(&[2], kept.on(world.right())))?;
    team.barrier()?;
    assert_eq!(kept.view().load(0), 2);
    Ok(())
}
