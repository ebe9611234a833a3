//! New identities that look like the suite's own and equal none of them.

pub mod contacts;
#[cfg(test)]
pub mod outsiders;

use std::collections::BTreeSet;
use std::ops::Range;

use rand::{Rng, RngExt};
use serde_json::Value;

use crate::heuristics::names::{
    looks_generated, looks_like_date, names_a_phone, names_a_port, names_a_status, names_an_id, names_an_identity,
};
use contacts::Kind;

/// With this many random characters, a value cannot be anyone else's.
const UNMISTAKABLE: usize = 10;

/// Far above the ids that tests write by hand, far below the limit of a 32-bit integer, and too short to be dialled.
const NUMBERS: Range<i32> = 300_000_000..1_000_000_000;
const NUMBER_LENGTH: usize = 9;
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

pub fn number(rng: &mut impl Rng) -> i32 {
    rng.random_range(NUMBERS)
}

/// Like [`number`], unless `like` could be a phone number. The result then has its length, and reaches nobody.
pub fn number_like(rng: &mut impl Rng, like: i64) -> i64 {
    // The application may keep such an id in 32 bits.
    let (is_small, like) = (i32::try_from(like).is_ok(), like.to_string());
    let could_be_dialled = !is_small && contacts::find(&like).first().is_some_and(|it| it.kind == Kind::Digits);
    could_be_dialled.then(|| contacts::phone(rng, &like).parse().ok()).flatten().unwrap_or_else(|| number(rng).into())
}

/// Replaces every letter and digit with another of its class. The result is lengthened, up to `room` characters, until
/// it has [`UNMISTAKABLE`] random ones. Punctuation and a URL's scheme stay, and so do addresses, ports and phone numbers
/// if there is anything else to replace. It returns `like` if no safe replacement fits.
pub fn text(rng: &mut impl Rng, like: &str, room: usize) -> String {
    if is_uuid(like) {
        return uuid(rng);
    }
    let spare = room.saturating_sub(like.chars().count());
    let mut missing = UNMISTAKABLE.saturating_sub(entropy(like)).min(spare);
    let minted = if like.parse::<u32>().is_ok() && like.len() < NUMBER_LENGTH && room >= NUMBER_LENGTH {
        number(rng).to_string()
    } else if !is_only_contacts(like) {
        let mut minted = around(like, &fixed_parts(like), |part| scramble_words(rng, part, &mut missing));
        minted.extend((0..missing).map(|_| pick(rng, LOWER)));
        minted
    } else if like.contains("://") && missing > 1 && !like.contains(['?', '#']) {
        format!("{}/{}", like.trim_end_matches('/'), text(rng, "", spare - 1))
    } else {
        contacts::with_new_hosts(rng, like)
    };
    let fitting = contacts::confined(rng, &minted, like, room).filter(|it| it.chars().count() <= room.max(like.len()));
    fitting.unwrap_or_else(|| like.into())
}

/// Replaces only the last word, which keeps a required prefix and the length. A host name is still moved to a reserved
/// domain.
pub fn tail(rng: &mut impl Rng, like: &str, room: usize) -> String {
    let blanked = without_fixed_parts(like);
    let body = blanked.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
    let word = body.trim_end_matches(|c: char| c.is_ascii_alphanumeric()).len()..body.len();
    if word.is_empty() {
        return text(rng, like, room);
    }
    let minted = [&like[..word.start], &String::from_iter(scramble(rng, &like[word.clone()])), &like[word.end..]];
    contacts::confined(rng, &minted.concat(), like, room).unwrap_or_else(|| like.into())
}

/// Whether a minted text is too random to be anyone else's.
pub fn is_unmistakable(minted: &str) -> bool {
    match contacts::find(minted).first() {
        // A reserved number of the usual length has few digits to spare.
        Some(contact) if contact.kind == Kind::Digits => minted.len() >= 12,
        _ => entropy(minted) >= UNMISTAKABLE || minted.parse().is_ok_and(|number| NUMBERS.contains(&number)),
    }
}

