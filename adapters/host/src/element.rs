//! The Rust types that accumulates work on.

use bytemuck::{Pod, Zeroable};

use crate::{Complex, raw};

/// A type that [accumulates](crate::Epoch::accumulate) work on. Put and get take any [`Pod`].
///
/// # Safety
///
/// The type is exactly `TYPE.size()` bytes.
pub unsafe trait Element: Pod {
    /// The arithmetic that applies.
    const TYPE: raw::Element;
}

/// A truth value for which any byte is valid: zero is false.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl From<bool> for Bool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    fn from(value: Bool) -> Self {
        value.0 != 0
    }
}

/// A value and where it was found, for [`Op::MinLoc`](crate::Op::MinLoc) and `MaxLoc`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Indexed<T> {
    /// What is compared.
    pub value: T,
    /// What breaks a tie: the lesser wins.
    pub index: i32,
}

macro_rules! elements {
    ($($type:ty: $element:ident),* $(,)?) => {$(
        // SAFETY: asserted below.
        unsafe impl Element for $type {
            const TYPE: raw::Element = raw::Element::$element;
        }
        const _: () = assert!(size_of::<$type>() == raw::Element::$element.size());
    )*};
}

elements! {
    i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, isize: I64,
    u8: U8, u16: U16, u32: U32, u64: U64, u128: U128, usize: U64,
    half::f16: F16, f32: F32, f64: F64, Bool: Bool,
    Complex<half::f16>: ComplexF16, Complex<f32>: ComplexF32, Complex<f64>: ComplexF64,
    Indexed<i32>: I32Int, Indexed<i64>: I64Int, Indexed<f32>: F32Int, Indexed<f64>: F64Int,
}
