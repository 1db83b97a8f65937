//! A window's ranks as this one sees them. Those on other nodes get their state at first use.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use farside_core::Error as Refusal;
use farside_core::epoch::Access;
use farside_core::window::Shape;
use farside_link::{Remote, Station};
use farside_shm::Part;

use super::device::Devices;
use super::one_sided::OneSided;
use super::sparse::Sparse;
use super::unflushed::Unflushed;
use super::{Error, Result};

/// One rank of a window, as this rank sees it.
#[repr(C, align(64))]
pub(super) struct Peer {
    pub(super) access: Access,
    pub(super) unflushed: Unflushed,
    /// Whether operations may go by ring or by link, and so be incomplete when issued.
    pub(super) messaged: bool,
    /// Its seat in this node's group, or one that no group has.
    pub(super) seat: u32,
    /// The part's shape if it is mapped here, and otherwise empty, so that the range check also
    /// chooses the route.
    pub(super) direct: Shape,
    /// On another node, one that has no bytes.
    pub(super) part: Part,
    pub(super) shape: Shape,
    pub(super) remote: Option<Arc<Remote>>,
    /// For the safe API: the thread that is in a lock epoch on it.
    pub(super) turn: AtomicUsize,
}

impl Peer {
    /// The rank in `seat` of this node.
    pub(super) fn near(seat: usize, part: Part, shape: Shape, threads: bool) -> Self {
        Self {
            access: Access::default(),
            unflushed: Unflushed::new(threads),
            messaged: part.is_ringed(),
            seat: seat as u32,
            direct: if part.mapped().is_null() { Shape::EMPTY } else { shape },
            part,
            shape,
            remote: None,
            turn: AtomicUsize::new(0),
        }
    }
}

/// Who serves the parts that are reached by link.
pub(super) enum Server {
    /// Their processes.
    Station(Arc<Station>),
    /// Devices, which serve those of this node too.
    Devices(Arc<Devices>),
}

/// What it takes to make the state for a rank that is reached by link.
pub(super) struct Far {
    pub(super) server: Server,
    /// Each rank's, or just one if all are the same.
    pub(super) shapes: Box<[Shape]>,
    pub(super) dynamic: bool,
    pub(super) threads: bool,
    pub(super) one_sided: Option<Arc<OneSided>>,
}

impl Far {
    fn remote(&self, rank: usize) -> Arc<Remote> {
        match &self.server {
            Server::Station(station) => {
                let (link, name) = (station.link(rank), station.name());
                Remote::new(Arc::clone(station) as _, link, name, rank, self.dynamic)
                    .with_bypass(self.one_sided.as_ref().map(|one_sided| one_sided.bypass(rank)))
            }
            Server::Devices(devices) => devices.remote(rank),
        }
    }

    /// The state for `rank`, of which this process has `part`.
    pub(super) fn peer(&self, rank: usize, part: Part) -> Peer {
        Peer {
            messaged: true,
            seat: u32::MAX,
            direct: Shape::EMPTY,
            remote: Some(self.remote(rank)),
            ..Peer::near(0, part, self.shape(rank), self.threads)
        }
    }

    fn shape(&self, rank: usize) -> Shape {
        *self.shapes.get(rank).unwrap_or(&self.shapes[0])
    }
}

pub(super) struct Targets {
    /// The consecutive ranks of this node that this one is among, from rank `first`. On one node
    /// that is all of them.
    run: Box<[Peer]>,
    first: usize,
    others: Sparse<Peer>,
    far: Option<Far>,
    len: usize,
}

impl Targets {
    /// The targets of `rank`, of `len` in all. The `near` ones come in ascending order.
    pub(super) fn new(rank: usize, len: usize, near: Vec<(usize, Peer)>, far: Option<Far>) -> Self {
        let gap = rank - near.partition_point(|&(other, _)| other < rank);
        let (mut run, mut first, others) = (Vec::new(), rank, Sparse::default());
        for (seat, (rank, peer)) in near.into_iter().enumerate() {
            if rank - seat == gap {
                first = first.min(rank);
                run.push(peer);
            } else {
                let peer = std::cell::Cell::new(Some(peer));
                others.get_or_make(rank, || peer.take().expect("each rank comes once"));
            }
        }

        Self { run: run.into(), first, others, far, len }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The target, if one look-up finds it.
    #[inline(always)]
    pub(super) fn at_hand(&self, rank: usize) -> Option<&Peer> {
        self.run.get(rank.wrapping_sub(self.first))
    }

    #[inline(always)]
    pub(super) fn get(&self, rank: usize) -> Result<&Peer> {
        self.at_hand(rank).map_or_else(|| self.other(rank), Ok)
    }

    #[cold]
    #[inline(never)]
    fn other(&self, rank: usize) -> Result<&Peer> {
        let far =
            self.far.as_ref().filter(|_| rank < self.len).ok_or_else(|| self.no_such(rank))?;
        Ok(self.others.get_or_make(rank, || far.peer(rank, self.run[0].part.absent())))
    }

    #[cold]
    fn no_such(&self, rank: usize) -> Error {
        Refusal::NoSuchRank { rank, ranks: self.len }.into()
    }

    /// The target, unless it is on another node and has never been used.
    #[inline]
    pub(super) fn used(&self, rank: usize) -> Option<&Peer> {
        self.at_hand(rank).or_else(|| self.others.get(rank))
    }

    /// The shape of a rank's part, and the target if it is [used](Self::used).
    pub(super) fn describe(&self, rank: usize) -> Result<(Shape, Option<&Peer>)> {
        match (self.used(rank), &self.far) {
            (Some(peer), _) => Ok((peer.shape, Some(peer))),
            (None, Some(far)) if rank < self.len => Ok((far.shape(rank), None)),
            _ => Err(self.no_such(rank)),
        }
    }

    /// The ranks of this node, and those of others that have been used.
    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.run.iter().chain(self.others.iter().map(|(_, peer)| peer))
    }

    /// Whether `test` holds for any of those.
    #[inline(always)]
    pub(super) fn any(&self, test: impl Fn(&Peer) -> bool) -> bool {
        self.run.iter().any(&test)
            || (self.far.is_some() && self.others.iter().any(|(_, peer)| test(peer)))
    }

    /// The ranks of other nodes that have been used.
    pub(super) fn touched(&self) -> impl Iterator<Item = usize> {
        self.others.iter().filter_map(|(rank, peer)| peer.remote.as_ref().map(|_| rank))
    }
}
