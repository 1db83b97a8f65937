//! Calls a target at each of its addresses, one shortly after the other, and keeps the first
//! connection that proves the secret.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use farside_core::handshake::{Challenge, Greeting, Offer, Response, Secret};
use farside_link::Channel;
use mio::net::TcpStream;
use mio::{Interest, Token};
use zerocopy::{FromBytes, IntoBytes};

use crate::socket::Socket;
use crate::switchboard::Context;
use crate::{Addresses, Endpoint, random};

/// The head start of each address over the next.
const STAGGER: Duration = Duration::from_millis(250);
/// The first and the longest pause before an address is tried again.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

enum Stage {
    /// It is to be tried at this time.
    Due(Instant),
    /// The target's kernel has not answered yet.
    Connecting(Socket),
    /// It has, so the target is waited for, which may be stopped.
    Connected(Socket),
    Responded(Socket, Challenge, Response),
    Failed,
}

/// The calls to one address.
struct Attempt {
    address: SocketAddr,
    stage: Stage,
    token: Option<Token>,
    /// When the address counts as silent.
    deadline: Instant,
    /// Whether the present call has had its challenge.
    greeted: bool,
    pause: Duration,
    error: Option<io::Error>,
}

/// How a dial ends, and who is told.
pub(crate) type Outcome = io::Result<(Socket, Offer)>;
pub(crate) type Done = Box<dyn FnOnce(Outcome) + Send>;

struct Dial {
    done: Done,
    secret: Secret,
    attempts: Vec<Attempt>,
    /// Its entry in the dialler's `looks`.
    look: Instant,
}

/// The dials under way.
#[derive(Default)]
pub(crate) struct Dialler {
    /// By their number: there may be several to one target.
    dials: BTreeMap<u64, Dial>,
    last_number: u64,
    /// The dial that each open socket is for.
    numbers: BTreeMap<Token, u64>,
    /// When each dial needs a look even without an event.
    looks: BTreeSet<(Instant, u64)>,
    /// The addresses at which a target has been reached.
    proven: BTreeSet<IpAddr>,
}

/// Another version's challenge may be shorter, so its greeting is judged as soon as that has come.
fn check_greeting(bytes: &[u8]) -> io::Result<()> {
    let Ok((greeting, _)) = Greeting::read_from_prefix(bytes) else { return Ok(()) };
    greeting.check().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

impl Attempt {
    /// Goes as far as needs no waiting, and gives the connection once the handshake is over.
    fn advance(
        &mut self,
        context: &mut Context,
        secret: &Secret,
        now: Instant,
    ) -> io::Result<Option<(Socket, Offer)>> {
        let invalid = |error| io::Error::new(ErrorKind::InvalidData, error);
        loop {
            let (stage, waits) = match std::mem::replace(&mut self.stage, Stage::Failed) {
                Stage::Due(due) if due <= now => {
                    let mut socket =
                        Socket::new(TcpStream::connect(self.address)?, context.timeout)?;
                    self.token = Some(context.register(&mut *socket.stream, Interest::READABLE)?);
                    (Stage::Connecting(socket), false)
                }
                Stage::Connecting(socket) => match socket.stream.take_error()? {
                    Some(error) => return Err(error),
                    None if socket.stream.peer_addr().is_ok() => {
                        socket.choose_congestion_control();
                        (Stage::Connected(socket), false)
                    }
                    None if now >= self.deadline => return Err(ErrorKind::TimedOut.into()),
                    None => (Stage::Connecting(socket), true),
                },
                Stage::Connected(mut socket) => {
                    match socket.read_record::<Challenge>(check_greeting) {
                        Ok(Some(challenge)) => {
                            let response = challenge
                                .respond(secret, context.origin, random()?)
                                .map_err(invalid)?;
                            self.greeted = true;
                            socket.write_record(response.as_bytes())?;
                            (Stage::Responded(socket, challenge, response), true)
                        }
                        Ok(None) => socket.check().map(|()| (Stage::Connected(socket), true))?,
                        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                            return Err(io::Error::other(
                                "it hung up at once, as it does when it is out of descriptors",
                            ));
                        }
                        Err(error) => return Err(error),
                    }
                }
                Stage::Responded(mut socket, challenge, response) => {
                    match socket.read_record(|_| Ok(()))? {
                        Some(welcome) => {
                            let offer =
                                challenge.confirm(secret, &response, &welcome).map_err(invalid)?;
                            context.registry.deregister(&mut *socket.stream)?;
                            return Ok(Some((socket, offer)));
                        }
                        None => socket
                            .check()
                            .map(|()| (Stage::Responded(socket, challenge, response), true))?,
                    }
                }
                resting => (resting, true),
            };
            self.stage = stage;
            if waits {
                return Ok(None);
            }
        }
    }

    /// Decides whether to try again after `error`.
    fn fail(&mut self, context: &Context, error: io::Error, now: Instant) {
        // A target that has greeted lives. It has dismissed this call from its pool, perhaps because
        // this process was stopped or starved for long.
        let dismissed = matches!(
            error.kind(),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
        );
        let mut pause = self.pause;
        if std::mem::take(&mut self.greeted) && dismissed {
            self.deadline = now + context.timeout.silence();
        } else if error.kind() == ErrorKind::ConnectionReset {
            // A listener whose queue overflows forgets calls that it has answered. Their callers learn of
            // it together, at their first probe, and would overflow it again if they came back together.
            pause += LONGEST_PAUSE * random().map_or(0, |[share]| share.into()) / 256;
        }
        let is_final =
            matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::InvalidData);
        if !is_final && now + pause < self.deadline {
            self.stage = Stage::Due(now + pause);
            self.pause = (2 * self.pause).min(LONGEST_PAUSE);
        }
        // The last call may have run out of time only because it began late.
        if error.kind() != ErrorKind::TimedOut || self.error.is_none() {
            self.error = Some(error);
        }
    }

    fn is_refused(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    }

    fn next_look(&self, context: &Context, now: Instant) -> Option<Instant> {
        match self.stage {
            Stage::Due(due) => Some(due),
            Stage::Failed => None,
            _ => Some(now + context.timeout.period()),
        }
    }
}

