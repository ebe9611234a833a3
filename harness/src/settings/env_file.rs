//! The file of `--env-file`. It is parsed here because dotenv crates change passwords such as `pa$word1` and `a#b`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use cotenant_scenarios::patterns::regex;
use regex_lite::{Captures, Regex};

use crate::support::environment::Environment;
use crate::support::error::Failure;
use crate::support::files::read_text;
use crate::support::progress;

/// A line, or several if a quoted value spans them. A `#` inside a bare word starts no comment.
static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?sx) \s* (?: (?:export[\ \t]+)? (?<name>[\w.-]+) [\ \t]* = [\ \t]*
            (?<value> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' | `(?:[^`\\]|\\.)*` | [^\s"'`\#](?:[\ \t]*[^\s\#]|\#)* )?
        )? [\ \t]* (?:\#[^\n]*)? (?:\n|$) | (?<bad>.)"#,
    )
});
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| regex(r#"\\([nrt"\\])"#));
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| regex(r"\\\$|\$([A-Za-z_]\w*)|\$\{([\w.-]+)(?::-([^}]*))?\}"));

/// As with other dotenv loaders, a variable that is really set wins.
pub fn add_to(environment: &mut Environment, path: &Path) -> Result<(), Failure> {
    for (name, value) in parse(&read_text(path)?, environment).map_err(Failure::usage(path.display()))? {
        if environment.get(&name).is_none() {
            if value.contains("${") {
                progress::line("warning", &format!("{name} in {} keeps a ${{…}} as it is written", path.display()));
            }
            environment.set(&name, value);
        }
    }
    Ok(())
}

/// Line ends must be LF. Errors never quote the text, because it may hold a password.
pub fn parse(text: &str, environment: &Environment) -> Result<Vec<(String, String)>, String> {
    let mut file = BTreeMap::new();
    for entry in ENTRY.captures_iter(text) {
        if let Some(bad) = entry.name("bad") {
            return Err(format!("line {} is not NAME=value", text[..bad.start()].split('\n').count()));
        } else if let Some(name) = entry.name("name") {
            file.insert(name.as_str(), unquoted(entry.name("value").map_or("", |value| value.as_str())));
        }
    }
    Ok(file.keys().filter_map(|&name| Some((name.into(), value_of(name, &file, environment, &[])?))).collect())
}

/// In the result, `\$` stands for a `$` that is not to be filled in.
fn unquoted(value: &str) -> String {
    let inner = value.get(1..value.len().saturating_sub(1)).unwrap_or_default();
    let unescaped = |it: &Captures<'_>| it[1].replace('n', "\n").replace('r', "\r").replace('t', "\t");
    match value.chars().next() {
        Some('"') => ESCAPE.replace_all(inner, unescaped).into(),
        Some('\'') => inner.replace('$', r"\$"),
        Some('`') => inner.into(),
        _ => value.into(),
    }
}

/// `outer` are the variables that are being filled in. They count as unset, so that a cycle ends.
fn value_of(name: &str, file: &BTreeMap<&str, String>, environment: &Environment, outer: &[&str]) -> Option<String> {
    let Some(written) = file.get(name).filter(|_| environment.get(name).is_none()) else {
        return environment.iter().find(|(set, _)| *set == name).map(|(_, value)| value.into());
    };
    let fill = |reference: &Captures<'_>| {
        let Some(inner) = reference.get(1).or(reference.get(2)) else { return "$".into() };
        let value = value_of(inner.as_str(), file, environment, &[outer, &[name]].concat());
        match reference.get(3) {
            Some(fallback) if value.as_ref().is_none_or(String::is_empty) => fallback.as_str().into(),
            _ => value.unwrap_or_else(|| reference[0].into()),
        }
    };
    (!outer.contains(&name)).then(|| REFERENCE.replace_all(written, fill).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_what_a_suites_own_loader_gives() {
        let environment = [("SET", "real"), ("EMPTY", "")].into_iter().collect();
        for (written, value) in [
            ("pa$word1", "pa$word1"),
            (r#"{"a":"b"}"#, r#"{"a":"b"}"#),
            ("${X:-fallback}", "fallback"),
            ("${SET:-fallback}/$EARLIER", "real/1"),
            ("'${SET}'", "${SET}"),
            ("u:${EMPTY}@h${EMPTY:-ost}", "u:@host"),
            ("it's", "it's"),
            (r"C:\temp", r"C:\temp"),
            ("host=db password='a b' # for CI", "host=db password='a b'"),
            ("\"one\nb=c#d\"", "one\nb=c#d"),
            (" Zoë's \"shop\"", "Zoë's \"shop\""),
            ("$LATER\\$SET$IT", "2$SET$IT"),
            (r"a#b\t # c", r"a#b\t"),
        ] {
            let variables = parse(&format!("EARLIER=1\nexport IT={written}\nLATER=2"), &environment).unwrap();
            assert_eq!((&*variables[1].1, variables.len()), (value, 3), "{written}");
        }
    }

    #[test]
    fn a_bad_line_is_named_and_not_shown() {
        for text in ["A=1\nB=\"hunter2", "A=1\nhunter2"] {
            let error = parse(text, &Environment::default()).unwrap_err();
            assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
        }
    }
}
