//! The element types that only a host has: half, quad, `long double` and 128-bit integers.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

use farside_core::Element;
use farside_core::kernel::{Complex, Float, Kernels, Logical, Pair};
use rustc_apfloat::Float as _;
use rustc_apfloat::ieee::Quad;

/// The kernels of every element type.
pub const KERNELS: &Kernels = &Kernels::PORTABLE
    .with::<i128>()
    .with::<u128>()
    .with::<Logical<u128>>()
    .with::<Half>()
    .with::<Complex<Half>>()
    .with::<F128>()
    .with::<Complex<F128>>()
    .with::<LongDouble>()
    .with::<Complex<LongDouble>>()
    .with::<Pair<LongDouble, i32>>();

/// Defines a float from its bits, its value for comparisons, and its arithmetic.
macro_rules! float {
    ($name:ident($bits:ty), $real:ident, $complex:ident, $value:expr, $arithmetic:ident) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        struct $name($bits);

        // SAFETY: plain bits; `Kernels::with` checks the width.
        unsafe impl Float for $name {
            const REAL: Element = Element::$real;
            const COMPLEX: Element = Element::$complex;
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                $value(self.0) == $value(other.0)
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                $value(self.0).partial_cmp(&$value(other.0))
            }
        }

        float!(@ $name, $arithmetic, Add add "faddp");
        float!(@ $name, $arithmetic, Sub sub "fsubp");
        float!(@ $name, $arithmetic, Mul mul "fmulp");
    };
    (@ $name:ident, $arithmetic:ident, $trait:ident $method:ident $x87:literal) => {
        impl $trait for $name {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                Self($arithmetic!(self.0, other.0, $method, $x87))
            }
        }
    };
}

macro_rules! native {
    ($a:expr, $b:expr, $method:ident, $x87:literal) => {
        $a.$method($b)
    };
}

macro_rules! soft_quad {
    ($a:expr, $b:expr, $method:ident, $x87:literal) => {
        Quad::from_bits($a).$method(Quad::from_bits($b)).value.to_bits()
    };
}

#[cfg(target_arch = "x86_64")]
macro_rules! x87 {
    ($a:expr, $b:expr, $method:ident, $x87:literal) => {{
        let (mut a, b): (u128, u128) = ($a, $b);
        // SAFETY: reads ten bytes of each local and writes ten of `a`. The clobbers give the block
        // an empty x87 stack, and it leaves it empty.
        unsafe {
            std::arch::asm!(
                "fld tbyte ptr [{a}]", "fld tbyte ptr [{b}]", concat!($x87, " st(1), st"), "fstp tbyte ptr [{a}]",
                a = in(reg) &raw mut a, b = in(reg) &raw const b,
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            );
        }
        a
    }};
}

float!(Half(half::f16), F16, ComplexF16, std::convert::identity, native);
float!(F128(u128), F128, ComplexF128, Quad::from_bits, soft_quad);

// Ten bytes of x87 extended precision, and six of padding.
#[cfg(target_arch = "x86_64")]
float!(
    LongDouble(u128),
    LongDouble,
    ComplexLongDouble,
    |bits: u128| rustc_apfloat::ieee::X87DoubleExtended::from_bits(bits % (1 << 80)),
    x87
);

// On 64-bit Arm and RISC-V, `long double` is quad precision.
#[cfg(not(target_arch = "x86_64"))]
float!(LongDouble(u128), LongDouble, ComplexLongDouble, Quad::from_bits, soft_quad);
