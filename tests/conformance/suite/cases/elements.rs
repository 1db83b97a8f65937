//! Every operation on every element type, against arithmetic and encodings written out here.

use farside::LockKind::Shared;
use farside::raw::{self, Buffer, Element};
use farside::{Bool, Complex, ErrorClass, Indexed, Op};
use fastrand::Rng;

use crate::harness::{Bytes, Case, Flavor, NONE, Result, Target, World, refused, same};

pub fn cases() -> Vec<Case> {
    vec![
        Case::each(Flavor::ALL, every_pairing_computes_or_is_refused).at(&[1, 2, 3]),
        Case::each(Flavor::ALL, compare_and_swap_compares_every_byte),
        Case::each(Flavor::ALL, the_padding_of_a_pair_is_left_alone).at(&[1, 2]),
        Case::each(Flavor::TYPED, rust_types_have_their_own_arithmetic).at(&[2]),
    ]
}

/// How a number is stored.
#[derive(Clone, Copy, PartialEq)]
enum Number {
    Signed(usize),
    Unsigned(usize),
    /// So many bytes, of which so many bits are the exponent.
    Ieee(usize, u32),
    /// Ten bytes with an explicit leading bit, padded to 16.
    X87,
}

const HALF: Number = Number::Ieee(2, 5);
const SINGLE: Number = Number::Ieee(4, 8);
const DOUBLE: Number = Number::Ieee(8, 11);
const QUAD: Number = Number::Ieee(16, 15);
const LONG_DOUBLE: Number = if cfg!(target_arch = "x86_64") { Number::X87 } else { QUAD };
const INT: Number = Number::Signed(4);

impl Number {
    /// An integer wraps. A float is exact, since the values here are small.
    fn encode(self, value: i128) -> Vec<u8> {
        let (size, exponent_bits, fraction_bits, leading_bit) = match self {
            Self::Signed(size) | Self::Unsigned(size) => return value.to_le_bytes()[..size].into(),
            Self::Ieee(size, exponent) => (size, exponent, 8 * size as u32 - 1 - exponent, 0),
            Self::X87 => (16, 15, 64, 1),
        };
        let bits = value.unsigned_abs().checked_ilog2().map_or(0, |power| {
            let exponent = u128::from(power) + (1 << (exponent_bits - 1)) - 1;
            let fraction = value.unsigned_abs() << (fraction_bits - leading_bit - power);
            let sign = u128::from(value < 0) << exponent_bits;
            ((sign | exponent) << fraction_bits) | (fraction % (1 << fraction_bits))
        });
        bits.to_le_bytes()[..size].into()
    }

    /// Integers span their range. Floats are never 0, which would bring in its sign.
    fn random(self, rng: &mut Rng) -> i128 {
        match self {
            Self::Signed(_) | Self::Unsigned(_) if rng.u8(..4) == 0 => 0,
            Self::Signed(size) => rng.i128(..) >> (128 - 8 * size),
            Self::Unsigned(size) => (rng.u128(..) >> (128 - 8 * size)) as i128,
            _ => rng.i128(1..20) * if rng.bool() { 1 } else { -1 },
        }
    }
}

/// MPI's groups of types.
#[derive(Clone, Copy)]
enum Group {
    Integer(Number),
    Logical(usize),
    Byte,
    Real(Number),
    Complex(Number),
    Pair(Number, Number),
}

/// One element. Only complex numbers and pairs use the second half.
type Value = (i128, i128);

impl Group {
    fn of(element: Element) -> Self {
        use Element::*;
        match element {
            I8 | I16 | I32 | I64 | I128 => Self::Integer(Number::Signed(element.size())),
            U8 | U16 | U32 | U64 | U128 => Self::Integer(Number::Unsigned(element.size())),
            Bool | Bool16 | Bool32 | Bool64 | Bool128 => Self::Logical(element.size()),
            Byte => Self::Byte,
            F16 => Self::Real(HALF),
            F32 => Self::Real(SINGLE),
            F64 => Self::Real(DOUBLE),
            F128 => Self::Real(QUAD),
            LongDouble => Self::Real(LONG_DOUBLE),
            ComplexF16 => Self::Complex(HALF),
            ComplexF32 => Self::Complex(SINGLE),
            ComplexF64 => Self::Complex(DOUBLE),
            ComplexF128 => Self::Complex(QUAD),
            ComplexLongDouble => Self::Complex(LONG_DOUBLE),
            I16Int => Self::Pair(Number::Signed(2), INT),
            I32Int => Self::Pair(INT, INT),
            I64Int => Self::Pair(Number::Signed(8), INT),
            F32Int => Self::Pair(SINGLE, INT),
            F64Int => Self::Pair(DOUBLE, INT),
            LongDoubleInt => Self::Pair(LONG_DOUBLE, INT),
            F32Pair => Self::Pair(SINGLE, SINGLE),
            F64Pair => Self::Pair(DOUBLE, DOUBLE),
        }
    }

