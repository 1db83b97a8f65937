//! One rank's part of a window as seen from this process, and the route that each piece takes.

use std::ops::Range;
use std::sync::atomic::{Ordering::SeqCst, fence};

use bytemuck::{Pod, Zeroable};
use farside_core::Error as Refusal;
use farside_core::kernel::Kernel;
use farside_core::region::{self, Region};
use farside_core::transfer::{Action, Packing, Piece, Step, Walkable};
use farside_core::window::Handle;

use crate::atomicity::Grip;
use crate::exposure::Entry;
use crate::latch::Latch;
use crate::pool::Place;
use crate::ring::{self, Outbound, Sender};
use crate::stripes::{Bench, Guard, STRIPE, Stripes, Visitor};
use crate::{KERNELS, Peer, Result, hardware, stats};

/// What a rank tells the others about its part.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    /// Where its owner has it.
    pub base: u64,
    /// Where it lies in a pool, if it does.
    pub place: Place,
    /// The owner's [handle](crate::Exposure::handle) for the window.
    pub handle: u64,
}

/// One rank's part of a window.
pub struct Part {
    /// The first byte, where the part is mapped here.
    mapped: *mut u8,
    /// The first byte's address in the owner; 0 on a dynamic window.
    base: u64,
    stripes: &'static Stripes,
    /// Where this process sits while it visits them, if it can and they are the way to an element.
    bench: Option<&'static Bench>,
    /// Its seat there, unless it has threads.
    seat: Option<&'static Latch>,
    /// This process's id, which its latches hold.
    pid: u32,
    hardware_atomics: bool,
    /// Whether a stripe may not be the way to exclude the other parties from an element.
    unstriped: bool,
    /// Whether any operation may take the ring.
    ringed: bool,
    /// Whether several threads may call at once.
    threads: bool,
    handle: Handle,
    owner: &'static Peer,
    rank: usize,
}

// SAFETY: `mapped` is memory that other processes write at will; threads add nothing to that.
unsafe impl Send for Part {}
// SAFETY: as above.
unsafe impl Sync for Part {}

impl Part {
    /// The part that `owner`, as `rank`, has at `address`; `mapped` is where this process has it,
    /// or null. It is `empty` if it has no bytes and the window is not dynamic.
    ///
    /// # Safety
    ///
    /// `address` is what `owner` gave for the part, and `mapped` is as said. Unless there are
    /// `threads`, no call on the part overlaps any other call into this crate.
    pub unsafe fn new(
        owner: &'static Peer,
        rank: usize,
        address: Address,
        mapped: *mut u8,
        empty: bool,
        threads: bool,
    ) -> Result<Self> {
        let bench = if mapped.is_null() { None } else { owner.bench() };
        Ok(Self {
            mapped,
            base: address.base,
            stripes: &owner.page.stripes,
            bench,
            seat: bench.filter(|_| !threads).map(Bench::only_seat),
            pid: Peer::this()?.pid(),
            hardware_atomics: false,
            unstriped: false,
            ringed: mapped.is_null() && !empty && !owner.is_this(),
            threads,
            handle: Handle(address.handle as u32),
            owner,
            rank,
        })
    }

    /// A stand-in for a part on another node, which has no bytes here.
    pub fn absent(&self) -> Self {
        Self { mapped: std::ptr::null_mut(), ringed: false, ..*self }
    }

    /// The first byte, or null if the part is not mapped here.
    #[inline(always)]
    pub fn mapped(&self) -> *mut u8 {
        self.mapped
    }

    /// Whether operations may take the ring, so that the part is not all mapped.
    #[inline(always)]
    pub fn is_ringed(&self) -> bool {
        self.ringed
    }

    /// Whether the owner must run its progress thread for this process's sake.
    pub fn needs_progress_thread(&self) -> bool {
        self.ringed && self.owner.cross_memory().is_err()
    }

    /// Switches to the processor's atomics. Every rank must map the part and do the same.
    pub fn use_hardware_atomics(&mut self) {
        (self.hardware_atomics, self.unstriped, self.bench, self.seat) = (true, true, None, None);
    }

    /// Leaves it to the caller to find which elements a device updates, and to [`operate`](Self::operate)
    /// on the rest.
    pub fn expect_device_atomics(&mut self) {
        (self.unstriped, self.bench, self.seat) = (true, None, None);
    }

    /// A guard that keeps every other party from the element that begins at `offset`, if that needs
    /// no waiting. Otherwise the operation must go through [`operate`](Self::operate).
    #[inline(always)]
    pub fn try_exclusively(&self, offset: u64) -> Option<impl Sized + use<>> {
        if self.unstriped { None } else { self.stripes.try_lock(self.base + offset, self.pid) }
    }

