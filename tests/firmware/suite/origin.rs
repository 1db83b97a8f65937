//! An origin that writes the core's records by hand, on a ring or on a socket.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use farside_core::engine::{Batch, Control, Notice};
use farside_core::handshake::{Challenge, Secret, Welcome};
use farside_core::transfer::{Action, Piece};
use farside_core::window::Handle;
use farside_core::wire::Writer;
use farside_emulator::Emulator;
use farside_nic::Attachment;
use zerocopy::{FromZeros, IntoBytes};

/// How long anything that must happen may take.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `ready` gives something.
pub fn until<T>(what: &str, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = ready()? {
            return Ok(value);
        }
        ensure!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// A connection to the emulated device that has said nothing.
pub fn connect(emulator: &Emulator) -> Result<TcpStream> {
    let Some(address) = emulator.address() else { bail!("the image has no network") };
    let socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// Reads a record of the handshake.
pub fn record<T: zerocopy::FromBytes + FromZeros + IntoBytes>(socket: &mut TcpStream) -> Result<T> {
    let mut record = T::new_zeroed();
    socket.read_exact(record.as_mut_bytes())?;
    Ok(record)
}

/// Whether the device has hung up, with nothing more to say.
pub fn is_closed(socket: &mut TcpStream) -> bool {
    socket
        .read(&mut [0])
        .map_or_else(|error| error.kind() == ErrorKind::ConnectionReset, |len| len == 0)
}

pub enum Way {
    Ring(Arc<Attachment>),
    Socket(TcpStream),
}

pub struct Origin {
    pub way: Way,
    engine: farside_core::engine::Origin<128>,
    requests: Vec<u8>,
    written: usize,
    replies: Vec<u8>,
}

impl Origin {
    pub fn new(way: Way) -> Self {
        Self {
            way,
            engine: Default::default(),
            requests: vec![0; 1 << 16],
            written: 0,
            replies: Vec::new(),
        }
    }

    /// Connects as the origin `name`, and proves `secret`.
    pub fn dial(emulator: &Emulator, secret: &Secret, name: u64) -> Result<Self> {
        let mut socket = connect(emulator)?;
        let challenge: Challenge = record(&mut socket)?;
        let response = challenge.respond(secret, name, [name as u8; 16])?;
        socket.write_all(response.as_bytes())?;
        challenge.confirm(secret, &response, &record::<Welcome>(&mut socket)?)?;
        Ok(Self::new(Way::Socket(socket)))
    }

    pub fn add(
        &mut self,
        add: impl FnOnce(&mut farside_core::engine::Origin<128>, &mut Batch<'_>),
    ) -> &mut Self {
        let mut batch =
            Batch { requests: Writer::new(&mut self.requests, self.written), reply_room: 0 };
        add(&mut self.engine, &mut batch);
        self.written = batch.requests.written();
        self
    }

    pub fn control(&mut self, window: Handle, control: Control) -> &mut Self {
        self.add(|_, batch| assert!(batch.control(window, control)))
    }

    /// Adds one record. The piece's result must outlast the next [`finish`](Self::finish).
    pub unsafe fn operate(&mut self, window: Handle, action: Action, piece: Piece) -> &mut Self {
        let mut cutter = piece.cut(action.unit());
        self.add(|engine, batch| {
            // SAFETY: the caller's promise, passed on.
            let added = unsafe { engine.send(batch, window, action, &mut cutter, true, &()) };
            assert!(added);
        });
        assert!(cutter.next_byte().is_none(), "the piece fits one record");
        self
    }

    pub fn put(&mut self, window: Handle, offset: u64, data: &[u8]) -> &mut Self {
        let piece =
            Piece::contiguous(offset, data.len() as u64, data.as_ptr(), std::ptr::null_mut());
        // SAFETY: a put has no result.
        unsafe { self.operate(window, Action::PUT, piece) }
    }

    /// Sends what has been added, all at once, and waits for the fetches and for so many notices.
    pub fn finish(&mut self, count: usize) -> Result<Vec<Notice>> {
        let requests = &self.requests[..std::mem::take(&mut self.written)];
        match &mut self.way {
            Way::Ring(ring) => {
                // SAFETY: the span is borrowed.
                let sent = unsafe { ring.send([(requests.as_ptr(), requests.len())])? };
                ensure!(sent == requests.len());
            }
            Way::Socket(socket) => socket.write_all(requests)?,
        }
        let (mut notices, mut bytes) = (Vec::new(), vec![0; 1 << 16]);
        while notices.len() < count || self.engine.fetching() != 0 {
            let len = match &mut self.way {
                Way::Ring(ring) => until("a reply came", || {
                    // SAFETY: the span is borrowed.
                    Ok(Some(unsafe { ring.receive([(bytes.as_mut_ptr(), bytes.len())])? })
                        .filter(|&len| len != 0))
                })?,
                Way::Socket(socket) => socket.read(&mut bytes)?,
            };
            ensure!(len != 0, "the device has hung up");
            self.replies.extend(&bytes[..len]);
            let read = self.engine.receive(&self.replies, &(), |_, notice| notices.push(notice))?;
            self.replies.drain(..read);
        }
        Ok(notices)
    }

    /// Flushes, and gives the first notice.
    pub fn flush(&mut self, window: Handle) -> Result<Notice> {
        let mut notices = self.control(window, Control::Flush).finish(1)?;
        while !notices.iter().any(|notice| matches!(notice, Notice::Flushed | Notice::Dropped)) {
            notices.extend(self.finish(1)?);
        }
        Ok(notices[0])
    }
}
