//! One end of a channel, with a buffer for each direction.

use std::io::{self, ErrorKind};

use crate::reactor::{self, Interest, Source};
use crate::{Channel, Span, Watcher, stats};

/// The largest batch. It stays in the cache between the engine's copy and the kernel's.
pub(crate) const CAPACITY: usize = 64 << 10;

/// How much a read takes until one has shown that more is coming. The start of a stream that it
/// takes in is copied twice.
const FIRST_READ: usize = 16 << 10;

/// Bytes on their way through. Its pages are touched only as far as it has been filled.
pub(crate) struct Buffer {
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Buffer {
    pub(crate) fn new(len: usize) -> Self {
        Self { bytes: vec![0; len].into(), start: 0, end: 0 }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.end == 0
    }

    #[inline(always)]
    pub(crate) fn room(&self) -> usize {
        self.bytes.len() - self.end
    }

    #[inline(always)]
    pub(crate) fn pending(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    #[inline(always)]
    pub(crate) fn consume(&mut self, len: usize) {
        self.start += len;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
    }

    /// Lets `fill` add at most `most` bytes. It gets the buffer, and the length that it has and updates.
    #[inline(always)]
    pub(crate) fn fill<T>(
        &mut self,
        most: usize,
        fill: impl FnOnce(&mut [u8], &mut usize) -> T,
    ) -> T {
        let limit = self.end + most.min(self.room());
        fill(&mut self.bytes[..limit], &mut self.end)
    }
}

/// How many bytes a call on a channel moved, or `None` if it has to wait.
fn moved(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    match outcome {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Ok(len) => Ok(Some(len)),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error),
    }
}

/// Calls `call` with those of `spans` that are not empty.
#[inline(always)]
fn with_filled<const N: usize, T>(spans: [Span; N], call: impl FnOnce(&[Span]) -> T) -> T {
    let (mut filled, mut count) = ([Span::EMPTY; N], 0);
    for span in spans.into_iter().filter(|span| span.len != 0) {
        (filled[count], count) = (span, count + 1);
    }
    call(&filled[..count])
}

/// A channel that the reactor watches for as long as this lives.
pub(crate) struct Port {
    channel: Box<dyn Channel>,
    source: &'static Source,
    interest: Interest,
    /// Whether it is polled for reading without epoll.
    hot: bool,
    pub(crate) inbox: Buffer,
    /// Whether the last read filled the inbox as far as it was allowed to.
    eager: bool,
}

impl Port {
    pub(crate) fn open(mut channel: Box<dyn Channel>, source: &'static Source) -> io::Result<Self> {
        match channel.descriptor() {
            Some(descriptor) => reactor::watch(descriptor, source)?,
            None => channel.want(Watcher(source), Interest::IN),
        }
        let inbox = Buffer::new(2 * CAPACITY);
        Ok(Self { channel, source, interest: Interest::IN, hot: false, inbox, eager: false })
    }

    pub(crate) fn check(&mut self) -> io::Result<()> {
        self.channel.check()
    }

    pub(crate) fn set_hot(&mut self, hot: bool) -> io::Result<()> {
        self.hot = hot;
        self.channel.set_hot(hot).and_then(|()| self.rewatch())
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.interest == Interest::OUT
    }

    /// Chooses what the reactor reports.
    #[inline]
    pub(crate) fn want(&mut self, interest: Interest) -> io::Result<()> {
        if std::mem::replace(&mut self.interest, interest) == interest {
            Ok(())
        } else {
            self.rewatch()
        }
    }

    fn rewatch(&mut self) -> io::Result<()> {
        let Some(descriptor) = self.channel.descriptor() else {
            self.channel.want(Watcher(self.source), self.interest);
            return Ok(());
        };
        let spun_on = if self.hot { Interest::IN } else { Interest::empty() };
        reactor::rewatch(descriptor, self.source, self.interest - spun_on)
    }

    /// Sends what the channel takes of the `spans`, one after the other, and returns what is left of each.
    ///
    /// # Safety
    ///
    /// They are valid for reads.
    #[inline(always)]
    pub(crate) unsafe fn send(&mut self, mut spans: [Span; 3]) -> io::Result<[Span; 3]> {
        while spans.iter().any(|span| span.len != 0) {
            // SAFETY: the caller's promise, passed on.
            let outcome = with_filled(spans, |data| unsafe { self.channel.send(data) });
            let Some(mut len) = moved(outcome)? else { break };
            stats::MESSAGES_SENT.add(1);
            for span in &mut spans {
                let taken = len.min(span.len);
                (*span, len) = (span.after(taken), len - taken);
            }
        }
        Ok(spans)
    }

    /// Reads into `first` and then the inbox. Returns how much went to `first` and whether more may
    /// have arrived, or `None` if nothing had.
    ///
    /// # Safety
    ///
    /// `first` is valid for writes.
    pub(crate) unsafe fn receive(&mut self, first: Span) -> io::Result<Option<(usize, bool)>> {
        let Buffer { bytes, start, end } = &mut self.inbox;
        if *end - *start > CAPACITY {
            return Err(io::Error::other("a record is longer than the capacity that was agreed"));
        }
        if *start != 0 {
            bytes.copy_within(*start..*end, 0);
            (*start, *end) = (0, *end - *start);
        }
        let limit = if self.eager && first.len == 0 { bytes.len() } else { *end + FIRST_READ };
        let second = Span::of(&mut bytes[*end..limit]);
        // SAFETY: the caller vouches for one span, and the other is borrowed.
        let outcome = with_filled([first, second], |room| unsafe { self.channel.receive(room) });
        Ok(moved(outcome)?.map(|len| {
            *end += len.saturating_sub(first.len);
            let full = len == first.len + second.len;
            // A record that is part of the way in is a long one.
            self.eager = first.len == 0 && (full || *end > FIRST_READ);
            (len.min(first.len), full)
        }))
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.channel.descriptor().into_iter().for_each(reactor::unwatch);
    }
}
