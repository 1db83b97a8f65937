//! A device's rings in both directions: a host that misbehaves, and a device that does.

use std::convert::Infallible;
use std::ops::Range;
use std::ptr::NonNull;

use critical_section::CriticalSection;
use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{ErrorType, InputPin, OutputPin};
use farside_core::engine::Origin;
use farside_core::kernel::Kernels;
use farside_device::host::Rings;
use farside_device::map::Map;
use farside_device::registers::{Attach, Command, Control};
use farside_device::{Board, Build, Device, Memory, Running};

use crate::input::Input;
use crate::origin::describe;
use crate::requests::request;

struct Tiny;

impl Build for Tiny {
    const KERNELS: &'static Kernels = &Kernels::PORTABLE;
    const RING_BYTES: u32 = 512;
    const RECORD_BYTES: u32 = 192;
}

const MAP: Map = Running::<Tiny, 2, 3, 2>::MAP;
const START: usize = MAP.window_memory();
const BYTES: usize = START + 1024;

/// A board with nothing on it, and each of its pins.
struct Bare;

impl ErrorType for Bare {
    type Error = Infallible;
}

impl InputPin for Bare {
    fn is_high(&mut self) -> Result<bool, Infallible> {
        Ok(false)
    }

    fn is_low(&mut self) -> Result<bool, Infallible> {
        Ok(true)
    }
}

impl OutputPin for Bare {
    fn set_high(&mut self) -> Result<(), Infallible> {
        Ok(())
    }

