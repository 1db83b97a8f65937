//! virtio-net as smoltcp's Ethernet device, in static memory.

use core::ptr::{NonNull, with_exposed_provenance_mut};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use virtio_drivers::device::net::VirtIONetRaw;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceType, Transport};
use virtio_drivers::{BufferDirection, Hal, PAGE_SIZE, PhysAddr};

/// The frames in each queue.
const QUEUE: usize = 32;
const MTU: usize = 1514;
/// A frame behind virtio's header.
type Frame = [u8; 1536];

type Raw = VirtIONetRaw<Identity, MmioTransport<'static>, QUEUE>;

/// Frames that are lent to the device.
struct Lent {
    frames: [Frame; QUEUE],
    /// The frame that each token stands for, and how many of its bytes were lent.
    by_token: [(usize, usize); QUEUE],
}

/// The network device.
pub struct Ethernet {
    raw: Raw,
    incoming: &'static mut Lent,
    outgoing: &'static mut Lent,
    /// A bit for each outgoing frame that the device has.
    sending: u32,
    /// The incoming frame that smoltcp was last shown.
    shown: Option<usize>,
}

impl Ethernet {
    /// The first network device among the virtio `slots`.
    ///
    /// # Safety
    ///
    /// Each is the address of a virtio MMIO transport, and this is called once.
    pub unsafe fn find(slots: impl Iterator<Item = usize>) -> Option<Self> {
        static mut LENT: [Lent; 2] =
            [const { Lent { frames: [[0; _]; _], by_token: [(0, 0); _] } }; 2];
        let lent = &raw mut LENT;
        // SAFETY: this is the only reference that is ever made.
        let [incoming, outgoing] = unsafe { &mut *lent };
        let transport = slots
            .filter_map(|slot| NonNull::new(with_exposed_provenance_mut(slot)))
            // SAFETY: the caller vouches for the slots.
            .filter_map(|header| unsafe { MmioTransport::new(header, 0x200) }.ok())
            .find(|transport| transport.device_type() == DeviceType::Network)?;
        let raw = VirtIONetRaw::new(transport).ok()?;
        let mut ethernet = Self { raw, incoming, outgoing, sending: 0, shown: None };
        (0..QUEUE).try_for_each(|frame| ethernet.lend(frame))?;
        Some(ethernet)
    }

    /// Its Ethernet address.
    pub fn mac(&self) -> [u8; 6] {
        self.raw.mac_address()
    }

    fn lend(&mut self, frame: usize) -> Option<()> {
        // SAFETY: the frame is static, and is left alone until the device gives it back.
        let token = unsafe { self.raw.receive_begin(&mut self.incoming.frames[frame]) }.ok()?;
        self.incoming.by_token[usize::from(token)] = (frame, size_of::<Frame>());
        Some(())
    }

    /// Takes back the frames that have been sent, and says whether there is one to fill.
    fn reclaim(&mut self) -> bool {
        while let Some(token) = self.raw.poll_transmit() {
            let (frame, len) = self.outgoing.by_token[usize::from(token)];
            // SAFETY: these are the bytes that were lent under this token.
            let _ =
                unsafe { self.raw.transmit_complete(token, &self.outgoing.frames[frame][..len]) };
            self.sending &= !(1 << frame);
        }
        self.sending != u32::MAX
    }
}

impl phy::Device for Ethernet {
    type RxToken<'a> = Received<'a>;
    type TxToken<'a> = Sender<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Received<'_>, Sender<'_>)> {
        if let Some(frame) = self.shown.take() {
            self.lend(frame)?;
        }
        // Before the look, so that a frame which comes after it interrupts again.
        self.raw.ack_interrupt();
        let token = self.reclaim().then(|| self.raw.poll_receive())??;
        let (frame, _) = self.incoming.by_token[usize::from(token)];
        self.shown = Some(frame);
        let frame = &mut self.incoming.frames[frame];
        // SAFETY: this is the frame that was lent under this token.
        let (header, len) = unsafe { self.raw.receive_complete(token, frame) }.ok()?;
        let sender = Sender(&mut self.raw, self.outgoing, &mut self.sending);
        Some((Received(frame.get(header..header + len)?), sender))
    }

    fn transmit(&mut self, _: Instant) -> Option<Sender<'_>> {
        self.reclaim().then_some(Sender(&mut self.raw, self.outgoing, &mut self.sending))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ethernet, MTU);
        capabilities
    }
}

/// A frame that has come.
pub struct Received<'a>(&'a [u8]);

impl phy::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

/// Leave to send one frame.
pub struct Sender<'a>(&'a mut Raw, &'a mut Lent, &'a mut u32);

impl phy::TxToken for Sender<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let Self(raw, lent, sending) = self;
        let index = sending.trailing_ones() as usize;
        let frame = &mut lent.frames[index];
        let header = raw.fill_buffer_header(frame).expect("a frame holds a header");
        let outcome = fill(&mut frame[header..header + len]);
        // SAFETY: the frame is static, and is left alone until the device gives it back. One that
        // cannot be sent is lost, as on any Ethernet.
        if let Ok(token) = unsafe { raw.transmit_begin(&frame[..header + len]) } {
            lent.by_token[usize::from(token)] = (index, header + len);
            *sending |= 1 << index;
        }
        outcome
    }
}

/// A machine whose devices see the core's own addresses.
pub struct Identity;

// SAFETY: each page is zeroed at the start, aligned, and handed out once.
unsafe impl Hal for Identity {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        /// Two for each queue.
        const PAGES: usize = 4;
        #[repr(C, align(4096))]
        struct Page([u8; PAGE_SIZE]);
        static mut POOL: [Page; PAGES] = [const { Page([0; _]) }; _];
        static TAKEN: AtomicUsize = AtomicUsize::new(0);

        // Relaxed: there is one core.
        let first = TAKEN.fetch_add(pages, Relaxed);
        let page = (&raw mut POOL).cast::<Page>().wrapping_add(first).cast::<u8>();
        // Address 0 is the driver's word for failure.
        let page = NonNull::new(page).filter(|_| first + pages <= PAGES);
        page.map_or((0, NonNull::dangling()), |page| (page.addr().get() as PhysAddr, page))
    }

    // The queues last until a reset.
    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(address: PhysAddr, _: usize) -> NonNull<u8> {
        NonNull::new(with_exposed_provenance_mut(address as usize)).expect("no device lies at 0")
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        buffer.expose_provenance().get() as PhysAddr
    }

    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}
