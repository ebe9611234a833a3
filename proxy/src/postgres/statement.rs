//! A statement as the client sent it. Its parameters are decoded only when asked for.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::frames::take_string;

#[derive(Clone, Debug)]
pub struct Statement {
    /// Counts up from 1 on each connection, and ties an event to its gate.
    pub number: u64,
    pub source: Source,
    /// The Bind message from its format codes on. Empty for a simple query.
    pub(super) bind: Bytes,
    pub(super) types: Arc<[u32]>,
    /// The most rows that its Execute asked for, or 0 for all.
    pub(super) row_limit: u32,
    pub(super) is_suspended: bool,
    pub(super) has_unread_parameters: bool,
    pub(super) sqlstate: Option<[u8; 5]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Sql(Arc<str>),
    /// A name that no Parse gave. The SQL command `PREPARE` makes such statements.
    Prepared(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter<'a> {
    Null,
    Text(&'a [u8]),
    /// `type_oid` is 0 where the client let the server infer it and never asked.
    Binary {
        type_oid: u32,
        bytes: &'a [u8],
    },
}

impl Statement {
    pub(super) fn sql(&self) -> Option<&Arc<str>> {
        if let Source::Sql(sql) = &self.source { Some(sql) } else { None }
    }

    /// Whether it stopped at the client's limit on rows. If so, its outcome's row count is only a lower bound.
    pub fn is_suspended(&self) -> bool {
        self.is_suspended
    }

    /// Whether its parameters came to over 8 MiB, so that [`Self::parameters`] has none of them.
    pub fn has_unread_parameters(&self) -> bool {
        self.has_unread_parameters
    }

    /// Its error code, if it failed itself. A statement that failed only because its batch did has none.
    pub fn sqlstate(&self) -> Option<&str> {
        str::from_utf8(self.sqlstate.as_ref()?).ok()
    }

    /// The values of `$1`, `$2` and so on. A malformed Bind has none.
    pub fn parameters(&self) -> Vec<Parameter<'_>> {
        self.decode_parameters().unwrap_or_default().0
    }

    /// The parameters as a Bind has them, with their formats and their count.
    pub(super) fn parameter_bytes(&self) -> &[u8] {
        self.decode_parameters().map_or(&[0; 4], |(_, rest)| &self.bind[..self.bind.len() - rest])
    }

    /// Also returns how many bytes follow them.
    fn decode_parameters(&self) -> Option<(Vec<Parameter<'_>>, usize)> {
        let mut body = &self.bind[..];
        let format_count = usize::from(body.try_get_u16().ok()?);
        let formats = body.split_off(..format_count * 2)?;
        let parameters = (0..usize::from(body.try_get_u16().ok()?))
            .map(|index| {
                let Ok(length) = usize::try_from(body.try_get_i32().ok()?) else {
                    return Some(Parameter::Null);
                };
                let bytes = body.split_off(..length)?;
                // A single format code applies to every parameter.
                let slot = if format_count == 1 { 0 } else { index };
                Some(match formats.get(slot * 2 + 1) {
                    Some(1) => Parameter::Binary { type_oid: self.types.get(index).copied().unwrap_or(0), bytes },
                    _ => Parameter::Text(bytes),
                })
            })
            .collect::<Option<_>>()?;
        Some((parameters, body.len()))
    }
}

/// What a Parse message defined.
#[derive(Clone, Debug)]
pub(super) struct Prepared {
    /// `None` if the text is too long or not UTF-8.
    pub sql: Option<Arc<str>>,
    pub types: Arc<[u32]>,
}

impl Prepared {
    /// Decodes what follows the name in a Parse message.
    pub fn decode(mut body: &[u8]) -> Self {
        Self { sql: take_sql(&mut body), types: decode_types(body) }
    }
}

pub(super) fn take_sql(body: &mut &[u8]) -> Option<Arc<str>> {
    Some(str::from_utf8(take_string(body)?).ok()?.into())
}

/// Decodes a counted list of type oids. The count is not trusted.
pub(super) fn decode_types(body: &[u8]) -> Arc<[u32]> {
    let (oids, _) = body.get(2..).unwrap_or_default().as_chunks();
    oids.iter().copied().map(u32::from_be_bytes).collect()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transaction {
    #[default]
    Idle,
    Open,
    Failed,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(bind: &'static [u8]) -> Statement {
        Statement {
            number: 1,
            source: Source::Sql("".into()),
            bind: Bytes::from_static(bind),
            types: Arc::new([23]),
            row_limit: 0,
            is_suspended: false,
            has_unread_parameters: false,
            sqlstate: None,
        }
    }

    #[test]
    fn one_format_code_covers_every_parameter() {
        let statement = bound(b"\0\x01\0\x01\0\x03\0\0\0\x01a\xff\xff\xff\xff\0\0\0\x01b");
        assert_eq!(
            statement.parameters(),
            [
                Parameter::Binary { type_oid: 23, bytes: b"a" },
                Parameter::Null,
                Parameter::Binary { type_oid: 0, bytes: b"b" }
            ]
        );
    }

    #[test]
    fn a_bind_that_lies_about_a_length_has_no_parameters() {
        assert_eq!(bound(b"\0\0\0\x01\x7f\xff\xff\xffa").parameters(), []);
    }
}
