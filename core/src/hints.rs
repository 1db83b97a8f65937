//! Hints: reading them as people type them, printing them, and agreeing on them across ranks.

use core::fmt::{self, Write};

use bytemuck::{Pod, Zeroable};

use crate::window::Flavor;
use crate::{Error, Op};

bitflags::bitflags! {
    /// The hints that have two values, each set where it says "true" or `same_op`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u16 {
        /// `no_locks`
        const NO_LOCKS = 1;
        /// `accumulate_ops` is `same_op`
        const SAME_OP = 1 << 1;
        /// `same_size`
        const SAME_SIZE = 1 << 2;
        /// `same_disp_unit`
        const SAME_DISP_UNIT = 1 << 3;
        /// `alloc_shared_noncontig`
        const ALLOC_SHARED_NONCONTIG = 1 << 4;
        /// `alloc_shm`
        const ALLOC_SHM = 1 << 5;
        /// `coll_attach`
        const COLL_ATTACH = 1 << 6;
        /// `accumulate_noncontig_dtype`
        const ACCUMULATE_NONCONTIG = 1 << 7;
        /// `disable_shm_accumulate`
        const DISABLE_SHM_ACCUMULATE = 1 << 8;
        /// `symheap_required`
        const SYMHEAP_REQUIRED = 1 << 9;
    }
}

impl Flags {
    /// Those that ask for something, so that one rank's word is enough. The rest are promises.
    const DEMANDS: Self = Self::ACCUMULATE_NONCONTIG
        .union(Self::DISABLE_SHM_ACCUMULATE)
        .union(Self::SYMHEAP_REQUIRED);
}

const ORDERINGS: [&str; 4] = ["rar", "raw", "war", "waw"];
const ALL_ORDERINGS: u16 = (1 << ORDERINGS.len()) - 1;
/// Compare-and-swap, and then every [`Op`].
const ALL_OPS: u32 = (2 << Op::ALL.len()) - 1;
const UNLIMITED: u64 = u64::MAX;

/// The memory that farside can work on, in MPI's words.
const KINDS: &str = "mpi,system";
const KNOWN_KINDS: [&str; 5] =
    ["mpi", "system", "mpi:alloc_mem", "mpi:win_allocate", "mpi:win_allocate_shared"];

/// The names of `which_accumulate_ops`, in the order of their bits.
fn op_names() -> impl Iterator<Item = &'static str> {
    ["cswap"].into_iter().chain(Op::ALL.map(Op::name))
}

/// How a key's value is kept.
#[derive(Clone, Copy)]
enum Field {
    /// The flag, and the words for it clear and set.
    Flag(Flags, [&'static str; 2]),
    Ordering,
    Ops,
    MaxBytes,
    Granularity,
    Alignment,
    Kinds,
    AssertedKinds,
}

const fn boolean(flag: Flags) -> Field {
    Field::Flag(flag, ["false", "true"])
}

/// Every key. The first `CHANGEABLE` may change after creation.
const KEYS: [(&str, Field); 17] = [
    ("no_locks", boolean(Flags::NO_LOCKS)),
    ("accumulate_ordering", Field::Ordering),
    ("accumulate_ops", Field::Flag(Flags::SAME_OP, ["same_op_no_op", "same_op"])),
    ("same_size", boolean(Flags::SAME_SIZE)),
    ("same_disp_unit", boolean(Flags::SAME_DISP_UNIT)),
    ("alloc_shared_noncontig", boolean(Flags::ALLOC_SHARED_NONCONTIG)),
    ("alloc_shm", boolean(Flags::ALLOC_SHM)),
    ("which_accumulate_ops", Field::Ops),
    ("accumulate_noncontig_dtype", boolean(Flags::ACCUMULATE_NONCONTIG)),
    ("accumulate_max_bytes", Field::MaxBytes),
    ("disable_shm_accumulate", boolean(Flags::DISABLE_SHM_ACCUMULATE)),
    ("coll_attach", boolean(Flags::COLL_ATTACH)),
    ("symheap_required", boolean(Flags::SYMHEAP_REQUIRED)),
    ("mpi_accumulate_granularity", Field::Granularity),
    ("mpi_minimum_memory_alignment", Field::Alignment),
    ("mpi_memory_alloc_kinds", Field::Kinds),
    ("mpi_assert_memory_alloc_kinds", Field::AssertedKinds),
];
const CHANGEABLE: usize = 7;

/// A value that its key cannot take. The hint stays as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("hint {key} cannot be \"{value}\": expected {expected}")]
pub struct HintError {
    /// The key.
    pub key: &'static str,
    /// The value, cut to 64 bytes.
    pub value: heapless::String<64>,
    expected: &'static str,
}

/// The hints that ranks must agree on, as plain bytes that they can exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Terms {
    max_bytes: u64,
    granularity: u64,
    alignment: u64,
    ops: u32,
    ordering: u16,
    flags: u16,
}

impl Terms {
    /// What holds for two ranks together: promises that both made, and demands that either did.
    pub fn meet(self, other: Self) -> Self {
        let both_granular = self.granularity != 0 && other.granularity != 0;
        Self {
            max_bytes: self.max_bytes.max(other.max_bytes),
            granularity: if both_granular { self.granularity.max(other.granularity) } else { 0 },
            alignment: self.alignment.max(other.alignment),
            ops: self.ops | other.ops,
            ordering: self.ordering | other.ordering,
            flags: (self.flags & other.flags)
                | ((self.flags | other.flags) & Flags::DEMANDS.bits()),
        }
    }

