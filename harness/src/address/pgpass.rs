//! libpq's password file.

use std::path::{Path, PathBuf};

use crate::support::environment::Environment;

/// `wanted` is the host, port, database and user.
pub fn look_up(environment: &Environment, wanted: [&str; 4]) -> Option<String> {
    let path = environment
        .get("PGPASSFILE")
        .map(PathBuf::from)
        .or_else(|| Some(Path::new(environment.get("HOME")?).join(".pgpass")))?;
    std::fs::read_to_string(path).ok()?.lines().find_map(|line| password(line, wanted))
}

fn password(line: &str, wanted: [&str; 4]) -> Option<String> {
    let mut fields = vec![String::new()];
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(String::new()),
            '\\' => fields.last_mut()?.extend(chars.next()),
            _ => fields.last_mut()?.push(c),
        }
    }
    let is_match = fields.iter().zip(wanted).all(|(field, value)| field == "*" || field == value);
    if is_match { fields.into_iter().nth(4) } else { None }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_matches_by_value_or_wildcard() {
        let password = |line| super::password(line, ["localhost", "5432", "app", "me"]);
        assert_eq!(password(r"localhost:*:*:me:a\:b").as_deref(), Some("a:b"));
        assert_eq!(password("localhost:5433:*:me:x"), None);
        assert_eq!(password("localhost:5432"), None);
    }
}
