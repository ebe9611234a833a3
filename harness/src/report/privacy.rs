//! A report without the values of rows, parameters and records, since reports are posted and kept.

use std::sync::LazyLock;

use cotenant_scenarios::internal::without_rejected_value;
use cotenant_scenarios::postgres::without_values;
use cotenant_scenarios::{Resource, TraceEventKind};
use regex_lite::{Captures, Regex};

use super::Report;
use crate::support::text::QUOTED;

/// A failure message can quote a value in any form, so only the words of assertion libraries stay.
const VOCABULARY: &str = "a actual after an and are assert assertion be before but contain contains count did does \
    empty ended equal equals error expect expected failed false finishing for found got had has in is it item items its \
    key left len length less more nil no none not null of one or out process received right row rows should stopped \
    than the timed timeout to true value values want wanted was were where with without";

/// A quoted field name, other quoted text, or a word.
#[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([{,] ?"[A-Za-z_]{1,32}":)|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"'(){}\[\]<>,:;=!]+"#).unwrap()
});

impl Report {
    pub fn without_values(&self) -> Self {
        let mut report = self.clone();
        let messages = report.tests.iter_mut().map(|test| &mut test.message);
        for message in messages.chain(report.findings.iter_mut().map(|finding| &mut finding.message)).flatten() {
            *message = outline(message);
        }
        for finding in &mut report.findings {
            finding.trigger = finding.trigger.take().map(|trigger| match finding.scenario {
                Some(scenario)
                    if scenario.adds_records.is_some() && finding.resource.as_ref().is_some_and(Resource::is_topic) =>
                {
                    outline(&trigger)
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

/// Replaces each word with `…`, except punctuation, field names, small numbers, names of errors and `VOCABULARY`.
fn outline(text: &str) -> String {
    let shown = |piece: &Captures<'_>| {
        let word = piece[0].trim_end_matches('.');
        let is_safe = piece.get(1).is_some()
            || (word.len() <= 4 && word.parse::<i16>().is_ok())
            || word.chars().all(|c| c.is_ascii_punctuation() && c != '\'' && c != '"')
            || (["Error", "Exception"].iter().any(|end| word.ends_with(end)) && !word.contains(['\'', '"']))
            || VOCABULARY.split_whitespace().any(|known| known.eq_ignore_ascii_case(word));
        if is_safe { piece[0].to_string() } else { "…".into() }
    };
    let outlined = PIECE.replace_all(text, shown);
    let mut words: Vec<_> = outlined.split_whitespace().collect();
    words.dedup_by(|next, last| *next == "…" && *last == "…");
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::outline;

    #[test]
    fn a_message_keeps_its_shape_and_loses_its_values() {
        assert_eq!(
            outline("AssertionError: assert [(7, 'ann o\\'hara')] == []"),
            "AssertionError: assert [(7, …)] == []"
        );
        assert_eq!(outline("got [{Ann Smith ann@x.org 98765}], want 2"), "got [{… … …}], want 2");
        assert_eq!(outline(r#"key k-1, value {"id":"x","attempts":3}"#), r#"key …, value {"id":…,"attempts":3}"#);
        assert!(!outline("it's 'unbalanced secret").contains("secret"));
    }
}