/// Whether it has a random word, other than an address or a phone number.
pub fn has_generated_word(text: &str) -> bool {
    looks_generated(text) && looks_generated(&without_fixed_parts(text))
}

/// Whether all of it is hosts, addresses or phone numbers that minting would rather leave.
fn is_only_contacts(text: &str) -> bool {
    entropy(text) == 0 && !contacts::find(text).is_empty()
}

/// How many characters of `text` minting replaces.
fn entropy(text: &str) -> usize {
    without_fixed_parts(text).bytes().filter(u8::is_ascii_alphanumeric).count()
}

/// A URL's scheme, and what stays of each contact, in order.
fn fixed_parts(text: &str) -> Vec<Range<usize>> {
    let mut parts: Vec<_> = contacts::find(text).iter().map(|contact| contact.fixed(text)).collect();
    for (end, _) in text.match_indices("://") {
        parts.push(text[..end].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '+').len()..end);
    }
    parts.sort_by_key(|part| part.start);
    parts
}

/// `text` with spaces in place of its fixed parts.
fn without_fixed_parts(text: &str) -> String {
    let mut blanked = text.to_string();
    fixed_parts(text).into_iter().for_each(|part| blanked.replace_range(part.clone(), &" ".repeat(part.len())));
    blanked
}

/// Applies `change` to each stretch of `text` between the parts in `kept`, which are in order.
pub fn around(text: &str, kept: &[Range<usize>], mut change: impl FnMut(&str) -> String) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for part in kept {
        let (start, end) = (part.start.max(done), part.end.max(done));
        result.extend([&change(&text[done..start]), &text[start..end]]);
        done = end;
    }
    result + &change(&text[done..])
}

/// Lengthens the first word by `missing` characters.
fn scramble_words(rng: &mut impl Rng, text: &str, missing: &mut usize) -> String {
    let mut minted = String::new();
    for piece in text.split_inclusive(|c: char| !c.is_ascii_alphanumeric()) {
        let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        if let Some(last) = word.chars().last() {
            let padding = std::iter::repeat_n(last, std::mem::take(missing));
            minted.extend(scramble(rng, &word.chars().chain(padding).collect::<String>()));
        }
        minted.push_str(&piece[word.len()..]);
    }
    minted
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
        _ if names_a_port(key) || names_a_phone(key) => {}
        Value::String(like)
            if !looks_like_date(like) && (sought || names_an_identity(key) || has_generated_word(like)) =>
        {
            *like = text(rng, like, usize::MAX);
        }
        Value::Number(like) if let Some(old) = like.as_i64().filter(|_| sought || names_an_id(key)) => {
            *like = number_like(rng, old).into();
        }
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
            ("al@x.org", 99, "aaaaaaaaa@a.aaaaaaa.aaa"),
            ("7", 99, "999999999"),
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
    fn only_the_part_of_a_contact_that_reaches_nobody_is_new() {
        for (like, expected) in [
            ("http://127.0.0.1:8080/hook/1", r"http://127\.0\.0\.1:8080/[a-z]{9}/\d"),
            ("http://localhost:8080", r"http://localhost:8080/[a-z]{10}"),
            ("https://hooks.acme.com/a", r"https://[a-z]{5}\.[a-z]{4}\.example\.com/[a-z]"),
            ("ann@example.org", r"[a-z]{10}@example\.org"),
            ("for +15005550006", r"[a-z]{10} \+15005550006"),
            ("+15005550006", r"\+1\d{3}55501\d\d"),
            ("(500) 555-0006", r"\(\d{3}\) 555-01\d\d"),
            ("10.0.0.7:80", r"(192\.0\.2|198\.51\.100|203\.0\.113)\.\d+:80"),
        ] {
            let minted = text(&mut rng(), like, 99);
            assert!(regex_lite::Regex::new(&format!("^{expected}$")).unwrap().is_match(&minted), "{minted}");
        }
        assert_eq!(text(&mut rng(), "a@b.co", 6), "a@b.co");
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
        let minted = tail(&mut rng(), "INV-0001", 8);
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
