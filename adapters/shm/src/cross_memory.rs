//! Reads and writes another process's own memory with `process_vm_readv` and `process_vm_writev`.

use std::io;
use std::ops::Range;

use farside_core::apply;
use farside_core::kernel::Kernel;
use farside_core::transfer::{Action, Blocks, Kind, Piece};
use libc::iovec;

use crate::latch::Held;
use crate::stripes::{STRIPE, stripe_of};
use crate::{Error, Peer, Result};

/// The kernel's limit on the vectors of one call.
const MAX_VECTORS: usize = libc::UIO_MAXIOV as usize;

/// The smallest page size. Where one byte is mapped, so is the rest of these around it.
const PAGE: u64 = 4096;

/// Which way bytes move, seen from the calling process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Direction {
    #[default]
    Write,
    Read,
}

fn vector(address: u64, len: u64) -> iovec {
    iovec {
        iov_base: std::ptr::with_exposed_provenance_mut(address as usize),
        iov_len: len as usize,
    }
}

/// Drops the first `bytes` from a list of vectors.
fn skip(mut vectors: &mut [iovec], mut bytes: usize) -> &mut [iovec] {
    while let Some(first) = vectors.first_mut() {
        if first.iov_len > bytes {
            *first = vector(first.iov_base as u64 + bytes as u64, (first.iov_len - bytes) as u64);
            break;
        }
        bytes -= first.iov_len;
        vectors = &mut vectors[1..];
    }
    vectors
}

/// Moves every byte of two lists of equal total length.
///
/// # Safety
///
/// Both lists name memory that may be accessed in `direction`.
unsafe fn transfer(
    pid: u32,
    direction: Direction,
    mut local: &mut [iovec],
    mut remote: &mut [iovec],
) -> Result<()> {
    let call = match direction {
        Direction::Write => libc::process_vm_writev,
        Direction::Read => libc::process_vm_readv,
    };
    // One call moves at most 2 GiB, and stops short at a bad page.
    while !remote.is_empty() {
        // SAFETY: the caller's promise, passed on.
        let moved = unsafe {
            call(pid as _, local.as_ptr(), local.len() as _, remote.as_ptr(), remote.len() as _, 0)
        };
        if moved <= 0 {
            let (cause, address) = (io::Error::last_os_error(), remote[0].iov_base);
            return Err(Error::system(
                format_args!("reach address {address:p} of process {pid}"),
                cause,
            ));
        }
        (local, remote) = (skip(local, moved as usize), skip(remote, moved as usize));
    }
    Ok(())
}

/// Moves one block.
///
/// # Safety
///
/// Both ranges may be accessed in `direction`.
pub(crate) unsafe fn copy(
    pid: u32,
    direction: Direction,
    local: u64,
    remote: u64,
    len: u64,
) -> Result<()> {
    // SAFETY: the caller's promise, passed on.
    unsafe { transfer(pid, direction, &mut [vector(local, len)], &mut [vector(remote, len)]) }
}

/// Tries both calls on a process that maps its page at `page`.
pub(crate) fn probe(pid: u32, page: u64) -> Result<()> {
    let mut byte = 0u8;
    // The last byte of the page's first line is padding.
    let (local, remote) = ((&raw mut byte).expose_provenance() as u64, page + 63);
    // SAFETY: one byte here, and one there that nothing uses.
    [Direction::Read, Direction::Write]
        .into_iter()
        .try_for_each(|way| unsafe { copy(pid, way, local, remote, 1) })
}

