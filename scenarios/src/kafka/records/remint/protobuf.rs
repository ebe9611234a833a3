//! Replaces identities in protobuf. It can be parsed without its schema, but the fields then have no names, so a path
//! is made of field numbers, as in `2.1`.

use cotenant_proxy::kafka::varint::{put_varint, take_varint, take_zigzag};

use super::as_text;
use super::identities::Identities;

const DEEPEST: usize = 16;
/// Field 1 is usually the id, but a small number there may as well be an enum.
const SMALLEST_ID: u64 = 32;
const SECONDS_SINCE_2001: std::ops::Range<u64> = 1_000_000_000..4_000_000_000;

pub struct Message<'a> {
    /// Confluent's framing says which message of the schema this is.
    indexes: &'a [u8],
    fields: Vec<(u64, Field<'a>)>,
}

enum Field<'a> {
    Varint(u64),
    Fixed(&'a [u8]),
    Delimited(&'a [u8]),
}

impl<'a> Message<'a> {
    /// Strict, since other formats can pass for protobuf. Fields must come in order, except that the order may start
    /// again once, as when Go writes the members of oneofs last.
    pub fn parse(bytes: &'a [u8], is_framed: bool) -> Option<Self> {
        let mut rest = bytes;
        for _ in 0..if is_framed { take_zigzag(&mut rest).filter(|count| (0..8).contains(count))? } else { 0 } {
            take_zigzag(&mut rest)?;
        }
        let indexes = &bytes[..bytes.len() - rest.len()];
        let mut fields: Vec<(u64, Field<'_>)> = vec![];
        let mut has_restarted = false;
        while !rest.is_empty() {
            let tag = take_varint(&mut rest).filter(|tag| (1..1 << 16).contains(&(tag >> 3)))?;
            if fields.last().is_some_and(|(last, _)| tag >> 3 < *last) {
                let is_repeat = fields.iter().any(|(number, _)| *number == tag >> 3);
                if is_repeat || std::mem::replace(&mut has_restarted, true) {
                    return None;
                }
            }
            let field = match tag & 7 {
                0 => Field::Varint(take_varint(&mut rest)?),
                1 => Field::Fixed(rest.split_off(..8)?),
                5 => Field::Fixed(rest.split_off(..4)?),
                2 => {
                    let length = usize::try_from(take_varint(&mut rest)?).ok()?;
                    Field::Delimited(rest.split_off(..length)?)
                }
                _ => return None,
            };
            fields.push((tag >> 3, field));
        }
        (!fields.is_empty()).then_some(Self { indexes, fields })
    }

    /// Whether to treat the message as protobuf although it is also valid text. That happens when it starts with a
    /// string in field 1, whose tag is a line feed.
    pub fn is_convincing(&self) -> bool {
        matches!(self.fields.first(), Some((1, Field::Delimited(_))))
    }

    pub fn remint(&self, identities: &mut Identities<'_>) -> Option<Vec<u8>> {
        self.rewrite("", false, identities).or_else(|| self.rewrite("", true, identities))
    }

    /// `None` if nothing changed. With `trusts_first`, field 1 is taken for the id.
    fn rewrite(&self, parent: &str, trusts_first: bool, identities: &mut Identities<'_>) -> Option<Vec<u8>> {
        let mut out = self.indexes.to_vec();
        let mut has_changed = false;
        for (number, field) in &self.fields {
            let path = format!("{parent}.{number}");
            let is_identity = identities.in_key || identities.is_path_named(&path[1..]);
            let is_first = path == ".1";
            match field {
                Field::Varint(old) => {
                    let looks_like_id = is_first && *old >= SMALLEST_ID && !SECONDS_SINCE_2001.contains(old);
                    let is_id = is_identity || looks_like_id || identities.known_numbers().contains(&old.cast_signed());
                    has_changed |= is_id;
                    put_varint(&mut out, number << 3);
                    put_varint(
                        &mut out,
                        if is_id { identities.number(old.cast_signed()).cast_unsigned() } else { *old },
                    );
                }
                Field::Fixed(bytes) => {
                    put_varint(&mut out, number << 3 | if bytes.len() == 8 { 1 } else { 5 });
                    out.extend(*bytes);
                }
                Field::Delimited(old) => {
                    let nested = Self::parse(old, false).filter(|inner| {
                        path.matches('.').count() < DEEPEST && (as_text(old).is_none() || inner.is_convincing())
                    });
                    let is_uuid = old.len() == 16 && matches!((old[6] >> 4, old[8] >> 6), (4 | 7, 2));
                    let new = match (as_text(old), nested) {
                        (None, _) if is_uuid => Some(identities.bytes(old)),
                        (_, Some(inner)) => inner.rewrite(&path, false, identities),
                        (Some(text), None) => identities
                            .text(
                                text,
                                is_identity
                                    || (trusts_first && is_first && text.contains(|c: char| c.is_ascii_digit())),
                            )
                            .map(Vec::from),
                        (None, None) => is_identity.then(|| identities.bytes(old)),
                    };
                    has_changed |= new.is_some();
                    let bytes = new.as_deref().unwrap_or(old);
                    put_varint(&mut out, number << 3 | 2);
                    put_varint(&mut out, bytes.len() as u64);
                    out.extend(bytes);
                }
            }
        }
        has_changed.then_some(out)
    }
}
