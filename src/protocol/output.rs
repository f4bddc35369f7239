//! Bytes waiting to be written. Long runs of zeros are not stored, so a large message costs no memory.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::LazyLock;

pub const LONGEST_PADDING: usize = 128 << 10;
/// Padding longer than this is written from `ZEROS` instead of being copied into the buffer.
const LONGEST_COPIED_PADDING: usize = 4096;
static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; LONGEST_PADDING]);

#[derive(Default)]
pub struct Output {
    pub(super) bytes: Vec<u8>,
    written: usize,
    /// Runs of zeros that belong before an offset of `bytes`: the offset, and how many are left.
    padding: VecDeque<(usize, usize)>,
    padding_bytes: usize,
}

impl Output {
    pub fn waiting_bytes(&self) -> usize {
        self.bytes.len() - self.written + self.padding_bytes
    }

    pub(super) fn pad(&mut self, mut zeros: usize) {
        while zeros > LONGEST_COPIED_PADDING {
            let run = zeros.min(LONGEST_PADDING);
            self.padding.push_back((self.bytes.len(), run));
            (self.padding_bytes, zeros) = (self.padding_bytes + run, zeros - run);
        }
        self.bytes.extend(&ZEROS[..zeros]);
    }

    /// All that is waiting, if it is in one piece.
    pub fn whole(&self) -> Option<&[u8]> {
        self.padding.is_empty().then(|| &self.bytes[self.written..])
    }

    /// The first pieces of what is waiting.
    pub fn pieces(&self) -> [IoSlice<'_>; 32] {
        let (mut pieces, mut from) = ([IoSlice::new(&[]); 32], self.written);
        let runs = self.padding.iter().copied().chain([(self.bytes.len(), 0)]);
        for ((at, zeros), pair) in runs.zip(pieces.chunks_mut(2)) {
            pair.copy_from_slice(&[IoSlice::new(&self.bytes[from..at]), IoSlice::new(&ZEROS[..zeros])]);
            from = at;
        }
        pieces
    }

    /// Forgets this many bytes, which have been written.
    pub fn advance(&mut self, mut count: usize) {
        while let Some((at, zeros)) = self.padding.front_mut() {
            let of_bytes = count.min(*at - self.written);
            let of_zeros = (count - of_bytes).min(*zeros);
            self.written += of_bytes;
            *zeros -= of_zeros;
            self.padding_bytes -= of_zeros;
            count -= of_bytes + of_zeros;
            if *zeros > 0 {
                return;
            }
            self.padding.pop_front();
        }
        self.written += count;
        if self.written == self.bytes.len() {
            self.bytes.clear();
            self.written = 0;
        }
    }
}

#[cfg(test)]
impl Output {
    /// All that is waiting, as a socket gets it that takes this much at a time.
    pub(super) fn written_by(&mut self, socket_bytes: usize) -> Vec<u8> {
        let mut written = Vec::new();
        while self.waiting_bytes() > 0 {
            let before = written.len();
            written.extend(self.pieces().iter().flat_map(|piece| piece.iter()).take(socket_bytes));
            self.advance(written.len() - before);
        }
        written
    }
}
