//! Forms a team: finds which ranks share a node, and joins them to each other and to the rest.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use farside_core::window::Handle;
use farside_link::{Directory, Station};
use farside_shm::pool::Place;
use farside_shm::{Group, GroupBlock, Identity, Peer};
use farside_tcp::Reach;

use super::agree::{Exchange, Outside, agree, agree_on, any};
use super::roster::{Contact, Roster};
use super::{Abroad, Team};
use crate::raw::{Communicator, Error, ErrorClass, Result, Route, Settings, settings};
use crate::verbs;

/// What each rank first tells all the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    identity: Identity,
    /// Equal in ranks that share memory unless a route is forced.
    node: u64,
    route: u32,
    /// Whether it may have the verbs route.
    verbs: u32,
}

impl Card {
    fn own() -> Result<Self> {
        let (settings, identity) = (settings()?, Peer::this()?.identity());
        let mut node = DefaultHasher::new();
        (identity.machine(), identity.host(), rustix::process::geteuid().as_raw(), settings.node)
            .hash(&mut node);
        let (route, verbs) = (settings.route as u32, verbs::is_worth_trying().into());
        Ok(Self { identity, node: node.finish(), route, verbs })
    }
}

/// What a rank brings to a new team's first round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Proposal {
    /// On a node's first rank, the group's block.
    block: Place,
    /// On the first rank of all, what to call the team on links.
    name: u64,
}

/// The route that any rank forces.
fn forced_route(cards: &[Card]) -> Result<Route> {
    let mut forced = cards.iter().enumerate().filter(|(_, card)| card.route != Route::Auto as u32);
    let Some((first, card)) = forced.next() else { return Ok(Route::Auto) };
    match forced.find(|(_, other)| other.route != card.route) {
        None => Ok(Route::ALL[card.route as usize].1),
        Some((second, _)) => Err(Error::new(
            ErrorClass::Arg,
            format_args!("FARSIDE_ROUTE differs between ranks {first} and {second}"),
        )),
    }
}

impl Team {
    /// Forms a team with the other `ranks`, who are not needed afterwards.
    ///
    /// # Safety
    ///
    /// The caller makes the promises that [`Communicator`] lists.
    pub unsafe fn new(ranks: &dyn Communicator) -> Result<Self> {
        // SAFETY: the caller's promises, passed on.
        unsafe { Self::form(ranks, false, Ok(())) }
    }

    /// Like [`new`](Self::new). If the ranks must be `together` they all share memory, whatever the
    /// settings. Any rank's failed `check` fails them all.
    ///
    /// # Safety
    ///
    /// As there.
    pub(crate) unsafe fn form(
        ranks: &dyn Communicator,
        together: bool,
        check: Result<()>,
    ) -> Result<Self> {
        if let Some(team) = ranks.team().filter(|team| !together || team.abroad.is_none()) {
            let members =
                team.group.ranks().iter().copied().zip(team.group.peers().iter().copied());
            let roster = team.abroad.as_ref().map(|abroad| &abroad.roster);
            let members = check.map(|()| members.collect());
            // SAFETY: the caller's promise that every rank is here.
            return unsafe { Self::assemble(team, team.size, members, roster) };
        }

        let (rank, everyone) = (ranks.rank(), Outside { ranks, near: None });
        if rank == 0 {
            Settings::warn_of_unknown_names();
        }
        let cards = agree(&everyone, check.and_then(|()| Card::own()), any)?.near;
        // Ranks of different versions disagree on who is wrong, but all fail here.
        for (rank, card) in cards.iter().enumerate() {
            card.identity.check_version(rank)?;
            card.identity.note();
        }
        let route = forced_route(&cards)?;
        let node = |rank: usize| match route {
            _ if together => 0,
            Route::Auto | Route::Nic => cards[rank].node,
            Route::Shm => 0,
            Route::Tcp | Route::Verbs => rank as u64,
        };
        let near: Vec<_> = (0..cards.len()).filter(|&other| node(other) == node(rank)).collect();
        // SAFETY: the caller promises that each card is its rank's own.
        let meet = |&rank: &usize| Ok((rank, unsafe { Peer::meet(cards[rank].identity, rank)? }));
        let mut members: Result<Vec<_>> = near.iter().map(meet).collect();

        let mut roster = None;
        if near.len() != cards.len() {
            let fabric = find_fabric(&everyone, &cards, route)?;
            let verbs = fabric.is_some();
            let contacts = fabric.map_or_else(
                || {
                    let accepted = if route == Route::Auto { ranks.accept_tcp() } else { Ok(()) };
                    agree(&everyone, accepted.and_then(|()| listen(&cards)), any)
                        .map(|all| all.near)
                },
                Ok,
            )?;
            let mut nodes = BTreeSet::new();
            let leaders = (0..cards.len()).filter(|&rank| nodes.insert(node(rank)));
            let roster = roster.insert(Roster::shared(
                &contacts,
                leaders.map(|rank| rank as u32).collect(),
                verbs,
            ));
            members = members.and_then(|members| try_network(roster, rank).map(|()| members));
        }
        let ranks = Outside { ranks, near: Some(&near) };
        // SAFETY: the caller's promises, passed on.
        unsafe { Self::assemble(&ranks, cards.len(), members, roster.as_ref()) }
    }

