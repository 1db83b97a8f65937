//! The device's logic, on the host with a fake board. `tests/run firmware` runs it on real images.

mod commands;
mod porting_page;
mod rings;

use std::convert::Infallible;
use std::ptr::NonNull;

use critical_section::CriticalSection;
use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{ErrorType, InputPin, OutputPin};
use farside_core::kernel::Kernels;
use farside_core::window::Handle;
use farside_device::host::Rings;
use farside_device::map::Map;
use farside_device::registers::{Attach, Command, Status};
use farside_device::{Board, Build, Device, Memory, Running};

struct Tiny;

impl Build for Tiny {
    const KERNELS: &'static Kernels = &Kernels::PORTABLE;
    const RING_BYTES: u32 = 512;
    const RECORD_BYTES: u32 = 192;
}

type Firmware = Running<'static, Tiny, 2, 3, 2>;

const MAP: Map = Firmware::MAP;
const START: u32 = MAP.window_memory() as u32;
const BYTES: u32 = START + 4096;

/// Counts what is asked of it.
#[derive(Default)]
struct Fake {
    rung: bool,
    interrupts: [u32; 2],
    sleeps: u32,
}

struct Pin<'a, T>(&'a mut T);

impl<T> ErrorType for Pin<'_, T> {
    type Error = Infallible;
}

impl InputPin for Pin<'_, bool> {
    fn is_high(&mut self) -> Result<bool, Infallible> {
        Ok(std::mem::take(self.0))
    }

    fn is_low(&mut self) -> Result<bool, Infallible> {
        self.is_high().map(|high| !high)
    }
}

impl OutputPin for Pin<'_, u32> {
    fn set_high(&mut self) -> Result<(), Infallible> {
        *self.0 += 1;
        Ok(())
    }

    fn set_low(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

impl DelayNs for Fake {
    fn delay_ns(&mut self, _: u32) {}
}

impl Board for Fake {
    const LINGER_MICROSECONDS: u32 = 2;

    fn doorbell(&mut self) -> impl InputPin {
        Pin(&mut self.rung)
    }

    fn interrupt(&mut self, ring: usize) -> impl OutputPin {
        Pin(&mut self.interrupts[ring])
    }

    fn sleep(&mut self, _: CriticalSection<'_>, _: Option<u64>) {
        self.sleeps += 1;
    }
}

/// A device, and its host's ends of both rings.
struct Bench {
    device: Firmware,
    board: Fake,
    memory: Memory,
    base: *mut u8,
    hosts: [Rings; 2],
}

fn start(memory: Memory) -> Firmware {
    Box::leak(Box::new(Device::new())).start(memory).expect("the rings fit")
}

impl Bench {
    /// Neither ring is attached.
    fn bare() -> Self {
        let base = NonNull::from(vec![0u64; BYTES as usize / 8].leak()).cast();
        // SAFETY: the memory is aligned, and never freed.
        let memory = unsafe { Memory::new(base, BYTES) };
        let hosts = [0, 1].map(|ring| Rings::new(memory, MAP, ring, 1).expect("the map fits"));
        Self { device: start(memory), board: Fake::default(), memory, base: base.as_ptr(), hosts }
    }

    /// Both are, and the first has a window of 256 bytes, 256 from the start of window memory.
    fn new() -> (Self, Handle) {
        let mut bench = Self::bare();
        (0..2).for_each(|ring| bench.attach(ring));
        let window = bench.command(0, Command::Place, &[START + 256, 256, 0, 1]).expect("it fits");
        (bench, Handle(window))
    }

    fn attach(&mut self, ring: usize) {
        self.hosts[ring] = Rings::new(self.memory, MAP, ring, 1).expect("the map fits");
        assert_eq!(self.command(ring, Command::Attach, &[Attach::VERSIONS, 1, ring as u32]), Ok(0));
    }

    fn work(&mut self) {
        self.device.work_and_sleep(&mut self.board, &mut ());
    }

    fn command(&mut self, ring: usize, command: Command, arguments: &[u32]) -> Result<u32, Status> {
        assert!(self.hosts[ring].post(command, arguments));
        self.work();
        match self.hosts[ring].outcome().expect("it has finished") {
            (Some(Status::Done), result) => Ok(result),
            (status, _) => Err(status.expect("a known status")),
        }
    }

    /// Sends what fits of `bytes`, lets the device work, and returns how much that was.
    fn send(&mut self, ring: usize, bytes: &[u8]) -> usize {
        // SAFETY: the span is borrowed.
        let sent = unsafe { self.hosts[ring].send([(bytes.as_ptr(), bytes.len())]) };
        self.work();
        sent.expect("the ring works")
    }

    fn receive(&mut self, ring: usize, most: usize) -> Vec<u8> {
        let mut bytes = vec![0; most];
        // SAFETY: the span is borrowed.
        let len = unsafe { self.hosts[ring].receive([(bytes.as_mut_ptr(), most)]) };
        bytes.truncate(len.expect("the ring works"));
        bytes
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the device does not run while this is borrowed.
        unsafe { std::slice::from_raw_parts(self.base, BYTES as usize) }
    }
}

#[test]
fn the_self_test_passes() {
    let (mut bench, mut outcomes) = (Bench::bare(), Vec::new());
    let report = |name, passed| outcomes.push((name, passed));
    farside_device::self_test::run(&mut bench.device, &mut bench.board, report);
    assert!(outcomes.len() == 10 && outcomes.iter().all(|&(_, passed)| passed), "{outcomes:?}");
}

#[test]
fn memory_that_cannot_hold_the_rings_is_refused() {
    // SAFETY: nothing is done with it.
    let memory = unsafe { Memory::new(NonNull::<u64>::dangling().cast(), 0) };
    let refusal = Device::<Tiny, 2, 3, 2>::new().start(memory).err();
    assert_eq!(refusal.map(|refusal| refusal.needed), Some(START as usize));
}
