//! The faults that a device reports of itself and of its queues, beside any work request.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;

use farside_core::ErrorClass;
use rdma_mummy_sys::*;

use crate::{Device, Error};

impl Device {
    /// It is readable while there is an event to take.
    pub(crate) fn device_events(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps its descriptor open, and lives as long as `self`.
        unsafe { BorrowedFd::borrow_raw((*self.hardware.context.raw()).async_fd) }
    }

    /// Takes one event, and fails the streams that it concerns. A path's errors show at its origin.
    /// Returns whether there can be more.
    pub(crate) fn take_event(&self) -> bool {
        use ibv_event_type::*;
        let failed = |what| Error::new(ErrorClass::Other, format_args!("{what} here has failed"));
        let mut event = MaybeUninit::<ibv_async_event>::zeroed();
        // SAFETY: the event's object lives until it is acknowledged. Its type is read as a number,
        // because a newer library may have types that the bindings' enum lacks.
        let (everything, pair) = unsafe {
            if ibv_get_async_event(self.hardware.context.raw(), event.as_mut_ptr()) != 0 {
                // A device that has been removed leaves its descriptor ready for ever.
                let removed = io::Error::last_os_error().raw_os_error() == Some(libc::EIO);
                if removed {
                    self.inbox.open().fail(&failed("the RDMA device"));
                }
                return !removed;
            }
            let kind = (&raw const (*event.as_ptr()).event_type).cast::<u32>().read();
            let among = |kinds: [ibv_event_type; 3]| kinds.map(|kind| kind as u32).contains(&kind);
            let pair = among([IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR])
                .then(|| (*(*event.as_ptr()).element.qp).qp_num);
            ibv_ack_async_event(event.as_mut_ptr());
            (among([IBV_EVENT_DEVICE_FATAL, IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR]), pair)
        };
        if everything {
            self.inbox.open().fail(&failed("the RDMA device"));
        } else if let Some(number) = pair {
            self.inbox.open().with(number, |mailbox| mailbox.fail(&failed("its queue pair")));
        }
        true
    }
}
