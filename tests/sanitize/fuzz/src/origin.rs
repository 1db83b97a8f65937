//! Replies into the origin engine: a real target's, which are cut anywhere and may be damaged.

use farside_core::Error;
use farside_core::engine::{Batch, Control, FixedSession, Notice, Origin, Outgoing, Pass, Sent};
use farside_core::lock::LockKind;
use farside_core::transfer::{Blocks, Kind, Piece};
use farside_core::window::Handle;
use farside_core::wire::Writer;

use crate::input::Input;
use crate::requests::action;
use crate::windows::{Checked, HANDLES};

/// What lies around a result's blocks.
const UNTOUCHED: u8 = 0xa5;

#[derive(Default)]
struct Link {
    origin: Origin<4>,
    session: FixedSession<2>,
    requests: Vec<u8>,
    replies: Vec<u8>,
    /// Whether the replies have been tampered with.
    damaged: bool,
}

/// No reply writes outside the blocks of a result, and those of an honest target are all accepted.
pub fn fuzz(data: &[u8]) {
    let (input, windows, mut link) = (&mut Input(data), Checked::new(), Link::default());
    // Each result's buffer, its blocks' length, and their stride.
    let mut results: Vec<(Vec<u8>, usize, usize)> = Vec::new();
    let mut outcome = Ok(());
    while !input.is_spent() && outcome.is_ok() {
        outcome = link.operate(&windows, input, &mut results);
    }
    if !link.damaged {
        outcome.and_then(|()| link.exchange(&windows, &mut Input(&[]))).expect("an honest target");
        assert_eq!((link.origin.fetching(), &link.replies[..]), (0, &[][..]));
    }
    for (buffer, len, stride) in results {
        let mut gaps = buffer.chunks(stride).flat_map(|block| &block[len..]);
        assert!(gaps.all(|&byte| byte == UNTOUCHED), "a reply was written between blocks");
    }
}

impl Link {
    fn operate(
        &mut self,
        windows: &Checked,
        input: &mut Input<'_>,
        results: &mut Vec<(Vec<u8>, usize, usize)>,
    ) -> Result<(), Error> {
        let (window, action) = (Handle(input.pick(&HANDLES)), action(input));
        let mut buffer = vec![0; Batch::MIN + input.below(200)];
        let (elements, count) = match action.kind {
            Kind::CompareAndSwap => (1, 1),
            _ => (input.below(40) + 1, input.pick(&[1, 1, 2, 5])),
        };
        let len = elements * action.unit() as usize;
        let (operands, stride) = (vec![input.byte(); 2 * len * count], len + 1 + input.below(8));
        let mut result = vec![UNTOUCHED; stride * count];
        let piece = Piece {
            len: len as u64,
            count: count as u64,
            target: Blocks { start: input.number(200), stride: input.signed(64) },
            origin: Blocks::packed(operands.as_ptr(), len as u64),
            result: Blocks::packed(result.as_mut_ptr(), stride as u64),
        };
        results.push((result, len, stride));

        let mut outgoing =
            Outgoing::new(window, action).streaming_from(input.pick(&[u64::MAX, 16]));
        for &pass in Pass::all(input.once_in(2)) {
            let mut cutter = piece.cut(action.unit());
            loop {
                let mut batch = Batch { requests: Writer::new(&mut buffer, 0), reply_room: 0 };
                // SAFETY: the operands outlive this call, and the results the link.
                let sent =
                    unsafe { outgoing.send(pass, &mut cutter, &mut self.origin, &mut batch, &()) };
                if sent == Sent::All && input.once_in(4) {
                    batch.control(window, input.pick(&[Control::Probe, Control::Unlock]));
                    batch.control(Handle(3), Control::Flush);
                }
                let written = batch.requests.written();
                self.requests.extend(&buffer[..written]);
                match sent {
                    Sent::All => break,
                    Sent::Stream(start, len) => {
                        // SAFETY: those are among the operands.
                        self.requests.extend(unsafe { std::slice::from_raw_parts(start, len) })
                    }
                    // A fetch whose reply has been lost keeps its place for good.
                    Sent::Full if written == 0 && self.damaged => return Err(Error::Unproven),
                    Sent::Full => self.exchange(windows, input)?,
                }
            }
        }
        if input.once_in(8) {
            let mut batch = Batch { requests: Writer::new(&mut buffer, 0), reply_room: 0 };
            batch.control(window, Control::Lock(LockKind::Shared));
            batch.control(window, Control::Flush);
            let written = batch.requests.written();
            self.requests.extend(&buffer[..written]);
        }
        if input.once_in(2) { self.exchange(windows, input) } else { Ok(()) }
    }

    /// Has the target serve every request, and the origin take every reply.
    fn exchange(&mut self, windows: &Checked, input: &mut Input<'_>) -> Result<(), Error> {
        let mut replies = Vec::new();
        while !self.requests.is_empty() || self.session.stream().is_some() {
            let mut buffer = [0; 1024];
            let mut writer = Writer::new(&mut buffer, 0);
            let served = self.session.serve(windows, &self.requests, &mut writer, &());
            let (served, written) = (served.expect("an honest origin"), writer.written());
            assert!(served + written != 0, "the target is stuck");
            self.requests.drain(..served);
            replies.extend(&buffer[..written]);
        }
        while input.once_in(8) {
            self.damaged |= input.damage(&mut replies);
        }
        if input.once_in(32) {
            self.damaged = true;
            replies.extend(input.some_bytes(256));
        }
        for arrived in replies.chunks(input.pick(&[usize::MAX, 1, 7, 24, 100])) {
            self.replies.extend(arrived);
            // A buffer of its own, whose end AddressSanitizer guards.
            let taken = self.origin.receive(&self.replies.clone(), &(), describe)?;
            self.replies.drain(..taken);
        }
        Ok(())
    }
}

/// Prints a refusal, whose figures are the peer's.
pub(crate) fn describe(_: Handle, notice: Notice) {
    if let Notice::Refused(refused) = notice {
        assert!(!refused.error(0).to_string().is_empty());
    }
}
