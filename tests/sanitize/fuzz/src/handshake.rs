//! The three records of a handshake, any of which is changed on its way.

use farside_core::engine::Batch;
use farside_core::handshake::{Challenge, Offer, Secret};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::input::Input;

/// The record as it arrives. It is `changed` if that differs from how it was sent.
fn carry<T: FromBytes + IntoBytes + Immutable>(
    record: &T,
    input: &mut Input<'_>,
    changed: &mut bool,
) -> T {
    let mut bytes = record.as_bytes().to_vec();
    match input.below(8) {
        7 => bytes = input.bytes(size_of::<T>()).to_vec(),
        6 => _ = input.damage(&mut bytes),
        _ => {}
    }
    bytes.resize(size_of::<T>(), 0);
    *changed |= bytes != record.as_bytes();
    T::read_from_bytes(&bytes).expect("it has that length")
}

/// Each end believes the other exactly if both have the secret and nothing was changed.
pub fn fuzz(data: &[u8]) {
    let input = &mut Input(data);
    let offer = Offer { capacity: input.number(4096) as u32, streams: input.once_in(2) };
    let (secret, origin) = (Secret(input.array()), input.number(100));
    let guess = if input.once_in(8) { Secret(input.array()) } else { secret };
    let mut changed = guess.0 != secret.0;

    let challenge = Challenge::new(offer, input.array());
    let heard = carry(&challenge, input, &mut changed);
    let Ok(response) = heard.respond(&guess, origin, input.array()) else {
        return assert!(changed);
    };
    let admitted = challenge.admit(&secret, &carry(&response, input, &mut changed));
    assert_eq!(admitted.as_ref().ok().map(|admitted| admitted.0), (!changed).then_some(origin));
    let Ok((_, welcome)) = admitted else { return };
    let confirmed = heard.confirm(&guess, &response, &carry(&welcome, input, &mut changed));
    let usable = !changed && offer.capacity as usize >= Batch::MIN;
    assert_eq!(confirmed.ok(), usable.then_some(offer));
}
