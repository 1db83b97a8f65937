//! Requests for fetches from another node, which are still under way when their call returns.
//!
//! Each is a generalized request. Whichever wait or test call has the host poll farside completes it.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use farside::raw::{Arrival, Error};

use crate::error::Result;
use crate::handle::{Handle, RawHandle};
use crate::host::functions::{self as mpi, result_of};
use crate::host::{Abi, host};
use crate::threads::lock;
use crate::{errhandler, progress, window};

/// How many that have not arrived one poll looks at, so that it takes no longer for a long queue.
const LOOKS: usize = 8;

static UNDER_WAY: Mutex<VecDeque<Fetch>> = Mutex::new(VecDeque::new());
/// Whether that has any. It changes under the queue's lock, which orders everything else.
static ANY: AtomicBool = AtomicBool::new(false);

struct Fetch {
    arrival: Arrival,
    request: Handle,
    state: Arc<State>,
}

/// What the host passes to the callbacks.
struct State {
    win: Handle,
    /// An error that the window's handler has yet to hear of, and then its code.
    outcome: Mutex<(Option<Error>, c_int)>,
}

/// Whether the host polls farside while it waits for a request.
pub fn can_be_deferred() -> bool {
    host().abi != Abi::Standard
}

/// A request that is complete at `arrival`, of a fetch on window `win`.
pub fn request(win: Handle, arrival: Arrival) -> Result<Handle> {
    let state = Arc::new(State { win, outcome: Mutex::new((None, 0)) });
    let given = Arc::into_raw(Arc::clone(&state)).expose_provenance();
    let request = result_of(|request| match host().abi {
        Abi::Mpich => {
            mpi::extended::Grequest_start(query, free, cancel, poll, poll, given, request)
        }
        _ => mpi::Grequest_start(query, free, cancel, given, request),
    })?;
    let mut under_way = lock(&UNDER_WAY);
    under_way.push_back(Fetch { arrival, request, state });
    ANY.store(true, Relaxed);
    Ok(request)
}

/// Whether any is under way.
#[inline]
pub fn any() -> bool {
    ANY.load(Relaxed)
}

/// Completes the requests whose fetches have ended, and says how many that were.
pub fn complete_arrived() -> c_int {
    let (mut looks, mut completed) = (0, 0);
    // The lock is not held while the host or a failed link takes its time.
    while looks < LOOKS
        && let Some(fetch) = next()
    {
        let Some(outcome) = fetch.arrival.outcome() else {
            let mut under_way = lock(&UNDER_WAY);
            under_way.push_back(fetch);
            ANY.store(true, Relaxed);
            looks += if under_way.len() == 1 { LOOKS } else { 1 };
            continue;
        };
        lock(&fetch.state.outcome).0 = outcome.err();
        // The request is the host's own, and has not been completed.
        let _ = mpi::Grequest_complete(fetch.request);
        completed += 1;
    }
    completed
}

fn next() -> Option<Fetch> {
    let mut under_way = lock(&UNDER_WAY);
    let fetch = under_way.pop_front();
    ANY.store(!under_way.is_empty(), Relaxed);
    fetch
}

extern "C" fn query(state: usize) -> c_int {
    // SAFETY: the host has a reference until it calls `free`.
    let State { win, outcome } = unsafe { &*std::ptr::with_exposed_provenance(state) };
    let error = lock(outcome).0.take();
    if let Some(error) = error {
        let code = match window::table::find((*win).into()) {
            Some(win) => win.raise(error.into(), &"Rget"),
            None => errhandler::raise(error.into(), "Rget"),
        };
        lock(outcome).1 = code;
    }
    lock(outcome).1
}

extern "C" fn free(state: usize) -> c_int {
    // SAFETY: the host gives its reference back, once.
    drop(unsafe { Arc::<State>::from_raw(std::ptr::with_exposed_provenance(state)) });
    0
}

/// MPI lets a cancellation fail.
extern "C" fn cancel(_: usize) -> c_int {
    0
}

extern "C" fn poll(_: usize) -> c_int {
    progress::serve_farside();
    0
}

export!(
    /// Goes to the host, after a turn for farside: MPICH 4.0 polls no request in this one call.
    fn Request_get_status(request: RawHandle, flag: usize, status: usize) -> c_int {
        if any() {
            progress::serve_farside();
        }
        forward!(Request_get_status(request, flag, status))
    }
);
