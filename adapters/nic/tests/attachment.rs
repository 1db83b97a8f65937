//! The host's side, against the firmware's own logic in a thread. Its memory is a plain file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use critical_section::CriticalSection;
use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{ErrorType, InputPin, OutputPin};
use farside_core::ErrorClass::{self, NoMem, ProcFailed, Unreachable};
use farside_core::kernel::Kernels;
use farside_core::transfer::{Action, Piece};
use farside_core::{Element, Op};
use farside_device::host::Rings;
use farside_device::registers::{Attach, Command};
use farside_device::windows::INTEGERS;
use farside_device::{Board, Build, Memory};
use farside_link::{Overseer, Remote};
use farside_nic::{Attachment, Device, Options};
use farside_shm::{Result, wait};
use tempfile::NamedTempFile;

const BYTES: usize = 64 << 10;

struct Small;

impl Build for Small {
    const KERNELS: &'static Kernels = &INTEGERS;
    const RING_BYTES: u32 = 1024;
    const RECORD_BYTES: u32 = 256;
}

/// A board that is polled, and has no interrupt.
struct Wireless;

impl ErrorType for Wireless {
    type Error = embedded_hal::digital::ErrorKind;
}

impl InputPin for Wireless {
    fn is_high(&mut self) -> std::result::Result<bool, Self::Error> {
        Ok(false)
    }

    fn is_low(&mut self) -> std::result::Result<bool, Self::Error> {
        Ok(true)
    }
}

impl OutputPin for Wireless {
    fn set_high(&mut self) -> std::result::Result<(), Self::Error> {
        Err(Self::Error::Other)
    }

    fn set_low(&mut self) -> std::result::Result<(), Self::Error> {
        Ok(())
    }
}

impl DelayNs for Wireless {
    fn delay_ns(&mut self, _: u32) {}
}

impl Board for Wireless {
    const LINGER_MICROSECONDS: u32 = 0;

    fn doorbell(&mut self) -> impl InputPin {
        Self
    }

    fn interrupt(&mut self, _: usize) -> impl OutputPin {
        Self
    }

