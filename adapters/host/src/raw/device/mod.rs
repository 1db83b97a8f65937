//! A window whose parts lie on devices, which apply every operation and grant every lock.
//!
//! A rank reaches a part through its own ring if the part is on its own node's device, and that
//! goes for its own part too. It reaches any other over TCP, at the device that has it. The devices
//! also count fences and completes. Posts and collective calls go between the processes.

mod create;
mod oversee;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

pub(super) use create::check_flavor;
use farside_core::collective::{Tag, rounds};
use farside_link::Overseer;
use farside_nic::{Completes, Part};
use farside_shm::{Barrier, lock};
pub(super) use oversee::Devices;

use super::{Result, Window};

/// This rank's part on its device, and what the rank has taken of the signals counted there.
pub(super) struct OnDevice {
    pub(super) part: Part,
    devices: Arc<Devices>,
    /// The fences of each kind so far. Relaxed: one thread makes them at a time.
    fences: [AtomicU32; 2],
    /// The completes when the last exposure epoch ended.
    taken: Mutex<Completes>,
}

impl OnDevice {
    /// Refuses if the window has failed, or this rank's device shows that it must.
    pub(super) fn check(&self) -> Result<()> {
        self.devices.notice_lost(self.part.lost_origin());
        self.devices.check()
    }

    /// Makes progress for a caller that polls its part, and now and then looks for a rank that has
    /// died. Any may be awaited, and its connection ended at the device and not here.
    pub(super) fn poll_all(&self) -> Result<()> {
        self.devices.notice_lost(self.part.lost_origin());
        self.devices.poll(false, || (0..self.devices.contacts.len()).collect())
    }

    /// Waits for counts, which depend on the `awaited` ranks. After a reset they mean nothing.
    fn wait(
        &self,
        awaited: impl Fn() -> Vec<usize>,
        mut arrived: impl FnMut() -> bool,
    ) -> Result<()> {
        let attachment = self.part.attachment();
        let mut done = || arrived() && attachment.check_lease().is_ok();
        self.devices.wait(&mut done, None, |suspect| {
            self.check()?;
            self.devices.watch(&awaited(), true, suspect)
        })
    }

    /// The `origins` whose complete has not come. Where the device cannot say which, it is fewer.
    fn awaited(&self, origins: &[usize]) -> Vec<usize> {
        self.part.completes().missing(&lock(&self.taken), origins).collect()
    }

    fn has_completes(&self, origins: &[usize]) -> bool {
        self.part.completes().since(&lock(&self.taken)) >= origins.len()
    }

    /// Waits until each of `origins` has completed.
    pub(super) fn take_completes(&self, origins: &[usize]) -> Result<()> {
        self.wait(|| self.awaited(origins), || self.has_completes(origins))?;
        *lock(&self.taken) = self.part.completes();
        Ok(())
    }

    /// Whether each of `origins` has completed. A caller that polls with this learns of failures.
    pub(super) fn poll_completes(&self, origins: &[usize]) -> Result<bool> {
        let arrived = self.has_completes(origins);
        if !arrived {
            self.check()?;
            self.devices.poll(true, || self.awaited(origins))?;
        }
        Ok(arrived)
    }
}

impl Window {
    /// Signals the part of `rank`, behind the operations issued to it.
    pub(super) fn signal_part(&self, tag: Tag, rank: usize) -> Result<()> {
        let remote = self.targets.get(rank)?.remote.as_ref();
        remote.map_or(Ok(()), |remote| remote.signal(tag, self.rank()))
    }

    /// A barrier, each of whose rounds is counted by the device of the rank that waits for it.
    pub(super) fn pass_devices(&self, device: &OnDevice, which: Barrier) -> Result<()> {
        device.check()?;
        let (tag, kind) = match which {
            Barrier::Outer => (Tag::Fence, 0),
            Barrier::Inner => (Tag::InnerFence, 1),
        };
        let goal = device.fences[kind].fetch_add(1, Relaxed).wrapping_add(1);
        for (round, count) in
            rounds(self.rank(), self.ranks()).zip(&device.part.state().fences[kind])
        {
            self.signal_part(tag, round.to)?;
            // The next fence's arrival may be there already, and the counts wrap.
            device.wait(|| vec![round.from], || count.acquire().wrapping_sub(goal) as i32 >= 0)?;
        }
        Ok(())
    }
}
