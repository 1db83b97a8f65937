//! One window's one-sided access to one target: which operations take it, and the keys that they need.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use farside_core::ErrorClass;
use farside_core::transfer::{Action, Kind, Piece, Walkable};
use farside_link::{Bypass, Operation};
use farside_tcp::{Addresses, Endpoint};

use crate::route::SharedPath;
use crate::{Error, Key, Path, Result, Ticket, lock, stats, warn_of_limit};

/// If a signal must come behind it, a put of up to this size goes as a message, which the signal can
/// follow at once. A write would have to be read back first.
const SIGNALLED_PUT: u64 = 4 << 10;

/// What a window's ranks have agreed on.
#[derive(Debug)]
pub struct Plan {
    /// Its name, under which its parts or regions are [exposed](crate::Exposure).
    pub window: u32,
    /// Whether the devices update its aligned 64-bit integers.
    pub atomics: bool,
    /// In a dynamic window, whose ranks attach and detach together, how often this one has. Keys
    /// from before the last time are forgotten. Relaxed: the program orders those calls.
    pub changes: Option<AtomicU64>,
}

/// One window's one-sided access to one target. It connects, and asks for a key, at first use.
pub struct Shortcut {
    plan: Arc<Plan>,
    endpoint: Endpoint,
    addresses: Addresses,
    /// Whether anything may be incomplete at the target. It changes under the lock. Relaxed: the
    /// program orders a flush after its operations.
    pending: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    path: Option<Arc<SharedPath>>,
    ticket: Ticket,
    /// The mark of the last fetch on earlier paths, from which this one's count.
    fetched_before: u64,
    /// By their first address. A window that is not dynamic has one.
    keys: BTreeMap<u64, Key>,
    changes: u64,
    /// Why there is no path or key to be had, so that messages must do.
    refusal: Option<Error>,
}

impl Shortcut {
    /// The access to the process that [listens](crate::Device::listen) at `endpoint`.
    pub fn new(plan: &Arc<Plan>, endpoint: &Endpoint, addresses: &Addresses) -> Self {
        Self {
            plan: Arc::clone(plan),
            endpoint: *endpoint,
            addresses: *addresses,
            pending: AtomicBool::new(false),
            state: Mutex::default(),
        }
    }

    /// The key to the part, or in a dynamic window to the region that may hold `address`.
    #[inline]
    fn key(&self, state: &mut State, address: u64) -> Result<Key> {
        let known = match &self.plan.changes {
            None => state.keys.values().next(),
            Some(changes) => {
                let changes = changes.load(Relaxed);
                if std::mem::replace(&mut state.changes, changes) != changes {
                    state.keys.clear();
                }
                let below = state.keys.range(..=address).next_back().map(|(_, key)| key);
                below.filter(|key| key.range().contains(&address))
            }
        };
        match (known, &state.path, &state.refusal) {
            (_, _, Some(refusal)) => Err(refusal.clone()),
            (Some(&key), Some(_), _) => Ok(key),
            _ => {
                self.fetch_key(state, address).map_err(|error| state.refusal.insert(error).clone())
            }
        }
    }

    #[cold]
    fn fetch_key(&self, state: &mut State, address: u64) -> Result<Key> {
        let shared = match &state.path {
            Some(shared) => shared,
            None => state.path.insert(
                SharedPath::to(&self.endpoint, &self.addresses).inspect_err(warn_of_limit)?,
            ),
        };
        let address = if self.plan.changes.is_some() { address } else { u64::MAX };
        let key = lock(&shared.path).key(self.plan.window, address)?;
        state.keys.insert(key.base, key);
        Ok(key)
    }

