//! Who, by the rehearsal, could do today what the neighbour does.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::{FindingId, Resource, Span};

use super::Trial;
use super::habits::{are_related, users};

pub struct Company<'a> {
    rehearsal: &'a Trial,
    /// The tests that ran while another did.
    overlapping: BTreeMap<&'a str, Span>,
    leftovers: BTreeMap<&'a Resource, Leftovers<'a>>,
}

#[derive(Default)]
struct Leftovers<'a> {
    leavers: Vec<&'a str>,
    /// The tests that empty the resource before they use it.
    emptying: BTreeSet<&'a str>,
    /// What belongs to no test leaves data too, and does not wipe again and again.
    has_unnamed: bool,
}

impl<'a> Company<'a> {
    pub fn of(rehearsal: &'a Trial) -> Self {
        let mut spans: Vec<_> = rehearsal.spans.iter().filter(|(test, _)| rehearsal.is_test(test)).collect();
        spans.sort_by_key(|(_, span)| span.start);
        let mut overlapping = BTreeMap::new();
        for (at, (test, span)) in spans.iter().enumerate() {
            let mut later = spans[at + 1..].iter().take_while(|(_, other)| other.start < span.end);
            overlapping.extend(later.any(|(other, _)| !are_related(test, other)).then_some((test.as_str(), **span)));
        }
        // That found the earlier of each pair, and this finds the later.
        let mut last_to_end: Option<(&String, Span)> = None;
        for (test, span) in spans {
            if last_to_end.is_some_and(|(other, earlier)| earlier.overlaps(*span) && !are_related(test, other)) {
                overlapping.insert(test.as_str(), *span);
            }
            last_to_end = last_to_end.filter(|(_, earlier)| earlier.end > span.end).or(Some((test, *span)));
        }
        let mut leftovers = BTreeMap::<_, Leftovers<'_>>::new();
        for (resource, all) in &rehearsal.usage_report.uses {
            let known = leftovers.entry(resource).or_default();
            for uses in all {
                let users = users(rehearsal, uses);
                known.leavers.extend(users.iter().filter(|user| user.leaves()).map(|user| user.test));
                known.emptying.extend(users.iter().filter(|user| user.empties_first()).map(|user| user.test));
                known.has_unnamed |= uses.by_tests.iter().any(|it| it.tests.is_empty() && it.leaves)
                    && uses.wipes.iter().filter(|wipe| wipe.tests.is_empty()).count() < 2;
            }
        }
        Self { rehearsal, overlapping, leftovers }
    }

    /// Whether a finding of this kind can happen in the suite as it is run today.
    pub fn is_live(&self, kind: FindingId, test: &str, resource: &Resource) -> bool {
        // A name or a wipe clashes only with someone who is there at the same time.
        let minds_leftovers = kind != FindingId::SHARED_NAME && kind != FindingId::WIPE;
        self.rehearsal.usage_report.outside.contains_key(resource)
            || self.is_overlapped(test, resource)
            || (minds_leftovers && self.meets_leftovers(kind, test, resource))
    }

    /// The resources on which some test has live company.
    pub fn shared_today(&self) -> BTreeSet<Resource> {
        let report = &self.rehearsal.usage_report;
        let is_shared = |resource: &&Resource| {
            let mut users = self.users(resource).chain(self.rehearsal.followed.is_empty().then_some(""));
            users.any(|test| self.is_live(FindingId::LEFTOVERS, test, resource))
        };
        report.visits.keys().filter(is_shared).chain(report.outside.keys()).cloned().collect()
    }

    fn users(&self, resource: &Resource) -> impl Iterator<Item = &'a str> {
        let visits = self.rehearsal.usage_report.visits.get(resource);
        visits.into_iter().flat_map(|visits| visits.0.keys()).flat_map(|actor| actor.tests.iter().map(String::as_str))
    }

    /// Where the traffic does not show who uses a resource, any test may.
    fn is_overlapped(&self, test: &str, resource: &Resource) -> bool {
        let Some(span) = self.overlapping.get(test) else { return false };
        let overlaps =
            |other: &str| !are_related(test, other) && self.overlapping.get(other).is_some_and(|it| it.overlaps(*span));
        self.users(resource).next().is_none() || self.users(resource).any(overlaps)
    }

    fn meets_leftovers(&self, kind: FindingId, test: &str, resource: &Resource) -> bool {
        let Some(Leftovers { leavers, emptying, has_unnamed }) = self.leftovers.get(resource) else { return false };
        // Where tests have no names, what the suite leaves may be any other test's.
        let counts_its_own = kind == FindingId::LEFTOVERS || self.rehearsal.followed.is_empty();
        !emptying.contains(test)
            && ((*has_unnamed && counts_its_own) || leavers.iter().any(|it| counts_its_own || !are_related(test, it)))
    }
}
