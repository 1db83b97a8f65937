//! A test that a board can run alone: the firmware plays its own host, with the core's origin engine.

use farside_core::collective::Tag;
use farside_core::engine::{Batch, Control, Notice, Origin};
use farside_core::lock::LockKind;
use farside_core::transfer::{Action, Blocks, Piece};
use farside_core::window::Handle;
use farside_core::wire::{Reason, Writer};
use farside_core::{Element, Op};

use crate::host::Rings;
use crate::registers::{Attach, Command, Status, WindowState};
use crate::{Board, Build, Running};

/// The bytes of window memory that the test needs.
pub const WINDOW: usize = 4096;

/// Runs each check on a device that has started and has two rings, and tells `report` its name and
/// whether it passed.
pub fn run<B: Build, const RINGS: usize, const WINDOWS: usize, const LOCKS: usize>(
    device: &mut Running<'_, B, RINGS, WINDOWS, LOCKS>,
    board: &mut impl Board,
    mut report: impl FnMut(&'static str, bool),
) {
    let (memory, map) = (device.memory, Running::<B, RINGS, WINDOWS, LOCKS>::MAP);
    let mut poll = || while device.poll(board, &mut ()) {};
    let host = |index| {
        let rings = Rings::new(memory, map, index, 1)?;
        Some(Host { rings, origin: Origin::new(), window: Handle(0) })
    };
    let hosts = host(0).zip(host(1)).and_then(|(mut first, mut second)| {
        for host in [&first, &second] {
            host.command(&mut poll, Command::Attach, &[Attach::VERSIONS, 1])?;
        }
        let place = [map.window_memory() as u32, WINDOW as u32, 0, 2];
        first.window = Handle(first.command(&mut poll, Command::Place, &place)?);
        second.window = first.window;
        Some([first, second])
    });
    report("attach_and_place", hosts.is_some());
    let Some(hosts) = hosts else { return };

    let base = memory.at(map.window_memory());
    // SAFETY: the device has accepted the window, so the map fits the memory, which outlasts it.
    let state = unsafe { memory.block(map.state(hosts[0].window)) };
    let mut bench = Bench { hosts, poll: &mut poll, base, state };
    macro_rules! checks {
        ($($name:ident)*) => {$(
            // SAFETY: the window lies in the memory, and the device is not running.
            unsafe { base.write_bytes(0, WINDOW) };
            report(stringify!($name), bench.$name() == Some(true));
        )*};
    }
    checks!(puts_and_gets_at_every_alignment transfers_wrap_around_the_rings strided_blocks);
    checks!(accumulates compare_and_swap a_refusal_writes_nothing locks_queue signals_are_counted);
    let detached =
        bench.hosts.iter().all(|h| h.command(bench.poll, Command::Detach, &[]).is_some());
    report("detach", detached && bench.hosts[0].rings.check().is_err());
}

struct Host {
    rings: Rings,
    origin: Origin<1>,
    window: Handle,
}

impl Host {
    fn command(&self, poll: &mut dyn FnMut(), command: Command, arguments: &[u32]) -> Option<u32> {
        self.rings.post(command, arguments);
        poll();
        let (status, result) = self.rings.outcome()?;
        (status == Some(Status::Done)).then_some(result)
    }
}

struct Bench<'a> {
    hosts: [Host; 2],
    poll: &'a mut dyn FnMut(),
    base: *mut u8,
    state: &'a WindowState,
}

/// The least `RECORD_BYTES`, so that it suits every build.
const BATCH: usize = 192;

