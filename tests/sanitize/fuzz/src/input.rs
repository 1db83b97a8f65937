//! Reads a fuzzer's bytes as choices, most of them plausible. Past their end every byte is 0.

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_spent(&self) -> bool {
        self.0.is_empty()
    }

    /// At most `len` bytes.
    pub fn bytes(&mut self, len: usize) -> &'a [u8] {
        let front;
        (front, self.0) = self.0.split_at(len.min(self.0.len()));
        front
    }

    /// Fewer than `limit` bytes.
    pub fn some_bytes(&mut self, limit: usize) -> &'a [u8] {
        let len = self.below(limit);
        self.bytes(len)
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        let (mut array, bytes) = ([0; N], self.bytes(N));
        array[..bytes.len()].copy_from_slice(bytes);
        array
    }

    pub fn byte(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    /// `limit` is from 1 to 65,536.
    pub fn below(&mut self, limit: usize) -> usize {
        let wide = if limit > 256 { u16::from_le_bytes(self.array()) } else { self.byte().into() };
        usize::from(wide) % limit
    }

    /// True once in `times`, and never once the input is spent.
    pub fn once_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Usually below `usual`, and otherwise at the edge of some width, or anything.
    pub fn number(&mut self, usual: usize) -> u64 {
        match self.below(32) {
            31 => u64::from_le_bytes(self.array()),
            30 => {
                let edge = self.pick(&[0, 1 << 16, 1 << 30, 1 << 31, 1 << 32, 1 << 48, 1 << 63]);
                u64::wrapping_add_signed(edge, (self.byte() as i8 / 4).into())
            }
            _ => self.below(usual) as u64,
        }
    }

    /// Usually within `usual` of 0.
    pub fn signed(&mut self, usual: usize) -> i64 {
        (self.number(2 * usual) as i64).wrapping_sub(usual as i64)
    }

    /// Overwrites, adds or removes a byte, and says whether that changed anything.
    pub fn damage(&mut self, bytes: &mut Vec<u8>) -> bool {
        let (before, at) = (bytes.clone(), self.below(bytes.len().min(u16::MAX.into()) + 1));
        let byte = if self.once_in(2) { self.byte() } else { self.byte() % 16 };
        match (self.below(8), at < bytes.len()) {
            (6, true) => _ = bytes.remove(at),
            (7, _) | (_, false) => bytes.insert(at, byte),
            _ => bytes[at] = byte,
        }
        *bytes != before
    }

    /// Fewer than `limit` of `words`, with any bytes here and there.
    pub fn text(&mut self, words: &[&str], limit: usize) -> Vec<u8> {
        let mut text = Vec::new();
        for _ in 0..self.below(limit) {
            match self.below(8) {
                7 => text.extend(self.some_bytes(80)),
                6 => text.extend(self.number(300).to_string().bytes()),
                _ => text.extend(self.pick(words).bytes()),
            }
        }
        text
    }
}
