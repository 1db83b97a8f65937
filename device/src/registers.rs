//! The words that a device and its host share. [`map`](crate::map) says where each block lies.
//!
//! Neither side trusts what it reads here, and each keeps a private copy of what it writes.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use farside_core::observe::{Event, Observer};

/// What [`Registers::magic`] holds while the firmware runs.
pub const MAGIC: u32 = u32::from_le_bytes(*b"fars");
/// The version of this layout.
pub const VERSION: u32 = 1;
/// The rounds of a fence that a window counts, which is enough for 2^24 ranks.
pub const ROUNDS: usize = 24;

/// What a device calls the origin that gives `number` in a handshake. It is never 0, and it takes the
/// place of the rank in the failure with which a device answers a probe.
pub const fn short_name(number: u64) -> u32 {
    (number ^ number >> 32) as u32 | 1 << 31
}

/// 32 little-endian bits, always read and written whole.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Word(AtomicU32);

impl Word {
    /// Reads it, in no order with other memory.
    #[inline(always)]
    pub fn get(&self) -> u32 {
        u32::from_le(self.0.load(Relaxed))
    }

    /// Writes it, in no order with other memory.
    #[inline(always)]
    pub fn set(&self, value: u32) {
        self.0.store(value.to_le(), Relaxed);
    }

    /// Reads it, and with it whatever the other side did before its [`publish`](Self::publish).
    #[inline(always)]
    pub fn acquire(&self) -> u32 {
        u32::from_le(self.0.load(Acquire))
    }

    /// Writes it after every earlier access, for the other side's [`acquire`](Self::acquire).
    #[inline(always)]
    pub fn publish(&self, value: u32) {
        self.0.store(value.to_le(), Release);
    }

    /// Adds to a counter that only this side writes. It wraps.
    #[inline(always)]
    pub fn add(&self, step: u32) {
        self.set(self.get().wrapping_add(step));
    }
}

/// One row of a block's table.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Its name.
    pub name: &'static str,
    /// Its first byte in the block.
    pub offset: usize,
    /// Its length in words.
    pub words: usize,
    /// Who writes it: `device`, `host` or `both`.
    pub writer: &'static str,
}

