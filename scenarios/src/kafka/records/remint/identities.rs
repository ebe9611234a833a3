//! The replacements made within one record.

use std::collections::HashMap;

use cotenant_proxy::kafka::varint::{put_varint, put_zigzag, take_zigzag};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use crate::heuristics::names;
use crate::mint;
use crate::mint::contacts;

const UUID_LENGTH: usize = 36;
/// A shorter identity, such as `a1`, is replaced only where it is the whole of a value.
const SHORTEST_EMBEDDED: usize = 4;

pub struct Identities<'a> {
    /// The record's key is being rewritten. Every part of a key is an identity.
    pub in_key: bool,
    rng: &'a mut ChaCha8Rng,
    named: &'a [String],
    /// Texts that several tests use, which stay as they are.
    shared: &'a [String],
    /// Each old text and its replacement, in the order in which they were minted.
    texts: Vec<(String, String)>,
    numbers: HashMap<i64, i64>,
    binaries: Vec<(Vec<u8>, Vec<u8>)>,
}

impl<'a> Identities<'a> {
    pub fn new(rng: &'a mut ChaCha8Rng, named: &'a [String], shared: &'a [String]) -> Self {
        Self { in_key: false, rng, named, shared, texts: vec![], numbers: HashMap::new(), binaries: vec![] }
    }

    /// Whether the user lists the field at `path`, by its whole path or its end.
    pub fn is_named(&self, path: &str) -> bool {
        self.named
            .iter()
            .any(|name| path.strip_suffix(name).is_some_and(|start| start.is_empty() || start.ends_with('.')))
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty() && self.numbers.is_empty() && self.binaries.is_empty()
    }

    pub fn is_path_named(&self, path: &str) -> bool {
        self.named.iter().any(|name| name == path)
    }

    /// Whether [`Self::text`] would change it without being told that it is an identity.
    pub fn recognises(&self, text: &str) -> bool {
        self.texts.iter().any(|(old, _)| is_within(old, text)) || words(text).any(is_generated)
    }

    /// `text` with its known identities and random words replaced. If it has none and `is_identity` is set, the whole
    /// text is replaced. `None` if there is nothing to replace.
    pub fn text(&mut self, text: &str, is_identity: bool) -> Option<String> {
        if self.shared.iter().any(|shared| shared == text) {
            return None;
        }
        // In an identity such as `test-refunds-…`, a test may select by the prefix, so the whole of it is replaced
        // below.
        let is_known = self.texts.iter().any(|(old, _)| is_within(old, text));
        let is_replaced_whole = is_identity && !is_known && names::has_word(text, &["test"]);
        let minted = if is_replaced_whole { text.into() } else { self.words_outside_contacts(text) };
        if minted != text || !is_identity || text.is_empty() {
            return (minted != text).then_some(minted);
        }
        let minted = match text.parse() {
            Ok(number) if !text.starts_with('+') => self.number(number).to_string(),
            _ => mint::text(self.rng, text, usize::MAX),
        };
        self.texts.push((text.into(), minted.clone()));
        Some(minted)
    }

    /// Like [`Self::known_and_random_words`], but a contact stays as it is if a change would make it a stranger's.
    fn words_outside_contacts(&mut self, text: &str) -> String {
        let minted = self.known_and_random_words(text);
        if contacts::strangers(&minted, text).is_empty() {
            return minted;
        }
        let kept: Vec<_> = contacts::find(text).into_iter().map(|contact| contact.whole).collect();
        let minted = mint::around(text, &kept, |part| self.known_and_random_words(part));
        if contacts::strangers(&minted, text).is_empty() { minted } else { text.into() }
    }

    fn known_and_random_words(&mut self, text: &str) -> String {
        match self.texts.iter().filter(|(old, _)| is_within(old, text)).max_by_key(|(old, _)| old.len()).cloned() {
            Some((old, new)) => Vec::from_iter(text.split(&old).map(|piece| self.random_words(piece))).join(&new),
            None => self.random_words(text),
        }
    }

    /// Each replacement has the length of the word that it replaces.
    fn random_words(&mut self, text: &str) -> String {
        let mut replace = |word: &str| match self.texts.iter().find(|(old, _)| old == word) {
            _ if !is_generated(word) => word.into(),
            Some((_, new)) => new.clone(),
            None => {
                let new = mint::text(self.rng, word, word.len());
                self.texts.push((word.into(), new.clone()));
                new
            }
        };
        words(text).map(&mut replace).collect()
    }

