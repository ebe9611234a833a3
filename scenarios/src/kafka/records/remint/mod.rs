//! Gives a record a new identity and leaves it otherwise as the application expects it.
//!
//! No schema is at hand, so each format is read only as far as its bytes allow. One identity gets
//! the same replacement wherever it occurs, in the key, the headers or the value.

mod avro;
mod identities;
mod json;
mod protobuf;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use cotenant_proxy::kafka::Record;
use rand_chacha::ChaCha8Rng;

use crate::heuristics::names;
use crate::mint;
use identities::Identities;

/// Confluent's serializers put a zero and a schema id ahead of the payload.
const FRAMING: usize = 5;
/// Newer ones can put the id of the key's schema here instead.
const KEY_SCHEMA_HEADER: &[u8] = b"__key_schema_id";

pub struct Reminted {
    pub record: Record,
    /// The minted identities, in each encoding in which they may turn up again.
    pub identities: Vec<Vec<u8>>,
}

/// What is known of a record beyond its bytes.
#[derive(Clone, Copy, Default)]
pub struct Hints<'a> {
    /// The fields that hold an identity.
    pub named: &'a [String],
    /// The keys, values of headers and fields that several tests use.
    pub shared: &'a [String],
    /// Several tests produce this very value, so none can know its record by that.
    pub is_value_shared: bool,
}

/// `None` if the record has no identity to replace.
pub fn remint(
    template: &Record,
    Hints { named, shared, is_value_shared }: Hints<'_>,
    rng: &mut ChaCha8Rng,
) -> Option<Reminted> {
    let mut identities = Identities::new(rng, named, shared);
    let has_key_schema = template.headers.iter().any(|(name, _)| name == KEY_SCHEMA_HEADER);
    let key = template.key.as_ref().filter(|key| !key.is_empty());
    let key = key.map(|key| remint_key(key, has_key_schema, &mut identities));
    let value = template
        .value
        .as_ref()
        .map(|value| remint_payload(value, &mut identities).map_or_else(|| value.clone(), Bytes::from));
    let has_new_identity = key.as_ref().is_some_and(Option::is_some) || value != template.value;
    let key = key.flatten().map(Bytes::from).or_else(|| template.key.clone());
    let header = |(name, value): &(Bytes, Option<Bytes>)| {
        let field = String::from_utf8_lossy(name);
        // A header with the id of a schema or a type does not identify the record.
        let is_identity = identities.is_named(&field)
            || (names::names_an_id(&field) && !field.to_lowercase().contains("schema") && !field.contains("Type"));
        let minted = value.as_deref().and_then(as_text).and_then(|text| identities.text(text, is_identity));
        (name.clone(), minted.map(Bytes::from).or_else(|| value.clone()))
    };
    let headers: Vec<_> = template.headers.iter().map(header).collect();
    let is_named = |((name, new), (_, old)): (&(Bytes, _), &(Bytes, _))| {
        new != old && (is_value_shared || named.iter().any(|field| field.as_bytes() == name))
    };
    let has_new_identity = has_new_identity || headers.iter().zip(&template.headers).any(is_named);
    let record = Record { key, value, headers };
    // A template that was itself minted from this seed can come out as it went in.
    (has_new_identity && record != *template).then(|| Reminted { record, identities: identities.into_minted() })
}

/// A record from the user's template, in which `{{uuid}}`, `{{id}}` and `{{number}}` are minted.
pub fn fill_in(key: Option<&str>, value: &str, rng: &mut ChaCha8Rng) -> Reminted {
    let minted = [
        ("{{uuid}}", mint::uuid(rng)),
        ("{{id}}", mint::text(rng, "", usize::MAX)),
        ("{{number}}", mint::number(rng).to_string()),
    ];
    let fill = |template: &str| {
        Bytes::from(minted.iter().fold(template.to_string(), |text, (name, value)| text.replace(name, value)))
    };
    let record = Record { key: key.map(fill), value: Some(fill(value)), headers: vec![] };
    Reminted { record, identities: minted.into_iter().map(|(_, value)| value.into()).collect() }
}

/// A key is an identity, whatever it looks like.
fn remint_key(key: &[u8], has_schema: bool, identities: &mut Identities<'_>) -> Option<Vec<u8>> {
    identities.in_key = true;
    let minted = match (as_text(key), key.len()) {
        _ if has_schema || (is_framed(key) && avro::is_only_strings(&key[FRAMING..])) => {
            remint_payload(key, identities)
        }
        (Some(text), _) if !text.starts_with(['{', '[', '"']) => identities.text(text, true).map(Vec::from),
        (None, 8)
            if is_framed(key)
                && key[2..FRAMING] != [0; 3]
                && matches!(key[FRAMING..], [128..=255, 128..=255, 0..128]) =>
        {
            identities.long_or_framed_number(key)
        }
        // As Java's IntegerSerializer and LongSerializer write them.
        (None, 4 | 8) => {
            let number = identities.number(key.iter().fold(0, |number, byte| number << 8 | i64::from(*byte)));
            Some(number.to_be_bytes()[8 - key.len()..].into())
        }
        (None, 16) if !is_framed(key) => Some(identities.bytes(key)),
        _ => remint_payload(key, identities),
    };
    identities.in_key = false;
    minted
}

fn is_framed(payload: &[u8]) -> bool {
    payload.len() > FRAMING && payload[..2] == [0, 0]
}

fn remint_payload(payload: &[u8], identities: &mut Identities<'_>) -> Option<Vec<u8>> {
    let (framing, body) = payload.split_at(if is_framed(payload) { FRAMING } else { 0 });
    let minted = if let Ok(document) = serde_json::from_slice(body) {
        json::remint(document, identities)?
    } else if let Some(message) = protobuf::Message::parse(body, !framing.is_empty())
        .filter(|message| as_text(body).is_none() || message.is_convincing())
    {
        match message.remint(identities) {
            None if !message.is_convincing() => avro::remint(body, identities)?,
            minted => minted?,
        }
    } else if let Some(text) = as_text(body)
        && framing.is_empty()
        && !avro::is_only_strings(body)
    {
        // If no word looks like an id, a test may recognise its record by the whole text, so all of it is replaced. But
        // if the key has an identity, text in capitals is more likely a state that the application must recognise.
        let is_label = identities.is_empty() || text.contains(char::is_lowercase);
        identities.text(text, false).or_else(|| identities.text(text, is_label))?.into()
    } else {
        avro::remint(body, identities)?
    };
    Some([framing, &minted].concat())
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.chars().any(|c| c.is_control() && !matches!(c, '\n' | '\r' | '\t')))
}
