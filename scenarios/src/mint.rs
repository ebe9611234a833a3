//! New identities that look like the suite's own and equal none of them.

use std::collections::BTreeSet;

use rand::{Rng, RngExt};
use serde_json::Value;

use crate::heuristics::names::{looks_generated, looks_like_date, names_a_status, names_an_id, names_an_identity};

/// With this many random characters, a value cannot be anyone else's.
pub const UNMISTAKABLE: usize = 10;

const LONG_ID: usize = 20;

const LOWER: &[u8] = b"abcdefghijklmnopqrstuvwxyz";
const UPPER: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const DIGITS: &[u8] = b"123456789";
const LOWER_HEX: &[u8] = b"0123456789abcdef";
const UPPER_HEX: &[u8] = b"0123456789ABCDEF";

pub fn is_uuid(text: &str) -> bool {
    let fits =
        |(at, byte): (usize, u8)| if matches!(at, 8 | 13 | 18 | 23) { byte == b'-' } else { byte.is_ascii_hexdigit() };
    text.len() == 36 && text.bytes().enumerate().all(fits)
}

pub fn uuid(rng: &mut impl Rng) -> String {
    let digits = hex::encode(rng.random::<[u8; 15]>());
    let variant = pick(rng, b"89ab");
    format!("{}-{}-4{}-{variant}{}-{}", &digits[..8], &digits[8..12], &digits[12..15], &digits[15..18], &digits[18..])
}

/// Far above the ids that tests write by hand, and far below the limit of a 32-bit integer.
pub fn number(rng: &mut impl Rng) -> i32 {
    rng.random_range(300_000_000..1_000_000_000)
}

/// Replaces every letter and digit with another of its class. The result is lengthened, up to `room` characters, until
/// it has [`UNMISTAKABLE`] random ones. Punctuation and a URL's scheme stay.
pub fn text(rng: &mut impl Rng, like: &str, room: usize) -> String {
    if is_uuid(like) {
        return uuid(rng);
    }
    let (scheme, rest) = like.split_at(like.find("://").unwrap_or(0));
    let mut missing = UNMISTAKABLE.saturating_sub(entropy(rest)).min(room.saturating_sub(like.chars().count()));
    let mut minted = String::from(scheme);
    for piece in rest.split_inclusive(|c: char| !c.is_ascii_alphanumeric()) {
        let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        if let Some(last) = word.chars().last() {
            let padding = std::iter::repeat_n(last, std::mem::take(&mut missing));
            minted.extend(scramble(rng, &word.chars().chain(padding).collect::<String>()));
        }
        minted.push_str(&piece[word.len()..]);
    }
    minted.extend((0..missing).map(|_| pick(rng, LOWER)));
    minted
}

/// Replaces only the last word, which keeps a required prefix and the length.
pub fn tail(rng: &mut impl Rng, like: &str) -> String {
    let body = like.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
    let head = body.trim_end_matches(|c: char| c.is_ascii_alphanumeric());
    head.chars().chain(scramble(rng, &body[head.len()..])).chain(like[body.len()..].chars()).collect()
}

/// How many characters of `text` minting replaces.
pub fn entropy(text: &str) -> usize {
    text.bytes().filter(u8::is_ascii_alphanumeric).count()
}

fn scramble(rng: &mut impl Rng, word: &str) -> Vec<char> {
    let within = |alphabet: &[u8]| word.bytes().all(|byte| alphabet.contains(&byte));
    let whole = if word.bytes().all(|byte| byte.is_ascii_digit()) {
        Some(DIGITS)
    } else {
        [LOWER_HEX, UPPER_HEX]
            .into_iter()
            .find(|alphabet| within(alphabet) && word.bytes().any(|byte| byte.is_ascii_digit()))
    };
    // A long id, such as a ULID, has an alphabet of its own, and its first character may have a narrow range.
    if whole.is_none() && word.len() >= LONG_ID && looks_generated(word) {
        let alphabet = Vec::from_iter(BTreeSet::from_iter(word.bytes()));
        if alphabet.len() >= UNMISTAKABLE {
            return word.chars().take(1).chain((1..word.len()).map(|_| pick(rng, &alphabet))).collect();
        }
    }
    let class = |byte: u8| match byte {
        b'0'..=b'9' => DIGITS,
        b'A'..=b'Z' => UPPER,
        _ => LOWER,
    };
    word.bytes().map(|byte| pick(rng, whole.unwrap_or(class(byte)))).collect()
}

