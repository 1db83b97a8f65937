//! Counts the minimal image's instructions for each kind of request, from QEMU's trace of them.
//!
//! The image is not instrumented. A count runs from the entry of the function that reads the ring's
//! indices to its return, by when the reply is published.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use anyhow::{Result, ensure};
use farside_core::collective::Tag;
use farside_core::engine::Control;
use farside_core::lock::LockKind;
use farside_core::transfer::{Action, Blocks, Piece};
use farside_core::window::Handle;
use farside_core::{Element, Op};
use farside_emulator::{Emulator, Image};
use farside_nic::Attachment;

use crate::elf::Elf;
use crate::origin::{Origin, Way, until};

const PUT_BUDGET: usize = 150;
const FETCH_AND_ADD_BUDGET: usize = 200;
/// The size of the large operations.
const LARGE: u64 = 4096;

struct Meter {
    emulator: Emulator,
    trace: File,
    serve: u64,
    operands: Vec<u64>,
    results: Vec<u64>,
}

impl Meter {
    /// The instructions for the requests that `add` makes, which bring so many `notices`. A new
    /// attachment keeps them from the end of the ring.
    fn count(
        &mut self,
        notices: usize,
        add: impl FnOnce(&mut Self, &mut Origin, Handle),
    ) -> Result<usize> {
        let ring = Attachment::new(&self.emulator.options(), 1)?;
        let part = ring.place(4 * LARGE, 8, 0, 2)?;
        let registers = ring.device().registers();
        let mut origin = Origin::new(Way::Ring(ring.clone()));
        let asleep =
            || until("the device slept", || Ok((registers.asleep.get() == 1).then_some(())));
        asleep()?;
        self.trace.seek(SeekFrom::End(0))?;
        add(self, &mut origin, part.handle());
        origin.finish(notices)?;
        let mut trace = String::new();
        until("the ring was served", || {
            self.trace.read_to_string(&mut trace)?;
            Ok(self.first_call(&trace))
        })
    }

    /// The instructions in the first call of the function that serves, once it has returned.
    fn first_call(&self, trace: &str) -> Option<usize> {
        // A line is `Trace 0: HOST [BASE/ADDRESS/FLAGS/FLAGS] SYMBOL`, or takes the one before it back.
        let mut addresses = Vec::new();
        for line in trace.lines() {
            match line.split('/').collect::<Vec<_>>()[..] {
                [_, address, _, _] => addresses.extend(u64::from_str_radix(address, 16)),
                _ if line.starts_with("Stopped") => drop(addresses.pop()),
                _ => {}
            }
        }
        let first = addresses.iter().position(|&address| address == self.serve)?;
        // It ends when its caller goes on, which may be after a tail call.
        let call = addresses[first - 1];
        addresses[first..].iter().position(|address| (call + 1..=call + 4).contains(address))
    }

    fn piece(&mut self, offset: u64, len: u64) -> Piece {
        Piece::contiguous(
            offset,
            len,
            self.operands.as_ptr().cast(),
            self.results.as_mut_ptr().cast(),
        )
    }

    /// The instructions for `repeats` operations on `count` blocks, and a flush if `flushed`.
    fn operation(&mut self, action: Action, shape: Shape) -> Result<usize> {
        let Shape { offset, len, count, repeats, flushed } = shape;
        self.count(flushed.into(), |meter, origin, window| {
            for repeat in 0..repeats {
                let piece = meter.piece(offset + repeat * len, len);
                let target = Blocks { stride: 2 * len as i64, ..piece.target };
                // SAFETY: the meter's buffers outlast the count.
                unsafe { origin.operate(window, action, Piece { count, target, ..piece }) };
            }
            if flushed {
                origin.control(window, Control::Flush);
            }
        })
    }
}

#[derive(Clone, Copy)]
struct Shape {
    offset: u64,
    len: u64,
    count: u64,
    repeats: u64,
    flushed: bool,
}

const WORD: Shape = Shape { offset: 8, len: 8, count: 1, repeats: 1, flushed: false };

