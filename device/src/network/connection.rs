//! One socket's life: it listens, challenges whoever comes, and serves an origin that proves a secret.

use core::net::SocketAddrV4;

use farside_core::engine::FixedSession;
use farside_core::handshake::{Challenge, Offer, Response, Secret, Welcome};
use farside_core::wire::Writer;
use sha2::{Digest, Sha256};
use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::{Socket, State};
use smoltcp::time::Duration;
use zerocopy::{FromZeros, IntoBytes};

use crate::registers::{Registers, short_name};
use crate::{Build, Running};

/// The time that a connection has to prove a secret.
const PROOF_MICROSECONDS: u64 = 10_000_000;
/// An origin whose machine is silent for this long has gone.
const SILENCE: Duration = Duration::from_secs(30);
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// What all connections have in common.
pub(super) struct Shared<'a> {
    pub(super) listen: SocketAddrV4,
    /// A socket's buffers wrap and have no alignment, so the engine works in these.
    pub(super) requests: &'a mut [u8],
    pub(super) replies: &'a mut [u8],
    pub(super) challenges: u64,
    /// How many more origins may be let in.
    pub(super) vacancies: usize,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Closed, or listening.
    Idle,
    /// Somebody has come. The challenge is sent once TCP's own handshake is over.
    Unproven { deadline: u64, challenge: Option<Challenge> },
    /// The `origin` knows the secret that `ring` was attached with under `lease`.
    Serving { origin: u32, ring: u8, lease: u32 },
}

/// Has a closed socket listen, and says whether it does.
pub(super) fn listen(socket: &mut Socket<'_>, port: u16) -> bool {
    let listens = socket.listen(port).is_ok();
    socket.set_nagle_enabled(false);
    socket.set_ack_delay(None);
    socket.set_keep_alive(Some(KEEP_ALIVE));
    socket.set_timeout(Some(SILENCE));
    listens
}

pub(super) struct Connection<const LOCKS: usize> {
    pub(super) socket: SocketHandle,
    phase: Phase,
    session: FixedSession<LOCKS>,
}

impl<const LOCKS: usize> Connection<LOCKS> {
    pub(super) fn new(socket: SocketHandle) -> Self {
        Self { socket, phase: Phase::Idle, session: FixedSession::default() }
    }

    /// When it will be turned away, if it has yet to prove a secret.
    pub(super) fn deadline(&self) -> Option<u64> {
        if let Phase::Unproven { deadline, .. } = self.phase { Some(deadline) } else { None }
    }

    /// Turns away a connection that has not been let in.
    pub(super) fn reject(&mut self, socket: &mut Socket<'_>, registers: &Registers) {
        log!(warn, "a connection is turned away");
        registers.rejected.add(1);
        socket.abort();
        self.phase = Phase::Idle;
    }

    /// Moves on as far as it can, and says whether it did.
    pub(super) fn poll<B: Build, const RINGS: usize, const WINDOWS: usize>(
        &mut self,
        socket: &mut Socket<'_>,
        device: &Running<'_, B, RINGS, WINDOWS, LOCKS>,
        shared: &mut Shared<'_>,
        now: u64,
    ) -> bool {
        match self.phase {
            Phase::Idle if socket.is_listening() => false,
            Phase::Idle if socket.is_active() => {
                let deadline = now + PROOF_MICROSECONDS;
                self.phase = Phase::Unproven { deadline, challenge: None };
                true
            }
            // One that was aborted has had a turn in which to send its reset.
            Phase::Idle => listen(socket, shared.listen.port()),
            Phase::Unproven { deadline, challenge } => {
                let moved = match (socket.state(), challenge) {
                    _ if now >= deadline => None,
                    // TCP's own handshake is under way, or the last word to a wrong proof.
                    (State::SynReceived | State::FinWait1, _) => Some(false),
                    (State::Established, None) => self.challenge(socket, device, shared, deadline),
                    (State::Established, Some(sent)) => {
                        self.admit(socket, device, shared, &sent, deadline)
                    }
                    _ => None,
                };
                moved.unwrap_or_else(|| {
                    self.reject(socket, device.registers());
                    true
                })
            }
            Phase::Serving { origin, ring, lease } => {
                let owner = device.device.rings.get(usize::from(ring));
                let leased = owner.is_some_and(|owner| owner.tenant.lease == lease);
                let moved = leased.then(|| self.serve(socket, device, shared, ring)).flatten();
                moved.unwrap_or_else(|| {
                    log!(info, "ring {}: origin {:#x} has gone", ring, origin);
                    device.device.parts.lose(origin, self.session.locked());
                    socket.abort();
                    *self = Self::new(self.socket);
                    shared.vacancies += 1;
                    true
                })
            }
        }
    }

