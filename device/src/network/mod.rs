//! The front end for remote origins: the core's handshake and records, over smoltcp.
//!
//! The device listens on one port. The secret that a connection proves says which of the host's
//! processes it is for, and it reaches only that one's windows.

mod connection;

use core::net::{Ipv4Addr, SocketAddrV4};

use smoltcp::iface::{Config, Interface, PollResult, SocketSet, SocketStorage};
use smoltcp::phy;
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};

use crate::registers::Registers;
use crate::{Build, FrontEnd, Running};
use connection::{Connection, Shared};

/// The sockets that are kept for connections which have yet to prove a secret.
pub const SPARE_SOCKETS: usize = 4;

/// Where the device is on its network.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    /// Its Ethernet address.
    pub mac: [u8; 6],
    /// Its IP address, and the port that it listens on.
    pub listen: SocketAddrV4,
    /// The length of its subnet's prefix.
    pub prefix: u8,
    /// The router to other subnets.
    pub gateway: Option<Ipv4Addr>,
}

/// The RAM for `SOCKETS` sockets, which buffer `BYTES` in each direction. That is at least the
/// build's `RECORD_BYTES`.
pub struct Storage<'a, const SOCKETS: usize, const BYTES: usize, const LOCKS: usize> {
    sockets: heapless::Vec<SocketStorage<'a>, SOCKETS>,
    buffers: [[[u8; BYTES]; 2]; SOCKETS],
    connections: heapless::Vec<Connection<LOCKS>, SOCKETS>,
    scratch: [Aligned<BYTES>; 2],
}

#[repr(align(8))]
struct Aligned<const BYTES: usize>([u8; BYTES]);

impl<const SOCKETS: usize, const BYTES: usize, const LOCKS: usize> Default
    for Storage<'_, SOCKETS, BYTES, LOCKS>
{
    fn default() -> Self {
        Self::new()
    }
}

impl<const SOCKETS: usize, const BYTES: usize, const LOCKS: usize>
    Storage<'_, SOCKETS, BYTES, LOCKS>
{
    /// Storage that is all zeros, so that a `static` takes no room in the image.
    pub const fn new() -> Self {
        const { assert!(SOCKETS > SPARE_SOCKETS, "no socket is left for an origin") };
        Self {
            sockets: heapless::Vec::new(),
            buffers: [[[0; BYTES]; 2]; SOCKETS],
            connections: heapless::Vec::new(),
            scratch: [Aligned([0; BYTES]), Aligned([0; BYTES])],
        }
    }
}

/// A [`FrontEnd`] on the Ethernet device `P`.
pub struct Network<'a, P, const BYTES: usize, const LOCKS: usize> {
    phy: P,
    clock: fn() -> u64,
    interface: Interface,
    sockets: SocketSet<'a>,
    connections: &'a mut [Connection<LOCKS>],
    shared: Shared<'a>,
}

impl<'a, P: phy::Device, const BYTES: usize, const LOCKS: usize> Network<'a, P, BYTES, LOCKS> {
    /// Listens at `address`, but lets nobody in until a host process has attached. The `clock` counts
    /// microseconds.
    pub fn new<const SOCKETS: usize>(
        mut phy: P,
        address: Address,
        storage: &'a mut Storage<'a, SOCKETS, BYTES, LOCKS>,
        clock: fn() -> u64,
    ) -> Self {
        let mut config = Config::new(EthernetAddress(address.mac).into());
        config.random_seed = clock();
        let mut interface = Interface::new(config, &mut phy, now(clock));
        // Both tables are empty, and have room for more than one.
        interface.update_ip_addrs(|addresses| {
            let _ = addresses.push(IpCidr::new((*address.listen.ip()).into(), address.prefix));
        });
        if let Some(gateway) = address.gateway {
            let _ = interface.routes_mut().add_default_ipv4_route(gateway);
        }

        let Storage { sockets, buffers, connections, scratch: [requests, replies] } = storage;
        sockets.extend((0..SOCKETS).map(|_| SocketStorage::EMPTY));
        let mut sockets = SocketSet::new(&mut sockets[..]);
        for buffers in buffers {
            let [incoming, outgoing] = buffers.each_mut().map(|b| SocketBuffer::new(&mut b[..]));
            let mut socket = Socket::new(incoming, outgoing);
            connection::listen(&mut socket, address.listen.port());
            let _ = connections.push(Connection::new(sockets.add(socket)));
        }
        let shared = Shared {
            listen: address.listen,
            requests: &mut requests.0,
            replies: &mut replies.0,
            challenges: 0,
            vacancies: SOCKETS - SPARE_SOCKETS,
        };
        Self { phy, clock, interface, sockets, connections, shared }
    }

    /// If no socket is left to listen, ends the connection that has been unproven for longest. So
    /// strangers who connect and say nothing keep no rank out.
    fn make_room(&mut self, registers: &Registers) {
        let listens = |c: &Connection<LOCKS>| !self.sockets.get::<Socket>(c.socket).is_active();
        if !self.connections.iter().any(listens)
            && let Some(oldest) =
                self.connections.iter_mut().min_by_key(|c| c.deadline().unwrap_or(u64::MAX))
        {
            oldest.reject(self.sockets.get_mut(oldest.socket), registers);
        }
    }
}

fn now(clock: fn() -> u64) -> Instant {
    Instant::from_micros(clock() as i64)
}

impl<P, B, const BYTES: usize, const RINGS: usize, const WINDOWS: usize, const LOCKS: usize>
    FrontEnd<Running<'_, B, RINGS, WINDOWS, LOCKS>> for Network<'_, P, BYTES, LOCKS>
where
    P: phy::Device,
    B: Build,
{
    fn announce(&self, registers: &Registers) {
        const { assert!(BYTES >= B::RECORD_BYTES as usize, "a socket must hold a whole record") };
        registers.connections.set((self.connections.len() - SPARE_SOCKETS) as u32);
        registers.address.set(self.shared.listen.ip().to_bits());
        registers.port.set(self.shared.listen.port().into());
    }

    fn poll(&mut self, device: &Running<'_, B, RINGS, WINDOWS, LOCKS>) -> bool {
        let time = now(self.clock);
        // A bounded number of frames, so that a flood cannot starve the rings.
        let frames = (0..self.connections.len()).take_while(|_| {
            self.interface.poll_ingress_single(time, &mut self.phy, &mut self.sockets)
                != smoltcp::iface::PollIngressSingleResult::None
        });
        let mut busy = frames.count() != 0;
        for connection in &mut *self.connections {
            let socket = self.sockets.get_mut(connection.socket);
            busy |= connection.poll(socket, device, &mut self.shared, time.total_micros() as u64);
        }
        self.make_room(device.registers());
        self.interface.poll_maintenance(time);
        busy | (self.interface.poll_egress(time, &mut self.phy, &mut self.sockets)
            != PollResult::None)
    }

    fn deadline(&mut self) -> Option<u64> {
        let timers = self.interface.poll_at(now(self.clock), &self.sockets);
        let handshakes = self.connections.iter().filter_map(Connection::deadline);
        handshakes.chain(timers.map(|time| time.total_micros() as u64)).min()
    }
}
