//! Keeps passwords out of everything that cotenant prints or stores, the suite's output included.

use std::sync::Arc;

use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::credentials::{Credential, credentials_in, looks_random};
use super::error::Failure;
use super::text::{command_line, percent_encoded};

pub const MASK: &str = "***";
/// Masking these everywhere would mangle ordinary text, and give them away by doing so.
const EVERYDAY_WORDS: [&str; 6] = ["postgres", "postgresql", "password", "secret", "testing", "example"];
/// Fields that hold the names of tests and resources, which replays and accepted findings depend on.
const NAMES: [&str; 9] = ["name", "test", "tests", "such_as", "order", "passed", "resource", "used", "changed"];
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
    /// The longest password first, since a shorter one may be a part of it.
    needles: Arc<RwLock<Vec<Needle>>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Needle {
    text: String,
    replacement: String,
    /// It is a plain word, so it is left alone in a name, or where it is part of something longer.
    is_word: bool,
}

impl Needle {
    /// Of the password, and then of the whole text.
    fn lengths(&self) -> (usize, usize) {
        (self.text.len() + MASK.len() - self.replacement.len(), self.text.len())
    }
}

impl Secrets {
    /// `public` are the names that are shown anyway: the user's and the database's.
    pub fn add(&mut self, password: &str, public: &[&str]) {
        self.add_needles(password, public, is_word(password));
    }

    /// For a secret that cotenant does not log in with. A development password such as `neo4j` or `test-token` is often a
    /// part of paths and of the names of tests too, so it counts as a word.
    pub fn add_other(&mut self, secret: &str, public: &[&str]) {
        let is_name = secret.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        self.add_needles(secret, public, is_word(secret) || (is_name && secret.len() < 16 && !looks_random(secret)));
    }

    fn add_needles(&mut self, password: &str, public: &[&str], is_word: bool) {
        let is_everyday = password.len() < 5 || EVERYDAY_WORDS.contains(&password) || public.contains(&password);
        let mut needles = vec![];
        for spelling in spellings(password).iter().filter(|spelling| !spelling.is_empty()) {
            if !is_everyday {
                needles.push(Needle { text: spelling.clone(), replacement: MASK.into(), is_word });
            }
            for (before, after) in SETTINGS.iter().filter(|_| is_everyday || is_word) {
                let [text, replacement] = [spelling, MASK].map(|middle| format!("{before}{middle}{after}"));
                needles.push(Needle { text, replacement, is_word: false });
            }
        }
        self.insert(needles);
    }

    /// It is also masked where it was found, however short or common it is.
    pub fn add_found(&mut self, Credential { lead, value }: &Credential<'_>, public: &[&str]) {
        self.add_other(value, public);
        let [text, replacement] = [value, MASK].map(|end| format!("{lead}{end}"));
        self.insert(vec![Needle { text, replacement, is_word: false }]);
    }

