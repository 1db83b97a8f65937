//! The firmware: serves its host's rings, and with the feature `network` remote origins.
#![no_std]
#![no_main]

use firmware_demo::{board, halt};

#[board::entry]
fn main() -> ! {
    // SAFETY: this is the only call.
    let Some((mut board, memory)) = (unsafe { board::take() }) else { halt() };
    // SAFETY: so is this.
    let Some(mut device) = (unsafe { firmware_demo::start(memory) }) else { halt() };

    #[cfg(feature = "network")]
    // SAFETY: and this.
    if let Some((ethernet, address)) = unsafe { board::ethernet() } {
        use farside_device::network::{Network, Storage};
        use firmware_demo::capacities::{LOCKS, SOCKET_BYTES, SOCKETS};

        static mut STORAGE: Storage<'static, SOCKETS, SOCKET_BYTES, LOCKS> = Storage::new();
        let storage = &raw mut STORAGE;
        // SAFETY: this is the only reference that is ever made.
        let mut network = Network::new(ethernet, address, unsafe { &mut *storage }, board::clock);
        device.run(&mut board, &mut network)
    }
    device.run(&mut board, &mut ())
}
