//! Serves one batch with the core's target engine, at the target or in its stead.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;

use farside_core::engine::{Exposed, FixedSession, Windows};
use farside_core::kernel::{Kernel, Kernels};
use farside_core::region::Region;
use farside_core::transfer::{Action, Piece};
use farside_core::window::Handle;
use farside_core::wire::Writer;
use farside_core::{Error as Refusal, ErrorClass};

use super::{BODY, Buffer, Contents, INLINE, Lane, Order, Slot, State};
use crate::atomicity::Grip;
use crate::cross_memory::{self, Direction, Gather};
use crate::exposure::Entry;
use crate::latch::Held;
use crate::stats::Recorder;
use crate::{Error, Peer, Result};

/// Who serves a lane.
#[derive(Clone, Copy)]
pub(super) enum Server<'a> {
    /// Its target, on behalf of this origin.
    Target(&'a Peer),
    /// Its origin, with the cross-memory calls.
    Origin(&'a RefCell<Gather>),
}

/// The target's windows, and how the server reaches them.
struct Reach<'a> {
    target: &'a Peer,
    server: Server<'a>,
    /// For a target's own accumulates.
    grip: Grip<'a>,
}

impl Lane {
    /// Serves the next batch for `target`, if one is posted, and says whether one was.
    #[inline(always)]
    pub(super) fn serve(&self, _claim: &Held<'_>, target: &Peer, server: Server<'_>) -> bool {
        let Some((batch, index, state)) = self.next() else { return false };
        let (slot, reach) = (
            &self.slots[index],
            Reach { target, server, grip: target.page.stripes.grip(target.pid()) },
        );
        // SAFETY: the state and the claim give this thread the slot and the scratch buffers.
        let (contents, len) = unsafe {
            let scratch = &mut *self.scratch.get();
            match state.contents() {
                Contents::Order => (reach.obey(slot), 0),
                Contents::Probe => {
                    slot.read(&mut scratch[0], state.len());
                    (Contents::Probe, 0)
                }
                contents => match reach.run(slot, state, scratch) {
                    Ok(len) => (contents, len),
                    Err(error) => (Contents::Failed, write_failure(slot, &error, &mut scratch[0])),
                },
            }
        };
        slot.pass(State::served(batch, contents, len));
        // Relaxed: releasing the claim publishes these.
        self.turn.0.batch.store(batch.wrapping_add(1), Relaxed);
        self.turn.0.slot.store(index as u32, Relaxed);
        true
    }
}

impl Reach<'_> {
    /// Serves the requests that `state` tells of, and returns the replies' length. The slot is the caller's.
    #[inline(always)]
    unsafe fn run(
        &self,
        slot: &Slot,
        state: State,
        [requests, answers]: &mut [Buffer; 2],
    ) -> Result<usize> {
        let (len, bulk) = (state.len(), state.contents() == Contents::Bulk);
        let answers_in_place = bulk && len <= INLINE && !state.is_streamed();
        // SAFETY: the slot is the caller's.
        let (requests, answers) = unsafe {
            if bulk && len > INLINE {
                (&mut *slot.body.get(), answers)
            } else {
                slot.read(requests, len);
                (requests, if answers_in_place { &mut *slot.body.get() } else { answers })
            }
        };
        let (requests, mut replies) = (&requests.0[..len], Writer::new(&mut answers.0, 0));
        // Origins on this machine take locks and check ranges themselves, so no state outlasts a batch.
        let served = FixedSession::<0>::default().serve(self, requests, &mut replies, &Recorder);
        if let Server::Origin(gather) = self.server {
            // SAFETY: the gathered blocks lie in the buffers above, and the claim is still held.
            unsafe { gather.borrow_mut().finish(self.target.pid())? };
        }
        if served? != len {
            return Err(Refusal::Malformed { what: "a batch that ends within a request" }.into());
        }
        let written = replies.written();
        // SAFETY: the slot is the caller's.
        unsafe {
            match written {
                0 => {}
                1..=INLINE => slot.write_inline(answers),
                _ if answers_in_place => {}
                _ => slot.write(answers, written, state.is_streamed()),
            }
        }
        Ok(written)
    }

    /// Makes the copy that a slot orders. An origin declines its own order, to do it outside.
    #[cold]
    unsafe fn obey(&self, slot: &Slot) -> Contents {
        let Server::Target(origin) = self.server else { return Contents::Failed };
        // SAFETY: the slot is the caller's. The origin checked both ranges, and keeps them valid
        // until the order is served.
        let copied = unsafe {
            let order = slot.inline.get().cast::<Order>().read();
            let direction = if order.put == 1 { Direction::Read } else { Direction::Write };
            cross_memory::copy(origin.pid(), direction, order.target, order.origin, order.len)
        };
        if copied.is_ok() { Contents::Order } else { Contents::Failed }
    }
}

/// Leaves an error's class and message in a slot that is the caller's, and returns their length.
#[cold]
unsafe fn write_failure(slot: &Slot, error: &Error, buffer: &mut Buffer) -> usize {
    let bytes = [&[error.class() as u8], error.to_string().as_bytes()].concat();
    let len = bytes.len().min(BODY);
    buffer.0[..len].copy_from_slice(&bytes[..len]);
    // SAFETY: the slot is the caller's.
    unsafe { slot.write(buffer, len, false) };
    len
}

/// The error that [`write_failure`] left.
#[cold]
pub(super) fn read_failure(bytes: &[u8]) -> Error {
    let (&class, message) = bytes.split_first().unwrap_or((&u8::MAX, &[]));
    let class = ErrorClass::ALL.get(usize::from(class)).unwrap_or(&ErrorClass::Other);
    Error::new(*class, String::from_utf8_lossy(message))
}

struct Window<'a, 'r>(&'a Reach<'r>, &'a Entry);

impl<'r> Windows for Reach<'r> {
    type Error = Error;
    type Window<'a>
        = Window<'a, 'r>
    where
        Self: 'a;

    const KERNELS: &'static Kernels = crate::KERNELS;

    #[inline(always)]
    fn window(&self, handle: Handle) -> Option<Window<'_, 'r>> {
        Entry::find(self.target, handle).map(|entry| Window(self, entry))
    }
}

impl Exposed for Window<'_, '_> {
    type Error = Error;

    #[inline(always)]
    fn size(&self) -> Option<u64> {
        self.1.size()
    }

    #[inline(always)]
    fn region(&self, address: u64) -> Result<Option<Region>> {
        self.1.region(self.0.target, address)
    }

    #[inline(always)]
    unsafe fn apply(&self, action: Action, kernel: Kernel, piece: &Piece) -> Result<()> {
        let (Reach { target, server, grip }, piece) = (self.0, piece.shifted(self.1.address()));
        // SAFETY: the engine has checked the piece, and the target takes no memory out of a window
        // without first waiting for the claim that this server holds.
        unsafe {
            match server {
                Server::Target(_) => grip.apply(action, kernel, &piece, 0),
                Server::Origin(gather) => gather.borrow_mut().apply(target, action, kernel, &piece),
            }
        }
    }
}