    /// Like [`try_exclusively`](Self::try_exclusively), for `count` elements of `size` bytes and a
    /// caller that can also update a single one with the [`hardware`]'s atomics.
    #[inline(always)]
    pub fn try_guard(&self, offset: u64, count: usize, size: usize) -> Option<Guard> {
        let address = self.base + offset;
        let atomic = count == 1 && hardware::fits(address, size as u64);
        if count != 1 && address % STRIPE + (count * size) as u64 > STRIPE {
            None
        } else if let Some(seat) = self.seat.or_else(|| self.bench?.thread_seat()) {
            self.stripes.try_enter(Visitor { pid: self.pid, seat, address, atomic })
        } else if self.unstriped {
            (atomic && self.hardware_atomics).then_some(Guard::Shared(None))
        } else {
            self.stripes.try_lock(address, self.pid).map(Guard::Alone)
        }
    }

    /// Like [`try_guard`](Self::try_guard) for one element, but only where that takes no lock and no
    /// call.
    #[inline(always)]
    pub fn try_visit(&self, offset: u64, size: usize) -> Option<Guard> {
        let address = self.base + offset;
        let atomic = hardware::fits(address, size as u64);
        self.stripes.try_visit(Visitor { pid: self.pid, seat: self.seat?, address, atomic })
    }

    /// Issues one operation on a window that is not dynamic. Its operands are free on return; its
    /// results are in place after [`complete`](Self::complete).
    ///
    /// # Safety
    ///
    /// The pieces' target blocks, from `offset`, lie inside the part, and their results stay valid
    /// until then. The rest is as [`apply::piece`](farside_core::apply::piece) requires.
    #[inline(always)]
    pub unsafe fn operate(
        &self,
        action: Action,
        offset: u64,
        pieces: &impl Walkable,
    ) -> Result<()> {
        let distance = (self.mapped.expose_provenance() as u64).wrapping_sub(self.base);
        // SAFETY: the caller's promises, passed on.
        unsafe { self.issue(action, (!self.ringed).then_some(distance), offset, pieces) }
    }

    /// Like [`operate`](Self::operate), on a dynamic window. Nothing is written unless one region
    /// holds all of `bounds`, or else every block is attached.
    ///
    /// # Safety
    ///
    /// As there, except that the target blocks, from `address`, lie anywhere within `bounds`.
    #[inline(always)]
    pub unsafe fn operate_on_regions(
        &self,
        action: Action,
        address: u64,
        bounds: Range<u64>,
        pieces: impl Walkable,
    ) -> Result<()> {
        let Some(entry) = Entry::find(self.owner, self.handle) else {
            return Err(Refusal::StaleWindow { handle: self.handle.0 }.into());
        };
        let whole = entry.region(self.owner, bounds.start)?;
        // SAFETY: the region holds every piece, and the caller vouches for the rest.
        unsafe {
            match whole
                .filter(|region| bounds.start < bounds.end && bounds.end <= region.range().end)
            {
                Some(region) => self.issue(action, self.distance(&region)?, address, &pieces),
                None => self.operate_across_regions(action, entry, address, pieces),
            }
        }
    }

    /// How far from its owner's addresses a region is mapped here, if it is.
    ///
    /// # Safety
    ///
    /// The region is one that the owner has published.
    #[inline(always)]
    unsafe fn distance(&self, region: &Region) -> Result<Option<u64>> {
        if !self.ringed || region.place == Place::NONE.0 {
            return Ok((!self.ringed).then_some(0));
        }
        // SAFETY: the owner found that place in its pool.
        let mapped = unsafe { self.owner.pointer(Place(region.place))? }.expose_provenance();
        Ok(Some((mapped.get() as u64).wrapping_sub(region.start)))
    }

    #[inline(never)]
    unsafe fn operate_across_regions(
        &self,
        action: Action,
        entry: &Entry,
        start: u64,
        pieces: impl Walkable,
    ) -> Result<()> {
        let kernel = KERNELS.find(action)?;
        let mut last = None;
        let mut find = |address| {
            if !last.is_some_and(|region: Region| region.range().contains(&address)) {
                last = entry.region(self.owner, address)?;
            }
            Ok(last)
        };
        let unattached = |address| {
            crate::Error::from(Refusal::NotAttached { kind: action.kind, address, rank: self.rank })
        };
        pieces.try_each(start, |&piece| {
            region::split(piece, action.unit(), &mut find, |_, _| Ok(()))?.map_err(unattached)
        })?;

        let mut sender = None;
        pieces.try_each(start, |&piece| {
            // SAFETY: the part lies in an attached region; the rest is the caller's promise.
            let each = |region: &Region, part: &Piece| unsafe {
                match (self.distance(region)?, &mut sender) {
                    (Some(distance), _) => {
                        self.direct(&self.stripes.grip(self.pid), action, kernel, part, distance)
                    }
                    (None, Some(sender)) => {
                        Sender::send(sender, self.handle, self.rank, action, part)
                    }
                    (None, none) => {
                        none.insert(self.sender()?).send(self.handle, self.rank, action, part)
                    }
                }
            };
            region::split(piece, action.unit(), &mut find, each)?.map_err(unattached)
        })?;
        stats::DIRECT.add(sender.is_none().into());
        Ok(())
    }