impl Bench<'_> {
    /// Sends the batch that `fill` makes from host `who`, and gives the first notice, if any.
    fn exchange(
        &mut self,
        who: usize,
        fill: impl FnOnce(&mut Origin<1>, &mut Batch<'_>, Handle),
    ) -> Option<Option<Notice>> {
        let (Host { rings, origin, window }, mut buffer) = (&mut self.hosts[who], [0; BATCH]);
        let mut batch = Batch { requests: Writer::new(&mut buffer, 0), reply_room: 0 };
        fill(origin, &mut batch, *window);
        let len = batch.requests.written();
        // SAFETY: both spans lie in the buffer.
        let len = unsafe {
            rings.send([(buffer.as_ptr(), len)]).ok().filter(|&sent| sent == len)?;
            (self.poll)();
            rings.receive([(buffer.as_mut_ptr(), BATCH)]).ok()?
        };
        let mut first = None;
        origin.receive(&buffer[..len], &(), |_, notice| first = first.or(Some(notice))).ok()?;
        Some(first)
    }

    fn control(&mut self, who: usize, controls: &[Control]) -> Option<Option<Notice>> {
        self.exchange(who, |_, batch, window| {
            controls.iter().for_each(|&control| _ = batch.control(window, control));
        })
    }

    /// Carries out a piece whose buffers the caller holds, and gives why it was refused.
    fn operate(&mut self, action: Action, piece: Piece) -> Option<Reason> {
        let (mut cutter, mut first) = (piece.cut(action.unit()), true);
        while cutter.next_byte().is_some() {
            let notice = self.exchange(0, |origin, batch, window| {
                // SAFETY: every caller's buffers outlast this call, which receives the reply.
                unsafe { origin.send(batch, window, action, &mut cutter, first, &()) };
            })?;
            if let Some(Notice::Refused(refused)) = notice {
                return Some(refused.0.reason);
            }
            first = false;
        }
        Some(Reason::None)
    }

    fn block(
        &mut self,
        action: Action,
        at: usize,
        operands: &[u8],
        result: &mut [u8],
    ) -> Option<()> {
        let len = if action.kind.fetches() { result.len() } else { operands.len() };
        let piece =
            Piece::contiguous(at as u64, len as u64, operands.as_ptr(), result.as_mut_ptr());
        (self.operate(action, piece)? == Reason::None).then_some(())
    }

    fn holds(&self, at: usize, bytes: &[u8]) -> bool {
        // SAFETY: the checks stay inside the window, and the device is not running.
        unsafe { core::slice::from_raw_parts(self.base.add(at), bytes.len()) == bytes }
    }

    fn puts_and_gets_at_every_alignment(&mut self) -> Option<bool> {
        let mut right = true;
        for (at, len) in (8..16).flat_map(|at| (1..=72).rev().map(move |len| (at, len))) {
            let data: [u8; 72] = core::array::from_fn(|i| (i + len) as u8);
            let mut back = [0; 72];
            self.block(Action::PUT, 0, &[0; 96], &mut [])?;
            self.block(Action::PUT, at, &data[..len], &mut [])?;
            self.block(Action::GET, at, &[], &mut back[..len])?;
            right &= self.holds(at - 1, &[0]) && self.holds(at + len, &[0]);
            right &= self.holds(at, &data[..len]) && back[..len] == data[..len];
        }
        Some(right)
    }

    fn transfers_wrap_around_the_rings(&mut self) -> Option<bool> {
        (0..128).try_fold(true, |right, lap| {
            let data: [u8; 1000] = core::array::from_fn(|i| (i * 7 + lap) as u8);
            let mut back = [0; 1000];
            self.block(Action::PUT, lap * 8, &data, &mut [])?;
            self.block(Action::GET, lap * 8, &[], &mut back)?;
            Some(right && back == data)
        })
    }

    fn strided_blocks(&mut self) -> Option<bool> {
        let data = [1u32, 2, 3];
        let piece = Piece::contiguous(0, 4, data.as_ptr().cast(), core::ptr::null_mut());
        let backward = Piece { count: 3, target: Blocks { start: 16, stride: -8 }, ..piece };
        self.operate(Action::PUT, backward)?;
        self.operate(Action::accumulate(Op::Prod, Element::U32).ok()?, backward)?;
        Some(self.holds(0, bytemuck::bytes_of(&[9u32, 0, 4, 0, 1])))
    }

    fn accumulates(&mut self) -> Option<bool> {
        let (old, new) = (-0x1_8000_0001i64, 0x2_ffff_ffffi64);
        let expected = [
            (Op::Max, new),
            (Op::Min, old),
            (Op::Sum, old + new),
            (Op::Prod, old.wrapping_mul(new)),
            (Op::Land, 1),
            (Op::Band, old & new),
            (Op::Lor, 1),
            (Op::Bor, old | new),
            (Op::Lxor, 0),
            (Op::Bxor, old ^ new),
            (Op::Replace, new),
            (Op::NoOp, old),
        ];
        let mut right = true;
        for ((op, value), at) in expected.iter().flat_map(|case| [0, 1, 4].map(|at| (case, at))) {
            let (action, mut fetched) =
                (Action::get_accumulate(*op, Element::I64).ok()?, [0i64; 3]);
            self.block(Action::PUT, at, bytemuck::bytes_of(&[old; 3]), &mut [])?;
            let result = bytemuck::bytes_of_mut(&mut fetched);
            self.block(action, at, bytemuck::bytes_of(&[new; 3]), result)?;
            right &= fetched == [old; 3] && self.holds(at, bytemuck::bytes_of(&[*value; 3]));
        }
        Some(right)
    }

    fn compare_and_swap(&mut self) -> Option<bool> {
        let action = Action::compare_and_swap(Element::U64).ok()?;
        let mut swap = |at, new: u64, expected: u64| {
            let mut old = [0; 8];
            self.block(action, at, bytemuck::bytes_of(&[new, expected]), &mut old)?;
            Some(u64::from_ne_bytes(old))
        };
        [8, 19].into_iter().try_fold(true, |right, at| {
            let olds =
                [swap(at, 1 << 40, 0)?, swap(at, 7, 0)?, swap(at, 9, 1 << 40)?, swap(at, 0, 1)?];
            Some(right && olds == [0, 1 << 40, 1 << 40, 9])
        })
    }

    fn a_refusal_writes_nothing(&mut self) -> Option<bool> {
        let data = [1u8; 8];
        // On a 32-bit core, the last two must not be taken for small offsets.
        let refused = [WINDOW as u64 - 4, 1 << 32, u64::MAX - 3].map(|at| {
            self.operate(
                Action::PUT,
                Piece::contiguous(at, 8, data.as_ptr(), core::ptr::null_mut()),
            )
        });
        Some(refused == [Some(Reason::OutOfRange); 3] && self.holds(0, &[0; WINDOW]))
    }

    fn locks_queue(&mut self) -> Option<bool> {
        let lock = [Control::Lock(LockKind::Exclusive), Control::Flush];
        let unlock = [Control::Unlock, Control::Flush];
        let notices = [
            self.control(0, &lock)?,
            self.control(1, &lock)?,
            self.control(1, &[])?,
            self.control(0, &unlock)?,
            self.control(1, &[])?,
            self.control(1, &unlock)?,
        ];
        use Notice::{Dropped, Flushed, Granted};
        Some(matches!(
            notices,
            [Some(Flushed), Some(Dropped), None, Some(Flushed), Some(Granted), Some(Flushed)]
        ))
    }

    fn signals_are_counted(&mut self) -> Option<bool> {
        for tag in [Tag::Complete, Tag::Fence, Tag::Complete] {
            self.exchange(1, |_, batch, window| _ = batch.signal(window, tag, 1, &[0]))?;
        }
        let WindowState { completes, fences: [outer, inner], .. } = self.state;
        Some([completes.get(), outer[0].get(), inner[0].get()] == [2, 1, 0])
    }
}
