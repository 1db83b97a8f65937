//! The target engine's shortest way does just what its general way does, or nothing.

use farside_core::engine::{Exposed, FixedSession, Windows};
use farside_core::kernel::{Kernel, Kernels};
use farside_core::region::Region;
use farside_core::transfer::{Action, Kind, Piece};
use farside_core::window::Handle;
use farside_core::wire::{Again, Verb, Writer};
use farside_core::{Element, Error, Op, apply};
use fastrand::Rng;
use zerocopy::IntoBytes;

/// One window, whose last word is not whole.
struct Target(std::cell::UnsafeCell<[u64; 4]>);

impl Windows for Target {
    type Error = Error;
    type Window<'a> = &'a Self;

    const KERNELS: &'static Kernels = &Kernels::NONE.with::<u64>().with::<i64>().with::<u32>();

    fn window(&self, handle: Handle) -> Option<&Self> {
        (handle == Handle(1)).then_some(self)
    }
}

impl Exposed for &Target {
    type Error = Error;

    fn size(&self) -> Option<u64> {
        Some(30)
    }

    fn region(&self, _: u64) -> Result<Option<Region>, Error> {
        Ok(None)
    }

    unsafe fn apply(&self, action: Action, kernel: Kernel, piece: &Piece) -> Result<(), Error> {
        // SAFETY: the engine has checked the piece.
        unsafe {
            apply::piece(action, kernel, &piece.shifted(self.0.get().expose_provenance() as u64))
        };
        Ok(())
    }
}

/// A request that is often one for the short way, and often nearly so.
fn request(rng: &mut Rng) -> Vec<u64> {
    let header = |verb, kind, op, element, window: u64| {
        u64::from_le_bytes([verb as u8, kind as u8, op as u8, element as u8, 0, 0, 0, 0])
            | window << 32
    };
    let element = [Element::U64, Element::I64, Element::U32, Element::I32][rng.usize(..4)];
    let (kind, op, element, operands) = [
        (Kind::Put, Op::Replace, Element::Byte, 1),
        (Kind::Get, Op::Replace, Element::Byte, 0),
        (Kind::Accumulate, Op::Sum, element, 1),
        (Kind::GetAccumulate, Op::Sum, element, 1),
        (Kind::CompareAndSwap, Op::Replace, Element::U64, 2),
    ][rng.usize(..5)];
    let len = if element == Element::Byte { 8 } else { element.size() as u64 };
    let offset = [4 * rng.u64(..9), 8 * rng.u64(..4), rng.u64(..32), 1 << 32][rng.usize(..4)];
    let window = u64::from(rng.u8(..16) != 0);
    let mut words = vec![header(Verb::Operate, kind, op, element, window), offset, 1 << 48 | len];
    words.extend((0..operands).map(|_| rng.u64(..3)));
    words.truncate(if rng.u8(..8) == 0 { 0 } else { words.len() });
    for _ in 0..[0, 1, 1, 2][rng.usize(..4)] {
        words.extend([header(Verb::Flush, Kind::Put, Op::Replace, Element::Byte, 1), 0, 1 << 48]);
    }
    if rng.u8(..8) == 0 && operands == 1 && words.len() == 4 {
        // A repeat shows whether the last request was remembered.
        words.extend([zerocopy::transmute!(Again::new(0, len).expect("it fits")), 1]);
    }
    words.iter().map(|word| word.to_le()).collect()
}

#[test]
fn the_short_way_agrees_with_the_general_one() {
    let (mut rng, mut taken) = (Rng::with_seed(1), 0);
    let [mut short, mut general] =
        [(); 2].map(|()| (Target([0; 4].into()), FixedSession::<0>::default()));
    let serve = |(target, session): &mut (Target, FixedSession<0>), input: &[u64]| {
        let mut output = [0u64; 32];
        let mut replies = Writer::new(output.as_mut_bytes(), 0);
        assert_eq!(session.serve(target, input.as_bytes(), &mut replies, &()), Ok(8 * input.len()));
        let words = replies.written() / 8;
        output[..words].to_vec()
    };
    for step in 0..20_000 {
        let all = request(&mut rng);
        // The repeat comes by itself.
        let (first, repeat) =
            all.split_at(if all.len() == 6 && all[4] as u8 == Verb::Again as u8 {
                4
            } else {
                all.len()
            });
        for input in [first, repeat] {
            let mut output = [0; 3];
            let replies = match short.1.serve_short(&short.0, input, &mut output, &()) {
                Ok(Some(words)) => (output[..words].to_vec(), taken += 1).0,
                _ => serve(&mut short, input),
            };
            assert_eq!(replies, serve(&mut general, input), "step {step}: {input:x?}");
            assert_eq!(short.0.0.get_mut(), general.0.0.get_mut(), "step {step}: {input:x?}");
        }
    }
    assert!(taken > 2000, "the short way was taken {taken} times");
}
