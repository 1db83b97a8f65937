//! A process's ring pair on a device: its commands, its two byte streams, and whether it still works.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use farside_core::ErrorClass;
use farside_core::handshake::Secret;
use farside_device::host::{Broken, Rings};
use farside_device::registers::{Attach, Command, Fault, Status, short_name};
use farside_shm::{Error, Result, lock};

use crate::bell::{Bell, Gone};
use crate::claim::Claims;
use crate::{Device, Options};

/// One of a device's ring pairs, which this process has claimed.
///
/// Once a call has found the device reset, hung or broken, every call fails. A new attachment works
/// if the device does.
#[derive(Debug)]
pub struct Attachment {
    rings: Rings,
    bell: Bell,
    secret: Secret,
    timeout: Duration,
    /// The device's heartbeat when it was last rung for a sign of life, and when that was.
    pulse: Mutex<Option<(u32, Instant)>>,
    failure: OnceLock<Error>,
    /// Held for the whole of a command or a claim.
    pub(crate) claims: Mutex<Claims>,
    /// Last, because `rings` points into it.
    device: Device,
}

/// The bytes of the file that stand for ring pair `index`.
fn token(device: &Device, index: usize) -> Range<usize> {
    let start = device.capacities().map.control(index);
    start..start + 1
}

/// Ring pair `index`.
///
/// # Safety
///
/// `device` outlasts them.
unsafe fn rings(device: &Device, index: usize, lease: u32) -> Rings {
    // SAFETY: the caller's promise, passed on.
    Rings::new(unsafe { device.memory() }, device.capacities().map, index, lease)
        .expect("the capacities were checked")
}

