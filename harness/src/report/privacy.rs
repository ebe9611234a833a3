//! A report without the values of rows, parameters and records, since reports are posted and kept.

use std::collections::HashSet;
use std::sync::LazyLock;

use cotenant_scenarios::patterns::regex;
use cotenant_scenarios::postgres::without_values;
use cotenant_scenarios::{Resource, TraceEventKind, without_rejected_value};
use regex_lite::{Captures, Regex};

use super::Report;
use super::formats::kinds::fix_for;
use super::locate::Assertions;
use crate::support::text::QUOTED;

/// A failure message can quote a value in any form, so only known wording stays. This is that of assertion libraries.
const VOCABULARY: &str = "a actual after an and are assert assertion be before but contain contains count did does \
    empty ended equal equals error expect expected failed false finishing for found got had has in is it item items its \
    key left len length less more nil no none not null of one or out process received right row rows should stopped \
    than the timed timeout to true value values want wanted was were where with without";

const LEFT_OUT: &str = "(left out, as it may hold your data; read it in the logs folder beside report.json)";

/// A name can have two.
const FEWEST_WORDS_IN_A_MESSAGE: usize = 3;

/// A quoted field name, other quoted text, or a word.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"([{,] ?"[A-Za-z_]{1,32}":)|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"'(){}\[\]<>,:;=!]+"#)
});

/// What is left of a dump of a whole object.
static DEBRIS: LazyLock<Regex> = LazyLock::new(|| regex(r"…(?:(?:[^A-Za-z…]|nil|true|false|None)*…){4,}[^A-Za-z=]*"));

/// The full name of a class, such as a driver's error.
static CLASS: LazyLock<Regex> = LazyLock::new(|| regex(r"^([a-z_]+[0-9]?\.){2,}([A-Z][a-z]+){2,}$"));

impl Report {
    pub fn without_values(&self, assertions: &Assertions) -> Self {
        let mut report = self.clone();
        let messages = report.tests.iter_mut().map(|test| (&test.name, &mut test.message));
        for (test, message) in messages.chain(report.findings.iter_mut().map(|it| (&it.test, &mut it.message))) {
            *message =
                message.as_ref().map(|text| readable(outline(text, assertions.get(test).map_or("", String::as_str))));
        }
        for finding in &mut report.findings {
            finding.values = None;
            let shared = finding.shared.iter_mut().map(|it| &mut it.cell);
            for cell in finding.foreign_row.iter_mut().chain(shared) {
                cell.value = None;
                cell.path.fill("…".into());
            }
            finding.fix = Some(fix_for(finding));
            finding.possible_statements.iter_mut().for_each(|sql| *sql = without_values(sql));
            finding.trigger = finding.trigger.take().map(|trigger| match finding.scenario {
                Some(scenario)
                    if scenario.adds_records.is_some() && finding.resource.as_ref().is_some_and(Resource::is_topic) =>
                {
                    outline(&trigger, "")
                }
                _ => without_values(&trigger),
            });
            for moment in finding.timeline.iter_mut().filter(|moment| moment.kind == TraceEventKind::Statement) {
                moment.text = without_values(&moment.text);
            }
        }
        for skipped in &mut report.skipped {
            skipped.reason = without_rejected_value(&skipped.reason).into();
        }
        for line in &mut report.foreign_rows.left_behind {
            *line = without_rejected_value(line).into();
        }
        let is_own = |line: &&str| !line.starts_with(QUOTED);
        report.reason = report.reason.map(|reason| reason.lines().filter(is_own).collect::<Vec<_>>().join("\n"));
        report
    }
}

/// An outline that is mostly gaps says less than where to find the message.
fn readable(mut outline: String) -> String {
    const FEWEST_GAPS: usize = 3;
    // pytest goes on to say where each value came from, which is mostly values.
    if let Some(at) = outline.find(" + where ").filter(|at| outline[*at..].contains('…')) {
        outline.truncate(at);
    }
    let words = Vec::from_iter(
        outline.split(|c: char| !c.is_alphanumeric() && c != '.').filter(|it| it.contains(char::is_alphanumeric)),
    );
    let gaps = outline.matches('…').count();
    if gaps < FEWEST_GAPS || gaps * 2 <= words.len() {
        return outline;
    }
    let class =
        words.iter().find(|word| word.ends_with("Error") || word.ends_with("Exception") || CLASS.is_match(word));
    format!("{}{LEFT_OUT}", class.map(|class| format!("{class} ")).unwrap_or_default())
}