/// Applies pieces to a peer's memory in as few calls as it can.
///
/// The kernel's cost is for each call and each separate block. So consecutive puts or gets are
/// gathered into one call, and accumulates and dense gets work on a copy of whole pages, from which
/// only the blocks that they changed are written back.
#[derive(Default)]
pub(crate) struct Gather {
    direction: Direction,
    local: Vec<iovec>,
    remote: Vec<iovec>,
    copy: Vec<u8>,
    /// The peer's addresses that `copy` holds, and the lock of the stripe that they begin in.
    copied: Option<(Range<u64>, Held<'static>)>,
}

// SAFETY: the vectors are addresses for the kernel, which mean the same in every thread.
unsafe impl Send for Gather {}

impl Gather {
    /// Carries out a piece whose target blocks are `peer`'s addresses, by the next
    /// [`finish`](Self::finish) at the latest.
    ///
    /// # Safety
    ///
    /// As for [`apply::piece`], and the blocks stay valid until then.
    pub(crate) unsafe fn apply(
        &mut self,
        peer: &Peer,
        action: Action,
        kernel: Kernel,
        piece: &Piece,
    ) -> Result<()> {
        let (pid, step) = (peer.pid(), piece.target.stride.unsigned_abs());
        let dense = piece.count > 1 && step <= PAGE / 8;
        if action.kind == Kind::Put || (action.kind == Kind::Get && !dense) {
            let (direction, local) = match action.kind {
                Kind::Put => (Direction::Write, piece.origin),
                _ => (Direction::Read, piece.result),
            };
            // SAFETY: the caller's promises, passed on.
            return unsafe {
                if self.copied.is_some() {
                    self.finish(pid)?;
                }
                self.queue(pid, direction, local, piece)
            };
        }

        let mut cutter = piece.cut(action.unit());
        while let Some(address) = cutter.next_byte() {
            // Only pages that hold a block are known to be mapped.
            let reach = if step <= PAGE { 0..u64::MAX } else { address..address + piece.len };
            let stripe = stripe_of(address, action.unit());
            let part = cutter.take_within(stripe.start.max(reach.start)..stripe.end.min(reach.end));
            let part = part.expect("an element that begins in the stripe fits");
            // SAFETY: the copy holds every block of the part, and the caller vouches for the rest.
            unsafe {
                let copy = part.shifted(self.copy_pages(peer, &part)?);
                apply::piece(action, kernel, &copy);
                if action.operands() != 0 {
                    self.queue(pid, Direction::Write, copy.target, &part)?;
                }
            }
        }
        Ok(())
    }

    /// Sees that `copy` holds the pages of blocks that begin in one stripe, and returns how far it
    /// is from them.
    unsafe fn copy_pages(&mut self, peer: &Peer, piece: &Piece) -> Result<u64> {
        let (first, last) = (piece.target.start, piece.target.at(piece.count - 1));
        let (low, high) =
            (first.min(last) & !(PAGE - 1), (first.max(last) + piece.len).next_multiple_of(PAGE));
        let holds = |pages: &Range<u64>| {
            pages.start / STRIPE == low / STRIPE && pages.start <= low && high <= pages.end
        };
        let start = match &self.copied {
            Some((pages, _)) if holds(pages) => pages.start,
            _ => {
                // SAFETY: the promise made to `apply`.
                unsafe { self.finish(peer.pid())? };
                self.copy.resize((STRIPE + PAGE) as usize, 0);
                let held = peer.page.stripes.lock(low, Peer::this()?.pid())?;
                // SAFETY: the pages of one stripe, and one more for its last element, fit the copy.
                unsafe {
                    copy(
                        peer.pid(),
                        Direction::Read,
                        self.copy.as_mut_ptr() as u64,
                        low,
                        high - low,
                    )?
                };
                self.copied = Some((low..high, held));
                low
            }
        };
        Ok((self.copy.as_mut_ptr().expose_provenance() as u64).wrapping_sub(start))
    }

    unsafe fn queue(
        &mut self,
        pid: u32,
        direction: Direction,
        local: Blocks,
        piece: &Piece,
    ) -> Result<()> {
        for i in 0..piece.count {
            if direction != self.direction || self.local.len().max(self.remote.len()) == MAX_VECTORS
            {
                // SAFETY: the promise made to `apply`.
                unsafe { self.call(pid)? };
                self.direction = direction;
            }
            // The kernel pins pages once for each remote vector, so join those that touch.
            for (list, address) in
                [(&mut self.local, local.at(i)), (&mut self.remote, piece.target.at(i))]
            {
                match list.last_mut() {
                    Some(last) if last.iov_base as u64 + last.iov_len as u64 == address => {
                        last.iov_len += piece.len as usize;
                    }
                    _ => list.push(vector(address, piece.len)),
                }
            }
        }
        Ok(())
    }

    /// Makes the call that is being gathered, if any, and lets go of the peer's pages.
    ///
    /// # Safety
    ///
    /// The blocks given to [`apply`](Self::apply) are still valid.
    pub(crate) unsafe fn finish(&mut self, pid: u32) -> Result<()> {
        let _held_until_written = self.copied.take();
        // SAFETY: the caller's promise, passed on.
        unsafe { self.call(pid) }
    }

    unsafe fn call(&mut self, pid: u32) -> Result<()> {
        // SAFETY: the caller's promise, passed on.
        let outcome = unsafe { transfer(pid, self.direction, &mut self.local, &mut self.remote) };
        self.local.clear();
        self.remote.clear();
        outcome
    }
}
