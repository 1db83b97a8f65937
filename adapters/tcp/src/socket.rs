//! A connection as a channel, and how a peer that has vanished is told from one that is stopped.
//!
//! A stopped process's kernel still acknowledges what it is sent, even when it has no room for it.
//! So a peer is lost only if several probes or retransmissions in a row go unanswered for most of
//! the timeout. `TCP_USER_TIMEOUT` would not do: it also ends a connection whose window stays shut.

use std::io::{self, Read};
use std::num::NonZero;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use farside_link::{Channel, Span};
use mio::net::TcpStream;
use socket2::{SockRef, TcpKeepalive};
use zerocopy::FromBytes;

use crate::fork::Private;

/// Caps the backoff between retransmissions and window probes, from Linux 6.15.
const TCP_RTO_MAX_MS: libc::c_int = 44;

/// A read with more room than this is part of a long transfer.
const LONGEST_PEEK: usize = 16 << 10;

/// A round trip within one machine room takes less.
const SHORT_TRIP: Duration = Duration::from_micros(500);

/// How the time in which a lost peer must be noticed is spent.
#[derive(Clone, Copy, Debug)]
pub struct Timeout(pub Duration);

impl Timeout {
    /// The time between two checks, and between two probes.
    pub(crate) fn period(self) -> Duration {
        self.0 / 10
    }

    /// The silence that loses a peer. The rest is for a check to see it and for word to spread.
    pub fn silence(self) -> Duration {
        self.0 * 7 / 10
    }
}

pub(crate) struct Socket {
    pub(crate) stream: Private<TcpStream>,
    timeout: Timeout,
    /// What has come of a record of the handshake.
    partial: Vec<u8>,
    hot: bool,
    /// The bytes that have been peeked at, and are yet to be taken from the kernel.
    peeked: usize,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream, timeout: Timeout) -> io::Result<Self> {
        let stream = Private::new(stream);
        let options = SockRef::from(&*stream);
        // The kernel counts these in whole seconds, and gives up after at most 127.
        let period = timeout.period().clamp(Duration::from_secs(1), Duration::from_secs(120));
        let keepalive =
            TcpKeepalive::new().with_time(period).with_interval(period).with_retries(127);
        options.set_tcp_keepalive(&keepalive)?;
        stream.set_nodelay(true)?;
        let longest = period.as_millis() as libc::c_int;
        // An older kernel refuses this, and notices a loss later if the window had long been shut.
        // SAFETY: the option is an `int`.
        unsafe {
            let value = (&raw const longest).cast();
            libc::setsockopt(
                stream.as_raw_fd(),
                libc::IPPROTO_TCP,
                TCP_RTO_MAX_MS,
                value,
                size_of_val(&longest) as _,
            );
        }
        Ok(Self { stream, timeout, partial: Vec::new(), hot: false, peeked: 0 })
    }

    /// Chooses how to send, once the kernel has made the connection and so timed a round trip.
    ///
    /// BBR paces at the rate that it last saw, so on a short path it holds long messages back by a third
    /// after small ones. On a longer path Reno is the slower.
    pub(crate) fn choose_congestion_control(&self) {
        let options = SockRef::from(&*self.stream);
        if self.info().is_ok_and(|info| Duration::from_micros(info.tcpi_rtt.into()) < SHORT_TRIP)
            && options.tcp_congestion().is_ok_and(|name| name.starts_with(b"bbr"))
        {
            // An administrator may have ruled Reno out, for the host or for a route.
            let _ = options.set_tcp_congestion(b"reno");
        }
    }

    fn info(&self) -> io::Result<libc::tcp_info> {
        // SAFETY: the struct is plain integers, and the kernel writes at most `len` bytes of it.
        unsafe {
            let (mut info, mut len) =
                (std::mem::zeroed::<libc::tcp_info>(), size_of::<libc::tcp_info>() as _);
            let (fd, value) = (self.stream.as_raw_fd(), (&raw mut info).cast());
            length(libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, value, &raw mut len)
                as isize)?;
            Ok(info)
        }
    }

    /// The next record of the handshake, once it has all come. Nothing after it is read. `inspect`
    /// sees what has come so far.
    pub(crate) fn read_record<T: FromBytes>(
        &mut self,
        inspect: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> io::Result<Option<T>> {
        let left = size_of::<T>() - self.partial.len();
        let outcome = (&*self.stream).take(left as u64).read_to_end(&mut self.partial);
        inspect(&self.partial)?;
        match (T::read_from_bytes(&self.partial).ok(), outcome) {
            (Some(record), _) => {
                self.partial = Vec::new();
                Ok(Some(record))
            }
            (None, Err(error)) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            (None, outcome) => outcome.and(Err(io::ErrorKind::UnexpectedEof.into())),
        }
    }

    fn drop_peeked(&mut self) -> io::Result<()> {
        while self.peeked != 0 {
            // SAFETY: on a TCP socket this flag discards the bytes, and writes nothing.
            let dropped = unsafe {
                libc::recv(
                    self.stream.as_raw_fd(),
                    std::ptr::null_mut(),
                    self.peeked,
                    libc::MSG_TRUNC,
                )
            };
            self.peeked -=
                NonZero::new(length(dropped)?).ok_or(io::ErrorKind::UnexpectedEof)?.get();
        }
        Ok(())
    }

    /// Sends a record of the handshake, for which a new connection always has room.
    pub(crate) fn write_record(&mut self, record: &[u8]) -> io::Result<()> {
        let span = Span { start: record.as_ptr().cast_mut(), len: record.len() };
        // SAFETY: the record is borrowed, and only read.
        let sent = unsafe { self.send(&[span])? };
        if sent == record.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }
}

