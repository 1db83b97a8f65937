//! The two byte streams, and what each end does when the other misbehaves.

use farside_core::engine::{Batch, Control, Notice, Origin};
use farside_core::lock::LockKind::Exclusive;
use farside_core::transfer::{Action, Piece};
use farside_core::window::Handle;
use farside_core::wire::Writer;
use farside_core::{Element, Op};
use farside_device::host::Broken;
use farside_device::registers::{Command, Fault};
use fastrand::Rng;

use crate::{Bench, MAP, START};

/// The bytes of the batch of `len` that `fill` makes.
fn batch(len: usize, fill: impl FnOnce(&mut Batch<'_>)) -> Vec<u8> {
    let mut bytes = vec![0; len];
    let mut batch = Batch { requests: Writer::new(&mut bytes, 0), reply_room: 0 };
    fill(&mut batch);
    let written = batch.requests.written();
    bytes.truncate(written);
    bytes
}

fn notices(bench: &mut Bench, ring: usize, window: Handle, controls: &[Control]) -> Vec<Notice> {
    let add =
        |batch: &mut Batch<'_>| controls.iter().for_each(|&c| assert!(batch.control(window, c)));
    bench.send(ring, &batch(512, add));
    let mut notices = Vec::new();
    let read = Origin::<1>::new().receive(&bench.receive(ring, 512), &(), |_, n| notices.push(n));
    assert!(read.is_ok());
    notices
}

/// Random operations on a window of 256 bytes, what it holds after them, and what each fetches to
/// its place in `results`.
fn program(
    rng: &mut Rng,
    (origin, window): (&mut Origin<512>, Handle),
    results: &mut [[u8; 40]],
) -> (Vec<u8>, [u8; 256], Vec<[u8; 40]>) {
    let (mut requests, mut model, mut fetched) = (Vec::new(), [0u8; 256], Vec::new());
    let add = Action::get_accumulate(Op::Sum, Element::U8).expect("bytes have a sum");
    for result in results {
        let (at, len) = if rng.bool() {
            (8 * rng.usize(..32), 8)
        } else {
            (rng.usize(..216), rng.usize(1..=40))
        };
        let (action, mut data, mut old) =
            ([Action::PUT, Action::GET, add][rng.usize(..3)], [0; 40], [0; 40]);
        rng.fill(&mut data);
        if action.kind.fetches() {
            old[..len].copy_from_slice(&model[at..][..len]);
        }
        for (byte, &operand) in
            model[at..][..len].iter_mut().zip(&data).filter(|_| action != Action::GET)
        {
            *byte = if action == add { byte.wrapping_add(operand) } else { operand };
        }
        fetched.push(old);
        let piece = Piece::contiguous(at as u64, len as u64, data.as_ptr(), result.as_mut_ptr());
        let add = |batch: &mut Batch<'_>| {
            // SAFETY: the caller keeps the results.
            assert!(unsafe { origin.send_block(batch, window, action, &piece, true, &()) })
        };
        requests.extend(batch(MAP.record_bytes as usize, add));
    }
    (requests, model, fetched)
}

#[test]
fn records_arrive_whole_however_the_streams_are_cut() {
    for seed in 0..50 {
        let ((mut bench, window), mut rng) = (Bench::new(), Rng::with_seed(seed));
        let (mut origin, mut results) = (Origin::new(), [[0; 40]; 500]);
        let (requests, model, fetched) = program(&mut rng, (&mut origin, window), &mut results);
        let (mut unsent, mut replies) = (&requests[..], Vec::new());
        while !unsent.is_empty() || origin.fetching() != 0 || bench.hosts[0].room() != Ok(512) {
            let len = unsent.len().min(rng.usize(..[40, 700][seed as usize % 2]));
            unsent = &unsent[bench.send(0, &unsent[..len])..];
            replies.extend(bench.receive(0, rng.usize(..30)));
            let read = origin.receive(&replies, &(), |_, notice| panic!("seed {seed}: {notice:?}"));
            replies.drain(..read.expect("the replies are well formed"));
        }
        assert_eq!(
            (&bench.bytes()[START as usize + 256..][..256], &results[..]),
            (&model[..], &fetched[..]),
            "seed {seed}"
        );
        assert_ne!(bench.device.registers().stalls.get(), 0, "seed {seed}");
    }
}

