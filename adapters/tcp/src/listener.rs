//! Accepts connections, and keeps each from everything until it has proved the secret.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use farside_core::handshake::{Challenge, Response, Secret, Welcome};
use mio::net::TcpListener;
use mio::{Interest, Token};
use socket2::{Domain, Type};
use zerocopy::IntoBytes;

use crate::fork::Private;
use crate::socket::Socket;
use crate::switchboard::Context;
use crate::{Addresses, Admit, random};

/// The most connections that may be unproven at once. A further one pushes out the oldest, so
/// strangers cannot keep a rank out by waiting; a rank that is pushed out calls again.
pub(crate) const POOL: usize = 128;
/// How long each has.
const DEADLINE: Duration = Duration::from_secs(5);
/// How often a listener that lacks a descriptor tries again.
const RETRY: Duration = Duration::from_millis(50);

/// A descriptor to hold in reserve.
pub(crate) fn spare() -> io::Result<File> {
    File::open("/dev/null")
}

/// Listens on one port at each of `wanted` that can be bound, and says which those are.
pub(crate) fn bind(wanted: &Addresses) -> io::Result<(Vec<TcpListener>, Addresses, u16)> {
    let bind = |address: SocketAddr| {
        let socket =
            socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.bind(&address.into())?;
        // The kernel cuts this to its own limit. Callers wait there while this process is stopped.
        socket.listen(i32::MAX)?;
        let listener = TcpListener::from_std(socket.into());
        listener.local_addr().map(|address| (listener, address))
    };
    let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
    'ports: for _ in 0..16 {
        let mut bound: Vec<(TcpListener, SocketAddr)> = Vec::new();
        for address in wanted.iter() {
            match bind((address, bound.first().map_or(0, |(_, first)| first.port())).into()) {
                Ok(listener) => bound.push(listener),
                Err(error) => {
                    failure = error;
                    if failure.kind() == ErrorKind::AddrInUse {
                        continue 'ports;
                    }
                }
            }
        }
        let Some(&(_, first)) = bound.first() else { break };
        let addresses = bound.iter().map(|(_, address)| address.ip()).collect();
        return Ok((
            bound.into_iter().map(|(listener, _)| listener).collect(),
            addresses,
            first.port(),
        ));
    }
    Err(failure)
}

/// What a listener demands, and who takes its connections unless they are links.
#[derive(Clone, Copy)]
pub(crate) struct Door {
    pub(crate) secret: Secret,
    pub(crate) admit: Option<Admit>,
}

/// A connection that has been challenged.
struct Caller {
    socket: Socket,
    challenge: Challenge,
    door: Door,
    deadline: Instant,
}

/// The listeners and their unproven connections.
#[derive(Default)]
pub(crate) struct Reception {
    listeners: BTreeMap<Token, (Private<TcpListener>, Door)>,
    /// Since when each of these could not even turn a caller away, because another thread took the
    /// spare.
    stalled: BTreeMap<Token, Instant>,
    /// Tokens rise, so the oldest is the first.
    callers: BTreeMap<Token, Caller>,
    /// Given up for a moment when descriptors run out, so that a caller is turned away and not left
    /// waiting.
    spare: Option<File>,
}

impl Reception {
    pub(crate) fn add(
        &mut self,
        context: &mut Context,
        all: Vec<TcpListener>,
        door: Door,
        spare: File,
    ) {
        self.spare = Some(spare);
        for mut listener in all {
            // Without this the listener is closed, and callers learn that at once.
            if let Ok(token) = context.register(&mut listener, Interest::READABLE) {
                self.listeners.insert(token, (Private::new(listener), door));
            }
        }
    }

    /// Handles an event, if `token` is one of its own.
    pub(crate) fn ready(&mut self, context: &mut Context, token: Token) {
        if self.listeners.contains_key(&token) {
            self.accept(context, token);
        } else {
            self.examine(context, token);
        }
    }

