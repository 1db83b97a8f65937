//! A process's open device, and what all of its connections share.

use std::fmt;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::time::Duration;

use rdma_mummy_sys::*;

use crate::dispatcher::Dispatcher;
use crate::handle::Handle;
use crate::inbox::Inbox;
use crate::{Choice, Error, Port, Result, memlock, port};

static DEVICE: OnceLock<Result<Device>> = OnceLock::new();

/// The port that this process uses, with its shared receive queue.
pub struct Device {
    pub(crate) inbox: Inbox,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) hardware: Hardware,
}

/// The part of a device that queues and regions are made from.
pub(crate) struct Hardware {
    /// The events of the streams' completion queues, on which the progress thread sleeps.
    pub(crate) events: Events,
    pub(crate) domain: Handle<ibv_pd>,
    pub(crate) context: Handle<ibv_context>,
    pub(crate) port: Port,
    pub(crate) limits: ibv_device_attr,
    /// How long a peer's port may be silent.
    pub(crate) patience: Duration,
    /// Whether private memory can be registered without changing what a fork does to it.
    pub(crate) registers_private_memory: bool,
}

impl Device {
    /// This process's device. The first call opens the best port that `choice` allows, and its
    /// connections will fail once a peer's port has been silent for about `patience`, or sooner.
    pub fn get(choice: &Choice, patience: Duration) -> Result<&'static Self> {
        DEVICE.get_or_init(|| Self::open(choice, patience)).as_ref().map_err(Error::clone)
    }

    /// The device, in a process that has [got](Self::get) it.
    pub(crate) fn opened() -> &'static Self {
        DEVICE.get().and_then(|device| device.as_ref().ok()).expect("the process listens")
    }

    fn open(choice: &Choice, patience: Duration) -> Result<Self> {
        let mut registers_private_memory = false;
        let (context, port) =
            port::open_best(choice, || registers_private_memory = prepare_for_forks())?;
        let limits = port::limits(&context).map_err(|cause| Error::system("query it", cause))?;
        // SAFETY: the context is open, and is dropped after the domain.
        let domain = unsafe { Handle::new(ibv_alloc_pd(context.raw()), ibv_dealloc_pd) };
        let hardware = Hardware {
            domain: domain.map_err(|cause| memlock::refusal("make a protection domain", cause))?,
            events: Events::new(&context)?,
            context,
            port,
            limits,
            patience,
            registers_private_memory,
        };
        Ok(Self { inbox: Inbox::new(&hardware)?, dispatcher: Dispatcher::new()?, hardware })
    }

    /// The port.
    pub fn port(&self) -> &Port {
        &self.hardware.port
    }

    /// Whether the device carries out 64-bit atomics.
    pub fn has_atomics(&self) -> bool {
        self.hardware.limits.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE
    }

    /// The bytes that this process may register, unless there is no limit.
    pub fn locked_memory_limit(&self) -> Option<u64> {
        memlock::limit()
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.port().fmt(f)
    }
}

/// Keeps a fork from taking pages away from under the device, and says whether the user's private
/// memory may be registered.
///
/// Since Linux 5.12 a fork copies registered pages. Before that the only cure is to withhold them
/// from the child, which is right for the device's queues but not for the user's stack and heap,
/// unless the program or its MPI has asked for that already.
fn prepare_for_forks() -> bool {
    // SAFETY: neither call has requirements. The second fails if the program has registered memory
    // without it, and such a program cannot fork anyway.
    unsafe {
        let unprepared = ibv_is_fork_initialized() == IBV_FORK_DISABLED;
        if unprepared {
            ibv_fork_init();
        }
        !unprepared
    }
}

/// A completion channel: a descriptor that becomes readable when an armed queue gains an entry.
pub(crate) struct Events(pub(crate) Handle<ibv_comp_channel>);

impl Events {
    pub(crate) fn new(context: &Handle<ibv_context>) -> Result<Self> {
        let open = || -> io::Result<Self> {
            // SAFETY: the context is open, and outlives the channel.
            let raw = unsafe { ibv_create_comp_channel(context.raw()) };
            // SAFETY: it is new.
            let events = Self(unsafe { Handle::new(raw, ibv_destroy_comp_channel) }?);
            rustix::io::ioctl_fionbio(events.descriptor(), true)?;
            Ok(events)
        };
        open().map_err(|cause| Error::system("make a completion channel", cause))
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps it open.
        unsafe { BorrowedFd::borrow_raw((*self.0.raw()).fd) }
    }

    /// Takes the events so far. Whoever armed a queue knows which it was.
    pub(crate) fn clear(&self) {
        let (mut queue, mut tag) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: destroying a queue waits until the events taken from it are acknowledged.
        unsafe {
            while ibv_get_cq_event(self.0.raw(), &raw mut queue, &raw mut tag) == 0 {
                ibv_ack_cq_events(queue, 1);
            }
        }
    }
}
