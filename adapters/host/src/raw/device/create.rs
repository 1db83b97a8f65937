//! Places each rank's part on its device, and tells every rank how to reach each.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use farside_core::handshake::Secret;
use farside_core::hints::{Flags, Terms};
use farside_nic::{Options, Part};
use farside_shm::Peer;
use farside_tcp::Reach;

use super::{Devices, OnDevice};
use crate::raw::team::{agree_on, any};
use crate::raw::{Error, ErrorClass, Flavor, Result, Team, settings};

/// How to reach one rank's part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Contact {
    /// What devices call the rank's process.
    pub(super) origin: u64,
    /// Equal in ranks of one node that use one device.
    pub(super) device: [u64; 2],
    pub(super) secret: Secret,
    address: [u8; 16],
    pub(super) lease: u32,
    pub(super) handle: u32,
    /// 0 if the device has no network.
    pub(super) port: u64,
}

impl Contact {
    pub(super) fn address(&self) -> IpAddr {
        Ipv6Addr::from(self.address).to_canonical()
    }
}

/// Refuses a flavor whose memory is the caller's, which no device can serve.
pub(in crate::raw) fn check_flavor(flavor: Flavor) -> Result<()> {
    if matches!(flavor, Flavor::Allocate | Flavor::Shared) {
        return Ok(());
    }
    let message = format_args!("FARSIDE_ROUTE is nic, and a device cannot serve {flavor} windows");
    Err(Error::new(ErrorClass::RmaFlavor, message))
}

impl OnDevice {
    /// Places `size` bytes as this rank's part. It is collective.
    pub(in crate::raw) fn place(team: &Team, size: u64, terms: Terms) -> Result<Self> {
        let place = || {
            let (timeout, mut options) = (settings()?.timeout, Options::from_environment()?);
            // A check starts the device's time and another finds it over, and word must spread.
            let period = timeout / 10;
            options.timeout = timeout - 3 * period;
            farside_link::start(period)?;
            let origin = Peer::this()?.identity().token();
            let (attachment, ring) = farside_nic::link(&options, origin)?;
            let part =
                attachment.place(size, terms.alignment() as usize, team.rank(), team.size())?;
            part.set_no_locks(terms.has(Flags::NO_LOCKS));
            Ok((contact(&part, &options, origin), part, ring))
        };
        let ((own, part, ring), _) = agree_on(team, place(), |_| 0u8, any)?;
        let contacts = team.gather(own)?;
        let devices = Arc::new(Devices::new(team, part.attachment(), ring, contacts.into()));
        agree_on(team, check_routes(team, &devices), |()| 0u8, any)?;
        let taken = Mutex::new(part.completes());
        Ok(Self { part, devices, fences: Default::default(), taken })
    }

    /// What makes the links to the parts.
    pub(in crate::raw) fn devices(&self) -> Arc<Devices> {
        Arc::clone(&self.devices)
    }
}

fn contact(part: &Part, options: &Options, origin: u64) -> Contact {
    let (attachment, device) = (part.attachment(), part.attachment().device());
    let socket = device.address(options);
    let address = socket.map_or(Ipv6Addr::UNSPECIFIED, |socket| match socket.ip() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    });
    Contact {
        origin,
        device: device.identity(),
        secret: *attachment.secret(),
        address: address.octets(),
        lease: attachment.lease(),
        handle: part.handle().0,
        port: socket.map_or(0, |socket| socket.port().into()),
    }
}

/// Refuses a part that no ring and no network leads to, and gets ready to dial.
fn check_routes(team: &Team, devices: &Devices) -> Result<()> {
    let mut dialled = (0..team.size()).filter(|&rank| !devices.is_by_ring(rank)).peekable();
    // A team that spans nodes listens already.
    if dialled.peek().is_some() && team.station().is_none() {
        farside_tcp::listen(Reach::Loopback, settings()?.timeout)?;
    }
    dialled.find(|&rank| devices.contacts[rank].port == 0).map_or(Ok(()), |rank| {
        Err(Error::unreachable(rank, "its device is not this rank's, and has no network"))
    })
}
