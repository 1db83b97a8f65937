//! The links to a window's devices, and whom to name when one fails or a rank has gone.

use std::sync::{Arc, Mutex, Weak};

use farside_core::collective::{Failure, Fate};
use farside_core::window::Handle;
use farside_link::{Link, Overseer, Remote, Station};
use farside_nic::Attachment;
use farside_shm::{Group, lock, wait};
use farside_tcp::{Addresses, Endpoint};

use super::create::Contact;
use crate::raw::{Error, ErrorClass, Result, Team};

/// The devices of one window's ranks.
pub(in crate::raw) struct Devices {
    rank: usize,
    /// Weak, because a link may keep this for a while after its window has gone.
    attachment: Weak<Attachment>,
    ring: &'static Link,
    pub(super) contacts: Box<[Contact]>,
    group: Group,
    station: Option<Arc<Station>>,
    /// What the last poll found wrong on another node.
    suspect: Mutex<Option<Failure>>,
}

impl Devices {
    pub(super) fn new(
        team: &Team,
        attachment: &Arc<Attachment>,
        ring: &'static Link,
        contacts: Box<[Contact]>,
    ) -> Self {
        let (attachment, station) = (Arc::downgrade(attachment), team.station().cloned());
        let (group, suspect) = (team.group.twin(), Mutex::new(None));
        Self { rank: team.rank(), attachment, ring, contacts, group, station, suspect }
    }

    pub(super) fn is_by_ring(&self, rank: usize) -> bool {
        self.group.seat_of(rank).is_some()
            && self.contacts[rank].device == self.contacts[self.rank].device
    }

    fn link(&self, rank: usize) -> &'static Link {
        if self.is_by_ring(rank) {
            return self.ring;
        }
        let contact = &self.contacts[rank];
        // The lease tells this target from the process itself, and from its last attachment.
        let token = contact.origin.wrapping_add(contact.lease.into());
        let endpoint = Endpoint::new(token, contact.secret, contact.port as u16);
        farside_tcp::link(&endpoint, &Addresses::from_iter([contact.address()]))
    }

    /// The part of `rank`, at its device.
    pub(in crate::raw) fn remote(self: &Arc<Self>, rank: usize) -> Arc<Remote> {
        let handle = Handle(self.contacts[rank].handle);
        Remote::new(Arc::clone(self) as _, self.link(rank), handle, rank, false)
    }

    /// Fails the window if a device has lost an `origin` that was at its lock.
    pub(super) fn notice_lost(&self, origin: Option<u32>) {
        let is_it = |contact: &Contact| Some(farside_nic::short_name(contact.origin)) == origin;
        if let Some(rank) = origin.and_then(|_| self.contacts.iter().position(is_it)) {
            self.group.fail(Failure { rank, fate: Fate::Died });
        }
    }

    /// Fails the window if a rank of this node has died, or if one of `ranks` has, or has left while
    /// it is `needed`. What a rank sent before it left may still be arriving, so that counts only
    /// once it has been the `suspect` since the last call.
    pub(super) fn watch(
        &self,
        ranks: &[usize],
        needed: bool,
        suspect: &mut Option<Failure>,
    ) -> Result<()> {
        self.group.look_for_dead();
        let seat = |rank: &usize| self.group.seat_of(*rank);
        let has_left =
            |rank: &&usize| needed && seat(rank).is_some_and(|seat| self.group.has_left(seat));
        if let Some(&rank) = ranks.iter().find(has_left) {
            let left = Failure { rank, fate: Fate::Left };
            if suspect.replace(left) == Some(left) {
                self.group.fail(left);
            }
        } else if let Some(station) = &self.station {
            // The check below reports it.
            let _ = station.watch(
                ranks.iter().copied().filter(|rank| seat(rank).is_none()),
                needed,
                suspect,
            );
        }
        self.check()
    }

    /// Makes progress for a caller that polls for the `awaited` ranks, and now and then watches them.
    pub(super) fn poll(&self, needed: bool, awaited: impl FnOnce() -> Vec<usize>) -> Result<()> {
        match self.group.poll_for(|_| false) {
            Ok(true) => self.watch(&awaited(), needed, &mut lock(&self.suspect)),
            _ => self.check(),
        }
    }

    /// Waits until `done`, unless the window fails or a `link` that it needs breaks.
    pub(super) fn wait(
        &self,
        done: &mut dyn FnMut() -> bool,
        link: Option<(usize, &Link)>,
        mut watch: impl FnMut(&mut Option<Failure>) -> Result<()>,
    ) -> Result<()> {
        let (mut suspect, mut finished) = (None, false);
        let broken = || link.and_then(|(rank, link)| Some((rank, link.broken()?)));
        let over = || {
            finished = done();
            finished
                || self.group.failure().is_some()
                || self.ring.broken().is_some()
                || broken().is_some()
        };
        let outcome = wait::block(over, || watch(&mut suspect));
        if finished {
            return Ok(());
        }
        outcome?;
        self.check()?;
        let (rank, (_, why)) = broken().expect("nothing else ends the wait");
        Err(self.lose(rank, Error::new(ErrorClass::ProcFailed, why)))
    }
}

impl Overseer for Devices {
    fn check(&self) -> Result<()> {
        let own = self.attachment.upgrade().and_then(|attachment| attachment.check_lease().err());
        let why = own
            .map(|error| error.to_string())
            .or_else(|| self.ring.broken().map(|(_, why)| why.clone()));
        if why.is_some() {
            self.group.fail(Failure { rank: self.rank, fate: Fate::Lost });
        }
        let outcome =
            self.station.as_ref().map_or_else(|| self.group.check(), |station| station.check());
        outcome.map_err(|error| match why {
            Some(why) => Error::new(ErrorClass::ProcFailed, format_args!("{error}: {why}")),
            None => error,
        })
    }

    fn wait_on(&self, rank: usize, done: &mut dyn FnMut() -> bool) -> Result<()> {
        let (link, handle) = (self.link(rank), Handle(self.contacts[rank].handle));
        self.wait(done, Some((rank, link)), |suspect| {
            self.notice_lost(link.probe(handle).map(|failure| failure.rank as u32));
            self.watch(&[rank], false, suspect)
        })
    }

    /// A device drops the parts and connections of a process that has ended or given the window up, and
    /// word of that may follow.
    #[cold]
    fn lose(&self, rank: usize, why: Error) -> Error {
        let mut suspect = None;
        let mut patience = 0..if self.group.seat_of(rank).is_some() { 0 } else { 3 };
        self.group.look_for_dead();
        let _ = wait::block(
            || self.group.failure().is_some(),
            || {
                self.watch(&[rank], false, &mut suspect)?;
                patience.next().map(drop).ok_or_else(|| why.clone())
            },
        );
        let lost = Failure { rank, fate: Fate::Lost };
        self.group.fail(lost);
        let error = self.check().expect_err("the window has failed");
        if self.group.failure() != Some(lost) {
            return error;
        }
        Error::new(ErrorClass::ProcFailed, format_args!("{error}: at its device, {why}"))
    }
}