    fn insert(&mut self, new: Vec<Needle>) {
        let mut needles = self.needles.write();
        needles.extend(new);
        needles.sort_by(|a, b| b.lengths().cmp(&a.lengths()).then(a.cmp(b)));
        needles.dedup();
    }

    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.into(), false)).into()
    }

    /// An argument may be a password only by the one before it, as in `--password test`.
    pub fn mask_command(&self, command: &[String]) -> Vec<String> {
        let line = command_line(command);
        let found = credentials_in(&line);
        let is_password = |option: &str, argument: &str| {
            let is_after_option = |it: &Credential<'_>| it.lead.trim_end_matches([' ', '\'', '"']).ends_with(option);
            option.starts_with('-') && found.iter().any(|it| it.value == argument && is_after_option(it))
        };
        let before = std::iter::once("").chain(command.iter().map(String::as_str));
        before
            .zip(command)
            .map(|(option, it)| if is_password(option, it) { MASK.into() } else { self.mask(it) })
            .collect()
    }

    /// A copy with every string in it masked.
    pub fn mask_all<T: DeserializeOwned>(&self, value: &impl Serialize) -> Result<T, Failure> {
        self.mask_copy(value, false)
    }

    /// For what cotenant reads back and acts on. There a password that is a plain word is likelier a name or a status.
    pub fn mask_sparing_words(&self, value: &impl Serialize) -> Result<serde_json::Value, Failure> {
        self.mask_copy(value, true)
    }

    fn mask_copy<T: DeserializeOwned>(&self, value: &impl Serialize, all_are_names: bool) -> Result<T, Failure> {
        let masked = serde_json::to_value(value).and_then(|mut document| {
            self.mask_json(&mut document, all_are_names, all_are_names);
            serde_json::from_value(document)
        });
        masked.map_err(|error| Failure::Internal(error.to_string()))
    }

    fn mask_json(&self, value: &mut serde_json::Value, is_name: bool, all_are_names: bool) {
        let masked = |text: &str, is_name| String::from_utf8_lossy(&self.mask_bytes(text.into(), is_name)).into_owned();
        match value {
            serde_json::Value::String(text) => *text = masked(text, is_name),
            serde_json::Value::Array(items) => {
                items.iter_mut().for_each(|item| self.mask_json(item, is_name, all_are_names))
            }
            serde_json::Value::Object(fields) => {
                for (key, mut field) in std::mem::take(fields) {
                    if !FIXED_VOCABULARY.contains(&key.as_str()) {
                        self.mask_json(&mut field, all_are_names || NAMES.contains(&key.as_str()), all_are_names);
                    }
                    // A hash may have the digits of a password by chance.
                    fields.insert(if key.parse::<u64>().is_ok() { key } else { masked(&key, true) }, field);
                }
            }
            _ => {}
        }
    }

    /// Takes from `pending` all that can be shown now. What may be the start of a password stays.
    pub fn mask_stream(&self, pending: &mut Vec<u8>) -> Vec<u8> {
        let mut masked = self.mask_bytes(std::mem::take(pending), false);
        let needles = self.needles.read();
        let starts =
            needles.iter().flat_map(|Needle { text, .. }| (1..text.len()).map(|length| &text.as_bytes()[..length]));
        let held = starts.filter(|start| masked.ends_with(start)).map(<[u8]>::len).max().unwrap_or(0);
        *pending = masked.split_off(masked.len() - held);
        masked
    }

    fn mask_bytes(&self, mut bytes: Vec<u8>, is_name: bool) -> Vec<u8> {
        for Needle { text, replacement, is_word } in self.needles.read().iter().filter(|it| !(it.is_word && is_name)) {
            let is_joined = |at: &usize| {
                let joins = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
                let before = bytes[..*at].last();
                let after = bytes.get(at + text.len());
                let is_in_path = before == Some(&b'/') && after != Some(&b'@');
                before.is_some_and(joins) || before == Some(&b'.') || is_in_path || after.is_some_and(joins)
            };
            let mut masked = vec![];
            let mut copied = 0;
            for at in memchr::memmem::find_iter(&bytes, text).filter(|at| !(*is_word && is_joined(at))) {
                masked.extend([&bytes[copied..at], replacement.as_bytes()].concat());
                copied = at + text.len();
            }
            masked.extend(&bytes[copied..]);
            bytes = masked;
        }
        bytes
    }
}

fn is_word(password: &str) -> bool {
    password.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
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

impl Failure {
    pub fn masked(self, secrets: &Secrets) -> Self {
        match self {
            Self::Usage(message) => Self::Usage(secrets.mask(&message)),
            Self::Blocked(message) => Self::Blocked(secrets.mask(&message)),
            Self::Internal(message) => Self::Internal(secrets.mask(&message)),
            Self::Interrupted(_) | Self::OutOfTime => self,
        }
    }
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
        let secrets = secrets("admin");
        assert_eq!(secrets.mask(&format!("{text} as u:admin@h --pass admin")), format!("{text} as u:***@h --pass ***"));
        let finding = serde_json::json!({ "test": "admin can log in", "message": "admin" });
        let masked: serde_json::Value = secrets.mask_all(&finding).unwrap();
        assert_eq!(masked, serde_json::json!({ "test": "admin can log in", "message": "***" }));
    }

    #[test]
    fn a_development_password_of_another_service_is_left_in_names_and_paths() {
        let mut secrets = Secrets::default();
        ["neo4j", "minio", "test-token"].iter().for_each(|secret| secrets.add_other(secret, &[]));
        assert_eq!(secrets.mask("pytest tests/minio test_neo4j.py neo4j"), "pytest tests/minio test_neo4j.py ***");
        let finding = serde_json::json!({ "test": "test_auth[test-token]", "message": "test-token" });
        let masked: serde_json::Value = secrets.mask_all(&finding).unwrap();
        assert_eq!(masked, serde_json::json!({ "test": "test_auth[test-token]", "message": "***" }));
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
    fn a_short_password_is_masked_after_its_option_only() {
        let command = ["make", "test", "--password", "test", "-k", "test"].map(String::from);
        assert_eq!(Secrets::default().mask_command(&command), ["make", "test", "--password", "***", "-k", "test"]);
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
