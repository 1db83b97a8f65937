//! Finds out whether long batches reach the target sooner if they are [streamed](stream).
//!
//! That depends on the processor and on where the two ranks run, which in a virtual machine changes.

use std::time::{Duration, Instant};

use super::End;
use super::bulk::Races;
use crate::ring::{Contents, stream};
use crate::{Result, wait};

/// The bytes that a probe sends.
const LEN: usize = 8 << 10;
/// A way's first try does not count, because it finds the caches as the other left them.
const TRIES: usize = 3;
/// The long batches from one probe to the next, which take at least fifty times as long as it does.
const PERIOD: u32 = 1024;

/// What the last probe found, and when the next is due.
pub(super) struct Finding {
    streaming_pays: bool,
    batches_left: u32,
}

impl Finding {
    /// A lane's first long batches are streamed, so that both ways are used, and tested, on every machine.
    pub(super) const NONE: Self = Self { streaming_pays: true, batches_left: 16 };

    /// Notes that `len` bytes have passed through a slot.
    #[inline(always)]
    pub(super) fn count(&mut self, len: usize) {
        if len >= stream::LEAST {
            self.batches_left = self.batches_left.saturating_sub(1);
        }
    }
}

impl End {
    /// Whether to stream. A batch that this process will serve itself had better stay in its cache.
    #[inline(always)]
    pub(super) fn streams(&self) -> bool {
        self.finding.streaming_pays && self.experience.is_listening()
    }

    /// Has `send` stream, whatever the last probe found.
    pub(super) fn streaming<T>(&mut self, send: impl FnOnce(&mut Self) -> T) -> T {
        let found = std::mem::replace(&mut self.finding.streaming_pays, true);
        let outcome = send(self);
        self.finding.streaming_pays = found;
        outcome
    }

    /// Probes if that is due, and then leaves the lane empty.
    #[inline(always)]
    pub(super) fn probe_if_due(&mut self) -> Result<()> {
        if self.finding.batches_left == 0 && self.experience.is_listening() {
            self.probe()
        } else {
            Ok(())
        }
    }

    #[cold]
    fn probe(&mut self) -> Result<()> {
        self.finding.batches_left = PERIOD;
        // In a crowd the times would be the scheduler's.
        let mut pays = false;
        if !wait::is_crowded() {
            self.drain()?;
            let (Some(cached), Some(streamed)) = (self.time(false)?, self.time(true)?) else {
                self.finding.batches_left = PERIOD / 8;
                return Ok(());
            };
            // A near thing is no reason to leave the caches.
            pays = streamed * 5 < cached * 4;
        }
        if std::mem::replace(&mut self.finding.streaming_pays, pays) != pays {
            self.races = Races::default();
        }
        Ok(())
    }

    /// How long one way takes, unless the target stops listening. The lane is empty.
    fn time(&mut self, streamed: bool) -> Result<Option<Duration>> {
        let mut times = [Duration::ZERO; TRIES];
        for time in &mut times {
            if !self.experience.is_listening() {
                break;
            }
            let began = Instant::now();
            // SAFETY: an empty lane's slots are the origin's.
            unsafe { self.slot(0).write(&self.batch, LEN, streamed) };
            self.pass(Contents::Probe, LEN);
            self.await_only()?;
            *time = began.elapsed();
        }
        Ok(times.into_iter().skip(1).min().filter(|_| self.experience.is_listening()))
    }
}
