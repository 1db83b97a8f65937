//! A rank's side of PMI-1.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use rustix::io::retry_on_intr;
use rustix::net::{SendFlags, send};

use crate::Error;
use crate::discovery::{Identity, find_launcher};
use crate::message::field;

/// The most bytes that go into one value. Older launchers cut lines off at 1,024 characters,
/// whatever limit they give for a value, and each byte takes two.
const PIECE: usize = 256;

/// This process's membership of a job.
///
/// Dropping it without [`finalize`](Self::finalize) tells the launcher that this rank is failing.
/// MPICH's `mpiexec` then ends the job.
#[derive(Debug)]
pub struct Pmi {
    link: Link,
    rank: usize,
    size: usize,
    /// The name of the job's key-value store.
    store: String,
    piece: usize,
    /// All-gathers so far. A key may be written only once, so each uses keys of its own.
    round: u64,
}

impl Pmi {
    /// Joins the job that a launcher started this process in, or returns `None` if none did.
    ///
    /// A wrapper script between launcher and program is fine if it leaves descriptors open. A
    /// process started by a rank that has joined is not a rank, and gets `None`.
    ///
    /// # Errors
    ///
    /// If this process has joined before, or is one of several started by a launcher that does
    /// not speak PMI-1, or the launcher does not answer as it should.
    pub fn connect() -> Result<Option<Self>, Error> {
        static JOINED: Mutex<bool> = Mutex::new(false);
        let mut joined = JOINED.lock().unwrap_or_else(PoisonError::into_inner);
        if *joined {
            return Err(Error::AlreadyJoined);
        }
        let Some((socket, identity)) = find_launcher()? else { return Ok(None) };
        *joined = true;

        let mut link = Link(BufReader::new(socket.into()));
        let (rank, size) = match identity {
            Identity::Known { rank, size } => (rank, size),
            Identity::Ticket(ticket) => {
                link.ask(&format!("initack pmiid={ticket}"), "initack")?;
                let size = link.receive("set")?.get("size")?;
                let rank = link.receive("set")?.get("rank")?;
                let _debug_level = link.receive("set")?;
                (rank, size)
            }
        };
        link.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let value_limit: usize = link.ask("get_maxes", "maxes")?.get("vallen_max")?;
        let store = link.ask("get_my_kvsname", "my_kvsname")?.get("kvsname")?;
        // The limit counts a terminating zero.
        let piece = (value_limit.saturating_sub(1) / 2).clamp(1, PIECE);
        Ok(Some(Self { link, rank, size, store, piece, round: 0 }))
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks in the job.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Fills `all` with every rank's `mine`, in rank order. Every rank must call it, with parts of
    /// one length; with empty parts it is a barrier.
    ///
    /// # Errors
    ///
    /// If the lengths do not match, or the job ends first.
    pub fn all_gather(&mut self, mine: &[u8], all: &mut [u8]) -> Result<(), Error> {
        let part = mine.len();
        if part.checked_mul(self.size) != Some(all.len()) {
            return Err(Error::GatherRoom { part, ranks: self.size, room: all.len() });
        }
        self.round += 1;
        self.put("length", &part.to_string())?;
        for (index, piece) in mine.chunks(self.piece).enumerate() {
            self.put(&index.to_string(), &hex::encode(piece))?;
        }
        self.link.ask("barrier_in", "barrier_out")?;
        for rank in 0..self.size {
            let theirs = self.get(rank, "length")?.get("value")?;
            if theirs != part {
                return Err(Error::GatherLength { rank, theirs, mine: part });
            }
            for (index, piece) in all[rank * part..][..part].chunks_mut(self.piece).enumerate() {
                let reply = self.get(rank, &index.to_string())?;
                hex::decode_to_slice(reply.get::<String>("value")?, piece)
                    .map_err(|_| reply.lacks("value"))?;
            }
        }
        Ok(())
    }

    /// Leaves the job in good order, without waiting for other ranks.
    ///
    /// # Errors
    ///
    /// If the launcher has gone, or is ending the job.
    pub fn finalize(mut self) -> Result<(), Error> {
        self.link.ask("finalize", "finalize_ack").map(drop)
    }

    fn put(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let request = format!("put {} value={value}", self.address(self.rank, name));
        self.link.ask(&request, "put_result").map(drop)
    }

    fn get(&mut self, rank: usize, name: &str) -> Result<Reply, Error> {
        self.link.ask(&format!("get {}", self.address(rank, name)), "get_result")
    }

    fn address(&self, rank: usize, name: &str) -> String {
        format!("kvsname={} key=farside-{}-{rank}-{name}", self.store, self.round)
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
        if self.0.read_line(&mut line).map_err(broken)? == 0 {
            return Err(Error::Closed);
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
        Error::Protocol { expected, reply: self.0.trim_end().to_owned() }
    }
}
