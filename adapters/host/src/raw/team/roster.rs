//! Who is where, for ranks on several nodes. It is the only state that grows with the job, so all
//! windows over the same processes share one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use bytemuck::{Pod, Zeroable};
use farside_link::{Directory, Link};
use farside_shm::lock;
use farside_tcp::{Addresses, Endpoint};

/// How to call one rank.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Contact {
    pub(super) endpoint: Endpoint,
    pub(super) addresses: Addresses,
}

pub(super) struct Roster {
    /// Each rank's endpoint, and its place in `hosts`.
    members: Box<[(Endpoint, u32)]>,
    hosts: Box<[Addresses]>,
    /// The first rank of each node, in ascending order.
    pub(super) leaders: Box<[u32]>,
}

impl Roster {
    /// The roster of the ranks with these `contacts`.
    pub(super) fn shared(contacts: &[Contact], leaders: Vec<u32>) -> Arc<Self> {
        static ROSTERS: Mutex<Vec<Weak<Roster>>> = Mutex::new(Vec::new());
        let is_same = |roster: &Arc<Self>| {
            let tokens = roster.members.iter().map(|(endpoint, _)| endpoint.token());
            *roster.leaders == *leaders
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
        });
        rosters.push(Arc::downgrade(&roster));
        farside_tcp::make_room_for(contacts.len());
        roster
    }
}

impl Directory for Roster {
    fn size(&self) -> usize {
        self.members.len()
    }

    fn link(&self, rank: usize) -> &'static Link {
        let (endpoint, host) = &self.members[rank];
        farside_tcp::link(endpoint, &self.hosts[*host as usize])
    }

    fn dialled(&self, rank: usize) -> Option<&'static Link> {
        farside_tcp::dialled(&self.members[rank].0)
    }

    fn rank_of(&self, origin: u64) -> Option<usize> {
        self.members.iter().position(|(endpoint, _)| endpoint.token() == origin)
    }
}