    /// Issues the operation, unless its target's memory cannot be reached by RDMA.
    ///
    /// # Safety
    ///
    /// As for [`Bypass::operate`].
    unsafe fn issue(&self, operation: &Operation<'_>) -> Result<bool> {
        let (Operation { action, offset, pieces, .. }, state) =
            (operation, &mut *lock(&self.state));
        // Another window may have met a stale key on the path. That matters only to what was in flight.
        let is_spent = |old: &mut Arc<SharedPath>| {
            let mut path = lock(&old.path);
            path.has_failed() && path.complete(state.ticket, true).is_ok()
        };
        if state.path.take_if(is_spent).is_some() {
            state.fetched_before += std::mem::take(&mut state.ticket).fetch;
        }
        let dynamic = self.plan.changes.is_some();
        let first = || pieces.try_each(*offset, |piece| Err(piece.target.start)).err();
        // Messages then find out what is wrong, if anything is.
        let Ok(key) = self.key(state, dynamic.then(first).flatten().unwrap_or(0)) else {
            return Ok(false);
        };
        let inside = |piece: &Piece| piece.lies_within(key.range()).then_some(()).ok_or(());
        if !key.is_usable() || (dynamic && pieces.try_each(*offset, inside).is_err()) {
            return Ok(false);
        }
        let shared = state.path.as_ref().expect("a key comes by a path");
        let mut path = lock(&shared.path);
        self.pending.store(true, Relaxed);
        let start = if dynamic { *offset } else { key.base + offset };
        // SAFETY: the key covers the whole part, or was found to cover the pieces. The caller vouches
        // for the buffers.
        state.ticket = unsafe { path.operate(*action, (&key, start), pieces) }?;
        shared.post_later();
        stats::RDMA_OPERATIONS.add(1);
        Ok(true)
    }
}

impl Bypass for Shortcut {
    /// An allocated part begins at a multiple of 8, so the offset tells the alignment.
    fn insists_on(&self, action: Action, offset: u64) -> bool {
        self.plan.atomics && action.kind.is_atomic() && Path::is_atomic(action.element, offset)
    }

    unsafe fn operate(&self, operation: &Operation<'_>) -> Result<bool> {
        let Operation { action, offset, ref pieces, followed } = *operation;
        if self.insists_on(action, offset) {
            let refusal = || {
                let withdrawn = || Error::new(ErrorClass::Other, "it has withdrawn its part");
                lock(&self.state).refusal.clone().unwrap_or_else(withdrawn)
            };
            // SAFETY: the caller's promises, passed on.
            return unsafe { self.issue(operation) }?.then_some(true).ok_or_else(refusal);
        }
        let is_short = || {
            let mut room = SIGNALLED_PUT;
            pieces
                .try_each(0, |piece| {
                    room.checked_sub(piece.bytes()).map(|left| room = left).ok_or(())
                })
                .is_ok()
        };
        let signalled = action.kind == Kind::Put && followed && !self.is_pending() && is_short();
        if action.kind.is_atomic() || signalled || !Path::suits(pieces) {
            return Ok(false);
        }
        // SAFETY: as above.
        unsafe { self.issue(operation) }
    }

    fn is_pending(&self) -> bool {
        self.pending.load(Relaxed)
    }

    fn dispatch(&self, remotely: bool) {
        if let Some(shared) = &lock(&self.state).path {
            // The completion reports a failure.
            let _ = lock(&shared.path).dispatch(remotely);
        }
    }

    fn complete(&self, remotely: bool) -> Result<()> {
        let state = lock(&self.state);
        if let Some(shared) = &state.path {
            lock(&shared.path).complete(state.ticket, remotely)?;
        }
        if remotely {
            self.pending.store(false, Relaxed);
        }
        Ok(())
    }

    fn mark_fetches(&self) -> u64 {
        self.dispatch(false);
        let state = lock(&self.state);
        state.fetched_before + state.ticket.fetch
    }

    /// A thread that holds either lock may be waiting, so this leaves the question open then.
    fn fetched(&self, mark: u64) -> Option<Result<()>> {
        let state = self.state.try_lock().ok()?;
        let Some(shared) = &state.path else { return Some(Ok(())) };
        let ticket = Ticket { fetch: mark.saturating_sub(state.fetched_before), ..state.ticket };
        shared.path.try_lock().ok()?.fetched(ticket)
    }
}
