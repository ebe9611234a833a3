//! Guesses from the names of columns, tables, topics and databases, and from the look of a value.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use crate::patterns::regex;

/// The last word of a field's name, so that `orderId`, `order_id` and `Order-ID` all give `id`.
pub fn last_word(name: &str) -> String {
    let name = name.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
    let bytes = name.as_bytes();
    let starts_word = |at: &usize| {
        !bytes[at - 1].is_ascii_alphabetic() || (bytes[at - 1].is_ascii_lowercase() && bytes[*at].is_ascii_uppercase())
    };
    name[(1..bytes.len()).rfind(starts_word).unwrap_or(0)..].to_ascii_lowercase()
}

pub fn names_an_id(name: &str) -> bool {
    matches!(&*last_word(name), "id" | "ids" | "uuid" | "guid" | "key" | "ref" | "reference" | "token" | "nonce")
}

/// Ids, and the labels by which a test commonly picks out its own data.
pub fn names_an_identity(name: &str) -> bool {
    names_an_id(name)
        || matches!(&*last_word(name), "email" | "slug" | "sku" | "username" | "tenant" | "owner" | "batch" | "marker")
        || matches!(&*name.to_ascii_lowercase(), "name" | "title" | "label" | "tag" | "customer" | "user" | "account")
}

/// Nothing but its name tells a port from another number. No port is reserved for examples, so none is minted.
pub fn names_a_port(name: &str) -> bool {
    last_word(name) == "port"
}

/// Only its name shows that a number of nine digits or fewer is a phone's.
pub fn names_a_phone(name: &str) -> bool {
    has_word(name, &["fax", "mobile", "msisdn", "phone", "tel", "telephone"]) && !names_an_id(name)
}

pub fn names_a_status(name: &str) -> bool {
    matches!(&*last_word(name), "status" | "state" | "stage" | "phase")
}

