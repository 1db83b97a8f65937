//! Accumulate kernels: one loop, instantiated for each element type and operation.

use pulp::{Arch, Simd, WithSimd};

use crate::apply::{self, STRICT};
use crate::transfer::Action;
use crate::{Element, Error, Op};

/// Combines the `bytes` at `origin` into those at `target`, element by element. Each element is
/// written with one store, if the core has one so wide. With `strides`, those are the first of several
/// blocks.
///
/// # Safety
///
/// `bytes` is a multiple of the element's size, and every block is valid. They need no alignment.
pub type Kernel =
    unsafe fn(target: *mut u8, origin: *const u8, bytes: usize, strides: Option<&Strides>);

/// How many blocks a [`Kernel`] combines, and how far apart they are on each side.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the type's summary defines the fields")]
pub struct Strides {
    pub count: u64,
    pub target: i64,
    pub origin: i64,
}

impl Strides {
    const ONE: Self = Self { count: 1, target: 0, origin: 0 };

    /// Calls `each` with every block's address on both sides.
    #[inline(always)]
    fn for_each<T>(
        &self,
        mut target: *mut T,
        mut origin: *const T,
        each: impl Fn(*mut T, *const T),
    ) {
        let Self { count, target: target_stride, origin: origin_stride } = *self;
        for _ in 0..count {
            each(target, origin);
            target = target.wrapping_byte_offset(target_stride as isize);
            origin = origin.wrapping_byte_offset(origin_stride as isize);
        }
    }
}

/// The arithmetic of one element type.
///
/// # Safety
///
/// The type is exactly `ELEMENT.size()` bytes, and any bytes are a valid value.
pub unsafe trait Combine: Copy {
    /// The element type that this implements.
    const ELEMENT: Element;

    /// The most elements in a block for which vectors do not pay.
    const FEW: usize = 1;

    /// What the target's `self` becomes. `op` is one that the element [supports](Element::supports).
    fn combine(self, op: Op, origin: Self) -> Self;

    /// Whether that may differ from `self`. Where most do not, and vectors are of no use, skipping
    /// their stores pays.
    #[inline(always)]
    fn is_changed(self, _: Op, _: Self) -> bool {
        true
    }
}

/// The kernels that a target has. Only those named in its constant are linked.
///
/// ```
/// use farside_core::{Element, Op, kernel::Kernels, transfer::Action};
///
/// static SMALL: Kernels = Kernels::NONE.with::<u32>().with::<u64>();
/// assert!(SMALL.find(Action::accumulate(Op::Sum, Element::U64)?).is_ok());
/// assert!(SMALL.find(Action::accumulate(Op::Sum, Element::F64)?).is_err());
/// # Ok::<(), farside_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Kernels([[Option<Kernel>; Op::ALL.len()]; Element::ALL.len()]);

impl Kernels {
    /// Bytes alone, which is all that put and get need.
    pub const NONE: Self = Self([[None; Op::ALL.len()]; Element::ALL.len()]).with::<Byte>();

    /// Every type that needs nothing from a host.
    pub const PORTABLE: Self = {
        let signed = Self::NONE.with::<i8>().with::<i16>().with::<i32>().with::<i64>();
        let integers = signed.with::<u8>().with::<u16>().with::<u32>().with::<u64>();
        integers
            .with::<Logical<u8>>()
            .with::<Logical<u16>>()
            .with::<Logical<u32>>()
            .with::<Logical<u64>>()
            .with::<f32>()
            .with::<f64>()
            .with::<Complex<f32>>()
            .with::<Complex<f64>>()
            .with::<ShortPair>()
            .with::<Pair<i32, i32>>()
            .with::<Pair<i64, i32>>()
            .with::<Pair<f32, i32>>()
            .with::<Pair<f64, i32>>()
            .with::<Pair<f32, f32>>()
            .with::<Pair<f64, f64>>()
    };

    /// Adds every operation that is defined on `T`.
    pub const fn with<T: Combine>(mut self) -> Self {
        assert!(size_of::<T>() == T::ELEMENT.size());
        macro_rules! add {
            ($($op:literal)*) => {$(
                if T::ELEMENT.supports(Op::ALL[$op]) {
                    self.0[T::ELEMENT as usize][$op] = Some(kernel::<T, $op>);
                }
            )*};
        }
        add!(0 1 2 3 4 5 6 7 8 9 10 11 12);
        self.0[T::ELEMENT as usize][Op::NoOp as usize] = Some(|_, _, _, _| ());
        self
    }

    /// The kernel for `op` on `element`, if there is one.
    #[inline(always)]
    pub const fn get(&self, element: Element, op: Op) -> Option<Kernel> {
        self.0[element.index()][op.index()]
    }

