//! Adds one operation to a link.

use std::sync::MutexGuard;

use farside_core::engine::{Batch, Control, Outgoing, Pass, Sent};
use farside_core::global::counter;
use farside_core::transfer::{Action, Cutter, List, Packing, Piece, Step, Walkable};
use farside_shm::stats::Recorder;
use farside_shm::{Result, wait};

use super::Remote;
use crate::end::End;

/// From this length a block goes between the user's memory and the channel with no copy. That costs
/// system calls of its own, and a put must wait for them.
const LONG: u64 = 48 << 10;

/// What an operation ends with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    OnlyPiece,
    LastPiece,
    /// The raising of the counter at this offset.
    Counter(u64),
}

/// Adds the rest of a piece until the link is full or a stream must go.
///
/// # Safety
///
/// As for [`Outgoing::send`].
#[inline(always)]
pub(super) unsafe fn add(
    end: &mut End,
    outgoing: &mut Outgoing,
    pass: Pass,
    cutter: &mut Cutter,
) -> Sent {
    loop {
        // SAFETY: the caller's promise, passed on.
        let sent = end
            .add(|origin, batch| unsafe { outgoing.send(pass, cutter, origin, batch, &Recorder) });
        // A target may take less at once than the link holds.
        if sent != Sent::Full || !end.has_room(0, 1) {
            return sent;
        }
    }
}

impl Remote {
    /// Adds an operation, which is the piece `only` if it has just one. An error means that the link
    /// has broken.
    ///
    /// # Safety
    ///
    /// As for [`operate`](Self::operate).
    #[inline(always)]
    pub(super) unsafe fn send(
        &self,
        action: Action,
        offset: u64,
        pieces: &impl Walkable,
        only: Option<Piece>,
    ) -> Result<()> {
        let mut end = self.link.enter()?;
        let whole = only.filter(|piece| piece.len < LONG).is_some_and(|piece| {
            // SAFETY: the caller's promise, passed on.
            end.add(|origin, batch| unsafe {
                origin.send_block(batch, self.window, action, &piece, true, &Recorder)
            })
        });
        if whole {
            self.issued(action, &end);
        } else {
            let ending = if only.is_some() { Ending::OnlyPiece } else { Ending::LastPiece };
            // SAFETY: as above.
            end = unsafe { self.send_in_parts(end, action, offset, pieces, ending)? };
        }
        self.link.send_later(&mut end);
        Ok(())
    }

    /// Adds any operation.
    ///
    /// # Safety
    ///
    /// As for [`operate`](Self::operate).
    #[inline(never)]
    pub(super) unsafe fn send_in_parts(
        &self,
        mut end: MutexGuard<'static, End>,
        action: Action,
        offset: u64,
        pieces: &impl Walkable,
        ending: Ending,
    ) -> Result<MutexGuard<'static, End>> {
        let link = self.link;
        // After an error the link is broken, and so nobody waits for this to be cleared.
        end.busy = true;
        let mut waited = !end.is_connected();
        if waited {
            drop(end);
            end = link.wait(End::is_connected)?;
        }
        let mut outgoing = Outgoing::new(self.window, action)
            .streaming_from(if end.offer.streams { LONG } else { u64::MAX });
        let (mut held, mut flushed) = (Some(end), false);
        for &pass in Pass::all(self.in_range) {
            let mut push = |action: Action, piece: &Piece, rest: Option<&mut List<'_>>| {
                outgoing.go_on_with(action);
                let mut cutter = piece.cut(action.unit());
                while let Some(end) = &mut held {
                    // SAFETY: the caller's promise. A stream has gone before this goes on.
                    match unsafe { add(end, &mut outgoing, pass, &mut cutter) } {
                        Sent::All => break,
                        Sent::Full => {}
                        Sent::Stream(start, len) => {
                            // A flush in a write of its own would wait for the whole stream and then
                            // add half a round trip. So one goes along, unless one is under way.
                            let is_last = ending == Ending::OnlyPiece && cutter.blocks_left() == 0;
                            flushed =
                                is_last && link.has_flushed(end.flushes) && end.has_room(0, 0);
                            // SAFETY: the wait below lasts until they have gone, or the link has broken.
                            unsafe { end.set_stream(start, len) };
                            if flushed {
                                self.issued(action, end);
                                end.control(self.window, Control::Flush);
                            }
                        }
                    }
                    link.send(end);
                    (held, waited) = (None, true);
                    held = Some(link.wait(|end| end.has_room(Batch::MIN, 1))?);
                }
                if let (Pass::Apply, Some(end), Some(rest)) = (pass, &mut held, rest) {
                    // SAFETY: the caller's promise, passed on.
                    end.add(|origin, batch| unsafe {
                        origin.send_repeats(batch, (self.window, action), rest, u32::MAX, &Recorder)
                            != 0
                    });
                }
                Result::<()>::Ok(())
            };
            // Results that passed through a buffer would have to be waited for.
            let packs = pass == Pass::Apply && !action.kind.fetches();
            let each = |step: Step<'_>| match step {
                Step::List(mut list) => {
                    while let Some(piece) = list.next() {
                        push(action, &piece, Some(&mut list))?;
                    }
                    Ok(())
                }
                step => step.try_each(|piece| push(action, piece, None)),
            };
            // SAFETY: the caller's promise, passed on.
            unsafe {
                pieces.try_each_step(
                    offset,
                    if packs { Packing::Records } else { Packing::Never },
                    each,
                )?
            };
            if let Ending::Counter(at) = ending {
                push(counter::RAISE, &counter::piece(at), None)?;
            }
        }
        let mut end = held.expect("only an error leaves the lock released");
        end.busy = false;
        if !flushed {
            self.issued(action, &end);
        }
        if waited {
            // Another thread may have gone to sleep behind this operation.
            wait::wake();
        }
        Ok(end)
    }
}
