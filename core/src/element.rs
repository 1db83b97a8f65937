//! Element types, accumulate operations, and which pairings MPI defines.

use core::fmt;

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

/// How an accumulate combines the origin's element with the target's.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(u8)]
pub enum Op {
    /// The greater of the two.
    Max,
    /// The lesser of the two.
    Min,
    /// Their sum. Integers wrap.
    Sum,
    /// Their product. Integers wrap.
    Prod,
    /// 1 if both are nonzero, else 0.
    Land,
    /// Bitwise and.
    Band,
    /// 1 if either is nonzero, else 0.
    Lor,
    /// Bitwise or.
    Bor,
    /// 1 if exactly one is nonzero, else 0.
    Lxor,
    /// Bitwise exclusive or.
    Bxor,
    /// The pair with the lesser value; of equal values, the lesser index.
    MinLoc,
    /// The pair with the greater value; of equal values, the lesser index.
    MaxLoc,
    /// The origin's element: an atomic write.
    Replace,
    /// The target's element: with a fetch, an atomic read.
    NoOp,
}

impl Op {
    /// Every operation, in the order in which hints print them.
    pub const ALL: [Self; 14] = {
        use Op::*;
        [Max, Min, Sum, Prod, Land, Band, Lor, Bor, Lxor, Bxor, MinLoc, MaxLoc, Replace, NoOp]
    };

    /// Its place in [`ALL`](Self::ALL), with which indexing cannot panic.
    #[inline(always)]
    pub(crate) const fn index(self) -> usize {
        // SAFETY: `ALL` has every variant. The compiler forgets that of one decoded from the wire.
        unsafe { core::hint::assert_unchecked((self as usize) < Self::ALL.len()) };
        self as usize
    }

    /// The name used in hints and messages.
    pub const fn name(self) -> &'static str {
        [
            "max", "min", "sum", "prod", "land", "band", "lor", "bor", "lxor", "bxor", "minloc",
            "maxloc", "replace", "no_op",
        ][self as usize]
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// MPI's groups of types, which decide the operations that apply.
#[derive(Clone, Copy)]
enum Family {
    Integer,
    Logical,
    Byte,
    Float,
    Complex,
    Pair,
}

macro_rules! elements {
    ($($variant:ident: $name:literal, $size:literal, $family:ident;)*) => {
        /// The unit on which an accumulate is atomic.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[repr(u8)]
        pub enum Element {
            $(#[doc = concat!("`", $name, "`, ", $size, " bytes.")] $variant,)*
        }

        impl Element {
            /// Every element type, in the order of its wire code.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name used in messages.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The bytes from an element's first to its last. A pair's trailing padding is not
            /// counted: it belongs to the layout, and is never read or written.
            #[inline]
            pub const fn size(self) -> usize {
                const SIZES: &[u8] = &[$($size),*];
                SIZES[self.index()] as usize
            }

            const fn family(self) -> Family {
                match self { $(Self::$variant => Family::$family,)* }
            }
        }
    };
}

elements! {
    I8: "i8", 1, Integer;
    I16: "i16", 2, Integer;
    I32: "i32", 4, Integer;
    I64: "i64", 8, Integer;
    U8: "u8", 1, Integer;
    U16: "u16", 2, Integer;
    U32: "u32", 4, Integer;
    U64: "u64", 8, Integer;
    Byte: "byte", 1, Byte;
    Bool: "bool", 1, Logical;
    Bool16: "16-bit logical", 2, Logical;
    Bool32: "32-bit logical", 4, Logical;
    Bool64: "64-bit logical", 8, Logical;
    F32: "f32", 4, Float;
    F64: "f64", 8, Float;
    ComplexF32: "complex f32", 8, Complex;
    ComplexF64: "complex f64", 16, Complex;
    I16Int: "(i16, i32)", 8, Pair;
    I32Int: "(i32, i32)", 8, Pair;
    I64Int: "(i64, i32)", 12, Pair;
    F32Int: "(f32, i32)", 8, Pair;
    F64Int: "(f64, i32)", 12, Pair;
    F32Pair: "(f32, f32)", 8, Pair;
    F64Pair: "(f64, f64)", 16, Pair;
    // Only hosts have kernels for the rest.
    I128: "i128", 16, Integer;
    U128: "u128", 16, Integer;
    Bool128: "128-bit logical", 16, Logical;
    F16: "f16", 2, Float;
    F128: "f128", 16, Float;
    LongDouble: "long double", 16, Float;
    ComplexF16: "complex f16", 4, Complex;
    ComplexF128: "complex f128", 32, Complex;
    ComplexLongDouble: "complex long double", 32, Complex;
    LongDoubleInt: "(long double, i32)", 20, Pair;
}

impl Element {
    /// The greatest [`size`](Self::size) of any element.
    pub const MAX_SIZE: usize = 32;

    /// Its place in [`ALL`](Self::ALL), with which indexing cannot panic.
    #[inline(always)]
    pub(crate) const fn index(self) -> usize {
        // SAFETY: as for an `Op`.
        unsafe { core::hint::assert_unchecked((self as usize) < Self::ALL.len()) };
        self as usize
    }

    /// Whether MPI defines `op` on this type.
    ///
    /// ```
    /// use farside_core::{Element, Op};
    /// assert!(Element::F64.supports(Op::Sum));
    /// assert!(!Element::F64.supports(Op::Bxor));
    /// ```
    #[inline]
    pub const fn supports(self, op: Op) -> bool {
        use Family::*;
        match op {
            Op::Max | Op::Min => matches!(self.family(), Integer | Float),
            Op::Sum | Op::Prod => matches!(self.family(), Integer | Float | Complex),
            Op::Land | Op::Lor | Op::Lxor => matches!(self.family(), Integer | Logical),
            Op::Band | Op::Bor | Op::Bxor => matches!(self.family(), Integer | Byte),
            Op::MinLoc | Op::MaxLoc => matches!(self.family(), Pair),
            Op::Replace | Op::NoOp => true,
        }
    }

    /// Whether MPI defines compare-and-swap on this type: equal values must have equal bits.
    #[inline]
    pub const fn is_comparable(self) -> bool {
        matches!(self.family(), Family::Integer | Family::Logical | Family::Byte)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
