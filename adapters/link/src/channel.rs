//! What an adapter supplies.

use std::io;
use std::os::fd::BorrowedFd;

use farside_core::collective::Fate;

use crate::{Interest, Watcher};

/// Bytes that other processes may be writing, which is why they are no slice. It is an `iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Span {
    /// The first.
    pub start: *mut u8,
    /// How many.
    pub len: usize,
}

impl Span {
    pub(crate) const EMPTY: Self = Self { start: std::ptr::null_mut(), len: 0 };

    pub(crate) fn of(bytes: &mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len() }
    }

    pub(crate) fn to_read(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), len: bytes.len() }
    }

    pub(crate) fn after(self, len: usize) -> Self {
        Self { start: self.start.wrapping_add(len), len: self.len - len }
    }
}

/// An ordered, reliable stream of bytes in each direction, on which no call waits.
///
/// A call that can do nothing yet fails with [`io::ErrorKind::WouldBlock`]. Any other error ends the
/// channel. Its peer's [`fate`] is death if the stream was closed or reset, and otherwise to be lost.
pub trait Channel: Send {
    /// Takes bytes off the front of `data`, and says how many. No span is empty.
    ///
    /// # Safety
    ///
    /// The spans are valid for reads during the call.
    unsafe fn send(&mut self, data: &[Span]) -> io::Result<usize>;

    /// Fills `room` from the front, and says with how many bytes: 0 if the peer has closed the
    /// stream. Fewer than there was room for means that no more had arrived.
    ///
    /// # Safety
    ///
    /// The spans are valid for writes during the call.
    unsafe fn receive(&mut self, room: &[Span]) -> io::Result<usize>;

    /// It is readable while bytes have arrived, and writable while more can be sent. A channel that
    /// has none is reported by its adapter's [`Driver`](crate::Driver).
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// Tells a channel without a descriptor what to be reported for from now on, and as what. That
    /// is `IN`, `OUT` or both.
    fn want(&mut self, _watcher: Watcher, _interest: Interest) {}

    /// Says whether a thread spins on [`receive`](Self::receive). While one does, each call may leave
    /// to the next whatever its caller need not wait for.
    fn set_hot(&mut self, _hot: bool) -> io::Result<()> {
        Ok(())
    }

    /// Fails if the peer has been silent for too long. It is called [now and then](crate::start).
    fn check(&mut self) -> io::Result<()>;
}

/// What became of the peer of a channel that failed with `error`.
pub fn fate(error: &io::Error) -> Fate {
    use io::ErrorKind::*;
    match error.kind() {
        UnexpectedEof | ConnectionReset | ConnectionRefused | BrokenPipe => Fate::Died,
        _ => Fate::Lost,
    }
}
