//! QEMU's RISC-V `virt` machine as a SmartNIC.
//!
//! The memory that the host maps is an ivshmem device. Each ring has a PCI serial port: a byte from
//! the host is the doorbell, and one to it is the interrupt. The core takes no trap; a pending
//! interrupt only ends its `wfi`.

use core::convert::Infallible;
use core::ptr::{NonNull, with_exposed_provenance_mut as at};

use critical_section::CriticalSection;
use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{ErrorType, InputPin, OutputPin};
use farside_device::{Board, Memory};
pub use riscv::asm::wfi as wait_for_interrupt;
pub use riscv_rt::entry;

/// How many processes the board can interrupt, each on its own.
pub const INTERRUPT_LINES: usize = 8;

const TIMER_COMPARE: usize = 0x0200_4000;
const TIMER: usize = 0x0200_bff8;
const TICKS_PER_MICROSECOND: u64 = 10;
const PLIC: usize = 0x0c00_0000;
const PLIC_ENABLE: usize = PLIC + 0x2000;
const PLIC_CLAIM: usize = PLIC + 0x20_0004;
const PCI_PORTS: usize = 0x0300_0000;
const PCI_CONFIG: usize = 0x3000_0000;
const PCI_MEMORY: usize = 0x4000_0000;
const IVSHMEM: u32 = 0x1110_1af4;
const SERIAL: u32 = 0x0002_1b36;

fn read<T>(address: usize) -> T {
    // SAFETY: this file passes only the addresses of registers of that width.
    unsafe { at::<T>(address).read_volatile() }
}

fn write<T>(address: usize, value: T) {
    // SAFETY: as above.
    unsafe { at::<T>(address).write_volatile(value) }
}

/// The board, with this many serial ports.
#[derive(Debug)]
pub struct Virt(usize);

/// Sets the board up, unless it lacks the memory.
///
/// # Safety
///
/// It is called once.
pub unsafe fn take() -> Option<(Virt, Memory)> {
    let (mut ports, mut bytes) = (0, None);
    for config in (0..32).map(|slot| PCI_CONFIG + (slot << 15)) {
        match read::<u32>(config) {
            IVSHMEM => {
                // A base address register keeps only the bits above its size.
                write(config + 0x18, u32::MAX);
                bytes = Some((read::<u32>(config + 0x18) & !15).wrapping_neg());
                write(config + 0x18, PCI_MEMORY as u32);
                write(config + 0x1c, 0u32);
                write(config + 0x04, 2u16);
            }
            SERIAL => {
                let Serial(port) = Serial::number(ports);
                write(config + 0x10, (port - PCI_PORTS) as u32);
                write(config + 0x04, 1u16);
                // An interrupt for each byte that arrives, and a queue for them.
                write(port + 1, 1u8);
                write(port + 2, 1u8);
                ports += 1;
            }
            _ => {}
        }
    }
    // The eight virtio slots and the four PCI lines.
    (1..=8).chain(32..36).for_each(|source| write(PLIC + 4 * source, 1u32));
    write(PLIC_ENABLE, 0xffu32 << 1);
    write(PLIC_ENABLE + 4, 0xfu32);
    // SAFETY: interrupts stay masked as a whole, so these only end a sleep.
    unsafe {
        riscv::register::mie::set_mext();
        riscv::register::mie::set_mtimer();
    }
    // SAFETY: the device's memory was mapped there above, and nothing else uses it.
    Some((Virt(ports), unsafe { Memory::new(NonNull::new(at(PCI_MEMORY))?, bytes?) }))
}

/// The network device, if the board has one, and its address on QEMU's user network.
///
/// # Safety
///
/// It is called once.
#[cfg(feature = "network")]
pub unsafe fn ethernet() -> Option<(impl smoltcp::phy::Device, farside_device::network::Address)> {
    use core::net::{Ipv4Addr, SocketAddrV4};

    // SAFETY: these are the machine's virtio slots, and this is the only call.
    let ethernet =
        unsafe { crate::virtio::Ethernet::find((1..=8).map(|n| 0x1000_0000 + n * 0x1000))? };
    let address = farside_device::network::Address {
        mac: ethernet.mac(),
        listen: SocketAddrV4::new(Ipv4Addr::new(10, 0, 2, 15), 7471),
        prefix: 24,
        gateway: Some(Ipv4Addr::new(10, 0, 2, 2)),
    };
    Some((ethernet, address))
}

/// The lowest address of the stack that is in use.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { core::arch::asm!("mv {}, sp", out(reg) pointer, options(nomem, nostack)) };
    pointer
}

/// The microseconds since the start.
pub fn clock() -> u64 {
    loop {
        let (high, low) = (read::<u32>(TIMER + 4), read::<u32>(TIMER));
        if high == read::<u32>(TIMER + 4) {
            return (u64::from(high) << 32 | u64::from(low)) / TICKS_PER_MICROSECOND;
        }
    }
}

impl Board for Virt {
    // Short, because an emulator that spins takes a core from its host.
    const LINGER_MICROSECONDS: u32 = 4;

    fn doorbell(&mut self) -> impl InputPin {
        Doorbell(self.0)
    }

    fn interrupt(&mut self, ring: usize) -> impl OutputPin {
        Serial::number(ring)
    }

    fn sleep(&mut self, _: CriticalSection<'_>, until: Option<u64>) {
        let until = until.map_or(u64::MAX, |time| time.saturating_mul(TICKS_PER_MICROSECOND));
        write(TIMER_COMPARE + 4, (until >> 32) as u32);
        write(TIMER_COMPARE, until as u32);
        wait_for_interrupt();
        // Every source is looked at before the next sleep, so it does not matter which this was.
        write(PLIC_CLAIM, read::<u32>(PLIC_CLAIM));
    }
}

impl DelayNs for Virt {
    fn delay_ns(&mut self, nanoseconds: u32) {
        let start = read::<u32>(TIMER);
        while read::<u32>(TIMER).wrapping_sub(start) < nanoseconds.div_ceil(100) {}
    }
}

/// The address of a 16550.
struct Serial(usize);

impl Serial {
    fn number(port: usize) -> Self {
        Self(PCI_PORTS + 0x1000 + 8 * port)
    }
}

impl ErrorType for Serial {
    type Error = Infallible;
}

impl OutputPin for Serial {
    fn set_high(&mut self) -> Result<(), Infallible> {
        // The news must be in memory before the interrupt leaves.
        riscv::asm::fence();
        write(self.0, 1u8);
        Ok(())
    }

    fn set_low(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// The receivers of this many serial ports.
struct Doorbell(usize);

impl ErrorType for Doorbell {
    type Error = Infallible;
}

impl InputPin for Doorbell {
    fn is_high(&mut self) -> Result<bool, Infallible> {
        let mut rung = false;
        for Serial(port) in (0..self.0).map(Serial::number) {
            // At most a queue's worth, so that a host which never stops ringing is still served.
            for _ in (0..16).take_while(|_| read::<u8>(port + 5) & 1 != 0) {
                read::<u8>(port);
                rung = true;
            }
        }
        Ok(rung)
    }

    fn is_low(&mut self) -> Result<bool, Infallible> {
        self.is_high().map(|high| !high)
    }
}
