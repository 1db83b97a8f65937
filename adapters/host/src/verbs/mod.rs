//! The verbs route, as the rest of this crate sees it. `absent.rs` stands in for it in a build
//! without the `verbs` feature.

mod window;

use std::sync::LazyLock;

use farside_shm::stats::Counter;
use farside_tcp::{Addresses, Endpoint, Reach};
use farside_verbs::{Choice, Device, Exposure, stats};
pub(crate) use farside_verbs::{dialled, link};
pub(crate) use window::Rdma;

use crate::settings::{Route, settings};
use crate::{Error, ErrorClass, Result};

/// Each counter's name and what it counts.
pub(crate) static COUNTERS: &[(&str, &Counter, &str)] = &[
    ("verbs_operations", &stats::OPERATIONS, "operations issued over verbs"),
    ("verbs_rdma", &stats::RDMA_OPERATIONS, "those that were RDMA and not messages"),
    ("verbs_atomics", &stats::ATOMICS, "atomics that a target's device carried out"),
    ("verbs_work_requests", &stats::WORK_REQUESTS, "work requests posted to send queues"),
    ("verbs_doorbells", &stats::DOORBELLS, "chains of work requests posted"),
    ("verbs_round_trips", &stats::ROUND_TRIPS, "waits for RDMA to complete"),
    ("verbs_receives", &stats::RECEIVES, "messages that arrived over verbs"),
    ("verbs_zero_copy_bytes", &stats::ZERO_COPY_BYTES, "bytes moved with no copy at the origin"),
    ("verbs_registrations", &stats::REGISTRATIONS, "registrations of memory"),
    ("verbs_unregistered", &stats::UNREGISTERED, "parts and regions that could not be registered"),
    ("verbs_queue_pairs", &stats::QUEUE_PAIRS, "queue pairs made"),
];

fn device() -> Result<&'static Device> {
    let settings = settings()?;
    let choice: Choice = settings.verbs_device.parse().map_err(|expected| {
        let typed = settings.verbs_device;
        let message = format!(
            "FARSIDE_VERBS_DEVICE is {typed:?}, but DEVICE[:PORT[:GID_INDEX]] needs {expected}"
        );
        Error::new(ErrorClass::Arg, message)
    })?;
    Device::get(&choice, settings.timeout)
}

/// Whether this rank's settings ask for the route, so that a failure must not go unnoticed.
fn is_demanded() -> bool {
    settings().is_ok_and(|settings| {
        let named = settings.verbs_device.parse() != Ok(Choice::default());
        settings.route == Route::Verbs || named
    })
}

/// Whether the route is worth trying. This opens no device, which a job on one node has no use for.
pub(crate) fn is_worth_trying() -> bool {
    static HAS_DEVICES: LazyLock<bool> = LazyLock::new(|| {
        std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut all| all.next().is_some())
    });
    *HAS_DEVICES || is_demanded()
}

/// Listens for peers, and gives where and on what kind of network, which is never 0. If that cannot
/// be done it is an error only if the route is `forced` or was asked for.
pub(crate) fn listen(reach: Reach<'_>, forced: bool) -> Result<Option<(Endpoint, Addresses, u64)>> {
    let listening = device().and_then(|device| {
        let (endpoint, addresses) = device.listen(reach)?;
        Ok((endpoint, addresses, device.port().fabric() as u64))
    });
    or_do_without(listening, forced, farside_verbs::warn_of_limit)
}

/// Whether this rank's port reaches that of `rank`, which [listens](listen) at `endpoint`. If not,
/// that is an error only if the route is `forced` or was asked for.
pub(crate) fn reaches(
    rank: usize,
    (endpoint, addresses): (&Endpoint, &Addresses),
    forced: bool,
) -> Result<bool> {
    let port = device()?.port();
    let probed = farside_verbs::probe(endpoint, addresses).map_err(|why| {
        Error::new(why.class(), format_args!("{port} does not reach rank {rank}: {why}"))
    });
    or_do_without(probed, forced, farside_verbs::warn).map(|reached| reached.is_some())
}

/// Passes a failure on if the route is `forced` or was asked for, and otherwise gives it to `warn`.
fn or_do_without<T>(outcome: Result<T>, forced: bool, warn: fn(&Error)) -> Result<Option<T>> {
    let explain = |words, why: Error| Error::new(why.class(), format_args!("{words}: {why}"));
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(why) if forced => Err(explain("the verbs route is unavailable", why)),
        // As `Unreachable`, it would send an MPI window to the host without a word.
        Err(why) if is_demanded() => {
            Err(Error::new(ErrorClass::Arg, explain("the verbs route is unavailable", why)))
        }
        Err(why) => {
            warn(&explain("going on without the verbs route", why));
            Ok(None)
        }
    }
}

/// The port that would be used, and the limit on what may be registered.
pub(crate) fn describe() -> Result<String> {
    let device = device()?;
    let limit = device.locked_memory_limit().map_or(String::new(), |bytes| {
        format!("; only {} KiB may be locked (see `ulimit -l`)", bytes >> 10)
    });
    Ok(format!("{}{limit}", device.port()))
}

/// Lets operations use a block of the pool in place, with a registration that lasts as long as this.
pub(crate) struct Lasting(#[allow(dead_code, reason = "it works by living")] Exposure);

impl Lasting {
    /// # Safety
    ///
    /// The bytes are a block's first, and the block outlives this.
    pub(crate) unsafe fn new(base: *mut u8, len: u64) -> Option<Self> {
        // SAFETY: the caller's promise, passed on.
        let expose = || unsafe { Exposure::new(None, base.expose_provenance() as u64, len, true) };
        (len >= Exposure::LEAST_USED_IN_PLACE).then(|| Self(expose()))
    }
}