    fn set_low(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

impl DelayNs for Bare {
    fn delay_ns(&mut self, _: u32) {}
}

impl Board for Bare {
    const LINGER_MICROSECONDS: u32 = 0;

    fn doorbell(&mut self) -> impl InputPin {
        Self
    }

    fn interrupt(&mut self, _: usize) -> impl OutputPin {
        Self
    }

    fn sleep(&mut self, _: CriticalSection<'_>, _: Option<u64>) {}
}

/// A device's memory.
struct Shared(NonNull<[u64]>);

impl Shared {
    fn new() -> Self {
        Self(Box::leak(vec![0u64; BYTES / 8].into_boxed_slice()).into())
    }

    fn memory(&self) -> Memory {
        // SAFETY: it is aligned, and whatever is given it is dropped first.
        unsafe { Memory::new(self.0.cast(), BYTES as u32) }
    }

    fn read(&self, range: Range<usize>) -> Vec<u8> {
        // SAFETY: nothing else runs meanwhile.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), BYTES)[range].to_vec() }
    }

    /// Writes anything to a word of a ring's control block, or to any bytes of `range`.
    fn scribble(&self, control: usize, range: Range<usize>, input: &mut Input<'_>) {
        let (at, bytes) = if input.once_in(2) {
            let at = control + input.pick(Control::FIELDS).offset;
            let old = u32::from_le_bytes(self.read(at..at + 4).try_into().expect("a word"));
            (at, old.wrapping_add(input.signed(600) as u32).to_le_bytes().to_vec())
        } else {
            let at = range.start + input.below(range.len());
            (at, input.some_bytes((range.end - at).min(32) + 1).to_vec())
        };
        assert!(at + bytes.len() <= BYTES);
        // SAFETY: the bytes lie inside, and nothing else runs meanwhile.
        unsafe { self.0.cast::<u8>().as_ptr().add(at).copy_from(bytes.as_ptr(), bytes.len()) };
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// Whatever its host's processes write, a device changes no window memory that it was not given, and
/// comes to rest.
pub fn requests(data: &[u8]) {
    let (input, shared, mut device) =
        (&mut Input(data), Shared::new(), Device::<Tiny, 2, 3, 2>::new());
    let mut device = device.start(shared.memory()).expect("the rings fit");
    let attach = |ring| {
        let host = Rings::new(shared.memory(), MAP, ring, 1).expect("the map fits");
        host.control().command.set(0);
        host.post(Command::Attach, &[Attach::VERSIONS, 1, ring as u32]);
        host
    };
    let (mut hosts, mut given) = ([0, 1].map(attach), [false; BYTES - START]);
    let mut work = |hosts: &[Rings; 2]| {
        // A scribble can be a command too.
        for control in hosts.iter().map(Rings::control) {
            let [offset, size] = [0, 1].map(|index| control.arguments[index].get() as usize);
            if control.command.get() == Command::Place as u32 && offset >= START {
                given.get_mut(offset - START..offset - START + size).unwrap_or_default().fill(true);
            }
        }
        assert!((0..100).any(|_| !device.poll(&mut Bare, &mut ())), "the device never rests");
    };
    work(&hosts);
    for (host, place) in hosts.iter().zip([[64, 300], [512, 67]]) {
        host.post(Command::Place, &[START as u32 + place[0], place[1], 0, 3]);
    }
    work(&hosts);

    while !input.is_spent() {
        let ring = input.below(2);
        let host = &hosts[ring];
        match input.below(32) {
            31 => shared.scribble(MAP.control(ring), 0..START, input),
            30 => {
                let offset = input.number(128).wrapping_mul(8).wrapping_add(START as u64);
                let arguments = [offset, input.number(200), input.number(4), input.number(8)];
                host.post(Command::Place, &arguments.map(|argument| argument as u32));
            }
            29 => _ = host.post(input.pick(Command::ALL), &[input.number(3) as u32]),
            24..29 if host.check().is_err() => hosts[ring] = attach(ring),
            16..29 => {
                let mut replies = vec![0; input.below(600)];
                // SAFETY: the span is borrowed.
                let _ = unsafe { host.receive([(replies.as_mut_ptr(), replies.len())]) };
            }
            _ => {
                let record = request(input, &[0, 1, 2]);
                // SAFETY: as above.
                let _ = unsafe { host.send([(record.as_ptr(), record.len())]) };
            }
        }
        if !input.once_in(3) {
            work(&hosts);
        }
    }
    let untouched = |(&byte, given): (&u8, bool)| byte == 0 || given;
    assert!(shared.read(START..BYTES).iter().zip(given).all(untouched), "written outside a window");
}

/// Whatever a device writes, its capacities too, the host stays inside the rings and its own buffers.
pub fn replies(data: &[u8]) {
    let (input, shared) = (&mut Input(data), Shared::new());
    let mut map = MAP;
    while input.once_in(4) {
        let Map { rings, ring_bytes, record_bytes, windows } = &mut map;
        let number = if input.once_in(2) { input.number(400) as u32 } else { 1 << input.below(32) };
        *[rings, ring_bytes, record_bytes, windows][input.below(4)] = number;
    }
    let ring = input.below(2);
    let Some(host) = Rings::new(shared.memory(), map, ring, 1) else { return };
    let (control, limit) = (host.control(), map.ring_bytes as usize);
    let requests = map.requests(ring)..map.requests(ring) + limit;
    let mut origin = Origin::<1>::new();
    while !input.is_spent() {
        control.lease.set(1);
        control.fault.set(0);
        control.request_head.set(control.request_tail.get());
        control.reply_tail.set(control.reply_head.get().wrapping_add(input.below(600) as u32));
        for _ in 0..input.below(3) {
            shared.scribble(map.control(ring), map.replies(ring)..map.replies(ring) + limit, input);
        }
        let beside = || [shared.read(0..map.control(ring)), shared.read(requests.end..BYTES)];
        let (before, mut spans) = (beside(), [(); 2].map(|()| vec![0xa5; input.below(400)]));
        // SAFETY: the spans are borrowed.
        let (sent, taken) = unsafe {
            let sent = host.send(spans.each_ref().map(|span| (span.as_ptr(), span.len())));
            (sent, host.receive(spans.each_mut().map(|span| (span.as_mut_ptr(), span.len()))))
        };
        let (sent, taken, all) = (sent.unwrap_or(0), taken.unwrap_or(0), spans.concat());
        assert!(sent.max(taken) <= limit.min(all.len()) && beside() == before);
        assert!(all[taken..].iter().all(|&byte| byte == 0xa5), "more was written than received");
        let _ =
            (host.was_crowded(taken), host.outcome(), origin.receive(&all[..taken], &(), describe));
    }
}