    /// Sends the challenge, unless no host process has given the entropy for one.
    fn challenge<B: Build, const RINGS: usize, const WINDOWS: usize>(
        &mut self,
        socket: &mut Socket<'_>,
        device: &Running<'_, B, RINGS, WINDOWS, LOCKS>,
        shared: &mut Shared<'_>,
        deadline: u64,
    ) -> Option<bool> {
        let tenants = device.device.rings.iter().map(|ring| &ring.tenant);
        tenants.clone().find(|tenant| tenant.lease != 0)?;
        shared.challenges += 1;
        let counted = Sha256::new_with_prefix(shared.challenges.to_le_bytes());
        let hash =
            tenants.fold(counted, |hash, tenant| hash.chain_update(tenant.entropy.as_bytes()));
        let offer = Offer { capacity: B::RECORD_BYTES, streams: false };
        let challenge = Challenge::new(offer, *hash.finalize().first_chunk()?);
        socket.send_slice(challenge.as_bytes()).ok()?;
        self.phase = Phase::Unproven { deadline, challenge: Some(challenge) };
        Some(true)
    }

    /// Judges the response, once it has all come.
    fn admit<B: Build, const RINGS: usize, const WINDOWS: usize>(
        &mut self,
        socket: &mut Socket<'_>,
        device: &Running<'_, B, RINGS, WINDOWS, LOCKS>,
        shared: &mut Shared<'_>,
        challenge: &Challenge,
        deadline: u64,
    ) -> Option<bool> {
        if socket.recv_queue() < size_of::<Response>() {
            return Some(false);
        }
        let mut response = Response::new_zeroed();
        socket.recv_slice(response.as_mut_bytes()).ok()?;
        let tenants = (0..).zip(device.device.rings.iter().map(|ring| &ring.tenant));
        let proved = tenants.filter(|(_, tenant)| tenant.lease != 0).find_map(|(ring, tenant)| {
            let secret = Secret(bytemuck::cast(tenant.secret.map(u32::to_le)));
            Some((ring, tenant.lease, challenge.admit(&secret, &response).ok()?))
        });
        let Some((ring, lease, (origin, welcome))) = proved else {
            socket.send_slice(Welcome::BLANK.as_bytes()).ok()?;
            socket.close();
            self.phase = Phase::Unproven { deadline, challenge: None };
            return Some(true);
        };
        let (origin, vacancies) = (short_name(origin), shared.vacancies.checked_sub(1)?);
        socket.send_slice(welcome.as_bytes()).ok()?;
        (self.phase, shared.vacancies) = (Phase::Serving { origin, ring, lease }, vacancies);
        device.registers().admitted.add(1);
        log!(info, "ring {}: origin {:#x} has proved the secret", ring, origin);
        Some(true)
    }

    /// Serves the requests that have room for their replies. Gives `None` once the link is over.
    fn serve<B: Build, const RINGS: usize, const WINDOWS: usize>(
        &mut self,
        socket: &mut Socket<'_>,
        device: &Running<'_, B, RINGS, WINDOWS, LOCKS>,
        shared: &mut Shared<'_>,
        ring: u8,
    ) -> Option<bool> {
        let lives = socket.state() == State::Established;
        if !(socket.can_recv() || self.session.is_waiting()) {
            return lives.then_some(false);
        }
        let registers = device.registers();
        let len = socket.peek_slice(shared.requests).ok()?;
        let room = (socket.send_capacity() - socket.send_queue()).min(shared.replies.len());
        let mut replies = Writer::new(&mut shared.replies[..room], 0);
        let windows = device.device.parts.of(ring);
        let served = self.session.serve(&windows, &shared.requests[..len], &mut replies, registers);
        let written = replies.written();
        let sent = socket.send_slice(&shared.replies[..written]);
        // A reply's padding must not show the next origin what this one fetched.
        shared.replies[..written].fill(0);

        let stuck = served == Ok(0) && written == 0;
        let too_long = stuck && len.min(room) >= B::RECORD_BYTES as usize;
        let Some(mut left) = served.ok().filter(|_| !too_long) else {
            log!(error, "ring {}: an origin has broken the protocol", ring);
            registers.faults.add(1);
            return None;
        };
        sent.ok()?;
        while left != 0 {
            left -= socket.recv(|bytes| (left.min(bytes.len()), left.min(bytes.len()))).ok()?;
        }
        registers.stalls.add(u32::from(stuck && len != 0));
        // What an origin sent before it closed its end is served first.
        (lives || !stuck).then_some(!stuck)
    }
}
