//! Streams and paths on a real device, with both of their ends in this process.
//!
//! The tests read process-wide counters, so they run one at a time.

mod paths;
mod streams;

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use farside_shm::stats::Counter;
use farside_tcp::Connection;
use farside_verbs::Device;

const PATIENCE: Duration = Duration::from_secs(30);

fn open() -> &'static Device {
    let choice = std::env::var("FARSIDE_VERBS_DEVICE").unwrap_or_default().parse().unwrap();
    Device::get(&choice, PATIENCE).unwrap()
}

fn device() -> (&'static Device, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    farside_shm::stats::enable(false);
    (open(), farside_shm::lock(&TURN))
}

/// The two ends of a connection on loopback.
fn sockets() -> (Connection, Connection) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let dialled = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (Connection::new(dialled), Connection::new(listener.accept().unwrap().0))
}

/// `len` bytes that differ with `seed`, and repeat only far apart.
fn pattern(seed: u8, len: usize) -> Vec<u8> {
    (0..len).map(|i| seed ^ (i ^ i >> 8 ^ i >> 16) as u8).collect()
}

/// How much each of `counters` rises during `work`.
fn rise<const N: usize>(counters: [&Counter; N], work: impl FnOnce()) -> [u64; N] {
    let before = counters.map(Counter::read);
    work();
    std::array::from_fn(|i| counters[i].read() - before[i])
}