    fn sleep(&mut self, _: CriticalSection<'_>, _: Option<u64>) {}
}

/// A device with two rings and four windows, which serves only after its doorbell register is written.
struct Fake {
    file: NamedTempFile,
    memory: Memory,
    options: Options,
    running: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Fake {
    fn new() -> Self {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(BYTES as u64).unwrap();
        let mapping = Box::leak(Box::new(memmap2::MmapRaw::map_raw(file.as_file()).unwrap()));
        // SAFETY: the mapping is never undone.
        let memory =
            unsafe { Memory::new(NonNull::new(mapping.as_mut_ptr()).unwrap(), BYTES as u32) };
        let options = Options::new(file.path());
        let mut fake = Self { file, memory, options, running: Arc::default(), thread: None };
        fake.boot();
        fake
    }

    fn boot(&mut self) {
        let (memory, running, (booted, boot)) =
            (self.memory, self.running.clone(), std::sync::mpsc::channel());
        running.store(true, SeqCst);
        self.thread = Some(thread::spawn(move || {
            let mut device = farside_device::Device::<Small, 2, 4, 4>::new();
            let mut device = device.start(memory).unwrap();
            device.announce(&());
            booted.send(()).unwrap();
            while running.load(SeqCst) {
                let doorbell = &device.registers().doorbell;
                if doorbell.acquire() != 0 {
                    doorbell.set(0);
                    device.work_and_sleep(&mut Wireless, &mut ());
                }
                thread::sleep(Duration::from_micros(50));
            }
        }));
        boot.recv().unwrap();
    }

    fn halt(&mut self) {
        self.running.store(false, SeqCst);
        self.thread.take().map(JoinHandle::join).transpose().unwrap();
    }

    fn attach(&self) -> Arc<Attachment> {
        Attachment::new(&self.options, 1).unwrap()
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        self.halt();
    }
}

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: Result<T>, class: ErrorClass, message: &str) {
    let error = outcome.unwrap_err();
    assert!(error.class() == class && error.to_string().contains(message), "{error:?}");
}

#[test]
fn a_file_that_is_no_device_is_refused() {
    let file = NamedTempFile::new().unwrap();
    refused(Device::open(&file.path().join("none")), Unreachable, "cannot be opened");
    refused(Device::open(file.path()), Unreachable, "has 0 bytes, but needs 512");
    file.as_file().set_len(4096).unwrap();
    refused(Device::open(file.path()), Unreachable, "is not running farside's firmware");
}

#[test]
fn another_version_and_impossible_capacities_are_refused_by_name() {
    let lies = [
        (0x04, 9, "its registers have version 9, and this one has version 1"),
        (0x08, 1, "its wire protocol has version 1, and this one has version 2"),
        (0x0c, 1 << 30, "impossible capacities"),
        (0x10, 1000, "impossible capacities"),
        (0x14, 2048, "impossible capacities"),
        (0x18, 0, "impossible capacities"),
        (0x24, 4096, "impossible capacities"),
        (0x24, u32::MAX, "has 65536 bytes, but needs 4294967295"),
    ];
    for (offset, value, message) in lies {
        let fake = Fake::new();
        File::write_all_at(fake.file.as_file(), &u32::to_le_bytes(value), offset).unwrap();
        refused(Attachment::new(&fake.options, 1), Unreachable, message);
    }
}

#[test]
fn the_capacities_and_counters_are_read() {
    let fake = Fake::new();
    let device = Device::open(fake.file.path()).unwrap();
    let found = device.capacities();
    assert_eq!((found.map.rings, found.map.windows, found.locks, found.address), (2, 4, 4, None));
    assert_eq!(found.window_bytes, BYTES - 8192);
    use Element::*;
    assert_eq!(Vec::from_iter(found.elements()), [I32, I64, U32, U64, Byte]);
    assert!(device.counters().contains(&("boots".into(), 1)));
}

#[test]
fn processes_share_the_rings_and_the_memory() {
    let fake = Fake::new();
    let (first, second) = (fake.attach(), fake.attach());
    refused(
        Attachment::new(&fake.options, 3),
        NoMem,
        "has rings for 2 processes, and all are taken",
    );

    let offset =
        |part: &farside_nic::Part| part.base().addr() - part.attachment().device().at(8192).addr();
    let low = first.place(100, 1, 0, 1).unwrap();
    let high = second.place(4096, 4096, 0, 1).unwrap();
    let between = second.place(8, 1, 0, 1).unwrap();
    assert_eq!([&low, &high, &between].map(offset), [0, 4096, 128]);
    refused(
        first.place(50_000, 1, 0, 1),
        NoMem,
        "50000 bytes: it has 57344 for windows, and other",
    );
    refused(
        first.place(u64::MAX, 1, 0, 1),
        NoMem,
        "cannot hold a window of 18446744073709551615 bytes",
    );
    let empty = first.place(0, 1, 0, 1).unwrap();
    assert!(empty.base().is_null());
    refused(first.place(8, 1, 0, 1), NoMem, "cannot hold another window: its limit is 4");

    // SAFETY: the part has those bytes.
    unsafe { high.base().write_bytes(7, 4096) };
    drop((high, between, second));
    let again = fake.attach().place(50_000, 1, 0, 1).unwrap();
    // SAFETY: so has this.
    assert_eq!(unsafe { std::slice::from_raw_parts(again.base(), 50_000) }, [0; 50_000]);
}

#[test]
fn what_a_dead_process_left_is_cleared_away() {
    let fake = Fake::new();
    let alive = fake.attach();
    let (map, registers) = (alive.device().capacities().map, alive.device().registers());
    // It holds no lock on the file, as after its death.
    let dead = Rings::new(fake.memory, map, 1, 7).unwrap();
    let place = [8192, BYTES as u32 - 8192, 0, 1];
    for (command, arguments) in
        [(Command::Attach, &[Attach::VERSIONS, 7][..]), (Command::Place, &place)]
    {
        assert!(dead.post(command, arguments));
        while dead.outcome().is_none() {
            registers.doorbell.publish(1);
            thread::sleep(Duration::from_millis(1));
        }
    }
    assert!(dead.check().is_ok() && alive.place(8, 1, 0, 1).is_ok() && dead.check().is_err());
}

#[test]
fn a_reset_fails_an_attachment_and_its_memory_goes_to_nobody_else() {
    let mut fake = Fake::new();
    let old = fake.attach();
    let part = old.place(8, 1, 0, 1).unwrap();
    fake.halt();
    fake.boot();
    refused(old.check(), ProcFailed, "has been reset");
    refused(old.place(8, 1, 0, 1), ProcFailed, "has been reset");

    let new = fake.attach().place(8, 1, 0, 1).unwrap();
    // SAFETY: each part has eight bytes.
    unsafe { part.base().write(1) };
    // SAFETY: as above.
    assert_eq!(unsafe { new.base().read() }, 0);
}

#[test]
fn a_device_that_ignores_its_doorbell_is_an_error() {
    let mut fake = Fake::new();
    fake.halt();
    fake.options.timeout = Duration::from_millis(250);
    refused(Attachment::new(&fake.options, 1), ProcFailed, "has not answered for 0.25 s");
}

struct Alone;

impl Overseer for Alone {
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn wait_on(&self, _: usize, done: &mut dyn FnMut() -> bool) -> Result<()> {
        wait::block(done, || Ok(()))
    }

    fn lose(&self, _: usize, why: farside_shm::Error) -> farside_shm::Error {
        why
    }
}

#[test]
fn a_link_moves_more_than_the_rings_hold_without_an_interrupt() {
    let fake = Fake::new();
    farside_link::start(Duration::from_secs(1)).unwrap();
    let (attachment, link) = farside_nic::link(&fake.options, 1).unwrap();
    let part = attachment.place(32_000, 8, 0, 1).unwrap();
    let remote = Remote::new(Arc::new(Alone), link, part.handle(), 0, false);

    let (data, mut old): (Vec<u64>, _) = ((0..4000).collect(), vec![0u64; 4000]);
    let piece = Piece::contiguous(0, 32_000, data.as_ptr().cast(), old.as_mut_ptr().cast());
    for action in [Action::PUT, Action::get_accumulate(Op::Sum, Element::U64).unwrap()] {
        // SAFETY: the buffers outlast the completion, and are as long as the part.
        unsafe { remote.operate(action, 0, &piece, false) }.unwrap();
    }
    remote.complete(true).unwrap();
    // SAFETY: the part has those elements, and the operations are complete.
    let sums = unsafe { std::slice::from_raw_parts(part.base().cast::<u64>(), 4000) };
    assert!(old == data && sums.iter().zip(data).all(|(&sum, value)| sum == 2 * value));
}
