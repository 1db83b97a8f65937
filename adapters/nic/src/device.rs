//! Maps a device's memory, and reads its version, capacities and counters.

use std::fs::File;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use farside_core::observe::Event;
use farside_core::{Element, ErrorClass, wire};
use farside_device::Memory;
use farside_device::map::Map;
use farside_device::registers::{self, Registers};
use farside_shm::{Error, Result};
use memmap2::{MmapOptions, MmapRaw};

use crate::Options;

/// How long a device may take to start.
const BOOT_TIME: Duration = Duration::from_secs(1);

/// The limits that a device's firmware was built with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capacities {
    /// Its rings, its longest record and its windows.
    pub map: Map,
    /// The most locks that one origin holds or awaits.
    pub locks: u32,
    /// The most connections from remote origins.
    pub connections: u32,
    /// The bytes that its windows share.
    pub window_bytes: usize,
    /// Where it listens, if it has a network.
    pub address: Option<SocketAddrV4>,
    /// A bit for each element type.
    pub elements: u64,
}

impl Capacities {
    /// The element types that it can accumulate.
    pub fn elements(&self) -> impl Iterator<Item = Element> {
        Element::ALL.iter().copied().filter(|&element| self.elements >> element as u8 & 1 == 1)
    }
}

/// A device whose firmware runs, and has this build's versions.
#[derive(Debug)]
pub struct Device {
    path: PathBuf,
    mapping: MmapRaw,
    capacities: Capacities,
    identity: [u64; 2],
    pub(crate) is_uio: bool,
}

impl Device {
    /// Maps a UIO device, a PCI resource file or a plain file.
    pub fn open(path: &Path) -> Result<Self> {
        let refuse = |why: fmt::Arguments<'_>| unusable(path, why);
        let file = open(path)?;
        let metadata = file.metadata().map_err(|cause| refuse(format_args!("{cause}")))?;
        let is_uio = metadata.file_type().is_char_device();
        let map = |len: usize| {
            // A UIO device has no length, and itself refuses a mapping that is too long.
            if !is_uio && metadata.len() < len as u64 {
                return Err(refuse(format_args!("has {} bytes, but needs {len}", metadata.len())));
            }
            let mapping = MmapOptions::new().len(len).map_raw(&file);
            mapping.map_err(|cause| refuse(format_args!("cannot be mapped: {cause}")))
        };

        let first = map(size_of::<Registers>())?;
        // SAFETY: the mapping is long enough and aligned, and words may change under a reference.
        let registers: &Registers = unsafe { &*first.as_ptr().cast() };
        let start = Instant::now();
        while registers.magic.acquire() != registers::MAGIC {
            if start.elapsed() > BOOT_TIME {
                return Err(refuse(format_args!("is not running farside's firmware")));
            }
            thread::sleep(Duration::from_millis(1));
        }
        for (what, theirs, ours) in [
            ("registers have", registers.version.get(), registers::VERSION),
            ("wire protocol has", registers.wire_version.get(), wire::VERSION),
        ] {
            if theirs != ours {
                let why =
                    format_args!("its {what} version {theirs}, and this one has version {ours}");
                return Err(refuse(format_args!("does not suit this build: {why}")));
            }
        }

        let layout = Map {
            rings: registers.rings.get(),
            ring_bytes: registers.ring_bytes.get(),
            record_bytes: registers.record_bytes.get(),
            windows: registers.windows.get(),
        };
        let len = registers.memory_bytes.get() as usize;
        let window_bytes = layout.is_valid().then(|| len.checked_sub(layout.window_memory()));
        let Some(Some(window_bytes)) = window_bytes else {
            return Err(refuse(format_args!(
                "reports impossible capacities: {layout:?} in {len} bytes"
            )));
        };
        let connections = registers.connections.get();
        let address =
            SocketAddrV4::new(registers.address.get().into(), registers.port.get() as u16);
        let [low, high] = registers.elements.each_ref().map(|word| u64::from(word.get()));
        let capacities = Capacities {
            map: layout,
            locks: registers.locks.get(),
            connections,
            window_bytes,
            address: (connections != 0).then_some(address),
            elements: high << 32 | low,
        };
        let identity = if is_uio { [metadata.rdev(), 0] } else { [metadata.dev(), metadata.ino()] };
        Ok(Self { path: path.into(), mapping: map(len)?, capacities, identity, is_uio })
    }

    /// The file that it was opened through.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What tells it from this machine's other devices, whatever path leads to it.
    pub fn identity(&self) -> [u64; 2] {
        self.identity
    }

    /// Where remote origins reach it, if it has a network.
    pub fn address(&self, options: &Options) -> Option<SocketAddr> {
        self.capacities.address.map(|own| options.address.unwrap_or(own.into()))
    }

    /// Its limits, as they were when it was opened.
    pub fn capacities(&self) -> &Capacities {
        &self.capacities
    }

    /// Its counters since its last start, for all processes together. They wrap at 2^32.
    pub fn counters(&self) -> Vec<(String, u32)> {
        let Registers { boots, events, sleeps, stalls, admitted, rejected, faults, .. } =
            self.registers();
        let events = Event::ALL.iter().zip(events).flat_map(|(event, [count, bytes])| {
            [(format!("{}_count", event.name()), count), (format!("{}_bytes", event.name()), bytes)]
        });
        let rest = [
            ("boots", boots),
            ("sleeps", sleeps),
            ("stalls", stalls),
            ("admitted", admitted),
            ("rejected", rejected),
            ("faults", faults),
        ];
        let all = events.chain(rest.map(|(name, word)| (name.into(), word)));
        all.map(|(name, word)| (name, word.get())).collect()
    }

    /// Its registers.
    #[inline]
    pub fn registers(&self) -> &Registers {
        // SAFETY: as in `open`.
        unsafe { &*self.mapping.as_ptr().cast() }
    }

    /// The byte at `offset` of its memory.
    pub fn at(&self, offset: usize) -> *mut u8 {
        self.mapping.as_mut_ptr().wrapping_add(offset)
    }

    /// Its memory.
    ///
    /// # Safety
    ///
    /// That is not used once this is dropped.
    pub(crate) unsafe fn memory(&self) -> Memory {
        let base = NonNull::new(self.at(0)).expect("a mapping is never at 0");
        // SAFETY: a mapping is aligned, and the caller keeps it.
        unsafe { Memory::new(base, self.mapping.len() as u32) }
    }

    /// An error of `class`, which says that the device `does` something.
    #[cold]
    pub(crate) fn error(&self, class: ErrorClass, does: impl fmt::Display) -> Error {
        Error::new(class, format_args!("the device {} {does}", self.path.display()))
    }
}

/// Opens the device's file once more.
pub(crate) fn open(path: &Path) -> Result<File> {
    let file = File::options().read(true).write(true).open(path);
    file.map_err(|cause| unusable(path, format_args!("cannot be opened: {cause}")))
}

fn unusable(path: &Path, why: fmt::Arguments<'_>) -> Error {
    Error::new(ErrorClass::Unreachable, format_args!("the device {} {why}", path.display()))
}
