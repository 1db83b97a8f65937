//! The striped locks that keep the parties which update an element apart.
//!
//! A lock is chosen by the owner and by the address, in the owner, of the element's first byte, so
//! overlapping windows and different routes meet on the same one.
//!
//! A stripe that one thread has long had to itself is left *open* to that thread, which then *visits*
//! it without the lock. One that has long seen only single elements is left open to all, who use the
//! processor's atomics: one cache line passes between them, and not two. Whoever needs the lock again
//! closes the stripe, and waits for the visitors to leave.
//!
//! A visitor marks its seat and then looks at the stripe; a closer takes the stripe and then looks at
//! the seats. The closer's `membarrier` is the fence between those steps for both.

use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, compiler_fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};
use rustix::time::{ClockId, clock_gettime};

use crate::latch::{ALL, Held, Latch, PASS};
use crate::wait::{self, Manner};
use crate::{Error, Line, Result, stats};

/// Has a bit for each of some locks.
pub(crate) type Set = u64;

/// The bytes under one lock: enough that a long accumulate spends little on locking.
pub(crate) const STRIPE: u64 = 16 << 10;
const LOCKS: usize = Set::BITS as usize;
/// The most processes that visit one owner. Any others take the locks.
const BENCHES: usize = 256;
/// The accumulates in a row that open a stripe.
const STREAK: u32 = 256;
/// The longest rest between two looks at a lock: about half a microsecond.
const MOST_PAUSES: u32 = 32;
/// A closing interrupts every rank of the node. So for each, and for each visiting process, nothing
/// opens for this long, which holds the node to about 4,000 a second.
const PAUSE: Duration = Duration::from_micros(250);

/// The bytes that elements of `unit` bytes cover if they begin in the same stripe as `address`.
#[inline(always)]
pub(crate) fn stripe_of(address: u64, unit: u64) -> Range<u64> {
    let start = address - address % STRIPE;
    start..start + STRIPE + unit - 1
}

#[inline(always)]
fn index_of(address: u64) -> u32 {
    (address / STRIPE % LOCKS as u64) as u32
}

#[repr(C, align(64))]
struct Stripe {
    latch: Latch,
    /// How many holders in a row could have visited instead. The latch orders this and the next.
    streak: AtomicU32,
    /// The pass of their seat, or [`ALL`] if they had several.
    pass: AtomicU32,
}

/// One process's seats at one owner: the first for calls that never overlap, and the rest for threads.
#[repr(C, align(64))]
pub(crate) struct Bench([Latch; u16::BITS as usize]);

/// One process's locks.
#[repr(C)]
pub(crate) struct Stripes {
    stripes: [Stripe; LOCKS],
    /// The benches given out, and perhaps more.
    enrolled: Line<AtomicU32>,
    /// When a stripe may next open, in nanoseconds. It only tunes, so it is relaxed.
    not_before: AtomicU64,
    /// Whether a process that could not close one has met the owner, which it does before any window
    /// joins the two.
    stay_closed: AtomicBool,
    benches: [Bench; BENCHES],
}

/// A thread that wants to update elements which begin in one stripe.
#[derive(Clone, Copy)]
pub(crate) struct Visitor {
    pub(crate) pid: u32,
    pub(crate) seat: &'static Latch,
    /// The owner's address of the first.
    pub(crate) address: u64,
    /// Whether there is just one, which fits the processor's atomics.
    pub(crate) atomic: bool,
}

/// Keeps the parties that would update an element in another way from it.
pub enum Guard {
    /// Every party uses the processor's atomics.
    Shared(Option<Held<'static>>),
    /// No other party reaches it.
    Alone(Held<'static>),
}

impl Stripes {
    #[inline(always)]
    fn at(&self, address: u64) -> &Stripe {
        &self.stripes[index_of(address) as usize]
    }

    /// The lock for an element that begins at `address`.
    #[inline(always)]
    pub(crate) fn set_of(address: u64) -> Set {
        1 << index_of(address)
    }

    /// Releases locks whose guards the caller has forgotten.
    #[inline(always)]
    pub(crate) fn release(&self, mut locks: Set) {
        while locks != 0 {
            self.stripes[locks.trailing_zeros() as usize].latch.release();
            locks &= locks - 1;
        }
    }

    /// Takes the lock for `address` for process `pid`, if that needs no waiting.
    #[inline(always)]
    pub(crate) fn try_lock(&self, address: u64, pid: u32) -> Option<Held<'_>> {
        let stripe = self.at(address);
        stripe.latch.try_lock(pid).inspect(|_| stripe.streak.store(0, Relaxed))
    }

    /// Takes that lock for process `pid`.
    #[inline(always)]
    pub(crate) fn lock(&self, address: u64, pid: u32) -> Result<Held<'_>> {
        self.try_lock(address, pid).map_or_else(|| self.contend(address, pid), Ok)
    }

