//! Who is where, for ranks on several nodes. It is the only state that grows with the job, so all
//! windows over the same processes share one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use bytemuck::{Pod, Zeroable};
use farside_core::collective::rounds;
use farside_link::{Directory, Link};
use farside_shm::lock;
use farside_tcp::{Addresses, Endpoint};

use crate::verbs;

/// How to call one rank.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Contact {
    pub(super) endpoint: Endpoint,
    pub(super) addresses: Addresses,
}

pub(crate) struct Roster {
    /// Each rank's endpoint, and its place in `hosts`.
    members: Box<[(Endpoint, u32)]>,
    hosts: Box<[Addresses]>,
    /// The first rank of each node, in ascending order.
    leaders: Box<[u32]>,
    /// Whether the endpoints are those of the verbs route.
    pub(super) verbs: bool,
}

impl Roster {
    /// The roster of the ranks with these `contacts`.
    pub(super) fn shared(contacts: &[Contact], leaders: Vec<u32>, verbs: bool) -> Arc<Self> {
        static ROSTERS: Mutex<Vec<Weak<Roster>>> = Mutex::new(Vec::new());
        let is_same = |roster: &Arc<Self>| {
            let tokens = roster.members.iter().map(|(endpoint, _)| endpoint.token());
            *roster.leaders == *leaders
                && roster.verbs == verbs
                && tokens.eq(contacts.iter().map(|contact| contact.endpoint.token()))
        };
        let mut rosters = lock(&ROSTERS);
        rosters.retain(|roster| roster.strong_count() != 0);
        if let Some(roster) = rosters.iter().filter_map(Weak::upgrade).find(is_same) {
            return roster;
        }

        let (mut hosts, mut places) = (Vec::new(), BTreeMap::new());
        let members = contacts.iter().map(|&Contact { endpoint, addresses }| {
            let place = *places.entry(addresses).or_insert_with(|| {
                hosts.push(addresses);
                hosts.len() as u32 - 1
            });
            (endpoint, place)
        });
        let roster = Arc::new(Self {
            members: members.collect(),
            hosts: hosts.into(),
            leaders: leaders.into(),
            verbs,
        });
        rosters.push(Arc::downgrade(&roster));
        // A verbs peer has a path each way besides, and that has a completion channel.
        farside_tcp::make_room_for(contacts.len() * if verbs { 3 } else { 1 });
        roster
    }

    /// If `rank` is a leader: for each round among the leaders, whom it signals and whom it waits for.
    pub(super) fn rounds(&self, rank: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
        let node = self.leaders.binary_search(&(rank as u32)).ok();
        let all = node.into_iter().flat_map(|node| rounds(node, self.leaders.len()));
        all.map(|round| (self.leaders[round.to] as usize, self.leaders[round.from] as usize))
    }

    pub(crate) fn contact(&self, rank: usize) -> (&Endpoint, &Addresses) {
        let (endpoint, host) = &self.members[rank];
        (endpoint, &self.hosts[*host as usize])
    }
}

impl Directory for Roster {
    fn size(&self) -> usize {
        self.members.len()
    }

    fn link(&self, rank: usize) -> &'static Link {
        let (endpoint, addresses) = self.contact(rank);
        if self.verbs {
            verbs::link(endpoint, addresses)
        } else {
            farside_tcp::link(endpoint, addresses)
        }
    }

    fn dialled(&self, rank: usize) -> Option<&'static Link> {
        let endpoint = &self.members[rank].0;
        if self.verbs { verbs::dialled(endpoint) } else { farside_tcp::dialled(endpoint) }
    }

    fn heralds(&self, leader: usize) -> Vec<usize> {
        self.rounds(leader).map(|(to, _)| to).collect()
    }

    fn rank_of(&self, origin: u64) -> Option<usize> {
        self.members.iter().position(|(endpoint, _)| endpoint.token() == origin)
    }
}
