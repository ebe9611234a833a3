//! Fails a statement as the server itself would. Applications know an error by its words, its severity and its
//! constraint, as well as by its code.

use cotenant_proxy::postgres::SideChannel;

use crate::postgres::client::server::literal;
use crate::postgres::sql::Relation;

/// The errors that end a session.
const FATAL: [(&str, &str); 10] = [
    ("25P03", "terminating connection due to idle-in-transaction timeout"),
    ("25P04", "terminating connection due to transaction timeout"),
    ("28000", "the role is not permitted to log in"),
    ("28P01", "password authentication failed"),
    ("53300", "sorry, too many clients already"),
    ("57P01", "terminating connection due to administrator command"),
    ("57P02", "terminating connection because of crash of another server process"),
    ("57P03", "the database system is shutting down"),
    ("57P04", "terminating connection due to conflict with recovery"),
    ("57P05", "terminating connection due to idle-session timeout"),
];

/// Queries for the names by which the table `t` can be violated, the likeliest first.
const UNIQUE: &str = "SELECT i.relname FROM pg_catalog.pg_index JOIN pg_catalog.pg_class i ON i.oid = indexrelid \
    WHERE indrelid = t.oid AND indisunique ORDER BY indisprimary, i.oid";
const NOT_NULL: &str = "SELECT attname FROM pg_catalog.pg_attribute \
    WHERE attrelid = t.oid AND attnotnull AND attnum > 0 ORDER BY atthasdef, attnum";

fn constraints(kind: char) -> String {
    format!("SELECT conname FROM pg_catalog.pg_constraint WHERE conrelid = t.oid AND contype = '{kind}' ORDER BY 1")
}

/// Fails the held statement, which is on `table`. `ahead` are the commands that its text has before the one to fail.
pub async fn fail(side_channel: &SideChannel, sqlstate: [u8; 5], ahead: &str, table: Option<&Relation>) {
    let code = String::from_iter(sqlstate.iter().map(|byte| char::from(*byte)).filter(char::is_ascii_alphanumeric));
    match FATAL.iter().find(|(fatal, _)| *fatal == code) {
        Some((_, words)) => side_channel.terminate(&code, words).await,
        None => side_channel.fail_with(format!("{ahead}DO {}", literal(&block(&code, table)))).await,
    }
}

fn block(code: &str, table: Option<&Relation>) -> String {
    let ours = format!("cotenant: this statement is to fail with {code}");
    let using = format!("USING ERRCODE = '{code}', DETAIL = '{ours}'");
    let words = match code {
        "40001" => "could not serialize access due to concurrent update",
        "40P01" => "deadlock detected",
        "55P03" => "canceling statement due to lock timeout",
        "57014" => "canceling statement due to statement timeout",
        _ => &ours,
    };
    let plainly = format!("RAISE '{words}' {using};");
    let Some(((names, field, words), table)) = violation(code).zip(table) else {
        return format!("BEGIN {plainly} END");
    };
    format!(
        "DECLARE found_one record; BEGIN FOR found_one IN \
         SELECT ({names} LIMIT 1) AS violated, t.relname, s.nspname \
         FROM pg_catalog.pg_class t JOIN pg_catalog.pg_namespace s ON s.oid = t.relnamespace \
         WHERE t.oid = pg_catalog.to_regclass({}) LOOP \
         CONTINUE WHEN found_one.violated IS NULL; \
         RAISE {using}, MESSAGE = pg_catalog.format('{words}', found_one.violated, found_one.relname), \
         {field} = found_one.violated, TABLE = found_one.relname, SCHEMA = found_one.nspname; \
         END LOOP; {plainly} END",
        literal(&table.as_quoted())
    )
}

/// What an error can name, the field that it names it in, and its words.
fn violation(code: &str) -> Option<(String, &'static str, &'static str)> {
    let (names, words) = match code {
        "23502" => {
            let words = r#"null value in column "%s" of relation "%s" violates not-null constraint"#;
            return Some((NOT_NULL.into(), "COLUMN", words));
        }
        "23503" => (constraints('f'), r#"insert or update on table "%2$s" violates foreign key constraint "%1$s""#),
        "23505" => (UNIQUE.into(), r#"duplicate key value violates unique constraint "%s""#),
        "23514" => (constraints('c'), r#"new row for relation "%2$s" violates check constraint "%1$s""#),
        "23P01" => (constraints('x'), r#"conflicting key value violates exclusion constraint "%s""#),
        _ => return None,
    };
    Some((names, "CONSTRAINT", words))
}
