//! The code, stack and state of the images.

use anyhow::{Result, ensure};
use farside_core::engine::Control;
use farside_core::lock::LockKind;
use farside_core::transfer::{Action, Blocks, Piece};
use farside_core::{Element, Op};
use farside_emulator::Image;
use farside_nic::Attachment;

use crate::elf::Elf;
use crate::origin::{Origin, Way};
use crate::{built, serve};

/// What a PsPIN packet core offers.
const CODE_BUDGET: u64 = 32 << 10;
const STACK_BUDGET: u64 = 1 << 10;
const STATE_BUDGET: u64 = 8 << 10;

/// The deepest that the stack of `image` gets in its longest chain of calls: an unaligned, strided
/// accumulate under a lock, through each front end. The firmware zeroes its stack at the start.
fn deepest_stack(image: Image, elf: &Elf) -> Result<u64> {
    const RAM: u64 = 0x8000_0000;
    let emulator = serve(image)?;
    let ring = Attachment::new(&emulator.options(), 0)?;
    let part = ring.place(64, 8, 0, 1)?;
    let remote =
        image.has_network().then(|| Origin::dial(&emulator, ring.secret(), 1)).transpose()?;
    for mut origin in remote.into_iter().chain([Origin::new(Way::Ring(ring.clone()))]) {
        let (window, ones) = (part.handle(), [1u8; 16]);
        let piece = Piece::contiguous(1, 8, ones.as_ptr(), std::ptr::null_mut());
        let piece = Piece { count: 2, target: Blocks { start: 1, stride: 17 }, ..piece };
        origin.control(window, Control::Lock(LockKind::Shared));
        // SAFETY: an accumulate has no result.
        unsafe { origin.operate(window, Action::accumulate(Op::Sum, Element::U64)?, piece) };
        origin.control(window, Control::Unlock).flush(window)?;
    }
    let ram = std::fs::read(emulator.file("ram"))?;
    let stack = &ram[(elf.stack.start - RAM) as usize..(elf.stack.end - RAM) as usize];
    Ok(stack.iter().skip_while(|&&byte| byte == 0).count().next_multiple_of(16) as u64)
}

pub fn the_full_image_is_within_its_stack() -> Result<()> {
    let elf = Elf::read(&built(Image::Full, "firmware")?)?;
    let (Elf { read_only, state, stack, .. }, used) = (&elf, deepest_stack(Image::Full, &elf)?);
    println!(
        "\nfull: {read_only} bytes of code and constants, {state} of state, {used} of stack used"
    );
    ensure!(2 * used <= stack.end - stack.start, "it uses more than half of its stack");
    ensure!(!elf.functions.values().any(|function| function.name.contains("__rust_alloc")));
    Ok(())
}

pub fn the_minimal_image_is_within_its_budgets() -> Result<()> {
    let elf = Elf::read(&built(Image::Minimal, "firmware")?)?;
    let (Elf { read_only, state, .. }, stack) = (&elf, elf.stack_bound("6kernel6kernel")?);
    let used = deepest_stack(Image::Minimal, &elf)?;
    println!(
        "\nminimal: {read_only} bytes of code and constants, {state} of state, {used} of stack used and {stack} at most"
    );
    ensure!(used <= stack, "the bound is wrong");
    ensure!(*read_only <= CODE_BUDGET, "the code and constants pass {CODE_BUDGET} bytes");
    ensure!(stack <= STACK_BUDGET, "the stack may pass {STACK_BUDGET} bytes");
    ensure!(*state <= STATE_BUDGET, "the state passes {STATE_BUDGET} bytes");
    // It would not have linked with a panic. This shows that the image is the one with that guard.
    for name in elf.functions.values().map(|function| &function.name) {
        let unwanted = ["panic", "unwind", "alloc", "fmt"].iter().any(|word| name.contains(word));
        ensure!(!unwanted, "{name} is linked");
    }
    Ok(())
}