    /// Whether a two-valued hint is set.
    pub const fn has(self, flag: Flags) -> bool {
        self.flags & flag.bits() != 0
    }

    /// Refuses `symheap_required` on a window of so many `ranks` whose parts cannot all have one
    /// address. `same_base` is whether the ranks gave the same one for their own memory.
    pub fn check_symmetry(
        self,
        flavor: Flavor,
        ranks: usize,
        same_base: bool,
        on_device: bool,
    ) -> Result<(), Error> {
        let parts = match flavor {
            _ if ranks == 1 || !self.has(Flags::SYMHEAP_REQUIRED) => return Ok(()),
            Flavor::Create if !same_base => "of this created window",
            Flavor::Shared => "of this shared window",
            Flavor::Allocate if on_device => "on a device",
            _ => return Ok(()),
        };
        Err(Error::Asymmetric { parts })
    }

    /// Sets or clears a two-valued hint.
    pub const fn set(&mut self, flag: Flags, on: bool) {
        self.flags = if on { self.flags | flag.bits() } else { self.flags & !flag.bits() };
    }

    /// The least alignment of memory that farside allocates: a power of two.
    pub const fn alignment(self) -> u64 {
        self.alignment
    }

    /// Raises the alignment to at least `alignment`, a power of two.
    pub fn align_to(&mut self, alignment: u64) {
        self.alignment = self.alignment.max(alignment);
    }

    /// Whether accumulates are promised to be so short that one hardware atomic for each element
    /// beats a lock and vector instructions.
    pub const fn prefers_hardware_atomics(self) -> bool {
        let short = self.max_bytes <= 8 || matches!(self.granularity, 1..=8);
        short && !self.has(Flags::DISABLE_SHM_ACCUMULATE)
    }

    /// Whether accumulates are promised to be single words that are only added to, read, or compared
    /// and swapped, which a network card can do without the target's processor.
    pub const fn prefers_network_atomics(self) -> bool {
        const OPS: u32 = 1 | 2 << Op::Sum as u32 | 2 << Op::NoOp as u32;
        self.max_bytes <= 8 && self.ops != 0 && self.ops & !OPS == 0
    }
}

/// The value of every hint.
///
/// ```
/// use farside_core::{hints::Hints, window::Flavor};
///
/// let mut hints = Hints::new(Flavor::Allocate);
/// hints.set("which_accumulate_ops", " Sum, compare_and_swap ")?;
/// assert!(hints.set("which_accumulate_ops", "summary").is_err());
/// assert_eq!(hints.get("which_accumulate_ops").unwrap().to_string(), "cswap,sum");
/// # Ok::<(), farside_core::hints::HintError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hints {
    /// The part that ranks agree on.
    pub terms: Terms,
    /// Positions in `KNOWN_KINDS`. MPI wants them back in the user's order.
    asserted_kinds: heapless::Vec<u8, { KNOWN_KINDS.len() }>,
}

impl Hints {
    /// The defaults for a window of `flavor`.
    pub fn new(flavor: Flavor) -> Self {
        let mut terms = Terms {
            max_bytes: UNLIMITED,
            granularity: 0,
            alignment: 64,
            ops: ALL_OPS,
            ordering: ALL_ORDERINGS,
            flags: Flags::ACCUMULATE_NONCONTIG.bits(),
        };
        terms.set(Flags::ALLOC_SHM, matches!(flavor, Flavor::Allocate | Flavor::Shared));
        Self { terms, asserted_kinds: heapless::Vec::from_array([0, 1]) }
    }

