//! A target's side of the rings: learning of new lanes, and polling them.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize, fence};

use farside_core::Error as Refusal;

use super::serve::Server;
use super::{Lane, MAX_LANES, Registry, SLOTS};
use crate::latch::Latch;
use crate::pool::Place;
use crate::wait::{self, Manner};
use crate::{Line, Peer, Result, lock};

/// Where origins announce their lanes, in the target's page.
#[repr(C)]
pub(crate) struct Inbox {
    len: Line<AtomicUsize>,
    writer: Latch,
    /// Each origin's token, and its lane's place.
    lanes: [[AtomicU64; 2]; MAX_LANES],
}

impl Inbox {
    pub(super) fn announce(&self, origin: &Peer, lane: Place) -> Result<()> {
        let _writer = self.writer.lock(origin.pid())?;
        let len = self.len.0.load(Relaxed);
        let [token, place] =
            self.lanes.get(len).ok_or(Refusal::Full { what: "rings", limit: MAX_LANES })?;
        token.store(origin.identity.token, Relaxed);
        place.store(lane.0, Relaxed);
        // Publishes the two words to `adopt`. SeqCst, so that `quiesce` misses no lane in use.
        self.len.0.store(len + 1, SeqCst);
        Ok(())
    }
}

/// One origin's lane to this process.
#[derive(Clone, Copy)]
pub(crate) struct Inbound {
    lane: &'static Lane,
    origin: &'static Peer,
}

static LANES: Registry<Inbound> = Registry::new();

/// Maps the lanes announced since the last call.
#[cold]
fn adopt(inbox: &Inbox) {
    static ADOPTING: Mutex<()> = Mutex::new(());
    let _adopting = lock(&ADOPTING);
    for [token, place] in &inbox.lanes[LANES.len()..inbox.len.0.load(SeqCst)] {
        // An origin shares a window with this process, so it has been met. If its lane cannot be
        // mapped just now, the next poll tries again.
        let Some(origin) = Peer::named(token.load(Relaxed)) else { return };
        // SAFETY: the origin announced a block of its own.
        let Ok(lane) = (unsafe { origin.pointer(Place(place.load(Relaxed))) }) else { return };
        // SAFETY: the origin keeps a lane there for good.
        let inbound = Inbound { lane: unsafe { lane.cast().as_ref() }, origin };
        // First, because the list's length says which are adopted.
        LANES.push(*origin.inbound.get_or_init(|| inbound));
    }
}

#[inline(always)]
fn lanes(this: &Peer) -> impl ExactSizeIterator<Item = &'static Inbound> {
    if this.page.inbox.len.0.load(SeqCst) != LANES.len() {
        adopt(&this.page.inbox);
    }
    LANES.iter()
}

/// Serves a batch from each lane that has one, and says whether any had.
#[inline]
pub(crate) fn serve() -> bool {
    let Some(this) = Peer::this_if_introduced() else { return false };
    let mut served = false;
    for inbound in lanes(this) {
        served |= inbound.lane.next().is_some() && inbound.serve(this);
    }
    served
}

impl Inbound {
    #[inline(never)]
    fn serve(&self, this: &Peer) -> bool {
        let claim = self.lane.turn.0.claim.try_lock(this.pid());
        claim.is_some_and(|claim| self.lane.serve(&claim, this, Server::Target(self.origin)))
    }
}

/// Whether any lane has a batch posted.
pub(super) fn is_wanted(this: &Peer) -> bool {
    lanes(this).any(|inbound| inbound.lane.next().is_some())
}

/// Waits until every lane announced so far is mapped. One that cannot be may be in use all the same.
#[inline]
fn adopt_all(this: &Peer) {
    let announced = this.page.inbox.len.0.load(SeqCst);
    let adopted = || lanes(this).len() >= announced;
    let _ = wait::until(Manner::Quiet, adopted, || Ok(()));
}

/// Sees that every batch is served which `origin` posted before a signal that this process has taken.
#[inline]
pub(crate) fn settle(origin: &'static Peer) -> Result<()> {
    let this = Peer::this()?;
    adopt_all(this);
    let Some(Inbound { lane, .. }) = origin.inbound.get() else { return Ok(()) };
    // Without the claim, a batch that another thread is serving would hide those behind it.
    let claim = lane.turn.0.claim.lock(this.pid())?;
    // No more were posted then, and the origin may go on for ever.
    (0..SLOTS).find(|_| !lane.serve(&claim, this, Server::Target(origin)));
    Ok(())
}

/// Waits out everything that may have found memory in this process's windows before now.
pub(crate) fn quiesce(this: &Peer) {
    // A server takes its latch and then looks at the window; the caller changed the window and now
    // looks at the latches. With SeqCst between the steps on both sides, one sees the other.
    fence(SeqCst);
    adopt_all(this);
    for Inbound { lane, .. } in lanes(this) {
        lane.turn.0.claim.pass();
        lane.copying.0.pass();
    }
}
