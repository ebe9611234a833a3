//! Which tests produced each key, header and field. A later run that has one of these again has a constant.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use cotenant_proxy::kafka::Record;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::run::users::{Forgotten, Users};

const MOST_VALUES: usize = 10_000;
const LONGEST_DOCUMENT: usize = 16 << 10;

/// By hash.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Constants(BTreeMap<u64, Users>);

impl Constants {
    pub fn add(&mut self, value: &[u8], tests: &[String]) {
        if self.0.len() < MOST_VALUES || self.0.contains_key(&hash(value)) {
            self.0.entry(hash(value)).or_default().add(&Users::of(tests));
        }
    }

    pub fn forget(&mut self, forgotten: &Forgotten<'_>) {
        self.0.values_mut().for_each(|users| users.forget(forgotten));
    }

    pub fn is_shared(&self, value: &[u8]) -> bool {
        self.0.get(&hash(value)).is_some_and(Users::are_several)
    }
}

fn hash(value: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// A text by which a test may know a record.
pub(crate) struct Part {
    /// Tells the key, each header and each JSON path apart.
    place: String,
    pub text: String,
}

impl Part {
    pub fn all_of(record: &Record) -> Vec<Self> {
        let part = |place: String, bytes: &[u8]| Some(Self { place, text: str::from_utf8(bytes).ok()?.into() });
        let key = record.key.iter().filter_map(|key| part("key".into(), key));
        let headers = record.headers.iter().filter_map(|(name, value)| part(format!("{name:?}"), value.as_ref()?));
        let mut parts: Vec<_> = key.chain(headers).collect();
        let value = record.value.as_deref().filter(|value| value.len() <= LONGEST_DOCUMENT);
        let document = value.and_then(|value| serde_json::from_slice(value).ok()).filter(Value::is_object);
        let mut unread = Vec::from_iter(document.map(|document| (String::new(), document)));
        while let Some((place, value)) = unread.pop() {
            match value {
                Value::Object(fields) => {
                    unread.extend(fields.into_iter().map(|(name, it)| (format!("{place}.{name}"), it)))
                }
                Value::Array(members) => unread.extend(members.into_iter().map(|it| (place.clone(), it))),
                Value::String(text) => parts.push(Self { place, text }),
                _ => {}
            }
        }
        parts
    }

    /// What it is filed under.
    pub fn bytes(&self) -> Vec<u8> {
        format!("{}\0{}", self.place, self.text).into()
    }
}
