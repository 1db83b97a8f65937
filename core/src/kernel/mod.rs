//! Accumulate kernels: one loop, instantiated for each element type and operation.

mod arithmetic;

use arithmetic::{Byte, ShortPair};
pub use arithmetic::{Complex, Float, Logical, Pair};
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
        } else if bytes <= SHORT * size_of::<T>() && strides.is_none() {
            combine::<T, OP>(first.0, first.1, count.min(SHORT));
        } else {
            vectorized::<T, OP>(first.0, first.1, count, strides.unwrap_or(&Strides::ONE));
        }
    }
}

/// The most elements that take less time one by one than finding the processor's vectors does.
const SHORT: usize = 7;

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
