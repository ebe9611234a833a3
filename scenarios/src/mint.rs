//! New identities that look like the suite's own and equal none of them.

use std::sync::LazyLock;

use rand::{Rng, RngExt};
use regex_lite::{Captures, Regex};
use serde_json::Value;

/// With this many random characters, a value cannot be anyone else's.
pub const UNMISTAKABLE: usize = 10;

const LOWER: &[u8] = b"abcdefghijklmnopqrstuvwxyz";
const UPPER: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const DIGITS: &[u8] = b"123456789";
const LOWER_HEX: &[u8] = b"0123456789abcdef";
const UPPER_HEX: &[u8] = b"0123456789ABCDEF";

/// The last word of a field's name, so that `orderId`, `order_id` and `Order-ID` all give `id`.
pub fn last_word(name: &str) -> String {
    let name = name.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
    let bytes = name.as_bytes();
    let starts_word = |at: &usize| {
        !bytes[at - 1].is_ascii_alphabetic() || (bytes[at - 1].is_ascii_lowercase() && bytes[*at].is_ascii_uppercase())
    };
    name[(1..bytes.len()).rfind(starts_word).unwrap_or(0)..].to_ascii_lowercase()
}

pub fn names_an_id(name: &str) -> bool {
    matches!(&*last_word(name), "id" | "ids" | "uuid" | "guid" | "key" | "ref" | "reference" | "token" | "nonce")
}

/// Ids, and the labels by which a test commonly picks out its own data.
pub fn names_an_identity(name: &str) -> bool {
    names_an_id(name)
        || matches!(&*last_word(name), "email" | "slug" | "sku" | "username" | "tenant" | "owner" | "batch" | "marker")
        || matches!(&*name.to_ascii_lowercase(), "name" | "title" | "label" | "tag" | "customer" | "user" | "account")
}

pub fn names_a_status(name: &str) -> bool {
    matches!(&*last_word(name), "status" | "state" | "stage" | "phase")
}

/// Whether `text` holds something that a program made up, such as a UUID or a random suffix.
pub fn looks_generated(text: &str) -> bool {
    let is_random = |word: &str| word.len() >= 8 && word.bytes().any(|byte| byte.is_ascii_digit());
    // The digits of a time are no identity.
    !looks_like_date(text) && text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

/// `name` with a `*` for each stretch that a program seems to have made up.
pub fn pattern_of(name: &str) -> String {
    #[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
    static MADE_UP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)[0-9a-f]{8}([-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[a-z0-9]+").unwrap());
    let is_made_up = |word: &str| word.len() >= 4 && word.bytes().any(|byte| byte.is_ascii_digit());
    MADE_UP
        .replace_all(name, |word: &Captures<'_>| if is_made_up(&word[0]) { "*".into() } else { word[0].to_string() })
        .into()
}

fn looks_like_date(text: &str) -> bool {
    text.get(..10).is_some_and(|start| start.parse::<jiff::civil::Date>().is_ok() && start.contains('-'))
}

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

/// Replaces every letter and digit with another of its class, and lengthens the result, within
/// `room` characters, until it is unmistakable. Punctuation and a URL's scheme stay.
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
    fn tail_keeps_the_prefix() {
        let minted = tail(&mut rng(), "INV-0001");
        assert!(minted.starts_with("INV-") && minted.len() == 8 && minted != "INV-0001");
    }

    #[test]
    fn names_are_read_in_any_convention() {
        assert!(["id", "order_id", "orderId", "Order-ID", "id2"].into_iter().all(names_an_id));
        assert!(!["paid", "valid", "", "é"].into_iter().any(names_an_id));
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
