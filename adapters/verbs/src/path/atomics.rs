//! Accumulates and compare-and-swaps that the target's device carries out.
//!
//! They are atomic against each other but not against any processor, so every party must update
//! such an element this way.

use std::collections::VecDeque;

use farside_core::transfer::{Action, Blocks, Kind, Piece};
use farside_core::{Element, Op};
use farside_shm::KERNELS;

use super::{Live, Path};
use crate::send_queue::{Delivery, Remote, Work};
use crate::{Result, stats};

/// The atomics that may not have completed: each one's request number, its address, and whether it
/// is a sum whose result nobody sees.
#[derive(Default)]
pub(super) struct InFlight(VecDeque<(u64, u64, bool)>);

impl InFlight {
    /// Notes an atomic, and says whether it must wait for an earlier one. Without a fence,
    /// InfiniBand lets a request start before an earlier read or atomic has been carried out.
    fn add(&mut self, completed: u64, new: (u64, u64, bool)) -> bool {
        while self.0.pop_front_if(|old| old.0 <= completed).is_some() {}
        let conflicts = self.0.iter().any(|old| old.1 == new.1 && !(old.2 && new.2));
        self.0.push_back(new);
        conflicts
    }
}

impl Path {
    /// Whether a device can update the `element` at `address`: it is an aligned 64-bit integer.
    pub fn is_atomic(element: Element, address: u64) -> bool {
        matches!(element, Element::I64 | Element::U64) && address.is_multiple_of(8)
    }
}

/// Each function passes on the promises made to [`Path::operate`].
impl Live {
    pub(super) unsafe fn update(&mut self, action: Action, key: u32, piece: &Piece) -> Result<()> {
        let mut cutter = piece.cut(8);
        while let Some(element) = cutter.take(8) {
            let at = Remote { address: element.target.start, key };
            let result = action.kind.fetches().then(|| element.result.pointer(0));
            // SAFETY: see above. A compare-and-swap's operands lie side by side.
            unsafe {
                let operand =
                    |index| element.origin.pointer(0).cast::<u64>().add(index).read_unaligned();
                match (action.kind, action.op) {
                    (Kind::CompareAndSwap, _) => {
                        self.atomic(at, operand(0), Some(operand(1)), result)
                    }
                    (_, Op::Sum) => self.atomic(at, operand(0), None, result),
                    // An RDMA read would not be atomic against the device's own updates.
                    (_, Op::NoOp) => self.atomic(at, 0, None, result),
                    _ => self.retry(action, at, operand(0), result),
                }?;
            }
        }
        Ok(())
    }

    unsafe fn atomic(
        &mut self,
        at: Remote,
        operand: u64,
        expected: Option<u64>,
        result: Option<*mut u8>,
    ) -> Result<()> {
        self.make_room()?;
        let span = self.stage(8, 8)?;
        let commutes = expected.is_none() && result.is_none();
        let fenced = self
            .atomics
            .add(self.queue.completed(), (self.queue.issued() + 1, at.address, commutes));
        stats::ATOMICS.add(1);
        // SAFETY: see above; and the span is staged for this request.
        unsafe {
            self.push(Work::Atomic { at, operand, expected, fenced }, span);
            if let Some(result) = result {
                self.queue.deliver(Delivery {
                    from: span,
                    to: Blocks::packed(result, 8),
                    block_len: 8,
                });
                self.last_fetch = self.queue.issued();
            }
        }
        Ok(())
    }

    /// An operation that the hints promised not to use is still right, by compare-and-swap.
    #[cold]
    unsafe fn retry(
        &mut self,
        action: Action,
        at: Remote,
        operand: u64,
        result: Option<*mut u8>,
    ) -> Result<()> {
        let kernel =
            KERNELS.get(action.element, action.op).expect("an action's pairing is defined");
        let mut found = 0u64;
        // SAFETY: see above. `found` is delivered within the wait, or the path fails and never does.
        unsafe {
            loop {
                let (old, mut new) = (found, found);
                kernel((&raw mut new).cast(), (&raw const operand).cast(), 8, None);
                self.atomic(at, new, Some(old), Some((&raw mut found).cast()))?;
                self.wait_for(self.last_fetch)?;
                if found == old {
                    result.inspect(|result| result.cast::<u64>().write_unaligned(old));
                    return Ok(());
                }
            }
        }
    }
}
