//! What a statement does to databases and roles. These belong to the whole server, so a copy of a database does not
//! isolate them.
//!
//! It is read from tokens and not from a syntax tree, so that SQL which the parser does not know is no way round it.

use squawk_lexer::{TokenKind, tokenize};

use super::{Datum, routine};

/// Postgres cuts a longer name short.
const LONGEST_NAME: usize = 63;
/// The commands that change nothing in a database, unless they name one of its tables or routines.
const HARMLESS: [&str; 21] = [
    "abort",
    "begin",
    "checkpoint",
    "close",
    "commit",
    "deallocate",
    "discard",
    "end",
    "fetch",
    "listen",
    "notify",
    "release",
    "reset",
    "rollback",
    "savepoint",
    "select",
    "set",
    "show",
    "start",
    "unlisten",
    "with",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterUse {
    /// The databases that it drops, alters, grants on or copies. To create one does no harm to one that exists.
    databases: Vec<String>,
    /// Those of them that it drops.
    pub dropped: Vec<String>,
    /// It acts on databases that it picks by a value, as `pg_terminate_backend` or dynamic SQL can.
    picks_by_value: bool,
    pub creates_database: bool,
    pub drops_roles: bool,
    /// It may change a role, a database's attributes or a setting of the server, or defines a routine that may.
    pub changes_server: bool,
    /// It has a command that is neither a query, nor about the session or the server.
    pub acts_within_database: bool,
    pub created_roles: Vec<String>,
    pub dropped_roles: Vec<String>,
    /// It asks for something in which a copy differs from its source, such as its name or its statistics.
    pub inspects_database: bool,
    /// The first part of each name that has three, which may be a database's.
    pub qualifiers: Vec<String>,
}

impl ClusterUse {
    pub fn of(sql: &str) -> Self {
        let mut found = Self::default();
        let mut command = vec![];
        let mut literals = vec![];
        let mut rest = sql;
        for token in tokenize(sql) {
            let Some((text, after)) = rest.split_at_checked(token.len as usize) else { break };
            rest = after;
            match token.kind {
                TokenKind::Semi => found.add(&std::mem::take(&mut command), &std::mem::take(&mut literals)),
                TokenKind::Ident | TokenKind::Dot | TokenKind::Comma => command.push(text.to_ascii_lowercase()),
                TokenKind::QuotedIdent { .. } => command.push(unquoted(text, '"')),
                // As in `TEMPLATE = 'app'`.
                TokenKind::Literal { .. } if command.last().is_some_and(|word| word == "template") => {
                    command.push(unquoted(text, '\''));
                }
                TokenKind::Literal { .. } if command.first().is_some_and(|word| word == "do") => literals.push(text),
                TokenKind::Literal { .. } if command.last().is_some_and(|word| word == "as") => {
                    found.changes_server |= Self::of_body(text).changes_server;
                }
                _ => {}
            }
        }
        found.add(&command, &literals);
        found
    }

    /// The same for the body of a routine, in which any string may be SQL.
    pub fn of_body(source: &str) -> Self {
        let mut found = Self::default();
        found.add_body(source);
        found
    }

    /// The names of the databases that the statement acts on. If it picks them by value, this includes every word and
    /// value that could be a name.
    pub fn names(&self, sql: &str, arguments: &[Datum]) -> Vec<String> {
        let mut names = self.databases.clone();
        if self.picks_by_value {
            names.extend(possible_names(sql, arguments));
        }
        names.iter_mut().for_each(|name| name.truncate(name.floor_char_boundary(LONGEST_NAME)));
        names
    }

    fn add(&mut self, words: &[String], bodies: &[&str]) {
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        match words[..] {
            ["drop", "database", "if", "exists", name, ..] | ["drop", "database", name, ..] => {
                self.databases.push(name.into());
                self.dropped.push(name.into());
            }
            ["alter", "database", name, ..] => self.databases.push(name.into()),
            ["create", "database", _, ref options @ ..] => {
                self.creates_database = true;
                self.add_list_after(options, &["template"]);
            }
            ["grant" | "revoke" | "comment" | "security", ..] => self.add_list_after(&words, &["on", "database"]),
            ["alter", "role" | "user", ..] => self.add_list_after(&words, &["in", "database"]),
            ["drop", "role" | "user" | "group", name, ..] => self.drops_roles |= name != "mapping",
            // These affect the privileges on every database, and its ownership.
            ["drop" | "reassign", "owned", ..] => self.drops_roles = true,
            _ => {}
        }
        self.add_roles(&words);
        self.changes_server |= changes_server(&words);
        self.acts_within_database |= !changes_server(&words) && words.first().is_some_and(|it| !HARMLESS.contains(it));
        self.acts_within_database |= matches!(words[..], [_, "owned", ..]);
        let has = |word| words.contains(&word);
        let signals = has("pg_terminate_backend") || has("pg_cancel_backend");
        self.picks_by_value |= (signals && has("datname")) || (has("update") && has("pg_database"));
        self.inspects_database |= may_inspect_database(&words);
        for name in words.windows(4).filter(|name| name[1] == "." && name[3] == ".") {
            if self.qualifiers.iter().all(|known| known != name[0]) {
                self.qualifiers.push(name[0].into());
            }
        }
        bodies.iter().for_each(|body| self.add_body(body));
    }

    fn add_roles(&mut self, words: &[&str]) {
        match words {
            [_, _, "mapping", ..] => {}
            ["create", "role" | "user", name, ..] => self.created_roles.push(name.to_string()),
            ["drop", "role" | "user", "if", "exists", names @ ..] | ["drop", "role" | "user", names @ ..] => {
                self.dropped_roles.extend(names.iter().filter(|name| **name != ",").map(|name| name.to_string()));
            }
            _ => {}
        }
    }

    fn add_list_after(&mut self, words: &[&str], phrase: &[&str]) {
        let Some(at) = words.windows(phrase.len()).position(|run| run == phrase) else { return };
        for pair in words[at + phrase.len()..].chunks(2) {
            self.databases.push(pair[0].into());
            if pair.get(1) != Some(&",") {
                break;
            }
        }
    }

    fn add_body(&mut self, source: &str) {
        let words = routine::words(source);
        for piece in source.split(';').map(routine::words) {
            let piece: Vec<_> = piece.iter().map(String::as_str).collect();
            (0..piece.len()).for_each(|at| self.add_roles(&piece[at..]));
            self.changes_server |= (0..piece.len()).any(|at| changes_server(&piece[at..]));
        }
        let drops = |pair: &[String]| pair[0] == "drop" && matches!(&*pair[1], "role" | "user" | "owned");
        self.picks_by_value |= words.iter().any(|word| word == "database" || word == "datname");
        self.drops_roles |= words.windows(2).any(drops);
        self.inspects_database |= may_inspect_database(&Vec::from_iter(words.iter().map(String::as_str)));
    }
}

/// Every word and value of a statement that could be a name.
pub fn possible_names(sql: &str, arguments: &[Datum]) -> Vec<String> {
    let values = arguments.iter().filter_map(|argument| match argument {
        Datum::Text(text) => Some(text.clone()),
        Datum::Binary { bytes, .. } => Some(String::from_utf8_lossy(bytes).into()),
        _ => None,
    });
    let mut names = vec![];
    for text in values.chain([sql.into()]) {
        names.extend(text.split(['\'', '"']).map(String::from));
        names.extend(routine::words(&text));
    }
    names.iter_mut().for_each(|name| name.truncate(name.floor_char_boundary(LONGEST_NAME)));
    names
}

/// Whether the command that begins with these words acts on what all databases share.
fn changes_server(words: &[&str]) -> bool {
    match words {
        [_, "user", "mapping", ..] => false,
        ["create" | "alter" | "drop", "role" | "user" | "group" | "database" | "system", ..] => true,
        ["drop" | "reassign", "owned", ..] | ["comment", "on", "role" | "database", ..] => true,
        ["update", "pg_database" | "pg_authid", ..] => true,
        ["grant" | "revoke", rest @ ..] => match rest.iter().position(|word| matches!(*word, "on" | "to" | "from")) {
            Some(at) => rest[at] != "on" || rest.get(at + 1) == Some(&"database"),
            None => false,
        },
        _ => false,
    }
}

/// Whether the words may ask for something in which a copy differs from its source. It errs towards yes, which costs
/// only some runs on copies.
fn may_inspect_database(words: &[&str]) -> bool {
    let reads_catalog_names = words.contains(&"information_schema");
    words.iter().any(|word| {
        let is_of_catalog = (word.ends_with("_catalog") && *word != "pg_catalog") || *word == "catalog_name";
        let is_of_server = word.starts_with("pg_") && ["stat", "pg_locks", "slot"].iter().any(|it| word.contains(it));
        let is_name = word.contains("database") || matches!(*word, "datname" | "current_catalog");
        (reads_catalog_names && is_of_catalog) || is_of_server || is_name
    })
}

fn unquoted(text: &str, quote: char) -> String {
    let inner = text.split_once(quote).and_then(|(_, rest)| rest.strip_suffix(quote)).unwrap_or(text);
    inner.replace(&format!("{quote}{quote}"), &quote.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(sql: &str, database: &str) -> bool {
        ClusterUse::of(sql).names(sql, &[Datum::Text("bound".into())]).iter().any(|name| name == database)
    }

    #[test]
    fn a_database_is_named_by_whatever_would_act_on_it() {
        for (sql, database) in [
            ("DROP DATABASE App", "app"),
            ("/* tidy */ drop database if exists \"My \"\"App\"\"\" with (force)", "My \"App\""),
            ("SELECT 1; ALTER DATABASE app SET timezone = 'UTC'", "app"),
            ("GRANT ALL ON DATABASE other, app TO me", "app"),
            ("COMMENT ON DATABASE app IS 'ours'", "app"),
            ("ALTER ROLE me IN DATABASE app SET jit = off", "app"),
            ("CREATE DATABASE t TEMPLATE = app", "app"),
            ("CREATE DATABASE t WITH TEMPLATE 'my-app'", "my-app"),
            ("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'my-app'", "my-app"),
            ("SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", "bound"),
            ("UPDATE pg_database SET datallowconn = false WHERE datname = 'app'", "app"),
            ("DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET jit = off', 'app'); END $$", "app"),
        ] {
            assert!(names(sql, database), "{sql}");
        }
        for sql in [
            "CREATE DATABASE app",
            "DROP DATABASE app_2",
            "DROP TABLE app",
            "INSERT INTO notes VALUES ('drop database app') -- DROP DATABASE app",
            "SELECT FROM pg_database WHERE datname = 'app'",
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'app'",
        ] {
            assert!(!names(sql, "app"), "{sql}");
        }
    }

    #[test]
    fn a_command_acts_on_the_server_or_within_its_database_or_on_neither() {
        for (sql, changes_server, acts_within) in [
            ("BEGIN; SET jit = off; SELECT 1", false, false),
            ("ALTER ROLE web SET jit = off", true, false),
            ("GRANT admin TO web; REVOKE ALL ON DATABASE app FROM web", true, false),
            ("GRANT ALL ON orders TO web", false, true),
            ("DROP OWNED BY web", true, true),
            ("CREATE EXTENSION citext", false, true),
            ("a command of a later Postgres", false, true),
            (
                "CREATE FUNCTION f() RETURNS void AS $$ BEGIN ALTER SYSTEM RESET ALL; END $$ LANGUAGE plpgsql",
                true,
                true,
            ),
        ] {
            let found = ClusterUse::of(sql);
            assert_eq!((found.changes_server, found.acts_within_database), (changes_server, acts_within), "{sql}");
        }
    }

    #[test]
    fn roles_and_questions_about_the_database_are_seen() {
        for (sql, drops_roles, inspects) in [
            ("DROP ROLE IF EXISTS me", true, false),
            ("DO 'BEGIN DROP OWNED BY me; END'", true, false),
            ("DROP USER MAPPING FOR me SERVER s", false, false),
            ("SELECT current_database()", false, true),
            ("SELECT FROM information_schema.tables WHERE table_catalog = $1", false, true),
            ("SELECT n_tup_ins FROM pg_stat_user_tables", false, true),
            ("SELECT pg_advisory_lock(1)", false, false),
            ("INSERT INTO product_catalog VALUES (1)", false, false),
            ("SELECT 'database' FROM pg_catalog.pg_class", false, false),
        ] {
            let found = ClusterUse::of(sql);
            assert_eq!((found.drops_roles, found.inspects_database), (drops_roles, inspects), "{sql}");
        }
        assert_eq!(ClusterUse::of("SELECT t.a FROM app.public.t").qualifiers, ["app"]);
    }
}
