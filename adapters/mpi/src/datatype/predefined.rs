//! The predefined datatypes and operations.

use std::sync::OnceLock;

use farside::raw::{Element, Layout, Op};

use super::Compiled;
use crate::handle::{Handle, PerfectMap, RawHandle};
use crate::host::functions::{self as mpi, result_of};
use crate::host::{Abi, Predefined, host};

/// A family of types whose members differ in size.
#[derive(Clone, Copy)]
pub enum Kind {
    Integer,
    Logical,
    Real,
    Complex,
    RealPair,
    IntegerPair,
}

impl Kind {
    /// The member of `size` bytes. Fortran's 16-byte real is IEEE's.
    pub fn element(self, size: usize) -> Option<Element> {
        use Element::*;
        let members: &[Element] = match self {
            Self::Integer => &[I8, I16, I32, I64, I128],
            Self::Logical => &[Bool, Bool16, Bool32, Bool64, Bool128],
            Self::Real => &[F16, F32, F64, F128],
            Self::Complex => &[ComplexF16, ComplexF32, ComplexF64, ComplexF128],
            Self::RealPair => &[F32Pair, F64Pair],
            Self::IntegerPair => &[I32Int],
        };
        members.iter().copied().find(|element| element.size() == size)
    }
}

/// C's `char` and `wchar_t` are signed on the same machines.
const CHAR: Element = if std::ffi::c_char::MIN == 0 { Element::U8 } else { Element::I8 };
const WCHAR: Element = if libc::wchar_t::MIN == 0 { Element::U32 } else { Element::I32 };

/// The types whose size is the same in every build of a host.
const FIXED: &[(Predefined, Element)] = &[
    ((0x4c00_010d, "byte", 0x247), Element::Byte),
    ((0x4c00_010f, "packed", 0x207), Element::Byte),
    ((0x4c00_0101, "char", 0x243), CHAR),
    ((0x4c00_040e, "wchar", 0x23c), WCHAR),
    ((0x4c00_0118, "signed_char", 0x244), Element::I8),
    ((0x4c00_0203, "short", 0x208), Element::I16),
    ((0x4c00_0405, "int", 0x209), Element::I32),
    ((0x4c00_0807, "long", 0x20a), Element::I64),
    ((0x4c00_0809, "long_long_int", 0x20b), Element::I64),
    ((0x4c00_0102, "unsigned_char", 0x245), Element::U8),
    ((0x4c00_0204, "unsigned_short", 0x20c), Element::U16),
    ((0x4c00_0406, "unsigned", 0x20d), Element::U32),
    ((0x4c00_0808, "unsigned_long", 0x20e), Element::U64),
    ((0x4c00_0819, "unsigned_long_long", 0x20f), Element::U64),
    ((0x4c00_0137, "int8_t", 0x240), Element::I8),
    ((0x4c00_0238, "int16_t", 0x248), Element::I16),
    ((0x4c00_0439, "int32_t", 0x250), Element::I32),
    ((0x4c00_083a, "int64_t", 0x258), Element::I64),
    ((0x4c00_013b, "uint8_t", 0x241), Element::U8),
    ((0x4c00_023c, "uint16_t", 0x249), Element::U16),
    ((0x4c00_043d, "uint32_t", 0x251), Element::U32),
    ((0x4c00_083e, "uint64_t", 0x259), Element::U64),
    ((0x4c00_0843, "aint", 0x201), Element::I64),
    ((0x4c00_0844, "offset", 0x203), Element::I64),
    ((0x4c00_0845, "count", 0x202), Element::I64),
    ((0x4c00_013f, "c_bool", 0x238), Element::Bool),
    ((0x4c00_0133, "cxx_bool", 0x239), Element::Bool),
    ((0x4c00_0246, "short_float", 0), Element::F16),
    ((0x4c00_040a, "float", 0x210), Element::F32),
    ((0x4c00_080b, "double", 0x214), Element::F64),
    ((0x4c00_100c, "long_double", 0x220), Element::LongDouble),
    ((0, "c_short_float_complex", 0), Element::ComplexF16),
    ((0, "c_complex", 0), Element::ComplexF32),
    ((0x4c00_0840, "c_float_complex", 0x212), Element::ComplexF32),
    ((0x4c00_1041, "c_double_complex", 0x216), Element::ComplexF64),
    ((0x4c00_2042, "c_long_double_complex", 0x224), Element::ComplexLongDouble),
    ((0, "cxx_sfltcplex", 0), Element::ComplexF16),
    ((0x4c00_0834, "cxx_cplex", 0x213), Element::ComplexF32),
    ((0x4c00_1035, "cxx_dblcplex", 0x217), Element::ComplexF64),
    ((0x4c00_2036, "cxx_ldblcplex", 0x225), Element::ComplexLongDouble),
    ((0x8c00_0003, "short_int", 0x22c), Element::I16Int),
    ((0x4c00_0816, "2int", 0x22b), Element::I32Int),
    ((0x8c00_0002, "long_int", 0x22a), Element::I64Int),
    ((0x8c00_0000, "float_int", 0x228), Element::F32Int),
    ((0x8c00_0001, "double_int", 0x229), Element::F64Int),
    ((0x8c00_0004, "longdbl_int", 0x22d), Element::LongDoubleInt),
    ((0x4c00_011a, "character", 0x21e), CHAR),
    ((0x4c00_012d, "integer1", 0x2c1), Element::I8),
    ((0x4c00_022f, "integer2", 0x2c9), Element::I16),
    ((0x4c00_0430, "integer4", 0x2d1), Element::I32),
    ((0x4c00_0831, "integer8", 0x2d9), Element::I64),
    ((0x4c00_1032, "integer16", 0x2e1), Element::I128),
    ((0x4c00_0147, "logical1", 0x2c0), Element::Bool),
    ((0x4c00_0248, "logical2", 0x2c8), Element::Bool16),
    ((0x4c00_0449, "logical4", 0x2d0), Element::Bool32),
    ((0x4c00_084a, "logical8", 0x2d8), Element::Bool64),
    ((0x4c00_104b, "logical16", 0x2e0), Element::Bool128),
    ((0x4c00_0226, "real2", 0x2ca), Element::F16),
    ((0x4c00_0427, "real4", 0x2d2), Element::F32),
    ((0x4c00_0829, "real8", 0x2da), Element::F64),
    ((0x4c00_102b, "real16", 0x2e2), Element::F128),
    ((0x4c00_042e, "complex4", 0x2d3), Element::ComplexF16),
    ((0x4c00_0828, "complex8", 0x2db), Element::ComplexF32),
    ((0x4c00_102a, "complex16", 0x2e3), Element::ComplexF64),
    ((0x4c00_202c, "complex32", 0x2eb), Element::ComplexF128),
];

