//! A device's state, its start, and the loop that serves and sleeps.

use core::sync::atomic::{Ordering, fence};

use embedded_hal::digital::{InputPin, OutputPin};
use farside_core::kernel::Kernels;
use farside_core::{Element, Op, wire};

use crate::Board;
use crate::map::{Map, Memory};
use crate::registers::{self, Registers};
use crate::ring::{Outcome, Ring};
use crate::windows::{Elements, Parts};

/// What is fixed when firmware is built, beside the lengths of a [`Device`]'s tables.
pub trait Build {
    /// The kernels of the element types that it can accumulate. Only these are linked.
    const KERNELS: &'static Kernels;
    /// The bytes in each ring: a power of two.
    const RING_BYTES: u32;
    /// The longest request and the longest reply: a multiple of 64, from 192 up to a ring.
    const RECORD_BYTES: u32;
}

impl<B: Build> Elements for B {
    const KERNELS: &'static Kernels = B::KERNELS;
}

/// A way in beside the rings, for a device `D`. `()` is none.
pub trait FrontEnd<D> {
    /// Says in the registers where it can be reached.
    fn announce(&self, registers: &Registers);

    /// Serves what has come, and says whether anything had.
    fn poll(&mut self, device: &D) -> bool;

    /// When it must be polled even if nothing comes.
    fn deadline(&mut self) -> Option<u64>;
}

impl<D> FrontEnd<D> for () {
    fn announce(&self, _: &Registers) {}

    fn poll(&mut self, _: &D) -> bool {
        false
    }

    fn deadline(&mut self) -> Option<u64> {
        None
    }
}

/// The private state of a device with `RINGS` ring pairs and `WINDOWS` windows, at which each
/// origin may hold or await `LOCKS` locks. A new one is all zeros, and so suits a `static`.
pub struct Device<B, const RINGS: usize, const WINDOWS: usize, const LOCKS: usize> {
    pub(crate) parts: Parts<B, WINDOWS>,
    pub(crate) rings: heapless::Vec<Ring<B, LOCKS>, RINGS>,
}

/// The memory cannot hold the registers and rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooSmall {
    /// The bytes that they need.
    pub needed: usize,
}

/// A [`Device`] that has its memory.
pub struct Running<'a, B, const RINGS: usize, const WINDOWS: usize, const LOCKS: usize> {
    pub(crate) device: &'a mut Device<B, RINGS, WINDOWS, LOCKS>,
    pub(crate) memory: Memory,
}

impl<B: Build, const RINGS: usize, const WINDOWS: usize, const LOCKS: usize> Default
    for Device<B, RINGS, WINDOWS, LOCKS>
{
    fn default() -> Self {
        Self::new()
    }
}

impl<B: Build, const RINGS: usize, const WINDOWS: usize, const LOCKS: usize>
    Device<B, RINGS, WINDOWS, LOCKS>
{
    /// A device that has not started.
    pub const fn new() -> Self {
        Self { parts: Parts::new(), rings: heapless::Vec::new() }
    }

    /// Ends whatever `memory` held before, and writes the capacities to it. The host sees the
    /// device once it [runs](Running::run). A device starts once.
    pub fn start(
        &mut self,
        memory: Memory,
    ) -> Result<Running<'_, B, RINGS, WINDOWS, LOCKS>, TooSmall> {
        let map = Running::<B, RINGS, WINDOWS, LOCKS>::MAP;
        if (memory.len() as usize) < map.window_memory() {
            return Err(TooSmall { needed: map.window_memory() });
        }
        let running = Running { device: self, memory };
        let registers = running.registers();
        let boots = registers.boots.get().wrapping_add(1);
        registers.magic.set(0);
        running.device.rings.clear();
        for index in 0..RINGS {
            // SAFETY: the map fits the memory, which outlasts the device.
            let _ = running
                .device
                .rings
                .push(unsafe { Ring::new(memory.at(map.control(index)).cast()) });
        }
        // The leases end first, so that no process takes a cleared index for news.
        running.device.rings.iter_mut().for_each(Ring::clear);
        // SAFETY: the map fits the memory.
        unsafe { memory.erase(0..map.window_memory()) };

        let elements = const {
            let (mut bits, mut code) = (0u64, 0);
            while code < Element::ALL.len() {
                bits |= (B::KERNELS.get(Element::ALL[code], Op::NoOp).is_some() as u64) << code;
                code += 1;
            }
            bits
        };
        registers.version.set(registers::VERSION);
        registers.wire_version.set(wire::VERSION);
        registers.rings.set(map.rings);
        registers.ring_bytes.set(map.ring_bytes);
        registers.record_bytes.set(map.record_bytes);
        registers.windows.set(map.windows);
        registers.locks.set(LOCKS as u32);
        registers.memory_bytes.set(memory.len());
        registers.elements[0].set(elements as u32);
        registers.elements[1].set((elements >> 32) as u32);
        registers.boots.set(boots);
        Ok(running)
    }
}

