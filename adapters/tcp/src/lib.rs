//! farside's route between machines over TCP. Programs use the `farside` crate.
//!
//! A process [listens](listen), and tells its job an [`Endpoint`] and its host's [`Addresses`].
//! Whoever has both can get a [`link`] to it. A thread of this crate dials, accepts and runs the
//! core's handshake, and only a connection that has proved the secret reaches `farside-link`.

mod dial;
mod fork;
mod interfaces;
mod listener;
mod socket;
mod switchboard;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use farside_core::handshake::{Offer, Secret};
use farside_link::{Link, Links};
use farside_shm::stats::Counter;
use farside_shm::{Error, Peer, Result, lock};
pub use fork::Private;
pub use interfaces::Addresses;
use listener::Door;
pub use socket::Timeout;
use switchboard::{Order, Switchboard};

/// Operations issued over TCP.
pub static OPERATIONS: Counter = Counter::new();

/// What an origin needs in order to call a target, beside its host's addresses.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Endpoint {
    token: u64,
    secret: Secret,
    port: u16,
    padding: [u8; 6],
}

impl Endpoint {
    /// The target that listens on `port` and demands `secret`. No other has its `token`.
    pub fn new(token: u64, secret: Secret, port: u16) -> Self {
        Self { token, secret, port, padding: [0; 6] }
    }

    /// The target's name. A process goes by the same as an origin.
    pub fn token(&self) -> u64 {
        self.token
    }
}

/// Who must be able to call.
#[derive(Clone, Copy, Debug)]
pub enum Reach<'a> {
    /// The processes of this host, so that nobody else can even connect.
    Loopback,
    /// Other hosts, at the addresses that this [choice](Addresses::find) gives.
    Network(&'a str),
}

static SWITCHBOARD: OnceLock<Result<Switchboard>> = OnceLock::new();
static LINKS: Links = Links::new(&OPERATIONS);

/// A connection that has proved the secret, for another adapter to go on with.
pub type Connection = Private<TcpStream>;

/// Takes such a connection, and the token of the process that called.
pub type Admit = fn(Connection, u64);

/// Listens for as long as the process lives, unless it does already, and says where. A peer that is
/// silent for `timeout` counts as lost; the first call decides that.
pub fn listen(reach: Reach<'_>, timeout: Duration) -> Result<(Endpoint, Addresses)> {
    open(None, reach, timeout)
}

/// Like [`listen`], but on a port of its own, for the one adapter whose connections only begin with
/// TCP. Each goes to `admit`, which must not wait, with nothing read past the handshake.
pub fn listen_for(
    admit: Admit,
    reach: Reach<'_>,
    timeout: Duration,
) -> Result<(Endpoint, Addresses)> {
    open(Some(admit), reach, timeout)
}

fn open(
    admit: Option<Admit>,
    reach: Reach<'_>,
    timeout: Duration,
) -> Result<(Endpoint, Addresses)> {
    /// By whether they are another adapter's, and whether they are on loopback.
    static LISTENING: Mutex<BTreeMap<[bool; 2], (Endpoint, Addresses)>> =
        Mutex::new(BTreeMap::new());
    let (mut listening, kind) =
        (lock(&LISTENING), [admit.is_some(), matches!(reach, Reach::Loopback)]);
    if let Some(&contact) = listening.get(&kind) {
        return Ok(contact);
    }
    let wanted = match reach {
        Reach::Loopback => Addresses::from_iter([Ipv4Addr::LOCALHOST.into()]),
        Reach::Network(choice) => Addresses::find(choice)?,
    };
    let refused = |cause| Error::system(format_args!("listen on {wanted}"), cause);
    let (listeners, addresses, port) = listener::bind(&wanted).map_err(refused)?;
    let spare = listener::spare().map_err(refused)?;
    let (token, secret) = (Peer::this()?.identity().token(), Secret(random().map_err(refused)?));

    let switchboard = SWITCHBOARD.get_or_init(|| Switchboard::start(token, timeout));
    switchboard.as_ref().map_err(Error::clone)?.order(Order::Listen(
        listeners,
        Door { secret, admit },
        spare,
    ));
    Ok(*listening.entry(kind).or_insert((Endpoint::new(token, secret, port), addresses)))
}

/// The link to `endpoint`. The first call begins to dial, and does not wait.
///
/// # Panics
///
/// Unless this process [listens](listen).
pub fn link(endpoint: &Endpoint, addresses: &Addresses) -> &'static Link {
    LINKS.get_or_dial(endpoint.token, |link| {
        dial(endpoint, addresses, move |outcome| {
            link.connect(outcome.map(|(socket, offer)| (Box::new(socket) as _, offer)));
        });
    })
}

/// Begins a new call to a process that [listens for](listen_for) another adapter. The connection and
/// the target's offer go to `done`, on another thread, which it must not keep waiting.
///
/// # Panics
///
/// Unless this process listens.
pub fn call(
    endpoint: &Endpoint,
    addresses: &Addresses,
    done: impl FnOnce(io::Result<(Connection, Offer)>) + Send + 'static,
) {
    dial(endpoint, addresses, |outcome| {
        done(outcome.map(|(socket, offer)| (socket.stream.convert(), offer)))
    });
}

fn dial(
    endpoint: &Endpoint,
    addresses: &Addresses,
    done: impl FnOnce(dial::Outcome) + Send + 'static,
) {
    let switchboard = SWITCHBOARD.get().and_then(|started| started.as_ref().ok());
    switchboard.expect("the process listens").order(Order::Dial(
        Box::new(done),
        *endpoint,
        *addresses,
    ));
}

/// The link to `endpoint`, if it has been asked for.
pub fn dialled(endpoint: &Endpoint) -> Option<&'static Link> {
    LINKS.get(endpoint.token)
}

/// Raises this process's soft limit on descriptors, as far as the hard one allows, if a connection
/// to and from each of `peers` would take more than half of it.
pub fn make_room_for(peers: usize) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current: Some(soft), maximum } = getrlimit(Resource::Nofile) else { return };
    let wanted = (4 * (peers + listener::POOL) as u64).min(maximum.unwrap_or(u64::MAX));
    if soft < wanted {
        // If this fails, a link that lacks a descriptor will say so.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(io::Error::other)
}
