//! The four codecs of record batches, read up to a limit.

use std::io::Read;

use bytes::{Buf, Bytes};

/// A batch is about a megabyte at most, and few compress this well.
const LONGEST_PLAIN: usize = 64 << 20;
/// The Java client wraps snappy blocks in the framing of the xerial library.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";

pub(crate) fn decompress(codec: i16, data: Bytes) -> Option<Bytes> {
    match codec {
        0 => Some(data),
        1 => read(flate2::read::MultiGzDecoder::new(&data[..])),
        2 => snappy(&data),
        3 => read(lz4_flex::frame::FrameDecoder::new(&data[..])),
        4 => read(ruzstd::decoding::StreamingDecoder::new(&data[..]).ok()?),
        _ => None,
    }
}

fn read(decoder: impl Read) -> Option<Bytes> {
    let mut plain = vec![];
    (decoder.take(LONGEST_PLAIN as u64).read_to_end(&mut plain).ok()? < LONGEST_PLAIN).then(|| plain.into())
}

fn snappy(data: &[u8]) -> Option<Bytes> {
    let mut plain = vec![];
    let mut append = |block: &[u8]| {
        // A block cannot expand more than about 21 times, whatever it claims.
        let length = snap::raw::decompress_len(block).ok().filter(|length| *length <= block.len() * 32)?;
        if plain.len() + length > LONGEST_PLAIN {
            return None;
        }
        plain.extend(snap::raw::Decoder::new().decompress_vec(block).ok()?);
        Some(())
    };
    match data.strip_prefix(XERIAL_MAGIC) {
        None => append(data)?,
        Some(framed) => {
            let mut blocks = framed.get(8..)?;
            while let Ok(length) = blocks.try_get_u32() {
                append(blocks.split_off(..length as usize)?)?;
            }
        }
    }
    Some(plain.into())
}