/// Fortran's default kinds with their usual sizes, which a compiler's flags can change.
const DEFAULT_KINDS: &[(Predefined, Kind, usize)] = &[
    ((0x4c00_041b, "integer", 0x219), Kind::Integer, 4),
    ((0x4c00_041d, "logical", 0x218), Kind::Logical, 4),
    ((0x4c00_041c, "real", 0x21a), Kind::Real, 4),
    ((0x4c00_081f, "dblprec", 0x21c), Kind::Real, 8),
    ((0x4c00_081e, "cplex", 0x21b), Kind::Complex, 8),
    ((0x4c00_1022, "dblcplex", 0x21d), Kind::Complex, 16),
    ((0x4c00_0820, "2integer", 0x232), Kind::IntegerPair, 8),
    ((0x4c00_0821, "2real", 0x230), Kind::RealPair, 8),
    ((0x4c00_1023, "2dblprec", 0x231), Kind::RealPair, 16),
];

const OPS: [(Predefined, Op); 14] = [
    ((0x5800_0001, "op_max", 0x23), Op::Max),
    ((0x5800_0002, "op_min", 0x22), Op::Min),
    ((0x5800_0003, "op_sum", 0x21), Op::Sum),
    ((0x5800_0004, "op_prod", 0x24), Op::Prod),
    ((0x5800_0005, "op_land", 0x30), Op::Land),
    ((0x5800_0006, "op_band", 0x28), Op::Band),
    ((0x5800_0007, "op_lor", 0x31), Op::Lor),
    ((0x5800_0008, "op_bor", 0x29), Op::Bor),
    ((0x5800_0009, "op_lxor", 0x32), Op::Lxor),
    ((0x5800_000a, "op_bxor", 0x2a), Op::Bxor),
    ((0x5800_000b, "op_minloc", 0x38), Op::MinLoc),
    ((0x5800_000c, "op_maxloc", 0x39), Op::MaxLoc),
    ((0x5800_000d, "op_replace", 0x3c), Op::Replace),
    ((0x5800_000e, "op_no_op", 0x3d), Op::NoOp),
];

/// A type whose elements lie back to back, with no padding in or between them.
#[derive(Clone, Copy)]
pub struct Dense {
    /// What it holds.
    pub element: Element,
    /// A copy of the element's size, which saves the short path a dependent load.
    size: u8,
}

impl Dense {
    /// The size of one element in bytes.
    #[inline]
    pub fn size(self) -> usize {
        self.size.into()
    }
}

