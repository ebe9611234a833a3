//! Finds message boundaries in a byte stream without holding a large message whole.

use bytes::{Buf, BytesMut};

const HEADER: usize = 5;
/// Reads start small, so that idle connections cost little, and grow while they fill the buffer.
const SMALLEST_READ: usize = 8 << 10;
const LARGEST_READ: usize = 128 << 10;

/// A message, or as much of its start as was asked for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Frame<'a> {
    pub tag: u8,
    pub body: &'a [u8],
    pub truncated: bool,
}

/// Bytes go in at the back and leave at the front once scanned, unchanged.
#[derive(Default)]
pub(super) struct Frames {
    buffer: BytesMut,
    scanned: usize,
    /// Where the frame last returned begins.
    latest: usize,
    /// How much of that frame has yet to arrive.
    remainder: usize,
    /// An impossible length was seen, so no more boundaries can be found. The rest is forwarded for the peer to reject.
    lost: bool,
    read_size: usize,
    /// Where the frames begin that are being kept back.
    kept: Option<usize>,
}

impl Frames {
    /// The buffer to read into.
    pub fn space(&mut self) -> &mut BytesMut {
        self.buffer.reserve(self.read_size.max(SMALLEST_READ));
        &mut self.buffer
    }

    /// The next frame, once `wanted(tag)` bytes of its body, or all of it, have arrived.
    pub fn next(&mut self, wanted: impl FnOnce(u8) -> usize) -> Option<Frame<'_>> {
        let passed = self.remainder.min(self.buffer.len() - self.scanned);
        self.scanned += passed;
        self.remainder -= passed;
        if self.lost {
            self.scanned = self.buffer.len();
        }
        let ([tag, length @ ..], rest) = self.buffer[self.scanned..].split_first_chunk::<HEADER>()?;
        let Some(length) = usize::try_from(i32::from_be_bytes(*length)).ok().and_then(|n| n.checked_sub(4)) else {
            self.lost = true;
            self.scanned = self.buffer.len();
            return None;
        };
        let body = rest.get(..length.min(wanted(*tag)))?;
        self.latest = self.scanned;
        self.scanned += HEADER + body.len();
        self.remainder = length - body.len();
        Some(Frame { tag: *tag, body, truncated: self.remainder > 0 })
    }

    /// The part of the body that [`Self::next`] last returned.
    pub fn latest_body(&self) -> &[u8] {
        &self.buffer[self.latest + HEADER..self.scanned]
    }

    /// Cuts the frame last returned out of the stream. It must have been returned whole.
    pub fn cut_latest(&mut self) {
        let after = self.buffer.split_off(self.scanned);
        self.buffer.truncate(self.latest);
        self.buffer.extend_from_slice(&after);
        self.scanned = self.latest;
    }

    /// Keeps back the frame last returned, and all that follow, until [`Self::release`].
    pub fn keep_from_latest(&mut self) {
        self.kept = Some(self.latest);
    }

    /// How many bytes are being kept back.
    pub fn kept(&self) -> Option<usize> {
        self.kept.map(|start| self.scanned - start)
    }

    /// Returns the frames that were kept back, up to the one last returned.
    pub fn release(&mut self) -> &mut [u8] {
        &mut self.buffer[self.kept.take().unwrap_or(self.latest)..self.latest]
    }

    /// Everything that is ready to be forwarded.
    pub fn scanned(&self) -> &[u8] {
        &self.buffer[..self.kept.unwrap_or(self.scanned)]
    }

    /// Everything ahead of the frame last returned.
    pub fn before_latest(&self) -> &[u8] {
        &self.buffer[..self.latest]
    }

    /// Everything, even a frame that is cut short by the end of the stream.
    pub fn all(&self) -> &[u8] {
        &self.buffer
    }

    pub fn forwarded(&mut self, count: usize) {
        self.buffer.advance(count);
        self.scanned -= count;
        self.latest = self.latest.saturating_sub(count);
        self.kept = self.kept.map(|start| start - count);
        self.read_size = (count * 2).min(LARGEST_READ);
    }
}

pub(super) fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// Takes a NUL-terminated string off the front of `body`.
pub(super) fn take_string<'a>(body: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = body.iter().position(|&byte| byte == 0)?;
    Some(&body.split_off(..=end)?[..end])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    type Seen = (u8, Vec<u8>);

    /// Returns the frames seen, the bytes forwarded and the most that was ever buffered.
    fn scan(stream: &[u8], chunk: usize, wanted: usize) -> (Vec<Seen>, Vec<u8>, usize) {
        let (mut frames, mut seen, mut out, mut most) = (Frames::default(), vec![], vec![], 0);
        for piece in stream.chunks(chunk) {
            frames.space().extend_from_slice(piece);
            most = most.max(frames.all().len());
            while let Some(frame) = frames.next(|_| wanted) {
                seen.push((frame.tag, frame.body.to_vec()));
            }
            out.extend(frames.scanned());
            frames.forwarded(frames.scanned().len());
        }
        out.extend(frames.all());
        (seen, out, most)
    }

    proptest! {
        #![proptest_config(crate::fuzz_support::seeded())]

        #[test]
        fn any_split_gives_the_same_frames(
            messages in prop::collection::vec((any::<u8>(), prop::collection::vec(any::<u8>(), 0..40)), 0..20),
            chunk in 1..64usize,
            wanted in 0..50usize,
        ) {
            let stream: Vec<u8> = messages.iter().flat_map(|(tag, body)| message(*tag, body)).collect();
            let expected: Vec<_> = messages.iter().map(|(tag, body)| (*tag, body[..body.len().min(wanted)].to_vec())).collect();
            let (seen, out, _) = scan(&stream, chunk, wanted);
            prop_assert_eq!(seen, expected);
            prop_assert_eq!(out, stream);
        }

        #[test]
        fn noise_is_forwarded_unchanged(stream in prop::collection::vec(any::<u8>(), 0..300), chunk in 1..64usize) {
            prop_assert_eq!(scan(&stream, chunk, 16).1, stream);
        }
    }

    #[test]
    fn a_huge_row_is_never_held_whole() {
        let (seen, _, most) = scan(&message(b'D', &vec![7; 4 << 20]), 1000, 0);
        assert_eq!((seen.len(), most), (1, 1000));
    }

    #[test]
    fn a_frame_can_be_cut_out() {
        let mut frames = Frames::default();
        frames.space().extend([message(b'a', b"1"), message(b'b', b"22"), message(b'c', b"")].concat());
        while let Some(frame) = frames.next(|_| 9) {
            if frame.tag == b'b' {
                frames.cut_latest();
            }
        }
        assert_eq!(frames.scanned(), [message(b'a', b"1"), message(b'c', b"")].concat());
    }
}
