//! The file of `--env-file`.

use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;

use dotenvor::{EnvLoader, SubstitutionMode, TargetEnv};
use regex_lite::{Captures, Regex};

use crate::support::environment::Environment;
use crate::support::error::Failure;
use crate::support::files::read_text;
use crate::support::progress;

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

/// Errors never quote the text, because it may hold a password.
pub fn parse(text: &str, environment: &Environment) -> Result<Vec<(String, String)>, String> {
    // An empty variable gives way to the file's.
    let is_kept = |(name, value): &(&str, &str)| !value.is_empty() || !text.contains(&format!("{name}="));
    let set = environment.iter().filter(is_kept).map(|(name, it)| (name.into(), it.into()));
    let loader = EnvLoader::new().target(TargetEnv::from_memory(set.collect()));
    // The loader fills in variables only as it reads a file.
    let mut file = tempfile::NamedTempFile::new().map_err(|error| error.to_string())?;
    file.write_all(with_hashes_kept(text).as_bytes()).map_err(|error| error.to_string())?;
    let entries = loader.path(file.path()).substitution_mode(SubstitutionMode::Expand).parse_only();
    Ok(entries.map_err(|error| error.to_string())?.into_iter().map(|entry| (entry.key, entry.value)).collect())
}

/// Quotes a bare value with a `#` inside a word, as a password may have. The library would take that for a comment.
fn with_hashes_kept(text: &str) -> String {
    #[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)^([ \t]*(?:export[ \t]+)?[\w.]+[ \t]*=[ \t]*)(?:"(?:[^"\\]|\\.)*"|'[^']*'|([^\s"'`\#](?:[ \t]*[^\s\#]|\#)*))"#).unwrap()
    });
    let quoted = |entry: &Captures<'_>| match entry.get(2).map(|bare| bare.as_str()) {
        Some(bare) if bare.contains('#') => {
            format!("{}\"{}\"", &entry[1], bare.replace('\\', r"\\").replace('"', "\\\""))
        }
        _ => entry[0].into(),
    };
    ENTRY.replace_all(text, quoted).into()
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