    fn random(self, rng: &mut Rng) -> Value {
        match self {
            Self::Integer(number) | Self::Real(number) => (number.random(rng), 0),
            Self::Logical(_) => (rng.i128(0..2), 0),
            Self::Byte => (rng.i128(0..256), 0),
            Self::Complex(number) => (number.random(rng), number.random(rng)),
            // Few values, so that the index often breaks a tie.
            Self::Pair(..) => (rng.i128(-1..2), rng.i128(-9..9)),
        }
    }

    fn encode(self, values: &[Value]) -> Vec<u8> {
        let each = |&(first, second): &Value| match self {
            Self::Integer(number) | Self::Real(number) => number.encode(first),
            Self::Logical(size) => Number::Unsigned(size).encode(first),
            Self::Byte => vec![first as u8],
            Self::Complex(number) => [number.encode(first), number.encode(second)].concat(),
            Self::Pair(value, index) => {
                let mut bytes = value.encode(first);
                bytes.resize(bytes.len().max(4), 0);
                [bytes, index.encode(second)].concat()
            }
        };
        values.iter().flat_map(each).collect()
    }

    /// What `op` leaves at the target, if MPI defines it.
    fn apply(self, op: Op, old @ (a, b): Value, new @ (c, d): Value) -> Option<Value> {
        use Group::*;
        let less = match self {
            Integer(Number::Unsigned(_)) => (a as u128) < c as u128,
            _ => a < c,
        };
        Some(match (op, self) {
            (Op::Replace, _) => new,
            (Op::NoOp, _) => old,
            (Op::Max, Integer(_) | Real(_)) => [old, new][usize::from(less)],
            (Op::Min, Integer(_) | Real(_)) => [new, old][usize::from(less)],
            (Op::Sum, Integer(_) | Real(_) | Complex(_)) => (a.wrapping_add(c), b + d),
            (Op::Prod, Integer(_) | Real(_)) => (a.wrapping_mul(c), 0),
            (Op::Prod, Complex(_)) => (a * c - b * d, a * d + b * c),
            (Op::Land, Integer(_) | Logical(_)) => ((a != 0 && c != 0).into(), 0),
            (Op::Lor, Integer(_) | Logical(_)) => ((a != 0 || c != 0).into(), 0),
            (Op::Lxor, Integer(_) | Logical(_)) => (((a != 0) != (c != 0)).into(), 0),
            (Op::Band, Integer(_) | Byte) => (a & c, 0),
            (Op::Bor, Integer(_) | Byte) => (a | c, 0),
            (Op::Bxor, Integer(_) | Byte) => (a ^ c, 0),
            (Op::MinLoc, Pair(..)) => old.min(new),
            (Op::MaxLoc, Pair(..)) => [old, new][usize::from((-c, d) < (-a, b))],
            _ => return None,
        })
    }
}

/// The bytes that each origin has to itself.
const LANE: usize = 4096;

/// Tries one pairing on `count` elements at `offset` of rank 0.
fn try_pairing(
    rng: &mut Rng,
    window: &Bytes,
    how @ (op, element): (Op, Element),
    count: usize,
    offset: usize,
) -> farside::Result<()> {
    let group = Group::of(element);
    let [old, new] = [(); 2].map(|()| (0..count).map(|_| group.random(rng)).collect::<Vec<_>>());
    let expected: Option<Vec<_>> =
        old.iter().zip(&new).map(|(&old, &new)| group.apply(op, old, new)).collect();
    let (old, new) = (group.encode(&old), group.encode(&new));
    let what = format_args!("{op} on {count} of {element} at offset {offset}");

    // A put, since a replace keeps whatever lies in the gap inside a pair.
    window.put(&old, 0, offset)?;
    window.flush(0)?;
    let mut fetched = old.clone();
    let outcome = if op == Op::NoOp || rng.bool() {
        fetched.fill(0xee);
        window.get_accumulate(&new, &mut fetched, how, 0, offset)
    } else {
        window.accumulate(&new, how, 0, offset)
    };
    if expected.is_some() {
        outcome?;
        same(&fetched, &old, what);
    } else {
        refused(outcome, ErrorClass::Op, &format!("{op} is not defined on {element} elements"));
    }
    window.get_accumulate(&new, &mut fetched, (Op::NoOp, element), 0, offset)?;
    same(&fetched, &expected.map_or(old, |values| group.encode(&values)), what);
    window.flush(0)
}

