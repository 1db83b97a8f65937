//! How a link over a network begins: each end proves that it knows the target's secret, without
//! sending it.
//!
//! | From | Record | Bytes |
//! |---|---|---|
//! | the target | [`Challenge`] | 36 |
//! | the origin | [`Response`] | 68 |
//! | the target | [`Welcome`] | 32 |
//!
//! A proof is an HMAC-SHA-256 of all that was said before it, and both ends' random nonces are in
//! that, so a recorded one is useless. What follows is neither encrypted nor signed.
//!
//! ```
//! use farside_core::handshake::{Challenge, Offer, Secret};
//!
//! let secret = Secret([7; 16]);
//! let offer = Offer { capacity: 4096, streams: false };
//! let challenge = Challenge::new(offer, [1; 16]);
//! let response = challenge.respond(&secret, 42, [2; 16])?;
//! let (origin, welcome) = challenge.admit(&secret, &response)?;
//! assert_eq!((origin, challenge.confirm(&secret, &response, &welcome)?), (42, offer));
//! assert!(challenge.admit(&Secret([8; 16]), &response).is_err());
//! # Ok::<(), farside_core::Error>(())
//! ```

use core::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::engine::Batch;
use crate::{Error, wire};

/// Random bytes that a target tells the members of its job, and nobody else.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Secret(pub [u8; 16]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Bytes that are never used twice, and that nobody can predict.
pub type Nonce = [u8; 16];

type Proof = [u8; 32];

/// What a target can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The largest [`Batch`] whose requests and replies it can buffer.
    pub capacity: u32,
    /// Whether it serves [streams](crate::wire::Verb::Stream).
    pub streams: bool,
}

/// The start of each end's first record. It stays the same in every version.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Greeting {
    magic: [u8; 8],
    version: U32,
}

impl Greeting {
    const OURS: Self = Self { magic: *b"farside\0", version: U32::new(wire::VERSION) };

    /// Refuses another protocol, or another version of this one.
    pub fn check(&self) -> Result<(), Error> {
        if self.magic != Self::OURS.magic {
            return Err(Error::Malformed { what: "a greeting in another protocol" });
        }
        match self.version.get() {
            wire::VERSION => Ok(()),
            theirs => Err(Error::Version { theirs, ours: wire::VERSION }),
        }
    }
}

/// What a target says to whoever connects.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Challenge {
    greeting: Greeting,
    capacity: U32,
    streams: U32,
    nonce: Nonce,
}

/// The origin's answer.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Response {
    greeting: Greeting,
    origin: U64,
    nonce: Nonce,
    proof: Proof,
}

/// The target's proof. Requests may follow it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Welcome(Proof);

impl Welcome {
    /// The answer to a wrong proof. It tells a rank that it has the wrong target, so that it stops
    /// calling.
    pub const BLANK: Self = Self([0; _]);
}

/// Whose proof it is, so that neither can be sent back as the other.
#[derive(Clone, Copy)]
enum Prover {
    Origin,
    Target,
}

impl Challenge {
    /// At the target: the challenge for one new connection.
    pub fn new(offer: Offer, nonce: Nonce) -> Self {
        let (capacity, streams) = (offer.capacity.into(), u32::from(offer.streams).into());
        Self { greeting: Greeting::OURS, capacity, streams, nonce }
    }

    fn transcript(&self, secret: &Secret, response: &Response, prover: Prover) -> Hmac<Sha256> {
        // HMAC pads a key with zeros to one block. Doing that here leaves it no way to fail.
        let mut key = [0; 64];
        key[..size_of::<Secret>()].copy_from_slice(&secret.0);
        Hmac::<Sha256>::new(&key.into())
            .chain_update([prover as u8])
            .chain_update(self.as_bytes())
            .chain_update(Response { proof: Proof::default(), ..*response }.as_bytes())
    }

    /// At the origin, which the target will know as `origin`: the answer.
    pub fn respond(&self, secret: &Secret, origin: u64, nonce: Nonce) -> Result<Response, Error> {
        self.greeting.check()?;
        let (greeting, proof) = (Greeting::OURS, Proof::default());
        let response = Response { greeting, origin: origin.into(), nonce, proof };
        let proof = self.transcript(secret, &response, Prover::Origin).finalize().into_bytes();
        Ok(Response { proof: proof.into(), ..response })
    }

    /// At the target: checks the answer, in constant time, and gives who sent it and the last word.
    pub fn admit(&self, secret: &Secret, response: &Response) -> Result<(u64, Welcome), Error> {
        response.greeting.check()?;
        let expected = self.transcript(secret, response, Prover::Origin);
        expected.verify_slice(&response.proof).map_err(|_| Error::Unproven)?;
        let proof = self.transcript(secret, response, Prover::Target).finalize().into_bytes();
        Ok((response.origin.get(), Welcome(proof.into())))
    }

    /// At the origin: checks the last word, and gives what the target can take.
    pub fn confirm(
        &self,
        secret: &Secret,
        response: &Response,
        welcome: &Welcome,
    ) -> Result<Offer, Error> {
        let expected = self.transcript(secret, response, Prover::Target);
        expected.verify_slice(&welcome.0).map_err(|_| Error::Unproven)?;
        if self.capacity.get() < Batch::MIN as u32 {
            return Err(Error::Malformed { what: "a capacity that no request fits" });
        }
        Ok(Offer { capacity: self.capacity.get(), streams: self.streams.get() != 0 })
    }
}
