//! What `farside info` says of the device.

use crate::{Capacities, Device, Options};

/// The rows that describe the device which the environment names, or say why there is none.
pub fn describe() -> Vec<(&'static str, String)> {
    let opened =
        Options::from_environment().and_then(|options| Ok((Device::open(&options.path)?, options)));
    let (device, options) = match opened {
        Ok(opened) => opened,
        Err(error) => return vec![("nic", format!("unavailable: {error}"))],
    };
    let capacities @ Capacities { map, locks, connections, window_bytes, .. } = device.capacities();
    let network = device
        .address(&options)
        .map_or("none".into(), |address| format!("{connections} connections, at {address}"));
    let elements: Vec<_> = capacities.elements().map(|element| element.name()).collect();
    let counters = device.counters().into_iter().filter(|&(_, value)| value != 0);
    let counters: Vec<_> = counters.map(|(name, value)| format!("{name} {value}")).collect();
    vec![
        ("nic", format!("available for allocated windows, at {}", device.path().display())),
        (
            "  rings",
            format!(
                "{} of {} bytes, for records of {}",
                map.rings, map.ring_bytes, map.record_bytes
            ),
        ),
        ("  windows", format!("{} in {window_bytes} bytes", map.windows)),
        ("  locks", format!("{locks} for each origin")),
        ("  network", network),
        ("  elements", elements.join("; ")),
        ("  counters", counters.join(", ")),
    ]
}