macro_rules! block {
    ($(#[$doc:meta])* $block:ident, $bytes:literal {
        $($(#[$about:meta])* $offset:literal $writer:ident $name:ident: $type:ty $(, $pad:ident: $gap:expr)?;)*
    }) => {
        $(#[$doc])*
        #[derive(Debug, Default)]
        #[repr(C)]
        pub struct $block {
            $($(#[$about])* pub $name: $type, $($pad: [Word; $gap],)?)*
        }

        impl $block {
            /// Every field, in order.
            pub const FIELDS: &[Field] = &[$(Field {
                name: stringify!($name),
                offset: $offset,
                words: size_of::<$type>() / 4,
                writer: stringify!($writer),
            }),*];
        }

        const _: () = {
            assert!(size_of::<$block>() == $bytes);
            $(assert!(core::mem::offset_of!($block, $name) == $offset);)*
        };
    };
}

block! {
    /// The start of a device's memory. The first two words stay the same in every version.
    Registers, 0x200 {
        /// [`MAGIC`], published once everything else is ready.
        0x00 device magic: Word;
        /// [`VERSION`].
        0x04 device version: Word;
        /// The [version](farside_core::wire::VERSION) of the records in the rings.
        0x08 device wire_version: Word;
        /// The number of ring pairs.
        0x0c device rings: Word;
        /// The bytes in each ring: a power of two.
        0x10 device ring_bytes: Word;
        /// The longest request, and the longest reply.
        0x14 device record_bytes: Word;
        /// The most windows.
        0x18 device windows: Word;
        /// The most locks that one ring or connection holds or awaits.
        0x1c device locks: Word;
        /// The most TCP connections: 0 without a network.
        0x20 device connections: Word;
        /// The bytes of the device's memory, these registers among them.
        0x24 device memory_bytes: Word;
        /// A bit for each [element type](farside_core::Element) that it can accumulate.
        0x28 device elements: [Word; 2];
        /// Its IPv4 address, with the first part in the highest byte.
        0x30 device address: Word;
        /// Its TCP port.
        0x34 device port: Word, _identity: 2;
        /// Rises at each start, if the memory outlasts a reset.
        0x40 device boots: Word;
        /// Rises whenever the device looks for work, as it does after every doorbell.
        0x44 device heartbeat: Word, _life: 14;
        /// 1 from before the device's last look for work until it wakes.
        0x80 device asleep: Word, _sleep: 15;
        /// Any write rings the doorbell.
        0xc0 host doorbell: Word, _bell: 15;
        /// The records served and their bytes, for each [`Event`].
        0x100 device events: [[Word; 2]; 24];
        /// How often it has slept.
        0x1c0 device sleeps: Word;
        /// How often requests have had to wait for room for their replies, or for their own end.
        0x1c4 device stalls: Word;
        /// The TCP connections that have proved a secret.
        0x1c8 device admitted: Word;
        /// Those that were turned away.
        0x1cc device rejected: Word;
        /// The rings and connections that were closed for breaking the protocol.
        0x1d0 device faults: Word, _counters: 11;
    }
}

const _: () = assert!(Event::ALL.len() <= 24);

/// Counts what the engine serves, in the registers.
impl Observer for Registers {
    type Start = ();

    #[inline(always)]
    fn start(&self) {}

    #[inline(always)]
    fn record(&self, event: Event, bytes: u64, (): ()) {
        let [records, total] = &self.events[event as usize];
        records.add(1);
        if bytes != 0 {
            total.add(bytes as u32);
        }
    }
}

block! {
    /// The start of a ring pair. Its indices count bytes since [`Command::Attach`], and wrap.
    Control, 0x100 {
        /// The end of the requests. Publishes them.
        0x00 host request_tail: Word;
        /// The end of the replies that have been read. Gives their room back.
        0x04 host reply_head: Word;
        /// The value of `interrupts` that the host has dealt with. No other comes until it has.
        0x08 host interrupts_seen: Word, _host: 13;
        /// The end of the requests that have been served. Gives their room back.
        0x40 device request_head: Word;
        /// The end of the replies. Publishes them, and what their requests did.
        0x44 device reply_tail: Word;
        /// The interrupts raised.
        0x48 device interrupts: Word;
        /// The lease that the ring was attached with, or 0. It is cleared before the indices are.
        0x4c device lease: Word;
        /// A [`Fault`], once the device has stopped serving the ring.
        0x50 device fault: Word, _device: 11;
        /// A [`Command`], which publishes its arguments. The device's 0 publishes the outcome.
        0x80 both command: Word;
        /// A [`Status`].
        0x84 device status: Word;
        /// What the command gives back.
        0x88 device result: Word, _command: 1;
        /// The command's arguments, which the device erases.
        0x90 both arguments: [Word; 12], _arguments: 16;
    }
}

block! {
    /// What the two sides tell each other about one window. It is zeros when the window is placed.
    WindowState, 0x100 {
        /// Bit 0 is the hint `no_locks`.
        0x00 host hints: Word, _host: 7;
        /// The [name](short_name) of an origin that has gone while it held or awaited the lock, or 0.
        0x20 device lost: Word;
        /// The completes that have arrived. Publishes what their origins did.
        0x24 device completes: Word, _device: 2;
        /// 128 bits. Each complete flips the one for its origin's rank modulo 128.
        0x30 device completers: [Word; 4];
        /// The arrivals in each round of a fence, for each of the two kinds. They publish likewise.
        0x40 device fences: [[Word; ROUNDS]; 2];
    }
}

macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub enum $name {
            $($(#[$about])* $variant = $code,)*
        }

        impl $name {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The one whose code is `word`, if any.
            pub const fn decode(word: u32) -> Option<Self> {
                match word {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

codes! {
    /// What a host asks beside its requests.
    Command {
        /// Detaches the ring, and starts it afresh. The arguments are an [`Attach`].
        Attach = 1,
        /// Removes the ring's windows, closes their connections, and erases its secret and entropy.
        Detach = 2,
        /// Makes a window, and gives its handle. The arguments are a [`Place`].
        Place = 3,
        /// Removes the window whose handle is the first argument.
        Remove = 4,
    }
}

codes! {
    /// How a command ended.
    Status {
        /// It was carried out.
        Done = 0,
        /// Its code is unknown.
        Unknown = 1,
        /// The ring is not attached, or the lease is 0.
        NoLease = 2,
        /// The host has another version of this layout or of the records.
        Version = 3,
        /// The table of windows is full.
        Full = 4,
        /// The bytes are misaligned or not all window memory, or the rank is not among the ranks.
        OutOfRange = 5,
        /// The bytes overlap another window.
        Overlap = 6,
        /// The ring has no such window.
        NoWindow = 7,
    }
}

codes! {
    /// Why the device has stopped serving a ring.
    Fault {
        /// An index of the host's was impossible.
        Index = 1,
        /// A request was malformed.
        Malformed = 2,
        /// A request or its reply was longer than `record_bytes`.
        TooLong = 3,
    }
}

/// The arguments of [`Command::Attach`], a word at a time.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Attach {
    /// The host's [`VERSION`] in the low half, and that of its records in the high one.
    pub versions: u32,
    /// Not 0, and unlike the leases before it.
    pub lease: u32,
    /// The process's [name](short_name).
    pub origin: u32,
    /// Zero.
    pub reserved: u32,
    /// What remote origins must prove to reach this ring's windows.
    pub secret: [u32; 4],
    /// Fresh random bytes, from which the device's challenges follow.
    pub entropy: [u32; 4],
}

impl Attach {
    /// The `versions` of this build.
    pub const VERSIONS: u32 = VERSION | farside_core::wire::VERSION << 16;
}

/// The arguments of [`Command::Place`], a word at a time.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Place {
    /// The window's first byte in the device's memory: a multiple of 8.
    pub offset: u32,
    /// Its size.
    pub size: u32,
    /// The rank whose part it is.
    pub rank: u32,
    /// The number of ranks in its group.
    pub ranks: u32,
}
