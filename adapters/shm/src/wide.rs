//! The element types that only a host has: half, quad, `long double` and 128-bit integers.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

use farside_core::Element;
use farside_core::kernel::{Complex, Float, Kernels, Logical, Pair};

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
    ($name:ident($bits:ty), $real:ident, $complex:ident, $value:expr, $arithmetic:ident $(, $product:ident)?) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        struct $name($bits);

        // SAFETY: plain bits; `Kernels::with` checks the width.
        unsafe impl Float for $name {
            const REAL: Element = Element::$real;
            const COMPLEX: Element = Element::$complex;
            $(
                #[inline(always)]
                fn complex_product(a: Complex<Self>, b: Complex<Self>) -> Complex<Self> {
                    $product(a, b)
                }
            )?
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.partial_cmp(other) == Some(Ordering::Equal)
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                $value(self.0)?.partial_cmp(&$value(other.0)?)
            }
        }

        float!(@ $name, $arithmetic, Add add faddp __addtf3);
        float!(@ $name, $arithmetic, Sub sub fsubp __subtf3);
        float!(@ $name, $arithmetic, Mul mul fmulp __multf3);
    };
    (@ $name:ident, $arithmetic:ident, $trait:ident $method:ident $x87:ident $quad:ident) => {
        impl $trait for $name {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self($arithmetic!(self.0, other.0, $method, $x87, $quad))
            }
        }
    };
}

macro_rules! native {
    ($a:expr, $b:expr, $method:ident, $x87:ident, $quad:ident) => {
        $a.$method($b)
    };
}

/// The compiler's own routines are several times faster than the portable ones, but take their
/// arguments in a way that stable Rust cannot declare.
#[cfg(target_arch = "x86_64")]
macro_rules! quad {
    ($a:expr, $b:expr, $method:ident, $x87:ident, $quad:ident) => {{
        unsafe extern "C" {
            fn $quad();
        }
        let [mut a, b] = [$a, $b].map(bytemuck::cast::<u128, std::arch::x86_64::__m128i>);
        // SAFETY: the routine follows the C ABI, which passes and returns a quad in these registers.
        unsafe {
            std::arch::asm!("call {}@PLT", sym $quad, inout("xmm0") a, in("xmm1") b, clobber_abi("C"));
        }
        bytemuck::cast(a)
    }};
}

#[cfg(not(target_arch = "x86_64"))]
macro_rules! quad {
    ($a:expr, $b:expr, $method:ident, $x87:ident, $quad:ident) => {{
        use rustc_apfloat::Float as _;
        use rustc_apfloat::ieee::Quad;
        Quad::from_bits($a).$method(Quad::from_bits($b)).value.to_bits()
    }};
}

#[cfg(target_arch = "x86_64")]
macro_rules! x87 {
    ($a:expr, $b:expr, $method:ident, $x87:ident, $quad:ident) => {{
        let (mut a, b): (u128, u128) = ($a, $b);
        let padding = a >> 80 << 80;
        let (significand, exponent): (u64, u64);
        // SAFETY: reads ten bytes of each local and writes ten of `a`. The clobbers give the block
        // an empty x87 stack, and it leaves it empty.
        unsafe {
            // The result is read back in the two parts in which it is stored, or the load would stall.
            std::arch::asm!(
                "fld tbyte ptr [{a}]", "fld tbyte ptr [{b}]", concat!(stringify!($x87), " st(1), st"),
                "fstp tbyte ptr [{a}]", "mov {low}, [{a}]", "movzx {high:e}, word ptr [{a} + 8]",
                a = in(reg) &raw mut a, b = in(reg) &raw const b,
                low = out(reg) significand, high = out(reg) exponent,
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            );
        }
        padding | u128::from(exponent) << 64 | u128::from(significand)
    }};
}

