//! A completion queue.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use farside_core::ErrorClass;
use rdma_mummy_sys::*;

use crate::device::{Events, Hardware};
use crate::handle::{Handle, outcome};
use crate::{Error, Result, memlock};

/// Room for what one poll returns.
pub(crate) type Batch = [MaybeUninit<ibv_wc>; BATCH];
pub(crate) const BATCH: usize = 16;

pub(crate) struct Completions(pub(crate) Handle<ibv_cq>);

impl Completions {
    /// A queue of at least `entries`, whose events appear on `events`.
    pub(crate) fn new(hardware: &Hardware, entries: u32, events: &Events) -> Result<Self> {
        let (context, tag) = (hardware.context.raw(), std::ptr::null_mut());
        // SAFETY: the context and the channel outlive their queues.
        let queue = unsafe {
            // The processes of a node spread their interrupts over the device's vectors.
            let vector = std::process::id() as i32 % (*context).num_comp_vectors.max(1);
            let raw = ibv_create_cq(context, entries as i32, tag, events.0.raw(), vector);
            Handle::new(raw, ibv_destroy_cq)
        };
        queue.map(Self).map_err(|cause| memlock::refusal("make a completion queue", cause))
    }

    /// Takes the oldest entries.
    #[inline]
    pub(crate) fn poll<'a>(&self, batch: &'a mut Batch) -> Result<&'a [ibv_wc]> {
        // SAFETY: the call fills as many entries as it returns, and no more than it is offered. It
        // may skip the fields that an entry's status and opcode leave without meaning, which nothing reads.
        unsafe {
            match usize::try_from(ibv_poll_cq(
                self.0.raw(),
                BATCH as i32,
                batch.as_mut_ptr().cast(),
            )) {
                Ok(count) => Ok(std::slice::from_raw_parts(batch.as_ptr().cast(), count)),
                Err(_) => Err(Error::new(ErrorClass::Other, "an RDMA completion queue has failed")),
            }
        }
    }

    /// Asks for one event, at the next entry. Those that are there already raise none, so the caller
    /// polls once more.
    pub(crate) fn arm(&self) -> Result<()> {
        // SAFETY: the queue lives.
        outcome(unsafe { ibv_req_notify_cq(self.0.raw(), 0) })
            .map_err(|cause| Error::system("arm a completion queue", cause))
    }
}

/// The error that an entry reports, if any.
#[inline]
pub(crate) fn check(entry: &ibv_wc) -> Result<()> {
    #[cold]
    fn explain(status: ibv_wc_status::Type) -> Error {
        // SAFETY: the call returns a static string for any number.
        let words = unsafe { CStr::from_ptr(ibv_wc_status_str(status)) }.to_string_lossy();
        let (class, meaning) = match status {
            ibv_wc_status::IBV_WC_RETRY_EXC_ERR => {
                (ErrorClass::Unreachable, "its RDMA port does not answer")
            }
            ibv_wc_status::IBV_WC_REM_ACCESS_ERR => {
                (ErrorClass::Other, "it has withdrawn memory that an operation was aimed at")
            }
            _ => (ErrorClass::Other, "a work request failed"),
        };
        Error::new(class, format_args!("{meaning} ({words})"))
    }
    if entry.status == ibv_wc_status::IBV_WC_SUCCESS { Ok(()) } else { Err(explain(entry.status)) }
}
