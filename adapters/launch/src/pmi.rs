//! A rank's side of PMI-1.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::str::FromStr;

use rustix::io::retry_on_intr;
use rustix::net::{SendFlags, send};

use crate::Error;
use crate::discovery::Identity;
use crate::membership::Store;
use crate::message::{field, outline};

/// The most bytes that go into one value. Older launchers cut lines off at 1,024 characters,
/// whatever limit they give for a value, and each byte takes two.
const PIECE: usize = 320;

/// The characters of a value that are not its piece: the whole part's length, a colon, and the
/// terminating zero, which a launcher's limit counts.
const OVERHEAD: usize = 22;

/// The most bytes that are read as one reply. Launchers keep theirs to a few thousand.
const LONGEST_LINE: usize = 64 << 10;

/// A client of the launcher. A part is stored in pieces, each as `LENGTH:HEX`, so that a short
/// part costs its readers one request.
#[derive(Debug)]
pub(crate) struct Pmi {
    link: Link,
    rank: usize,
    size: usize,
    /// The name of the job's key-value store.
    store: String,
    piece: usize,
}

impl Pmi {
    pub(crate) fn join(socket: OwnedFd, identity: Identity) -> Result<Self, Error> {
        let mut link = Link(BufReader::new(socket.into()));
        let (rank, size) = match identity {
            Identity::Known { rank, size } => (rank, size),
            Identity::Ticket(ticket) => {
                link.ask(&format!("initack pmiid={ticket}"), "initack")?;
                let size = link.receive("set")?.get("size")?;
                let reply = link.receive("set")?;
                let rank = reply.get("rank")?;
                if rank >= size {
                    return Err(reply.lacks("a rank below the job's size"));
                }
                let _debug_level = link.receive("set")?;
                (rank, size)
            }
        };
        link.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let value_limit: usize = link.ask("get_maxes", "maxes")?.get("vallen_max")?;
        let store = link.ask("get_my_kvsname", "my_kvsname")?.get("kvsname")?;
        let piece = (value_limit.saturating_sub(OVERHEAD) / 2).clamp(1, PIECE);
        Ok(Self { link, rank, size, store, piece })
    }

    fn address(&self, round: u64, rank: usize, index: usize) -> String {
        format!("kvsname={} key=farside-{round}-{rank}-{index}", self.store)
    }

    /// The number and the span of each piece of a part. An empty part has one.
    fn pieces(&self, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
        let piece = self.piece;
        (0..len.max(1)).step_by(piece).map(move |start| start..len.min(start + piece)).enumerate()
    }
}

impl Store for Pmi {
    fn place(&self) -> (usize, usize) {
        (self.rank, self.size)
    }

    fn publish(&mut self, round: u64, part: &[u8]) -> Result<(), Error> {
        for (index, span) in self.pieces(part.len()) {
            let address = self.address(round, self.rank, index);
            let request =
                format!("put {address} value={}:{}", part.len(), hex::encode(&part[span]));
            self.link.ask(&request, "put_result")?;
        }
        self.link.ask("barrier_in", "barrier_out").map(drop)
    }

    fn fetch(&mut self, round: u64, rank: usize, part: &mut [u8]) -> Result<usize, Error> {
        for (index, span) in self.pieces(part.len()) {
            let request = format!("get {}", self.address(round, rank, index));
            let reply = self.link.ask(&request, "get_result")?;
            let value = field(&reply.0, "value").and_then(|value| value.split_once(':'));
            let value = value.and_then(|(len, digits)| Some((len.parse().ok()?, digits)));
            let (len, digits) = value.ok_or_else(|| reply.lacks("value"))?;
            if len != part.len() {
                return Ok(len);
            }
            hex::decode_to_slice(digits, &mut part[span]).map_err(|_| reply.lacks("value"))?;
        }
        Ok(part.len())
    }

    fn finalize(&mut self) -> Result<(), Error> {
        self.link.ask("finalize", "finalize_ack").map(drop)
    }
}

/// The socket to the launcher, of either family.
#[derive(Debug)]
struct Link(BufReader<File>);

impl Link {
    fn ask(&mut self, command: &str, expected: &'static str) -> Result<Reply, Error> {
        let line = format!("cmd={command}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            let sent = retry_on_intr(|| send(self.0.get_ref(), rest, SendFlags::NOSIGNAL))
                .map_err(|errno| broken(errno.into()))?;
            rest = &rest[sent..];
        }
        self.receive(expected)
    }

    fn receive(&mut self, expected: &'static str) -> Result<Reply, Error> {
        let mut line = String::new();
        match self.0.by_ref().take(LONGEST_LINE as u64).read_line(&mut line).map_err(broken)? {
            0 => return Err(Error::Closed),
            LONGEST_LINE => {
                let reply = format!("a line of {LONGEST_LINE} bytes or more");
                return Err(Error::Protocol { expected, reply });
            }
            _ => {}
        }
        let granted = field(&line, "cmd") == Some(expected)
            && field(&line, "rc").is_none_or(|code| code == "0");
        let reply = Reply(line);
        if granted { Ok(reply) } else { Err(reply.lacks(expected)) }
    }
}

fn broken(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Error::Closed,
        _ => Error::Connection(error),
    }
}

struct Reply(String);

impl Reply {
    fn get<T: FromStr>(&self, key: &'static str) -> Result<T, Error> {
        field(&self.0, key).and_then(|value| value.parse().ok()).ok_or_else(|| self.lacks(key))
    }

    fn lacks(&self, expected: &'static str) -> Error {
        Error::Protocol { expected, reply: outline(&self.0) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    /// Why a rank does not join a launcher that sends `replies` over and over.
    fn refusal(replies: &'static str) -> String {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let launcher = std::thread::spawn(move || {
            (0..1 << 16).try_for_each(|_| theirs.write_all(replies.as_bytes()))
        });
        let error = Pmi::join(ours.into(), Identity::Ticket(5)).unwrap_err();
        let _hung_up_or_done = launcher.join().unwrap();
        error.to_string()
    }

    #[test]
    fn a_rank_outside_its_job_is_refused() {
        let error = refusal("cmd=initack\ncmd=set size=2\ncmd=set rank=2\ncmd=set debug=0\n");
        assert!(error.contains("a rank below the job's size"), "{error}");
    }

    #[test]
    fn a_reply_without_an_end_is_refused() {
        let error = refusal("cmd=initack and then more than a launcher would ever have to say ");
        assert!(error.contains("a line of 65536 bytes or more"), "{error}");
    }
}
