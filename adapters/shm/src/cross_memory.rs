//! Reads and writes another process's own memory with `process_vm_readv` and `process_vm_writev`.

use std::io;

use farside_core::apply;
use farside_core::kernel::Kernel;
use farside_core::transfer::{Action, Blocks, Kind, Piece};
use farside_core::{Element, Op};
use libc::iovec;

use crate::atomicity::STRIPE;
use crate::{Error, Peer, Result};

/// The kernel's limit on the vectors of one call.
const MAX_VECTORS: usize = libc::UIO_MAXIOV as usize;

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

/// Applies pieces to a peer's memory, gathering consecutive puts or gets into one call.
#[derive(Default)]
pub(crate) struct Gather {
    direction: Direction,
    local: Vec<iovec>,
    remote: Vec<iovec>,
    /// Holds the target's elements while an accumulate combines them.
    scratch: Vec<u8>,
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
        let pid = peer.pid();
        // SAFETY: the caller's promises, passed on.
        unsafe {
            match action.kind {
                Kind::Put => self.queue(pid, Direction::Write, piece.origin, piece),
                Kind::Get => self.queue(pid, Direction::Read, piece.result, piece),
                _ => peer.page.stripes.grip(Peer::this()?.pid()).each(
                    *piece,
                    action.unit(),
                    |part| {
                        // Blocks that overlap must each see the one before.
                        let apart = part.target.stride.unsigned_abs() >= part.len;
                        let mut cutter = part.cut(action.unit());
                        std::iter::from_fn(|| {
                            cutter.take(if apart { part.bytes() } else { part.len })
                        })
                        .try_for_each(|part| self.update(pid, action, kernel, &part))
                    },
                ),
            }
        }
    }

    /// Reads, combines and writes back blocks that begin in one stripe, whose lock is held.
    unsafe fn update(
        &mut self,
        pid: u32,
        action: Action,
        kernel: Kernel,
        piece: &Piece,
    ) -> Result<()> {
        self.scratch.resize(STRIPE as usize + Element::MAX_SIZE, 0);
        let scratch = Blocks::packed(self.scratch.as_mut_ptr(), piece.len);
        // SAFETY: blocks that lie apart in one stripe fit the scratch buffer; the rest is the
        // promise made to `apply`.
        unsafe {
            self.queue(pid, Direction::Read, scratch, piece)?;
            self.finish(pid)?;
            apply::piece(action, kernel, &Piece { target: scratch, ..*piece });
            if action.op != Op::NoOp {
                self.queue(pid, Direction::Write, scratch, piece)?;
            }
            self.finish(pid)
        }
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
                unsafe { self.finish(pid)? };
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

    /// Makes the call that is being gathered, if any.
    ///
    /// # Safety
    ///
    /// The blocks given to [`apply`](Self::apply) are still valid.
    pub(crate) unsafe fn finish(&mut self, pid: u32) -> Result<()> {
        // SAFETY: the caller's promise, passed on.
        let outcome = unsafe { transfer(pid, self.direction, &mut self.local, &mut self.remote) };
        self.local.clear();
        self.remote.clear();
        outcome
    }
}