    /// Makes a team of `size` ranks, of which `members` are on this node.
    ///
    /// # Safety
    ///
    /// Every rank makes this call, and the rounds deliver what each gives.
    unsafe fn assemble(
        ranks: &dyn Exchange,
        size: usize,
        members: Result<Vec<(usize, &'static Peer)>>,
        roster: Option<&Arc<Roster>>,
    ) -> Result<Self> {
        let rank = ranks.rank();
        loop {
            let prepared = members.clone().and_then(|members| {
                let block =
                    (members[0].0 == rank).then(|| GroupBlock::new(members.len())).transpose()?;
                Ok((members, block))
            });
            let propose = |(_, block): &(_, Option<GroupBlock>)| Proposal {
                block: block.as_ref().map_or(Place::NONE, GroupBlock::place),
                name: if rank == 0 { RandomState::new().hash_one(()) } else { 0 },
            };
            let meet = |a: Proposal, b: Proposal| Proposal { name: a.name | b.name, ..a };
            let ((members, block), proposals) = agree_on(ranks, prepared, propose, meet)?;

            let seat = members.partition_point(|&(other, _)| other < rank);
            // SAFETY: the node's first rank made that block, and keeps it until after the next round.
            let join =
                || unsafe { Group::join(members.clone(), seat, size, proposals.near[0].block) };
            let joined = join().and_then(|group| {
                let mut team = Self { group, rank, size, abroad: None };
                if let Some(roster) = roster {
                    let name = Handle(proposals.all.name as u32);
                    let station = Station::open(name, join()?, Arc::clone(roster) as _);
                    team.abroad =
                        station.map(|station| Abroad::new(station, Arc::clone(roster), rank));
                }
                Ok(team)
            });
            let name_is_taken = |team: &Self| u8::from(roster.is_some() && team.abroad.is_none());
            let (mut team, taken) = agree_on(ranks, joined, name_is_taken, u8::max)?;
            if taken.all == 0 {
                team.group.keep(block);
                return Ok(team);
            }
        }
    }
}

/// Who must be able to call, if the ranks have these `cards`.
fn reach(cards: &[Card]) -> Result<Reach<'static>> {
    let one_host = cards.iter().all(|card| card.identity.host() == cards[0].identity.host());
    Ok(if one_host { Reach::Loopback } else { Reach::Network(settings()?.interface) })
}

/// Listens for the ranks with these `cards`.
fn listen(cards: &[Card]) -> Result<Contact> {
    let (endpoint, addresses) = farside_tcp::listen(reach(cards)?, settings()?.timeout)?;
    Ok(Contact { endpoint, addresses })
}

/// Collective: every rank's contact on the verbs route, if `route` allows it and all their ports are
/// on one network.
fn find_fabric(
    everyone: &dyn Exchange,
    cards: &[Card],
    route: Route,
) -> Result<Option<Vec<Contact>>> {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Port {
        contact: Contact,
        /// 0 if it has none.
        fabric: u64,
    }
    let forced = route == Route::Verbs;
    if !forced && (route != Route::Auto || cards.iter().any(|card| card.verbs == 0)) {
        return Ok(None);
    }
    let own = reach(cards).and_then(|reach| verbs::listen(reach, forced)).map(|port| {
        port.map_or(Port::zeroed(), |(endpoint, addresses, fabric)| Port {
            contact: Contact { endpoint, addresses },
            fabric,
        })
    });
    let ports = agree(everyone, own, any)?.near;
    match ports.iter().position(|port| port.fabric == 0 || port.fabric != ports[0].fabric) {
        None => {
            // An active port may lead nowhere. If each reaches the next, all are on one network.
            let next = (everyone.rank() + 1) % ports.len();
            let Contact { endpoint, addresses } = &ports[next].contact;
            let reached = verbs::reaches(next, (endpoint, addresses), forced).map(u8::from);
            let connected = agree(everyone, reached, u8::min)?.all != 0;
            Ok(connected.then(|| ports.iter().map(|port| port.contact).collect()))
        }
        Some(_) if !forced => Ok(None),
        Some(rank) => {
            let why =
                "its RDMA port is on another kind of network than rank 0's; see `farside info`";
            Err(Error::unreachable(rank, why))
        }
    }
}

/// On a node's first rank, connects to the node that it will signal first. So a network that does
/// not work shows while the ranks can still agree on that.
fn try_network(roster: &Roster, rank: usize) -> Result<()> {
    let Some((leader, _)) = roster.rounds(rank).next() else { return Ok(()) };
    roster.link(leader).connected().map_err(|why| Error::unreachable(leader, why))
}
