//! A stream delivers its bytes in order, pushes back, wakes sleepers and reports its end.

use std::io::{Read, Write};
use std::sync::mpsc;

use farside_core::ErrorClass;
use farside_shm::Result;
use farside_verbs::{Device, Interest, Stream};
use rustix::event::{PollFd, PollFlags, poll};

use crate::{PATIENCE, device, pattern, sockets};

const BYTES: Interest = Interest { bytes: true, room: false };
const ROOM: Interest = Interest { bytes: false, room: true };

fn connect(device: &'static Device) -> (Stream, Stream) {
    let ((dialled, accepted), (deliver, delivered)) = (sockets(), mpsc::channel());
    device.accept(accepted, move |stream| drop(deliver.send(stream))).unwrap();
    (Stream::dial(device, dialled).unwrap(), delivered.recv_timeout(PATIENCE).unwrap())
}

fn sleep(stream: &mut Stream, interest: Interest) {
    stream.arm(interest);
    let bell = stream.descriptor();
    let woken = poll(&mut [PollFd::new(&bell, PollFlags::IN)], PATIENCE.try_into().ok().as_ref());
    assert_eq!(woken, Ok(1), "nothing woke a wait for {interest:?}");
}

fn send(stream: &mut Stream, bytes: &[u8]) -> usize {
    let spans = bytes.chunks(5000).map(|chunk| (chunk.as_ptr().cast_mut(), chunk.len()));
    // SAFETY: the spans are the slice.
    unsafe { stream.send(spans) }.unwrap()
}

fn send_all(stream: &mut Stream, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        sleep(stream, ROOM);
        bytes = &bytes[send(stream, bytes)..];
    }
}

fn receive_exactly(stream: &mut Stream, len: usize) -> Result<Vec<u8>> {
    let (mut bytes, mut filled) = (vec![0; len], 0);
    while filled < len {
        sleep(stream, BYTES);
        let spans = bytes[filled..].chunks_mut(3001).take(7).map(|c| (c.as_mut_ptr(), c.len()));
        // SAFETY: the spans are parts of the vector.
        filled += unsafe { stream.receive(spans) }?;
    }
    Ok(bytes)
}

#[test]
fn bytes_arrive_in_order_in_both_directions() {
    let (device, _turn) = device();
    let (mut near, mut far) = connect(device);
    for len in [1, 192, 193, 8192, 8193, 3 << 20] {
        let sent = pattern(len as u8, len);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let echo = receive_exactly(&mut far, len).unwrap();
                send_all(&mut far, &echo);
            });
            send_all(&mut near, &sent);
            assert!(receive_exactly(&mut near, len).unwrap() == sent, "{len} bytes");
        });
    }
}

#[test]
fn a_stream_that_nobody_reads_pushes_back_and_holds_up_no_other() {
    let (device, _turn) = device();
    // Together they fill the shared receive queue several times over.
    let mut unread: Vec<_> = (0..6).map(|_| connect(device)).collect();
    let (mut near, mut far) = connect(device);
    let credit = pattern(1, 512 << 10);
    for (sender, _) in &mut unread {
        // A receiver that waits for anything is enough to keep the queue moving.
        assert!(far.arm(BYTES));
        send_all(sender, &credit);
        assert_eq!(send(sender, &[1]), 0);
    }
    send_all(&mut near, b"next");
    assert_eq!(receive_exactly(&mut far, 4).unwrap(), b"next");
    for (sender, receiver) in &mut unread {
        assert!(receive_exactly(receiver, credit.len()).unwrap() == credit);
        send_all(sender, &[1]);
    }
}

#[test]
fn the_last_bytes_come_before_the_end() {
    let (device, _turn) = device();
    let (mut near, mut far) = connect(device);
    send_all(&mut near, b"last");
    drop(near);
    assert_eq!(receive_exactly(&mut far, 4).unwrap(), b"last");
    assert_eq!(receive_exactly(&mut far, 1).unwrap_err().class(), ErrorClass::ProcFailed);
}

#[test]
fn another_version_is_refused_by_name() {
    let (device, _turn) = device();
    let (mut dialled, accepted) = sockets();
    device.accept(accepted, |_| panic!("a stream was opened")).unwrap();
    let mut question = [0; 56];
    question[0] = 99;
    dialled.write_all(&question).unwrap();
    let mut answer = Vec::new();
    dialled.read_to_end(&mut answer).unwrap();
    assert!(answer.ends_with(b"it speaks version 1 of the verbs route, not 99"));
}
