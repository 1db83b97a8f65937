//! PMI-1 in both directions: a launcher's replies to a rank, and ranks' requests to the launcher.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use crate::input::Input;
use crate::message::outline;
use crate::pmi::Pmi;
use crate::server::{Action, Server};
use discovery::Identity;
use membership::Store;

/// What `pmi.rs` takes from the module of this name.
pub(crate) mod discovery {
    pub(crate) enum Identity {
        Known { rank: usize, size: usize },
        Ticket(usize),
    }
}

/// Likewise.
pub(crate) mod membership {
    use crate::Error;

    pub(crate) trait Store {
        fn place(&self) -> (usize, usize);
        fn publish(&mut self, round: u64, part: &[u8]) -> Result<(), Error>;
        fn fetch(&mut self, round: u64, rank: usize, part: &mut [u8]) -> Result<usize, Error>;
        fn finalize(&mut self) -> Result<(), Error>;
    }
}

#[rustfmt::skip]
const WORDS: &[&str] = &[
    " ", " ", "=", ":", "\n", "cmd=", " rc=", " value=", " key=", " exitcode=", " pmi_version=", "init",
    "put", "get", "barrier_in", "finalize", "abort", "get_maxes", "c0de", "-1",
];

/// Neither end panics, and a rank that has joined is one of its job's.
pub fn fuzz(data: &[u8]) {
    let input = &mut Input(data);
    if let Err(error) = rank(input) {
        assert!(!error.to_string().is_empty());
    }
    let mut server = Server::new(2);
    while !input.is_spent() {
        let request = [&b"cmd="[..], &input.text(WORDS, 8)].concat();
        for request in String::from_utf8_lossy(&request).lines() {
            if let Action::Reply(reply) = server.handle(input.below(2), request) {
                assert_eq!(reply.find('\n'), Some(reply.len() - 1), "a reply is one line");
            }
            assert!(outline(request).len() <= request.len() + 4 && server.stages().len() == 2);
        }
    }
}

fn rank(input: &mut Input<'_>) -> Result<(), crate::Error> {
    let (ticket, len, limit) = (input.once_in(2), input.below(12), input.number(60));
    let piece = (limit.saturating_sub(22) / 2).clamp(1, 320) as usize;
    let mut script = Vec::new();
    if ticket {
        let [size, rank] = [input.number(4), input.number(2)];
        script.push(format!("initack\ncmd=set size={size}\ncmd=set rank={rank}\ncmd=set debug=0"));
    }
    script.push(format!("response_to_init rc=0\ncmd=maxes vallen_max={limit}"));
    script.push("my_kvsname kvsname=job".into());
    let pieces = || (0..len.max(1)).step_by(piece).map(|start| piece.min(len - start));
    script.extend(pieces().map(|_| "put_result rc=0".into()).chain(["barrier_out".into()]));
    script.extend(pieces().map(|bytes| format!("get_result value={len}:{}", "c0".repeat(bytes))));
    script.push("finalize_ack".into());

    let (ours, mut theirs) = UnixStream::pair().expect("a pair of sockets");
    // Nobody reads the requests, so a full socket must fail and not block.
    ours.set_nonblocking(true).expect("a flag");
    let lines = script.into_iter().flat_map(|line| {
        let mut line = format!("cmd={line}").into_bytes();
        match input.below(32) {
            31 => line = input.text(WORDS, 8),
            30 => line.extend(input.text(WORDS, 8)),
            29 => _ = input.damage(&mut line),
            _ => {}
        }
        line.into_iter().chain(*b"\n")
    });
    theirs.write_all(&lines.collect::<Vec<_>>()).expect("the script fits");
    theirs.shutdown(Shutdown::Write).expect("the socket is open");

    let identity = if ticket { Identity::Ticket(5) } else { Identity::Known { rank: 0, size: 1 } };
    let mut pmi = Pmi::join(ours.into(), identity)?;
    let (rank, size) = pmi.place();
    assert!(rank < size, "joined as rank {rank} of {size}");
    pmi.publish(1, &vec![0xc0; len])?;
    pmi.fetch(1, 0, &mut vec![0; len])?;
    pmi.finalize()
}
