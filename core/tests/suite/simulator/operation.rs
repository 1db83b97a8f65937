//! A random operation with its buffers, and what it does to the model, element by element.

use farside_core::transfer::{Action, Kind, Side, Transfer};
use farside_core::{Element, Op};
use fastrand::Rng;

use super::target::Part;
use crate::model::arithmetic::{combine, defined};
use crate::model::layout::{Copies, bounds};
use crate::support::{Memory, pick, random_bytes};

/// Elements of every width whose arithmetic is exact on any bytes.
const ELEMENTS: [Element; 9] = {
    use Element::*;
    [U8, I16, U32, I64, U64, Byte, Bool32, I16Int, I64Int]
};

/// One of the origin's buffers, just large enough for its layout.
pub struct Buffer {
    copies: Copies,
    pub memory: Memory,
    low: i64,
}

impl Buffer {
    fn new(rng: &mut Rng, copies: Copies) -> Self {
        let (low, high) = bounds(&copies.offsets);
        Self { copies, memory: Memory::new(&random_bytes(rng, (high - low) as usize)), low }
    }

    fn random(rng: &mut Rng, element: Element, elements: u64) -> Self {
        let copies = Copies::random(rng, element, elements);
        Self::new(rng, copies)
    }

    fn side(&self) -> Side<'_> {
        self.copies.side(self.memory.address().wrapping_add_signed(-self.low))
    }

    fn positions(&self) -> impl Iterator<Item = usize> {
        self.copies.offsets.iter().map(|offset| (offset - self.low) as usize)
    }
}

pub struct Operation {
    pub action: Action,
    /// The displacement, in bytes, of the target's layout.
    pub start: u64,
    target: Copies,
    /// A compare-and-swap has the new element here, and then the expected one.
    pub origin: Buffer,
    pub result: Buffer,
}

/// Any action.
pub fn random_action(rng: &mut Rng) -> Action {
    let element = pick(rng, &ELEMENTS);
    let op = pick(rng, &defined(element));
    match rng.u8(..9) {
        0 | 1 => Action::PUT,
        2 | 3 => Action::GET,
        4 if element.is_comparable() => Action::compare_and_swap(element).unwrap(),
        4..=6 if op != Op::NoOp => Action::accumulate(op, element).unwrap(),
        _ => Action::get_accumulate(op, element).unwrap(),
    }
}

/// An action that commutes with every other of its `family`, so that lock sharers do not race.
pub fn commuting_action(rng: &mut Rng, family: usize) -> Action {
    let integer = pick(rng, &ELEMENTS[..5]);
    match family % 3 {
        0 if rng.bool() => Action::GET,
        0 => Action::get_accumulate(Op::NoOp, integer).unwrap(),
        1 => Action::accumulate(Op::Bxor, integer).unwrap(),
        _ => Action::accumulate(Op::Sum, Element::U8).unwrap(),
    }
}

impl Operation {
    pub fn random(rng: &mut Rng, action: Action, part: &Part) -> Self {
        let element = if action.kind.is_atomic() { action.element } else { pick(rng, &ELEMENTS) };
        let (target, origin, result);
        if action.kind == Kind::CompareAndSwap {
            target = Copies::contiguous(element, 1);
            origin = Buffer::new(rng, Copies::contiguous(element, 2));
            result = Buffer::new(rng, Copies::contiguous(element, 1));
        } else {
            let (elements, spare) = (pick(rng, &[0, 1, 1, 2, 5, 8, 12, 24, 36]), rng.u64(..2));
            target = Copies::random(rng, element, elements);
            origin = Buffer::random(rng, element, elements);
            result = Buffer::random(rng, element, elements + spare);
        }

        // Mostly inside; else at an edge, one byte past it, or where sums overflow.
        let (low, high) = bounds(&target.offsets);
        let slack = part.model.borrow().len() as i64 - (high - low);
        let lowest = match rng.u8(..4) {
            0 => pick(rng, &[0, 0, slack, slack, -1, slack + 1, i64::MAX, i64::MIN]),
            _ => rng.i64(0..=slack.max(0)),
        };
        let start = part.base.wrapping_add_signed(lowest.wrapping_sub(low));
        Self { action, start, target, origin, result }
    }

    /// The operation as the core takes it. A compare-and-swap has no layouts, and so is none.
    pub fn transfer(&self) -> Transfer<'_> {
        let Action { kind, op, .. } = self.action;
        let (origin, result) = (self.origin.side(), kind.fetches().then(|| self.result.side()));
        let op = kind.is_atomic().then_some(op);
        Transfer::new(op, Some(origin), result, self.target.side(self.start)).unwrap()
    }

    /// The displacement of each element at the target.
    fn elements(&self) -> impl Iterator<Item = u64> {
        let firsts = self.target.offsets.iter().step_by(self.action.element.size());
        firsts.map(|&offset| self.start.wrapping_add_signed(offset))
    }

    /// The region that holds each element, or `None` if the operation must be refused.
    pub fn regions(&self, part: &Part) -> Option<Vec<usize>> {
        self.elements().map(|at| part.holder(at, self.action.unit())).collect()
    }

    /// Random bytes would never match, so this makes a compare-and-swap expect what is there.
    pub fn expect_current(&self, part: &Part) {
        let (at, unit) = ((self.start - part.base) as usize, self.action.element.size());
        self.origin.memory.write(unit, &part.model.borrow()[at..at + unit]);
    }

    /// Applies the operation to the model, and returns what the result buffer must come to hold.
    pub fn apply_to_model(&self, part: &Part) -> Vec<u8> {
        let Action { kind, op, element, .. } = self.action;
        let (unit, mut model) = (element.size(), part.model.borrow_mut());
        let origin = self.origin.memory.bytes();
        let operands: Vec<u8> = self.origin.positions().map(|at| origin[at]).collect();

        let mut fetched = Vec::new();
        for (at, operand) in self.elements().zip(operands.chunks(unit)) {
            let target = &mut model[(at - part.base) as usize..][..unit];
            fetched.extend_from_slice(target);
            match kind {
                Kind::Get => {}
                Kind::CompareAndSwap if *target != operands[unit..] => {}
                _ => combine(element, op, target, operand),
            }
        }
        let mut result = self.result.memory.bytes();
        if kind.fetches() {
            self.result.positions().zip(fetched).for_each(|(at, byte)| result[at] = byte);
        }
        result
    }
}
