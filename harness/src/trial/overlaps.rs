//! Which tests used the servers at the same time.
//!
//! Tests that wait for one lock run at once, and still take turns. So it is their traffic that counts.

use std::collections::BTreeMap;
use std::time::Duration;

use cotenant_scenarios::Span;

use super::Trial;
use super::habits::are_related;

/// By test, from its first use of a table or a topic to its last.
pub struct Traffic<'a>(BTreeMap<&'a str, Span>);

/// Some tests, in the order in which their traffic began.
pub struct Overlaps<'a> {
    traffic: &'a Traffic<'a>,
    spans: Vec<(&'a str, Span)>,
    longest: Duration,
}

impl<'a> Traffic<'a> {
    pub fn of(rehearsal: &'a Trial) -> Self {
        let mut spans = BTreeMap::<_, Span>::new();
        for uses in rehearsal.usage_report.uses.values().flatten() {
            let wipes = uses.wipes.iter().map(|it| (&it.tests, Span { start: it.at, end: it.at }));
            for (tests, span) in uses.by_tests.iter().map(|it| (&it.tests, it.span)).chain(wipes) {
                for test in tests.iter() {
                    spans.entry(&**test).and_modify(|known| *known = known.with(span)).or_insert(span);
                }
            }
        }
        Self(spans)
    }

    pub fn among(&'a self, tests: impl Iterator<Item = &'a str>) -> Overlaps<'a> {
        let mut spans = Vec::from_iter(tests.filter_map(|test| Some((test, *self.0.get(test)?))));
        spans.sort_by_key(|(_, span)| span.start);
        let longest = spans.iter().map(|(_, it)| it.end.saturating_duration_since(it.start)).max().unwrap_or_default();
        Overlaps { traffic: self, spans, longest }
    }
}

impl<'a> Overlaps<'a> {
    /// One that overlaps `test`, and is neither its parent nor its subtest.
    pub fn beside(&self, test: &str) -> Option<&'a str> {
        let own = self.traffic.0.get(test)?;
        let earlier = &self.spans[..self.spans.partition_point(|(_, span)| span.start <= own.end)];
        let mut near = earlier.iter().rev().take_while(|(_, span)| span.start + self.longest >= own.start);
        near.find(|(other, span)| span.end >= own.start && !are_related(test, other)).map(|(other, _)| *other)
    }

    pub fn any_other_than(&self, test: &str) -> Option<&'a str> {
        self.spans.iter().map(|(other, _)| *other).find(|other| !are_related(test, other))
    }
}
