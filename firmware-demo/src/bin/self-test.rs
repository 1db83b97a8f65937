//! Runs the engine's self-test on the board, and exits through semihosting.
#![no_std]
#![no_main]

use firmware_demo::board;

#[board::entry]
fn main() -> ! {
    // SAFETY: this is the only call.
    let (mut board, memory) = unsafe { board::take() }.expect("the board has its memory");
    // SAFETY: so is this.
    let mut device = unsafe { firmware_demo::start(memory) }.expect("the rings fit in it");
    let (mut passed, mut failed) = (0, 0);
    farside_device::self_test::run(&mut device, &mut board, |name, ok| {
        defmt::println!("{=str} {=str}", if ok { "ok    " } else { "FAILED" }, name);
        *if ok { &mut passed } else { &mut failed } += 1;
    });
    defmt::println!("{} passed, {} failed", passed, failed);
    semihosting::process::exit(failed)
}
