//! What two processes say on a connection's socket. The end that dialled asks, and the other's
//! dispatcher answers.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytemuck::{Pod, Zeroable};
use farside_core::ErrorClass;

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

/// It is followed by `refusal_len` bytes of text.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Answer {
    refusal_len: u32,
    refusal_class: u32,
    pub(crate) details: Details,
    pub(crate) key: Key,
}

impl Question {
    fn about(subject: u32) -> Self {
        Self { version: VERSION, subject, ..Self::zeroed() }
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

/// The error for a peer whose socket has closed or failed.
pub(crate) fn gone(cause: io::Error) -> Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match cause.kind() {
        UnexpectedEof | ConnectionReset | BrokenPipe => {
            Error::new(ErrorClass::ProcFailed, "it has closed the connection")
        }
        _ => Error::new(ErrorClass::ProcFailed, cause),
    }
}

fn write(mut socket: &TcpStream, bytes: &[u8]) -> Result<()> {
    // std sends with MSG_NOSIGNAL, so a closed socket raises no signal in a C program.
    socket.write_all(bytes).map_err(gone)
}

/// Waits for as long as the peer lives, on a socket that blocks.
fn ask(mut socket: &TcpStream, question: Question) -> Result<Answer> {
    write(socket, bytemuck::bytes_of(&question))?;
    let mut answer = Answer::zeroed();
    socket.read_exact(bytemuck::bytes_of_mut(&mut answer)).map_err(gone)?;
    if answer.refusal_len == 0 {
        return Ok(answer);
    }
    let mut text = Vec::new();
    socket.take(answer.refusal_len.into()).read_to_end(&mut text).map_err(gone)?;
    let class = ErrorClass::ALL.get(answer.refusal_class as usize).unwrap_or(&ErrorClass::Other);
    Err(Error::new(*class, format_args!("it refuses: {}", String::from_utf8_lossy(&text))))
}

/// Has the peer make the other end of `pair` for `subject`, and connects the two.
///
/// The peer is ready to receive before it answers, and sends only when it has been sent something.
/// So no packet meets a pair that is not ready.
pub(crate) fn open(
    socket: &TcpStream,
    hardware: &Hardware,
    subject: u32,
    pair: &QueuePair,
) -> Result<()> {
    socket.set_nonblocking(false).and_then(|()| socket.set_nodelay(true)).map_err(gone)?;
    let answer = ask(socket, Question { details: pair.details, ..Question::about(subject) })?;
    pair.connect(hardware, &answer.details)
}

pub(crate) fn find_key(socket: &TcpStream, window: u32, address: u64) -> Result<Key> {
    Ok(ask(socket, Question { window, address, ..Question::about(FIND_KEY) })?.key)
}

/// Answers the one question that is open. It is short, so the socket has room.
pub(crate) fn answer(socket: &TcpStream, outcome: Result<(Details, Key)>) -> Result<()> {
    let mut answer = Answer::zeroed();
    let mut text = String::new();
    match outcome {
        Ok(found) => (answer.details, answer.key) = found,
        Err(error) => (text, answer.refusal_class) = (error.to_string(), error.class() as u32),
    }
    answer.refusal_len = text.len() as u32;
    write(socket, &[bytemuck::bytes_of(&answer), text.as_bytes()].concat())
}
