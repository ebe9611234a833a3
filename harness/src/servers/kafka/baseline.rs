//! A cluster as the plain run left it.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_proxy::kafka::internal::{Appended, Commit, Creation, Footprint};
use cotenant_proxy::kafka::{Partition, Real};

use super::Kafka;
use super::admin::Admin;
use super::backlog::Backlog;

#[derive(Default)]
pub(super) struct Baseline {
    topics: BTreeSet<String>,
    groups: BTreeSet<String>,
    /// For each of the suite's groups, the partitions that it had nothing left to read from.
    pub caught_up: BTreeMap<String, Result<Vec<Partition>, String>>,
}

impl Baseline {
    /// `used` are the groups that the suite is known to use.
    pub async fn take(kafka: &Kafka, used: &BTreeSet<String>) -> Result<Self, String> {
        let mut admin = Admin::open(kafka).await?;
        let groups = admin.groups().await?;
        let mut caught_up = BTreeMap::new();
        for group in used.intersection(&groups) {
            caught_up.insert(group.clone(), caught_up_partitions(&mut admin, group).await);
        }
        Ok(Self { topics: admin.layout.topics.into_keys().collect(), groups, caught_up })
    }

    /// The topics that only later runs created. One that they deleted and made again is still the plain run's.
    pub fn new_topics<'a>(&self, footprint: &'a Footprint) -> Vec<(&'a str, Creation)> {
        let topics = footprint.topics.iter().filter(|(name, _)| !self.topics.contains(*name));
        topics.filter_map(|(name, topic)| Some((name.as_str(), topic.creation?))).collect()
    }

    pub fn new_groups<'a>(&self, footprint: &'a Footprint) -> BTreeSet<&'a str> {
        let groups = footprint.groups.iter().filter(|(name, _)| !self.groups.contains(*name));
        groups.filter(|(_, group)| group.is_new == Some(true)).map(|(name, _)| name.as_str()).collect()
    }
}

async fn caught_up_partitions(admin: &mut Admin<'_>, group: &str) -> Result<Vec<Partition>, String> {
    let coordinator = admin.coordinator(group).await?;
    let commits = admin.ask(coordinator, async |broker| broker.commits(group).await).await?;
    let mut caught_up = vec![];
    // A consumer commits nothing for a partition that has had no record, so the topic's other partitions count too.
    for topic in BTreeSet::from_iter(commits.iter().map(|commit| &commit.partition.topic)) {
        for (partition, leader) in admin.partitions(topic) {
            let from = position(&commits, &partition);
            let read = admin.ask(leader, async |it| Backlog::read(it, &partition, from, Appended::NONE).await);
            if read.await?.0 == Backlog::Empty {
                caught_up.push(partition);
            }
        }
    }
    Ok(caught_up)
}

/// Where a group with these commits may go on reading.
pub(super) fn position(commits: &[Commit], partition: &Partition) -> Real {
    commits.iter().find(|commit| commit.partition == *partition).map_or(Real(0), |commit| commit.offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_new_only_with_evidence_and_if_the_plain_run_did_not_leave_it() {
        let names = BTreeSet::from(["remade".to_string()]);
        let baseline = Baseline { topics: names.clone(), groups: names, ..Baseline::default() };
        let mut footprint = Footprint::default();
        for (name, is_new) in [("remade", Some(true)), ("made", Some(true)), ("used", Some(false)), ("unsure", None)] {
            footprint.group(name).is_new = is_new;
            footprint.topic(name).creation = (is_new == Some(true)).then_some(Creation::Requested);
        }
        assert_eq!(baseline.new_topics(&footprint), [("made", Creation::Requested)]);
        assert_eq!(baseline.new_groups(&footprint), ["made"].into());
    }
}
