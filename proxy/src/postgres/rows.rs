//! The rows of a result, for a tap that puts them in another order.

use bytes::Buf;

use super::frames::take_string;

/// A whole DataRow message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a>(&'a [u8]);

impl<'a> Row<'a> {
    /// A column's length and bytes, which are equal for equal values and for two NULLs.
    pub fn field(&self, column: usize) -> Option<&'a [u8]> {
        let mut rest = self.0.get(7..)?;
        let mut next = || {
            let length = usize::try_from(i32::from_be_bytes(*rest.first_chunk()?)).unwrap_or(0);
            rest.split_off(..length + 4)
        };
        (0..column).try_for_each(|_| next().map(drop))?;
        next()
    }
}

/// Lets `reorder` rearrange a run of whole DataRow messages in place.
pub(super) fn rearrange(messages: &mut [u8], reorder: impl FnOnce(&mut [Row<'_>])) {
    let mut rest = &*messages;
    let next = || {
        let length = rest.get(1..)?.try_get_u32().ok()? as usize;
        rest.split_off(..=length).map(Row)
    };
    let mut rows: Vec<_> = std::iter::from_fn(next).collect();
    reorder(&mut rows);
    let reordered: Vec<u8> = rows.iter().flat_map(|row| row.0).copied().collect();
    if reordered.len() == messages.len() {
        messages.copy_from_slice(&reordered);
    }
}

/// The column names in a RowDescription.
pub(super) fn column_names(body: &[u8]) -> Vec<String> {
    const REST_OF_FIELD: usize = 18;
    let mut rest = body.get(2..).unwrap_or_default();
    let next = || {
        let name = take_string(&mut rest)?;
        rest.split_off(..REST_OF_FIELD).map(|_| String::from_utf8_lossy(name).into())
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::frames::message;

    #[test]
    fn rows_of_different_sizes_change_places() {
        let (short, long) =
            (message(b'D', b"\0\x02\xff\xff\xff\xff\0\0\0\x01a"), message(b'D', b"\0\x02\0\0\0\x02xy\0\0\0\x01a"));
        let mut messages = [&short[..], &long].concat();
        rearrange(&mut messages, |rows| {
            assert_ne!(rows[0].field(0), rows[1].field(0));
            assert_eq!((rows[0].field(1), rows[1].field(2)), (rows[1].field(1), None));
            rows.reverse();
        });
        assert_eq!(messages, [long, short].concat());
    }
}
