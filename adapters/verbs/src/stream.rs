//! Sends and receives on a reliable connection, as an ordered stream of bytes that never blocks.
//!
//! Each message's immediate is the count of bytes that its sender has received, which gives the
//! other end credit. A message with no bytes carries that alone.

use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use crate::completions::Next;
use crate::handle::blank;
use crate::inbox::{Inbox, MESSAGE};
use crate::mailbox::{CREDIT, Interest, Mailbox};
use crate::region::pointer;
use crate::send_queue::{SendQueue, Work};
use crate::{Device, Error, Result, lock, setup};

/// Credit goes back by itself once this much has gathered,
const CREDIT_STEP: u32 = CREDIT / 4;
/// so a few requests that are kept for it are enough.
const RESERVED: u64 = 8;
const REQUESTS: i32 = 64;

/// One end of a connection for messages.
pub struct Stream {
    device: &'static Device,
    pub(crate) end: Arc<End>,
    tag: usize,
    bell: Arc<OwnedFd>,
    /// Counts of bytes, modulo 2^32: sent, and of those known to be received;
    sent: u32,
    granted: u32,
    /// received, and of those made known to the peer.
    received: u32,
    announced: u32,
    /// If the last send found no room in the queue, how far the queue had completed.
    stalled: Option<u64>,
    /// Whether a failed request is known to raise an event.
    watches_failures: bool,
}

/// What the dispatcher shares with a stream.
pub(crate) struct End {
    pub(crate) inbox: &'static Inbox,
    pub(crate) number: u32,
    pub(crate) queue: Mutex<SendQueue>,
}

/// Walks through spans of memory.
struct Cursor<I> {
    spans: I,
    at: *mut u8,
    left: usize,
    done: usize,
}

impl<I: Iterator<Item = (*mut u8, usize)>> Cursor<I> {
    fn new(spans: I) -> Self {
        Self { spans, at: std::ptr::null_mut(), left: 0, done: 0 }
    }

    /// Calls `visit` with the address, distance and length of each part of the next `most` bytes,
    /// and says how many there were.
    #[inline]
    fn advance(&mut self, most: usize, mut visit: impl FnMut(*mut u8, usize, usize)) -> usize {
        let start = self.done;
        while self.done - start < most {
            if self.left == 0 {
                let Some(span) = self.spans.next() else { break };
                (self.at, self.left) = span;
                continue;
            }
            let len = self.left.min(most - (self.done - start));
            visit(self.at, self.done - start, len);
            (self.at, self.left, self.done) =
                (self.at.wrapping_add(len), self.left - len, self.done + len);
        }
        self.done - start
    }
}

impl End {
    pub(crate) fn with_mailbox<T>(&self, with: impl FnOnce(&mut Mailbox) -> T) -> T {
        with(self.inbox.open().mailbox(self.number).expect("a stream keeps its mailbox"))
    }

    /// Fails the stream, after what has arrived so far.
    pub(crate) fn fail(&self, error: &Error) {
        self.inbox.open().collect();
        self.with_mailbox(|mailbox| mailbox.fail(error));
    }

