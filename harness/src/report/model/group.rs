//! Findings with one cause, which every format shows together.

use std::collections::{BTreeSet, HashMap};

use cotenant_scenarios::Resource;

use super::{Exposure, Finding, Report};

/// It is never empty.
pub struct Group<'a>(Vec<&'a Finding>);

impl<'a> Group<'a> {
    /// The finding that stands for all.
    pub fn first(&self) -> &'a Finding {
        self.0[0]
    }

    pub fn findings(&self) -> &[&'a Finding] {
        &self.0
    }

    /// The tests other than the first finding's.
    pub fn other_tests(&self) -> BTreeSet<&'a str> {
        self.0.iter().map(|finding| &*finding.test).filter(|test| *test != self.first().test).collect()
    }

    /// The resources other than the first finding's.
    pub fn other_resources(&self) -> BTreeSet<&'a Resource> {
        let others = self.0.iter().filter(|finding| finding.resource != self.first().resource);
        others.filter_map(|finding| finding.resource.as_ref()).collect()
    }
}

impl Report {
    /// Errors come first, then warnings, then accepted findings. Within each, what can happen today is first, and then
    /// the largest group.
    pub fn groups(&self) -> Vec<Group<'_>> {
        let mut groups: Vec<Group<'_>> = vec![];
        let mut positions = HashMap::new();
        for finding in &self.findings {
            // A report of the first release has no groups.
            let cause = if finding.group.is_empty() { &finding.id } else { &finding.group };
            let at = *positions.entry((cause, finding.accepted, finding.fails_the_check())).or_insert(groups.len());
            match groups.get_mut(at) {
                Some(group) => group.0.push(finding),
                None => groups.push(Group(vec![finding])),
            }
        }
        groups.sort_by_key(|it| {
            (
                it.first().accepted,
                !it.first().fails_the_check(),
                it.first().exposure == Some(Exposure::Latent),
                std::cmp::Reverse(it.0.len()),
            )
        });
        groups
    }

    /// Without the accepted findings.
    pub fn open_groups(&self) -> Vec<Group<'_>> {
        self.groups().into_iter().filter(|group| !group.first().accepted).collect()
    }
}