fn message(spans: &[Span]) -> libc::msghdr {
    // SAFETY: zeros are a message with no address and no control data.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (spans.as_ptr().cast_mut().cast(), spans.len() as _);
    message
}

/// A socket that does not block never sleeps, and so is never interrupted.
fn length(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}

// One span takes the plain calls, which spare the kernel two copies from the user's memory.
impl Channel for Socket {
    unsafe fn send(&mut self, data: &[Span]) -> io::Result<usize> {
        let fd = self.stream.as_raw_fd();
        // SAFETY: the caller vouches for the spans, and each is an `iovec`.
        length(unsafe {
            match data {
                [one] => libc::send(fd, one.start.cast(), one.len, libc::MSG_NOSIGNAL),
                _ => libc::sendmsg(fd, &message(data), libc::MSG_NOSIGNAL),
            }
        })
    }

    /// Taking bytes from the kernel frees their packet and may send an acknowledgement, which takes
    /// as long as a reply does. So a hot socket peeks, and takes them while it waits for the next.
    unsafe fn receive(&mut self, room: &[Span]) -> io::Result<usize> {
        self.drop_peeked()?;
        let fd = self.stream.as_raw_fd();
        // SAFETY: the caller vouches for the spans, and each is an `iovec`.
        unsafe {
            match room {
                [one] if self.hot && one.len <= LONGEST_PEEK => {
                    self.peeked =
                        length(libc::recv(fd, one.start.cast(), one.len, libc::MSG_PEEK))?;
                    Ok(self.peeked)
                }
                [one] => length(libc::recv(fd, one.start.cast(), one.len, 0)),
                _ => length(libc::recvmsg(fd, &mut message(room), 0)),
            }
        }
    }

    fn set_hot(&mut self, hot: bool) -> io::Result<()> {
        self.hot = hot;
        self.drop_peeked()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.stream.as_fd())
    }

    fn check(&mut self) -> io::Result<()> {
        let info = self.info()?;
        let silence =
            Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into());
        if silence < self.timeout.silence() || info.tcpi_probes.max(info.tcpi_retransmits) < 2 {
            return Ok(());
        }
        let message =
            format!("its host has not answered for {} s (see FARSIDE_TIMEOUT)", silence.as_secs());
        Err(io::Error::new(io::ErrorKind::TimedOut, message))
    }
}