    /// Waits until the peer's device has everything that was sent, or until `deadline`. A socket
    /// delivers its last bytes after it is closed, but a queue pair does not.
    pub(crate) fn linger(&self, deadline: Instant) {
        while self.with_mailbox(|mailbox| mailbox.check().is_ok()) && Instant::now() < deadline {
            let mut queue = lock(&self.queue);
            if queue.reap().is_err() || queue.completed() == queue.issued() {
                return;
            }
            drop(queue);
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
    /// A stream that is not yet connected, and that receives through `inbox`.
    pub(crate) fn new(device: &'static Device, inbox: &'static Inbox) -> Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let bell = Arc::new(bell.map_err(|cause| Error::system("make an eventfd", cause))?);
        let (hardware, tag) = (&device.hardware, device.dispatcher.new_tag());
        let queue = SendQueue::new(hardware, inbox, (REQUESTS, 1), (&hardware.events, tag))?;
        let number = queue.pair.number();
        inbox.open().add(number, Mailbox::new(bell.clone()));
        Ok(Self {
            device,
            end: Arc::new(End { inbox, number, queue: Mutex::new(queue) }),
            tag,
            bell,
            sent: 0,
            granted: 0,
            received: 0,
            announced: 0,
            stalled: None,
            watches_failures: false,
        })
    }

    /// Connects to the process that [accepts](Device::accept) the other end of `socket`. The
    /// stream fails when the socket does.
    pub fn dial(device: &'static Device, socket: TcpStream) -> Result<Self> {
        let stream = Self::new(device, &device.replies)?;
        setup::open(&socket, &device.hardware, setup::OPEN_STREAM, &lock(&stream.end.queue).pair)?;
        stream.tie_to(socket).map(|()| stream)
    }

    pub(crate) fn tie_to(&self, socket: TcpStream) -> Result<()> {
        self.device.watch_stream(self.tag, socket, self.end.clone())
    }

    /// Runs `work` on the send queue. Its failure is the stream's.
    #[inline]
    fn with_queue<T>(end: &End, work: impl FnOnce(&mut SendQueue) -> Result<T>) -> Result<T> {
        let outcome = work(&mut lock(&end.queue));
        outcome.map_err(|error| {
            end.fail(&error);
            end.with_mailbox(|mailbox| mailbox.check()).err().unwrap_or(error)
        })
    }

    fn credit(&self) -> usize {
        CREDIT.saturating_sub(self.sent.wrapping_sub(self.granted)) as usize
    }

    /// Sends as much of `spans` as there is room for, with one doorbell, and says how much that was.
    ///
    /// # Safety
    ///
    /// Each span is an address and a length that may be read during the call.
    pub unsafe fn send(
        &mut self,
        spans: impl Iterator<Item = (*mut u8, usize)> + Clone,
    ) -> Result<usize> {
        let wanted: usize = spans.clone().map(|(_, len)| len).sum();
        if wanted > self.credit() {
            self.end.inbox.open().collect();
            self.granted =
                self.end.with_mailbox(|mailbox| mailbox.check().map(|()| mailbox.granted))?;
        }
        let (allowed, mut cursor) = (wanted.min(self.credit()), Cursor::new(spans));
        self.stalled = None;
        Self::with_queue(&self.end, |queue| {
            queue.reap()?;
            while cursor.done < allowed {
                let len = (allowed - cursor.done).min(MESSAGE as usize);
                let room = (queue.room() > RESERVED).then(|| queue.stage(len as u64, 1));
                let Some(span) = room.flatten() else {
                    self.stalled = Some(queue.completed());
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
        })?;
        self.sent = self.sent.wrapping_add(cursor.done as u32);
        Ok(cursor.done)
    }

    /// Fills `spans` with as much as has arrived, and says how much that was. Once the stream has
    /// failed and nothing is left, this is an error.
    ///
    /// # Safety
    ///
    /// Each span is an address and a length that may be written during the call.
    pub unsafe fn receive(
        &mut self,
        spans: impl Iterator<Item = (*mut u8, usize)>,
    ) -> Result<usize> {
        let (number, mut cursor) = (self.end.number, Cursor::new(spans));
        let mut fill = |bytes: &[u8]| {
            // SAFETY: the caller vouches for the destination.
            cursor.advance(bytes.len(), |to, at, len| unsafe {
                to.copy_from(bytes[at..].as_ptr(), len)
            })
        };
        let mut inbox = self.end.inbox.open();
        inbox.mailbox(number).expect("a stream keeps its mailbox").give(&mut fill);
        // What is next in line goes straight from the device's buffer to the caller's.
        inbox.sort(|to, mailbox, bytes| {
            let next = to == number && mailbox.is_empty();
            mailbox.keep(&bytes[if next { fill(bytes) } else { 0 }..], to != number);
        });
        let mailbox = inbox.mailbox(number).expect("a stream keeps its mailbox");
        self.granted = mailbox.granted;
        if cursor.done == 0 && mailbox.is_empty() {
            mailbox.check()?;
        }
        drop(inbox);

        self.received = self.received.wrapping_add(cursor.done as u32);
        if self.received.wrapping_sub(self.announced) >= CREDIT_STEP {
            // A failure shows at a later call, after the bytes that came before it.
            let _ = self.announce();
        }
        Ok(cursor.done)
    }

    #[cold]
    fn announce(&mut self) -> Result<()> {
        self.announced = self.received;
        Self::with_queue(&self.end, |queue| {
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

    /// Whether the stream has failed.
    pub fn check(&mut self) -> Result<()> {
        Self::with_queue(&self.end, SendQueue::reap)?;
        self.end.with_mailbox(|mailbox| mailbox.check())
    }

    /// Has the [descriptor](Self::descriptor) become readable when what `interest` names comes, or
    /// a failure. Returns false if that is here already, and then the descriptor is readable now.
    pub fn arm(&mut self, interest: Interest) -> bool {
        let mut inbox = self.end.inbox.open();
        inbox.arm(self.end.number, interest);
        let mailbox = inbox.mailbox(self.end.number).expect("a stream keeps its mailbox");
        let arrived = interest.bytes && !mailbox.is_empty() || mailbox.check().is_err();
        self.granted = mailbox.granted;
        drop(inbox);

        // Without credit, the mailbox wakes the thread when some comes.
        let needs_room = interest.room && self.credit() > 0;
        let ready = arrived
            || Self::with_queue(&self.end, |queue| {
                if needs_room || !self.watches_failures {
                    queue.completions.arm(if needs_room { Next::Entry } else { Next::Failure })?;
                    self.watches_failures = !needs_room;
                    queue.reap()?;
                }
                Ok(needs_room && self.stalled != Some(queue.completed()))
            })
            .unwrap_or(true);
        if ready {
            self.end.with_mailbox(Mailbox::wake);
        }
        !ready
    }

    /// What a thread sleeps on, once it has [armed](Self::arm) the stream.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.end.linger(Instant::now() + self.device.hardware.patience);
        self.device.dispatcher.forget(self.tag);
    }
}