    /// Takes in a few callers, and has the rest reported again, so that a flood starves nobody.
    fn accept(&mut self, context: &mut Context, token: Token) {
        let since = self.stalled.remove(&token);
        for _ in 0..POOL / 8 {
            let (listener, door) = &self.listeners[&token];
            let (accepted, door) = (listener.accept(), *door);
            match accepted {
                // A connection that fails here concerns nobody but its caller.
                Ok((stream, _)) => drop(self.challenge(context, stream, door)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    // The kernel says this before it looks whether anybody is calling.
                    self.spare = None;
                    let accepted = listener.accept();
                    // A caller takes the place of the oldest that is unproven, or is turned away.
                    let placed =
                        accepted.map(|(stream, _)| self.callers.pop_first().map(|_| stream));
                    self.spare = spare().ok();
                    match placed {
                        Ok(Some(stream)) => drop(self.challenge(context, stream, door)),
                        Ok(None) => {}
                        Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                        Err(_) => {
                            self.stalled.insert(token, since.unwrap_or_else(Instant::now));
                            return;
                        }
                    }
                }
                Err(_) => {}
            }
        }
        if let Some((listener, _)) = self.listeners.get_mut(&token) {
            let _ = context.registry.reregister(&mut **listener, token, Interest::READABLE);
        }
    }

    fn challenge(
        &mut self,
        context: &mut Context,
        stream: mio::net::TcpStream,
        door: Door,
    ) -> io::Result<()> {
        let mut socket = Socket::new(stream, context.timeout)?;
        socket.choose_congestion_control();
        let challenge = Challenge::new(farside_link::OFFER, random()?);
        socket.write_record(challenge.as_bytes())?;
        let token = context.register(&mut *socket.stream, Interest::READABLE)?;
        self.callers
            .insert(token, Caller { socket, challenge, door, deadline: Instant::now() + DEADLINE });
        if self.callers.len() > POOL
            && let Some(&oldest) = self.callers.keys().next()
        {
            self.examine(context, oldest);
            self.callers.remove(&oldest);
        }
        Ok(())
    }

    /// Admits or dismisses a caller, if its response has come.
    fn examine(&mut self, context: &Context, token: Token) {
        let Some(caller) = self.callers.get_mut(&token) else { return };
        let Some(response) = caller.socket.read_record::<Response>(|_| Ok(())).transpose() else {
            return;
        };
        let Some(Caller { mut socket, challenge, door, .. }) = self.callers.remove(&token) else {
            return;
        };
        let _ = response.and_then(|response| {
            context.registry.deregister(&mut *socket.stream)?;
            let Ok((origin, welcome)) = challenge.admit(&door.secret, &response) else {
                return socket.write_record(Welcome::BLANK.as_bytes());
            };
            socket.write_record(welcome.as_bytes())?;
            let Some(admit) = door.admit else {
                return farside_link::serve(Box::new(socket), origin);
            };
            admit(socket.stream.convert(), origin);
            Ok(())
        });
    }

    /// Tries each stalled listener again, and says when to do so next. One that stays stalled is
    /// closed, or its callers would wait as for a process that is stopped.
    pub(crate) fn retry(&mut self, context: &mut Context, now: Instant) -> Option<Instant> {
        for (token, since) in self.stalled.clone() {
            self.accept(context, token);
            if now > since + DEADLINE && self.stalled.remove(&token).is_some() {
                self.listeners.remove(&token);
            }
        }
        (!self.stalled.is_empty()).then(|| now + RETRY)
    }

    /// Dismisses those whose time is up, and says when the next one's is.
    pub(crate) fn expire(&mut self, now: Instant) -> Option<Instant> {
        while let Some(oldest) = self.callers.first_entry() {
            if oldest.get().deadline > now {
                return Some(oldest.get().deadline);
            }
            oldest.remove();
        }
        None
    }
}
