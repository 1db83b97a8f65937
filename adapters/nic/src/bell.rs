//! The two directions in which one side wakes the other: the doorbell and the interrupt.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{Ordering, fence};

use farside_core::ErrorClass;
use farside_shm::{Error, Result};
use rustix::io::{self, Errno};
use rustix::net::SendFlags;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::Device;
use crate::device::open;

/// How long a wait sleeps on a device that cannot interrupt it.
const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000 };

/// The far end of a [`Bell::Line`] has closed.
#[derive(Debug)]
pub(crate) struct Gone;

/// What goes with the doorbell register.
#[derive(Debug)]
pub(crate) enum Bell {
    /// A socket with a byte for each doorbell and interrupt, where an emulator has no other way.
    Line(OwnedFd),
    /// The interrupt of a UIO device.
    Uio(OwnedFd),
    /// No interrupt, and so a timer.
    Timer(OwnedFd),
}

impl Bell {
    /// The bell of `ring`. Its line, if the device has `lines`, is that path with the ring's number.
    pub(crate) fn new(device: &Device, lines: Option<&Path>, ring: usize) -> Result<Self> {
        let bell = if let Some(lines) = lines {
            let path = lines.with_added_extension(ring.to_string());
            let line = UnixStream::connect(&path).map_err(|cause| {
                let why = format_args!("has no doorbell at {}: {cause}", path.display());
                device.error(ErrorClass::Unreachable, why)
            })?;
            Self::Line(line.into())
        } else if device.is_uio {
            Self::Uio(open(device.path())?.into())
        } else {
            let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC);
            Self::Timer(timer.map_err(|cause| Error::system("make a timer", cause))?)
        };
        rustix::fs::fcntl_setfl(bell.descriptor(), rustix::fs::OFlags::NONBLOCK)
            .map_err(|cause| Error::system("set up the device's interrupt", cause))?;
        Ok(bell)
    }

    /// Has the device look at all that was written before.
    #[inline]
    pub(crate) fn ring(&self, device: &Device) -> Result<(), Gone> {
        let registers = device.registers();
        // A write to a device is posted and a read is not, so only a system call is worth sparing.
        let Self::Line(line) = self else {
            registers.doorbell.publish(1);
            return Ok(());
        };
        // With the device's fence after it sets `asleep`: either its last look sees the writes, or
        // this sees that it sleeps.
        fence(Ordering::SeqCst);
        if registers.asleep.get() == 0 {
            return Ok(());
        }
        match rustix::net::send(line, &[1], SendFlags::NOSIGNAL) {
            // A line that is full has been rung.
            Ok(_) | Err(Errno::AGAIN) => Ok(()),
            Err(_) => Err(Gone),
        }
    }

    /// Forgets the interrupts so far, so that the descriptor becomes readable at the next.
    pub(crate) fn arm(&self) -> Result<(), Gone> {
        match self {
            Self::Line(line) => match io::read(line, &mut [0; 64]) {
                Ok(1..) | Err(Errno::AGAIN) => Ok(()),
                _ => Err(Gone),
            },
            Self::Uio(file) => {
                let _ = io::read(file, &mut [0; 4]);
                // This unmasks the interrupt. A driver that never masks it refuses, which is as good.
                let _ = io::write(file, &1u32.to_ne_bytes());
                Ok(())
            }
            Self::Timer(timer) => {
                let once = Itimerspec { it_interval: Timespec::default(), it_value: NAP };
                time::timerfd_settime(timer, TimerfdTimerFlags::empty(), &once).or(Err(Gone))?;
                Ok(())
            }
        }
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        let (Self::Line(descriptor) | Self::Uio(descriptor) | Self::Timer(descriptor)) = self;
        descriptor.as_fd()
    }
}