impl<'a, B: Build, const RINGS: usize, const WINDOWS: usize, const LOCKS: usize>
    Running<'a, B, RINGS, WINDOWS, LOCKS>
{
    /// Where everything lies in its memory.
    pub const MAP: Map = {
        let (rings, windows) = (RINGS as u32, WINDOWS as u32);
        let map = Map { rings, ring_bytes: B::RING_BYTES, record_bytes: B::RECORD_BYTES, windows };
        assert!(map.is_valid(), "no device can have these capacities");
        map
    };

    /// Its registers.
    #[inline(always)]
    pub fn registers(&self) -> &'a Registers {
        // SAFETY: `start` found that the map fits the memory, which outlasts the borrowed device.
        unsafe { self.memory.block(0) }
    }

    /// Serves for good, and sleeps whenever there is nothing to do.
    pub fn run<D: Board>(&mut self, board: &mut D, front: &mut impl FrontEnd<Self>) -> ! {
        self.announce(front);
        loop {
            self.work_and_sleep(board, front);
        }
    }

    /// Tells the host that the device is ready. [`run`](Self::run) begins with this.
    pub fn announce(&self, front: &impl FrontEnd<Self>) {
        let registers = self.registers();
        front.announce(registers);
        registers.magic.publish(registers::MAGIC);
        let free = self.memory.len() as usize - Self::MAP.window_memory();
        log!(info, "ready: {} rings, and {} bytes for {} windows", RINGS, free, WINDOWS);
    }

    /// Serves until there is nothing to do, and sleeps once.
    pub fn work_and_sleep<D: Board>(&mut self, board: &mut D, front: &mut impl FrontEnd<Self>) {
        let registers = self.registers();
        let mut idle = 0;
        loop {
            let last_look = idle == D::LINGER_MICROSECONDS;
            if last_look {
                // A ring from before the last look has done its work.
                let _ = board.doorbell().is_high();
                registers.asleep.set(1);
                // With the host's fence between its write and its read of `asleep`: either the
                // last look sees the write, or the host rings.
                fence(Ordering::SeqCst);
            }
            match (self.poll(board, front), last_look) {
                (false, true) => break,
                (false, false) => {
                    board.delay_us(1);
                    idle += 1;
                }
                (true, _) => {
                    registers.asleep.set(0);
                    idle = 0;
                }
            }
        }
        let until = front.deadline();
        // No interrupt handler may take the doorbell between the test and the sleep.
        critical_section::with(|section| {
            if !board.doorbell().is_high().unwrap_or(true) {
                registers.sleeps.add(1);
                board.sleep(section, until);
            }
        });
        registers.asleep.set(0);
    }

    /// Serves each ring and `front` once, and says whether anything happened.
    pub fn poll(&mut self, board: &mut impl Board, front: &mut impl FrontEnd<Self>) -> bool {
        let registers = self.registers();
        registers.heartbeat.add(1);
        let mut moved = 0u32;
        for index in 0..RINGS {
            let Device { parts, rings } = &mut *self.device;
            let Some(ring) = rings.get_mut(index) else { break };
            let control = ring.control();
            let outcome = if ring.is_due() { ring.serve(parts, registers) } else { Outcome::Idle };
            if let Outcome::Closed(fault) = outcome {
                log!(error, "ring {}: closed: {}", index, fault);
                ring.open = false;
                parts.lose(ring.tenant.origin, ring.session.locked());
                registers.faults.add(1);
                control.fault.publish(fault as u32);
            }
            let command = control.command.acquire();
            if command != 0 {
                self.obey(index, command);
            }
            moved |= u32::from(outcome != Outcome::Idle || command != 0) << index;
        }
        let busy = front.poll(self) | self.device.parts.take_released();

        let news = moved | self.device.parts.take_owners();
        for (index, ring) in self.device.rings.iter_mut().enumerate() {
            if news >> index & 1 != 0 && ring.take_interrupt() {
                let mut line = board.interrupt(index);
                // A line that fails leaves the host to its own periodic look.
                let _ = line.set_high().and_then(|()| line.set_low());
            }
        }
        busy || moved != 0
    }
}