fn pick(rng: &mut impl Rng, alphabet: &[u8]) -> char {
    alphabet[rng.random_range(0..alphabet.len())].into()
}

/// Mints the ids in a document, and the values under any key that `is_sought` accepts.
pub fn json(rng: &mut impl Rng, key: &str, value: &mut Value, is_sought: &impl Fn(&str) -> bool) {
    let sought = is_sought(key) && !names_a_status(key);
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| json(rng, key, value, is_sought)),
        Value::Array(items) => items.iter_mut().for_each(|item| json(rng, key, item, is_sought)),
        Value::String(like)
            if !looks_like_date(like) && (sought || names_an_identity(key) || looks_generated(like)) =>
        {
            *like = text(rng, like, usize::MAX);
        }
        Value::Number(like) if like.is_i64() && (sought || names_an_id(key)) => *like = number(rng).into(),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn rng() -> ChaCha8Rng {
        ChaCha8Rng::seed_from_u64(1)
    }

    fn shape(text: &str) -> String {
        let class = |c| match c {
            'a'..='z' => 'a',
            'A'..='Z' => 'A',
            '0'..='9' => '9',
            other => other,
        };
        text.chars().map(class).collect()
    }

    #[test]
    fn text_keeps_its_shape_and_grows_until_unmistakable() {
        for (like, room, expected) in [
            ("INV-2024-0001", 99, "AAA-9999-9999"),
            ("al@x.org", 99, "aaaaaa@a.aaa"),
            ("a", 99, "aaaaaaaaaa"),
            ("US", 2, "AA"),
            ("", 4, "aaaa"),
            ("é", 99, "éaaaaaaaaaa"),
        ] {
            let minted = text(&mut rng(), like, room);
            assert_eq!(shape(&minted), expected);
            assert_ne!(minted, like);
        }
        assert!(text(&mut rng(), "https://x.org/a", 99).starts_with("https://"));
    }

    #[test]
    fn a_uuid_stays_one_and_owes_nothing_to_its_template() {
        let minted = text(&mut rng(), "00000000-0000-0000-0000-000000000001", 36);
        assert!(is_uuid(&minted));
        assert_eq!(minted, text(&mut rng(), "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee", 36));
    }

    #[test]
    fn a_long_id_keeps_its_alphabet_and_its_first_character() {
        let like = "01ARZ3NDEKTSV4RRFFQ69G5FAV";
        let minted = text(&mut rng(), like, 99);
        assert!(minted.len() == 26 && minted.starts_with('0') && minted.chars().all(|c| like.contains(c)), "{minted}");
        assert_ne!(minted[..10], like[..10]);
    }

    #[test]
    fn tail_keeps_the_prefix() {
        let minted = tail(&mut rng(), "INV-0001");
        assert!(minted.starts_with("INV-") && minted.len() == 8 && minted != "INV-0001");
    }

    #[test]
    fn json_gets_new_ids_and_keeps_the_rest() {
        let original = serde_json::json!({"orderId": 7, "qty": 7, "status": "new", "at": "2024-01-01T00:00:00.123456789Z", "colour": "red"});
        let mut minted = original.clone();
        json(&mut rng(), "", &mut minted, &|key| matches!(key, "colour" | "status"));
        let changed: Vec<_> = original
            .as_object()
            .unwrap()
            .iter()
            .filter(|(key, value)| minted[key] != **value)
            .map(|(key, _)| key)
            .collect();
        assert_eq!(changed, ["orderId", "colour"]);
    }
}
