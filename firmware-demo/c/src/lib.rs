//! farside's target engine as a static library, for firmware that is written in C.
//!
//! include/farside_target.h documents each function, and what its pointers must be.
#![no_std]
#![allow(missing_docs, clippy::missing_safety_doc, reason = "the header has both")]

use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::slice;

use farside_core::engine::FixedSession;
use farside_core::handshake::{Challenge, Nonce, Offer, Response, Secret, Welcome};
use farside_core::kernel::Kernels;
use farside_core::window::Handle;
use farside_core::wire::{self, Writer};
use farside_device::registers::{WindowState, short_name};
use farside_device::windows::{ALIGN, Elements, INTEGERS, Parts};

include!(concat!(env!("OUT_DIR"), "/header.rs"));

const _: () = {
    assert!(size_of::<Target>() <= 8 * FARSIDE_TARGET_WORDS && align_of::<Target>() <= 8);
    assert!(size_of::<Session>() <= 8 * FARSIDE_SESSION_WORDS && align_of::<Session>() <= 8);
    assert!(FARSIDE_WIRE_VERSION == wire::VERSION as usize && size_of::<WindowState>() == 256);
    assert!(
        size_of::<Challenge>() == 36 && size_of::<Response>() == 68 && size_of::<Welcome>() == 32
    );
};

pub struct Chosen;

impl Elements for Chosen {
    const KERNELS: &'static Kernels =
        if cfg!(feature = "all-elements") { &Kernels::PORTABLE } else { &INTEGERS };
}

type Target = Parts<Chosen, FARSIDE_WINDOWS>;

pub struct Session {
    engine: FixedSession<FARSIDE_LOCKS>,
    origin: u32,
    owner: u8,
}

#[unsafe(no_mangle)]
pub extern "C" fn farside_target_init(target: &mut MaybeUninit<Target>) {
    target.write(const { Target::new() });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn farside_window_open(
    target: &mut Target,
    owner: u8,
    base: *mut u8,
    size: u32,
    rank: u32,
    ranks: u32,
    state: *mut WindowState,
    handle: &mut MaybeUninit<u32>,
) -> c_int {
    if !base.addr().is_multiple_of(ALIGN) || rank >= ranks {
        return FARSIDE_INVALID;
    }
    // SAFETY: the caller keeps the bytes and the state until it closes the window.
    let inserted = unsafe {
        state.write_bytes(0, 1);
        target.insert(owner, (base, size), (rank, ranks), |_| state)
    };
    inserted.map(|Handle(name)| handle.write(name)).map_or(FARSIDE_FULL, |_| FARSIDE_OK)
}

#[unsafe(no_mangle)]
pub extern "C" fn farside_window_close(target: &mut Target, owner: u8, handle: u32) -> c_int {
    if target.remove(owner, Handle(handle)) { FARSIDE_OK } else { FARSIDE_INVALID }
}

#[unsafe(no_mangle)]
pub extern "C" fn farside_session_open(session: &mut MaybeUninit<Session>, owner: u8, origin: u64) {
    session.write(Session { engine: FixedSession::default(), origin: short_name(origin), owner });
}

#[unsafe(no_mangle)]
pub extern "C" fn farside_session_close(target: &mut Target, session: &mut Session) {
    target.lose(session.origin, session.engine.locked());
    session.engine = FixedSession::default();
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn farside_serve(
    target: &mut Target,
    session: &mut Session,
    input: *const u8,
    input_len: usize,
    output: *mut u8,
    output_len: usize,
    read: &mut MaybeUninit<usize>,
    written: &mut MaybeUninit<usize>,
) -> c_int {
    // SAFETY: the caller vouches for both, and in C an empty one may be null.
    let (input, output) = unsafe {
        (
            if input_len == 0 { &[] } else { slice::from_raw_parts(input, input_len) },
            if output_len == 0 { &mut [] } else { slice::from_raw_parts_mut(output, output_len) },
        )
    };
    let mut replies = Writer::new(output, 0);
    let served = session.engine.serve(&target.of(session.owner), input, &mut replies, &());
    read.write(served.unwrap_or(0));
    written.write(replies.written());
    served.map_or(FARSIDE_MALFORMED, |_| FARSIDE_OK)
}

#[unsafe(no_mangle)]
pub extern "C" fn farside_take_released(target: &mut Target) -> c_int {
    target.take_released().into()
}

#[unsafe(no_mangle)]
pub extern "C" fn farside_session_is_waiting(session: &Session) -> c_int {
    session.engine.is_waiting().into()
}

#[unsafe(no_mangle)]
pub extern "C" fn farside_challenge(
    capacity: u32,
    nonce: &Nonce,
    challenge: &mut MaybeUninit<Challenge>,
) {
    challenge.write(Challenge::new(Offer { capacity, streams: false }, *nonce));
}

#[unsafe(no_mangle)]
pub extern "C" fn farside_admit(
    secret: &Secret,
    challenge: &Challenge,
    response: &Response,
    welcome: &mut MaybeUninit<Welcome>,
    origin: &mut MaybeUninit<u64>,
) -> c_int {
    let admitted = challenge.admit(secret, response).ok();
    let (name, proof) = admitted.unwrap_or((0, Welcome::BLANK));
    origin.write(name);
    welcome.write(proof);
    admitted.map_or(FARSIDE_UNPROVEN, |_| FARSIDE_OK)
}

/// Nothing defines what this calls, so a program links only if the library cannot panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn farside_target_must_not_be_able_to_panic() -> !;
    }
    farside_target_must_not_be_able_to_panic()
}
