//! Keeps passwords out of everything that cotenant prints or stores, the suite's output included.

use std::sync::Arc;

use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::Failure;
use super::text::percent_encoded;

const MASK: &str = "***";
/// A password that is a plain word of at most this many letters is likely to be part of names and sentences too.
const LONGEST_WORD: usize = 12;
/// Fields that hold only cotenant's own words, which must stay readable whatever the password is.
const FIXED_VOCABULARY: [&str; 7] = ["cause", "verdict", "scenario", "kind", "pattern", "severity", "scenarios"];
/// The text before and after a password, in the places where it is clearly one.
const SETTINGS: [(&str, &str); 8] = [
    (":", "@"),
    ("password=", ""),
    ("Password=", ""),
    ("PASSWORD=", ""),
    ("password='", "'"),
    ("password': '", "'"),
    ("PASSWORD': '", "'"),
    ("password\": \"", "\""),
];

/// Clones share one list, so each masks a password that any of them learns.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    /// What to look for and what to put in its place, longest first.
    needles: Arc<RwLock<Vec<(String, String)>>>,
}

impl Secrets {
    /// `public` are the names that are shown anyway: the user's and the database's.
    pub fn add(&mut self, password: &str, public: &[&str]) {
        let is_word = password.len() <= LONGEST_WORD && password.bytes().all(|byte| byte.is_ascii_lowercase());
        // Masking it everywhere would mangle ordinary text, and give it away by doing so.
        let is_everyday = password.len() < 5 || is_word || public.contains(&password);
        let places = if is_everyday { &SETTINGS[..] } else { &[("", "")] };
        let mut needles = self.needles.write();
        for spelling in spellings(password).iter().filter(|spelling| !spelling.is_empty()) {
            needles.extend(
                places
                    .iter()
                    .map(|(before, after)| (format!("{before}{spelling}{after}"), format!("{before}{MASK}{after}"))),
            );
        }
        needles.sort_by(|(a, _), (b, _)| b.len().cmp(&a.len()).then(a.cmp(b)));
        needles.dedup();
    }

    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.into())).into()
    }

    /// A copy with every string in it masked.
    pub fn mask_all<T: DeserializeOwned>(&self, value: &impl Serialize) -> Result<T, Failure> {
        let masked = serde_json::to_value(value).and_then(|mut document| {
            self.mask_json(&mut document);
            serde_json::from_value(document)
        });
        masked.map_err(|error| Failure::Internal(error.to_string()))
    }

    fn mask_json(&self, value: &mut serde_json::Value) {
        match value {
            serde_json::Value::String(text) => *text = self.mask(text),
            serde_json::Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            serde_json::Value::Object(fields) => {
                *fields = std::mem::take(fields).into_iter().map(|(key, field)| (self.mask(&key), field)).collect();
                fields
                    .iter_mut()
                    .filter(|(key, _)| !FIXED_VOCABULARY.contains(&key.as_str()))
                    .for_each(|(_, field)| self.mask_json(field));
            }
            _ => {}
        }
    }

    /// Takes from `pending` all that can be shown now. What may be the start of a password stays.
    pub fn mask_stream(&self, pending: &mut Vec<u8>) -> Vec<u8> {
        let mut masked = self.mask_bytes(std::mem::take(pending));
        let needles = self.needles.read();
        let starts =
            needles.iter().flat_map(|(needle, _)| (1..needle.len()).map(|length| &needle.as_bytes()[..length]));
        let held = starts.filter(|start| masked.ends_with(start)).map(<[u8]>::len).max().unwrap_or(0);
        *pending = masked.split_off(masked.len() - held);
        masked
    }

    fn mask_bytes(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for (needle, replacement) in &*self.needles.read() {
            let mut masked = vec![];
            let mut copied = 0;
            for at in memchr::memmem::find_iter(&bytes, needle) {
                masked.extend([&bytes[copied..at], replacement.as_bytes()].concat());
                copied = at + needle.len();
            }
            masked.extend(&bytes[copied..]);
            bytes = masked;
        }
        bytes
    }
}

/// The password as it is, in a URL, and as JSON and Python escape it.
fn spellings(password: &str) -> Vec<String> {
    let mut spellings = vec![password.into(), percent_encoded(password)];
    for quote in ['"', '\'', '\\'] {
        let escaped = password.replace('\\', "\\\\");
        let escaped = if quote == '\\' { escaped } else { escaped.replace(quote, &format!("\\{quote}")) };
        let in_ascii = |escape: &dyn Fn(char) -> String| -> String {
            escaped.chars().map(|c| if c.is_ascii() { c.into() } else { escape(c) }).collect()
        };
        spellings.push(in_ascii(&|c| c.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}")).collect()));
        spellings.push(in_ascii(&|c| c.to_string().bytes().map(|it| format!("\\x{it:02x}")).collect()));
        spellings.push(escaped);
    }
    spellings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(password: &str) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add(password, &["shop_app"]);
        secrets
    }

    #[test]
    fn a_password_is_masked_in_either_spelling() {
        assert_eq!(secrets("p@ss word").mask("p@ss word, u:p%40ss%20word@h"), "***, u:***@h");
    }

    #[test]
    fn a_password_is_masked_however_it_is_escaped() {
        let secrets = secrets(r#"pä'x"\1"#);
        for escaped in [r#"pä\'x"\\1"#, r#"pä'x\"\\1"#, r#"p\u00e4'x\"\\1"#, r#"p\xc3\xa4\'x"\\1"#] {
            assert_eq!(secrets.mask(escaped), "***");
        }
    }

    #[test]
    fn a_name_is_not_masked_for_holding_a_password_that_is_a_word() {
        let text = "test_admin_login uses table:public.admin";
        assert_eq!(secrets("admin").mask(&format!("{text} as u:admin@h")), format!("{text} as u:***@h"));
    }

    #[test]
    fn a_key_is_masked_like_a_value() {
        let masked: serde_json::Value = secrets("hunter2").mask_all(&serde_json::json!({"t[hunter2]": 1})).unwrap();
        assert_eq!(masked, serde_json::json!({"t[***]": 1}));
    }

    #[test]
    fn an_everyday_word_is_masked_only_where_it_is_a_password() {
        assert_eq!(
            secrets("postgres").mask("postgres://postgres:postgres@h/postgres"),
            "postgres://postgres:***@h/postgres"
        );
        assert_eq!(secrets("shop_app").mask("user=shop_app password=shop_app"), "user=shop_app password=***");
    }

    #[test]
    fn a_password_split_across_reads_is_masked() {
        let (secrets, text) = (secrets("hunter2"), b"hunt hunter2 hun");
        for size in 1..text.len() {
            let (mut pending, mut shown) = (vec![], vec![]);
            for chunk in text.chunks(size) {
                pending.extend(chunk);
                shown.extend(secrets.mask_stream(&mut pending));
            }
            assert_eq!([shown, pending].concat(), b"hunt *** hun");
        }
    }
}
