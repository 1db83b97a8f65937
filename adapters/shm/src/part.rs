//! One rank's part of a window as seen from this process, and the route that each piece takes.

use bytemuck::{Pod, Zeroable};
use farside_core::kernel::Kernel;
use farside_core::region::{self, Region};
use farside_core::transfer::{Action, Piece};
use farside_core::window::Handle;
use farside_core::{Error as Refusal, apply};

use crate::atomicity::{self, Stripes};
use crate::exposure::Entry;
use crate::pool::Place;
use crate::ring::{Outbound, Sender};
use crate::{KERNELS, Peer, Result, stats};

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
    /// The first byte's address in the owner.
    base: u64,
    stripes: &'static Stripes,
    /// This process's id, which its latches hold.
    pid: u32,
    hardware_atomics: bool,
    /// Whether any operation may take the ring.
    ringed: bool,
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
    pub fn new(
        owner: &'static Peer,
        rank: usize,
        address: Address,
        mapped: *mut u8,
        empty: bool,
    ) -> Result<Self> {
        Ok(Self {
            mapped,
            base: address.base,
            stripes: &owner.page.stripes,
            pid: Peer::this()?.pid(),
            hardware_atomics: false,
            ringed: mapped.is_null() && !empty && !owner.is_this(),
            handle: Handle(address.handle as u32),
            owner,
            rank,
        })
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
        self.hardware_atomics = true;
    }

    /// Runs `update` as the only party at the element that begins at `offset`, if that needs no
    /// waiting. Otherwise the operation must go through [`operate`](Self::operate).
    #[inline(always)]
    pub fn try_exclusively(&self, offset: u64, update: impl FnOnce()) -> bool {
        if self.hardware_atomics {
            return false;
        }
        self.stripes.at(self.base + offset).try_lock(self.pid).map(|_held| update()).is_some()
    }

    /// Issues one operation on a window that is not dynamic. Its operands are free on return; its
    /// results are in place after [`complete`](Self::complete).
    ///
    /// # Safety
    ///
    /// The pieces' target blocks are offsets inside the part, and their results stay valid until
    /// then. The rest is as [`apply::piece`] requires.
    #[inline(always)]
    pub unsafe fn operate(
        &self,
        action: Action,
        pieces: impl Iterator<Item = Piece>,
    ) -> Result<()> {
        let kernel = KERNELS.find(action)?;
        if self.ringed {
            let mut sender = self.sender()?;
            for piece in pieces {
                // SAFETY: the caller's promises, passed on.
                unsafe { sender.send(self.handle, self.rank, action, &piece)? };
            }
        } else {
            let distance = (self.mapped.expose_provenance() as u64).wrapping_sub(self.base);
            for piece in pieces {
                // SAFETY: as above; the part is mapped that far from where its owner has it.
                unsafe { self.direct(action, kernel, &piece.shifted(self.base), distance)? };
            }
            stats::DIRECT.add(1);
        }
        Ok(())
    }

    /// Like [`operate`](Self::operate), on a dynamic window. `pieces` is called twice: nothing is
    /// written unless every byte is attached.
    ///
    /// # Safety
    ///
    /// As there, except that the target blocks are any addresses.
    #[inline(always)]
    pub unsafe fn operate_on_regions<P: Iterator<Item = Piece>>(
        &self,
        action: Action,
        pieces: impl Fn() -> P,
    ) -> Result<()> {
        let kernel = KERNELS.find(action)?;
        let entry = Entry::find(self.owner, self.handle);
        let entry = entry.ok_or(Refusal::StaleWindow { handle: self.handle.0 })?;
        let mut last = None;
        let mut find = |address| {
            if !last.is_some_and(|region: Region| region.range().contains(&address)) {
                last = entry.region(self.owner, address)?;
            }
            Ok(last)
        };
        let unattached =
            |address| Refusal::NotAttached { kind: action.kind, address, rank: self.rank };
        for piece in pieces() {
            region::split::<crate::Error>(piece, action.unit(), &mut find, |_, _| Ok(()))?
                .map_err(unattached)?;
        }

        let mut sender = None;
        for piece in pieces() {
            let each = |region: &Region, part: &Piece| {
                // SAFETY: the part lies in a region that its owner has attached, which is in this
                // process or at `place` in the owner's pool. The rest is the caller's promise.
                unsafe {
                    if !self.ringed {
                        self.direct(action, kernel, part, 0)
                    } else if region.place != Place::NONE.0 {
                        let mapped = self.owner.pointer(Place(region.place))?.expose_provenance();
                        self.direct(
                            action,
                            kernel,
                            part,
                            (mapped.get() as u64).wrapping_sub(region.start),
                        )
                    } else {
                        let sender = match &mut sender {
                            Some(sender) => sender,
                            none => none.insert(self.sender()?),
                        };
                        sender.send(self.handle, self.rank, action, part)
                    }
                }
            };
            region::split(piece, action.unit(), &mut find, each)?.map_err(unattached)?;
        }
        stats::DIRECT.add(sender.is_none().into());
        Ok(())
    }

    /// Carries out a piece at the owner's addresses, which are mapped `distance` from there.
    #[inline(always)]
    unsafe fn direct(
        &self,
        action: Action,
        kernel: Kernel,
        piece: &Piece,
        distance: u64,
    ) -> Result<()> {
        // SAFETY: the promises made to `operate`.
        unsafe {
            if self.hardware_atomics && action.kind.is_atomic() {
                self.in_hardware(action, kernel, piece, distance)
            } else {
                apply_mapped(self.stripes, self.pid, action, kernel, piece, distance)
            }
        }
    }

    unsafe fn in_hardware(
        &self,
        action: Action,
        kernel: Kernel,
        piece: &Piece,
        distance: u64,
    ) -> Result<()> {
        let mut cutter = piece.cut(action.unit());
        while let Some(element) = cutter.take(action.unit()) {
            // SAFETY: the promises made to `operate`. Mappings agree in their low bits, so every
            // rank makes the same choice for an element.
            unsafe {
                if atomicity::fits_hardware(element.target.start, element.len) {
                    atomicity::in_hardware(action, kernel, &element.shifted(distance));
                } else {
                    apply_mapped(self.stripes, self.pid, action, kernel, &element, distance)?;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn sender(&self) -> Result<Sender<'static>> {
        Outbound::to(self.owner)?.sender()
    }

    /// Completes this process's operations on the part: all of them, or if not `remotely`, only
    /// those that fetch. Stores to mapped memory still need a fence.
    #[inline(always)]
    pub fn complete(&self, remotely: bool) -> Result<()> {
        match self.lane() {
            Some(lane) => lane.complete(self.handle, self.rank, remotely),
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

    #[inline(always)]
    fn lane(&self) -> Option<&'static Outbound> {
        if self.ringed { self.owner.lane.get().copied() } else { None }
    }
}

/// Carries out a piece at its owner's addresses, which are mapped `distance` from there, under the
/// owner's `stripes` if it is atomic.
///
/// # Safety
///
/// As for [`apply::piece`], once the piece is moved by `distance`.
#[inline(always)]
pub(crate) unsafe fn apply_mapped(
    stripes: &Stripes,
    pid: u32,
    action: Action,
    kernel: Kernel,
    piece: &Piece,
    distance: u64,
) -> Result<()> {
    let run = |part: &Piece| {
        // SAFETY: the caller's promise, passed on.
        unsafe { apply::piece(action, kernel, &part.shifted(distance)) };
        Ok(())
    };
    if action.kind.is_atomic() { stripes.each(pid, piece, action.unit(), run) } else { run(piece) }
}