/// The host's predefined types and operations, by handle.
pub struct Tables {
    dense: PerfectMap<Dense, 1024>,
    ops: PerfectMap<Op, 64>,
    sum: Handle,
    /// With their extents.
    elements: Box<PerfectMap<(Element, u8), 1024>>,
    /// The layouts of each element, in the order of their codes.
    compiled: Box<[Compiled]>,
}

static TABLES: OnceLock<Tables> = OnceLock::new();

/// The tables. The first call must come while the host is initialized.
#[inline]
pub fn tables() -> &'static Tables {
    TABLES.get_or_init(Tables::new)
}

impl Tables {
    fn new() -> Self {
        let host = host();
        let fixed =
            FIXED.iter().filter_map(|&(names, element)| Some((host.predefined(names)?, element)));
        let default = DEFAULT_KINDS.iter().filter_map(|&(names, kind, usual_size)| {
            let handle = host.predefined(names)?;
            let size = match host.abi {
                // MPICH's handles change with the size, and the standard ABI's types have none
                // until a Fortran binding gives them one: asking then is a fatal error.
                Abi::Mpich | Abi::Standard => usual_size,
                Abi::OpenMpi => result_of(|size| mpi::Type_size(handle, size)).ok()? as usize,
            };
            Some((handle, kind.element(size)?))
        });
        let elements: Vec<_> = fixed.chain(default).collect();
        let dense = elements.iter().filter(|(_, element)| !is_padded(*element));
        let dense =
            dense.map(|&(handle, element)| (handle, Dense { element, size: element.size() as u8 }));
        let spaced =
            elements.iter().map(|&(handle, element)| (handle, (element, extent(element) as u8)));
        let ops: Vec<_> =
            OPS.iter().filter_map(|&(names, op)| Some((host.predefined(names)?, op))).collect();
        Self {
            dense: PerfectMap::new(host.width, &dense.collect::<Vec<_>>()),
            ops: PerfectMap::new(host.width, &ops),
            sum: ops.iter().find(|&&(_, op)| op == Op::Sum).expect("every ABI has a sum").0,
            elements: Box::new(PerfectMap::new(host.width, &spaced.collect::<Vec<_>>())),
            compiled: Element::ALL.iter().copied().map(compile).collect(),
        }
    }

    /// The type that both handles name, if there is one and it is predefined and dense.
    #[inline]
    pub fn dense(&self, datatype: RawHandle, other: RawHandle) -> Option<Dense> {
        self.dense.get_both(datatype, other).copied()
    }

    /// The operation with this handle, if it is predefined.
    #[inline]
    pub fn op(&self, op: RawHandle) -> Option<Op> {
        self.ops.get(op).copied()
    }

    /// The element that a predefined type holds, and its extent.
    #[inline]
    pub fn element(&self, datatype: RawHandle) -> Option<(Element, u8)> {
        self.elements.get(datatype).copied()
    }

    /// Whether this handle is `MPI_SUM`.
    #[inline]
    pub fn is_sum(&self, op: RawHandle) -> bool {
        self.dense.width().narrow(op) == self.sum
    }

    /// The layouts of the type with this handle, if it is in the table of types.
    #[inline]
    pub(super) fn compiled(&self, datatype: Handle) -> Option<&Compiled> {
        self.compiled.get(self.elements.get(datatype)?.0 as usize)
    }
}

/// The extent of C's struct for a pair is a power of two, as every other element's size is.
fn extent(element: Element) -> usize {
    element.size().next_power_of_two()
}

fn is_padded(element: Element) -> bool {
    element == Element::I16Int || extent(element) != element.size()
}

/// The layouts of one element.
fn compile(element: Element) -> Compiled {
    let whole = Layout::element(element).with_extent(extent(element) as i64);
    if element != Element::I16Int {
        return Compiled { copy: whole, accumulate: None, is_predefined: true, weight: 0 };
    }
    let (short, int) = (Layout::element(Element::I16), Layout::element(Element::I32));
    let fields = Layout::concat([(0, 1, &short), (4, 1, &int)]).expect("two fields are few");
    let copy = fields.with_extent(whole.extent());
    Compiled { copy, accumulate: Some(whole), is_predefined: true, weight: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_agree_with_those_in_mpichs_handles() {
        let default =
            DEFAULT_KINDS.iter().map(|&(names, kind, size)| (names, kind.element(size).unwrap()));
        for ((handle, name, _), element) in FIXED.iter().copied().chain(default) {
            if handle >> 24 == 0x4c {
                assert_eq!((handle >> 8 & 0xff) as usize, element.size(), "{name}");
            }
        }
    }
}