#[test]
fn damaged_requests_touch_nothing_outside_their_window_and_stop_no_other_ring() {
    let mut closed = 0;
    for seed in 0..2000 {
        let ((mut bench, window), mut rng) = (Bench::new(), Rng::with_seed(seed));
        let (mut requests, ..) = program(&mut rng, (&mut Origin::new(), window), &mut [[0; 40]; 7]);
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..requests.len());
            requests[at] = if rng.bool() { rng.u8(..16) } else { rng.u8(..) };
        }
        bench.send(1, &requests);
        closed += usize::from(bench.hosts[1].check().is_err());
        let (before, rest) = bench.bytes()[START as usize..].split_at(256);
        assert!(before.iter().chain(&rest[256..]).all(|&byte| byte == 0), "seed {seed}");
        assert!(matches!(notices(&mut bench, 0, window, &[Control::Flush])[..], [Notice::Flushed]));
    }
    assert_ne!(closed, 0);
}

#[test]
fn an_impossible_index_or_record_closes_the_ring_until_it_is_attached_again() {
    let (mut bench, window) = Bench::new();
    let long = |action| {
        let (data, mut origin) = ([0; 600], Origin::<1>::new());
        let piece = Piece::contiguous(0, 600, data.as_ptr(), std::ptr::null_mut());
        batch(2048, |batch| {
            // SAFETY: a put has no result.
            assert!(unsafe { origin.send_block(batch, window, action, &piece, true, &()) })
        })
    };
    type Misdeed<'a> = &'a dyn Fn(&mut Bench);
    let misdeeds: [(Misdeed<'_>, _); 4] = [
        (&|bench| bench.hosts[1].control().request_tail.set(520), Fault::Index),
        (
            &|bench| {
                bench.hosts[1].control().reply_head.set(512);
                bench.send(1, &[0; 8]);
            },
            Fault::Index,
        ),
        (&|bench| _ = bench.send(1, &[0xff; 24]), Fault::Malformed),
        (&|bench| _ = bench.send(1, &long(Action::PUT)), Fault::TooLong),
    ];
    for (misdeed, fault) in misdeeds {
        misdeed(&mut bench);
        bench.work();
        assert_eq!(bench.hosts[1].check(), Err(Broken::Closed(fault)));
        bench.attach(1);
        assert!(matches!(notices(&mut bench, 1, window, &[Control::Flush])[..], [Notice::Flushed]));
    }
}

#[test]
fn the_host_believes_no_impossible_index_or_code() {
    let (bench, _) = Bench::new();
    let (host, control) = (&bench.hosts[0], bench.hosts[0].control());
    for index in [513, u32::MAX] {
        control.reply_tail.set(index);
        control.request_head.set(index.wrapping_neg());
        assert_eq!((host.arrived(), host.room()), (Err(Broken::Garbled), Err(Broken::Garbled)));
    }
    control.fault.set(77);
    control.status.set(77);
    assert_eq!(
        (host.check(), host.outcome().map(|outcome| outcome.0)),
        (Err(Broken::Garbled), Some(None))
    );
}

#[test]
fn a_second_interrupt_waits_until_the_first_has_been_seen() {
    let (mut bench, window) = Bench::new();
    assert_eq!(bench.board.interrupts, [1, 1]);
    notices(&mut bench, 1, window, &[Control::Flush]);
    assert_eq!(bench.board.interrupts, [1, 1]);
    bench.hosts.iter().for_each(|host| host.control().interrupts_seen.set(1));
    bench.work();
    assert_eq!(bench.board.interrupts, [1, 1], "there was no news");
    notices(&mut bench, 1, window, &[Control::Flush]);
    assert_eq!(bench.board.interrupts, [1, 2]);

    // A signal is news for the window's owner.
    bench.send(
        1,
        &batch(192, |batch| {
            _ = batch.signal(window, farside_core::collective::Tag::Complete, 0, &[0])
        }),
    );
    assert_eq!(bench.board.interrupts, [2, 2]);
    assert_eq!(bench.device.registers().sleeps.get(), bench.board.sleeps);
}

#[test]
fn locks_on_windows_that_have_gone_leave_room_for_others() {
    let (mut bench, _) = Bench::new();
    for _ in 0..5 {
        let window = Handle(bench.command(0, Command::Place, &[START, 8, 0, 1]).expect("it fits"));
        let held = notices(&mut bench, 1, window, &[Control::Lock(Exclusive), Control::Flush]);
        assert!(matches!(held[..], [Notice::Flushed]), "{held:?}");
        assert_eq!(bench.command(0, Command::Remove, &[window.0]), Ok(0));
    }
}
