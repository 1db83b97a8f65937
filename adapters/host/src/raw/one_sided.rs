//! A window's RDMA, where its team has the verbs route, and the accumulates that devices carry out.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use farside_core::hints::Terms;
use farside_core::transfer::{Action, Piece, Walkable};
use farside_link::{AnyPieces, Bypass, Operation, Overseer, Station};
use farside_shm::pool::Place;
use farside_shm::{Address, lock};

use super::team::{Roster, agree};
use super::{Element, Flavor, Result, Team, Window};
use crate::verbs::Rdma;

pub(super) struct OneSided {
    pub(super) rdma: Rdma,
    station: Arc<Station>,
    roster: Arc<Roster>,
    /// By rank, the ways through the device to the parts on this node.
    near: Mutex<BTreeMap<usize, Box<dyn Bypass>>>,
}

impl OneSided {
    /// Collective: opens a window whose part here is `size` bytes at `address`, if it can use RDMA.
    ///
    /// # Safety
    ///
    /// As for [`Rdma::open`].
    pub(super) unsafe fn open(
        team: &Team,
        (flavor, terms): (Flavor, Terms),
        (address, size): (Address, u64),
    ) -> Result<Option<Arc<Self>>> {
        let Some((station, roster)) = team.over_verbs() else { return Ok(None) };
        let part = (address.base, size, flavor == Flavor::Allocate && address.place != Place::NONE);
        let all = |able: bool| Ok(agree(team, Ok(u8::from(able)), u8::min)?.all == 1);
        // SAFETY: the caller's promise, passed on.
        let rdma = unsafe { Rdma::open(station.name().0, (flavor, terms), part, all) }?;
        let (station, roster) = (Arc::clone(station), Arc::clone(roster));
        Ok(rdma.map(|rdma| Arc::new(Self { rdma, station, roster, near: Mutex::default() })))
    }

    pub(super) fn bypass(&self, rank: usize) -> Box<dyn Bypass> {
        let (endpoint, addresses) = self.roster.contact(rank);
        self.rdma.bypass(endpoint, addresses)
    }

    /// Has the device update an element on this node, if it can, and waits for that.
    unsafe fn update(
        &self,
        action: Action,
        rank: usize,
        offset: u64,
        element: &Piece,
    ) -> Result<bool> {
        let mut near = lock(&self.near);
        let bypass = near.entry(rank).or_insert_with(|| self.bypass(rank));
        let operation =
            Operation { action, offset, pieces: AnyPieces::of(element), followed: false };
        // SAFETY: the caller's promises, passed on.
        let updated = unsafe { bypass.operate(&operation) };
        let completed = updated.and_then(|updated| bypass.complete(true).map(|()| updated));
        completed.map_err(|why| self.station.lose(rank, why))
    }
}

impl Window {
    /// Whether devices may have to carry out `action`.
    #[inline(always)]
    pub(super) fn is_for_devices(&self, action: Action) -> bool {
        action.kind.is_atomic()
            && self.device_atomics
            && matches!(action.element, Element::I64 | Element::U64)
    }

    /// Issues such an operation element by element, because a device can update only those that are
    /// aligned. It is not atomic against any processor, so this node's ranks go through it too.
    ///
    /// # Safety
    ///
    /// The pieces lie inside the part from `offset`, and the caller vouches for their buffers.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn operate_by_device(
        &self,
        action: Action,
        rank: usize,
        offset: u64,
        pieces: AnyPieces<'_>,
    ) -> Result<()> {
        let (target, one_sided) = (self.targets.get(rank)?, self.one_sided.as_ref());
        let one_sided = one_sided.expect("only RDMA has atomics");
        pieces.try_each(offset, |piece| {
            let mut cutter = piece.cut(action.unit());
            while let Some(element) = cutter.take(action.unit()) {
                let offset = element.target.start;
                let element = element.shifted(offset.wrapping_neg());
                // SAFETY: the caller's promises, passed on.
                unsafe {
                    if let Some(remote) = &target.remote {
                        self.operate_remotely(remote, &target.access, action, offset, element)?;
                    } else if !one_sided.update(action, rank, offset, &element)? {
                        target.unflushed.note(true);
                        let issued = target.part.operate(action, offset, &element);
                        issued.map_err(|error| self.team.group.explain(error))?;
                    }
                }
            }
            Ok(())
        })
    }
}