    #[cold]
    #[inline(never)]
    fn contend(&self, address: u64, pid: u32) -> Result<Held<'_>> {
        let (latch, mut taken) = (&self.at(address).latch, None);
        let mut pauses = 0;
        let take = || {
            // Each look takes the line from the holder, and each turn the data too. Looking seldom
            // lets both stay for several operations.
            (0..pauses).for_each(|_| std::hint::spin_loop());
            pauses = (2 * pauses + 4).min(MOST_PAUSES);
            taken = match latch.try_close(pid) {
                Some((held, pass)) => Some(self.evict(held, pass, address)),
                None => latch.is_free().then(|| self.try_lock(address, pid)).flatten().map(Ok),
            };
            taken.is_some()
        };
        wait::until(Manner::Quiet, take, || latch.watch())?;
        taken.expect("the wait ends when the latch is taken")
    }

    /// Waits out the visitors of a stripe that has just been closed to `pass`. Those of others may never
    /// be seen to rest.
    fn evict<'a>(&self, held: Held<'a>, pass: u32, address: u64) -> Result<Held<'a>> {
        if let Err(error) = fence_all_processes() {
            held.leave_open(pass);
            return Err(error);
        }
        // Pairs with `enroll`, which comes before any visit.
        let enrolled = self.enrolled.0.load(SeqCst);
        self.benches
            .iter()
            .take(enrolled as usize)
            .flat_map(|bench| &bench.0)
            .for_each(|seat| seat.pass_purpose(index_of(address)));
        let from = self.not_before.load(Relaxed).max(now());
        self.not_before.store(from + (PAUSE * enrolled).as_nanos() as u64, Relaxed);
        stats::STRIPE_CLOSINGS.add(1);
        Ok(held)
    }

    /// Gives this process its seats, if it can visit. Call it once.
    pub(crate) fn enroll(&self) -> Option<&Bench> {
        prepare().then(|| self.benches.get(self.enrolled.0.fetch_add(1, SeqCst) as usize))?
    }

    /// No two seats lie at the same distance from their stripes.
    #[inline(always)]
    fn pass_of(&self, seat: &Latch) -> u32 {
        PASS + (ptr::from_ref(seat).addr() - ptr::from_ref(self).addr()) as u32
    }

    /// A guard for a visitor's elements, if their stripe is open to it.
    #[inline(always)]
    pub(crate) fn try_visit(
        &self,
        Visitor { pid, seat, address, atomic }: Visitor,
    ) -> Option<Guard> {
        let seated = seat.occupy(pid, index_of(address));
        // The visitor's half of the handshake.
        compiler_fence(SeqCst);
        match self.at(address).latch.state() {
            state if state == self.pass_of(seat) => Some(Guard::Alone(seated)),
            ALL if atomic => Some(Guard::Shared(Some(seated))),
            _ => None,
        }
    }

    /// The same, or else their lock if that needs no waiting.
    #[inline(always)]
    pub(crate) fn try_enter(&'static self, visitor: Visitor) -> Option<Guard> {
        let (stripe, own) = (self.at(visitor.address), self.pass_of(visitor.seat));
        loop {
            if let Some(guard) = self.try_visit(visitor) {
                return Some(guard);
            }
            let held = stripe.latch.try_lock(visitor.pid)?;
            let (pass, streak) = match (stripe.pass.load(Relaxed), stripe.streak.load(Relaxed)) {
                (_, 0) => (own, 1),
                (pass, streak) if pass == own || (pass == ALL && visitor.atomic) => {
                    (pass, streak + 1)
                }
                _ => (if visitor.atomic { ALL } else { own }, 1),
            };
            stripe.pass.store(pass, Relaxed);
            stripe.streak.store(streak % STREAK, Relaxed);
            if streak < STREAK || !self.may_open() {
                return Some(Guard::Alone(held));
            }
            held.leave_open(pass);
        }
    }

    #[cold]
    #[inline(never)]
    fn may_open(&self) -> bool {
        !self.stay_closed.load(Relaxed) && now() >= self.not_before.load(Relaxed)
    }

    /// Sees that no more open, unless this process can close them.
    pub(crate) fn meet(&self) {
        if !prepare() {
            self.stay_closed.store(true, Relaxed);
        }
    }
}

impl Bench {
    /// The seat in a process whose calls never overlap.
    pub(crate) fn only_seat(&self) -> &Latch {
        &self.0[0]
    }

    /// The calling thread's seat in any other.
    #[inline(always)]
    pub(crate) fn thread_seat(&self) -> Option<&Latch> {
        self.0.get(SEAT.get()).or_else(|| self.0.get(draw_seat()?))
    }
}

/// Has a bit for each seat that is taken.
static SEATS: AtomicU16 = AtomicU16::new(1);

/// Gives a thread's seat back when it ends.
struct Tenancy;

thread_local! {
    /// This thread's seat on every bench, if it is in range.
    static SEAT: Cell<usize> = const { Cell::new(usize::MAX) };
    static TENANCY: Tenancy = const { Tenancy };
}

#[cold]
#[inline(never)]
fn draw_seat() -> Option<usize> {
    // A thread that is ending could not give one back.
    TENANCY.try_with(|_| ()).ok()?;
    // Acquires the last tenant's leaving of its seats.
    let taken =
        SEATS.try_update(AcqRel, Relaxed, |taken| Some(taken | taken.checked_add(1)?)).ok()?;
    SEAT.set(taken.trailing_ones() as usize);
    Some(SEAT.get())
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        let seat =
            u32::try_from(SEAT.replace(usize::MAX)).ok().and_then(|seat| 1u16.checked_shl(seat));
        SEATS.fetch_and(!seat.unwrap_or(0), Release);
    }
}

/// Lets other processes order this one's accesses, and says whether the kernel allows that.
///
/// The first call takes milliseconds once the process has a second thread, and otherwise no time.
pub fn prepare() -> bool {
    static REGISTERED: LazyLock<bool> =
        LazyLock::new(|| membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok());
    *REGISTERED
}

/// Has every thread of every [prepared](prepare) process pass a full fence.
fn fence_all_processes() -> Result<()> {
    membarrier(MembarrierCommand::GlobalExpedited)
        .map_err(|cause| Error::system("order other ranks' accumulates with membarrier", cause))
}

fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
