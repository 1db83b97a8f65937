//! Fails the windows of an origin whose channel has ended, or of a dead rank of this node, for the
//! sake of ranks that wait for no rank in particular, as one does that polls its own memory.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use farside_core::collective::{Failure, Fate};
use farside_shm::{Peer, lock};

use super::{Directory, stations};
use crate::{fate, reactor};

/// A rank may end while others are still in the last fence that it took part in.
const GRACE: Duration = Duration::from_secs(1);

static ENDED: Mutex<Vec<(u64, Fate, String, Instant)>> = Mutex::new(Vec::new());

pub(crate) fn note_ended(origin: u64, why: &io::Error) {
    lock(&ENDED).push((origin, fate(why), why.to_string(), Instant::now()));
    reactor::nudge();
}

/// A rank of this node may never have had a channel, whose end would tell the other nodes.
pub(crate) fn note_dead_neighbours() {
    for peer in Peer::newly_dead() {
        note_ended(peer, &io::Error::new(io::ErrorKind::UnexpectedEof, "its process has ended"));
    }
}

/// Deals with those whose grace is over, and says when the next one's is.
pub(crate) fn fail_windows_of_ended() -> Option<Duration> {
    let over = |&mut (.., since): &mut (u64, Fate, String, Instant)| since.elapsed() >= GRACE;
    let due: Vec<_> = lock(&ENDED).extract_if(.., over).collect();
    for (origin, fate, why, _) in due {
        // A job outlives ranks that have made their last call, and so does a window that is being freed.
        let in_use = Vec::from_iter(
            stations()
                .values()
                .filter(|station| {
                    station.part.get().is_some()
                        && !station.group.has_left(station.group.own_seat())
                })
                .cloned(),
        );
        // Most windows share one directory, which is long to search.
        let mut last: Option<(Arc<dyn Directory>, Option<usize>)> = None;
        for station in in_use {
            last.take_if(|(directory, _)| !Arc::ptr_eq(directory, &station.directory));
            let search = || (Arc::clone(&station.directory), station.directory.rank_of(origin));
            if let (_, Some(rank)) = *last.get_or_insert_with(search) {
                station.note_cause(Failure { rank, fate }, &why);
                station.group.fail(Failure { rank, fate });
                let _ = station.check();
            }
        }
    }
    lock(&ENDED).iter().map(|(.., since)| GRACE.saturating_sub(since.elapsed())).min()
}