    pub fn number(&mut self, old: i64) -> i64 {
        let as_text =
            self.texts.iter().find(|(text, _)| *text == old.to_string()).and_then(|(_, new)| new.parse().ok());
        *self.numbers.entry(old).or_insert_with(|| as_text.unwrap_or_else(|| mint::number_like(self.rng, old)))
    }

    /// Eight bytes can be a Java long, or Confluent's framing and an Avro number of three bytes. The new key is valid
    /// as either.
    pub fn long_or_framed_number(&mut self, old: &[u8]) -> Option<Vec<u8>> {
        let (framing, mut number) = old.split_last_chunk::<3>().map(|(framing, number)| (framing, &number[..]))?;
        let minted = self.rng.random_range(1 << 13..1 << 20);
        let mut new = framing.to_vec();
        put_zigzag(&mut new, minted);
        self.numbers.insert(take_zigzag(&mut number)?, minted);
        self.numbers.insert(i64::from_be_bytes(old.try_into().ok()?), i64::from_be_bytes(new[..].try_into().ok()?));
        Some(new)
    }

    /// The numbers replaced so far, except small ones, which could mean anything where they occur again.
    pub fn known_numbers(&self) -> Vec<i64> {
        let in_text = self.texts.iter().filter_map(|(old, _)| old.parse().ok());
        self.numbers.keys().copied().chain(in_text).filter(|number| *number >= 64).collect()
    }

    /// Mints a binary identity. Bytes 6 and 8 are kept, since they hold a UUID's version and variant.
    pub fn bytes(&mut self, old: &[u8]) -> Vec<u8> {
        if let Some((_, new)) = self.binaries.iter().find(|(known, _)| known == old) {
            return new.clone();
        }
        let new: Vec<u8> = old
            .iter()
            .enumerate()
            .map(|(at, byte)| if matches!(at, 6 | 8) { *byte } else { self.rng.random() })
            .collect();
        self.binaries.push((old.into(), new.clone()));
        new
    }

    pub fn known_binaries(&self) -> &[(Vec<u8>, Vec<u8>)] {
        &self.binaries
    }

    pub fn into_minted(self) -> Vec<Vec<u8>> {
        let mut minted = vec![];
        for (_, text) in self.texts {
            if mint::is_uuid(&text)
                && let Ok(binary) = hex::decode(text.replace('-', ""))
            {
                minted.push(binary);
            }
            minted.push(text.into());
        }
        for number in self.numbers.into_values() {
            let (mut varint, mut zigzag) = (vec![], vec![]);
            put_varint(&mut varint, number.cast_unsigned());
            put_zigzag(&mut zigzag, number);
            minted.extend([number.to_string().into(), number.to_be_bytes().into(), varint, zigzag]);
        }
        minted.extend(self.binaries.into_iter().map(|(_, new)| new));
        minted
    }
}

/// Whether `identity` is all of `text`, or whole words of it.
fn is_within(identity: &str, text: &str) -> bool {
    let is_bounded = |(at, _): (usize, &str)| {
        !text[..at].ends_with(char::is_alphanumeric) && !text[at + identity.len()..].starts_with(char::is_alphanumeric)
    };
    identity == text || (identity.len() >= SHORTEST_EMBEDDED && text.match_indices(identity).any(is_bounded))
}

/// Splits text into UUIDs, runs of letters and digits, and single other characters.
fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let length = match text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len()) {
            _ if text.get(..UUID_LENGTH).is_some_and(mint::is_uuid) => UUID_LENGTH,
            0 => text.chars().next()?.len_utf8(),
            length => length,
        };
        let (word, rest) = text.split_at(length);
        text = rest;
        Some(word)
    })
}

/// Whether a word looks randomly generated. One of digits alone does not: it is as likely a time, a fraction or an
/// amount.
fn is_generated(word: &str) -> bool {
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    let is_compact_time = word.len() > 8 && word.as_bytes()[8] == b'T' && digits + 2 >= word.len();
    let is_fraction = word.ends_with('Z') && digits + 1 == word.len();
    let is_random =
        word.len() >= 8 && digits < word.len() && (digits >= 2 || word.len() >= 16 && word == word.to_uppercase());
    mint::is_uuid(word) || (is_random && !is_compact_time && !is_fraction)
}
