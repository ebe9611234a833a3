//! Replaces identities in Avro. It cannot be parsed without its schema, but a string is a length followed by text,
//! which is enough to find the strings that hold identities.

use std::ops::Range;

use cotenant_proxy::kafka::varint::{put_zigzag, take_zigzag};

use super::as_text;
use super::identities::Identities;
use crate::mint;
use crate::mint::contacts;

/// A container file holds its records in blocks of a stated size, perhaps compressed.
const CONTAINER_MAGIC: &[u8] = b"Obj\x01";
const LONGEST_IDENTITY: usize = 256;

pub fn remint(bytes: &[u8], identities: &mut Identities<'_>) -> Option<Vec<u8>> {
    if bytes.starts_with(CONTAINER_MAGIC) {
        return None;
    }
    if identities.in_key
        && let Some(minted) = remint_bare_key(bytes, identities)
    {
        return Some(minted);
    }
    // Any byte may pass for a length, so candidates overlap. The likeliest are taken first.
    let are_known = is_only_strings(bytes);
    let starts: Vec<_> = if are_known { strings_from_start(bytes).collect() } else { (0..bytes.len()).collect() };
    let mut candidates: Vec<_> =
        starts.into_iter().filter_map(|at| string_at(bytes, at).map(|(end, text)| (at..end, text))).collect();
    // A wrong candidate can cut a contact short or run on past it, so each is kept safe from the others.
    let outside: Vec<_> = candidates.iter().flat_map(|(range, text)| outside_contacts(range.end, text)).collect();
    candidates.retain(|(_, text)| identities.recognises(text));
    candidates.sort_by_key(|(_, text)| std::cmp::Reverse((mint::is_uuid(text), text.len())));
    let mut edits: Vec<(Range<usize>, Vec<u8>)> = vec![];
    let mut edit = |range: Range<usize>, replacement: &mut dyn FnMut() -> Option<Vec<u8>>| {
        if edits.iter().all(|(taken, _)| taken.end <= range.start || range.end <= taken.start) {
            edits.extend(replacement().map(|replacement| (range, replacement)));
        }
    };
    for (range, text) in candidates {
        let start = range.end - text.len();
        let keeps = |minted: &String, contact: &Range<usize>| {
            let overlap = contact.start.max(start) - start..contact.end.clamp(start, range.end) - start;
            *contact == (start..range.end) || text.get(overlap).is_none_or(|part| minted.contains(part))
        };
        edit(range.clone(), &mut || {
            let minted = identities.text(text, false)?;
            // A length that is printable may be a letter of another string, which a new length would spoil.
            let may_be_letter = !are_known && as_text(&bytes[range.start..start]).is_some();
            let is_safe = minted.len() == text.len() || !may_be_letter;
            (is_safe && outside.iter().all(|contact| keeps(&minted, contact))).then(|| string(&minted))
        });
    }
    let numbers =
        identities.known_numbers().into_iter().map(|old| (long(old), long(identities.number(old)))).collect::<Vec<_>>();
    for (old, new) in numbers.iter().chain(identities.known_binaries()) {
        // After a byte that continues a varint, these bytes are the end of some other number.
        for at in (0..bytes.len()).filter(|at| bytes[*at..].starts_with(old) && (*at == 0 || bytes[at - 1] < 0x80)) {
            edit(at..at + old.len(), &mut || Some(new.clone()));
        }
    }
    edits.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    let mut minted = bytes.to_vec();
    edits.into_iter().for_each(|(range, replacement)| drop(minted.splice(range, replacement)));
    (minted != bytes).then_some(minted)
}

/// Where the contacts that are not reserved lie in the record, given where `text` ends there.
fn outside_contacts(end: usize, text: &str) -> Vec<Range<usize>> {
    let start = end - text.len();
    let found = contacts::find(text).into_iter().filter(|it| !it.is_reserved(text));
    found.map(|it| start + it.whole.start..start + it.whole.end).collect()
}

/// A key that is one string or one number.
fn remint_bare_key(bytes: &[u8], identities: &mut Identities<'_>) -> Option<Vec<u8>> {
    let mut rest = bytes;
    match (string_at(bytes, 0), take_zigzag(&mut rest)?) {
        (Some((end, text)), _) if end == bytes.len() => identities.text(text, true).map(|minted| string(&minted)),
        (_, number) if rest.is_empty() => Some(long(identities.number(number))),
        _ => None,
    }
}

/// Whether the bytes are nothing but Avro strings. The length of a long string is a printable byte, so such a record
/// would otherwise be mistaken for plain text.
pub fn is_only_strings(bytes: &[u8]) -> bool {
    !bytes.is_empty() && strings_from_start(bytes).last() == Some(bytes.len())
}

/// The start of the bytes, and the end of each string that follows on from there.
fn strings_from_start(bytes: &[u8]) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(0), |at| string_at(bytes, *at).map(|(end, _)| end))
}

/// The string whose length is at `at`, and where it ends.
fn string_at(bytes: &[u8], at: usize) -> Option<(usize, &str)> {
    let mut rest = bytes.get(at..)?;
    let length =
        usize::try_from(take_zigzag(&mut rest)?).ok().filter(|length| (1..=LONGEST_IDENTITY).contains(length))?;
    let text = as_text(rest.split_off(..length)?)?;
    Some((bytes.len() - rest.len(), text))
}

fn long(number: i64) -> Vec<u8> {
    let mut out = vec![];
    put_zigzag(&mut out, number);
    out
}

fn string(text: &str) -> Vec<u8> {
    [&long(text.len() as i64), text.as_bytes()].concat()
}
