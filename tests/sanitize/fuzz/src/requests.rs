//! Writes requests that are nearly right, without the origin engine.

use farside_core::transfer::{Action, Kind};
use farside_core::wire::{Again, Verb, padded};
use farside_core::{Element, Op};
use zerocopy::IntoBytes;

use crate::input::Input;

const VERBS: &[Verb] = {
    use Verb::*;
    &[Operate, Operate, Operate, Operate, OperateMore, Check, CheckMore, Stream, StreamMore, Signal]
};
const CONTROLS: &[Verb] = {
    use Verb::*;
    &[Flush, Flush, Flush, LockShared, LockExclusive, Unlock, Unlock, Overtake, Probe]
};

/// An action that MPI defines.
pub fn action(input: &mut Input<'_>) -> Action {
    let (op, element) = match input.once_in(2) {
        true => (Op::Sum, input.pick(&[Element::I64, Element::U32])),
        false => (input.pick(&Op::ALL), input.pick(Element::ALL)),
    };
    let action = match input.below(5) {
        0 => Ok(Action::PUT),
        1 => Ok(Action::GET),
        2 => Action::accumulate(op, element),
        3 => Action::get_accumulate(op, element),
        _ => Action::compare_and_swap(element),
    };
    action.unwrap_or(Action::PUT)
}

/// One request for one of `windows`, or now and then something else.
pub fn request(input: &mut Input<'_>, windows: &[u32]) -> Vec<u8> {
    let window = if input.once_in(16) { input.number(8) as u32 } else { input.pick(windows) };
    let head = |verb: Verb, action: Action, offset: u64, blocks: u64| {
        let words = [offset, blocks].map(u64::to_le_bytes);
        [verb.as_bytes(), action.as_bytes(), &window.to_le_bytes(), words.as_flattened()].concat()
    };
    let mut record = match input.below(8) {
        0..3 => head(input.pick(CONTROLS), Action::PUT, 0, 1 << 48),
        _ => {
            let (verb, mut action) = (input.pick(VERBS), action(input));
            let mut offset = input.number(40).wrapping_mul(input.pick(&[8, 1]));
            if verb == Verb::Signal {
                (action, offset) = (Action::PUT, offset | (input.below(8) as u64) << 32);
            } else if input.once_in(8) {
                // The codes are known, but MPI may not define them together.
                (action.op, action.element) = (input.pick(&Op::ALL), input.pick(Element::ALL));
            }
            let single = action.kind == Kind::CompareAndSwap || input.once_in(3);
            let elements = if single { 1 } else { input.number(12).wrapping_add(1) };
            let len = elements.wrapping_mul(action.unit()) % (1 << 48);
            let len = if input.once_in(3) && !single { len.next_multiple_of(8) } else { len };
            let count = if input.once_in(4) && !single { input.number(6) % (1 << 16) } else { 1 };
            let carries = matches!(verb, Verb::Check | Verb::CheckMore).then_some(0);
            let data = carries.unwrap_or(len.saturating_mul(count * action.operands()).min(1024));
            let data = vec![input.byte(); padded(data) as usize];

            let mut record = head(verb, action, offset, len | count << 48);
            if count > 1 {
                record.extend(input.signed(64).to_le_bytes());
            }
            record.extend(&data);
            while count == 1 && verb == Verb::Operate && input.once_in(4) {
                let Some(again) = Again::new(input.signed(64), len) else { break };
                record.extend([again.as_bytes(), &data].concat());
            }
            record
        }
    };
    if input.once_in(32) {
        input.damage(&mut record);
    }
    record
}
