//! What two processes say on a connection's socket. The end that dialled asks, and the other's
//! dispatcher answers.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytemuck::{Pod, Zeroable};
use farside_core::ErrorClass;
use farside_core::collective::Fate;
use farside_link::fate;
use farside_tcp::Timeout;

use crate::device::Hardware;
use crate::queue_pair::{Details, QueuePair};
use crate::{Error, Key, Result};

/// The version of this exchange and of a stream's messages.
const VERSION: u32 = 1;

pub(crate) const OPEN_STREAM: u32 = 1;
pub(crate) const OPEN_PATH: u32 = 2;
pub(crate) const FIND_KEY: u32 = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Question {
    version: u32,
    pub(crate) subject: u32,
    pub(crate) details: Details,
    pub(crate) address: u64,
    pub(crate) window: u32,
    padding: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Answer {
    /// If this is not 0, only the refusal counts. Those three fields are the same in every version.
    refusal_len: u32,
    refusal_class: u32,
    refusal: [u8; 512],
    details: Details,
    key: Key,
}

/// A record that may arrive in parts.
pub(crate) struct Partial<T> {
    record: T,
    filled: usize,
}

impl<T: Pod> Partial<T> {
    pub(crate) fn new() -> Self {
        Self { record: T::zeroed(), filled: 0 }
    }

    /// Reads on, and gives the record if that completes it.
    pub(crate) fn read(&mut self, mut socket: &TcpStream) -> Result<Option<T>> {
        use io::ErrorKind::{Interrupted, UnexpectedEof, WouldBlock};
        match socket.read(&mut bytemuck::bytes_of_mut(&mut self.record)[self.filled..]) {
            Ok(0) => return Err(gone(UnexpectedEof.into())),
            Ok(count) => self.filled = (self.filled + count) % size_of::<T>(),
            Err(cause) if matches!(cause.kind(), WouldBlock | Interrupted) => return Ok(None),
            Err(cause) => return Err(gone(cause)),
        }
        Ok((self.filled == 0).then_some(self.record))
    }
}

impl Answer {
    pub(crate) fn new(outcome: &Result<(Details, Key)>) -> Self {
        let mut answer = Self::zeroed();
        match outcome {
            Ok(found) => (answer.details, answer.key) = *found,
            Err(error) => {
                let written = (&mut answer.refusal[..]).write(error.to_string().as_bytes());
                (answer.refusal_len, answer.refusal_class) =
                    (written.unwrap_or(1) as u32, error.class() as u32);
            }
        }
        answer
    }

    fn check(&self) -> Result<&Self> {
        if self.refusal_len == 0 {
            return Ok(self);
        }
        let text = String::from_utf8_lossy(
            self.refusal.get(..self.refusal_len as usize).unwrap_or_default(),
        );
        let class = ErrorClass::ALL.get(self.refusal_class as usize).unwrap_or(&ErrorClass::Other);
        Err(Error::new(*class, format_args!("it refuses: {text}")))
    }

    /// Connects `pair` to the one that the peer has made for it.
    ///
    /// The peer is ready to receive before it answers, and sends only when it has been sent
    /// something. So no packet meets a pair that is not ready.
    pub(crate) fn connect(&self, hardware: &Hardware, pair: &QueuePair) -> Result<()> {
        pair.connect(hardware, &self.check()?.details)
    }
}

impl Question {
    fn about(subject: u32) -> Self {
        Self { version: VERSION, subject, ..Self::zeroed() }
    }

    /// Asks the peer to make the other end of `pair`.
    pub(crate) fn open(subject: u32, pair: &QueuePair) -> Self {
        Self { details: pair.details, ..Self::about(subject) }
    }

    pub(crate) fn check_version(&self) -> Result<()> {
        if self.version == VERSION {
            return Ok(());
        }
        let message =
            format!("it speaks version {VERSION} of the verbs route, not {}", self.version);
        Err(Error::new(ErrorClass::Other, message))
    }
}

/// The error for a socket that has closed or failed. Its class is `ProcFailed` only if the peer's
/// process has ended.
pub(crate) fn gone(cause: io::Error) -> Error {
    match cause.kind() {
        _ if fate(&cause) == Fate::Died => {
            Error::new(ErrorClass::ProcFailed, "it has closed the connection")
        }
        io::ErrorKind::TimedOut => {
            Error::new(ErrorClass::Unreachable, "its host does not answer (see FARSIDE_TIMEOUT)")
        }
        _ => Error::new(ErrorClass::Unreachable, cause),
    }
}

/// Has the socket fail if the peer's host leaves its keep-alive probes unanswered. A stopped peer's
/// kernel still answers them, and so little is said that its window never shuts.
pub(crate) fn prepare(socket: &TcpStream, hardware: &Hardware, blocking: bool) -> Result<()> {
    let silence = Timeout(hardware.patience).silence().as_millis().min(i32::MAX as u128) as u32;
    rustix::net::sockopt::set_tcp_user_timeout(socket, silence)
        .map_err(io::Error::from)
        .and_then(|()| socket.set_nodelay(true))
        .and_then(|()| socket.set_nonblocking(!blocking))
        .map_err(gone)
}

/// Only one record is ever on its way, so the socket has room.
pub(crate) fn write(mut socket: &TcpStream, record: &impl Pod) -> Result<()> {
    // std sends with MSG_NOSIGNAL, so a closed socket raises no signal in a C program.
    socket.write_all(bytemuck::bytes_of(record)).map_err(gone)
}

/// Waits for as long as the peer lives, on a socket that blocks.
fn ask(mut socket: &TcpStream, question: Question) -> Result<Answer> {
    write(socket, &question)?;
    let mut answer = Answer::zeroed();
    socket.read_exact(bytemuck::bytes_of_mut(&mut answer)).map(|()| answer).map_err(gone)
}

pub(crate) fn open_path(socket: &TcpStream, hardware: &Hardware, pair: &QueuePair) -> Result<()> {
    prepare(socket, hardware, true)?;
    ask(socket, Question::open(OPEN_PATH, pair))?.connect(hardware, pair)
}

pub(crate) fn find_key(socket: &TcpStream, window: u32, address: u64) -> Result<Key> {
    Ok(ask(socket, Question { window, address, ..Question::about(FIND_KEY) })?.check()?.key)
}
