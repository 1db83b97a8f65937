//! What each operation does to one element of each portable type.

use super::Combine;
use crate::{Element, Op};

macro_rules! integers {
    ($($type:ty: $element:ident),*) => {$(
        // SAFETY: an integer of the element's width.
        unsafe impl Combine for $type {
            const ELEMENT: Element = Element::$element;

            #[inline(always)]
            fn combine(self, op: Op, origin: Self) -> Self {
                match op {
                    Op::Max => self.max(origin),
                    Op::Min => self.min(origin),
                    Op::Sum => self.wrapping_add(origin),
                    Op::Prod => self.wrapping_mul(origin),
                    Op::Land => Self::from((self != 0) & (origin != 0)),
                    Op::Lor => Self::from((self != 0) | (origin != 0)),
                    Op::Lxor => Self::from((self != 0) ^ (origin != 0)),
                    Op::Band => self & origin,
                    Op::Bor => self | origin,
                    Op::Bxor => self ^ origin,
                    _ => origin,
                }
            }
        }
    )*};
}

integers!(i8: I8, i16: I16, i32: I32, i64: I64, i128: I128);
integers!(u8: U8, u16: U16, u32: U32, u64: U64, u128: U128);

/// A truth value of `T`'s width: zero is false.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Logical<T>(T);

// SAFETY: the same bytes as the unsigned integer inside; `with` checks the width.
unsafe impl<T: Combine> Combine for Logical<T> {
    const ELEMENT: Element = match size_of::<T>() {
        1 => Element::Bool,
        2 => Element::Bool16,
        4 => Element::Bool32,
        8 => Element::Bool64,
        _ => Element::Bool128,
    };

    #[inline(always)]
    fn combine(self, op: Op, origin: Self) -> Self {
        Self(self.0.combine(op, origin.0))
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Byte(u8);

// SAFETY: one byte.
unsafe impl Combine for Byte {
    const ELEMENT: Element = Element::Byte;

    #[inline(always)]
    fn combine(self, op: Op, origin: Self) -> Self {
        Self(self.0.combine(op, origin.0))
    }
}

/// A floating-point format, from which its real and complex kernels follow.
///
/// # Safety
///
/// The type is exactly `REAL.size()` bytes, and any bytes are a valid value.
pub unsafe trait Float:
    Copy
    + PartialOrd
    + core::ops::Add<Output = Self>
    + core::ops::Sub<Output = Self>
    + core::ops::Mul<Output = Self>
{
    /// The element type of one such number.
    const REAL: Element;
    /// The element type of a real and an imaginary part.
    const COMPLEX: Element;

    /// The product of two complex numbers.
    #[inline(always)]
    fn complex_product(
        Complex { re: a, im: b }: Complex<Self>,
        Complex { re: c, im: d }: Complex<Self>,
    ) -> Complex<Self> {
        Complex { re: a * c - b * d, im: a * d + b * c }
    }
}

// SAFETY: four bytes, all of them significant.
unsafe impl Float for f32 {
    const REAL: Element = Element::F32;
    const COMPLEX: Element = Element::ComplexF32;
}

// SAFETY: eight bytes, all of them significant.
unsafe impl Float for f64 {
    const REAL: Element = Element::F64;
    const COMPLEX: Element = Element::ComplexF64;
}

// SAFETY: `Float` makes the same promise.
unsafe impl<T: Float> Combine for T {
    const ELEMENT: Element = T::REAL;

    #[inline(always)]
    fn combine(self, op: Op, origin: Self) -> Self {
        let pick = |better| if better { origin } else { self };
        match op {
            Op::Max => pick(origin > self),
            Op::Min => pick(origin < self),
            Op::Sum => self + origin,
            Op::Prod => self * origin,
            _ => origin,
        }
    }
}

/// A complex number, laid out as in C and Fortran.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Zeroable)]
#[repr(C)]
pub struct Complex<T> {
    /// The real part.
    pub re: T,
    /// The imaginary part.
    pub im: T,
}

// SAFETY: two fields of one plain type leave no padding.
unsafe impl<T: bytemuck::Pod> bytemuck::Pod for Complex<T> {}

// SAFETY: two floats without padding.
unsafe impl<T: Float> Combine for Complex<T> {
    const ELEMENT: Element = T::COMPLEX;

    #[inline(always)]
    fn combine(self, op: Op, origin: Self) -> Self {
        let (Self { re: a, im: b }, Self { re: c, im: d }) = (self, origin);
        match op {
            Op::Sum => Self { re: a + c, im: b + d },
            Op::Prod => T::complex_product(self, origin),
            _ => origin,
        }
    }
}

/// A value and its index, without trailing padding.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Pair<V, I>(V, I);

// SAFETY: two packed elements; `with` checks the size.
unsafe impl<V: Combine + PartialOrd, I: Combine + PartialOrd> Combine for Pair<V, I> {
    const ELEMENT: Element = match (V::ELEMENT, I::ELEMENT) {
        (Element::I32, Element::I32) => Element::I32Int,
        (Element::I64, Element::I32) => Element::I64Int,
        (Element::F32, Element::I32) => Element::F32Int,
        (Element::F64, Element::I32) => Element::F64Int,
        (Element::LongDouble, Element::I32) => Element::LongDoubleInt,
        (Element::F32, Element::F32) => Element::F32Pair,
        (Element::F64, Element::F64) => Element::F64Pair,
        _ => panic!("MPI has no such pair"),
    };
    const FEW: usize = 31;

    #[inline(always)]
    fn combine(self, op: Op, origin: Self) -> Self {
        if self.is_changed(op, origin) { origin } else { self }
    }

    #[inline(always)]
    fn is_changed(self, op: Op, origin: Self) -> bool {
        displaces(op, (origin.0, origin.1), (self.0, self.1))
    }
}

/// The one pair with padding inside it, which the target keeps.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ShortPair(i16, u16, i32);

// SAFETY: eight bytes of integers.
unsafe impl Combine for ShortPair {
    const ELEMENT: Element = Element::I16Int;
    const FEW: usize = 31;

    #[inline(always)]
    fn is_changed(self, op: Op, Self(value, _, index): Self) -> bool {
        displaces(op, (value, index), (self.0, self.2))
    }

    #[inline(always)]
    fn combine(self, op: Op, origin: Self) -> Self {
        if self.is_changed(op, origin) { Self(origin.0, self.1, origin.2) } else { self }
    }
}

/// Whether the pair `new` takes the place of `old`.
#[inline(always)]
fn displaces<V: PartialOrd, I: PartialOrd>(op: Op, new: (V, I), old: (V, I)) -> bool {
    match op {
        Op::MinLoc => new.0 <= old.0 && (new.0 < old.0 || new.1 < old.1),
        Op::MaxLoc => new.0 >= old.0 && (new.0 > old.0 || new.1 < old.1),
        _ => true,
    }
}