    /// Issues an operation on memory that is mapped `distance` from its owner's addresses, or else
    /// by ring.
    #[inline(always)]
    unsafe fn issue(
        &self,
        action: Action,
        distance: Option<u64>,
        offset: u64,
        pieces: &impl Walkable,
    ) -> Result<()> {
        let address = self.base.wrapping_add(offset);
        // SAFETY: the promises made to `operate`.
        unsafe {
            let Some(distance) = distance else {
                let mut sender = self.sender()?;
                return pieces.try_each_step(
                    offset,
                    Packing::Records,
                    #[inline(always)]
                    move |step| match step {
                        Step::Piece(piece) => sender.send(self.handle, self.rank, action, piece),
                        Step::List(list) => sender.send_list(self.handle, self.rank, action, list),
                        Step::Settle => sender.settle(self.handle, self.rank),
                    },
                );
            };
            stats::DIRECT.add(1);
            if !action.kind.is_atomic() {
                pieces.copy(action.kind, address.wrapping_add(distance));
                return Ok(());
            }
            let (kernel, grip) = (KERNELS.find(action)?, &self.stripes.grip(self.pid));
            pieces.try_each_step(
                address,
                Packing::Pieces,
                #[inline(always)]
                move |step| {
                    step.try_each(
                        #[inline(always)]
                        |piece| self.direct(grip, action, kernel, piece, distance),
                    )
                },
            )
        }
    }

    /// Carries out a piece at the owner's addresses, which are mapped `distance` from there.
    #[inline(always)]
    unsafe fn direct(
        &self,
        grip: &Grip<'_>,
        action: Action,
        kernel: Kernel,
        piece: &Piece,
        distance: u64,
    ) -> Result<()> {
        // SAFETY: the promises made to `operate`.
        unsafe {
            if self.hardware_atomics && action.kind.is_atomic() {
                self.in_hardware(action, kernel, *piece, distance)
            } else {
                grip.apply(action, kernel, piece, distance)
            }
        }
    }

    unsafe fn in_hardware(
        &self,
        action: Action,
        kernel: Kernel,
        piece: Piece,
        distance: u64,
    ) -> Result<()> {
        let (mut cutter, grip) = (piece.cut(action.unit()), self.stripes.grip(self.pid));
        while let Some(element) = cutter.take(action.unit()) {
            // SAFETY: the promises made to `operate`. Mappings agree in their low bits, so every
            // rank makes the same choice for an element.
            unsafe {
                if hardware::fits(element.target.start, element.len) {
                    hardware::piece(action, kernel, &element.shifted(distance));
                } else {
                    grip.apply(action, kernel, &element, distance)?;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn sender(&self) -> Result<Sender<'static>> {
        Outbound::to(self.owner)?.sender(self.threads)
    }

    /// Completes this process's operations on the part: all of them, or if not `remotely`, only
    /// those that fetch. Stores to mapped memory still need a fence.
    #[inline(always)]
    pub fn complete(&self, remotely: bool) -> Result<()> {
        match self.lane() {
            Some(lane) => lane.complete(self.handle, self.rank, remotely, self.threads),
            None => Ok(()),
        }
    }

    /// Sets the owner to work on this process's operations, so that several targets work at once.
    #[inline]
    pub fn dispatch(&self) {
        if let Some(lane) = self.lane() {
            lane.dispatch();
        }
    }

    /// Posts this process's operations on the part, so that its owner finds them when it
    /// [settles](Self::settle).
    #[inline(always)]
    pub fn post(&self) -> Result<()> {
        self.lane().map_or(Ok(()), |lane| lane.post(self.threads))
    }

    /// Applies what the part's owner [posted](Self::post) to this process before a signal that has
    /// been taken.
    #[inline]
    pub fn settle(&self) -> Result<()> {
        ring::settle(self.owner)
    }

    /// Posts this process's operations on the part, and wakes the owner to serve them or to look at
    /// its memory.
    #[inline(always)]
    pub fn deliver(&self) -> Result<()> {
        self.post()?;
        // The waker's half of the bell's handshake.
        fence(SeqCst);
        self.owner.page.bell.0.ring();
        Ok(())
    }

    #[inline(always)]
    fn lane(&self) -> Option<&'static Outbound> {
        if self.ringed { self.owner.lane.get().copied() } else { None }
    }
}