fn every_pairing_computes_or_is_refused(world: &World, flavor: Flavor) -> Result {
    let window = Bytes::new(world, flavor, LANE * world.size())?;
    let mut rng = Rng::with_seed((10 * flavor as usize + world.rank()) as u64);
    // Each size of job takes one kind of target, because the kernels are the same for all.
    world.with_target(Target::ALL[world.size() - 1], || {
        window.lock(Shared, 0, NONE)?;
        for how in world.elements().flat_map(|element| Op::ALL.map(|op| (op, element))) {
            // One element takes a path of its own; 71 fill any vector and leave a tail.
            for count in [1, 71] {
                let skew = if rng.bool() { 0 } else { rng.usize(1..8) };
                try_pairing(&mut rng, &window, how, count, LANE * world.rank() + skew)?;
            }
        }
        window.unlock(0)
    })
}

fn compare_and_swap_compares_every_byte(world: &World, flavor: Flavor) -> Result {
    let window = Bytes::new(world, flavor, 64)?;
    let right = world.right();
    window.lock(Shared, right, NONE)?;
    for (element, offset) in world.elements().zip([0, 1].into_iter().cycle()) {
        let [held, new] = [1, 2].map(|byte| vec![byte; element.size()]);
        let swap =
            |expected: &[u8]| window.compare_and_swap([expected, &new], element, right, offset);
        window.accumulate(&held, (Op::Replace, element), right, offset)?;
        if let Group::Integer(_) | Group::Logical(_) | Group::Byte = Group::of(element) {
            let near_miss = [&held[1..], &[0]].concat();
            assert_eq!(
                [swap(&near_miss)?, swap(&held)?, swap(&held)?],
                [&held[..], &held, &new],
                "{element}"
            );
        } else {
            refused(swap(&held), ErrorClass::Type, &format!("logical or byte type, not {element}"));
        }
    }
    Ok(window.unlock(right)?)
}

fn the_padding_of_a_pair_is_left_alone(world: &World, flavor: Flavor) -> Result {
    let (window, right) = (Bytes::new(world, flavor, 3 * 16)?, world.right());
    let padded = |values: [Value; 3], padding: u8| -> Vec<u8> {
        values
            .map(|pair| [Group::Pair(DOUBLE, INT).encode(&[pair]), vec![padding; 4]].concat())
            .concat()
    };
    window.fence(NONE)?;
    window.put(&padded([(1, 5), (4, 5), (3, 5)], 0xaa), right, 0)?;
    window.fence(NONE)?;
    let mut data = padded([(2, 7), (2, 7), (3, 1)], 0xbb);
    let layout = &raw::Layout::element(Element::F64Int).with_extent(16);
    let origin = Buffer { address: data.as_mut_ptr(), count: 3, layout };
    let target = raw::Target { rank: right, disp: window.at(right, 0), count: 3, layout };
    // SAFETY: `data` holds three padded pairs.
    unsafe { window.accumulate_with(origin, target, Op::MaxLoc)? };
    window.fence(NONE)?;
    assert_eq!(window.contents(), padded([(2, 7), (4, 5), (3, 1)], 0xaa));
    Ok(())
}

fn rust_types_have_their_own_arithmetic(world: &World, flavor: Flavor) -> Result {
    fn check<T>(world: &World, flavor: Flavor, op: Op, [old, new, expected]: [T; 3]) -> Result
    where
        T: farside::Element + PartialEq + std::fmt::Debug,
    {
        let ((mut window, parts), right) = (flavor.window::<T>(world, 2)?, world.right());
        parts.local(&mut window)?.fill(old);
        let fetched =
            window.fence(|epoch| epoch.fetch_and_op(new, op, right, parts.at(right, 1)))?;
        assert_eq!((fetched, &*parts.local(&mut window)?), (old, &[old, expected][..]));
        Ok(())
    }
    let complex = [(1.0, 2.0), (3.0, 4.0), (-5.0, 10.0)].map(|(re, im)| Complex::<f64> { re, im });
    let indexed =
        [(0.5, 9), (0.5, 4), (0.5, 4)].map(|(value, index)| Indexed::<f64> { value, index });
    check(world, flavor, Op::Sum, [i8::MAX, 1, i8::MIN])?;
    check(world, flavor, Op::Max, [1, usize::MAX, usize::MAX])?;
    if !world.route.has_device() {
        check(world, flavor, Op::Min, [1, -1i128, -1])?;
        check(world, flavor, Op::Sum, [0.5, 0.25, 0.75].map(half::f16::from_f32))?;
    }
    check(world, flavor, Op::Lxor, [true, true, false].map(Bool::from))?;
    check(world, flavor, Op::Prod, complex)?;
    check(world, flavor, Op::MinLoc, indexed)
}
