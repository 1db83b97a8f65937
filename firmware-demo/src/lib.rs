//! What the firmware and its self-test share: the board, the capacities and the start.
#![no_std]

#[cfg_attr(target_arch = "riscv32", path = "board/virt.rs")]
#[cfg_attr(target_arch = "arm", path = "board/mps2.rs")]
pub mod board;
pub mod capacities;
#[cfg(feature = "network")]
pub mod virtio;

use capacities::{Demo, LOCKS, RINGS, WINDOWS};
#[cfg(feature = "log")]
use defmt_semihosting as _;
use farside_device::{Device, Memory, Running};

/// Erases the stack, where a secret may have outlasted a reset, and starts the device.
///
/// # Safety
///
/// It is called once.
#[inline(always)]
pub unsafe fn start(memory: Memory) -> Option<Running<'static, Demo, RINGS, WINDOWS, LOCKS>> {
    unsafe extern "C" {
        static mut _stack_bottom: u32;
    }
    let mut word = &raw mut _stack_bottom;
    while word.addr() < board::stack_pointer() {
        // SAFETY: nothing lives below the stack pointer, and no interrupt handler runs.
        unsafe { word.write_volatile(0) };
        word = word.wrapping_add(1);
    }

    static mut DEVICE: Device<Demo, RINGS, WINDOWS, LOCKS> = Device::new();
    let device = &raw mut DEVICE;
    // SAFETY: this is the only reference that is ever made.
    unsafe { &mut *device }.start(memory).ok()
}

/// Stops for good. The host finds that the device has hung.
pub fn halt() -> ! {
    loop {
        board::wait_for_interrupt();
    }
}

#[cfg(feature = "log")]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    defmt::error!("{}", defmt::Display2Format(info));
    semihosting::process::exit(101)
}

#[cfg(all(feature = "network", not(feature = "log")))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    halt()
}

/// Nothing defines what this calls, so an image of rings alone links only if it cannot panic.
#[cfg(not(any(feature = "network", feature = "log")))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn this_image_must_not_be_able_to_panic() -> !;
    }
    this_image_must_not_be_able_to_panic()
}
