//! One rank's part of a window, in memory that the device serves and this process maps.

use std::ops::Range;
use std::sync::Arc;

use farside_core::ErrorClass;
use farside_core::window::Handle;
use farside_device::registers::{Command, Place, Status, WindowState};
use farside_shm::{Result, lock};

use crate::Attachment;

/// The least alignment of a part, so that two never share a cache line.
const LINE: usize = 64;

/// A part that the device serves until this is dropped.
#[derive(Debug)]
pub struct Part {
    attachment: Arc<Attachment>,
    /// In the device's memory.
    bytes: Range<usize>,
    handle: Handle,
}

impl Attachment {
    /// Places `size` zeroed bytes on the device as the part of `rank` of `ranks`. `align` is a power
    /// of two, and holds for its address in this process.
    pub fn place(
        self: &Arc<Self>,
        size: u64,
        align: usize,
        rank: usize,
        ranks: usize,
    ) -> Result<Part> {
        let (device, claims) = (self.device(), lock(&self.claims));
        let (map, total) = (device.capacities().map, device.capacities().window_bytes);
        let (memory, base) =
            (map.window_memory()..map.window_memory() + total, device.at(0).addr());
        let (len, align) = (usize::try_from(size).unwrap_or(usize::MAX), align.max(LINE));
        let aligned = |offset: usize| (base + offset).next_multiple_of(align) - base;
        let start =
            if len == 0 { Some(memory.start) } else { claims.take_any(memory, len, aligned)? };
        let start = start.ok_or_else(|| {
            let taken = if len > total { "" } else { ", and other windows have too many of them" };
            let why = format_args!(
                "cannot hold a window of {size} bytes: it has {total} for windows{taken}"
            );
            device.error(ErrorClass::NoMem, why)
        })?;

        let place = [Place {
            offset: start as u32,
            size: len as u32,
            rank: rank as u32,
            ranks: ranks as u32,
        }];
        let command = || self.command(&claims, Command::Place, bytemuck::cast_slice(&place));
        let placed = command().and_then(|first| match first.0 {
            // The windows of a process that has died may be in the way.
            Status::Overlap | Status::Full => self.reap(&claims).and_then(|()| command()),
            _ => Ok(first),
        });
        let error = match placed? {
            (Status::Done, handle) => {
                // SAFETY: the bytes are claimed and mapped, and no origin knows the handle yet.
                unsafe { device.at(start).write_bytes(0, len) };
                return Ok(Part {
                    attachment: self.clone(),
                    bytes: start..start + len,
                    handle: Handle(handle),
                });
            }
            (Status::Full, _) => {
                let why = format_args!("cannot hold another window: its limit is {}", map.windows);
                device.error(ErrorClass::NoMem, why)
            }
            (status, _) => self.unexpected(Command::Place, status),
        };
        claims.release(start..start + len);
        Err(error)
    }
}

impl Part {
    /// The attachment that placed it.
    pub fn attachment(&self) -> &Arc<Attachment> {
        &self.attachment
    }

    /// Its first byte, or null if it has none.
    pub fn base(&self) -> *mut u8 {
        if self.bytes.is_empty() {
            std::ptr::null_mut()
        } else {
            self.attachment.device().at(self.bytes.start)
        }
    }

    /// The name that requests give it, through any ring or connection.
    pub fn handle(&self) -> Handle {
        self.handle
    }

    /// The words in which the device counts its completes and fence arrivals. After a reset they
    /// mean nothing, so [check the lease](Attachment::check_lease) after reading them.
    pub fn state(&self) -> &WindowState {
        let device = self.attachment.device();
        // SAFETY: the map was found to fit the memory, and has a state for any handle. Words may
        // change under a reference.
        unsafe { &*device.at(device.capacities().map.state(self.handle)).cast() }
    }

    /// Has the device refuse locks, or grant them again.
    pub fn set_no_locks(&self, no_locks: bool) {
        // After a reset the state may be another window's.
        if self.attachment.check_lease().is_ok() {
            self.state().hints.publish(no_locks.into());
        }
    }

    /// The [name](crate::short_name) of an origin that went while it held or awaited the lock.
    pub fn lost_origin(&self) -> Option<u32> {
        Some(self.state().lost.get())
            .filter(|&name| name != 0 && self.attachment.check_lease().is_ok())
    }

    /// The completes that have arrived, and with them all that their origins did.
    pub fn completes(&self) -> Completes {
        let WindowState { completes, completers, .. } = self.state();
        let count = completes.acquire();
        let parities = completers.iter().rfold(0, |bits, word| bits << 32 | u128::from(word.get()));
        Completes { count, parities }
    }
}

/// The completes that had reached a part at some time.
#[derive(Clone, Copy, Debug)]
pub struct Completes {
    count: u32,
    /// Bit `r` changes with each that comes from a rank which is `r` modulo 128.
    parities: u128,
}

impl Completes {
    /// How many have come since `before`.
    pub fn since(self, before: &Self) -> usize {
        self.count.wrapping_sub(before.count) as usize
    }

    /// Those of `origins`, each of which sends one, that are known to have sent none since `before`.
    pub fn missing<'a>(
        self,
        before: &Self,
        origins: &'a [usize],
    ) -> impl Iterator<Item = usize> + use<'a> {
        let bit = |rank: &usize| 1u128 << (rank % 128);
        // A bit that two origins share says nothing of either.
        let (_, shared) = origins
            .iter()
            .map(bit)
            .fold((0, 0), |(all, twice), bit| (all | bit, twice | all & bit));
        let doubtful = (self.parities ^ before.parities) | shared;
        origins.iter().copied().filter(move |rank| doubtful & bit(rank) == 0)
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        let claims = lock(&self.attachment.claims);
        // A device that does not answer may yet write to the bytes, so they then stay claimed.
        if let Ok((Status::Done, _)) =
            self.attachment.command(&claims, Command::Remove, &[self.handle.0])
        {
            claims.release(self.bytes.clone());
        }
    }
}