pub fn instruction_counts_are_within_their_budgets() -> Result<()> {
    let program = crate::built(Image::Minimal, "firmware")?;
    // One instruction to a block, and a line for each block that runs.
    let tracing = ["-singlestep", "-d", "exec,nochain", "-D", "trace"];
    let emulator = Emulator::serve(Image::Minimal, &program, &tracing, drop)?;
    let serve = Elf::read(&program)?.function(&["Ring", "5serve17"])?.addresses.start;
    let (trace, buffer) = (File::open(emulator.file("trace"))?, vec![3; LARGE as usize]);
    let mut meter = Meter { emulator, trace, serve, operands: buffer.clone(), results: buffer };

    let add = Action::accumulate(Op::Sum, Element::U64)?;
    let fetch_and_add = Action::get_accumulate(Op::Sum, Element::U64)?;
    let kinds = [
        ("put", Action::PUT),
        ("get", Action::GET),
        ("accumulate", add),
        ("get-accumulate", fetch_and_add),
        ("compare-and-swap", Action::compare_and_swap(Element::U64)?),
    ];
    println!(
        "\n| Request | 8 bytes | with a flush | each more | unaligned | a byte of 4 KiB | a block of 8 bytes |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for (name, action) in kinds {
        let one = meter.operation(action, WORD)?;
        let flushed = meter.operation(action, Shape { flushed: true, ..WORD })?;
        let more = (meter.operation(action, Shape { repeats: 65, ..WORD })? - one).div_ceil(64);
        let unaligned = meter.operation(action, Shape { offset: 9, ..WORD })?;
        let large = if action.operands() == 2 {
            " | ".into()
        } else {
            let bytes =
                meter.operation(action, Shape { len: LARGE, ..WORD })? as f64 / LARGE as f64;
            let blocks = meter.operation(action, Shape { count: LARGE / 8, ..WORD })? as f64 * 8.0
                / LARGE as f64;
            format!("{bytes:.2} | {blocks:.1}")
        };
        println!("| {name} | {one} | {flushed} | {more} | {unaligned} | {large} |");
    }

    println!("\n| Request | Instructions |\n|---|--:|");
    for op in Op::ALL {
        if let Ok(action) = Action::get_accumulate(op, Element::I64) {
            println!("| fetch-and-op, {op} | {} |", meter.operation(action, WORD)?);
        }
    }
    let narrow = Action::get_accumulate(Op::Sum, Element::U32)?;
    println!(
        "| fetch-and-op, sum of 4 bytes | {} |",
        meter.operation(narrow, Shape { len: 4, ..WORD })?
    );
    let lock = Control::Lock(LockKind::Exclusive);
    let controls: [(_, &[_], _); 4] = [
        ("flush", &[Control::Flush], 1),
        ("lock and flush", &[lock, Control::Flush], 1),
        ("lock, unlock and flush", &[lock, Control::Unlock, Control::Flush], 1),
        ("probe", &[Control::Probe], 1),
    ];
    for (name, controls, notices) in controls {
        let count = meter.count(notices, |_, origin, window| {
            controls.iter().for_each(|&control| _ = origin.control(window, control));
        })?;
        println!("| {name} | {count} |");
    }
    for (name, tag) in [("complete", Tag::Complete), ("fence arrival", Tag::Fence)] {
        let count = meter.count(0, |_, origin, window| {
            origin.add(|_, batch| assert_eq!(batch.signal(window, tag, 1, &[0]), 1));
        })?;
        println!("| {name} | {count} |");
    }

    // A put has no reply of its own, so it is counted with the flush that answers for it.
    let put = meter.operation(Action::PUT, Shape { flushed: true, ..WORD })?;
    ensure!(put <= PUT_BUDGET, "a put and its flush take {put} instructions");
    let fetch = meter.operation(fetch_and_add, WORD)?;
    ensure!(fetch <= FETCH_AND_ADD_BUDGET, "a fetch-and-add takes {fetch} instructions");
    Ok(())
}
