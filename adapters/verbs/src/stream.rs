//! Sends and receives on a reliable connection, as an ordered stream of bytes that never blocks.
//!
//! Each message's immediate is the count of bytes that its sender has received, which gives the
//! other end credit. A message with no bytes carries that alone.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use farside_core::ErrorClass;
use farside_link::{Channel, Interest, Span, Watcher};

use crate::handle::blank;
use crate::inbox::{Inbox, MESSAGE};
use crate::mailbox::{CREDIT, Mailbox, Obstacle};
use crate::region::pointer;
use crate::send_queue::{SendQueue, Work};
use crate::{Device, Error, Result, lock};

/// Credit goes back by itself once this much has gathered,
const CREDIT_STEP: u32 = CREDIT / 4;
/// so a few requests that are kept for it are enough.
const RESERVED: u64 = 8;
const REQUESTS: i32 = 64;

/// One end of a connection for messages.
pub struct Stream {
    device: &'static Device,
    pub(crate) end: Arc<End>,
    /// Its socket's, in the dispatcher.
    pub(crate) tag: usize,
    /// Counts of bytes, modulo 2^32: sent, and of those known to be received;
    sent: u32,
    granted: u32,
    /// received, and of those made known to the peer.
    received: u32,
    announced: u32,
    /// Whether the mailbox has been told of an obstacle to sending.
    blocked: bool,
}

/// What the dispatcher shares with a stream. A thread may take the queue's lock while it has the
/// inbox, but never the other way round.
pub(crate) struct End {
    inbox: &'static Inbox,
    number: u32,
    pub(crate) queue: Arc<Mutex<SendQueue>>,
}

/// Walks through spans.
struct Cursor<'a> {
    spans: &'a [Span],
    /// How much of the first is behind, and how much of all.
    within: usize,
    done: usize,
}

impl<'a> Cursor<'a> {
    fn new(spans: &'a [Span]) -> Self {
        Self { spans, within: 0, done: 0 }
    }

    /// Calls `visit` with the address, distance and length of each part of the next `most` bytes,
    /// and says how many there were.
    #[inline]
    fn advance(&mut self, most: usize, mut visit: impl FnMut(*mut u8, usize, usize)) -> usize {
        let mut passed = 0;
        while let (Some(span), true) = (self.spans.first(), passed < most) {
            let len = (span.len - self.within).min(most - passed);
            visit(span.start.wrapping_add(self.within), passed, len);
            (self.within, passed) = (self.within + len, passed + len);
            if self.within == span.len {
                (self.spans, self.within) = (&self.spans[1..], 0);
            }
        }
        self.done += passed;
        passed
    }
}

/// A failure as a channel reports it, where the kind tells a dead peer from one out of reach.
pub(crate) fn channel_error(error: Error) -> io::Error {
    let died = error.class() == ErrorClass::ProcFailed;
    io::Error::new(if died { io::ErrorKind::ConnectionReset } else { io::ErrorKind::Other }, error)
}

fn moved(len: usize) -> io::Result<usize> {
    if len == 0 { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(len) }
}

impl End {
    #[inline]
    fn with_mailbox<T>(&self, with: impl FnOnce(&mut Mailbox) -> T) -> T {
        self.inbox.open().with(self.number, with).expect("a stream keeps its mailbox")
    }

    /// Runs `work` on the send queue. Its failure is the stream's, unless that had one before.
    #[inline]
    fn with_queue<T>(&self, work: impl FnOnce(&mut SendQueue) -> Result<T>) -> Result<T> {
        let outcome = work(&mut lock(&self.queue));
        outcome.map_err(|error| {
            self.fail(&error);
            self.with_mailbox(|mailbox| mailbox.check()).err().unwrap_or(error)
        })
    }

    /// Fails the stream, after what has arrived so far.
    pub(crate) fn fail(&self, error: &Error) {
        self.inbox.open().collect();
        self.with_mailbox(|mailbox| mailbox.fail(error));
    }

    /// Waits until the peer's device has everything that was sent, or until `deadline`. A socket
    /// delivers its last bytes after it is closed, but a queue pair does not.
    pub(crate) fn linger(&self, deadline: Instant) {
        let busy =
            |queue: &mut SendQueue| queue.reap().map(|()| queue.completed() < queue.issued());
        while self.with_mailbox(|mailbox| mailbox.check()).and_then(|()| self.with_queue(busy))
            == Ok(true)
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        lock(&self.queue).pair.close();
        self.inbox.open().remove(self.number);
    }
}