    /// Sets a hint before the window is made. An unknown key is ignored.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), HintError> {
        self.set_among(&KEYS, key, value)
    }

    /// Sets a hint of a live window. Keys that only creation takes are ignored too.
    pub fn change(&mut self, key: &str, value: &str) -> Result<(), HintError> {
        self.set_among(&KEYS[..CHANGEABLE], key, value)
    }

    fn set_among(
        &mut self,
        keys: &[(&'static str, Field)],
        key: &str,
        value: &str,
    ) -> Result<(), HintError> {
        let Some(&(key, field)) = keys.iter().find(|(name, _)| is(key, name)) else {
            return Ok(());
        };
        self.read(field, value.trim()).ok_or_else(|| {
            let mut cut = heapless::String::new();
            let _ = value.chars().try_for_each(|c| cut.push(c));
            HintError { key, value: cut, expected: field.expected() }
        })
    }

    fn read(&mut self, field: Field, value: &str) -> Option<()> {
        let terms = &mut self.terms;
        match field {
            Field::Flag(flag, words) => terms.set(flag, position(value, words)? == 1),
            Field::Ordering => {
                terms.ordering = set_of(value, |word| position(word, ORDERINGS))? as u16
            }
            Field::Ops if is(value, "any_op") => terms.ops = ALL_OPS,
            Field::Ops => {
                let alias = |word: &str| is(word, "compare_and_swap").then_some(0);
                terms.ops =
                    set_of(value, |word| position(word, op_names()).or_else(|| alias(word)))?;
            }
            Field::MaxBytes if is(value, "unlimited") || value == "-1" => {
                terms.max_bytes = UNLIMITED
            }
            Field::MaxBytes => terms.max_bytes = value.parse().ok()?,
            Field::Granularity => terms.granularity = value.parse().ok()?,
            Field::Alignment => {
                terms.alignment = value.parse().ok().filter(|n: &u64| n.is_power_of_two())?;
            }
            // The library reports this one; a user cannot set it on a window.
            Field::Kinds => {}
            Field::AssertedKinds => {
                let mut kinds = heapless::Vec::new();
                for word in value.split(',') {
                    let kind = position(word, KNOWN_KINDS)? as u8;
                    if !kinds.contains(&kind) {
                        kinds.push(kind).ok()?;
                    }
                }
                self.asserted_kinds = kinds;
            }
        }
        Some(())
    }

    /// Every key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, impl fmt::Display)> {
        KEYS.iter().map(move |&(key, field)| (key, Value(self, field)))
    }

    /// One key's value.
    pub fn get(&self, key: &str) -> Option<impl fmt::Display> {
        KEYS.iter().find(|(name, _)| is(key, name)).map(|&(_, field)| Value(self, field))
    }
}

impl Field {
    const fn expected(self) -> &'static str {
        match self {
            Self::Flag(Flags::SAME_OP, _) => "same_op_no_op or same_op",
            Self::Flag(..) => "true or false",
            Self::Ordering => "none, or a list of rar, raw, war and waw",
            Self::Ops => "any_op, none, or a list of operations such as cswap,sum,no_op",
            Self::MaxBytes => "unlimited or a number of bytes",
            Self::Granularity => "a number of bytes",
            Self::Alignment => "a power of two",
            Self::Kinds | Self::AssertedKinds => "a list of the kinds mpi and system",
        }
    }
}

fn is(typed: &str, word: &str) -> bool {
    typed.trim().eq_ignore_ascii_case(word)
}

fn position(typed: &str, words: impl IntoIterator<Item = &'static str>) -> Option<usize> {
    words.into_iter().position(|word| is(typed, word))
}

/// The bits that a comma-separated list names, or none of them for "none".
fn set_of(list: &str, bit: impl Fn(&str) -> Option<usize>) -> Option<u32> {
    if is(list, "none") {
        return Some(0);
    }
    list.split(',').try_fold(0, |set, word| Some(set | 1 << bit(word)?))
}

struct Value<'a>(&'a Hints, Field);

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn members(
            set: u32,
            names: impl IntoIterator<Item = &'static str>,
        ) -> impl Iterator<Item = &'static str> {
            names.into_iter().zip(0..).filter(move |(_, i)| set >> i & 1 != 0).map(|(name, _)| name)
        }
        let Hints { terms, asserted_kinds } = self.0;
        match self.1 {
            Field::Flag(flag, words) => f.write_str(words[usize::from(terms.has(flag))]),
            Field::Ordering => list(f, members(terms.ordering.into(), ORDERINGS)),
            Field::Ops if terms.ops == ALL_OPS => f.write_str("any_op"),
            Field::Ops => list(f, members(terms.ops, op_names())),
            Field::MaxBytes if terms.max_bytes == UNLIMITED => f.write_str("unlimited"),
            Field::MaxBytes => terms.max_bytes.fmt(f),
            Field::Granularity => terms.granularity.fmt(f),
            Field::Alignment => terms.alignment.fmt(f),
            Field::Kinds => f.write_str(KINDS),
            Field::AssertedKinds => {
                list(f, asserted_kinds.iter().map(|&i| KNOWN_KINDS[usize::from(i)]))
            }
        }
    }
}

fn list(f: &mut fmt::Formatter<'_>, mut words: impl Iterator<Item = &'static str>) -> fmt::Result {
    f.write_str(words.next().unwrap_or("none"))?;
    words.try_for_each(|word| f.write_char(',').and_then(|()| f.write_str(word)))
}
