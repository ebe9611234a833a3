//! What the fuzz targets of both protocols share.

use tokio::io::DuplexStream;

use crate::socket::Socket;

/// Splits an input into pieces. Each starts with a byte that has its side in the lowest bit and its length in the rest.
pub(crate) fn pieces(mut input: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    std::iter::from_fn(move || {
        let head = usize::from(*input.split_off_first()?);
        Some((head % 2, input.split_off(..input.len().min(head / 2))?))
    })
}

/// The input that sends both streams, cut and interleaved as `cuts` has it.
#[cfg(test)]
pub(crate) fn script(mut streams: [&[u8]; 2], cuts: &[u8]) -> Vec<u8> {
    let mut input = vec![];
    let mut cuts = cuts.iter().map(|cut| cut % 32).chain([254, 255].into_iter().cycle());
    while let Some(cut) = cuts.next().filter(|_| streams.iter().any(|stream| !stream.is_empty())) {
        let stream = &mut streams[usize::from(cut % 2)];
        let piece = stream.split_off(..stream.len().min(usize::from(cut / 2))).unwrap();
        input.push(piece.len() as u8 * 2 + cut % 2);
        input.extend(piece);
    }
    input
}

#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 500,
        ..Default::default()
    }
}

pub(crate) fn socket_pair() -> (Socket, DuplexStream) {
    let (own, other) = tokio::io::duplex(64 << 20);
    let (reader, writer) = tokio::io::split(own);
    (Socket::plain(reader, writer), other)
}

#[expect(clippy::unwrap_used, reason = "a fuzzer is to stop then")]
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