impl Stream {
    /// A stream that is not yet connected.
    pub(crate) fn new(device: &'static Device) -> Result<Self> {
        let Device { hardware, inbox, dispatcher } = device;
        let queue = SendQueue::new(hardware, inbox, (REQUESTS, 1), &hardware.events)?;
        let (number, queue) = (queue.pair.number(), Arc::new(Mutex::new(queue)));
        inbox.open().add(number, Mailbox::new(Arc::clone(&queue)));
        Ok(Self {
            device,
            end: Arc::new(End { inbox, number, queue }),
            tag: dispatcher.new_tag(),
            sent: 0,
            granted: 0,
            received: 0,
            announced: 0,
            blocked: false,
        })
    }

    fn credit(&self) -> usize {
        CREDIT.saturating_sub(self.sent.wrapping_sub(self.granted)) as usize
    }

    #[cold]
    fn announce(&mut self) -> Result<()> {
        self.announced = self.received;
        self.end.with_queue(|queue| {
            // The peer has received the earlier credits, or it could not have sent this much. So
            // only acknowledgements can be missing, which need nothing of its processor.
            while queue.reap().map(|()| queue.room() == 0)? {
                std::thread::yield_now();
            }
            // SAFETY: the span is empty.
            unsafe { queue.push(Work::Send { immediate: self.received }, blank()) };
            queue.ring()
        })
    }
}

impl Channel for Stream {
    /// However many messages that takes, it is one doorbell.
    unsafe fn send(&mut self, data: &[Span]) -> io::Result<usize> {
        let wanted: usize = data.iter().map(|span| span.len).sum();
        if wanted > self.credit() {
            let granted = |mailbox: &mut Mailbox| mailbox.check().map(|()| mailbox.granted);
            self.granted = self.end.with_mailbox(granted).map_err(channel_error)?;
        }
        let (allowed, mut cursor) = (wanted.min(self.credit()), Cursor::new(data));
        let mut obstacle = (allowed < wanted).then_some(Obstacle::Credit { granted: self.granted });
        let sent = self.end.with_queue(|queue| {
            queue.reap()?;
            while cursor.done < allowed {
                let len = (allowed - cursor.done).min(MESSAGE as usize);
                let room = (queue.room() > RESERVED).then(|| queue.stage(len as u64, 1));
                let Some(span) = room.flatten() else {
                    obstacle = Some(Obstacle::Queue { completed: queue.completed() });
                    break;
                };
                // SAFETY: the caller vouches for the source, and the span is the request's own.
                unsafe {
                    cursor
                        .advance(len, |from, at, len| pointer(&span).add(at).copy_from(from, len));
                    queue.push(Work::Send { immediate: self.received }, span);
                }
                self.announced = self.received;
            }
            queue.ring()
        });
        sent.map_err(channel_error)?;
        if std::mem::replace(&mut self.blocked, obstacle.is_some()) || self.blocked {
            self.end.with_mailbox(|mailbox| mailbox.obstacle = obstacle);
        }
        self.sent = self.sent.wrapping_add(cursor.done as u32);
        moved(cursor.done)
    }

    unsafe fn receive(&mut self, room: &[Span]) -> io::Result<usize> {
        let (number, mut cursor) = (self.end.number, Cursor::new(room));
        let mut fill = |bytes: &[u8]| {
            // SAFETY: the caller vouches for the destination.
            cursor.advance(bytes.len(), |to, at, len| unsafe {
                to.copy_from(bytes[at..].as_ptr(), len)
            })
        };
        let mut inbox = self.end.inbox.open();
        inbox.with(number, |mailbox| mailbox.give(&mut fill));
        // What is next in line goes straight from the device's buffer to the caller's.
        inbox.sort(|to, mailbox, bytes| {
            let next = to == number && mailbox.is_empty();
            mailbox.keep(&bytes[if next { fill(bytes) } else { 0 }..]);
        });
        let health = inbox.with(number, |mailbox| {
            self.granted = mailbox.granted;
            if cursor.done == 0 { mailbox.check() } else { Ok(()) }
        });
        drop(inbox);
        health.transpose().map_err(channel_error)?;

        self.received = self.received.wrapping_add(cursor.done as u32);
        if self.received.wrapping_sub(self.announced) >= CREDIT_STEP {
            // A failure shows at a later call, after the bytes that came before it.
            let _ = self.announce();
        }
        moved(cursor.done)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn want(&mut self, watcher: Watcher, interest: Interest) {
        self.end.with_mailbox(|mailbox| mailbox.wanted = Some((watcher, interest)));
    }

    /// A failed send makes the stream ready, and so is reported behind the bytes that have come.
    fn check(&mut self) -> io::Result<()> {
        let _ = self.end.with_queue(SendQueue::reap);
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.end.with_mailbox(|mailbox| mailbox.wanted = None);
        self.end.linger(Instant::now() + self.device.hardware.patience);
        let failed = self.end.with_mailbox(|mailbox| mailbox.check()).is_err();
        self.device.dispatcher.forget(self.tag, failed);
    }
}