impl Dial {
    /// Why the target cannot be reached, once that is certain. A refusal where it should be
    /// listening shows that it has ended.
    fn verdict(&self, proven: &BTreeSet<IpAddr>) -> Option<io::Error> {
        let all = || self.attempts.iter();
        let ended = all().any(|attempt| {
            attempt.is_refused()
                && (proven.contains(&attempt.address.ip())
                    || all().all(|other| other.error.is_some()))
        });
        if !ended && !all().all(|attempt| matches!(attempt.stage, Stage::Failed)) {
            return None;
        }
        let causes = all().filter_map(|attempt| {
            Some(format!("at {}, {}", attempt.address, attempt.error.as_ref()?))
        });
        let kind = if ended { ErrorKind::ConnectionRefused } else { ErrorKind::Other };
        Some(io::Error::new(kind, Vec::from_iter(causes).join("; ")))
    }
}

impl Dialler {
    pub(crate) fn add(
        &mut self,
        context: &mut Context,
        done: Done,
        endpoint: Endpoint,
        addresses: &Addresses,
    ) {
        let (mut candidates, now) = (addresses.candidates(), Instant::now());
        candidates.sort_by_key(|address| !self.proven.contains(address));
        let attempts = candidates.into_iter().zip(0..).map(|(address, place)| Attempt {
            address: (address, endpoint.port).into(),
            stage: Stage::Due(now + place * STAGGER),
            token: None,
            deadline: now + context.timeout.silence(),
            greeted: false,
            pause: FIRST_PAUSE,
            error: None,
        });
        self.last_number += 1;
        self.dials.insert(
            self.last_number,
            Dial { done, secret: endpoint.secret, attempts: attempts.collect(), look: now },
        );
        self.advance(context, self.last_number);
    }

    /// Handles an event, if `token` is one of its own.
    pub(crate) fn ready(&mut self, context: &mut Context, token: Token) {
        if let Some(&number) = self.numbers.get(&token) {
            self.advance(context, number);
        }
    }

    fn advance(&mut self, context: &mut Context, number: u64) {
        let (Some(mut dial), now) = (self.dials.remove(&number), Instant::now()) else { return };
        for token in dial.attempts.iter().filter_map(|attempt| attempt.token) {
            self.numbers.remove(&token);
        }
        self.looks.remove(&(dial.look, number));
        let mut hurry = false;
        for attempt in &mut dial.attempts {
            // An address need not wait for its turn behind one that has failed.
            if attempt.token.is_none() && attempt.error.is_none() && std::mem::take(&mut hurry) {
                attempt.stage = Stage::Due(now);
            }
            match attempt.advance(context, &dial.secret, now) {
                Ok(Some((socket, offer))) => {
                    self.proven.insert(attempt.address.ip());
                    return (dial.done)(Ok((socket, offer)));
                }
                Ok(None) => {}
                Err(error) => {
                    hurry = attempt.error.is_none();
                    attempt.fail(context, error, now);
                }
            }
        }
        if let Some(error) = dial.verdict(&self.proven) {
            return (dial.done)(Err(error));
        }
        self.numbers
            .extend(dial.attempts.iter().filter_map(|attempt| Some((attempt.token?, number))));
        let looks = dial.attempts.iter().filter_map(|attempt| attempt.next_look(context, now));
        dial.look = looks.min().expect("without a verdict, some attempt goes on");
        self.looks.insert((dial.look, number));
        self.dials.insert(number, dial);
    }

    /// Moves on the dials whose time has come, and says when the next one's does.
    pub(crate) fn expire(&mut self, context: &mut Context, now: Instant) -> Option<Instant> {
        while let Some(&(look, number)) = self.looks.first() {
            if look > now {
                return Some(look);
            }

            self.advance(context, number);
        }
        None
    }
}