/// The six operations in one, so that only their results pass through memory.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn x87_product(mut left: Complex<LongDouble>, right: Complex<LongDouble>) -> Complex<LongDouble> {
    // SAFETY: as in `x87`, for both parts of each local.
    unsafe {
        std::arch::asm!(
            "fld tbyte ptr [{l}]", "fld tbyte ptr [{l} + 16]", "fld tbyte ptr [{r}]", "fld tbyte ptr [{r} + 16]",
            // From the top: d, c, b, a. First ac - bd, and then ad + bc.
            "fld st(3)", "fmul st, st(2)", "fld st(3)", "fmul st, st(2)", "fsubp st(1), st",
            "fstp tbyte ptr [{l}]",
            "fmulp st(3), st", "fmulp st(1), st", "faddp st(1), st",
            "fstp tbyte ptr [{l} + 16]",
            l = in(reg) &raw mut left, r = in(reg) &raw const right,
            out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
            out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
            options(nostack),
        );
        let reread = |part: &LongDouble| {
            let halves = std::ptr::from_ref(part).cast::<u64>();
            let exponent = halves.add(1).cast::<u16>().read_volatile();
            LongDouble(u128::from(exponent) << 64 | u128::from(halves.read_volatile()))
        };
        Complex { re: reread(&left.re), im: reread(&left.im) }
    }
}

/// An integer that orders as a float does whose sign is bit `SIGN`, unless that is not a number.
#[inline(always)]
fn rank<const SIGN: u32, const INFINITY: u128>(bits: u128) -> Option<i128> {
    let magnitude = bits % (1 << SIGN);
    let signed = if bits >> SIGN & 1 == 1 { -(magnitude as i128) } else { magnitude as i128 };
    (magnitude <= INFINITY).then_some(signed)
}

float!(Half(half::f16), F16, ComplexF16, Some, native);
float!(F128(u128), F128, ComplexF128, rank::<127, { 0x7fff << 112 }>, quad);

// Ten bytes of x87 extended precision, whose leading bit is stored, and six of padding.
#[cfg(target_arch = "x86_64")]
float!(
    LongDouble(u128),
    LongDouble,
    ComplexLongDouble,
    rank::<79, { 0xffff << 63 }>,
    x87,
    x87_product
);

// On 64-bit Arm and RISC-V, `long double` is quad precision.
#[cfg(not(target_arch = "x86_64"))]
float!(LongDouble(u128), LongDouble, ComplexLongDouble, rank::<127, { 0x7fff << 112 }>, quad);

#[cfg(test)]
mod tests {
    use rustc_apfloat::ieee::{Double, Quad};
    use rustc_apfloat::{Float as Model, FloatConvert};

    use super::*;

    /// Holds a float to the software model `M`, on every pair of some awkward values.
    fn agrees<F: Float, M: Model>(wrap: fn(u128) -> F, bits: fn(F) -> u128)
    where
        Double: FloatConvert<M>,
    {
        let sizes = [0.0, 5e-324, 1e-30, 0.1, 1.0, 3.0, 1e300, f64::INFINITY, f64::NAN];
        let widen =
            |value: f64| Double::from_bits(value.to_bits().into()).convert(&mut false).value;
        let values: Vec<M> = sizes.iter().flat_map(|&size| [widen(size), widen(-size)]).collect();
        for (&a, &b) in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))) {
            let (x, y) = (wrap(a.to_bits()), wrap(b.to_bits()));
            assert_eq!(x.partial_cmp(&y), a.partial_cmp(&b), "{a} against {b}");
            let Complex { re, im } =
                F::complex_product(Complex { re: x, im: y }, Complex { re: y, im: y * x });
            let d = (b * a).value;
            let product =
                [(re, (a * b).value - (b * d).value), (im, (a * d).value + (b * b).value)];
            for (found, model) in
                [(x + y, a + b), (x - y, a - b), (x * y, a * b)].into_iter().chain(product)
            {
                let (found, model) = (M::from_bits(bits(found)), model.value);
                assert!(
                    found.bitwise_eq(model) || (found.is_nan() && model.is_nan()),
                    "{a} and {b}"
                );
            }
        }
    }

    #[test]
    fn wide_floats_agree_with_a_software_model() {
        agrees::<_, Quad>(F128, |float| float.0);
        #[cfg(target_arch = "x86_64")]
        agrees::<_, rustc_apfloat::ieee::X87DoubleExtended>(LongDouble, |float| float.0);
    }
}
