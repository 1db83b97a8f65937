//! Accumulate kernels: one loop, instantiated for each element type and operation.

use pulp::{Arch, Simd, WithSimd};

use crate::apply::{self, STRICT};
use crate::transfer::Action;
use crate::{Element, Error, Op};

/// Combines the `bytes` at `origin` into those at `target`, element by element. Each element is
/// written with one store, if the core has one so wide.
///
/// # Safety
///
/// `bytes` is a multiple of the element's size, and both ranges are valid. They need no alignment.
pub type Kernel = unsafe fn(target: *mut u8, origin: *const u8, bytes: usize);

/// The arithmetic of one element type.
///
/// # Safety
///
/// The type is exactly `ELEMENT.size()` bytes, and any bytes are a valid value.
pub unsafe trait Combine: Copy {
    /// The element type that this implements.
    const ELEMENT: Element;

    /// What the target's `self` becomes. `op` is one that the element [supports](Element::supports).
    fn combine(self, op: Op, origin: Self) -> Self;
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
        self.0[T::ELEMENT as usize][Op::NoOp as usize] = Some(|_, _, _| ());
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
unsafe fn kernel<T: Combine, const OP: usize>(target: *mut u8, origin: *const u8, bytes: usize) {
    if STRICT && !(target.addr() | origin.addr()).is_multiple_of(align_of::<T>()) {
        // SAFETY: the caller's promise, passed on.
        return unsafe { realigned(target, origin, bytes, size_of::<T>(), kernel::<T, OP>) };
    }
    let (target, origin) = (target.cast::<T>(), origin.cast::<T>());
    if STRICT {
        Loop::<T, OP> { target, origin, count: bytes / size_of::<T>() }.run();
    } else if bytes == size_of::<T>() {
        Loop::<T, OP> { target, origin, count: 1 }.run();
    } else {
        // SAFETY: the caller's promise, passed on.
        unsafe { vectorized::<T, OP>(target, origin, bytes / size_of::<T>()) };
    }
}

/// Runs `kernel` on an aligned copy of each element of `size` bytes, so that where alignment is
/// [`STRICT`] no kernel needs a second loop.
#[inline(never)]
unsafe fn realigned(target: *mut u8, origin: *const u8, bytes: usize, size: usize, kernel: Kernel) {
    let mut copies = [[0u128; Element::MAX_SIZE / 16]; 2];
    let [ours, theirs] = copies.each_mut().map(|copy| copy.as_mut_ptr().cast::<u8>());
    let mut at = 0;
    while at < bytes {
        // SAFETY: the caller vouches for both ranges, and a copy holds any element.
        unsafe {
            apply::copy(ours, target.add(at), size);
            apply::copy(theirs, origin.add(at), size);
            kernel(ours, theirs, size);
            apply::copy(target.add(at), ours, size);
        }
        at += size;
    }
}

/// Out of line, so that a single element pays for no detection and no stack frame.
#[inline(never)]
unsafe fn vectorized<T: Combine, const OP: usize>(target: *mut T, origin: *const T, count: usize) {
    Arch::new().dispatch(Loop::<T, OP> { target, origin, count });
}

/// Made only from ranges that a [`Kernel`]'s caller vouches for, and aligned ones if that is
/// [`STRICT`].
struct Loop<T, const OP: usize> {
    target: *mut T,
    origin: *const T,
    count: usize,
}

impl<T: Combine, const OP: usize> Loop<T, OP> {
    #[inline(always)]
    fn run(self) {
        for i in 0..self.count {
            // SAFETY: both ranges hold `count` elements. A peer may be reading or putting to the
            // same bytes, which can change the values but not their validity.
            unsafe {
                let (target, origin) = (self.target.add(i), self.origin.add(i));
                if STRICT {
                    target.write(target.read().combine(Op::ALL[OP], origin.read()));
                } else {
                    let origin = origin.read_unaligned();
                    target.write_unaligned(target.read_unaligned().combine(Op::ALL[OP], origin));
                }
            }
        }
    }
}

impl<T: Combine, const OP: usize> WithSimd for Loop<T, OP> {
    type Output = ();

    /// Inlined into a function that enables the CPU's widest vectors, which the compiler then uses.
    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        self.run();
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
            Op::Prod => Self { re: a * c - b * d, im: a * d + b * c },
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

    #[inline(always)]
    fn combine(self, op: Op, origin: Self) -> Self {
        if displaces(op, (origin.0, origin.1), (self.0, self.1)) { origin } else { self }
    }
}

/// The one pair with padding inside it, which the target keeps.
#[derive(Clone, Copy)]
#[repr(C)]
struct ShortPair(i16, u16, i32);

// SAFETY: eight bytes of integers.
unsafe impl Combine for ShortPair {
    const ELEMENT: Element = Element::I16Int;

    #[inline(always)]
    fn combine(self, op: Op, Self(value, _, index): Self) -> Self {
        if displaces(op, (value, index), (self.0, self.2)) {
            Self(value, self.1, index)
        } else {
            self
        }
    }
}

/// Whether the pair `new` takes the place of `old`.
#[inline(always)]
fn displaces<V: PartialOrd, I: PartialOrd>(op: Op, new: (V, I), old: (V, I)) -> bool {
    let wins_tie = new.0 == old.0 && new.1 < old.1;
    match op {
        Op::MinLoc => new.0 < old.0 || wins_tie,
        Op::MaxLoc => new.0 > old.0 || wins_tie,
        _ => true,
    }
}
