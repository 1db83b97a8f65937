//! Only the secret opens a link, and only for one connection.

use farside_core::handshake::{Challenge, Offer, Response, Secret, Welcome};
use farside_core::{Error, ErrorClass};
use zerocopy::{FromBytes, IntoBytes};

use crate::support::assert_refused;

const SECRET: Secret = Secret(*b"sixteen byte key");
const OFFER: Offer = Offer { capacity: 1024, streams: true };

/// The record with one bit changed.
fn flipped<T: FromBytes + IntoBytes>(mut record: T, bit: usize) -> T {
    record.as_mut_bytes()[bit / 8] ^= 1 << (bit % 8);
    record
}

#[test]
fn a_change_to_any_bit_of_any_record_is_noticed() {
    let challenge = Challenge::new(OFFER, [1; 16]);
    let response = challenge.respond(&SECRET, 5, [2; 16]).unwrap();
    let (_, welcome) = challenge.admit(&SECRET, &response).unwrap();
    assert_eq!(challenge.confirm(&SECRET, &response, &welcome), Ok(OFFER));
    for bit in 0..8 * size_of::<Challenge>() {
        let answer = flipped(challenge, bit).respond(&SECRET, 5, [2; 16]);
        assert!(answer.and_then(|answer| challenge.admit(&SECRET, &answer)).is_err());
    }
    for bit in 0..8 * size_of::<Response>() {
        assert!(challenge.admit(&SECRET, &flipped(response, bit)).is_err());
    }
    for bit in 0..8 * size_of::<Welcome>() {
        let outcome = challenge.confirm(&SECRET, &response, &flipped(welcome, bit));
        assert_eq!(outcome, Err(Error::Unproven));
    }
}

#[test]
fn a_recorded_proof_is_useless() {
    let challenge = Challenge::new(OFFER, [1; 16]);
    let response = challenge.respond(&SECRET, 5, [2; 16]).unwrap();
    let (_, welcome) = challenge.admit(&SECRET, &response).unwrap();
    assert_eq!(
        Challenge::new(OFFER, [3; 16]).admit(&SECRET, &response).err(),
        Some(Error::Unproven)
    );

    let later = challenge.respond(&SECRET, 5, [4; 16]).unwrap();
    assert_eq!(challenge.confirm(&SECRET, &later, &welcome), Err(Error::Unproven));
    let (_, echo) = Welcome::read_from_suffix(response.as_bytes()).unwrap();
    assert_eq!(challenge.confirm(&SECRET, &response, &echo), Err(Error::Unproven));
}

#[test]
fn another_version_is_refused_by_name() {
    let mut challenge = Challenge::new(OFFER, [1; 16]);
    challenge.as_mut_bytes()[8] = 77;
    let ours = farside_core::wire::VERSION;
    let message = format!("its wire protocol has version 77, and this one has version {ours}");
    assert_refused(challenge.respond(&SECRET, 5, [2; 16]), ErrorClass::Unreachable, &message);
}

#[test]
fn a_secret_is_never_printed() {
    assert_eq!(format!("{SECRET:?}"), "Secret(..)");
}
