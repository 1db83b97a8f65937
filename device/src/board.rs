//! What a board supplies.

use critical_section::CriticalSection;
use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{InputPin, OutputPin};

/// The hardware around the engine. A board also implements `critical-section`.
pub trait Board: DelayNs {
    /// How long the device goes on looking for work before it sleeps.
    const LINGER_MICROSECONDS: u32;

    /// High if the host has rung since this was last read.
    fn doorbell(&mut self) -> impl InputPin;

    /// The line whose rising edge interrupts the process that owns `ring`. Rings may share one.
    fn interrupt(&mut self, ring: usize) -> impl OutputPin;

    /// Sleeps until the doorbell rings, the network has news, or the network's clock shows
    /// `until`. It returns at once if one of those is pending, and may return early.
    fn sleep(&mut self, section: CriticalSection<'_>, until: Option<u64>);
}
