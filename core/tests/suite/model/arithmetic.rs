//! MPI's reductions on one element, computed in `i128` and `f64`.

use std::cmp::Ordering;

use farside_core::{Element, Op};
use fastrand::Rng;

use crate::support::{pick, random_bytes};

/// A number's format, and its width in bytes.
#[derive(Clone, Copy)]
enum Number {
    Signed(usize),
    Unsigned(usize),
    Float(usize),
}

/// An element's numbers.
#[derive(Clone, Copy)]
enum Form {
    Integer(Number),
    Logical(Number),
    Byte,
    Real(Number),
    Complex(Number),
    /// A value, an index, and the index's offset.
    Pair(Number, Number, usize),
}

use Number::{Float, Signed, Unsigned};

fn form(element: Element) -> Form {
    use Element::*;
    let size = element.size();
    match element {
        I8 | I16 | I32 | I64 | I128 => Form::Integer(Signed(size)),
        U8 | U16 | U32 | U64 | U128 => Form::Integer(Unsigned(size)),
        Bool | Bool16 | Bool32 | Bool64 | Bool128 => Form::Logical(Unsigned(size)),
        Byte => Form::Byte,
        F16 | F32 | F64 | F128 | LongDouble => Form::Real(Float(size)),
        ComplexF16 | ComplexF32 | ComplexF64 | ComplexF128 | ComplexLongDouble => {
            Form::Complex(Float(size / 2))
        }
        I16Int => Form::Pair(Signed(2), Signed(4), 4),
        I32Int | I64Int => Form::Pair(Signed(size - 4), Signed(4), size - 4),
        F32Int | F64Int | LongDoubleInt => Form::Pair(Float(size - 4), Signed(4), size - 4),
        F32Pair | F64Pair => Form::Pair(Float(size / 2), Float(size / 2), size / 2),
    }
}

/// The element types that need nothing from a host.
pub fn portable() -> &'static [Element] {
    &Element::ALL[..Element::I128 as usize]
}

/// The operations that MPI 4.1 defines on `element`, in its section 6.9.2.
pub fn defined(element: Element) -> Vec<Op> {
    use Op::*;
    let reductions: &[Op] = match form(element) {
        Form::Integer(_) => &[Max, Min, Sum, Prod, Land, Lor, Lxor, Band, Bor, Bxor],
        Form::Logical(_) => &[Land, Lor, Lxor],
        Form::Byte => &[Band, Bor, Bxor],
        Form::Real(_) => &[Max, Min, Sum, Prod],
        Form::Complex(_) => &[Sum, Prod],
        Form::Pair(..) => &[MinLoc, MaxLoc],
    };
    [reductions, &[Replace, NoOp]].concat()
}

/// A value on which arithmetic is exact, and which is often zero or equal to another.
pub fn random_value(rng: &mut Rng, element: Element) -> Vec<u8> {
    let mut bytes = random_bytes(rng, element.size());
    let numbers = match form(element) {
        Form::Byte => vec![],
        Form::Integer(number) | Form::Logical(number) | Form::Real(number) => vec![(number, 0)],
        Form::Complex(part) => vec![(part, 0), (part, part.width())],
        Form::Pair(value, index, at) => vec![(value, 0), (index, at)],
    };
    for (number, at) in numbers {
        match number {
            Float(_) => number.set_float(&mut bytes[at..], f64::from(rng.i8(-6..=6)) / 4.0),
            _ if rng.bool() => number.set_integer(&mut bytes[at..], pick(rng, &[-1, 0, 0, 1, 256])),
            _ => {}
        }
    }
    bytes
}

/// Combines one element of the origin's into one of the target's.
pub fn combine(element: Element, op: Op, target: &mut [u8], origin: &[u8]) {
    match (form(element), op) {
        (_, Op::NoOp) => {}
        (Form::Pair(value, index, at), _) => {
            let by_value = value.compare(origin, target);
            let by_value = if op == Op::MaxLoc { by_value.reverse() } else { by_value };
            let order = by_value.then(index.compare(&origin[at..], &target[at..]));
            if op == Op::Replace || order.is_lt() {
                target[..value.width()].copy_from_slice(&origin[..value.width()]);
                target[at..].copy_from_slice(&origin[at..]);
            }
        }
        (_, Op::Replace) => target.copy_from_slice(origin),
        (Form::Byte, _) => combine(Element::U8, op, target, origin),
        (Form::Integer(number) | Form::Logical(number), _) => {
            let value = integers(op, number.integer(target), number.integer(origin));
            number.set_integer(target, value);
        }
        (Form::Real(number), _) => {
            let value = reals(op, number.float(target), number.float(origin));
            number.set_float(target, value);
        }
        (Form::Complex(part), _) => {
            let parts = |bytes: &[u8]| (part.float(bytes), part.float(&bytes[part.width()..]));
            let ((a, b), (c, d)) = (parts(target), parts(origin));
            let (re, im) =
                if op == Op::Sum { (a + c, b + d) } else { (a * c - b * d, a * d + b * c) };
            part.set_float(target, re);
            part.set_float(&mut target[part.width()..], im);
        }
    }
}

fn integers(op: Op, a: i128, b: i128) -> i128 {
    match op {
        Op::Max => a.max(b),
        Op::Min => a.min(b),
        Op::Sum => a + b,
        Op::Prod => a.wrapping_mul(b),
        Op::Land => (a != 0 && b != 0).into(),
        Op::Lor => (a != 0 || b != 0).into(),
        Op::Lxor => ((a != 0) != (b != 0)).into(),
        Op::Band => a & b,
        Op::Bor => a | b,
        Op::Bxor => a ^ b,
        _ => panic!("{op} is not an operation on integers"),
    }
}

fn reals(op: Op, a: f64, b: f64) -> f64 {
    match op {
        Op::Max => a.max(b),
        Op::Min => a.min(b),
        Op::Sum => a + b,
        Op::Prod => a * b,
        _ => panic!("{op} is not an operation on reals"),
    }
}

// Like the wire format, these take the machine to be little-endian.
impl Number {
    fn width(self) -> usize {
        let (Signed(width) | Unsigned(width) | Float(width)) = self;
        width
    }

    fn integer(self, bytes: &[u8]) -> i128 {
        let negative = matches!(self, Signed(width) if bytes[width - 1] >= 0x80);
        let digits = bytes[..self.width()].iter().rev();
        digits.fold(-i128::from(negative), |value, &byte| value << 8 | i128::from(byte))
    }

    fn set_integer(self, bytes: &mut [u8], value: i128) {
        bytes[..self.width()].copy_from_slice(&value.to_le_bytes()[..self.width()]);
    }

    fn float(self, bytes: &[u8]) -> f64 {
        let bits = self.integer(bytes) as u64;
        if self.width() == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
    }

    fn set_float(self, bytes: &mut [u8], value: f64) {
        let bits =
            if self.width() == 4 { (value as f32).to_bits().into() } else { value.to_bits() };
        self.set_integer(bytes, bits.into());
    }

    fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        match self {
            Float(_) => self.float(a).total_cmp(&self.float(b)),
            _ => self.integer(a).cmp(&self.integer(b)),
        }
    }
}
