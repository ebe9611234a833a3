//! Which tests produced each key, header and field. A later run that has one of these again has a constant.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use cotenant_proxy::kafka::Record;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::pass::users::Users;

const MOST_VALUES: usize = 10_000;
const LONGEST_DOCUMENT: usize = 16 << 10;

/// By hash.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Constants(BTreeMap<u64, Users>);

impl Constants {
    pub fn add(&mut self, value: &[u8], tests: &[String]) {
        if self.0.len() < MOST_VALUES || self.0.contains_key(&hash(value)) {
            self.0.entry(hash(value)).or_default().add(&Users::of(tests));
        }
    }

    pub fn is_shared(&self, value: &[u8]) -> bool {
        self.0.get(&hash(value)).is_some_and(Users::are_several)
    }
}

fn hash(value: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// The texts by which a test may know a record: its key, the values of its headers, and its JSON fields.
pub(crate) fn parts_of(record: &Record) -> Vec<String> {
    let headers = record.headers.iter().filter_map(|(_, value)| value.as_deref());
    let texts = record.key.as_deref().into_iter().chain(headers).filter_map(|bytes| str::from_utf8(bytes).ok());
    let mut parts: Vec<_> = texts.map(String::from).collect();
    let value = record.value.as_deref().filter(|value| value.len() <= LONGEST_DOCUMENT);
    let document = value.and_then(|value| serde_json::from_slice(value).ok()).filter(Value::is_object);
    let mut unread = Vec::from_iter(document);
    while let Some(value) = unread.pop() {
        match value {
            Value::Object(fields) => unread.extend(fields.into_values()),
            Value::Array(members) => unread.extend(members),
            Value::String(text) => parts.push(text),
            _ => {}
        }
    }
    parts
}