/// Whether `text` holds something that a program made up, such as a UUID or a random suffix.
pub fn looks_generated(text: &str) -> bool {
    let is_random = |word: &str| word.len() >= 8 && word.bytes().any(|byte| byte.is_ascii_digit());
    // A date has many digits, but is not an identity.
    !looks_like_date(text) && text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

/// `name` with a `*` for each stretch that a program seems to have made up.
pub fn pattern_of(name: &str) -> String {
    static MADE_UP: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?i)[0-9a-f]{8}([-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[a-z0-9]+"));
    let is_made_up = |word: &str| word.len() >= 4 && word.bytes().any(|byte| byte.is_ascii_digit());
    MADE_UP
        .replace_all(name, |word: &Captures<'_>| if is_made_up(&word[0]) { "*".into() } else { word[0].to_string() })
        .into()
}

/// Whether `message` quotes `value`. A shorter value could be there by chance.
pub fn is_quoted(value: &str, message: &str) -> bool {
    value.len() >= 4 && message.contains(value)
}

pub fn looks_like_date(text: &str) -> bool {
    text.get(..10).is_some_and(|start| start.parse::<jiff::civil::Date>().is_ok() && start.contains('-'))
}

/// Words that end the names of category columns. The application may well fail on an unknown value in such a column.
const CATEGORY_WORDS: [&str; 8] = ["kind", "level", "priority", "role", "severity", "tier", "type", "visibility"];

pub fn is_named_like_a_category(column: &str) -> bool {
    names_a_status(column) || CATEGORY_WORDS.contains(&&*last_word(column))
}

/// Tools whose bookkeeping tables do not have the word "migration" in their name.
const BOOKKEEPING: [&str; 14] = [
    "__efmigrationshistory",
    "alembic_version",
    "ar_internal_metadata",
    "atlas_schema_revisions",
    "databasechangelog",
    "databasechangeloglock",
    "django_content_type",
    "flyway_schema_history",
    "goose_db_version",
    "pgmigrations",
    "refinery_schema_history",
    "schema_version",
    "schemaversions",
    "sequelizemeta",
];

pub fn has_word(text: &str, words: &[&str]) -> bool {
    let mut spaced = String::new();
    for (at, letter) in text.char_indices() {
        spaced.extend((letter.is_uppercase() && text[..at].ends_with(char::is_lowercase)).then_some(' '));
        spaced.extend(letter.to_lowercase());
    }
    spaced.split(|c: char| !c.is_alphabetic()).any(|word| words.contains(&word))
}

/// Whether a table is named like a migration tool's. How the suite writes it can show that it is not one.
pub fn is_bookkeeping(bare_name: &str) -> bool {
    has_word(bare_name, &["migration", "migrations"]) || BOOKKEEPING.contains(&&*bare_name.to_lowercase())
}

/// Statuses so common that a neighbour could set any of them, even if this suite never does.
const COMMON_STATUSES: [&str; 20] = [
    "active",
    "cancelled",
    "completed",
    "dead",
    "discarded",
    "done",
    "error",
    "errored",
    "failed",
    "new",
    "open",
    "pending",
    "processed",
    "processing",
    "queued",
    "ready",
    "retrying",
    "running",
    "scheduled",
    "sent",
];

pub fn is_common_status(value: &str) -> bool {
    COMMON_STATUSES.contains(&&*value.to_lowercase())
}

/// Whether a database's name looks made up for one run, so that no later run would use a copy of it.
pub fn is_new_in_each_run(database: &str) -> bool {
    let is_random = |word: &str| word.len() >= 8 && word.bytes().filter(u8::is_ascii_digit).count() >= 3;
    database.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

/// Whether a test seems to have made the value up for itself, as with a status of `test-pending`. It is asked only
/// where the runner does not tell which tests use the value.
pub fn is_tests_own_value(text: &str) -> bool {
    looks_generated(text) || has_word(text, &["test"])
}

/// Kafka's own topics, and the state of Kafka Streams.
pub fn is_internal_topic(topic: &str) -> bool {
    is_brokers_own_topic(topic) || topic.ends_with("-changelog") || topic.ends_with("-repartition")
}

/// Unlike those of Kafka Streams, such a topic is never one that the suite leaked.
pub fn is_brokers_own_topic(topic: &str) -> bool {
    topic.starts_with('_')
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A rule, some text that it holds for, and some that it does not.
    type Examples = (fn(&str) -> bool, &'static [&'static str], &'static [&'static str]);

    #[test]
    fn each_rule_holds_for_its_examples_alone() {
        let table: [Examples; 13] = [
            (names_a_phone, &["phone", "mobileNumber", "home_tel"], &["hotel", "phone_id"]),
            (names_a_port, &["port", "smtpPort", "db_port"], &["report", "port_id"]),
            (names_an_id, &["id", "order_id", "orderId", "Order-ID", "id2"], &["paid", "valid", "", "é"]),
            (names_an_identity, &["user_email", "Name", "tenant", "key"], &["file_name", "status", "body"]),
            (names_a_status, &["status", "jobState"], &["statement", "status_id"]),
            (is_named_like_a_category, &["kind", "log_level", "state"], &["typeface", "body"]),
            (
                looks_generated,
                &["order-3fa9c2d1", "12345678"],
                &["order-7", "confirmed", "2024-01-31T10:00:00.12345678"],
            ),
            (looks_like_date, &["2024-01-31", "2024-01-31 10:00"], &["2024-13-31", "2024013100", "today"]),
            (is_bookkeeping, &["schema_migrations", "DbMigration", "SequelizeMeta"], &["schemas", "immigration_cases"]),
            (is_common_status, &["pending", "FAILED"], &["test-pending", "blue"]),
            (is_new_in_each_run, &["test_3fa9c2d1", "app_20240131"], &["app_test", "test_gw12", "postgres16"]),
            (is_tests_own_value, &["test-pending", "3fa9c2d1"], &["pending", "contested"]),
            (is_internal_topic, &["__consumer_offsets", "app-store-changelog"], &["orders", "changelog"]),
        ];
        for (rule, holds_for, fails_for) in table {
            holds_for.iter().for_each(|text| assert!(rule(text), "{text}"));
            fails_for.iter().for_each(|text| assert!(!rule(text), "{text}"));
        }
    }

    #[test]
    fn a_pattern_hides_what_was_made_up() {
        for (name, pattern) in [
            ("orders", "orders"),
            ("orders_v2", "orders_v2"),
            ("test_8f3a_orders", "test_*_orders"),
            ("dlq.0b8f6c1e-9d1a-4c55-8f0e-3a1b2c3d4e5f", "dlq.*"),
        ] {
            assert_eq!(pattern_of(name), pattern);
        }
    }
}
