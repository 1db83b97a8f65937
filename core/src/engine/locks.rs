//! The locks that one origin holds or awaits at a target.

use super::{Exposed, Windows};
use crate::lock::{LockKind, Ticket};
use crate::transfer::Action;
use crate::window::{Handle, Storage};
use crate::wire::{self, Answer, Reason, Refusal, Reply, Writer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Waiting,
    /// Waiting, but ready to come in as a guest.
    Overtaking,
    Holding,
    /// In as a guest, with the ticket still in line.
    Guest,
    /// A guest that has gone. Its ticket must be released when its turn comes.
    Lapsed,
}

/// One ticket, in the storage that a [`Session`](super::Session) is given.
#[derive(Clone, Copy, Debug)]
pub struct Lock {
    window: Handle,
    ticket: Ticket,
    standing: Standing,
    /// Whether the ticket has lapsed before.
    reused: bool,
}

#[derive(Debug, Default)]
pub(super) struct Locks<S> {
    /// In the order of their windows. A window has at most one that is not lapsed, and one that is.
    tickets: S,
    /// How many are still in line.
    in_line: usize,
}

impl<S: Storage<Lock>> Locks<S> {
    pub(super) fn len(&self) -> usize {
        self.tickets.as_ref().len()
    }

    pub(super) fn any_in_line(&self) -> bool {
        self.in_line != 0
    }

    pub(super) fn windows(&self) -> impl Iterator<Item = Handle> {
        self.tickets.as_ref().iter().map(|lock| lock.window)
    }

    fn place(&self, window: Handle) -> usize {
        self.tickets.as_ref().partition_point(|lock| lock.window.0 < window.0)
    }

    fn find(&mut self, window: Handle, lapsed: bool) -> Option<(usize, &mut Lock)> {
        let first = self.place(window);
        let rest = self.tickets.as_mut().iter_mut().enumerate().skip(first);
        rest.take_while(|(_, lock)| lock.window == window)
            .find(|(_, lock)| (lock.standing == Standing::Lapsed) == lapsed)
    }

    fn remove(&mut self, index: usize) {
        // Swaps, because a rotation is a kilobyte of code in firmware.
        let mut rest = self.tickets.as_mut().get_mut(index..).unwrap_or_default();
        while let [this, after @ ..] = rest {
            if let Some(next) = after.first_mut() {
                core::mem::swap(this, next);
            }
            rest = after;
        }
        self.tickets.pop();
    }

    /// Joins the queue of `window`, and says whether the lock is held already.
    pub(super) fn request(
        &mut self,
        part: &impl Exposed,
        window: Handle,
        kind: LockKind,
    ) -> Result<bool, Reason> {
        if self.find(window, false).is_some() {
            return Err(Reason::AlreadyLocked);
        }
        if kind == LockKind::Shared
            && let Some((_, lock)) = self.find(window, true)
        {
            (lock.standing, lock.reused) = (Standing::Waiting, true);
            return Ok(false);
        }
        // A ticket cannot be handed back, so make sure of a place for it first.
        let place = self.place(window);
        let mut lock =
            Lock { window, ticket: Ticket::BLANK, standing: Standing::Holding, reused: false };
        self.tickets.push(lock).map_err(|_| Reason::TooManyLocks)?;
        let Some(ticket) = part.request_lock(kind) else {
            self.tickets.pop();
            return Err(Reason::NoLocks);
        };
        let held = part.try_enter(ticket);
        lock.ticket = ticket;
        if !held {
            (lock.standing, self.in_line) = (Standing::Waiting, self.in_line + 1);
        }
        for slot in self.tickets.as_mut().iter_mut().skip(place) {
            core::mem::swap(slot, &mut lock);
        }
        Ok(held)
    }

    /// Makes room by dropping a lock that is held on a window which has gone, if there is one.
    pub(super) fn forget_one(&mut self, windows: &impl Windows) -> bool {
        let is_gone = |lock: &Lock| {
            lock.standing == Standing::Holding && windows.window(lock.window).is_none()
        };
        self.tickets.as_ref().iter().position(is_gone).map(|index| self.remove(index)).is_some()
    }

    /// Lets a shared request that still waits come in as a guest.
    pub(super) fn overtake(&mut self, window: Handle) {
        if let Some((_, lock)) = self.find(window, false)
            && (lock.standing, lock.ticket.kind) == (Standing::Waiting, LockKind::Shared)
        {
            lock.standing = Standing::Overtaking;
        }
    }

    pub(super) fn release(&mut self, part: &impl Exposed, window: Handle) -> Result<(), Reason> {
        let (index, lock) = self.find(window, false).ok_or(Reason::NotLocked)?;
        match lock.standing {
            Standing::Holding => {
                part.leave(lock.ticket.kind);
                self.remove(index);
            }
            Standing::Guest => {
                lock.standing = Standing::Lapsed;
                part.leave_as_guest();
            }
            _ => return Err(Reason::NotLocked),
        }
        Ok(())
    }

    /// Moves every ticket on that can move, and tells the origin of the locks that it now holds.
    #[inline(never)]
    pub(super) fn grant<W: Windows>(&mut self, windows: &W, replies: &mut Writer<'_>) {
        let mut index = 0;
        while let Some(lock) = self.tickets.as_mut().get_mut(index) {
            index += 1;
            let answerable = replies.room() >= wire::reply_room(0);
            let (part, was) = (windows.window(lock.window), lock.standing);
            let now = match (was, &part) {
                (Standing::Holding, _) | (Standing::Guest, Some(_)) => continue,
                (Standing::Waiting | Standing::Overtaking, _) if !answerable => continue,
                (Standing::Waiting | Standing::Overtaking, None) => {
                    // As for a lock that comes after its window has gone: the origin goes on, and its
                    // next completion reports this.
                    replies.refuse(
                        lock.window,
                        Action::PUT,
                        Reason::StaleWindow,
                        Refusal::default(),
                    );
                    tell(replies, Answer::Granted, lock.window);
                    None
                }
                (_, None) => None,
                (Standing::Lapsed, Some(part)) if part.try_enter(lock.ticket) => {
                    part.leave(LockKind::Shared);
                    None
                }
                (Standing::Lapsed, _) => continue,
                (_, Some(part)) if part.try_enter(lock.ticket) => Some(Standing::Holding),
                (Standing::Overtaking, Some(part)) if part.try_enter_as_guest() => {
                    Some(Standing::Guest)
                }
                _ => continue,
            };
            self.in_line -= usize::from(now != Some(Standing::Guest));
            if let Some(now) = now {
                lock.standing = now;
                let again = now == Standing::Guest && lock.reused;
                let answer = if again { Answer::GrantedAgain } else { Answer::Granted };
                tell(replies, answer, lock.window);
            } else {
                // The release may have let in a ticket that has been passed already.
                self.remove(index - 1);
                index = 0;
            }
        }
    }
}

fn tell(replies: &mut Writer<'_>, answer: Answer, window: Handle) {
    replies.put(&Reply::new(answer, Reason::None, Action::PUT, window.0));
}