/// The wording in the source of an assertion: its code, and its texts of several words. A shorter text, or one that is
/// compared with something, may well be a value.
fn wording_of(assertion: &str) -> HashSet<&str> {
    let mut words = HashSet::new();
    for piece in PIECE.find_iter(assertion) {
        let text = piece.as_str().trim_matches(['"', '\'']);
        let is_sentence = text.split_whitespace().count() >= FEWEST_WORDS_IN_A_MESSAGE;
        if text == piece.as_str() || (is_sentence && !assertion[..piece.start()].trim_end().ends_with(['=', '['])) {
            let inner = PIECE.find_iter(text).map(|word| word.as_str().trim_end_matches('.'));
            words.extend(inner.filter(|word| word.starts_with(char::is_alphabetic)));
        }
    }
    words
}

/// Replaces each word with `…`, except punctuation, field names, small numbers, names of errors, `VOCABULARY` and the
/// wording of the `assertion` that failed.
fn outline(text: &str, assertion: &str) -> String {
    let wording = wording_of(assertion);
    let shown = |piece: &Captures<'_>| {
        let word = piece[0].trim_end_matches('.');
        let is_safe = piece.get(1).is_some()
            || (word.len() <= 4 && word.parse::<i16>().is_ok())
            || word.chars().all(|c| c.is_ascii_punctuation() && c != '\'' && c != '"')
            || (["Error", "Exception"].iter().any(|end| word.ends_with(end)) && !word.contains(['\'', '"']))
            || CLASS.is_match(word)
            || wording.contains(word)
            || VOCABULARY.split_whitespace().any(|known| known.eq_ignore_ascii_case(word));
        if is_safe { piece[0].to_string() } else { "…".into() }
    };
    let outlined = PIECE.replace_all(text, shown);
    let outlined = DEBRIS.replace_all(&outlined, "… ");
    let mut words: Vec<_> = outlined.split_whitespace().collect();
    words.dedup_by(|next, last| *next == "…" && *last == "…");
    words.join(" ")
}

#[cfg(test)]
mod tests {
    fn outline(text: &str) -> String {
        super::outline(text, "")
    }

    #[test]
    fn an_assertions_own_wording_stays_and_the_values_in_its_source_do_not() {
        let source =
            r#"if name != "Ann de Vries" || id != "k1" { t.Fatalf("invoice %s was billed twice to %s", id, name) }"#;
        assert_eq!(
            super::outline("invoice k1 was billed twice to Ann de Vries", source),
            "invoice … was billed twice to …"
        );
        assert_eq!(
            super::outline("assert 2 == 1 where 2 = unpaid()", "assert unpaid() == 1"),
            "assert 2 == 1 where 2 = unpaid()"
        );
    }

    #[test]
    fn a_message_that_would_be_mostly_gaps_says_where_to_read_it() {
        let stored = |text| super::readable(outline(text));
        let riddle = "ValueError: The column refers to a missing value: frob(x9)";
        assert_eq!(stored(riddle), format!("ValueError {}", super::LEFT_OUT));
        assert_eq!(stored("assert 1 == 0 + where 1 = <Cursor at 0x7f37>.rowcount"), "assert 1 == 0");
        assert_eq!(stored("expected 'ann' to be 'bo'"), "expected … to be …");
    }

    #[test]
    fn a_message_keeps_its_shape_and_loses_its_values() {
        assert_eq!(
            outline("AssertionError: assert [(7, 'ann o\\'hara')] == []"),
            "AssertionError: assert [(7, …)] == []"
        );
        assert_eq!(outline("got [{Ann Smith ann@x.org 98765}], want 2"), "got [{… … …}], want 2");
        assert_eq!(outline(r#"key k-1, value {"id":"x","attempts":3}"#), r#"key …, value {"id":…,"attempts":3}"#);
        assert_eq!(outline("Expected nil, but got: &job{id:x{k, b, 12:30, c}, d}"), "Expected nil, but got: …");
        assert_eq!(outline("(psycopg.errors.UniqueViolation) ann.de.Vries"), "(psycopg.errors.UniqueViolation) …");
        assert!(!outline("it's 'unbalanced secret").contains("secret"));
    }
}