    /// The kernel for an action's element type and operation.
    #[inline(always)]
    pub const fn find(&self, Action { op, element, .. }: Action) -> Result<Kernel, Error> {
        match self.get(element, op) {
            Some(kernel) => Ok(kernel),
            None if element.supports(op) => Err(Error::UnsupportedElement { element }),
            None => Err(Error::UndefinedOp { op, element }),
        }
    }
}

#[cfg_attr(target_os = "none", inline(always))]
#[cfg_attr(not(target_os = "none"), inline)]
unsafe fn kernel<T: Combine, const OP: usize>(
    target: *mut u8,
    origin: *const u8,
    bytes: usize,
    strides: Option<&Strides>,
) {
    let (first, count) = ((target.cast::<T>(), origin.cast::<T>()), bytes / size_of::<T>());
    // SAFETY: the caller's promises, passed on.
    unsafe {
        if STRICT
            && (strides.is_some()
                || !(target.addr() | origin.addr()).is_multiple_of(align_of::<T>()))
        {
            realigned(target, origin, bytes, strides, size_of::<T>(), kernel::<T, OP>);
        } else if STRICT {
            combine::<T, OP>(first.0, first.1, count);
        } else if bytes == size_of::<T>() && strides.is_none() {
            combine::<T, OP>(first.0, first.1, 1);
        } else {
            vectorized::<T, OP>(first.0, first.1, count, strides.unwrap_or(&Strides::ONE));
        }
    }
}

/// Runs `kernel` on an aligned copy of each element of `size` bytes, so that where alignment is
/// [`STRICT`] no kernel needs a second loop.
#[inline(never)]
unsafe fn realigned(
    target: *mut u8,
    origin: *const u8,
    bytes: usize,
    strides: Option<&Strides>,
    size: usize,
    kernel: Kernel,
) {
    let mut copies = [[0u128; Element::MAX_SIZE / 16]; 2];
    let [ours, theirs] = copies.each_mut().map(|copy| copy.as_mut_ptr().cast::<u8>());
    strides.unwrap_or(&Strides::ONE).for_each(target, origin, |target, origin| {
        let mut at = 0;
        while at < bytes {
            // SAFETY: the caller vouches for both ranges, and a copy holds any element.
            unsafe {
                apply::copy(ours, target.add(at), size);
                apply::copy(theirs, origin.add(at), size);
                kernel(ours, theirs, size, None);
                apply::copy(target.add(at), ours, size);
            }
            at += size;
        }
    });
}

/// Out of line, so that a single element pays for no detection and no stack frame.
#[inline(never)]
unsafe fn vectorized<T: Combine, const OP: usize>(
    target: *mut T,
    origin: *const T,
    count: usize,
    strides: &Strides,
) {
    if count == 1 {
        // SAFETY: the caller's promises, passed on.
        strides.for_each(target, origin, |target, origin| unsafe {
            combine::<T, OP>(target, origin, 1)
        });
    } else if T::FEW > 1 && count <= T::FEW {
        // SAFETY: as above.
        strides.for_each(target, origin, |target, origin| unsafe {
            combine::<T, OP>(target, origin, count)
        });
    } else {
        Arch::new().dispatch(Loop::<T, OP> { target, origin, count, strides });
    }
}

/// Combines `count` elements, which are aligned if that is [`STRICT`].
#[inline(always)]
unsafe fn combine<T: Combine, const OP: usize>(target: *mut T, origin: *const T, count: usize) {
    for i in 0..count {
        // SAFETY: both ranges hold `count` elements. A peer may be reading or putting to the
        // same bytes, which can change the values but not their validity.
        unsafe {
            let (target, origin, op) = (target.add(i), origin.add(i), Op::ALL[OP]);
            if STRICT {
                target.write(target.read().combine(op, origin.read()));
            } else {
                let (old, origin) = (target.read_unaligned(), origin.read_unaligned());
                if old.is_changed(op, origin) {
                    target.write_unaligned(old.combine(op, origin));
                }
            }
        }
    }
}

/// Made only from blocks that a [`Kernel`]'s caller vouches for.
struct Loop<'a, T, const OP: usize> {
    target: *mut T,
    origin: *const T,
    count: usize,
    strides: &'a Strides,
}

impl<T: Combine, const OP: usize> WithSimd for Loop<'_, T, OP> {
    type Output = ();

    /// Inlined into a function that enables the CPU's widest vectors, which the compiler then uses.
    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self { target, origin, count, strides } = self;
        // SAFETY: see the type.
        strides.for_each(
            target,
            origin,
            #[inline(always)]
            |target, origin| unsafe { combine::<T, OP>(target, origin, count) },
        );
    }
}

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
struct Byte(u8);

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
struct ShortPair(i16, u16, i32);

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
