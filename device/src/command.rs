//! Carries out the commands that a host gives beside its requests.

use farside_core::window::Handle;

use crate::registers::{Attach, Command, Place, Status, WindowState, short_name};
use crate::ring::Tenant;
use crate::windows::ALIGN;
use crate::{Build, Running};

impl<B: Build, const RINGS: usize, const WINDOWS: usize, const LOCKS: usize>
    Running<'_, B, RINGS, WINDOWS, LOCKS>
{
    /// Obeys the command `code` of ring `index`.
    #[cold]
    #[inline(never)]
    pub(crate) fn obey(&mut self, index: usize, code: u32) {
        let Some(ring) = self.device.rings.get(index) else { return };
        let (control, attached) = (ring.control(), ring.tenant.lease != 0);
        // Each is read once, and a secret does not stay where the host's processes can read it.
        let arguments = control.arguments.each_ref().map(|word| (word.get(), word.set(0)).0);
        let [offset, size, rank, ranks, ..] = arguments;
        let outcome = match Command::decode(code) {
            None => Err(Status::Unknown),
            Some(Command::Attach) => self.attach(index, &bytemuck::cast(arguments)),
            Some(Command::Detach) => {
                self.detach(index);
                Ok(0)
            }
            Some(_) if !attached => Err(Status::NoLease),
            Some(Command::Place) => self.place(index as u8, Place { offset, size, rank, ranks }),
            Some(Command::Remove) => {
                let removed = self.device.parts.remove(index as u8, Handle(arguments[0]));
                if removed { Ok(0) } else { Err(Status::NoWindow) }
            }
        };
        if let Err(status) = outcome {
            log!(warn, "ring {}: command {} is refused: {}", index, code, status);
        }
        control.status.set(outcome.err().unwrap_or(Status::Done) as u32);
        control.result.set(outcome.unwrap_or(0));
        control.command.publish(0);
    }

    fn attach(&mut self, index: usize, attach: &Attach) -> Result<u32, Status> {
        if attach.versions != Attach::VERSIONS {
            return Err(Status::Version);
        }
        self.detach(index);
        let ring = self.device.rings.get_mut(index).filter(|_| attach.lease != 0);
        let ring = ring.ok_or(Status::NoLease)?;
        ring.tenant = Tenant {
            lease: attach.lease,
            origin: attach.origin | short_name(0),
            #[cfg(feature = "network")]
            secret: attach.secret,
            #[cfg(feature = "network")]
            entropy: attach.entropy,
        };
        ring.open = true;
        ring.control().lease.set(attach.lease);
        log!(info, "ring {}: attached", index);
        Ok(0)
    }

    #[inline(never)]
    fn detach(&mut self, index: usize) {
        let Some(ring) = self.device.rings.get_mut(index) else { return };
        if ring.tenant.lease != 0 {
            log!(info, "ring {}: detached", index);
        }
        self.device.parts.lose(ring.tenant.origin, ring.session.locked());
        self.device.parts.remove_where(index as u8, |_| true);
        ring.clear();
    }

    fn place(&mut self, owner: u8, place: Place) -> Result<u32, Status> {
        let (Place { offset, size, rank, ranks }, memory) = (place, self.memory);
        let ends_inside = offset.checked_add(size).is_some_and(|end| end <= memory.len());
        let begins_well =
            offset as usize >= Self::MAP.window_memory() && (offset as usize).is_multiple_of(ALIGN);
        if !(begins_well && ends_inside && rank < ranks) {
            return Err(Status::OutOfRange);
        }
        let base = memory.at(offset as usize);
        if self.device.parts.overlaps(base, size) {
            return Err(Status::Overlap);
        }
        let state = |handle| {
            let state = Self::MAP.state(handle);
            // SAFETY: the map has a state for each place in the table, and fits the memory.
            unsafe { memory.erase(state..state + size_of::<WindowState>()) };
            memory.at(state).cast_const().cast()
        };
        // SAFETY: the memory outlasts the device, and the part was found inside it, and aligned.
        let handle = unsafe { self.device.parts.insert(owner, (base, size), (rank, ranks), state) };
        let Handle(handle) = handle.ok_or(Status::Full)?;
        log!(info, "ring {}: window {:#x} has {} bytes at {:#x}", owner, handle, size, offset);
        Ok(handle)
    }
}
