//! Accumulates that the target's device carries out.

use farside::raw::{Element, Memory, Op};

use super::rise;
use crate::harness::{Case, NONE, Result, World};

pub fn case() -> Case {
    Case::once(hints_send_every_party_through_the_devices_atomics).at(&[2, 3])
}

fn hints_send_every_party_through_the_devices_atomics(world: &World) -> Result {
    const TURNS: u64 = 50;
    let hints = [("which_accumulate_ops", "sum,cswap,no_op"), ("accumulate_max_bytes", "8")];
    let window = world.raw_allocate(Memory::Allocate { size: 48 }, 1, &hints)?;
    let fetch_and_op = |operand: u64, (op, element), disp| {
        let mut old = 0u64;
        // SAFETY: both are at least an element long, and live until the operation is complete.
        unsafe {
            window.get_accumulate(
                (&raw const operand).cast(),
                (&raw mut old).cast(),
                1,
                element,
                op,
                0,
                disp,
            )?
        };
        window.flush(0).map(|()| old)
    };
    let swap = |expected: u64, new: u64| {
        let mut old = 0u64;
        let (new, expected) = ((&raw const new).cast(), (&raw const expected).cast());
        // SAFETY: as above.
        unsafe {
            window.compare_and_swap(new, expected, (&raw mut old).cast(), Element::U64, 0, 8)?
        };
        window.flush(0).map(|()| old)
    };
    // The first is the device's. It cannot update the others, which are short or misaligned.
    let sums = [(Element::U64, 0, 1), (Element::U32, 16, 0), (Element::U64, 21, 0)];
    window.lock_all(NONE)?;
    for _ in 0..TURNS {
        for (element, disp, atomics) in sums {
            let add = || fetch_and_op(1, (Op::Sum, element), disp).map(drop);
            assert_eq!(rise(["verbs_atomics"], add)?, [atomics], "{element:?} at {disp}");
        }
        let mut guess = 0;
        while let Some(found) = Some(swap(guess, guess + 1)?).filter(|&found| found != guess) {
            guess = found;
        }
        // These two break the hints' promises, and must be atomic all the same.
        fetch_and_op(1 << world.rank(), (Op::Bxor, Element::U64), 32)?;
        // SAFETY: the array has two elements.
        unsafe { window.accumulate([0u64, 1].as_ptr().cast(), 2, Element::U64, Op::Sum, 0, 32)? };
    }
    window.flush(0).and(world.barrier())?;
    let total = TURNS * world.size() as u64;
    let expected = [(Element::U64, 8, total), (Element::U64, 32, 0), (Element::U64, 40, total)];
    for (element, disp, value) in
        sums.map(|(e, disp, _)| (e, disp, total)).into_iter().chain(expected)
    {
        assert_eq!(fetch_and_op(0, (Op::NoOp, element), disp)?, value, "at {disp}");
    }
    Ok(window.unlock_all().and(window.free())?)
}