impl Attachment {
    /// Claims a ring pair for the process that others know as `origin`, and gives the device a new
    /// secret and fresh entropy.
    pub fn new(options: &Options, origin: u64) -> Result<Arc<Self>> {
        let device = Device::open(&options.path)?;
        let claims = Claims::new(&options.path)?;
        let count = device.capacities().map.rings as usize;
        let free = |index| claims.try_take(token(&device, index)).map(|free| free.then_some(index));
        let index = claims.alone(|| (0..count).find_map(|i| free(i).transpose()).transpose())?;
        let index = index.ok_or_else(|| {
            let why = format_args!("has rings for {count} processes, and all are taken");
            device.error(ErrorClass::NoMem, why)
        })?;

        let mut attach: Attach = bytemuck::Zeroable::zeroed();
        let flags = rustix::rand::GetRandomFlags::empty();
        // Up to 256 bytes always come whole.
        rustix::io::retry_on_intr(|| {
            rustix::rand::getrandom(bytemuck::bytes_of_mut(&mut attach), flags)
        })
        .map_err(|cause| Error::system("get random bytes", cause))?;
        (attach.versions, attach.lease) = (Attach::VERSIONS, attach.lease | 1);
        attach.origin = short_name(origin);

        let this = Self {
            // SAFETY: the device is kept beside them, and is dropped last.
            rings: unsafe { rings(&device, index, attach.lease) },
            bell: Bell::new(&device, options.bell.as_deref(), index)?,
            secret: Secret(bytemuck::cast(attach.secret.map(u32::to_le))),
            timeout: options.timeout,
            pulse: Mutex::new(None),
            failure: OnceLock::new(),
            claims: Mutex::new(claims),
            device,
        };
        this.reap(&lock(&this.claims))?;
        // The last process to have the ring may have died with a command under way.
        this.wait(|| {
            this.rings.post(Command::Attach, bytemuck::cast_slice(&[attach])).then_some(())
        })?;
        match this.outcome()? {
            (Status::Done, _) => Ok(Arc::new(this)),
            (status, _) => Err(this.unexpected(Command::Attach, status)),
        }
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// What remote origins must prove to the device to reach this attachment's parts.
    pub fn secret(&self) -> &Secret {
        &self.secret
    }

    /// A random number that tells it from this process's other attachments.
    pub fn lease(&self) -> u32 {
        self.rings.lease()
    }

    /// Ends the leases of processes that have died, and with them their windows.
    pub(crate) fn reap(&self, claims: &Claims) -> Result<()> {
        let mut reaped = Vec::new();
        claims.alone(|| {
            for index in 0..self.device.capacities().map.rings as usize {
                // SAFETY: they end with this call.
                let rings = unsafe { rings(&self.device, index, 0) };
                let control = rings.control();
                let used = control.lease.get() != 0 || control.command.get() != 0;
                if used && claims.obstacle(token(&self.device, index))?.is_none() {
                    rings.post(Command::Detach, &[]);
                    reaped.push(rings);
                }
            }
            Ok(())
        })?;
        reaped.iter().try_for_each(|rings| self.wait(|| rings.outcome()).map(drop))
    }

    /// Carries out a command, while the caller holds the claims, and gives its status and result.
    pub(crate) fn command(
        &self,
        _: &Claims,
        command: Command,
        arguments: &[u32],
    ) -> Result<(Status, u32)> {
        self.check_lease()?;
        if !self.rings.post(command, arguments) {
            return Err(self.broken(Broken::Garbled));
        }
        self.outcome()
    }

    fn outcome(&self) -> Result<(Status, u32)> {
        let (status, result) = self.wait(|| self.rings.outcome())?;
        let status = status.ok_or_else(|| self.broken(Broken::Garbled))?;
        // A reset clears the command too, which then looks done.
        if matches!(status, Status::Done | Status::NoLease) {
            self.check_lease()?;
        }
        Ok((status, result))
    }

    /// Waits for a command, which the device must finish in time even if it shows signs of life.
    fn wait<T>(&self, mut done: impl FnMut() -> Option<T>) -> Result<T> {
        let (start, mut waited) = (Instant::now(), Duration::ZERO);
        loop {
            // The time is read first, so that a process which was stopped blames nobody.
            let late = start.elapsed() > self.timeout;
            if let Some(value) = done() {
                return Ok(value);
            } else if late {
                return Err(self.hung());
            }
            self.ring()?;
            let nap = (waited / 4).clamp(Duration::from_micros(10), Duration::from_millis(10));
            thread::sleep(nap);
            waited += nap;
        }
    }

    #[cold]
    fn fail(&self, does: impl fmt::Display) -> Error {
        self.failure.get_or_init(|| self.device.error(ErrorClass::ProcFailed, does)).clone()
    }

    #[cold]
    fn hung(&self) -> Error {
        self.fail(format_args!("has not answered for {} s", self.timeout.as_secs_f64()))
    }

    #[cold]
    fn gone(&self, _: Gone) -> Error {
        self.fail("has gone: its doorbell's socket is closed")
    }

    #[cold]
    fn broken(&self, how: Broken) -> Error {
        self.fail(match how {
            Broken::Reset => "has been reset",
            Broken::Garbled => "has written an impossible index or code",
            Broken::Closed(Fault::Index) => "has closed the ring, in which an index was impossible",
            Broken::Closed(Fault::Malformed) => {
                "has closed the ring, in which a request was malformed"
            }
            Broken::Closed(Fault::TooLong) => "has closed the ring, in which a record was too long",
        })
    }

    #[cold]
    pub(crate) fn unexpected(&self, command: Command, status: Status) -> Error {
        self.fail(format_args!("has answered the command {command:?} with the status {status:?}"))
    }

    #[inline]
    fn ring(&self) -> Result<()> {
        self.bell.ring(&self.device).map_err(|gone| self.gone(gone))
    }

    #[inline]
    fn alive(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Fails if the device has been reset, or has been found broken before.
    pub fn check_lease(&self) -> Result<()> {
        self.alive()?;
        self.rings.check().map_err(|how| self.broken(how))
    }

    /// Also fails once the device has ignored its doorbell for the timeout. Call it now and then
    /// during a wait.
    pub fn check(&self) -> Result<()> {
        self.check_lease()?;
        let (mut pulse, now) = (lock(&self.pulse), Instant::now());
        let heartbeat = self.device.registers().heartbeat.get();
        match *pulse {
            Some((last, since))
                if last == heartbeat && now.duration_since(since) > self.timeout =>
            {
                return Err(self.hung());
            }
            Some((last, _)) if last == heartbeat => {}
            _ => *pulse = Some((heartbeat, now)),
        }
        self.ring()
    }

    /// Sends what fits of `spans`, and returns how many bytes that was.
    ///
    /// # Safety
    ///
    /// Each span is that many readable bytes.
    #[inline]
    pub unsafe fn send(
        &self,
        spans: impl IntoIterator<Item = (*const u8, usize)>,
    ) -> Result<usize> {
        self.alive()?;
        // SAFETY: the caller's promise, passed on.
        let sent = unsafe { self.rings.send(spans) }.map_err(|how| self.broken(how))?;
        if sent != 0 {
            self.ring()?;
        }
        Ok(sent)
    }

    /// Fills `spans` with the replies that have come, and returns how many bytes that was.
    ///
    /// # Safety
    ///
    /// Each span is that many writable bytes.
    #[inline]
    pub unsafe fn receive(
        &self,
        spans: impl IntoIterator<Item = (*mut u8, usize)>,
    ) -> Result<usize> {
        self.alive()?;
        // SAFETY: the caller's promise, passed on.
        let taken = unsafe { self.rings.receive(spans) }.map_err(|how| self.broken(how))?;
        if taken != 0 && self.rings.was_crowded(taken) {
            self.ring()?;
        }
        Ok(taken)
    }

    /// Asks for an interrupt at the device's next news: a reply, room to send, or a change in a
    /// part's state. Look for those once more before sleeping on the [descriptor](Self::descriptor).
    /// Returns whether there has been an interrupt since the last call.
    pub fn arm(&self) -> Result<bool> {
        self.bell.arm().map_err(|gone| self.gone(gone))?;
        let control = self.rings.control();
        let (raised, seen) = (control.interrupts.get(), control.interrupts_seen.get());
        control.interrupts_seen.set(raised);
        // With the device's fence before it reads that: either it interrupts, or its news shows.
        fence(Ordering::SeqCst);
        Ok(raised != seen)
    }

    /// Whether [`receive`](Self::receive) would give something, or fail.
    #[inline]
    pub(crate) fn can_receive(&self) -> bool {
        self.rings.arrived() != Ok(0) || self.failure.get().is_some()
    }

    /// Whether [`send`](Self::send) would take something, or fail.
    #[inline]
    pub(crate) fn can_send(&self) -> bool {
        self.rings.room() != Ok(0)
    }

    /// Has the device remove this attachment's parts and erase its secret. Nothing waits for that:
    /// whoever claims the ring next will.
    pub(crate) fn detach(&self) {
        self.rings.post(Command::Detach, &[]);
        let _ = self.ring();
    }

    /// What becomes readable at an interrupt.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.bell.descriptor()
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.detach();
    }
}
