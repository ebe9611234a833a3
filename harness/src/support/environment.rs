//! A set of environment variables, for a command that is yet to start.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::error::Failure;
use super::files::read_text;

/// Variables that are not UTF-8 are left out, and reach the command by inheritance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    pub fn current() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    /// As with other dotenv loaders, a variable that is really set wins.
    pub fn add_file(&mut self, path: &Path) -> Result<(), Failure> {
        let from_file = parse_dotenv(&read_text(path)?).map_err(Failure::usage(path.display()))?;
        from_file.iter().for_each(|(name, value)| self.set_if_unset(name, value));
        Ok(())
    }

    /// An empty value counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn set_if_unset(&mut self, name: &str, value: impl Into<String>) {
        if self.get(name).is_none() {
            self.set(name, value);
        }
    }

    /// Adds to a list, such as a search path.
    pub fn append(&mut self, name: &str, separator: char, value: &str) {
        let joined = self.get(name).map_or_else(|| value.into(), |existing| format!("{existing}{separator}{value}"));
        self.set(name, joined);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

pub fn parse_dotenv(text: &str) -> Result<BTreeMap<String, String>, String> {
    let text = with_spaces_quoted(text);
    let variables = dotenvy::from_read_iter(text.as_bytes()).collect::<Result<BTreeMap<_, _>, _>>();
    // The error quotes the line, which may hold a password.
    variables.map_err(|error| {
        let quoted = if let dotenvy::Error::LineParse(line, _) = &error { line.lines().next() } else { None };
        let line = quoted.and_then(|quoted| text.lines().position(|line| line.contains(quoted))).unwrap_or(0) + 1;
        format!("line {line} is not NAME=value, or leaves a quote open")
    })
}

/// Compose, Node and Python take a bare value with spaces, and dotenvy does not.
fn with_spaces_quoted(text: &str) -> Cow<'_, str> {
    #[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)^([ \t]*(?:export[ \t]+)?[\w.]+[ \t]*=[ \t]*)(?:"(?:[^"\\]|\\.)*"|'[^']*'|([^\s"'\#](?:[ \t]*[^\s\#]|\#)*))"#).unwrap()
    });
    ENTRY.replace_all(text, |entry: &Captures<'_>| match entry.get(2).map(|bare| bare.as_str()) {
        Some(bare) if bare.contains([' ', '\t']) => {
            format!("{}\"{}\"", &entry[1], bare.replace('\\', r"\\").replace('"', "\\\""))
        }
        _ => entry[0].into(),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bare_value_may_hold_spaces() {
        let text = "export DSN=host=db password='a b' # for CI\nKEY=\"one\nb=c d\"\nNAME = Zoë's \"shop\"\nURL=a#b";
        let values: Vec<_> = super::parse_dotenv(text).unwrap().into_values().collect();
        assert_eq!(values, ["host=db password='a b'", "one\nb=c d", "Zoë's \"shop\"", "a#b"]);
    }
}
