//! Requests into the target engine, from three origins that share its windows and locks.

use farside_core::engine::{Lock, Session};
use farside_core::transfer::Piece;
use farside_core::wire::Writer;

use crate::input::Input;
use crate::requests::request;
use crate::windows::{Checked, HANDLES, bounds};

#[derive(Default)]
struct Link {
    session: Session<Vec<Lock>>,
    unserved: Vec<u8>,
}

/// No request reaches outside its window or its buffers, and none breaks a lock or fills the memory.
pub fn fuzz(data: &[u8]) {
    let (input, windows) = (&mut Input(data), Checked::new());
    let mut links = <[Link; 3]>::default();
    while !input.is_spent() {
        let link = &mut links[input.below(3)];
        for _ in 0..input.below(4) {
            link.unserved.extend(request(input, &HANDLES));
        }
        match input.below(64) {
            63 => link.unserved.extend(input.some_bytes(256)),
            62 => windows.parts[input.below(4)].freed.set(true),
            61 => windows.parts[2].detached.set(input.byte()),
            // The rest of a request that is too long may never come.
            56..61 => *link = Link::default(),
            _ => {}
        }
        if link.serve(&windows, input).is_err() {
            *link = Link::default();
        }
        assert!(link.session.locked().count() <= 2 * HANDLES.len(), "tickets pile up");
    }
}

impl Link {
    fn serve(
        &mut self,
        windows: &Checked,
        input: &mut Input<'_>,
    ) -> Result<(), farside_core::Error> {
        let all = self.unserved.len();
        let len = if input.once_in(4) { input.below(all.min(u16::MAX.into()) + 1) } else { all };
        if input.once_in(2) {
            let words = self.unserved[..len].as_chunks().0.iter();
            let words: Vec<_> = words.map(|&word| u64::from_ne_bytes(word)).collect();
            windows.buffers.set(None);
            if self.session.serve_short(windows, &words, &mut [0; 3], &())?.is_some() {
                self.unserved.drain(..8 * words.len());
                return Ok(());
            }
        }

        // Buffers of their own, whose ends AddressSanitizer guards.
        let requests = self.unserved[..len].to_vec();
        let mut replies = vec![0; if input.once_in(4) { input.below(128) } else { 2048 }];
        windows.buffers.set(Some([bounds(&requests), bounds(&replies)]));
        let served =
            self.session.serve(windows, &requests, &mut Writer::new(&mut replies, 0), &())?;
        self.unserved.drain(..served);

        // An adapter may move a stream's bytes itself.
        if let Some(stream) = self.session.stream()
            && let Some((window, next)) = stream.next(windows)?
        {
            let (len, nowhere) = (next.end - next.start, std::ptr::null_mut());
            assert!(window.holds(&Piece::contiguous(next.start, len, nowhere, nowhere)));
            if !stream.kind().is_atomic() && input.once_in(2) {
                stream.advance(len);
            }
        }
        Ok(())
    }
}
