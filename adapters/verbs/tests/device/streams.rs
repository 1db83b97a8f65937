//! A stream delivers its bytes in order, pushes back, and reports its end.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use farside_link::{Channel, Driver, Span};
use farside_verbs::{Device, Stream};

use crate::{PATIENCE, device, pattern, sockets};

fn connect(device: &'static Device) -> (Stream, Stream) {
    let ((dialled, accepted), near, far) = (sockets(), mpsc::channel(), mpsc::channel());
    device.accept(accepted, move |stream| drop(far.0.send(stream))).unwrap();
    device.dial(dialled, move |stream| drop(near.0.send(stream)));
    (near.1.recv_timeout(PATIENCE).unwrap().unwrap(), far.1.recv_timeout(PATIENCE).unwrap())
}

/// Repeats `call` until it does not block.
fn patiently(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::WouldBlock && Instant::now() < deadline => {
                crate::open().poll(&mut |_, _| panic!("no stream is watched"));
                std::thread::sleep(Duration::from_micros(100));
            }
            outcome => return outcome,
        }
    }
}

fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<usize> {
    let spans = bytes.chunks(5000).map(|c| Span { start: c.as_ptr().cast_mut(), len: c.len() });
    // SAFETY: the spans are the slice.
    unsafe { stream.send(&Vec::from_iter(spans)) }
}

fn send_all(stream: &mut Stream, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        bytes = &bytes[patiently(|| send(stream, bytes)).unwrap()..];
    }
}

fn receive_exactly(stream: &mut Stream, len: usize) -> io::Result<Vec<u8>> {
    let (mut bytes, mut filled) = (vec![0; len], 0);
    while filled < len {
        let spans = bytes[filled..].chunks_mut(3001).take(7);
        let spans = Vec::from_iter(spans.map(|c| Span { start: c.as_mut_ptr(), len: c.len() }));
        // SAFETY: the spans are parts of the vector.
        filled += patiently(|| unsafe { stream.receive(&spans) })?;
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
    // Together they are more than the shared receive queue holds.
    let mut unread: Vec<_> = (0..10).map(|_| connect(device)).collect();
    let (mut near, mut far) = connect(device);
    let credit = pattern(1, 512 << 10);
    for (sender, _) in &mut unread {
        send_all(sender, &credit);
        assert_eq!(send(sender, &[1]).unwrap_err().kind(), ErrorKind::WouldBlock);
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
    assert_eq!(receive_exactly(&mut far, 1).unwrap_err().kind(), ErrorKind::ConnectionReset);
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
    assert!(String::from_utf8_lossy(&answer).contains("version 1 of the verbs route, not 99"));
}
