//! Arm's MPS2 board with a Cortex-M4, as a device with rings alone.
//!
//! The memory that the host maps is the board's PSRAM. Each ring has a UART: a byte from the host is
//! the doorbell, and one to it is the interrupt. The core takes no exception; a pending interrupt
//! only ends its `wfi`.

use core::convert::Infallible;
use core::ptr::{NonNull, with_exposed_provenance_mut as at};

pub use cortex_m::asm::wfi as wait_for_interrupt;
pub use cortex_m_rt::entry;
use critical_section::CriticalSection;
use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{ErrorType, InputPin, OutputPin};
use farside_device::{Board, Memory};

/// How many processes the board can interrupt, each on its own.
pub const INTERRUPT_LINES: usize = UARTS.len();

const UARTS: [usize; 3] = [0x4000_4000, 0x4000_5000, 0x4000_6000];
/// Their receivers' interrupts.
const RECEIVERS: u32 = 0b10101;
const NVIC_ENABLE: usize = 0xe000_e100;
const NVIC_CLEAR_PENDING: usize = 0xe000_e280;
const PSRAM: usize = 0x2100_0000;
const NANOSECONDS_PER_CYCLE: u32 = 40;

fn read(address: usize) -> u32 {
    // SAFETY: this file passes only the addresses of registers.
    unsafe { at::<u32>(address).read_volatile() }
}

fn write(address: usize, value: u32) {
    // SAFETY: as above.
    unsafe { at::<u32>(address).write_volatile(value) }
}

/// The board.
#[derive(Debug)]
pub struct Mps2(());

/// Sets the board up.
///
/// # Safety
///
/// It is called once.
pub unsafe fn take() -> Option<(Mps2, Memory)> {
    cortex_m::interrupt::disable();
    for uart in UARTS {
        // The fastest rate; then both directions, and an interrupt for each byte that arrives.
        write(uart + 0x10, 16);
        write(uart + 0x08, 0b1011);
    }
    write(NVIC_ENABLE, RECEIVERS);
    // SAFETY: the board has 16 MiB there, and nothing else uses them.
    Some((Mps2(()), unsafe { Memory::new(NonNull::new(at(PSRAM))?, 16 << 20) }))
}

/// The lowest address of the stack that is in use.
#[inline(always)]
pub fn stack_pointer() -> usize {
    cortex_m::register::msp::read() as usize
}

impl Board for Mps2 {
    const LINGER_MICROSECONDS: u32 = 4;

    fn doorbell(&mut self) -> impl InputPin {
        Doorbell
    }

    fn interrupt(&mut self, ring: usize) -> impl OutputPin {
        Transmitter(UARTS[ring % UARTS.len()])
    }

    fn sleep(&mut self, _: CriticalSection<'_>, _: Option<u64>) {
        wait_for_interrupt();
        write(NVIC_CLEAR_PENDING, RECEIVERS);
    }
}

impl DelayNs for Mps2 {
    fn delay_ns(&mut self, nanoseconds: u32) {
        cortex_m::asm::delay(nanoseconds.div_ceil(NANOSECONDS_PER_CYCLE));
    }
}

struct Transmitter(usize);

impl ErrorType for Transmitter {
    type Error = Infallible;
}

impl OutputPin for Transmitter {
    fn set_high(&mut self) -> Result<(), Infallible> {
        // The news must be in memory before the interrupt leaves.
        cortex_m::asm::dmb();
        write(self.0, 1);
        Ok(())
    }

    fn set_low(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

struct Doorbell;

impl ErrorType for Doorbell {
    type Error = Infallible;
}

impl InputPin for Doorbell {
    fn is_high(&mut self) -> Result<bool, Infallible> {
        let mut rung = false;
        for uart in UARTS.into_iter().filter(|uart| read(uart + 0x04) & 2 != 0) {
            // The interrupt is cleared first, so that the next byte raises it again.
            write(uart + 0x0c, 2);
            read(uart);
            rung = true;
        }
        Ok(rung)
    }

    fn is_low(&mut self) -> Result<bool, Infallible> {
        self.is_high().map(|high| !high)
    }
}
